"""Adaptive importance sampling with a fixed amount of work, so that it can run under `vmap`.

Each stage moves the proposal to the moments found so far. All stages' points are then weighed
against the average of all the proposals (Cornuet et al. 2012), so that none is wasted.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import qmc

from rrbayes.quantities.intervals import Estimates
from rrbayes.samplers.proposal import radial, standard_points


class Weighted(NamedTuple):
    values: Array  # [quantities, points]
    weights: Array

    @property
    def effective_size(self) -> Array:
        return 1 / (self.weights @ self.weights)

    def estimates(self, level: Array | float) -> Estimates:
        """Means, standard deviations and equal-tailed limits."""
        values, weights = jnp.where(self.weights > 0, self.values, 0), self.weights
        mean = (values * weights).sum(1)
        sd = jnp.sqrt((jnp.square(values - mean[:, None]) * weights).sum(1))
        tail = (1 - level) / 2
        chances = jnp.array([tail, 1 - tail])[:, None]

        # Bisection inside Chebyshev's bounds is several times faster than sorting.
        def halve(step: Array, middle: Array) -> Array:
            below = jnp.where(values <= middle[..., None], weights, 0).sum(2)
            return middle + jnp.where(below < chances, 1, -1) * sd / jnp.sqrt(tail) / 2.0**step

        limits = jax.lax.fori_loop(1, 13, halve, jnp.stack([mean, mean]))
        return Estimates(mean, sd, *jnp.clip(limits, values.min(1), values.max(1)))


@cache
def even_points(stages: int, count: int, size: int) -> np.ndarray:
    """Quasi-random draws of the standard proposal, [stages, count, size]."""
    sobol = qmc.Sobol(size + 1, rng=np.random.default_rng(0))
    if size > 1:
        return standard_points(sobol.random(stages * count)).reshape(stages, count, size)
    # On a line, evenly spaced quantiles are more even still.
    ordered = np.sort(standard_points(sobol.random(128 * stages * count)).ravel())
    return ordered[64::128].reshape(count, stages).T[..., None]


def importance_sample(
    evaluate: Callable[[Array, Array], tuple[Array, Array]],
    centre: Array,
    root: Array,
    standard: Array,
    key: Array,
) -> Weighted:
    """Weighted draws of the quantities, from a first proposal and `even_points`.

    `evaluate(number, point)` gives the log-density and the quantities at the numbered point.
    """
    stages, count, size = standard.shape
    # A random turn keeps the points' small errors from being the same in every replicate.
    standard = standard @ jax.random.orthogonal(key, size)
    numbers = jnp.arange(stages * count).reshape(stages, count)

    def proposal(points: Array, shift: Array, stretch: Array) -> Array:
        inverse = jax.scipy.linalg.solve_triangular(stretch, jnp.eye(size), lower=True)
        squares = jnp.square(inverse @ (points - shift[:, None])).sum(0)
        return radial(squares, size) / jnp.diag(stretch).prod()

    # Points are kept in the first proposal's whitened coordinates, [size, points].
    def advance(state: tuple[Array, ...], stage: Array) -> tuple[tuple[Array, ...], Array]:
        points, logs, _, shifts, stretches = state
        own = shifts[stage] + standard[stage] @ stretches[stage].T
        found, values = jax.lax.map(
            lambda at: evaluate(*at), (numbers[stage], centre + own @ root.T)
        )
        points = jax.lax.dynamic_update_slice_in_dim(points, own.T, stage * count, 1)
        logs = logs.at[stage].set(jnp.where(jnp.isfinite(found), found, -jnp.inf))
        proposals = jax.vmap(proposal, (None, 0, 0))(points, shifts, stretches)
        used = (jnp.arange(stages) <= stage).astype(float)
        weights = jnp.exp(logs - logs.max()).ravel() / (used @ proposals + 1e-300)
        weights /= weights.sum()
        # Means and limits depend on the tails, so the next proposal leans toward them.
        tilted = weights * jnp.sqrt(1 + jnp.square(points).sum(0)) ** (stage % 3 + 1)
        tilted /= tilted.sum()
        mean = points @ tilted
        offsets = points - mean[:, None]
        trust = size * tilted @ tilted  # few effective points leave the old shape some say
        spread = (offsets * tilted) @ offsets.T + trust * stretches[stage] @ stretches[stage].T
        following = (
            shifts.at[stage + 1].set(mean),
            stretches.at[stage + 1].set(jnp.linalg.cholesky(spread)),
        )
        return (points, logs, weights, *following), values

    first = (
        jnp.zeros((size, stages * count)),
        jnp.full((stages, count), -jnp.inf),
        jnp.zeros(stages * count),
        jnp.zeros((stages, size)),
        jnp.tile(jnp.eye(size), (stages, 1, 1)),
    )
    last, values = jax.lax.scan(advance, first, jnp.arange(stages))
    return Weighted(values.reshape(stages * count, -1).T, last[2])
