"""A model on its data."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from rrbayes.assembly.basis import Basis
from rrbayes.assembly.grouping import groups_of, loadings
from rrbayes.assembly.parts import Part, PartRole
from rrbayes.assembly.respondents import Reader, Respondents
from rrbayes.assembly.specification import Specification
from rrbayes.data import columns
from rrbayes.data.encoding import Encoding
from rrbayes.data.sampling_designs import SamplingDesign, StratifiedClusters
from rrbayes.data.units import Units
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.chunks import capacity_for, padded
from rrbayes.likelihood.padding import SHARED_ROWS, Padding
from rrbayes.likelihood.problem import Problem, Rows
from rrbayes.likelihood.starts import Setup
from rrbayes.numerics.arrays import Leaf, on_host
from rrbayes.running.precision import float64
from rrbayes.solvers.separation import can_step


@dataclass(frozen=True)
class Prepared:
    """A model on its data. Rows of `problem` are cells of identical respondents where that pays."""

    spec: Specification
    respondents: Respondents
    problem: Problem
    setup: Setup
    parts: list[Part]
    bases: list[Basis]
    outcome_levels: list[Hashable]
    cell: np.ndarray | None  # each respondent's row of `problem`, if they differ
    slopes: tuple[Encoding, ...]  # of each bracket of random effects
    shares_programs: bool = True  # with other small problems, by `padding`

    @cached_property
    def padding(self) -> Padding:
        return Padding.of(self.problem) if self.shares_programs else Padding()

    @property
    def exact(self) -> "Prepared":
        """For jobs of so many steps that padding would cost more than compiling."""
        return replace(self, shares_programs=False) if self.padding.parts else self

    @cached_property
    def on_device(self) -> Problem:
        """`problem` with its padding, as the kernels take it. Call it in float64."""
        if not self.padding.parts:
            return jax.device_put(self.problem, may_alias=True)
        # Quadrature passes over every row many times, and cannot skip those of the padding.
        return self.padding.problem(self.problem, 0 if self.spec.random_terms else SHARED_ROWS)

    @float64
    def run(
        self: Any, kernel: Any, theta: Leaf, *rest: Any, over: Any = None, **static: Any
    ) -> Any:
        """`kernel(theta, problem, *rest)` with padding: on this problem, or `over` other rows."""
        is_own = over is None or over is self.problem
        problem = self.on_device if is_own else self.padding.problem(over)
        return on_host(kernel(self.padding.widen(theta), problem, *rest, **static))

    def __getstate__(self) -> dict[str, Any]:
        # Unpickling would round the JAX arrays to float32.
        return {name: own for name, own in vars(self).items() if name != "on_device"}

    @property
    def units(self) -> Units:
        return self.respondents.units

    def device_variance(self, members: np.ndarray) -> np.ndarray:
        return self.respondents.device_variance(members)

    def per_respondent(self, values: np.ndarray) -> np.ndarray:
        """From values with the problem's rows on their last axis."""
        return values[..., slice(len(self.units.weights)) if self.cell is None else self.cell]

    @property
    def coefficient_names(self) -> list[str]:
        return [f"{part}: {term}" for part, term in self.labels]

    @cached_property
    def labels(self) -> pd.MultiIndex:
        pairs = [
            (name, term)
            for part, basis in zip(self.parts, self.bases, strict=True)
            for name in part.names
            for term in basis.encoding.names
        ]
        found = [dict.fromkeys(side) for side in zip(*pairs, strict=True)]
        codes = [[list(own).index(pair[k]) for pair in pairs] for k, own in enumerate(found)]
        return pd.MultiIndex(
            list(map(list, found)), codes, names=["part", "term"], verify_integrity=False
        )

    def per_coefficient(self, values: list[Any]) -> np.ndarray:
        """One value per term of each part, repeated for each of the part's predictors."""
        pairs = zip(self.parts, values, strict=True)
        return np.concatenate([np.tile(own, len(part.names)) for part, own in pairs])

    def block_diagonal(self, blocks: list[np.ndarray]) -> np.ndarray:
        size = self.problem.size
        whole = np.zeros((size, size))
        for part, where, block in zip(self.parts, self.problem.part_slices, blocks, strict=True):
            whole[where, where] = np.kron(np.eye(len(part.names)), block)
        return whole

    @cached_property
    def to_coefficients(self) -> np.ndarray:
        return self.block_diagonal([basis.to_coefficients for basis in self.bases])

    @cached_property
    def continuous(self) -> np.ndarray:
        """Unit rows that read off the slopes of terms with many values; zero rows for the rest."""
        variables, rows = self.respondents.variables, len(self.respondents.counts)
        many = [
            [len(pd.unique(values[values != 0])) > 2 for values in own]
            for own in (basis.encoding.columns(variables, rows) for basis in self.bases)
        ]
        units = self.block_diagonal([basis.to_standardised for basis in self.bases])
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        return units * self.per_coefficient(many)[:, None]

    @cached_property
    def step_terms(self) -> np.ndarray:
        """Marks the coefficients of continuous terms in which the trait could be a step."""
        return self.problem.in_parts([0]) & can_step(self.problem) & self.continuous.any(1)

    @property
    def may_step(self) -> bool:
        return bool(self.step_terms.any())

    @cached_property
    def by_respondent(self) -> Problem:
        """`problem` with one row for each usable row of the data."""
        if self.cell is None:
            return self.problem
        pad = partial(padded, capacity=capacity_for(len(self.cell)))
        problem = self.problem.take_rows(pad(self.cell), pad(self.respondents.weights))
        return replace(problem, used=np.int32(len(self.cell)))

    def for_new_rows(self, frame: pd.DataFrame) -> tuple[Problem, np.ndarray]:
        """The model of the hidden states on other covariates, and which rows have all of those."""
        of_outcome = (PartRole.OUTCOME, PartRole.SCALE)
        parts = [k for k, part in enumerate(self.parts) if part.role not in of_outcome]
        sides = [*(self.parts[part].terms for part in parts), *(each.terms for each in self.slopes)]
        if relative := [terms.text for terms in sides if terms.text in self._relative_terms]:
            raise InputError(
                f"'~ {relative[0]}' computes a term from the whole column, so it would mean "
                "something else on other rows. Use center(), scale() or a fixed number instead."
            )
        needed = (name for terms in sides for name in terms.variables)
        data = {
            name: self._reader(name)(columns.column(frame, name))
            for name in needed
            if name in self.spec.covariates
        }
        usable = ~np.logical_or.reduce(
            [np.zeros(len(frame), bool), *map(columns.is_blank, data.values())]
        )
        if not (rows := int(usable.sum())):
            raise InputError(f"The new data have no row with all of [{listing(data)}].")
        data, capacity = {name: values[usable] for name, values in data.items()}, capacity_for(rows)
        matrices = tuple(
            basis.matrix(data, rows, capacity)
            if part in parts
            else np.zeros((*self.problem.rows.matrices[part].shape[:2], capacity))
            for part, basis in enumerate(self.bases)
        )
        zeros = np.zeros(capacity, np.int32)
        new = Rows(
            matrices,
            zeros,
            zeros,
            None,
            padded(np.ones(rows), capacity),
            loading=loadings(self.slopes, data, rows, capacity),
        )
        return replace(self.problem, rows=new, used=np.int32(rows)), usable

    @cached_property
    def is_saturated(self) -> bool:
        """Whether every distinct row of the trait's terms has its own free probabilities."""
        used = int(self.problem.used)
        for factor in self.spec.traits:
            matrix = np.asarray(self.problem.rows.matrices[factor.parts[0]])
            irregular = np.sqrt(np.arange(matrix.shape[1]) + np.pi)
            for rows in (min(used, 4096), used):
                if len(np.unique((irregular @ matrix[..., :rows]).round(9))) > matrix.shape[1]:
                    return False
        return True

    @property
    def is_alike(self) -> bool:
        """Whether one row's predictors can stand for all."""
        return not (self.spec.covariates or self.spec.random_terms or self.padding.parts)

    @property
    def has_moments(self) -> bool:
        return self.respondents.unbiased is not None

    @property
    def can_overfit(self) -> bool:
        """Whether a fit's shares may stray from the moment estimates, and those are to be had."""
        return self.has_moments and not self.spec.random_terms and not self.is_saturated

    def _reader(self, name: str) -> Reader:
        text = isinstance(self.respondents.variables[name], pd.Categorical)
        return columns.categories if text else columns.covariate

    @cached_property
    def _relative_terms(self) -> list[str]:
        """Terms such as I(age - age.mean()), which mean something else on other rows."""
        variables, found = self.respondents.variables, []
        for basis, matrix in zip(self.bases, self.problem.rows.matrices, strict=True):
            if basis.encoding.terms.by_row:
                continue
            for row in np.linspace(0, len(self.respondents.counts) - 1, 5).astype(int):
                try:
                    alone = basis.matrix({k: v[[row]] for k, v in variables.items()}, 1, 1)
                except InputError:
                    alone = np.nan * matrix[..., :1]
                if not np.allclose(
                    alone[..., 0], matrix[..., row], 1e-6, 1e-6 * np.abs(matrix[..., row]).max()
                ):
                    found.append(basis.encoding.terms.text)
        return found

    @cached_property
    def clustering(self) -> SamplingDesign | None:
        """The sample's design, or else the first random effect's groups as its clusters."""
        if (sample := self.respondents.sample) is not None:
            return sample.design
        if not self.spec.random_terms:
            return None
        groups = self.groups(self.spec.random_columns[0].group)
        return StratifiedClusters(groups.codes, np.zeros(len(groups.categories), int), np.zeros(1))

    @property
    def group_counts(self) -> dict[str, int]:
        """How many clusters the sample has, and how many groups each random effect has."""
        groups = {f"groups of {g}": len(self.groups(g).categories) for g in self.spec.groupings}
        return self.units.cluster_count | groups

    def facts(self) -> dict[str, str]:
        # A group may be a person who answered several times.
        facts = self.respondents.facts("answers" if self.spec.random_terms else "respondents")
        return self.spec.facts() | facts | {k: f"{n:,}" for k, n in self.group_counts.items()}

    def groups(self, name: str) -> pd.Categorical:
        return groups_of(self.spec.groupings[name], self.respondents.variables)
