"""How well a fit reproduces the answers: goodness-of-fit tests and residuals."""

import numpy as np
import pandas as pd

from rrbayes.data import columns
from rrbayes.errors import FitError, InputError, check_integer, check_option
from rrbayes.fitting.design_fit import (
    answer_chances,
    design_test,
    deviance_test,
    free_rates,
    of_complete_answers,
    pearson_test,
    pool,
)
from rrbayes.fitting.estimate import Maximum
from rrbayes.fitting.hypotheses import check_likelihood


def tests(fit: Maximum, groups: int) -> pd.DataFrame:
    check_integer("groups", groups, least=3)
    check_likelihood(fit)
    fit.prepared.spec.check_listed("A test of fit")
    if fit.prepared.spec.outcome is not None or fit.prepared.spec.random_terms:
        raise InputError("These tests need independent answers and no outcome. Fit without them.")
    fit.prepared.respondents.check_complete("A test of fit")
    if (model := of_complete_answers(fit.prepared, fit.optimum)) is None:
        raise FitError("The model has no maximum on those who answered every question alone.")
    prepared, optimum = model
    people, chances = prepared.respondents, answer_chances(prepared, optimum.theta)
    rows = {} if (pooled := design_test(*model)) is None else {"G2": pooled}
    if people.variables:
        pattern = columns.distinct_rows([people.setting, *people.variables.values()], len(chances))[
            0
        ]
        table = pool(prepared, chances, pattern)
        df = free_rates(people, pattern) - int((~optimum.flat).sum())
        rows["pearson"], rows["deviance"] = pearson_test(*table, df), deviance_test(*table, df)
        if chances.shape[1] == 2:
            table = pool(prepared, chances, _tenths(chances[:, 1], people.counts, groups))
            df = len(table[0]) - 2 if len(table[0]) <= pattern.max() else df
            rows["hosmer_lemeshow"] = pearson_test(*table, df)
    if not (rows := {name: row for name, row in rows.items() if row.df > 0}):
        raise InputError(
            "This model has a parameter for every answer rate, so nothing is left to test."
        )
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="test"))


def residuals(fit: Maximum, kind: str) -> pd.Series | pd.DataFrame:
    check_option("kind", kind, ["response", "pearson", "deviance"])
    fit.prepared.spec.check_listed("A residual")
    people = fit.prepared.respondents
    expected = answer_chances(fit.prepared, fit.optimum.theta)
    given = people.answer[:, None] == np.arange(expected.shape[1])
    values = given - expected
    if kind == "pearson":
        values /= np.sqrt(np.maximum(expected * (1 - expected), 1e-300))
    elif kind == "deviance":
        size = np.sqrt(-2 * np.log(np.minimum(expected[given], 1)))
        sign = np.sign(values[:, 1]) if expected.shape[1] == 2 else 1
        values = (sign * size)[:, None]
    if people.skipped is not None:
        values[people.skipped.any(0)] = np.nan
    if values.shape[1] <= 2:
        return pd.Series(values[:, -1], people.index, name=kind)
    return pd.DataFrame(values, people.index, pd.Index(fit.prepared.spec.design.answer_labels))


def _tenths(chance: np.ndarray, counts: np.ndarray, groups: int) -> np.ndarray:
    """Groups of about equal size by rising chance, which never split a tie."""
    _, tie = np.unique(chance.round(12), return_inverse=True)
    sizes = np.bincount(tie, counts)
    rank = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return np.unique((rank * groups).astype(int), return_inverse=True)[1][tie]
