"""A device's probability: a number, a column that holds one for each row, or an unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from rrbayes.errors import InputError


@dataclass(frozen=True, eq=False)
class Unknown:
    """The probability of a hidden event, to be estimated. See `unknown`."""

    formula: str = "1"
    name: str | None = None

    def __repr__(self) -> str:
        return "unknown()" if self.formula == "1" else f"unknown({self.formula!r})"


def unknown(formula: str = "1", *, name: str | None = None) -> Unknown:
    """A design probability to estimate, perhaps with covariates on the logit scale.

    It is the chance of one hidden event per respondent, such as having the unrelated trait. Pass
    the same object wherever that same event acts. Results call it `name`, by default the keyword
    that it was passed as.
    """
    if not isinstance(formula, str):
        raise InputError(f"unknown() takes a formula such as '~ age', not {formula!r}.")
    return Unknown(formula, name)


Probability = float | str | Unknown
# The columns of each distinct setting, and each unknown's value.
Values = Mapping[str | Unknown, Any]


def checked(keyword: str, value: Any) -> Probability:
    if isinstance(value, str | Unknown):
        return value
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return float(value)
    got = repr(value) if np.ndim(value) == 0 else f"<{type(value).__name__}>"
    raise InputError(
        f"{keyword}={got} is not a probability. Give a number from 0 to 1, the name of a column "
        "that holds one for each row, or rb.unknown()."
    )


def resolve(keyword: str, part: Probability, values: Values, settings: int) -> np.ndarray:
    """A probability's value in each setting."""
    found = np.broadcast_to(values[part] if isinstance(part, str | Unknown) else part, settings)
    if (bad := (found < 0) | (found > 1)).any():
        raise InputError(
            f"Column {part!r} holds {found[bad][0]:g}, but {keyword} must lie from 0 to 1. "
            "Give probabilities, not percentages or codes."
        )
    return found


def shown(part: Probability) -> str:
    return f"{part:.4g}" if isinstance(part, float) else repr(part)
