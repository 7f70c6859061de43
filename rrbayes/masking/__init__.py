"""Noise-multiplied data: masking it, analysing it, and judging what it hides."""

from rrbayes.masking.density import Density
from rrbayes.masking.estimate import unmask
from rrbayes.masking.legendre import LegendreDensity, approximant_from_moments
from rrbayes.masking.moments import raw_moments
from rrbayes.masking.multiply import mask
from rrbayes.masking.truncation import range_sample_size, truncation_bound

__all__ = [
    "Density",
    "LegendreDensity",
    "approximant_from_moments",
    "mask",
    "range_sample_size",
    "raw_moments",
    "truncation_bound",
    "unmask",
]
