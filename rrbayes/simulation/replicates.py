"""Drawing a survey from a population, and putting it in the form that a single fit would see."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag, solve_triangular
from jax.scipy.special import gammaln

from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.joint import Leaf, Problem
from rrbayes.numerics.short_axes import FEW, fold
from rrbayes.solvers.em import Setup


def take_rows(problem: Problem, rows: Leaf, weight: Leaf) -> Problem:
    """The problem on some of its rows. It takes NumPy or JAX arrays."""
    taken = jax.tree.map(lambda array: array[..., rows], problem.rows)
    used = weight.__array_namespace__().asarray(len(rows), dtype="int32")
    return replace(problem, rows=taken._replace(weight=weight), used=used)


def cell_counts(key: Array, n: Array, chances: Array) -> Array:
    """A multinomial draw, as one binomial per cell from those not yet placed."""
    onward = jnp.cumsum(chances[::-1])[::-1]
    shares = jnp.clip(chances / jnp.maximum(onward, 1e-300), 0, 1)

    def place(left: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        count = _binomial(cell[0], left, cell[1])
        return left - count, count

    uniforms = jax.random.uniform(key, chances.shape)
    return jax.lax.scan(place, jnp.asarray(n, float), (uniforms, shares))[1]


def _binomial(uniform: Array, n: Array, chance: Array) -> Array:
    """Inversion outward from the mode. In a batch it is far faster than JAX's rejection sampler."""
    p = jnp.maximum(jnp.minimum(chance, 1 - chance), 1e-300)
    odds, mode = p / (1 - p), jnp.floor((n + 1) * p)
    ways = gammaln(n + 1) - gammaln(mode + 1) - gammaln(n - mode + 1)
    peak = jnp.exp(ways + mode * jnp.log(odds) + n * jnp.log1p(-p))

    def widen(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, above, below, step, count = state
        for _ in range(4):
            step += 1
            above *= jnp.maximum(n - mode - step + 1, 0) / (mode + step) * odds
            below *= jnp.maximum(mode - step + 1, 0) / (n - mode + step) / odds
            found = jnp.where(rest < above, mode + step, mode - step)
            count = jnp.where((rest >= 0) & (rest < above + below), found, count)
            rest -= above + below
        return rest, above, below, step, count

    def unplaced(state: tuple[Array, ...]) -> Array:
        rest, above, below, _, _ = state
        return (rest >= 0) & (above + below > 1e-18)

    first = (uniform - peak, peak, peak, jnp.zeros_like(mode), mode)
    count = jax.lax.while_loop(unplaced, widen, first)[-1]
    return jnp.where(chance > 0.5, n - count, count)


class Rebased(NamedTuple):
    problem: Problem
    setup: Setup
    back: Array  # from the new parameters to the old
    singular: Array  # whether some term is constant or repeated in this sample


def rebase(problem: Problem, setup: Setup) -> Rebased:
    """Make each part's columns orthonormal on these rows, as preparing them afresh would."""
    rows, outcome = problem.rows, problem.structure.outcome
    share = rows.weight / rows.weight.sum()
    units = [jnp.ones(())] * len(rows.matrices)
    if isinstance(outcome, Amount) and outcome.family.support == "real":
        assert rows.outcome is not None
        units[outcome.part] = jnp.sqrt(share @ (rows.outcome - share @ rows.outcome) ** 2)

    matrices, projectors, reaches, backs, singular = [], [], [], [], jnp.array(False)
    for matrix, unit, columns in zip(rows.matrices, units, problem.structure.columns, strict=True):
        gram, identity = ((matrix * share) @ matrix.mT).mean(0), jnp.eye(matrix.shape[1])
        root = jnp.linalg.cholesky(gram)
        repeated = ~(jnp.diag(root) ** 2 > 1e-11 * gram[0, 0]).all()
        rotation = solve_triangular(jnp.where(repeated, identity, root), identity, lower=True)
        rotated = (
            rotation @ matrix if len(root) > FEW else fold(rotation[..., None] * matrix[:, None], 2)
        )
        matrices.append(unit * rotated)
        projectors.append((matrix @ share) @ rotation.T / unit)
        reaches += [jnp.abs(rotated * (share > 0)).max((0, 2))] * columns
        backs += [unit * rotation.T] * columns
        singular |= repeated
    return Rebased(
        replace(problem, rows=rows._replace(matrices=tuple(matrices))),
        setup._replace(projectors=tuple(projectors), reach=jnp.concatenate(reaches)),
        block_diag(*backs),
        singular,
    )
