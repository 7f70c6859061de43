"""Finding the respondents in a grid. A row that could be one is kept, or else asked about."""

import re
from collections import Counter
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from rrbayes.errors import InputError, listing
from rrbayes.files.grids import SAMPLE_ROWS, Grid
from rrbayes.files.numerals import MARKERS, NUMERAL, Missing, parse, pc, trimmed

_SUM = re.compile(r"((grand|sub) ?)?(total[se]?|sum(me)?|(ins)?gesamt|totaal):?")
_MEAN = re.compile(r"(mean|average|median):?")
_NOTE = re.compile(r"(?i)(sources?|notes?|quelle|fonte|fuente) ?: |[#*]+ |```")
_SURVEYMONKEY = ("Respondent ID", "Collector ID", "", "")
_NUMBER = "0"  # the shape of every numeral, as "r0" is that of "r1" and "R22"


class Layout:
    """A verdict on each row of a grid, judged from its two ends. Rows count from 0 here."""

    def __init__(self, grid: Grid, missing: Missing, top: list, skip: list, keep: list) -> None:
        self.grid, self.keep, self.notes = grid, keep, []
        self.out = np.zeros(len(grid.widths), bool)
        if beyond := [row + 1 for row in (*top, *skip, *keep) if row >= len(self.out)]:
            raise InputError(f"The file has no row {listing(beyond)}. Rows count from 1.")
        self.out[skip] = True
        empty = self._equal_to([""] * grid.cells.num_columns)
        filled = np.flatnonzero(~self.out & ~empty)
        start = np.searchsorted(filled, top[0] if top else 0)
        ends = np.union1d(filled[start : start + SAMPLE_ROWS], filled[start:][-20:]).tolist()
        if not ends or top not in ([], [-1], ends[:1]):
            raise InputError("header= must be one row, not empty." if top else "The file is empty.")
        text = (trimmed(own.take(ends)).to_pylist() for own in grid.cells.columns)
        self.rows = dict(zip(ends, zip(*text, strict=True), strict=True))
        blanks, cells = {*MARKERS.to_pylist(), *missing.words}, set().union(*self.rows.values())
        shape = {own: _shape(own) for own in cells if own.lower() not in blanks}
        self.shapes = {row: [shape.get(own, "") for own in self.rows[row]] for row in ends}
        self.top = top[0] if top else self._header()
        self.names = list(self.rows.get(self.top) or [""] * grid.cells.num_columns)
        self._leave_out([row for row in ends if row < self.top], "a title")
        self.out[: self.top + 1] = True
        if lost := [row + 1 for row in keep if self.out[row]]:
            raise InputError(f"keep_rows= names row {lost[0]}, which is skipped or a header.")
        self._extra_headers()
        self._footers()
        self._check_widths(~self.out & ~empty)
        self._empty_rows(empty)

    def result(self) -> tuple[list[tuple[str, Any]], list[str]]:
        """Each name with its cells, row numbers and `Grid.stored`; and what was left out."""
        rows, found = np.flatnonzero(~self.out), []
        cells, numbers = self.grid.cells[rows[0] : rows[-1] + 1], pd.Index(rows + 1)
        cells = cells.take(rows - rows[0]) if len(cells) > len(rows) else cells
        for k, (name, text) in enumerate(zip(self.names, cells.columns, strict=True)):
            if self.grid.cells[k][max(self.top, 0)].as_py().startswith(" "):
                text = pc.utf8_ltrim(text, " ")  # the file puts spaces after its separators
            if name or not self._equal_to([""], k)[rows].all():
                name = normalize("NFC", " ".join(name.split())) or f"column_{k + 1}"
                stored = pa.array(self.grid.stored.get(k, ()), "string")
                found.append((name, (text, numbers, stored)))
        return found, self.notes

    def _header(self) -> int:
        """The first row that names the columns in use, unless the row before it may do so too."""
        if self._export_headers(first := next(iter(self.rows))):
            return first
        filled = {
            row: {k for k, own in enumerate(cells) if own} for row, cells in self.rows.items()
        }
        counts = Counter(k for own in filled.values() for k in own)
        used = sorted(k for k in counts if counts[k] > len(filled) / 2)
        # Row names, in the first column, need no name.
        top = next((row for row in filled if filled[row] >= set(used[1:] or used)), first)
        like, unlike = self._likeness(top, self._below(top))
        for row in [row for row in filled if row < top][-1:]:
            is_wide = len(filled[row]) > len(used) / 2 and row == top - 1
            if is_wide or (like and len(filled[row]) >= len(used) - 1 > 0):
                top, (like, unlike) = row, self._likeness(row, self._below(row))
        if like > unlike or like >= len(filled[top]) / 2 or (top - 1 in filled and not unlike):
            raise InputError(
                f"Row {top + 1} holds {listing(self.rows[top])}, which could be column names or a "
                f"respondent. Give the row of the names, as in header={first + 1}, or header=0."
            )
        return top

    def _export_headers(self, top: int) -> list[int]:
        """The rows that Qualtrics or SurveyMonkey mark as further headers."""
        below = [row for row in self._remaining() if row > top][:2]
        for place, row in enumerate(below):
            names = (*self.rows.get(top, ())[:2], *self.rows[row][:2])
            is_surveymonkey = names == _SURVEYMONKEY and not place
            if is_surveymonkey or re.match("{.ImportId.:", self.rows[row][0]):
                return below[: place + 1]
        return []

    def _extra_headers(self) -> None:
        self._leave_out(further := self._export_headers(self.top), "the export's further header")
        for row in further[:1]:
            self.names = [own or sub for own, sub in zip(self.names, self.rows[row], strict=True)]
        is_named = self.top >= 0 and len(self.names) > 1
        if is_named and not self._likeness(self.top, self._below(self.top))[0]:
            self._leave_out(np.flatnonzero(self._equal_to(self.rows[self.top])), "the names again")
        for row in [] if further else self._remaining()[:1]:
            like, unlike = self._likeness(row, self._remaining()[1:])
            if not like and unlike > sum(map(bool, self.shapes[row])) / 2:
                self._ask(row, f"a further header (for the only one, give header={row + 1})")

    def _footers(self) -> None:
        for row in self._remaining()[:0:-1][:5]:
            above = [own for own in self._remaining() if own < row]
            first, *others = filter(None, self.rows[row])
            like, unlike = self._likeness(row, above)
            is_marked, is_apart = bool(_NOTE.match(first)), row - 1 not in self.rows
            is_short = bool(self.grid.widths[row] < len(self.names))
            is_last = row == self._remaining()[-1]
            if not is_last or like or (others and not is_short) or not (is_marked or " " in first):
                self._total(row, above, is_last)
            elif (is_marked and (is_short or is_apart or unlike)) or (is_short and is_apart):
                self._leave_out([row], "a note")
            elif is_marked or (is_apart and len(self.names) > 1):
                self._ask(row, "a note")

    def _total(self, row: int, above: list[int], is_last: bool) -> None:
        shapes = self.shapes[row]
        seen = list(map(set, zip(*(self.shapes[own] for own in above), strict=True)))
        new = [k for k, shape in enumerate(shapes) if shape not in seen[k]]
        is_sum, is_mean = (any(own.fullmatch(shapes[k]) for k in new) for own in (_SUM, _MEAN))
        if not (is_sum or is_mean or (is_last and len(above) > 9)):
            return
        # A blank where nobody has one, a word among numbers or ids, or a number among words.
        is_foreign = any(
            shapes[k] in ("", _NUMBER) or all(_NUMBER in own for own in seen[k] - {""}) for k in new
        )
        numeric = [k for k, own in enumerate(shapes) if own == _NUMBER and not is_mean]
        ratios = [self._sum(row, k, least=0 if is_sum else 2) for k in numeric]
        adds_up = is_sum and is_last and all(ratios) and max(ratios, default=0) > 1
        # Among recurring answers "total" may be one more, unless it dwarfs every respondent.
        if adds_up and (
            is_foreign or max(ratios) > 5 or (new[0] == 0 and len(seen[0]) == len(above))
        ):
            self._leave_out([row], "a total")
        elif any(ratios) or (is_foreign and (is_sum or is_mean) and len(shapes) > 1):
            self._ask(row, "a total")

    def _sum(self, row: int, k: int, least: float) -> float:
        """If a cell is the sum of those above, and over `least` times the largest, that ratio."""
        sampled = pa.array(self.rows[own][k] for own in self._remaining() if own <= row)
        for mark in ".,":
            *some, value = np.abs(np.nan_to_num(parse(sampled, mark), posinf=0, neginf=0))
            if value > least * max(some):
                terms = parse(trimmed(self.grid.cells[k][:row]), mark)[~self.out[:row]]
                terms = terms[np.isfinite(terms)]
                if np.isclose(value, abs(terms.sum()), 1e-4 if (terms % 1).any() else 0):
                    return (ratio := value / np.abs(terms).max()) * (ratio > least)
        return 0

    def _check_widths(self, used: np.ndarray) -> None:
        if not used.any():
            raise InputError(f"The file has no rows below its column names, {listing(self.names)}.")
        grid, usual = self.grid, len(self.names)
        width = grid.widths[self.top] if self.top >= 0 else usual
        is_long = ~self._equal_to([""] * (usual - width), width)
        # R's row names have no cell in the header. Nor has the rest of a split decimal comma.
        is_shifted = is_long[used].all() and grid.separator in "\t "
        is_shifted |= is_long[used].any() and grid.content.startswith(b'"')
        is_shifted &= width == usual - 1
        if is_shifted and len(grid.cells[0].filter(used).unique()) == used.sum():
            self.names, width, is_long = ["", *self.names[:-1]], usual, False
        named = max([k + 1 for k, own in enumerate(self.names) if own], default=width)
        is_odd = is_long | (grid.widths < named) | (grid.widths > usual) | (width > usual)
        for row in np.flatnonzero(used & is_odd)[:1] + 1:
            raise InputError(
                f"Row {row} of the file has {grid.widths[row - 1]} cells, but the header has "
                f"{width}. Look for a lost name or cell, or a stray {grid.separator!r}, or give "
                f"skip_rows=[{row}]. If the file has only one column, give separator='\\t'."
            )

    def _empty_rows(self, empty: np.ndarray) -> None:
        """One among the respondents is someone who gave no answers, if it was written as such."""
        if len(self.names) > 1 and (empty & ~self.out).any():
            used = ~self.out & ~empty
            if self.grid.content:
                self.out |= empty & self.grid.empty_lines()
            else:  # a workbook does not say, but a column that is never blank shows a mere gap
                complete = (not self._equal_to([""], k)[used].any() for k in range(len(self.names)))
                self._leave_out(np.flatnonzero(empty & any(complete)), "empty")
            self._leave_out(range(np.flatnonzero(used)[-1] + 1, len(used)), "empty")

    def _equal_to(self, cells: Any, first: int = 0) -> np.ndarray:
        """Which rows of the grid have these `cells`, from the column `first` on."""
        equal = np.ones(len(self.out), bool)
        for cell, column in zip(cells, self.grid.cells.columns[first:], strict=False):
            rows = column if equal.all() else column.filter(equal) if equal.any() else column[:0]
            equal[equal.copy()] = np.array(pc.equal(trimmed(rows), cell))
        return equal

    def _likeness(self, row: int, others: list[int]) -> tuple[int, int]:
        """How many cells recur in the `others`, and how many are new where all others recur."""
        like = unlike = 0
        for shape, *column in zip(*(self.shapes[own] for own in [row, *others]), strict=True):
            seen = Counter(filter(None, column))
            single = sum(count == 1 and own != _NUMBER for own, count in seen.items())
            # A ticked option repeats its column's name.
            like += shape in seen and not (set(column) == {shape, ""} and _NUMBER not in shape)
            is_settled = single <= seen.total() / 10 and (_NUMBER in seen or seen.total() > 4)
            unlike += is_settled and shape not in (*seen, "")
        return like, unlike

    def _below(self, top: int) -> list[int]:
        """The rows under a header, without its repeats in joined files."""
        below = [row for row in self._remaining() if row > top]
        others = [row for row in below if self.rows[row] != self.rows[top]]
        return others if others and len(self.rows[top]) > 1 else below

    def _remaining(self) -> list[int]:
        return [row for row in self.rows if not self.out[row]]

    def _leave_out(self, rows: Any, reason: str) -> None:
        if rows := [row for row in rows if row not in self.keep and not self.out[row]]:
            self.out[rows] = True
            self.notes.append(f"row {listing(row + 1 for row in rows)} ({reason})")

    def _ask(self, row: int, rival: str) -> None:
        if row not in self.keep:
            raise InputError(
                f"Row {row + 1} holds {listing(self.rows[row])}, which could be a respondent or "
                f"{rival}. Give keep_rows=[{row + 1}] or skip_rows=[{row + 1}]."
            )


def _shape(cell: str) -> str:
    return _NUMBER if NUMERAL.fullmatch(cell) else re.sub(r"\d+", "0", cell.casefold())
