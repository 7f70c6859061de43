"""Weights, strata, clusters, finite populations and replicate weights."""

import numpy as np
import pandas as pd
import pytest
from reference_cases import cases, data_and_design
from scipy import special
from stories import columns_of, forced, population

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=0.2, p_forced_no=0.1)


def clustered(seed, n=1200):
    rng, data, trait = population(seed, n)
    data = data.assign(
        stratum=rng.integers(0, 4, n), psu=rng.integers(0, 10, n), w=rng.uniform(5, 30, n)
    )
    return data.assign(y=forced(rng, trait, 0.2, 0.1), z=rng.normal(trait), young=data["x"] < 0)


SURVEY = rb.Survey(weights="w", strata="stratum", clusters="psu")


def between_clusters(data, contributions):
    totals = pd.DataFrame(contributions).groupby([data["stratum"], data["psu"]]).sum()
    return sum(len(own) * own.cov().to_numpy() for _, own in totals.groupby(level=0))


@pytest.mark.parametrize("case", cases("survey_prevalence"))
def test_reference_prevalence(case):
    data, design = data_and_design(case)
    survey = rb.Survey(population=case["survey"]["population"])
    if "strata" in case["survey"]:
        survey = rb.Survey(strata="ST", clusters="CL", fraction="Pi")
    target, response = case["independent"], case["formula"].split()[0]
    for result in (
        rb.moments(data, response, design, survey=survey),
        rb.Model(case["formula"], design).fit(data, survey=survey),
    ):
        found = result.prevalence().iloc[0, :2]
        np.testing.assert_allclose(
            found, [*target["estimate"], *target["se_fpc_plus_randomization"]], rtol=1e-7
        )


@pytest.mark.parametrize("case", cases("survey_regression"))
def test_reference_regression(case):
    data, design = data_and_design(case)
    survey, target = (
        rb.Survey(weights="weight", strata="stratum", clusters="psu"),
        case["tight_optimum"],
    )
    fit = rb.Model(case["formula"], design).fit(data, survey=survey)
    np.testing.assert_allclose(fit.coefficients["estimate"], target["estimate"], atol=1e-7)
    np.testing.assert_allclose(
        fit.coefficients["se"], target["se_sandwich_observed_bread"], rtol=1e-5
    )
    assert fit.loglik == pytest.approx(target["pseudo_loglik_mean_weight_1"], abs=1e-6)


def test_sandwich_by_hand():
    data = clustered(0)
    fit = rb.Model("y ~ x + g", FORCED).fit(data, survey=SURVEY)
    x, w = columns_of(data), data["w"].to_numpy() / data["w"].mean()
    p = special.expit(x @ fit.coefficients["estimate"].to_numpy())
    yes = 0.2 + 0.7 * p
    scores = x * (w * (data["y"].to_numpy() - yes) / (yes * (1 - yes)) * 0.7 * p * (1 - p))[:, None]
    np.testing.assert_allclose(scores.sum(0), 0, atol=1e-8)
    bread = np.linalg.inv(fit.information.observed)
    np.testing.assert_allclose(
        fit.covariance, bread @ between_clusters(data, scores) @ bread, rtol=1e-5
    )
    influence = (scores @ bread @ (x.T @ (w * p * (1 - p))) + w * (p - w @ p / len(p))) / len(p)
    assert fit.prevalence()["se"].item() ** 2 == pytest.approx(
        between_clusters(data, influence).item(), rel=1e-5
    )
    assert "36 degrees of freedom" in repr(fit)


def test_totals_domains_and_groups():
    data = clustered(1)
    r = (data["y"] - 0.2) / 0.7
    expected = [data["w"] @ r, np.sqrt(between_clusters(data, data["w"] * r).item())]
    np.testing.assert_allclose(
        rb.moments(data, "y", FORCED, survey=SURVEY).totals().iloc[0, :2], expected
    )
    grouped = rb.Model("y ~ young", FORCED).fit(data, survey=SURVEY)
    np.testing.assert_allclose(grouped.totals().iloc[0, :2], expected, rtol=1e-6)
    young = rb.Survey(weights="w", strata="stratum", clusters="psu", domain="young")
    share = data["w"] * data["young"] / (data["w"] @ data["young"])
    expected = [share @ r, np.sqrt(between_clusters(data, share * (r - share @ r)).item())]
    np.testing.assert_allclose(
        rb.moments(data, "y", FORCED, survey=young).prevalence().iloc[0, :2], expected
    )
    np.testing.assert_allclose(
        grouped.prevalence(by="young").loc[True].iloc[:2], expected, rtol=1e-6
    )


