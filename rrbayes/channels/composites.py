"""Designs made of other designs: arms of one survey, several questions, and non-compliance."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from rrbayes.channels.answers import Coding, spelling
from rrbayes.channels.design import Design, check_size, skip_key
from rrbayes.channels.probabilities import (
    Probability,
    Unknown,
    Values,
    checked,
    resolve,
    shown,
)
from rrbayes.channels.unlisted import Unlisted
from rrbayes.data import columns
from rrbayes.errors import InputError, listing
from rrbayes.likelihood.channel import Channel


def check_design(design: object) -> Design:
    if isinstance(design, Channel):
        raise InputError(
            f"The reports of the channel {design.name!r} cannot be listed, so it has no matrix to "
            "invert or to mix with another. Give it to rb.Model, alone or in a list of designs."
        )
    if not isinstance(design, Design):
        raise InputError(
            f"Expected a design, such as rb.designs.warner(p_statement=0.7), not {design!r}."
        )
    return design


class Arms(Design):
    def __init__(self, column: str, designs: Mapping[Hashable, Design]) -> None:
        if not isinstance(designs, Mapping) or not designs:
            raise InputError("arms needs a dict from each value of the column to its design.")
        self.column, self.designs = column, {k: check_design(d) for k, d in designs.items()}
        self.arms = Coding(tuple(designs))
        first, *others = self.designs.values()
        self.states = first.states
        if any((d.states, len(d.codings)) != (self.states, len(first.codings)) for d in others):
            raise InputError("All arms must ask about the same states, in as many questions.")
        self.codings = tuple(map(_merge, zip(*(d.codings for d in designs.values()), strict=True)))

    @property
    def arguments(self) -> list[tuple[str, Probability | Design]]:
        return [("column", self.column), *((str(k), d) for k, d in self.designs.items())]

    @property
    def description(self) -> str:
        arms = ", ".join(f"{key!r}: {design.description}" for key, design in self.designs.items())
        return f"arms({self.column!r}, {{{arms}}})"

    def read_columns(self, frame: pd.DataFrame) -> dict[str, columns.Column]:
        series = columns.column(frame, self.column)
        found = columns.categories(series)
        arms = np.array([*map(self.arms.position, found.categories), np.nan], float)[found.codes]
        if (bad := np.isnan(arms) & (found.codes >= 0)).any():
            columns.refuse_cell(series, bad, f"but the arms are {listing(self.designs)}. Add it.")
        read: dict[str, columns.Column] = {f"arm:{id(self)}": arms}
        for design in self.designs.values():
            read |= design.read_columns(frame)
        return read

    def _each_arm(self, values: Values) -> Iterator[tuple[Design, np.ndarray, Values]]:
        """Each arm's design, its settings, and the values in those."""
        for index, design in enumerate(self.designs.values()):
            here = np.flatnonzero(values[f"arm:{id(self)}"] == index)
            yield (
                design,
                here,
                {k: v if isinstance(k, Unknown) else v[here] for k, v in values.items()},
            )

    def is_direct(self, values: Values, settings: int) -> np.ndarray:
        direct = np.zeros(settings, bool)
        for design, here, own in self._each_arm(values):
            direct[here] = design.is_direct(own, len(here))
        return direct

    def chances(self, values: Values, settings: int) -> np.ndarray:
        shape = [len(coding.values) for coding in self.codings]
        table = np.full((settings, len(self.states), self.answer_count), np.nan)
        for design, here, own in self._each_arm(values):
            positions = [
                [merged.values.index(value) for value in coding.values]
                for merged, coding in zip(self.codings, design.codings, strict=True)
            ]
            places = np.ravel_multi_index(np.ix_(*positions), shape).ravel()
            table[here] = design.chances(own, len(here)) @ np.eye(self.answer_count)[places]
        return table


def _merge(codings: Sequence[Coding]) -> Coding:
    words: dict[Hashable, list[str]] = {value: [] for c in codings for value in c.values}
    for coding in codings:
        for value, own in zip(coding.values, coding.words, strict=False):
            words[value] += own
    if not any(words.values()):
        return Coding(tuple(words))
    named = (tuple(dict.fromkeys(own)) or (str(value),) for value, own in words.items())
    return Coding(tuple(words), tuple(named))


