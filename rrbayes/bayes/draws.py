"""Working with draws: mapping a function over them in bounded memory, and their table."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.errors import check_level
from rrbayes.tables import estimate_table

_CELLS = 2**20


@jax.jit
def _each(function: Partial, arguments: tuple[Array, ...]) -> Any:
    return jax.lax.map(lambda own: function(*own), arguments)


def in_batches(
    function: Partial,
    points: np.ndarray,
    width: int = 1,
    noise: Callable[[int], np.ndarray] | None = None,
) -> Iterator[Any]:
    """`function` of each of `points` [draws, size], a batch of draws at a time.

    `width` is about how many numbers one draw's result holds. `noise(count)` gives a second
    argument for each of `count` draws.
    """
    function, size = jax.device_put(function), int(np.clip(_CELLS // width, 1, 250))
    for start in range(0, len(points), size):
        own = points[start : start + size]
        full = np.resize(own, (size, points.shape[1]))
        found = _each(function, (full,) if noise is None else (full, noise(size)))
        yield jax.tree.map(itemgetter(slice(len(own))), jax.device_get(found))


def map_draws(
    function: Partial,
    points: np.ndarray,
    width: int = 1,
    noise: Callable[[int], np.ndarray] | None = None,
) -> Any:
    """All of `in_batches`, joined."""
    batches = in_batches(function, points, width, noise)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def describe(draws: np.ndarray, level: float) -> np.ndarray:
    """The mean, standard deviation and equal-tailed limits of `draws` [draws, ...], stacked."""
    check_level(level)
    with np.errstate(invalid="ignore", over="ignore"):
        limits = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        return np.array([draws.mean(0), draws.std(0, ddof=1), *limits])


def posterior_table(draws: pd.DataFrame, level: float, ratios: Any = False) -> pd.DataFrame:
    """One row for each column of `draws`.

    A few draws would rule the mean and sd of the columns marked as `ratios`, so those get their
    median, and its product with the sd of their log.
    """
    values = draws.to_numpy(float)
    table, ratios = describe(values, level), np.broadcast_to(ratios, values.shape[1])
    if ratios.any():
        median = np.median(values[:, ratios], axis=0)
        logs = np.log(values[:, ratios].clip(1e-300, 1e300))
        table[:2, ratios] = median, median * logs.std(0, ddof=1)
    return estimate_table(draws.columns.copy(), *table)
