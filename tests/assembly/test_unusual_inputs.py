"""Columns, formulas and samples on which a plausible number would be a wrong one."""

import numpy as np
import pandas as pd
import pytest
from stories import forced, population, regression_survey

import rrbayes as rb
from rrbayes import designs

FORCED = designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
DATA = regression_survey(0, 1500).assign(school=np.arange(1500) % 30, w=4.0)


@pytest.mark.parametrize("levels", [[1.0, 2.0, 3.0], [1, 2, 3], [False, True]])
def test_categories_with_any_labels_predict_their_own_rates(levels):
    size = len(levels)
    table = {
        "g": pd.Categorical(np.repeat(levels, 2)),
        "y": [1, 0] * size,
        "n": [90, 210, 180, 120, 120, 180][: 2 * size],
    }
    fit, rates = (
        rb.Model("y ~ g", FORCED).fit(table, counts="n"),
        np.array([0.2, 0.65, 0.35][:size]),
    )
    np.testing.assert_allclose(fit.predict({"g": levels})["estimate"], rates)
    np.testing.assert_allclose(fit.effects()["estimate"], rates[1:] - rates[0])


def test_terms_without_a_slope_or_a_fixed_meaning():
    with pytest.raises(rb.InputError, match="jumps"):
        rb.Model("y ~ I(x > 0)", FORCED).fit(DATA).effects()
    for term in ("I(x - np.mean(x))", "I(x / np.std(x))"):
        with pytest.raises(rb.InputError, match="whole column"):
            rb.Model(f"y ~ {term}", FORCED).fit(DATA).predict({"x": [1, 2]})
    plain, centred = (rb.Model(f, FORCED).fit(DATA) for f in ("y ~ x", "y ~ center(x)"))
    pd.testing.assert_frame_equal(centred.effects(), plain.effects())
    with pytest.raises(rb.InputError, match=r"Write I\(x\^2\)"):
        rb.Model("y ~ x + x^2", FORCED)
    assert rb.Model("y ~ (x + g)^2", FORCED).fit(DATA).n_parameters == 6


def test_a_group_within_one_cluster_is_refused():
    data = DATA.assign(one=DATA["school"] == 3)
    with pytest.raises(rb.InputError, match="lie in one cluster"):
        rb.moments(data, "y", FORCED, survey=rb.Survey(clusters="school", domain="one"))
    with pytest.raises(rb.InputError, match="one = 1.0 is in one cluster"):
        rb.Model("y ~ one", FORCED).fit(data, survey=rb.Survey(clusters="school"))


def test_totals_count_people_with_blanks():
    data, survey = DATA.assign(y=DATA["y"].mask(DATA.index % 3 == 0)), rb.Survey(weights="w")
    for result in (
        rb.moments(data, "y", FORCED, survey=survey),
        rb.Model("y ~ x", FORCED).fit(data, survey=survey),
    ):
        np.testing.assert_allclose(result.totals(), 6000 * result.prevalence(), rtol=1e-6)


def test_groups_must_be_in_the_formula_of_what_is_asked():
    data = DATA.assign(p=np.resize([0.2, 0.8], 1500), b=DATA["y"].to_numpy()[::-1])
    with pytest.raises(rb.InputError, match="'g' is not in the formula '~ 1'"):
        rb.Model(["b ~ 1", "y ~ g"], [FORCED] * 2).fit(data).prevalence(by="g")


def test_the_curve_of_the_link_identifies_nothing():
    design = designs.arms("arm", {0: designs.direct(p_denies=rb.unknown()), 1: FORCED})
    with pytest.raises(rb.FitError, match="must stay out of the formula"):
        rb.Model("y ~ arm + x", design).fit(DATA.assign(arm=DATA.index % 2))


def test_an_effect_on_an_empty_state_keeps_its_width():
    table = {"g": list("aaabbb"), "y": [0, 1, 2] * 2, "n": [300, 45, 155, 200, 40, 260]}
    design = designs.forced_categories(p_forced=[0.1] * 3)
    fit = rb.Model("y ~ g", design, link="ordinal").fit(table, counts="n")
    assert fit.effects().xs("prevalence[1]", level="quantity")["upper"].item() > 0.02


def test_a_family_that_misses_the_spread_is_flagged():
    rng, _, trait = population(0, 6000, intercept=-2)
    mean = 3 - trait
    data = {"y": forced(rng, trait), "k": rng.negative_binomial(2, 2 / (2 + mean))}
    narrow, wide = (
        rb.Model("y ~ 1", FORCED, outcome="k ~ y", family=f).fit(data)
        for f in ("poisson", "negative_binomial")
    )
    with pytest.warns(rb.DesignWarning, match="poisson model of 'k' does not fit"):
        narrow.by_state()
    assert "does not fit" in repr(narrow)
    assert wide.notes == []


def test_a_covariate_that_the_traits_formula_lacks_is_named():
    rng, data, trait = population(0, 6000)
    data = data.assign(y=forced(rng, trait), k=rng.poisson(np.exp(0.5 + trait + 0.3 * data["x"])))
    without, complete = (
        rb.Model(formula, FORCED, outcome="k ~ y + x", family="poisson").fit(data)
        for formula in ("y ~ g", "y ~ g + x")
    )
    with pytest.warns(rb.DesignWarning, match="unrelated to 'x', so first add"):
        without.by_state()
    assert complete.notes == []


def test_codes_that_are_many_long_or_signed_zeros():
    direct, number = rb.designs.direct(), np.arange(1200)
    data = pd.DataFrame({"y": number % 5 < 2, "job": [f"job {k // 2}" for k in number]})
    data["id"] = 2**60 + (number < 3)
    data["sign"] = pd.Series(np.where(number < 3, 1, 0.0 * (-1) ** number), dtype="double[pyarrow]")
    for by in ("id", "sign"):
        table = rb.Model(f"y ~ C({by})", direct).fit(data).prevalence(by=by)
        np.testing.assert_allclose(table["estimate"], [478 / 1197, 2 / 3])
    one_job = rb.Model("y ~ I(job == 'job 2')", direct).fit(data)
    assert one_job.predict()["estimate"][4] == pytest.approx(0.5)


def test_outliers_that_take_over_a_state_are_flagged():
    rng, n = np.random.default_rng(0), 20_000
    trait, design = rng.random(n) < 0.3, rb.designs.warner(p_statement=0.8)
    wild = rng.random(n) < 0.02
    data = {"y": design.randomize(trait, seed=1), "z": rng.normal(size=n) * np.where(wild, 50, 1)}
    fit = rb.Model("y ~ 1", design, outcome="z ~ 1", family="normal", scale="~ y").fit(data)
    assert abs(fit.prevalence()["estimate"].item() - 0.3) > 0.2
    assert "does not fit: prevalence" in " ".join(fit.notes)
