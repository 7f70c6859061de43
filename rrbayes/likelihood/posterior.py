"""A posterior's prior, as a density on an unconstrained vector that maps to `theta`.

The vector has a place for each standardised coefficient, under the `DefaultPrior`. A `Site` takes
some places over: they then hold a named quantity, unconstrained, and the coefficients are solved
from it. Bounded priors therefore put no walls in a sampler's way.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit
from numpyro.distributions import biject_to

from rrbayes.likelihood.chunks import sum_over_chunks
from rrbayes.likelihood.default_prior import DefaultPrior
from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.joint import loglik, state_chances
from rrbayes.likelihood.links import Link
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.likelihood.starts import Setup, moment_start, neutral_start
from rrbayes.numerics.arrays import STATIC
from rrbayes.numerics.roots import find_root


@dataclass(frozen=True)
class Scale:
    """How a quantity relates to the linear predictors that set it. Here it is one of them."""

    def natural(self, linear: Array) -> Array:
        """Roughly the quantity, for starting values."""
        return linear

    def linear(self, value: Array, theta: Array, along: Array, problem: Problem) -> Array:
        """The predictors that give `value`. Each moves `theta` by a column of `along`."""
        return value


@dataclass(frozen=True)
class Logged(Scale):
    def natural(self, linear: Array) -> Array:
        return jnp.exp(linear)

    def linear(self, value: Array, theta: Array, along: Array, problem: Problem) -> Array:
        return jnp.log(value)


@dataclass(frozen=True)
class Means(Scale):
    """The outcome's mean in each variant of a formula without covariates."""

    outcome: Any

    def natural(self, linear: Array) -> Array:
        if not isinstance(self.outcome, Amount):
            return jax.nn.sigmoid(linear)
        return linear if self.outcome.family.support == "real" else jnp.exp(linear)

    def linear(self, value: Array, theta: Array, along: Array, problem: Problem) -> Array:
        if not isinstance(self.outcome, Amount):
            return logit(value)
        log_scale = self.outcome.parameters(linear_predictors(theta, problem))[1][:, 0]
        at_zero = self.outcome.family.moments(jnp.zeros_like(value), log_scale)[0]
        return (
            value - at_zero if self.outcome.family.support == "real" else jnp.log(value / at_zero)
        )


@dataclass(frozen=True)
class MeanShares(Scale):
    """A hidden variable's shares, averaged over respondents. Of two, only the second is given."""

    link: Link
    value: tuple[int, ...]  # its value in each joint state
    given: tuple[float, ...]  # the joint states among which the shares are taken
    has_covariates: bool

    def natural(self, linear: Array) -> Array:
        shares = _shares(self.link, linear)
        return shares[1:] if len(shares) == 2 else shares

    def linear(self, value: Array, theta: Array, along: Array, problem: Problem) -> Array:
        target = _predictors(self.link, jnp.append(1 - value, value) if len(value) == 1 else value)
        if not self.has_covariates:
            return target
        members = np.eye(len(target) + 1)[list(self.value)].T * self.given

        def gap(intercepts: Array) -> Array:
            totals = (
                members @ state_chances(theta + along @ intercepts, problem) @ problem.rows.weight
            )
            return _predictors(self.link, totals / totals.sum()) - target

        def solve(gap: Any, start: Array) -> Array:
            # Convergence is quadratic, so a last step of 1e-6 leaves an error near 1e-10.
            root = find_root(gap, start, 1e-6)
            return jnp.where(root.last_step <= 1e-6, root.point, jnp.nan)

        def invert(slope: Any, change: Array) -> Array:
            return jnp.linalg.solve(jax.jacfwd(slope)(change), change)

        return jax.lax.custom_root(gap, target, solve, invert)


def _shares(link: Link, predictors: Array) -> Array:
    return jnp.exp(link.log_probabilities(predictors[None, :, None]))[0, :, 0]


