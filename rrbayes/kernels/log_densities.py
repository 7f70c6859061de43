"""The two families of log-density that deconvolution averages over, each with a Gaussian prior.

A shape maps its parameters, which are zero at the prior's centre, to the log masses of the cells
(up to a constant) and to their derivatives.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

_INTERVALS = 40
_SPLINES = _INTERVALS + 3
_FREE_VARIANCE = _SPLINES * 10.0**2  # of a spline's linear and quadratic parts
MOST_BELLS = 3
_BELL_PRIOR_SDS = (1.0, 1.0, 0.7)  # of the logits, the standardised centres and the log spreads


class Spline(NamedTuple):
    """A cubic spline with a penalty on its third differences: any smooth shape."""

    basis: Array
    log_widths: Array
    size = _SPLINES - 1

    @classmethod
    def on(cls, axis: Array) -> "Spline":
        distance = jnp.abs(_centres(axis)[:, None] * _INTERVALS - jnp.arange(-1, _INTERVALS + 2))
        b_splines = (jnp.maximum(2 - distance, 0) ** 3 - 4 * jnp.maximum(1 - distance, 0) ** 3) / 6
        return cls(b_splines @ _penalty()[0], _log_widths(axis))

    @staticmethod
    def precision(penalty: Array | float) -> Array:
        roughness = _penalty()[1]
        return jnp.where(roughness > 0, penalty * roughness, 1 / _FREE_VARIANCE)

    def log_masses(self, theta: Array) -> tuple[Array, Array]:
        return self.basis @ theta + self.log_widths, self.basis


class Bells(NamedTuple):
    """A mixture of a few normal curves: sharp, separate modes, which one penalty would blur."""

    scores: Array  # the cells' centres, standardised
    log_widths: Array
    bells: Array
    size = 3 * MOST_BELLS

    @classmethod
    def on(cls, axis: Array, pilot: Array, bells: Array) -> "Bells":
        centred = _centres(axis) - pilot @ _centres(axis)
        return cls(centred / jnp.sqrt(pilot @ centred**2 + 1e-300), _log_widths(axis), bells)

    @staticmethod
    def precision() -> Array:
        return jnp.repeat(jnp.array(_BELL_PRIOR_SDS) ** -2.0, MOST_BELLS)

    def start(self, pilot: Array) -> Array:
        """Bells at evenly spaced quantiles of the `pilot` masses."""
        index = jnp.arange(MOST_BELLS)
        centres = jnp.interp((index + 0.5) / self.bells, jnp.cumsum(pilot), self.scores)
        return jnp.pad(jnp.where(index < self.bells, centres, 0), MOST_BELLS)

    def log_relabellings(self) -> Array:
        """Each ordering of the bells is another mode, which the evidence must count."""
        return gammaln(self.bells + 1.0)

    def log_masses(self, theta: Array) -> tuple[Array, Array]:
        logits, centres, log_spreads = theta.reshape(3, MOST_BELLS)
        spreads = jnp.exp(log_spreads) / self.bells
        z = (self.scores[:, None] - centres) / spreads
        used = jnp.arange(MOST_BELLS) < self.bells
        terms = jnp.where(used, logits - log_spreads - z**2 / 2, -jnp.inf)
        shares = jax.nn.softmax(terms, axis=1)
        slopes = jnp.hstack([shares, shares * z / spreads, shares * (z**2 - 1)])
        return jax.nn.logsumexp(terms, axis=1) + self.log_widths, slopes


def axes(edges: Array, quantiles: Array) -> Array:
    """Log cell edges on the log, root, linear and outlier-proof axes, each scaled to [0, 1]."""
    lower, median, upper = (quantiles[(len(quantiles) - 1) * k // 4] for k in (1, 2, 3))
    tamed = jnp.arcsinh((edges - median) / jnp.maximum(upper - lower, 1e-3))
    relative = edges - edges[-1]
    stacked = jnp.stack([edges, jnp.exp(relative / 2), jnp.exp(relative), tamed])
    return (stacked - stacked[:, :1]) / (stacked[:, -1:] - stacked[:, :1])


def _centres(axis: Array) -> Array:
    return (axis[1:] + axis[:-1]) / 2


def _log_widths(axis: Array) -> Array:
    return jnp.log(jnp.maximum(jnp.diff(axis), 1e-300))


def _penalty() -> tuple[np.ndarray, np.ndarray]:
    """Directions that make the penalty diagonal, without the constant, and the penalty on each."""
    _, singular, rough = np.linalg.svd(np.diff(np.eye(_SPLINES), 3, axis=0), full_matrices=False)
    free = np.linalg.qr(np.vander(np.linspace(-1, 1, _SPLINES), 3, increasing=True))[0][:, 1:]
    return np.hstack([free, rough.T]), np.append([0, 0], singular**2)
