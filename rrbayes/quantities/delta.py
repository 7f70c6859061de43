"""The delta method: the errors of functions of a fit's parameters.

It serves a single fit in NumPy, and a batch of them under `jax.vmap`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.data.units import Sample
from rrbayes.numerics.arrays import Leaf, namespace, on_host, when
from rrbayes.numerics.newton import Optimum
from rrbayes.quantities.covariance import ModelBased, errors_of, scores_of
from rrbayes.quantities.estimands import Estimand, Linearised, covariate_pulls, linearise
from rrbayes.quantities.intervals import Estimates, Measured, effective_size
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.solvers.em import unshrunk
from rrbayes.solvers.verdict import JUST_INSIDE, boundary_covariance, limits_on_flat, moves_on_flat
from rrbayes.student import Student

T = TypeVar("T")

_boundary_covariance, _limits_on_flat = compiled(boundary_covariance), compiled(limits_on_flat)
_unshrunk = compiled(unshrunk)


def limits_around(centre: Any, margin: Any, estimate: Any) -> tuple[Leaf, Leaf]:
    """`centre` ± `margin`, extended to hold an `estimate` that was pulled away from it."""
    xp = namespace(centre, margin)
    return xp.minimum(centre - margin, estimate), xp.maximum(centre + margin, estimate)


@dataclass(frozen=True)
class DeltaMethod:
    """Unless it `is_careful`, it takes the maximum to be neither weak nor on a boundary."""

    prepared: Prepared
    optimum: Optimum
    is_careful: bool = True

    @cached_property
    def at_boundary(self) -> Any:
        return self.is_careful and self.optimum.flat.any()

    @property
    def least(self) -> float:
        return JUST_INSIDE if self.at_boundary else 0.0

    @property
    def flat(self) -> Leaf:
        """The flat directions in its columns; any other column is zero."""
        return self.optimum.directions * self.optimum.flat

    @cached_property
    def loose(self) -> Leaf:
        """Marks the coefficients that move along a flat direction."""
        moving = partial(moves_on_flat, self.optimum, self.prepared.to_coefficients)
        return when(self.at_boundary, moving, np.zeros(len(self.optimum.theta), bool))

    @float64
    def _at_optimum(self, kernel: Any, *rest: Any) -> Any:
        prepared, padding = self.prepared, self.prepared.padding
        setup = padding.setup(prepared.setup)
        return on_host(kernel(padding.optimum(self.optimum), prepared.on_device, setup, *rest))

    def _narrowed(self, found: tuple[Leaf, Leaf]) -> tuple[Leaf, Leaf]:
        return self.prepared.padding.narrow(found[0]), self.prepared.padding.narrow(found[1], 0, 1)

    @cached_property
    def point(self) -> tuple[Leaf, Leaf]:
        """Where variances are measured, and the inverse information there."""
        return when(
            self.at_boundary,
            lambda: self._narrowed(self._at_optimum(_boundary_covariance)),
            (self.optimum.theta, self._without_prior[1]),
        )

    @cached_property
    def _without_prior(self) -> tuple[Leaf, Leaf]:
        prior = self.prepared.setup.prior
        if prior is None or not prior.with_slopes:
            return np.zeros(len(self.optimum.theta)), self.optimum.covariance
        return self._narrowed(self._at_optimum(_unshrunk))

    @property
    def shrinkage(self) -> Leaf:
        """The step that undoes the prior's pull on the slopes."""
        return self._without_prior[0]

    @cached_property
    def release(self) -> np.ndarray:
        """The step from `point` that undoes a prior's pull, or lets shares leave [0, 1]."""
        if not self.at_boundary:
            return self.shrinkage
        score = scores_of(self.prepared, self.point[0], self.least) @ self.prepared.units.weights
        return self.point[1] @ self.flat @ (score @ self.flat)

    @cached_property
    def errors(self) -> ModelBased:
        """Of the parameters, where variances are measured."""
        return errors_of(self.prepared, *self.point, self.at_boundary)

    @cached_property
    def finite_covariance(self) -> Leaf:
        """Of the parameters at the fit, with flat directions held fixed."""
        at_fit = partial(
            errors_of, self.prepared, self.optimum.theta, self.optimum.covariance, False
        )
        return when(self.at_boundary, lambda: at_fit().covariance, self.errors.covariance)

    def wald_limits(self, gradient: Leaf, estimate: Leaf, se: Leaf, level: float) -> Any:
        """For linear functions of the parameters, around their values without the prior's pull."""
        margin = self.errors.student(gradient).critical_value(level) * se
        return limits_around(estimate + gradient @ self.shrinkage, margin, estimate)

    def coefficients(self, level: float) -> Estimates:
        """One that moves along a flat direction is infinite, or NaN if it is undetermined."""
        transform, padding = self.prepared.to_coefficients, self.prepared.padding
        estimate, xp = transform @ self.optimum.theta, namespace(self.optimum)
        variance = (transform @ self.finite_covariance * transform).sum(1)
        se = xp.where(self.loose, np.inf, xp.sqrt(xp.abs(variance)))

        def with_limits() -> Leaf:
            limits = self._at_optimum(_limits_on_flat, padding.widen(transform, 0, 1))
            return xp.where(self.loose, padding.narrow(limits), estimate)

        shown = when(self.at_boundary, with_limits, estimate)
        return Estimates(shown, se, *self.wald_limits(transform, estimate, se, level))

    def at_both_points(
        self, kernel: Callable[..., Linearised], count: int, *rest: Any, **options: Any
    ) -> tuple[Linearised, Linearised]:
        """The first `count` of a kernel's results: at the fit, and where variances are measured."""

        def at(theta: Leaf, least: float) -> Linearised:
            found = self.prepared.run(kernel, theta, *rest, least=least, **options)
            value, gradient, variance = (part[:count] for part in found)
            return Linearised(value, self.prepared.padding.narrow(gradient), variance)

        fitted = at(self.optimum.theta, 0.0)
        return fitted, when(self.at_boundary, lambda: at(self.point[0], JUST_INSIDE), fitted)

    def measured(self, fitted: Linearised, inside: Linearised) -> Measured:
        def drift() -> Leaf:
            return ((fitted.gradient @ self.flat) ** 2).sum(-1) ** 0.5

        variance, still = inside.variance(self.errors.covariance), np.zeros(fitted.value.shape)
        moving = when(self.at_boundary, drift, still)
        return Measured(fitted.value, variance, inside.value, moving, self.at_boundary)

    def linearised(self, estimand: Estimand, people: Population) -> tuple[Linearised, Linearised]:
        over = people.problem.as_one_row() if self.prepared.is_alike else people.problem
        options = {"over": over, "groups": people.capacity}
        return self.at_both_points(linearise, people.count, estimand, **options)

    def pulls(self, estimand: Estimand, people: Population) -> np.ndarray:
        """Of each respondent's covariates, [quantities, respondents]."""
        prepared, options = self.prepared, {"groups": people.capacity, "least": self.least}
        found = prepared.run(
            covariate_pulls, self.point[0], estimand, over=people.problem, **options
        )
        if people.problem is prepared.problem:
            return prepared.per_respondent(found)
        return found[:, : int(people.problem.used)]

    def measure(self, estimand: Estimand, people: Population) -> tuple[Measured, Student]:
        """An estimand with its variance in each group, and the law for its intervals."""
        fitted, inside = self.linearised(estimand, people)
        if not people.is_sample:
            inside = inside._replace(covariate_variance=0.0)
        measured, law = self.measured(fitted, inside), self.errors.student(inside.gradient)
        if not people.is_sample or self.prepared.clustering is None:
            return measured, law
        pulls, variances = self.pulls(estimand, people), []
        sample, is_separate = self.prepared.respondents.sample, self.sizes(people)[1]
        for group, gradient in enumerate(inside.gradient):
            rows, among = people.members(group, pulls.shape[1]), None
            if sample is not None and is_separate[group, 0]:
                # Its estimate is a mean of its own rows, so it is treated as that domain would be.
                among = rows
                law.df[group], law.kept[group] = sample.student_of_shares(np.flatnonzero(rows))
            variances.append(self.errors.variance(gradient, pulls * rows, among))
        return measured._replace(variance=np.array(variances)), law

    def sizes(self, people: Population) -> tuple[Leaf, Leaf]:
        """Respondents' worth of information on each group, and whether it is all its own."""
        units, rows = self.prepared.units, people.problem.rows
        size, efficiency = people.tally().clip(1e-300), units.efficiency
        matrices = (rows.matrices[trait.parts[0]] for trait in people.problem.structure.traits)
        means = [people.totals(x[0] if len(x) == 1 else x.mean(0)) / size for x in matrices]
        effective = effective_size(units.n, means)
        is_separate = effective < people.is_sample * size * (1 + 1e-6)
        if isinstance(units, Sample) and people.is_sample and people.groups is not None:
            # Kish's effective size of a group is its weights' total squared, over their squares.
            efficiency = np.where(is_separate, size / people.totals(rows.weight[None]), efficiency)
        return effective * efficiency, is_separate

    def device_variance(self, members: Leaf, people: Population) -> Leaf:
        """Per respondent outside and inside each event, [2, groups, events]."""
        by_setting = self.prepared.device_variance(members)
        people = people if people.is_sample else Population(self.prepared.problem)
        # Precise settings carry most of a likelihood's information.
        precision, tally = 1 / (by_setting.sum(0) + 0.05), people.tally(by_setting.shape[-1])
        return tally @ (by_setting * precision).mT / (tally @ precision.T)

    @property
    def is_flexible(self) -> bool:
        """Whether the model or the sample has more to it than the states' shares."""
        problem, setup = self.prepared.problem, self.prepared.setup
        has_more = setup.prior is not None or isinstance(self.prepared.units, Sample)
        return has_more or problem.size >= len(problem.log_device)
