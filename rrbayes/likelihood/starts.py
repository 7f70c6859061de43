"""Where a search starts."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rrbayes.likelihood.default_prior import DefaultPrior
from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.joint import at_answer
from rrbayes.likelihood.problem import Problem
from rrbayes.numerics.arrays import Leaf


class Setup(NamedTuple):
    """What a fit needs beside the problem."""

    unbiased: Leaf  # weights that estimate each state without bias, [states, settings, answers]
    projectors: tuple[Leaf, ...]  # for each part, [variants, terms]: constants to coefficients
    reach: Leaf  # see `climb`
    prior: DefaultPrior | None = None  # not yet centred on `neutral_start`


def moment_start(problem: Problem, setup: Setup) -> Array:
    """Moment estimates pulled inside their range, with no effect of any covariate."""
    return _start(problem, setup, at_answer(setup.unbiased, problem.rows), _within_groups(problem))


def neutral_start(problem: Problem, setup: Setup) -> Array:
    """Equally likely states that share the outcome's pooled distribution."""
    states = len(setup.unbiased)
    return _start(problem, setup, jnp.full((states, 1), 1 / states))


def _start(problem: Problem, setup: Setup, states: Array, within: Array | None = None) -> Array:
    rows, structure = problem.rows, problem.structure
    weight = rows.weight / rows.weight.sum()
    targets: dict[int, Array] = {}
    for factor in structure.hidden:
        targets |= factor.start((states * weight).sum(1))
    if structure.outcome is not None and rows.outcome is not None:
        targets |= structure.outcome.start(rows.outcome, weight, states * weight)
    if structure.random is not None:
        targets |= structure.random.start(targets)
    if structure.outcome is not None and within is not None:
        targets |= structure.outcome.start(within, weight, states * weight)
    return jnp.concatenate(
        [
            (targets[part] * projector[:, None]).mean(0).ravel()
            for part, projector in enumerate(setup.projectors)
        ]
    )


def _within_groups(problem: Problem) -> Array | None:
    """An outcome without the level of its random effect's groups, which would swamp the trait's."""
    rows, random, outcome = problem.rows, problem.structure.random, problem.structure.outcome
    if random is None or not isinstance(outcome, Amount) or outcome.part not in random.targets:
        return None
    values, weight = jnp.asarray(rows.outcome), rows.weight
    group = rows.cluster[random.targets.index(outcome.part)]  # pyright: ignore
    totals = jnp.zeros(len(problem.cluster_weights)).at[group]  # pyright: ignore
    level = (totals.add(values * weight) / (totals.add(weight) + 1e-300))[group]
    pooled = values @ weight / weight.sum()
    if outcome.family.support == "real":
        return values - level + pooled
    return jnp.where(level > 0, values / level, 1) * pooled
