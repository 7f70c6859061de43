"""The law of log C on an even grid: the one form of the noise that the masking kernels read."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rrbayes.running.programs import compiled

GRID = 4096
NODES = 128


class NoiseTable(NamedTuple):
    """Mass `weights[g]` spread evenly over one step, centred on `start + g * step`."""

    start: Array
    step: Array
    weights: Array

    def points(self) -> Array:
        return self.start + self.step * jnp.arange(GRID)

    def mean(self) -> Array:
        return self.weights @ self.points()

    def cdf(self, log_c: Array) -> Array:
        index, offset = self._locate(log_c)
        return self._below()[index] + self.weights[index] * jnp.clip(offset, 0, 1)

    def integrated_cdf(self, log_c: Array) -> Array:
        """The integral of `cdf` up to `log_c`."""
        index, offset = self._locate(log_c)
        below, inside = self._below(), jnp.clip(offset, 0, 1)
        areas = below + self.weights / 2
        partial = inside * (below[index] + self.weights[index] * inside / 2)
        return self.step * (
            (jnp.cumsum(areas) - areas)[index] + partial + jnp.maximum(offset - 1, 0)
        )

    def quantile(self, probability: Array) -> Array:
        index = jnp.searchsorted(jnp.cumsum(self.weights), probability)
        return self.start + self.step * jnp.minimum(index, GRID - 1)

    def nodes(self) -> Array:
        """Equally likely values of log C."""
        return self.quantile((jnp.arange(NODES) + 0.5) / NODES)

    def _below(self) -> Array:
        return jnp.cumsum(self.weights) - self.weights

    def _locate(self, log_c: Array) -> tuple[Array, Array]:
        position = (log_c - self.start) / self.step + 0.5
        index = jnp.clip(jnp.floor(position), 0, GRID - 1)
        return index.astype(int), position - index


@compiled
def tabulate(values: Array, weights: Array) -> NoiseTable:
    """Share each weight between its two nearest grid points, which keeps the mean of log C."""
    logs, matters = jnp.log(jnp.maximum(values, 1e-12 * (weights @ values))), weights > 1e-14
    start = jnp.min(logs, where=matters, initial=jnp.inf)
    step = jnp.maximum(jnp.max(logs, where=matters, initial=-jnp.inf) - start, 1e-9) / (GRID - 1)
    position = jnp.clip((logs - start) / step, 0, GRID - 1)
    index = jnp.minimum(position.astype(int), GRID - 2)
    upper = weights * (position - index)
    table = jnp.zeros(GRID).at[index].add(weights - upper).at[index + 1].add(upper)
    return NoiseTable(start, step, table / table.sum())
