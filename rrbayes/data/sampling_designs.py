"""The design-based variance of a total, from clusters within strata or replicate weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.data import columns

# R's `survey` finds the rank of replicate weights to this tolerance.
_RANK_TOLERANCE = 1e-5
# Calibration seldom changes a weight by these, while leaving out a unit or its mate does.
_LOWERED, _RAISED = -0.27, 0.85


@dataclass(frozen=True)
class StratifiedClusters:
    """First-stage units within strata."""

    unit: np.ndarray  # of each row
    stratum: np.ndarray  # of each unit
    fraction: np.ndarray  # of each stratum

    def of_rows(self, kept: np.ndarray | slice) -> "StratifiedClusters":
        return StratifiedClusters(self.unit[kept], self.stratum, self.fraction)

    def with_replacement(self) -> "StratifiedClusters":
        return replace(self, fraction=np.zeros_like(self.fraction))

    def resampled(self, rng: np.random.Generator) -> np.ndarray:
        """Rao and Wu's bootstrap: a factor for each row's weight, from one unit fewer a stratum."""
        order, sizes = np.argsort(self.stratum, kind="stable"), np.bincount(self.stratum)
        stratum = np.repeat(np.arange(len(sizes)), sizes - 1)
        drawn = order[(sizes.cumsum() - sizes)[stratum] + rng.integers(sizes[stratum])]
        size = sizes[self.stratum]
        factors = np.bincount(drawn, minlength=len(size)) * size / np.maximum(size - 1, 1)
        # A unit that is alone in its stratum varies about the centre of all.
        return np.where(size > 1, factors, 2 * rng.integers(2, size=len(size)))[self.unit]

    @cached_property
    def row_fraction(self) -> np.ndarray:
        return self.fraction[self.stratum][self.unit]

    @cached_property
    def df(self) -> float:
        """Units less strata, among those that hold a respondent and were left to chance."""
        held = np.bincount(self.unit, minlength=len(self.stratum)) > 0
        units = np.bincount(self.stratum, held)[self.fraction < 1]
        return float(np.maximum(units - 1, 0).sum()) if units.any() else np.inf

    def deviations(self, contributions: np.ndarray, mean_of: Any = None) -> np.ndarray:
        totals = np.array([np.bincount(self.unit, c, len(self.stratum)) for c in contributions])
        sizes = np.bincount(self.stratum)
        means = np.array([np.bincount(self.stratum, total) for total in totals]) / sizes
        means = np.where(sizes > 1, means, totals.mean(1, keepdims=True))
        scale = np.sqrt((1 - self.fraction) * sizes / np.maximum(sizes - 1, 1))
        return (totals - means[:, self.stratum]) * scale[self.stratum]


@dataclass(frozen=True)
class Replicates:
    """Each replicate's relative change to each row's weight, and its multiplier."""

    changes: np.ndarray
    weights: np.ndarray
    scales: np.ndarray
    method: str
    unit: np.ndarray  # of each row
    row_fraction = 0.0

    @classmethod
    def of(
        cls, changes: np.ndarray, weights: np.ndarray, scales: np.ndarray, method: str
    ) -> "Replicates":
        """Rows whose weights move together are one cluster, if the weights show any clusters."""
        patterns = np.packbits(np.vstack([changes < _LOWERED, changes > _RAISED]), axis=0)
        unit, first = columns.distinct_rows(list(patterns), len(weights))
        return cls(
            changes, weights, scales, method, unit if first[1:].size else np.arange(len(unit))
        )

    def with_replacement(self) -> "Replicates":
        return self

    def of_rows(self, kept: np.ndarray) -> "Replicates":
        changes, weights = self.changes[:, kept], self.weights[kept]
        return replace(self, changes=changes, weights=weights, unit=self.unit[kept])

    @cached_property
    def df(self) -> float:
        """The rank of these rows' replicate weights, less 1. Calibration adds no cluster."""
        weights = (1 + self.changes) * self.weights
        rank = np.linalg.matrix_rank(weights @ weights.T, rtol=_RANK_TOLERANCE**2)
        return float(min(rank, len(pd.unique(self.unit))) - 1)

    def deviations(self, contributions: np.ndarray, mean_of: Any = None) -> np.ndarray:
        shifts = contributions @ self.changes.T * np.sqrt(self.scales)
        if mean_of is None:
            return shifts
        # Each replicate's mean is over its own total weight. One that has none gives no mean.
        sizes = 1 + self.changes @ mean_of / mean_of.sum()
        return shifts / np.where(np.abs(sizes) > 1e-9, sizes, np.inf)


SamplingDesign = StratifiedClusters | Replicates
