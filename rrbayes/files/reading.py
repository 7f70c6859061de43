"""`read_table`: one function for every kind of data file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from rrbayes.errors import InputError, check_integer, check_option, listing
from rrbayes.files import grids, labelled, values
from rrbayes.files.layout import find_table

Missing = Sequence[Any] | Mapping[str, Sequence[Any]]

EVERY_COLUMN: Any = object()  # as a key of `missing`

_KINDS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "spreadsheet"),
    **dict.fromkeys([".dta", ".sav", ".zsav"], "labelled"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
_OPTIONS = {
    "text": {"header", "decimal", "separator", "encoding"},
    "spreadsheet": {"header", "decimal", "sheet"},
    "labelled": {"labels", "encoding"},
    "parquet": set(),
}


def read_table(
    path: str | os.PathLike[str],
    *,
    missing: Missing = (),
    verbatim: Sequence[str] = (),
    sheet: str | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    labels: bool | None = None,
) -> pd.DataFrame:
    """Open a CSV, TSV, Excel, OpenDocument, Stata, SPSS or Parquet file, as people save them.

    The options are for a file that is ambiguous, and then the error names the one to give.

    Parameters
    ----------
    path
        The file. Its extension gives its kind; any unknown one means delimited text.
    missing
        Further codes or words that mean no value, such as ``[-9, "refused"]``, or a dict of such
        lists by column.
    verbatim
        Columns that keep every cell as typed. They become numbers only if that loses nothing.
    sheet
        The name of a workbook's sheet.
    header
        The number of the row that holds the column names, counted from 1.
    separator, decimal, encoding
        The character between cells, the decimal mark, and the text encoding.
    labels
        False gives the codes of a Stata or SPSS file in place of their value labels.

    Raises
    ------
    InputError
        If the file cannot be read, or could be read in two ways.
    """
    options = {"sheet": sheet, "header": header, "separator": separator, "decimal": decimal}
    table = read_numbered(path, missing, verbatim, (), **options, encoding=encoding, labels=labels)
    return table.reset_index(drop=True)


def read_numbered(
    path: str | os.PathLike[str],
    missing: Missing,
    verbatim: Sequence[str],
    wanted: Sequence[str],
    **options: Any,
) -> pd.DataFrame:
    """The table indexed by the file's own row numbers, so that messages can point to a cell.

    A column whose name differs only in case from one that is `wanted` takes that spelling.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    if not path.exists() or path.is_dir():
        raise InputError(f"There is no file {str(path)!r}. Check its name and folder.")
    given = {name: value for name, value in options.items() if value is not None}
    kind = _KINDS.get(path.suffix.lower(), "text")
    _check_options(given, kind, path)
    header, decimal = given.pop("header", None), given.pop("decimal", None)
    verbatim = _listed(verbatim)
    if kind in ("text", "spreadsheet"):
        grid = (grids.from_text if kind == "text" else grids.from_workbook)(path, **given)
        cells = find_table(grid, header, path.name)
        cells = cells.rename(columns=_respellings(cells.columns, wanted))
        codes = _missing_codes(missing, verbatim, cells.columns)
        return values.typed_table(cells, codes, verbatim, decimal, grid.separator)
    table, meanings = labelled.read(path, kind, given.get("encoding"))
    names = _respellings(table.columns, wanted)
    table, meanings = table.rename(columns=names), {names.get(k, k): v for k, v in meanings.items()}
    codes = _missing_codes(missing, verbatim, table.columns)
    return labelled.apply(table, meanings, codes, given.get("labels", True))


def _check_options(given: dict[str, Any], kind: str, path: Path) -> None:
    for name in given.keys() - _OPTIONS[kind]:
        raise InputError(f"{name}={given[name]!r} has no use for {path.name}. Leave it out.")
    check_option("decimal", given.get("decimal"), [None, ".", ","])
    check_integer("header", given.get("header", 1))


def _respellings(names: pd.Index, wanted: Sequence[str]) -> dict[str, str]:
    found = {}
    for word in set(wanted) - set(names):
        alike = [name for name in names if str(name).casefold() == word.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            found[alike[0]] = word
    return found


def _missing_codes(missing: Missing, verbatim: list[Any], names: pd.Index) -> dict[str, set[Any]]:
    by_column = dict(missing) if isinstance(missing, Mapping) else {EVERY_COLUMN: missing}
    shared = _listed(by_column.pop(EVERY_COLUMN, ()))
    if absent := [name for name in [*by_column, *verbatim] if name not in names]:
        raise InputError(f"The file has no column {listing(absent)}. It has {listing(names)}.")
    return {
        name: {values.key(code) for code in [*shared, *_listed(by_column.get(name, ()))]}
        for name in names
    }


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
