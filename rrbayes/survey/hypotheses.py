"""Likelihood-ratio tests."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.core.verdict import Status
from rrbayes.errors import FitError, InputError
from rrbayes.survey.estimation import holding, maximum
from rrbayes.survey.prepare import Prepared

if TYPE_CHECKING:
    from rrbayes.survey.fit import Fit


def against(full: "Fit", reduced: "Fit") -> pd.DataFrame:
    if not isinstance(reduced, type(full)):
        raise InputError(f"lr_test needs another fit, not {type(reduced).__name__}.")
    _check_likelihood(full, reduced)
    check_same_rows(full.prepared, reduced.prepared)
    df = full.n_parameters - reduced.n_parameters
    if df <= 0:
        raise InputError(
            f"The reduced model has {reduced.n_parameters} parameters and this one "
            f"{full.n_parameters}. Call lr_test on the larger fit, with the smaller as argument."
        )
    on_edge = _check_nested(full.prepared, reduced.prepared)
    return _table(["reduced model"], [_statistic(full, reduced.loglik)], [df], on_edge)


def drop_each_term(fit: "Fit") -> pd.DataFrame:
    _check_likelihood(fit)
    prepared, tested = fit.prepared, {}
    owners = prepared.per_coefficient([basis.encoding.owners for basis in prepared.bases])
    for part, where in zip(prepared.parts, prepared.problem.part_slices, strict=True):
        for term in dict.fromkeys(owners[where]):
            places = where.start + np.flatnonzero(owners[where] == term)
            if term != "1":
                tested[part.names[0].split("[")[0], str(term)] = places
    if not tested:
        raise InputError("This model has only intercepts, so there is no term to test.")
    statistics = []
    for (part, term), places in tested.items():
        plane = holding(prepared.to_coefficients[places], np.zeros(len(places)))
        starts = [None] if fit.verdict is Status.BOUNDARY else [None, fit.solution.optimum.theta]
        found = [maximum(prepared, fit.setup, plane=plane, start=start) for start in starts]
        if not (logliks := [each.loglik for each in found if each.optimum.converged]):
            raise FitError(f"The model without {part}: {term} does not converge. Simplify it.")
        statistics.append(_statistic(fit, max(logliks)))
    index = pd.MultiIndex.from_tuples(tested, names=["part", "term"])
    return _table(index, statistics, [len(places) for places in tested.values()])


def check_same_rows(one: Prepared, other: Prepared) -> None:
    """Refuse two models whose likelihoods are of different observations."""
    a, b = one.respondents, other.respondents
    if (one.spec.responses, one.spec.outcome) != (other.spec.responses, other.spec.outcome):
        raise InputError(
            "The models have different responses or outcomes, so they cannot be compared."
        )
    pairs = [(a.answer, b.answer), (a.counts, b.counts), (a.index, b.index)]
    if one.spec.outcome is not None:
        pairs.append((a.variables[one.spec.outcome], b.variables[one.spec.outcome]))
    if not all(np.array_equal(np.asarray(x), np.asarray(y)) for x, y in pairs):
        raise InputError(
            f"The models were fitted to different rows ({a.n:,} and {b.n:,} respondents). Drop "
            "rows that are blank in any variable of either model first, then fit both again."
        )


def _check_likelihood(*fits: "Fit") -> None:
    if any(fit.penalised for fit in fits):
        raise InputError("A likelihood-ratio test needs maximum likelihood. Fit without prior=.")


def _check_nested(full: Prepared, reduced: Prepared) -> bool:
    """Refuse a reduced model that is no special case. Say if it lies on the full one's edge."""
    big, small = (
        {part.names: _by_state(each, k) for k, part in enumerate(each.parts)}
        for each in (full, reduced)
    )
    families = [getattr(each.spec.family, "name", each.spec.family) for each in (full, reduced)]
    on_edge = families == ["negative_binomial", "poisson"]
    same_law = on_edge or (full.spec.family == reduced.spec.family)
    same_link = full.spec.link == reduced.spec.link or reduced.is_saturated
    a, b = full.respondents, reduced.respondents
    same_design = a.chances.shape[:2] == b.chances.shape[:2] and np.allclose(
        a.chances[:, :, a.setting, a.answer], b.chances[:, :, b.setting, b.answer]
    )
    spanned = all(names in big and _spans(big[names], own) for names, own in small.items())
    if not (same_law and same_link and same_design and spanned):
        raise InputError(
            "The reduced model is not a special case of this one: it needs the same design, link "
            "and family, and only terms that this one has. Compare them by AIC instead."
        )
    if on_edge and len(big["scale",]) > 1:
        raise InputError("Test against the Poisson with a common dispersion: leave scale= out.")
    return on_edge


def _by_state(prepared: Prepared, part: int) -> np.ndarray:
    """A part's columns for every respondent in every state of the trait, [terms, values]."""
    structure, matrix = prepared.problem.structure, prepared.by_respondent.rows.matrices[part]
    owners = [factor for factor in structure.hidden if part in factor.parts] or [structure.outcome]
    variant = np.array(owners[0].variant)[:: prepared.spec.corners]  # pyright: ignore
    own = np.asarray(matrix)[
        np.minimum(variant, len(matrix) - 1), :, : len(prepared.respondents.counts)
    ]
    return np.hstack(list(own))


def _spans(big: np.ndarray, small: np.ndarray) -> bool:
    fitted = np.linalg.solve(big @ big.T, big @ small.T).T @ big
    return bool(np.abs(fitted - small).max() < 1e-6 * np.abs(small).max())


def _statistic(full: "Fit", reduced_loglik: float) -> float:
    statistic = 2 * (full.loglik - reduced_loglik)
    if statistic < -1e-4:
        raise FitError(
            f"The smaller model fits better by {-statistic / 2:.3g} log-likelihood units, so the "
            'larger fit is only a local maximum. Simplify it or pass prior="weak".'
        )
    return max(statistic, 0)


def _table(
    index: object, statistic: list[float], df: list[int], on_edge: bool = False
) -> pd.DataFrame:
    p_value = special.chdtrc(df, statistic)
    if on_edge:
        # One parameter is held on its boundary, so the null law is an even mixture of chi-squares.
        fewer = special.chdtrc(df[0] - 1, statistic) if df[0] > 1 else np.less(statistic, 1e-6)
        p_value = (p_value + fewer) / 2
    return pd.DataFrame({"statistic": statistic, "df": df, "p_value": p_value}, index=index)  # pyright: ignore
