"""rrbayes leaves the user's own process as it found it."""

import importlib.metadata
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from stories import regression_survey

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)


def test_fits_from_threads_equal_fits_in_turn():
    def table(seed):
        return rb.Model("y ~ x + g", FORCED).fit(regression_survey(seed, 1500)).prevalence(by="g")

    with ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(pool.map(table, range(8))):
            pd.testing.assert_frame_equal(found, table(seed))


def test_random_state_and_precision_are_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    rb.Model("y ~ x + g", FORCED).fit(regression_survey(0, 1500)).summary()
    rb.mask(FORCED.randomize([0, 1]) + 1, rb.noise.uniform(0.5, 1.5))
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002
    assert jax.numpy.ones(1).dtype == np.float32


def test_fitting_loads_no_optional_package():
    script = """
import sys, rrbayes as rb
assert "jax" not in sys.modules
print(rb.Model("y ~ 1", rb.designs.direct()).fit({"y": [0, 1, 1]}))
assert not {"arviz", "matplotlib", "numpyro", "optax"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_masking_and_sampling_from_threads_equal_those_in_turn():
    noise = rb.noise.uniform(0.5, 1.5)

    def job(seed):
        masked = rb.mask(np.random.default_rng(seed).lognormal(size=500), noise, seed=seed)
        posterior = rb.Model("y ~ 1", FORCED).sample(regression_survey(seed, 200), seed=seed)
        return pd.concat([rb.unmask(masked, noise).mean(), posterior.prevalence()])

    with ThreadPoolExecutor(3) as pool:
        for seed, found in enumerate(pool.map(job, range(3))):
            pd.testing.assert_frame_equal(found, job(seed))


def test_arrays_are_neither_changed_nor_kept():
    data = {name: np.array(own) for name, own in regression_survey(0, 1500)[["x", "y"]].items()}
    before = {name: own.copy() for name, own in data.items()}
    fit = rb.Model("y ~ x", FORCED).fit(data)
    on_device = jax.numpy.exp(data["x"])
    rb.unmask(on_device, rb.noise.uniform(0.9, 1.1))
    np.testing.assert_equal(data, before)
    np.testing.assert_allclose(on_device, np.exp(before["x"]), rtol=1e-6)
    expected = fit.predict()
    data["x"][:] = 0
    pd.testing.assert_frame_equal(fit.predict(), expected)


def test_the_users_jax_settings_change_no_result():
    data, model = regression_survey(0, 1500), rb.Model("y ~ x + g", FORCED)
    expected = model.fit(data).prevalence(by="g")
    with jax.enable_x64(True), jax.default_prng_impl("rbg"):
        pd.testing.assert_frame_equal(model.fit(data).prevalence(by="g"), expected)
        assert jax.numpy.ones(1).dtype == np.float64


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only its CPU compiler is faulty")
def test_a_jaxlib_that_sums_wrongly_is_refused(monkeypatch):
    monkeypatch.setattr("jaxlib.version.__version__", "0.10.2")
    with pytest.raises(rb.RRBayesError, match="pip install"):
        rb.Model("y ~ 1", FORCED).fit({"y": [0, 1, 1]})


def test_the_version_is_the_installed_one():
    assert rb.__version__ == importlib.metadata.version("rrbayes")


@pytest.mark.parametrize(
    "setting",
    [
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.transfer_guard("disallow"),
    ],
)
def test_strict_settings_of_jax_break_nothing(setting):
    model = rb.Model("y ~ x", FORCED, outcome="years ~ y", family="poisson", link="cloglog")
    data = regression_survey(0, 300).assign(years=np.arange(300) % 4)
    with setting:
        found = model.fit(data).by_state()
    pd.testing.assert_frame_equal(found, model.fit(data).by_state())


def test_threads_leave_the_warning_filters_alone():
    data, model = regression_survey(0, 300), rb.Model("y ~ C(g) + scale(x)", FORCED)
    model.fit(data)
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.fit, [data] * 60))
    assert warnings.filters == before


def test_a_computed_level_that_the_fit_did_not_see_is_refused():
    data = regression_survey(0, 300).assign(k=np.arange(300) % 4)
    fit = rb.Model("y ~ C(k // 2)", FORCED).fit(data)
    with pytest.raises(rb.InputError, match="no level 4"):
        fit.predict({"k": [1, 9]})
    with warnings.catch_warnings(action="ignore"), pytest.raises(rb.InputError, match="level 'c'"):
        rb.Model("y ~ C(g, levels=['a', 'b'])", FORCED).fit(data)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_worker_is_refused_and_does_not_hang():
    script = """
import multiprocessing, rrbayes as rb
model, data = rb.Model("y ~ 1", rb.designs.direct()), {"y": [0, 1, 1]}
model.fit(data)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(model.fit, [data])
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert "get_context('spawn')" in run.stderr
