"""Model matrices made orthonormal for fitting, and the map back to coefficients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rrbayes.data.columns import Column
from rrbayes.data.encoding import Encoding
from rrbayes.errors import FitError, InputError, listing
from rrbayes.likelihood.chunks import aligned_zeros

_BLOCK = 16_384


@dataclass(frozen=True)
class Basis:
    """An encoding's columns, centred and rotated to be orthogonal with root mean square `unit`."""

    encoding: Encoding
    centre: np.ndarray
    spread: np.ndarray
    rotation: np.ndarray
    reach: np.ndarray
    projector: np.ndarray
    unit: float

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
        return cls(encoding, centre, spread, unit * rotation, reach / unit, projector, unit), matrix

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
        return transform / self.unit

    def with_intercept(self) -> tuple[int, np.ndarray] | None:
        """`to_standardised` with an intercept in place of one column, if the columns add up to one.

        The first value is that column.
        """
        means = self.projector.mean(0)
        if means @ means < 1 - 1e-9:
            return None
        constant = self.to_coefficients @ means
        column = int(np.argmax(np.abs(constant) * self.spread > 1e-6))
        slopes = self.to_coefficients - np.outer(
            constant / constant[column], self.to_coefficients[column]
        )
        variances = self.spread**2 - np.linalg.solve(self.rotation, means) ** 2
        transform = np.sqrt(np.maximum(variances, 0))[:, None] * slopes
        transform[column] = means
        return column, transform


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
