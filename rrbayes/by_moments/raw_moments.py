"""Moments of the true values, which need no estimate of their distribution."""

from typing import Any

import numpy as np
import pandas as pd

from rrbayes.channels.masked_inputs import numbers
from rrbayes.data.frames import as_frame
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Influence
from rrbayes.errors import InputError, check_integer
from rrbayes.noise import Noise, as_noise
from rrbayes.student import Student


def raw_moments(
    masked: Any,
    noise: Any,
    order: int = 2,
    level: float = 0.95,
    *,
    data: Any = None,
    survey: Survey | None = None,
) -> pd.DataFrame:
    """E Y^k = E (Y*)^k / E C^k for k = 1 ... `order` (Lin 2014, section 2).

    Parameters
    ----------
    masked
        One column of masked values.
    noise
        A law, or a sample of it, whose own error then enters the standard errors.
    data, survey
        A table with a row for each value, and the sampling design whose columns it holds.

    Returns
    -------
    A table with rows `moment[k]`. The intervals are normal approximations, which need many
    records for high moments of skewed data.
    """
    check_integer("order", order, most=100)
    values, law = numbers(masked, "masked", allow_missing=survey is not None), as_noise(noise)
    if len(values) < 2:
        raise InputError("masked has one value, and a standard error needs at least two.")
    frame = pd.DataFrame(index=range(len(values))) if data is None else as_frame(data)
    if (data is None) != (survey is None) or len(frame) != len(values):
        raise InputError("data= and survey= go together, and data= needs a row for each value.")
    if data is not None and isinstance(masked, pd.Series) and not masked.index.equals(frame.index):
        raise InputError("masked and data= have different row labels. Take masked from data=.")
    units, rows = read_units(frame, {"masked": np.isnan(values)}, None, survey), []
    with np.errstate(over="ignore", invalid="ignore"):
        for k in range(1, order + 1):
            powers = values[units.kept] ** k / law.moment(k)
            mean = powers @ units.weights / units.n
            shifts = [mean * noise_sample_error(law, k)]
            influence = Influence(mean, (powers - mean) / units.n, among=True, shifts=shifts)
            rows.append([mean, units.variance(influence) ** 0.5])
    if not np.isfinite(rows).all():
        raise InputError(f"order={order} overflows. Lower it, or express the data in larger units.")
    names = [f"moment[{k}]" for k in range(1, order + 1)]
    estimate, se = np.transpose(rows)
    return Student(min(units.df, units.n - 1)).table(names, estimate, se, level)


def noise_sample_error(noise: Noise, order: int) -> float:
    """The relative standard error of a moment of the noise: 0 for a law."""
    if not np.isfinite(noise.sample_size):
        return 0.0
    return np.std(noise.atoms[0] ** order, ddof=1) / noise.moment(order) / noise.sample_size**0.5
