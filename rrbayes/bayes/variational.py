"""The normal law nearest to a posterior, found with Optax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from rrbayes.bayes.mixture import Mixture, times

_STEPS = 400


def fit_normals(log_density: Partial, mixture: Mixture, rng: np.random.Generator) -> Mixture:
    """Each component moved to the maximum of the evidence lower bound, from where it lies."""
    centres, covariances = [], []
    for k in range(mixture.count):
        noise = rng.standard_normal((_STEPS, mixture.size))
        centre, root = map(
            np.array, _climb(log_density, mixture.centres[k], mixture.roots[k], noise)
        )
        centres.append(centre)
        covariances.append(times(root, root))
    return Mixture.of(mixture.weights[: mixture.count], centres, covariances)


@jax.jit
def _climb(log_density: Partial, centre: Array, root: Array, noise: Array) -> tuple[Array, Array]:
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

    rate = optax.cosine_decay_schedule(0.05, _STEPS)
    optimiser = optax.chain(optax.zero_nans(), optax.clip(10.0), optax.adam(rate))

    def step(state: Any, normal: Array) -> tuple[Any, None]:
        parameters, memory = state
        updates, memory = optimiser.update(jax.grad(loss)(parameters, normal), memory)
        return (optax.apply_updates(parameters, updates), memory), None

    start = jnp.zeros_like(centre), jnp.zeros_like(root)
    shift, free = jax.lax.scan(step, (start, optimiser.init(start)), noise)[0][0]
    return centre + times(root, shift), stretch(free)
