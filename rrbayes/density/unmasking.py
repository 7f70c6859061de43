"""Unmasking: the distribution of the true values, from masked values and the noise."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from rrbayes.channels.masked_inputs import interval, points
from rrbayes.density.approximant import legendre_density
from rrbayes.density.distribution import Density
from rrbayes.density.masked_sample import MaskedSample
from rrbayes.density.spline import spline_density
from rrbayes.errors import InputError, check_option
from rrbayes.running.precision import float64

Method = Literal["spline", "legendre"]


@float64
def unmask(
    masked: Any,
    noise: Any,
    *,
    method: Method = "spline",
    bounds: tuple[float | None, float | None] | None = None,
    point_masses: ArrayLike | None = None,
    top_code: float | None = None,
    order: int | None = None,
    reference: ArrayLike | None = None,
) -> Density:
    """Estimate the distribution of the true values behind one masked column.

    Parameters
    ----------
    masked
        The released values. Exact zeros are counted as a point mass, and signs are kept.
    noise
        A law from `rrbayes.noise`, a SciPy or NumPyro distribution, or a sample of the noise.
    method
        "spline" is penalised-likelihood deconvolution, which needs no tuning and has intervals.
        "legendre" is the approximant of Lin (2014, eq. 6), and returns a `LegendreDensity`.
    bounds
        Known limits of the non-zero true values; either may be None. They sharpen a hard edge.
        Legendre estimates any that are left out.
    point_masses
        Spline only: true values shared by many records, whose shares are then estimated.
    top_code
        Spline only: the value to which larger ones were cut before masking. It is both a point
        mass and the upper bound.
    order
        Legendre only: the degree, up to 100. By default it is chosen from the masked values.
    reference
        Legendre only, for research on the method: the true values, against which the order is
        chosen as in the paper.
    """
    check_option("method", method, get_args(Method))
    belongs_to = {
        "spline": {"point_masses": point_masses, "top_code": top_code},
        "legendre": {"order": order, "reference": reference},
    }
    for other, arguments in belongs_to.items():
        for name, value in arguments.items():
            if other != method and value is not None:
                raise InputError(f"{name}= needs method={other!r}. Set that, or leave it out.")
    sample, (low, high) = MaskedSample.read(masked, noise), interval(bounds)
    if method == "legendre":
        return legendre_density(sample, (low, high), order, reference)
    atoms = points(() if point_masses is None else point_masses, "point_masses").ravel()
    if top_code is not None:
        top = points(top_code, "top_code")
        if top.ndim or not low < top <= high:
            raise InputError(f"top_code={top_code!r} must be one number inside the bounds.")
        atoms, high = np.append(atoms, top), float(top)
    return spline_density(sample, (low, high), np.unique(atoms))
