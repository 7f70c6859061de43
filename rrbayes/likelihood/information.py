"""Scores and Louis's information: autodiff per row in predictor space, then one contraction."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rrbayes.likelihood.chunks import sum_over_chunks
from rrbayes.likelihood.factors import Predictors
from rrbayes.likelihood.joint import log_joint, marginalise
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.numerics.arrays import sum_of
from rrbayes.numerics.newton import Expansion
from rrbayes.numerics.short_axes import FEW, fold


def differentiate(function: Callable[[Predictors], Any], predictors: Predictors, part: int) -> Any:
    """Each row's derivative by each of one part's predictors, on new axes [variants, columns]."""
    variants, columns, rows = predictors[part].shape

    def along(unit: Array) -> Any:
        tangent = jnp.broadcast_to(unit, (variants, columns, rows))
        vary = lambda own: function((*predictors[:part], own, *predictors[part + 1 :]))  # noqa: E731
        return jax.jvp(vary, (predictors[part],), (tangent,))[1]

    units = jnp.eye(variants * columns).reshape(-1, variants, columns, 1)
    return jax.tree.map(
        lambda d: d.reshape(variants, columns, *d.shape[1:]), jax.vmap(along)(units)
    )


def louis(
    theta: Array, problem: Problem, complete: Array | bool = False, anchor: Array | None = None
) -> Expansion:
    """The log-likelihood with its score and observed information, by Louis (1982).

    The observed information is the expected complete information less the missing information,
    which is the posterior covariance of the complete score. `complete` leaves that term out.
    With an `anchor` too, this expands EM's surrogate: the expected complete log-likelihood under
    the states' posterior at the anchor.
    """
    return sum_over_chunks(partial(_louis, theta, complete, anchor), problem)


def _louis(
    theta: Array, complete: Array | bool, anchor: Array | None, problem: Problem
) -> Expansion:
    weight, matrices = problem.rows.weight, problem.rows.matrices
    joint_of = partial(log_joint, problem=problem)
    predictors = linear_predictors(theta, problem)
    joint = joint_of(predictors)
    if anchor is None:
        values, posterior = marginalise(joint)
    else:
        posterior = marginalise(joint_of(linear_predictors(anchor, problem)))[1]
        values = (posterior * joint).sum(0)

    def expected_score(predictors: Predictors) -> Predictors:
        return jax.vjp(joint_of, predictors)[1](posterior * weight)[0]

    # Without covariates, one row of each model matrix may stand for all.
    shared = matrices[0].shape[-1] == 1
    # A fused sum is computed again for each block that uses it, which pays only if those are few.
    add = fold if shared or len(matrices) == 1 else jnp.sum

    def weighted(per_row: Array) -> Array:
        return (per_row @ weight)[..., None] if shared else per_row * weight

    parts = range(len(matrices))
    scores = [differentiate(joint_of, predictors, a) for a in parts]
    means = [add(score * posterior, 2) for score in scores]
    centred = [score - mean[:, :, None] for score, mean in zip(scores, means, strict=True)]
    blocks: dict[tuple[int, int], Array] = {}
    for a in parts:
        second = differentiate(expected_score, predictors, a)
        for b in parts[a:]:
            missing = add(centred[a][:, :, None, None] * posterior * centred[b], 4)
            per_row = -(second[b] + jnp.where(complete, 0, weighted(missing)))
            blocks[a, b] = _contract(matrices[a], per_row, matrices[b])
            blocks[b, a] = blocks[a, b] if a == b else blocks[a, b].mT
    information = jnp.block([[blocks[a, b] for b in parts] for a in parts])
    gradient = [(weighted(means[a]) @ matrices[a].mT).sum(0).ravel() for a in parts]
    return Expansion(weight @ values, jnp.concatenate(gradient), information)


def _contract(left: Array, per_row: Array, right: Array) -> Array:
    """Sum predictor-space matrices [v, c, u, d, rows] over rows, in coefficient space."""
    half = (per_row[:, :, None] * left[:, None, :, None, None]).sum(0)
    # XLA multiplies tiny matrices without vector instructions.
    if len(left) == len(right) == 1 and left.shape[1] * right.shape[1] <= FEW**2:
        full = (half[..., None, :] * right[:, None]).sum(-1)[:, :, 0]
    else:
        full = jnp.einsum("cpudn,uqn->cpdq", half, right)
    return full.reshape(full.shape[0] * full.shape[1], -1)


def row_gradients(
    function: Callable[[Predictors], Array], predictors: Predictors, problem: Problem
) -> Array:
    """Each row's gradient of `function` [quantities, rows], as [parameters, quantities, rows]."""
    blocks = []
    for part, matrix in enumerate(problem.rows.matrices):
        slopes = differentiate(function, predictors, part)
        blocks.append((slopes[:, :, None] * matrix[:, None, :, None]).sum(0))
    return jnp.concatenate([block.reshape(-1, *block.shape[2:]) for block in blocks])


