"""Inputs on which other tools go wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, special, stats
from stories import (
    CURVES,
    bourke_survey,
    columns_of,
    forced,
    jacobian,
    population,
    regression_survey,
    warner,
)

import rrbayes as rb
from rrbayes import designs

FORCED = designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)


def tally(yes, n, design=FORCED, **options):
    return rb.Model("y ~ 1", design, **options).fit({"y": [1, 0], "n": [yes, n - yes]}, counts="n")


@pytest.mark.parametrize("link", CURVES)
def test_boundary(link):
    fit = tally(31, 189, link=link)
    assert fit.status == "boundary"
    assert fit.coefficients["estimate"].item() == -np.inf
    estimate, _, lower, upper = fit.prevalence().loc["prevalence"]
    assert (estimate, lower) == (0, 0)
    assert upper == pytest.approx(0.0895, abs=2e-4)  # Wilson's limit for 31.5 of 189
    assert "-0.003968" in repr(fit)
    np.testing.assert_allclose(
        tally(158, 189, link=link).prevalence().iloc[0, [0, 2, 3]], [1, 1 - upper, 1], atol=1e-4
    )


def test_a_direct_question_that_nobody_admits():
    upper = stats.binomtest(0, 50).proportion_ci(method="wilson").high
    table = tally(0, 50, designs.direct()).prevalence()
    np.testing.assert_allclose(table.iloc[0, [0, 2, 3]], [0, 0, upper], atol=1e-6)


COMMON = [
    designs.warner(p_statement=0.7),
    designs.crosswise(p_unrelated_yes=0.25),
    FORCED,
    designs.triangular(p_unrelated_yes=0.25),
]


@pytest.mark.filterwarnings("ignore::rrbayes.DesignWarning")
@pytest.mark.parametrize(
    "n",
    [100, pytest.param(300, marks=pytest.mark.slow), pytest.param(1000, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("design", COMMON, ids=lambda design: design.name)
def test_exact_coverage(design, n):
    limits = np.array([tally(k, n, design).prevalence().iloc[0, 2:] for k in range(n + 1)])
    truth = np.linspace(0, 0.5, 501)[:, None]
    without, with_trait = design.matrix().iloc[:, 1]
    chances = stats.binom.pmf(np.arange(n + 1), n, without + (with_trait - without) * truth)
    coverage = (chances * ((limits[:, 0] <= truth) & (truth <= limits[:, 1]))).sum(1)
    print(f"least coverage {coverage.min():.4f}")
    assert coverage.min() >= 0.93


def test_one_group_at_the_boundary():
    data = {"g": ["a", "a", "b", "b"], "y": [1, 0, 1, 0], "n": [31, 158, 80, 120]}
    fit = rb.Model("y ~ g", FORCED).fit(data, counts="n")
    assert list(fit.coefficients["estimate"]) == [-np.inf, np.inf]
    alone = pd.concat([tally(31, 189).prevalence(), tally(80, 200).prevalence()])
    np.testing.assert_allclose(fit.prevalence(by="g"), alone, atol=1e-5)
    assert fit.prevalence()["se"].item() > np.linalg.norm(alone["se"] * [189, 200]) / 389


def test_an_empty_state_has_no_mean():
    cells = pd.DataFrame(
        [(y, k, size * (1 if y else 6)) for y in (0, 1) for k, size in enumerate([30, 40, 20])],
        columns=["y", "k", "n"],
    )
    fit = rb.Model("y ~ 1", FORCED, outcome="k ~ y", family="poisson").fit(cells, counts="n")
    assert fit.status == "boundary"
    assert fit.by_state().loc["mean[1]"].isna().all()
    assert fit.by_state().loc["mean[0]", "estimate"] == pytest.approx(8 / 9)
    assert fit.prevalence()["upper"].item() == pytest.approx(
        tally(90, 630).prevalence()["upper"].item(), rel=0.02
    )
    assert "not identified" in repr(fit)


def test_a_state_that_may_be_empty_gets_open_intervals():
    data = bourke_survey(0, 300, prevalence=0.03)
    design = designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)
    fit = rb.Model("y ~ 1", design, outcome="years ~ y", family="poisson").fit(data)
    assert fit.prevalence()["lower"].item() == 0
    assert fit.by_state().loc["mean[1]", "upper"] >= data["years"].max()


def test_poisson_data_put_the_dispersion_on_its_boundary():
    data = bourke_survey(1, 2000, 0.3).assign(years=lambda d: d["years"].clip(1, 5))
    poisson, wider = (
        rb.Model("y ~ 1", FORCED, outcome="years ~ y", family=f).fit(data)
        for f in ("poisson", "negative_binomial")
    )
    assert wider.status == "boundary"
    assert wider.coefficients.loc["scale", "estimate"].item() == -np.inf
    np.testing.assert_allclose(
        wider.by_state()["estimate"], poisson.by_state()["estimate"], rtol=1e-6
    )
    assert wider.lr_test(poisson)["p_value"].item() > 0.99


def test_answers_that_contradict_the_design():
    with pytest.warns(rb.DesignWarning, match=r"prevalence is -0\.175, 7\.0 standard errors"):
        fit = tally(25, 500)
    assert "5.0% answered 'yes', where the device alone gives 16.7%" in repr(fit)
    with pytest.warns(rb.DesignWarning, match="above 1"):
        rb.moments({"y": [1, 0], "n": [475, 25]}, "y", FORCED, counts="n")


@pytest.mark.parametrize("scale", [1e-9, 1e5, 1e12])
def test_inference_is_the_same_at_any_scale(scale):
    data = regression_survey(0, 1500).assign(z=lambda d: d["x"] ** 2 + d["y"])
    model = rb.Model("y ~ x + g", FORCED, outcome="z ~ y", family="normal")
    plain = model.fit(data).coefficients
    scaled = model.fit(data.assign(x=(data["x"] + 1e4) * scale, z=data["z"] * scale)).coefficients
    np.testing.assert_allclose(scaled.loc["trait", "x"] * scale, plain.loc["trait", "x"], rtol=1e-5)
    np.testing.assert_allclose(scaled.loc["outcome"] / scale, plain.loc["outcome"], rtol=1e-5)


def test_weak_surveys_fail_loudly_and_a_weak_prior_fits_them():
    model, outcomes = rb.Model("y ~ x + g", designs.warner(p_statement=0.7)), []
    for seed in range(12):
        rng, data, trait = population(seed, 100)
        data["y"] = warner(rng, trait)
        try:
            outcomes.append(model.fit(data).status)
        except rb.FitError as error:
            outcomes.append(
                "x" if "'trait: x'" in str(error) and 'prior="weak"' in str(error) else error
            )
        x, y = columns_of(data), data["y"].to_numpy()
        x[:, 1:] = stats.zscore(x[:, 1:])

        root = linalg.block_diag(1, linalg.sqrtm(np.corrcoef(x[:, 2:].T)))

        def penalised(b, x=x, y=y, root=root):
            loglik = stats.bernoulli.logpmf(y, 0.3 + 0.4 * special.expit(x @ b)).sum()
            whitened = root @ b[1:]
            stretch = np.hypot(1, (x[:, 1:] @ b[1:]).std() / special.logit(special.ndtr(1)))
            slopes = np.log1p((3 * np.sinh(whitened / 3) * 3.5 ** (2 / 3)) ** 2 / 2).sum()
            return slopes - stats.logistic.logpdf(b[0] / stretch) / 2 - loglik

        table = model.fit(data, prior="weak").coefficients["estimate"]
        standardised = [
            table @ columns_of(data).mean(0),
            *(table[1:] * columns_of(data)[:, 1:].std(0)),
        ]
        assert (
            penalised(np.array(standardised))
            <= optimize.minimize(penalised, np.zeros(4)).fun + 1e-7
        )
    assert "x" in outcomes
    assert set(outcomes) <= {"converged", "boundary", "x"}


def test_a_collapsing_variance_is_refused():
    rng, data, trait = population(0, 600)
    data = data.assign(y=forced(rng, trait), z=np.where(trait, 5, rng.normal(size=600)))
    with pytest.raises(rb.FitError, match="collapses"):
        rb.Model("y ~ 1", FORCED, outcome="z ~ y", family="normal", scale="~ y").fit(data)


def test_blank_rows_are_dropped_once_and_counted():
    data = regression_survey(0, 1500).assign(
        z=lambda d: d["x"].abs(), y=lambda d: d["y"].map({0: "No", 1: "yes"})
    )
    holes = data.copy()
    holes.loc[0, "y"], holes.loc[1, "x"], holes.loc[2, "g"], holes.loc[3, "z"] = (
        " ",
        np.nan,
        "",
        np.nan,
    )
    model = rb.Model("y ~ scale(x) + g", FORCED, outcome="z ~ y", family="normal")
    fit = model.fit(holes)
    pd.testing.assert_frame_equal(fit.coefficients, model.fit(data.iloc[4:]).coefficients)
    assert "1,496 (4 more dropped" in repr(fit)
    assert "'No' = no, 'yes' = yes" in repr(fit)


def test_r_spellings_and_declared_categories():
    data = regression_survey(0, 1500).assign(**{"cov.age": lambda d: (40 + 9 * d["x"]).astype(int)})
    r_style = rb.Model("y ~ cov.age + I(cov.age^2)", FORCED).fit(data)
    plain = rb.Model("y ~ a + b", FORCED).fit(
        data.assign(a=data["cov.age"], b=data["cov.age"] ** 2)
    )
    assert r_style.loglik == pytest.approx(plain.loglik)
    data["declared"] = pd.Categorical(data["g"], ["unused", "c", "b", "a"])
    data["code"] = data["g"].map({"a": 3, "b": 2, "c": 1})
    one, other = (rb.Model(f"y ~ {term}", FORCED).fit(data) for term in ("declared", "C(code)"))
    assert list(other.coefficients.index.get_level_values("term"))[1] == "C(code)[T.2]"
    np.testing.assert_allclose(one.coefficients, other.coefficients)
    np.testing.assert_allclose(one.predict({"declared": ["a"]}), other.predict({"code": [3]}))


@pytest.mark.parametrize("scale", ["link", "trait", "answer"])
def test_predictions_against_finite_differences(scale):
    data = regression_survey(0, 1500)
    fit = rb.Model("y ~ x + g", FORCED, link="probit").fit(data)
    new = pd.DataFrame({"x": [-1, 0.5, np.nan], "g": ["c", "b", "a"]}, index=[7, 8, 9])
    curve = {
        "link": lambda e: e,
        "trait": special.ndtr,
        "answer": lambda e: 1 / 6 + 2 / 3 * special.ndtr(e),
    }[scale]
    b, x = fit.coefficients["estimate"].to_numpy(), columns_of(new)[:2]
    slope, table = jacobian(lambda b: curve(x @ b), b), fit.predict(new, scale=scale)
    np.testing.assert_allclose(table["estimate"][:2], curve(x @ b))
    np.testing.assert_allclose(
        table["se"][:2] ** 2, np.diag(slope @ fit.covariance.to_numpy() @ slope.T)
    )
    assert table.loc[9].isna().all()
    with pytest.raises(rb.InputError, match="'d', which the fit did not see"):
        fit.predict({"x": [0], "g": ["d"]}, scale=scale)


def test_labels_stay_text_in_html():
    data = regression_survey(0, 1500).replace({"g": {"b": "b<script>"}})
    html = rb.Model("y ~ x + g", FORCED).fit(data)._repr_html_()
    assert "b&lt;script&gt;" in html
    assert "<script>" not in html


def fit_with(formula="y ~ x + g", design=FORCED, fit=None, model=None, **changes):
    data = regression_survey(0, 300).assign(**changes)
    return rb.Model(formula, design, **model or {}).fit(data, **fit or {})


def damaged(value):
    return lambda d: d["x"].astype(object).where(d.index != 5, value)


CROSSWISE = designs.crosswise(p_unrelated_yes=0.2)
UNKNOWN = designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown())


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (
            rb.InputError,
            "holds [12], [12], but 2 is not",
            {"design": CROSSWISE, "y": lambda d: d["y"] + 1},
        ),
        (
            rb.InputError,
            "'prefer not to say'",
            {"y": lambda d: d["y"].astype(object).where(d.index > 0, "prefer not to say")},
        ),
        (rb.InputError, "Column 'x' holds '1,5' in row 5", {"x": damaged("1,5")}),
        (rb.InputError, "Column 'x' holds 'n/a' in row 5", {"x": damaged("n/a")}),
        (rb.InputError, "not finite", {"x": np.inf}),
        (rb.InputError, "np.log.x.' is nan where x = -", {"formula": "y ~ np.log(x)"}),
        (rb.InputError, "no column 'xx'. Did you mean 'x'", {"formula": "y ~ xx"}),
        (rb.InputError, "whole numbers of respondents", {"fit": {"counts": "w"}, "w": 1.5}),
        (rb.InputError, "Give outcome= as well", {"model": {"family": "poisson"}}),
        (
            rb.InputError,
            "has no scale",
            {"model": {"outcome": "x ~ y", "family": "poisson", "scale": "~ y"}},
        ),
        (
            rb.InputError,
            "needs whole numbers",
            {"formula": "y ~ 1", "model": {"outcome": "x ~ y", "family": "poisson"}},
        ),
        (
            rb.InputError,
            "cannot also be a predictor",
            {"model": {"outcome": "x ~ y", "family": "normal"}},
        ),
        (rb.InputError, "cannot identify", {"design": designs.warner(p_statement="p"), "p": 0.5}),
        (rb.InputError, "No respondent has every value", {"x": np.nan}),
        (rb.FitError, "cannot identify both", {"design": UNKNOWN, "p": 0.7}),
        (rb.FitError, "'x' is constant", {"x": 0.1}),
        (rb.FitError, "'g' has only one level", {"g": "a"}),
        (
            rb.FitError,
            "'z' is a linear combination of 'x'",
            {"formula": "y ~ x + z", "z": lambda d: 3 * d["x"] + 1},
        ),
    ],
)
def test_refusals(error, message, arguments):
    with pytest.raises(error, match=message):
        fit_with(**arguments)


def test_groups_outside_the_model_are_refused():
    with pytest.raises(rb.InputError, match="'g' is not in the formula"):
        fit_with("y ~ x").prevalence(by="g")
