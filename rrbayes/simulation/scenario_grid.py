"""Reading the arguments that may each be one value or an axis of a study's grid."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from rrbayes.errors import InputError, check_integer

T = TypeVar("T")
Label = tuple[tuple[str, Any], ...]


def several(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim == 1
    )


def sizes(n: Any, least: int = 2) -> list[int]:
    values = list(n) if several(n) and len(n) else [n]
    for value in values:
        check_integer("n", value, least, most=10**9)
    return list(dict.fromkeys(map(int, values)))


def labelled(argument: str, value: T | Mapping[str, T], kind: type[T]) -> dict[Label, T]:
    """Each value by its column and label in the results; a lone value has none."""
    each: dict[Label, Any] = {(): value}
    if isinstance(value, Mapping) and value:
        each = {((argument, label),): own for label, own in value.items()}
    for own in each.values():
        if not isinstance(own, kind):
            raise InputError(
                f"{argument}= must be a {kind.__name__} or a dict of them by label, not "
                f"{type(own).__name__}."
            )
    return each


def truth_grid(truth: Any) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each point of the grid: the values that tell it from the others, and all of its values."""
    given = list(truth) if several(truth) else [truth]
    points = []
    for each in given or [None]:
        if not isinstance(each, Mapping) or not each:
            raise InputError(f"truth={truth!r} must be a dict such as {{'prevalence': 0.1}}.")
        axes = [list(v) if several(v) and len(v) else [v] for v in each.values()]
        points += [dict(zip(each, values, strict=True)) for values in itertools.product(*axes)]
    names = dict.fromkeys(name for point in points for name in point)
    varied = [name for name in names if any(p.get(name) != points[0].get(name) for p in points)]
    return [({name: point.get(name, np.nan) for name in varied}, point) for point in points]
