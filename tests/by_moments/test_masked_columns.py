import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from masked_populations import EXAMPLE_2_NOISE, UNIFORM, covers
from scipy import stats

import rrbayes as rb

NOISE = {"x": EXAMPLE_2_NOISE, "y": UNIFORM}
NO_NOISE = dict.fromkeys(NOISE, rb.noise.discrete([1]))


def population(n, seed=0):
    rng = np.random.default_rng(seed)
    w, g = rng.normal(size=n), rng.choice(["a", "b"], n)
    x = rng.gamma(4, 2, n) * np.exp(0.2 * w)
    y = 20 + 2 * x + 3 * w + (g == "b") * x + rng.normal(0, 2, n)
    return pd.DataFrame({"x": x, "y": y, "w": w, "g": g})


def masked(data, seed=1):
    return data.assign(**{name: rb.mask(data[name], law, seed=seed) for name, law in NOISE.items()})


def test_without_noise_they_are_the_ordinary_estimates():
    data = population(300).assign(year=lambda d: 2000 + d.index % 20)
    formula = "y ~ x * g + w + year + I(year**2)"
    peer = smf.ols(formula, data).fit(cov_type="HC3", method="qr")
    ours = rb.masking.regression(formula, data, NO_NOISE).coefficients
    np.testing.assert_allclose(np.sort(ours["estimate"]), np.sort(peer.params), rtol=1e-6)
    np.testing.assert_allclose(np.sort(ours["se"]), np.sort(peer.bse), rtol=1e-4)
    covariances = rb.masking.covariance(data, NO_NOISE, ["x", "y", "w"])["estimate"]
    for (a, b), value in covariances.items():
        assert value == pytest.approx(data[a].cov(data[b]))
    correlation = rb.masking.correlation(data, NO_NOISE)["estimate"]["x", "y"]
    assert correlation == pytest.approx(data["x"].corr(data["y"]))


ESTIMATORS = {
    "interaction": lambda data, noise: (
        rb.masking.regression("y ~ x * g + w", data, noise).coefficients
    ),
    "masked predictor": lambda data, noise: (
        rb.masking.regression("w ~ y", data, noise).coefficients
    ),
    "logs": lambda data, noise: rb.masking.regression("log(x) ~ log(y)", data, noise).coefficients,
    "covariance": lambda data, noise: rb.masking.covariance(data, noise, ["x", "y", "w"]),
    "correlation": lambda data, noise: rb.masking.correlation(data, noise, ["x", "y", "w"]),
}


@pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=ESTIMATORS)
def test_they_recover_what_the_true_values_give(estimate):
    data = population(200_000)
    table, truth = estimate(masked(data), NOISE), estimate(data, NO_NOISE)["estimate"]
    assert (np.abs(table["estimate"] - truth) < 3.5 * table["se"]).all()
    assert (table["se"] < 0.03 * truth.abs().clip(lower=5)).all()


@pytest.mark.slow
@pytest.mark.parametrize("draws", [None, 500])
@pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=ESTIMATORS)
def test_coverage(estimate, draws):
    truth, hits = estimate(population(2_000_000, 999), NO_NOISE)["estimate"], []
    for seed in range(400):
        noise = {
            name: law.sample(draws, seed + 1000 * (name == "x")) if draws else law
            for name, law in NOISE.items()
        }
        hits.append(covers(estimate(masked(population(2000, seed), seed), noise), truth))
    print(np.mean(hits, axis=0))
    assert np.mean(hits, axis=0).min() > 0.91
    assert np.mean(hits) < 0.98


def test_one_noise_sample_for_two_columns_cancels_in_their_ratio():
    x = np.random.default_rng(0).gamma(4, 2, 50_000)
    data = pd.DataFrame({"x": rb.mask(x, UNIFORM, seed=1), "y": rb.mask(3 * x, UNIFORM, seed=1)})
    one, other = UNIFORM.sample(100, seed=1), UNIFORM.sample(100, seed=2)
    shared, apart = (
        rb.masking.regression("y ~ 0 + x", data, {"x": one, "y": sample}).coefficients["se"].item()
        for sample in (one, other)
    )
    assert shared < apart / 2


