"""The one conversion of users' tables and columns to pandas."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, listing


def as_frame(data: Any, names: Sequence[str] = ()) -> pd.DataFrame:
    """The user's table, safe from their later edits (pandas copies on write).

    A plain array has no names of its own, so it must hold just the columns `names`.
    """
    data = as_pandas(data)
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame({name: as_pandas(values) for name, values in data.items()})
        if isinstance(data, pd.Series) and len(names) == 1:
            return data.to_frame(data.name or names[0])
        is_records = isinstance(data, list) and data and isinstance(data[0], Mapping)
        if is_records or (isinstance(data, np.ndarray) and data.dtype.names):
            return pd.DataFrame(data)
        if np.ndim(data) in (1, 2) and (table := pd.DataFrame(data)).shape[1] == len(names) > 0:
            return table.set_axis(list(names), axis=1)
    except ValueError as error:
        raise InputError(f"The columns do not form a table: {error}.") from None
    fix = (
        "Name an array's columns, as in {'answer': array[:, 0], 'age': array[:, 1]}."
        if np.ndim(data)
        else "Open a file with rb.read_table, and collect() a lazy frame."
    )
    raise InputError(
        "The data must be a pandas or polars DataFrame or a dict of columns, not "
        f"{type(data).__name__}. {fix}"
    )


def as_pandas(values: Any) -> Any:
    """Frames and columns of polars or Arrow as pandas, and anything else as NumPy can read it."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        return pd.Series(values)
    convert = getattr(values, "to_pandas", None)
    if convert is None:
        return values
    converted = convert()
    if isinstance(converted, pd.DataFrame):
        for place in np.flatnonzero([dtype == "category" for dtype in converted.dtypes]):
            converted.isetitem(place, _sorted_levels(converted.iloc[:, place]))
    return _sorted_levels(converted) if isinstance(converted, pd.Series) else converted


def _sorted_levels(column: pd.Series) -> Any:
    """Outside pandas only an ordered type declares its levels; others list them as they came."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.ordered:
        return column
    used = column.cat.remove_unused_categories()
    return used.cat.reorder_categories(used.cat.categories.sort_values())


def categories(series: pd.Series) -> pd.Categorical:
    """The column's levels, sorted unless declared, whatever their case or surrounding spaces."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        codes, found = pd.factorize(series, sort=True)
        return pd.Categorical.from_codes(codes, pd.Index(found.tolist()), validate=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, found = series.cat.codes.to_numpy(), series.cat.categories
    else:
        codes, found = pd.factorize(series.array)
    trimmed = [value.strip() if isinstance(value, str) else value for value in found]
    if not isinstance(series.dtype, pd.CategoricalDtype):
        trimmed = _one_spelling(trimmed, codes, series.name)
    levels = [value for value in dict.fromkeys(trimmed) if value != ""]
    if not isinstance(series.dtype, pd.CategoricalDtype):
        levels.sort(key=lambda value: (isinstance(value, str), value))
    position = {level: index for index, level in enumerate(levels)}
    lookup = np.array([*(position.get(value, -1) for value in trimmed), -1])
    return pd.Categorical.from_codes(lookup[codes], pd.Index(levels), validate=False)


def _one_spelling(labels: Sequence[Any], codes: np.ndarray, column: Any) -> list[Any]:
    """`labels`, each spelled as is commonest among those that differ only in case or a period.

    `codes` has each row's place in `labels`, or -1. Words are merged, but in codes such as "Aa"
    and "aa" the case may carry the meaning, so those are refused.
    """
    keys = [_bare(label) if isinstance(label, str) else label for label in labels]
    if len(set(keys)) == len(set(labels)):
        return list(labels)
    spellings: dict[Any, dict[Any, int]] = {}
    counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
    for key, label, count in zip(keys, labels, counts, strict=True):
        own = spellings.setdefault(key, {})
        own[label] = own.get(label, 0) + int(count)
    for own in spellings.values():
        if len(own) > 1 and not all(map(_is_word, own)):
            raise InputError(
                f"Column {column!r} holds {listing(own)}, which differ only in letter case or a "
                "period. Spell them alike or, if they are different levels, make the column a "
                "pandas categorical."
            )
    return [max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in keys]


def _bare(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _is_word(label: str) -> bool:
    usual = (label.lower(), label.upper(), label.title(), label.capitalize())
    return _bare(label) == "no" or (
        sum(map(str.isalpha, label)) > 2 and (label in usual or " " in label)
    )
