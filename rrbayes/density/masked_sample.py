"""One masked column, sorted once and split by sign, as every estimator starts from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rrbayes.by_moments.raw_moments import noise_sample_error
from rrbayes.channels.masked_inputs import numbers
from rrbayes.density.check import Released
from rrbayes.errors import InputError
from rrbayes.noise import Noise, as_noise
from rrbayes.notes import Concern, Note

LEAST_VALUES = 20
_IMPOSSIBLE_SHARE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class MaskedSample:
    name: str
    ordered: np.ndarray
    noise: Noise
    negatives: int
    zeros: int

    @classmethod
    def read(cls, masked: Any, noise: Any) -> "MaskedSample":
        ordered = np.sort(numbers(masked, "masked"))
        name = getattr(masked, "name", None)
        negatives, not_positive = (int(np.searchsorted(ordered, 0, s)) for s in ("left", "right"))
        zeros = not_positive - negatives
        if len(ordered) - zeros < LEAST_VALUES:
            raise InputError(
                f"{'masked' if name is None else repr(name)} has {len(ordered) - zeros} non-zero "
                f"values. A distribution needs at least {LEAST_VALUES}; pool it with more records."
            )
        return cls("y" if name is None else str(name), ordered, as_noise(noise), negatives, zeros)

    @property
    def n(self) -> int:
        return len(self.ordered)

    def magnitudes(self, sign: int) -> np.ndarray:
        """The ascending sizes of the values of one sign."""
        if sign > 0:
            return self.ordered[self.negatives + self.zeros :]
        return -self.ordered[: self.negatives][::-1]

    def non_zero(self) -> np.ndarray:
        return np.delete(self.ordered, slice(self.negatives, self.negatives + self.zeros))

    def mean(self) -> tuple[float, float]:
        """With its standard error."""
        mean, sd = np.array([self.ordered.mean(), self.ordered.std(ddof=1)]) / self.noise.mean
        return mean, np.hypot(sd / self.n**0.5, mean * noise_sample_error(self.noise, 1))

    def released(self) -> Released:
        return Released.from_sorted(self.ordered, self.noise)

    def bound_notes(self, low: float, high: float) -> list[Note]:
        """Refuse bounds that the masked values contradict; a few strays get a note."""
        start, step, weights = self.noise.table
        extremes = np.exp([start - step, start + step * len(weights)])
        least, most = np.min(low * extremes), np.max(high * extremes)
        inside = np.searchsorted(self.ordered, most, "right") - np.searchsorted(self.ordered, least)
        strays = self.n - inside - (0 if least <= 0 <= most else self.zeros)
        problem = f"{strays:,} masked values cannot come from true values in ({low:g}, {high:g})"
        wrong_sign = (low >= 0 and self.negatives) or (high <= 0 and len(self.magnitudes(1)))
        # A noise sample understates the range of the noise.
        slack = 10 * self.n / self.noise.sample_size
        if wrong_sign or strays > _IMPOSSIBLE_SHARE * self.n + slack:
            raise InputError(
                f"{problem} under this noise. Bounds are in the units of the true values: "
                "widen them or leave them out, and check the noise."
            )
        note = f"{problem} under this noise, unless they were rounded."
        return [Concern.VALUES_OUT_OF_BOUNDS.note(note)] if strays > slack else []

    @cached_property
    def rounded_to(self) -> float:
        """The unit to which the values were rounded, if some may have been rounded to 0; else 0."""
        smallest = np.sort(np.hstack([self.magnitudes(sign)[:100_000] for sign in (-1, 1)]))
        if not self.zeros or smallest[0] != smallest[1]:
            return 0.0
        units = smallest / smallest[0]
        return smallest[0] if np.allclose(units, np.round(units), rtol=0, atol=1e-6) else 0.0

    def rounding_notes(self) -> list[Note]:
        note = (
            f"The masked values are multiples of {self.rounded_to:g}. This method takes any that "
            "were rounded to 0 for exact zeros; the default rb.unmask tells them apart."
        )
        return [Concern.ROUNDED_VALUES.note(note)] if self.rounded_to else []

    def heavy_noise_notes(self) -> list[Note]:
        """Warn when most of the spread on the log scale is noise."""
        magnitudes = max(self.magnitudes(1), self.magnitudes(-1), key=len)
        masked = np.var(np.log(magnitudes[:: 1 + len(magnitudes) // 100_000]))
        noise = self.noise.log_moments[1] - self.noise.log_moments[0] ** 2
        note = (
            "Most of the spread of the masked values is noise. Peaks narrower than the noise may "
            "be missed, and then intervals for quantiles and the density are too narrow."
        )
        return [Concern.HEAVY_NOISE.note(note)] if noise > masked / 2 else []
