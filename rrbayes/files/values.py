"""Turning cells into columns of numbers, dates or text."""

import datetime
import re
import unicodedata
from collections.abc import Hashable, Sequence
from numbers import Real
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
_GROUPING = {".": ",' ", ",": ".' "}  # what may part the thousands, by decimal mark
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+)(?:[{decimal}][0-9]+)?"
        rf"|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for decimal, group in _GROUPING.items()
}
_DIGITS = {mark: str.maketrans(mark, ".", group) for mark, group in _GROUPING.items()}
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


def _bare_readings(cells: Any) -> dict[str, np.ndarray]:
    """`readings` of all the cells that are text with no unit or bracket, and NaN for the rest."""
    numbers = {mark: np.full(len(cells), np.nan) for mark in _NUMBERS}
    if pd.api.types.infer_dtype(cells) != "string":
        return numbers
    text = pd.Series(cells, dtype="str")
    amounts = ~text.str.fullmatch(_IDENTIFIER.pattern).to_numpy()
    for mark, pattern in _NUMBERS.items():
        fits = amounts & text.str.fullmatch(pattern.pattern).to_numpy()
        digits = pd.Series(text[fits]).str.lstrip("+")
        for grouping in _GROUPING[mark]:
            digits = digits.str.replace(grouping, "")
        numbers[mark][fits] = digits.str.replace(mark, ".").astype("float64[pyarrow]")
    return numbers


class _Column:
    """A column's distinct cells, and their numbers under each decimal mark that reads them all."""

    def __init__(self, series: pd.Series, declared: set[Any]) -> None:
        self.name, self.index = series.name, series.index
        self.codes, self.cells = pd.factorize(series.to_numpy())
        numbers = _bare_readings(self.cells)
        bare = np.where(np.isnan(numbers["."]), numbers[","], numbers["."])
        blank = np.isin(bare, [code for code in declared if isinstance(code, Real)])
        self.is_present = ~blank
        for k in np.flatnonzero(np.isnan(bare)).tolist():
            cell = self.cells[k]
            blank[k] = cell == "" or bool(declared and key(cell) in declared)
            self.is_present[k] = not (blank[k] or is_missing(cell))
        self.cells[blank] = None
        self.present = self.cells[self.is_present]
        self.numbers = self._completed(numbers, np.isnan(bare))

    def _completed(
        self, numbers: dict[str, np.ndarray], unread: np.ndarray
    ) -> dict[str, np.ndarray]:
        units = {""} if (self.is_present & ~unread).any() else set()
        for k in np.flatnonzero(self.is_present & unread).tolist():
            cell = self.cells[k]
            found, is_text = readings(cell), isinstance(cell, str)
            if not found or (is_text and _IDENTIFIER.fullmatch(cell)):
                return {}
            for mark, number in found.items():
                numbers[mark][k] = number
            units.add("".join(_UNIT.findall(cell)).strip() if is_text else "")
        # Dollars beside euros, or 5 beside 5%, are not on one scale.
        if len(units) > 1 and ("%" in units or len(units - {""}) > 1):
            return {}
        return {
            mark: np.where(self.is_present, own, np.nan)
            for mark, own in numbers.items()
            if not np.isnan(own[self.is_present]).any()
        }

    def mark(
        self, decimal: str | None, proven: set[str], separator: str | None, verbatim: bool
    ) -> str | None:
        """The decimal mark with which to read the column, or None if it is not one of numbers."""
        if decimal is not None or not self.numbers:
            return decimal if decimal in self.numbers else None
        point, comma = self.numbers.get("."), self.numbers.get(",")
        if point is None or comma is None or np.array_equal(point, comma, equal_nan=True):
            return "." if point is not None else ","
        k = int(np.argmax(self.is_present & (point != comma)))
        cell = self.cells[k]
        # 1.234 is a decimal wherever the file gives no sign of the other habit.
        likely = proven | ({"."} if "." in cell and separator != ";" else set())
        if len(likely) == 1:
            return likely.pop()
        if verbatim:
            return None
        row = self.index[int(np.argmax(self.codes == k))]
        raise InputError(
            f"Column {self.name!r} holds {cell!r} in row {row}, which could be {point[k]:g} or "
            f"{comma[k]:g}. Give the decimal mark, as in decimal='.' or decimal=','."
        )

    def typed(self, mark: str | None, verbatim: bool) -> pd.Series:
        if mark is not None and (not verbatim or self._is_plain(mark)):
            numbers, own = (
                self._spread(self.numbers[mark], float),
                self.numbers[mark][self.is_present],
            )
            if not ((own == own.round()) & (np.abs(own) < 2**53)).all():
                return numbers
            # Whole numbers beside blanks stay floats, as in pandas, unless they are to be written.
            return numbers.astype("Int64") if verbatim else _whole(numbers)
        if len(self.present) and all(isinstance(own, datetime.date) for own in self.present):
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
        return (
            plain and len(np.unique(self.numbers[mark][self.is_present])) == len(self.present) > 0
        )

    def _without_markers(self) -> list[Any]:
        # Among two-letter codes, NA is Namibia or North America.
        coded = all(re.fullmatch("[A-Z]{2,4}", str(own)) for own in self.present) and any(
            len(own) == 2 and own != "NO" for own in self.present
        )
        return [
            None if is_missing(own) and not (coded and own == "NA") else own for own in self.cells
        ]

    def _spread(self, values: Any, dtype: Any) -> pd.Series:
        distinct = pd.Series(values, dtype=dtype, name=self.name)
        return distinct.take(self.codes).set_axis(self.index)


def _whole(numbers: pd.Series) -> pd.Series:
    return numbers if numbers.hasnans else numbers.astype(np.int64)


def as_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
