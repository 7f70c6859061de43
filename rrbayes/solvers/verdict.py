"""What kind of point a search ended on, and the covariance that suits it."""

from enum import IntEnum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.information import expected_information
from rrbayes.likelihood.joint import state_chances
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.likelihood.starts import Setup, neutral_start
from rrbayes.numerics.newton import Optimum

# Where a probability of exactly 0 is moved to, so that its information can be measured.
JUST_INSIDE = 1e-4
# At a boundary, a share below this is exactly 0.
VANISHED = 1e-6
# A loading on a flat direction below this is rounding error.
NEGLIGIBLE = 1e-4


class Status(IntEnum):
    CONVERGED = 0
    BOUNDARY = 1  # some group's probability or rate is exactly 0 or 1
    RUNAWAY = 2  # the slope of a continuous covariate grows without bound
    UNIDENTIFIED = 3
    COLLAPSED = 4  # one state's scale shrank onto a few values
    UNCONVERGED = 5


def is_regular(optimum: Optimum, problem: Problem) -> Array | bool:
    """Whether the fit is plainly `CONVERGED`, so that `verdict` need not run."""
    return optimum.converged & ~optimum.flat.any() & (_free_scale(problem) is None)


def verdict(optimum: Optimum, problem: Problem, continuous: Array) -> Array:
    """The fit's `Status`. Each unit row of `continuous` reads off one continuous term's slope."""
    flat = optimum.flat.any()
    sloped = jnp.abs(continuous @ optimum.directions * optimum.flat).max() > NEGLIGIBLE
    saturated = _saturated_parts(optimum.theta, problem).any()
    cases = {
        Status.COLLAPSED: collapsed(optimum, problem),
        Status.RUNAWAY: sloped & saturated,
        Status.UNCONVERGED: ~optimum.converged,
        Status.UNIDENTIFIED: flat & ~saturated,
        Status.BOUNDARY: flat,
    }
    return jnp.select(list(cases.values()), [int(case) for case in cases], int(Status.CONVERGED))


def boundary_covariance(optimum: Optimum, problem: Problem, setup: Setup) -> tuple[Array, Array]:
    """A point and a covariance for the delta method with probabilities `JUST_INSIDE` their range.

    The observed information would give a probability at 0 no variance at all. The expected
    information gives it, in the limit, the variance of the unconstrained estimate.
    """
    hidden = np.array([part for factor in problem.structure.hidden for part in factor.parts])
    of_outcome = ~problem.in_parts(hidden)
    # An empty state's outcome parameters drift, and must not lend information on its share.
    drift = optimum.along_flat((optimum.theta - neutral_start(problem, setup)) * of_outcome)
    theta = optimum.theta - _saturated_parts(optimum.theta, problem)[hidden].any() * drift
    information = expected_information(theta, problem, JUST_INSIDE) + jnp.diag(
        1.0 * ~problem.is_real
    )
    if (random := problem.structure.random) is not None:
        # That information takes rows as independent, so it serves the flat directions alone.
        flat = optimum.directions * optimum.flat * ~problem.in_parts(random.sds)[:, None]
        within = flat.T @ information @ flat + jnp.diag(jnp.square(flat).sum(0) < 0.5)
        return theta, optimum.covariance + flat @ jnp.linalg.pinv(within, rtol=1e-15) @ flat.T
    values, vectors = jnp.linalg.eigh(information)
    return theta, vectors / jnp.maximum(values, 1e-15 * values[-1]) @ vectors.T


def moves_on_flat(optimum: Optimum, transform: Any) -> Any:
    """Which coefficients, `transform @ theta`, move along a flat direction."""
    moves = transform @ (optimum.directions * optimum.flat)
    return (moves**2).sum(1) > NEGLIGIBLE**2 * (transform**2).sum(1)


def limits_on_flat(optimum: Optimum, problem: Problem, setup: Setup, transform: Array) -> Array:
    """Where each coefficient on a flat direction is heading: ±inf, or NaN if nowhere."""
    structure = problem.structure
    travel = transform @ optimum.along_flat(optimum.theta - neutral_start(problem, setup))
    chances = state_chances(optimum.theta, problem)
    of_traits = chances.reshape(-1, 2 ** len(structure.events), chances.shape[-1]).sum(1)
    # Once a state of the trait has vanished, only the traits' coefficients are heading anywhere.
    vanished = ((of_traits < VANISHED) & (problem.rows.weight > 0)).any()
    parts = [part for factor in structure.traits for part in factor.parts]
    defined = problem.in_parts([*parts, *(structure.random.parts if structure.random else ())])
    # A coefficient that carries a group to 0 or 1 has moved its predictor by more than this.
    heading = (jnp.abs(travel) > 2) & (~vanished | defined)
    return jnp.where(heading, jnp.copysign(jnp.inf, travel), jnp.nan)


def _saturated_parts(theta: Array, problem: Problem) -> Array:
    pairs = zip(*(linear_predictors(theta, problem, least) for least in (0, 1e-3)), strict=True)
    return jnp.array([(jnp.abs(a - b) * (problem.rows.weight > 0)).max() > 0.1 for a, b in pairs])


def _free_scale(problem: Problem) -> Amount | None:
    """The outcome, if its likelihood can grow without bound as one group's scale shrinks."""
    outcome = problem.structure.outcome
    if not isinstance(outcome, Amount) or outcome.scale_part is None:
        return None
    varies = problem.rows.matrices[outcome.scale_part].shape[-2] > 1
    return outcome if varies and outcome.family.support != "count" else None


def collapsed(optimum: Optimum, problem: Problem) -> Array:
    """Whether a scale far below the largest rests on a handful of respondents, or on ties."""
    outcome = _free_scale(problem)
    if outcome is None:
        return jnp.array(False)
    log_scale = outcome.parameters(linear_predictors(optimum.theta, problem))[1]
    log_scale = log_scale[np.array(outcome.variant)]
    people = state_chances(optimum.theta, problem) * problem.rows.weight
    widest = jnp.where(people > 1e-6, log_scale, -jnp.inf).max()
    narrow = (people * (log_scale < widest - np.log(5))).sum(1)
    vanishing = (people * (log_scale < widest - np.log(1e6))).sum()
    few = (narrow > 0.5) & ((people.sum(1) < 10) | ~optimum.converged)
    return few.any() | (vanishing > 0.5)
