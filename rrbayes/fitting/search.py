"""Searching for a prepared model's maximum, in compiled calls that Ctrl-C can get between."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.assembly.prepared import Prepared
from rrbayes.likelihood.problem import Problem
from rrbayes.likelihood.starts import Setup, moment_start
from rrbayes.numerics.arrays import Leaf, is_traced, on_host
from rrbayes.numerics.newton import MAX_STEPS, Optimum
from rrbayes.running.interruption import Pace
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.solvers.em import (
    RESTARTS,
    Attempts,
    Objective,
    Restriction,
    accelerated_em,
    no_attempts,
    plain_em,
)

MAX_PLAIN_STEPS = 10_000
_WORK_IN_A_CALL = 1e8  # rows, times the square of the states, times the parameters
_NEVER = 2**62


class Solution(NamedTuple):
    optimum: Optimum
    loglik: Leaf
    path: np.ndarray | None = None  # plain EM's iterates, and the objective at each
    values: np.ndarray | None = None


def searched(problem: Problem, is_alike: bool) -> Problem:
    """Without covariates, one row of predictors broadcasts, which spares most exponentials."""
    first = tuple(matrix[..., :1] for matrix in problem.rows.matrices)
    return problem.with_rows(matrices=first) if is_alike else problem


@compiled(static=["is_alike"])
def _accelerated(
    problem: Problem,
    setup: Setup,
    plane: Restriction,
    start: Array,
    limits: tuple[int, int],
    attempts: Attempts | None,
    pause_after: int,
    is_alike: bool,
) -> tuple[Attempts, Array]:
    objective = Objective.of(searched(problem, is_alike), setup, plane)
    start = jnp.where(jnp.isnan(start), moment_start(problem, setup), start)
    attempts = attempts or no_attempts(start)
    attempts = accelerated_em(objective, start, setup.reach, *limits, attempts, pause_after)
    return attempts, attempts.best.value - objective.log_prior(attempts.best.theta)


@compiled
def _plain(start: Array, problem: Problem, setup: Setup, steps: int) -> tuple[Any, ...]:
    objective = Objective.of(problem, setup)
    start = jnp.where(jnp.isnan(start), moment_start(problem, setup), start)
    last, *rest = plain_em(objective, start, setup.reach, steps)
    return last, last.value - objective.log_prior(last.theta), *rest


def steps_in_a_call(problem: Problem) -> float:
    """Roughly how many Newton steps take `CALL_SECONDS` on one core, from the shapes alone."""
    random = problem.structure.random
    passes = 1 if random is None else 1 + random.nodes ** len(random.sds)
    work = len(problem.rows.weight) * len(problem.log_device) ** 2 * problem.size
    return _WORK_IN_A_CALL / (work * passes)


_no_attempts = compiled(no_attempts, static=["pausing"])


@float64
def accelerated_search(
    prepared: Prepared,
    max_steps: int | None = None,
    plane: Restriction | None = None,
    start: np.ndarray | None = None,
    restarts: int = RESTARTS,
) -> Solution:
    """From the moment estimates, unless given a `start`."""
    problem, padding, size = prepared.on_device, prepared.padding, prepared.problem.size
    free, fixed = plane or (np.eye(size), np.zeros(size))
    start = padding.widen(np.full(size, np.nan) if start is None else start)
    plane = Restriction(padding.widen(free, 0, 1), padding.widen(fixed))
    setup, limits = padding.setup(prepared.setup), (max_steps or MAX_STEPS, restarts)
    search = partial(_accelerated, problem, setup, plane, start, limits, is_alike=prepared.is_alike)
    if is_traced(problem):
        attempts, loglik = search(None, _NEVER)
        return Solution(attempts.best, loglik)
    pace = Pace(steps_in_a_call(problem))
    # A small fit is over at once, and compiles faster if it cannot pause.
    attempts = None if pace.steps > MAX_STEPS else _no_attempts(start, pausing=True)
    with job("Fitting", "steps") as fitted:
        while True:
            attempts, loglik = search(attempts, _NEVER if attempts is None else pace.steps)
            fitted.advance(int(attempts.steps))
            if attempts.done:
                return Solution(padding.unpadded(on_host(attempts.best)), float(loglik))
            pace.took(int(attempts.steps))


def plain_search(
    prepared: Prepared, max_steps: int | None = None, start: np.ndarray | None = None
) -> Solution:
    theta = np.full(prepared.problem.size, np.nan) if start is None else start
    left = max_steps or MAX_PLAIN_STEPS
    # Each iteration takes a handful of Newton steps.
    pace, paths, values = Pace(steps_in_a_call(prepared.problem) / 5), [], []
    with job("Fitting", "iterations") as fitted:
        while True:
            found = prepared.exact.run(_plain, theta, prepared.setup, min(pace.steps, left))
            last, loglik, theta, path, objectives = found
            paths.append(path[: (steps := int(last.steps))])
            values.append(objectives[:steps])
            fitted.advance(steps)
            if last.converged or not (left := left - steps):
                path = np.concatenate(paths)
                last = last._replace(steps=np.array(len(path)))
                return Solution(last, float(loglik), path, np.concatenate(values))
            pace.took(steps)


def holding(rows: np.ndarray, values: np.ndarray) -> Restriction:
    """The plane on which `rows @ theta` equals `values`."""
    lengths = np.linalg.norm(rows, axis=1)
    inverse = np.linalg.pinv(rows / lengths[:, None])
    free = np.eye(rows.shape[1]) - inverse @ (rows / lengths[:, None])
    return Restriction(free, inverse @ (values / lengths))
