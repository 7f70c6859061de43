"""Scoped float64, so that the user's own JAX code keeps its precision."""

from collections.abc import Callable
from functools import wraps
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
        # pip installs it with only a warning, if it is asked for after rrbayes.
        if jaxlib.version.__version__.startswith("0.10.") and jax.default_backend() == "cpu":
            raise RRBayesError(
                "On a CPU, jaxlib 0.10 can hang or get large sums wrong. Install another version: "
                "pip install 'jax!=0.10.*' 'jaxlib!=0.10.*'."
            )
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped
