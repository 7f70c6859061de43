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
from rrbayes.channels.composites import Joint, check_design
from rrbayes.channels.design import Design
from rrbayes.data import columns
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Influence, Units
from rrbayes.errors import InputError, listing

_POWERS = np.array([[1], [2]])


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
        A table. A pair of traits uses whoever answered either, and any other pair the rows that
        have both values.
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

    def stand_ins(questions: Sequence[str], design: Design, scores: np.ndarray) -> np.ndarray:
        """Each row's unbiased estimate of the `scores` of its true state, or NaN."""
        given = {name: meanings[name] for name in questions if meanings.get(name) is not None}
        people = read_respondents(frame, questions, design, given or None, {}, counts, survey)
        check_invertible(people, design)
        found = np.full((len(scores), len(frame)), np.nan)
        found[:, people.units.kept] = scores @ people.unbiased[:, people.setting, people.answer]  # pyright: ignore
        return found

    # Each column's unbiased stand-ins for the true value and for its square.
    powers = {name: columns.numbers(columns.column(frame, name)) for name in variables}
    powers = {name: (x - np.nanmean(x)) ** _POWERS for name, x in powers.items()}
    for name, design in designs.items():
        if not all(isinstance(state, Real) for state in check_design(design).states):
            raise InputError(
                f"A correlation needs numbers, but {name!r} has states {listing(design.states)}."
            )
        powers[name] = stand_ins([name], design, np.array(design.states, float) ** _POWERS)

    pairs, found = list(itertools.combinations(names, 2)), []
    for pair in pairs:
        one, other = (powers[name] for name in pair)
        values = [*one, *other, one[0] * other[0]]
        if designs.keys() >= {*pair} and (np.isnan(one[0]) != np.isnan(other[0])).any():
            joint = Joint([designs[name] for name in pair])
            a, b = np.array(list(joint.meanings.values()), float).T
            values = stand_ins(pair, joint, np.array([a, a**2, b, b**2, a * b]))
        units = read_units(frame, {" or ".join(pair): np.isnan(values[-1])}, counts, survey)
        if units.n < 3:
            raise InputError(f"Fewer than three respondents have both of {listing(pair)}.")
        found.append(measured(units, _pearson([own[units.kept] for own in values], units)))
    return correlation_table(pairs, found, level)


def _pearson(values: list[np.ndarray], units: Units) -> Influence:
    a, a_square, b, b_square, product = values
    mean_a, mean_b = a @ units.weights / units.n, b @ units.weights / units.n
    squares = [a_square - 2 * mean_a * a + mean_a**2, b_square - 2 * mean_b * b + mean_b**2]
    return correlation_of(product - mean_a * b - mean_b * a + mean_a * mean_b, squares, units)
