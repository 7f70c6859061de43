"""Drawing one survey: a count for each possible cell where those are few, otherwise rows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import Category
from rrbayes.likelihood.joint import draw_survey, row_logliks
from rrbayes.likelihood.problem import Problem
from rrbayes.numerics.arrays import STATIC
from rrbayes.numerics.multinomial import cell_counts
from rrbayes.running.programs import compiled
from rrbayes.simulation.population import StudyPopulation
from rrbayes.simulation.runner import check_rows

MAX_CELLS = 1024
# Counts are listed until a respondent's chance of a larger one is below this.
TAIL = 1e-13


class Drawn(NamedTuple):
    """One replicate. A row of `problem` stands for `rows.weight` respondents, perhaps none."""

    problem: Problem  # the fitted model, in the basis of the study's `Prepared`
    source: Array  # each row's place in the population
    key: Array  # for estimators that need random numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CellSampler:
    generating: Problem  # every pattern of covariates, answer and outcome
    fitted: Problem
    source: Array
    n: Array

    @property
    def rows(self) -> int:
        return len(self.source)

    def draw(self, key: Array, theta: Array) -> Drawn:
        own, onward = jax.random.split(key)
        chances = cell_chances(theta, self.generating)
        counts = cell_counts(own, self.n, chances)
        # A prior can draw a mean beyond the listed counts. That replicate fails, and is counted.
        counts = jnp.where(jnp.abs(chances.sum() - 1) < 1e-9, counts, jnp.nan)
        return Drawn(self.fitted.with_rows(weight=counts), self.source, onward)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowSampler:
    generating: Problem  # every row of the population
    fitted: Problem | None  # None if it is the same
    rows: int = field(metadata=STATIC)

    def draw(self, key: Array, theta: Array) -> Drawn:
        who, answers, onward = jax.random.split(key, 3)
        size, weight = len(self.generating.rows.weight), jnp.ones(self.rows)
        source = (jax.random.uniform(who, (self.rows,)) * size).astype(jnp.int32)
        problem = draw_survey(answers, theta, self.generating.take_rows(source, weight))
        if self.fitted is not None:
            problem = _answered(self.fitted.take_rows(source, weight), problem)
        return Drawn(problem, source, onward)


def row_sampler(population: StudyPopulation, n: int) -> RowSampler:
    check_rows(n)
    every = np.arange(len(population.frame)), np.ones(len(population.frame))
    same = population.fitted is population.generating
    fitted = None if same else population.problem(population.fitted, *every)
    return RowSampler(population.problem(population.generating, *every), fitted, n)


def cell_chances(theta: Array, cells: Problem) -> Array:
    return cells.rows.weight * jnp.exp(row_logliks(theta, cells))


@compiled
def _chances_at(thetas: Array, cells: Problem) -> Array:
    return jax.vmap(cell_chances, (0, None))(thetas, cells)


def cell_sampler(population: StudyPopulation, thetas: np.ndarray) -> CellSampler | None:
    """A sampler of one respondent, or None if there are too many cells at any of `thetas`."""
    problem = population.generating.problem
    outcome, answers = problem.structure.outcome, problem.log_device.shape[-1]
    room = MAX_CELLS // (len(population.distinct) * answers)
    if problem.structure.reported:
        return None

    def listing(values: int) -> CellSampler:
        value, pattern, answer = np.indices((values, len(population.distinct), answers), np.int32)
        source, weight = population.distinct[pattern.ravel()], population.shares[pattern.ravel()]
        drawn, fitted = (
            population.problem(prepared, source, weight)
            for prepared in (population.generating, population.fitted)
        )
        outcomes = None if outcome is None else value.ravel().astype(float)
        drawn = drawn.with_rows(answer=answer.ravel(), outcome=outcomes)
        return CellSampler(drawn, _answered(fitted, drawn), source, np.float64(1))  # pyright: ignore

    if outcome is None or isinstance(outcome, Category):
        values = 1 if outcome is None else outcome.size
        return listing(values) if values <= room else None
    if outcome.family.support != "count" or not room:
        return None
    chances = np.array(_chances_at(thetas, listing(room).generating))
    by_value = chances.reshape(len(thetas), room, -1).sum(2)
    if (by_value.sum(1) < 1 - 1e-11).any():
        return None
    values = int((by_value[:, ::-1].cumsum(1) > TAIL).sum(1).max())
    # Later draws of a prior go beyond the pilot's.
    values = values * 3 // 2 if len(thetas) > 1 else values
    return listing(-(-values // 4) * 4)


def _answered(fitted: Problem, drawn: Problem) -> Problem:
    outcome = None if fitted.structure.outcome is None else drawn.rows.outcome
    return fitted.with_rows(answer=drawn.rows.answer, outcome=outcome, reports=drawn.rows.reports)
