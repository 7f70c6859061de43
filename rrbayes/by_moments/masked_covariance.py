"""Covariances and correlations of masked columns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.by_moments.correlations import correlation_of, correlation_table, measured
from rrbayes.by_moments.noise_moments import (
    MomentsByColumn,
    NoiseMoments,
    noise_moments,
    noise_sample_errors,
)
from rrbayes.channels.masked_inputs import (
    coded_columns,
    column_laws,
    numbers,
    refuse_codes,
    require_columns,
)
from rrbayes.data.frames import as_frame
from rrbayes.data.survey import Survey, read_units
from rrbayes.data.units import Influence, Units
from rrbayes.errors import FitError, InputError
from rrbayes.noise import Noise
from rrbayes.noise.affine import Affine
from rrbayes.student import Student

_LEAST_ROWS = 20


def covariance(
    data: Any,
    noise: Mapping[Any, Any],
    columns: Sequence[Hashable] | None = None,
    level: float = 0.95,
    *,
    survey: Survey | None = None,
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
    survey
        The sampling design, for weighted estimates and design-based errors.
    """
    table = MaskedColumns.read(as_frame(data), noise, columns, survey)
    pairs = list(combinations_with_replacement(range(len(table.names)), 2))
    index, found = table.estimates(pairs, standardise=False)
    estimate, se, *law = np.transpose(found)
    return Student(*law).table(pd.MultiIndex.from_tuples(index), estimate, se, level)


def correlation(
    data: Any,
    noise: Mapping[Any, Any],
    columns: Sequence[Hashable] | None = None,
    level: float = 0.95,
    *,
    survey: Survey | None = None,
) -> pd.DataFrame:
    """Correlations of the true values, one row for each pair. Arguments are as in `covariance`.

    Correcting for noise can carry an estimate past ±1. It is not clipped, and gives a warning.
    """
    table = MaskedColumns.read(as_frame(data), noise, columns, survey)
    if len(table.names) < 2:
        raise InputError("A correlation needs two columns. Name unmasked ones in columns=.")
    pairs = list(combinations(range(len(table.names)), 2))
    return correlation_table(*table.estimates(pairs, standardise=True), level)


@dataclass(frozen=True, eq=False)
class MaskedColumns:
    names: list[Hashable]
    values: np.ndarray
    laws: dict[Hashable, Noise]
    units: Units

    @classmethod
    def read(
        cls,
        data: pd.DataFrame,
        noise: Any,
        columns: Sequence[Hashable] | None,
        survey: Survey | None = None,
    ) -> "MaskedColumns":
        laws = column_laws(data, noise)
        if columns is None:
            columns = [name for name in laws if name not in coded_columns(noise)] or list(laws)
        names: list[Hashable] = [columns] if isinstance(columns, str) else list(columns)
        require_columns(data, names, "columns")
        refuse_codes(names, noise)
        if not names or len(set(names)) < len(names):
            raise InputError(f"columns={columns!r} must name each column once.")
        values = np.column_stack([numbers(data[n], repr(n), allow_missing=True) for n in names])
        units = read_units(data, dict(zip(names, np.isnan(values).T, strict=True)), None, survey)
        if len(values := values[units.kept]) < _LEAST_ROWS:
            raise InputError(
                f"The data have {len(values)} complete rows; this needs {_LEAST_ROWS} or more."
            )
        return cls(names, values, {name: laws[name] for name in names if name in laws}, units)

    def covariances(self, moments: MomentsByColumn) -> np.ndarray:
        (centred, excess), weights, n = self._corrected(moments), self.units.weights, self.units.n
        return centred.T * weights @ centred / (n - 1) - np.diag(weights @ excess / n)

    def correlations(self, moments: MomentsByColumn) -> np.ndarray:
        variances = np.diag(matrix := self.covariances(moments))
        if variances.min() <= 0:
            raise FitError(
                f"Column {self.names[variances.argmin()]!r} varies no more than its noise "
                "explains, so it has no correlations. Check its noise law, or leave it out."
            )
        return matrix / np.sqrt(np.outer(variances, variances))

    def estimates(self, pairs: list[tuple[int, int]], standardise: bool) -> tuple[list, list]:
        """The pairs' names, and each one `measured`."""
        statistic, moments = (
            self.correlations if standardise else self.covariances,
            noise_moments(self.laws),
        )
        matrix, shifts = statistic(moments), noise_sample_errors(statistic, self.laws)
        (centred, excess), units, found = self._corrected(moments), self.units, []
        squares = (centred**2 - excess).T
        for j, k in pairs:
            products = squares[j] if j == k else centred[:, j] * centred[:, k]
            pulls = (products - products @ units.weights / units.n)[None] / units.n
            if standardise:
                pulls = correlation_of(products, [squares[j], squares[k]], units).pulls
            moves = [shift[j, k] for shift in shifts]
            found.append(measured(units, Influence(matrix[j, k], pulls, among=True, shifts=moves)))
        return [(self.names[j], self.names[k]) for j, k in pairs], found

    def _corrected(self, moments: MomentsByColumn) -> tuple[np.ndarray, np.ndarray]:
        """Centred unbiased values, and what the noise adds to their squares."""
        each = [moments.get(name, NoiseMoments()) for name in self.names]
        mean, square = np.array([(own.mean, own.square) for own in each]).T
        masking = Affine(a=mean, b=0, aa=square, ab=0, bb=0)
        unbiased = masking.unbiased(self.values)
        return unbiased - self.units.weights @ unbiased / self.units.n, masking.device_variance(
            self.values
        )
