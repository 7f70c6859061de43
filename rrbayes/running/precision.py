"""The JAX settings under which rrbayes computes. They hold inside its own calls only."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import ParamSpec, TypeVar

import jax
import jaxlib.version

from rrbayes.errors import RRBayesError

P = ParamSpec("P")
R = TypeVar("R")


def float64(function: Callable[P, R]) -> Callable[P, R]:
    """Run a front-end function in float64. It must return NumPy or pandas, never JAX arrays."""

    @wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        check_process()
        # The kernels pass through NaN and infinity on purpose, and take NumPy arrays.
        with (
            jax.enable_x64(True),
            numpy_rules(),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.transfer_guard("allow"),
        ):
            return function(*args, **kwargs)

    return scoped


@contextmanager
def numpy_rules() -> Iterator[None]:
    """Broadcast and promote as NumPy does, however strict the user's own JAX code is."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@cache
def _first_process() -> int:
    return os.getpid()


def check_process() -> None:
    """Refuse to compute where JAX would hang or be wrong."""
    if _first_process() != os.getpid():
        raise RRBayesError(
            "This process was forked after JAX had started, so it would hang. Start workers "
            "afresh, as in ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
    # pip installs it with only a warning, if it is asked for after rrbayes.
    if jaxlib.version.__version__.startswith("0.10.") and jax.default_backend() == "cpu":
        raise RRBayesError(
            "On a CPU, jaxlib 0.10 can hang or get large sums wrong. Install another version: "
            "pip install 'jax!=0.10.*' 'jaxlib!=0.10.*'."
        )
