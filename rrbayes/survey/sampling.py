"""Complex samples: how they are described, and the design-based variance of a total."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, check_option, listing
from rrbayes.survey import columns
from rrbayes.tables import critical_value, estimate_table

_REPLICATE_SCALES = {
    "jackknife": lambda count: (count - 1) / count,
    "bootstrap": lambda count: 1 / count,
    "brr": lambda count: 1 / count,
    "sdr": lambda count: 4 / count,
}


@dataclass(frozen=True, kw_only=True)
class Survey:
    """How a sample was drawn. Text arguments name columns of the data.

    Parameters
    ----------
    weights
        Sampling weights. For totals they must be inverse inclusion probabilities.
    strata, clusters
        Strata, and first-stage sampling units within them. By default each row is its own unit.
    population, fraction
        For sampling without replacement, one of the two: the number of first-stage units in the
        population (of each stratum), or the share of them that was sampled. A number or a column.
    domain
        A true/false column. Only true rows are analysed, under the design of the whole sample.
    single_cluster
        For a stratum with one unit: "error"; "certainty" if it was bound to be chosen; or "centre",
        the conservative rule that measures it from the mean of all units.
    replicates, replicate_scale
        Columns of full replicate weights, in place of strata and clusters, and the multiplier of
        their squared deviations: "jackknife", "bootstrap", "brr", "sdr", a number or one each.
    """

    weights: str | None = None
    strata: str | None = None
    clusters: str | None = None
    population: float | str | None = None
    fraction: float | str | None = None
    domain: str | None = None
    single_cluster: Literal["error", "certainty", "centre"] = "error"
    replicates: Sequence[str] | None = None
    replicate_scale: str | float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_option("single_cluster", self.single_cluster, ["error", "certainty", "centre"])
        for name in ("population", "fraction"):
            if not isinstance(getattr(self, name), str | Real | None):
                raise InputError(f"{name}= must be a number or the name of a column.")
        if self.population is not None and self.fraction is not None:
            raise InputError("population= and fraction= say the same thing. Give one of them.")
        if self.strata is not None and isinstance(self.population, Real):
            raise InputError("With strata, population= must be a column of each stratum's size.")
        if (self.replicates is None) != (self.replicate_scale is None):
            raise InputError(
                "replicates= and replicate_scale= go together. The scale is one of "
                f"{listing(_REPLICATE_SCALES)}, or the multiplier in the survey's documentation."
            )
        if self.replicates is None:
            return
        stated = (self.strata, self.clusters, self.population, self.fraction)
        if any(each is not None for each in stated) or self.single_cluster != "error":
            raise InputError("Replicate weights already hold the design. Give only weights= too.")
        if self.weights is None or np.ndim(self.replicates) != 1 or len(self.replicates) < 2:
            raise InputError("replicates= needs a list of two or more columns, and weights= too.")

    def read_weights(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's weight, which is 0 outside the domain."""
        weights = np.ones(len(frame)) if self.weights is None else _weights(frame, self.weights)
        if self.weights is None and (self.population, self.fraction) != (None, None):
            weights = 1 / self._stages(frame).row_fraction
        if self.domain is None:
            return weights
        inside = columns.numbers(series := columns.column(frame, self.domain))
        if (bad := ~np.isin(inside, [0, 1])).any():
            columns.refuse_cell(series, bad, "but a domain is true or false in every row.")
        return weights * inside

    def bind(self, frame: pd.DataFrame, kept: np.ndarray | slice, weights: np.ndarray) -> "Sample":
        """The design of the whole `frame`, whose rows have `weights`, for those `kept`."""
        members = np.flatnonzero(weights > 0)
        domain = self._design(frame, members, weights[members])
        places = np.searchsorted(members, np.arange(len(frame))[kept])
        sample = Sample(
            self, weights[kept], domain.of_rows(places), weights[members], domain, places
        )
        if sample.df < 1:
            raise InputError(
                "The analysed rows lie in one cluster of each stratum, so the design cannot "
                "measure their variance. Widen the domain, or leave clusters= out."
            )
        return sample

    def _design(
        self, frame: pd.DataFrame, kept: np.ndarray, weights: np.ndarray
    ) -> "Stages | Replicates":
        if self.replicates is None:
            return self._stages(frame).of_rows(kept)
        scale, count = self.replicate_scale, len(self.replicates)
        if isinstance(scale, str):
            check_option("replicate_scale", scale, _REPLICATE_SCALES)
            scale = _REPLICATE_SCALES[scale](count)
        if np.shape(scale) not in [(), (count,)] or not (np.asarray(scale, float) >= 0).all():
            raise InputError(f"replicate_scale= must be 0 or more: one number, or {count}.")
        changes = np.array([_weights(frame, name)[kept] for name in self.replicates]) / weights - 1
        if not 0.5 < (typical := 1 + (changes @ weights).mean() / weights.sum()) < 2:
            raise InputError(
                f"The replicate weights total {typical:.3g} times {self.weights!r}. If they are "
                "factors, multiply them by the weights first."
            )
        return Replicates(np.sqrt(np.reshape(scale, (-1, 1))) * changes)

    def _stages(self, frame: pd.DataFrame) -> "Stages":
        stratum, names = _labels(frame, self.strata)
        if self.clusters is None:
            unit = first = np.arange(len(frame))
        else:
            unit, first = columns.distinct_rows(
                [stratum, _labels(frame, self.clusters)[0]], len(frame)
            )
        sampled = np.bincount(stratum[first])
        fraction = np.zeros(len(sampled))
        if self.fraction is not None:
            fraction = _per_stratum(frame, self.fraction, stratum)
        elif self.population is not None:
            fraction = sampled / np.maximum(_per_stratum(frame, self.population, stratum), 1e-300)
        finite = (self.population, self.fraction) != (None, None)
        if finite and (bad := ~((fraction > 0) & (fraction <= 1))).any():
            h = int(np.argmax(bad))
            raise InputError(
                f"Stratum {listing([names[h]])} has {sampled[h]} sampled units and a sampling "
                f"fraction of {fraction[h]:.3g}. Correct population= or fraction=, which count "
                "first-stage units."
            )
        lonely = (sampled == 1) & (fraction < 1)
        if self.single_cluster == "certainty":
            fraction = np.where(lonely, 1, fraction)
        elif self.single_cluster == "error" and lonely.any():
            raise InputError(
                f"The strata {listing(names[lonely])} have one sampling unit each, which shows no "
                "variance. Merge them with similar strata, or pass single_cluster='centre' "
                "(conservative) or 'certainty' (the unit was bound to be chosen)."
            )
        return Stages(unit, stratum[first], fraction)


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

    survey: Survey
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


