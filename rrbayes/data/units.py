"""The independent units of a data set, and the one way from an influence to an error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrbayes import student
from rrbayes.data import columns
from rrbayes.data.columns import Column
from rrbayes.data.sampling_designs import SamplingDesign
from rrbayes.errors import InputError, listing
from rrbayes.numerics.arrays import Leaf
from rrbayes.student import Student
from rrbayes.tables import estimate_table


class Influence(NamedTuple):
    """Estimates whose error is, to first order, the weighted total of the respondents' `pulls`."""

    value: Leaf
    pulls: Leaf  # with rows on the last axis
    # Gives each pull's variance from the noise alone, which no finite population shrinks. It is 0
    # where `shifts` hold that. Without it, all of the variance may be the noise's.
    noise_variance: Callable[[], Any] | float | None = None
    among: Any = None  # for means, which rows they are over: a mask, or True for all
    inflation: Any = None  # of independent rows' squared pulls; by default n / (n - 1)
    parameters: int = 1
    shifts: Any = ()  # independent one-sd moves from outside the rows, as of a noise sample


@dataclass(frozen=True)
class Units:
    """Independent respondents, of whom each row holds `weights`. It can be traced."""

    weights: Leaf
    kept: Any = None  # the rows' positions in the user's table
    dropped: int = 0
    efficiency = 1.0
    df = np.inf

    @property
    def counts(self) -> Leaf:
        return self.weights

    @cached_property
    def n(self) -> Leaf:
        return self.counts.sum()

    @property
    def cluster_count(self) -> dict[str, int]:
        return {}

    def variance(self, influence: Influence) -> Leaf:
        outside = sum(shift**2 for shift in influence.shifts)
        if influence.inflation is None:
            return influence.pulls**2 @ self.weights * (self.n / (self.n - 1)) + outside
        return influence.pulls**2 @ (self.weights * influence.inflation) + outside

    def covariance(self, influence: Influence) -> np.ndarray:
        own = influence.pulls * (self.weights * influence.inflation) @ influence.pulls.T
        return own + sum(np.outer(shift, shift) for shift in influence.shifts)

    def student(self, influence: Influence) -> Student:
        squares = influence.pulls**2 * (1 if influence.inflation is None else influence.inflation)
        return student.for_rows(squares, self.n - influence.parameters, self.weights)

    def student_of_shares(self, rows: np.ndarray | None = None) -> Student:
        """The law for shares among some `rows`. One answer's variance follows from the share."""
        return Student(np.inf)

    def table(self, index: Any, influence: Influence, level: float) -> pd.DataFrame:
        se = np.sqrt(self.variance(influence))
        return self.student(influence).table(index, influence.value, se, level)

    def check_levels(self, variables: Mapping[str, Column]) -> None:
        """Refuse a category whose variance these units cannot show."""

    def as_sample(self) -> "Sample":
        raise InputError("Totals need the sampling weights. Pass survey=rb.Survey(...).")

    def facts(self, rows: str = "respondents") -> dict[str, str]:
        """`rows` is the word for what each row is."""
        blank = f" ({self.dropped:,} more dropped for blank values)" if self.dropped else ""
        return {rows: f"{self.n:,.0f}{blank}"}


