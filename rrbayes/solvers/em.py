"""Maximum likelihood for any problem: accelerated EM and plain EM."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.default_prior import DefaultPrior
from rrbayes.likelihood.problem import Problem
from rrbayes.likelihood.quadrature import expand_loglik
from rrbayes.likelihood.starts import Setup, neutral_start
from rrbayes.numerics.arrays import Leaf, select
from rrbayes.numerics.newton import (
    Expansion,
    Optimum,
    Search,
    climb,
    gain_tolerance,
    is_unfinished,
    leverage,
    maximise,
    search_from,
    summit,
    unstarted,
)

# A fit is weak when some row's linear predictor has a standard error above this.
WEAK = 1.5
NEAR_RESTARTS = 8
RESTARTS = 32
PLAIN_BLOCK = 500
# Undoing the prior on slopes multiplies no variance by more than this.
_MOST_UNSHRINKING = 10


class Restriction(NamedTuple):
    """Keeps the parameters on the plane `free @ theta + fixed`; `free` is a projection."""

    free: Leaf
    fixed: Leaf


class Objective(NamedTuple):
    """The log-likelihood plus any log prior, in the form that `maximise` takes."""

    problem: Problem
    prior: DefaultPrior | None
    restriction: Restriction | None

    @classmethod
    def of(
        cls, problem: Problem, setup: Setup, restriction: Restriction | None = None
    ) -> "Objective":
        prior = setup.prior and setup.prior.centred(neutral_start(problem, setup))
        return cls(problem, prior, restriction)

    @property
    def size(self) -> Array:
        return self.problem.rows.weight.sum()

    def place(self, theta: Array) -> Array:
        plane = self.restriction
        return theta if plane is None else plane.free @ theta + plane.fixed

    def log_prior(self, theta: Array) -> Array | float:
        return 0.0 if self.prior is None else self.prior.penalty(theta)

    def __call__(self, theta: Array, em: Array | bool, anchor: Array | None = None) -> Expansion:
        value, gradient, information = expand_loglik(theta, self.problem, em, anchor)
        if self.prior is not None:
            gradient += jax.grad(self.prior.penalty)(theta)
            information -= jax.hessian(self.prior.penalty)(theta)
        if self.restriction is not None:
            free = self.restriction.free
            held = (jnp.eye(len(theta)) - free) * (1 + jnp.abs(information).max())
            gradient, information = free @ gradient, free @ information @ free + held
        if self.problem.ranks is not None:
            information += jnp.diag(~self.problem.is_real) * 2 * (1 + jnp.linalg.norm(information))
        return Expansion(value + self.log_prior(theta), gradient, information)


class Attempts(NamedTuple):
    """The searches of one fit: from its start and, if that ends weakly, from other points."""

    number: Array  # of those that have ended
    first: Optimum
    best: Optimum
    paused: Search | None  # one that has taken no step stands for none
    steps: Array  # taken since the last pause
    done: Array


def no_attempts(start: Array, pausing: bool = False) -> Attempts:
    zero, nowhere = jnp.int64(0), unstarted(start)
    return Attempts(zero, nowhere, nowhere, search_from(start) if pausing else None, zero, zero > 0)


def accelerated_em(
    objective: Objective,
    start: Array,
    reach: Array,
    max_steps: Array | int,
    restarts: Array | int,
    attempts: Attempts,
    pause_after: Array | int,
) -> Attempts:
    """Go on with accelerated EM, for `pause_after` steps at most.

    The likelihood is not concave, so a weak fit is searched again from other points.
    """
    size = objective.size
    # Quadrature nodes follow the parameters, so the value and its slope agree only to their error.
    slack = 0.0 if objective.problem.structure.random is None else 1e-4

    # Rival maxima are a matter of few rows, and the distant ones are steep slopes.
    problem = objective.problem
    work = problem.used * problem.is_real.sum()
    has_slopes = problem.is_real[problem.part_slices[0]].sum() > problem.structure.columns[0]
    useful = jnp.where(
        work > 500_000, 2, jnp.where(has_slopes & (work < 3000), RESTARTS, NEAR_RESTARTS)
    )
    restarts = jnp.minimum(restarts, useful)

    def go_on(state: Attempts) -> Attempts:
        number, first, best, paused, steps, _ = state
        point = jnp.where(number == 0, start, _restart(number - 1, first, start, reach, problem))
        search = fresh = search_from(objective.place(point))
        if paused is not None:
            search = select(paused.best.steps > 0, paused, fresh)
        steps -= search.best.steps
        search = climb(
            objective, search, size, reach, jnp.minimum(max_steps, pause_after - steps), slack
        )
        found, steps = summit(search), steps + search.best.steps
        better = (found.value > best.value + 1e4 * gain_tolerance(size)) | ~best.converged
        # A variance spike never converges, so it cannot displace a regular maximum.
        best = select((number == 0) | (found.converged & better), found, best)
        first = select(number == 0, found, first)
        done = ~is_weak(first, reach) | (number >= restarts)
        ended = Attempts(number + 1, first, best, paused and fresh, steps, done)
        if paused is None:
            return ended
        return select(
            is_unfinished(search, max_steps), state._replace(paused=search, steps=steps), ended
        )

    return jax.lax.while_loop(
        lambda state: ~state.done & (state.steps < pause_after),
        go_on,
        attempts._replace(steps=jnp.zeros_like(attempts.steps)),
    )


def unshrunk(optimum: Optimum, _: Problem, setup: Setup) -> tuple[Array, Array]:
    """The Newton step from a penalised fit that takes the prior off its slopes, and its covariance.

    The mode of a heavy-tailed prior has a sharp curvature, so intervals from that would be narrow
    just where the data say little.
    """
    root, prior = optimum.root, setup.prior
    assert prior is not None
    curvature = -jax.hessian(prior.slope_penalty)(optimum.theta)
    from_prior, vectors = jnp.linalg.eigh(root.T @ curvature @ root)
    root = root @ vectors / jnp.sqrt(jnp.clip(1 - from_prior, 1 / _MOST_UNSHRINKING, 1))
    return -root @ (jax.grad(prior.slope_penalty)(optimum.theta) @ root), root @ root.T


def is_weak(optimum: Optimum, reach: Array, limit: float = WEAK) -> Array:
    """It takes NumPy or JAX arrays."""
    loose = leverage(optimum.directions, reach) ** 2 > limit**2 * optimum.curvatures
    return ~optimum.converged | loose.any()


def _restart(number: Array, first: Optimum, start: Array, reach: Array, problem: Problem) -> Array:
    """Points around the first maximum: along its least certain directions, far off, steeper."""
    pair, size = number // 2, problem.is_real.sum()
    which = pair % size
    spread = jnp.minimum(3 / jnp.sqrt(jnp.abs(first.curvatures)), 3.0)
    spread = jnp.where(
        first.flat, jnp.minimum(spread, 6 / leverage(first.directions, reach)), spread
    )
    centre = first.theta - first.along_flat(first.theta - start)
    centre = jnp.where(first.converged, centre, start)
    near = (1 - 2 * (number % 2)) * spread[which] * first.directions[:, which]
    normals = np.random.default_rng(0).normal(size=RESTARTS // 2 * len(start))
    scatter = problem.in_place(jax.lax.dynamic_slice_in_dim(normals, pair * size, len(start)))
    # Through the symmetric root, so that an eigenvector's arbitrary sign does not matter.
    root = first.directions * spread @ first.directions.T
    far = (1 - 2 * (number % 2)) * root @ scatter * jnp.array([2, 5, 12])[pair % 3]
    far = jnp.where(number < RESTARTS - 2, far, centre * (4 + 12 * (number % 2)))
    return centre + jnp.where(number < NEAR_RESTARTS, near, far)


def plain_em(
    objective: Objective, start: Array, reach: Array, max_steps: Array | int
) -> tuple[Optimum, Array, Array, Array]:
    """Textbook EM with full M steps, for `PLAIN_BLOCK` iterations at most.

    It gives the last point, the one to go on from, and every iterate with its objective.
    """
    size = objective.size

    def iterate(state: tuple[Optimum, Array, Array, Array]) -> tuple[Optimum, Array, Array, Array]:
        last, theta, path, values = state
        # EM's steps shrink long before it arrives, so Louis's information judges the distance.
        here = maximise(objective, theta, size, reach, max_steps=1)._replace(steps=last.steps + 1)
        following = maximise(lambda point, _: objective(point, True, theta), theta, size, reach)
        return (
            here,
            following.theta,
            path.at[last.steps].set(theta),
            values.at[last.steps].set(here.value),
        )

    def unfinished(state: tuple[Optimum, Array, Array, Array]) -> Array:
        return ~state[0].converged & (state[0].steps < jnp.minimum(max_steps, PLAIN_BLOCK))

    blank = jnp.zeros((PLAIN_BLOCK, len(start))), jnp.zeros(PLAIN_BLOCK)
    return jax.lax.while_loop(unfinished, iterate, (unstarted(start), start, *blank))
