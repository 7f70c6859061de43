"""The paper's estimator: the Legendre approximant from sample moments or from exact ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import comb
from numbers import Rational
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import Legendre
from numpy.typing import ArrayLike

from rrbayes.channels.masked_inputs import interval, numbers, points
from rrbayes.density.cells import Cells
from rrbayes.density.check import Released
from rrbayes.density.distribution import Density
from rrbayes.density.masked_sample import MaskedSample
from rrbayes.density.spline import spline_density
from rrbayes.errors import FitError, InputError, check_integer
from rrbayes.kernels import legendre
from rrbayes.noise import as_noise
from rrbayes.notes import remark
from rrbayes.running.precision import float64

_SEARCHED, _HIGHEST = 50, 100
_PERCENTILES = 99
_REFERENCE_POINTS = 4096
_ROUNDING_LIMIT = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Approximant(Cells):
    """A Legendre series with its negative parts cut away, scaled to be a distribution.

    Attributes
    ----------
    polynomial
        The series as the paper writes it, uncut and unscaled. Call it on values.
    """

    polynomial: Legendre
    _shape: Legendre

    def pdf(self, x: ArrayLike) -> Any:
        x = points(x, "x")
        inside = np.clip(x, self._shape.domain[0], self._shape.domain[1])
        return np.maximum(self._shape(inside), 0) * (x == inside)

    def __repr__(self) -> str:
        low, high = self.polynomial.domain
        return f"Legendre approximant of order {self.polynomial.degree()} on ({low:g}, {high:g})"


@dataclass(frozen=True, eq=False, repr=False)
class LegendreDensity(Density):
    """A `Density` from Lin's (2014) eq. 6. Only its mean and point masses have intervals.

    Attributes
    ----------
    order, bounds
        As given, or as chosen.
    polynomial
        Eq. 6 itself over all records, zeros included, uncut and unscaled. Call it on values.
    orders
        Each order tried, with its `misfit` to the masked values (penalised; the least wins), and
        its `correlation` with the reference if one was given (the greatest wins).
    """

    order: int
    bounds: tuple[float, float]
    polynomial: Legendre
    orders: pd.DataFrame


def legendre_density(
    sample: MaskedSample, bounds: tuple[float, float], order: int | None, reference: Any
) -> LegendreDensity:
    if order is not None:
        check_integer("order", order, least=0, most=_HIGHEST)
    notes = sample.bound_notes(*bounds) + sample.rounding_notes()
    ends = np.array(bounds) if np.isfinite(bounds).all() else _estimate_bounds(sample, bounds)
    values = sample.non_zero()
    # Orders and lengths come in a few sizes, so that the kernels seldom recompile.
    highest = _SEARCHED if order is None else 10 * max(-(-order // 10), 1)
    padded = np.pad(values, (0, max(2**14, 1 << (len(values) - 1).bit_length()) - len(values)))
    rule = legendre.gauss_rule(*sample.noise.padded_atoms, highest)
    means = np.array(legendre.unmasked_means(padded, len(values), rule, ends, highest))
    orders = _score_orders(means, ends, values, sample, reference)
    how = "given"
    if order is None and reference is None:
        order, how = int(np.argmin(orders["misfit"])), "chosen from the masked values"
    elif order is None:
        order, how = int(np.nanargmax(orders["correlation"])), "chosen against the reference"

    approximant = _approximant(means, order, ends, sample.zeros / sample.n)
    errors = np.full((len(approximant.masses), 1), np.nan)
    errors[approximant.atoms] = np.sqrt(sample.zeros * len(values) / sample.n**3)
    unknown_bias = remark(
        "The bias of a polynomial is unknown, so quantiles have no intervals. The default "
        "method has them, and is usually closer."
    )
    chosen = f"The order was {how}; the bounds are {ends[0]:g} and {ends[1]:g}."
    return LegendreDensity(
        method=f"Legendre, order {order}",
        name=sample.name,
        _cells=approximant,
        _smooth=approximant,
        _errors=errors,
        _mean=sample.mean(),
        _released=sample.released(),
        _notes=(remark(chosen), *notes, unknown_bias),
        order=order,
        bounds=(float(ends[0]), float(ends[1])),
        polynomial=approximant.polynomial,
        orders=orders,
    )


@float64
def approximant_from_moments(
    moments: Sequence[Any], bounds: tuple[float, float], noise: Any = None
) -> Approximant:
    """The approximant from exact moments (Lin 2014, eq. 4, 5 and 7), the limit of eq. 6.

    Parameters
    ----------
    moments
        E Y^0 = 1, E Y, ..., E Y^K; or those of the masked value, if `noise` is given. High orders
        need more digits than a float has, so integers and `fractions.Fraction` are kept exact.
    bounds
        The range of Y.
    noise
        The law that masked the values.
    """
    low, high = interval(bounds)
    if not np.isfinite([low, high]).all():
        raise InputError(f"bounds={bounds!r} must have two finite ends.")
    numbers([float(moment) for moment in moments], "moments")
    order = len(moments) - 1
    if abs(moments[0] - 1) > 1e-9:
        raise InputError(
            f"moments starts with {moments[0]!r}. Start at order 0, whose moment is 1."
        )
    law = None if noise is None else as_noise(noise)
    divisors = [1 if law is None else law.moment(k) for k in range(order + 1)]
    exact = [_fraction(m) / _fraction(d) for m, d in zip(moments, divisors, strict=True)]
    rounded = [law is not None or not isinstance(moment, Rational) for moment in moments]
    terms = _power_coefficients(order, Fraction(low), Fraction(high)) * np.array(exact)
    rounding = (np.abs(terms) * rounded).sum(axis=1).astype(float) * np.finfo(float).eps
    if rounding.max() > _ROUNDING_LIMIT:
        raise InputError(
            f"Floats carry too few digits beyond order {np.argmax(rounding > _ROUNDING_LIMIT) - 1} "
            "on these bounds. Give fewer moments, or exact moments of Y as fractions.Fraction."
        )
    return _approximant(terms.sum(axis=1).astype(float), order, np.array([low, high]), 0.0)


def _fraction(number: Any) -> Fraction:
    if isinstance(number, Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    return Fraction(float(number))


def _power_coefficients(order: int, low: Fraction, high: Fraction) -> np.ndarray:
    """Row k holds the exact coefficients of the powers of y in P_k, scaled to the bounds."""
    size = range(order + 1)
    shifted = [[(-1) ** (k + j) * comb(k, j) * comb(k + j, j) for j in size] for k in size]
    powers = [
        [comb(j, i) * (-low) ** max(j - i, 0) / (high - low) ** j for i in size] for j in size
    ]
    return np.array(shifted, object) @ np.array(powers, object)


def _approximant(means: np.ndarray, order: int, ends: np.ndarray, zero_share: float) -> Approximant:
    masses, total = (np.array(part)[order] for part in legendre.normalised_masses(means))
    if not np.isfinite(masses).all():
        raise FitError(f"The approximant of order {order} overflows. Use a lower order.")
    scale = (2 * np.arange(order + 1) + 1) / (ends[1] - ends[0])
    non_zero = (1 - zero_share) * Legendre(scale * means[: order + 1], ends)
    edges = np.array(legendre.cell_edges(ends))
    left, right, masses, raw = edges[:-1], edges[1:], (1 - zero_share) * masses, non_zero
    if zero_share:
        at_zero = np.polynomial.legendre.legvander(ends.sum() / (ends[0] - ends[1]), order)[0]
        raw = non_zero + zero_share * Legendre(scale * at_zero, ends)
        left, right, masses = np.append(left, 0), np.append(right, 0), np.append(masses, zero_share)
    return Approximant(left, right, masses, raw, non_zero / total)


def _score_orders(
    means: np.ndarray, ends: np.ndarray, values: np.ndarray, sample: MaskedSample, reference: Any
) -> pd.DataFrame:
    masses = legendre.normalised_masses(means)[0]
    seen = Released.from_sorted(values, sample.noise, _PERCENTILES + 1)
    cuts, shares = (np.resize(part, _PERCENTILES) for part in (seen.cuts, seen.shares))
    misfit = legendre.order_scores(masses, ends, cuts, shares, len(values), sample.noise.table)
    orders = pd.DataFrame({"misfit": np.array(misfit)}).rename_axis("order")
    if reference is not None:
        true = numbers(reference, "reference")
        if len(np.unique(true[true != 0])) < 2:
            raise InputError("reference must hold true values that vary. Give the original column.")
        levels = (np.arange(_REFERENCE_POINTS) + 0.5) / _REFERENCE_POINTS
        ordered = np.quantile(true[true != 0], levels, method="hazen")
        orders["correlation"] = np.array(legendre.quantile_correlations(masses, ends, ordered))
    return orders


def _estimate_bounds(sample: MaskedSample, bounds: tuple[float, float]) -> np.ndarray:
    """Where the default estimator expects the least and the greatest true value."""
    tail = 0.5 / sample.n
    estimated = spline_density(sample, bounds, np.empty(0)).quantile([tail, 1 - tail])
    return np.where(np.isfinite(bounds), bounds, estimated)
