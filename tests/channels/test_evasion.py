"""Unknown rates, non-compliance, several items and checks of fit."""

import numpy as np
import pandas as pd
import pytest
from reference_cases import assert_matches, cases, data_and_design, read
from scipy import optimize, special, stats
from stories import (
    columns_of,
    forced,
    jacobian,
    maximised,
    population,
    regression_survey,
    unrelated,
)

import rrbayes as rb
from rrbayes import designs

FORCED = designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
ONE_OR_BOTH = {1: "different", 2: "same"}


def test_evasion_with_covariates_matches_scipy():
    rng, data, trait = population(0, 4000)
    data["u"] = rng.choice([0.1, 0.8], len(data))
    evades = rng.logistic(size=len(data)) < -1.5 + 0.5 * data["x"]
    data["y"] = forced(rng, trait, data["u"], 0) * ~evades
    device = designs.forced_response(p_forced_yes="u", p_forced_no=0)
    design = designs.noncompliance(device, answer="no", share=rb.unknown("~ x"))
    fit = rb.Model("y ~ x + g", design).fit(data)
    x, u, y = columns_of(data), data["u"].to_numpy(), data["y"].to_numpy()

    def chances(b):
        return special.expit(x @ b[:4]), special.expit(-x[:, :2] @ b[4:])

    def loglik(b):
        has_trait, complies = chances(b)
        return stats.bernoulli.logpmf(y, complies * (u + (1 - u) * has_trait)).sum()

    target = maximised(loglik, np.zeros(6))
    assert_matches(fit.coefficients, fit.loglik, fit.n, {**target, "n": 4000})
    has_trait, complies = chances(target["estimate"])
    assert fit.prevalence()["estimate"].item() == pytest.approx(
        np.average(has_trait, weights=complies)
    )
    bounds = fit.compliance().loc[["complies, trait", "at most, trait"], "estimate"]
    np.testing.assert_allclose(
        bounds, (has_trait * complies).mean() + np.array([0, 1 - complies.mean()])
    )
    assert "Prevalence among compliers" in repr(fit)


def test_two_answers_share_the_persons_innocuous_trait():
    rate = rb.unknown()
    pair = [designs.unrelated_question(p_sensitive=p, p_unrelated_yes=rate) for p in (0.8, 0.3)]
    design = designs.joint(pair, states={0: (0, 0), 1: (1, 1)})
    rng = np.random.default_rng(1)
    trait, innocuous = rng.random((2, 20_000)) < [[0.2], [0.6]]
    data = {
        name: np.where(rng.random(20_000) < p, trait, innocuous)
        for name, p in [("i", 0.8), ("j", 0.3)]
    }
    fit = rb.Model("i + j ~ 1", design).fit(data)
    table = pd.concat([fit.prevalence(), fit.unknowns()])
    assert (np.abs(table["estimate"] - [0.2, 0.6]) < 3.5 * table["se"]).all()
    assert fit.goodness_of_fit().loc["G2", "p_value"] > 0.001


def test_random_answers_are_identified_by_a_control_item():
    item, control = designs.crosswise(p_unrelated_yes=0.2), designs.crosswise(p_unrelated_yes=0)
    design = designs.noncompliance(
        designs.joint([item, control], states={0: (0, 0), 1: (1, 0)}), answer="random"
    )
    same = 0.3 * 0.2 + 0.7 * 0.8
    counts = 10_000 * (0.8 * np.array([0, 1 - same, 0, same]) + 0.2 / 4)
    fit = rb.Model("q + c ~ 1", design).fit(
        {"q": [0, 0, 1, 1], "c": [0, 1, 0, 1], "n": counts.round()}, counts="n"
    )
    assert (
        fit.prevalence()["estimate"].item(),
        fit.unknowns()["estimate"].item(),
    ) == pytest.approx((0.3, 0.2))


