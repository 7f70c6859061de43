"""The usable rows of a survey: answers read, settings tabulated, and blank rows dropped once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.design import Design, unbiased_weights
from rrbayes.data import columns
from rrbayes.data.columns import Column
from rrbayes.data.survey import Survey, read_weights
from rrbayes.data.units import Sample
from rrbayes.errors import InputError, listing
from rrbayes.student import Student

Reader = Callable[[pd.Series], Column]


@dataclass(frozen=True)
class Respondents:
    """One entry for each usable row of `frame`, in its order."""

    frame: pd.DataFrame
    kept: np.ndarray | slice  # the positions of those rows
    chances: np.ndarray  # [states, hidden events' outcomes, settings, answers]
    setting: np.ndarray
    answer: np.ndarray
    counts: np.ndarray
    variables: dict[str, Column]
    readings: dict[str, str]  # how each answer column was read
    dropped: int
    sample: Sample | None = None

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def weights(self) -> np.ndarray:
        """Counts, or sampling weights scaled to a mean of 1."""
        return (
            self.counts if self.sample is None else self.sample.weights / self.sample.weights.mean()
        )

    @cached_property
    def student(self) -> Student:
        """The law for shares among all of them."""
        return Student(np.inf) if self.sample is None else self.sample.student_of_shares()

    @property
    def effective_n(self) -> float:
        return self.n * (1 if self.sample is None else self.sample.efficiency)

    @property
    def index(self) -> pd.Index:
        return self.frame.index[self.kept]

    def column(self, name: str) -> pd.Series:
        return columns.column(self.frame, name).iloc[self.kept]

    @cached_property
    def unbiased(self) -> np.ndarray | None:
        """`unbiased_weights`, or None if unknowns or an uninformative setting rule them out."""
        if self.chances.shape[1] > 1:
            return None
        known = self.chances[:, 0]
        weights = unbiased_weights(known)
        exact = np.allclose(np.einsum("sga,sga->sg", weights, known), 1, rtol=0, atol=1e-6)
        return weights if exact else None

    def event_variance(self, members: np.ndarray) -> np.ndarray:
        """Each event's device variance outside it and in it, [2, events, settings]."""
        assert self.unbiased is not None
        weights = np.einsum("es,sga->ega", members, self.unbiased)
        variance = (
            np.einsum("ega,sga->esg", weights**2, self.chances[:, 0]) - members[..., None] ** 2
        )
        sides = np.array([1 - members, members])
        sides /= np.maximum(sides.sum(2, keepdims=True), 1e-300)
        return np.maximum(np.einsum("kes,esg->keg", sides, variance), 0)

    @cached_property
    def tally(self) -> np.ndarray:
        return self.tally_of(slice(None))

    def tally_of(self, rows: np.ndarray | slice, squared: bool = False) -> np.ndarray:
        """How many of these respondents gave each answer in each setting, [settings, answers]."""
        settings, answers = self.chances.shape[2:]
        cell = self.setting[rows] * answers + self.answer[rows]
        weights = self.weights**2 if squared and self.sample is not None else self.weights
        return np.bincount(cell, weights[rows], settings * answers).reshape(settings, answers)

    def facts(self, rows: str = "respondents") -> dict[str, str]:
        """`rows` is the word for what each row is."""
        blank = f" ({self.dropped:,} more dropped for blank values)" if self.dropped else ""
        readings = {f"answers in {name}": reading for name, reading in self.readings.items()}
        return {
            rows: f"{self.n:,}{blank}",
            **readings,
            **({} if self.sample is None else self.sample.facts()),
        }


def read_respondents(
    data: Any,
    responses: Sequence[str],
    design: Design,
    answers: AnswerMap | None,
    readers: Mapping[str, Reader],
    counts: str | None,
    survey: Survey | None = None,
) -> Respondents:
    frame = columns.as_frame(data, responses)
    if not len(frame):
        raise InputError("The data have no rows.")
    answer, blanks, readings = np.zeros(len(frame), np.int32), {}, {}
    meanings = answers_by_column(answers, responses)
    for name, coding in zip(responses, design.codings, strict=True):
        codes, readings[name] = coding.read(columns.column(frame, name), meanings.get(name))
        answer, blanks[name] = answer * len(coding.values) + codes, codes < 0
    variables = {name: read(columns.column(frame, name)) for name, read in readers.items()}
    blanks |= {name: columns.is_blank(values) for name, values in variables.items()}
    table = design.tabulate(frame)
    chances, setting = table.chances, table.setting
    if design.column_names:
        blanks[" or ".join(design.column_names)] = np.isnan(chances).any((0, 1, 3))[setting]
    weight = read_weights(frame, counts, survey)

    blank = np.logical_or.reduce(list(blanks.values()))
    usable = ~blank & (weight > 0)
    if not usable.any():
        tally = ", ".join(
            f"{name!r} in {gaps.sum():,}" for name, gaps in blanks.items() if gaps.any()
        )
        cause = (
            f"Of {len(frame):,} rows, these are blank: {tally}"
            if tally
            else "All have a count or weight of 0"
        )
        raise InputError(f"No respondent has every value that the model needs. {cause}.")
    kept = slice(None) if usable.all() else np.flatnonzero(usable)
    setting = setting[kept]
    if design.column_names:
        setting, used = pd.factorize(setting)
        chances = chances[:, :, used]
    respondents = Respondents(
        frame,
        kept,
        chances,
        setting.astype(np.int32, copy=False),
        answer[kept],
        weight[kept] if survey is None else np.ones(len(setting)),
        {name: values[kept] for name, values in variables.items()},
        readings,
        int((weight if survey is None else weight > 0)[blank].sum()),
        None if survey is None else survey.bind(frame, kept, weight),
    )
    _check_possible(respondents, responses, design)
    return respondents


def answers_by_column(answers: AnswerMap | None, responses: Sequence[str]) -> Mapping[str, Any]:
    """`answers` is one dict for all columns, or a dict of such dicts by column name."""
    if not isinstance(answers, Mapping | None):
        raise InputError("answers= must be a dict, such as {1: 'yes', 2: 'no'}.")
    if answers is None or not any(isinstance(own, Mapping) for own in answers.values()):
        return dict.fromkeys(responses, answers)
    if not all(name in responses and isinstance(own, Mapping) for name, own in answers.items()):
        raise InputError(f"A nested answers= needs a dict for each key, from {listing(responses)}.")
    return answers


def _check_possible(respondents: Respondents, responses: Sequence[str], design: Design) -> None:
    impossible = ~respondents.chances.any((0, 1))
    if impossible.any() and (bad := impossible[respondents.setting, respondents.answer]).any():
        row = int(np.argmax(bad))
        raise InputError(
            f"Row {listing([respondents.index[row]])} has the answer "
            f"{design.answer_labels[respondents.answer[row]]!r} in {listing(responses)}, which "
            "nobody can give under its design. Correct the row or the design."
        )
