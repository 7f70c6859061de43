"""The design-based variance of a total, from clusters within strata or replicate weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrbayes import student
from rrbayes.data import columns
from rrbayes.errors import InputError, listing
from rrbayes.student import Student
from rrbayes.tables import estimate_table

if TYPE_CHECKING:
    from rrbayes.data.survey import Survey

# R's `survey` finds the rank of replicate weights to this tolerance.
_RANK_TOLERANCE = 1e-5
# Calibration seldom changes a weight by these, while leaving out a unit or its mate does.
_LOWERED, _RAISED = -0.27, 0.85


@dataclass(frozen=True)
class Stages:
    """First-stage units within strata."""

    unit: np.ndarray  # of each row
    stratum: np.ndarray  # of each unit
    fraction: np.ndarray  # of each stratum

    def of_rows(self, kept: np.ndarray | slice) -> "Stages":
        return Stages(self.unit[kept], self.stratum, self.fraction)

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


@dataclass(frozen=True)
class Sample:
    """A `Survey` on the analysed rows."""

    survey: "Survey"
    weights: np.ndarray
    design: Stages | Replicates
    # The same for the whole domain, rows with blanks included, and the analysed rows' places in it.
    domain_weights: np.ndarray
    domain: Stages | Replicates
    places: np.ndarray

    @property
    def df(self) -> float:
        return self.design.df

    @cached_property
    def efficiency(self) -> float:
        """Kish's effective sample size, as a share of the real one."""
        return float(self.weights.mean() ** 2 / (self.weights**2).mean())

    @cached_property
    def units(self) -> int:
        """How many first-stage units hold an analysed row."""
        return int(np.count_nonzero(np.bincount(self.design.unit)))

    @property
    def cluster_count(self) -> dict[str, int]:
        return {} if self.survey.clusters is None else {"clusters": self.units}

    def variance(
        self, contributions: np.ndarray, device: np.ndarray | float = 0.0, mean_of: Any = None
    ) -> np.ndarray:
        """The variance of the totals of `contributions` [..., rows].

        `device` is each contribution's variance from the randomizing device. The finite-population
        correction takes a share of that out along with the sampling variance, so it is put back.
        If the totals are errors of means, `mean_of` has the rows' weights in those.
        """
        flat = contributions.reshape(-1, contributions.shape[-1])
        squares = np.square(self.design.deviations(flat, mean_of)).sum(1)
        return squares.reshape(contributions.shape[:-1]) + self.restored(device)

    @property
    def is_clustered(self) -> bool:
        return self.units < len(self.weights)

    def student(self, contributions: np.ndarray) -> Student:
        """The law for the totals of `contributions` [quantities, rows]."""
        if not self.is_clustered:
            return student.for_rows(contributions**2, self.df)
        unit, squares = self.design.unit, contributions**2 * (1 - self.design.row_fraction)
        totals = np.maximum(np.square(contributions).sum(1), 1e-300)
        shares = np.transpose([np.bincount(unit, own) for own in squares]) / totals
        return student.for_clusters(shares[shares.any(1)], self.df, self.units)

    def student_of_shares(self, rows: np.ndarray | None = None) -> Student:
        """The law for shares among some `rows`, which have the degrees of freedom of a domain.

        One answer's variance follows from the share itself, so only clusters can be too few.
        """
        sample = self
        if rows is not None:
            sample = replace(self, weights=self.weights[rows], design=self.design.of_rows(rows))
        if not sample.is_clustered:
            return Student(max(sample.df, 1))
        df, kept = sample.student(sample.weights[None])
        return Student(max(float(df[0]), 1), float(kept[0]))

    def population_size(self) -> float:
        if (self.survey.weights, self.survey.population, self.survey.fraction) == (None,) * 3:
            raise InputError("Totals need rb.Survey(weights=), population= or fraction=.")
        return float(self.domain_weights.sum())

    def total_variance(
        self, means: np.ndarray, contributions: np.ndarray, restored: np.ndarray
    ) -> np.ndarray:
        """Per head, of `means` times the domain's size, in which those with blanks count too."""
        whole = np.outer(means, self.domain_weights / self.domain_weights.sum())
        whole[:, self.places] += contributions
        return (self.domain.deviations(whole) ** 2).sum(1) + restored

    def restored(self, device: np.ndarray | float) -> Any:
        """The share of the rows' `device` variances that the finite-population correction took."""
        return np.maximum(np.sum(np.atleast_1d(self.design.row_fraction * device), axis=-1), 0)

    def check_levels(self, variables: Mapping[str, columns.Column]) -> None:
        """Refuse a category that lies in one cluster: its error would come out as nothing."""
        if not self.is_clustered:
            return
        for name, values in variables.items():
            if (levels := columns.as_levels(values)) is None:
                continue
            units = pd.Series(self.design.unit).groupby(levels.codes).agg(first="min", last="max")
            for code in units.query("first == last").index:
                if self.design.of_rows(np.flatnonzero(levels.codes == code)).df < 1:
                    level = levels.categories[code]
                    raise InputError(
                        f"Everyone with {name} = {listing([level])} is in one cluster, so the "
                        "design cannot measure that group's variance. Merge the level with "
                        "another, or leave the variable out."
                    )

    def totals(self, shares: pd.DataFrame, variance: np.ndarray, level: float) -> pd.DataFrame:
        """Totals from a table of shares, given the totals' variance per head."""
        estimate, se, lower, upper = shares.to_numpy().T
        # The share's interval is skewed near 0, so it is widened to the total's error.
        extra = self.student_of_shares().critical_value(level) ** 2 * (variance - se**2)
        below, above = (
            np.sqrt(np.maximum((end - estimate) ** 2 + extra, 0)) for end in (lower, upper)
        )
        lower = np.where(lower >= 0, np.maximum(estimate - below, 0), estimate - below)
        parts = estimate, np.sqrt(variance), lower, estimate + above
        names = shares.index.str.replace("prevalence", "total", n=1)
        return estimate_table(names, *(self.population_size() * part for part in parts))

    def facts(self) -> dict[str, str]:
        given = {**vars(self.survey), "replicate_scale": None, "single_cluster": None}
        given["replicates"] = None
        stated = [f"{name}={value!r}" for name, value in given.items() if value]
        if isinstance(self.design, Replicates):
            stated.append(f"{len(self.design.scales)} replicates ({self.design.method})")
        facts = {name: f"{count:,}" for name, count in self.cluster_count.items()}
        described = ", ".join(stated) or "simple random"
        return facts | {"sample": f"{described}; {self.df:g} degrees of freedom"}
