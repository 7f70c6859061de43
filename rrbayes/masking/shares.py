"""Intervals for a share that was estimated through noise."""

from typing import Any

import numpy as np
import pandas as pd

from rrbayes.tables import critical_value, estimate_table


def share_interval(
    shares: np.ndarray, variances: np.ndarray, n: float, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The standard error and Wilson's interval, widened by whatever variance the noise adds.

    It is never narrower than the interval from `n` unmasked values, and stays valid at 0 and 1.
    """
    z, shares = critical_value(level), np.clip(shares, 0, 1)
    variances = np.maximum(variances, shares * (1 - shares) / n)
    pull = z**2 / n
    added = variances - shares * (1 - shares) / n
    centre = (shares + pull / 2) / (1 + pull)
    margin = np.sqrt(z**2 * (variances + pull * added) + pull**2 / 4) / (1 + pull)
    return (
        np.sqrt(variances),
        np.clip(centre - margin, 0, shares),
        np.clip(centre + margin, shares, 1),
    )


def share_table(
    index: Any, shares: np.ndarray, variances: np.ndarray, n: float, level: float
) -> pd.DataFrame:
    return estimate_table(index, shares, *share_interval(shares, variances, n, level))
