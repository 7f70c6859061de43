"""Turning cells into columns of numbers, dates or text."""

import datetime
import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError

_MISSING = {"", ".", "na", "n/a", "#n/a", "nan", "null", "#null!", "<na>"}
_BOOLEANS = {"true": True, "false": False}
_PLAIN = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?")
# Leading zeros and more digits than a float holds are the marks of an identifier.
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")
_UNIT = re.compile(r"(?<![\d.,])[$€£¥]\s?(?=[-(\d])|(?<=\d)\s?[$€£¥%]$")
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+)(?:[{decimal}]\d+)?|[{decimal}]\d+)"
        r"(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_DIGITS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")


def readings(cell: Any) -> dict[str, float]:
    """The number in a cell under each decimal mark that can read it."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, int | float) and not isinstance(cell, bool)
        return dict.fromkeys(".,", float(cell)) if is_number else {}
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    scale = 100 if text.endswith("%") else 1
    text = _UNIT.sub("", text, count=1)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    elif text.casefold() in ("inf", "-inf", "infinity", "-infinity"):
        return dict.fromkeys(".,", float(text))
    return {
        mark: float(text.translate(_DIGITS[mark])) / scale
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def looks_numeric(cell: Any) -> bool:
    return bool(readings(cell))


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and cell.casefold() in _MISSING


def key(cell: Any) -> Hashable:
    """One form for a missing-value code, whether it is typed as -9, "-9.0" or "Refused"."""
    if not isinstance(cell, str):
        return cell
    found = readings(cell.strip())
    return found.get(".", found.get(",", cell.strip().casefold()))


def typed_table(
    cells: pd.DataFrame,
    missing: dict[str, set[Any]],
    verbatim: Sequence[str],
    decimal: str | None,
    separator: str | None,
) -> pd.DataFrame:
    """Each column as numbers if all its cells are, with one decimal mark, or else as typed."""
    columns = [_Column(series, missing[str(name)]) for name, series in cells.items()]
    proven = {next(iter(own.numbers)) for own in columns if len(own.numbers) == 1}
    typed = [
        own.typed(own.mark(decimal, proven, separator, own.name in verbatim), own.name in verbatim)
        for own in columns
    ]
    return pd.concat(typed, axis=1)


class _Column:
    """A column's distinct cells, and its numbers under each decimal mark that reads them all."""

    def __init__(self, series: pd.Series, declared: set[Any]) -> None:
        self.name, self.index = series.name, series.index
        self.codes, found = pd.factorize(series.to_numpy())
        self.cells = [
            None if own == "" or (declared and key(own) in declared) else own for own in found
        ]
        self.present = [own for own in self.cells if own is not None and not is_missing(own)]
        self.numbers = self._numbers()

    def _numbers(self) -> dict[str, dict[Any, float]]:
        numbers: dict[str, dict[Any, float]] = {".": {}, ",": {}}
        for cell in self.present:
            found = readings(cell)
            numbers = {mark: own for mark, own in numbers.items() if mark in found}
            if not numbers or (isinstance(cell, str) and _IDENTIFIER.fullmatch(cell)):
                return {}
            for mark, own in numbers.items():
                own[cell] = found[mark]
        # Dollars beside euros, or 5 beside 5%, are not on one scale.
        units = {"".join(_UNIT.findall(str(cell))).strip() for cell in self.present}
        return numbers if len(units) < 2 or ("%" not in units and len(units - {""}) < 2) else {}

    def mark(
        self, decimal: str | None, proven: set[str], separator: str | None, verbatim: bool
    ) -> str | None:
        """The decimal mark with which to read the column, or None if it is not one of numbers."""
        if decimal is not None or not self.numbers:
            return decimal if decimal in self.numbers else None
        point, comma = self.numbers.get("."), self.numbers.get(",")
        if point is None or comma is None or point == comma:
            return "." if point is not None else ","
        cell = next(cell for cell in point if point[cell] != comma[cell])
        # 1.234 is a decimal wherever the file gives no sign of the other habit.
        likely = proven | ({"."} if "." in cell and separator != ";" else set())
        if len(likely) == 1:
            return likely.pop()
        if verbatim:
            return None
        row = self.index[int(np.argmax(self.codes == self.cells.index(cell)))]
        raise InputError(
            f"Column {self.name!r} holds {cell!r} in row {row}, which could be {point[cell]:g} or "
            f"{comma[cell]:g}. Give the decimal mark, as in decimal='.' or decimal=','."
        )

    def typed(self, mark: str | None, verbatim: bool) -> pd.Series:
        if mark is not None and (not verbatim or self._is_plain(mark)):
            numbers = self._spread([self.numbers[mark].get(own) for own in self.cells], float)
            if not all(
                own.is_integer() and abs(own) < 2**53 for own in self.numbers[mark].values()
            ):
                return numbers
            # Whole numbers beside blanks stay floats, as in pandas, unless they are to be written.
            return numbers.astype("Int64") if verbatim else _whole(numbers)
        if self.present and all(isinstance(own, datetime.date) for own in self.present):
            return pd.to_datetime(self._spread(self._without_markers(), object))
        if not verbatim and all(str(own).casefold() in _BOOLEANS for own in self.present):
            truths = self._spread(
                [_BOOLEANS.get(str(own).casefold()) for own in self.cells], object
            )
            return truths.astype("boolean" if truths.hasnans else bool)
        cells = self.cells if verbatim else self._without_markers()
        return self._spread([None if own is None else as_text(own) for own in cells], "str")

    def _is_plain(self, mark: str) -> bool:
        """Whether the numbers say all that the cells do, unlike +41, $5, or 1.1 beside 1.10."""
        plain = all(not isinstance(own, str) or _PLAIN.fullmatch(own) for own in self.present)
        return plain and len(set(self.numbers[mark].values())) == len(self.present) > 0

    def _without_markers(self) -> list[Any]:
        # Among two-letter codes, NA is Namibia or North America.
        coded = all(re.fullmatch("[A-Z]{2,4}", str(own)) for own in self.present) and any(
            len(own) == 2 and own != "NO" for own in self.present
        )
        return [
            None if is_missing(own) and not (coded and own == "NA") else own for own in self.cells
        ]

    def _spread(self, values: list[Any], dtype: Any) -> pd.Series:
        distinct = pd.Series(values, dtype=dtype, name=self.name)
        return distinct.take(self.codes).set_axis(self.index)


def _whole(numbers: pd.Series) -> pd.Series:
    return numbers if numbers.hasnans else numbers.astype(np.int64)


def as_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
