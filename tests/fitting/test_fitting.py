import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference_cases import assert_matches
from scipy import special, stats
from stories import (
    CURVES,
    LAWS,
    bourke_survey,
    columns_of,
    forced,
    maximised,
    population,
    regression_survey,
)

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
UNRELATED = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)
BOURKE = rb.Model("y ~ 1", UNRELATED, outcome="years ~ y", family="poisson")


def check(fit, loglik, n):
    target = maximised(loglik, np.zeros(fit.n_parameters))
    assert_matches(fit.coefficients, fit.loglik, fit.n, {**target, "n": n})


@pytest.mark.parametrize("link", CURVES)
def test_regression_matches_scipy(link):
    data = regression_survey(0, 1500)
    x, y = columns_of(data), data["y"].to_numpy()
    fit = rb.Model("y ~ x + g", FORCED, link=link).fit(data)
    check(fit, lambda b: stats.bernoulli.logpmf(y, 1 / 6 + 2 / 3 * CURVES[link](x @ b)).sum(), 1500)


def test_per_row_design_matches_scipy():
    rng, data, trait = population(1, 1500)
    p = rng.choice([0, 0.15, 0.8, 1], len(data))
    data = data.assign(p=p, y=np.where(trait == (rng.random(len(p)) < p), "Same", "different "))
    x, same = columns_of(data), (data["y"] == "Same").to_numpy()
    fit = rb.Model("y ~ x + g", rb.designs.crosswise(p_unrelated_yes="p")).fit(data)
    check(
        fit,
        lambda b: stats.bernoulli.logpmf(same, 1 - p + (2 * p - 1) * special.expit(x @ b)).sum(),
        1500,
    )


@pytest.mark.parametrize("family", LAWS)
def test_outcome_matches_scipy(family):
    rng, data, trait = population(2, 1500)
    z = LAWS[family](0.5 + trait + 0.3 * data["x"], -0.7 + 0.3 * trait).rvs(random_state=rng)
    data = data.assign(y=forced(rng, trait), z=z)
    scale = None if family in ("poisson", "bernoulli") else "~ y"
    fit = rb.Model("y ~ 1", FORCED, outcome="z ~ y + x", family=family, scale=scale).fit(data)
    x, y = data["x"].to_numpy(), data["y"].to_numpy()

    def loglik(b):
        total = 0
        for s in (0, 1):
            law = LAWS[family](b[1] + b[2] * s + b[3] * x, b[4] + b[5] * s if scale else 0)
            density = law.pmf(z) if hasattr(law, "pmf") else law.pdf(z)
            total += special.expit((2 * s - 1) * b[0]) * np.where(y == s, 5 / 6, 1 / 6) * density
        return np.log(total + 1e-300).sum()

    b = fit.coefficients["estimate"].to_numpy()
    assert_matches(fit.coefficients, fit.loglik, fit.n, {**maximised(loglik, b + 0.05), "n": 1500})
    laws = [
        LAWS[family](b[1] + b[2] * s + b[3] * x, b[4] + b[5] * s if scale else 0) for s in (0, 1)
    ]
    expected = [
        *(law.mean().mean() for law in laws),
        *(law.var().mean() + law.mean().var() for law in laws),
    ]
    table = fit.by_state()
    np.testing.assert_allclose(table["estimate"], expected[: len(table)], rtol=1e-9)


def test_direct_design_matches_statsmodels():
    rng, data, trait = population(3, 1500)
    data = data.assign(y=trait, k=rng.integers(0, 2, 1500) + trait)
    ours, theirs = (
        rb.Model("y ~ g + x", rb.designs.direct()).fit(data),
        smf.logit("y ~ g + x", data).fit(disp=0),
    )
    np.testing.assert_allclose(ours.coefficients[["lower", "upper"]], theirs.conf_int(), atol=1e-7)
    assert (ours.aic, ours.bic) == pytest.approx((theirs.aic, theirs.bic))
    assert ours.information.largest_fraction == pytest.approx(0, abs=1e-12)
    effects = theirs.get_margeff()
    np.testing.assert_allclose(ours.effects("x")["estimate"], effects.margeff[-1], rtol=1e-7)
    ours = rb.Model("k ~ x", rb.designs.direct(categories=3)).fit(data)
    theirs = smf.mnlogit("k ~ x", data).fit(disp=0)
    np.testing.assert_allclose(
        ours.coefficients["estimate"], theirs.params.T.to_numpy().ravel(), atol=1e-7
    )
    np.testing.assert_allclose(ours.coefficients["se"], theirs.bse.T.to_numpy().ravel(), rtol=1e-5)


def test_ordinal_matches_statsmodels():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    rng, data, _ = population(4, 1500)
    data["k"] = np.digitize(data["x"] + rng.logistic(size=1500), [-1, 0.3, 1.5])
    ours = rb.Model("k ~ x", rb.designs.direct(categories=4), link="ordinal").fit(data)
    theirs = OrderedModel(data["k"], data[["x"]], distr="logit").fit(method="newton", disp=0)
    slope, first, *log_widths = theirs.params
    np.testing.assert_allclose(
        ours.coefficients["estimate"], [-first, slope, *log_widths], atol=1e-5
    )
    assert ours.loglik == pytest.approx(theirs.llf)


