"""The default prior of every engine, as one function of the standardised coefficients.

Each hidden variable gets a prior on its shares in the population and on its predictor's total
spread, so that more covariates leave the shares alone. `log_density` is a density in a sampler's
coordinates: the logits of those shares, and for each slope a logistic variable. A penalised fit
is its mode.
"""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from rrbayes.likelihood.links import MULTINOMIAL, ORDINAL, Link, logit_for
from rrbayes.numerics.arrays import STATIC, Leaf, namespace

Places = tuple[int, ...]
# Randomized answers never rule a huge slope out, so with a t's own tails its posterior would have
# no variance. A slope is TAPER asinh(t / TAPER): nearly t below this size, and exponential beyond.
TAPER = 3.0


def slope_scale(count: Leaf) -> Leaf:
    """Of each of `count` slopes. The predictor's spread then has a median of 0.6 to 1.4.

    Normal slopes would need the power 1/2, but a sum of squared t values grows faster.
    """
    return (count + 0.5) ** (-2 / 3)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SlopePrior:
    """Student's t on 2 degrees of freedom, for slopes per standard deviation.

    The heavy tails let one slope be large while the rest are held near 0.
    """

    block: tuple[Places, ...] = field(metadata=STATIC)  # a part's places, [predictors, terms]
    scale: Leaf  # in that shape, and 0 for a coefficient that has another prior
    root: Leaf  # of the correlations between related columns, [predictors, terms, terms]
    inverse_root: Leaf

    @property
    def places(self) -> np.ndarray:
        return np.array(self.block)[self.scale > 0]

    def _untapered(self, standardised: Array) -> Array:
        whitened = (standardised[np.array(self.block)][..., None] * self.root).sum(1)
        unit = np.sqrt(2) * jnp.where(self.scale > 0, self.scale, 1)
        return TAPER * jnp.sinh(whitened / TAPER) / unit

    def log_density(self, standardised: Array) -> Array:
        return -jnp.log1p(self._untapered(standardised) ** 2).sum()

    def from_point(self, point: Array) -> Array:
        logistic = point[np.array(self.block)] * (self.scale > 0)
        whitened = TAPER * jnp.arcsinh(np.sqrt(2) * self.scale * jnp.sinh(logistic) / TAPER)
        return self._put(point, (whitened[..., None] * self.inverse_root).sum(1))

    def to_point(self, standardised: Array, point: Array) -> Array:
        return self._put(point, jnp.arcsinh(self._untapered(standardised)))

    def _put(self, point: Array, slopes: Array) -> Array:
        where = slice(self.block[0][0], self.block[-1][-1] + 1)
        return point.at[where].set(jnp.where(self.scale.ravel() > 0, slopes.ravel(), point[where]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharePrior:
    """A symmetric Dirichlet prior on a hidden variable's shares in the population.

    Spread in the predictor draws a share toward one half. The intercepts allow for that as they
    would for a normal predictor under a probit link, which spares a pass over the rows.
    """

    places: Places = field(metadata=STATIC)  # of the intercepts
    link: Link = field(metadata=STATIC)
    block: tuple[Places, ...] = field(metadata=STATIC)  # as for `SlopePrior`
    log_sds: Places = field(metadata=STATIC)  # of random effects
    correlation: Leaf  # of the part's columns, and 0 for the intercept
    loadings: Leaf  # the root mean square of each random effect's covariate

    @property
    def concentration(self) -> float:
        """Jeffreys's 1/2. Many states get less, or together they would push rare ones up."""
        return float(np.clip(4 / (len(self.places) + 1), 1 / 5, 1 / 2))

    def _stretched(self, intercepts: Array, standardised: Array, power: int) -> Array:
        """From the link of the population's shares to the intercepts (`power` 1), or back (-1)."""
        if len(self.block[0]) == 1 and not self.log_sds:
            return intercepts
        sds = jnp.exp(standardised[np.array(self.log_sds, int)]) * self.loadings
        slopes = standardised[np.array(self.block)]
        variance = sds @ sds + (slopes @ self.correlation * slopes).sum(1)
        binary = self.link if len(self.places) == 1 else logit_for(2)
        chances = special.ndtr([-1.0, 0.0, 1.0])
        low, middle, high = binary.predictors(jnp.array([[1 - chances, chances]]))[0, 0]
        stretch = (1 + variance / ((high - low) / 2) ** 2) ** (power / 2)
        if self.link is ORDINAL:
            return jnp.concatenate([intercepts[:1] * stretch, intercepts[1:] + jnp.log(stretch)])
        return middle + (intercepts - middle) * stretch

    def _log_shares(self, standardised: Array) -> Array:
        linear = self._stretched(standardised[np.array(self.places)], standardised, -1)
        return self.link.log_probabilities(linear[None, :, None])[0, :, 0]

    def log_density(self, standardised: Array) -> Array:
        return self.concentration * self._log_shares(standardised).sum()

    def from_point(self, point: Array) -> Array:
        """The slopes and the random effects' sds must be in place already."""
        places = np.array(self.places)
        linear = point[places]
        if self.link != logit_for(len(places) + 1):
            shares = jnp.exp(MULTINOMIAL.log_probabilities(linear[None, :, None]))
            linear = self.link.predictors(shares)[0, :, 0]
        return point.at[places].set(self._stretched(linear, point, 1))

    def to_point(self, standardised: Array, point: Array) -> Array:
        log_shares = jnp.maximum(self._log_shares(standardised), np.log(1e-4))
        return point.at[np.array(self.places)].set(log_shares[1:] - log_shares[0])


def log_sd_density(log_sds: Leaf, scales: Leaf) -> Leaf:
    """Of the logs of random effects' standard deviations, which are half-normal."""
    return log_sds - 0.5 * (namespace(log_sds).exp(log_sds) / scales) ** 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DefaultPrior:
    """A place that none of these terms covers is left to a prior of the user's."""

    to_theta: Leaf  # from standardised coefficients
    from_theta: Leaf
    centre: Leaf
    precision: Leaf  # of each normal coefficient, and 0 elsewhere
    slopes: tuple[SlopePrior, ...]
    shares: tuple[SharePrior, ...]
    log_sds: Places = field(metadata=STATIC)  # of random effects
    sd_scales: Leaf

    @property
    def with_slopes(self) -> list[SlopePrior]:
        return [each for each in self.slopes if len(each.block[0]) > 1]

    def centred(self, neutral: Array) -> "DefaultPrior":
        """With the normal priors around the parameters `neutral`."""
        return replace(self, centre=self.from_theta @ neutral)

    def log_density(self, standardised: Array) -> Array:
        total = -0.5 * self.precision @ jnp.square(standardised - self.centre)
        if self.log_sds:
            total += log_sd_density(standardised[np.array(self.log_sds)], self.sd_scales).sum()
        terms = (*self.with_slopes, *self.shares)
        return sum((each.log_density(standardised) for each in terms), total)

    def to_point(self, standardised: Array) -> Array:
        point = standardised
        for each in (*self.with_slopes, *self.shares):
            point = each.to_point(standardised, point)
        return point

    def penalty(self, theta: Array) -> Array:
        return self.log_density(self.from_theta @ theta)

    def slope_penalty(self, theta: Array) -> Array:
        standardised = self.from_theta @ theta
        return sum((each.log_density(standardised) for each in self.with_slopes), jnp.zeros(()))
