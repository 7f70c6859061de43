"""The covariance of a fit's parameters and its degrees of freedom, for each kind of units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from rrbayes import student
from rrbayes.assembly.grouping import between_groups
from rrbayes.assembly.prepared import Prepared
from rrbayes.data.units import Influence, Sample
from rrbayes.likelihood.chunks import padded
from rrbayes.likelihood.information import device_score_covariance
from rrbayes.likelihood.quadrature import respondent_scores
from rrbayes.numerics.arrays import Leaf
from rrbayes.running.programs import compiled
from rrbayes.solvers.verdict import JUST_INSIDE
from rrbayes.student import Student

_scores = compiled(respondent_scores, static=["least"])
_device = compiled(device_score_covariance, static=["least"])
# Units that hold less than this share of any quantity's variance cannot change its interval.
_NEGLIGIBLE = 0.03
_AS_GOOD_AS_NORMAL = 50  # degrees of freedom


def scores_of(prepared: Prepared, theta: np.ndarray, least: float = 0.0) -> np.ndarray:
    """[parameters, respondents]."""
    return prepared.padding.narrow(
        prepared.per_respondent(prepared.run(_scores, theta, least=least)), 0
    )


def errors_of(prepared: Prepared, theta: Leaf, inverse: Leaf, is_inside: Any) -> "ModelBased":
    """From the `inverse` information at `theta`, which `is_inside` if moved off a boundary."""
    if prepared.clustering is None:
        return ModelBased(prepared, inverse)
    if prepared.respondents.sample is None:
        return BetweenGroups(prepared, inverse)
    return Sandwich(prepared, inverse, theta, JUST_INSIDE if is_inside else 0.0)


@dataclass(frozen=True)
class ModelBased:
    """Of independent respondents. Each `gradient` is [..., parameters]."""

    prepared: Prepared
    inverse_information: Leaf

    @cached_property
    def covariance(self) -> Leaf:
        return self.inverse_information

    def student(self, gradient: Leaf) -> Student:
        return Student(np.inf)

    def p_value(self, statistic: float, gradient: np.ndarray) -> float:
        """Of a Wald test of all the quantities in `gradient`."""
        if np.isfinite(df := np.min(self.student(gradient).df)):
            return special.fdtrc(len(gradient), df, statistic / len(gradient))
        return special.chdtrc(len(gradient), statistic)

    def variance(self, gradient: np.ndarray, pulls: np.ndarray, among: Any = None) -> np.ndarray:
        """Of quantities on which each respondent's covariates also have direct `pulls`."""
        weights, groups = self.prepared.units.weights, self.prepared.clustering
        direct = pulls**2 @ weights
        if groups is not None:
            direct = np.array(
                [np.square(np.bincount(groups.unit, c * weights)).sum() for c in pulls]
            )
        return (gradient @ self.covariance * gradient).sum(-1) + direct


class BetweenGroups(ModelBased):
    """What is compared between a random intercept's groups has their degrees of freedom."""

    @cached_property
    def _between(self) -> tuple[np.ndarray, float]:
        return between_groups(self.prepared.problem)

    def student(self, gradient: Leaf) -> Student:
        problem, pulls = self.prepared.problem, gradient @ self.covariance
        fixed = pulls * ~problem.in_parts(problem.structure.random.sds)  # pyright: ignore
        between = (pulls @ self._between[0] * pulls).sum(-1)
        return self.of_share(between / np.maximum(np.square(fixed).sum(-1), 1e-300))

    def of_share(self, share: Any) -> Student:
        """For a quantity with this share of its variance between the groups."""
        df = self._between[1] / np.maximum(share, 1e-3) ** 2
        return Student(np.where(df > _AS_GOOD_AS_NORMAL, np.inf, df))


@dataclass(frozen=True)
class Sandwich(ModelBased):
    """Design-based: the parameters' error is the inverse information times the total score."""

    theta: np.ndarray
    least: float

    @property
    def sample(self) -> Sample:
        return self.prepared.units.as_sample()

    @cached_property
    def _pulls(self) -> np.ndarray:
        return self.inverse_information @ scores_of(self.prepared, self.theta, self.least)

    @cached_property
    def _shifts(self) -> np.ndarray:
        """A root of the device's share of the covariance, which no finite population shrinks."""
        prepared, fraction = self.prepared, self.sample.design.row_fraction
        if not np.any(fraction):
            return np.zeros((0, len(self.theta)))
        problem = prepared.by_respondent
        shrunk = padded(fraction * self.sample.weights**2, len(problem.rows.weight))
        found = prepared.run(
            _device, self.theta, over=problem.with_rows(weight=shrunk), least=self.least
        )
        values, vectors = np.linalg.eigh(prepared.padding.narrow(found, 0, 1))
        return (vectors * np.sqrt(values.clip(0))).T @ self.inverse_information

    def influence(self, gradient: np.ndarray, pulls: np.ndarray, among: Any = None) -> Influence:
        shifts = self._shifts @ gradient.T
        return Influence(None, gradient @ self._pulls + pulls, 0.0, among, shifts=shifts)

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.sample.covariance(Influence(None, self._pulls, 0.0, shifts=self._shifts))

    def variance(self, gradient: np.ndarray, pulls: np.ndarray, among: Any = None) -> np.ndarray:
        return self.sample.variance(self.influence(gradient, pulls, among))

    @cached_property
    def _unit_covariances(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The covariance if rows were independent, and a root of each weighty unit's part."""
        design, pulls = self.sample.design, self._pulls * self.sample.weights
        whole = pulls @ pulls.T
        pulls = pulls * np.sqrt(1 - design.row_fraction)
        values, vectors = np.linalg.eigh(whole)
        white = (vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1] + 1e-300))).T @ pulls
        # A unit's share of any variance is at most its part's norm, which is at most its trace.
        traces = np.bincount(design.unit, np.square(white).sum(0))
        if traces.max() < student.LEAST_LEVERAGE:
            return whole, []
        units = np.split(np.argsort(design.unit), np.bincount(design.unit).cumsum()[:-1])
        weighty = (units[unit] for unit in np.flatnonzero(traces > _NEGLIGIBLE))
        weighty = (r for r in weighty if np.linalg.norm(white[:, r] @ white[:, r].T) > _NEGLIGIBLE)
        return whole, [np.linalg.qr(pulls[:, rows].T, mode="r").T for rows in weighty]

    def student(self, gradient: np.ndarray) -> Student:
        if not self.sample.is_clustered:
            return Student(
                np.full(gradient.shape[:-1], self.sample.df), np.ones(gradient.shape[:-1])
            )
        whole, parts = self._unit_covariances
        total = np.maximum((gradient @ whole * gradient).sum(-1), 1e-300)
        shares = np.reshape(
            [np.square(gradient @ own).sum(-1) for own in parts], (-1, *total.shape)
        )
        return student.for_clusters(shares / total, self.sample.df, self.sample.clusters)

    def p_value(self, statistic: float, gradient: np.ndarray) -> float:
        """The covariance is itself estimated, perhaps from few clusters (Korn and Graubard)."""
        law, tested = self.student(gradient[0]), len(gradient)
        if tested > 1 and self.sample.is_clustered:
            whole, parts = self._unit_covariances
            values, vectors = np.linalg.eigh(gradient @ whole @ gradient.T)
            whitened = (vectors / np.sqrt(values)).T @ gradient
            shares = np.array([(own := whitened @ root) @ own.T for root in parts])
            shares = shares.reshape(-1, tested, tested)
            law = student.for_blocks(shares, self.sample.df, self.sample.clusters)
        return law.p_value(statistic, tested)
