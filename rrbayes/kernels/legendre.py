"""Lin's (2014) density approximant, computed without the monomials that make eq. 6 cancel.

With x the true value scaled to [-1, 1], the approximant of order K needs only the means of the
Legendre polynomials P_0(x) ... P_K(x). Polynomials of the masked value have means that are a
triangular linear map of those, so one solve gives every order.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from rrbayes.kernels.noise_table import NoiseTable
from rrbayes.running.programs import compiled

CELLS = 1024
CHUNK = 4096
_ORDER_PENALTY = 0.05


def polynomials(x: Array, order: int) -> Array:
    """P_0(x) ... P_order(x), along a new first axis."""

    def step(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], _next(k, x * pair[1], pair[0])), pair[1]

    return lax.scan(step, (jnp.zeros_like(x), jnp.ones_like(x)), jnp.arange(order + 1.0))[1]


@compiled(static=["order"])
def polynomial_means(x: Array, count: Array, order: int) -> Array:
    """Means of P_0 ... P_order over the first `count` entries of `x`, a cached chunk at a time."""
    chunks = jnp.pad(x, (0, -len(x) % CHUNK)).reshape(-1, CHUNK)

    def add_chunk(index: Array, total: Array) -> Array:
        real = index * CHUNK + jnp.arange(CHUNK) < count
        chunk = jnp.where(real, chunks[index], 0)

        def step(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
            return (pair[1], _next(k, chunk * pair[1], pair[0])), pair[1].sum()

        # Two steps a turn leave the pair in place, where one would copy it.
        first = (jnp.zeros(CHUNK), real * 1.0)
        return total + lax.scan(step, first, jnp.arange(order + 1.0), unroll=2)[1]

    return lax.fori_loop(0, (count + CHUNK - 1) // CHUNK, add_chunk, jnp.zeros(order + 1)) / count


@compiled(static=["order"])
def gauss_rule(values: Array, weights: Array, order: int) -> tuple[Array, Array]:
    """Nodes and weights with the same moments as the noise up to `order`, by Lanczos's method."""
    size, mean = order // 2 + 1, weights @ values
    centred = values / mean - 1

    def step(basis: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        vector = centred * basis[k]
        diagonal = basis[k] @ vector
        for _ in range(2):  # Once is not enough to stay orthogonal.
            vector -= (basis @ vector) @ basis
        norm = jnp.linalg.norm(vector)
        norm = jnp.where(norm > 1e-12, norm, 0)  # Discrete noise runs out of directions.
        basis = basis.at[k + 1].set(vector / jnp.where(norm > 0, norm, jnp.inf), mode="drop")
        return basis, (diagonal, norm)

    start = jnp.zeros((size, len(values))).at[0].set(jnp.sqrt(weights))
    diagonal, norms = lax.scan(step, start, jnp.arange(size))[1]
    jacobi = jnp.diag(diagonal) + jnp.diag(norms[:-1], 1) + jnp.diag(norms[:-1], -1)
    nodes, vectors = jnp.linalg.eigh(jacobi)
    return mean * (nodes + 1), vectors[0] ** 2


@compiled(static=["order"])
def unmasked_means(
    masked: Array, count: Array, rule: tuple[Array, Array], bounds: Array, order: int
) -> Array:
    """Eq. 6's estimates of E P_0(x) ... E P_order(x), from the first `count` masked values."""
    nodes, weights = rule
    real = jnp.arange(len(masked)) < count
    # Polynomials stay tame only on a range that covers every product of a bound and the noise.
    # Nodes far out in a long tail would squeeze the data into a corner of it, and are left out.
    products = jnp.outer(bounds, jnp.where(weights > 1e-7, nodes, weights @ nodes))
    low = jnp.min(masked, where=real, initial=products.min())
    high = jnp.max(masked, where=real, initial=products.max())
    slope = (nodes * (bounds[1] - bounds[0]) / (high - low))[:, None]
    shift = ((nodes * bounds.sum() - low - high) / (high - low))[:, None]
    k = jnp.arange(order + 1.0)
    times_x = jnp.diag(((k + 1) / (2 * k + 1))[:-1], 1) + jnp.diag((k / (2 * k + 1))[1:], -1)

    def step(pair: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        """The Legendre coefficients of P_j(slope * x + shift), for each node."""
        product = slope * (pair[1] @ times_x) + shift * pair[1]
        return (pair[1], _next(j, product, pair[0])), weights @ pair[1]

    nothing = jnp.zeros((len(nodes), order + 1))
    mixing = lax.scan(step, (nothing, nothing.at[:, 0].set(1)), k)[1]
    observed = polynomial_means((2 * masked - low - high) / (high - low), count, order)
    return solve_triangular(mixing, observed, lower=True)


@compiled
def cell_edges(bounds: Array) -> Array:
    """Edges that crowd toward the bounds, as the polynomials' roots do."""
    inner = bounds[0] + (bounds[1] - bounds[0]) * (_unit_edges()[1:-1] + 1) / 2
    return jnp.concatenate([bounds[:1], inner, bounds[1:]])


@compiled
def normalised_masses(means: Array) -> tuple[Array, Array]:
    """For each order, the cells' masses with negative ones cut away, and the total they had."""
    at_edges = polynomials(_unit_edges(), len(means))
    integrals = (at_edges[1:] - jnp.pad(at_edges[:-2], ((1, 0), (0, 0)))) / 2
    masses = jnp.maximum(jnp.cumsum(means[:, None] * jnp.diff(integrals), axis=0), 0)
    totals = masses.sum(axis=1)
    return masses / totals[:, None], totals


@compiled
def order_scores(
    masses: Array, bounds: Array, cuts: Array, shares: Array, count: Array, noise: NoiseTable
) -> Array:
    """How badly each order, masked again, misses the `shares` of masked values below `cuts`."""
    edges = cell_edges(bounds)
    centres = (edges[1:] + edges[:-1]) / 2
    smaller = noise.cdf(jnp.log(jnp.maximum(cuts[:, None] / centres, 1e-300)))
    below = jnp.where(centres > 0, smaller, 1 - smaller)
    variance = jnp.maximum(shares * (1 - shares), 1 / count) / count
    misfit = jnp.mean((masses @ below.T - shares) ** 2 / variance, axis=1)
    return jnp.nan_to_num(misfit, nan=jnp.inf) + _ORDER_PENALTY * jnp.arange(len(masses))


@compiled
def quantile_correlations(masses: Array, bounds: Array, ordered: Array) -> Array:
    """The paper's `cor.` for each order: its quantiles against the sorted true values."""
    levels = (jnp.arange(len(ordered)) + 0.5) / len(ordered)

    def correlation(row: Array) -> Array:
        cumulative = jnp.cumulative_sum(row, include_initial=True)
        return jnp.corrcoef(jnp.interp(levels, cumulative, cell_edges(bounds)), ordered)[0, 1]

    return lax.map(correlation, masses)


def _unit_edges() -> Array:
    return -jnp.cos(jnp.linspace(0, jnp.pi, CELLS + 1))


def _next(k: Array, x_times_current: Array, previous: Array) -> Array:
    """Bonnet's recurrence."""
    return (2 * k + 1) / (k + 1) * x_times_current - k / (k + 1) * previous
