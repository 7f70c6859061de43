"""The population that a study samples: its covariates, and both models prepared on them."""

import copy
import inspect
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.prepare import prepare
from rrbayes.assembly.prepared import Prepared
from rrbayes.assembly.specification import Specification
from rrbayes.channels.unlisted import AnyNumber
from rrbayes.data import columns
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.families import Family
from rrbayes.likelihood.problem import Problem, Rows

Covariates = pd.DataFrame | Callable[[np.random.Generator, int], Any] | None

POOL = 2**16


@dataclass(frozen=True)
class StudyPopulation:
    """Equally likely rows of covariates. Answers and outcomes in the problems are placeholders."""

    frame: pd.DataFrame
    generating: Prepared
    fitted: Prepared
    distinct: np.ndarray  # the first row with each pattern of covariates
    shares: np.ndarray  # of each pattern

    def problem(self, prepared: Prepared, rows: np.ndarray, weight: np.ndarray) -> Problem:
        cells = rows if prepared.cell is None else prepared.cell[rows]
        return prepared.problem.take_rows(cells, weight)

    @property
    def people(self) -> Problem:
        """The generating model on each pattern, with weights that sum to 1."""
        return self.problem(self.generating, self.distinct, self.shares)


def read_covariates(
    covariates: Covariates, specs: list[Specification], seed: int
) -> pd.DataFrame | None:
    if any(spec.random_terms for spec in specs):
        raise InputError(
            "A study samples independent respondents, who would say nothing of clustered ones, "
            "so it cannot take a model with random effects. Remove '(1 | group)' from the formula."
        )
    if covariates is None:
        return None
    if not needed_columns(specs) and all(spec.support != "categories" for spec in specs):
        raise InputError("covariates= is given, but no formula or design reads a column of it.")
    if callable(covariates):
        try:
            inspect.signature(covariates).bind(None, None)
        except TypeError:
            raise InputError("A function for covariates= must take (rng, size).") from None
        covariates = covariates(np.random.default_rng(seed), POOL)
    return columns.as_frame(covariates)


def populate(
    generating: Specification, fitted: Specification, table: pd.DataFrame | None, named: list[str]
) -> StudyPopulation:
    """`named` are the names in the truth, which may list a categorical outcome's levels."""
    _check_compatible(generating, fitted)
    needed = needed_columns([generating, fitted])
    if needed and table is None:
        raise InputError(
            f"The model reads {listing(needed)}. Pass covariates=: a data frame to sample rows "
            "from, or a function (rng, size) that returns one."
        )
    frame = pd.DataFrame(index=range(1))
    if needed and table is not None:
        frame = pd.DataFrame({name: columns.column(table, name) for name in needed})
        frame = frame.reset_index(drop=True)
    levels = _outcome_levels(generating, table, named)
    source = _prepare(generating, frame, levels)
    target = source if fitted is generating else _prepare(fitted, frame, levels)
    pattern, first = columns.distinct_rows([frame[name].to_numpy() for name in needed], len(frame))
    return StudyPopulation(frame, source, target, first, np.bincount(pattern) / len(frame))


def needed_columns(specs: Iterable[Specification]) -> list[str]:
    return list(dict.fromkeys(n for s in specs for n in [*s.covariates, *s.design.column_names]))


def _prepare(spec: Specification, frame: pd.DataFrame, levels: list[Hashable]) -> Prepared:
    spec = copy.copy(spec)
    spec.answers = None
    frame = frame.iloc[np.resize(np.arange(len(frame)), max(len(frame), len(levels)))]
    table = spec.design.tabulate(frame)
    possible = np.nan_to_num(table.chances).sum((0, 1)).argmax(1)[table.setting]
    pairs = zip(spec.responses, spec.design.codings, strict=True)
    examples = [[coding.values[0]] * len(frame) for name, coding in pairs if name in spec.channels]
    data = frame.assign(
        **spec.recorded(Rows((), None, possible, None, None, np.array(examples)), [])
    )
    if spec.outcome is not None:
        codes = np.arange(len(frame)) % len(levels)
        data[spec.outcome] = (
            pd.Categorical.from_codes(codes, pd.Index(levels))
            if spec.support == "categories"
            else codes + isinstance(spec.family, Family)
        )
    prepared = prepare(spec, data).exact
    if blank := prepared.units.dropped:
        raise InputError(
            f"covariates= has {blank:,} row(s) with a blank in {listing(frame.columns)}. Drop "
            "them, as with .dropna(), so that n counts complete respondents."
        )
    return prepared


def _outcome_levels(
    spec: Specification, table: pd.DataFrame | None, named: list[str]
) -> list[Hashable]:
    if spec.support != "categories":
        return [0, 1]
    if table is not None and spec.outcome in table:
        return list(columns.categories(columns.column(table, str(spec.outcome))).categories)
    found = (re.fullmatch(r"share\[.*?, (.*)\]", name) for name in named)
    levels: list[Hashable] = list(dict.fromkeys(match[1] for match in found if match))
    if len(levels) < 2:
        raise InputError(
            f"The levels of {spec.outcome!r} are not known. Name each in truth=, as in "
            f"'share[0, low]', or give covariates= a column {spec.outcome!r} that holds them."
        )
    return levels


def _check_compatible(generating: Specification, fitted: Specification) -> None:
    answers = [
        [c.labels if isinstance(c, AnyNumber) else c.values for c in spec.design.codings]
        for spec in (generating, fitted)
    ]
    if answers[0] != answers[1]:
        raise InputError(
            f"generating= gives the answers {answers[0]}, but the fitted model reads {answers[1]}. "
            "Use designs with the same answers."
        )
    if fitted.outcome is None:
        return
    drawn, read = (spec.support for spec in (generating, fitted))
    fits = drawn == read or (read == "real" and drawn in ("count", "positive", "binary"))
    if generating.outcome != fitted.outcome or not fits:
        raise InputError(
            f"The fitted model needs a {read} outcome {fitted.outcome!r}, which generating= does "
            "not draw. Give it that outcome, with a family whose values the fitted one allows."
        )
