"""A channel whose reports cannot be listed, and its factor in the likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from rrbayes.likelihood.factors import by_state
from rrbayes.running.pickling import HoldsFunctions

# Stands for log 0, so that a zero weight times it is 0 and not NaN.
IMPOSSIBLE = -1e30


@dataclass(frozen=True)
class Channel(HoldsFunctions):
    """How a true value becomes a reported number. `rb.Model` takes it in place of a design.

    Both functions work element by element on JAX arrays.

    Parameters
    ----------
    name
        Shown in summaries.
    log_evidence
        ``(report, truth) -> log density``, or log probability, of a report given the true value.
    draw
        ``(key, truth) -> report``.
    states
        The numbers that the true value can be.
    """

    name: str
    log_evidence: Callable[[Array, Array], Array]
    draw: Callable[[Array, Array], Array]
    states: Sequence[float] = (0, 1)

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", tuple(self.states))


@dataclass(frozen=True)
class Reported:
    """A channel's report. In joint state s the true value is the channel's state `value[s]`."""

    channel: Channel
    value: tuple[int, ...]

    def log_probability(self, report: Array) -> Array:
        """A blank report says nothing, and gives 0."""
        nodes = jnp.array(self.channel.states, float)[:, None]
        evidence = jnp.maximum(self.channel.log_evidence(report, nodes), IMPOSSIBLE)
        return by_state(jnp.where(jnp.isnan(report), 0, evidence), self.value)

    def draw(self, key: Array, state: Array) -> Array:
        truth = jnp.array(np.take(self.channel.states, self.value), float)[state]
        return self.channel.draw(key, truth).astype(float)
