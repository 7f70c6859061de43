"""The estimated distribution of the true values, with its uncertainty."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rrbayes.canvas import axes_or_new
from rrbayes.channels.masked_inputs import points, probabilities
from rrbayes.density.cells import Cells, invert
from rrbayes.density.check import Check, Released
from rrbayes.errors import InputError
from rrbayes.notes import Note
from rrbayes.quantities.intervals import share_interval
from rrbayes.student import Student
from rrbayes.tables import Summarised, Summary, critical_value, estimate_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_ADVICE = (
    "Check the noise law and any bounds. Heaping and top-coding also do this; the default "
    "rb.unmask takes them as point_masses= and top_code=."
)


@dataclass(frozen=True, eq=False, repr=False)
class Density(Summarised):
    """The distribution behind masked values, as `rb.unmask` returns it.

    Intervals describe the population from which the records came. They include the error of the
    noise sample, where the noise was given as one.
    """

    method: str
    name: str
    _cells: Cells
    _smooth: Cells  # on the same cells; it gives the density, and is what the check tests
    _errors: np.ndarray  # errors @ errors.T is the covariance of the masses
    _mean: tuple[float, float]  # the estimate and its standard error
    _released: Released
    _notes: tuple[Note, ...]
    _trusts_shape = False

    @property
    def n(self) -> int:
        """The number of masked values."""
        return self._released.n

    @cached_property
    def check(self) -> Check:
        """The estimate, masked again, against the released values."""
        return self._released.check(self._smooth)

    def pdf(self, x: ArrayLike) -> Any:
        """The density at `x`. It leaves out `point_masses`, such as the share of exact zeros."""
        return self._smooth.pdf(x)

    def cdf(self, x: ArrayLike) -> Any:
        """The share of values at or below `x`."""
        return self._cells.cdf(x)

    def quantile(self, q: ArrayLike) -> Any:
        """The least value with a share `q` at or below it."""
        return self._cells.quantile(q)

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """`n` synthetic values. Standard errors computed from them would be too small."""
        return self._cells.sample(n, seed)

    def mean(self, level: float = 0.95) -> pd.DataFrame:
        """The mean, with its interval."""
        return Student(self.n - 1).table(["mean"], self._mean[0], self._mean[1], level)

    def quantile_intervals(
        self, q: ArrayLike = _USUAL_QUANTILES, level: float = 0.95
    ) -> pd.DataFrame:
        """Quantiles, each with the values whose share below is compatible with `q`.

        An end is infinite where there are too few records to bound so extreme a quantile.
        """
        q, knots = probabilities(q, "q").ravel(), self._cells.knots
        band = self._share_table(None, self.cdf(knots), self._knot_variances, level)
        low, high = band["lower"].to_numpy(), band["upper"].to_numpy()
        lower = np.where(q < high[0], -np.inf, invert(knots, np.maximum.accumulate(high), q))
        rising = np.minimum.accumulate(low[::-1])[::-1]
        upper = np.where(q > low[-1], np.inf, invert(knots, rising, q))
        if np.isnan(low).all():
            lower = upper = np.full(len(q), np.nan)
        se = (upper - lower) / (2 * critical_value(level))
        return estimate_table([f"quantile[{p:g}]" for p in q], self.quantile(q), se, lower, upper)

    def tail_share(
        self, *, above: ArrayLike = (), below: ArrayLike = (), level: float = 0.95
    ) -> pd.DataFrame:
        """The shares strictly `above` and strictly `below` the given values, with intervals."""
        over, under = points(above, "above").ravel(), points(below, "below").ravel()
        x = np.append(over, np.nextafter(under, -np.inf))
        if not len(x) or np.isnan(x).any():
            raise InputError("Say which tail with a number, as in tail_share(above=1000).")
        shares = np.where(np.arange(len(x)) < len(over), 1 - self.cdf(x), self.cdf(x))
        names = [f"above[{v:.10g}]" for v in over] + [f"below[{v:.10g}]" for v in under]
        return self._share_table(names, shares, self._cdf_variances(x), level)

    def point_masses(self, level: float = 0.95) -> pd.DataFrame:
        """The shares at exactly zero and at any declared point masses, with intervals."""
        atoms = self._cells.atoms
        names = [f"share[{place:.10g}]" for place in self._cells.left[atoms]]
        return self._share_table(names, self._cells.masses[atoms], self._variances[atoms], level)

    def band(self, x: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """The density at `x`, with an interval for each point on its own."""
        x = points(x, "x").ravel()
        height, se = self.pdf(x), self._smooth.per_width(np.sqrt(self._variances), x)
        # On the scale of the square root, the error of a density hardly depends on its height.
        root = np.sqrt(height)
        margin = critical_value(level) * se / np.maximum(2 * root, np.sqrt(se) + 1e-300)
        lower, upper = np.maximum(root - margin, 0) ** 2, (root + margin) ** 2
        return estimate_table(pd.Index(x, name=self.name), height, se, lower, upper)

    def summary(self, level: float = 0.95) -> Summary:
        """The mean, quantiles, point masses and the check, laid out for reading."""
        rows = [self.mean(level), self.quantile_intervals(level=level), self.point_masses(level)]
        facts = {
            "Records": f"{self.n:,}",
            "Noise": repr(self._released.noise),
            "Method": self.method,
            "Check": str(self.check),
        }
        tables = self._tables(level) | {f"Estimates ({100 * level:g}% intervals)": pd.concat(rows)}
        notes = [*self.check.notes(_ADVICE), *self._notes]
        return Summary(f"Unmasked distribution of {self.name}", facts, tables, notes)

    def plot(self, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Draw the density and its band over the central 99% of values, and mark point masses."""
        ax = axes_or_new(ax)
        low, high = self.quantile([0.005, 0.995])
        margin = (high - low) / 25
        x = np.linspace(low - margin, high + margin, 600)
        band = self.band(x, level)
        colour = ax.plot(x, band["estimate"], label=self.method)[0].get_color()
        if np.isfinite(self._errors).all():
            label = f"{100 * level:g}% pointwise band"
            ax.fill_between(x, band.lower, band.upper, color=colour, alpha=0.2, lw=0, label=label)
        for atom in self._cells.atoms:
            place, share = self._cells.left[atom], self._cells.masses[atom]
            ax.axvline(
                float(place), color=colour, ls=":", label=f"{share:.1%} at exactly {place:g}"
            )
        ax.set_xlabel(self.name, parse_math=False)
        ax.set_ylabel("density")
        ax.set_ylim(bottom=0, auto=None)
        ax.legend(frameon=False)
        return ax

    def _share_table(
        self, index: Any, shares: np.ndarray, variances: np.ndarray, level: float
    ) -> pd.DataFrame:
        z = critical_value(level)
        return estimate_table(index, *share_interval(shares, variances, self.n, z))

    def _tables(self, level: float) -> dict[str, pd.DataFrame]:
        return {}

    @cached_property
    def _variances(self) -> np.ndarray:
        return np.sum(self._errors**2, axis=1)

    @cached_property
    def _knot_variances(self) -> np.ndarray:
        return self._cdf_variances(self._cells.knots)

    def _cdf_variances(self, x: np.ndarray) -> np.ndarray:
        fitted, shares = np.sum((self._cells.covered(x) @ self._errors) ** 2, axis=1), self.cdf(x)
        # Only a named family may claim more certainty than unmasked values would give.
        return fitted if self._trusts_shape else np.maximum(fitted, shares * (1 - shares) / self.n)
