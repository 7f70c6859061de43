"""Model matrices: built from a formula, made orthonormal for fitting, and mapped back."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError

from rrbayes.core.likelihood import Problem
from rrbayes.errors import FitError, InputError, listing
from rrbayes.survey.columns import Column, in_use
from rrbayes.survey.formulas import Terms, term_variables

MAX_TERMS = 500
_BLOCK = 16_384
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


@dataclass(frozen=True)
class Encoding:
    """How a formula turns variables into columns, fixed by the data that it was fitted to."""

    terms: Terms
    variants: Mapping[str, Column]  # the values that hidden traits take in each variant
    levels: Mapping[str, pd.Index]
    text: frozenset[str]  # the variables that came as categories, whatever their labels
    spec: ModelSpec | None
    names: list[str]
    owners: list[str]  # each column's term

    @classmethod
    def learn(
        cls, terms: Terms, variants: Mapping[str, Column], data: Mapping[str, Column], rows: int
    ) -> tuple["Encoding", list[np.ndarray]]:
        """The encoding, and its columns on `data`, each [variants or 1, rows or 1]."""
        read = {name: data[name] for name in terms.variables if name not in variants}
        levels = {}
        for name, values in read.items():
            if isinstance(values, pd.Categorical):
                read[name] = values = in_use(values)
                levels[name] = values.categories
            elif name in terms.declared_categories:
                levels[name] = pd.Index(pd.unique(values))
        _check_width(terms, levels)
        text = frozenset(name for name in read if isinstance(read[name], pd.Categorical))
        return cls(terms, variants, levels, text, None, [], [])._encode(read, rows)

    def columns(self, data: Mapping[str, Column], rows: int) -> list[np.ndarray]:
        """The same columns on other data."""
        read = {name: data[name] for name in self.terms.variables if name not in self.variants}
        for name, values in read.items():
            text = isinstance(values, pd.Categorical)
            if name not in self.levels:
                if text:
                    raise InputError(f"Column {name!r} was numeric in the fit. Give it as numbers.")
                continue
            if isinstance(values, pd.Categorical):
                codes = self.levels[name].get_indexer(values.categories)[values.codes]
            else:
                codes = self.levels[name].get_indexer(values)
            if (codes < 0).any():
                raise InputError(
                    f"Column {name!r} holds {listing(pd.unique(np.asarray(values)[codes < 0]))}, "
                    f"which the fit did not see. Its levels are {listing(self.levels[name])}."
                )
            as_fitted = pd.Categorical.from_codes(codes, self.levels[name])
            read[name] = self.levels[name].to_numpy()[codes] if name not in self.text else as_fitted
        return self._encode(read, rows)[1]

    def _encode(self, read: Mapping[str, Column], rows: int) -> tuple["Encoding", list[np.ndarray]]:
        # A bare numeric variable is its own column, which spares formulaic's copies of it.
        bare = {
            name: values[None] for name, values in read.items() if isinstance(values, np.ndarray)
        }
        bare |= {
            n: values[:, None]
            for n, values in self.variants.items()
            if isinstance(values, np.ndarray)
        }
        built = {
            term: {name: bare[name]} for term, name in self.terms.alone.items() if name in bare
        }
        rest: Any = [term for term in self.terms.terms if term not in built]
        spec: Any = self.spec
        if any(term.degree for term in rest):
            spec = spec or ModelSpec.from_spec(rest, output="numpy", na_action="ignore")
            needed = {name for term in rest for name in term_variables(term)}
            values, spec = self._evaluate(spec, {n: read.get(n) for n in needed}, rows)
            for term, indices in spec.term_indices.items():
                built[term] = {
                    spec.column_names[j]: values[:, j].reshape(-1, rows) for j in indices
                }
        elif rest:
            built[rest[0]] = {"Intercept": np.ones((1, 1))}
        found = [(str(t), *each) for t in self.terms.terms for each in built[t].items()]
        if lost := [str(term) for term in self.terms.terms if not built[term]]:
            raise FitError(f"The term {lost[0]!r} has only one level in these data. Remove it.")
        owners, names, columns = map(list, zip(*found, strict=True))
        return replace(self, spec=spec, names=names, owners=owners), columns

    def _evaluate(
        self, spec: ModelSpec, read: Mapping[str, Column | None], rows: int
    ) -> tuple[np.ndarray, ModelSpec]:
        """Run formulaic on one copy of the rows for each variant, so that all share its coding."""
        copies = self.variant_count if any(name in self.variants for name in read) else 1
        frame = {}
        for name, values in read.items():
            if values is None:
                values = self.variants[name].repeat(rows)
            elif copies > 1:
                values = values[np.tile(np.arange(rows), copies)]
            whole = name in self.terms.declared_categories and isinstance(values, np.ndarray)
            frame[name] = (
                values.astype(np.int64) if whole and not (np.asarray(values) % 1).any() else values
            )
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                matrix = spec.get_model_matrix(
                    pd.DataFrame(frame, index=range(rows * copies)), context={}
                )
            values = np.asarray(matrix, float)
        except (FormulaicError, DataMismatchWarning, TypeError, ValueError) as error:
            raise InputError(f"The formula '~ {self.terms.text}' fails: {error}") from None
        spec = matrix.model_spec  # pyright: ignore[reportAssignmentType]
        if not (finite := np.isfinite(values)).all():
            row, j = map(int, np.argwhere(~finite)[0])
            at = ", ".join(f"{name} = {listing([frame[name][row]])}" for name in sorted(frame))
            raise InputError(
                f"The term {spec.column_names[j]!r} is {values[row, j]} where {at}. Change the "
                "term or remove those rows."
            )
        return values, spec

    @property
    def variant_count(self) -> int:
        return max(map(len, self.variants.values()), default=1)


def _check_width(terms: Terms, levels: Mapping[str, pd.Index]) -> None:
    for term in terms.terms:
        names = [name for name in term_variables(term) if name in levels]
        if (width := math.prod(len(levels[name]) for name in names)) > MAX_TERMS:
            raise InputError(
                f"The term {str(term)!r} has {width:,} levels, and the limit is {MAX_TERMS}. If "
                "it is an id or free text, remove it; otherwise merge rare levels."
            )


@dataclass(frozen=True)
class Basis:
    """An encoding's columns, centred and rotated to be orthogonal with root mean square `unit`."""

    encoding: Encoding
    centre: np.ndarray
    spread: np.ndarray
    rotation: np.ndarray
    reach: np.ndarray
    projector: np.ndarray

    @classmethod
    def learn(
        cls,
        encoding: Encoding,
        columns: list[np.ndarray],
        weight: np.ndarray,
        capacity: int,
        unit: float = 1.0,
    ) -> tuple["Basis", np.ndarray]:
        """The basis and its matrix, [variants, terms, capacity]."""
        rows, count = len(weight), len(columns)
        if count > MAX_TERMS:
            raise InputError(
                f"'~ {encoding.terms.text}' has {count:,} columns; the limit is {MAX_TERMS}."
            )
        share, even = weight / weight.sum(), bool((weight == weight[0]).all())
        centre = np.zeros(count)
        if encoding.terms.has_intercept:
            centre[1:] = [(c @ share if c.shape[1] > 1 else c).mean() for c in columns[1:]]
        matrix = aligned_zeros((encoding.variant_count, count, capacity))
        gram, means = np.zeros((count, count)), np.zeros(matrix.shape[:2])
        for block, where in _fill(matrix, columns, centre, rows):
            weighted = block if even else block * share[where]
            gram += (weighted @ block.mT).mean(0) / (rows if even else 1)
            means += block @ share[where]
        spread = np.sqrt(np.diag(gram))
        rotation = _whitening(gram, spread, centre, encoding.names)
        reach = np.zeros(count)
        for where in _blocks(rows):
            matrix[..., where] = block = (unit * rotation) @ matrix[..., where]
            reach = np.maximum(reach, np.maximum(block.max((0, 2)), -block.min((0, 2))))
        projector = means @ rotation.T / unit
        return cls(encoding, centre, spread, unit * rotation, reach / unit, projector), matrix

    def matrix(self, data: Mapping[str, Column], rows: int, capacity: int) -> np.ndarray:
        matrix = aligned_zeros((self.encoding.variant_count, len(self.centre), capacity))
        for block, _ in _fill(matrix, self.encoding.columns(data, rows), self.centre, rows):
            block[:] = self.rotation @ block
        return matrix

    @cached_property
    def to_coefficients(self) -> np.ndarray:
        """The linear map from fitted parameters to the user's coefficients."""
        transform = self.rotation.T.copy()
        transform[0] -= self.centre @ self.rotation.T
        return transform

    @property
    def to_standardised(self) -> np.ndarray:
        """The map to coefficients of centred, unit-variance columns, in the outcome's units."""
        transform = self.spread[:, None] * self.rotation.T
        return transform / transform[0, 0]


