"""Rubin's Bayesian bootstrap, which adds the sampling of covariates to a posterior.

Fresh gamma weights for every draw would cost more than the likelihood does, so each draw reads
its own window of one pool of normal numbers.
"""

import jax
import jax.numpy as jnp
from jax import Array

WINDOWS = 8192


def pool_size(rows: int) -> int:
    return 2 * rows + WINDOWS


def bootstrap_weights(counts: Array, pool: Array, number: Array) -> Array:
    """Nearly gamma weights with the shapes `counts`, by Wilson and Hilferty's cube."""
    rows = len(counts)
    window = jax.lax.dynamic_slice_in_dim(pool, rows + number % WINDOWS, rows)
    # Without the signs, neighbouring windows would act alike on rows that are sorted.
    normals = window * jnp.sign(pool[:rows])
    spread = 1 / (3 * jnp.sqrt(jnp.maximum(counts, 1)))
    # The floor keeps a group of one respondent from vanishing.
    return counts * jnp.maximum(1 - spread**2 + spread * normals, 0.01) ** 3
