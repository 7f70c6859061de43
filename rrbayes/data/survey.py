"""How a complex sample was drawn, read from the columns that the user names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from rrbayes.data import columns, replicate_scales
from rrbayes.data.sampling_designs import Replicates, SamplingDesign, StratifiedClusters
from rrbayes.data.units import Sample, Units
from rrbayes.errors import InputError, check_option, listing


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
        A jackknife's strata and Fay's coefficient for "brr" are read from the weights.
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
                f"{listing(replicate_scales.KINDS)}, or the survey's documented multiplier."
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

    def bind(self, frame: pd.DataFrame, kept: np.ndarray | slice, weights: np.ndarray) -> Sample:
        """The design of the whole `frame`, whose rows have `weights`, for those `kept`."""
        members = np.flatnonzero(weights > 0)
        domain = self._design(frame, members)
        places = np.searchsorted(members, np.arange(len(frame))[kept])
        stated = {**vars(self), "replicates": None, "replicate_scale": None, "single_cluster": None}
        facts = [f"{name}={value!r}" for name, value in stated.items() if value]
        if isinstance(domain, Replicates):
            facts.append(f"{len(domain.scales)} replicates ({domain.method})")
        sample = Sample(
            weights[kept] / weights[kept].mean(),
            kept,
            len(members) - len(places),
            design=domain.of_rows(places),
            domain_weights=weights[members],
            domain=domain,
            places=places,
            description=", ".join(facts) or "simple random",
            names_clusters=self.clusters is not None,
            has_population=(self.weights, self.population, self.fraction) != (None,) * 3,
        )
        if sample.df < 1:
            raise InputError(
                "The analysed rows lie in one cluster of each stratum, so the design cannot "
                "measure their variance. Widen the domain, or leave clusters= out."
            )
        return sample

    def _design(self, frame: pd.DataFrame, kept: np.ndarray) -> SamplingDesign:
        if self.replicates is None:
            return self._stages(frame).of_rows(kept)
        full = _weights(frame, str(self.weights))
        sampled = full > 0
        each = [_weights(frame, name, signed=True)[sampled] for name in self.replicates]
        changes = np.array(each) / full[sampled] - 1
        if not 0.5 < (typical := 1 + (changes @ full[sampled]).mean() / full.sum()) < 2:
            raise InputError(
                f"The replicate weights total {typical:.3g} times {self.weights!r}. If they are "
                "factors, multiply them by the weights first."
            )
        scale, count, method = self.replicate_scale, len(changes), "of the given scale"
        if isinstance(scale, str):
            check_option("replicate_scale", scale, replicate_scales.KINDS)
            scale, method = replicate_scales.multipliers(scale, changes)
        if np.shape(scale) not in [(), (count,)] or not (np.asarray(scale, float) >= 0).all():
            raise InputError(f"replicate_scale= must be 0 or more: one number, or {count}.")
        scales = np.broadcast_to(np.asarray(scale, float), count)
        return Replicates.of(changes, full[sampled], scales, method).of_rows(
            sampled.cumsum()[kept] - 1
        )

    def _stages(self, frame: pd.DataFrame) -> StratifiedClusters:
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
        return StratifiedClusters(unit, stratum[first], fraction)


def read_units(
    frame: pd.DataFrame,
    blanks: Mapping[Any, np.ndarray],
    counts: str | None = None,
    survey: Survey | None = None,
) -> Units:
    """The rows with a count or a weight, and with none of the `blanks`, which are by column."""
    if not isinstance(survey, Survey | None):
        raise InputError("survey= takes an rb.Survey, such as rb.Survey(weights='w').")
    if counts is not None and survey is not None:
        raise InputError("survey= needs one row for each respondent. Expand the rows of counts=.")
    weights = np.ones(len(frame)) if survey is None else survey.read_weights(frame)
    if counts is not None:
        weights = columns.respondent_counts(columns.column(frame, counts))
    blank = np.logical_or.reduce(list(blanks.values()))
    if not (usable := ~blank & (weights > 0)).any():
        tally = ", ".join(f"{name!r} in {own.sum():,}" for name, own in blanks.items() if own.any())
        cause = f"Of {len(frame):,} rows, these are blank: {tally}"
        cause = cause if tally else "All have a count or weight of 0"
        raise InputError(f"No respondent has every value that the model needs. {cause}.")
    kept = slice(None) if usable.all() else np.flatnonzero(usable)
    if survey is None:
        return Units(weights[kept], kept, int(weights[blank].sum()))
    return survey.bind(frame, kept, weights)


def _weights(frame: pd.DataFrame, name: str, signed: bool = False) -> np.ndarray:
    """Replicate weights are `signed`, since calibration makes a few of them negative."""
    weights = columns.numbers(series := columns.column(frame, name))
    if (bad := np.isnan(weights) if signed else ~(weights >= 0)).any():
        need = "a weight" if signed else "a weight of 0 or more"
        columns.refuse_cell(series, bad, f"but every row needs {need}.")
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
