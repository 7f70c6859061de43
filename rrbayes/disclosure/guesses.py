"""An intruder's guesses at non-zero values, and the chance that each lands within a tolerance."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rrbayes.noise import Noise

_WINDOW = 40  # grid steps across the values that one guess hits
_ROWS = 256
_DECIMALS = 6
_TRIED = 256  # at most this many of the noise's spikes stand for all as the true multiplier
_PRODUCTS = 5_000_000

Cdf = Callable[[np.ndarray], np.ndarray]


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


def bayes_chances(values: np.ndarray, cdf: Cdf, noise: Noise, tolerance: float) -> np.ndarray:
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
        masses = np.abs(np.diff(cdf(sign * np.exp((grid - 0.5) * step)))) + 1e-15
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


def has_spikes(noise: Noise) -> bool:
    """Whether exact values carry more weight than tabulating a continuous law can leave."""
    return bool(noise.spikes[1].sum() > 1e-6)


def repeated_value_chances(
    values: np.ndarray, cdf: Cdf, noise: Noise, tolerance: float
) -> np.ndarray:
    """The Bayes guess of an intruder who also knows which values repeat, and how often."""
    places, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    repeats = counts > 1
    below = np.append(0, np.cumsum(counts * repeats))

    def heaped(x: np.ndarray) -> np.ndarray:
        return (below[np.searchsorted(places, x, "right")] + np.sum(~repeats) * cdf(x)) / len(which)

    chances = bayes_chances(values, heaped, noise, tolerance)
    if not has_spikes(noise):
        return chances
    # The grid of the Bayes guess is too coarse to tell exact products apart.
    most = min(int(repeats.sum()), 1 + _PRODUCTS // len(noise.spikes[0]))
    common, exact = np.argsort(-counts, kind="stable")[:most], np.zeros(len(places))
    exact[common] = _product_chances(places[common], counts[common], noise, tolerance)
    rest = _off_spikes(noise, lambda law: bayes_chances(values, heaped, law, tolerance))
    return np.where(np.isin(which, common), exact[which] + rest, chances)


def round_number_share(values: np.ndarray, cdf: Cdf, noise: Noise, tolerance: float) -> float:
    """Try each spike of the noise as a divisor, and keep those that leave the fewest decimals.

    Where the value is not round, or its multiplier was no spike, the Bayes guess is made instead.
    """
    draws, weights = noise.spikes
    units = np.full(len(values), np.nan)
    for decimals in range(_DECIMALS, -1, -1):
        units = np.where(_is_whole(values * 10**decimals), values * 10**decimals, units)
    is_round = ~np.isnan(units)
    chances = bayes_chances(values, cdf, noise, tolerance)
    if not is_round.any():
        return float(chances.mean())
    # Evenly ranked spikes and records stand for the rest, to bound the work.
    tried, stands_for = np.arange(len(draws)), weights
    if len(draws) > _TRIED:
        stands_for = np.full(_TRIED, weights.sum() / _TRIED)
        tried = np.searchsorted(np.cumsum(weights), np.cumsum(stands_for) - stands_for / 2)
    step = 1 + is_round.sum() * len(tried) * len(draws) // 50_000_000
    units = np.sort(units[is_round]).round()[::step, None]
    exact = [np.mean(weights[k] / (_is_whole(units * draws[k] / draws) @ weights)) for k in tried]
    rest = _off_spikes(noise, lambda law: bayes_chances(values, cdf, law, tolerance))
    return float(np.where(is_round, stands_for @ exact + rest, chances).mean())


def category_chances(shares: np.ndarray, noise: Noise) -> np.ndarray:
    """For each code 1 ... k, the chance that the likeliest code given its masked value is right."""
    if not has_spikes(noise):
        return _code_chances(shares, noise)
    exact = _product_chances(np.arange(1.0, len(shares) + 1), shares, noise, 0)
    return exact + _off_spikes(noise, lambda law: _code_chances(shares, law))


def _is_whole(x: np.ndarray) -> np.ndarray:
    return np.abs(x - x.round()) <= 1e-11 * np.abs(x)


def _off_spikes(noise: Noise, chances: Callable[[Noise], np.ndarray]) -> np.ndarray | float:
    """The chance that the multiplier is no spike and the guess hits."""
    rest = noise.continuous_part
    return 0.0 if rest is None else (1 - noise.spikes[1].sum()) * chances(rest)


def _product_chances(
    places: np.ndarray, shares: np.ndarray, noise: Noise, tolerance: float
) -> np.ndarray:
    """The chance that the multiplier is a spike, and the product's likeliest reading hits."""
    draws, weights = noise.spikes
    products = np.outer(places, draws).ravel()
    order = np.argsort(products)
    place, draw = np.divmod(order, len(draws))
    is_new = np.append(True, np.diff(products[order]) > 1e-11 * np.abs(products[order][1:]))
    group = np.cumsum(is_new) - 1
    likeliest = place[np.lexsort((-shares[place] * weights[draw], group))[is_new]]
    hit = np.abs(places[likeliest[group]] / places[place] - 1) <= tolerance
    return np.bincount(place, weights[draw] * hit)


def _code_chances(shares: np.ndarray, noise: Noise) -> np.ndarray:
    low, high = np.log(noise.atoms[0][noise.atoms[1] > 1e-10].min()), np.log(noise.atoms[0].max())
    codes = np.arange(1, len(shares) + 1)[:, None]
    cuts = np.exp(np.linspace(low - 0.01, high + np.log(len(shares)) + 0.01, 2048))
    given_code = np.diff(noise.probability(0, cuts / codes))
    guessed = np.argmax(shares[:, None] * given_code, axis=0) + 1
    return np.sum(given_code * (guessed == codes), axis=1)


def _best_windows(posterior: np.ndarray) -> np.ndarray:
    below = np.cumsum(np.pad(posterior, ((0, 0), (1, _WINDOW - 1))), axis=1)
    return np.argmax(below[:, _WINDOW:] - below[:, :-_WINDOW], axis=1)
