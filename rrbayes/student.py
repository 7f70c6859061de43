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
# With less leverage than this it cannot.
LEAST_LEVERAGE = 0.04
# A single unit has no variance to show, so none is taken to hold more than this share.
_MOST_LEVERAGE = 2 / 3
# A far outlier widens the standard error by itself, so rows never count for less than this.
_LEAST_DF_OF_ROWS = 4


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


def for_clusters(shares: np.ndarray, df: float, clusters: int) -> Student:
    """The law for single quantities, from the `shares` [clusters, ...] of their variances."""
    leverage = np.square(shares).sum(0)
    law = Student(np.full(leverage.shape, df), np.ones(leverage.shape))
    if not (few := leverage > LEAST_LEVERAGE).any():
        return law
    leverage, largest = leverage[few], shares[:, few].max(0)
    capped = np.minimum(leverage, _MOST_LEVERAGE)
    together = Student(np.clip(1 / capped - 1, 1, df), _kept(capped, clusters))
    # Where one cluster towers over many, those alone bound the variance more tightly.
    rest = np.maximum(1 - largest, 1e-6)
    others = Student(np.clip(rest**2 / (leverage - largest**2).clip(1e-12) - 1, 1, df), rest)
    is_tighter = others.critical_value(0.95) < together.critical_value(0.95)
    law.df[few], law.kept[few] = _if_needed(Student(*np.where(is_tighter, others, together)), df, 1)
    return law


def for_rows(squares: np.ndarray, df: float, counts: np.ndarray | None = None) -> Student:
    """The law for independent rows, from their squared contributions [quantities, rows]."""
    scaled = squares / np.maximum(squares.max(-1, keepdims=True), 1e-300)
    counted = scaled if counts is None else scaled * counts
    effective = counted.sum(-1) ** 2 / np.maximum(np.vecdot(counted, scaled), 1)
    own = np.minimum(np.maximum(effective - 1, _LEAST_DF_OF_ROWS), df)
    return _if_needed(Student(own), df, 1)


def for_blocks(shares: np.ndarray, df: float, clusters: int) -> Student:
    """The law for a joint test. `shares` [clusters, q, q] would add up to the identity."""
    tested = shares.shape[-1]
    squares, traces = np.square(shares).sum(), np.square(np.trace(shares, axis1=1, axis2=2)).sum()
    leverage = min(squares / tested, _MOST_LEVERAGE)
    effective = tested * (tested + 1) / max(squares + traces, 1e-12)
    own = Student(min(max(effective * (1 - leverage), tested), df), _kept(leverage, clusters))
    return _if_needed(own, df, tested)


def _kept(leverage: Any, clusters: int) -> Any:
    return np.minimum((1 - leverage) / (1 - 1 / max(clusters, 2)), 1)


def _if_needed(own: Student, df: float, tested: int) -> Student:
    usual = special.chdtri(tested, 0.05)
    if np.isfinite(df):
        left = df - tested + 1
        usual = special.fdtri(tested, left, 0.95) * df * tested / max(left, 1)
    few = own.p_value(usual, tested) > TOLERATED_SIZE
    return Student(np.where(few, own.df, df), np.where(few, own.kept, 1.0))
