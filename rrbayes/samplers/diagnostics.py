"""ArviZ's checks of chains and of importance weights, on arrays. ArviZ loads on first use."""

from typing import Any

import numpy as np
from scipy import special

MOST_PARETO_K = 0.7


def _arviz() -> Any:
    from arviz_stats.base import array_stats  # pyright: ignore[reportPrivateImportUsage]

    return array_stats


def mixing(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R-hat, bulk ESS and tail ESS of each quantity in `draws` [chains, draws, quantities]."""
    arviz, each = _arviz(), np.moveaxis(draws, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return arviz.rhat(each), arviz.ess(each), arviz.ess(each, method="tail", prob=(0.05, 0.95))


def pareto_smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights [cases, draws], and each case's Pareto k."""
    logs = log_ratios - log_ratios.max(1, keepdims=True)
    tail = int(min(logs.shape[1] / 5, 3 * np.sqrt(logs.shape[1])))
    # The fit fails on ties: harmless where the largest ratios are alike, fatal where one rules.
    cutoff = np.exp(np.partition(logs, -tail)[:, -tail])
    k, varies = np.full(len(logs), np.nan), (cutoff > 0) & (cutoff < 1)
    if varies.any():
        with np.errstate(all="ignore"):
            logs[varies], k[varies] = _arviz().psislw(-logs[varies])
    k = np.where(np.isfinite(k), k, np.where(cutoff > 0.01, 0, np.inf))
    return special.log_softmax(logs, axis=1), k


def leave_one_out(logliks: np.ndarray) -> np.ndarray:
    """PSIS-LOO from `logliks` [units, draws]: elpd, effective parameters and k, [3, units]."""
    log_weights, k = pareto_smooth(-logliks)
    elpd: Any = special.logsumexp(log_weights + logliks, axis=1)
    return np.array([elpd, special.logsumexp(logliks, 1, 1 / logliks.shape[1]) - elpd, k])