def test_a_census_keeps_all_of_the_devices_noise():
    data, census = clustered(2), rb.Survey(fraction=1)
    simple = rb.moments(data, "y", FORCED, "g", survey=census)
    fit = rb.Model("y ~ 1", FORCED, outcome="g ~ y", family="categorical").fit(data, survey=census)
    pi = simple.prevalence()["estimate"].item()
    device = (pi * 0.9 * 0.1 + (1 - pi) * 0.2 * 0.8) / 0.7**2
    for result in (simple, fit):
        assert result.prevalence()["se"].item() == pytest.approx(
            np.sqrt(device / len(data)), rel=1e-5
        )
    np.testing.assert_allclose(fit.by_state()["se"], simple.by_state()["se"], rtol=1e-5)


def test_jackknife_weights_give_the_cluster_variance():
    data = clustered(3)
    replicates = {f"r{k}": data["w"] * (data["psu"] != k) * 10 / 9 for k in range(10)}
    by_replicates = rb.Survey(weights="w", replicates=list(replicates), replicate_scale="jackknife")
    model, data = rb.Model("y ~ x", FORCED), data.assign(**replicates)
    pd.testing.assert_frame_equal(
        model.fit(data, survey=by_replicates).coefficients,
        model.fit(data, survey=rb.Survey(weights="w", clusters="psu")).coefficients,
    )


def test_intervals_keep_their_width_at_zero():
    data = clustered(4).assign(y=0)
    for result in (
        rb.moments(data, "y", rb.designs.direct(), survey=SURVEY),
        rb.Model("y ~ 1", rb.designs.direct()).fit(data, survey=SURVEY),
    ):
        assert result.prevalence()["upper"].item() > 3.84 / len(data)


def test_refusals():
    data = clustered(5)
    fit = rb.Model("y ~ x + g", FORCED).fit(data, survey=SURVEY)
    for call in (fit.lr_tests, fit.profile, fit.goodness_of_fit, lambda: fit.aic):
        with pytest.raises(rb.InputError, match="not a likelihood"):
            call()
    ratio = fit.coefficients.loc[("trait", "x")]
    expected = 2 * special.stdtr(36, -ratio["estimate"] / ratio["se"])
    assert fit.wald_tests().loc[("trait", "x"), "p_value"] == pytest.approx(expected)
    lonely = data.assign(psu=data["psu"].where(data["stratum"] > 0, 0))
    with pytest.raises(rb.InputError, match="strata 0 have one sampling unit"):
        rb.moments(lonely, "y", FORCED, survey=SURVEY)
    errors = [
        rb.moments(
            lonely,
            "y",
            FORCED,
            survey=rb.Survey(strata="stratum", clusters="psu", single_cluster=rule),
        )
        .prevalence()["se"]
        .item()
        for rule in ("centre", "certainty")
    ]
    assert np.isfinite(errors).all()
    with pytest.raises(rb.InputError, match="every row needs a weight"):
        rb.moments(data.assign(w=data["w"].where(data.index > 0)), "y", FORCED, survey=SURVEY)


@pytest.mark.slow
@pytest.mark.parametrize("sampled", [10, 50])
def test_coverage_in_a_finite_population(sampled):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"psu": np.repeat(np.arange(400), 12), "x": rng.normal(size=4800)})
    people["stratum"] = people["psu"] // 100
    eta = -1.5 + 0.3 * people["stratum"] + 0.6 * people["x"] + rng.normal(size=400)[people["psu"]]
    people["trait"] = (rng.logistic(size=4800) < eta).astype(int)
    census = rb.Model("trait ~ x", rb.designs.direct()).fit(people).coefficients["estimate"]
    truth = np.array([people["trait"].mean()] * 2 + list(census))
    survey, covered = rb.Survey(strata="stratum", clusters="psu", population="units"), []
    for _ in range(2000):
        chosen = np.concatenate(
            [100 * h + rng.choice(100, sampled, replace=False) for h in range(4)]
        )
        data = people[people["psu"].isin(chosen)]
        data = data.assign(y=forced(rng, data["trait"], 0.2, 0.1), units=100)
        fit = rb.Model("y ~ x", FORCED).fit(data, survey=survey)
        table = pd.concat(
            [
                rb.moments(data, "y", FORCED, survey=survey).prevalence(),
                fit.prevalence(),
                fit.coefficients,
            ]
        )
        covered.append((table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy()))
    print(np.mean(covered, axis=0))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.02)