@dataclass(frozen=True, kw_only=True)
class Sample(Units):
    """The analysed rows of a complex sample. Its `weights` have a mean of 1."""

    design: SamplingDesign
    # The same for the whole domain, rows with blanks included, and the analysed rows' places in it.
    domain_weights: np.ndarray
    domain: SamplingDesign
    places: np.ndarray
    description: str
    names_clusters: bool
    has_population: bool  # whether the weights add up to one

    @cached_property
    def counts(self) -> np.ndarray:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.ones(len(self.weights))

    @property
    def df(self) -> float:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.design.df

    @cached_property
    def efficiency(self) -> float:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Kish's effective sample size, as a share of the real one."""
        return float(self.weights.mean() ** 2 / (self.weights**2).mean())

    @cached_property
    def clusters(self) -> int:
        """How many first-stage units hold an analysed row."""
        return int(np.count_nonzero(np.bincount(self.design.unit)))

    @property
    def is_clustered(self) -> bool:
        return self.clusters < len(self.weights)

    @property
    def cluster_count(self) -> dict[str, int]:
        return {"clusters": self.clusters} if self.names_clusters else {}

    def variance(self, influence: Influence) -> np.ndarray:
        squares = np.square(self._deviations(influence)).sum(1)
        return squares.reshape(influence.pulls.shape[:-1]) + self._unsampled(influence)

    def covariance(self, influence: Influence) -> np.ndarray:
        deviations = np.column_stack([self._deviations(influence), *influence.shifts])
        return deviations @ deviations.T

    def _deviations(self, influence: Influence) -> np.ndarray:
        design = self.design.with_replacement() if influence.noise_variance is None else self.design
        mean_of = None if influence.among is None else self.weights * influence.among
        totals = influence.pulls.reshape(-1, len(self.weights)) * self.weights
        return design.deviations(totals, mean_of)

    def _unsampled(self, influence: Influence) -> Any:
        """The noise's variance that the finite-population correction took out, and the shifts'."""
        variance, fraction = sum(shift**2 for shift in influence.shifts), self.design.row_fraction
        if callable(influence.noise_variance) and np.any(fraction):
            variance += np.maximum(influence.noise_variance() @ (fraction * self.weights**2), 0)
        return variance

    def student(self, influence: Influence) -> Student:
        squares = np.square(influence.pulls * self.weights)
        if not self.is_clustered:
            return student.for_rows(squares, self.df)
        totals, unit = np.maximum(squares.sum(1), 1e-300), self.design.unit
        squares *= 1 - self.design.row_fraction
        shares = np.transpose([np.bincount(unit, each) for each in squares]) / totals
        return student.for_clusters(shares[shares.any(1)], self.df, self.clusters)

    def student_of_shares(self, rows: np.ndarray | None = None) -> Student:
        """Some `rows` have the degrees of freedom of a domain. Only clusters can be too few."""
        sample = self
        if rows is not None:
            sample = replace(self, weights=self.weights[rows], design=self.design.of_rows(rows))
        if not sample.is_clustered:
            return Student(max(sample.df, 1))
        df, kept = sample.student(Influence(None, np.ones((1, len(sample.weights)))))
        return Student(max(float(df[0]), 1), float(kept[0]))

    def check_levels(self, variables: Mapping[str, Column]) -> None:
        """A category that lies in one cluster would get an error of nothing."""
        for name, values in variables.items() if self.is_clustered else ():
            if (levels := columns.as_levels(values)) is None:
                continue
            units = pd.Series(self.design.unit).groupby(levels.codes).agg(first="min", last="max")
            for code in units.query("first == last").index:
                if self.design.of_rows(np.flatnonzero(levels.codes == code)).df < 1:
                    raise InputError(
                        f"Everyone with {name} = {listing([levels.categories[code]])} is in one "
                        "cluster, so the design cannot measure that group's variance. Merge the "
                        "level with another, or leave the variable out."
                    )

    def as_sample(self) -> "Sample":
        return self

    def total_errors(self, means: Influence) -> tuple[float, np.ndarray]:
        """The domain's size, with those who left blanks, and the se per head of its totals."""
        if not self.has_population:
            raise InputError("Totals need rb.Survey(weights=), population= or fraction=.")
        size = float(self.domain_weights.sum())
        whole = np.outer(means.value, self.domain_weights / size)
        whole[:, self.places] += means.pulls * self.weights
        return size, np.sqrt((self.domain.deviations(whole) ** 2).sum(1) + self._unsampled(means))

    def totals(self, shares: pd.DataFrame, influence: Influence, level: float) -> pd.DataFrame:
        """Totals from a table of shares."""
        estimate, se, lower, upper = shares.to_numpy().T
        size, total_se = self.total_errors(influence._replace(value=estimate))
        # The share's interval is skewed near 0, so it is widened to the total's error.
        extra = self.student_of_shares().critical_value(level) ** 2 * (total_se**2 - se**2)
        below, above = np.sqrt(np.maximum((np.array([lower, upper]) - estimate) ** 2 + extra, 0))
        lower = np.where(lower >= 0, np.maximum(estimate - below, 0), estimate - below)
        names = shares.index.str.replace("prevalence", "total", n=1)
        return estimate_table(
            names, *size * np.array([estimate, total_se, lower, estimate + above])
        )

    def facts(self, rows: str = "respondents") -> dict[str, str]:
        facts = super().facts(rows) | {k: f"{n:,}" for k, n in self.cluster_count.items()}
        return facts | {"sample": f"{self.description}; {self.df:g} degrees of freedom"}
