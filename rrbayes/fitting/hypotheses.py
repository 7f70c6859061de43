"""Likelihood-ratio tests."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.assembly.parts import PartRole
from rrbayes.assembly.prepare import evidence_of
from rrbayes.assembly.prepared import Prepared
from rrbayes.errors import FitError, InputError
from rrbayes.fitting.estimate import Maximum
from rrbayes.fitting.search import accelerated_search, holding


def against(full: Maximum, reduced: Maximum) -> pd.DataFrame:
    check_likelihood(full, reduced)
    check_same_rows(full.prepared, reduced.prepared)
    sizes = full.prepared.problem.size, reduced.prepared.problem.size
    if (df := sizes[0] - sizes[1]) <= 0:
        raise InputError(
            f"The reduced model has {sizes[1]} parameters and this one {sizes[0]}. Call lr_test on "
            "the larger fit, with the smaller as argument."
        )
    on_edge = _check_nested(full.prepared, reduced.prepared)
    return _table(["reduced model"], [_statistic(full, reduced.loglik)], [df], on_edge)


def against_prevalence(fit: Maximum, value: float) -> pd.DataFrame:
    check_likelihood(fit)
    if not (isinstance(value, Real) and 0 <= value <= 1) or fit.prepared.problem.size > 1:
        raise InputError(
            "A prevalence from 0 to 1 can be tested in a model with no other parameter. Otherwise "
            "read it against the interval of prevalence()."
        )
    evidence = fit.prepared.per_respondent(fit.prepared.run(evidence_of, fit.optimum.theta))
    loglik = special.logsumexp(evidence.T, 1, [1 - value, value]) @ fit.prepared.units.weights
    return _table([f"prevalence = {value:g}"], [_statistic(fit, loglik)], [1], value in (0, 1))


def _terms(prepared: Prepared) -> dict[tuple[str, str], np.ndarray]:
    """The places of each term's coefficients, intercepts aside."""
    owners, tested = prepared.per_coefficient([b.encoding.owners for b in prepared.bases]), {}
    for part, where in zip(prepared.parts, prepared.problem.part_slices, strict=True):
        for term in dict.fromkeys(owners[where]):
            if term != "1":
                places = where.start + np.flatnonzero(owners[where] == term)
                tested[part.label, str(term)] = places
    if not tested:
        raise InputError("This model has only intercepts, so there is no term to test.")
    return tested


def wald_tests(fit: Maximum) -> pd.DataFrame:
    tested, delta, transform = _terms(fit.prepared), fit.delta, fit.prepared.to_coefficients
    estimate, rows = transform @ (fit.optimum.theta + delta.shrinkage), []
    for places in tested.values():
        statistic = p_value = np.nan
        if not delta.loose[places].any() and len(places) <= fit.prepared.units.df:
            covariance = transform[places] @ delta.finite_covariance @ transform[places].T
            statistic = estimate[places] @ np.linalg.solve(covariance, estimate[places])
            p_value = delta.errors.p_value(statistic, transform[places])
        rows.append({"statistic": statistic, "df": len(places), "p_value": float(p_value)})
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(tested, names=["part", "term"]))


def drop_each_term(fit: Maximum) -> pd.DataFrame:
    check_likelihood(fit)
    prepared, tested = fit.prepared, _terms(fit.prepared)
    statistics = []
    for (part, term), places in tested.items():
        plane = holding(prepared.to_coefficients[places], np.zeros(len(places)))
        starts = [None] if fit.delta.at_boundary else [None, fit.optimum.theta]
        found = [accelerated_search(prepared, plane=plane, start=start) for start in starts]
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
    pairs = [(a.answer, b.answer), (a.counts, b.counts), (a.index, b.index), (a.skipped, b.skipped)]
    pairs += [
        (np.nan_to_num(own), np.nan_to_num(b.reports.get(n, 0))) for n, own in a.reports.items()
    ]
    if one.spec.outcome is not None:
        pairs.append((a.variables[one.spec.outcome], b.variables[one.spec.outcome]))
    if not all(np.array_equal(np.asarray(x), np.asarray(y)) for x, y in pairs):
        raise InputError(
            f"The models were fitted to different rows ({a.n:,} and {b.n:,} respondents). Drop "
            "rows that are blank in any variable of either model first, then fit both again."
        )


