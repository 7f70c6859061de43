"""Synthetic rows from a masked table."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rrbayes.by_moments.masked_covariance import MaskedColumns
from rrbayes.by_moments.noise_moments import noise_moments
from rrbayes.data.frames import as_frame
from rrbayes.density.cells import generator
from rrbayes.density.unmasking import unmask
from rrbayes.errors import check_integer

_HERMITE_TERMS = 40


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
    table = MaskedColumns.read(data, noise, columns)
    n = len(data) if n is None else n
    check_integer("n", n)
    margins = [
        unmask(pd.Series(values, name=name), table.laws[name]).quantile
        if name in table.laws
        else partial(_order_statistics, np.sort(values))
        for name, values in zip(table.names, table.values.T, strict=True)
    ]
    target = table.correlations(noise_moments(table.laws))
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
