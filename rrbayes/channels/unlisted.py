"""A `Channel` among designs: its table says only that a report was made."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rrbayes.channels.answers import AnswerMap, Coding
from rrbayes.channels.design import Design
from rrbayes.channels.probabilities import Values
from rrbayes.data import columns
from rrbayes.errors import InputError
from rrbayes.likelihood.channel import Channel
from rrbayes.running.precision import float64


@dataclass(frozen=True)
class AnyNumber(Coding):
    """Its one value is an example of a report."""

    @property
    def labels(self) -> list[str]:
        return ["any"]

    def read(self, column: pd.Series, answers: AnswerMap | None = None) -> tuple[np.ndarray, str]:
        if answers is not None:
            raise InputError(
                f"Column {column.name!r} holds a channel's numbers, which answers= cannot recode. "
                "Leave missing ones blank, and give answers= by column for any other question."
            )
        return -np.isnan(columns.numbers(column)).astype(np.int32), "numbers"


class Unlisted(Design):
    def __init__(self, channel: Channel) -> None:
        self.channel, self.states = channel, Coding(tuple(channel.states)).values
        if len(self.states) < 2 or not all(isinstance(state, Real) for state in self.states):
            raise InputError(f"The states of {channel.name!r} must be two or more numbers.")
        self.codings = (AnyNumber((_example(channel),)),)

    @property
    def arguments(self) -> list[Any]:
        return []

    @property
    def description(self) -> str:
        return self.channel.name

    def chances(self, values: Values, settings: int) -> np.ndarray:
        return np.ones((settings, len(self.states), 1))


@float64
def _example(channel: Channel) -> float:
    """A report that the channel draws, once its two functions are seen to agree."""
    truth = jnp.repeat(states := jnp.array(channel.states, float), 3)
    reports = jnp.asarray(channel.draw(jax.random.key(0), truth))
    if reports.shape == truth.shape:
        evidence = np.array(channel.log_evidence(reports.astype(float), states[:, None]))
        own = np.repeat(np.eye(len(states), dtype=bool), 3, axis=1)
        if evidence.shape == own.shape and np.isfinite(evidence[own]).all():
            return float(reports[0])
    raise InputError(
        f"In the channel {channel.name!r}, draw(key, truth) must give one report for each true "
        "value, and log_evidence(report, truth) a finite log density for each such pair."
    )
