"""Laying the default prior over a prepared model's coefficients."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from rrbayes.assembly.parts import PartRole
from rrbayes.assembly.prepared import Prepared
from rrbayes.likelihood.default_prior import (
    DefaultPrior,
    Places,
    SharePrior,
    SlopePrior,
    slope_scale,
)
from rrbayes.likelihood.factors import Amount, Hidden

# The half-normal scale of a random intercept's standard deviation.
GROUP_SD = 1.5
# Columns that correlate more than this may be one variable twice, as age and its square are.
_COLLINEAR = 0.8


class Layout:
    """Which standardised coefficient is an intercept, and which a slope of observed covariates.

    `named` are the places of the coefficients that the user gives priors by name.
    """

    def __init__(self, prepared: Prepared, named: Collection[int] = ()) -> None:
        self.prepared, self.intercept, blocks = prepared, {}, []
        hidden = {part for factor in prepared.problem.structure.hidden for part in factor.parts}
        for part, basis in enumerate(prepared.bases):
            where = prepared.problem.part_slices[part]
            column, transform = 0, basis.to_standardised
            if not basis.encoding.terms.has_intercept:
                column = None
                # 'y ~ 0 + region' is the model 'y ~ region', so it gets the same prior.
                if part in hidden and not any(where.start <= j < where.stop for j in named):
                    column, transform = basis.with_intercept() or (None, transform)
            self.intercept[part] = column
            blocks.append(transform)
        self.from_theta = prepared.block_diagonal(blocks)
        self.to_theta = np.linalg.inv(self.from_theta)

    def places(self, part: int) -> np.ndarray:
        """[predictors, columns]."""
        where = self.prepared.problem.part_slices[part]
        return np.arange(where.start, where.stop).reshape(len(self.prepared.parts[part].names), -1)

    def intercepts(self, factor: Hidden) -> list[int]:
        """Where a hidden variable's intercepts lie; nowhere if its formula has none."""
        if self.intercept[factor.parts[0]] is None:
            return []
        return [j for k in factor.parts for j in self.places(k)[:, self.intercept[k]].tolist()]

    def on_hidden_traits(self, part: int) -> np.ndarray:
        """Marks the columns of terms that name a hidden trait."""
        own, owners = self.prepared.parts[part], self.prepared.bases[part].encoding.owners
        terms = [str(t) for t in own.terms.terms if own.terms.variables_of(t) & set(own.variants)]
        return np.isin(owners, terms)

    def correlation(self, places: Collection[int]) -> np.ndarray:
        """Of these coefficients' columns. Those of the fitted parameters are orthonormal."""
        columns = self.to_theta[:, list(places)]
        return columns.T @ columns

    @cached_property
    def loadings(self) -> np.ndarray:
        """The root mean square of each random term's covariate, over a real outcome's sd."""
        rows, random = self.prepared.problem.rows, self.prepared.problem.structure.random
        units = np.array(
            [self.prepared.bases[part].unit for part in random.targets] if random else []
        )
        if rows.loading is None:
            return 1 / units
        return np.sqrt(rows.loading**2 @ rows.weight / rows.weight.sum()) / units

    @property
    def log_sds(self) -> list[int]:
        random = self.prepared.problem.structure.random
        return [] if random is None else [self.places(part).item() for part in random.sds]

    @cached_property
    def normal_sds(self) -> np.ndarray:
        """For one standard deviation of a covariate, or the whole step between hidden states."""
        prepared, sds = self.prepared, []
        outcome = prepared.problem.structure.outcome
        for part, basis in enumerate(prepared.bases):
            slope = 2.5
            # A wider prior on a logarithm would let a rare state's mean run to absurd values.
            if isinstance(outcome, Amount) and (
                part == outcome.scale_part
                or (part == outcome.part and outcome.family.support != "real")
            ):
                slope = 1.0
            own = np.where(self.on_hidden_traits(part), slope / 2, slope)
            if basis.encoding.terms.has_intercept:
                # For a correlation, 0.7 is close to the LKJ(2) prior.
                own[0] = 0.7 if prepared.parts[part].role is PartRole.CORRELATION else 2.5
            sds.append(own)
        return prepared.per_coefficient(sds)

    def prior(self, taken: Collection[int] = ()) -> DefaultPrior:
        """The default prior of all but the `taken` places."""
        hidden = self.prepared.problem.structure.hidden
        parts = [f.parts[0] for f in hidden if self.intercept[f.parts[0]] is not None]
        slopes = tuple(self._slopes(part, taken) for part in parts)
        shares = tuple(
            self._shares(factor)
            for factor in hidden
            if (places := self.intercepts(factor)) and not set(taken) & set(places)
        )
        free = [k for k, place in enumerate(self.log_sds) if place not in taken]
        precision = self.normal_sds**-2.0
        for places in (list(taken), self.log_sds, *(each.places for each in (*slopes, *shares))):
            precision[np.array(places, int)] = 0
        return DefaultPrior(
            self.to_theta,
            self.from_theta,
            np.zeros(len(precision)),
            precision,
            slopes,
            shares,
            tuple(self.log_sds[k] for k in free),
            GROUP_SD / self.loadings[free],
        )

    def spreads(self, prior: DefaultPrior) -> np.ndarray:
        """Roughly how far each standardised coefficient ranges under `prior`."""
        spreads = self.normal_sds.copy()
        for each in prior.slopes:
            spreads[each.places] = 2 * each.scale[each.scale > 0]
        return spreads

    def _slopes(self, part: int, taken: Collection[int]) -> SlopePrior:
        places = self.places(part)
        free = ~np.isin(places, list(taken)) & ~self.on_hidden_traits(part)
        free[:, self.intercept[part]] = False
        both = free[:, None] & free[..., None]
        correlation = self.correlation(places[0]) * self._related(part)
        values, vectors = np.linalg.eigh(np.where(both, correlation, np.eye(len(correlation))))
        roots = (vectors * values[:, None] ** power @ vectors.mT * both for power in (0.5, -0.5))
        return SlopePrior(_block(places), free * slope_scale(free.sum(1, keepdims=True)), *roots)

    def _related(self, part: int) -> np.ndarray:
        """Marks the pairs of columns that share a variable or nearly repeat each other.

        Only those are made uncorrelated. For others, that would centre a slope's prior on a
        multiple of its neighbour's slope.
        """
        terms = self.prepared.parts[part].terms
        variables = {str(term): terms.variables_of(term) for term in terms.terms}
        owners = self.prepared.bases[part].encoding.owners
        reads = np.array(
            [[name in variables[owner] for name in terms.variables] for owner in owners]
        )
        collinear = np.abs(self.correlation(self.places(part)[0])) > _COLLINEAR
        related = (reads.astype(float) @ reads.T > 0) | collinear
        while ((wider := related.astype(float) @ related > 0) != related).any():
            related = wider
        return related

    def _shares(self, factor: Hidden) -> SharePrior:
        part = factor.parts[0]
        places, random = self.places(part), self.prepared.problem.structure.random
        is_slope = np.arange(places.shape[1]) != self.intercept[part]
        terms = np.flatnonzero(np.equal(random.targets if random else (), part))
        return SharePrior(
            tuple(self.intercepts(factor)),
            factor.link,
            _block(places),
            tuple(self.log_sds[k] for k in terms),
            self.correlation(places[0]) * np.outer(is_slope, is_slope),
            self.loadings[terms],
        )


def _block(places: np.ndarray) -> tuple[Places, ...]:
    return tuple(map(tuple, places.tolist()))
