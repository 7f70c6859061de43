"""Text files and workbooks as plain grids of cells."""

import codecs
import csv
import io
import math
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from rrbayes.errors import InputError, listing
from rrbayes.files.values import looks_numeric

SAMPLE_ROWS = 200
_SEPARATORS = "\t;,|"
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Grid(NamedTuple):
    rows: dict[int, tuple[Any, ...]]  # by row number, without the empty ones; a blank cell is ""
    separator: str | None


def from_text(path: Path, separator: str | None = None, encoding: str | None = None) -> Grid:
    text = unicodedata.normalize("NFC", _decode(path, encoding))
    if "\0" in text:
        raise InputError(
            f"{path.name} holds NUL characters, so it is not plain text. Give it the extension of "
            "its kind (.xlsx, .dta, .sav, .parquet), or save it again as CSV in UTF-8."
        )
    if separator is not None and not (
        isinstance(separator, str) and re.fullmatch('[^"\r\n]', separator)
    ):
        raise InputError(f"separator={separator!r} must be one character, such as ';'.")
    separator = separator or max(_SEPARATORS + "\0", key=lambda own: _regularity(text, own))
    reader, rows, line = _cells(text, separator, strict=True), {}, 1
    try:
        for row in reader:
            if any(cells := tuple(map(str.strip, row))):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {path.name} cannot be split into cells ({error}). Check its quotes."
        ) from None
    return Grid(rows, separator)


def from_workbook(path: Path, sheet: str | None = None) -> Grid:
    import python_calamine as calamine

    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            opened = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
            sheets = {own.name: _filled(own.to_python(skip_empty_area=False)) for own in opened}
    except calamine.CalamineError as error:
        raise InputError(
            f"{path.name} cannot be opened as a workbook ({error}). Save it again, without a "
            "password."
        ) from None
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path.name} has no sheet {sheet!r}. It has {listing(sheets)}.")
        return Grid(sheets[sheet], None)
    names = [name for name, rows in sheets.items() if _holds_data(rows)]
    names = names or [name for name, rows in sheets.items() if rows]
    if len(names) > 1:
        raise InputError(
            f"{path.name} has tables in the sheets {listing(names)}. Choose one, as in "
            f"sheet={names[0]!r}."
        )
    return Grid(sheets[names[0]] if names else {}, None)


def _decode(path: Path, encoding: str | None) -> str:
    try:
        candidates = _USUAL_ENCODINGS if encoding is None else [codecs.lookup(encoding).name]
    except (LookupError, TypeError):
        raise InputError(f"encoding={encoding!r} is not known. Use a name like 'cp1250'.") from None
    # Tables are full of punctuation, which the default threshold takes for a wrong encoding.
    text = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=candidates, threshold=math.inf
    ).best()
    if text is None:
        raise InputError(
            f"{path.name} is not text in {listing(candidates)}. Give it the extension of its kind "
            "(.xlsx, .dta, .sav, .parquet), or name its encoding, as in encoding='cp1250'."
        )
    return str(text)


def _cells(text: str, separator: str, strict: bool = False) -> Any:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _regularity(text: str, separator: str) -> float:
    """The share of rows of the usual width. NUL, which splits nothing, is the last resort."""
    if separator == "\0":
        return 0.25
    try:
        rows = [row for row in islice(_cells(text[: 2**20], separator), SAMPLE_ROWS) if row]
    except csv.Error:
        return 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0
    # With no names to split, these commas are the decimal marks of a single column.
    if separator == "," and all(looks_numeric(",".join(row)) for row in rows if len(row) > 1):
        return 0
    return max(widths.values()) / len(rows)


def _filled(rows: list[list[Any]]) -> dict[int, tuple[Any, ...]]:
    def tidy(cell: Any) -> Any:
        return unicodedata.normalize("NFC", cell).strip() if isinstance(cell, str) else cell

    tidied = (tuple(map(tidy, row)) for row in rows)
    return {k: row for k, row in enumerate(tidied, 1) if any(cell != "" for cell in row)}


def _holds_data(rows: dict[int, tuple[Any, ...]]) -> bool:
    """Whether a sheet is more than a few lines of notes."""
    return len(rows) > 20 or sum(any(map(looks_numeric, row)) for row in rows.values()) > 1
