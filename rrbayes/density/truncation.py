"""What is lost by treating a variable as bounded by its sample's range (Lin 2014, section 4)."""

import math
from numbers import Real

from rrbayes.errors import InputError, check_integer, check_level


def range_sample_size(outside: float, level: float = 0.95) -> int:
    """Lemma 2: the records needed for their range to leave out at most a share `outside`.

    Parameters
    ----------
    outside
        The paper's alpha: at most half of it lies beyond each end.
    level
        The confidence that both ends hold, which is 2p - 1 for the paper's p.
    """
    check_level(level)
    if not (isinstance(outside, Real) and 0 < outside < 1):
        raise InputError(f"outside={outside!r} must be a share between 0 and 1, such as 0.005.")
    return math.ceil(math.log((1 - level) / 2) / math.log1p(-outside / 2))


def truncation_bound(n: int, level: float = 0.95) -> float:
    """The most that cutting a variable to the range of `n` records moves its distribution function.

    This is section 4's bound of 1.5 alpha, which holds with confidence `level`.
    """
    check_integer("n", n)
    check_level(level)
    return min(-3 * math.expm1(math.log((1 - level) / 2) / n), 1.0)
