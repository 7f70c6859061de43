"""Natural-scale quantities at each draw: of the population, and of single rows."""

from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.likelihood.chunks import in_pieces
from rrbayes.likelihood.joint import row_logliks
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.quantities.estimands import Estimand, evaluate
from rrbayes.quantities.prediction import request, shares_by_row
from rrbayes.running.precision import float64
from rrbayes.samplers.diagnostics import leave_one_out
from rrbayes.samplers.draws import describe, map_draws
from rrbayes.samplers.reweighting import WINDOWS, bootstrap_weights, pool_size

_ROWS = 256


def _averaged(
    estimand: Estimand,
    problem: Problem,
    seen: Array | None,
    groups: Array,
    pool: Array | None,
    theta: Array,
    noise: tuple[Array, Array],
) -> Array:
    (number, new_effects), (weight, cluster) = noise, (problem.rows.weight, problem.rows.cluster)
    if pool is not None and cluster is None:
        weight = bootstrap_weights(weight, pool, number)
    elif pool is not None:  # the rows of a cluster of the first random term move together
        weight *= bootstrap_weights(jnp.ones_like(weight), pool, number)[cluster[0]]  # pyright: ignore
    if seen is not None:
        effects = jnp.append(theta[problem.size :], new_effects)
        problem = problem.with_rows(effect=effects[seen] * (seen >= 0))
    return evaluate(theta, problem.with_rows(weight=weight), estimand, len(groups))


@float64
def over_population(
    prepared: Prepared, theta: np.ndarray, seed: int, estimand: Estimand, people: Population
) -> np.ndarray:
    """The estimand at each draw, [draws, groups and then quantities].

    Respondents are a sample, so each draw weighs them anew, alike for every estimand. A group
    without respondents gets a new random effect in each draw.
    """
    problem, pool, rng = people.problem, None, np.random.default_rng([seed, 1])
    if people.groups is None and not prepared.spec.covariates and not prepared.padding.parts:
        problem = problem.as_one_row()
    problem = prepared.padding.problem(problem)
    if people.is_sample:
        pool = rng.standard_normal(pool_size(len(problem.rows.weight)))
    if (seen := problem.rows.seen) is not None and (seen >= 0).all():
        problem = problem.with_rows(seen=None)  # nothing is left to average over

    def noise(count: int) -> Any:
        return rng.integers(0, WINDOWS, count), rng.standard_normal((count, people.new_effects))

    kernel = Partial(_averaged, estimand, problem, seen, np.zeros(people.capacity), pool)
    found = map_draws(kernel, prepared.padding.widen(theta), noise=noise)
    return found[:, : people.count].reshape(len(theta), -1)


def _by_rows(
    prepared: Prepared,
    kernel: Callable[..., Array],
    problem: Problem,
    theta: np.ndarray,
    *rest: Any,
) -> Iterator[np.ndarray]:
    """`kernel(*rest, problem, theta)` at all draws, [draws, ..., rows], in chunks of rows."""
    theta = prepared.padding.widen(theta)
    for piece in in_pieces(problem, _ROWS):
        function = Partial(kernel, *rest, prepared.padding.problem(piece, _ROWS))
        yield map_draws(function, theta, _ROWS)[..., : piece.used]


def _logliks(problem: Problem, theta: Array) -> Array:
    return row_logliks(theta, problem)


def _link(problem: Problem, theta: Array) -> Array:
    return linear_predictors(theta, problem)[0][0]


def _row_shares(members: Array, given: Array, problem: Problem, theta: Array) -> Array:
    return shares_by_row(linear_predictors(theta, problem), problem, members, given)


@float64
def pointwise_logliks(
    prepared: Prepared, theta: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """`reduce` of the log-likelihoods [draws, rows] of one respondent in each row of the data."""
    found = np.hstack(
        [reduce(own) for own in _by_rows(prepared, _logliks, prepared.problem, theta)]
    )
    return prepared.per_respondent(found)


def loo(prepared: Prepared, theta: np.ndarray) -> pd.DataFrame:
    found = pointwise_logliks(
        prepared, theta, lambda own: leave_one_out(np.ascontiguousarray(own.T))
    )
    table = dict(zip(["elpd", "p_loo", "pareto_k"], found, strict=True))
    respondents = prepared.respondents
    return pd.DataFrame({**table, "count": respondents.counts.astype(int)}, respondents.index)


@float64
def predictions(
    prepared: Prepared, theta: np.ndarray, data: Any, scale: str, level: float
) -> pd.DataFrame:
    asked = request(prepared, data, scale)
    kernel, marks = (_link, ()) if scale == "link" else (_row_shares, (asked.members, asked.given))
    chunks = [
        describe(own, level) for own in _by_rows(prepared, kernel, asked.problem, theta, *marks)
    ]
    return asked.table(np.concatenate(chunks, axis=-1).mT)
