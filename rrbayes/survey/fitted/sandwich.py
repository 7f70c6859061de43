"""Design-based covariance of a fit's parameters, from its respondents' scores."""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import numpy as np

from rrbayes.core.information import device_score_covariance, scores_at
from rrbayes.precision import float64
from rrbayes.survey.padding import padded
from rrbayes.survey.prepare import Prepared
from rrbayes.survey.variance import Sample

_scores = jax.jit(scores_at, static_argnums=2)
_device = partial(jax.jit, static_argnums=(2, 3))(device_score_covariance)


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
        scores = np.asarray(_scores(theta, prepared.on_device, least))
        rows = slice(len(weights)) if prepared.cell is None else prepared.cell
        device = np.zeros_like(bread)
        if np.any(sample.design.row_fraction):
            problem = prepared.by_respondent
            shrunk = padded(sample.design.row_fraction * weights**2, len(problem.rows.weight))
            device = np.array(
                _device(theta, problem.with_rows(weight=shrunk), prepared.spec.corners, least)
            )
        return cls(sample, bread, scores[:, rows] * weights, device)

    @cached_property
    def covariance(self) -> np.ndarray:
        deviations = self.sample.design.deviations(self.scores)
        return self.bread @ (deviations @ deviations.T + self.device) @ self.bread

    def variance(self, gradient: np.ndarray, influence: np.ndarray) -> np.ndarray:
        """Of quantities with this `gradient`, on which covariates have this direct `influence`."""
        contributions, restored = self.linearise(gradient, influence)
        return self.sample.variance(contributions) + restored

    def linearise(
        self, gradient: np.ndarray, influence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each respondent's contribution to their errors, and the device's restored variance."""
        loading = gradient @ self.bread
        return loading @ self.scores + influence, (loading @ self.device * loading).sum(-1)
