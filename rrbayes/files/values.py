"""Turning cells into numbers, dates or text. Other columns may cast doubt, but never decide."""

from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError
from rrbayes.files.grids import ONE_COLUMN
from rrbayes.files.numerals import MARKERS, Missing, matches, parse, pc, trimmed


class Column:
    """A column's distinct cells, and their numbers under each decimal mark that reads them all."""

    def __init__(self, found: Any, name: str, missing: Missing, verbatim: bool) -> None:
        self.cells, self.rows, self.stored = found
        self.name, self.missing, self.verbatim = name, missing, verbatim
        self.distinct, self.codes = self.cells, slice(None)
        if len(self.cells[:2000].unique()) < 500:  # a few answers that recur are read once each
            encoded = self.cells.dictionary_encode().combine_chunks()
            self.distinct, self.codes = encoded.dictionary, encoded.indices.to_numpy()
        self.text = trimmed(self.distinct)
        self.is_declared = missing.among(self.text)
        self.is_present = ~self.is_declared & ~np.array(pc.is_in(self.text, MARKERS))
        self.present = self.text if self.is_present.all() else self.text.filter(self.is_present)
        self.numbers = self._readings()
        # A multiple choice lists the numbers of the ticked options, rising: "2", "1,2", "1,10".
        self.is_choice = list(self.numbers) == [","] and self._are_all(r"[1-9]\d?(,[1-9]\d?)?")
        if self.is_choice:
            lists = (list(map(int, own.split(","))) for own in self.present.unique().to_pylist())
            self.is_choice = all(own == sorted(set(own)) for own in lists)

    def _readings(self) -> dict[str, np.ndarray]:
        def read(text: Any, mark: str) -> np.ndarray:
            if not len(self.stored):
                return parse(text, mark)
            return np.where(pc.is_in(text, self.stored), parse(text, "."), parse(text, mark))

        marks = [mark for mark in ".," if not np.isnan(read(self.present[:50], mark)).any()]
        if marks and pc.all(pc.ascii_is_decimal(self.present)).as_py():
            # Leading zeros and more digits than a float holds are the marks of an identifier.
            numbers, digits = read(self.present, "."), np.array(pc.binary_length(self.present))
            is_identifier = (digits > 15) | ((digits > 1) & (numbers < 10.0 ** (digits - 1)))
            return {} if is_identifier.any() else dict.fromkeys(".,", numbers)
        if self._are_all(r"-?\d+") and matches(self.present, r"0\d+|-?\d{16,}").any():
            return {}  # the same, among signed numbers
        return {mark: own for mark in marks if not np.isnan(own := read(self.present, mark)).any()}

    def mark(self, table: list["Column"], separator: str | None) -> str | None:
        """The decimal mark, or None if the column is not one of numbers."""
        is_clear = len(self.numbers) < 2 or np.array_equal(self.numbers["."], self.numbers[","])
        if is_clear and not self.is_choice:
            return next(iter(self.numbers), None)
        points, commas = ([own for own in table if list(own.numbers) == [mark]] for mark in ".,")
        if self.is_choice and (points or separator in (";", ONE_COLUMN)):
            return None if points else ","
        cell = self.present.filter(matches(self.present, ".*[.,].*"))[0].as_py()
        is_doubted = any(not (own.is_choice and points) for own in commas)
        if not is_doubted and separator != ";" and (points or "." in cell):
            return "."
        if not self.verbatim:
            row = self.rows[pc.index(trimmed(self.cells), cell).as_py()]
            raise InputError(
                f"Column {self.name!r} holds {cell!r} in row {row}, which could be decimals or "
                f"{'ticked options' if self.is_choice else 'thousands'}. Give the decimal mark, as "
                "in decimal='.' or decimal=','."
            )

    def typed(self, mark: str | None) -> pd.Series:
        if mark in self.numbers and (not self.verbatim or self._is_plain(self.numbers[mark])):
            numbers = own = self.numbers[mark]
            if len(own) < len(self.is_present):
                numbers = np.full(len(self.is_present), np.nan)
                numbers[self.is_present] = own
            numbers = np.where(np.isin(numbers, self.missing.numbers), np.nan, numbers)
            if not all(((x == x.round()) & (abs(x) < 2**53)).all() for x in (own[:50], own)):
                return self._spread(numbers)
            # Whole numbers beside blanks stay floats, as in pandas, unless they are to be written.
            kind = "Int64" if self.verbatim else float if np.isnan(numbers).any() else "int64"
            return self._spread(numbers, kind)
        if (
            self._are_all(r"\d{4}-\d\d-\d\d.*")
            and pc.all(pc.is_in(self.present, self.stored)).as_py()
        ):
            return pd.to_datetime(self._text(), format="ISO8601")
        if self.verbatim:
            return self.as_typed()
        if self._are_all("(?i)true|false"):
            truths = self._text().str.lower().map({"true": True, "false": False})
            return truths.astype("boolean" if truths.hasnans else bool)
        # Among two-letter codes, NA is Namibia or North America.
        if self._are_all("[A-Z]{2,4}") and matches(self.present, "[^N].|N[^O]").any():
            self.is_present |= ~self.is_declared & matches(self.text, "NA")
        return self._text()

    def as_typed(self) -> pd.Series:
        is_blank = self.is_declared | matches(self.distinct, "")
        return self._spread(pc.if_else(is_blank, None, self.distinct), "str")

    def _are_all(self, pattern: str) -> bool:
        both = (self.present[:50], self.present)  # the first cells settle most columns
        return len(self.present) > 0 and all(matches(own, pattern).all() for own in both)

    def _is_plain(self, numbers: np.ndarray) -> bool:
        """Whether the numbers say all that the cells do, unlike +41, $5, or 1.1 beside 1.10."""
        plain = self._are_all(r"-?(0|[1-9]\d*)([.,]\d+)?")
        return plain and len(pd.unique(numbers)) == len(self.present.unique())

    def _text(self) -> pd.Series:
        is_ascii = pc.all(pc.string_is_ascii(self.text)).as_py()
        text = self.text if is_ascii else pc.utf8_normalize(self.text, "NFC")
        return self._spread(pc.if_else(self.is_present, text, None), "str")

    def _spread(self, distinct: Any, kind: Any = float) -> pd.Series:
        values = pd.array(distinct, kind, copy=False)[self.codes]
        return pd.Series(values, self.rows, name=self.name, copy=False)
