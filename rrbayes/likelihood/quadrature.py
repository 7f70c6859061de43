"""The likelihood over its independent units: rows, or else the clusters of random intercepts.

A cluster's intercepts are integrated by adaptive Gauss-Hermite quadrature. Its rows count by their
weights relative to the cluster's own.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import Predictors
from rrbayes.likelihood.information import louis, row_scores
from rrbayes.likelihood.joint import log_joint, marginalise
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.numerics.arrays import Leaf, sum_of
from rrbayes.numerics.newton import Expansion


def expand_loglik(
    theta: Array, problem: Problem, complete: Array | bool = False, anchor: Array | None = None
) -> Expansion:
    """`louis`, or with clusters the same one level up: their nodes are one more hidden state."""
    if problem.cluster_weights is None:
        return louis(theta, problem, complete, anchor)
    predictors, weight = linear_predictors(theta, problem), problem.rows.weight
    at_anchor = predictors if anchor is None else linear_predictors(anchor, problem)
    values, posterior, nodes = _integrate(at_anchor, problem)
    # A cluster's score is a total over its rows, whose weights already hold the cluster's own.
    scale = _inverse(problem.cluster_weights)[:, None]

    def at_node(given: Problem, chance: Array) -> tuple[Expansion, Array, Array]:
        expected = given.with_rows(weight=weight * _of_rows(chance, problem))
        scores = _by_cluster((row_scores(predictors, given) * weight).T, problem)
        weighted = chance[:, None] * scores
        return louis(theta, expected, complete, anchor), (weighted * scale).T @ scores, weighted

    within, squares, scores = _sum_over_nodes(at_node, posterior, nodes, problem)
    missing = jnp.where(complete, 0, squares - (scores * scale).T @ scores)
    if anchor is not None:
        return within._replace(information=within.information - missing)
    return Expansion(values @ problem.cluster_weights, scores.sum(0), within.information - missing)


def respondent_scores(theta: Array, problem: Problem, least: float = 0.0) -> Array:
    """[parameters, rows]. Within a cluster, their weighted total is the cluster's score."""
    predictors = linear_predictors(theta, problem, least)
    if problem.cluster_weights is None:
        return row_scores(predictors, problem)

    def at_node(given: Problem, chance: Array) -> Array:
        return row_scores(predictors, given) * _of_rows(chance, problem)

    return _sum_over_nodes(at_node, *_integrate(predictors, problem)[1:], problem)


def clustered_loglik(theta: Array, problem: Problem) -> Array:
    return _integrate(linear_predictors(theta, problem), problem)[0] @ problem.cluster_weights  # pyright: ignore


def cluster_effects(theta: Array, problem: Problem) -> Array:
    """The posterior mean and standard deviation of each intercept, [2, terms, clusters]."""
    predictors = linear_predictors(theta, problem)
    _, posterior, nodes = _integrate(predictors, problem)
    mean = (posterior[:, None] * nodes).sum(0)
    sd = jnp.sqrt((posterior[:, None] * (nodes - mean) ** 2).sum(0))
    return jnp.stack([mean, sd]) * _sds(predictors, problem)


def _integrate(predictors: Predictors, problem: Problem) -> tuple[Array, Array, Array]:
    """Each cluster's log-likelihood, its posterior, and its nodes [nodes, terms, clusters]."""
    random = problem.structure.random
    assert random is not None
    points, weights = np.polynomial.hermite_e.hermegauss(random.nodes)
    grid = np.array(list(itertools.product(range(random.nodes), repeat=len(random.sds))))
    centres, spreads = _modes(jax.lax.stop_gradient(predictors), problem)
    nodes = jnp.concatenate(centres[:, None] + spreads[:, None] * points[grid, None])
    # Each mode has its own rule, and the normal laws of all of them share out the integrand.
    standard = (nodes - centres[:, None]) / spreads[:, None]
    log_laws = -(standard**2 / 2 + jnp.log(spreads[:, None])).sum(2)
    log_weights = np.tile(np.log(weights / weights.sum())[grid].sum(1), len(centres))[:, None]
    log_weights = log_weights - (nodes**2 / 2).sum(1) - jax.nn.logsumexp(log_laws, 0)
    given = jax.lax.map(lambda effect: _logliks(predictors, problem, effect), nodes)
    return *marginalise(given + log_weights), nodes


