"""The tests that a survey can be planned for: a prevalence, a difference and a coefficient."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rrbayes.channels.composites import check_design
from rrbayes.channels.design import Design
from rrbayes.channels.inversion import unbiased_weights
from rrbayes.errors import InputError, check_option, listing
from rrbayes.model import Model
from rrbayes.planning.power import Alternative, Plan, check_share
from rrbayes.running.precision import float64
from rrbayes.simulation.population import Covariates, populate, read_covariates
from rrbayes.simulation.setting import Setting
from rrbayes.simulation.survey_study import simulate

MAX_OUTCOMES = 10**7


def prevalence(
    design: Design,
    prevalence: float,
    *,
    null: float = 0.0,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Plan:
    """Plan the z test of a prevalence, with the moment estimate's variance under the null.

    Parameters
    ----------
    design
        A design for a yes/no trait, whose probabilities are all numbers.
    prevalence, null
        The true value, and the one that is tested.
    alpha, alternative
        The test's level, and "two-sided", "greater" or "less".
    """
    check_share("null", null)
    return _Prevalence(alpha, alternative, Group.of(design, prevalence), null)


def difference(
    design: Design | Sequence[Design],
    prevalences: Sequence[float],
    *,
    ratio: float = 1.0,
    null: float | None = None,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Plan:
    """Plan the z test that two independent groups have the same prevalence.

    Parameters
    ----------
    design
        One for both groups, or one each, as when a randomized arm is compared with a direct one.
    prevalences
        The two true values. "greater" means that the first is.
    ratio
        The second group's size over the first's.
    null
        The common prevalence at which the test takes its variance. By default the test pools the
        two estimates.
    alpha, alternative
        As in `prevalence`.
    """
    designs = list(design) if isinstance(design, Sequence) else [design, design]
    if len(designs) != 2 or np.shape(prevalences) != (2,):
        raise InputError("A difference needs two prevalences, and one design or a pair of them.")
    if not (isinstance(ratio, Real) and 0 < ratio < np.inf):
        raise InputError(f"ratio={ratio!r} must be a number above 0.")
    if null is not None:
        check_share("null", null)
    first, second = map(Group.of, designs, prevalences)
    return _Difference(alpha, alternative, (first, second), ratio, null)


@float64
def coefficient(
    model: Model,
    truth: Mapping[str, float],
    name: str,
    *,
    covariates: Covariates = None,
    null: float = 0.0,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Plan:
    """Plan the Wald test of one coefficient of a model.

    Parameters
    ----------
    model, truth, covariates
        As in `simulate`, with one number for each true value.
    name
        The coefficient, as in ``"trait: age"``.
    null
        The value that is tested.
    alpha, alternative
        As in `prevalence`.
    """
    if not isinstance(model, Model) or not isinstance(truth, Mapping):
        raise InputError("coefficient() takes an rb.Model, then a dict of its true values.")
    if not all(isinstance(value, Real) for value in [null, *truth.values()]):
        raise InputError(f"truth={truth!r} and null={null!r} must hold single numbers.")
    table = read_covariates(covariates, [model.spec], 0)
    setting = Setting.of(populate(model.spec, model.spec, table, list(truth)), truth)
    check_option("name", name, setting.truth.catalogue.coefficient_names)
    value, bound = setting.values[name], setting.bounds[name]
    if not np.isfinite(bound):
        raise InputError(f"At truth={truth!r} no survey identifies the model. Change those values.")
    return _Coefficient(alpha, alternative, model, dict(truth), table, name, null, value, bound)


@dataclass(frozen=True)
class Group:
    """Respondents with one prevalence, asked through one design."""

    design: Design
    prevalence: float

    @classmethod
    def of(cls, design: Design, prevalence: float) -> "Group":
        check_share("prevalence", prevalence)
        needed = [*check_design(design).column_names, *design.unknowns.values()]
        if needed or design.states != (0, 1):
            cause = f"depends on {listing(needed)}" if needed else "has other states than 0 and 1"
            raise InputError(
                f"{design.description} {cause}. This needs a design for one yes/no trait with "
                "known probabilities; study any other with rb.simulate."
            )
        return cls(design, float(prevalence))

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.design.matrix().to_numpy()

    @cached_property
    def weights(self) -> np.ndarray:
        """What each answer adds to the moment estimate."""
        return unbiased_weights(self.matrix[:, None])[1, 0]

    def variance(self, share: Any) -> Any:
        """Of the moment estimate from one respondent, if the prevalence is `share`."""
        outside, inside = self.matrix @ self.weights**2
        return np.maximum(outside + (inside - outside) * share - share**2, 0)

    def enumerated(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Each possible estimate and its chance, leaving out tails of under 1e-12."""
        if len(self.weights) > 2:
            raise InputError(
                f"Exact power needs a design with two answers, and {self.design.description} has "
                f"{len(self.weights)}. Use method='simulation'."
            )
        chance = self.matrix[:, 1] @ [1 - self.prevalence, self.prevalence]
        reach = 7.5 * math.sqrt(n * chance * (1 - chance)) + 20
        yes = np.arange(max(int(n * chance - reach), 0), min(int(n * chance + reach), n) + 1)
        return (self.weights @ [n - yes, yes]) / n, stats.binom.pmf(yes, n, chance)

    def simulated(self, n: int, replicates: int, seed: int) -> np.ndarray:
        names = " + ".join(f"answer{k}" for k in range(len(self.design.codings)))
        model, truth = Model(f"{names} ~ 1", self.design), {"prevalence": self.prevalence}
        study = simulate(model, truth, n, replicates, "moments", seed)
        return study.replicates()["estimate"].to_numpy()


