"""A random intercept, by adaptive Gauss-Hermite quadrature over the same row likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.information import louis, row_scores
from rrbayes.likelihood.joint import Problem, linear_predictors, log_joint, marginalise
from rrbayes.numerics.newton import Expansion


def cluster_logliks(theta: Array, problem: Problem) -> Array:
    """The log-likelihood of each cluster, and 0 for padding."""
    return _integrate(theta, problem)[0]


def cluster_effects(theta: Array, problem: Problem) -> tuple[Array, Array]:
    """The posterior mean and standard deviation of each cluster's intercept."""
    _, posterior, nodes = _integrate(theta, problem)
    mean, sd = (posterior * nodes).sum(0), _sd(theta, problem)
    return sd * mean, sd * jnp.sqrt((posterior * (nodes - mean) ** 2).sum(0))


def clustered_louis(theta: Array, problem: Problem, complete: Array | bool = False) -> Expansion:
    """`louis` one level up: a cluster's node is one more hidden state."""
    values, posterior, nodes = _integrate(theta, problem)
    rows, predictors = problem.rows, linear_predictors(theta, problem)

    def add_node(
        totals: tuple[Array, ...], node: tuple[Array, Array]
    ) -> tuple[tuple[Array, ...], None]:
        chance, effect = node
        given = problem.with_rows(effect=effect[rows.cluster])
        within = louis(
            theta, given.with_rows(weight=rows.weight * chance[rows.cluster][0]), complete
        )
        scores = _by_cluster((row_scores(predictors, given) * rows.weight).T, problem)
        weighted = chance[:, None] * scores
        return jax.tree.map(
            jnp.add, totals, (within.information, weighted.T @ scores, weighted)
        ), None

    square = jnp.zeros((len(theta), len(theta)))
    zero = (square, square, jnp.zeros((len(values), len(theta))))
    (within, squares, scores), _ = jax.lax.scan(add_node, zero, (posterior, nodes))
    missing = jnp.where(complete, 0, squares - scores.T @ scores)
    return Expansion(values.sum(), scores.sum(0), within - missing)


def _integrate(theta: Array, problem: Problem) -> tuple[Array, Array, Array]:
    """Each cluster's log-likelihood, its posterior over nodes, and the nodes [nodes, clusters]."""
    assert problem.structure.random is not None
    points, weights = np.polynomial.hermite_e.hermegauss(problem.structure.random.nodes)
    centre, spread = _modes(jax.lax.stop_gradient(theta), problem)
    nodes = centre + spread * points[:, None]
    log_weights = (np.log(weights / weights.sum()) + points**2 / 2)[:, None] - nodes**2 / 2
    given = jax.lax.map(lambda effect: _given(theta, problem, effect), nodes)
    return *marginalise(given + log_weights + jnp.log(spread)), nodes


def _modes(theta: Array, problem: Problem) -> tuple[Array, Array]:
    """The mode and width of each cluster's standardised effect, by shrinking Newton steps."""
    assert problem.cluster_sizes is not None
    ones = jnp.ones_like(problem.cluster_sizes)
    longest = 2 / jnp.maximum(_sd(theta, problem), 1)

    def slope(effect: Array) -> Array:
        return jax.jvp(lambda z: _given(theta, problem, z), (effect,), (ones,))[1]

    def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = jax.jvp(slope, (state[0],), (ones,))
        curvature, limit = 1 + jnp.maximum(-second, 0), longest * 0.8**number
        return state[0] + jnp.clip((first - state[0]) / curvature, -limit, limit), curvature**-0.5

    return jax.lax.fori_loop(0, 12, step, (0 * ones, ones))


def _given(theta: Array, problem: Problem, effect: Array) -> Array:
    shifted = problem.with_rows(effect=effect[problem.rows.cluster])
    logliks = marginalise(log_joint(linear_predictors(theta, problem), shifted))[0]
    return _by_cluster(logliks * problem.rows.weight, problem)


def _by_cluster(values: Array, problem: Problem) -> Array:
    assert problem.rows.cluster is not None
    assert problem.cluster_sizes is not None
    return jax.ops.segment_sum(values, problem.rows.cluster[0], len(problem.cluster_sizes))


def _sd(theta: Array, problem: Problem) -> Array:
    assert problem.structure.random is not None
    return jnp.exp(linear_predictors(theta, problem)[problem.structure.random.sds[0]][0, 0, 0])
