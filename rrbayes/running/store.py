"""Compiled programs kept on disk between processes, which spares both tracing and compiling.

JAX's own cache is a setting of the whole process, and so is the user's to turn on. Where it is on,
it serves instead: a program that came out of it cannot be written again.
"""

import copyreg
import hashlib
import io
import os
import pickle
import platform
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from inspect import ismethod
from pathlib import Path
from typing import Any

import jax
import jaxlib.utils
import jaxlib.version
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled
from platformdirs import user_cache_path

from rrbayes.running.drafts import replacing

MOST_BYTES = 250_000_000
# A name in these packages means the same code for as long as their versions stay. A user's may not.
_LIBRARIES = ["jax", "jaxlib", "numpy", "numpyro", "optax", "scipy"]
_VERSIONED = {"rrbayes", *_LIBRARIES, "builtins", "collections", "copyreg"}
# Taken now, before an edit or an upgrade can part the files from the running code.
_SOURCE = hashlib.sha256(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
).hexdigest()


def fetch(identity: Any, device: Any, build: Callable[[], Compiled]) -> Compiled:
    """The stored program of this `identity`, or else a new one. A fault here costs only time."""
    folder = os.environ.get("RRBAYES_CACHE_DIR", user_cache_path("rrbayes"))
    path = None
    if folder and not jax.config.jax_compilation_cache_dir:  # pyright: ignore
        with suppress(Exception):
            path = Path(folder).expanduser() / "programs" / _name(identity, device)
            return _load(path, device)
    with _quietly():
        program = build()
    if path is not None:
        with suppress(Exception):
            _save(path, program)
    return program


class _Naming(pickle.Pickler):
    """Writes functions and classes as their names, and refuses those that a name cannot tell."""

    def persistent_id(self, obj: Any) -> str | None:
        if not callable(obj) or not hasattr(obj, "__qualname__") or ismethod(obj):
            return None
        if str(obj.__module__).partition(".")[0] not in _VERSIONED or "<" in obj.__qualname__:
            raise pickle.PicklingError(obj.__qualname__)
        return f"{obj.__module__}.{obj.__qualname__}"


def _name(identity: Any, device: Any) -> str:
    pickler = _Naming(written := io.BytesIO())
    pickler.fast = True  # so that equal objects are written alike, shared or not
    settings = sorted((name, str(own)) for name, own in jax.config.values.items())
    backend = device.id, device.device_kind, device.client.platform_version
    pickler.dump((identity, backend, settings, os.environ.get("XLA_FLAGS"), _SOURCE, _machine()))
    return hashlib.sha256(written.getvalue()).hexdigest()


@cache
def _machine() -> str:
    """The host is named because a cluster's nodes share a home folder, but not a processor."""
    instructions = np.show_config("dicts").get("SIMD Extensions")
    versions = [sys.version, *map(version, _LIBRARIES)]
    return repr((platform.node(), platform.machine(), os.cpu_count(), instructions, versions))


def _load(path: Path, device: Any) -> Compiled:
    image, arguments, results = pickle.loads(zlib.decompress(path.read_bytes()))
    if b"lapack_" in image:
        # JAX links its linear algebra only when it first lowers some.
        _link_linear_algebra()
    with _quietly():
        program = serialize_executable.deserialize_and_load(
            image, arguments, results, device.client, [device]
        )
    with suppress(OSError):
        path.touch()
    return program


@cache
def _link_linear_algebra() -> None:
    jax.jit(jax.numpy.linalg.cholesky).lower(np.ones((2, 2), np.float32))


def _save(path: Path, program: Compiled) -> None:
    if (layout := getattr(jax.typeof(0), "layout", None)) is not None:
        # JAX 0.12 compares this constant by identity, so a copy would give results a foreign type.
        copyreg.pickle(type(layout), repr)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(zlib.compress(pickle.dumps(serialize_executable.serialize(program)), 1))
    entries = [(own.stat(), own.path) for own in os.scandir(path.parent)]
    total = 0
    for status, name in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (total := total + status.st_size) > MOST_BYTES:
            os.unlink(name)


@contextmanager
def _quietly() -> Iterator[None]:
    """jaxlib 0.9 logs up to 20 kB of harmless errors about each program that it loads."""
    if not jaxlib.version.__version__.startswith("0.9."):
        yield
        return
    jaxlib.utils.absl_set_min_log_level(3)
    try:
        yield
    finally:
        jaxlib.utils.absl_set_min_log_level(int(os.environ.get("TF_CPP_MIN_LOG_LEVEL", 1)))
