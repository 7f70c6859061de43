"""Noise-multiplied data: masking it, analysing it, and judging what it hides."""

from rrbayes.by_moments.masked_covariance import correlation, covariance
from rrbayes.by_moments.masked_regression import Regression, regression
from rrbayes.by_moments.raw_moments import raw_moments
from rrbayes.density.approximant import LegendreDensity, approximant_from_moments
from rrbayes.density.category_shares import Categories, unmask_categories
from rrbayes.density.check import Check
from rrbayes.density.distribution import Density
from rrbayes.density.family_fit import ParametricDensity, fit_parametric
from rrbayes.density.family_posterior import PosteriorDensity, sample_parametric
from rrbayes.density.truncation import range_sample_size, truncation_bound
from rrbayes.density.unmasking import unmask
from rrbayes.disclosure.multiply import mask
from rrbayes.disclosure.releases import Release, read_release, release
from rrbayes.disclosure.risk import DisclosureRisk, compare_noise, disclosure_risk
from rrbayes.disclosure.synthesis import synthesize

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