def test_under_reporting_of_a_direct_question():
    design = designs.arms("arm", {"direct": designs.direct(p_denies=rb.unknown()), "rr": FORCED})
    data = {"arm": ["direct", "direct", "rr", "rr"], "y": [1, 0, 1, 0], "n": [140, 860, 800, 1200]}
    found = rb.Model("y ~ 1", design).fit(data, counts="n").unknowns().loc["p_denies"]
    assert found["estimate"] == pytest.approx(1 - 0.14 / 0.35)
    relative = np.hypot(np.sqrt(0.86 / 140), np.sqrt(0.24 / 2000) * 1.5 / 0.35)
    assert found["se"] == pytest.approx(0.4 * relative)
    plain = designs.arms("arm", {"direct": designs.direct(), "rr": FORCED})
    ratio = (
        rb.Model("y ~ arm", plain)
        .fit(data, counts="n")
        .contrast({"arm": "direct"}, {"arm": "rr"}, kind="ratio")
    )
    np.testing.assert_allclose(ratio.iloc[0, :2], [0.4, 0.4 * relative])


def test_sensitivity_to_a_fixed_share():
    table = rb.Model("y ~ 1", FORCED).sensitivity(
        {"y": [1, 0], "n": [360, 640]}, answer="no", shares=[0, 0.1], counts="n"
    )
    among_compliers = table.xs("prevalence", level="quantity")["estimate"]
    np.testing.assert_allclose(among_compliers, (0.36 / np.array([1, 0.9]) - 1 / 6) * 1.5)
    assert table.loc[(0.1, "at most, trait"), "estimate"] == pytest.approx(0.9 * 0.35 + 0.1)


def test_dutch_benefit_survey():
    counts = {"a": [1, 1, 0, 0], "b": [1, 0, 1, 0], "n": [68, 52, 103, 189]}
    pair = [designs.warner(p_statement=0.8)] * 2
    for formula in ("a + b ~ 1", ["a ~ 1", "b ~ 1"]):
        fit = rb.Model(formula, pair).fit(counts, counts="n")
        assert fit.status == "boundary"
        np.testing.assert_allclose(
            fit.prevalence(of="states")["estimate"], [0.6449, 0.1901, 0, 0.1650], atol=6e-5
        )
        np.testing.assert_allclose(
            fit.prevalence(of="sum")["estimate"], [0.6449, 0.1901, 0.1650], atol=6e-5
        )
        assert fit.associations().loc["odds_ratio", "estimate"].item() == np.inf


def test_associations_and_two_hidden_predictors():
    rng, data, a = population(2, 20_000)
    b = (rng.logistic(size=len(a)) < -1 + 1.2 * a).astype(int)
    data = data.assign(a=forced(rng, a), b=unrelated(rng, b), z=rng.normal(a + 2 * b))
    pair = [FORCED, designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)]
    fit = rb.Model(["a ~ x + g", "b ~ 1"], pair, outcome="z ~ a + b", family="normal").fit(data)
    table = fit.coefficients.loc[["b", "outcome"]]
    assert (np.abs(table["estimate"] - [-1, 1.2, 0, 1, 2]) < 3.5 * table["se"]).all()
    log_odds = table.loc["b", "a"]
    np.testing.assert_allclose(
        fit.associations().loc["odds_ratio"].iloc[0, [0, 2, 3]], np.exp(log_odds.iloc[[0, 2, 3]])
    )
    saturated = rb.Model("a + b ~ 1", pair).fit(data).associations().loc["correlation"]
    by_moments = rb.correlation(data, dict(zip("ab", pair, strict=True)))
    np.testing.assert_allclose(saturated, by_moments, rtol=1e-4)


def test_a_null_on_the_boundary_halves_the_p_value():
    crosswise = designs.crosswise(p_unrelated_yes="p")
    data = {"p": [0.2, 0.2, 0.8, 0.8], "y": [1, 0, 1, 0], "n": [300, 200, 160, 340]}
    plain = rb.Model("y ~ 1", crosswise).fit(data, counts="n")
    wider = rb.Model("y ~ 1", designs.noncompliance(crosswise, answer="different")).fit(
        data, counts="n"
    )
    test, g2 = wider.lr_test(plain).iloc[0], plain.goodness_of_fit().loc["G2"]
    assert (test["statistic"], test["p_value"]) == pytest.approx(
        (g2["statistic"], g2["p_value"] / 2)
    )
    assert "Misfit" in repr(plain)
    zero = (
        rb.Model("y ~ 1", FORCED)
        .fit({"y": [1, 0], "n": [40, 149]}, counts="n")
        .lr_test(prevalence=0)
    )
    statistic = stats.power_divergence([40, 149], [31.5, 157.5], lambda_=0)
    np.testing.assert_allclose(zero.iloc[0], [statistic.statistic, 1, statistic.pvalue / 2])


