"""The usable rows of a survey: answers read, settings tabulated, and blank rows dropped once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.design import Design
from rrbayes.channels.inversion import device_variance, unbiased_weights, weights_with_skips
from rrbayes.channels.unlisted import AnyNumber
from rrbayes.data import columns
from rrbayes.data.columns import Column
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Sample, Units
from rrbayes.errors import InputError, listing

Reader = Callable[[pd.Series], Column]


@dataclass(frozen=True)
class Respondents:
    """One entry for each usable row of `frame`, in its order."""

    frame: pd.DataFrame
    units: Units
    chances: np.ndarray  # [states, hidden events' outcomes, settings, answers]
    setting: np.ndarray
    answer: np.ndarray
    variables: dict[str, Column]
    reports: dict[str, np.ndarray]  # of channels whose reports cannot be listed
    readings: dict[str, str]  # how each answer column was read
    skipped: np.ndarray | None  # [questions, rows], if anyone skipped some
    complete: "Respondents | None" = None  # those who then did not, if they are like the rest

    @property
    def n(self) -> int:
        return int(self.units.n)

    @property
    def weights(self) -> np.ndarray:
        return self.units.weights

    @property
    def counts(self) -> np.ndarray:
        return self.units.counts

    @property
    def sample(self) -> Sample | None:
        return self.units if isinstance(self.units, Sample) else None

    @property
    def index(self) -> pd.Index:
        return self.frame.index[self.units.kept]

    def column(self, name: str) -> pd.Series:
        return columns.column(self.frame, name).iloc[self.units.kept]

    @cached_property
    def unbiased(self) -> np.ndarray | None:
        """`unbiased_weights`, or None if unknowns or an uninformative setting rule them out."""
        if self.chances.shape[1] > 1 or self.reports:
            return None
        known, is_complete = self.chances[:, 0], np.ones(self.chances.shape[2], bool)
        if self.skipped is not None:
            is_complete[self.setting] = ~self.skipped.any(0)
        weights = unbiased_weights(known)
        if not np.allclose((weights * known).sum(2)[:, is_complete], 1, rtol=0, atol=1e-6):
            return None
        return weights if is_complete.all() else weights_with_skips(known, self.tally, is_complete)

    def device_variance(self, members: np.ndarray) -> np.ndarray:
        """Outside each event and in it, [2, events, settings]; 0 if it cannot be told."""
        if self.unbiased is None:
            return np.zeros((2, len(members), 1))
        mix = None if self.skipped is None else self.tally.sum(1) / self.n
        return device_variance(members, self.unbiased, self.chances[:, 0], mix)

    @cached_property
    def tally(self) -> np.ndarray:
        """How many gave each answer in each setting, [settings, answers]."""
        settings, answers = self.chances.shape[2:]
        cell = self.setting * answers + self.answer
        return np.bincount(cell, self.weights, settings * answers).reshape(settings, answers)

    def check_complete(self, job: str) -> None:
        if self.skipped is not None and self.complete is None:
            raise InputError(
                f"{job} uses those who answered every question, but they are too few or answer "
                "unlike those who skipped one. Check each question's own model instead."
            )

    def facts(self, rows: str = "respondents") -> dict[str, str]:
        facts = self.units.facts(rows)
        answers = {f"answers in {name}": reading for name, reading in self.readings.items()}
        for name, skipped in zip(
            answers, [] if self.skipped is None else self.skipped, strict=False
        ):
            answers[name] += f"; {skipped @ self.counts:,.0f} skipped it" if skipped.any() else ""
        return {rows: facts.pop(rows), **answers, **facts}


def read_respondents(
    data: Any,
    responses: Sequence[str],
    design: Design,
    answers: AnswerMap | None,
    readers: Mapping[str, Reader],
    counts: str | None,
    survey: Survey | None = None,
) -> Respondents:
    """Whoever answered any of the questions, and has all that `readers` read."""
    frame = columns.as_frame(data, responses)
    if not len(frame):
        raise InputError("The data have no rows.")
    answer, unanswered, readings, reports = np.zeros(len(frame), np.int32), [], {}, {}
    meanings = answers_by_column(answers, responses)
    for name, coding in zip(responses, design.codings, strict=True):
        series = columns.column(frame, name)
        codes, readings[name] = coding.read(series, meanings.get(name))
        answer = answer * len(coding.values) + (codes.clip(0) if responses[1:] else codes)
        unanswered.append(codes < 0)
        if responses[1:] and unanswered[-1].all():
            raise InputError(f"Nobody answered {name!r}. Leave that question out.")
        reports |= {name: columns.numbers(series)} if isinstance(coding, AnyNumber) else {}
    skipped = np.array(unanswered)
    variables = {name: read(columns.column(frame, name)) for name, read in readers.items()}
    blanks = {" and ".join(responses): skipped.all(0)}
    blanks |= {name: columns.is_blank(values) for name, values in variables.items()}
    partly = skipped.any(0) & ~skipped.all(0)
    table = design.tabulate(frame, skipped if partly.any() else None)
    if design.column_names:
        is_blank = np.isnan(table.chances).any((0, 1, 3))
        blanks[" or ".join(design.column_names)] = is_blank[table.setting]

    def among(units: Units) -> Respondents:
        kept, chances, setting = units.kept, table.chances, table.setting[units.kept]
        if chances.shape[2] > 1:
            setting, used = pd.factorize(setting)
            chances = chances[:, :, used]
        return Respondents(
            frame,
            units,
            chances,
            setting.astype(np.int32, copy=False),
            answer[kept],
            {name: values[kept] for name, values in variables.items()},
            {name: values[kept] for name, values in reports.items()},
            readings,
            skipped[:, kept] if partly[kept].any() else None,
        )

    respondents = among(read_units(frame, blanks, counts, survey))
    _check_possible(respondents, responses, design)
    if respondents.skipped is not None and _skip_alike(respondents, respondents.skipped, design):
        with suppress(InputError):
            complete = among(read_units(frame, blanks | {"": partly}, counts, survey))
            return replace(respondents, complete=complete)
    return respondents


def _skip_alike(people: Respondents, skipped: np.ndarray, design: Design) -> bool:
    """Whether those who skipped a question answer the others much as everyone does."""
    sizes = [len(coding.values) for coding in design.codings]
    answers, skipped_any = np.unravel_index(people.answer, sizes), skipped.any(0)
    level = 0.05 / len(sizes)
    for answer, size, blank in zip(answers, sizes, skipped, strict=True):
        cells = np.bincount(2 * answer + skipped_any, people.counts * ~blank, 2 * size)
        table = cells.reshape(size, 2)
        expected = np.outer(table.sum(1), table.sum(0)) / max(table.sum(), 1)
        df = (np.count_nonzero(table.sum(1)) - 1) * (np.count_nonzero(table.sum(0)) - 1)
        if df > 0 and special.chdtrc(df, 2 * special.rel_entr(table, expected).sum()) < level:
            return False
    return True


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
