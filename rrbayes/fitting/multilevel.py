"""What is particular to a fit with a random intercept."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.prepare import Prepared
from rrbayes.assembly.prior_layout import GROUP_SD
from rrbayes.errors import FitError, InputError
from rrbayes.fitting import estimation
from rrbayes.fitting.estimation import Solution
from rrbayes.fitting.profile import limits
from rrbayes.likelihood.factors import RandomEffects
from rrbayes.likelihood.quadrature import cluster_effects, cluster_logliks
from rrbayes.numerics.newton import Optimum
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.tables import critical_value, estimate_table, wald_table

if TYPE_CHECKING:
    from rrbayes.fitting.fit import Fit
    from rrbayes.solvers.em import Setup

MAX_NODES = 250
# With a smaller standard error than this, the log of the sd is as good as normal.
_NEARLY_NORMAL = 0.25
# Values of the sd whose log weight is this far below the greatest are left out of an average.
_NEGLIGIBLE = 4.0
_logliks, _effects = compiled(cluster_logliks), compiled(cluster_effects)


@float64
@job("Fitting", "steps")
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


@job("Profiling", "steps")
def group_sd(fit: "Fit", level: float) -> pd.DataFrame:
    place = fit.prepared.problem.part_slices[_random(fit.prepared).sds[0]].start
    estimate, se, *ends = fit.coefficient_table(level=level).iloc[place]
    if se > _NEARLY_NORMAL and not fit.penalised:
        ends = limits(fit, place, se, critical_value(level, fit.delta.groups_df))
    sd = np.exp(estimate)
    return estimate_table(
        [fit.prepared.spec.group], [sd], [sd * se if sd else np.nan], *np.exp(ends)[:, None]
    )


@float64
@job("Profiling", "steps")
def group_effects(fit: "Fit", level: float) -> pd.DataFrame:
    prepared = fit.prepared
    place = prepared.problem.part_slices[_random(prepared).sds[0]].start
    optimum, se = fit.solution.optimum, fit.coefficients["se"].iloc[place]
    points = [(0.0, optimum)] if se <= _NEARLY_NORMAL else _over_sds(fit, place)
    estimate = np.array(_effects(optimum.theta, prepared.on_device)[0])
    errors = [_squared_errors(prepared, own, estimate) for _, own in points]
    se = np.sqrt(special.softmax([weight for weight, _ in points]) @ np.array(errors))
    labels = prepared.clusters.categories.rename(prepared.spec.group)
    return wald_table(labels, estimate[: len(labels)], se[: len(labels)], level)


def _squared_errors(prepared: Prepared, optimum: Optimum, estimate: np.ndarray) -> np.ndarray:
    """Each intercept's mean squared distance from `estimate`, over the parameters' normal law."""
    mean, sd = np.array(_effects(optimum.theta, prepared.on_device))
    steps = (optimum.directions / np.sqrt(np.abs(optimum.curvatures) + 1e-300)).T[~optimum.flat]
    moved = (np.array(_effects(optimum.theta + 1e-4 * own, prepared.on_device)[0]) for own in steps)
    return sd**2 + (mean - estimate) ** 2 + sum(((own - mean) / 1e-4) ** 2 for own in moved)


def _over_sds(fit: "Fit", place: int) -> list[tuple[float, Optimum]]:
    """Log weights and maxima along the profile of the log sd, under the sd's default prior.

    An sd that is estimated at 0 would otherwise give every group an interval of no width.
    """
    theta, points = np.asarray(fit.solution.optimum.theta), []
    centre = max(theta[place], np.log(0.2))
    for side in (1, -1):
        start = theta
        for log_sd in centre + side * 0.4 * (np.arange(15) + 0.5):
            plane = estimation.holding(np.eye(len(theta))[[place]], np.array([log_sd]))
            own = estimation.maximum(
                fit.prepared, fit.setup, None, plane, start, restarts=0
            ).optimum
            prior = 0 if fit.penalised else log_sd - (np.exp(log_sd) / GROUP_SD) ** 2 / 2
            # Integrating the other parameters out, as REML does, undoes the sd's downward bias.
            others = np.delete(own.curvatures, np.argmax(np.abs(own.directions[place])))
            volume = -np.log(np.abs(others) + 1e-300).sum() / 2 if not own.flat.any() else 0
            points.append((float(own.value + prior + volume), own))
            if points[-1][0] < max(weight for weight, _ in points) - _NEGLIGIBLE:
                break
            start = np.asarray(own.theta)
    return points


def _random(prepared: Prepared) -> RandomEffects:
    if (random := prepared.problem.structure.random) is None:
        raise InputError("This model has no random intercept. Add '+ (1 | group)' to its formula.")
    return random
