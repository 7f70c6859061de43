"""`survey=` on the moment estimators, against a jackknife of their own estimates."""

import numpy as np
import pandas as pd
import pytest
from feature_mixes import FORCED
from stories import forced

import rrbayes as rb

NOISE = rb.noise.uniform(0.6, 1.4)
ESTIMATORS = {
    "traits": lambda data, survey: rb.correlation(data, {"y": FORCED}, "x", survey=survey),
    "covariance": lambda data, survey: rb.masking.covariance(
        data, {"m": NOISE}, ["m", "x"], survey=survey
    ),
    "correlation": lambda data, survey: rb.masking.correlation(
        data, {"m": NOISE}, ["m", "x"], survey=survey
    ),
    "regression": lambda data, survey: (
        rb.masking.regression("x ~ m", data, {"m": NOISE}, survey=survey).coefficients
    ),
    "raw moments": lambda data, survey: rb.masking.raw_moments(
        data["m"], NOISE, data=survey and data, survey=survey
    ),
}
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


@pytest.fixture(scope="module")
def data():
    rng, psu = np.random.default_rng(0), np.arange(80).repeat(25)
    x = rng.normal(size=80)[psu] / 2 + rng.normal(size=2000)
    amount = (8 + x + rng.normal(size=2000)) * rng.uniform(0.6, 1.4, 2000)
    trait = rng.logistic(size=2000) < x
    weights = rng.integers(1, 4, 2000) + (x > 0)
    return pd.DataFrame({"psu": psu, "x": x, "m": amount, "y": forced(rng, trait), "w": weights})


@every_estimator
def test_weights_act_as_repeated_rows(estimator, data):
    weighted = estimator(data, rb.Survey(weights="w"))["estimate"]
    repeated = estimator(data.loc[data.index.repeat(data["w"])], None)["estimate"]
    np.testing.assert_allclose(weighted, repeated, rtol=1e-3)  # they divide by another n - 1


@every_estimator
def test_errors_are_those_of_leaving_out_each_cluster(estimator, data):
    survey = rb.Survey(weights="w", clusters="psu")
    without = [estimator(data[data["psu"] != k], survey)["estimate"] for k in range(80)]
    np.testing.assert_allclose(
        estimator(data, survey)["se"], np.std(without, 0) * 79**0.5, rtol=0.05
    )


@every_estimator
def test_a_census_keeps_the_noise(estimator, data):
    census = estimator(data, rb.Survey(fraction=1.0))
    np.testing.assert_allclose(census["se"], estimator(data, None)["se"], rtol=0.02)


def test_raw_moments_keep_each_value_with_its_weight():
    data = pd.DataFrame({"m": [4.0, np.nan, 1, 2], "w": [1, 5, 2, 3]})
    design = {"data": data, "survey": rb.Survey(weights="w")}
    mean = rb.masking.raw_moments(data["m"], NOISE, **design)["estimate"].iloc[0]
    assert mean == pytest.approx(2 / NOISE.mean)
    with pytest.raises(rb.InputError, match="different row labels"):
        rb.masking.raw_moments(data["m"].sort_values(), NOISE, **design)
