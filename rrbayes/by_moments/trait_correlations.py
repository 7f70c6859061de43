"""Correlations of hidden traits with each other and with ordinary variables, by moments."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.respondents import answers_by_column, read_respondents
from rrbayes.by_moments.correlations import correlation_of, correlation_table, measured
from rrbayes.by_moments.hidden_states import check_invertible
from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import check_design
from rrbayes.channels.design import Design
from rrbayes.data import columns
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Influence, Units
from rrbayes.errors import InputError, listing


def correlation(
    data: Any,
    designs: Mapping[str, Design],
    variables: str | Sequence[str] = (),
    *,
    counts: str | None = None,
    survey: Survey | None = None,
    answers: AnswerMap | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Pearson's correlation between the true values of every pair of columns.

    Parameters
    ----------
    data
        A table. Each pair uses the rows that have both of its values.
    designs
        Each randomized column's design. Their devices must be independent of each other.
    variables
        Directly observed numeric columns.
    counts, survey, answers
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
        people = read_respondents(frame, [name], design, meanings.get(name), {}, counts, survey)
        check_invertible(people, design)
        assert people.unbiased is not None
        powers[name] = np.full((2, len(frame)), np.nan)
        scores = np.array(design.states, float) ** np.array([[1], [2]])
        powers[name][:, people.units.kept] = (
            scores @ people.unbiased[:, people.setting, people.answer]
        )
    pairs, found = list(itertools.combinations(names, 2)), []
    for pair in pairs:
        units = read_units(
            frame, {name: np.isnan(powers[name][0]) for name in pair}, counts, survey
        )
        if units.n < 3:
            raise InputError(f"Fewer than three respondents have both of {listing(pair)}.")
        one, other = (powers[name][:, units.kept] for name in pair)
        found.append(measured(units, _pearson(one, other, units)))
    return correlation_table(pairs, found, level)


def _pearson(one: np.ndarray, other: np.ndarray, units: Units) -> Influence:
    share = units.weights / units.n
    means = [own[0] @ share for own in (one, other)]
    squares = [own[1] - 2 * m * own[0] + m**2 for own, m in zip((one, other), means, strict=True)]
    return correlation_of((one[0] - means[0]) * (other[0] - means[1]), squares, units)