def test_synthetic_rows_keep_margins_and_correlations():
    data = population(20_000)[["x", "y", "w"]]
    synthetic = rb.masking.synthesize(masked(data), NOISE, list(data), n=100_000, seed=1)
    np.testing.assert_allclose(synthetic.corr(), data.corr(), atol=0.02)
    for name in data:
        assert stats.ks_2samp(synthetic[name], data[name]).statistic < 0.02


def test_correlations_estimated_past_one_still_give_valid_rows():
    x = np.random.default_rng(0).gamma(4, 2, 300)
    data = pd.DataFrame({name: rb.mask(x, UNIFORM, seed=k) for k, name in enumerate("abcde")})
    noise = dict.fromkeys(data, UNIFORM)
    with pytest.warns(rb.DesignWarning, match="outside"):
        table = rb.masking.correlation(data, noise)
    assert table["estimate"].max() > 1
    assert table.eval("lower <= estimate <= upper").all()
    assert (table.query("estimate <= 1")["upper"] <= 1).all()
    assert rb.masking.synthesize(data, noise, seed=1).corr().min(axis=None) > 0.85


def test_a_predictor_that_is_all_noise_is_an_error():
    data = population(500).assign(x=lambda d: 100 + d["w"] / 10)
    with pytest.raises(rb.FitError, match="swamps"):
        rb.masking.regression("y ~ x", masked(data), NOISE)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x**2)", "cannot be corrected"),
        ("y ~ center(x)", "cannot be corrected"),
        ("y ~ log(x):w", "cannot be corrected"),
        ("y ~ x + log(x)", "not both"),
        ("y ~ age", "'age'"),
        ("y ~ log(w)", "is nan where w = -"),
        ("y ~ w + I(2 * w)", "determine"),
        ("y ~ I(w == w.max())", "single record"),
        ("g ~ x", "one column"),
        ("y - w ~ x", "one column"),
        ("x + w", "must be a formula"),
    ],
)
def test_bad_formulas_are_refused(formula, message):
    with pytest.raises(rb.InputError, match=message):
        rb.masking.regression(formula, masked(population(100)), NOISE)


def test_a_name_with_a_dot_is_one_column():
    data = masked(population(2000))
    dotted = data.rename(columns={"x": "net.income"}).assign(net=np.nan)
    laws = {"net.income": NOISE["x"], "y": NOISE["y"], "net": UNIFORM}
    for term in ("{}", "log({})"):
        found = rb.masking.regression("y ~ " + term.format("`net.income`"), dotted, laws)
        plain = rb.masking.regression("y ~ " + term.format("x"), data, NOISE)
        np.testing.assert_allclose(found.coefficients, plain.coefficients)
    for term in ("center(`net.income`)", "I(`net.income` ** 2)"):
        with pytest.raises(rb.InputError, match="cannot be corrected"):
            rb.masking.regression(f"y ~ {term}", dotted, laws)


@pytest.mark.parametrize(
    ("term", "plain", "factor"),
    [
        ("I(x / 1000)", "x", 1000),
        ("I(-2 * x)", "x", -0.5),
        ("I(x * w)", "x:w", 1),
        ("np.log10(x / 7)", "log(x)", np.log(10)),
        ("I(log(1 / x) - 3)", "log(x)", -1),
    ],
)
def test_a_masked_column_may_change_its_unit(term, plain, factor):
    data = masked(population(2000))
    a, b = (rb.masking.regression(f"y ~ {own}", data, NOISE).coefficients for own in (term, plain))
    np.testing.assert_allclose(a.iloc[1, :2], b.iloc[1, :2] * [factor, abs(factor)], rtol=1e-8)


def test_a_regression_needs_a_masked_column():
    with pytest.raises(rb.InputError, match="none of the masked columns"):
        rb.masking.regression("w ~ g", masked(population(100)), NOISE)


@pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=ESTIMATORS)
def test_rows_with_blanks_are_dropped(estimate):
    data = masked(population(1500))
    data.loc[::7, "y"] = np.nan
    pd.testing.assert_frame_equal(estimate(data, NOISE), estimate(data.dropna(), NOISE))


@pytest.mark.parametrize("n", [25, 400])
def test_a_masked_outcome_is_a_scrambled_one(n):
    data, design = masked(population(n)), rb.scrambles.eichhorn_hayre(multiplier=UNIFORM)
    np.testing.assert_allclose(
        rb.masking.regression("y ~ w + g", data, NOISE).coefficients,
        rb.unscramble(data, "y ~ w + g", design).coefficients,
        rtol=1e-8,
    )
