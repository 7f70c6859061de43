"""Work on axes of a few entries, for which XLA's and LAPACK's general routines are slow."""

import itertools
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

FEW = 4
_SWEEPS = 12


def fold(array: Array, axis: int) -> Array:
    """A sum. Written out over a short axis, it fuses with its neighbours."""
    if array.shape[axis] > FEW:
        return array.sum(axis)
    return reduce(jnp.add, jnp.unstack(array, axis=axis))


@jax.custom_batching.custom_vmap
def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues of a symmetric matrix, and their vectors in columns."""
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return values, vectors


@eigh.def_vmap
def _eigh_of_many(_: int, __: list[bool], matrices: Array) -> tuple[tuple[Array, Array], tuple]:
    few = matrices.shape[-1] <= FEW
    found = _jacobi(matrices) if few else jnp.linalg.eigh(matrices, symmetrize_input=False)
    return (found[0], found[1]), (True, True)


def _jacobi(matrices: Array) -> tuple[Array, Array]:
    """Cyclic Jacobi rotations, with the batch on the last axis so that they vectorise."""
    size = matrices.shape[-1]
    identity = jnp.eye(size)[..., None]
    lower = jnp.tril(matrices) + jnp.tril(matrices, -1).mT
    pairs = jnp.array(list(itertools.combinations(range(size), 2)), int).reshape(-1, 2)

    def rotate(state: tuple[Array, Array], pair: Array) -> tuple[tuple[Array, Array], None]:
        (a, v), (p, q) = state, pair
        off, gap = a[p, q], a[q, q] - a[p, p]
        # A matrix that is already diagonal stays as it is, whatever the rest of the batch needs.
        off = jnp.where(off**2 > 1e-34 * jnp.abs(a[p, p] * a[q, q]), off, 0)
        tangent = jnp.where(
            off == 0, 0, 2 * off / (gap + jnp.copysign(jnp.hypot(gap, 2 * off), gap))
        )
        cosine = jax.lax.rsqrt(1 + tangent**2)
        is_p, is_q = identity[p], identity[q]

        def columns(m: Array) -> Array:
            left, right = m[:, p, None], m[:, q, None]
            turned = jnp.where(is_p, left - tangent * right, right + tangent * left)
            return jnp.where(is_p + is_q, cosine * turned, m)

        a = columns(columns(a).swapaxes(0, 1))
        return (jnp.where(is_p[:, None] * is_q + is_q[:, None] * is_p, 0, a), columns(v)), None

    def unfinished(state: tuple[int, tuple[Array, Array]]) -> Array:
        sweeps, (a, _) = state
        diagonal = jnp.abs(jnp.diagonal(a).T)
        return (sweeps < _SWEEPS) & (
            ((1 - identity) * a) ** 2 > 1e-34 * diagonal[:, None] * diagonal
        ).any()

    a = lower.transpose(1, 2, 0)
    state = (a, jnp.broadcast_to(identity, a.shape))
    if size > 1:
        sweep = lambda s: (s[0] + 1, jax.lax.scan(rotate, s[1], pairs)[0])  # noqa: E731
        state = jax.lax.while_loop(unfinished, sweep, (0, state))[1]
    values, vectors = jnp.diagonal(state[0]), state[1].transpose(2, 0, 1)
    earlier = jnp.tri(size, k=-1, dtype=bool)
    own, other = values[:, :, None], values[:, None]
    rank = fold(((other < own) | ((other == own) & earlier)).astype(int), 2)
    moves = rank[:, :, None] == jnp.arange(size)
    return fold(moves * own, 1), fold(vectors[..., None] * moves[:, None], 2)
