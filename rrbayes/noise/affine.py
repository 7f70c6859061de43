"""Reports z = A·y + B, where (A, B) is random and independent of the true value y."""

from typing import Any, NamedTuple

import numpy as np

from rrbayes.errors import InputError
from rrbayes.noise.laws import Noise
from rrbayes.running.precision import float64


class MeanAndSd(NamedTuple):
    """A law known only by these two numbers. The sd may be left out where only a mean is wanted."""

    mean: float
    sd: float = np.nan

    @property
    def square(self) -> float:
        return self.mean**2 + self.sd**2


@float64
def mean_and_sd(law: Any, name: str) -> MeanAndSd:
    """Of a number, a noise law, a SciPy or NumPyro distribution, or equally likely values."""
    try:
        if isinstance(law, Noise | MeanAndSd):
            found = MeanAndSd(float(law.mean), float(law.sd))
        elif hasattr(law, "log_prob"):
            found = MeanAndSd(float(law.mean), float(law.variance) ** 0.5)
        elif hasattr(law, "cdf"):
            variance = law.var() if hasattr(law, "var") else law.variance()
            found = MeanAndSd(float(law.mean()), float(variance) ** 0.5)
        else:
            values = np.asarray(law, float)
            found = MeanAndSd(float(values.mean()), float(values.std()))
    except (TypeError, ValueError):
        found = MeanAndSd(np.nan)
    if not np.isfinite(found.mean) or found.sd < 0 or found.sd == np.inf:
        raise InputError(
            f"{name}={law!r} is not a law with a finite mean and variance. Give a number, a list "
            "of equally likely values, a distribution, or rb.scrambles.MeanAndSd(mean, sd)."
        )
    return found


class Affine(NamedTuple):
    """The first two moments of (A, B), as numbers or one for each row."""

    a: Any
    b: Any
    aa: Any
    ab: Any
    bb: Any

    def unbiased(self, reports: np.ndarray) -> np.ndarray:
        """A stand-in for each true value."""
        return (reports - self.b) / self.a

    def unbiased_square(self, reports: np.ndarray) -> np.ndarray:
        """A stand-in for each true value's square."""
        return (reports**2 - 2 * self.ab * self.unbiased(reports) - self.bb) / self.aa

    def device_variance(self, reports: np.ndarray) -> np.ndarray:
        """An unbiased estimate of the variance of `unbiased`, given the true value."""
        return self.unbiased(reports) ** 2 - self.unbiased_square(reports)
