"""Working with draws: mapping a function over them in bounded memory, and their table."""

from collections.abc import Callable, Iterator
from contextlib import closing
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from rrbayes.errors import check_level
from rrbayes.numerics.arrays import concatenated
from rrbayes.running.interruption import Pace
from rrbayes.running.programs import compiled
from rrbayes.running.progress import Job
from rrbayes.tables import estimate_table

_CELLS = 2**20
_FIRST_DRAWS = 8  # in the first call, before their cost is known


@compiled
def _each(function: Partial, arguments: tuple[Array, ...], first: Array, stop: Array) -> Any:
    """`function` at the draws from `first` to `stop`, in their places among zeros."""
    at = jax.jit(lambda place: function(*jax.tree.map(itemgetter(place), arguments)))  # traced once
    blank = jax.tree.map(
        lambda own: jax.numpy.zeros((len(arguments[0]), *own.shape), own.dtype),
        at.eval_shape(first),
    )

    def fill(place: Array, found: Any) -> Any:
        return jax.tree.map(lambda own, new: own.at[place].set(new), found, at(place))

    return jax.lax.fori_loop(first, stop, fill, blank)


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
    pace = Pace(_FIRST_DRAWS)
    with closing(Job("Computing", "draws", len(points))) as computed:
        for start in range(0, len(points), size):
            own, pieces = points[start : start + size], []
            full = np.resize(own, (size, points.shape[1]))
            arguments = (full,) if noise is None else (full, noise(size))
            for first, stop in pace.spans(len(own), computed):
                found = jax.device_get(_each(function, arguments, first, stop))
                pieces.append(jax.tree.map(itemgetter(slice(first, stop)), found))
            yield concatenated(pieces)


def map_draws(
    function: Partial,
    points: np.ndarray,
    width: int = 1,
    noise: Callable[[int], np.ndarray] | None = None,
) -> Any:
    """All of `in_batches`, joined."""
    return concatenated(in_batches(function, points, width, noise))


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
