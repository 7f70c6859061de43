"""What is particular to a fit with random intercepts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.prepared import Prepared
from rrbayes.assembly.prior_layout import GROUP_SD, Layout
from rrbayes.errors import FitError, InputError
from rrbayes.fitting.estimate import Maximum, estimate
from rrbayes.fitting.profile import profile_limits
from rrbayes.fitting.search import Solution, accelerated_search, holding
from rrbayes.likelihood.default_prior import log_sd_density
from rrbayes.likelihood.quadrature import cluster_effects, clustered_loglik
from rrbayes.likelihood.random_effects import RandomEffects
from rrbayes.numerics.newton import Optimum
from rrbayes.quantities.covariance import BetweenGroups
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.student import Student
from rrbayes.tables import critical_value, estimate_table

MAX_NODES = 1000
# With a smaller standard error than this, the log of the sd is as good as normal.
_NEARLY_NORMAL = 0.25
# Values of the sd whose log weight is this far below the greatest are left out of an average.
_NEGLIGIBLE = 4.0
_loglik, _effects = compiled(clustered_loglik), compiled(cluster_effects)


@job("Fitting", "steps")
def with_enough_nodes(prepared: Prepared, search: Callable[..., Solution]) -> Maximum:
    """`estimate`, with as many nodes as it takes for twice as many to change nothing."""
    start = None
    while True:
        solution, structure = search(prepared, start=start), prepared.problem.structure
        random = replace(_random(prepared), nodes=2 * _random(prepared).nodes + 1)
        problem = replace(prepared.problem, structure=replace(structure, random=random))
        finer = replace(prepared, problem=problem)
        if abs(finer.run(_loglik, solution.optimum.theta) - solution.loglik) < 1e-3:
            return estimate(prepared, lambda _, found=solution: found)
        if random.nodes > 255 or random.nodes ** len(random.sds) > MAX_NODES:
            raise FitError(
                f"The standard deviation between groups of {prepared.spec.group!r} grows too large "
                'to integrate: each group seems to be all or none. Pass prior="weak".'
            )
        prepared, start = finer, solution.optimum.theta if solution.optimum.converged else None


@job("Profiling", "steps")
def group_sd(found: Maximum, level: float) -> pd.DataFrame:
    table, errors, rows = found.coefficient_table(level), found.delta.errors, []
    for place in _log_sds(found.prepared):
        log_sd, se, *ends = table.iloc[place]
        if se > _NEARLY_NORMAL and not found.is_penalised:
            if isinstance(errors, BetweenGroups):
                z = errors.of_share(1).critical_value(level)
            else:
                # A weighted profile is stretched by the design effect (Rao and Scott).
                units, unweighted = found.prepared.units, found.optimum.covariance[place, place]
                effect = se**2 / unweighted if np.isfinite(se) else 0
                z = critical_value(level, units.df) * max(effect, 1 / units.efficiency) ** 0.5
            ends = profile_limits(found, place, se, z)
        rows.append([sd := np.exp(log_sd), sd * se if sd else np.nan, *np.exp(ends)])
    return estimate_table(
        [each.name for each in found.prepared.spec.random_columns], *np.transpose(rows)
    )


@job("Profiling", "steps")
def group_effects(found: Maximum, level: float) -> pd.DataFrame:
    prepared, table, tables = found.prepared, found.coefficient_table(), {}
    for term, place in enumerate(_log_sds(prepared)):
        name, group, *_ = prepared.spec.random_columns[term]
        labels, is_sure = (
            prepared.groups(group).categories,
            table["se"].iloc[place] <= _NEARLY_NORMAL,
        )
        weights, optima = zip(
            *([(0.0, found.optimum)] if is_sure else _over_sds(found, term)), strict=True
        )
        best = prepared.run(_effects, found.optimum.theta)[0, term]
        errors = [_squared_errors(prepared, optimum, term, best) for optimum in optima]
        best, se = best[: len(labels)], np.sqrt(special.softmax(weights) @ errors)[: len(labels)]
        tables[name] = Student(np.inf).table(labels.rename(group), best, se, level)
    return pd.concat(tables, names=["term", "group"]) if len(tables) > 1 else tables.popitem()[1]


def _squared_errors(
    prepared: Prepared, optimum: Optimum, term: int, best: np.ndarray
) -> np.ndarray:
    """Each intercept's mean squared distance from `best`, over the parameters' normal law."""
    mean, sd = prepared.run(_effects, optimum.theta)[:, term]
    moved = (
        prepared.run(_effects, optimum.theta + 1e-4 * step)[0, term] for step in optimum.root.T
    )
    return sd**2 + (mean - best) ** 2 + sum(((each - mean) / 1e-4) ** 2 for each in moved)


def _over_sds(found: Maximum, term: int) -> list[tuple[float, Optimum]]:
    """Log weights and maxima along the profile of a log sd, under the sd's default prior.

    An sd that is estimated at 0 would otherwise give every group an interval of no width.
    """
    theta, place, points = found.optimum.theta, _log_sds(found.prepared)[term], []
    unit = 1 / Layout(found.prepared).loadings[term]
    centre = max(theta[place], np.log(0.2 * unit))
    for side in (1, -1):
        start = theta
        for log_sd in centre + side * 0.4 * (np.arange(15) + 0.5):
            plane = holding(np.eye(len(theta))[[place]], np.array([log_sd]))
            held = accelerated_search(found.prepared, None, plane, start, restarts=0).optimum
            prior = 0 if found.is_penalised else log_sd_density(log_sd, GROUP_SD * unit)
            # Integrating the other parameters out, as REML does, undoes the sd's downward bias.
            others = np.delete(held.curvatures, np.argmax(np.abs(held.directions[place])))
            volume = -np.log(np.abs(others) + 1e-300).sum() / 2 if not held.flat.any() else 0
            points.append((float(held.value + prior + volume), held))
            if points[-1][0] < max(weight for weight, _ in points) - _NEGLIGIBLE:
                break
            start = held.theta
    return points


def _log_sds(prepared: Prepared) -> np.ndarray:
    return np.flatnonzero(prepared.problem.in_parts(_random(prepared).sds))


def _random(prepared: Prepared) -> RandomEffects:
    if (random := prepared.problem.structure.random) is None:
        raise InputError("This model has no random intercept. Add '+ (1 | group)' to its formula.")
    return random