def _z(gap: np.ndarray, variance: Any) -> np.ndarray:
    """Where the null allows no variation, any gap beyond rounding error rejects it."""
    return gap / np.sqrt(np.maximum(variance, 1e-24))


@dataclass(frozen=True, repr=False)
class _Prevalence(Plan):
    group: Group
    null: float

    @property
    def test(self) -> str:
        return f"z test of prevalence = {self.null:g}, with the variance under the null"

    def _facts(self) -> dict[str, str]:
        return {"design": self.group.design.description, "prevalence": f"{self.group.prevalence:g}"}

    def _normal(self, n: int) -> tuple[float, float, float]:
        assumed, actual = self.group.variance(np.array([self.null, self.group.prevalence])) / n
        return self.group.prevalence - self.null, assumed**0.5, actual**0.5

    def _statistic(self, estimate: np.ndarray, n: int) -> np.ndarray:
        return _z(estimate - self.null, self.group.variance(self.null) / n)

    def _enumerated(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        estimate, chance = self.group.enumerated(n)
        return self._statistic(estimate, n), chance

    def _simulated(self, n: int, replicates: int, seed: int) -> np.ndarray:
        return self._statistic(self.group.simulated(n, replicates, seed), n)


@dataclass(frozen=True, repr=False)
class _Difference(Plan):
    groups: tuple[Group, Group]
    ratio: float
    null: float | None

    @property
    def test(self) -> str:
        at = "the pooled estimate" if self.null is None else f"a prevalence of {self.null:g}"
        return f"z test of equal prevalences, with the variance at {at}"

    def _facts(self) -> dict[str, str]:
        return {
            f"group {k}": f"prevalence {group.prevalence:g}, {group.design.description}"
            for k, group in enumerate(self.groups, 1)
        }

    def respondents(self, n: int) -> str:
        return " + ".join(f"{size:,}" for _, size in self._sized(n))

    def _sized(self, n: int) -> list[tuple[Group, int]]:
        return list(zip(self.groups, [n, max(math.ceil(n * self.ratio - 1e-9), 2)], strict=True))

    def _null_variance(self, first: Any, second: Any, n: int) -> Any:
        sized, share = self._sized(n), self.null
        if share is None:
            weights = [size / group.variance(0.5) for group, size in sized]
            share = np.clip((weights[0] * first + weights[1] * second) / sum(weights), 0, 1)
        return sum(group.variance(share) / size for group, size in sized)

    def _normal(self, n: int) -> tuple[float, float, float]:
        first, second = (group.prevalence for group in self.groups)
        actual = sum(group.variance(group.prevalence) / size for group, size in self._sized(n))
        return first - second, self._null_variance(first, second, n) ** 0.5, actual**0.5

    def _enumerated(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        (first, left), (second, right) = (group.enumerated(size) for group, size in self._sized(n))
        if len(first) * len(second) > MAX_OUTCOMES:
            raise InputError(f"n={n:,} has too many results to list. Use method='analytic'.")
        first = first[:, None]
        return _z(first - second, self._null_variance(first, second, n)), np.outer(left, right)

    def _simulated(self, n: int, replicates: int, seed: int) -> np.ndarray:
        first, second = (
            group.simulated(size, replicates, 2 * seed + k)
            for k, (group, size) in enumerate(self._sized(n))
        )
        return _z(first - second, self._null_variance(first, second, n))


@dataclass(frozen=True, repr=False)
class _Coefficient(Plan):
    model: Model
    truth: dict[str, float]
    covariates: pd.DataFrame | None
    name: str
    null: float
    value: float
    bound: float

    @property
    def test(self) -> str:
        return f"Wald test of {self.name} = {self.null:g}, with Louis's standard error"

    def _facts(self) -> dict[str, str]:
        truth = ", ".join(f"{name} = {value:g}" for name, value in self.truth.items())
        return self.model.spec.facts() | {"truth": truth}

    def _normal(self, n: int) -> tuple[float, float, float]:
        return self.value - self.null, self.bound / n**0.5, self.bound / n**0.5

    def _enumerated(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        raise InputError("A regression has too many results to list. Use method='simulation'.")

    def _simulated(self, n: int, replicates: int, seed: int) -> np.ndarray:
        options = {"covariates": self.covariates, "quantities": [self.name]}
        found = simulate(self.model, self.truth, n, replicates, "ml", seed, **options).replicates()
        return ((found["estimate"] - self.null) / found["se"]).to_numpy()
