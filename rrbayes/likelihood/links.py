"""Links between linear predictors and the probabilities of categories."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special


@dataclass(frozen=True)
class Link:
    """Both directions of a link, on arrays of shape [variants, categories or predictors, rows]."""

    name: str
    log_probabilities: Callable[[Array], Array]
    predictors: Callable[[Array], Array]

    def pull_inside(self, predictors: Array, least: float) -> Array:
        """The nearest predictors at which no category is rarer than `least`."""
        raised = jnp.maximum(jnp.exp(self.log_probabilities(predictors)), least)
        return self.predictors(raised / raised.sum(1, keepdims=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Link:
    return next(own for own in (*BINARY_LINKS.values(), MULTINOMIAL, ORDINAL) if own.name == name)


def _binary(
    name: str, log_pair: Callable[[Array], tuple[Array, Array]], quantile: Callable[[Array], Array]
) -> Link:
    return Link(
        name,
        lambda eta: jnp.concatenate(log_pair(eta), axis=1),
        lambda probabilities: quantile(probabilities[:, 1:]),
    )


def _logit(eta: Array) -> tuple[Array, Array]:
    # One exponential serves both states and every derivative.
    above, below = jnp.where(eta > 0, eta, 0), jnp.where(eta > 0, 0, eta)
    normaliser = jnp.log(1 + jnp.exp(below - above))
    return -above - normaliser, below - normaliser


def _probit(eta: Array) -> tuple[Array, Array]:
    return special.log_ndtr(-eta), special.log_ndtr(eta)


def _cloglog(eta: Array) -> tuple[Array, Array]:
    hazard = jnp.exp(jnp.clip(eta, -200, 30))
    return -hazard, jnp.log(-jnp.expm1(-hazard))


def _cauchit(eta: Array) -> tuple[Array, Array]:
    return jnp.log(jnp.arctan2(1, eta) / jnp.pi), jnp.log(jnp.arctan2(1, -eta) / jnp.pi)


def _multinomial(eta: Array) -> Array:
    return jax.nn.log_softmax(jnp.pad(eta, ((0, 0), (1, 0), (0, 0))), axis=1)


def _ordinal(eta: Array) -> Array:
    """Proportional odds: the logit of passing the first category, then the others' log widths."""
    widths = jnp.exp(eta[:, 1:])
    below, above = _logit(eta[:, :1] - jnp.pad(widths.cumsum(1), ((0, 0), (1, 0), (0, 0))))
    between = above[:, :-1] + below[:, 1:] + jnp.log(-jnp.expm1(-widths))
    return jnp.concatenate([below[:, :1], between, above[:, -1:]], axis=1)


def _ordinal_predictors(probabilities: Array) -> Array:
    passing = -special.logit(probabilities[:, :-1].cumsum(1))
    return jnp.concatenate([passing[:, :1], jnp.log(-jnp.diff(passing, axis=1))], axis=1)


BINARY_LINKS = {
    link.name: link
    for link in (
        _binary("logit", _logit, special.logit),
        _binary("probit", _probit, special.ndtri),
        _binary("cloglog", _cloglog, lambda p: jnp.log(-jnp.log1p(-p))),
        _binary("cauchit", _cauchit, lambda p: jnp.tan(jnp.pi * (p - 0.5))),
    )
}
MULTINOMIAL = Link("multinomial logit", _multinomial, lambda p: jnp.log(p[:, 1:] / p[:, :1]))
ORDINAL = Link("ordinal logit", _ordinal, _ordinal_predictors)


def logit_for(categories: int) -> Link:
    return BINARY_LINKS["logit"] if categories == 2 else MULTINOMIAL
