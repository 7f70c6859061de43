"""The check on any estimate: mask it again, and compare that with the released values."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rrbayes.density.cells import Cells
from rrbayes.kernels.binning import clear_of_values
from rrbayes.noise import Noise
from rrbayes.notes import Concern, Note

_FINEST, _LEAST_COUNT = 160, 20
_COARSENINGS = (1, 4, 16)
_ALARM = 0.01


@dataclass(frozen=True)
class Check:
    """How well the estimate, masked again, matches the released values.

    Attributes
    ----------
    gap
        The largest difference between the two distribution functions.
    p_value
        From chi-square tests at three bin widths. It is conservative, since it makes no allowance
        for the fitting. Noise declared narrower than it was cannot be detected by any test.
    """

    gap: float
    p_value: float

    @property
    def passed(self) -> bool:
        return self.p_value >= _ALARM

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "FAILED"
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        return f"{verdict} (largest gap {self.gap:.2g}, {p_value})"

    def notes(self, advice: str) -> list[Note]:
        failure = (
            "Masked again, this estimate does not match the released values, so it may be further "
            f"off than its intervals say. {advice}"
        )
        return [] if self.passed else [Concern.FAILED_CHECK.note(failure)]


@dataclass(frozen=True, eq=False, repr=False)
class Released:
    """What the check keeps of the masked values: their shares at or below some cuts."""

    cuts: np.ndarray
    shares: np.ndarray
    n: int
    noise: Noise

    @classmethod
    def from_sorted(cls, ordered: np.ndarray, noise: Noise, bins: int = _FINEST) -> "Released":
        n = len(ordered)
        bins = min(bins, max(n // _LEAST_COUNT, 2))
        cuts = np.unique(clear_of_values(ordered, ordered[np.arange(1, bins) * n // bins]))
        return cls(cuts, np.searchsorted(ordered, cuts, side="right") / n, n, noise)

    def check(self, estimate: Cells) -> Check:
        start, step, weights = self.noise.table
        multipliers = np.exp(start + step * np.arange(len(weights)))
        given_noise = estimate.cdf(self.cuts[:, None] / multipliers)
        expected = given_noise @ weights
        shifts = (given_noise - expected[:, None]) * np.sqrt(weights / self.noise.sample_size)
        shares = self.shares
        covariance = (np.minimum.outer(shares, shares) - np.outer(shares, shares)) / self.n
        # One record of slack keeps empty bins from making the matrix singular.
        covariance += shifts @ shifts.T + np.eye(len(expected)) * self.n**-2.0
        gaps = shares - expected
        views = [slice(every - 1, None, every) for every in _COARSENINGS if every <= len(gaps)]
        p_values = [
            special.chdtrc(len(gaps[v]), gaps[v] @ np.linalg.solve(covariance[v, v], gaps[v]))
            for v in views
        ]
        return Check(float(np.abs(gaps).max()), float(min(min(p_values) * len(views), 1)))
