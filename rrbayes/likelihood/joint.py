"""The one survey model: a finite hidden state per respondent, written once as `log_joint`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from rrbayes.likelihood.factors import (
    Amount,
    Category,
    Hidden,
    Predictors,
    RandomEffects,
    draw_category,
)

T = TypeVar("T")
# A field of a container: a NumPy array on the host, or a JAX array in a kernel.
Leaf = Any

# Stands for log 0, so that a zero weight times it is 0 and not NaN.
IMPOSSIBLE = -1e30


@dataclass(frozen=True)
class Structure:
    """What a model is made of. It is static: equal structures share compiled programs."""

    columns: tuple[int, ...]  # predictors per variant, for each part
    hidden: tuple[Hidden, ...]
    outcome: Amount | Category | None
    random: RandomEffects | None = None

    @property
    def state_factors(self) -> tuple[Hidden | RandomEffects, ...]:
        return self.hidden if self.random is None else (*self.hidden, self.random)

    @property
    def factors(self) -> tuple[Hidden | RandomEffects | Amount | Category, ...]:
        return self.state_factors if self.outcome is None else (*self.state_factors, self.outcome)


class Rows(NamedTuple):
    """Respondents, or cells of identical ones, on the last axis."""

    matrices: tuple[Leaf, ...]  # for each part, [variants, terms, rows]
    setting: Leaf  # which of the device's matrices applies
    answer: Leaf
    outcome: Leaf | None
    weight: Leaf
    group: Leaf | None = None  # for estimands by group
    # For random effects, each [terms, rows]:
    cluster: Leaf | None = None  # a place in the vector of all terms' effects
    loading: Leaf | None = None  # the term's covariate, unless all are intercepts
    effect: Leaf | None = None  # the standardised effect, where it is given
    seen: Leaf | None = None  # like `cluster`, for rows that may be of new clusters (-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """A model with its data. Rows from `used` on are padding of zero weight."""

    structure: Structure = field(metadata={"static": True})
    log_device: Leaf  # log P(answer | state), [states, settings, answers]
    rows: Rows
    used: Leaf
    cluster_sizes: Leaf | None = None

    @property
    def part_slices(self) -> list[slice]:
        """Where each part's coefficients, [columns, terms], lie in the parameter vector."""
        slices, start = [], 0
        for columns, matrix in zip(self.structure.columns, self.rows.matrices, strict=True):
            slices.append(slice(start, start := start + columns * matrix.shape[-2]))
        return slices

    def with_rows(self, **changes: Leaf) -> "Problem":
        return replace(self, rows=self.rows._replace(**changes))


def linear_predictors(theta: Array, problem: Problem) -> Predictors:
    parts = zip(problem.part_slices, problem.structure.columns, problem.rows.matrices, strict=True)
    return tuple(theta[where].reshape(columns, -1) @ matrix for where, columns, matrix in parts)


def pull_inside(predictors: Predictors, problem: Problem, least: float) -> Predictors:
    """The predictors with every probability or rate that lies below `least` raised to it."""
    pulled = dict(enumerate(predictors))
    for factor in problem.structure.factors:
        pulled |= factor.pull_inside(predictors, least)
    return tuple(pulled.values())


def predictors_inside(theta: Array, problem: Problem, least: float) -> Predictors:
    predictors = linear_predictors(theta, problem)
    return pull_inside(predictors, problem, least) if least else predictors


def log_prior_state(predictors: Predictors, problem: Problem) -> Array:
    """log P(state | covariates), [states, rows], averaged over a random effect not given."""
    trait, *others = predictors

    def given(shift: Array | None) -> Array:
        own = predictors if shift is None else (trait + shift, *others)
        first, *rest = (factor.log_probability(own) for factor in problem.structure.hidden)
        return sum(rest, first)

    if (random := problem.structure.random) is None:
        return given(None)
    spreads = random.spreads(predictors, problem.rows.loading)
    shift = 0 if problem.rows.effect is None else (spreads * problem.rows.effect).sum(0)
    if problem.rows.seen is not None:
        spreads *= problem.rows.seen < 0
    elif problem.rows.effect is not None:
        return given(jnp.asarray(shift))
    # The trapezoid rule stays exact for a steep link, where Gauss-Hermite does not.
    grid, sd = jnp.linspace(-7, 7, 57), jnp.sqrt(jnp.square(spreads).sum(0) + 1e-100)
    weights = jax.nn.softmax(-(grid**2) / 2)[:, None, None]
    return jax.nn.logsumexp(jax.vmap(given)(shift + grid[:, None] * sd), axis=0, b=weights)


