"""Surveys drawn from the model at each draw, and how the real one compares with them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.populations import MAX_GROUPS, Population
from rrbayes.assembly.prepare import Prepared
from rrbayes.data import columns
from rrbayes.errors import InputError, check_integer
from rrbayes.likelihood import joint as likelihood
from rrbayes.likelihood.joint import Problem
from rrbayes.likelihood.padding import capacity_for, padded
from rrbayes.running.precision import float64
from rrbayes.samplers.draws import describe, in_batches
from rrbayes.simulation.replicates import take_rows

MOST_NUMBERS = 250_000_000
_FEW = 12
# A check draws a numeric outcome for each respondent, which takes about 200 bytes.
_MOST_DRAWN = 10_000_000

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


def _keys(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def _surveys(prepared: Prepared, theta: np.ndarray, seed: int) -> Iterator[Survey]:
    who, rng = respondent_rows(prepared), np.random.default_rng([seed, 2])
    size = capacity_for(len(who))
    everyone = take_rows(prepared.by_respondent, padded(who, size), np.ones(size))
    for batch in in_batches(Partial(_draw, everyone), theta, size, partial(_keys, rng)):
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
    count, rows = 1 if groups is None else len(groups), prepared.by_respondent.rows
    counts = prepared.respondents.counts
    outcome = None if rows.outcome is None else rows.outcome[: len(counts)]
    seen = _statistics(prepared, count, group, rows.answer[: len(counts)], outcome, counts)
    cells = prepared.spec.design.answer_count * max(len(prepared.outcome_levels), 1)
    can_tabulate = outcome is None or bool(prepared.outcome_levels)
    draw = _tables if can_tabulate and cells * len(counts) < counts.sum() else _people
    found = [_statistics(prepared, count, *each) for each in draw(prepared, theta, seed, group)]
    real, *others = (np.array(list(each.values())).T.ravel() for each in (seen, *found))
    index = Population(prepared.problem, groups, True).index(list(seen))
    # A statistic of those who gave a rare answer is missing from some replicates.
    rows = [
        _against(value, own[~np.isnan(own)], level)
        for value, own in zip(real, np.array(others).T, strict=True)
    ]
    names = pd.Index(["observed", "estimate", "se", "lower", "upper", "p_value"])
    return pd.DataFrame(rows, index, names)


def _people(prepared: Prepared, theta: np.ndarray, seed: int, group: np.ndarray) -> Iterator[Any]:
    """For each draw, a survey's groups, answers, outcomes and counts, one respondent a row."""
    if (n := prepared.respondents.n) > _MOST_DRAWN:
        raise InputError(
            f"A check of a numeric outcome draws it for each of the {n:,} respondents, and the "
            f"limit is {_MOST_DRAWN:,}. Check a random part of the survey."
        )
    group, ones = group[respondent_rows(prepared)], np.ones(n)
    for answers, outcomes in _surveys(prepared, theta, seed):
        for k, answer in enumerate(answers):
            yield group, answer, None if outcomes is None else outcomes[k], ones


def _cell_chances(cells: Problem, theta: Array, key: Array) -> Array:
    given = likelihood.with_drawn_effects(jax.random.wrap_key_data(key, impl="threefry2x32"), cells)
    joint = likelihood.log_joint(likelihood.linear_predictors(theta, given), given)
    return jax.numpy.exp(joint).sum(0)


def _tables(prepared: Prepared, theta: np.ndarray, seed: int, group: np.ndarray) -> Iterator[Any]:
    """`_people` as a table of counts, whose size does not grow with the number of respondents."""
    counts, levels = prepared.respondents.counts.astype(np.int64), len(prepared.outcome_levels)
    shape = len(counts), prepared.spec.design.answer_count, max(levels, 1)
    row, answer, outcome = np.indices(shape, np.int32).reshape(3, -1)
    outcome = outcome.astype(float) if levels else None
    cells = take_rows(prepared.by_respondent, row, np.ones(len(row)))
    kernel = Partial(_cell_chances, cells.with_rows(answer=answer, outcome=outcome))
    rng = np.random.default_rng([seed, 2])
    for batch in in_batches(kernel, theta, len(row), partial(_keys, rng)):
        for chances in batch.reshape(len(batch), len(counts), -1):
            drawn = rng.multinomial(counts, chances / chances.sum(1, keepdims=True))
            yield group[row], answer, outcome, drawn.ravel()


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
        return np.zeros(len(respondents.counts), int), None
    names = [by] if isinstance(by, str) else list(by)
    keys = pd.DataFrame({name: columns.categories(respondents.column(name)) for name in names})
    grouped = keys.groupby(names, observed=True, dropna=False)
    if grouped.ngroups > MAX_GROUPS:
        raise InputError(f"by={by!r} makes {grouped.ngroups:,} groups. Use {MAX_GROUPS:,} at most.")
    return grouped.ngroup().to_numpy(), grouped.size().index


def _statistics(
    prepared: Prepared,
    groups: int,
    group: np.ndarray,
    answer: np.ndarray,
    outcome: np.ndarray | None,
    counts: np.ndarray,
) -> dict[str, np.ndarray]:
    """Each group's shares of the answers, and the outcome among those who gave each."""
    spec, labels = prepared.spec, prepared.spec.design.answer_labels
    cell = group * len(labels) + answer

    def totals(values: np.ndarray | float) -> np.ndarray:
        return np.bincount(cell, values * counts, groups * len(labels)).reshape(groups, -1).T

    sizes = totals(1.0)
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
