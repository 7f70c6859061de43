"""The likelihood of a parametric law for the true values, given binned masked values.

The law is integrated over fine cells and pushed through the noise, so a family needs only its
log-density, and the cost does not depend on the number of records.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rrbayes.kernels.binning import Bins, cell_edges, noise_sample_shifts, transition
from rrbayes.kernels.noise_table import NoiseTable
from rrbayes.likelihood.families import FAMILIES
from rrbayes.numerics.newton import Optimum, by_autodiff, maximise
from rrbayes.running.programs import compiled

_TAIL_CELLS, _TAIL_REACH = 48, 60.0  # beyond each end of the data, on the log scale
_STARTS = 8
_PRIOR_SD = 2.0


class Grouped(NamedTuple):
    """The non-zero masked values. Row 0 of `counts` is for positive ones, row 1 for negative."""

    counts: Any  # [signs, bins]
    cuts: Array
    edges: Array  # of the cells, in log|y|
    chances: Array  # P(bin | cell)
    centre: Any  # with `spread`, the units in which the parameters are of order one
    spread: Any


@jax.tree_util.register_static
@dataclass(frozen=True)
class LogNormal:
    signs = 1

    def linked(self, theta: Array, data: Grouped) -> Array:
        """mu and log sigma."""
        return jnp.array([data.centre + data.spread * theta[0], jnp.log(data.spread) + theta[1]])

    def log_density(self, theta: Array, data: Grouped, y: Array) -> Array:
        mu, log_sigma = self.linked(theta, data)
        return FAMILIES["lognormal"].log_density(y, mu, log_sigma)

    def starts(self, scores: Any) -> Array:
        return jnp.zeros((1, 2))


@jax.tree_util.register_static
@dataclass(frozen=True)
class Gamma(LogNormal):
    def linked(self, theta: Array, data: Grouped) -> Array:
        """Log shape and log scale, from a location and a spread that are nearly independent."""
        log_shape = jnp.log(1 / data.spread + 1 / data.spread**2) - 2 * theta[1]
        return jnp.array([log_shape, data.centre + data.spread * (theta[0] + 0.3) - log_shape])

    def log_density(self, theta: Array, data: Grouped, y: Array) -> Array:
        log_shape, log_scale = self.linked(theta, data)
        return FAMILIES["gamma"].log_density(y, log_shape + log_scale, -log_shape / 2)


@jax.tree_util.register_static
@dataclass(frozen=True)
class NormalMixture:
    components: int
    signs = 2

    def linked(self, theta: Array, data: Grouped) -> Array:
        """The logits of the weights (none for one component), the means and the log sds."""
        log_weights, means, log_sds = self._parts(theta, data)
        order = jnp.argsort(means)
        odds = log_weights[order] - jnp.log(-jnp.expm1(log_weights[order]))
        return jnp.hstack([odds if self.components > 1 else odds[:0], means[order], log_sds[order]])

    def log_density(self, theta: Array, data: Grouped, y: Array) -> Array:
        log_weights, means, log_sds = self._parts(theta, data)
        terms = log_weights + FAMILIES["normal"].log_density(y[..., None], means, log_sds)
        return jax.nn.logsumexp(terms, axis=-1)

    def starts(self, scores: Any) -> Array:
        """Means at several patterns of quantiles, because a mixture has local maxima."""
        offsets = (jnp.arange(_STARTS)[:, None] + 0.5) / _STARTS
        levels = ((jnp.arange(self.components) + 0.5) / self.components) ** (4 ** (2 * offsets - 1))
        means = scores[(levels * len(scores)).astype(int)]
        return jnp.pad(means, ((0, 0), (0, 2 * self.components - 1)))

    def _parts(self, theta: Array, data: Grouped) -> tuple[Array, Array, Array]:
        means, log_sds, logits = jnp.split(theta, [self.components, 2 * self.components])
        return (
            jax.nn.log_softmax(jnp.append(logits, -logits.sum())),
            data.centre + data.spread * means,
            jnp.log(data.spread / self.components) + log_sds,
        )


Law = LogNormal | NormalMixture


@compiled
def cells(bins: Bins, noise: NoiseTable) -> tuple[Array, Array]:
    """Cell edges that reach far into both tails, and P(bin | cell)."""
    bulk = cell_edges(bins, noise, jnp.array([-jnp.inf, jnp.inf]))
    tail = jnp.geomspace((bulk[-1] - bulk[0]) / 100, _TAIL_REACH, _TAIL_CELLS)
    edges = jnp.hstack([bulk[0] - tail[::-1], bulk, bulk[-1] + tail])
    return edges, transition(bins.cuts, edges, jnp.zeros(0), noise)


def quadrature(family: Law, theta: Array, data: Grouped, edges: Array) -> tuple[Array, Array]:
    """Three Gauss points in each cell of each sign, and the log mass that each stands for."""
    nodes, weights = np.polynomial.legendre.leggauss(3)
    halves = jnp.diff(edges)[:, None] / 2
    logs = edges[:-1, None] + halves * (nodes + 1)
    y = jnp.array([1.0, -1.0])[: family.signs, None, None] * jnp.exp(logs)
    return y, family.log_density(theta, data, y) + logs + jnp.log(halves * weights)


def cell_masses(family: Law, theta: Array, data: Grouped, edges: Array) -> Array:
    """The masses [signs, cells], which sum to one."""
    return jax.nn.softmax(quadrature(family, theta, data, edges)[1], axis=None).sum(-1)


def log_likelihood(family: Law, theta: Array, data: Grouped) -> Array:
    """The log-likelihood of the bin counts, for a flat, unconstrained `theta`."""
    return jnp.sum(data.counts * jnp.log(_bin_chances(family, theta, data)))


def log_posterior(family: Law, data: Grouped, theta: Array) -> Array:
    """Under independent normal priors, which are weak because `theta` is standardised."""
    return log_likelihood(family, theta, data) - jnp.sum((theta / _PRIOR_SD) ** 2) / 2


@compiled
def maximum_likelihood(family: Law, data: Grouped, scores: Array) -> Optimum:
    """The best of the family's starts, given sorted, standardised guesses at the true values."""
    expand = by_autodiff(partial(log_likelihood, family, data=data))
    optima = lax.map(
        lambda start: maximise(expand, start, data.counts.sum()), family.starts(scores)
    )
    return jax.tree.map(lambda part: part[jnp.argmax(optima.value)], optima)


@compiled
def noise_sample_errors(
    family: Law, theta: Array, covariance: Array, data: Grouped, noise: NoiseTable
) -> Array:
    """A factor of the covariance that a noise sample adds to `theta`, times its size."""
    scores = jax.jacfwd(lambda at: jnp.log(_bin_chances(family, at, data)))(theta)
    shifts = jax.vmap(
        lambda row: noise_sample_shifts(data.cuts, data.edges, jnp.zeros(0), row, noise)
    )(cell_masses(family, theta, data, data.edges))
    return data.counts.sum() * covariance @ jnp.einsum("sbp,sbn->pn", scores, shifts)


def _bin_chances(family: Law, theta: Array, data: Grouped) -> Array:
    return cell_masses(family, theta, data, data.edges) @ data.chances.T + 1e-100
