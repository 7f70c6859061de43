"""Rows padded to a few sizes, so that new data reuse a compiled program, and taken in chunks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from rrbayes.likelihood.problem import Problem, Rows
from rrbayes.numerics.arrays import sum_of

T = TypeVar("T")

LEAST_CAPACITY = 256


def capacity_for(rows: int) -> int:
    """A padded number of rows: a power of two, or from 2,048 on also half as much again.

    It depends on `rows` alone, since the order of a sum, and so a seeded result, follows from it.
    """
    power = max(2 ** math.ceil(math.log2(rows)), LEAST_CAPACITY)
    between = 3 * power // 4
    return between if power > 2048 and rows <= between else power


def padded(values: np.ndarray, capacity: int, fill: Any = 0) -> np.ndarray:
    """`values` lengthened on their last axis."""
    result = aligned_zeros((*values.shape[:-1], capacity), values.dtype)
    result[..., : values.shape[-1]] = values
    if np.any(fill):
        result[..., values.shape[-1] :] = fill
    return result


def padded_rows(rows: Rows, matrices: tuple[np.ndarray, ...], capacity: int) -> Rows:
    """With copies of the first row that weigh nothing, and with these padded `matrices`."""
    rest = rows._replace(matrices=(), weight=None)
    rest = jax.tree.map(lambda values: padded(values, capacity, values[..., :1]), rest)
    return rest._replace(matrices=matrices, weight=padded(rows.weight, capacity))


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype | type = float) -> np.ndarray:
    """Zeros on a 64-byte boundary, which JAX can use without making a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def in_pieces(problem: Problem, rows: int) -> Iterator[Problem]:
    """The problem's used rows, at most `rows` at a time, in pieces of one shape."""
    capacity, used = len(problem.rows.weight), int(problem.used)
    rows = min(rows, capacity)
    for start in range(0, used, rows):
        places = slice(start, start + rows) if start + rows <= capacity else None
        places = places or np.minimum(np.arange(start, start + rows), used - 1)
        piece = jax.tree.map(itemgetter((..., places)), problem.rows)
        yield replace(problem, rows=piece, used=np.int32(min(rows, used - start)))


def _chunk_rows(problem: Problem) -> int:
    """A power of two, smaller where each row's second derivatives take much memory."""
    shapes = [matrix.shape[-3:-1] for matrix in problem.rows.matrices]
    pairs = zip(problem.structure.columns, shapes, strict=True)
    predictors = sum(columns * variants for columns, (variants, _) in pairs)
    per_row = predictors**2 * max(len(problem.log_device), *(terms for _, terms in shapes))
    rows, cells = (2**10, 2**22) if jax.default_backend() == "cpu" else (2**18, 2**28)
    if problem.ranks is not None and jax.default_backend() == "cpu":
        rows = 512  # most of a shared shape's rows may be padding
    return min(rows, 2 ** max(int(math.log2(cells / per_row)), 3))


def sum_over_chunks(function: Callable[[Problem], T], problem: Problem) -> T:
    """Add up `function` over cache-sized chunks of rows, skipping those that are all padding."""
    capacity = problem.rows.weight.shape[-1]
    most = _chunk_rows(problem)
    size = math.gcd(capacity, most)
    if size == capacity or size < min(most, 512):
        return function(problem)

    def on_chunk(index: Array) -> T:
        def cut(array: Array) -> Array:
            length = min(size, array.shape[-1])
            return jax.lax.dynamic_slice_in_dim(array, index * size, length, -1)

        return function(replace(problem, rows=jax.tree.map(cut, problem.rows)))

    return sum_of(on_chunk, (problem.used + size - 1) // size)