def test_profile_intervals():
    data = regression_survey(0, 400)
    fit, x, y = rb.Model("y ~ x", FORCED).fit(data), data["x"].to_numpy(), data["y"].to_numpy()

    def deviance(intercept, slope):
        chance = 1 / 6 + 2 / 3 * special.expit(intercept + slope * x)
        return 2 * (fit.loglik - stats.bernoulli.logpmf(y, chance).sum())

    for slope in fit.profile().loc[("trait", "x"), ["lower", "upper"]]:
        assert optimize.minimize_scalar(deviance, args=(slope,)).fun == pytest.approx(
            stats.chi2.ppf(0.95, 1), abs=1e-4
        )
    edge = rb.Model("y ~ 1", FORCED).fit({"y": [1, 0], "n": [31, 158]}, counts="n")
    _, _, lower, upper = edge.profile().iloc[0]
    drop = np.diff(stats.binom.logpmf(31, 189, [1 / 6 + 2 / 3 * special.expit(upper), 1 / 6]))
    assert (lower, 2 * drop.item()) == (-np.inf, pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-4))


def test_bootstrap_and_effects_agree_with_the_delta_method():
    data = regression_survey(1, 3000)
    fit = rb.Model("y ~ x + g", FORCED).fit(data)
    resampled = fit.bootstrap(1000, seed=1)
    np.testing.assert_allclose(resampled.prevalence()["se"], fit.prevalence()["se"], rtol=0.08)
    np.testing.assert_allclose(resampled.coefficients["se"], fit.coefficients["se"], rtol=0.08)
    x = columns_of(data)

    def effects(b):
        eta = x[:, :2] @ b[:2]
        shares = [special.expit(eta + shift).mean() for shift in (0, *b[2:])]
        return np.array(
            [b[1] * stats.logistic.pdf(x @ b).mean(), *np.subtract(shares[1:], shares[0])]
        )

    b, table = fit.coefficients["estimate"].to_numpy(), fit.effects()
    assert list(table.index) == ["x", "g: b vs a", "g: c vs a"]
    np.testing.assert_allclose(table["estimate"], effects(b), rtol=1e-7)
    slope = jacobian(effects, b)
    np.testing.assert_allclose(
        table["se"] ** 2, np.diag(slope @ fit.covariance.to_numpy() @ slope.T), rtol=0.02
    )
    draws = [effects(row) for row in resampled.replicates.filter(like="trait: ").to_numpy()]
    np.testing.assert_allclose(table["se"], np.std(draws, axis=0), rtol=0.08)


