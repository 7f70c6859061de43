"""What kind of point a search ended on, and the covariance that suits it."""

from enum import IntEnum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.information import expected_information
from rrbayes.likelihood.joint import (
    Problem,
    linear_predictors,
    log_prior_state,
    pull_inside,
)
from rrbayes.numerics.newton import Optimum
from rrbayes.solvers.em import Setup, neutral_start

# Where a probability of exactly 0 is moved to, so that its information can be measured.
JUST_INSIDE = 1e-4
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
    of_outcome = np.ones(len(optimum.theta))
    for part in hidden:
        of_outcome[problem.part_slices[part]] = 0
    # An empty state's outcome parameters drift, and must not lend information on its share.
    drift = optimum.along_flat((optimum.theta - neutral_start(problem, setup)) * of_outcome)
    theta = optimum.theta - _saturated_parts(optimum.theta, problem)[hidden].any() * drift
    information = expected_information(theta, problem, JUST_INSIDE)
    if (random := problem.structure.random) is not None:
        # That information takes rows as independent, so it serves the flat directions alone.
        flat = (optimum.directions * optimum.flat).at[problem.part_slices[random.sds[0]]].set(0)
        within = flat.T @ information @ flat + jnp.diag(jnp.square(flat).sum(0) < 0.5)
        return theta, optimum.covariance + flat @ jnp.linalg.pinv(within, rtol=1e-15) @ flat.T
    values, vectors = jnp.linalg.eigh(information)
    return theta, vectors / jnp.maximum(values, 1e-15 * values[-1]) @ vectors.T


def moves_on_flat(optimum: Optimum, transform: Any) -> Any:
    """Which coefficients, `transform @ theta`, move along a flat direction."""
    moves = transform @ (optimum.directions * optimum.flat)
    return (moves**2).sum(1) > NEGLIGIBLE**2 * (transform**2).sum(1)


def headings(optimum: Optimum, transform: Any, neutral: Any, vanished: Any, traits: int) -> Any:
    """Where each coefficient on a flat direction is heading: ±inf, or NaN if nowhere.

    Once a state has `vanished`, only the first `traits` coefficients are heading anywhere.
    """
    xp = neutral.__array_namespace__()
    travel = transform @ optimum.along_flat(optimum.theta - neutral)
    # A coefficient that carries a group to 0 or 1 has moved its predictor by more than this.
    heading = (xp.abs(travel) > 2) & (~vanished | (xp.arange(len(travel)) < traits))
    return xp.where(heading, xp.copysign(xp.inf, travel), xp.nan)


def _saturated_parts(theta: Array, problem: Problem) -> Array:
    predictors = linear_predictors(theta, problem)
    pulled = pull_inside(predictors, problem, 1e-3)
    moved = (
        jnp.abs(a - b) * (problem.rows.weight > 0) for a, b in zip(predictors, pulled, strict=True)
    )
    return jnp.array([distance.max() > 0.1 for distance in moved])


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
    predictors, weight = linear_predictors(optimum.theta, problem), problem.rows.weight
    log_scale = outcome.parameters(predictors)[1][np.array(outcome.variant)]
    people = jnp.exp(log_prior_state(predictors, problem)) * weight
    widest = jnp.where(people > 1e-6, log_scale, -jnp.inf).max()
    narrow = (people * (log_scale < widest - np.log(5))).sum(1)
    vanishing = (people * (log_scale < widest - np.log(1e6))).sum()
    few = (narrow > 0.5) & ((people.sum(1) < 10) | ~optimum.converged)
    return few.any() | (vanishing > 0.5)
