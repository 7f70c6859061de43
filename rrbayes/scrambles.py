"""Designs for a sensitive amount y, of which only a scrambled report z is recorded.

A law is a number, a list of equally likely values, an `rb.noise` law, a SciPy or NumPyro
distribution, or `MeanAndSd`. A probability is a number or the name of a column.
"""

from typing import Any

from rrbayes.channels.probabilities import checked
from rrbayes.channels.scramble import Scramble
from rrbayes.errors import InputError
from rrbayes.noise.affine import MeanAndSd, mean_and_sd

__all__ = [
    "MeanAndSd",
    "Scramble",
    "bar_lev",
    "chaudhuri_christofides",
    "diana_perri",
    "diana_perri_2",
    "eichhorn_hayre",
    "eriksson",
    "saha",
]


def eichhorn_hayre(*, multiplier: Any) -> Scramble:
    """Report y·S."""
    return Scramble(multiplier=multiplier)


def bar_lev(*, p_truth: float | str, multiplier: Any) -> Scramble:
    """Report y with chance `p_truth`, else y·S."""
    return Scramble(p_truth=p_truth, multiplier=multiplier)


def eriksson(*, p_truth: float | str, replacement: Any) -> Scramble:
    """Report y with chance `p_truth`, else a draw of `replacement`, which may be unknown."""
    return Scramble(p_truth=p_truth, keep=0, addend=replacement)


def chaudhuri_christofides(*, multiplier: Any, addend: Any) -> Scramble:
    """Report y·S1 + S2."""
    return Scramble(multiplier=multiplier, addend=addend)


def saha(*, multiplier: Any, shift: Any) -> Scramble:
    """Report W·(y + U)."""
    return Scramble(multiplier=multiplier, shift=shift)


def diana_perri(*, p_truth: float | str, multiplier: Any, shift: Any) -> Scramble:
    """Report y with chance `p_truth`, else W·(y + U)."""
    return Scramble(p_truth=p_truth, multiplier=multiplier, shift=shift)


def diana_perri_2(*, multiplier: Any, shift: Any, beta: float) -> Scramble:
    """Report W·(beta·U + (1 - beta)·y)."""
    if not isinstance(checked("beta", beta), float):
        raise InputError(f"beta={beta!r} must be a number from 0 to 1.")
    mean, sd = mean_and_sd(shift, "shift")
    return Scramble(multiplier=multiplier, keep=1 - beta, shift=MeanAndSd(beta * mean, beta * sd))
