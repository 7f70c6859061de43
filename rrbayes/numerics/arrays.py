"""What lets one function serve a single fit, in NumPy, and a traced batch of fits, in JAX."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

T = TypeVar("T")
# A field of a container: a NumPy array on the host, or a JAX array in a kernel.
Leaf = Any
# Marks a field that is part of a compiled program, and not one of its arguments.
STATIC = {"static": True}


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*arrays: Any) -> Any:
    return jnp if is_traced(arrays) else np


def on_host(tree: T) -> T:
    """A kernel's result as NumPy arrays, unless it is being traced."""
    return tree if is_traced(tree) else jax.tree.map(np.array, tree)


def select(condition: Any, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def when(condition: Any, compute: Callable[[], T], otherwise: T) -> T:
    """A single fit computes, and so compiles, only what it needs. A batch computes both."""
    if is_traced(condition):
        return select(condition, compute(), otherwise)
    return compute() if condition else otherwise


def concatenated(trees: Any) -> Any:
    """Like trees of NumPy arrays, joined along their first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def stacked(trees: Any) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)


def sum_of(term: Callable[[Any], T], count: Any) -> T:
    """term(0) + ... + term(count - 1), as a loop that holds one term in memory at a time."""
    traced = jax.jit(term)  # so that the shape query and the loop share one trace
    stop = jnp.asarray(count, jnp.int32)
    zero = jax.tree.map(jnp.zeros_like, traced.eval_shape(stop))
    return jax.lax.fori_loop(
        jnp.int32(0), stop, lambda k, total: jax.tree.map(jnp.add, total, traced(k)), zero
    )
