"""The options that several commands share: how to read a file, and where results go."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from rrbayes.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from rrbayes.tables import Summary

_OUTPUT = Group.create_ordered("Output")
_READING = Group.create_ordered("Reading the file (needed only when a message asks)")

Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]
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
    separator
        The character between cells.
    decimal
        The decimal mark.
    encoding
        Of the text, such as cp1250.
    codes
        Read the codes of a Stata or SPSS file in place of their value labels.
    """

    missing: Several = None
    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    codes: Annotated[bool, Parameter(show_default=False)] = False

    def open(
        self, path: Path, names: Iterable[str], verbatim: Sequence[str] = ()
    ) -> "pd.DataFrame":
        """The file's table, with its columns spelled as in `names` if only their case differs."""
        from rrbayes.files.reading import EVERY_COLUMN, read_numbered

        missing: dict[Any, list[str]] = {}
        for entry in self.missing or ():
            column, named, code = entry.rpartition("=")
            missing.setdefault(column if named else EVERY_COLUMN, []).append(code)
        return read_numbered(
            path,
            missing,
            verbatim,
            list(names),
            sheet=self.sheet,
            header=self.header,
            separator="\t" if self.separator == r"\t" else self.separator,
            decimal=self.decimal,
            encoding=self.encoding,
            labels=False if self.codes else None,
        )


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
