"""Compiled programs, of which a process holds only so many.

Each takes hundreds of memory mappings, and Linux aborts a process at 65,530. `jax.jit` never lets
one go, so `compiled` stands in for it wherever Python calls a kernel.
"""

import gc
import hashlib
import itertools
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from functools import update_wrapper
from inspect import signature
from typing import Any, NamedTuple

import jax
from jax.core import Tracer
from jax.stages import Compiled as Executable

from rrbayes.running import progress, store
from rrbayes.running.interruption import stop_if_abandoned
from rrbayes.running.precision import check_process

MOST_PROGRAMS = 48
# Of one structure, only this many shapes are held, unless a shape is known to come back.
MOST_NEW_SHAPES = 3
_BUILDS_BETWEEN_SWEEPS = 40
# The settings of JAX that `precision.float64` leaves free, and that can change a program.
_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


class _Key(NamedTuple):
    structure: Hashable  # the function, its static arguments, and the tree of the others
    shapes: Hashable
    device: Any


class _Program:
    """One function for one shape of its arguments, loaded by the first thread that needs it."""

    def __init__(self, is_new: bool) -> None:
        self.is_new, self._loaded, self._lock = is_new, None, threading.Lock()

    def loaded(self, key: _Key, build: Callable[[], Executable]) -> Executable:
        with self._lock:
            if self._loaded is None:
                with progress.uncounted():
                    self._loaded = store.fetch((key.structure, repr(key.shapes)), key.device, build)
            return self._loaded


_held: OrderedDict[_Key, _Program] = OrderedDict()  # the least recently used first
_released: deque[int] = deque(maxlen=1000)  # the hashes of keys
_builds = itertools.count(1)
_lock = threading.Lock()


def _program(key: _Key) -> _Program:
    with _lock:
        if (program := _held.get(key)) is not None:
            _held.move_to_end(key)
            return program
        _held[key] = program = _Program(is_new=hash(key) not in _released)
        alike = [k for k, own in _held.items() if own.is_new and k.structure == key.structure]
        for old in alike[:-MOST_NEW_SHAPES] or list(_held)[:-MOST_PROGRAMS]:
            del _held[old]
            _released.append(hash(old))
        return program


def _forget_traces() -> None:
    """JAX keeps a trace of its own functions for every shape, a megabyte for each of our programs.

    `jax.clear_caches` would drop the user's programs too.
    """
    jitted = type(jax.jit(abs))
    functions: list[Any] = [own for own in gc.get_objects() if type(own) is jitted]
    for function in functions:
        if str(function.__module__).partition(".")[0] in ("jax", "numpyro", "optax", "rrbayes"):
            function.clear_cache()


class Compiled:
    """A kernel that runs as a compiled program, and returns only when that has finished."""

    def __init__(self, function: Callable[..., Any], static: Sequence[str]) -> None:
        update_wrapper(self, function)
        self._function, self._static, self._signature = function, static, signature(function)
        self._as_jit = jax.jit(function, static_argnames=static)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs).arguments
        static = tuple((name, given.pop(name)) for name in self._static if name in given)
        leaves, tree = jax.tree.flatten(given)
        if jax.config.jax_disable_jit or any(isinstance(own, Tracer) for own in leaves):  # pyright: ignore
            return self._as_jit(*args, **kwargs)
        check_process()
        stop_if_abandoned()
        if (device := _device(leaves)) is None:
            return self._as_jit(*args, **kwargs)

        def build() -> Executable:
            def flat(*leaves: Any) -> Any:
                return self._function(**jax.tree.unflatten(tree, leaves), **dict(static))

            if next(_builds) % _BUILDS_BETWEEN_SWEEPS == 0:
                _forget_traces()
            flat.__name__ = self._function.__name__
            return jax.jit(flat).lower(*leaves).compile()

        settings = tuple(getattr(jax.config, name) for name in _SETTINGS)
        shapes = tuple((own.shape, own.dtype, own.weak_type) for own in map(jax.typeof, leaves))
        key = _Key((self, static, tree, settings), shapes, device)
        # Unlike a conversion to NumPy, this wait yields to Ctrl-C.
        return jax.block_until_ready(_program(key).loaded(key, build)(*leaves))

    def __reduce__(self) -> str:
        return self._function.__qualname__


def compiled(function: Callable[..., Any] | None = None, *, static: Sequence[str] = ()) -> Any:
    """Decorate a kernel, as `jax.jit` would with `static_argnames=static`."""
    if function is None:
        return lambda function: Compiled(function, static)
    return Compiled(function, static)


def fingerprint(function: Callable[..., Any], *examples: Any) -> str:
    """What a user's function computes now, for a program's key: it may read their variables."""
    afresh = jax.jit(lambda *given: function(*given))
    return hashlib.sha256(afresh.lower(*examples).as_text().encode()).hexdigest()


def _device(leaves: list[Any]) -> Any:
    """The device that the arguments are tied to, or the default one. None if they span several."""
    arrays = (own for own in leaves if isinstance(own, jax.Array) and own.committed)
    if tied := set().union(*(own.devices() for own in arrays)):
        return tied.pop() if len(tied) == 1 else None
    default = jax.config.jax_default_device  # pyright: ignore
    return jax.local_devices(backend=default)[0] if isinstance(default, str | None) else default
