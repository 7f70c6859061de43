"""A release: the masked table, and a description of its noise that is safe to publish."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.channels.masked_inputs import (
    ReleasedLaws,
    column_laws,
    is_categorical,
    numbers,
    require_columns,
    require_hidden,
)
from rrbayes.data.frames import as_frame
from rrbayes.density.category_shares import Categories, unmask_categories
from rrbayes.density.distribution import Density
from rrbayes.density.unmasking import unmask
from rrbayes.disclosure.multiply import multiply
from rrbayes.errors import InputError, listing
from rrbayes.noise import Noise, from_description
from rrbayes.noise.secrecy import secret_uniforms
from rrbayes.notes import remark
from rrbayes.running.drafts import replacing
from rrbayes.tables import Summarised, Summary

_FORMAT, _VERSION = "rrbayes-release", 1
_DATA, _DESCRIPTION = "data.csv", "noise.json"
# A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
_RISKY_START = r"^(?=[=+\-@\t\r'])(?![-+][\d.,]*\Z)"
_KINDS = {"i": "number", "u": "number", "f": "number", "b": "boolean", "M": "date"}


@dataclass(frozen=True, eq=False, repr=False)
class Release(Summarised):
    """All that an analyst needs, and nothing that undoes the masking.

    Attributes
    ----------
    data
        The table as it goes out.
    noise
        The exact law of each masked column.
    categories
        For each masked categorical column, the labels of the codes 1, 2, ...
    numerals
        Unmasked columns of text that are written as they stand, and read back as numbers.
    """

    data: pd.DataFrame
    noise: dict[str, Noise]
    categories: dict[str, list[Any]]
    numerals: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        laws = ReleasedLaws(self.noise)
        laws.coded = frozenset(self.categories)
        object.__setattr__(self, "noise", laws)

    @property
    def unmasked(self) -> list[str]:
        """The columns that go out as they are."""
        return [name for name in self.data.columns if name not in self.noise]

    def unmask(self, column: str, **options: Any) -> Density | Categories:
        """Estimate a masked column's distribution among the records that have a value.

        `options` are those of `rb.unmask`.
        """
        if column not in self.noise:
            raise InputError(f"{column!r} is not one of the masked columns, {listing(self.noise)}.")
        masked = self.data[column].dropna()
        if column not in self.categories:
            return unmask(masked, self.noise[column], **options)
        if options:
            raise InputError(f"{column!r} holds categories, which take no {listing(options)}.")
        return unmask_categories(masked, self.noise[column], self.categories[column])

    def write(self, folder: str | os.PathLike[str]) -> Path:
        """Write `data.csv` and `noise.json` into a new folder, both or neither."""
        folder = Path(folder)
        if os.path.lexists(folder):
            raise InputError(f"{folder} already exists. A release goes into a new folder.")
        if not folder.parent.is_dir():
            raise InputError(f"The folder {folder.parent} does not exist. Create it first.")
        columns = [self._describe(name) for name in self.data.columns]
        description = {"format": _FORMAT, "version": _VERSION, "rows": len(self.data)}
        text = json.dumps(description | {"columns": columns}, indent=2, default=str)
        table = self.data.copy()
        for name in (column["name"] for column in columns if column["type"] == "text"):
            table[name] = _as_text(table[name])
        table.columns = _as_text(table.columns.to_series())
        with replacing(folder) as draft:
            draft.mkdir()
            table.to_csv(draft / _DATA, index=False, lineterminator="\r\n")
            (draft / _DESCRIPTION).write_text(text + "\n", encoding="utf-8")
        return folder

    def summary(self) -> Summary:
        treatment = [
            f"masked: {self.noise[name]!r}" if name in self.noise else "NOT MASKED"
            for name in self.data.columns
        ]
        facts = dict(zip(self.data.columns, treatment, strict=True))
        notes = [remark(note) for name in self.noise for note in self._visible(name)]
        return Summary(f"Release of {len(self.data):,} records", facts, {}, notes)

    def _visible(self, name: str) -> list[str]:
        """What a masked column still shows."""
        if name in self.categories:
            labels = self.categories[name]
            return [f"The labels of {name!r} are published: {listing(labels, most=len(labels))}."]
        values = self.data[name].to_numpy(float, na_value=np.nan)
        zeros, negatives = int(np.sum(values == 0)), int(np.sum(values < 0))
        note = f"Zeros and signs stay visible in {name!r}: {zeros:,} zero, {negatives:,} negative."
        return [note] if zeros or negatives else []

    def _describe(self, name: str) -> dict[str, Any]:
        column: dict[str, Any] = {
            "name": name,
            "type": _KINDS.get(self.data[name].dtype.kind, "text"),
        }
        if name in self.numerals:
            cells = self.data[name].dropna().unique()
            column["type"] = "number"
            column["decimal"] = "," if any("," in cell for cell in cells) else "."
            column["missing"] = sorted(c for c in cells if not any(map(str.isdigit, c)))
        if name in self.noise:
            column["noise"] = self.noise[name].describe()
        if name in self.categories:
            column["categories"] = self.categories[name]
        return column


def release(
    data: Any,
    noise: Mapping[str, Any],
    *,
    unmasked: Iterable[str] = (),
    seed: int | None = None,
) -> Release:
    """Mask a table for publication.

    Each column gets its own draws. The index is dropped and the rows are shuffled, since either
    could give values away. So could the labels of unused categories, which are dropped too.

    Parameters
    ----------
    data
        The confidential table, holding only columns that are to go out.
    noise
        The law for each column to mask. A sample or an outside distribution is first summarised
        in at most 256 uniform pieces; the draws come from that summary, and only it is published.
    unmasked
        Every column that goes out as it is. A column named in neither place is an error.
    seed
        Leave it out for confidential data. See `rb.mask`.
    """
    data = as_frame(data)
    laws = {str(name): law.publishable() for name, law in column_laws(data, noise).items()}
    _check_columns(data, laws, [unmasked] if isinstance(unmasked, str) else list(unmasked))
    for name in data.columns:
        if is_categorical(data[name]):
            data[name] = data[name].cat.remove_unused_categories()
        _check_values(data[name], name, name in laws)
    columns = {
        name: multiply(data[name], laws[name], seed, name) if name in laws else data[name].array
        for name in data.columns
    }
    secret = b"".join(np.nan_to_num(columns[name]).tobytes() for name in laws)
    order = np.argsort(secret_uniforms(len(data), seed, b"shuffle" + secret))
    table = pd.DataFrame(columns).iloc[order].reset_index(drop=True)
    labels = {n: data[n].cat.categories.tolist() for n in laws if is_categorical(data[n])}
    return Release(table, laws, labels)


def read_release(folder: str | os.PathLike[str]) -> Release:
    """Load a release that `Release.write` made. Nothing in its files is run."""
    folder = Path(folder)
    try:
        description = _read_description(folder / _DESCRIPTION)
        columns = {column["name"]: column for column in description["columns"]}
        text = pd.read_csv(folder / _DATA, dtype=str, keep_default_na=False, na_values=[""])
        names = [name.removeprefix("'") for name in text.columns]
        if names != list(columns) or len(text) != description["rows"]:
            raise ValueError(f"the rows or columns of {_DATA} are not those in {_DESCRIPTION}")
        text.columns = names
        return Release(
            pd.DataFrame({n: _from_text(text[n], c) for n, c in columns.items()}),
            *_laws(description["columns"]),
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a readable release ({type(error).__name__}: {error}). "
            f"Give the folder that holds the provider's {_DATA} and {_DESCRIPTION}."
        ) from error


def read_laws(path: str | os.PathLike[str]) -> tuple[dict[str, Noise], dict[str, list[Any]]]:
    """A release's `noise` and `categories` alone, for a table that was saved again elsewhere."""
    try:
        return _laws(_read_description(Path(path))["columns"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not the {_DESCRIPTION} of a release ({type(error).__name__}: {error})."
        ) from error


def _read_description(path: Path) -> dict[str, Any]:
    description = json.loads(path.read_text(encoding="utf-8"))
    if description["format"] != _FORMAT or description["version"] != _VERSION:
        raise ValueError(
            f"it is {description['format']!r} version {description['version']!r}, "
            "which may need a newer rrbayes"
        )
    return description


def _laws(columns: list[dict[str, Any]]) -> tuple[dict[str, Noise], dict[str, list[Any]]]:
    return (
        {c["name"]: from_description(c["noise"]) for c in columns if "noise" in c},
        {c["name"]: list(c["categories"]) for c in columns if "categories" in c},
    )


def _check_columns(data: pd.DataFrame, laws: dict[str, Noise], unmasked: list[str]) -> None:
    require_columns(data, unmasked, "unmasked")
    problems = {
        "Column names must be text, unlike {}. Rename them.": [
            name for name in data.columns if not (isinstance(name, str) and name)
        ],
        "{} cannot be both masked and unmasked. Choose one.": [n for n in unmasked if n in laws],
        "{} would go out unmasked. Add each to noise=, name it in unmasked=, or drop it.": [
            name for name in data.columns if name not in laws and name not in unmasked
        ],
        "The noise for {} is a constant, which hides nothing. Use noise that varies.": [
            name for name, law in laws.items() if law.sd < 1e-9 * law.mean
        ],
    }
    for problem, names in problems.items():
        if names:
            raise InputError(problem.format(listing(names, most=len(names))))


def _check_values(column: Any, name: str, masked: bool) -> None:
    labels = column.cat.categories if is_categorical(column) else column.array
    if isinstance(labels.dtype, pd.IntervalDtype) and len(labels):
        raise InputError(
            f"Column {name!r} has intervals as labels, such as {labels[-1]}, whose ends can be "
            "true values. Name the bands yourself, as in pd.qcut(x, 2, labels=['low', 'high'])."
        )
    if masked and not is_categorical(column):
        require_hidden(numbers(column, name, allow_missing=True), f"Column {name!r}")
    elif masked and len(labels) == 1:
        raise InputError(
            f"Column {name!r} holds only {listing(labels)}, which its published label would "
            "give away. Drop it, or name it in unmasked=."
        )


def _as_text(column: Any) -> pd.Series:
    return column.astype("string").str.replace(_RISKY_START, "'", regex=True)


def _from_text(text: Any, column: dict[str, Any]) -> Any:
    if (kind := column["type"]) == "number":
        text = text.mask(text.isin(column.get("missing", [])))
        text = text.str.strip().str.replace(column.get("decimal", "."), ".")
        # Python's parser, unlike the fast one in pandas, gives back the very same floats.
        whole = text.str.fullmatch(r"-?\d+", na=True).all()
        return pd.to_numeric(text, dtype_backend="numpy_nullable") if whole else text.astype(float)
    if kind == "boolean":
        return text.map({"True": True, "False": False}).astype("boolean")
    if kind == "date":
        # Times with a zone come back in UTC, since their offsets change with the season.
        zoned = text.str.contains(r":\d\d[.\d]*[+-]\d\d:", na=False).any()
        return pd.to_datetime(text, format="ISO8601", utc=bool(zoned))
    return text.str.removeprefix("'")
