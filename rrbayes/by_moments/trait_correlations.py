"""Correlations of hidden traits with each other and with ordinary variables, by moments."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rrbayes import student
from rrbayes.assembly.respondents import answers_by_column, read_respondents
from rrbayes.by_moments.correlations import correlation_table
from rrbayes.by_moments.states import check_invertible
from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import check_design
from rrbayes.channels.design import Design
from rrbayes.data import columns
from rrbayes.data.survey import read_weights
from rrbayes.errors import InputError, listing


def correlation(
    data: Any,
    designs: Mapping[str, Design],
    variables: str | Sequence[str] = (),
    *,
    counts: str | None = None,
    answers: AnswerMap | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Pearson's correlation between the true values of every pair of columns.

    Parameters
    ----------
    data
        A table. Rows that are blank in any named column are dropped.
    designs
        Each randomized column's design. Their devices must be independent of each other.
    variables
        Directly observed numeric columns.
    counts, answers
        As in `rb.moments`.

    Returns
    -------
    One row for each pair; ``table["estimate"].unstack()`` is the matrix. An estimate is not
    clipped to [-1, 1], and is NaN if a trait's estimated variance is not above 0.
    """
    variables = [variables] if isinstance(variables, str) else list(variables)
    names = [*designs, *variables]
    if not isinstance(designs, Mapping) or len(set(names)) < max(len(names), 2):
        raise InputError("Name two or more different columns, in the dict designs= or variables=.")
    frame = columns.as_frame(data).reset_index(drop=True)
    meanings = answers_by_column(answers, list(designs))
    # Each column's unbiased stand-ins for the true value and for its square.
    powers = {name: columns.numbers(columns.column(frame, name)) for name in variables}
    powers = {name: (x - np.nanmean(x)) ** np.array([[1], [2]]) for name, x in powers.items()}
    for name, design in designs.items():
        if not all(isinstance(state, Real) for state in check_design(design).states):
            raise InputError(
                f"A correlation needs numbers, but {name!r} has states {listing(design.states)}."
            )
        people = read_respondents(frame, [name], design, meanings.get(name), {}, counts)
        check_invertible(people, design)
        assert people.unbiased is not None
        powers[name] = np.full((2, len(frame)), np.nan)
        scores = np.array(design.states, float) ** np.array([[1], [2]])
        powers[name][:, people.kept] = scores @ people.unbiased[:, people.setting, people.answer]
    weight = read_weights(frame, counts, None)
    kept = ~np.isnan(sum(powers.values(), np.zeros((2, 1)))).any(0)
    if weight[kept].sum() < 3:
        raise InputError(f"Fewer than three respondents have all of {listing(names)}.")

    pairs = list(itertools.combinations(names, 2))
    found = [_pearson(powers[a][:, kept], powers[b][:, kept], weight[kept]) for a, b in pairs]
    estimate, influence = map(np.array, zip(*found, strict=True))
    counted, n = weight[kept], weight[kept].sum()
    se = np.sqrt(influence**2 @ counted / (n * (n - 1)))
    law = student.for_rows(influence**2, n - 1, counted)
    return correlation_table(pd.MultiIndex.from_tuples(pairs), estimate, se, law, level)


def _pearson(one: np.ndarray, other: np.ndarray, weight: np.ndarray) -> tuple[float, np.ndarray]:
    """The correlation, and each row's influence on it."""
    n = weight.sum()
    means = [own[0] @ weight / n for own in (one, other)]
    squares = [own[1] - 2 * m * own[0] + m**2 for own, m in zip((one, other), means, strict=True)]
    variances = [square @ weight / n for square in squares]
    if min(variances) <= 0:
        return np.nan, np.full(len(weight), np.nan)
    products = (one[0] - means[0]) * (other[0] - means[1]) / np.sqrt(np.prod(variances))
    r = products @ weight / n
    return r, products - r * (squares[0] / variances[0] + squares[1] / variances[1]) / 2
