"""rrbayes leaves the user's own process as it found it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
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
