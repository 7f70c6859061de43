"""Numbers as people write them, with either decimal mark, and the codes for no number."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # its functions are made on import, out of a type checker's sight

_MARKERS = ["", ".", "na", "n/a", "#n/a", "nan", "null", "#null!", "<na>"]
# Of no value, in these cases only: "Nan" and "Null" are names, and "Na" is sodium.
MARKERS = pa.array([*_MARKERS, *map(str.upper, _MARKERS), "NaN", "N/a"])
# Loose enough for either mark. It tells numerals from words, and reads no value.
NUMERAL = re.compile(r"[-+\u2212($€£¥ ]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-)%$€£¥ ]*")
_NUMBER = r"(?i)[-+]?(((\d+|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)"
_RESPELLINGS = {
    "\N{MINUS SIGN}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    r"^([-(]?)[$€£¥] ?| ?[$€£¥%](\)?)$": r"\1\2",
    r"^\((.*)\)$|^(.*)-$": r"-\1\2",
}


class Missing:
    """The user's codes for no value, as `words` in lower case and as `numbers`."""

    def __init__(self, codes: list[Any]) -> None:
        self.words = [as_text(code).strip().lower() for code in codes]
        self.numbers = parse(pa.array([own.replace(",", ".") for own in self.words], "string"), ".")

    def among(self, text: Any) -> np.ndarray:
        if not self.words:
            return np.zeros(len(text), bool)
        spellings = pa.array([word + end for word in self.words for end in ("", ".0")])
        return np.array(pc.is_in(pc.utf8_lower(trimmed(text)), spellings))


def parse(text: pa.Array, mark: str) -> np.ndarray:
    """Each cell's number under one decimal mark, or NaN where it is not a number."""
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    with suppress(pa.ArrowInvalid):  # most columns need none of the work below
        return np.array(pc.cast(text, pa.float64()))
    text = pc.utf8_normalize(text, "NFKC")
    units = np.array(pc.replace_substring_regex(text, "[^$€£¥%]+", ""))
    for pattern, plain in _RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, plain)
    is_number = matches(text, _NUMBER)
    # Dollars beside euros, or 5 beside 5%, are not on one scale.
    if len(used := set(units[is_number])) > 1 and ("%" in used or len(used - {""}) > 1):
        is_number &= units == ""
    digits = pc.if_else(is_number, pc.replace_substring_regex(text, "[,' ]", ""), None)
    return np.array(pc.cast(digits, pa.float64())) / np.where(units == "%", 100, 1)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(text, f"^({pattern})$").fill_null(False))


def trimmed(text: Any) -> Any:
    # Trimming copies the column, so its bytes are first searched for a space or a non-ASCII letter.
    stored = (own.buffers()[2] or b"" for own in getattr(text, "chunks", [text]))
    is_bare = all(np.frombuffer(own, np.int8).min(initial=127) > ord(" ") for own in stored)
    return text if is_bare else pc.utf8_trim(text, " \t\r\n\xa0\u2009\u202f\u3000\ufeff")


def as_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
