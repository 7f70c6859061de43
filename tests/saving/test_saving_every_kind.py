import numpy as np
import pandas as pd
import pytest
from stories import regression_survey

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
NOISE = rb.noise.uniform(0.5, 1.5)
DATA = regression_survey(0, 1500).assign(z=lambda d: rb.mask(np.exp(d["x"] / 2), NOISE, seed=1))
SCRAMBLE = rb.scrambles.eichhorn_hayre(multiplier=NOISE)
RESULTS = {
    "moments": lambda: rb.moments(DATA, "y", FORCED, "g"),
    "amounts": lambda: rb.unscramble(DATA, "z ~ x", SCRAMBLE),
    "survey fit": lambda: rb.Model("y ~ x + g", FORCED).fit(DATA, survey=rb.Survey(weights="z")),
    "bootstrap": lambda: rb.Model("y ~ x + g", FORCED).fit(DATA).bootstrap(20, seed=1),
    "regression": lambda: rb.masking.regression("z ~ x", DATA, {"z": NOISE}),
    "parametric": lambda: rb.masking.fit_parametric(DATA["z"], NOISE, "lognormal"),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_the_summary_comes_back(kind, tmp_path):
    result = RESULTS[kind]()
    rb.save(result, tmp_path / "result.json")
    before, after = result.summary(), rb.load(tmp_path / "result.json").summary()
    assert (after.title, list(after.notes)) == (before.title, list(before.notes))
    for name, table in before.tables.items():
        pd.testing.assert_frame_equal(after.tables[name], table, check_index_type=False)
