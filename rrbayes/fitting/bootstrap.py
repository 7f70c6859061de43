"""The nonparametric bootstrap: refits under resampled weights."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from rrbayes.errors import FitError, InputError, check_integer, check_level
from rrbayes.fitting.estimation import maximum, start_or_moments, steps_in_a_call
from rrbayes.likelihood.joint import Problem
from rrbayes.quantities.catalogue import natural_names, natural_values
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.solvers.em import Objective, Setup, accelerated_em, unshrunk
from rrbayes.solvers.verdict import Status, verdict
from rrbayes.tables import Summarised, Summary, estimate_table

if TYPE_CHECKING:
    from rrbayes.fitting.fit import Fit

_STEPS_OF_A_REFIT = 8


@dataclass(frozen=True, repr=False)
class Bootstrap(Summarised):
    """Percentile intervals around a fit's estimates.

    Attributes
    ----------
    replicates
        Each refit's status, natural-scale quantities and coefficients.
    """

    fit: "Fit"
    replicates: pd.DataFrame = field(compare=False)

    def prevalence(self, *, level: float = 0.95) -> pd.DataFrame:
        return self._table(self.fit.prevalence(), level)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        return self._table(self.fit.by_state(), level)

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """A refit that runs away or ends on a boundary counts as a very large value."""
        table = self._table(self.fit.coefficients, level)
        return table if set(self.replicates["status"]) == {"converged"} else table.assign(se=np.inf)

    @property
    def coefficients(self) -> pd.DataFrame:
        return self.coefficient_table()

    def _table(self, fitted: pd.DataFrame, level: float) -> pd.DataFrame:
        check_level(level)
        names = [name if isinstance(name, str) else ": ".join(name) for name in fitted.index]
        draws = self.replicates[names].to_numpy()
        limits = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2], axis=0)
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


@compiled
def _refit(
    weights: jax.Array,
    start: jax.Array,
    problem: Problem,
    setup: Setup,
    continuous: jax.Array,
    marks: tuple[jax.Array, ...],
) -> tuple[jax.Array, ...]:
    def one(weight: jax.Array) -> tuple[jax.Array, ...]:
        resampled = problem.with_rows(weight=weight)
        objective = Objective.of(resampled, setup)
        best = accelerated_em(objective, start_or_moments(start, resampled, setup), setup.reach)
        # Percentiles of shrunken slopes would be as biased as those are.
        pull = 0 if objective.prior is None else unshrunk(best, objective.prior)[0]
        return (
            verdict(best, resampled, continuous),
            natural_values(best.theta, resampled, *marks),
            best.theta + pull,
        )

    # A CPU gains nothing from a batch, in which every refit waits for the slowest.
    return jax.lax.map(one, weights) if jax.default_backend() == "cpu" else jax.vmap(one)(weights)


@float64
def bootstrap(fit: "Fit", replicates: int, seed: int | None) -> Bootstrap:
    check_integer("replicates", replicates, least=20, most=1_000_000)
    if seed is not None:
        check_integer("seed", seed, least=0)
    prepared = fit.prepared
    if prepared.respondents.sample is not None or prepared.problem.structure.random is not None:
        raise InputError(
            "This bootstrap resamples independent respondents. Use the fit's own intervals."
        )
    if fit.status == "boundary":
        raise InputError(
            "The bootstrap fails at a boundary. Use the fit's own intervals or profile()."
        )
    weight, rng = np.asarray(prepared.problem.rows.weight), np.random.default_rng(seed)
    used = int(prepared.problem.used)
    batch = int(np.clip(2**22 // len(weight), 1, 100))
    refits_in_a_call = steps_in_a_call(prepared.problem) / _STEPS_OF_A_REFIT
    if jax.default_backend() == "cpu":
        batch = min(batch, 2 ** int(np.log2(max(refits_in_a_call, 1))))
    names, places, marks = natural_names(prepared)
    found, start = [], np.full(fit.n_parameters, np.nan)
    with job("Bootstrapping", "refits", replicates) as refitted:
        for done in range(0, replicates, batch):
            weights = np.zeros((batch, len(weight)))
            weights[:, :used] = rng.multinomial(fit.n, weight[:used] / fit.n, batch)
            if batch == 1 and refits_in_a_call < 0.25:
                # Too long for one call: climb in several, and let that call only judge the top.
                resampled = replace(prepared, problem=prepared.problem.with_rows(weight=weights[0]))
                start = maximum(resampled, fit.setup).optimum.theta
            own = _refit(weights, start, prepared.on_device, fit.setup, prepared.continuous, marks)
            found.append(jax.tree.map(np.array, own))
            refitted.advance(min(batch, replicates - done))
    status, natural, theta = (
        np.concatenate(part)[:replicates] for part in zip(*found, strict=True)
    )
    failed = ~np.isin(status, [Status.CONVERGED, Status.BOUNDARY, Status.RUNAWAY])
    if failed.mean() > 0.025:
        raise FitError(
            f"{failed.sum()} of {replicates} refits failed, enough to decide an interval. Merge "
            'rare levels, simplify the model or fit with prior="weak".'
        )
    labels = [*names, *map(": ".join, prepared.labels)]
    table = pd.DataFrame(
        np.hstack([natural[:, places], theta @ prepared.to_coefficients.T]),
        columns=pd.Index(labels),
    )
    table.insert(0, "status", [Status(code).name.lower() for code in status])
    return Bootstrap(fit, table)