def log_joint(predictors: Predictors, problem: Problem) -> Array:
    """log P(state, answer, outcome | covariates) of each row on its own, [states, rows]."""
    rows, outcome = problem.rows, problem.structure.outcome
    joint = log_prior_state(predictors, problem) + at_answer(problem.log_device, rows)
    if outcome is not None and rows.outcome is not None:
        joint += outcome.log_probability(predictors, rows.outcome)
    return joint


def at_answer(table: Array, rows: Rows) -> Array:
    """Each row's entry of a table [..., settings, answers]."""
    flat = table.reshape(*table.shape[:-2], -1)
    return jnp.take(flat, rows.setting * table.shape[-1] + rows.answer, axis=-1, mode="clip")


def marginalise(joint: Array) -> tuple[Array, Array]:
    """Each row's log-likelihood, and its posterior over states: the E step."""
    peak = jax.lax.stop_gradient(joint.max(0))
    scaled = jnp.exp(joint - peak)
    total = scaled.sum(0)
    return peak + jnp.log(total), scaled / total


def row_logliks(theta: Array, problem: Problem) -> Array:
    """The log-likelihood of one respondent in each row.

    With random effects it is conditional on them, and `theta` must go on to list them.
    """
    if problem.structure.random is not None:
        effects = theta[problem.part_slices[-1].stop :]
        assert len(effects) == len(problem.cluster_sizes)  # pyright: ignore
        problem = problem.with_rows(effect=effects[problem.rows.cluster])
    return marginalise(log_joint(linear_predictors(theta, problem), problem))[0]


def loglik(theta: Array, problem: Problem) -> Array:
    return problem.rows.weight @ row_logliks(theta, problem)


def with_drawn_effects(key: Array, problem: Problem) -> Problem:
    """The problem with fresh random effects, if it has any."""
    if problem.cluster_sizes is None:
        return problem
    effects = jax.random.normal(key, problem.cluster_sizes.shape)
    return problem.with_rows(effect=effects[problem.rows.cluster])


def draw(key: Array, theta: Array, problem: Problem) -> tuple[Problem, Array]:
    """The problem with fresh answers and outcomes, one respondent a row, and their states."""
    state_key, answer_key, outcome_key = jax.random.split(key, 3)
    predictors = linear_predictors(theta, problem)
    given = with_drawn_effects(jax.random.fold_in(state_key, 1), problem)
    state = draw_category(state_key, jnp.exp(log_prior_state(predictors, given)))
    chances = jnp.exp(problem.log_device)[state, problem.rows.setting].T
    drawn = problem.with_rows(answer=draw_category(answer_key, chances))
    if (outcome := problem.structure.outcome) is not None:
        drawn = drawn.with_rows(outcome=outcome.draw(outcome_key, predictors, state))
    return drawn, state


def _chunk_rows(problem: Problem) -> int:
    """A power of two, smaller where each row's second derivatives take much memory."""
    shapes = [matrix.shape[-3:-1] for matrix in problem.rows.matrices]
    pairs = zip(problem.structure.columns, shapes, strict=True)
    predictors = sum(columns * variants for columns, (variants, _) in pairs)
    per_row = predictors**2 * max(len(problem.log_device), *(terms for _, terms in shapes))
    rows, cells = (2**10, 2**22) if jax.default_backend() == "cpu" else (2**18, 2**28)
    return min(rows, 2 ** max(int(math.log2(cells / per_row)), 3))


def sum_over_chunks(function: Callable[[Problem], T], problem: Problem) -> T:
    """Add up `function` over cache-sized chunks of rows, skipping those that are all padding."""
    capacity = problem.rows.weight.shape[-1]
    most = _chunk_rows(problem)
    size = math.gcd(capacity, most)
    if size == capacity or size < min(most, 512):
        return function(problem)

    @jax.jit  # so that the shape query and the loop share one trace
    def on_chunk(problem: Problem, index: Array) -> T:
        def cut(array: Array) -> Array:
            length = min(size, array.shape[-1])
            return jax.lax.dynamic_slice_in_dim(array, index * size, length, -1)

        return function(replace(problem, rows=jax.tree.map(cut, problem.rows)))

    chunks = (problem.used + size - 1) // size
    zero = jax.tree.map(jnp.zeros_like, on_chunk.eval_shape(problem, chunks))
    return jax.lax.fori_loop(
        0, chunks, lambda index, total: jax.tree.map(jnp.add, total, on_chunk(problem, index)), zero
    )
