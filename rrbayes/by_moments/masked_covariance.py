"""Covariances, correlations and joint synthetic samples of several columns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rrbayes import student
from rrbayes.by_moments.correlations import correlation_table
from rrbayes.by_moments.noise_moments import (
    Moments,
    NoiseMoments,
    noise_moments,
    noise_sample_errors,
)
from rrbayes.data.frames import as_frame
from rrbayes.density.cells import generator
from rrbayes.density.unmasking import unmask
from rrbayes.errors import FitError, InputError, check_integer
from rrbayes.noise import Noise
from rrbayes.noise.affine import Affine
from rrbayes.noise.masked_inputs import (
    coded_columns,
    column_laws,
    numbers,
    refuse_codes,
    require_columns,
)
from rrbayes.student import Student

_HERMITE_TERMS = 40
_LEAST_ROWS = 20


def covariance(
    data: Any,
    noise: Mapping[Any, Any],
    columns: Sequence[Hashable] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Unbiased variances and covariances of the true values, one row for each pair of columns.

    Parameters
    ----------
    data
        The released table. Rows that are blank in any of the columns are dropped.
    noise
        The law, or a sample, for each masked column. Each column must have had its own draws.
    columns
        The columns to use, masked or not; by default the masked ones that hold amounts.
    """
    table = _Columns.read(as_frame(data), noise, columns)
    pairs = list(combinations_with_replacement(range(len(table.names)), 2))
    index, estimate, se, law = table.estimates(pairs, standardise=False)
    return law.table(index, estimate, se, level)


