"""Natural-scale quantities at each draw: of the population, and of single rows."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.populations import Population, population
from rrbayes.assembly.prepare import Prepared
from rrbayes.assembly.specification import Events
from rrbayes.likelihood.joint import Problem, linear_predictors, row_logliks
from rrbayes.likelihood.padding import in_pieces
from rrbayes.quantities import estimands
from rrbayes.quantities.catalogue import outcome_layout
from rrbayes.quantities.estimands import Estimand
from rrbayes.quantities.prediction import request, shares_by_row
from rrbayes.running.precision import float64
from rrbayes.samplers.diagnostics import leave_one_out
from rrbayes.samplers.draws import describe, map_draws
from rrbayes.samplers.reweighting import WINDOWS, bootstrap_weights, pool_size
from rrbayes.simulation.replicates import take_rows

_ROWS = 256


def reweighted(weight: Array, cluster: Array | None, pool: Array, number: Array) -> Array:
    """One draw's weights. The rows of a cluster of the first random term move together."""
    if cluster is None:
        return bootstrap_weights(weight, pool, number)
    return weight * bootstrap_weights(jax.numpy.ones_like(weight), pool, number)[cluster[0]]


def _averaged(
    make: Partial,
    problem: Problem,
    seen: Array | None,
    groups: Array,
    pool: Array | None,
    theta: Array,
    noise: tuple[Array, Array],
) -> Array:
    """The estimand `make(problem)` in each group, [groups, quantities]."""
    (number, new_effects), estimand, weight = noise, make(problem), problem.rows.weight
    weight = weight if pool is None else reweighted(weight, problem.rows.cluster, pool, number)
    if seen is not None:
        effects = jax.numpy.append(theta[problem.part_slices[-1].stop :], new_effects)
        problem = problem.with_rows(effect=effects[seen] * (seen >= 0))
    features = estimand.features(linear_predictors(theta, problem), problem)
    if (group := problem.rows.group) is None:
        return estimand.finish(features @ weight / weight.sum())[None]
    totals = jax.ops.segment_sum((features * weight).T, group, len(groups))
    sizes = jax.ops.segment_sum(weight, group, len(groups))
    return jax.vmap(estimand.finish)(totals / sizes[:, None])


def _shares(members: Array, given: Array, _: Problem) -> Estimand:
    return estimands.shares(members, given)


@float64
def over_population(
    make: Partial, prepared: Prepared, people: Population, theta: np.ndarray, seed: int
) -> np.ndarray:
    """The estimand `make(problem)` at each draw, [draws, groups and then quantities].

    Respondents are a sample, so each draw weighs them anew, alike for every estimand. A group
    without respondents gets a new random effect in each draw.
    """
    problem, pool, rng = people.problem, None, np.random.default_rng([seed, 1])
    if people.own and people.groups is None and not prepared.spec.covariates:
        problem = take_rows(problem, np.zeros(1, int), np.ones(1))
    elif people.own:
        pool = rng.standard_normal(pool_size(len(problem.rows.weight)))
    if (seen := problem.rows.seen) is not None and (seen >= 0).all():
        problem = problem.with_rows(seen=None)  # nothing is left to average over

    def noise(count: int) -> Any:
        return rng.integers(0, WINDOWS, count), rng.standard_normal((count, people.new_effects))

    kernel = Partial(_averaged, make, problem, seen, np.zeros(people.count), pool)
    found = map_draws(kernel, theta, noise=noise)
    return found.reshape(len(theta), -1)


def shares(
    prepared: Prepared, events: Events, people: Population, theta: np.ndarray, seed: int
) -> pd.DataFrame:
    make = Partial(_shares, events.members, events.given)
    found = over_population(make, prepared, people, theta, seed)
    return pd.DataFrame(found, columns=people.index(events.names))


def by_state(prepared: Prepared, theta: np.ndarray, seed: int) -> pd.DataFrame:
    (names, places), states = outcome_layout(prepared), prepared.spec.states
    make = Partial(estimands.outcome_by_state, states.members * states.given)
    found = over_population(make, prepared, population(prepared, None, None, None), theta, seed)
    without_shares = found.reshape(len(theta), len(states.names), -1)[..., 1:]
    return pd.DataFrame(without_shares.reshape(len(theta), -1)[:, places], columns=pd.Index(names))


def _by_rows(
    kernel: Callable[..., Array], problem: Problem, theta: np.ndarray, *arguments: Any
) -> Iterator[np.ndarray]:
    """`kernel(*arguments, problem, theta)` at all draws, [draws, ..., rows], in chunks of rows."""
    for piece in in_pieces(problem, _ROWS):
        yield map_draws(Partial(kernel, *arguments, piece), theta, _ROWS)[..., : piece.used]


def _logliks(problem: Problem, theta: Array) -> Array:
    return row_logliks(theta, problem)


def _link(problem: Problem, theta: Array) -> Array:
    return linear_predictors(theta, problem)[0][0]


def _row_shares(members: Array, given: Array, problem: Problem, theta: Array) -> Array:
    return shares_by_row(linear_predictors(theta, problem), problem, members, given)


@float64
def pointwise(
    prepared: Prepared, theta: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """`reduce` of the log-likelihoods [draws, rows] of one respondent in each row of the data."""
    found = np.hstack([reduce(own) for own in _by_rows(_logliks, prepared.problem, theta)])
    return found if prepared.cell is None else found[:, prepared.cell]


def loo(prepared: Prepared, theta: np.ndarray) -> pd.DataFrame:
    found = pointwise(prepared, theta, lambda own: leave_one_out(np.ascontiguousarray(own.T)))
    table = dict(zip(["elpd", "p_loo", "pareto_k"], found, strict=True))
    respondents = prepared.respondents
    return pd.DataFrame({**table, "count": respondents.counts.astype(int)}, respondents.index)


@float64
def predict(
    prepared: Prepared, theta: np.ndarray, data: Any, scale: str, level: float
) -> pd.DataFrame:
    asked = request(prepared, data, scale)
    kernel, marks = (_link, ()) if scale == "link" else (_row_shares, (asked.members, asked.given))
    chunks = [describe(own, level) for own in _by_rows(kernel, asked.problem, theta, *marks)]
    return asked.table(np.concatenate(chunks, axis=-1).mT)
