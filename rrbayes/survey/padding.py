"""Rows padded to a few shapes, so that new data reuse a compiled program."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import jax
import numpy as np

from rrbayes.core.likelihood import Problem

_capacities: set[int] = set()


def capacity_for(rows: int) -> int:
    """A padded number of rows, reusing an earlier one where it can, so that nothing recompiles."""
    fitting = [size for size in tuple(_capacities) if rows <= size <= max(2 * rows, 256)]
    step = 2 ** max(math.floor(math.log2(rows)) - 1, 6)
    size = min(fitting, default=math.ceil(1.25 * rows / step) * step)
    size = math.ceil(size / 1024) * 1024 if size > 1024 else size
    _capacities.add(size)
    return size


def padded(values: np.ndarray, capacity: int, fill: float = 0) -> np.ndarray:
    result = aligned_zeros((capacity,), values.dtype)
    result[: len(values)] = values
    if fill:
        result[len(values) :] = fill
    return result


def in_pieces(problem: Problem, rows: int) -> Iterator[Problem]:
    """The problem's used rows, at most `rows` at a time, in pieces of one shape."""
    capacity, used = len(problem.rows.weight), int(problem.used)
    rows = min(rows, capacity)
    for start in range(0, used, rows):
        own = slice(start, start + rows) if start + rows <= capacity else None
        own = own or np.minimum(np.arange(start, start + rows), used - 1)
        piece = jax.tree.map(itemgetter((..., own)), problem.rows)
        yield replace(problem, rows=piece, used=np.int32(min(rows, used - start)))


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype | type = float) -> np.ndarray:
    """Zeros on a 64-byte boundary, which JAX can use without making a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
