"""From a specification and a table to the arrays that the engines take."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from rrbayes.assembly.basis import Basis
from rrbayes.assembly.grouping import groups_of, loadings, with_clusters
from rrbayes.assembly.outcomes import outcome_codes, read_outcome
from rrbayes.assembly.respondents import Reader, Respondents, read_respondents
from rrbayes.assembly.specification import Part, Specification
from rrbayes.channels.design import check_informative, unbiased_weights
from rrbayes.data import columns
from rrbayes.data.columns import Column
from rrbayes.data.encoding import Encoding
from rrbayes.data.survey import Survey
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.joint import IMPOSSIBLE, Problem, Rows
from rrbayes.likelihood.padding import capacity_for, padded
from rrbayes.solvers.em import Setup
from rrbayes.solvers.separation import can_step

MAX_PARAMETERS = 2000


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

    @cached_property
    def on_device(self) -> Problem:
        """`problem` as JAX arrays. Call it in float64."""
        return jax.device_put(self.problem, may_alias=True)

    def __getstate__(self) -> dict[str, Any]:
        # Unpickling would round the JAX arrays to float32.
        return {name: own for name, own in vars(self).items() if name != "on_device"}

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
        size = len(self.setup.reach)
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
        first = np.arange(len(self.setup.reach)) < self.problem.part_slices[0].stop
        return first & can_step(self.problem) & self.continuous.any(1)

    @cached_property
    def by_respondent(self) -> Problem:
        """`problem` with one row for each usable row of the data."""
        if self.cell is None:
            return self.problem
        capacity = capacity_for(len(self.cell))
        cells = padded(self.cell, capacity)
        rows = jax.tree.map(lambda array: array[..., cells], self.problem.rows)
        rows = rows._replace(weight=padded(self.respondents.weights, capacity))
        return replace(self.problem, rows=rows, used=np.int32(len(self.cell)))

    def for_new_rows(self, frame: pd.DataFrame, parts: list[int]) -> tuple[Problem, np.ndarray]:
        """The model's `parts` on other covariates, and which rows have all of those."""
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
    def can_overfit(self) -> bool:
        """Whether a fit's shares may stray from the moment estimates, and those are to be had."""
        has_moments = self.respondents.unbiased is not None and self.spec.random is None
        return has_moments and not self.is_saturated

    @property
    def has_shares_only(self) -> bool:
        """Whether the parameters are no more than the joint states' shares."""
        return len(self.setup.reach) < len(self.problem.log_device)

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

    @property
    def hidden_parts(self) -> list[int]:
        structure = self.problem.structure
        random = [] if structure.random is None else structure.random.parts
        return [*(part for factor in structure.hidden for part in factor.parts), *random]

    @property
    def clusters(self) -> pd.Categorical:
        """Each respondent's group of the random intercept."""
        assert self.spec.group is not None
        return self.groups(self.spec.group)

    @property
    def group_counts(self) -> dict[str, int]:
        """How many clusters the sample has, or how many groups each random effect has."""
        if (sample := self.respondents.sample) is not None:
            return sample.cluster_count
        return {f"groups of {g}": len(self.groups(g).categories) for g in self.spec.groupings}

    def facts(self) -> dict[str, str]:
        if self.spec.random is None:
            return self.respondents.facts()
        # A group may be a person who answered several times.
        groups = {name: f"{count:,}" for name, count in self.group_counts.items()}
        return self.respondents.facts("answers") | groups

    def groups(self, name: str) -> pd.Categorical:
        return groups_of(self.spec.groupings[name], self.respondents.variables)


def prepare(
    spec: Specification, data: Any, counts: str | None = None, survey: Survey | None = None
) -> Prepared:
    if spec.random_terms and survey is not None:
        raise InputError(
            "survey= cannot be combined with random effects. For population estimates drop "
            "'(1 | group)' and name the group in rb.Survey(clusters=)."
        )
    readers: dict[str, Reader] = {
        name: partial(columns.covariate, as_category=declared)
        for name, declared in spec.covariates.items()
    }
    if spec.outcome is not None:
        readers[spec.outcome] = partial(read_outcome, family=spec.family)
    for bracket in spec.random_terms:
        readers |= {name: columns.categories for name in bracket.columns if name not in readers}
    respondents = read_respondents(
        data, spec.responses, spec.design, spec.answers, readers, counts, survey
    )
    return prepare_respondents(spec, respondents)


