"""Laws of a numeric outcome, each a function of a location and perhaps a log scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from rrbayes.running.pickling import HoldsFunctions

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Family(HoldsFunctions):
    """An outcome's law. Every function works element by element on JAX arrays.

    Parameters
    ----------
    name
        Shown in summaries.
    support
        The values that the outcome may take. On the real line the location is in the outcome's
        units; otherwise it is a logarithm.
    log_density
        ``(y, location, log_scale) -> log density``.
    moments
        ``(location, log_scale) -> (mean, variance)``.
    match
        The inverse of `moments`, roughly. It gives starting values.
    draw
        ``(key, location, log_scale) -> y``.
    scale
        What the scale measures, or None for a law without one, which then ignores `log_scale`.
    """

    name: str
    support: Literal["real", "positive", "count"]
    log_density: Callable[[Array, Array, Array], Array]
    moments: Callable[[Array, Array], tuple[Array, Array]]
    match: Callable[[Array, Array], tuple[Array, Array]]
    draw: Callable[[Array, Array, Array], Array]
    scale: str | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A copy of ours would have new functions, and so would be compiled anew.
        is_ours = FAMILIES.get(self.name) is self
        return (_named, (self.name,)) if is_ours else super().__reduce_ex__(protocol)


@dataclass(frozen=True)
class CategoryFamily:
    """The law of an outcome that is a category. Its logits are against the first level."""

    name: str
    support: Literal["binary", "categories"]
    scale = None


CATEGORY_FAMILIES = {
    "bernoulli": CategoryFamily("bernoulli", "binary"),
    "categorical": CategoryFamily("categorical", "categories"),
}


def _named(name: str) -> Family:
    return FAMILIES[name]


def _stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's formula: differences of log Γ itself cancel at a large shape."""
    terms = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
    small = x < 10
    low = jnp.where(small, x, 1)
    lifted = jnp.where(small, x + 10, x)
    inverse = 1 / lifted
    series = jnp.zeros_like(x)
    for term in reversed(terms):
        series = term + series * inverse**2
    rising = math.prod(low + k for k in range(1, 10))
    lift = (low + 9.5) * jnp.log(low + 10) - (low + 0.5) * jnp.log(low) - jnp.log(rising) - 10
    return series * inverse + jnp.where(small, lift, 0)


def _normal(y: Array, mean: Array, log_sd: Array) -> Array:
    return -0.5 * ((y - mean) * jnp.exp(-log_sd)) ** 2 - log_sd - _LOG_ROOT_TWO_PI


def _draw_normal(key: Array, mean: Array, log_sd: Array) -> Array:
    return mean + jnp.exp(log_sd) * jax.random.normal(key, mean.shape)


def _lognormal_moments(location: Array, log_sd: Array) -> tuple[Array, Array]:
    spread = jnp.exp(2 * log_sd)
    mean = jnp.exp(location + spread / 2)
    return mean, mean**2 * jnp.expm1(spread)


def _match_lognormal(mean: Array, variance: Array) -> tuple[Array, Array]:
    spread = jnp.log1p(variance / mean**2)
    return jnp.log(mean) - spread / 2, jnp.log(spread) / 2


def _gamma(y: Array, log_mean: Array, log_cv: Array) -> Array:
    shape, log_ratio = jnp.exp(-2 * log_cv), jnp.log(y) - log_mean
    kernel = shape * (log_ratio - jnp.expm1(log_ratio))
    return kernel - log_cv - _LOG_ROOT_TWO_PI - _stirling_error(shape) - jnp.log(y)


def _draw_gamma(key: Array, log_mean: Array, log_cv: Array) -> Array:
    shape = jnp.exp(-2 * log_cv)
    return jnp.exp(log_mean) * jax.random.gamma(key, shape, log_mean.shape) / shape


def _negative_binomial(y: Array, log_mean: Array, log_dispersion: Array) -> Array:
    dispersion, size = jnp.exp(log_dispersion), jnp.exp(-log_dispersion)
    rising = (size + y - 0.5) * jnp.log1p(y * dispersion) - y
    rising += _stirling_error(size + y) - _stirling_error(size)
    decay = (size + y) * jnp.log1p(jnp.exp(log_mean) * dispersion)
    return rising + y * log_mean - decay - gammaln(y + 1)


def _draw_negative_binomial(key: Array, log_mean: Array, log_dispersion: Array) -> Array:
    rate_key, count_key = jax.random.split(key)
    return jax.random.poisson(count_key, _draw_gamma(rate_key, log_mean, log_dispersion / 2))


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "poisson",
            "count",
            log_density=lambda y, eta, _: y * eta - jnp.exp(eta) - gammaln(y + 1),
            moments=lambda eta, _: (jnp.exp(eta), jnp.exp(eta)),
            match=lambda mean, _: (jnp.log(mean), jnp.zeros_like(mean)),
            draw=lambda key, eta, _: jax.random.poisson(key, jnp.exp(eta)),
        ),
        Family(
            "negative_binomial",
            "count",
            log_density=_negative_binomial,
            moments=lambda eta, s: (jnp.exp(eta), jnp.exp(eta) + jnp.exp(2 * eta + s)),
            match=lambda m, v: (jnp.log(m), jnp.log(jnp.maximum(v - m, 0.1 * m) / m**2)),
            draw=_draw_negative_binomial,
            scale="dispersion",
        ),
        Family(
            "normal",
            "real",
            log_density=_normal,
            moments=lambda mean, log_sd: (mean, jnp.exp(2 * log_sd)),
            match=lambda mean, variance: (mean, jnp.log(variance) / 2),
            draw=_draw_normal,
            scale="standard deviation",
        ),
        Family(
            "lognormal",
            "positive",
            log_density=lambda y, eta, log_sd: _normal(jnp.log(y), eta, log_sd) - jnp.log(y),
            moments=_lognormal_moments,
            match=_match_lognormal,
            draw=lambda key, eta, log_sd: jnp.exp(_draw_normal(key, eta, log_sd)),
            scale="standard deviation of the logarithm",
        ),
        Family(
            "gamma",
            "positive",
            log_density=_gamma,
            moments=lambda eta, log_cv: (jnp.exp(eta), jnp.exp(2 * (eta + log_cv))),
            match=lambda mean, variance: (jnp.log(mean), jnp.log(variance / mean**2) / 2),
            draw=_draw_gamma,
            scale="coefficient of variation",
        ),
    )
}
