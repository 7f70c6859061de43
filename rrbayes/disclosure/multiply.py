"""Masking: each value times its own secret draw of the noise."""

from typing import Any

import numpy as np
import pandas as pd

from rrbayes.channels.masked_inputs import (
    check_category_count,
    is_categorical,
    numbers,
    require_hidden,
)
from rrbayes.data.frames import as_pandas
from rrbayes.noise import Noise, as_noise
from rrbayes.noise.secrecy import secret_uniforms


def mask(y: Any, noise: Any, *, seed: int | None = None) -> Any:
    """Multiply each value by an independent draw of the noise. The draws are not kept.

    Parameters
    ----------
    y
        One column of numbers. Missing values stay missing; zeros and signs are not hidden, so
        a 0/1 column is refused. A pandas categorical is masked as the codes 1, 2, ... of its
        categories, in their order.
    noise
        A law from `rrbayes.noise`, a SciPy or NumPyro distribution, or a sample. A sample only
        describes the law: its values are not the multipliers.
    seed
        Leave it out for confidential data, and the draws come from the system's entropy. With a
        seed they depend on it, on the noise and on all of `y`, so two columns never share draws
        and the seed alone does not undo the masking.

    Returns
    -------
    A Series with the index and name of `y` if `y` is one, and otherwise an array.
    """
    y = as_pandas(y)
    if not is_categorical(y):
        values, name = numbers(y, "y", allow_missing=True), getattr(y, "name", None)
        # A constant is let through, since masking one is how a noise is tried out.
        if np.fmin.reduce(values) < np.fmax.reduce(values):
            require_hidden(values, "y" if name is None else f"Column {name!r}")
    masked = multiply(y, as_noise(noise), seed)
    return pd.Series(masked, index=y.index, name=y.name) if isinstance(y, pd.Series) else masked


def multiply(y: Any, law: Noise, seed: int | None, label: str = "") -> np.ndarray:
    """The masked values. Under one seed, each `label` has its own draws."""
    values = category_codes(y) if is_categorical(y) else numbers(y, "y", allow_missing=True)
    # Draws shared by two laws would give themselves away in the ratio of the two releases.
    context = f"mask {label!r} {law.describe()}".encode() + np.nan_to_num(values).tobytes()
    return values * law.from_uniforms(
        *secret_uniforms(2 * len(values), seed, context).reshape(2, -1)
    )


def category_codes(y: Any) -> np.ndarray:
    """Codes that start at 1, because multiplying would not hide a code of 0."""
    check_category_count(
        len((labels := pd.Categorical(y)).categories), getattr(y, "name", None) or "y"
    )
    codes = labels.codes
    return np.where(codes < 0, np.nan, codes + 1.0)