def prepare_respondents(spec: Specification, respondents: Respondents) -> Prepared:
    if respondents.sample is not None:
        respondents.sample.check_levels(
            {
                name: pd.Categorical(respondents.variables[name])
                if declared
                else respondents.variables[name]
                for name, declared in spec.covariates.items()
            }
        )
    outcome, levels = outcome_codes(spec, respondents)
    structure, parts = spec.assemble(levels)
    variables = respondents.variables
    setting, answer, weight = respondents.setting, respondents.answer, respondents.weights
    cell = None
    counts, sides = respondents.counts, [each.terms for each in (*parts, *spec.random_terms)]
    if all(terms.by_row for terms in sides) and _worth_collapsing(variables, len(weight)):
        answers = respondents.chances.shape[-1]
        cell, first = columns.distinct_rows(
            [setting * answers + answer, *variables.values()], len(weight)
        )
        variables = {name: values[first] for name, values in variables.items()}
        setting, answer, weight = setting[first], answer[first], np.bincount(cell, weight)
        outcome, counts = None if outcome is None else outcome[first], np.bincount(cell, counts)

    rows, capacity = len(weight), capacity_for(len(weight))
    bases, matrices, parameters = [], [], 0
    for part in parts:
        unit = 1.0
        if (
            outcome is not None
            and part.names == ("outcome",)
            and getattr(spec.family, "support", None) == "real"
        ):
            unit = float(np.sqrt(np.cov(outcome, aweights=weight, ddof=0)))
        encoding, built = Encoding.learn(part.terms, part.variants, variables, counts)
        if (parameters := parameters + len(part.names) * len(built)) > MAX_PARAMETERS:
            raise InputError(
                f"With '~ {part.terms.text}' for each of {len(part.names)} predictors, the model "
                f"has {parameters:,} coefficients or more, and the limit is {MAX_PARAMETERS:,}. "
                "Remove terms, or merge states or categories."
            )
        basis, matrix = Basis.learn(encoding, built, weight, capacity, unit)
        bases.append(basis)
        matrices.append(matrix)

    chances = respondents.chances.reshape(-1, *respondents.chances.shape[2:])
    if not spec.design.unknowns:
        check_informative(chances, spec.design)
    with np.errstate(divide="ignore"):
        log_device = np.maximum(np.log(chances), IMPOSSIBLE)
    problem = Problem(
        structure,
        _pad_settings(log_device),
        Rows(
            tuple(matrices),
            padded(setting, capacity),
            padded(answer, capacity),
            None if outcome is None else padded(outcome, capacity, outcome[0]),
            padded(weight, capacity),
        ),
        np.int32(rows),
    )
    slopes = tuple(
        Encoding.learn(each.terms, {}, variables, counts)[0] for each in spec.random_terms
    )
    if slopes:
        problem = with_clusters(problem, spec, variables, slopes)
    setup = Setup(
        _pad_settings(_start_weights(spec, respondents)),
        tuple(basis.projector for basis in bases),
        np.concatenate([np.tile(b.reach, len(p.names)) for p, b in zip(parts, bases, strict=True)]),
    )
    return Prepared(spec, respondents, problem, setup, parts, bases, levels, cell, slopes)


def _worth_collapsing(variables: Mapping[str, Column], rows: int) -> bool:
    """Whether a spread of rows repeats itself, so that cells will be far fewer than rows."""
    if rows <= 256:
        return False
    probe = [values[:: max(rows // 1024, 1)] for values in variables.values()]
    if len(probe) > 2 and rows < 8192:
        return False
    size = len(probe[0]) if probe else 1024
    return len(columns.distinct_rows(probe, size)[1]) < 0.9 * size


def _pad_settings(table: np.ndarray) -> np.ndarray:
    settings = table.shape[1]
    capacity = 1 if settings == 1 else 4 ** int(np.ceil(np.log2(settings) / 2))
    return table[:, np.minimum(np.arange(capacity), settings - 1)]


def _start_weights(spec: Specification, respondents: Respondents) -> np.ndarray:
    """Unbiased weights for the joint states, at a first guess of each unknown."""
    if respondents.unbiased is not None:
        return respondents.unbiased
    evasive = {part.share for part in spec.noncompliance}
    corners = np.ones(1)
    for unknown in spec.design.unknowns:
        corners = np.kron(corners, [0.9, 0.1] if unknown in evasive else [0.5, 0.5])
    weights = unbiased_weights(np.einsum("tcga,c->tga", respondents.chances, corners))
    return np.einsum("tga,c->tcga", weights, corners).reshape(-1, *weights.shape[1:])
