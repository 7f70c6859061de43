"""The options that several commands share: how to read a file, and where results go."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from rrbayes.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from rrbayes.tables import Summary

_OUTPUT = Group.create_ordered("Output")
_READING = Group.create_ordered("Reading the file (needed only when a message asks)")

Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Rows = Annotated[list[int] | None, Parameter(consume_multiple=True)]
Json = Annotated[bool, Parameter(group=_OUTPUT, show_default=False, help="Print JSON, not tables.")]
Plot = Annotated[
    Path | None, Parameter(group=_OUTPUT, help="Draw the result in this PNG, PDF or SVG file.")
]
Save = Annotated[
    Path | None, Parameter(group=_OUTPUT, help="Save the result, for `rrbayes show` or `rb.load`.")
]
Level = Annotated[float, Parameter(group=_OUTPUT, help="Of the intervals.")]


@Parameter(name="*", group=_READING)
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data file.

    Parameters
    ----------
    missing
        Codes or words that mean no value, everywhere (`-9 refused`) or in a column (`age=99`).
    sheet
        The name of a workbook's sheet.
    header
        The number of the row that holds the column names.
    skip_rows
        The numbers of rows to leave out.
    keep_rows
        The numbers of rows that are respondents.
    separator
        The character between cells.
    decimal
        The decimal mark, everywhere (`,`) or in a column (`pay=,`). Repeat it for each column.
    encoding
        Of the text, such as cp1250.
    codes
        Read the codes of a Stata, SPSS or R file in place of their value labels.
    """

    missing: Several = None
    sheet: str | None = None
    header: int | None = None
    skip_rows: Rows = None
    keep_rows: Rows = None
    separator: str | None = None
    decimal: list[str] | None = None
    encoding: str | None = None
    codes: Annotated[bool, Parameter(show_default=False)] = False

    def open(self, path: Path, names: Iterable[str]) -> "pd.DataFrame":
        """The file's table, with its columns spelled as in `names` if only their case differs."""
        return self.open_with_text(path, names, ())[0]

    def open_with_text(
        self, path: Path, names: Iterable[str], verbatim: Sequence[str]
    ) -> tuple["pd.DataFrame", dict[str, "pd.Series"]]:
        """The table, and how the numbers in its `verbatim` columns were typed."""
        from rrbayes.files.reading import read_numbered

        marks = {column: own[-1] for column, own in _by_column(self.decimal).items()}
        return read_numbered(
            path,
            _by_column(self.missing),
            verbatim,
            partial(_respelled, wanted=set(names)),
            sheet=self.sheet,
            header=self.header,
            skip_rows=self.skip_rows,
            keep_rows=self.keep_rows,
            separator="\t" if self.separator == r"\t" else self.separator,
            decimal=marks or None,
            encoding=self.encoding,
            labels=False if self.codes else None,
        )


def _by_column(entries: list[str] | None) -> dict[str | None, list[str]]:
    """Entries such as `age=99` by their column, which is None for those that name none."""
    found: dict[str | None, list[str]] = {}
    for entry in entries or ():
        column, named, value = entry.rpartition("=")
        found.setdefault(column if named else None, []).append(value)
    return found


def _respelled(names: list[str], wanted: set[str]) -> list[str]:
    for word in wanted - set(names):
        alike = [name for name in names if str(name).casefold() == word.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            names = [word if name == alike[0] else name for name in names]
    return names


USUAL_READING = Reading()


def refuse_unused(why: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} {why}. Leave it out.")


def print_summary(summary: "Summary", as_json: bool, **numbers: Any) -> None:
    """`numbers` join the JSON in full precision, as the facts hold them only rounded, in text."""
    if not as_json:
        print(summary)
        return
    from rrbayes.plain_json import records, scalar

    document = {
        "title": summary.title,
        **{name: scalar(value) for name, value in numbers.items()},
        "facts": summary.facts,
        "tables": {_key(name): records(table) for name, table in summary.tables.items()},
        "notes": list(summary.notes),
    }
    print(json.dumps(document, indent=2, allow_nan=False))


def _key(title: str) -> str:
    """A table's title without its remarks, so that scripts find it at any level."""
    return re.sub(r" \([^()]*\)$", "", title).lower().replace(" ", "_")


def check_outputs(plot: Path | None, save: Path | None = None) -> None:
    """Refuse an output that cannot be written before the work, not after it."""
    if save is not None:
        from rrbayes.saving.store import check_destination

        check_destination(save)
    if plot is None:
        return
    if plot.suffix.lower() not in (".png", ".pdf", ".svg") or plot == save:
        raise InputError(
            f"--plot {plot} must be a file of its own that ends in .png, .pdf or .svg."
        )
    if not plot.parent.is_dir():
        raise InputError(f"The folder {plot.parent} does not exist. Create it first.")
    new_axes()


def new_axes() -> Any:
    """Axes on a figure that needs no screen."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        raise InputError('--plot needs matplotlib: pip install ".[plot]"') from None
    return Figure(layout="constrained", dpi=200).subplots()
