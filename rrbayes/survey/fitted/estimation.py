"""Running the engines on a prepared model, and turning their verdict into a result or an error."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from rrbayes.core import fitting
from rrbayes.core.fitting import Objective, Restriction, Setup
from rrbayes.core.likelihood import Problem, linear_predictors, log_prior_state
from rrbayes.core.solver import MAX_STEPS, Optimum
from rrbayes.core.steps import DOUBTFUL, is_beaten_by_step
from rrbayes.core.verdict import Status, is_regular, moves_on_flat, verdict
from rrbayes.errors import FitError, listing
from rrbayes.precision import float64
from rrbayes.survey.contradictions import contradictions
from rrbayes.survey.prepare import Prepared

MAX_PLAIN_STEPS = 10_000


@dataclass(frozen=True)
class Solution:
    """A maximum in the fitted parameters, as NumPy arrays."""

    optimum: Optimum
    loglik: float
    path: np.ndarray | None = None  # plain EM's iterates, and the objective at each
    values: np.ndarray | None = None


@jax.jit
def _accelerated(
    problem: Problem, setup: Setup, plane: Restriction, start: jax.Array, steps: int, restarts: int
) -> tuple[Optimum, jax.Array]:
    objective = Objective.of(problem, setup, plane)
    start = jax.numpy.where(jax.numpy.isnan(start), fitting.moment_start(problem, setup), start)
    best = fitting.accelerated_em(objective, start, setup.reach, steps, restarts)
    return best, best.value - objective.log_prior(best.theta)


@partial(jax.jit, static_argnums=2)
def _plain(
    problem: Problem, setup: Setup, steps: int
) -> tuple[Optimum, jax.Array, jax.Array, jax.Array]:
    objective, start = Objective.of(problem, setup), fitting.moment_start(problem, setup)
    last, path, values = fitting.plain_em(objective, start, setup.reach, steps)
    return last, last.value - objective.log_prior(last.theta), path, values


_verdict, _is_beaten_by_step = jax.jit(verdict), jax.jit(is_beaten_by_step)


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
    found = _accelerated(prepared.on_device, setup, plane, start, max_steps or MAX_STEPS, restarts)
    optimum, loglik = jax.tree.map(np.array, found)
    return Solution(optimum, float(loglik))


@float64
def plain_maximum(prepared: Prepared, setup: Setup, max_steps: int | None) -> Solution:
    found = _plain(prepared.on_device, setup, max_steps or MAX_PLAIN_STEPS)
    optimum, loglik, path, values = jax.tree.map(np.array, found)
    return Solution(optimum, float(loglik), path[: optimum.steps], values[: optimum.steps])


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


@jax.jit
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
