"""The one likelihood: each respondent's hidden state and all that follows it, as `log_joint`."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import Predictors, draw_category
from rrbayes.likelihood.problem import Problem, Rows, linear_predictors
from rrbayes.numerics.arrays import Leaf, namespace
from rrbayes.numerics.short_axes import fold


def log_joint(predictors: Predictors, problem: Problem) -> Array:
    """log P(state, reports, outcome | covariates) of each row on its own, [states, rows]."""
    joint = log_prior_state(predictors, problem) + log_evidence(problem)
    return joint if problem.rows.outcome is None else joint + log_outcome(predictors, problem)


def log_prior_state(predictors: Predictors, problem: Problem) -> Array:
    """log P(state | covariates)."""
    first, *rest = (
        over_effects(factor.log_probability, factor.parts[0], predictors, problem)
        for factor in problem.structure.hidden
    )
    return sum(rest, first)


def log_evidence(problem: Problem) -> Array:
    """log P(reports | state). Answers that can be listed are looked up in one table."""
    each = enumerate(problem.structure.reported)
    computed = (factor.log_probability(problem.rows.reports[k]) for k, factor in each)  # pyright: ignore
    return sum(computed, at_answer(problem.log_device, problem.rows))


def log_outcome(predictors: Predictors, problem: Problem) -> Array:
    """log p(outcome | state, covariates)."""
    outcome = problem.structure.outcome
    assert outcome is not None
    given = partial(outcome.log_probability, outcome=problem.rows.outcome)  # pyright: ignore
    return over_effects(given, outcome.part, predictors, problem)


def over_effects(
    function: Callable[[Predictors], Array],
    part: int,
    predictors: Predictors,
    problem: Problem,
    in_logs: bool = True,
) -> Array:
    """`function` with a part shifted by its random effects, and averaged over those not given."""
    random, rows = problem.structure.random, problem.rows
    if random is None or part not in random.targets:
        return function(predictors)

    def shifted(shift: Leaf) -> Array:
        return function((*predictors[:part], predictors[part] + shift, *predictors[part + 1 :]))

    spreads = random.spreads(part, predictors, rows.loading)
    shift = 0.0 if rows.effect is None else fold(spreads * rows.effect, 0)
    if rows.seen is not None:
        spreads *= rows.seen < 0
    elif rows.effect is not None:
        return shifted(shift)
    # The trapezoid rule stays exact for a steep link, where Gauss-Hermite does not.
    grid, sd = np.linspace(-7, 7, 57), jnp.sqrt(jnp.square(spreads).sum(0) + 1e-100)
    values, weights = jax.vmap(shifted)(shift + grid[:, None] * sd), jax.nn.softmax(-(grid**2) / 2)
    if in_logs:
        return jax.nn.logsumexp(values, axis=0, b=weights[:, None, None])
    return jnp.tensordot(weights, values, 1)


def at_answer(table: Leaf, rows: Rows) -> Leaf:
    """Each row's entry of a table [..., settings, answers]."""
    flat, places = table.reshape(*table.shape[:-2], -1), rows.setting * table.shape[-1]
    return namespace(table, rows.answer).take(flat, places + rows.answer, axis=-1, mode="clip")


def marginalise(joint: Array) -> tuple[Array, Array]:
    """Each row's log-likelihood, and its posterior over states: the E step."""
    peak = jax.lax.stop_gradient(joint.max(0))
    scaled = jnp.exp(joint - peak)
    total = scaled.sum(0)
    return peak + jnp.log(total), scaled / total


def state_chances(theta: Array, problem: Problem) -> Array:
    """P(state | covariates), [states, rows]."""
    return jnp.exp(log_prior_state(linear_predictors(theta, problem), problem))


def row_logliks(theta: Array, problem: Problem) -> Array:
    """The log-likelihood of one respondent in each row.

    With random effects it is conditional on them, and `theta` must go on to list them.
    """
    if problem.cluster_weights is not None:
        effects = theta[problem.size :]
        assert len(effects) == len(problem.cluster_weights)
        problem = problem.with_rows(effect=effects[problem.rows.cluster])
    return marginalise(log_joint(linear_predictors(theta, problem), problem))[0]


def loglik(theta: Array, problem: Problem) -> Array:
    return problem.rows.weight @ row_logliks(theta, problem)


def with_drawn_effects(key: Array, problem: Problem) -> Problem:
    """The problem with fresh random effects, if it has any."""
    if problem.cluster_weights is None:
        return problem
    effects = jax.random.normal(key, problem.cluster_weights.shape)
    return problem.with_rows(effect=effects[problem.rows.cluster])


def draw_survey(key: Array, theta: Array, problem: Problem) -> Problem:
    """The problem with fresh answers, reports and outcomes, one respondent a row."""
    state_key, answer_key, outcome_key = jax.random.split(key, 3)
    predictors, structure = linear_predictors(theta, problem), problem.structure
    given = with_drawn_effects(jax.random.fold_in(state_key, 1), problem)
    state = draw_category(state_key, jnp.exp(log_prior_state(predictors, given)))
    chances = jnp.exp(problem.log_device)[state, problem.rows.setting].T
    drawn = {"answer": draw_category(answer_key, chances)}
    if (reports := problem.rows.reports) is not None:
        each = enumerate(structure.reported, 1)
        fresh = jnp.stack([f.draw(jax.random.fold_in(answer_key, k), state) for k, f in each])
        drawn["reports"] = jnp.where(jnp.isnan(reports), jnp.nan, fresh)
    if (outcome := structure.outcome) is not None:
        draw = partial(outcome.draw, outcome_key, state=state)
        drawn["outcome"] = over_effects(draw, outcome.part, predictors, given)
    return problem.with_rows(**drawn)
