"""Finding a posterior's modes and the curvature at each, from gradients alone.

One small program, the gradient, is all that is compiled: a second derivative would take longer
to compile than these searches take to run.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import optimize

from rrbayes.errors import FitError
from rrbayes.likelihood.chunks import padded
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.samplers.proposal import MOST_MODES, Mixture

# A mode with less than e^-15 of the largest one's mass is left out.
_NEGLIGIBLE = 15.0
# The cost of an impossible point. A line search backs away from it, but would stop at infinity.
_HUGE = 1e30

Cost = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _Mode(NamedTuple):
    centre: np.ndarray
    root: np.ndarray
    log_mass: float

    def holds(self, point: np.ndarray) -> bool:
        return bool(np.square(np.linalg.solve(self.root, point - self.centre)).sum() < 0.25)


@compiled
def _value_and_gradient(log_density: Partial, point: Array) -> Array:
    value, gradient = jax.value_and_grad(log_density)(point)
    return jax.numpy.append(value, gradient)


def find_modes(log_density: Partial, starts: np.ndarray, width: int = 0) -> Mixture:
    """Laplace's approximation at each distinct maximum that is reached from `starts`.

    The log-density may take its points padded with zeros to a `width`.
    """
    size = len(starts[0])

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        found = -np.array(_value_and_gradient(log_density, padded(point, max(width, size))))[
            : size + 1
        ]
        searched.advance()
        return (found[0], found[1:]) if np.isfinite(found).all() else (_HUGE, 0 * point)

    modes: list[_Mode] = []

    def is_known(point: np.ndarray) -> bool:
        return any(mode.holds(point) for mode in modes)

    with job("Finding modes", "gradients") as searched:
        for start in starts:
            value, point = _climb(cost, start, is_known)
            floor = max((mode.log_mass - 100 - 10 * len(point) for mode in modes), default=-_HUGE)
            if -value > floor and not is_known(point):
                found = _polish(cost, point)
                modes += [] if is_known(found.centre) else [found]
    if not modes:
        raise FitError("The posterior density is 0 at every starting point. Check the priors.")
    modes.sort(key=lambda mode: -mode.log_mass)
    modes = [m for m in modes[:MOST_MODES] if m.log_mass > modes[0].log_mass - _NEGLIGIBLE]
    # Laplace's masses are rough, so that every mode keeps a fair share of the proposals.
    weights = [np.exp(mode.log_mass - modes[0].log_mass) + 0.03 for mode in modes]
    return Mixture.of(
        weights, [m.centre for m in modes], [m.root @ m.root.T for m in modes], width=width
    )


def _climb(
    cost: Cost, start: np.ndarray, is_known: Callable[[np.ndarray], bool]
) -> tuple[float, np.ndarray]:
    def stop_if_known(point: np.ndarray) -> None:
        if is_known(point):
            raise StopIteration

    # Not L-BFGS-B: its BLAS threads make it a hundred times slower on a busy machine.
    with np.errstate(all="ignore"):
        found = optimize.minimize(cost, start, jac=True, method="BFGS", callback=stop_if_known)
    return found.fun, found.x


def _polish(cost: Cost, point: np.ndarray) -> _Mode:
    """Newton steps, each differencing the gradient in coordinates that the last whitened."""
    root, (value, gradient) = 0.01 * np.eye(len(point)), cost(point)
    for _ in range(12):
        changes = [cost(point + step)[1] - cost(point - step)[1] for step in 1e-3 * root.T]
        curvature = np.array(changes) @ root / 2e-3
        values, vectors = np.linalg.eigh(curvature + curvature.T)
        values = np.maximum(np.abs(values) / 2, 1e-4)
        root = root @ (vectors / np.sqrt(values)) @ vectors.T
        step = gradient @ root
        trial = point - root @ step / max(1, np.linalg.norm(step))
        if (found := cost(trial))[0] <= value + 1e-12 * abs(value):
            point, (value, gradient) = trial, found
        if np.abs(np.log(values)).max() < 0.01:
            break
    return _Mode(point, root, np.linalg.slogdet(root)[1] - value)
