"""Laws of the positive noise that multiplies confidential values."""

from rrbayes.noise.laws import (
    Noise,
    discrete,
    from_description,
    lognormal,
    normal_mixture,
    uniform,
    uniform_mixture,
)
from rrbayes.noise.sources import as_noise, from_distribution, from_sample

__all__ = [
    "Noise",
    "as_noise",
    "discrete",
    "from_description",
    "from_distribution",
    "from_sample",
    "lognormal",
    "normal_mixture",
    "uniform",
    "uniform_mixture",
]
