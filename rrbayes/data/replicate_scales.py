"""The multiplier of each replicate's squared deviation, for the named kinds of replicate weights.

A variance comes out right when each respondent's squared relative changes of weight, times the
multipliers, add up to 1. So the weights themselves show Fay's coefficient and a jackknife's strata.
"""

import numpy as np

from rrbayes.errors import InputError

KINDS = ("jackknife", "bootstrap", "brr", "sdr")
# Rounded weights miss their exact factors by less than this, and calibrated ones by more.
_ROUNDING = 2e-3
# Fay's coefficient is a multiple of this in practice.
_FAY_STEP = 0.05
# A unit gains this much or more when a mate is dropped, in strata of up to six.
_LEAST_RAISE = 0.16


def multipliers(kind: str, changes: np.ndarray) -> tuple[np.ndarray, str]:
    """For relative `changes` [replicates, rows]: the multipliers, and the method's full name."""
    count, squares = len(changes), np.square(changes)
    if kind == "jackknife":
        scales, name = _jackknife(changes, squares)
    elif kind == "brr":
        fay = _fay(np.abs(changes))
        scales = np.full(count, 1 / (count * (1 - fay) ** 2))
        name = f"brr with Fay's coefficient {fay:g}" if fay else "brr"
    else:
        scales, name = np.full(count, (4 if kind == "sdr" else 1) / count), kind
    # Units that were bound to be chosen never change, and a finite population shrinks the changes.
    totals = (scales @ squares)[squares.any(0)]
    if len(totals) and not 0.4 < (typical := np.quantile(totals, 0.75)) < 2.5:
        raise _refusal(kind, f"a variance would come out about {typical:.2g} times its true size")
    return scales, name


def _fay(sizes: np.ndarray) -> float:
    """Half-samples weigh each unit by Fay's coefficient, or by 2 less it."""
    sizes = sizes[:, sizes.any(0)]
    low, middle, high = np.quantile(sizes, [0.25, 0.5, 0.75]) if sizes.size else (1, 1, 1)
    if high - low <= _ROUNDING:
        fay = round(1 - middle, 3)
    else:
        fay = round(round((1 - middle) / _FAY_STEP) * _FAY_STEP, 3)
    if high - low > middle / 2 or not 0 <= fay < 1:
        raise _refusal("brr", "they do not raise and lower each weight by one common factor")
    return abs(float(fay))


def _jackknife(changes: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, str]:
    """A stratum of n units has the multiplier (n - 1)/n, or 1 if only one of a pair is dropped."""
    count, dropped = len(changes), changes <= _ROUNDING - 1
    if not dropped.any() or np.quantile(dropped.sum(0), 0.75) > 1:
        raise _refusal("jackknife", "they do not drop each unit from one replicate")
    # Each row's squares add up to n/(n - 1), for the n units of its stratum.
    by_row, moved = squares.sum(0), np.maximum(squares.sum(1), 1e-300)
    scales = 1 / np.maximum(squares @ by_row / moved, 1)
    sizes = 1 / np.maximum(1 - scales, 1e-9)
    large = np.inf if np.mean(~dropped.any(0)[by_row > 0]) > 0.25 else count
    whole = np.abs(scales - (1 - 1 / sizes.round())) < _ROUNDING / 10
    if not (whole.all() and np.allclose((scales @ squares)[by_row > 0], 1, 0, _ROUNDING)):
        sizes = np.array([_calibrated_size(changes[:, own]) or large for own in dropped])
    sizes = np.where((sizes > 0.9 * count) | ~squares.any(1), large, sizes.round())
    name = "jackknife" if (sizes == count).all() else "stratified jackknife"
    return 1 - 1 / sizes, name


def _calibrated_size(changes: np.ndarray) -> int | None:
    """The size of one unit's stratum, if dropping its mates raises it beyond calibration."""
    raised = changes.mean(1) if changes.size else np.zeros(0)
    raised = raised[raised > _LEAST_RAISE]
    return len(raised) + 1 if 0.65 < raised.sum() < 1.35 else None


def _refusal(kind: str, reason: str) -> InputError:
    return InputError(
        f"The replicate weights are not those of replicate_scale={kind!r}: {reason}. Name their "
        "kind, or give replicate_scale= the multiplier in the survey's documentation."
    )
