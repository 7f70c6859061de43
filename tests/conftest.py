import gc
import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from rrbayes.running import store

ROOT = Path(__file__).parent.parent

# Compiling dominates the suite, so workers and reruns share programs, but not with the user.
os.environ["RRBAYES_CACHE_DIR"] = os.fspath(ROOT / ".pytest_cache")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data, which the project may read but not hold."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("third-party reference data are not in ../shared")
    return folder


@pytest.fixture
def fetched(monkeypatch):
    """The names of the programs that had to be compiled or loaded, as they were not at hand."""
    names, fetch = [], store.fetch

    def noting(identity, *rest):
        names.append(identity[0][0].__name__)
        return fetch(identity, *rest)

    monkeypatch.setattr(store, "fetch", noting)
    return names


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    """Those of the tests' own `jax.jit`, whose memory mappings would pass the kernel's limit."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(scope="session")
def eia(shared):
    return pd.read_csv(shared / "masking" / "data" / "EIA.csv")["OTHREVENUE"].astype(float)


@pytest.fixture(scope="session")
def survey():
    random, n = np.random.default_rng(0), 400
    trait = random.random(n) < 0.35
    said = np.where(random.random(n) < 0.8, trait, ~trait)
    return pd.DataFrame(
        {
            "answer": np.where(said, "yes", "no"),
            "city": random.choice(["Genève", "Zürich"], n),
            "age": random.integers(18, 70, n),
            "income": random.lognormal(10, 0.5, n).round(2),
        }
    )
