"""Moments of the true values, which need no estimate of their distribution."""

from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, check_integer
from rrbayes.noise import Noise, as_noise
from rrbayes.noise.masked_inputs import numbers
from rrbayes.tables import wald_table


def raw_moments(masked: Any, noise: Any, order: int = 2, level: float = 0.95) -> pd.DataFrame:
    """E Y^k = E (Y*)^k / E C^k for k = 1 ... `order` (Lin 2014, section 2).

    Parameters
    ----------
    masked
        One column of masked values.
    noise
        A law, or a sample of it, whose own error then enters the standard errors.

    Returns
    -------
    A table with rows `moment[k]`. The intervals are normal approximations, which need many
    records for high moments of skewed data.
    """
    check_integer("order", order, most=100)
    values, law = numbers(masked, "masked"), as_noise(noise)
    if len(values) < 2:
        raise InputError("masked has one value, and a standard error needs at least two.")
    with np.errstate(over="ignore", invalid="ignore"):
        estimates = np.array([moment_estimate(values, law, k) for k in range(1, order + 1)])
    if not np.isfinite(estimates).all():
        raise InputError(f"order={order} overflows. Lower it, or express the data in larger units.")
    names = [f"moment[{k}]" for k in range(1, order + 1)]
    return wald_table(names, estimates[:, 0], estimates[:, 1], level, len(values) - 1)


def moment_estimate(values: np.ndarray, noise: Noise, order: int) -> tuple[float, float]:
    """One moment and its standard error."""
    powers = values if order == 1 else values**order
    divisor = noise.moment(order)
    estimate = powers.mean() / divisor
    variance = powers.var(ddof=1) / divisor**2 / len(values)
    if np.isfinite(noise.sample_size):
        relative = np.var(noise.atoms[0] ** order / divisor, ddof=1)
        variance += estimate**2 * relative / noise.sample_size
    return float(estimate), float(np.sqrt(variance))
