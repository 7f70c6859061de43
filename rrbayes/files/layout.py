"""Finding the table in a grid: below titles and extra headers, and above totals and notes."""

import math
import re
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, listing
from rrbayes.files.grids import SAMPLE_ROWS, Grid
from rrbayes.files.values import as_text, is_missing, looks_numeric, readings

Rows = dict[int, tuple[Any, ...]]

_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|summe|gesamt|totaal|totale):?", re.I)
_LEAST_FOR_A_SUM = 10


def find_table(grid: Grid, header: int | None, file: str) -> pd.DataFrame:
    """The cells under their column names, indexed by row number."""
    if not grid.rows:
        raise InputError(f"{file} is empty.")
    header = header or _header_row(grid.rows, file)
    if header not in grid.rows:
        raise InputError(f"header={header} is an empty row of {file}. Rows count from 1.")
    head = grid.rows[header]
    rows = {number: row for number, row in grid.rows.items() if number > header and row != head}
    _drop_extra_headers(rows)
    _drop_footers(rows, head, file)
    if not rows:
        raise InputError(f"{file} has no rows below its column names, {listing(head)}.")
    named = max(place for place, name in enumerate(head) if name != "") + 1
    for number, row in rows.items():
        if len(row) != len(head) and (len(row) < named or any(row[len(head) :])):
            raise InputError(
                f"Row {number} of {file} has {len(row)} cells, but its header in row {header} has "
                f"{len(head)}. Look there for a lost cell, or a stray {grid.separator!r} in one."
            )
    width = min(map(len, [head, *rows.values()]))
    cells = pd.DataFrame(
        [row[:width] for row in rows.values()], np.fromiter(rows, int), dtype=object
    )
    names = [" ".join(as_text(cell).split()) for cell in head]
    kept = [k for k in range(width) if head[k] != "" or any(cells[k] != "")]
    return cells.take(kept, axis=1).set_axis([names[k] or f"column_{k + 1}" for k in kept], axis=1)


def _header_row(rows: Rows, file: str) -> int:
    """The first row that names every well-filled column; row names may go without."""
    sample = dict(islice(rows.items(), SAMPLE_ROWS))
    filled = [{k for k, cell in enumerate(row) if cell != ""} for row in sample.values()]
    # Titles and notes have a cell or two, so the rows with more say which columns are in use.
    least = min(max(map(len, filled)), 2)
    wide = [own for own in filled if len(own) >= least]
    wide = wide if len(wide) > 0.25 * len(filled) else filled
    used = sorted(k for k in set().union(*wide) if sum(k in own for own in wide) > len(wide) / 2)
    numbers = list(sample)
    place = next((k for k, own in enumerate(filled) if own >= set(used[1:] or used)), 0)
    if len(used) == 1:
        # In one column of numbers, a title looks just like the name, which comes last.
        first = next((k for k, row in enumerate(sample.values()) if _has_values(row)), 0)
        place = max(first - 1, place)
    names = [cell for cell in sample[numbers[place]] if cell != ""]
    if sum(map(looks_numeric, names)) >= len(names) / 2:
        raise InputError(
            f"The table in {file} starts in row {numbers[place]} with {listing(names)}, which look "
            "like values. Give every column a name, or point to the names, as in header=1."
        )
    return numbers[place]


def _has_values(row: tuple[Any, ...]) -> bool:
    return any(cell != "" and (looks_numeric(cell) or is_missing(cell)) for cell in row)


def _drop_extra_headers(rows: Rows) -> None:
    """Qualtrics puts the questions' text below the names, and then a row of its own codes."""
    top = list(islice(rows, SAMPLE_ROWS))
    for place, number in enumerate(top[:2]):
        if any(str(cell).startswith('{"ImportId":') for cell in rows[number]):
            for extra in top[: place + 1]:
                del rows[extra]
            return
    if len(top) < _LEAST_FOR_A_SUM or any(map(looks_numeric, rows[top[0]])):
        return
    # Without that mark, a row of questions or units has different words above columns of numbers.
    columns = zip(*(rows[number] for number in top), strict=False)
    words = {
        first
        for first, *rest in columns
        if not is_missing(first)
        and any(map(looks_numeric, rest))
        and all(looks_numeric(cell) or is_missing(cell) for cell in rest)
    }
    if len(words) > 1:
        del rows[top[0]]


def _drop_footers(rows: Rows, head: tuple[Any, ...], file: str) -> None:
    while len(rows) > 1:
        last, before = islice(reversed(rows), 2)
        row = rows[last]
        cells = [cell for cell in row if cell != ""]
        words = [cell for cell in cells if isinstance(cell, str) and not looks_numeric(cell)]
        set_apart = last > before + 1 or len(row) < len(head) or ": " in str(cells[0])
        is_note = cells == words and len(cells) == 1 < len(head) and " " in words[0] and set_apart
        is_total = (
            len(words) == 1 and _TOTAL.fullmatch(words[0]) and _is_new(rows, row.index(words[0]))
        )
        if not (is_note or is_total):
            if _sums_the_rest(rows):
                raise InputError(
                    f"Row {last} of {file} is the sum of the rows above it. Delete it, or write "
                    "'Total' in its first cell."
                )
            return
        del rows[last]


def _is_new(rows: Rows, column: int) -> bool:
    """Whether the last row's cell is the only one of its kind, and so not a category."""
    *rest, last = (row[column : column + 1] for row in rows.values())
    return last not in rest


def _sums_the_rest(rows: Rows) -> bool:
    last = rows[next(reversed(rows))]
    places = [k for k, cell in enumerate(last) if looks_numeric(cell)]
    if len(rows) <= _LEAST_FOR_A_SUM or not places:
        return False

    def adds_up(column: int, mark: str) -> bool:
        total, sofar = readings(last[column]).get(mark, math.nan), []
        for row in islice(rows.values(), len(rows) - 1):
            sofar += [readings(cell).get(mark, 0.0) for cell in row[column : column + 1]]
            if len(sofar) == SAMPLE_ROWS:
                passed = min(sofar) >= 0 and sum(sofar) > 1.001 * total
                if passed or not total > 2 * max(sofar):
                    return False
        return total > max(sofar, default=0) * 2 and math.isclose(sum(sofar), total, rel_tol=1e-5)

    return any(adds_up(column, mark) for column in places for mark in ".,")
