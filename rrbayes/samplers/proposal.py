"""A heavy-tailed stand-in for a posterior, with one component for each mode."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

MOST_MODES = 6
# Each component is a Student t, and with this chance a copy that is this much wider.
WIDE_SHARE, WIDE = 0.15, 3.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mixture:
    """Components on the leading axis, padded to `MOST_MODES` so that nothing recompiles.

    Matrices are [components, size, size], or their diagonals [components, size] where a dense
    one would be too large.
    """

    weights: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray
    roots: np.ndarray
    inverse_roots: np.ndarray
    log_volumes: np.ndarray

    @classmethod
    def of(cls, weights: Any, centres: Any, covariances: Any) -> "Mixture":
        weights, own = np.asarray(weights, float), np.asarray(covariances, float)
        if own.ndim == 2:
            roots = diagonals = np.sqrt(own)
            inverses = 1 / roots
        else:
            roots = np.linalg.cholesky(own)
            diagonals, inverses = np.diagonal(roots, axis1=1, axis2=2), np.linalg.inv(roots)
        parts = np.asarray(centres, float), own, roots, inverses, np.log(diagonals).sum(1)
        index = np.minimum(np.arange(MOST_MODES), len(weights) - 1)
        shares = np.pad(weights / weights.sum(), (0, MOST_MODES - len(weights)))
        return cls(shares, *(part[index] for part in parts))

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def size(self) -> int:
        return self.centres.shape[1]

    @property
    def modes(self) -> int:
        return int((self.weights > 0.1).sum())

    def merged(self) -> "Mixture":
        """One component with the average shape of the modes: the coordinates that NUTS uses."""
        shape = np.tensordot(self.weights, self.covariances, 1)
        return Mixture.of([1], self.centres[:1], shape[None])

    def log_density(self, point: Array) -> Array:
        """At one point, up to a constant that depends only on the size."""
        offsets = point - self.centres
        whitened = jax.vmap(times)(self.inverse_roots, offsets)
        radial = log_radial(jnp.square(whitened).sum(1), self.size)
        return jax.nn.logsumexp(jnp.log(self.weights) - self.log_volumes + radial)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        component = rng.choice(MOST_MODES, count, p=self.weights)
        points = standard_points(rng.random((count, self.size + 1)))
        for k in range(self.count):
            own = component == k
            points[own] = self.centres[k] + times(self.roots[k], points[own])
        return points

    def refitted(self, points: np.ndarray) -> "Mixture":
        """Each component moved to the posterior draws nearest to it, as far as they justify."""
        dense, components = self.roots.ndim == 3, range(self.count)
        distances = [
            np.square(times(self.inverse_roots[k], points - self.centres[k])).sum(1)
            for k in components
        ]
        nearest = np.argmin(distances + 2 * self.log_volumes[: self.count, None], axis=0)
        trust = 5.0 + 3 * self.size * dense  # what the old shape is worth, in draws
        found = []
        for k in components:
            own = points[nearest == k]
            total = len(own) + trust
            centre = (own.sum(0) + trust * self.centres[k]) / total
            offsets = own - centre
            scatter = offsets.T @ offsets if dense else np.square(offsets).sum(0)
            weight = len(own) / len(points) + 0.05
            found.append((weight, centre, (scatter + trust * self.covariances[k]) / total))
        return Mixture.of(*zip(*found, strict=True))


def times(matrix: Any, points: Any) -> Any:
    """A matrix, or its diagonal, applied to each point [..., size]."""
    return points * matrix if matrix.ndim == 1 else points @ matrix.T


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
