"""One function for every kind of data file."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pandas.io.common import get_handle, infer_compression

from rrbayes.errors import FileWarning, InputError, check_integer, check_option, listing
from rrbayes.files import grids, labelled
from rrbayes.files.layout import Layout
from rrbayes.files.numerals import Missing
from rrbayes.files.values import Column
from rrbayes.notes import remark, warn

Mark = Literal[".", ","]

_LAYOUT = ["header", "skip_rows", "keep_rows"]
_TEXT = grids.from_text, ["separator", "encoding"], [*_LAYOUT, "decimal"]
# By extension: the reader, its own options, and those that apply to what it has read.
_FORMATS = {
    ".xlsx .xlsm .xlsb .xls .ods": (grids.from_workbook, ["sheet"], [*_LAYOUT, "decimal"]),
    ".dta": (labelled.from_stata, ["encoding"], ["labels"]),
    ".sav .zsav": (labelled.from_spss, ["encoding"], ["labels"]),
    ".rda .rdata": (partial(labelled.from_r, "read_rda"), ["sheet"], ["labels"]),
    ".rds": (partial(labelled.from_r, "read_rds"), [], ["labels"]),
    ".parquet .pq": (labelled.from_parquet, [], []),
}


def read_table(
    path: str | os.PathLike[str],
    *,
    missing: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
    verbatim: Sequence[str] = (),
    sheet: str | None = None,
    header: int | None = None,
    skip_rows: Sequence[int] | None = None,
    keep_rows: Sequence[int] | None = None,
    separator: str | None = None,
    decimal: Mark | Mapping[str, Mark] | None = None,
    encoding: str | None = None,
    labels: bool | None = None,
) -> pd.DataFrame:
    """Open a CSV, TSV, Excel, OpenDocument, Stata, SPSS, R or Parquet file, as people save them.

    A `FileWarning` lists the rows that were left out. A file that could be read in two ways raises
    an `InputError`, which names the option to give.

    Parameters
    ----------
    path
        The file, perhaps compressed. Its extension gives its kind; an unknown one means text.
    missing
        Further codes that mean no value, such as ``[-9, "refused"]``, or such lists by column.
    verbatim
        Columns that keep every cell as typed. They become numbers only if that loses nothing.
    sheet
        The name of a workbook's sheet, or of a table in an R workspace.
    header, skip_rows, keep_rows
        Counted from 1: the row of column names (0 for none), rows to leave out, and respondents.
    separator, decimal, encoding
        The character between cells, the decimal mark (or one by column), and the text encoding.
    labels
        False gives the codes of a Stata, SPSS or R file in place of their value labels.
    """
    return read_numbered(**locals())[0].reset_index(drop=True)


def read_numbered(
    path: Any, missing: Any, verbatim: Any, rename: Callable = list, **options: Any
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The table by the file's own row numbers, and the text of `verbatim` columns of numbers.

    `rename` maps the list of names. In `missing` and `decimal`, the key None is for every column.
    """
    if not isinstance(path, str | os.PathLike) or not (path := Path(path).expanduser()).is_file():
        raise InputError(f"There is no file {str(path)[:200]!r}. Check its name and folder.")
    given = {name: value for name, value in options.items() if value is not None}
    missing, marks = _by_column(missing), _by_column(given.get("decimal"))
    found = _opened(path, given)
    separator = found.separator if isinstance(found, grids.Grid) else None
    if separator is not None:
        codes = Missing([code for own in missing.values() for code in _listed(own)])
        found, notes = Layout(found, codes, *(_rows(name, given) for name in _LAYOUT)).result()
        if notes:
            warn(remark(f"Left out of {path.name}: {'; '.join(notes)}."), FileWarning, 4)
    names, verbatim = rename([name for name, _ in found]), _listed(verbatim)
    if absent := [name for name in [*missing, *verbatim, *marks] if name not in [None, *names]]:
        raise InputError(f"{path.name} has no column {listing(absent)}. It has {listing(names)}.")
    shared = _listed(missing.get(None, []))
    codes = (Missing(shared + _listed(missing.get(name, []))) for name in names)
    each = [own for _, own in found], names, codes, [name in verbatim for name in names]
    if separator is None:
        return pd.concat(map(partial(labelled.typed, given.get("labels", True)), *each), axis=1), {}
    for mark in marks.values():
        check_option("decimal", mark, [None, ".", ","])
    with ThreadPoolExecutor() as pool:
        columns = list(pool.map(Column, *each))
        marks = [marks.get(c.name, marks.get(None)) or c.mark(columns, separator) for c in columns]
        table = pd.concat(pool.map(Column.typed, columns, marks), axis=1)
    return table, {own.name: own.as_typed() for own in columns if own.verbatim and own.numbers}


def _opened(path: Path, given: dict[str, Any]) -> Any:
    """A grid of cells, or columns that have types of their own."""
    ending = (path.with_suffix("") if infer_compression(path, "infer") else path).suffix.lower()
    read, own, later = next((v for k, v in _FORMATS.items() if ending in k.split()), _TEXT)
    for name in given.keys() - {*own, *later}:
        raise InputError(f"{name}={given[name]!r} has no use for {path.name}. Leave it out.")
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as file:
            return read(file.handle.read(), **{k: given[k] for k in own if k in given})
    except InputError as error:
        raise InputError(f"{path.name} cannot be read. {error}.") from None
    except Exception as error:  # each format's library has errors of its own
        raise InputError(
            f"{path.name} cannot be read ({error}). Export it again, without a password. If it is "
            "text, name its encoding, as in encoding='cp1250'."
        ) from None


def _by_column(given: Any) -> Mapping[Any, Any]:
    return given if isinstance(given, Mapping) else {None: given}


def _rows(name: str, given: dict[str, Any]) -> list[int]:
    """An option's rows, counted from 0."""
    for row in (rows := _listed(given.get(name, []))):
        check_integer(name, row, least=0 if name == "header" else 1)
    return [row - 1 for row in rows]


def _listed(given: Any) -> list[Any]:
    return list(given) if pd.api.types.is_list_like(given) else [given]
