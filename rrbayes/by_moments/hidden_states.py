"""Bourke's simple estimators, which assume nothing about the other variable's distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.respondents import Respondents, read_respondents
from rrbayes.assembly.states import Variable
from rrbayes.by_moments.equations import (
    amount_estimates,
    category_estimates,
    share_estimates,
    state_shares,
)
from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import check_design
from rrbayes.channels.design import MAX_STATES, Design, check_informative
from rrbayes.data import columns
from rrbayes.data.survey import Survey
from rrbayes.data.units import Units
from rrbayes.errors import InputError, listing
from rrbayes.notes import Concern, Note, warn
from rrbayes.quantities.catalogue import moment_names, share_names
from rrbayes.quantities.intervals import Estimates
from rrbayes.tables import Summarised, Summary, estimate_table


def moments(
    data: Any,
    response: str | Sequence[str],
    design: Design,
    variable: str | None = None,
    *,
    categorical: bool = False,
    counts: str | None = None,
    survey: Survey | None = None,
    answers: AnswerMap | None = None,
) -> "Moments":
    """Estimate the hidden states' shares, and a variable's distribution in each, by moments.

    Parameters
    ----------
    data
        A table with one respondent a row, or one cell a row with `counts`.
    response
        The column of randomized answers, or a list of them for a joint design.
    design
        A design whose probabilities are all known.
    variable
        A directly observed column. Numbers get a mean and a variance for each state (Bourke's
        eq. 2.4 and 2.5); text, booleans and categoricals get shares (eq. 2.1).
    categorical
        Treat a numeric `variable` as categories.
    counts
        The column that says how many respondents each row stands for.
    survey
        The sampling design, for weighted estimates and design-based errors.
    answers
        What each recorded value means, such as ``{1: "yes", 2: "no", 9: None}``.
    """
    responses = [response] if isinstance(response, str) else list(response)
    if len(responses) != len(check_design(design).codings):
        raise InputError(
            f"The design has {len(design.codings)} question(s), but response= names "
            f"{listing(responses)}. Name one column for each."
        )
    if (
        not isinstance(variable, str | None)
        or variable in responses
        or (categorical and variable is None)
    ):
        raise InputError("variable= must name one directly observed column, not the response.")

    def read(series: pd.Series) -> columns.Column:
        labelled = categorical or pd.api.types.infer_dtype(series) == "boolean"
        return columns.categories(series) if labelled else columns.covariate(series)

    readers = {} if variable is None else {variable: read}
    respondents = read_respondents(data, responses, design, answers, readers, counts, survey)
    check_invertible(respondents, design)
    for message in contradictions(respondents, design):
        warn(message)
    return Moments(respondents, design, variable)


def check_invertible(respondents: Respondents, design: Design) -> None:
    if design.unknowns:
        raise InputError(
            f"Moments need known probabilities, but {listing(design.unknowns.values())} is "
            "unknown. Fit rb.Model instead."
        )
    if respondents.skipped is None:
        check_informative(respondents.chances, design)
    elif respondents.unbiased is None or respondents.skipped.any(0).all():
        raise InputError(
            "The joint states' shares cannot be told by moments: some combination of answers "
            "always went with a skipped question. Analyse each question alone, or fit rb.Model."
        )
    if respondents.unbiased is None:
        raise InputError(
            f"For some rows' values of {listing(design.column_names)} the answer cannot tell the "
            "states apart, and moments need every row to. Remove those rows or fit rb.Model."
        )
    if respondents.n < 2:
        raise InputError("A standard error needs at least two respondents.")


@dataclass(frozen=True, repr=False)
class Moments(Summarised):
    """Moment estimates. They are never clipped: one outside its range is flagged in `notes`."""

    _respondents: Respondents
    design: Design
    variable: str | None

    @property
    def n(self) -> int:
        return self._respondents.n

    def prevalence(self, *, level: float = 0.95) -> pd.DataFrame:
        """The unbiased estimate of each state's share (eq. 2.3).

        The interval leaves [0, 1] only where the estimate does.
        """
        rows = self._trait.indicators()
        chosen = [int(np.argmax(marks)) for marks in rows.values()]
        return estimate_table(list(rows), *(part[chosen] for part in self._shares(level)))

    @property
    def _trait(self) -> Variable:
        return Variable(self.design.states, np.arange(len(self.design.states)))

    def _shares(self, level: float) -> Estimates:
        people, count = self._respondents, len(self.design.states)
        assert people.unbiased is not None
        device = people.device_variance(np.eye(count)) @ people.tally.sum(1) / self.n
        z = people.units.student_of_shares().critical_value(level)
        if people.sample is not None:
            return share_estimates(self._states, people.units, z, device, is_plain=False)
        states, cells = people.unbiased.reshape(count, -1), Units(people.tally.ravel())
        return share_estimates(states, cells, z, device, is_plain=people.skipped is None)

    def totals(self, *, level: float = 0.95) -> pd.DataFrame:
        """How many people of the population are in each state. It needs `survey=`."""
        sample, table = self._respondents.units.as_sample(), self.prevalence(level=level)
        return sample.totals(table, state_shares(self._states[-len(table) :], sample), level)

    @cached_property
    def _states(self) -> np.ndarray:
        people = self._respondents
        return people.unbiased[:, people.setting, people.answer]  # pyright: ignore

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The variable's mean and variance, or its categories' shares, in each hidden state.

        Standard errors come from each respondent's influence on the ratio. A state whose
        estimated share is not above 0 has no such estimates, and gets NaN.
        """
        values, states, answer, units = self._cells
        given = states, units, units.student_of_shares().critical_value(level), self._shares(level)
        if isinstance(values, pd.Categorical):
            # Each row has an influence on each share, so categories are taken a few at a time.
            count, size = len(values.categories), max(2**16 // states.size, 1)
            blocks = np.array_split(np.arange(count)[:, None], -(-count // size))
            found = [category_estimates(1.0 * (values.codes == own), *given) for own in blocks]
            names = share_names(self.design.states, list(values.categories))
            return estimate_table(names, *np.concatenate(found, axis=2).reshape(4, -1))
        answered = (answer == np.flatnonzero(np.bincount(answer))[:, None]).astype(float)
        found = amount_estimates(values, answered, *given)
        return estimate_table(moment_names(self.design.states), *map(np.ravel, found))

    def in_classes(self) -> "Moments":
        """With a numeric variable cut into about 12 classes, so that `by_state` gives shares.

        Up to 20 distinct values each get their own class.
        """
        people = self._respondents
        if isinstance(values := self._cells[0], pd.Categorical):
            return self
        classes = columns.in_classes(values, people.weights)
        return replace(self, _respondents=replace(people, variables={self.variable: classes}))

    @cached_property
    def _cells(self) -> tuple[columns.Column, np.ndarray, np.ndarray, Units]:
        people = self._respondents
        if self.variable is None:
            raise InputError("by_state() needs a variable. Pass variable= to rb.moments.")
        assert people.unbiased is not None
        values, setting, answer = people.variables[self.variable], people.setting, people.answer
        units = people.units
        if isinstance(values, pd.Categorical):
            values = columns.in_use(values)
            if len(values.categories) > MAX_STATES:
                raise InputError(
                    f"Column {self.variable!r} has {len(values.categories):,} categories, and the "
                    f"limit is {MAX_STATES}. Merge some."
                )
        if isinstance(values, pd.Categorical) and people.sample is None:
            cell, first = columns.distinct_rows([setting, answer, values], len(answer))
            values, setting, answer = values[first], setting[first], answer[first]
            units = Units(np.bincount(cell, people.weights))
        return values, people.unbiased[:, setting, answer], answer, units

    @property
    def notes(self) -> list[Note]:
        """What a reader must know: contradicted designs, and estimates outside their range."""
        notes, estimates = contradictions(self._respondents, self.design), self.prevalence()
        ranges = [(0, 1)] * len(estimates)
        if self.variable is not None:
            table, values = self.by_state(), self._cells[0]
            estimates, each = pd.concat([estimates, table]), [(0, 1)]
            if not isinstance(values, pd.Categorical):
                each = [(values.min(), values.max()), (0, np.inf)]
            ranges += np.repeat(each, len(table) // len(each), axis=0).tolist()
        for (name, value), (low, high) in zip(estimates["estimate"].items(), ranges, strict=True):
            if value < low - 1e-12 or value > high + 1e-12:
                text = f"{name} = {value:.4g} lies outside its possible range, {low:g} to {high:g}."
                notes.append(Concern.OUT_OF_RANGE.note(text))
        if blank := list(estimates.query("estimate.isna()").index):
            text = f"{listing(blank)}: not identified, as the state's share is not above 0."
            notes.append(Concern.EMPTY_STATE.note(text))
        return notes

    def summary(self, *, level: float = 0.95) -> Summary:
        tables = {"Prevalence": self.prevalence(level=level)}
        if self.variable is not None:
            tables[f"{self.variable} by hidden state"] = self.by_state(level=level)
        facts = {"design": self.design.description, **self._respondents.facts()}
        return Summary(
            "Moment estimates", {**facts, "intervals": f"{100 * level:g}%"}, tables, self.notes
        )
