"""A maximiser that takes Newton steps, and an EM step wherever Newton's fails to gain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rrbayes.numerics.arrays import Leaf, select
from rrbayes.numerics.short_axes import eigh

MAX_STEPS = 200
FIRST_RADIUS = 4.0


class Expansion(NamedTuple):
    """An objective near one point."""

    value: Array
    gradient: Array
    information: Array  # the negative Hessian


class Optimum(NamedTuple):
    theta: Leaf
    value: Leaf
    curvatures: Leaf  # eigenvalues of the observed information, ascending
    directions: Leaf  # their eigenvectors, in columns
    flat: Leaf  # directions that the data do not pin down: a boundary, a runaway or a ridge
    steps: Leaf
    converged: Leaf

    @property
    def covariance(self) -> Array:
        """The inverse information, with flat directions held fixed."""
        spread = ~self.flat / (self.curvatures + self.flat)
        return (self.directions * spread) @ self.directions.T

    @property
    def root(self) -> Leaf:
        """A square root of `covariance`: one standard error along each direction."""
        return self.directions * (~self.flat / (abs(self.curvatures) + self.flat)) ** 0.5

    def along_flat(self, vector: Array) -> Array:
        """The part of `vector` that lies in the flat directions."""
        return self.directions @ (self.flat * (vector @ self.directions))


class Search(NamedTuple):
    """All that the climb carries from one step to the next."""

    best: Optimum
    step: Array | float
    length: Array | float  # the step's largest effect on a linear predictor
    radius: Array | float
    em: Array | bool  # whether the next step is EM's


def by_autodiff(objective: Callable[[Array], Array]) -> Callable[[Array, Any], Expansion]:
    """What `maximise` takes, for an objective of few parameters and no hidden states."""

    def expand(point: Array, _: Any) -> Expansion:
        (value, gradient), slope = jax.linearize(jax.value_and_grad(objective), point)
        return Expansion(value, gradient, -jax.vmap(slope)(jnp.eye(len(point)))[1])

    return expand


def gain_tolerance(size: Array | float) -> Array:
    """The gain below which a search stops: negligible, yet above the rounding in `size` terms."""
    return jnp.maximum(1e-10, 1e-13 * size)


def maximise(
    expand: Callable[[Array, Array | bool], Expansion],
    start: Array,
    size: Array | float = 1.0,
    reach: Array | float = 1.0,
    max_steps: Array | int = MAX_STEPS,
) -> Optimum:
    """The maximum that `climb` reaches from `start`."""
    return summit(climb(expand, search_from(start), size, reach, max_steps))


def search_from(start: Array) -> Search:
    first = Search(unstarted(start), jnp.zeros_like(start), 0.0, FIRST_RADIUS, False)
    return jax.tree.map(_strong, first)


def is_unfinished(search: Search, max_steps: Array | int) -> Array:
    return ~search.best.converged & (search.best.steps < max_steps) & (search.radius > 1e-12)


def summit(search: Search) -> Optimum:
    # Newton converges quadratically, so its last step needs no check.
    return search.best._replace(theta=search.best.theta + search.best.converged * search.step)


def climb(
    expand: Callable[[Array, Array | bool], Expansion],
    search: Search,
    size: Array | float,
    reach: Array | float,
    max_steps: Array | int,
    slack: float = 0.0,
) -> Search:
    """Go on to `max_steps` in all. One call of `expand` serves the loop, which compiles quickly.

    `expand(theta, em)` gives the observed information or, when `em` is true, that of EM's
    surrogate. An objective without hidden states may ignore `em`.

    `size` is the number of terms that the objective sums. `reach` is the largest change in any
    linear predictor that a unit change in each parameter makes. Steps are limited on that scale,
    because a long one can strand a small group on the plateau where its probability is 0 or 1.
    `slack` is the error in the objective's value, beyond rounding.
    """
    tolerance = gain_tolerance(size)

    def advance(search: Search) -> Search:
        theta, steps = search.best.theta + search.step, search.best.steps + 1
        value, gradient, information = expand(theta, search.em)
        rounding = 1e-14 * (jnp.abs(value) + size) + slack
        finite = jnp.isfinite(value + gradient.sum() + information.sum())
        gained = finite & (value >= search.best.value - rounding)
        radius = jnp.maximum(search.radius, 2 * search.length)

        curvatures, directions = eigh(information)
        lever = leverage(directions, reach)
        flat = jnp.abs(curvatures) < 1e3 * tolerance * lever**2 + 1e-14 * curvatures[-1]
        slope = gradient @ directions
        slope = jnp.where(flat & (jnp.abs(slope) < 1e-16 * size), 0, slope)
        newton = slope / jnp.maximum(jnp.abs(curvatures), 1e-30)
        # Along a flat direction the curvature may be rounding error, so the step is cut short.
        horizon = jnp.where(flat, jnp.maximum(radius, FIRST_RADIUS) / lever, jnp.inf)
        level = ~search.em & (slope @ jnp.clip(newton, -horizon, horizon) < tolerance)
        saddle = level & (curvatures < 0) & ~flat
        converged = level & ~saddle.any()

        move = jnp.where(saddle, jnp.inf, jnp.where(flat & converged, 0, newton))
        move = jnp.clip(move, -radius / lever, radius / lever)
        best = Optimum(theta, value, curvatures, directions, flat, steps, converged)
        onward = Search(best, directions @ move, jnp.abs(move * lever).max(), radius, False)
        back = Search(search.best._replace(steps=steps), 0.0, 0.0, search.length / 4, True)
        return select(gained, onward, back)

    return jax.lax.while_loop(lambda own: is_unfinished(own, max_steps), advance, search)


def leverage(directions: Array, reach: Array | float) -> Array:
    """Roughly the largest change in a linear predictor along each unit direction."""
    return ((reach * directions.T) ** 2).sum(1) ** 0.5


def unstarted(start: Array) -> Optimum:
    """A placeholder that any real point beats."""
    zeros, lowest = jnp.zeros_like(start), _strong(-jnp.inf)
    return Optimum(start, lowest, zeros, jnp.eye(len(start)), zeros > 0, _strong(0), _strong(False))


def _strong(value: Array | float) -> Array:
    # A weakly typed loop variable would make JAX trace the loop twice.
    return jnp.asarray(value, jnp.result_type(value))
