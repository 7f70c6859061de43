"""Noise laws made from a sample, or from a SciPy or NumPyro distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rrbayes.errors import InputError
from rrbayes.noise.laws import Noise, UniformMixture, discrete, non_negative
from rrbayes.running.precision import float64

_LEAST_SAMPLE = 30
_TINY, _HUGE = 1e-30, 1e30
_TAIL = 1e-12
_MOST_WHOLE_NUMBERS = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Sample(UniformMixture):
    """Expectations use the sample itself. Draws fall between a value and its nearest neighbour.

    Were the sample's own values drawn, anyone given the sample could try each as a divisor and
    keep the one that gives a whole number.
    """

    values: np.ndarray

    @property
    def sample_size(self) -> float:
        return len(self.values)

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values, self.weights

    def _name(self) -> str:
        return f"sample of {len(self.values):,} draws"


def as_noise(noise: Any) -> Noise:
    """The law behind any `noise` argument: a law, a SciPy or NumPyro distribution, or a sample."""
    if isinstance(noise, Noise):
        return noise
    return from_distribution(noise) if hasattr(noise, "cdf") else from_sample(noise)


def from_sample(values: ArrayLike) -> Noise:
    """Noise known only through independent draws of it.

    Intervals then include the error of the sample. `mask` draws new values from a lightly smoothed
    copy, so the sample never holds the multipliers used, unless its values repeat.
    """
    ordered = np.sort(non_negative("noise", values))
    if len(ordered) < _LEAST_SAMPLE:
        raise InputError(
            f"noise holds {len(ordered)} values, and a sample needs at least {_LEAST_SAMPLE}. "
            "If these are all the values that the noise takes, use rb.noise.discrete(values)."
        )
    if ordered[0] == 0:
        raise InputError("noise holds 0, which would erase a value. Every draw must be positive.")
    padded = np.pad(ordered, 1, mode="reflect")
    before, after = padded[:-2], padded[2:]
    nearest = np.where(abs(ordered - before) < abs(after - ordered), before, after)
    weights = np.full(len(ordered), 1 / len(ordered))
    return Sample(weights, np.minimum(ordered, nearest), np.maximum(ordered, nearest), ordered)


@float64
def from_distribution(distribution: Any) -> Noise:
    """Noise from a SciPy or NumPyro distribution of one positive number.

    Its distribution function is tabulated in some thousands of pieces, out to tails of 1e-12. A law
    of whole numbers keeps its values.
    """
    if (law := _whole_numbers(distribution)) is not None:
        return law
    try:
        cdf = _distribution_function(distribution)
        at_zero = cdf(np.array([_TINY]))
    except (NotImplementedError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"noise={distribution!r:.80} has no usable `cdf`. Give a distribution of one number "
            "with its parameters set, such as scipy.stats.gamma(8), or a large sample of it."
        ) from error
    if at_zero.shape != (1,) or not at_zero[0] < 1e-9:
        raise _not_positive(at_zero.squeeze())
    levels = at_zero + (1 - at_zero) * special.ndtr(np.linspace(-7, 7, 4097))
    low, high = np.full_like(levels, _TINY), np.full_like(levels, _HUGE)
    for _ in range(64):
        middle = np.sqrt(low * high)
        reached = cdf(middle) >= levels
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    # Both ends of a bracket are knots where it holds a jump; even knots keep gaps empty.
    jumps = low[cdf(high) - cdf(low) > 1e-12]
    knots = np.unique(np.concatenate([jumps, high, np.geomspace(low[0], high[-1], 4096)]))
    weights = np.diff(np.maximum.accumulate(cdf(knots)))
    used = weights > 0
    return UniformMixture(weights[used] / weights.sum(), knots[:-1][used], knots[1:][used])


def _whole_numbers(distribution: Any) -> Noise | None:
    """From its chances, since a distribution function need not hold between whole numbers."""
    for size in (2**8, 2**14, _MOST_WHOLE_NUMBERS):
        values = np.arange(size)
        if (chances := _chances(distribution, values)) is None:
            return None
        if chances.sum() > 1 - 1e-9:
            kept = (chances > _TAIL) & (values > 0)
            if chances[0] >= 1e-9:
                raise _not_positive(chances[0])
            return discrete(values[kept], chances[kept] / chances[kept].sum())
    if getattr(distribution, "is_discrete", False):
        raise InputError(f"noise={distribution!r:.80} must take positive values only, below 2**20.")
    return None


def _chances(distribution: Any, values: np.ndarray) -> np.ndarray | None:
    """The chance of each of `values`, or None if this is no discrete law of one number."""
    if getattr(distribution, "is_discrete", False) and not distribution.shape():
        inside = np.array(distribution.support(values))
        chances = np.zeros(len(values))
        chances[inside] = np.exp(distribution.log_prob(values[inside]))
        return chances
    try:
        # SciPy's newer continuous laws have a `pmf` too, which is 0.
        is_discrete = float(distribution.pmf(distribution.median())) > 0
    except (AttributeError, TypeError):
        return None
    return np.asarray(distribution.pmf(values), float) if is_discrete else None


def _not_positive(chance: Any) -> InputError:
    return InputError(
        f"noise must be one positive number, but P(noise <= 0) is {chance}. Check its parameters, "
        "truncate it, or use rb.noise.normal_mixture, which folds at zero."
    )


def _distribution_function(distribution: Any) -> Callable[[np.ndarray], np.ndarray]:
    if not hasattr(distribution, "log_prob"):
        return lambda x: np.asarray(distribution.cdf(x), float)
    # NumPyro's distribution functions hold only on the support.
    inside = np.array(distribution.sample(jax.random.key(0)), float).item()

    def cdf(x: np.ndarray) -> np.ndarray:
        supported = np.array(distribution.support(x))
        return np.where(supported, distribution.cdf(np.where(supported, x, inside)), x > inside)

    return cdf
