"""Maximum-likelihood shares of the codes 1 ... k behind masked values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rrbayes.kernels.binning import coarse_cuts, noise_sample_shifts, transition
from rrbayes.kernels.noise_table import NoiseTable
from rrbayes.numerics.newton import by_autodiff, maximise
from rrbayes.running.programs import compiled


class CodeShares(NamedTuple):
    shares: Array
    chances: Array  # P(bin | code)
    noise_variances: Array  # what a noise sample adds to the shares' variances, times its size
    converged: Array


@compiled(static=["bins"])
def code_cuts(codes: Array, noise: NoiseTable, noise_size: Array, bins: int) -> Array:
    """Even cuts in the log of the masked value, covering every code whether it occurs or not."""
    low, high = noise.quantile(jnp.array([1e-4, 1 - 1e-4]))
    cuts = jnp.linspace(low - 0.01, high + jnp.log(codes[-1]) + 0.01, bins - 1)
    return cuts[coarse_cuts(cuts, jnp.zeros(1), noise, noise_size)]


@compiled
def code_shares(codes: Array, cuts: Array, counts: Array, noise: NoiseTable) -> CodeShares:
    no_cells, atoms, size = jnp.zeros(1), jnp.log(codes), counts.sum()
    chances = transition(cuts, no_cells, atoms, noise)

    def shares_at(logits: Array) -> Array:
        return jax.nn.softmax(jnp.append(logits, -logits.sum()))

    def log_likelihood(logits: Array) -> Array:
        return counts @ jnp.log(chances @ shares_at(logits))

    optimum = maximise(by_autodiff(log_likelihood), jnp.zeros(len(codes) - 1), size)
    shares = shares_at(optimum.theta)
    shifts = noise_sample_shifts(cuts, no_cells, atoms, shares, noise)
    errors = _covariance(shares, chances) @ (chances.T / (chances @ shares)) @ shifts
    return CodeShares(shares, chances, jnp.sum(errors**2, axis=1), optimum.converged)


@compiled
def score_intervals(fit: CodeShares, size: Array, noise_size: Array, z: Array) -> Array:
    """Rows of standard errors, lower limits and upper limits.

    A limit is `z` standard errors from the estimate, with the error taken at the limit. Without
    overlap between codes that is Wilson's interval, and like it, it stays valid at zero.
    """

    def one_code(code: Array) -> Array:
        is_code, estimate = jnp.arange(len(fit.shares)) == code, fit.shares[code]
        others = jnp.where(is_code, 0, fit.shares + 1e-12)

        def variance(share: Array) -> Array:
            shares = jnp.where(is_code, share, (1 - share) * others / others.sum())
            own = jnp.maximum(_covariance(shares, fit.chances)[code, code], 0)
            return own / size + fit.noise_variances[code] / noise_size

        def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            inside = (middle - estimate) ** 2 <= z**2 * jax.vmap(variance)(middle)
            return jnp.where(inside, middle, bracket[0]), jnp.where(inside, bracket[1], middle)

        limits = jax.lax.fori_loop(0, 36, halve, (jnp.full(2, estimate), jnp.array([0.0, 1.0])))[1]
        return jnp.append(jnp.sqrt(variance(estimate)), limits)

    return jax.lax.map(one_code, jnp.arange(len(fit.shares))).T


def _covariance(shares: Array, chances: Array) -> Array:
    """Of the estimated shares, for one record."""
    return jnp.linalg.inv((chances.T / (chances @ shares)) @ chances) - jnp.outer(shares, shares)
