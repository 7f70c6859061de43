"""The nonparametric bootstrap: refits under resampled weights."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.outline import Outline
from rrbayes.assembly.prepared import Prepared
from rrbayes.data.sampling_designs import Replicates, StratifiedClusters
from rrbayes.errors import FitError, InputError, check_integer
from rrbayes.fitting.estimate import Maximum, estimate
from rrbayes.fitting.search import steps_in_a_call
from rrbayes.likelihood.chunks import padded
from rrbayes.likelihood.problem import Problem
from rrbayes.numerics.arrays import Leaf, concatenated, namespace, on_host, stacked
from rrbayes.quantities.catalogue import Catalogue, all_values
from rrbayes.results import ModelResult
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.solvers.verdict import Status
from rrbayes.tables import Summarised, Summary, critical_value, estimate_table

_STEPS_OF_A_REFIT = 8
# With fewer, the t interval reaches beyond all that a resample can give.
_LEAST_DF = 9


@dataclass(frozen=True, repr=False)
class Bootstrap(Summarised):
    """Percentile intervals around a fit's estimates.

    Attributes
    ----------
    replicates
        Each refit's status, natural-scale quantities and coefficients.
    """

    fit: ModelResult
    replicates: pd.DataFrame = field(compare=False)
    _unbounded: np.ndarray = field(compare=False)  # coefficients that are so in some refit

    def prevalence(self, *, level: float = 0.95) -> pd.DataFrame:
        return self._table(self.fit.prevalence(), level)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        return self._table(self.fit.by_state(), level)

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """A refit that runs away or ends on a boundary counts as a very large value."""
        table = self._table(self.fit.coefficients, level)
        return table.assign(se=np.where(self._unbounded, np.inf, table["se"]))

    @property
    def coefficients(self) -> pd.DataFrame:
        return self.coefficient_table()

    def _table(self, fitted: pd.DataFrame, level: float) -> pd.DataFrame:
        # Percentiles of few clusters are too narrow, by as much as z is below t.
        clustering = self.fit.prepared.clustering
        tail = special.ndtr(-critical_value(level, np.inf if clustering is None else clustering.df))
        names = [name if isinstance(name, str) else ": ".join(name) for name in fitted.index]
        draws = self.replicates[names].to_numpy()
        limits = np.quantile(draws, [tail, 1 - tail], axis=0)
        return estimate_table(fitted.index, fitted["estimate"], draws.std(0, ddof=1), *limits)

    def summary(self, *, level: float = 0.95) -> Summary:
        tally = ", ".join(
            f"{n:,} {name}" for name, n in self.replicates["status"].value_counts().items()
        )
        tables = {"Prevalence": self.prevalence(level=level)}
        if self.fit.prepared.spec.outcome is not None:
            tables["By hidden state"] = self.by_state(level=level)
        tables["Coefficients (link scale)"] = self.coefficient_table(level=level)
        return Summary(
            "Bootstrap", {"refits": tally, "intervals": f"{100 * level:g}% percentile"}, tables
        )


def _refit(model: Any, catalogue: Catalogue) -> tuple[Any, ...]:
    found = estimate(model)
    values = on_host(all_values(found.optimum.theta, model.on_device, catalogue))
    # Percentiles of shrunken slopes would be as biased as those are.
    pull = catalogue.to_coefficients @ found.delta.shrinkage
    values += namespace(pull).pad(pull, (len(values) - len(pull), 0))
    return found.status, values, found.delta.loose | (found.status >= Status.RUNAWAY)


@compiled
def _refit_each(
    weights: tuple[Any, Any], problem: Problem, outline: Outline, catalogue: Catalogue
) -> Any:
    def one(own: tuple[Any, Any]) -> Any:
        return _refit(replace(outline, problem=_reweighted(problem, *own)), catalogue)

    # A CPU gains nothing from a batch, in which every refit waits for the slowest.
    return jax.lax.map(one, weights) if jax.default_backend() == "cpu" else jax.vmap(one)(weights)


def _reweighted(problem: Problem, weight: Leaf, cluster_weights: Leaf) -> Problem:
    return replace(problem.with_rows(weight=weight), cluster_weights=cluster_weights)


def _resampled(prepared: Prepared, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
    """New weights for the problem's rows, and for its clusters."""
    problem, design, n = prepared.problem, prepared.clustering, prepared.respondents.n
    old, used = problem.rows.weight, int(problem.used)
    if not isinstance(design, StratifiedClusters):
        return padded(rng.multinomial(n, old[:used] / n).astype(float), len(old)), None
    cells = prepared.per_respondent(np.arange(used))
    new = np.bincount(cells, prepared.units.weights * design.resampled(rng), len(old))
    if not new.any():  # none of a domain's clusters was drawn
        return _resampled(prepared, rng)
    if (weights := problem.cluster_weights) is None:
        return new, None
    totals = [np.bincount(problem.rows.cluster[0], own, len(weights)) for own in (new, old)]  # pyright: ignore
    return new, weights * totals[0] / np.maximum(totals[1], 1e-300)


