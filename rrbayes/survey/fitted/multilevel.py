"""What is particular to a fit with a random intercept."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from rrbayes.core.clusters import cluster_effects, cluster_logliks
from rrbayes.core.factors import RandomEffects
from rrbayes.errors import FitError, InputError
from rrbayes.precision import float64
from rrbayes.survey.fitted import estimation
from rrbayes.survey.fitted.estimation import Solution
from rrbayes.survey.fitted.profile import limits
from rrbayes.survey.prepare import Prepared
from rrbayes.tables import critical_value, estimate_table, wald_table

if TYPE_CHECKING:
    from rrbayes.core.fitting import Setup
    from rrbayes.survey.fitted.fit import Fit

MAX_NODES = 250
_logliks, _effects = jax.jit(cluster_logliks), jax.jit(cluster_effects)


@float64
def maximum(prepared: Prepared, setup: "Setup", max_steps: int | None) -> tuple[Prepared, Solution]:
    """The maximum, with as many nodes as it takes for twice as many to change nothing."""
    start = None
    while True:
        solution = estimation.maximum(prepared, setup, max_steps, start=start)
        random, theta = _random(prepared), np.asarray(solution.optimum.theta)
        structure = replace(
            prepared.problem.structure, random=replace(random, nodes=2 * random.nodes + 1)
        )
        finer = replace(prepared, problem=replace(prepared.problem, structure=structure))
        if abs(np.sum(np.array(_logliks(theta, finer.on_device))) - solution.loglik) < 1e-3:
            return prepared, solution
        if 2 * random.nodes > MAX_NODES:
            raise FitError(
                f"The standard deviation between groups of {prepared.spec.group!r} grows too large "
                'to integrate: each group seems to be all or none. Pass prior="weak".'
            )
        prepared, start = finer, theta if solution.optimum.converged else None


def group_sd(fit: "Fit", level: float) -> pd.DataFrame:
    place = fit.prepared.problem.part_slices[_random(fit.prepared).sds[0]].start
    estimate, se, *ends = fit.coefficient_table(level=level).iloc[place]
    if se > 0.25 and not fit.penalised:
        ends = limits(fit, place, se, critical_value(level))
    sd = np.exp(estimate)
    return estimate_table(
        [fit.prepared.spec.group], [sd], [sd * se if sd else np.nan], *np.exp(ends)[:, None]
    )


@float64
def group_effects(fit: "Fit", level: float) -> pd.DataFrame:
    prepared = fit.prepared
    _random(prepared)
    mean, sd = np.array(_effects(fit.solution.optimum.theta, prepared.on_device))
    labels = prepared.clusters.categories.rename(prepared.spec.group)
    return wald_table(labels, mean[: len(labels)], sd[: len(labels)], level)


def _random(prepared: Prepared) -> RandomEffects:
    if (random := prepared.problem.structure.random) is None:
        raise InputError("This model has no random intercept. Add '+ (1 | group)' to its formula.")
    return random
