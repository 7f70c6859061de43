"""The table of correlations that are corrected for noise, whatever hid the values."""

import numpy as np
import pandas as pd

from rrbayes.errors import listing
from rrbayes.notes import Concern, warn
from rrbayes.quantities.intervals import Estimates, around_estimate
from rrbayes.student import Student
from rrbayes.tables import estimate_table


def correlation_table(
    pairs: pd.MultiIndex, estimate: np.ndarray, se: np.ndarray, law: Student, level: float
) -> pd.DataFrame:
    """Estimates are never clipped, and an interval leaves [-1, 1] only where its estimate does."""
    odd = [f"{a} with {b}" for a, b in pairs[~(np.abs(estimate) <= 1 + 1e-9)]]
    if odd:
        text = f"The correlation of {listing(odd)} is undefined or outside [-1, 1]: too few rows."
        warn(Concern.OUT_OF_RANGE.note(text), stacklevel=4)
    z, nearest = law.critical_value(level), estimate.clip(-1, 1)
    limits = (nearest - z * se).clip(-1), (nearest + z * se).clip(max=1)
    return estimate_table(pairs, *around_estimate(Estimates(estimate, se, *limits), z))
