"""A heavy-tailed stand-in for a posterior, with one component for each mode."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from rrbayes.likelihood.chunks import padded
from rrbayes.numerics.arrays import Leaf, namespace

MOST_MODES = 6
# Each component is a Student t, and with this chance a copy that is this much wider.
WIDE_SHARE, WIDE = 0.15, 3.0


class BlockMatrix(NamedTuple):
    """Dense for the first coordinates, and diagonal for any random effects after them."""

    dense: Leaf
    diagonal: Leaf

    def times(self, points: Leaf) -> Leaf:
        """Applied to each point [..., size]."""
        size, xp = len(self.dense), namespace(points, self.dense)
        parts = points[..., :size] @ self.dense.T, points[..., size:] * self.diagonal
        return xp.concatenate(parts, axis=-1) if len(self.diagonal) else parts[0]

    def transposed(self) -> "BlockMatrix":
        return self._replace(dense=self.dense.T)

    def of(self, component: int) -> "BlockMatrix":
        return BlockMatrix(self.dense[component], self.diagonal[component])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mixture:
    """Components on the leading axis, padded to `MOST_MODES` so that nothing recompiles."""

    weights: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray
    roots: BlockMatrix
    inverse_roots: BlockMatrix
    log_volumes: np.ndarray
    size: int
    width: int  # of the points that the log-density takes: `size`, then any zeros of padding

    @classmethod
    def of(
        cls, weights: Any, centres: Any, covariances: Any, variances: Any = None, width: int = 0
    ) -> "Mixture":
        """`variances` are of the coordinates that follow those of the `covariances`."""
        weights, index = (
            np.asarray(weights, float),
            np.minimum(np.arange(MOST_MODES), len(weights) - 1),
        )
        variances = np.zeros((len(weights), 0)) if variances is None else variances
        centres, covariances, variances = (
            np.array(x, float)[index] for x in (centres, covariances, variances)
        )
        roots = BlockMatrix(np.linalg.cholesky(covariances), np.sqrt(variances))
        inverses = BlockMatrix(np.linalg.inv(roots.dense), 1 / roots.diagonal)
        volumes = np.linalg.slogdet(roots.dense)[1] + np.log(roots.diagonal).sum(1)
        shares, size = padded(weights / weights.sum(), MOST_MODES), centres.shape[1]
        return cls(shares, centres, covariances, roots, inverses, volumes, size, max(width, size))

    def padded(self) -> "Mixture":
        """For a kernel. Nothing moves along the padding."""
        extra = self.width - self.size
        square = partial(np.pad, pad_width=((0, 0), (0, extra), (0, extra)))
        return replace(
            self,
            centres=padded(self.centres, self.width),
            covariances=square(self.covariances),
            roots=self.roots._replace(dense=square(self.roots.dense)),
            inverse_roots=self.inverse_roots._replace(dense=square(self.inverse_roots.dense)),
        )

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def has_effects(self) -> bool:
        return bool(self.roots.diagonal.size)

    @property
    def modes(self) -> int:
        return int((self.weights > 0.1).sum())

    def merged(self) -> "Mixture":
        """One component with the average shape of the modes: the coordinates that NUTS uses."""
        shapes = (self.covariances, self.roots.diagonal**2)
        covariance, variances = (np.tensordot(self.weights, own, 1)[None] for own in shapes)
        return Mixture.of([1], self.centres[:1], covariance, variances, self.width)

    def log_density(self, point: Array) -> Array:
        """At one point, up to a constant that depends only on the size."""
        offsets = point - self.centres
        whitened = jax.vmap(BlockMatrix.times)(self.inverse_roots, offsets)
        radial = log_radial(jnp.square(whitened).sum(1), self.size)
        return jax.nn.logsumexp(jnp.log(self.weights) - self.log_volumes + radial)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        component = rng.choice(MOST_MODES, count, p=self.weights)
        points = standard_points(rng.random((count, self.size + 1)))
        for k in range(self.count):
            own = component == k
            points[own] = self.centres[k] + self.roots.of(k).times(points[own])
        return points

    def refitted(self, points: np.ndarray) -> "Mixture":
        """Each component moved to the posterior draws nearest to it, as far as they justify."""
        dense, components = self.covariances.shape[1], range(self.count)
        distances = [
            np.square(self.inverse_roots.of(k).times(points - self.centres[k])).sum(1)
            for k in components
        ]
        nearest = np.argmin(distances + 2 * self.log_volumes[: self.count, None], axis=0)
        trust, found = 5.0 + 3 * dense, []  # what the old shape is worth, in draws
        for k in components:
            own = points[nearest == k]
            total = len(own) + trust
            centre = (own.sum(0) + trust * self.centres[k]) / total
            first, rest = np.split(own - centre, [dense], axis=1)
            covariance = (first.T @ first + trust * self.covariances[k]) / total
            variances = (np.square(rest).sum(0) + trust * self.roots.diagonal[k] ** 2) / total
            found.append((len(own) / len(points) + 0.05, centre, covariance, variances))
        return Mixture.of(*zip(*found, strict=True), width=self.width)


def _degrees_of_freedom(size: int) -> int:
    # With fewer than the size, a normal posterior would reject most of the draws.
    return 4 + 2 * size


def standard_points(uniforms: np.ndarray) -> np.ndarray:
    """Draws [count, size] of the standard component, from uniforms [count, size + 1]."""
    df, first = _degrees_of_freedom(uniforms.shape[1] - 1), uniforms[:, :1]
    wide = first < WIDE_SHARE
    level = np.where(wide, first / WIDE_SHARE, (first - WIDE_SHARE) / (1 - WIDE_SHARE))
    radius = np.where(wide, WIDE, 1) * np.sqrt(df / special.chdtri(df, level))
    return radius * special.ndtri(uniforms[:, 1:])


def _students(squares: Array, size: int) -> list[tuple[float, Array]]:
    """The standard component's density at these squared lengths is a sum of two terms.

    Each is the exponential of its first entry, times its second to the power `_decay`.
    """
    df = _degrees_of_freedom(size)
    return [
        (np.log(share) - size * np.log(scale), jax.lax.rsqrt(1 + squares / (df * scale**2)))
        for share, scale in ((1 - WIDE_SHARE, 1.0), (WIDE_SHARE, WIDE))
    ]


def _decay(size: int) -> int:
    return _degrees_of_freedom(size) + size


def log_radial(squares: Array, size: int) -> Array:
    return jnp.logaddexp(*(a + _decay(size) * jnp.log(b) for a, b in _students(squares, size)))


def radial(squares: Array, size: int) -> Array:
    """Many times faster than `log_radial`, but it underflows with hundreds of parameters."""
    return jnp.add(*(np.exp(a) * b ** _decay(size) for a, b in _students(squares, size)))
