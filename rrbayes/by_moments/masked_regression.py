"""Linear regression when the outcome or the predictors are masked (Hwang 1986's correction)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from rrbayes.by_moments.noise_moments import MomentsByColumn, noise_moments, noise_sample_errors
from rrbayes.by_moments.noise_roles import NoiseRole, roles
from rrbayes.channels.masked_inputs import column_laws, numbers, refuse_codes, require_columns
from rrbayes.data import columns
from rrbayes.data.frames import as_frame
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Influence, Units
from rrbayes.errors import FitError, InputError, listing
from rrbayes.tables import Summarised, Summary

_LEAST_SIGNAL = 3.0  # standard errors by which a predictor's own variance must exceed zero


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Summarised):
    """The least-squares line of the true values.

    Attributes
    ----------
    coefficients
        One row for each term. Standard errors allow for unequal variances, which masking causes.
    covariance
        The covariance matrix of the coefficients.
    """

    formula: str
    n: int
    coefficients: pd.DataFrame
    covariance: pd.DataFrame
    _masked: list[Hashable]
    _level: float
    _units: dict[str, str]

    def summary(self) -> Summary:
        facts = {"Formula": self.formula, **self._units, "Masked": listing(self._masked)}
        tables = {f"Coefficients ({100 * self._level:g}% intervals)": self.coefficients}
        return Summary("Regression corrected for masking", facts, tables)


class _Design(NamedTuple):
    """The model matrix with the outcome as its last column, and how the noise enters each."""

    terms: list[str]
    values: np.ndarray
    units: Units
    masked: list[Hashable]
    times: np.ndarray  # [columns, masked]: 1 where the column is multiplied by that noise
    plus: np.ndarray  # how many times the log of that noise is added to it


class _Solution(NamedTuple):
    coefficients: Influence
    signal: float  # the weakest direction's true variance, in standard errors


def regression(
    formula: str,
    data: Any,
    noise: Mapping[Any, Any],
    level: float = 0.95,
    *,
    survey: Survey | None = None,
) -> Regression:
    """Estimate the linear regression that the true values would give.

    Parameters
    ----------
    formula
        Such as `"tax ~ income + region"`. A masked column may appear as it is, in interactions,
        times or over something else, as in `I(income / 1000)`, or alone as the log of any of these.
        Formulas run Python, so use only your own.
    data
        The released table. Rows that are blank in a used column are dropped.
    noise
        The law, or a sample, for each masked column. Each column must have had its own draws.
    survey
        The sampling design, for weighted estimates and design-based errors.
    """
    data = as_frame(data)
    laws = column_laws(data, noise)
    design = _design(formula, data, list(laws), survey)
    refuse_codes(design.masked, noise)
    laws = {name: laws[name] for name in design.masked}
    n, size = len(design.values), len(design.terms)
    if n < size + 10:
        raise InputError(f"The data have {n} complete rows, too few for {size} coefficients.")
    solution = _solve(design, noise_moments(laws))
    if not solution.signal > _LEAST_SIGNAL:
        raise FitError(
            f"The noise swamps what {formula!r} must learn from its masked predictors. Check the "
            "noise laws, drop a predictor that the others nearly determine, or use more records."
        )
    shifts = noise_sample_errors(lambda moments: _solve(design, moments).coefficients.value, laws)
    units, line = design.units, solution.coefficients._replace(shifts=shifts)
    table = units.table(design.terms, line, level)
    named = pd.DataFrame(units.covariance(line), index=table.index, columns=table.index)
    return Regression(formula, n, table, named, design.masked, level, units.facts("Records"))


def _solve(design: _Design, moments: MomentsByColumn) -> _Solution:
    mean, inflation, log_mean, log_variance = (
        np.array([getattr(moments[name], field) for name in design.masked])
        for field in ("mean", "inflation", "log_mean", "log_variance")
    )
    u = design.values / np.exp(design.times @ np.log(mean)) - design.plus @ log_mean
    weights = design.units.weights[:, None]
    u *= np.sqrt(weights)
    # The noise adds `relative` times each product of two columns, plus `absolute`.
    relative = -np.expm1(-(design.times * np.log(inflation)) @ design.times.T)
    absolute = (design.plus * log_variance) @ design.plus.T

    def excess(combination: np.ndarray) -> np.ndarray:
        return u * ((u * combination) @ relative) + weights * (absolute @ combination)

    total = (u.T @ u) * relative + len(u) * absolute
    q, r = np.linalg.qr(u[:, :-1])
    dependent = np.abs(np.diag(r)) <= 1e-10 * np.linalg.norm(u[:, :-1], axis=0)
    if dependent.any():
        terms = listing(np.array(design.terms)[dependent])
        raise InputError(f"The other terms determine {terms}. Remove it from the formula.")
    if np.sum(q**2, axis=1).max() > 1 - 1e-9:
        raise InputError(
            "One record alone fixes a coefficient, whose error is then unknown. "
            "Merge categories that have a single record."
        )
    whiten = solve_triangular(r, np.eye(len(r)))
    reliability, directions = np.linalg.eigh(np.eye(len(r)) - whiten.T @ total[:-1, :-1] @ whiten)
    inverse = directions / reliability @ directions.T
    coefficients = whiten @ inverse @ (q.T @ u[:, -1] - whiten.T @ total[:-1, -1])

    residual = np.append(-coefficients, 1)
    scores = q * (u @ residual)[:, None] - excess(residual)[:, :-1] @ whiten
    # Dividing by one minus the leverage approximates leaving the row out, as in HC3.
    leverage = np.minimum(np.sum(q @ inverse * q, axis=1), 0.9)
    weakest = np.append(whiten @ directions[:, 0], 0)
    each = reliability[0] * (u @ weakest) ** 2 - ((u @ weakest) ** 2 - excess(weakest) @ weakest)
    signal = reliability[0] / max(np.linalg.norm(each), 1e-8)
    pulls = whiten @ inverse @ (scores / weights).T
    line = Influence(coefficients, pulls, inflation=(1 - leverage) ** -2, parameters=len(pulls))
    return _Solution(line, signal)


def _design(
    formula: str, data: pd.DataFrame, masked: list[Hashable], survey: Survey | None
) -> _Design:
    # Loaded here, since formulaic takes longer than everything else that masking imports.
    from rrbayes.data import formulas
    from rrbayes.data.encoding import Encoding

    parsed = formulas.parse(formula, "formula")
    unusable = InputError(f"The outcome in {formula!r} must be one column of numbers.")
    if parsed.outcome is None:
        raise unusable
    sides = parsed.terms, parsed.outcome
    named = [name for side in sides for name in side.variables]
    require_columns(data, named, "The formula")
    if not (present := [name for name in masked if name in named]):
        raise InputError(
            f"{formula!r} names none of the masked columns, {listing(masked)}, so nothing would be "
            "corrected. A column computed from a masked one is masked too: write it in the "
            "formula, as in I(income / 1000), or give its law in noise=."
        )
    variables = {
        name: numbers(data[name], repr(name), allow_missing=True)
        if name in masked
        else columns.covariate(columns.column(data, name), name in side.declared_categories)
        for side in sides
        for name in side.variables
    }
    units = read_units(data, {k: columns.is_blank(v) for k, v in variables.items()}, None, survey)
    variables, rows = {k: v[units.kept] for k, v in variables.items()}, len(units.weights)
    units.check_levels(variables)
    (x, built), (y, outcome) = (Encoding.learn(s, {}, variables, np.ones(rows)) for s in sides)
    if len(outcome) != 1:
        raise unusable
    values = np.array([np.broadcast_to(own[0], rows) for own in (*built, *outcome)]).T

    by_term = {
        str(term): roles(str(term), side.factors(term), masked)
        for side in sides
        for term in side.terms
    }
    each = [by_term[owner] for owner in (*x.owners, *y.owners)]
    times, plus = np.array([[own.get(name, NoiseRole()) for own in each] for name in present]).T
    for name, both in zip(present, times.any(axis=0) & plus.any(axis=0), strict=True):
        if both:
            raise InputError(f"Use either the masked column {name!r} or its log, not both.")
    return _Design(x.names, values, units, present, times, plus)