def check_likelihood(*fits: Maximum) -> None:
    if any(fit.is_penalised for fit in fits):
        raise InputError("This needs the maximum of the likelihood. Fit without prior=.")
    check_unweighted(*(fit.prepared for fit in fits))


def check_unweighted(*models: Prepared) -> None:
    if any(prepared.respondents.sample is not None for prepared in models):
        raise InputError(
            "With survey= the weighted likelihood is not a likelihood, so likelihood ratios and "
            "information criteria do not hold. Use wald_tests() and the design-based intervals."
        )


def _check_nested(full: Prepared, reduced: Prepared) -> bool:
    """Refuse a reduced model that is no special case. Say if it lies on the full one's edge."""
    big, small = (
        {part.names: _by_state(each, k) for k, part in enumerate(each.parts)}
        for each in (full, reduced)
    )
    families = [each.spec.family and each.spec.family.name for each in (full, reduced)]
    edges = [("scale",)] * (families == ["negative_binomial", "poisson"])
    same_law = bool(edges) or full.spec.family == reduced.spec.family
    same_law &= full.spec.channels == reduced.spec.channels
    same_link = full.spec.link == reduced.spec.link or reduced.is_saturated
    fixed = _fixed_unknowns(full, reduced)
    spanned = all(names in big and _spans(big[names], own) for names, own in small.items())
    if not (same_law and same_link and spanned) or fixed is None:
        raise InputError(
            "The reduced model is not a special case of this one: it needs the same link and "
            "family, only terms that this one has, and the same design or one that fixes an "
            "unknown. Compare them by AIC instead."
        )
    edges += [(name,) for name, value in fixed.items() if min(value, 1 - value) < 1e-9]
    edges += [p.names for p in full.parts if p.role is PartRole.LOG_SD and p.names not in small]
    if sum(len(big[names]) for names in edges) > 1:
        raise InputError(
            "The reduced model puts several parameters on their boundary at once, where the test "
            "has no simple null distribution. Test one at a time, without covariates on it."
        )
    return bool(edges)


def _fixed_unknowns(full: Prepared, reduced: Prepared) -> dict[str, float] | None:
    """The value of an unknown that turns one design into the other, or None if there is none."""
    names, kept = (list(each.spec.design.unknowns.values()) for each in (full, reduced))
    big, small = (
        p.chances[:, :, p.setting, p.answer] for p in (full.respondents, reduced.respondents)
    )
    extra = [name for name in names if name not in kept]
    if len(extra) > 1 or len(big) != len(small) or [n for n in names if n in kept] != kept:
        return None
    if not extra:
        return {} if np.allclose(big, small) else None
    by_event = big.reshape(len(big), *[2] * len(names), -1)
    off, on = np.moveaxis(by_event, 1 + names.index(extra[0]), 0).reshape(2, -1)
    value = (small.ravel() - off) @ (on - off) / ((on - off) @ (on - off))
    return {extra[0]: value} if np.allclose(off + value * (on - off), small.ravel()) else None


def _by_state(prepared: Prepared, part: int) -> np.ndarray:
    """A part's columns for every respondent in every state of the trait, [terms, values]."""
    structure, matrix = prepared.problem.structure, prepared.by_respondent.rows.matrices[part]
    owners = (factor for factor in structure.hidden if part in factor.parts)
    owner = next(owners, structure.outcome or structure.hidden[0])
    variant = np.minimum(owner.variant[:: prepared.spec.states.event_outcomes], len(matrix) - 1)
    return np.hstack(list(np.asarray(matrix)[variant, :, : len(prepared.respondents.counts)]))


def _spans(big: np.ndarray, small: np.ndarray) -> bool:
    fitted = np.linalg.solve(big @ big.T, big @ small.T).T @ big
    return bool(np.abs(fitted - small).max() < 1e-6 * np.abs(small).max())


def _statistic(full: Maximum, reduced_loglik: float) -> float:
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
