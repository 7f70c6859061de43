"""The design-based variance of a total, from clusters within strata or replicate weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, listing
from rrbayes.tables import critical_value, estimate_table
from rrbayes.tabular import columns

if TYPE_CHECKING:
    from rrbayes.survey.sampling import Survey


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

    def deviations(self, contributions: np.ndarray) -> np.ndarray:
        totals = np.array([np.bincount(self.unit, c, len(self.stratum)) for c in contributions])
        sizes = np.bincount(self.stratum)
        means = np.array([np.bincount(self.stratum, total) for total in totals]) / sizes
        means = np.where(sizes > 1, means, totals.mean(1, keepdims=True))
        scale = np.sqrt((1 - self.fraction) * sizes / np.maximum(sizes - 1, 1))
        return (totals - means[:, self.stratum]) * scale[self.stratum]


@dataclass(frozen=True)
class Replicates:
    """Each replicate's relative change to each row's weight, times the root of its multiplier."""

    changes: np.ndarray
    row_fraction = 0.0

    def of_rows(self, kept: np.ndarray) -> "Replicates":
        return Replicates(self.changes[:, kept])

    @property
    def df(self) -> float:
        return len(self.changes) - 1

    def deviations(self, contributions: np.ndarray) -> np.ndarray:
        return contributions @ self.changes.T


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

    def variance(self, contributions: np.ndarray, device: np.ndarray | float = 0.0) -> np.ndarray:
        """The variance of the totals of `contributions` [..., rows].

        `device` is each contribution's variance from the randomizing device. The finite-population
        correction takes a share of that out along with the sampling variance, so it is put back.
        """
        deviations = self.design.deviations(contributions.reshape(-1, contributions.shape[-1]))
        return (deviations**2).sum(1).reshape(contributions.shape[:-1]) + self.restored(device)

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
        if not isinstance(self.design, Stages) or self.survey.clusters is None:
            return
        for name, values in variables.items():
            if not isinstance(values, pd.Categorical) and len(np.unique(values[:500])) > 2:
                continue
            codes, levels = pd.factorize(values, use_na_sentinel=False)
            if len(levels) > 2 and not isinstance(values, pd.Categorical):
                continue
            units = pd.Series(self.design.unit).groupby(codes).agg(["min", "max"]).to_numpy()
            left_to_chance = self.design.fraction[self.design.stratum[units[:, 0]]] < 1
            if (lonely := (units[:, 0] == units[:, 1]) & left_to_chance).any():
                raise InputError(
                    f"Everyone with {name} = {listing([levels[int(np.argmax(lonely))]])} is in one "
                    "cluster, so the design cannot measure that group's variance. Merge the level "
                    "with another, or leave the variable out."
                )

    def totals(self, shares: pd.DataFrame, variance: np.ndarray, level: float) -> pd.DataFrame:
        """Totals from a table of shares, given the totals' variance per head."""
        estimate, se, lower, upper = shares.to_numpy().T
        # The share's interval is skewed near 0, so it is widened to the total's error.
        extra = critical_value(level, self.df) ** 2 * (variance - se**2)
        below, above = (
            np.sqrt(np.maximum((end - estimate) ** 2 + extra, 0)) for end in (lower, upper)
        )
        lower = np.where(lower >= 0, np.maximum(estimate - below, 0), estimate - below)
        parts = estimate, np.sqrt(variance), lower, estimate + above
        names = shares.index.str.replace("prevalence", "total", n=1)
        return estimate_table(names, *(self.population_size() * part for part in parts))

    def facts(self) -> dict[str, str]:
        given = {**vars(self.survey), "replicate_scale": None, "single_cluster": None}
        given["replicates"] = isinstance(self.design, Replicates) and len(self.design.changes)
        stated = ", ".join(f"{name}={value!r}" for name, value in given.items() if value)
        return {"sample": f"{stated or 'simple random'}; {self.df:g} degrees of freedom"}
