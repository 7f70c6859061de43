"""Shares of categories whose codes were masked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from rrbayes.channels.masked_inputs import check_category_count
from rrbayes.density.cells import Cells
from rrbayes.density.check import Check
from rrbayes.density.masked_sample import MaskedSample
from rrbayes.errors import FitError, InputError, listing
from rrbayes.kernels.categories import CodeShares, code_cuts, code_shares, score_intervals
from rrbayes.running.precision import float64
from rrbayes.tables import Summarised, Summary, critical_value, estimate_table

_LEAST_DRAWS = 500


@dataclass(frozen=True, eq=False, repr=False)
class Categories(Summarised):
    """The estimated share of each category.

    Attributes
    ----------
    check
        The estimate, masked again, against the released values.
    """

    name: str
    n: int
    check: Check
    _labels: pd.Index
    _fit: CodeShares
    _noise_size: float

    @float64
    def shares(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each category. The intervals stay valid at a share of zero."""
        rest = score_intervals(self._fit, self.n, self._noise_size, critical_value(level))
        return estimate_table(self._labels.copy(), self._fit.shares.round(10), *np.array(rest))

    def summary(self, level: float = 0.95) -> Summary:
        facts = {"Records": f"{self.n:,}", "Check": str(self.check)}
        tables = {f"Shares ({100 * level:g}% intervals)": self.shares(level)}
        notes = self.check.notes("Check the noise law, and that the list of categories is whole.")
        return Summary(f"Unmasked categories of {self.name}", facts, tables, notes)


@float64
def unmask_categories(masked: Any, noise: Any, categories: Iterable[Any]) -> Categories:
    """Estimate the shares of masked categories by maximum likelihood.

    Parameters
    ----------
    masked
        The codes 1, 2, ... times the noise, as `rb.mask` makes them from a pandas categorical.
    noise
        A law, or a sample of at least 500 draws.
    categories
        The labels of all the codes, in order.
    """
    is_list = isinstance(categories, Iterable) and not isinstance(categories, str | set)
    labels = pd.Index(list(categories) if is_list else [])
    if len(labels) < 2 or labels.has_duplicates:
        raise InputError(f"categories={categories!r:.80} must list two or more labels, in order.")
    sample = MaskedSample.read(masked, noise)
    check_category_count(len(labels), sample.name)
    if sample.ordered[0] <= 0:
        raise InputError(
            f"{sample.name} holds {listing(sample.ordered[:1])}, but masked codes are positive. "
            "Codes must start at 1, since multiplying does not hide a 0."
        )
    codes, table = np.arange(1.0, len(labels) + 1), sample.noise.table
    noise_size = float(sample.noise.sample_size)
    if noise_size < _LEAST_DRAWS:
        raise InputError(
            f"noise is a sample of {noise_size:.0f} draws, too few to place the edges between "
            f"categories. Give the law, or at least {_LEAST_DRAWS} draws."
        )
    # Enough bins to tell the two closest codes apart.
    cuts = np.array(code_cuts(codes, table, noise_size, 128 * (1 + len(codes) // 10)))
    counts = np.diff(np.searchsorted(sample.ordered, np.exp(cuts)), prepend=0, append=sample.n)
    fit = jax.tree.map(np.array, code_shares(codes, cuts, counts * 1.0, table))
    if not (fit.converged and np.linalg.cond(fit.chances) < 1e6):
        raise FitError(
            f"This noise does not let the {len(labels)} categories of {sample.name} be told apart. "
            "Check the noise law and the list of categories."
        )
    check = sample.released().check(Cells(codes, codes, fit.shares))
    return Categories(sample.name, sample.n, check, labels, fit, noise_size)
