"""Compiled programs are bounded in memory and on disk, and a stored one is never the wrong one."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import rrbayes as rb
from rrbayes.running import programs, store
from rrbayes.samplers.draws import map_draws

SCRIPT = """
import jax, numpy as np, rrbayes as rb
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append("backend_compile" in event)
)
x = np.arange(300) % 7
model = rb.Model("y ~ x", rb.designs.warner(p_statement=0.9))
fit = model.fit({"y": np.arange(300) % 5 < 2, "x": x}, prior="weak")
print(fit.coefficients.to_numpy().tolist())
print(sum(compiled))
"""


def in_a_new_process(folder, script=SCRIPT, **settings):
    env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    env |= {"RRBAYES_CACHE_DIR": str(folder), **settings}
    run = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    *result, compilations = run.stdout.splitlines()
    return result, int(compilations)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    if jax.config.jax_compilation_cache_dir:
        pytest.skip("JAX's own cache is on")
    monkeypatch.setenv("RRBAYES_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(programs, "_held", type(programs._held)())
    return tmp_path / "programs"


def test_a_second_process_compiles_nothing_and_a_damaged_program_is_replaced(tmp_path):
    result, compilations = in_a_new_process(tmp_path)
    assert compilations > 0
    assert in_a_new_process(tmp_path) == (result, 0)
    smallest = min((tmp_path / "programs").iterdir(), key=lambda path: path.stat().st_size)
    smallest.write_bytes(smallest.read_bytes()[:-100])
    assert in_a_new_process(tmp_path) == (result, 1)
    assert in_a_new_process(tmp_path) == (result, 0)


def test_changed_source_is_compiled_anew(tmp_path):
    copy = shutil.copytree(Path(rb.__file__).parent, tmp_path / "copy" / "rrbayes")
    script = f"import sys; sys.path.insert(0, {str(copy.parent)!r})\n{SCRIPT}"
    first = in_a_new_process(tmp_path, script)
    (copy / "errors.py").write_text((copy / "errors.py").read_text() + "\n")
    assert in_a_new_process(tmp_path, script) == first


def test_a_users_function_is_never_stored(folder):
    for factor in (2, 3):

        def scaled(point, factor=factor):
            return factor * point

        scaled.__qualname__ = "scaled"  # as if a script had been edited between two runs
        assert map_draws(Partial(scaled), np.ones((1, 1))) == factor
    assert not folder.exists()
    data = {"y": [0, 1, 1], "z": [1, 2, 3]}
    ours = rb.Model("y ~ 1", rb.designs.direct(), outcome="z ~ 1", family="poisson")
    ours.fit(data)
    stored, own = set(folder.glob("*")), rb.Family(**vars(ours.spec.family))
    rb.Model("y ~ 1", rb.designs.direct(), outcome="z ~ 1", family=own).fit(data)
    assert set(folder.glob("*")) == stored


@pytest.mark.parametrize("setting", ["", "a file"])
def test_the_store_can_be_off_or_unusable(setting, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    Path("a file").touch()
    monkeypatch.setenv("RRBAYES_CACHE_DIR", setting)
    assert map_draws(Partial(jnp.square), np.full((1, 1), 3.0)) == 9
    assert os.listdir() == ["a file"]


def test_the_store_drops_its_oldest_programs(folder, monkeypatch):
    map_draws(Partial(jnp.square), np.ones((1, 1)))
    (first,) = folder.iterdir()
    monkeypatch.setattr(store, "MOST_BYTES", 3.5 * first.stat().st_size)
    for width in range(2, 9):
        map_draws(Partial(jnp.square), np.ones((1, width)))
    assert not first.exists()
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= store.MOST_BYTES


def test_shapes_that_come_back_stay_at_hand(fetched):
    for _ in range(3):
        fetched.clear()
        for width in range(1, 9):
            map_draws(Partial(jnp.cos), np.ones((1, width)))
    assert not fetched


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_mappings_level_off(folder, monkeypatch):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 10)
    counts = []
    for power in range(60):
        map_draws(Partial(lambda point, power=power: point**power), np.ones((1, 3)))
        gc.collect(0)
        counts.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert counts[-1] - counts[19] < (counts[9] - counts[0]) / 2


def test_a_stored_program_gives_results_of_the_usual_type(folder):
    values = np.ones(3, np.float32)
    fresh = programs.compiled(jax.nn.softplus)(values)
    programs._held.clear()
    assert len(list(folder.iterdir())) == 1
    assert jax.typeof(programs.compiled(jax.nn.softplus)(values)) == jax.typeof(fresh)


def test_traces_are_forgotten_but_not_the_users_programs(folder, monkeypatch):
    traced = []
    users = jax.jit(lambda x: traced.append(x) or x + 1)
    users(1.0)
    monkeypatch.setattr(programs, "_BUILDS_BETWEEN_SWEEPS", 1)
    counts = []
    for width in range(1, 31):
        map_draws(Partial(lambda point: jnp.sort(jnp.cumsum(point)).var()), np.ones((1, width)))
        programs._held.clear()
        if width % 10 == 0:
            gc.collect()
            counts.append(sum(type(own).__name__ == "Jaxpr" for own in gc.get_objects()))
    assert counts[2] <= counts[0] + 10
    users(1.0)
    assert len(traced) == 1
