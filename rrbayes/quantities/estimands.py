"""Population quantities on the natural scale, with their delta-method ingredients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rrbayes.likelihood.factors import Amount, Predictors
from rrbayes.likelihood.information import total_gradients
from rrbayes.likelihood.joint import (
    Leaf,
    Problem,
    linear_predictors,
    log_prior_state,
    predictors_inside,
    sum_over_chunks,
)


class Estimand(NamedTuple):
    """A smooth function of population means of row features."""

    features: Callable[[Predictors, Problem], Array]  # [features, rows]
    finish: Callable[[Array], Array]  # [features] -> [quantities]


class Linearised(NamedTuple):
    """Estimands for each group of rows, on the leading axis."""

    value: Leaf
    gradient: Leaf  # by the parameters, on the last axis
    covariate_variance: Leaf  # what the sampling of covariates adds
    size: Leaf  # respondents in the group

    def variance(self, covariance: Leaf) -> Leaf:
        spread = self.gradient.__array_namespace__().tensordot(self.gradient, covariance, axes=1)
        return (spread * self.gradient).sum(-1) + self.covariate_variance


def shares(events: Array, given: Array) -> Estimand:
    """P(event | given), where each row of both arrays marks a set of states."""

    def features(predictors: Predictors, problem: Problem) -> Array:
        return jnp.concatenate([events * given, given]) @ jnp.exp(
            log_prior_state(predictors, problem)
        )

    return Estimand(features, lambda means: means[: len(events)] / means[len(events) :])


def outcome_by_state(states: Array, problem: Problem) -> Estimand:
    """For each set of states: its share, then the outcome's mean and variance or its shares."""
    outcome, rows = problem.structure.outcome, problem.rows
    assert outcome is not None
    assert rows.outcome is not None
    centre = rows.weight @ rows.outcome / rows.weight.sum()

    def features(predictors: Predictors, problem: Problem) -> Array:
        chance = jnp.exp(log_prior_state(predictors, problem))[:, None]
        per_state = jnp.concatenate([chance, chance * outcome.expectations(predictors, centre)], 1)
        return jnp.tensordot(states, per_state, 1).reshape(-1, chance.shape[-1])

    def finish(means: Array) -> Array:
        share, totals = jnp.split(means.reshape(len(states), -1), [1], axis=1)
        given_state = totals / share
        if isinstance(outcome, Amount):
            offset, square = given_state.T
            given_state = jnp.stack([centre + offset, square - offset**2], axis=1)
        return jnp.concatenate([share, given_state], axis=1).ravel()

    return Estimand(features, finish)


def associations(cells: Array, given: Array) -> Estimand:
    """Correlations, then log odds ratios, of pairs whose 2x2 `cells` are [pairs, 4, states]."""
    each = shares(cells.reshape(-1, cells.shape[-1]), jnp.tile(given, (4 * len(cells), 1)))

    def finish(means: Array) -> Array:
        a, b, c, d = each.finish(means).reshape(-1, 4).T
        correlation = (a * d - b * c) / jnp.sqrt((a + b) * (c + d) * (a + c) * (b + d))
        return jnp.concatenate([correlation, jnp.log(a * d / (b * c))])

    return Estimand(each.features, finish)


def evaluate(estimand: Estimand, theta: Array, problem: Problem) -> Array:
    """The estimand's value alone, over all rows."""
    weight = problem.rows.weight
    features = estimand.features(linear_predictors(theta, problem), problem)
    return estimand.finish(features @ weight / weight.sum())


def linearise(
    estimand: Estimand, theta: Array, problem: Problem, groups: int = 1, least: float = 0.0
) -> Linearised:
    """The estimand in each of `rows.group`, after raising probabilities below `least` to it."""

    def totals(chunk: Problem) -> tuple[Array, ...]:
        rows = chunk.rows
        weights = rows.weight[None]
        if rows.group is not None:
            weights *= rows.group == jnp.arange(groups)[:, None]
        predictors = predictors_inside(theta, chunk, least)

        def features(predictors: Predictors) -> Array:
            return estimand.features(predictors, chunk)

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
        return Linearised(estimand.finish(mean), jacobian @ gradient / size, sampling, size)

    return jax.vmap(finish)(*sum_over_chunks(totals, problem))


def covariate_influence(
    estimand: Estimand, theta: Array, problem: Problem, groups: int = 1, least: float = 0.0
) -> Array:
    """What each row's covariates add to the error of its group's estimand, [quantities, rows]."""
    rows = problem.rows
    group = jnp.zeros_like(rows.answer) if rows.group is None else rows.group
    features = estimand.features(predictors_inside(theta, problem, least), problem).T
    sizes = jax.ops.segment_sum(rows.weight, group, groups)[:, None]
    means = jax.ops.segment_sum(features * rows.weight[:, None], group, groups) / sizes
    jacobian = jax.vmap(jax.jacfwd(estimand.finish))(means) / sizes[..., None]
    return jnp.einsum("nqf,nf->qn", jacobian[group], features - means[group]) * rows.weight
