"""The paths that only large inputs take give what the plain ones do."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import rrbayes as rb

DIRECT = rb.designs.direct()


def test_a_fit_and_its_predictions_match_statsmodels():
    rng, n = np.random.default_rng(0), 70_001
    many = pd.DataFrame({"x": np.sort(rng.normal(size=n))})
    many["y"] = 1 * (rng.logistic(size=n) < many["x"] - 1)
    fit, theirs = rb.Model("y ~ x", DIRECT).fit(many), smf.logit("y ~ x", many).fit(disp=0)
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.coefficients["se"], theirs.bse, rtol=1e-5)
    expected = theirs.get_prediction(many).summary_frame()[["predicted", "se"]]
    np.testing.assert_allclose(fit.predict()[["estimate", "se"]], expected, rtol=1e-5)


def test_shares_of_many_categories_match_a_weighted_table():
    rng, n = np.random.default_rng(0), 5000
    data = pd.DataFrame({"y": rng.integers(2, size=n), "w": rng.uniform(1, 3, n)})
    data["town"] = pd.Categorical(rng.integers(50, size=n))
    found = rb.moments(data, "y", DIRECT, "town", survey=rb.Survey(weights="w")).by_state()
    table = pd.crosstab(data["y"], data["town"], data["w"], aggfunc="sum", normalize="index")
    np.testing.assert_allclose(found["estimate"], table.to_numpy().ravel())
