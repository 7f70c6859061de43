"""Correlations that are corrected for noise, whatever hid the values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.data.units import Influence, Units
from rrbayes.errors import listing
from rrbayes.notes import Concern, warn
from rrbayes.quantities.intervals import Estimates, around_estimate
from rrbayes.student import Student
from rrbayes.tables import estimate_table


def correlation_of(products: np.ndarray, squares: Sequence[np.ndarray], units: Units) -> Influence:
    """From each row's unbiased product and squares about the means. NaN without a variance."""
    variances = np.array(squares) @ units.weights / units.n
    variances = np.where(variances > 0, variances, np.nan)
    scaled = products / np.sqrt(variances.prod())
    r = scaled @ units.weights / units.n
    pulls = scaled - r * (squares[0] / variances[0] + squares[1] / variances[1]) / 2
    return Influence(r, pulls[None] / units.n, among=True)


def measured(units: Units, influence: Influence) -> tuple[float, ...]:
    """One estimate, its standard error, and the two numbers of its `Student` law."""
    parts = influence.value, units.variance(influence) ** 0.5, *units.student(influence)
    return tuple(np.ravel(part)[0] for part in parts)


def correlation_table(pairs: Any, found: Sequence[Any], level: float) -> pd.DataFrame:
    """Estimates are never clipped, and an interval leaves [-1, 1] only where its estimate does."""
    pairs, (estimate, se, *law) = pd.MultiIndex.from_tuples(pairs), np.transpose(found)
    odd = [f"{a} with {b}" for a, b in pairs[~(np.abs(estimate) <= 1 + 1e-9)]]
    if odd:
        text = f"The correlation of {listing(odd)} is undefined or outside [-1, 1]: too few rows."
        warn(Concern.OUT_OF_RANGE.note(text), stacklevel=4)
    z, nearest = Student(*law).critical_value(level), estimate.clip(-1, 1)
    limits = (nearest - z * se).clip(-1), (nearest + z * se).clip(max=1)
    return estimate_table(pairs, *around_estimate(Estimates(estimate, se, *limits), z))
