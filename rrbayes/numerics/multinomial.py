"""A multinomial draw that is fast in a batch."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln


def cell_counts(key: Array, n: Array, chances: Array) -> Array:
    """A multinomial draw, as one binomial per cell from those not yet placed."""
    onward = jnp.cumsum(chances[::-1])[::-1]
    shares = jnp.clip(chances / jnp.maximum(onward, 1e-300), 0, 1)

    def place(left: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        count = _binomial(cell[0], left, cell[1])
        return left - count, count

    uniforms = jax.random.uniform(key, chances.shape)
    return jax.lax.scan(place, jnp.asarray(n, float), (uniforms, shares))[1]


def _binomial(uniform: Array, n: Array, chance: Array) -> Array:
    """Inversion outward from the mode. In a batch it is far faster than JAX's rejection sampler."""
    p = jnp.maximum(jnp.minimum(chance, 1 - chance), 1e-300)
    odds, mode = p / (1 - p), jnp.floor((n + 1) * p)
    ways = gammaln(n + 1) - gammaln(mode + 1) - gammaln(n - mode + 1)
    peak = jnp.exp(ways + mode * jnp.log(odds) + n * jnp.log1p(-p))

    def widen(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, above, below, step, count = state
        for _ in range(4):
            step += 1
            above *= jnp.maximum(n - mode - step + 1, 0) / (mode + step) * odds
            below *= jnp.maximum(mode - step + 1, 0) / (n - mode + step) / odds
            found = jnp.where(rest < above, mode + step, mode - step)
            count = jnp.where((rest >= 0) & (rest < above + below), found, count)
            rest -= above + below
        return rest, above, below, step, count

    def unplaced(state: tuple[Array, ...]) -> Array:
        rest, above, below, _, _ = state
        return (rest >= 0) & (above + below > 1e-18)

    first = (uniform - peak, peak, peak, jnp.zeros_like(mode), mode)
    count = jax.lax.while_loop(unplaced, widen, first)[-1]
    return jnp.where(chance > 0.5, n - count, count)
