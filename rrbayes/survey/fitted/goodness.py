"""How well a fit reproduces the answers: goodness-of-fit tests and residuals."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.errors import InputError, check_integer, check_option
from rrbayes.survey.fitted.estimation import state_chances
from rrbayes.survey.fitted.hypotheses import check_likelihood
from rrbayes.tabular import columns

if TYPE_CHECKING:
    from rrbayes.survey.fitted.fit import Fit


def answer_chances(fit: "Fit") -> np.ndarray:
    """Each respondent's fitted P(answer | covariates), [respondents, answers]."""
    people = fit.prepared.respondents
    chances = people.chances.reshape(-1, *people.chances.shape[2:])
    states = state_chances(fit.prepared, fit.solution.optimum.theta)
    return sum(
        own[:, None] * table[people.setting] for own, table in zip(states, chances, strict=True)
    )  # pyright: ignore


def tests(fit: "Fit", groups: int) -> pd.DataFrame:
    check_integer("groups", groups, least=3)
    check_likelihood(fit)
    if not is_testable(fit):
        raise InputError("These tests need independent answers and no outcome. Fit without them.")
    people, expected = fit.prepared.respondents, answer_chances(fit)
    rows = {}
    if (design := design_test(fit)) is not None:
        rows["G2"] = design
    if people.variables:
        pattern = columns.distinct_rows(
            [people.setting, *people.variables.values()], len(expected)
        )[0]
        observed, pooled = _pool(fit, expected, pattern)
        df = _cells(fit, pattern) - int((~fit.solution.optimum.flat).sum())
        rows["pearson"] = _row(_pearson(observed, pooled), df, pooled)
        rows["deviance"] = _row(_deviance(observed, pooled), df, pooled)
        if expected.shape[1] == 2:
            observed, pooled = _pool(fit, expected, _tenths(expected[:, 1], people.counts, groups))
            df = len(pooled) - 2 if len(pooled) <= pattern.max() else df
            rows["hosmer_lemeshow"] = _row(_pearson(observed, pooled), df, pooled)
    if not (rows := {name: row for name, row in rows.items() if row["df"] > 0}):
        raise InputError(
            "This model has a parameter for every answer rate, so nothing is left to test."
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("test")


def is_testable(fit: "Fit") -> bool:
    spec = fit.prepared.spec
    return (spec.outcome, spec.group, fit.prepared.respondents.sample) == (None, None, None)


def design_test(fit: "Fit") -> dict[str, float] | None:
    """G² of the answers in each of the device's settings, if they have more rates than unknowns."""
    prepared, setting = fit.prepared, fit.prepared.respondents.setting
    if prepared.respondents.variables:
        fitted = len(prepared.spec.design.states) - 1 + len(prepared.spec.design.unknowns)
    else:
        fitted = int((~fit.solution.optimum.flat).sum())
    if (df := _cells(fit, setting) - fitted) <= 0:
        return None
    observed, pooled = _pool(fit, answer_chances(fit), setting)
    return _row(_deviance(observed, pooled), df, pooled)


def residuals(fit: "Fit", kind: str) -> pd.Series | pd.DataFrame:
    check_option("kind", kind, ["response", "pearson", "deviance"])
    people, expected = fit.prepared.respondents, answer_chances(fit)
    given = people.answer[:, None] == np.arange(expected.shape[1])
    values = given - expected
    if kind == "pearson":
        values /= np.sqrt(np.maximum(expected * (1 - expected), 1e-300))
    elif kind == "deviance":
        size = np.sqrt(-2 * np.log(np.minimum(expected[given], 1)))
        sign = np.sign(values[:, 1]) if expected.shape[1] == 2 else 1
        return pd.Series(sign * size, people.index, name=kind)
    if expected.shape[1] == 2:
        return pd.Series(values[:, 1], people.index, name=kind)
    return pd.DataFrame(values, people.index, pd.Index(fit.prepared.spec.design.answer_labels))


def _pool(fit: "Fit", expected: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    people, shape = fit.prepared.respondents, (group.max() + 1, expected.shape[1])
    observed = np.bincount(group * shape[1] + people.answer, people.counts, shape[0] * shape[1])
    pooled = [np.bincount(group, own * people.counts) for own in expected.T]
    return observed.reshape(shape), np.transpose(pooled)


def _cells(fit: "Fit", group: np.ndarray) -> int:
    """The free answer rates of groups that each lie within one setting."""
    people = fit.prepared.respondents
    setting = np.zeros(group.max() + 1, int)
    setting[group] = people.setting
    return int((people.chances.any((0, 1)).sum(1) - 1)[setting].sum())


def _tenths(chance: np.ndarray, counts: np.ndarray, groups: int) -> np.ndarray:
    """Groups of about equal size by rising chance, which never split a tie."""
    _, tie = np.unique(chance.round(12), return_inverse=True)
    sizes = np.bincount(tie, counts)
    rank = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return np.unique((rank * groups).astype(int), return_inverse=True)[1][tie]


def _pearson(observed: np.ndarray, expected: np.ndarray) -> float:
    return float(((observed - expected) ** 2 / np.maximum(expected, 1e-300)).sum())


def _deviance(observed: np.ndarray, expected: np.ndarray) -> float:
    return float(2 * special.rel_entr(observed, expected).sum())


def _row(statistic: float, df: int, expected: np.ndarray) -> dict[str, float]:
    # With only a few respondents in each cell, the statistic is no longer chi-square.
    possible = expected[expected > 0]
    p_value = special.chdtrc(df, max(statistic, 0)) if possible.mean() >= 5 else np.nan
    return {"statistic": statistic, "df": df, "p_value": p_value, "mean_expected": possible.mean()}