def test_odds_ratio_of_a_single_factor_is_its_coefficient():
    fit = rb.Model("y ~ g", FORCED).fit(regression_survey(1, 3000))
    ratios = fit.effects(kind="odds_ratio")[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(ratios, np.exp(fit.coefficients.iloc[1:, [0, 2, 3]]))


def test_fit_statistics_and_residuals():
    data = regression_survey(2, 3000).assign(x=lambda d: d["x"].clip(-2, 2).round())
    fit = rb.Model("y ~ x + g", FORCED).fit(data)
    data["fitted"] = 1 / 6 + 2 / 3 * special.expit(columns_of(data) @ fit.coefficients["estimate"])
    cells = data.groupby(["x", "g"]).agg(y=("y", "sum"), e=("fitted", "sum"), n=("y", "size"))
    seen, expected = (np.r_[cells[k], cells["n"] - cells[k]] for k in "ye")
    table = fit.goodness_of_fit()
    for name, power in [("pearson", 1), ("deviance", 0)]:
        test = stats.power_divergence(seen, expected, ddof=14 + 4, lambda_=power)
        np.testing.assert_allclose(table.loc[name, ["statistic", "p_value"]], test)
    shuffled = rb.Model("y ~ x + g", FORCED).fit(data.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled.goodness_of_fit(), table)
    np.testing.assert_allclose(fit.residuals("response"), data["y"] - data["fitted"])
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(-2 * fit.loglik)
    sparse = rb.Model("y ~ x + g", FORCED).fit(regression_survey(2, 3000)).goodness_of_fit()
    assert list(sparse["p_value"].isna()) == [True, True, False]


@pytest.mark.parametrize("case", cases("goodness_of_fit"))
def test_reference_goodness_of_fit(case):
    data, design = data_and_design(case)
    table = rb.Model(case["formula"], design).fit(data).goodness_of_fit()
    for name in ("pearson", "deviance"):
        np.testing.assert_allclose(
            table.loc[name].iloc[:3], list(case["tight_optimum"][name].values()), rtol=1e-6
        )


def test_bird_hunting():
    data = read("data/zapstrr_hunt.csv")
    for bird, published in {
        "Bulbul": (0.194, 0.050),
        "Barbet": (0.012, 0.041),
        "Partridge": (-0.004, 0.040),
    }.items():
        np.testing.assert_allclose(
            rb.moments(data, bird, FORCED).prevalence().iloc[0, :2], published, atol=6e-4
        )
    table = rb.Model("Bulbul ~ Age", FORCED).fit(data).coefficients
    np.testing.assert_allclose(table.iloc[:, :2], [[-1.426, 0.32], [-0.077, 0.335]], atol=6e-4)
    birds = ["Barbet", "Bulbul", "Partridge"]
    data["total"] = data[birds].sum(axis=1)
    by_total = rb.Model("total ~ 1", designs.sum_score(FORCED, items=3)).fit(data)
    published = [0.824, 0.168, 0, 0.008] @ by_total.prepared.spec.design.matrix()
    # The published sum scores are not the maximum of this likelihood.
    assert by_total.loglik > np.log(published.to_numpy())[data["total"]].sum()
    evasive = designs.noncompliance(designs.joint([FORCED] * 3), answer="no")
    fit = rb.Model([f"{bird} ~ 1" for bird in birds], evasive, independent=True).fit(data)
    table = pd.concat([fit.prevalence(), fit.unknowns()])
    np.testing.assert_allclose(table["estimate"], [0.065, 0.285, 0.046, 0.169], atol=6e-4)


@pytest.mark.parametrize(
    ("item", "prevalence", "se", "g2"),
    [
        (1, 0.2103, 0.0225, 16.46),
        (2, 0.4443, 0.0239, 0.28),
        (3, 0.4911, 0.0239, 0.04),
        (4, 0.0383, 0.0199, 0.31),
    ],
)
def test_extended_crosswise(item, prevalence, se, g2):
    design = designs.crosswise(p_unrelated_yes=f"P{item}")
    fit = rb.Model(f"Q{item} ~ 1", design, answers=ONE_OR_BOTH).fit(read("data/ecwm_substance.csv"))
    np.testing.assert_allclose(fit.prevalence().iloc[0, :2], [prevalence, se], atol=6e-5)
    assert fit.goodness_of_fit().loc["G2", "statistic"] == pytest.approx(g2, abs=6e-3)
    assert ("Misfit" in repr(fit)) == (item == 1)


@pytest.mark.parametrize(
    ("survey", "expected"),
    {
        "A": (0.166, 4.77, 0.106, 0.130),
        "B": (0.374, 4.43, 0.115, 0.357),
        "C": (0.251, 17.27, 0.131, 0.213),
        "D": (0.161, 7.52, 0.088, 0.129),
        "E": (0.200, 1.39, 0.065, 0.188),
    }.items(),
)
def test_one_saying(survey, expected):
    data = read("data/rrsp1_doping_counts.csv").query(f"survey == '{survey}'")
    crosswise = designs.crosswise(p_unrelated_yes="p4")
    plain, corrected = (
        rb.Model("Q4 ~ 1", design, answers=ONE_OR_BOTH).fit(data, counts="n")
        for design in (crosswise, designs.noncompliance(crosswise, answer="different"))
    )
    tables = plain.prevalence(), corrected.unknowns(), corrected.prevalence()
    np.testing.assert_allclose(
        [t["estimate"].item() for t in tables], np.delete(expected, 1), atol=6e-4
    )
    assert plain.goodness_of_fit().loc["G2", "statistic"] == pytest.approx(expected[1], abs=6e-3)


def test_ever_and_last_year():
    design = designs.joint(
        [FORCED] * 2, states={"never": (0, 0), "former": (1, 0), "last year": (1, 1)}
    )
    fit = rb.Model("Q9 + Q10 ~ 1", design).fit(read("data/rrmultinom_ever_lastyear.csv"))
    np.testing.assert_allclose(fit.prevalence()["estimate"], [0.9112, 0.0422, 0.0466], atol=6e-5)
    np.testing.assert_allclose(
        fit.goodness_of_fit().loc["G2", ["statistic", "df"]], [1.15, 1], atol=6e-3
    )