def _predictors(link: Link, shares: Array) -> Array:
    return link.predictors(shares[None, :, None])[0, :, 0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Site:
    """Quantities with the user's own priors, which share `places` equally between them."""

    places: tuple[int, ...] = field(metadata=STATIC)
    scale: Scale = field(metadata=STATIC)
    distributions: tuple[Any, ...]
    readout: Array  # from standardised coefficients to the predictors that set the quantities
    units: Array  # the size of the unconstrained quantities

    def apply(self, point: Array, to_theta: Array, problem: Problem) -> tuple[Array, Array]:
        """`point` with standardised coefficients in this site's places, and its log-density."""
        places, values, total = np.array(self.places), [], jnp.zeros(())
        pieces = jnp.split(point[places] * self.units, len(self.distributions))
        for law, free in zip(self.distributions, pieces, strict=True):
            constrain = biject_to(law.support)
            values.append(value := constrain(free))
            total += law.log_prob(value).sum() + constrain.log_abs_det_jacobian(free, value).sum()
        rest = point.at[places].set(0)
        linear = self.scale.linear(
            jnp.hstack(values), to_theta @ rest, to_theta[:, places], problem
        )
        inverse = jnp.linalg.inv(self.readout[:, places])
        return rest.at[places].set(inverse @ (linear - self.readout @ rest)), total

    def start(self, standardised: Array) -> Array:
        pieces = jnp.split(self.scale.natural(self.readout @ standardised), len(self.distributions))
        pairs = zip(self.distributions, pieces, strict=True)
        free = jnp.hstack([biject_to(law.support).inv(own) for law, own in pairs]) / self.units
        return jnp.where(jnp.isfinite(free), free, 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    default: DefaultPrior
    sites: tuple[Site, ...]  # each may depend on those before it
    has_covariates: bool = field(metadata=STATIC)

    def people(self, problem: Problem) -> Problem:
        """The rows to average over. Without covariates one stands for all."""
        return problem if self.has_covariates else problem.as_one_row()

    def unpack(self, point: Array, problem: Problem) -> tuple[Array, Array]:
        """`theta`, and the log prior density of `point` up to a constant."""
        default, people, total = self.default, self.people(problem), 0.0
        point = problem.in_place(point)
        # The default intercepts follow from the slopes, and a given share from everything else.
        coefficients = [site for site in self.sites if not isinstance(site.scale, MeanShares)]
        shares = [site for site in self.sites if isinstance(site.scale, MeanShares)]
        for defaults, sites in ((default.with_slopes, coefficients), (default.shares, shares)):
            for each in defaults:
                point = each.from_point(point)
            for site in sites:
                point, own = site.apply(point, default.to_theta, people)
                total += own
        return default.to_theta @ point, total + default.log_density(point)

    def start(self, standardised: Array) -> Array:
        """A point whose standardised coefficients are roughly these."""
        point = self.default.to_point(standardised)
        for site in self.sites:
            point = point.at[np.array(site.places)].set(site.start(standardised))
        return point

    def located(self, problem: Problem, setup: Setup) -> tuple["Prior", Array]:
        """The prior centred on the outcome's pooled distribution, and the moment estimates."""
        centred = replace(self, default=self.default.centred(neutral_start(problem, setup)))
        return centred, self.start(self.default.from_theta @ moment_start(problem, setup))


def log_posterior(problem: Problem, prior: Prior, power: Array | float, point: Array) -> Array:
    """Up to a constant, with the prior raised to `power`."""
    theta, log_prior = prior.unpack(point, problem)
    # A single row of predictors broadcasts, which spares most of the exponentials.
    problem = problem.with_rows(matrices=prior.people(problem).rows.matrices)  # pyright: ignore
    data = loglik(theta, problem) if problem.ranks is None else _loglik_of_used(theta, problem)
    return data + power * log_prior


@jax.custom_jvp
def _loglik_of_used(theta: Array, problem: Problem) -> Array:
    """It skips the padding, in a loop that JAX cannot differentiate backwards by itself."""
    return sum_over_chunks(partial(loglik, theta), problem)


@_loglik_of_used.defjvp
def _slope_of_used(at: tuple[Array, Problem], along: tuple[Array, Any]) -> tuple[Array, Array]:
    value, gradient = sum_over_chunks(partial(jax.value_and_grad(loglik), at[0]), at[1])
    return value, gradient @ along[0]


def log_posterior_with_effects(
    problem: Problem, prior: Prior, data_power: Array, power: Array, point: Array
) -> Array:
    """The same where `point` goes on to list the standardised random effects."""
    own, effects = jnp.split(point, [len(prior.default.centre)])
    theta, log_prior = prior.unpack(own, problem)
    # The effects' own parameters are alike in all rows, so one row of them broadcasts.
    alike = problem.structure.random.parts  # pyright: ignore
    matrices = (x[..., :1] if k in alike else x for k, x in enumerate(problem.rows.matrices))
    data = loglik(jnp.concatenate([theta, effects]), problem.with_rows(matrices=tuple(matrices)))
    return data_power * data + power * log_prior - effects @ effects / 2


def log_prior(problem: Problem, prior: Prior, point: Array) -> Array:
    return prior.unpack(point, problem)[1]


def theta_of(problem: Problem, prior: Prior, point: Array) -> Array:
    return prior.unpack(point, problem)[0]