def test_plain_em_is_equations_3_2_and_3_3():
    data = bourke_survey(5, 1000)
    fit = BOURKE.fit(data, method="em")
    trace, x = fit.trace[["prevalence", "mean[1]", "mean[0]"]].to_numpy(), data["years"].to_numpy()
    answer_if_trait = np.where(data["y"] == 1, 0.85, 0.15)
    pi, m1, m2 = trace[0]
    for iterate in trace[1:]:
        with_trait = stats.poisson.pmf(x, m1) * answer_if_trait * pi
        z = with_trait / (with_trait + stats.poisson.pmf(x, m2) * (1 - answer_if_trait) * (1 - pi))
        pi, m1, m2 = z.mean(), x @ z / z.sum(), x @ (1 - z) / (1 - z).sum()
        np.testing.assert_allclose(iterate, [pi, m1, m2], rtol=1e-9)
    assert len(trace) > 20
    assert (np.diff(fit.trace["loglik"]) > -1e-10).all()
    pd.testing.assert_frame_equal(fit.by_state(), BOURKE.fit(data).by_state(), rtol=1e-5)
    with pytest.raises(rb.FitError, match="still moving after 5"):
        BOURKE.fit(data, method="em", max_iterations=5)


def test_information_of_a_prevalence_in_closed_form():
    fit = rb.Model("y ~ 1", FORCED).fit({"y": [1, 0], "n": [400, 600]}, counts="n")
    pi, information = 0.35, fit.information
    assert information.complete.iloc[0, 0] == pytest.approx(1000 * pi * (1 - pi))
    assert information.observed.iloc[0, 0] == pytest.approx(
        1000 * (2 / 3 * pi * (1 - pi)) ** 2 / 0.24
    )
    assert information.fraction_missing.item() == pytest.approx(
        1 - (2 / 3) ** 2 * pi * (1 - pi) / 0.24
    )


def test_saturated_categorical_outcome_equals_the_moment_estimates():
    rng, data, trait = population(6, 3000)
    data["y"] = forced(rng, trait)
    fit = rb.Model("y ~ 1", FORCED, outcome="g ~ y", family="categorical").fit(data)
    pd.testing.assert_frame_equal(
        fit.by_state(), rb.moments(data, "y", FORCED, "g").by_state(), rtol=1e-3
    )


def test_errors_include_the_sampling_of_covariates():
    data = regression_survey(7, 1500)
    grouped, pooled = (rb.Model(f, FORCED).fit(data) for f in ("y ~ g", "y ~ 1"))
    pd.testing.assert_frame_equal(grouped.prevalence(), pooled.prevalence(), rtol=1e-6)
    alone = rb.Model("y ~ 1", FORCED).fit(data[data["g"] == "b"]).prevalence().to_numpy()[0]
    np.testing.assert_allclose(grouped.prevalence(by="g").loc["b"], alone, rtol=1e-6)
    np.testing.assert_allclose(grouped.predict({"g": ["b"]}).iloc[0], alone, rtol=1e-6)
    census = grouped.prevalence(data={"g": ["a", "b"], "size": [1e6, 3e6]}, counts="size")
    parts = grouped.prevalence(by="g").loc[["a", "b"]]
    assert census["estimate"].item() == pytest.approx(parts["estimate"] @ [0.25, 0.75])
    assert census["se"].item() == pytest.approx(np.linalg.norm(parts["se"] * [0.25, 0.75]))


def test_likelihood_ratio_tests():
    data = regression_survey(8, 1500)
    full, reduced, other = (rb.Model(f, FORCED).fit(data) for f in ("y ~ x + g", "y ~ x", "y ~ g"))
    statistic = 2 * (full.loglik - reduced.loglik)
    expected = [statistic, 2, stats.chi2.sf(statistic, 2)]
    np.testing.assert_allclose(full.lr_test(reduced).iloc[0], expected)
    np.testing.assert_allclose(full.lr_tests().loc["trait", "g"], expected, rtol=1e-7)
    with pytest.raises(rb.InputError, match="not a special case"):
        other.lr_test(reduced)
    with pytest.raises(rb.InputError, match="different rows"):
        full.lr_test(rb.Model("y ~ x", FORCED).fit(data.iloc[1:]))


@pytest.mark.parametrize("seed", range(3))
def test_row_order_and_relabelled_answers_change_nothing(seed):
    data = regression_survey(seed, 1500)
    table = rb.Model("y ~ x + g", FORCED).fit(data).coefficients
    words = data.assign(y=data["y"].map({0: 2, 1: "ja"})).sample(frac=1, random_state=seed)
    again = rb.Model("y ~ x + g", FORCED, answers={2: "no", "JA": "yes"}).fit(words).coefficients
    pd.testing.assert_frame_equal(again, table, rtol=1e-6)


def test_similar_data_and_new_probabilities_do_not_recompile(fetched):
    rb.Model("y ~ x", FORCED).fit(regression_survey(0, 5000))
    fetched.clear()
    for n, design in [(4500, FORCED), (5800, rb.designs.warner(p_statement=0.9))]:
        rb.Model("y ~ x", design).fit(regression_survey(n, n))
    assert not fetched


def test_the_users_precision_and_data_are_left_alone():
    data = bourke_survey(9, 1000)
    fit = BOURKE.fit(data)
    table = fit.by_state()
    data.loc[:, "years"] = 0
    assert jax.numpy.ones(1).dtype == np.float32
    pd.testing.assert_frame_equal(fit.by_state(), table)
