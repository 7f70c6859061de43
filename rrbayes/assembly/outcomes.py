"""Reading the outcome, and checking it against its family."""

from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.respondents import Respondents
from rrbayes.assembly.specification import Specification
from rrbayes.channels.answers import YES_NO
from rrbayes.channels.design import MAX_STATES
from rrbayes.data import columns
from rrbayes.data.columns import Column
from rrbayes.errors import FitError, InputError
from rrbayes.likelihood.families import CategoryFamily, Family


def read_outcome(series: pd.Series, family: Family | CategoryFamily) -> Column:
    if family.support == "categories":
        return columns.categories(series)
    if family.support == "binary":
        found = columns.categories(series)
        values = np.array([*map(YES_NO.position, found.categories), np.nan], float)[found.codes]
        bad, need = np.isnan(values) & (found.codes >= 0), "0/1, booleans or yes/no"
    else:
        values = columns.numbers(series)
        bad, need = {
            "real": (np.zeros(1, bool), "numbers"),
            "positive": (values <= 0, "values above 0"),
            "count": ((values < 0) | (values % 1 > 0), "whole numbers, 0 or more"),
        }[family.support]
    if bad.any():
        columns.refuse_cell(
            series, bad, f"but family={family.name!r} needs {need}. Recode it or change family."
        )
    return values


def outcome_codes(
    spec: Specification, respondents: Respondents
) -> tuple[np.ndarray | None, list[Any]]:
    if spec.outcome is None:
        return None, []
    values, levels = respondents.variables[spec.outcome], []
    if isinstance(values, pd.Categorical):
        values = columns.in_use(values)
        values, levels = values.codes.astype(float), list(values.categories)
    elif spec.support == "binary":
        levels = [0, 1]
    if len(levels) > MAX_STATES:
        raise InputError(
            f"Column {spec.outcome!r} has {len(levels):,} categories, and the limit is "
            f"{MAX_STATES}. Merge some, or use a numeric family."
        )
    if values.min() == values.max():
        raise FitError(
            f"The outcome {spec.outcome!r} is the same for everyone. Leave outcome= out."
        )
    return values, levels