def _modes(predictors: Predictors, problem: Problem) -> tuple[Array, Array]:
    """The modes and widths of each cluster's standardised effects, [modes, terms, clusters].

    An outcome that is high throughout a cluster may be so by the intercept or by the trait. So one
    search starts from the mode that the cluster would have if all were in each of the states.
    """
    random, outcome = problem.structure.random, problem.structure.outcome
    assert random is not None
    ones = jnp.ones((len(random.sds), len(problem.cluster_weights)))  # pyright: ignore
    if outcome is None or outcome.part not in random.targets or len(predictors[outcome.part]) == 1:
        centre, curvature = _climb(predictors, problem, 0 * ones, ones)
        return centre[None], curvature[None] ** -0.5

    def from_state(own: Array) -> tuple[Array, Array]:
        alike = list(predictors)
        alike[outcome.part] = jnp.broadcast_to(own, predictors[outcome.part].shape)
        start, curvature = _climb(tuple(alike), problem, 0 * ones, ones)
        # Between modes the curvature vanishes. Twice EM's step is still safe there.
        return _climb(predictors, problem, start, jnp.maximum(curvature / 2, 1))

    centres, curvatures = jax.lax.map(from_state, predictors[outcome.part])
    return centres, curvatures**-0.5


def _climb(
    predictors: Predictors, problem: Problem, start: Array, least_curvature: Array
) -> tuple[Array, Array]:
    """A mode of each cluster's effects and the curvature there, by shrinking Newton steps."""
    # A long step on a link's scale could land where the likelihood is flat.
    on_link = np.array([[unit is None] for unit in problem.structure.random.units])  # pyright: ignore
    longest = jnp.where(on_link, 2 / jnp.maximum(_sds(predictors, problem), 1), 4)

    def derivatives(effect: Array, along: Leaf) -> Array:
        def slope(effect: Array) -> Array:
            return jax.jvp(lambda z: _logliks(predictors, problem, z), (effect,), (along,))[1]

        return jnp.stack(jax.jvp(slope, (effect,), (along,)))

    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        axes = np.eye(len(start))[..., None] * jnp.ones_like(start)
        first, second = jnp.stack([derivatives(state[0], axis) for axis in axes], axis=1)
        curvature, limit = jnp.maximum(1 - second, least_curvature), longest * 0.8**number
        return state[0] + jnp.clip((first - state[0]) / curvature, -limit, limit), curvature

    return jax.lax.fori_loop(0, 12, step, (start, least_curvature))


def _sum_over_nodes(
    function: Callable[[Problem, Array], Any], posterior: Array, nodes: Array, problem: Problem
) -> Any:
    """Add up `function` of the problem given each node, and of each cluster's chance of it."""

    def at_node(k: Array) -> Any:
        return function(problem.with_rows(effect=_of_rows(nodes[k], problem)), posterior[k])

    return sum_of(at_node, len(nodes))


def _logliks(predictors: Predictors, problem: Problem, effect: Array) -> Array:
    given = problem.with_rows(effect=_of_rows(effect, problem))
    logliks = marginalise(log_joint(predictors, given))[0] * problem.rows.weight
    return _by_cluster(logliks, problem) * _inverse(problem.cluster_weights)


def _of_rows(values: Array, problem: Problem) -> Array:
    return values[..., problem.rows.cluster[0]]  # pyright: ignore


def _by_cluster(values: Array, problem: Problem) -> Array:
    return jax.ops.segment_sum(values, problem.rows.cluster[0], len(problem.cluster_weights))  # pyright: ignore


def _inverse(weights: Leaf) -> Array:
    return (weights > 0) / jnp.where(weights > 0, weights, 1)


def _sds(predictors: Predictors, problem: Problem) -> Array:
    return jnp.diagonal(problem.structure.random.root(predictors)[..., 0])[:, None]  # pyright: ignore
