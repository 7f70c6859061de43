"""Surveys drawn from the model at each draw, and how the real one compares with them."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.assembly.populations import Population, in_groups
from rrbayes.assembly.prepared import Prepared
from rrbayes.errors import InputError, check_integer
from rrbayes.likelihood.chunks import capacity_for, padded
from rrbayes.likelihood.joint import draw_survey, log_joint, with_drawn_effects
from rrbayes.likelihood.problem import Problem, Rows, linear_predictors
from rrbayes.numerics.arrays import concatenated
from rrbayes.running.precision import float64
from rrbayes.samplers.draws import describe, in_batches

MOST_NUMBERS = 250_000_000
_FEW = 12
# A check draws a numeric outcome for each respondent, which takes about 200 bytes.
_MOST_DRAWN = 10_000_000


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


def _given(rows: Rows) -> Rows:
    """Only what the respondents gave."""
    return Rows((), None, rows.answer, rows.outcome, None, rows.reports)


def observed(prepared: Prepared, who: np.ndarray) -> Rows:
    return jax.tree.map(lambda column: column[..., who], _given(prepared.by_respondent.rows))


def _draw(problem: Problem, theta: Array, key: Array) -> Rows:
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    return _given(draw_survey(key, theta, problem).rows)


def _keys(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def _surveys(prepared: Prepared, theta: np.ndarray, seed: int) -> Iterator[Rows]:
    who, rng = respondent_rows(prepared), np.random.default_rng([seed, 2])
    size, padding = capacity_for(len(who)), prepared.padding
    everyone = prepared.by_respondent.take_rows(padded(who, size), np.ones(size))
    kernel = Partial(_draw, padding.problem(everyone, rows=0))
    for batch in in_batches(kernel, padding.widen(theta), size, partial(_keys, rng)):
        yield jax.tree.map(lambda column: column[..., : len(who)], batch)


@float64
def replicated(prepared: Prepared, theta: np.ndarray, seed: int) -> Rows:
    return concatenated(_surveys(prepared, theta, seed))


def spaced(theta: np.ndarray, count: int) -> np.ndarray:
    """`count` of the draws, from all along every chain."""
    check_integer("replicates", count, most=len(theta))
    return theta[np.linspace(0, len(theta), count, endpoint=False).astype(int)]


def as_columns(prepared: Prepared, survey: Rows, labelled: bool) -> dict[str, np.ndarray]:
    """One array for each question and the outcome: the design's own values, or their codes."""
    found = prepared.spec.recorded(survey, prepared.outcome_levels if labelled else None)
    if (skipped := prepared.respondents.skipped) is not None:
        for name, blank in zip(found, skipped[:, respondent_rows(prepared)], strict=False):
            found[name] = np.where(
                blank, None if found[name].dtype == object else np.nan, found[name]
            )  # pyright: ignore
    return found


@float64
def check(
    prepared: Prepared, theta: np.ndarray, seed: int, by: str | Sequence[str] | None, level: float
) -> pd.DataFrame:
    group, groups = _groups(prepared, by)
    people, size = prepared.respondents, len(prepared.respondents.counts)
    people.check_complete("A check")
    if people.skipped is not None:  # the statistics are of whole sets of answers
        group = np.where(people.skipped.any(0), -1, group)
    count, given = 1 if groups is None else len(groups), observed(prepared, np.arange(size))
    seen = _statistics(prepared, count, group, given._replace(weight=people.counts))
    cells = prepared.spec.design.answer_count * max(len(prepared.outcome_levels), 1)
    can_tabulate = given.reports is None and (given.outcome is None or prepared.outcome_levels)
    draw = _tables if can_tabulate and cells * size < people.n else _people
    found = [_statistics(prepared, count, *each) for each in draw(prepared, theta, seed, group)]
    real, *others = (np.array(list(each.values())).T.ravel() for each in (seen, *found))
    index = Population(prepared.problem, groups).index(list(seen))
    # A statistic of those who gave a rare answer is missing from some replicates.
    rows = [
        _against(value, own[~np.isnan(own)], level)
        for value, own in zip(real, np.array(others).T, strict=True)
    ]
    names = pd.Index(["observed", "estimate", "se", "lower", "upper", "p_value"])
    return pd.DataFrame(rows, index, names)