class Joint(Design):
    def __init__(
        self, designs: Sequence[Design], states: Mapping[Hashable, Sequence[Hashable]] | None = None
    ) -> None:
        self.designs = [check_design(design) for design in designs]
        if len(designs) < 2 or any(len(design.codings) > 1 for design in designs):
            raise InputError("joint needs a list of two or more designs, each for one question.")
        self.codings = tuple(design.codings[0] for design in designs)
        self.is_product = states is None
        count = math.prod(len(d.states) for d in designs) if states is None else len(states)
        check_size(count, self.answer_count, 1)
        if states is None:
            every = itertools.product(*(design.states for design in designs))
            states = {",".join(map(str, each)): each for each in every}
        self.meanings = dict(states)
        self.states = Coding(tuple(states)).values
        self.codes = np.array([self._codes(label, each) for label, each in states.items()])
        if len(np.unique(self.codes, axis=0)) < max(count, 2):
            raise InputError("states= needs two or more states, each a different combination.")

    def _codes(self, label: Hashable, combination: Sequence[Hashable]) -> list[int]:
        try:
            return [d.states.index(s) for d, s in zip(self.designs, combination, strict=True)]
        except (TypeError, ValueError):
            raise InputError(
                f"states= gives {label!r} the combination {combination!r}. Give one true state for "
                f"each question, from {listing(design.states for design in self.designs)}."
            ) from None

    @property
    def arguments(self) -> list[tuple[str, Probability | Design]]:
        return [("designs", design) for design in self.designs]

    @property
    def description(self) -> str:
        states = "" if self.is_product else f", states={self.meanings}"
        return f"joint([{', '.join(design.description for design in self.designs)}]{states})"

    @property
    def item_states(self) -> list[tuple[tuple[Hashable, ...], np.ndarray]]:
        return [(d.states, codes) for d, codes in zip(self.designs, self.codes.T, strict=True)]

    def chances(self, values: Values, settings: int) -> np.ndarray:
        table = np.ones((settings, len(self.states), 1))
        for question, (design, codes) in enumerate(zip(self.designs, self.codes.T, strict=True)):
            chances = design.chances(values, settings)
            # A skipped question's own probabilities may be blank, and do not matter.
            chances[np.flatnonzero(values.get(skip_key(question), []))] = 1 / design.answer_count
            both = table[..., None] * chances[:, codes, None]
            table = both.reshape(settings, len(self.states), both.shape[2] * both.shape[3])
        return table


class Noncompliance(Design):
    def __init__(self, design: Design, answer: Hashable, share: Probability) -> None:
        self.design, self.answer, self.share = check_design(design), answer, checked("share", share)
        self.states, self.codings = design.states, design.codings
        for part in design.walk():
            check_design(part.channel if isinstance(part, Unlisted) else part)
        self.at_random = spelling(answer) == "random"
        self.habit = np.ones(1)
        for coding in self.codings:
            size, position = len(coding.values), coding.position(answer)
            if position is None and not self.at_random:
                raise InputError(
                    f"answer={answer!r} must be 'random' or one of {listing(coding.labels)}."
                )
            own = np.full(size, 1 / size) if position is None else np.eye(size)[position]
            self.habit = np.kron(self.habit, own)

    @property
    def arguments(self) -> list[tuple[str, Probability | Design]]:
        return [("design", self.design), ("noncompliance", self.share)]

    @property
    def description(self) -> str:
        inner = self.design.description
        return f"noncompliance({inner}, answer={self.answer!r}, share={shown(self.share)})"

    def chances(self, values: Values, settings: int) -> np.ndarray:
        share = resolve("share", self.share, values, settings)[:, None, None]
        return (1 - share) * self.design.chances(values, settings) + share * self.habit


class Evasion(Noncompliance):
    """Non-compliance with a randomizing device, which leaves direct arms beside it alone."""

    def chances(self, values: Values, settings: int) -> np.ndarray:
        evading, direct = super().chances(values, settings), self.design.is_direct(values, settings)
        if direct.all():
            return evading
        return np.where(direct[:, None, None], self.design.chances(values, settings), evading)
