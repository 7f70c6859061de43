"""A model with its data, as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.channel import Reported
from rrbayes.likelihood.factors import Amount, Category, Hidden, Predictors
from rrbayes.likelihood.random_effects import RandomEffects
from rrbayes.numerics.arrays import STATIC, Leaf


@dataclass(frozen=True)
class Structure:
    """What a model is made of. It is static: equal structures share compiled programs."""

    columns: tuple[int, ...]  # predictors per variant, for each part
    traits: tuple[Hidden, ...]
    events: tuple[Hidden, ...]  # whose chances are the design's unknowns
    outcome: Amount | Category | None
    random: RandomEffects | None
    reported: tuple[Reported, ...]
    user_code: tuple[str, ...] = ()  # fingerprints of any channels and family of the user's

    @property
    def hidden(self) -> tuple[Hidden, ...]:
        return self.traits + self.events

    @property
    def factors(self) -> tuple[Hidden | Amount | Category | RandomEffects, ...]:
        return (*self.hidden, *(each for each in (self.outcome, self.random) if each is not None))


class Rows(NamedTuple):
    """Respondents, or cells of identical ones, on the last axis."""

    matrices: tuple[Leaf, ...]  # for each part, [variants, terms, rows]
    setting: Leaf  # which of the device's matrices applies
    answer: Leaf
    outcome: Leaf | None
    weight: Leaf
    reports: Leaf | None = None  # one row for each of `Structure.reported`
    group: Leaf | None = None  # for estimands by group
    # For random effects, each [terms, rows]:
    cluster: Leaf | None = None  # a place in the vector of all terms' effects
    loading: Leaf | None = None  # the term's covariate, unless all are intercepts
    effect: Leaf | None = None  # the standardised effect, where it is given
    seen: Leaf | None = None  # like `cluster`, for rows that may be of new clusters (-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Rows from `used` on are padding of zero weight."""

    structure: Structure = field(metadata=STATIC)
    log_device: Leaf  # log P(answer | state), [states, settings, answers]
    rows: Rows
    used: Leaf
    cluster_weights: Leaf | None = None  # how much each cluster counts; 0 for padding
    ranks: Leaf | None = None  # of each parameter among the real ones, and -1 for padding

    @property
    def part_slices(self) -> list[slice]:
        """Where each part's coefficients, [columns, terms], lie in the parameter vector."""
        slices, start = [], 0
        for columns, matrix in zip(self.structure.columns, self.rows.matrices, strict=True):
            slices.append(slice(start, start := start + columns * matrix.shape[-2]))
        return slices

    @property
    def size(self) -> int:
        return self.part_slices[-1].stop

    def in_parts(self, parts: Iterable[int]) -> np.ndarray:
        """Marks the parameters of these parts."""
        sizes = [where.stop - where.start for where in self.part_slices]
        return np.repeat(np.isin(np.arange(len(sizes)), list(parts)), sizes)

    @property
    def is_real(self) -> Leaf:
        """Marks the parameters that are not padding."""
        return np.ones(self.size, bool) if self.ranks is None else self.ranks >= 0

    def in_place(self, values: Array) -> Array:
        """A vector that starts with the real parameters, laid out as the parameters are."""
        return values if self.ranks is None else jnp.where(self.is_real, values[self.ranks], 0)

    def with_rows(self, **changes: Leaf) -> "Problem":
        return replace(self, rows=self.rows._replace(**changes))

    def take_rows(self, rows: Leaf, weight: Leaf) -> "Problem":
        taken = jax.tree.map(lambda array: array[..., rows], self.rows)
        return replace(self, rows=taken._replace(weight=weight), used=np.int32(len(rows)))

    def as_one_row(self) -> "Problem":
        """Without covariates, the first row's predictors stand for everyone's."""
        return self.take_rows(np.zeros(1, int), self.rows.weight.sum(keepdims=True))


def linear_predictors(theta: Array, problem: Problem, least: float = 0.0) -> Predictors:
    """With every probability or rate that lies below `least` raised to it."""
    parts = zip(problem.part_slices, problem.structure.columns, problem.rows.matrices, strict=True)
    predictors = tuple(theta[where].reshape(count, -1) @ matrix for where, count, matrix in parts)
    pulled = dict(enumerate(predictors))
    for factor in problem.structure.factors if least else ():
        pulled |= factor.pull_inside(predictors, least)
    return tuple(pulled.values())
