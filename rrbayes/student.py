"""The law of an estimate's error over its standard error, where few units decide that error.

A sandwich variance is a sum over independent units: respondents, or clusters of them. When a few
units hold most of it, the sum is both noisy and too small, whatever the sample's size. This is
Bell and McCaffrey's (2002) remedy, with each unit's share of the variance as its leverage.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.tables import critical_value, estimate_table

# The usual degrees of freedom stand, as in other software, until a 5% test would exceed this size.
TOLERATED_SIZE = 0.075
# A single unit has no variance to show, so none is taken to hold more than this share.
_MOST_LEVERAGE = 2 / 3


class Student(NamedTuple):
    """Student's t on `df` degrees of freedom, divided by the root of `kept`."""

    df: Any
    kept: Any = 1.0  # the expected variance estimate, as a share of the true variance

    def critical_value(self, level: float) -> Any:
        return critical_value(level, self.df) / np.sqrt(self.kept)

    def table(self, index: Any, estimate: Any, se: Any, level: float) -> pd.DataFrame:
        centre, margin = np.asarray(estimate, float), self.critical_value(level) * se
        return estimate_table(index, centre, se, centre - margin, centre + margin)

    def p_value(self, statistic: Any, tested: int) -> Any:
        """Of a Wald statistic on `tested` coefficients, by Hotelling's law."""
        if np.isinf(self.df).all():
            return special.chdtrc(tested, statistic * self.kept)
        left = self.df - tested + 1
        return special.fdtrc(tested, left, statistic * self.kept * left / (self.df * tested))


def for_leverage(leverage: Any, df: float, units: float | None = None) -> Student:
    """The law for single quantities. `leverage` is the sum of the units' squared variance shares.

    `units` is how many there are, or None if the variance already allows for leverage, as HC3 does.
    """
    leverage = np.clip(leverage, 1e-12, _MOST_LEVERAGE)
    return _law(1 / leverage - 1, leverage, df, units, 1)


def for_contributions(squares: np.ndarray, df: float, counts: Any = 1.0) -> Student:
    """`for_leverage` of independent rows, given each one's squared contribution [..., rows]."""
    scaled = squares / np.maximum(squares.max(-1, keepdims=True), 1e-300)
    total = (scaled * counts).sum(-1)
    return for_leverage((scaled**2 * counts).sum(-1) / np.maximum(total**2, 1), df)


def for_blocks(shares: np.ndarray, df: float, units: float) -> Student:
    """The law for a joint test. `shares` [units, q, q] would add up to the identity."""
    tested = shares.shape[-1]
    squares, traces = np.square(shares).sum(), np.square(np.trace(shares, axis1=1, axis2=2)).sum()
    leverage = min(squares / tested, _MOST_LEVERAGE)
    effective = tested * (tested + 1) / max(squares + traces, 1e-12)
    return _law(effective * (1 - leverage), leverage, df, units, tested)


def _law(own_df: Any, leverage: Any, df: float, units: float | None, tested: int) -> Student:
    kept = 1.0 if units is None else np.minimum((1 - leverage) / (1 - 1 / max(units, 2)), 1)
    own = Student(np.minimum(np.maximum(own_df, tested), df), kept)
    usual = special.chdtri(tested, 0.05)
    if np.isfinite(df):
        left = df - tested + 1
        usual = special.fdtri(tested, left, 0.95) * df * tested / max(left, 1)
    few = own.p_value(usual, tested) > TOLERATED_SIZE
    return Student(np.where(few, own.df, df), np.where(few, kept, 1.0))
