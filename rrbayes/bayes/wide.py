"""NUTS for posteriors with thousands of coordinates, where no dense picture of them fits."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer.hmc import hmc

from rrbayes.bayes.nuts import BLOCK, Trace, joined
from rrbayes.precision import float64

_WARM_UP = 500


@partial(jax.jit, static_argnames=("warm_up", "thin"))
def _advance(
    log_density: Partial,
    start: dict[str, Array],
    key: Array,
    acceptance: Array,
    state: Any,
    warm_up: int,
    thin: int,
) -> tuple[Any, tuple[Any, ...]]:
    """One block of one chain, or without a `state` its first state."""

    def potential(point: dict[str, Array]) -> Array:
        return -log_density(_flat(point))

    begin, step = cast("Any", hmc(potential, algo="NUTS"))
    first = begin(
        start, warm_up, target_accept_prob=acceptance, dense_mass=[("dense",)], rng_key=key
    )
    if state is None:
        return first, ()

    def iterate(state: Any, _: None) -> tuple[Any, tuple[Any, ...]]:
        state, diverging = jax.lax.scan(
            lambda s, _: ((s := step(s)), s.diverging), state, length=thin
        )
        record = state.energy, diverging.any(), state.num_steps, False
        return state, (_flat(state.z), -state.potential_energy, *record)

    return jax.lax.scan(iterate, state, length=BLOCK)


def _flat(point: dict[str, Array]) -> Array:
    return jax.numpy.concatenate([point["dense"], point["rest"]])


class WideChains:
    """`Chains` with NumPyro's own warm-up: a dense metric on the first `dense` coordinates only."""

    modes = 1

    def __init__(
        self,
        log_density: Partial,
        start: np.ndarray,
        dense: int,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.log_density, self.rng = log_density, rng
        points = start + rng.uniform(-1, 1, (chains, len(start)))
        self.starts = [{"dense": point[:dense], "rest": point[dense:]} for point in points]

    def warm_up(self, acceptance: float, effort: int = 1) -> None:
        """Start afresh. The tuning itself is the first part of the next `draw`."""
        self.acceptance, self.steps = np.float64(acceptance), _WARM_UP * effort

    def draw(self, count: int, thin: int = 1) -> Trace:
        skipped = -(-self.steps // (BLOCK * thin))

        @float64
        def one_chain(start: dict[str, np.ndarray], seed: int) -> Trace:
            fixed = jax.device_put((self.log_density, start, jax.random.key(seed), self.acceptance))
            advance = partial(_advance, *fixed, warm_up=self.steps, thin=thin)
            state, blocks = advance(None)[0], []
            for _ in range(skipped - (-count // BLOCK)):
                state, record = advance(state)
                blocks.append(Trace(*map(np.array, record)))
            return joined(lambda parts: np.concatenate(parts)[:count], blocks[skipped:])

        with ThreadPoolExecutor() as pool:
            seeds = self.rng.integers(2**31, size=len(self.starts))
            return joined(np.stack, list(pool.map(one_chain, self.starts, seeds)))
