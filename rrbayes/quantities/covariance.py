"""Design-based covariance of a fit's parameters, from its respondents' scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rrbayes import student
from rrbayes.assembly.prepare import Prepared
from rrbayes.data.units import Sample
from rrbayes.likelihood.information import device_score_covariance, scores_at
from rrbayes.likelihood.padding import padded
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.student import Student

_scores = compiled(scores_at, static=["least"])
_device = compiled(device_score_covariance, static=["corners", "least"])
# Units that hold less than this share of any quantity's variance cannot change its interval.
_NEGLIGIBLE = 0.03


@float64
def weighted_scores(prepared: Prepared, theta: np.ndarray, least: float) -> np.ndarray:
    """[parameters, respondents]."""
    weights = prepared.respondents.weights
    rows = slice(len(weights)) if prepared.cell is None else prepared.cell
    return np.asarray(_scores(theta, prepared.on_device, least))[:, rows] * weights


@dataclass(frozen=True)
class Sandwich:
    """The linearised error of the parameters: `bread` times the total of `scores`."""

    sample: Sample
    bread: np.ndarray
    scores: np.ndarray  # weighted, [parameters, respondents]
    device: np.ndarray  # the part of the total's covariance that the correction must not shrink

    @classmethod
    @float64
    def of(
        cls, prepared: Prepared, theta: np.ndarray, bread: np.ndarray, least: float
    ) -> "Sandwich":
        respondents = prepared.respondents
        sample, weights = respondents.sample, respondents.weights
        assert sample is not None
        device = np.zeros_like(bread)
        if np.any(sample.design.row_fraction):
            problem = prepared.by_respondent
            shrunk = padded(sample.design.row_fraction * weights**2, len(problem.rows.weight))
            device = np.array(
                _device(theta, problem.with_rows(weight=shrunk), prepared.spec.corners, least)
            )
        return cls(sample, bread, weighted_scores(prepared, theta, least), device)

    @cached_property
    def covariance(self) -> np.ndarray:
        deviations = self.sample.design.deviations(self.scores)
        return self.bread @ (deviations @ deviations.T + self.device) @ self.bread

    @cached_property
    def _unit_covariances(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The covariance if rows were independent, and a root of each weighty unit's part."""
        design, pulls = self.sample.design, self.bread @ self.scores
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
        """The law for quantities with this `gradient` [..., parameters]."""
        if not self.sample.is_clustered:
            return Student(
                np.full(gradient.shape[:-1], self.sample.df), np.ones(gradient.shape[:-1])
            )
        whole, parts = self._unit_covariances
        total = np.maximum((gradient @ whole * gradient).sum(-1), 1e-300)
        shares = np.reshape(
            [np.square(gradient @ own).sum(-1) for own in parts], (-1, *total.shape)
        )
        return student.for_clusters(shares / total, self.sample.df, self.sample.units)

    def joint_student(self, gradient: np.ndarray) -> Student:
        """The law for a test of all the quantities in `gradient` at once."""
        if len(gradient) == 1 or not self.sample.is_clustered:
            return self.student(gradient[0])
        whole, parts = self._unit_covariances
        values, vectors = np.linalg.eigh(gradient @ whole @ gradient.T)
        whitened = (vectors / np.sqrt(values)).T @ gradient
        shares = np.array([(own := whitened @ root) @ own.T for root in parts])
        shares = shares.reshape(-1, len(gradient), len(gradient))
        return student.for_blocks(shares, self.sample.df, self.sample.units)

    def variance(
        self, gradient: np.ndarray, influence: np.ndarray, mean_of: Any = None
    ) -> np.ndarray:
        """Of quantities with this `gradient`, on which covariates have this direct `influence`."""
        contributions, restored = self.linearise(gradient, influence)
        return self.sample.variance(contributions, mean_of=mean_of) + restored

    def linearise(
        self, gradient: np.ndarray, influence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each respondent's contribution to their errors, and the device's restored variance."""
        loading = gradient @ self.bread
        return loading @ self.scores + influence, (loading @ self.device * loading).sum(-1)
