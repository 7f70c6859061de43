"""Running the engines on a prepared model, and turning their verdict into a result or an error."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.prepare import Prepared
from rrbayes.errors import FitError, listing
from rrbayes.likelihood.joint import Problem, linear_predictors, log_prior_state
from rrbayes.numerics.newton import MAX_STEPS, Optimum
from rrbayes.running.interruption import Pace
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.solvers import em as fitting
from rrbayes.solvers.em import Attempts, Objective, Restriction, Setup
from rrbayes.solvers.separation import DOUBTFUL, is_beaten_by_step
from rrbayes.solvers.verdict import Status, is_regular, moves_on_flat, verdict

MAX_PLAIN_STEPS = 10_000
_WORK_IN_A_CALL = 1e8  # rows, times the square of the states, times the parameters


@dataclass(frozen=True)
class Solution:
    """A maximum in the fitted parameters, as NumPy arrays."""

    optimum: Optimum
    loglik: float
    path: np.ndarray | None = None  # plain EM's iterates, and the objective at each
    values: np.ndarray | None = None


@compiled
def _accelerated(
    problem: Problem,
    setup: Setup,
    plane: Restriction,
    start: jax.Array,
    limits: tuple[int, int],
    attempts: Attempts | None,
    pause_after: int,
) -> tuple[Attempts, jax.Array]:
    objective, start = Objective.of(problem, setup, plane), start_or_moments(start, problem, setup)
    attempts = attempts or fitting.no_attempts(start)
    attempts = fitting.attempt(objective, start, setup.reach, *limits, attempts, pause_after)
    return attempts, attempts.best.value - objective.log_prior(attempts.best.theta)


@compiled
def _plain(problem: Problem, setup: Setup, start: jax.Array, steps: int) -> tuple[Any, ...]:
    objective, start = Objective.of(problem, setup), start_or_moments(start, problem, setup)
    last, *rest = fitting.plain_em(objective, start, setup.reach, steps)
    return last, last.value - objective.log_prior(last.theta), *rest


def start_or_moments(start: jax.Array, problem: Problem, setup: Setup) -> jax.Array:
    return jax.numpy.where(jax.numpy.isnan(start), fitting.moment_start(problem, setup), start)


def steps_in_a_call(problem: Problem) -> float:
    """Roughly how many Newton steps take `CALL_SECONDS` on one core, from the shapes alone."""
    nodes = getattr(problem.structure.random, "nodes", 0) + 1
    work = len(problem.rows.weight) * len(problem.log_device) ** 2 * problem.part_slices[-1].stop
    return _WORK_IN_A_CALL / (work * nodes)


_no_attempts = compiled(fitting.no_attempts, static=["pausing"])
_verdict, _is_beaten_by_step = compiled(verdict), compiled(is_beaten_by_step)


@float64
def maximum(
    prepared: Prepared,
    setup: Setup,
    max_steps: int | None = None,
    plane: Restriction | None = None,
    start: np.ndarray | None = None,
    restarts: int = fitting.RESTARTS,
) -> Solution:
    """Accelerated EM, from the moment estimates unless given a `start`."""
    size = len(setup.reach)
    plane = plane or Restriction(np.eye(size), np.zeros(size))
    start = np.full(size, np.nan) if start is None else start
    pace, limits = Pace(steps_in_a_call(prepared.problem)), (max_steps or MAX_STEPS, restarts)
    # A small fit is over at once, and compiles faster if it cannot pause.
    attempts = None if pace.steps > MAX_STEPS else _no_attempts(start, pausing=True)
    with job("Fitting", "steps") as fitted:
        while True:
            pause_after = 2**62 if attempts is None else pace.steps
            attempts, loglik = _accelerated(
                prepared.on_device, setup, plane, start, limits, attempts, pause_after
            )
            fitted.advance(int(attempts.steps))
            if attempts.done:
                return Solution(jax.tree.map(np.array, attempts.best), float(loglik))
            pace.took(int(attempts.steps))


@float64
def plain_maximum(prepared: Prepared, setup: Setup, max_steps: int | None) -> Solution:
    theta, left = np.full(len(setup.reach), np.nan), max_steps or MAX_PLAIN_STEPS
    # Each iteration takes a handful of Newton steps.
    pace, paths, values = Pace(steps_in_a_call(prepared.problem) / 5), [], []
    with job("Fitting", "iterations") as fitted:
        while True:
            found = _plain(prepared.on_device, setup, theta, min(pace.steps, left))
            last, loglik, theta, path, objectives = jax.tree.map(np.array, found)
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


@float64
def judge(prepared: Prepared, setup: Setup, solution: Solution) -> Status:
    """`CONVERGED` or `BOUNDARY`. Any other verdict raises."""
    optimum, status = solution.optimum, Status.CONVERGED
    if not is_regular(optimum, prepared.problem):
        status = Status(int(_verdict(optimum, prepared.on_device, prepared.continuous)))
    if status not in (Status.CONVERGED, Status.BOUNDARY):
        reason = _explain(status, prepared, solution)
    elif (
        setup.prior is None
        and fitting.is_weak(optimum, setup.reach, DOUBTFUL)
        and prepared.step_terms.any()
        and _is_beaten_by_step(optimum, prepared.on_device, setup.reach)
    ):
        reason = _runaway(_terms(prepared, prepared.step_terms))
    else:
        return status
    raise FitError(" ".join([reason, *contradictions(prepared.respondents, prepared.spec.design)]))


@compiled
def _state_chances(theta: jax.Array, problem: Problem) -> jax.Array:
    return jax.numpy.exp(log_prior_state(linear_predictors(theta, problem), problem))


@float64
def state_chances(prepared: Prepared, theta: jax.Array | np.ndarray) -> np.ndarray:
    """P(joint state | covariates), [states, respondents]."""
    rows = slice(len(prepared.respondents.counts)) if prepared.cell is None else prepared.cell
    return np.array(_state_chances(theta, prepared.on_device))[:, rows]


def on_flat(prepared: Prepared, optimum: Optimum) -> np.ndarray:
    """Which coefficients move along a flat direction."""
    return moves_on_flat(optimum, prepared.to_coefficients)


def _terms(prepared: Prepared, marked: np.ndarray) -> str:
    return listing(f"{part}: {term}" for part, term in prepared.labels[marked])


def _runaway(terms: str) -> str:
    return (
        f"The likelihood has no finite maximum: {terms} can grow without bound, because these "
        'answers say too little about the model. Pass prior="weak" or remove terms.'
    )


def _explain(status: Status, prepared: Prepared, solution: Solution) -> str:
    loose = on_flat(prepared, solution.optimum)
    if status is Status.RUNAWAY:
        loose &= prepared.continuous.any(1)
    terms, taken = _terms(prepared, loose), int(solution.optimum.steps)
    unconverged = (
        f"Plain EM is still moving after {taken:,} iterations. Raise max_iterations, or leave "
        "method= out for the accelerated fit."
        if solution.path is not None
        else f"The fit did not converge in {taken:,} steps{terms and f', moving along {terms}'}. "
        'Raise max_iterations, simplify the model, or pass prior="weak".'
    )
    return {
        Status.RUNAWAY: _runaway(terms),
        Status.UNIDENTIFIED: f"These data do not identify {terms}: many values fit equally well. "
        "Remove those terms, or use a design that tells them apart.",
        Status.COLLAPSED: f"The scale of {prepared.spec.outcome!r} collapses onto a few values in "
        "one state or group, where the likelihood is unbounded and the fit means nothing. Use a "
        'common scale (leave scale= out) or pass prior="weak".',
        Status.UNCONVERGED: unconverged,
    }[status]
