"""Linear regression when the outcome or the predictors are masked (Hwang 1986's correction)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from rrbayes.errors import FitError, InputError, listing
from rrbayes.masking.columns import Moments, noise_moments, noise_sample_errors
from rrbayes.masking.inputs import column_laws, numbers, refuse_codes, require_columns
from rrbayes.tables import Summarised, Summary, wald_table
from rrbayes.tabular import columns
from rrbayes.tabular.frames import as_frame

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

    def summary(self) -> Summary:
        facts = {"Formula": self.formula, "Records": f"{self.n:,}", "Masked": listing(self._masked)}
        tables = {f"Coefficients ({100 * self._level:g}% intervals)": self.coefficients}
        return Summary("Regression corrected for masking", facts, tables)


class _Design(NamedTuple):
    """The model matrix with the outcome as its last column, and how the noise enters each."""

    terms: list[str]
    values: np.ndarray
    masked: list[Hashable]
    times: np.ndarray  # [columns, masked]: 1 where the column is multiplied by that noise
    plus: np.ndarray  # 1 where the log of that noise is added to it


class _Solution(NamedTuple):
    coefficients: np.ndarray
    influence: np.ndarray  # each row's pull on the coefficients
    signal: float  # the weakest direction's true variance, in standard errors


def regression(
    formula: str, data: Any, noise: Mapping[Any, Any], level: float = 0.95
) -> Regression:
    """Estimate the linear regression that the true values would give.

    Parameters
    ----------
    formula
        Such as `"tax ~ income + region"`. A masked column may appear as it is, also inside
        interactions, or alone as `log(column)`. Formulas run Python, so use only your own.
    data
        The released table.
    noise
        The law, or a sample, for each masked column. Each column must have had its own draws.
    """
    data = as_frame(data)
    laws = column_laws(data, noise)
    design = _design(formula, data, list(laws))
    refuse_codes(design.masked, noise)
    laws = {name: laws[name] for name in design.masked}
    n, size = len(data), len(design.terms)
    if n < size + 10:
        raise InputError(f"The data have {n} rows, too few for {size} coefficients.")
    solution = _solve(design, noise_moments(laws))
    if not solution.signal > _LEAST_SIGNAL:
        raise FitError(
            f"The noise swamps what {formula!r} must learn from its masked predictors. Check the "
            "noise laws, drop a predictor that the others nearly determine, or use more records."
        )
    shifts = noise_sample_errors(lambda moments: _solve(design, moments).coefficients, laws)
    errors = np.vstack([solution.influence, *shifts])
    matrix = errors.T @ errors
    table = wald_table(
        design.terms, solution.coefficients, np.sqrt(np.diag(matrix)), level, n - size
    )
    named = pd.DataFrame(matrix, index=table.index, columns=table.index)
    return Regression(formula, n, table, named, design.masked, level)


def _solve(design: _Design, moments: Moments) -> _Solution:
    mean, inflation, log_mean, log_variance = (
        np.array([getattr(moments[name], field) for name in design.masked])
        for field in ("mean", "inflation", "log_mean", "log_variance")
    )
    u = design.values / np.exp(design.times @ np.log(mean)) - design.plus @ log_mean
    # The noise adds `relative` times each product of two columns, plus `absolute`.
    relative = -np.expm1(-(design.times * np.log(inflation)) @ design.times.T)
    absolute = (design.plus * log_variance) @ design.plus.T

    def excess(weights: np.ndarray) -> np.ndarray:
        return u * ((u * weights) @ relative) + absolute @ weights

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

    weights = np.append(-coefficients, 1)
    scores = q * (u @ weights)[:, None] - excess(weights)[:, :-1] @ whiten
    # Dividing by one minus the leverage approximates leaving the row out, as in HC3.
    leverage = np.minimum(np.sum(q @ inverse * q, axis=1), 0.9)
    weakest = np.append(whiten @ directions[:, 0], 0)
    each = reliability[0] * (u @ weakest) ** 2 - ((u @ weakest) ** 2 - excess(weakest) @ weakest)
    signal = reliability[0] / max(np.linalg.norm(each), 1e-8)
    return _Solution(coefficients, scores / (1 - leverage[:, None]) @ inverse @ whiten.T, signal)


def _design(formula: str, data: pd.DataFrame, masked: list[Hashable]) -> _Design:
    # Loaded here, since formulaic takes longer than everything else that masking imports.
    from rrbayes.tabular import formulas
    from rrbayes.tabular.encoding import Encoding

    left, predictors = formulas.sides(formula, "formula")
    sides = predictors, formulas.right_side(f"0 + {left}")
    require_columns(data, [name for side in sides for name in side.variables], "The formula")
    variables = {
        name: numbers(data[name], repr(name))
        if name in masked
        else columns.covariate(columns.column(data, name), name in side.declared_categories)
        for side in sides
        for name in side.variables
    }
    if missing := [name for name, values in variables.items() if columns.is_blank(values).any()]:
        raise InputError(f"{listing(missing)} has missing values. Use .dropna(subset=...).")
    (x, built), (y, outcome) = (Encoding.learn(side, {}, variables, len(data)) for side in sides)
    # A formula would read `y - x` as y without x.
    as_arithmetic = formulas.right_side(f"I({left})") if "-" in left else sides[1]
    if len(outcome) != 1 or sides[1].variables != as_arithmetic.variables:
        raise InputError(f"The outcome in {formula!r} must be one column of numbers.")
    values = np.array([np.broadcast_to(own[0], len(data)) for own in (*built, *outcome)]).T

    by_term = {
        str(term): _roles(term, formulas.factor_variables, masked)
        for side in sides
        for term in side.terms
    }
    roles = [by_term[owner] for owner in (*x.owners, *y.owners)]
    present = [name for name in masked if any(name in role for role in roles)]
    times, plus = (
        np.array([[role.get(name) == kind for name in present] for role in roles], float)
        for kind in ("times", "plus")
    )
    for name, both in zip(present, times.any(axis=0) & plus.any(axis=0), strict=True):
        if both:
            raise InputError(f"Use either the masked column {name!r} or its log, not both.")
    return _Design(x.names, values, present, times, plus)


def _roles(term: Any, variables_of: Any, masked: list[Hashable]) -> dict[Hashable, str]:
    """How each masked column's noise enters a term."""
    roles: dict[Hashable, str] = {}
    for factor in term.factors:
        for name in (name for name in masked if name in variables_of(factor)):
            logs = {
                f"{log}({quote}{name}{quote})" for log in ("log", "np.log") for quote in ("", "`")
            }
            if factor.expr == name:
                roles[name] = "times"
            elif factor.expr in logs and len(term.factors) == 1:
                roles[name] = "plus"
            else:
                raise InputError(
                    f"The noise cannot be corrected for in {str(term)!r}. Use the masked column "
                    f"{name!r} as it is, in an interaction, or alone as log({name})."
                )
    return roles