def _blocks(rows: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, rows)) for start in range(0, rows, _BLOCK)]


def _fill(
    matrix: np.ndarray, columns: list[np.ndarray], centre: np.ndarray, rows: int
) -> Iterator[tuple[np.ndarray, slice]]:
    """Write centred columns a cache-sized block at a time, yielding each block while it is warm."""
    for where in _blocks(rows):
        for j, values in enumerate(columns):
            own = values[:, where] if values.shape[1] > 1 else values
            np.subtract(own, centre[j], out=matrix[:, j, where])
        yield matrix[..., where], where


def _whitening(
    gram: np.ndarray, spread: np.ndarray, centre: np.ndarray, names: list[str]
) -> np.ndarray:
    if not np.isfinite(gram).all():
        name = names[int(np.argmax(~np.isfinite(spread)))]
        raise InputError(f"The term {name!r} is too large to square. Rescale it.")
    if (constant := spread <= 1e-13 * np.abs(centre)).any():
        name = names[int(np.argmax(constant))]
        raise FitError(f"The term {name!r} is constant in these data. Remove it.")
    correlation = gram / np.outer(spread, spread)
    factor = np.linalg.cholesky(correlation + 1e-14 * len(gram) * np.eye(len(gram)))
    if (repeated := np.diag(factor) ** 2 < 1e-11 * max(1, len(gram) / 10)).any():
        j = int(np.argmax(repeated))
        loadings = np.linalg.solve(correlation[:j, :j], correlation[:j, j])
        others = [name for name, size in zip(names, loadings, strict=False) if abs(size) > 1e-4]
        raise FitError(
            f"The term {names[j]!r} is a linear combination of {listing(others)} in these data, so "
            "their effects cannot be told apart. Remove one, or centre a variable before "
            "raising it to a power."
        )
    return np.tril(np.linalg.inv(factor)) / spread
