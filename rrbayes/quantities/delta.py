"""The errors of functions of a fit's parameters: their variance, and their degrees of freedom."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import numpy as np

from rrbayes.assembly.grouping import between_groups
from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepare import Prepared
from rrbayes.likelihood.default_prior import DefaultPrior
from rrbayes.likelihood.joint import Problem
from rrbayes.numerics.newton import Optimum
from rrbayes.quantities import estimands
from rrbayes.quantities.covariance import Sandwich, weighted_scores
from rrbayes.quantities.estimands import Linearised
from rrbayes.quantities.intervals import (
    Measured,
    effective_size,
)
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.solvers.em import unshrunk
from rrbayes.solvers.verdict import JUST_INSIDE, boundary_covariance
from rrbayes.student import Student

T = TypeVar("T")
Maker = Callable[..., estimands.Estimand]
_AS_GOOD_AS_NORMAL = 50  # degrees of freedom


@compiled(static=["engine", "make", "groups", "least"])
def _run(
    theta: jax.Array,
    problem: Problem,
    marks: tuple[jax.Array, ...],
    engine: Callable[..., Any],
    make: Maker,
    groups: int,
    least: float,
) -> Any:
    estimand = make(*marks, problem) if make is estimands.outcome_by_state else make(*marks)
    return engine(estimand, theta, problem, groups, least)


_boundary_covariance, _unshrunk = compiled(boundary_covariance), compiled(unshrunk)


def limits_around(centre: Any, margin: Any, estimate: Any) -> tuple[np.ndarray, np.ndarray]:
    """`centre` ± `margin`, extended to hold an `estimate` that was pulled away from it."""
    return np.minimum(centre - margin, estimate), np.maximum(centre + margin, estimate)


@dataclass(frozen=True)
class DeltaMethod:
    """Standard errors and intervals for functions of a fit's parameters."""

    prepared: Prepared
    optimum: Optimum
    prior: DefaultPrior | None

    @cached_property
    def flat(self) -> np.ndarray:
        return np.asarray(self.optimum.directions)[:, np.asarray(self.optimum.flat)]

    @cached_property
    @float64
    def point(self) -> tuple[np.ndarray, np.ndarray]:
        """Where variances are measured, and the parameters' covariance there."""
        if not self.flat.any():
            return np.asarray(self.optimum.theta), self._unshrunk[1]
        found = _boundary_covariance(self.optimum, self.prepared.on_device, self.prepared.setup)
        return np.array(found[0]), np.array(found[1])

    @cached_property
    @float64
    def _unshrunk(self) -> tuple[np.ndarray, np.ndarray]:
        if self.prior is None or not self.prior.slopes:
            return np.zeros(len(self.optimum.theta)), np.asarray(self.optimum.covariance)
        return jax.tree.map(np.array, _unshrunk(self.optimum, self.prior))

    @cached_property
    def release(self) -> np.ndarray:
        """The step from `point` that undoes a prior's pull, or lets shares leave [0, 1]."""
        if not self.flat.any():
            return self._unshrunk[0]
        score = weighted_scores(self.prepared, self.point[0], self.least).sum(1)
        return self.point[1] @ self.flat @ (score @ self.flat)

    @property
    def least(self) -> float:
        return JUST_INSIDE if self.flat.any() else 0.0

    @float64
    def at_both_points(self, kernel: Callable[..., T]) -> tuple[T, T]:
        """`kernel(theta, least=)` at the fit, and where variances are measured, as NumPy."""
        points = [(self.optimum.theta, 0.0), *[(self.point[0], self.least)] * bool(self.least)]
        found = jax.tree.map(np.asarray, [kernel(theta, least=least) for theta, least in points])
        return found[0], found[-1]

    @cached_property
    def sandwich(self) -> Sandwich | None:
        if self.prepared.respondents.sample is None:
            return None
        return Sandwich.of(self.prepared, *self.point, self.least)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the parameters, where variances are measured."""
        return self.point[1] if self.sandwich is None else self.sandwich.covariance

    @cached_property
    def finite_covariance(self) -> np.ndarray:
        """Of the parameters at the fit, with flat directions held fixed."""
        if not self.flat.any():
            return self.covariance
        theta, bread = np.asarray(self.optimum.theta), np.asarray(self.optimum.covariance)
        return (
            bread
            if self.sandwich is None
            else Sandwich.of(self.prepared, theta, bread, 0.0).covariance
        )

    def wald_limits(
        self, gradient: np.ndarray, estimate: np.ndarray, se: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """For linear functions of the parameters, around their values without the prior's pull."""
        centre = estimate + gradient @ self.shrinkage
        return limits_around(centre, self.student(gradient).critical_value(level) * se, estimate)

    @property
    def shrinkage(self) -> np.ndarray:
        """How far the prior on slopes has moved the parameters."""
        return self._unshrunk[0]

    def student(self, gradient: np.ndarray) -> Student:
        """The law for quantities with this `gradient` [..., parameters]."""
        if self.sandwich is not None:
            return self.sandwich.student(gradient)
        if self.prepared.spec.group is None:
            return Student(np.inf)
        # What is compared between groups has their degrees of freedom, and the rest has plenty.
        between, df = self._between_groups
        pulls, size = gradient @ self.covariance, len(between)
        own = (pulls[..., :size] @ between * pulls[..., :size]).sum(-1)
        log_sd = self.prepared.problem.part_slices[len(self.prepared.spec.trait_parts) - 1]
        others = np.delete(pulls, log_sd, -1)
        share = own / np.maximum(np.square(others).sum(-1), 1e-300)
        own_df = df / np.maximum(share, 1e-3) ** 2
        return Student(np.where(own_df > _AS_GOOD_AS_NORMAL, np.inf, own_df))

    @property
    def groups_df(self) -> float:
        """The degrees of freedom between the groups of a random intercept."""
        df = self._between_groups[1]
        return np.inf if df > _AS_GOOD_AS_NORMAL else df

    @cached_property
    def _between_groups(self) -> tuple[np.ndarray, float]:
        return between_groups(self.prepared.problem)

    def variance(
        self, gradient: np.ndarray, influence: np.ndarray, mean_of: Any = None
    ) -> np.ndarray:
        """Of quantities on which each row's covariates also have a direct, weighted `influence`.

        `mean_of` is as in `Sample.variance`.
        """
        if self.sandwich is not None:
            return self.sandwich.variance(gradient, influence, mean_of)
        if self.prepared.spec.group is None:
            direct = influence**2 @ (1 / self.prepared.respondents.counts)
        else:
            cluster = self.prepared.clusters.codes
            direct = np.array([(np.bincount(cluster, own) ** 2).sum() for own in influence])
        return (gradient @ self.covariance * gradient).sum(-1) + direct

    @float64
    def linearised(
        self, make: Maker, marks: tuple[np.ndarray, ...], people: Population
    ) -> tuple[Linearised, Linearised]:
        """An estimand at the fit, and where variances are measured."""
        problem = people.problem
        problem = self.prepared.on_device if problem is self.prepared.problem else problem
        fixed = {"marks": marks, "engine": estimands.linearise, "make": make}
        return self.at_both_points(partial(_run, problem=problem, groups=people.count, **fixed))

    @float64
    def influence(
        self, make: Maker, marks: tuple[np.ndarray, ...], people: Population
    ) -> np.ndarray:
        """The direct influence of each respondent's covariates, [quantities, respondents]."""
        problem = self.prepared.by_respondent if people.groups is None else people.problem
        found = _run(
            self.point[0],
            problem,
            marks,
            estimands.covariate_influence,
            make,
            people.count,
            self.least,
        )
        return np.array(found)[:, : int(problem.used)]

    def measure(
        self, make: Maker, marks: tuple[np.ndarray, ...], people: Population
    ) -> tuple[Measured, Student]:
        """An estimand with its variance in each group, and the law for its intervals."""
        fitted, inside = self.linearised(make, marks, people)
        if not people.own:
            inside = inside._replace(covariate_variance=0.0)
        measured = Measured.of(fitted, inside, self.covariance, self.flat)
        law, sample = self.student(inside.gradient), self.prepared.respondents.sample
        if not people.own or (sample is None and self.prepared.spec.group is None):
            return measured, law
        influence, variances = self.influence(make, marks, people), []
        separate = self.sizes(people)[2]
        for g, slope in enumerate(inside.gradient):
            rows, mean_of = people.members(g, influence.shape[1]), None
            if sample is not None and separate[g]:
                # Its estimate is a mean of its own rows, so it is treated as that domain would be.
                mean_of = sample.weights * rows
                law.df[g], law.kept[g] = sample.student_of_shares(np.flatnonzero(rows))
            variances.append(self.variance(slope, influence * rows, mean_of))
        return measured._replace(variance=np.array(variances)), law

    def sizes(self, people: Population) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Respondents' worth of information on each group: in all, and from its own answers.

        The last array marks the groups for which those are the same.
        """
        respondents, rows = self.prepared.respondents, people.problem.rows
        size = np.maximum(people.totals(np.ones((1, len(rows.weight)))), 1e-300)
        matrices = (rows.matrices[factor.parts[0]] for factor in self.prepared.spec.traits)
        means = [people.totals(x[0] if len(x) == 1 else x.mean(0)) / size for x in matrices]
        effective, own = effective_size(respondents.n, means), people.own * size
        separate = effective < own * (1 + 1e-6)
        efficiency = respondents.effective_n / respondents.n
        if respondents.sample is not None and people.own and people.groups is not None:
            # Kish's effective size of a group is its weights' total squared, over their squares.
            efficiency = np.where(separate, size / people.totals(rows.weight[None]), efficiency)
        return effective * efficiency, own * efficiency, separate[:, 0]

    @property
    def flexible(self) -> bool:
        """Whether the model or the sample has more to it than the states' shares."""
        has_more = self.prior is not None or self.sandwich is not None
        return has_more or not self.prepared.has_shares_only

    @property
    def everyone(self) -> Population:
        return Population(self.prepared.problem, None, True)
