"""A design: the law P(answer | state), which may depend on a row's columns and on unknowns."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrbayes.channels.answers import YES_NO, Coding
from rrbayes.channels.probabilities import (
    Probability,
    Unknown,
    Values,
    checked,
    resolve,
    shown,
)
from rrbayes.data import columns
from rrbayes.errors import InputError, listing
from rrbayes.noise.secrecy import secret_uniforms
from rrbayes.notes import remark
from rrbayes.running.pickling import HoldsFunctions
from rrbayes.tables import Summary

MAX_STATES = 256
MAX_CELLS = 50_000_000


@dataclass(frozen=True)
class Tabulated:
    """A design on a table: `chances` is [states, hidden events' outcomes, settings, answers]."""

    chances: np.ndarray
    setting: np.ndarray


class Design(ABC):
    """How true states become recorded answers. Make one with a function of `rb.designs`."""

    states: tuple[Hashable, ...]
    codings: tuple[Coding, ...]  # one for each question; answers are their combinations

    @abstractmethod
    def chances(self, values: Values, settings: int) -> np.ndarray:
        """P(answer | state), [settings, states, answers]; NaN where a value is blank."""

    @property
    @abstractmethod
    def arguments(self) -> Sequence[tuple[str, "Probability | Design"]]:
        """The probabilities and inner designs that it was made from, by keyword."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The call that makes it."""

    @property
    def item_states(self) -> list[tuple[tuple[Hashable, ...], np.ndarray]]:
        """For each question, the states that it asks about and which holds in each state."""
        inner = [part for _, part in self.arguments if isinstance(part, Design)]
        return inner[0].item_states if inner else [(self.states, np.arange(len(self.states)))]

    def is_direct(self, values: Values, settings: int) -> np.ndarray:
        """In which settings every question is asked without a randomizing device."""
        inner = [part for _, part in self.arguments if isinstance(part, Design)]
        return np.all([part.is_direct(values, settings) for part in inner], axis=0)

    def walk(self) -> list["Design"]:
        inner = (part.walk() for _, part in self.arguments if isinstance(part, Design))
        return [self, *itertools.chain.from_iterable(inner)]

    @cached_property
    def unknowns(self) -> dict[Unknown, str]:
        """Each unknown with its name in results."""
        named: dict[Unknown, str] = {}
        for keyword, part in (pair for design in self.walk() for pair in design.arguments):
            if isinstance(part, Unknown) and part not in named:
                stem = part.name or keyword
                options = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
                named[part] = next(name for name in options if name not in named.values())
        return named

    @cached_property
    def column_names(self) -> list[str]:
        parts = (part for design in self.walk() for _, part in design.arguments)
        return list(dict.fromkeys(part for part in parts if isinstance(part, str)))

    def read_columns(self, frame: pd.DataFrame) -> dict[str, columns.Column]:
        found: dict[str, columns.Column] = {}
        for _, part in self.arguments:
            if isinstance(part, Design):
                found |= part.read_columns(frame)
            elif isinstance(part, str):
                found[part] = columns.numbers(columns.column(frame, part))
        return found

    def tabulate(self, frame: pd.DataFrame, skipped: np.ndarray | None = None) -> Tabulated:
        """The matrix of every distinct setting in `frame`, with each hidden event off and on.

        The questions that a row `skipped` [questions, rows] are part of its setting. In that, their
        answer is always the first, and so says nothing.
        """
        read = self.read_columns(frame)
        read |= {} if skipped is None else {skip_key(j): own for j, own in enumerate(skipped)}
        if read:
            setting, first = columns.distinct_rows(list(read.values()), len(frame))
        else:
            setting, first = np.zeros(len(frame), np.int32), np.zeros(1, int)
        check_size(len(self.states) * 2 ** len(self.unknowns), self.answer_count, len(first))
        table = self._by_events({name: values[first] for name, values in read.items()}, len(first))
        table = table.reshape(*table.shape[:3], *(len(coding.values) for coding in self.codings))
        for question, here in enumerate([] if skipped is None else skipped[:, first]):
            answers = np.moveaxis(table, (3 + question, 1), (0, 1))
            answers[0, here] = answers[:, here].sum(0)
            answers[1:, here] = 0
        table = table.reshape(*table.shape[:3], -1).transpose(2, 0, 1, 3)
        return Tabulated(table, setting.astype(np.int32, copy=False))

    def _by_events(self, known: Mapping[str, Any], settings: int) -> np.ndarray:
        outcomes = itertools.product((0.0, 1.0), repeat=len(self.unknowns))
        events = (dict(zip(self.unknowns, each, strict=True)) for each in outcomes)
        return np.stack([self.chances({**known, **each}, settings) for each in events])

    @property
    def answer_count(self) -> int:
        return math.prod(len(coding.values) for coding in self.codings)

    @property
    def answer_labels(self) -> list[str]:
        return [",".join(each) for each in itertools.product(*(c.labels for c in self.codings))]

    def matrix(self, **values: Any) -> pd.DataFrame:
        """P(answer | state), one state a row. Give any column or unknown a value by its name."""
        needed = [*self.column_names, *self.unknowns.values()]
        if set(values) != set(needed):
            raise InputError(
                f"This design's matrix needs a value for exactly these names: [{listing(needed)}]. "
                f"You gave [{listing(values)}]."
            )
        row = pd.DataFrame({name: [values[name]] for name in self.column_names}, index=[0])
        weights = np.ones(1)
        for name in self.unknowns.values():
            if not isinstance(chance := checked(name, values[name]), float):
                raise InputError(f"{name}={chance!r} must be a number here.")
            weights = np.kron(weights, [1 - chance, chance])
        return pd.DataFrame(
            np.tensordot(weights, self._by_events(self.read_columns(row), 1)[:, 0], 1),
            index=pd.Index(self.states, name="state"),
            columns=pd.Index(self.answer_labels, name="answer"),
        )

    def epsilon(self, **values: Any) -> float:
        """Local differential privacy: the log of the most that one answer can shift the odds."""
        chances = self.matrix(**values).to_numpy()
        chances = chances[:, chances.any(0)]
        with np.errstate(divide="ignore"):
            return float(np.log(chances.max(0) / chances.min(0)).max())

    def reveals(self, prevalence: float | Sequence[float], **values: Any) -> pd.DataFrame:
        """P(state | answer), one answer a row, at a prevalence or at each state's share."""
        if isinstance(prevalence, pd.Series) and set(prevalence.keys()) == set(self.states):
            prevalence = list(prevalence.loc[list(self.states)])
        shares = np.asarray(prevalence, float)
        shares = np.array([1 - shares, shares]) if shares.ndim == 0 else shares
        if (
            shares.shape != (len(self.states),)
            or (shares < 0).any()
            or abs(shares.sum() - 1) > 1e-6
        ):
            raise InputError(
                f"prevalence={prevalence!r} must give the shares of the states "
                f"{listing(self.states)}, summing to 1. For two states one number is enough."
            )
        joint = self.matrix(**values).mul(shares, axis=0)
        return (joint / joint.sum()).T

    def randomize(self, states: ArrayLike, data: Any = None, *, seed: int | None = None) -> Any:
        """The answers that respondents with these true states give, blank where a state is.

        `data` supplies the design's columns, row for row. A Series gives a Series, and a design
        of several questions gives one column each. Without a seed the system's entropy is used.
        """
        if np.ndim(states) != 1:
            raise InputError("states must be one value per respondent, in a list, array or Series.")
        truth = states if isinstance(states, pd.Series) else pd.Series(states, name="states")
        if self.unknowns:
            raise InputError(f"{self.description} has unknowns. Give numbers to randomize with.")
        if (data is None) == bool(self.column_names):
            raise InputError(
                f"Pass data= exactly when the design reads columns. It reads "
                f"[{listing(self.column_names)}]."
            )
        frame = pd.DataFrame(index=truth.index) if data is None else columns.as_frame(data)
        if len(frame) != len(truth):
            raise InputError(f"There are {len(truth)} states but {len(frame)} rows of data.")
        table = self.tabulate(frame)
        chances = table.chances[(state := self._read_states(truth)), 0, table.setting]
        blank = (state < 0) | np.isnan(chances[:, 0])
        # A stream of its own, or states drawn with the same seed would decide their own answers.
        uniform = secret_uniforms(len(truth), seed, b"randomize")[:, None]
        drawn = (uniform >= chances.cumsum(1)[:, :-1]).sum(1)
        codes = np.unravel_index(drawn, [len(coding.values) for coding in self.codings])
        answers = pd.DataFrame(
            {k: pd.Index(c.values)[codes[k]] for k, c in enumerate(self.codings)}, index=truth.index
        )
        answers = answers.mask(np.tile(blank[:, None], len(codes))) if blank.any() else answers
        result = answers if len(codes) > 1 else pd.Series(answers[0], name=truth.name)
        return result if isinstance(states, pd.Series) else result.to_numpy(copy=True)

    def _read_states(self, truth: pd.Series) -> np.ndarray:
        try:
            return (YES_NO if self.states == (0, 1) else Coding(self.states)).read(truth)[0]
        except InputError:
            raise InputError(
                f"The true states hold {listing(truth.dropna().unique())}. Recode them as "
                f"{listing(self.states)}."
            ) from None

    def summary(self, prevalence: float | Sequence[float] | None = None, **values: Any) -> Summary:
        """The matrix, epsilon, and what each answer reveals (by default at 10% or equal shares)."""
        if prevalence is None:
            prevalence = 0.1 if self.states == (0, 1) else [1 / len(self.states)] * len(self.states)
        revealed = self.reveals(prevalence, **values)
        at = ", ".join(f"{share:.3g}" for share in np.atleast_1d(prevalence))
        return Summary(
            self.description,
            {"epsilon": f"{self.epsilon(**values):.4g}"},
            {"P(answer | state)": self.matrix(**values), f"P(state | answer) at {at}": revealed},
        )

    def _shown(self) -> Summary:
        needed = [*self.column_names, *self.unknowns.values()]
        note = f"Its matrix depends on {listing(needed)}: pass values to .summary() or .matrix()."
        return Summary(self.description, {}, {}, [remark(note)]) if needed else self.summary()

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


class Device(Design, HoldsFunctions):
    """A design for one question, given by a rule.

    Parameters
    ----------
    name
        Shown in summaries.
    rule
        Takes the `probabilities` by keyword, as arrays, and returns nested lists: for each state,
        the chance of each answer.
    probabilities
        Numbers, column names or `unknown()`.
    states, answers
        Their labels. By default both are 0 and 1, and the answers also read "no" and "yes".
    """

    def __init__(
        self,
        name: str,
        rule: Callable[..., Any],
        probabilities: Mapping[str, Probability],
        *,
        states: Sequence[Hashable] = (0, 1),
        answers: Sequence[Hashable] | Coding = YES_NO,
    ) -> None:
        self.name, self.rule = name, rule
        self.probabilities = {key: checked(key, value) for key, value in probabilities.items()}
        self.states = Coding(tuple(states)).values
        coding = answers if isinstance(answers, Coding) else Coding(tuple(answers))
        self.codings = (YES_NO if coding == Coding((0, 1)) else coding,)
        if len(self.states) < 2:
            raise InputError(f"{name} needs at least two states, but has {listing(self.states)}.")
        check_size(len(self.states), self.answer_count, 1)
        if not self.column_names and not self.unknowns:
            check_informative(self.chances({}, 1).transpose(1, 0, 2), self)

    @property
    def arguments(self) -> list[tuple[str, Probability]]:
        return list(self.probabilities.items())

    @property
    def description(self) -> str:
        return f"{self.name}({', '.join(f'{k}={shown(v)}' for k, v in self.arguments)})"

    def chances(self, values: Values, settings: int) -> np.ndarray:
        given = {key: resolve(key, part, values, settings) for key, part in self.arguments}
        table = self._apply(given, settings)
        for each, name in self.unknowns.items():
            keys = [key for key, part in self.arguments if part is each]
            off, half, on = (
                self._apply(given | dict.fromkeys(keys, np.full(settings, p)), settings)
                for p in (0, 0.5, 1)
            )
            if not np.allclose(half, (off + on) / 2, equal_nan=True):
                raise InputError(
                    f"In {self.name}, {name} acts more than once on one answer, so it is not the "
                    "chance of one hidden event. Give it as a number or a column."
                )
        if table.shape[:2] != (len(self.states), self.answer_count):
            raise InputError(
                f"{self.name} has {len(self.states)} states and {self.answer_count} answers, but "
                f"its matrix has shape {table.shape[:2]}."
            )
        table = table.transpose(2, 0, 1)
        table[np.isnan(sum(given.values(), np.zeros(settings)))] = np.nan
        invalid = (table < -1e-9).any(2) | (np.abs(table.sum(2) - 1) > 1e-3)
        if invalid.any():
            setting, state = np.argwhere(invalid)[0]
            where = "".join(f", {key}={value[setting]:.6g}" for key, value in given.items())
            raise InputError(
                f"In {self.name}{where}, state {self.states[state]!r} gives the answers chances "
                f"{listing(table[setting, state].round(6))}. They must be 0 or more and sum to 1: "
                "check the probabilities, and which way round a matrix is."
            )
        table = np.where(table < 1e-14, 0, table)
        return table / table.sum(2, keepdims=True)

    def is_direct(self, values: Values, settings: int) -> np.ndarray:
        # A column of probabilities can switch the device off, as p_sensitive = 1 does.
        certain = np.isin(self.chances(values, settings), (0, 1)).all((1, 2))
        return certain & (not self.unknowns)

    def _apply(self, given: Mapping[str, np.ndarray], settings: int) -> np.ndarray:
        rows = self.rule(**given)
        return np.array([[np.broadcast_to(cell, settings) for cell in row] for row in rows], float)


class DirectQuestion(Device):
    def is_direct(self, values: Values, settings: int) -> np.ndarray:
        return np.ones(settings, bool)


def skip_key(question: int) -> str:
    """Where `Values` say whether a question was skipped."""
    return f"skipped:{question}"


def check_size(states: int, answers: int, settings: int) -> None:
    if states > MAX_STATES or states * answers * settings > MAX_CELLS:
        raise InputError(
            f"The model has {states:,} joint hidden states, {answers:,} answer patterns and "
            f"{settings:,} distinct settings. The limits are {MAX_STATES} states and "
            f"{MAX_CELLS:,} cells in all. Analyse fewer items or categories at a time."
        )


def check_informative(chances: np.ndarray, design: Design) -> None:
    """Refuse chances [states, ...] under which two mixes of the states answer alike."""
    if np.linalg.matrix_rank(chances.reshape(len(chances), -1), rtol=1e-9) < len(chances):
        cause = (
            "people with and without the trait give each answer equally often"
            if len(chances) == 2
            else "different mixes of the states give the same answers"
        )
        raise InputError(
            f"{design.description} cannot identify a prevalence: {cause}, so no sample size "
            "helps. Check its probabilities."
        )
