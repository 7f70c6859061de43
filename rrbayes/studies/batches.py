"""Mapping a function of one replicate over many, on every device of every process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

SHARED, SPLIT = PartitionSpec(), PartitionSpec("replicates")


def lanes_for(cost: int) -> int:
    """Replicates for one device at a time, if each works on about `cost` numbers."""
    room = 2**16 if jax.default_backend() == "cpu" else 2**26
    return 2 ** int(np.log2(max(room // cost, 1)))


@partial(jax.jit, static_argnums=0)
def _batch(mesh: Mesh, function: Callable[[Array], Any], replicates: Array) -> Any:
    # With check_vma on, JAX would add up the gradients of independent fits across devices.
    return jax.shard_map(
        lambda function, replicates: jax.vmap(function)(replicates),
        mesh=mesh,
        in_specs=(SHARED, SPLIT),
        out_specs=SPLIT,
        check_vma=False,
    )(function, replicates)


def map_replicates(function: Callable[[Array], Any], replicates: np.ndarray, lanes: int) -> Any:
    """`function`, a pytree, at each replicate number. Every process gets all results, in NumPy."""
    mesh = Mesh(np.array(jax.devices()), ("replicates",))
    size = lanes * mesh.size
    batches = np.resize(replicates, (-(-len(replicates) // size), size)).astype(np.uint32)

    def spread(array: Any, spec: PartitionSpec) -> Array:
        array = np.asarray(array)
        return jax.make_array_from_callback(
            array.shape, NamedSharding(mesh, spec), array.__getitem__
        )

    function = jax.tree.map(partial(spread, spec=SHARED), function)
    found = [_batch(mesh, function, spread(batch, SPLIT)) for batch in batches]
    found = process_allgather(found, tiled=True)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(replicates)], *found)
