import gc
import os
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent

# Compiling dominates the suite, so workers and reruns share compiled programs.
jax.config.update("jax_compilation_cache_dir", os.fspath(ROOT / ".pytest_cache" / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data, which the project may read but not hold."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("third-party reference data are not in ../shared")
    return folder


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    """Each holds many memory mappings, and the whole suite's would pass the kernel's limit."""
    yield
    jax.clear_caches()
    gc.collect()