def read_weights(frame: pd.DataFrame, counts: str | None, survey: Survey | None) -> np.ndarray:
    """Each row's count or sampling weight."""
    if survey is None:
        if counts is None:
            return np.ones(len(frame))
        return columns.respondent_counts(columns.column(frame, counts))
    if not isinstance(survey, Survey):
        raise InputError("survey= takes an rb.Survey, such as rb.Survey(weights='w').")
    if counts is not None:
        raise InputError("survey= needs one row for each respondent. Expand the rows of counts=.")
    return survey.read_weights(frame)


def _weights(frame: pd.DataFrame, name: str) -> np.ndarray:
    weights = columns.numbers(series := columns.column(frame, name))
    if (bad := ~(weights >= 0)).any():
        columns.refuse_cell(series, bad, "but every row needs a weight of 0 or more.")
    return weights


def _labels(frame: pd.DataFrame, name: str | None) -> tuple[np.ndarray, np.ndarray]:
    if name is None:
        return np.zeros(len(frame), np.int64), np.array(["(the whole sample)"])
    found = columns.categories(series := columns.column(frame, name))
    if (bad := found.codes < 0).any():
        columns.refuse_cell(series, bad, "but every row needs its stratum and cluster.")
    found = columns.in_use(found)
    return found.codes.astype(np.int64), np.asarray(found.categories)


def _per_stratum(frame: pd.DataFrame, given: float | str, stratum: np.ndarray) -> np.ndarray:
    if isinstance(given, Real):
        return np.full(stratum.max() + 1, float(given))
    values = columns.numbers(series := columns.column(frame, given))  # pyright: ignore
    own = values[np.unique(stratum, return_index=True)[1]]
    if (bad := ~np.isclose(values, own[stratum])).any():
        columns.refuse_cell(series, bad, "but it must be one number throughout each stratum.")
    return own
