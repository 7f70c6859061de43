"""Step functions of the covariates, which a small survey's likelihood may prefer to any slope.

Their likelihood is flat between rows, so Newton's method cannot climb it. But along any line of
coefficients the rows change sides one by one, and a sort finds the best place exactly.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.joint import log_joint, marginalise
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.numerics.newton import Optimum
from rrbayes.solvers.em import is_weak

# A step is worth looking for when some row's linear predictor has a standard error above this.
DOUBTFUL = 1.0
_ROWS_SORTED = 200_000
_DIRECTIONS = 251
_FAR = 1e12
# The search gives up if its first tries leave this much log-likelihood to gain.
_HOPELESS, _FIRST_TRIES = 12.0, 8


def can_step(problem: Problem) -> bool:
    """Whether the first part is one yes/no predictor with slopes, for independent rows."""
    variants, terms, _ = problem.rows.matrices[0].shape
    structure = problem.structure
    yes_or_no = max(structure.traits[0].value) == 1
    return yes_or_no and variants == 1 and terms > 1 and structure.random is None


def is_beaten_by_step(optimum: Optimum, problem: Problem, reach: Array) -> Array:
    """Whether a step in the first part, with the others as fitted, has a higher likelihood.

    Each try keeps one row just on its better side of the step. With up to three terms and 300
    rows that visits every step that could be the best; beyond, it may miss one.
    """
    is_doubtful = is_weak(optimum, reach, DOUBTFUL)
    search = partial(_search, optimum, problem, is_doubtful)
    return jax.lax.cond(is_doubtful, search, lambda: jnp.array(False))


def _search(optimum: Optimum, problem: Problem, is_doubtful: Array) -> Array:
    x, weight = problem.rows.matrices[0][0], problem.rows.weight
    own, *others = linear_predictors(optimum.theta, problem)

    def logliks(predictor: Array) -> Array:
        return marginalise(log_joint((predictor, *others), problem))[0]

    # Without an intercept, a row of zeros stays where it is.
    movable = (weight > 0) & x.any(0)
    ends = jnp.stack([logliks(jnp.full_like(own, end)) for end in (-_FAR, _FAR)])
    changes = jnp.where(movable, weight * (ends - logliks(own)), 0)
    # No step recovers from a greater loss, and this floor keeps sums exact beside a log of 0.
    low, high = jnp.maximum(changes, -1 - jnp.maximum(changes.max(0), 0).sum())
    gain, needed = high - low, 1e-6 - low.sum()
    is_real = problem.is_real[: len(x)]
    lines = jnp.maximum(1, 3 * ((terms := is_real.sum()) - 3))
    normals = np.random.default_rng(0).normal(size=_DIRECTIONS * len(x))
    nearest = jnp.argsort(jnp.where(movable, jnp.abs(own[0, 0]), jnp.inf))
    used = movable.sum()
    # A batch runs both sides of a condition, so fits that are in no doubt need this too.
    tries = jnp.minimum(2 * used, _ROWS_SORTED // (lines * used)) * is_doubtful

    def scatter(number: Array | int) -> Array:
        return jax.lax.dynamic_slice_in_dim(normals, number % _DIRECTIONS * terms, len(x)) * is_real

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, best = state
        row = nearest[number // 2]
        anchor = x[:, row] / jnp.linalg.norm(x[:, row])

        def level(vector: Array) -> Array:
            vector -= anchor * (anchor @ vector)
            return vector / jnp.linalg.norm(vector)

        def climb(line: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            direction = level(scatter(number // 2 * lines + line))
            return _best_on_line(state[0], direction, x, gain)

        start = (1 - 2 * (number % 2)) * level(optimum.theta[: len(x)] + 1e-3 * scatter(-1))
        start += 1e-9 * jnp.sign(gain[row]) * anchor
        return number + 1, jnp.maximum(best, jax.lax.fori_loop(0, lines, climb, (start, best))[1])

    def unfinished(state: tuple[Array, Array]) -> Array:
        number, best = state
        hopeful = (number < _FIRST_TRIES) | (best > needed - _HOPELESS)
        return (number < tries) & (best <= needed) & hopeful

    return (
        jax.lax.while_loop(unfinished, attempt, (jnp.int32(0), jnp.float64(-jnp.inf)))[1] > needed
    )


def _best_on_line(point: Array, direction: Array, x: Array, gain: Array) -> tuple[Array, Array]:
    """The step on a line whose upper side holds the most `gain`, and that total."""
    rate = direction @ x
    crossing = jnp.clip(-(point @ x) / jnp.where(rate == 0, 1e-300, rate), -1e6, 1e6)
    crossing, change = jax.lax.sort_key_val(crossing, jnp.where(rate < 0, -gain, gain))
    apart = jnp.diff(crossing) > 1e-13 * (1 + jnp.abs(crossing[1:]))
    place = jnp.argmax(jnp.where(apart, change.cumsum()[:-1], -jnp.inf))
    point += (crossing[place] + crossing[place + 1]) / 2 * direction
    return point / jnp.linalg.norm(point), gain @ (point @ x > 0)
