"""An intruder's guesses at non-zero values, and the chance that each lands within a tolerance."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rrbayes.masking.density import Density
from rrbayes.noise import Noise

_WINDOW = 40  # grid steps across the values that one guess hits
_ROWS = 256


def blind_share(values: np.ndarray, tolerance: float) -> float:
    """The best single guess for everyone, which needs no release."""
    ratio, best = (1 + tolerance) / (1 - tolerance), 0
    for magnitudes in (np.sort(values[values > 0]), np.sort(-values[values < 0])):
        hits = np.searchsorted(magnitudes, magnitudes * ratio, "right") - np.arange(len(magnitudes))
        best = max(best, hits.max(initial=0))
    return best / len(values)


def divisor_chance(divisor: float | np.ndarray, noise: Noise, tolerance: float) -> np.ndarray:
    return noise.probability(divisor * (1 - tolerance), divisor * (1 + tolerance))


def best_divisor(noise: Noise, tolerance: float) -> float:
    """The number by which dividing the masked value is most often near the truth."""
    candidates = np.sort(noise.atoms[0]) / (1 - tolerance)
    chances = divisor_chance(candidates, noise, tolerance)
    return float(candidates[np.argmax(chances.round(9))])


def reliability(column: np.ndarray, noise: Noise) -> float:
    """The squared correlation of true and masked values."""
    added = np.mean(column**2) * (noise.sd / noise.mean) ** 2
    return float(column.var() / (column.var() + added)) if added else 1.0


def linear_chances(
    values: np.ndarray, column: np.ndarray, noise: Noise, tolerance: float
) -> np.ndarray:
    """The regression of the true value on the masked one, fitted to the whole `column`."""
    slope = max(reliability(column, noise), 1e-300)
    centre = 1 - (1 - slope) * column.mean() / values
    return noise.probability(*((centre + t) * noise.mean / slope for t in (-tolerance, tolerance)))


def bayes_chances(values: np.ndarray, prior: Density, noise: Noise, tolerance: float) -> np.ndarray:
    """The guess most likely to be near, given the masked value and the unmasked distribution."""
    step = np.log((1 + tolerance) / (1 - tolerance)) / _WINDOW
    draws, weights = noise.atoms
    shifts = np.round(np.log(draws[weights > 1e-10]) / step).astype(int)
    kernel = np.bincount(shifts - shifts.min(), weights[weights > 1e-10])
    width, chances = len(kernel), np.empty(len(values))
    for sign in np.unique(np.sign(values)):
        chosen = np.sign(values) == sign
        places = np.round(np.log(np.abs(values[chosen])) / step).astype(int)
        grid = np.arange(places.min() - width + 1, places.max() + width + 1)
        masses = np.abs(np.diff(prior.cdf(sign * np.exp((grid - 0.5) * step)))) + 1e-15
        # Row z holds the true values that could give masked value z, so the kernel runs backwards.
        candidates = sliding_window_view(masses, width)
        blocks = (candidates[z : z + _ROWS] for z in range(0, len(candidates), _ROWS))
        starts = np.hstack([_best_windows(block * kernel[::-1]) for block in blocks])
        hits = np.zeros(len(masses) + _WINDOW)
        reversed_kernel = np.pad(kernel[::-1], (0, _WINDOW))
        for offset in range(_WINDOW):
            np.add.at(
                hits, np.arange(len(starts)) + starts + offset, reversed_kernel[starts + offset]
            )
        chances[chosen] = hits[places - grid[0]]
    return np.minimum(chances, 1)


def round_number_share(values: np.ndarray, noise: Noise) -> float:
    """Discrete noise: try each multiplier, and keep those that give as few decimals as the data."""
    draws, which = np.unique((noise.atoms[0] / noise.mean).round(13), return_inverse=True)
    weights = np.bincount(which, noise.atoms[1])

    def is_whole(x: np.ndarray) -> np.ndarray:
        return np.abs(x - x.round()) <= 1e-11 * np.abs(x)

    units = next((values * 10**d for d in range(4) if is_whole(values * 10**d).all()), None)
    if units is None:
        return 0.0
    # Evenly ranked records stand for the rest, to bound the work.
    units = np.sort(units)[:: 1 + len(units) * len(draws) ** 2 // 50_000_000, None]
    rivals = (is_whole(units * draw / draws) @ weights for draw in draws)
    return float(sum(w * np.mean(w / rival) for w, rival in zip(weights, rivals, strict=True)))


def category_chances(shares: np.ndarray, noise: Noise) -> np.ndarray:
    """For each code 1 ... k, the chance that the likeliest code given its masked value is right."""
    low, high = np.log(noise.atoms[0][noise.atoms[1] > 1e-10].min()), np.log(noise.atoms[0].max())
    codes = np.arange(1, len(shares) + 1)[:, None]
    cuts = np.exp(np.linspace(low - 0.01, high + np.log(len(shares)) + 0.01, 2048))
    given_code = np.diff(noise.probability(0, cuts / codes))
    guessed = np.argmax(shares[:, None] * given_code, axis=0) + 1
    return np.sum(given_code * (guessed == codes), axis=1)


def _best_windows(posterior: np.ndarray) -> np.ndarray:
    below = np.cumsum(np.pad(posterior, ((0, 0), (1, _WINDOW - 1))), axis=1)
    return np.argmax(below[:, _WINDOW:] - below[:, :-_WINDOW], axis=1)