def total_gradients(
    function: Callable[[Predictors], Array],
    predictors: Predictors,
    problem: Problem,
    weights: Array,
) -> Array:
    """Sums of `row_gradients` under `weights` [groups, rows]: [groups, quantities, parameters]."""
    blocks = [
        jnp.einsum("gn,vcfn,vpn->gfcp", weights, differentiate(function, predictors, part), matrix)
        for part, matrix in enumerate(problem.rows.matrices)
    ]
    return jnp.concatenate([block.reshape(*block.shape[:2], -1) for block in blocks], -1)


def row_scores(predictors: Predictors, problem: Problem) -> Array:
    """The score of one respondent in each row, [parameters, rows]."""

    def logliks(predictors: Predictors) -> Array:
        return marginalise(log_joint(predictors, problem))[0][None]

    return row_gradients(logliks, predictors, problem)[:, 0]


def expected_information(theta: Array, problem: Problem, least: float = 0.0) -> Array:
    """The score's covariance over all answers that the device could give, at the rows' outcomes.

    Without an outcome this is Fisher's information. With `least`, probabilities at 0 are first
    raised to it: at a boundary, that gives the limit which the observed information lacks.
    """

    def on_chunk(chunk: Problem) -> Array:
        predictors = linear_predictors(theta, chunk, least)

        def square(chances: Array, scores: Array) -> Array:
            return (scores * (chances.sum(0) * chunk.rows.weight)) @ scores.T

        return _sum_over_answers(square, predictors, chunk)

    return sum_over_chunks(on_chunk, problem)


def device_score_covariance(theta: Array, problem: Problem, least: float = 0.0) -> Array:
    """The score's covariance if the same respondents, with their true traits, answered again."""

    def by_trait(chances: Array) -> Array:
        return chances.reshape(-1, 2 ** len(problem.structure.events), chances.shape[-1]).sum(1)

    def on_chunk(chunk: Problem) -> Array:
        predictors = linear_predictors(theta, chunk, least)
        before = by_trait(marginalise(log_joint(predictors, _unasked(chunk)))[1]) + 1e-300
        people = by_trait(marginalise(log_joint(predictors, chunk))[1]) * chunk.rows.weight

        def moments(chances: Array, scores: Array) -> tuple[Array, Array]:
            given = by_trait(chances) / before
            return (scores * (people * given).sum(0)) @ scores.T, given[:, None] * scores

        square, means = _sum_over_answers(moments, predictors, chunk)
        return square - ((means * people[:, None]) @ means.mT).sum(0)

    return sum_over_chunks(on_chunk, problem)


def _unasked(problem: Problem) -> Problem:
    return replace(problem, log_device=jnp.zeros_like(problem.log_device))


def _sum_over_answers(
    function: Callable[[Array, Array], Any], predictors: Predictors, problem: Problem
) -> Any:
    """Add up `function` of each answer's P(state, answer | covariates, outcome) and its score."""
    before = marginalise(log_joint(predictors, _unasked(problem)))[0]

    def of_answer(answer: Array) -> Any:
        given = problem.with_rows(answer=jnp.full_like(problem.rows.answer, answer))
        return function(
            jnp.exp(log_joint(predictors, given) - before), row_scores(predictors, given)
        )

    return sum_of(of_answer, problem.log_device.shape[-1])