def correlation(
    data: Any,
    noise: Mapping[Any, Any],
    columns: Sequence[Hashable] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Correlations of the true values, one row for each pair. Arguments are as in `covariance`.

    Correcting for noise can carry an estimate past ±1. It is not clipped, and gives a warning.
    """
    table = _Columns.read(as_frame(data), noise, columns)
    if len(table.names) < 2:
        raise InputError("A correlation needs two columns. Name unmasked ones in columns=.")
    pairs = list(combinations(range(len(table.names)), 2))
    return correlation_table(*table.estimates(pairs, standardise=True), level)


def synthesize(
    data: Any,
    noise: Mapping[Any, Any],
    columns: Sequence[Hashable] | None = None,
    *,
    n: int | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Synthetic rows with the unmasked distributions and correlations. See `covariance`.

    The columns are joined by a normal copula, whose correlation matrix is chosen to reproduce
    the estimated correlations and then made valid. Other kinds of dependence are not kept.

    Parameters
    ----------
    n
        The number of rows, by default as many as in `data`.
    """
    data = as_frame(data)
    table = _Columns.read(data, noise, columns)
    n = len(data) if n is None else n
    check_integer("n", n)
    margins = [
        unmask(pd.Series(values, name=name), table.laws[name]).quantile
        if name in table.laws
        else partial(_order_statistics, np.sort(values))
        for name, values in zip(table.names, table.values.T, strict=True)
    ]
    target = table.matrix(noise_moments(table.laws), standardise=True)
    values, vectors = np.linalg.eigh(_copula_correlations(margins, target))
    root = vectors * np.sqrt(np.maximum(values, 0))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    levels = special.ndtr(root @ generator(seed).standard_normal((len(root), n)))
    return pd.DataFrame({k: f(q) for k, f, q in zip(table.names, margins, levels, strict=True)})


def _order_statistics(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return ordered[np.maximum(np.ceil(levels * len(ordered)).astype(int) - 1, 0)]


def _copula_correlations(margins: list[Any], target: np.ndarray) -> np.ndarray:
    """By Mehler's formula, each correlation is a power series in that of the normal scores."""
    scores = np.linspace(-6, 6, 4001)
    weights = np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()
    degrees = np.arange(1, _HERMITE_TERMS + 1)
    hermite = special.eval_hermitenorm(degrees[:, None], scores)
    values = np.array([margin(special.ndtr(scores)) for margin in margins])
    series = values @ (hermite * weights).T / np.sqrt(special.factorial(degrees))
    series /= np.linalg.norm(series, axis=1, keepdims=True)
    grid, latent = np.linspace(-1, 1, 401), np.eye(len(target))
    for j, k in combinations(range(len(target)), 2):
        reached = np.maximum.accumulate(grid[:, None] ** degrees @ (series[j] * series[k]))
        latent[j, k] = latent[k, j] = np.interp(target[j, k], reached, grid)
    return latent


@dataclass(frozen=True, eq=False)
class _Columns:
    names: list[Hashable]
    values: np.ndarray
    laws: dict[Hashable, Noise]

    @classmethod
    def read(cls, data: pd.DataFrame, noise: Any, columns: Sequence[Hashable] | None) -> "_Columns":
        laws = column_laws(data, noise)
        if columns is None:
            columns = [name for name in laws if name not in coded_columns(noise)] or list(laws)
        names: list[Hashable] = [columns] if isinstance(columns, str) else list(columns)
        require_columns(data, names, "columns")
        refuse_codes(names, noise)
        if not names or len(set(names)) < len(names):
            raise InputError(f"columns={columns!r} must name each column once.")
        values = np.column_stack([numbers(data[n], repr(n), allow_missing=True) for n in names])
        values = values[~np.isnan(values).any(1)]
        if len(values) < _LEAST_ROWS:
            raise InputError(
                f"The data have {len(values)} complete rows; this needs {_LEAST_ROWS} or more."
            )
        return cls(names, values, {name: laws[name] for name in names if name in laws})

    def matrix(self, moments: Moments, standardise: bool) -> np.ndarray:
        centred, excess = self._corrected(moments)
        matrix = centred.T @ centred / (len(centred) - 1) - np.diag(excess.mean(axis=0))
        if not standardise:
            return matrix
        variances = np.diag(matrix)
        if variances.min() <= 0:
            raise FitError(
                f"Column {self.names[variances.argmin()]!r} varies no more than its noise "
                "explains, so it has no correlations. Check its noise law, or leave it out."
            )
        return matrix / np.sqrt(np.outer(variances, variances))

    def estimates(
        self, pairs: list[tuple[int, int]], standardise: bool
    ) -> tuple[pd.MultiIndex, np.ndarray, np.ndarray, Student]:
        moments, n = noise_moments(self.laws), len(self.values)
        matrix = self.matrix(moments, standardise)
        centred, excess = self._corrected(moments)
        squares = centred**2 - excess
        sds = np.sqrt(np.diag(self.matrix(moments, False))) if standardise else None

        def influence(j: int, k: int) -> np.ndarray:
            product = squares[:, j] if j == k else centred[:, j] * centred[:, k]
            if sds is None:
                return product
            scaled = squares[:, j] / sds[j] ** 2 + squares[:, k] / sds[k] ** 2
            return product / (sds[j] * sds[k]) - matrix[j, k] * scaled / 2

        where = tuple(np.transpose(pairs))
        shifts = noise_sample_errors(lambda m: self.matrix(m, standardise)[where], self.laws)
        variances, dfs = np.zeros((2, len(pairs)))
        for place, pair in enumerate(pairs):
            pulls = influence(*pair)
            variances[place] = pulls.var(ddof=1) / n
            dfs[place] = student.for_rows((pulls - pulls.mean()) ** 2, n - 1).df
        se = np.sqrt(variances + sum(shift**2 for shift in shifts))
        index = pd.MultiIndex.from_tuples([(self.names[j], self.names[k]) for j, k in pairs])
        return index, matrix[where], se, Student(dfs)

    def _corrected(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Centred unbiased values, and what the noise adds to their squares."""
        each = [moments.get(name, NoiseMoments()) for name in self.names]
        mean, square = np.array([(own.mean, own.square) for own in each]).T
        masking = Affine(a=mean, b=0, aa=square, ab=0, bb=0)
        unbiased = masking.unbiased(self.values)
        return unbiased - unbiased.mean(axis=0), masking.device_variance(self.values)
