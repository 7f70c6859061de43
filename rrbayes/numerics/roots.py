"""The parameters at which some quantities take given values."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_MAX_STEPS, _LONGEST_STEP = 100, 3.0


class Root(NamedTuple):
    point: Array
    jacobian: Array
    last_step: Array  # relative to the point


def find_root(
    gap: Callable[[Array], Array], start: Array, tolerance: float, on_link: Array | bool = True
) -> Root:
    """Gauss-Newton, with short steps in the parameters that are `on_link` scales."""

    def advance(state: tuple[Root, Array]) -> tuple[Root, Array]:
        point = state[0].point
        miss, slope = jax.linearize(gap, point)
        jacobian = jax.vmap(slope, out_axes=1)(jnp.eye(len(point)))
        normal = jacobian.T @ jacobian
        step = jnp.linalg.solve(normal + 1e-13 * jnp.diag(jnp.diag(normal)), -miss @ jacobian)
        step /= jnp.maximum(jnp.abs(step * on_link).max() / _LONGEST_STEP, 1)
        moved = (jnp.abs(step) / (1 + jnp.abs(point))).max()
        return Root(point + jnp.nan_to_num(step), jacobian, moved), state[1] + 1

    first = Root(start, jnp.zeros((*jax.eval_shape(gap, start).shape, len(start))), jnp.ones(()))
    return jax.lax.while_loop(
        lambda state: (state[0].last_step > tolerance) & (state[1] < _MAX_STEPS),
        advance,
        (first, jnp.zeros((), int)),
    )[0]
