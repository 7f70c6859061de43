"""Surveys drawn from the model at each draw, and how the real one compares with them."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.bayes.draws import describe, in_batches
from rrbayes.core import likelihood
from rrbayes.core.likelihood import Problem
from rrbayes.core.replicates import take_rows
from rrbayes.errors import InputError, check_integer
from rrbayes.precision import float64
from rrbayes.survey.padding import capacity_for, padded
from rrbayes.survey.populations import MAX_GROUPS, Population
from rrbayes.survey.prepare import Prepared
from rrbayes.tabular import columns

MOST_NUMBERS = 250_000_000
_FEW = 12

Survey = tuple[np.ndarray, Any]  # answer codes and outcomes, respondents on the last axis


def respondent_rows(prepared: Prepared) -> np.ndarray:
    """Each respondent's place among the usable rows of the data, repeated as its count says."""
    counts = prepared.respondents.counts.astype(int)
    return np.repeat(np.arange(len(counts)), counts)


def check_fits_in_memory(prepared: Prepared, draws: int, fix: str) -> None:
    if draws * (n := prepared.respondents.n) > MOST_NUMBERS:
        raise InputError(
            f"{draws:,} draws for each of {n:,} respondents would take {draws * n / 1.25e8:.1f} GB "
            f"a variable. {fix}"
        )


def observed(prepared: Prepared) -> Survey:
    rows, who = prepared.by_respondent.rows, respondent_rows(prepared)
    return jax.tree.map(lambda column: column[who], (rows.answer, rows.outcome))


def _draw(problem: Problem, theta: Array, key: Array) -> tuple[Array, Array | None]:
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    rows = likelihood.draw(key, theta, problem)[0].rows
    return rows.answer, rows.outcome


def _surveys(prepared: Prepared, theta: np.ndarray, seed: int) -> Iterator[Survey]:
    who, rng = respondent_rows(prepared), np.random.default_rng([seed, 2])
    size = capacity_for(len(who))
    everyone = take_rows(prepared.by_respondent, padded(who, size), np.ones(size))

    def keys(count: int) -> np.ndarray:
        return rng.integers(2**32, size=(count, 2), dtype=np.uint32)

    for batch in in_batches(Partial(_draw, everyone), theta, size, keys):
        yield jax.tree.map(lambda column: column[:, : len(who)], batch)


@float64
def replicated(prepared: Prepared, theta: np.ndarray, seed: int) -> Survey:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *_surveys(prepared, theta, seed))


def spaced(theta: np.ndarray, count: int) -> np.ndarray:
    """`count` of the draws, from all along every chain."""
    check_integer("replicates", count, most=len(theta))
    return theta[np.linspace(0, len(theta), count, endpoint=False).astype(int)]


def as_columns(prepared: Prepared, survey: Survey, labelled: bool) -> dict[str, np.ndarray]:
    """One array for each question and the outcome: the design's own values, or their codes."""
    spec, (answer, outcome) = prepared.spec, survey
    codings = spec.design.codings
    codes = np.unravel_index(answer, [len(coding.values) for coding in codings])
    found = {
        name: pd.Index(coding.values).to_numpy()[own] if labelled else own.astype(np.int16)
        for name, coding, own in zip(spec.responses, codings, codes, strict=True)
    }
    if spec.outcome is not None:
        levels = pd.Index(prepared.outcome_levels).to_numpy()
        whole = len(levels) or getattr(spec.family, "support", None) == "count"
        values = outcome.astype(int) if whole else outcome
        found[spec.outcome] = levels[values] if labelled and len(levels) else values
    return found


@float64
def check(
    prepared: Prepared, theta: np.ndarray, seed: int, by: str | Sequence[str] | None, level: float
) -> pd.DataFrame:
    group, groups = _groups(prepared, by)
    count = 1 if groups is None else len(groups)
    seen = _statistics(prepared, group, count, *observed(prepared))
    found = [
        _statistics(prepared, group, count, answer, None if outcomes is None else outcomes[k])
        for answers, outcomes in _surveys(prepared, theta, seed)
        for k, answer in enumerate(answers)
    ]
    real, *others = (np.array(list(each.values())).T.ravel() for each in (seen, *found))
    index = Population(prepared.problem, groups, True).index(list(seen))
    # A statistic of those who gave a rare answer is missing from some replicates.
    rows = [
        _against(value, own[~np.isnan(own)], level)
        for value, own in zip(real, np.array(others).T, strict=True)
    ]
    names = pd.Index(["observed", "estimate", "se", "lower", "upper", "p_value"])
    return pd.DataFrame(rows, index, names)


def _against(value: float, replicates: np.ndarray, level: float) -> list[float]:
    if np.isnan(value) or len(replicates) < 2:
        return [value, *[np.nan] * 5]
    ties = np.isclose(replicates, value, rtol=1e-12, atol=0)
    return [value, *describe(replicates, level), np.where(ties, 0.5, replicates > value).mean()]


def _groups(prepared: Prepared, by: str | Sequence[str] | None) -> tuple[Any, pd.Index | None]:
    respondents = prepared.respondents
    if by is None and respondents.chances.shape[2] <= _FEW:
        by = prepared.spec.design.column_names
    if not by:
        return 0, None
    names = [by] if isinstance(by, str) else list(by)
    keys = pd.DataFrame({name: columns.categories(respondents.column(name)) for name in names})
    grouped = keys.groupby(names, observed=True, dropna=False)
    if grouped.ngroups > MAX_GROUPS:
        raise InputError(f"by={by!r} makes {grouped.ngroups:,} groups. Use {MAX_GROUPS:,} at most.")
    return grouped.ngroup().to_numpy()[respondent_rows(prepared)], grouped.size().index


def _statistics(
    prepared: Prepared, group: Any, groups: int, answer: np.ndarray, outcome: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Each group's shares of the answers, and the outcome among those who gave each."""
    spec, labels = prepared.spec, prepared.spec.design.answer_labels
    cell = group * len(labels) + answer

    def totals(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cell, values, groups * len(labels)).reshape(groups, -1).T

    sizes = totals(None)
    shares = list(zip(labels, sizes / sizes.sum(0), strict=True))[len(labels) == 2 :]
    found = {f"share answering {label}": share for label, share in shares}
    if outcome is None:
        return found
    with np.errstate(all="ignore"):
        if levels := prepared.outcome_levels:
            each = list(enumerate(levels))[len(levels) == 2 :]
            of = {f"share of {spec.outcome}={own}": totals(outcome == k) / sizes for k, own in each}
        else:
            mean = totals(outcome) / sizes
            spread = np.sqrt(totals((outcome - mean.T.ravel()[cell]) ** 2) / sizes)
            of = {f"mean of {spec.outcome}": mean, f"sd of {spec.outcome}": spread}
            if getattr(spec.family, "support", None) == "count":
                of[f"share of {spec.outcome}=0"] = totals(outcome == 0) / sizes
    for name, values in of.items():
        found |= {f"{name} | {label}": own for label, own in zip(labels, values, strict=True)}
    return found
