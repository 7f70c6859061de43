"""Reading and checking the columns of a user's table."""

from difflib import get_close_matches
from itertools import pairwise
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from rrbayes.data.frames import as_frame as as_frame
from rrbayes.data.frames import categories as categories
from rrbayes.errors import InputError, listing

Column = np.ndarray | pd.Categorical


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    if not isinstance(name, str):
        raise InputError(f"Expected the name of a column, but got a {type(name).__name__}.")
    if name not in frame.columns:
        close = get_close_matches(name, [str(own) for own in frame.columns], 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"They have {listing(frame.columns)}."
        raise InputError(f"The data have no column {name!r}. {hint}")
    found = frame[name]
    if not isinstance(found, pd.Series):
        raise InputError(f"The data have several columns named {name!r}. Rename all but one.")
    return found


def refuse_cell(series: pd.Series, bad: np.ndarray, problem: str) -> NoReturn:
    row = int(np.argmax(bad))
    raise InputError(
        f"Column {series.name!r} holds {listing([series.iloc[row]])} in row "
        f"{listing([series.index[row]])}, {problem}"
    )


def numbers(series: pd.Series) -> np.ndarray:
    """The column as floats, NaN where it is blank."""
    if types.is_numeric_dtype(series.dtype) and not types.is_complex_dtype(series.dtype):
        values = series.to_numpy(float)
    else:
        text = categories(series)
        values = np.append(_parsed(text.categories), np.nan)[text.codes]
        if (bad := np.isnan(values) & (text.codes >= 0)).any():
            refuse_cell(series, bad, "which is not a number. Correct it or leave it blank.")
    if (bad := np.isinf(values)).any():
        refuse_cell(series, bad, "which is not finite. Correct it or leave it blank.")
    return values


def covariate(series: pd.Series, as_category: bool = False) -> Column:
    """Numbers as numbers and text as categories, unless the text looks like damaged numbers."""
    dtype = series.dtype
    # Floats would merge long ids.
    is_long_id = as_category and dtype.kind in "iu" and bool((series.abs() > 2**53).any())
    if types.is_numeric_dtype(dtype) and not is_long_id:
        return numbers(series)
    if as_category or isinstance(dtype, pd.CategoricalDtype):
        return categories(series)
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        raise InputError(
            f"Column {series.name!r} holds dates or times. Convert it to a number, such as days "
            f"since the start, or write C({series.name}) for one level each."
        )
    if types.infer_dtype(series) in ("boolean", "integer", "floating", "mixed-integer-float"):
        return numbers(series)
    text = categories(series)
    numeric = text.categories.astype(str).str.fullmatch(r"[-+$€£]?[\d.,' ]*\d(?:[eE][-+]?\d+)?%?")
    rows = np.append(numeric, False)[text.codes]
    if rows.sum() > 0.5 * (text.codes >= 0).sum():
        damaged = np.append(np.isnan(_parsed(text.categories)), False)[text.codes]
        refuse_cell(
            series,
            damaged if damaged.any() else rows,
            "so it is text, though most of it looks like numbers. Correct such cells, or declare "
            "them missing, and convert it with pd.to_numeric; "
            f"or write C({series.name}) if its values are categories.",
        )
    return text


def in_classes(values: np.ndarray, weights: np.ndarray) -> pd.Categorical:
    """Each of a few values as its own class, or else classes of a round width and open ends."""
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= 20:
        return pd.Categorical.from_codes(codes, pd.Index([f"{v:.15g}" for v in distinct]))
    low, high = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    rough = (high - low or np.ptp(values)) / 12
    widths = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    width = widths[np.argmin(np.abs(np.log(widths / rough)))]
    first = np.floor(low / width) + 1
    cuts = [f"{v:.15g}" for v in np.arange(first, max(high / width, first + 1)) * width]
    names = [f"< {cuts[0]}", *(f"[{a}, {b})" for a, b in pairwise(cuts)), f"≥ {cuts[-1]}"]
    codes = np.searchsorted(np.array(cuts, float), values, "right")
    return pd.Categorical.from_codes(codes, pd.Index(names))


def respondent_counts(series: pd.Series) -> np.ndarray:
    counts = numbers(series)
    if (bad := ~(counts >= 0) | (counts != np.round(counts))).any():
        refuse_cell(
            series,
            bad,
            "but counts= needs whole numbers of respondents, 0 or more. Sampling weights are not "
            "counts: pass survey=rb.Survey(weights=...) for those.",
        )
    return counts


def in_use(values: pd.Categorical) -> pd.Categorical:
    """Without the levels that no row has. pandas' own method sorts every row."""
    used = np.bincount(values.codes + np.intp(1), minlength=len(values.categories) + 1)[1:] > 0
    if used.all():
        return values
    codes = np.append(used.cumsum() - 1, -1)[values.codes]
    return pd.Categorical.from_codes(codes, values.categories[used], values.ordered)


def as_levels(values: Column) -> pd.Categorical | None:
    """A column of categories, or of at most two numbers, as categories; any other as None."""
    if isinstance(values, pd.Categorical):
        return values
    if len(pd.unique(values[:500])) > 2 or len(pd.unique(values)) > 2:
        return None
    return pd.Categorical(values)


def is_blank(values: Column) -> np.ndarray:
    return values.codes < 0 if isinstance(values, pd.Categorical) else np.isnan(values)


def distinct_rows(columns: list[Column], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's pattern across `columns`, and the first row with each pattern."""
    pattern = np.zeros(rows, np.int64)
    for values in columns:
        own = values.codes if isinstance(values, pd.Categorical) else values
        codes, found = pd.factorize(own, use_na_sentinel=False)
        pattern = pd.factorize(pattern * len(found) + codes)[0] if pattern.any() else codes
    first = np.empty(pattern.max(initial=-1) + 1, np.int64)
    first[pattern[::-1]] = np.arange(rows - 1, -1, -1)
    return pattern, first


def _parsed(levels: pd.Index) -> np.ndarray:
    return np.asarray(pd.to_numeric(levels.astype(object), errors="coerce"), float)
