"""Rows padded to a few shapes, so that new data reuse a compiled program."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import jax
import numpy as np

from rrbayes.likelihood.joint import Problem

_LEAST_CAPACITY = 256


def capacity_for(rows: int) -> int:
    """A padded number of rows: a power of two, or from 2,048 on also half as much again.

    It depends on `rows` alone, since the order of a sum, and so a seeded result, follows from it.
    """
    power = max(2 ** math.ceil(math.log2(rows)), _LEAST_CAPACITY)
    between = 3 * power // 4
    return between if power > 2048 and rows <= between else power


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
