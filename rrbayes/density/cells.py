"""A distribution held as masses on intervals, the form that every estimator's answer takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rrbayes.channels.masked_inputs import points, probabilities
from rrbayes.errors import check_integer


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """Each mass is spread evenly from `left` to `right`, or is a point mass if they are equal."""

    left: np.ndarray
    right: np.ndarray
    masses: np.ndarray

    def pdf(self, x: ArrayLike) -> Any:
        """The density at `x`, leaving out point masses."""
        return self.per_width(self.masses, points(x, "x"))

    def cdf(self, x: ArrayLike) -> Any:
        """P(Y <= x)."""
        x = points(x, "x")
        places, atoms = self.left[self.atoms], self.masses[self.atoms]
        total = (x[..., None] >= places) @ atoms
        if len(self._spread):
            after = np.cumsum(self.masses[self._spread])
            ends = np.column_stack([self.left[self._spread], self.right[self._spread]])
            heights = np.column_stack([np.append(0, after[:-1]), after])
            total = total + np.interp(x, ends.ravel(), heights.ravel())
        return np.minimum(total, 1)

    def quantile(self, q: ArrayLike) -> Any:
        """The least value with a share `q` at or below it."""
        return invert(self.knots, self.cdf(self.knots), probabilities(q, "q"))

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """`n` synthetic values."""
        check_integer("n", n)
        return self.quantile(generator(seed).random(n))

    @cached_property
    def atoms(self) -> np.ndarray:
        """The positions of the point masses among the cells, in order of value."""
        return self._in_order(self.left == self.right)

    @cached_property
    def knots(self) -> np.ndarray:
        """Ascending points between which the distribution function is linear."""
        before_jumps = np.nextafter(self.left[self.atoms], -np.inf)
        return np.unique(np.concatenate([self.left, self.right, before_jumps]))

    def covered(self, x: np.ndarray) -> np.ndarray:
        """The share [len(x), cells] of each cell that lies at or below each `x`."""
        widths = np.where(self.left == self.right, np.inf, self.right - self.left)
        inside = (np.clip(x[:, None], self.left, self.right) - self.left) / widths
        return np.where(x[:, None] >= self.right, 1.0, inside)

    def per_width(self, amounts: np.ndarray, x: np.ndarray) -> Any:
        """Amounts on the cells as a density at `x`, joined up between the cells' centres."""
        left, right = self.left[self._spread], self.right[self._spread]
        if not len(left):
            return np.zeros_like(x)[()]
        heights = np.interp(x, (left + right) / 2, amounts[self._spread] / (right - left))
        return heights * ((x >= left[0]) & (x <= right[np.searchsorted(left, x, "right") - 1]))

    @cached_property
    def _spread(self) -> np.ndarray:
        return self._in_order(self.left < self.right)

    def _in_order(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen)[np.argsort(self.left[chosen], kind="stable")]


def invert(knots: np.ndarray, heights: np.ndarray, q: np.ndarray) -> Any:
    """Where a rising piecewise-linear curve first reaches `q`."""
    q = np.clip(q, np.finfo(float).tiny, max(heights[-1], np.finfo(float).tiny))
    after = np.clip(np.searchsorted(heights, q), 1, len(knots) - 1)
    rise = heights[after] - heights[after - 1]
    short = np.clip(heights[after] - q, 0, rise) / np.where(rise > 0, rise, 1)
    short = np.where(q <= heights[0], 1, short)
    # A jump is a piece one float wide, and its value is the upper end.
    is_jump = np.nextafter(knots[after], -np.inf) == knots[after - 1]
    return knots[after] - np.where(is_jump, 0, short) * (knots[after] - knots[after - 1])


def generator(seed: int | None) -> np.random.Generator:
    """Random numbers for synthetic values, which need no secrecy."""
    if seed is not None:
        check_integer("seed", seed, least=0)
    return np.random.default_rng(seed)
