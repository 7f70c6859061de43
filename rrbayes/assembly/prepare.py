"""From a specification and a table to the arrays that the engines take."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from rrbayes.assembly.basis import Basis
from rrbayes.assembly.grouping import groups_of, with_clusters
from rrbayes.assembly.outcomes import outcome_codes, read_outcome
from rrbayes.assembly.parts import PartRole
from rrbayes.assembly.prepared import Prepared
from rrbayes.assembly.respondents import Reader, Respondents, read_respondents
from rrbayes.assembly.specification import Specification
from rrbayes.channels.design import check_informative
from rrbayes.channels.inversion import unbiased_weights
from rrbayes.data import columns
from rrbayes.data.columns import Column
from rrbayes.data.encoding import Encoding
from rrbayes.data.survey import Survey
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.channel import IMPOSSIBLE
from rrbayes.likelihood.chunks import capacity_for, padded_rows
from rrbayes.likelihood.families import FAMILIES, Family
from rrbayes.likelihood.joint import log_evidence
from rrbayes.likelihood.problem import Problem, Rows
from rrbayes.likelihood.starts import Setup
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled, fingerprint

MAX_PARAMETERS = 2000


def prepare(
    spec: Specification, data: Any, counts: str | None = None, survey: Survey | None = None
) -> Prepared:
    if isinstance(survey, Survey):
        data, survey = _with_groups_as_clusters(spec, data, survey)
    readers: dict[str, Reader] = {
        name: partial(columns.covariate, as_category=declared)
        for name, declared in spec.covariates.items()
    }
    if spec.outcome is not None and spec.family is not None:
        readers[spec.outcome] = partial(read_outcome, family=spec.family)
    for bracket in spec.random_terms:
        readers |= {name: columns.categories for name in bracket.columns if name not in readers}
    respondents = read_respondents(
        data, spec.responses, spec.design, spec.answers, readers, counts, survey
    )
    return prepare_respondents(spec, respondents)


def _with_groups_as_clusters(spec: Specification, data: Any, survey: Survey) -> tuple[Any, Survey]:
    is_finite = (survey.population, survey.fraction) != (None, None)
    if is_finite and (spec.random_terms or spec.channels):
        raise InputError(
            "A finite population shrinks the sampling variance alone, which cannot be told from "
            "that of a random effect or of a channel's noise. Give rb.Survey(weights=) instead."
        )
    if spec.group is None or survey.clusters is not None or survey.replicates is not None:
        return data, survey
    frame, names = columns.as_frame(data, spec.responses), spec.groupings[spec.group]
    groups = groups_of(names, {n: columns.categories(columns.column(frame, n)) for n in names})
    # Rows with a blank group are not analysed, and share one more cluster.
    clusters = f"groups of {spec.group}"
    return frame.assign(**{clusters: groups.codes}), replace(survey, clusters=clusters)


def prepare_respondents(spec: Specification, respondents: Respondents) -> Prepared:
    variables = respondents.variables
    if respondents.sample is not None:
        for name, is_category in spec.covariates.items():
            values = pd.Categorical(variables[name]) if is_category else variables[name]
            respondents.sample.check_levels({name: values})
    outcome, levels = outcome_codes(spec, respondents)
    structure, parts = spec.assemble(levels)
    structure = replace(structure, user_code=_user_code(spec))
    reports = np.array(list(respondents.reports.values())) if respondents.reports else None
    people = Rows(
        (), respondents.setting, respondents.answer, outcome, respondents.weights, reports
    )
    cell, counts, read = None, respondents.counts, variables | respondents.reports
    sides = [each.terms for each in (*parts, *spec.random_terms)]
    if all(terms.by_row for terms in sides) and _worth_collapsing(read, len(counts)):
        pattern = people.setting * respondents.chances.shape[-1] + people.answer
        cell, first = columns.distinct_rows([pattern, *read.values()], len(counts))
        variables = {name: values[first] for name, values in variables.items()}
        weight, counts = np.bincount(cell, people.weight), np.bincount(cell, counts)
        people = jax.tree.map(lambda values: values[..., first], people)._replace(weight=weight)

    weight = people.weight
    rows, capacity = len(weight), capacity_for(len(weight))
    bases, matrices, parameters = [], [], 0
    for part in parts:
        unit = 1.0
        if part.role is PartRole.OUTCOME and spec.support == "real":
            unit = float(np.sqrt(np.cov(people.outcome, aweights=weight, ddof=0)))  # pyright: ignore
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
    if not spec.design.unknowns and not spec.channels and respondents.skipped is None:
        check_informative(chances, spec.design)
    with np.errstate(divide="ignore"):
        log_device = np.maximum(np.log(chances), IMPOSSIBLE)
    people = padded_rows(people, tuple(matrices), capacity)
    problem = Problem(structure, _pad_settings(log_device, spec), people, np.int32(rows))
    slopes = tuple(
        Encoding.learn(each.terms, {}, variables, counts)[0] for each in spec.random_terms
    )
    if slopes:
        problem = with_clusters(problem, spec, respondents, variables, slopes)
    setup = Setup(
        _pad_settings(_start_weights(spec, respondents), spec),
        tuple(basis.projector for basis in bases),
        np.concatenate([np.tile(b.reach, len(p.names)) for p, b in zip(parts, bases, strict=True)]),
    )
    prepared = Prepared(spec, respondents, problem, setup, parts, bases, levels, cell, slopes)
    if spec.channels:
        _check_reports(prepared)
    return prepared


@float64
def _user_code(spec: Specification) -> tuple[str, ...]:
    family, number, calls = spec.family, np.ones(1), []
    for channel in spec.channels.values():
        calls += [(channel.log_evidence, number, number), (channel.draw, jax.random.key(0), number)]
    if isinstance(family, Family) and FAMILIES.get(family.name) is not family:
        calls += [(family.log_density, number, number, number), (family.moments, number, number)]
        calls += [(family.draw, jax.random.key(0), number, number)]
    return tuple(fingerprint(*call) for call in calls)


@compiled
def evidence_of(_: Any, problem: Problem) -> Array:
    return log_evidence(problem)


def _check_reports(prepared: Prepared) -> None:
    evidence = prepared.per_respondent(prepared.run(evidence_of, prepared.setup.reach))
    if (bad := ~(evidence.max(0) > IMPOSSIBLE / 2) | np.isinf(evidence).any(0)).any():
        name = next(iter(prepared.spec.channels))
        columns.refuse_cell(
            prepared.respondents.column(name),
            bad,
            f"but the reports of that row in {listing(prepared.spec.channels)} have no finite "
            "density under any true value. Correct the row or the channel.",
        )


def _worth_collapsing(variables: Mapping[str, Column], rows: int) -> bool:
    """Whether a spread of rows repeats itself, so that cells will be far fewer than rows."""
    if rows <= 256:
        return False
    probe = [values[:: max(rows // 1024, 1)] for values in variables.values()]
    if len(probe) > 2 and rows < 8192:
        return False
    size = len(probe[0]) if probe else 1024
    return len(columns.distinct_rows(probe, size)[1]) < 0.9 * size


def _pad_settings(table: np.ndarray, spec: Specification) -> np.ndarray:
    settings, capacity = table.shape[1], 1
    if spec.design.column_names or spec.responses[1:]:
        capacity = max(4 ** int(np.ceil(np.log2(settings) / 2)), 16)
    return table[:, np.minimum(np.arange(capacity), settings - 1)]


def _start_weights(spec: Specification, respondents: Respondents) -> np.ndarray:
    """Unbiased weights for the joint states, at a first guess of each unknown."""
    if respondents.unbiased is not None:
        return respondents.unbiased
    evasive = {part.share for part in spec.states.noncompliance}
    events = np.ones(1)
    for unknown in spec.design.unknowns:
        events = np.kron(events, [0.9, 0.1] if unknown in evasive else [0.5, 0.5])
    weights = unbiased_weights(np.einsum("tcga,c->tga", respondents.chances, events))
    return np.einsum("tga,c->tcga", weights, events).reshape(-1, *weights.shape[1:])
