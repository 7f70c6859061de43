"""Power and sample size of a z test: by its normal approximation, enumeration or simulation."""

import bisect
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.errors import InputError, check_integer, check_option
from rrbayes.simulation.scenario_grid import sizes
from rrbayes.tables import Summarised, Summary

Method = Literal["analytic", "exact", "simulation"]
Alternative = Literal["two-sided", "greater", "less"]

LARGEST = 10**9
REPLICATES = 10_000


@dataclass(frozen=True, repr=False)
class Power(Summarised):
    """A test's power with `n` respondents.

    Attributes
    ----------
    mcse
        The Monte Carlo error of a simulated `power`, and otherwise 0.
    failed
        Simulated surveys that gave no test statistic. They count as not rejecting.
    """

    plan: "Plan"
    method: str
    n: int
    power: float
    mcse: float = 0.0
    failed: int = 0

    @property
    def test(self) -> str:
        return self.plan.test

    def summary(self) -> Summary:
        error = f" (Monte Carlo error {self.mcse:.2g}; {self.failed:,} surveys gave no statistic)"
        found = {
            "method": self.method,
            "respondents": self.plan.respondents(self.n),
            "power": f"{self.power:.4f}{error if self.method == 'simulation' else ''}",
        }
        return Summary("Power", self.plan.summary().facts | found, {})


@dataclass(frozen=True, repr=False)
class Plan(Summarised):
    """A planned test, made by `planning.prevalence`, `difference` or `coefficient`."""

    alpha: float
    alternative: Alternative

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha, closed=False)
        check_option("alternative", self.alternative, get_args(Alternative))

    @property
    @abstractmethod
    def test(self) -> str:
        """The test whose power every method gives."""

    @abstractmethod
    def _facts(self) -> dict[str, str]: ...

    @abstractmethod
    def _normal(self, n: int) -> tuple[float, float, float]:
        """The estimate's mean less the null value, the error that the test uses, and its own."""

    @abstractmethod
    def _enumerated(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Every value of the test statistic, and its chance."""

    @abstractmethod
    def _simulated(self, n: int, replicates: int, seed: int) -> np.ndarray:
        """The test statistic in each replicate."""

    def respondents(self, n: int) -> str:
        return f"{n:,}"

    def power(
        self,
        n: int,
        method: Method = "analytic",
        *,
        replicates: int | None = None,
        seed: int | None = None,
    ) -> Power:
        """The chance that the test rejects.

        Parameters
        ----------
        n
            Respondents; for a difference, those in the first group.
        method
            "analytic" is the normal approximation, "exact" sums over every possible result, and
            "simulation" runs `simulate`.
        replicates, seed
            For simulation only: by default 10,000 and 0.
        """
        check_integer("n", n, least=2, most=LARGEST)
        _check_method(method, replicates, seed)
        if method == "analytic":
            return Power(self, method, n, self._analytic(n))
        if method == "exact":
            statistic, chance = self._enumerated(n)
            return Power(self, method, n, float(chance[self._rejects(statistic)].sum()))
        statistic = self._simulated(n, REPLICATES if replicates is None else replicates, seed or 0)
        power = float(self._rejects(statistic).mean())
        error = math.sqrt(power * (1 - power) / len(statistic))
        return Power(self, method, n, power, error, int(np.isnan(statistic).sum()))

    def curve(
        self,
        n: Sequence[int],
        method: Method = "analytic",
        *,
        replicates: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """`power` at each of several sizes, with the columns power, mcse and failed."""
        found = [self.power(size, method, replicates=replicates, seed=seed) for size in sizes(n)]
        table = [(each.n, each.power, each.mcse, each.failed) for each in found]
        return pd.DataFrame(table, columns=["n", "power", "mcse", "failed"]).set_index("n")

    def sample_size(
        self,
        power: float = 0.8,
        method: Method = "analytic",
        *,
        replicates: int | None = None,
        seed: int | None = None,
    ) -> Power:
        """The fewest respondents that give this power. The other arguments are those of `power`.

        Exact power is saw-toothed, so "exact" gives the size from which it stays above the target.
        Simulation stops at a size whose power is within two Monte Carlo errors of the target.
        """
        _check_method(method, replicates, seed)
        check_share("power", power, closed=False)
        if power <= self.alpha or self._analytic(LARGEST) < power:
            raise InputError(
                f"No sample size has power={power:g} as its target: it must exceed alpha, and the "
                f"truth must differ from the null in the direction of {self.alternative!r}."
            )
        first = self._size(power)
        if method == "analytic":
            return self.power(first)
        if method == "exact":
            return self.power(self._exact_size(power, first), method)
        n, low, high = first, 1, LARGEST
        while True:
            found = self.power(n, method, replicates=replicates, seed=seed)
            if abs(found.power - power) <= 2 * found.mcse or (
                found.power >= power and n == low + 1
            ):
                return found
            low, high = (n, high) if found.power < power else (low, n)
            # The approximation has nearly the right shape, so it only needs stretching.
            stretched = round(n * first / self._size(min(found.power, 0.9999)))
            n = min(max(min(stretched, 4 * n), low + 1), max(high - 1, low + 1))

    def _exact_size(self, power: float, near: int) -> int:
        span = min(near, 20 * math.isqrt(near)) + 30
        if span * self._enumerated(near)[0].size > 5e8:
            raise InputError(
                f"About {near:,} respondents are needed, too many to search exactly. Use "
                "method='analytic', and check its answer with power(n, 'exact')."
            )
        n = last_short = max(near // 2, near - span, 2) - 1
        while (n := n + 1) <= last_short + span:
            if self.power(n, "exact").power < power:
                last_short = n
        return last_short + 1

    def _size(self, power: float) -> int:
        return 2 + bisect.bisect_left(range(2, LARGEST), power, key=self._analytic)

    @property
    def _critical(self) -> float:
        return -float(special.ndtri(self.alpha / (2 if self.alternative == "two-sided" else 1)))

    @property
    def _signs(self) -> list[int]:
        return {"two-sided": [1, -1], "greater": [1], "less": [-1]}[self.alternative]

    def _rejects(self, statistic: np.ndarray) -> np.ndarray:
        return np.logical_or.reduce([sign * statistic > self._critical for sign in self._signs])

    def _analytic(self, n: int) -> float:
        effect, assumed, actual = self._normal(n)
        if assumed < 1e-7 * actual and max(sign * effect for sign in self._signs) > 0:
            # The null allows no such answer at all, so the first one rejects it. Its chance is
            # 1 - P(none); a share with this mean and error has P(none) = (1 + m²/nv)^-n.
            return float(-np.expm1(-n * np.log1p(effect**2 / max(n * actual**2, 1e-300))))
        margins = np.array(self._signs) * effect - self._critical * assumed
        return float(special.ndtr(margins / max(actual, 1e-150)).sum())

    def summary(self) -> Summary:
        sides = {"test": self.test, "alternative": f"{self.alternative}, at level {self.alpha:g}"}
        return Summary("Planned test", self._facts() | sides, {})


def check_share(name: str, value: object, closed: bool = True) -> None:
    if not (
        isinstance(value, Real) and (0 <= float(value) <= 1 if closed else 0 < float(value) < 1)
    ):
        raise InputError(f"{name}={value!r} must be a number between 0 and 1.")


def _check_method(method: str, replicates: int | None, seed: int | None) -> None:
    check_option("method", method, get_args(Method))
    if method != "simulation" and (replicates is not None or seed is not None):
        raise InputError("replicates= and seed= need method='simulation'. Set that, or drop them.")
