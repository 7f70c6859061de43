"""Checks on the values that the masking functions are given."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.core import Tracer

from rrbayes.data.frames import as_pandas
from rrbayes.errors import InputError, listing
from rrbayes.noise import Noise, as_noise

MAX_CATEGORIES = 256


class ReleasedLaws(dict[str, Noise]):
    """A release's laws, which remember the columns that hold masked codes and not amounts."""

    coded: frozenset[str] = frozenset()


def numbers(values: Any, name: str, allow_missing: bool = False) -> np.ndarray:
    """One column of finite numbers. A named Series is called by its name in errors."""
    values = as_pandas(values)
    if getattr(values, "name", None) is not None and isinstance(values, pd.Series):
        name = f"Column {values.name!r}"
    if isinstance(values, Tracer):
        raise InputError(f"{name} is being traced by JAX. Use rrbayes.kernels there.")
    if np.ndim(values) != 1:
        raise InputError(f"{name} has shape {np.shape(values)}. Give one column of numbers.")
    column = pd.Series(np.asarray(values) if isinstance(values, jax.Array) else values, copy=False)
    column = (
        column.mask(column.isna(), np.nan).infer_objects() if column.dtype == object else column
    )
    if column.dtype.kind not in "iufb" and column.notna().any():
        raise InputError(
            f"{name} holds {column.dtype} values such as {listing(column.dropna().unique()[:3])}. "
            "Convert numbers with pd.to_numeric; for categories, see rb.masking.unmask_categories."
        )
    array = column.to_numpy(float, na_value=np.nan)
    if not np.isfinite(array).all():
        if np.isinf(array).any():
            raise InputError(f"{name} holds infinite values. Correct or remove them.")
        if not allow_missing:
            raise InputError(
                f"{name} has {np.isnan(array).sum():,} missing values. "
                "Use .dropna() to describe the records that have a value."
            )
    if not len(array):
        raise InputError(f"{name} is empty.")
    return array


def points(values: Any, name: str) -> np.ndarray:
    """Places at which to evaluate something, in any shape."""
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}={values!r:.80} must be a number or numbers.") from error


def probabilities(values: Any, name: str) -> np.ndarray:
    array = points(values, name)
    bad = ~((array >= 0) & (array <= 1))
    if bad.any():
        raise InputError(
            f"{name} holds {listing(array[bad])}. Use shares from 0 to 1, such as 0.9."
        )
    return array


def interval(bounds: Any) -> tuple[float, float]:
    """Declared bounds, with infinities for ends given as None."""
    try:
        low, high = (None, None) if bounds is None else bounds
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError) as error:
        raise InputError(f"bounds={bounds!r} must be a pair, such as (0, None).") from error
    if not low < high:
        raise InputError(f"bounds={bounds!r} must have its lower end below its upper end.")
    return low, high


def is_categorical(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def check_category_count(count: int, name: Any) -> None:
    if count > MAX_CATEGORIES:
        raise InputError(
            f"{name} has {count:,} categories, and the limit is {MAX_CATEGORIES}. If it is an id "
            "or free text, leave it out; otherwise merge rare categories."
        )


def coded_columns(noise: Any) -> frozenset[str]:
    return noise.coded if isinstance(noise, ReleasedLaws) else frozenset()


def refuse_codes(names: Iterable[Hashable], noise: Any) -> None:
    if coded := [name for name in names if name in coded_columns(noise)]:
        raise InputError(
            f"{listing(coded)} holds masked categories, whose codes are not amounts. Leave it out, "
            f"and estimate its shares with release.unmask({coded[0]!r})."
        )


def require_hidden(values: np.ndarray, name: str) -> None:
    """Refuse numbers that their zeros and signs give away, since multiplying hides neither."""
    sides = values[values < 0], values[values == 0], values[values > 0]
    if all((side == side[:1]).all() for side in sides) and not np.isnan(values).all():
        raise InputError(
            f"{name} holds only {listing(side[0] for side in sides if len(side))}. Multiplying "
            "hides neither zeros nor signs, so every value would show. Mask it as categories, "
            'with .astype("category"), or leave it out.'
        )


def require_columns(data: pd.DataFrame, names: Any, argument: str) -> None:
    if data.columns.has_duplicates:
        repeated = data.columns[data.columns.duplicated()]
        raise InputError(f"The data have more than one column {listing(repeated)}. Rename them.")
    absent = [name for name in names if name not in data.columns]
    if absent:
        raise InputError(
            f"{argument} names {listing(absent)}, but the columns are {listing(data.columns)}."
        )


def column_laws(data: pd.DataFrame, noise: Any) -> dict[Hashable, Noise]:
    """The law of each masked column."""
    if not isinstance(noise, Mapping) or not noise:
        raise InputError("noise must name each masked column and its law, as in {'income': law}.")
    require_columns(data, noise, "noise")
    return {name: as_noise(law) for name, law in noise.items()}
