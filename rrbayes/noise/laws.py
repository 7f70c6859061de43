"""The noise laws. Each is a mixture whose parts are functions of a standard normal score."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rrbayes.errors import InputError, check_integer, listing
from rrbayes.kernels.noise_table import NoiseTable, tabulate
from rrbayes.noise.secrecy import secret_uniforms
from rrbayes.running.precision import float64

_ATOMS = 2**15
_DESCRIBED_PIECES = 256


@dataclass(frozen=True, eq=False, repr=False)
class Noise(ABC):
    """The law of a positive multiplier C. Build one with the functions of `rrbayes.noise`."""

    weights: np.ndarray
    _law: ClassVar[str]

    @property
    def sample_size(self) -> float:
        """The number of draws from which the law is known; infinite when it is known exactly."""
        return np.inf

    @property
    def mean(self) -> float:
        """E C."""
        return self.moment(1)

    @property
    def sd(self) -> float:
        """The standard deviation of C."""
        values, weights = self.atoms
        return float(np.sqrt(weights @ (values - self.mean) ** 2))

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest possible value."""
        return 0.0, np.inf

    @property
    def is_discrete(self) -> bool:
        """Whether most draws come from a list of values."""
        return bool(self.weights @ self._is_spike > 0.5)

    @cached_property
    def spikes(self) -> tuple[np.ndarray, np.ndarray]:
        """The exact values that have a chance of their own, and those chances; often none."""
        values, which = np.unique(self._parameters[0][self._is_spike], return_inverse=True)
        return values, np.bincount(which, self.weights[self._is_spike])

    @cached_property
    def continuous_part(self) -> "Noise | None":
        """The law of the draws that are not `spikes`, if there are any."""
        if self._is_spike.all():
            return None
        weights, *rest = (getattr(self, field.name)[~self._is_spike] for field in fields(self))
        return type(self)(weights / weights.sum(), *rest)

    def moment(self, order: float) -> float:
        """E C^order."""
        values, weights = self.atoms
        return float(weights @ values**order)

    @cached_property
    def log_moments(self) -> tuple[float, float]:
        """E log C and E (log C)²."""
        values, weights = self.atoms
        return float(weights @ np.log(values)), float(weights @ np.log(values) ** 2)

    def probability(self, low: ArrayLike, high: ArrayLike) -> Any:
        """P(low <= C <= high), to about three decimals."""
        values, below = self._cumulative
        # The slack keeps a value that sits on an end from being lost to rounding.
        start = np.searchsorted(values, np.asarray(low) * (1 - 1e-9))
        end = np.searchsorted(values, np.asarray(high) * (1 + 1e-9), side="right")
        return np.clip(below[end] - below[start], 0, 1)

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """Draw `n` values. They are independent of those that `mask` uses, whatever the seeds."""
        check_integer("n", n)
        return self.from_uniforms(*secret_uniforms(2 * n, seed, b"sample").reshape(2, n))

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Draw in JAX, under `jit` or `vmap`. This is for simulations; `mask` is for real data."""
        pick, score = jax.random.split(key)
        part = jax.random.choice(pick, len(self.weights), shape, p=jnp.array(self.weights))
        parameters = (jnp.array(column)[part] for column in self._parameters)
        return self._value(jax.scipy.special, jax.random.normal(score, shape), *parameters)

    def from_uniforms(self, pick: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Turn two arrays of independent uniform numbers into draws."""
        part = np.searchsorted(np.cumsum(self.weights)[:-1], pick)
        parameters = (column[part] for column in self._parameters)
        return self._value(special, special.ndtri(place), *parameters)

    def publishable(self) -> "Noise":
        """A law with a short exact description: this one, or a close summary of a long table."""
        return self

    def describe(self) -> dict[str, Any]:
        """The publishable law as plain data, which `from_description` reads."""
        law = self.publishable()
        return {"law": law._law} | {f.name: getattr(law, f.name).tolist() for f in fields(law)}

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """Values and weights that stand for the law in expectations."""
        scores = np.linspace(-4 * np.pi, 4 * np.pi, max(_ATOMS // len(self.weights), 256))
        density = np.exp(-(scores**2) / 2)
        values = self._value(special, scores, *(column[:, None] for column in self._parameters))
        return values.ravel(), np.outer(self.weights, density / density.sum()).ravel()

    @cached_property
    def padded_atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """`atoms` at one of a few lengths, so that kernels seldom recompile."""
        values, weights = self.atoms
        extra = (0, max(_ATOMS, 1 << (len(values) - 1).bit_length()) - len(values))
        return np.pad(values, extra, mode="edge"), np.pad(weights, extra)

    @cached_property
    @float64
    def table(self) -> NoiseTable:
        """The law of log C as the kernels read it, in NumPy arrays."""
        return jax.tree.map(np.array, tabulate(*self.padded_atoms))

    @cached_property
    def _cumulative(self) -> tuple[np.ndarray, np.ndarray]:
        values, weights = self.atoms
        order = np.argsort(values)
        return values[order], np.append(0, np.cumsum(weights[order]))

    @property
    def _is_spike(self) -> np.ndarray:
        """Which parts take just one value, which is then their first parameter."""
        return np.zeros(len(self.weights), bool)

    @property
    def _parameters(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)[1:3]]

    @staticmethod
    @abstractmethod
    def _value(functions: Any, score: Any, first: Any, second: Any, /) -> Any:
        """One part's value at a normal score; `functions` is SciPy's or JAX's `special`."""

    def _name(self) -> str:
        return self._law.replace("_", " ")

    def __repr__(self) -> str:
        return f"{self._name()} (mean {self.mean:.4g}, sd {self.sd:.4g})"


@dataclass(frozen=True, eq=False, repr=False)
class NormalMixture(Noise):
    means: np.ndarray
    sds: np.ndarray
    _law = "normal_mixture"

    @property
    def _is_spike(self) -> np.ndarray:
        return self.sds <= 1e-9 * self.means

    @staticmethod
    def _value(functions: Any, score: Any, mean: Any, sd: Any, /) -> Any:
        return abs(mean + sd * score)


@dataclass(frozen=True, eq=False, repr=False)
class LogNormal(Noise):
    median: np.ndarray
    sigma: np.ndarray
    _law = "lognormal"

    def describe(self) -> dict[str, Any]:
        return {"law": self._law, "sigma": self.sigma.item(), "median": self.median.item()}

    def moment(self, order: float) -> float:
        return (self.median**order * np.exp((order * self.sigma) ** 2 / 2)).item()

    @staticmethod
    def _value(functions: Any, score: Any, median: Any, sigma: Any, /) -> Any:
        return median * np.e ** (sigma * score)


@dataclass(frozen=True, eq=False, repr=False)
class UniformMixture(Noise):
    lows: np.ndarray
    highs: np.ndarray
    _law = "uniform_mixture"

    @property
    def support(self) -> tuple[float, float]:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def _is_spike(self) -> np.ndarray:
        return self.highs - self.lows <= 1e-9 * self.highs

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        # Two-point Gauss rules on equal parts of each piece.
        parts = max(_ATOMS // (2 * len(self.weights)), 1)
        places = (np.arange(parts)[:, None] + 0.5 + np.array([-1, 1]) / 12**0.5).ravel() / parts
        values = self.lows[:, None] + np.outer(self.highs - self.lows, places)
        return values.ravel(), np.repeat(self.weights / len(places), len(places))

    def publishable(self) -> Noise:
        if len(self.weights) <= _DESCRIBED_PIECES:
            return UniformMixture(self.weights, self.lows, self.highs)
        order = np.argsort(self.highs)
        weights, lows, highs = self.weights[order], self.lows[order], self.highs[order]
        # Grouping by place as well as by probability keeps gaps in the law empty.
        blend = np.cumsum(weights) + np.log(highs / highs[0]) / (np.log(highs[-1] / highs[0]) or 1)
        starts = np.unique((blend * (_DESCRIBED_PIECES - 1) / 2).astype(int), return_index=True)[1]
        return UniformMixture(
            np.add.reduceat(weights, starts),
            np.minimum.reduceat(lows, starts),
            np.maximum.reduceat(highs, starts),
        )

    @staticmethod
    def _value(functions: Any, score: Any, low: Any, high: Any, /) -> Any:
        return low + (high - low) * functions.ndtr(score)

    def _name(self) -> str:
        pieces = "uniform" if len(self.weights) == 1 else f"{len(self.weights):,} uniform pieces"
        low, high = self.support
        return f"{'discrete' if self.is_discrete else pieces} from {low:.4g} to {high:.4g}"


def normal_mixture(weights: ArrayLike, means: ArrayLike, sds: ArrayLike) -> Noise:
    """A mixture of normal laws, folded at zero to be positive (Lin 2014, Example 2).

    Parameters
    ----------
    weights, means, sds
        One entry for each part. The weights sum to 1; `sds` are standard deviations.
    """
    parts = _mixture(weights, means=means, sds=sds)
    if np.any((parts[1] == 0) & (parts[2] == 0)):
        raise InputError(
            "A part with mean 0 and sd 0 would erase values. Make one of them positive."
        )
    return NormalMixture(*parts)


def lognormal(sigma: float, median: float = 1.0) -> Noise:
    """Noise whose logarithm is normal, with standard deviation `sigma`."""
    parts = _mixture([1], median=median, sigma=sigma)
    if not np.all(parts):
        raise InputError(f"sigma={sigma!r} and median={median!r} must both be positive.")
    return LogNormal(*parts)


def uniform(low: float, high: float) -> Noise:
    """Noise spread evenly between `low` and `high`."""
    return uniform_mixture([1], low, high)


def uniform_mixture(weights: ArrayLike, lows: ArrayLike, highs: ArrayLike) -> Noise:
    """A mixture of uniform laws, such as two bands that keep the noise away from 1."""
    weights, lows, highs = _mixture(weights, lows=lows, highs=highs)
    if np.any((highs < lows) | (highs == 0)):
        raise InputError(
            f"The noise runs from {listing(lows)} to {listing(highs)}. "
            "Each upper end must be positive and no less than its lower end."
        )
    return UniformMixture(weights, lows, highs)


def discrete(values: ArrayLike, weights: ArrayLike | None = None) -> Noise:
    """Noise that takes only `values`, equally often unless `weights` says otherwise."""
    if weights is None:
        weights = np.ones(np.size(values)) / max(np.size(values), 1)
    weights, values = _mixture(weights, values=values)
    return uniform_mixture(weights, values, values)


def from_description(description: Mapping[str, Any]) -> Noise:
    """Rebuild a law from the plain data of `Noise.describe`. This runs no code from it."""
    builders = {law.__name__: law for law in (normal_mixture, lognormal, uniform_mixture)}
    try:
        arguments = dict(description)
        return builders[arguments.pop("law")](**arguments)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{description!r:.200} does not describe a noise law. It needs a 'law' "
            f"({listing(builders)}) and the arguments of that function in rrbayes.noise."
        ) from error


def non_negative(name: str, values: Any) -> np.ndarray:
    """A private, read-only copy of a number or a list of numbers, none of them negative."""
    try:
        array = np.array(values, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}={values!r:.80} must hold numbers.") from error
    if array.ndim != 1 or not array.size:
        raise InputError(f"{name} has shape {array.shape}. Give a flat list of numbers.")
    bad = ~(np.isfinite(array) & (array >= 0))
    if bad.any():
        raise InputError(f"{name} holds {listing(array[bad])}. Use finite numbers, none negative.")
    array.flags.writeable = False
    return array


def _mixture(weights: ArrayLike, **parameters: ArrayLike) -> list[np.ndarray]:
    named = {"weights": weights} | parameters
    arrays = [non_negative(name, values) for name, values in named.items()]
    if len({len(array) for array in arrays}) > 1:
        lengths = ", ".join(f"{n} has {len(a)}" for n, a in zip(named, arrays, strict=True))
        raise InputError(f"Each part of the noise needs one entry in each list, but {lengths}.")
    total = arrays[0].sum()
    if abs(total - 1) > 1e-6:
        raise InputError(f"weights sum to {total:.7g}. Divide them by that, so that they sum to 1.")
    # Weights that already sum to 1 are kept to the last digit, so descriptions round-trip.
    arrays[0] = arrays[0] / (total if abs(total - 1) > 1e-12 else 1)
    return [array[arrays[0] > 0] for array in arrays]
