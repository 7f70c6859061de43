"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), and Pareto smoothing."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy import special

MOST_PARETO_K = 0.7


def mixing(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R-hat, bulk ESS and tail ESS of each quantity in `draws` [chains, draws, quantities]."""
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    low, median, high = np.quantile(split, [0.05, 0.5, 0.95], axis=(0, 1))
    bulk, folded = _normal_scores(split), _normal_scores(np.abs(split - median))
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = np.maximum(gelman_rubin(bulk), gelman_rubin(folded))
        tails = [effective_sample_size(1.0 * (split <= cut)) for cut in (low, high)]
        return r_hat, effective_sample_size(bulk), np.minimum(*tails)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    columns = draws.reshape(-1, draws.shape[-1]).T
    ranks = [
        (np.searchsorted(ordered, own) + np.searchsorted(ordered, own, "right") + 1) / 2
        for ordered, own in zip(np.sort(columns), columns, strict=True)
    ]
    scores = special.ndtri((np.array(ranks) - 0.375) / (columns.shape[1] + 0.25))
    return scores.T.reshape(draws.shape)


def pareto_smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights [cases, draws], and each case's Pareto k (Vehtari et al. 2024).

    The largest ratios are replaced by the quantiles of a generalised Pareto law fitted to them.
    """
    count = log_ratios.shape[1]
    size = int(np.ceil(min(count / 5, 3 * np.sqrt(count))))
    logs = log_ratios - log_ratios.max(1, keepdims=True)
    top = np.argpartition(logs, -size - 1)[:, -size - 1 :]
    top = np.take_along_axis(top, np.argsort(np.take_along_axis(logs, top, 1)), 1)
    cutoff, tail = np.split(np.exp(np.take_along_axis(logs, top, 1)), [1], axis=1)
    with np.errstate(all="ignore"):
        k, scale = _fit_pareto(tail - cutoff)
        survival = np.log1p(-(np.arange(size) + 0.5) / size)
        smooth = np.minimum(cutoff + scale * np.expm1(-k * survival) / k, 1)
        np.put_along_axis(logs, top[:, 1:], np.log(np.where(np.isfinite(smooth), smooth, tail)), 1)
    # The fit fails on ties: harmless where the largest ratios are alike, fatal where one rules.
    k = np.where(np.isfinite(k), k, np.where(cutoff > 0.01, 0, np.inf))
    return logs - np.log(np.exp(logs).sum(1, keepdims=True)), k[:, 0]


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens's (2009) shape and scale for sorted rows, the shape shrunk toward 1/2."""
    size = excess.shape[1]
    nodes = 30 + int(np.sqrt(size))
    grid = 1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))
    rates = 1 / excess[:, -1:] + grid / (3 * excess[:, [int(size / 4 + 0.5) - 1]])
    shapes = np.log1p(-rates[..., None] * excess[:, None]).mean(2)
    profile = size * (np.log(-rates / shapes) - shapes - 1)
    rate = (special.softmax(profile, axis=1) * rates).sum(1, keepdims=True)
    k = np.log1p(-rate * excess).mean(1, keepdims=True)
    return (size * k + 5) / (size + 10), -k / rate


def leave_one_out(logliks: np.ndarray) -> np.ndarray:
    """PSIS-LOO from `logliks` [units, draws]: elpd, effective parameters and k, [3, units]."""
    log_weights, k = pareto_smooth(-logliks)
    peak = logliks.max(1)
    likelihood = np.exp(logliks - peak[:, None])
    elpd = special.logsumexp(log_weights + logliks, axis=1)
    return np.array([elpd, peak + np.log(likelihood.mean(1)) - elpd, k])
