"""The normal law nearest to a posterior, found with Optax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from rrbayes.running.interruption import Pace
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.samplers.proposal import Mixture, times

_STEPS = 400


def fit_normals(log_density: Partial, mixture: Mixture, rng: np.random.Generator) -> Mixture:
    """Each component moved to the maximum of the evidence lower bound, from where it lies."""
    centres, covariances = [], []
    for k in range(mixture.count):
        noise = rng.standard_normal((_STEPS, mixture.size))
        at = log_density, mixture.centres[k], mixture.roots[k], noise
        state, done, pace = _begin(*at[1:3]), 0, Pace(2)
        with job("Approximating", "steps", _STEPS) as climbed:
            while done < _STEPS:
                steps = min(pace.steps, _STEPS - done)
                state, law = _climb(*at, state, done, done := done + steps)
                pace.took(steps)
                climbed.advance(steps)
        centre, root = map(np.array, law)  # pyright: ignore[reportPossiblyUnboundVariable]
        centres.append(centre)
        covariances.append(times(root, root))
    return Mixture.of(mixture.weights[: mixture.count], centres, covariances)


def _optimiser() -> Any:
    rate = optax.cosine_decay_schedule(0.05, _STEPS)
    return optax.chain(optax.zero_nans(), optax.clip(10.0), optax.adam(rate))


@compiled
def _begin(centre: Array, root: Array) -> Any:
    start = jnp.zeros_like(centre), jnp.zeros_like(root)
    return start, _optimiser().init(start)


@compiled
def _climb(
    log_density: Partial,
    centre: Array,
    root: Array,
    noise: Array,
    state: Any,
    first: int,
    stop: int,
) -> tuple[Any, tuple[Array, Array]]:
    """Adam on a shift and a stretch of the whitened coordinates, where one rate suits all."""
    size = len(centre)

    def stretch(free: Array) -> Array:
        if root.ndim == 1:
            return root * jnp.exp(free)
        return root @ (jnp.tril(free, -1) / np.sqrt(size) + jnp.diag(jnp.exp(jnp.diag(free))))

    def loss(parameters: Any, normal: Array) -> Array:
        shift, free = parameters
        middle, offset = centre + times(root, shift), times(stretch(free), normal)
        # A mirrored pair cancels the noise of the linear term.
        expected = jax.vmap(log_density)(jnp.stack([middle + offset, middle - offset])).mean()
        return -expected - (free.sum() if root.ndim == 1 else jnp.trace(free))

    def step(number: Array, state: Any) -> Any:
        parameters, memory = state
        updates, memory = _optimiser().update(jax.grad(loss)(parameters, noise[number]), memory)
        return optax.apply_updates(parameters, updates), memory

    state = jax.lax.fori_loop(first, stop, step, state)
    shift, free = state[0]
    return state, (centre + times(root, shift), stretch(free))
