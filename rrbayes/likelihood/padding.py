"""The one shape that all small problems of a structure share, so that they share its programs.

Padding is added on the way into a kernel and taken off its results. A padded column is zero, and
its coefficient stays 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rrbayes.likelihood.chunks import aligned_zeros, padded, padded_rows
from rrbayes.likelihood.default_prior import DefaultPrior, Places, SlopePrior
from rrbayes.likelihood.problem import Problem
from rrbayes.likelihood.starts import Setup
from rrbayes.numerics.arrays import Leaf
from rrbayes.numerics.newton import Optimum

SHARED_TERMS, SHARED_ROWS = 16, 6144
# Beyond this, the padded parameters would cost each fit more than compiling costs once.
_MOST_PARAMETERS = 80


@dataclass(frozen=True)
class Padding:
    """For each part: its predictors, its terms, and how many those become. `Padding()` is none."""

    parts: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def of(cls, problem: Problem) -> "Padding":
        structure, terms = problem.structure, [m.shape[1] for m in problem.rows.matrices]
        main = [factor.parts[0] for factor in structure.traits]
        main += [] if structure.outcome is None else [structure.outcome.part]
        # Scales and unknown rates seldom have covariates.
        wide = [SHARED_TERMS if k in main or count > 1 else 1 for k, count in enumerate(terms)]
        is_small = problem.used <= SHARED_ROWS and max(terms) <= SHARED_TERMS
        if not is_small or np.dot(structure.columns, wide) > _MOST_PARAMETERS:
            return cls()
        return cls(tuple(zip(structure.columns, terms, wide, strict=True)))

    @cached_property
    def _is_real(self) -> np.ndarray:
        blocks = (np.tile(np.arange(wide) < terms, count) for count, terms, wide in self.parts)
        return np.concatenate(list(blocks))

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.where(self._is_real, self._is_real.cumsum() - 1, -1)

    def widen(self, array: Leaf, *axes: int, fill: float = 0) -> Leaf:
        """With padding on the `axes` that run over the parameters: by default, the last."""
        for axis in (axes or (-1,)) if self.parts else ():
            array = np.take(array, self._ranks, axis)
            np.moveaxis(array, axis, 0)[~self._is_real] = fill
        return array

    def narrow(self, array: Leaf, *axes: int) -> Leaf:
        for axis in (axes or (-1,)) if self.parts else ():
            array = np.compress(self._is_real, array, axis)
        return array

    def problem(self, problem: Problem, rows: int = SHARED_ROWS) -> Problem:
        """With padded columns, and at least this many `rows`."""
        if not self.parts:
            return problem
        rows, matrices = max(rows, capacity := len(problem.rows.weight)), []
        for matrix, (_, terms, wide) in zip(problem.rows.matrices, self.parts, strict=True):
            matrices.append(aligned_zeros((len(matrix), wide, rows)))
            matrices[-1][:, :terms, :capacity] = matrix
        return replace(
            problem, rows=padded_rows(problem.rows, tuple(matrices), rows), ranks=self._ranks
        )

    def setup(self, setup: Setup) -> Setup:
        if not self.parts:
            return setup
        pairs = zip(setup.projectors, self.parts, strict=True)
        projectors = tuple(padded(projector, wide) for projector, (_, _, wide) in pairs)
        prior = setup.prior and self.prior(setup.prior)
        return Setup(setup.unbiased, projectors, self.widen(setup.reach, fill=1), prior)

    def optimum(self, optimum: Optimum) -> Optimum:
        if not self.parts:
            return optimum
        extra = np.eye(len(self._ranks))[:, ~self._is_real]
        return optimum._replace(
            theta=self.widen(optimum.theta),
            curvatures=padded(optimum.curvatures, len(extra), np.abs(optimum.curvatures[-1]) + 1e3),
            directions=np.hstack([self.widen(optimum.directions, 0), extra]),
            flat=padded(optimum.flat, len(extra)),
        )

    def unpadded(self, optimum: Optimum) -> Optimum:
        """The solver gives padding the greatest curvature, so its directions come last."""
        size = len(theta := self.narrow(optimum.theta))
        return optimum._replace(
            theta=theta,
            curvatures=optimum.curvatures[:size],
            directions=self.narrow(optimum.directions, 0)[:, :size],
            flat=optimum.flat[:size],
        )

    def prior(self, prior: DefaultPrior) -> DefaultPrior:
        if not self.parts:
            return prior
        moved = np.flatnonzero(self._is_real)
        widths = np.concatenate([[wide] * count * terms for count, terms, wide in self.parts])

        def places(old: Places) -> Places:
            return tuple(moved[list(old)].tolist())

        def block(old: tuple[Places, ...]) -> tuple[Places, ...]:
            return tuple(tuple(range(moved[j], moved[j] + widths[j])) for j, *_ in old)

        def square(matrix: np.ndarray, first: int) -> np.ndarray:
            return padded(padded(matrix, widths[first]).mT, widths[first]).mT

        slopes = [
            SlopePrior(
                block(each.block),
                padded(each.scale, widths[first := each.block[0][0]]),
                square(each.root, first),
                square(each.inverse_root, first),
            )
            for each in prior.slopes
        ]
        shares = [
            replace(
                each,
                places=places(each.places),
                block=block(each.block),
                log_sds=places(each.log_sds),
                correlation=square(each.correlation, each.block[0][0]),
            )
            for each in prior.shares
        ]
        return DefaultPrior(
            self.widen(prior.to_theta, 0, 1),
            self.widen(prior.from_theta, 0, 1),
            self.widen(prior.centre),
            self.widen(prior.precision),
            tuple(slopes),
            tuple(shares),
            places(prior.log_sds),
            prior.sd_scales,
        )
