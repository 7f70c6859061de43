"""Mapping a function of one replicate over many, on every core and device of every process."""

import itertools
import os
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather

from rrbayes.running.interruption import in_threads
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled
from rrbayes.running.progress import job


def lanes_for(cost: int) -> int:
    """Replicates for one device at a time, if each works on about `cost` numbers."""
    room = 2**16 if jax.default_backend() == "cpu" else 2**26
    return 2 ** int(np.log2(max(room // cost, 1)))


def _workers() -> int:
    """Batches in flight. XLA does not spread so small a program over a CPU's cores itself."""
    cores = (os.cpu_count() or 1) if jax.default_backend() == "cpu" else 0
    return max(cores, 2 * jax.local_device_count())


@compiled
def _batch(function: Callable[[Array], Array], replicates: Array) -> Array:
    return jax.vmap(function)(replicates)


def map_replicates(
    function: Callable[[Array], Array], replicates: np.ndarray, lanes: int, unit: str = "replicates"
) -> np.ndarray:
    """`function`, a pytree, at each replicate number. Devices never need each other's results."""

    def on_this_host(own: np.ndarray) -> np.ndarray:
        batches = np.resize(own, (-(-len(own) // lanes), lanes)).astype(np.uint32)
        copies = [jax.device_put(function, d) for d in jax.local_devices()[: len(batches)]]

        @float64
        def run(copy: Callable[[Array], Array], place: int) -> np.ndarray:
            found = np.array(_batch(copy, batches[place]))
            drawn.advance(min(lanes, len(own) - place * lanes))
            return found

        with job("Simulating", unit) as drawn:
            found = in_threads(
                run, itertools.cycle(copies), range(len(batches)), workers=_workers()
            )
        return np.concatenate(found)[: len(own)]

    return across_hosts(on_this_host, replicates)


@float64
def across_hosts(run: Callable[[np.ndarray], np.ndarray], replicates: np.ndarray) -> np.ndarray:
    """Give each process its share of the replicates, and every process all of the results."""
    hosts = jax.process_count()
    own = np.resize(replicates, (hosts, -(-len(replicates) // hosts)))[jax.process_index()]
    return np.array(process_allgather(run(own), tiled=True))[: len(replicates)]
