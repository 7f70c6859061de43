"""Reading recorded answers as a design's answer categories."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, listing

AnswerMap = Mapping[Any, Hashable | None]


@dataclass(frozen=True)
class Coding:
    """The answers to one question: each one's recorded value, and any words for it."""

    values: tuple[Hashable, ...]
    words: tuple[tuple[str, ...], ...] = ()

    def __post_init__(self) -> None:
        if len({spelling(value) for value in self.values}) < len(self.values):
            raise InputError(f"The categories {listing(self.values)} repeat. Make them differ.")

    @property
    def labels(self) -> list[str]:
        return ["/".join(words) for words in self.words] or [str(value) for value in self.values]

    def position(self, value: object) -> int | None:
        spellings = {spelling(own): index for index, own in enumerate(self.values)}
        spellings |= {word: index for index, words in enumerate(self.words) for word in words}
        return spellings.get(spelling(value))

    def read(self, column: pd.Series, answers: AnswerMap | None = None) -> tuple[np.ndarray, str]:
        """Each row's answer, -1 where it is blank, and a statement of how values were read."""
        codes, found = pd.factorize(column.array)
        given = None if answers is None else self._positions(answers)
        positions = {
            value: self.position(value) if given is None else given.get(spelling(value))
            for value in found
            if spelling(value) != ""
        }
        if unread := [value for value, position in positions.items() if position is None]:
            expected = self.values if answers is None else answers
            raise InputError(
                f"Column {column.name!r} holds {listing(found)}, but {listing(unread)} is not "
                f"among the answers {listing(expected)}"
                f"{f' ({listing(self.labels)})' if self.words and answers is None else ''}. Say "
                f"what every value means, as in answers={{{listing(unread[:1])}: "
                f"{(self.words or [self.values])[-1][0]!r}, ...}}; None marks a missing answer."
            )
        labels = [*self.labels, "missing"]
        reading = sorted(f"{listing([v])} = {labels[p or 0]}" for v, p in positions.items())
        lookup = np.array([*(positions.get(value, -1) for value in found), -1], np.int32)
        return lookup[codes], ", ".join(reading)

    def _positions(self, answers: AnswerMap) -> dict[Hashable, int]:
        positions: dict[Hashable, int] = {}
        for recorded, meaning in answers.items():
            position = -1 if meaning is None else self.position(meaning)
            if position is None:
                raise InputError(
                    f"answers= maps {recorded!r} to {meaning!r}, which is not an answer of this "
                    f"design. Map it to one of {listing(self.labels)}, or to None if missing."
                )
            if positions.setdefault(spelling(recorded), position) != position:
                raise InputError(f"answers= gives two meanings to spellings of {recorded!r}.")
        return positions


def spelling(value: object) -> Hashable:
    """One form for a value however it was typed: 1, 1.0, "1" and True; "Yes " and "yes"."""
    if isinstance(value, Real | np.bool_):
        return float(value)
    text = str(value).strip().casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    return float(text) if text.removeprefix("-").replace(".", "", 1).isdecimal() else text


YES_NO = Coding((0, 1), (("no",), ("yes",)))