def _check_resampling(fit: Maximum) -> None:
    design = fit.prepared.clustering
    if fit.delta.at_boundary:
        raise InputError(
            "The bootstrap fails at a boundary. Use the fit's own intervals or profile()."
        )
    if isinstance(design, Replicates):
        raise InputError(
            "Replicate weights are a resampling already, and do not say which units to draw. Use "
            "the fit's own intervals."
        )
    if design is not None and np.any(design.row_fraction):
        raise InputError(
            "Resampling cannot shrink the sampling variance for a finite population and leave the "
            "device's whole. Use the fit's own intervals."
        )
    if design is not None and design.df < _LEAST_DF:
        raise InputError(
            f"The clusters give {design.df:g} degrees of freedom, and with fewer than {_LEAST_DF} "
            "the bootstrap's intervals are too narrow. Use the fit's own intervals."
        )


@float64
def refits(fit: Maximum, replicates: int, seed: int | None) -> tuple[pd.DataFrame, np.ndarray]:
    """Each resample's status and quantities, and the coefficients that any leaves unbounded."""
    check_integer("replicates", replicates, least=20, most=1_000_000)
    if seed is not None:
        check_integer("seed", seed, least=0)
    _check_resampling(fit)
    prepared, rng, found = fit.prepared.exact, np.random.default_rng(seed), []
    problem, outline, catalogue = prepared.problem, Outline.of(prepared), Catalogue.of(prepared)
    batch = int(np.clip(2**22 // len(problem.rows.weight), 1, 100))
    refits_in_a_call = steps_in_a_call(problem) / _STEPS_OF_A_REFIT
    if jax.default_backend() == "cpu":
        batch = min(batch, 2 ** int(np.log2(max(refits_in_a_call, 1))))
    with job("Bootstrapping", "refits", replicates) as refitted:
        for done in range(0, replicates, batch):
            weights = [_resampled(prepared, rng) for _ in range(batch)]
            if batch == 1 and refits_in_a_call < 0.25:  # too long for one call
                resampled = replace(prepared, problem=_reweighted(problem, *weights[0]))
                found.append(stacked([_refit(resampled, catalogue)]))
            else:
                each = _refit_each(stacked(weights), prepared.on_device, outline, catalogue)
                found.append(on_host(each))
            refitted.advance(min(batch, replicates - done))
    status, values, unbounded = (part[:replicates] for part in concatenated(found))
    if (failed := status > Status.RUNAWAY).mean() > 0.025:
        raise FitError(
            f"{failed.sum()} of {replicates} refits failed, enough to decide an interval. Merge "
            'rare levels, simplify the model or fit with prior="weak".'
        )
    table = pd.DataFrame(values, columns=pd.Index(catalogue.names))
    table.insert(0, "status", [Status(code).name.lower() for code in status])
    return table, unbounded.any(0)
