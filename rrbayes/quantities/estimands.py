"""Smooth functions of population means, and their delta-method ingredients. Arrays only."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from rrbayes.likelihood.chunks import sum_over_chunks
from rrbayes.likelihood.factors import Predictors
from rrbayes.likelihood.information import total_gradients
from rrbayes.likelihood.joint import log_prior_state, over_effects
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.numerics.arrays import STATIC, Leaf, namespace
from rrbayes.running.programs import compiled


class Estimand(Protocol):
    def features(self, predictors: Predictors, problem: Problem) -> Array:
        """[features, rows]."""
        ...

    def finish(self, means: Array) -> Array:
        """From the features' means to the quantities."""
        ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StateShares:
    """P(members | given), where each row of both arrays marks a set of states."""

    members: Leaf
    given: Leaf

    def features(self, predictors: Predictors, problem: Problem) -> Array:
        marks = jnp.concatenate([self.members * self.given, self.given])
        return marks @ jnp.exp(log_prior_state(predictors, problem))

    def finish(self, means: Array) -> Array:
        return means[: len(self.members)] / means[len(self.members) :]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OutcomeMoments:
    """For each set of `states`: its share, then the outcome's mean and variance or its shares."""

    states: Leaf
    centre: Leaf  # near the outcome's mean, so that a variance loses no digits
    is_amount: bool = field(metadata=STATIC)

    def features(self, predictors: Predictors, problem: Problem) -> Array:
        outcome, chance = problem.structure.outcome, jnp.exp(log_prior_state(predictors, problem))
        assert outcome is not None
        given = partial(outcome.expectations, centre=self.centre)
        expected = over_effects(given, outcome.part, predictors, problem, in_logs=False)
        per_state = jnp.concatenate([chance[:, None], chance[:, None] * expected], 1)
        return jnp.tensordot(self.states, per_state, 1).reshape(-1, chance.shape[-1])

    def finish(self, means: Array) -> Array:
        share, totals = jnp.split(means.reshape(len(self.states), -1), [1], axis=1)
        given_state = totals / share
        if self.is_amount:
            offset, square = given_state.T
            given_state = jnp.stack([self.centre + offset, square - offset**2], axis=1)
        return jnp.concatenate([share, given_state], axis=1).ravel()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PairAssociations(StateShares):
    """Correlations, then log odds ratios, where each four `members` are a pair's 2x2 table."""

    def finish(self, means: Array) -> Array:
        a, b, c, d = super().finish(means).reshape(-1, 4).T
        correlation = (a * d - b * c) / jnp.sqrt((a + b) * (c + d) * (a + c) * (b + d))
        return jnp.concatenate([correlation, jnp.log(a * d / (b * c))])


class Linearised(NamedTuple):
    """Estimands for each group of rows, on the leading axis."""

    value: Leaf
    gradient: Leaf  # by the parameters, on the last axis
    covariate_variance: Leaf  # what the sampling of covariates adds

    def variance(self, covariance: Leaf) -> Leaf:
        spread = namespace(self.gradient, covariance).tensordot(self.gradient, covariance, axes=1)
        return (spread * self.gradient).sum(-1) + self.covariate_variance


def evaluate(theta: Array, problem: Problem, estimand: Estimand, groups: int = 1) -> Array:
    """The estimand's value alone, [groups, quantities]."""

    def totals(chunk: Problem) -> tuple[Array, Array]:
        return _by_group(estimand.features(linear_predictors(theta, chunk), chunk), chunk, groups)

    total, size = totals(problem) if problem.ranks is None else sum_over_chunks(totals, problem)
    return jax.vmap(estimand.finish)(total / size)


@compiled(static=["groups", "least"])
def linearise(
    theta: Array, problem: Problem, estimand: Estimand, groups: int = 1, least: float = 0.0
) -> Linearised:
    """The estimand in each of `rows.group`, after raising probabilities below `least` to it."""

    def totals(chunk: Problem) -> tuple[Array, ...]:
        weights = chunk.rows.weight[None]
        if chunk.rows.group is not None:
            weights *= chunk.rows.group == jnp.arange(groups)[:, None]
        predictors = linear_predictors(theta, chunk, least)
        features = partial(estimand.features, problem=chunk)
        values = features(predictors)
        return (
            weights.sum(1),
            weights @ values.T,
            jnp.einsum("gn,fn,en->gfe", weights, values, values),
            total_gradients(features, predictors, chunk, weights),
        )

    def finish(size: Array, total: Array, squares: Array, gradient: Array) -> Linearised:
        mean = total / size
        jacobian = jax.jacfwd(estimand.finish)(mean)
        spread = (jacobian @ (squares / size - jnp.outer(mean, mean)) * jacobian).sum(1)
        sampling = jnp.maximum(spread, 0) / size
        return Linearised(estimand.finish(mean), jacobian @ gradient / size, sampling)

    return jax.vmap(finish)(*sum_over_chunks(totals, problem))


@compiled(static=["groups", "least"])
def covariate_pulls(
    theta: Array, problem: Problem, estimand: Estimand, groups: int = 1, least: float = 0.0
) -> Array:
    """The pull of each row's covariates on its group's estimand, [quantities, rows]."""
    features = estimand.features(linear_predictors(theta, problem, least), problem)
    total, size = _by_group(features, problem, groups)
    means = total / size
    jacobian = jax.vmap(jax.jacfwd(estimand.finish))(means) / size[..., None]
    if (group := problem.rows.group) is None:
        return jacobian[0] @ (features - means.T)
    return jnp.einsum("nqf,nf->qn", jacobian[group], features.T - means[group])


def _by_group(features: Array, problem: Problem, groups: int) -> tuple[Array, Array]:
    """The features' totals [groups, features], and the groups' sizes [groups, 1]."""
    weight, group = problem.rows.weight, problem.rows.group
    if group is None:
        return (features @ weight)[None], weight.sum().reshape(1, 1)
    total = partial(jax.ops.segment_sum, segment_ids=group, num_segments=groups)
    return total((features * weight).T), total(weight[:, None])
