"""Noise-multiplied data: masking it, analysing it, and judging what it hides."""

from rrbayes.masking.association import correlation, covariance, synthesize
from rrbayes.masking.categories import Categories, unmask_categories
from rrbayes.masking.check import Check
from rrbayes.masking.density import Density
from rrbayes.masking.estimate import unmask
from rrbayes.masking.least_squares import Regression, regression
from rrbayes.masking.legendre import LegendreDensity, approximant_from_moments
from rrbayes.masking.moments import raw_moments
from rrbayes.masking.multiply import mask
from rrbayes.masking.parametric import ParametricDensity, fit_parametric
from rrbayes.masking.posterior import PosteriorDensity, sample_parametric
from rrbayes.masking.releases import Release, read_release, release
from rrbayes.masking.risk import DisclosureRisk, compare_noise, disclosure_risk
from rrbayes.masking.truncation import range_sample_size, truncation_bound

__all__ = [
    "Categories",
    "Check",
    "Density",
    "DisclosureRisk",
    "LegendreDensity",
    "ParametricDensity",
    "PosteriorDensity",
    "Regression",
    "Release",
    "approximant_from_moments",
    "compare_noise",
    "correlation",
    "covariance",
    "disclosure_risk",
    "fit_parametric",
    "mask",
    "range_sample_size",
    "raw_moments",
    "read_release",
    "regression",
    "release",
    "sample_parametric",
    "synthesize",
    "truncation_bound",
    "unmask",
    "unmask_categories",
]