def _people(prepared: Prepared, theta: np.ndarray, seed: int, group: np.ndarray) -> Iterator[Any]:
    """For each draw, a survey's groups and rows, one respondent a row."""
    if (n := prepared.respondents.n) > _MOST_DRAWN:
        raise InputError(
            f"A check of a numeric outcome draws it for each of the {n:,} respondents, and the "
            f"limit is {_MOST_DRAWN:,}. Check a random part of the survey."
        )
    group, ones = group[respondent_rows(prepared)], np.ones(n)
    for batch in _surveys(prepared, theta, seed):
        for k in range(len(batch.answer)):
            yield group, jax.tree.map(itemgetter(k), batch)._replace(weight=ones)


def _cell_chances(cells: Problem, theta: Array, key: Array) -> Array:
    given = with_drawn_effects(jax.random.wrap_key_data(key, impl="threefry2x32"), cells)
    joint = log_joint(linear_predictors(theta, given), given)
    return jax.numpy.exp(joint).sum(0)


def _tables(prepared: Prepared, theta: np.ndarray, seed: int, group: np.ndarray) -> Iterator[Any]:
    """`_people` as a table of counts, whose size does not grow with the number of respondents."""
    counts, levels = prepared.respondents.counts.astype(np.int64), len(prepared.outcome_levels)
    shape = len(counts), prepared.spec.design.answer_count, max(levels, 1)
    row, answer, outcome = np.indices(shape, np.int32).reshape(3, -1)
    outcome = outcome.astype(float) if levels else None
    cells = prepared.by_respondent.take_rows(row, np.ones(len(row)))
    kernel = Partial(_cell_chances, cells.with_rows(answer=answer, outcome=outcome))
    rng = np.random.default_rng([seed, 2])
    for batch in in_batches(kernel, theta, len(row), partial(_keys, rng)):
        for chances in batch.reshape(len(batch), len(counts), -1):
            drawn = rng.multinomial(counts, chances / chances.sum(1, keepdims=True))
            yield group[row], Rows((), None, answer, outcome, drawn.ravel())


def _against(value: float, replicates: np.ndarray, level: float) -> list[float]:
    if np.isnan(value) or len(replicates) < 2:
        return [value, *[np.nan] * 5]
    ties = np.isclose(replicates, value, rtol=1e-12, atol=0)
    return [value, *describe(replicates, level), np.where(ties, 0.5, replicates > value).mean()]


def _groups(prepared: Prepared, by: str | Sequence[str] | None) -> tuple[Any, pd.Index | None]:
    respondents = prepared.respondents
    if by is None and (respondents.complete or respondents).chances.shape[2] <= _FEW:
        by = prepared.spec.design.column_names
    if not by:
        return np.zeros(len(respondents.counts), int), None
    names = [by] if isinstance(by, str) else list(by)
    return in_groups([respondents.column(name) for name in names])


def _statistics(
    prepared: Prepared, groups: int, group: np.ndarray, rows: Rows
) -> dict[str, np.ndarray]:
    """Each group's shares of the answers, and the other columns among those who gave each."""
    spec, labels = prepared.spec, prepared.spec.design.answer_labels
    cell, counts, outcome = (
        group.clip(0) * len(labels) + rows.answer,
        rows.weight * (group >= 0),
        rows.outcome,
    )

    def totals(values: np.ndarray | float) -> np.ndarray:
        return np.bincount(cell, values * counts, groups * len(labels)).reshape(groups, -1).T

    def spread(name: str | None, values: np.ndarray) -> dict[str, np.ndarray]:
        mean = totals(values) / sizes
        sd = np.sqrt(totals((values - mean.T.ravel()[cell]) ** 2) / sizes)
        return {f"mean of {name}": mean, f"sd of {name}": sd}

    sizes, among = totals(1.0), {}
    with np.errstate(all="ignore"):
        shares = list(zip(labels, sizes / sizes.sum(0), strict=True))[len(labels) <= 2 :]
        for k, name in enumerate(spec.channels):
            among |= spread(name, np.nan_to_num(rows.reports[k]))  # pyright: ignore
        if levels := prepared.outcome_levels:
            each = list(enumerate(levels))[len(levels) == 2 :]
            among |= {
                f"share of {spec.outcome}={own}": totals(outcome == k) / sizes for k, own in each
            }
        elif outcome is not None:
            among |= spread(spec.outcome, outcome)
        if spec.support == "count":
            among[f"share of {spec.outcome}=0"] = totals(outcome == 0) / sizes
    found = {f"share answering {label}": share for label, share in shares}
    for name, values in among.items():
        found |= {f"{name} | {label}": own for label, own in zip(labels, values, strict=True)}
    return found
