"""Bourke's simple estimators, which assume nothing about the other variable's distribution."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.respondents import Respondents, read_respondents
from rrbayes.assembly.specification import Specification, Variable
from rrbayes.by_moments import equations as kernels
from rrbayes.by_moments.equations import Influenced
from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import check_design
from rrbayes.channels.design import MAX_STATES, Design, check_informative
from rrbayes.data import columns
from rrbayes.data.survey import Survey
from rrbayes.errors import InputError, listing
from rrbayes.notes import Concern, Note, warn
from rrbayes.quantities.intervals import (
    Estimates,
    Measured,
    around_estimate,
    fitted_shares,
    moment_amounts,
    moment_categories,
    moment_shares,
)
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
    check_informative(respondents.chances, design)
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
        states, shares = self.design.states, self._shares(level)
        rows = Variable(states, np.arange(len(states))).indicators()
        chosen = [int(np.argmax(marks)) for marks in rows.values()]
        return estimate_table(list(rows), *(part[chosen] for part in shares))

    def _shares(self, level: float) -> Estimates:
        people, states = self._respondents, len(self.design.states)
        assert people.unbiased is not None
        tally = people.tally.ravel()
        shares = kernels.state_shares(people.unbiased.reshape(states, -1), tally)
        device = people.event_variance(np.eye(states)) @ people.tally.sum(1) / self.n
        z = people.student.critical_value(level)
        if people.sample is None:
            return moment_shares(shares, tally, z, device)
        variance, at = self._variance(self._by_row, people.weights), shares.value.clip(0, 1)
        measured = Measured(at, variance, at, 0 * at, False)
        limits = fitted_shares(measured, people.effective_n, z, device, cautious=True)[2:]
        return around_estimate(Estimates(shares.value, np.sqrt(variance), *limits), z)

    def totals(self, *, level: float = 0.95) -> pd.DataFrame:
        """How many people of the population are in each state. It needs `survey=`."""
        people = self._respondents
        if people.sample is None:
            raise InputError("Totals need the sampling weights. Pass survey=rb.Survey(...).")
        found, share = self._by_row, people.weights / self.n
        restored = people.sample.restored(self._device(found, share))
        variance = people.sample.total_variance(found.value, found.influence * share, restored)
        shares = self.prevalence(level=level)
        return people.sample.totals(shares, variance[-len(shares) :], level)

    @cached_property
    def _states(self) -> np.ndarray:
        people = self._respondents
        assert people.unbiased is not None
        return people.unbiased[:, people.setting, people.answer]

    @property
    def _by_row(self) -> Influenced:
        return kernels.state_shares(self._states, self._respondents.weights)

    def _variance(self, found: Influenced, weight: np.ndarray) -> np.ndarray:
        if (sample := self._respondents.sample) is None:
            return found.variance(weight)
        share = weight / self.n
        return sample.variance(found.influence * share, self._device(found, share), share)

    def _device(self, found: Influenced, share: np.ndarray) -> np.ndarray:
        assert self._respondents.sample is not None
        if not np.any(self._respondents.sample.design.row_fraction):
            return np.zeros(1)
        # A state is 0 or 1, so r(r - 1) is unbiased for the device's variance of its weight r.
        return (found.loading * share) ** 2 * self._states * (self._states - 1)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The variable's mean and variance, or its categories' shares, in each hidden state.

        Standard errors come from each respondent's influence on the ratio. A state whose
        estimated share is not above 0 has no such estimates, and gets NaN.
        """
        values, states, answer, weight = self._cells
        z, shares = self._respondents.student.critical_value(level), self._shares(level)
        states = np.where(shares.estimate[:, None] > 1e-12, states, np.nan)
        if isinstance(values, pd.Categorical):
            # Each row has an influence on each share, so categories are taken a few at a time.
            count, size = len(values.categories), max(2**16 // states.size, 1)
            blocks = np.array_split(np.arange(count)[:, None], -(-count // size))
            found = [
                moment_categories(
                    1.0 * (values.codes == own), states, weight, z, shares, self._variance
                )
                for own in blocks
            ]
            names = share_names(self.design.states, list(values.categories))
            return estimate_table(names, *np.concatenate(found, axis=2).reshape(4, -1))
        answered = (answer == np.flatnonzero(np.bincount(answer))[:, None]).astype(float)
        found = moment_amounts(values, states, weight, answered, z, shares, self._variance)
        return estimate_table(moment_names(self.design.states), *(part.T.ravel() for part in found))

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
    def _cells(self) -> tuple[columns.Column, np.ndarray, np.ndarray, np.ndarray]:
        people = self._respondents
        if self.variable is None:
            raise InputError("by_state() needs a variable. Pass variable= to rb.moments.")
        assert people.unbiased is not None
        values, setting, answer = people.variables[self.variable], people.setting, people.answer
        weight = people.weights
        if isinstance(values, pd.Categorical):
            values = columns.in_use(values)
            if len(values.categories) > MAX_STATES:
                raise InputError(
                    f"Column {self.variable!r} has {len(values.categories):,} categories, and the "
                    f"limit is {MAX_STATES}. Merge some."
                )
        if isinstance(values, pd.Categorical) and people.sample is None:
            cell, first = columns.distinct_rows([setting, answer, values], len(weight))
            values, setting, answer = values[first], setting[first], answer[first]
            weight = np.bincount(cell, weight)
        return values, people.unbiased[:, setting, answer], answer, weight

    @property
    def notes(self) -> list[Note]:
        """What a reader must know: contradicted designs, and estimates outside their range."""
        notes, estimates = contradictions(self._respondents, self.design), self.prevalence()
        if self.variable is not None:
            estimates = pd.concat([estimates, self.by_state()])
        for name, value in zip(estimates.index, estimates.to_numpy()[:, 0], strict=True):
            kind = str(name).split("[")[0]
            low, high = (0, np.inf) if kind == "variance" else (0, 1)
            if kind == "mean":
                low, high = np.min(self._cells[0]), np.max(self._cells[0])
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


def has_unconstrained(respondents: Respondents, spec: Specification) -> bool:
    return respondents.unbiased is not None and spec.random is None and respondents.n > 1


def moment_names(states: Sequence[Hashable]) -> list[str]:
    return [f"{kind}[{state}]" for kind in ("mean", "variance") for state in states]


def share_names(states: Sequence[Hashable], levels: Sequence[Hashable]) -> list[str]:
    return [f"share[{state}, {level}]" for state in states for level in levels]


def unconstrained(respondents: Respondents, spec: Specification, level: float) -> pd.DataFrame:
    """The moment estimate of the prevalence, to set beside a fit's or a posterior's."""
    if not has_unconstrained(respondents, spec):
        raise InputError(
            "That estimate needs a known design, informative in every row, and no random effects. "
            "For clustered answers use rb.moments with rb.Survey(clusters=)."
        )
    return Moments(respondents, spec.design, None).prevalence(level=level)
