"""NUTS for posteriors with thousands of coordinates, where no dense picture of them fits."""

from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer.hmc import hmc

from rrbayes.running.interruption import Pace, in_threads
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job
from rrbayes.samplers.nuts import BLOCK, FIRST_LEAPFROGS, Trace, iterate_block, joined, whole_block

_WARM_UP = 500


@compiled(static=["warm_up"])
def _advance(
    log_density: Partial,
    start: dict[str, Array],
    key: Array,
    acceptance: Array,
    state: Any,
    first: Array,
    leapfrogs: Array,
    warm_up: int,
) -> Any:
    """`iterate_block` for one chain, or without a `state` its first state."""

    def potential(point: dict[str, Array]) -> Array:
        return -log_density(_flat(point))

    begin, step = cast("Any", hmc(potential, algo="NUTS"))
    initial = begin(
        start, warm_up, target_accept_prob=acceptance, dense_mass=[("dense",)], rng_key=key
    )
    if state is None:
        return initial

    def iterate(state: Any, _: Array) -> tuple[Any, Trace]:
        state = step(state)
        record = state.energy, state.diverging, state.num_steps, np.array(False)
        return state, Trace(_flat(state.z), -state.potential_energy, *record)  # pyright: ignore

    return iterate_block(iterate, state, len(_flat(start)), first, leapfrogs)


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
        skipped, kept = -(-self.steps // (BLOCK * thin)) * thin, -(-count * thin // BLOCK)

        @float64
        def one_chain(start: dict[str, np.ndarray], seed: int) -> Trace:
            fixed = jax.device_put((self.log_density, start, jax.random.key(seed), self.acceptance))
            advance = partial(_advance, *fixed, warm_up=self.steps)
            state, pace, traces = advance(None, None, None), Pace(FIRST_LEAPFROGS), []
            for block in range(skipped + kept):
                state, trace = whole_block(advance, state, thin, pace, sampled.advance)
                if block >= skipped:
                    traces.append(trace)
            return joined(lambda parts: np.concatenate(parts)[:count], traces)

        seeds = self.rng.integers(2**31, size=len(self.starts))
        with job("Sampling", "iterations", len(seeds) * (skipped + kept) * BLOCK) as sampled:
            return joined(np.stack, in_threads(one_chain, self.starts, seeds))
