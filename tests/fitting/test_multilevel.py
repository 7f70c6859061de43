import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference_cases import assert_matches, cases, data_and_design
from scipy import special, stats
from stories import forced, maximised

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
GRID = np.linspace(-8, 8, 801)
DENSITY = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def grouped_survey(seed, groups, size, sd):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"id": np.repeat(np.arange(groups), size), "x": rng.normal(size=groups * size)}
    )
    eta = -0.7 + 0.6 * data["x"] + rng.normal(0, sd, groups)[data["id"]]
    return data.assign(y=forced(rng, rng.logistic(size=len(data)) < eta))


@pytest.mark.parametrize(("groups", "size", "sd"), [(150, 8, 1.0), (12, 100, 1.0), (150, 8, 3.0)])
def test_random_intercept_matches_a_fine_grid(groups, size, sd):
    data = grouped_survey(0, groups, size, sd)
    x, y = (data[name].to_numpy().reshape(groups, size, 1) for name in "xy")
    fit = rb.Model("y ~ x + (1 | id)", FORCED).fit(data)

    def given_effect(b):
        yes = 1 / 6 + 2 / 3 * special.expit(b[0] + b[1] * x + np.exp(b[2]) * GRID)
        return np.where(y, yes, 1 - yes).prod(1)

    b = fit.coefficients["estimate"].to_numpy()
    target = maximised(lambda b: np.log(given_effect(b) @ DENSITY).sum(), b)
    assert fit.loglik == pytest.approx(target["loglik"], abs=1e-3)
    assert (np.abs(b - target["estimate"]) < 2e-3 * target["se_observed"]).all()
    np.testing.assert_allclose(fit.coefficients["se"], target["se_observed"], rtol=5e-3)
    marginal = special.expit(b[0] + b[1] * x + np.exp(b[2]) * GRID) @ DENSITY
    assert fit.prevalence()["estimate"].item() == pytest.approx(marginal.mean())
    effects = np.exp(b[2]) * (given_effect(b) @ (DENSITY * GRID)) / (given_effect(b) @ DENSITY)
    np.testing.assert_allclose(fit.group_effects()["estimate"], effects, atol=5e-3)


def test_no_variation_between_groups():
    answers = {"x": [0, 0, 0, 0, 1, 1, 1, 1], "y": [1, 0, 0, 0, 1, 1, 0, 0]}
    data = pd.concat(pd.DataFrame({**answers, "id": group}) for group in range(150))
    fit, plain = (rb.Model(formula, FORCED).fit(data) for formula in ("y ~ x + (1 | id)", "y ~ x"))
    assert fit.status == "boundary"
    estimate, _, lower, upper = fit.group_sd().loc["id"]
    assert estimate == lower == 0 < upper < 1
    np.testing.assert_allclose(
        fit.coefficients.loc["trait"], plain.coefficients.loc["trait"], rtol=1e-4
    )
    assert fit.lr_test(plain)["p_value"].item() == 1


@pytest.mark.parametrize("case", cases("mixed"))
def test_reference(case):
    data, design = data_and_design(case)
    fit = rb.Model(case["formula"], design).fit(data)
    table = pd.concat([fit.coefficients.loc["trait"], fit.group_sd()])
    assert_matches(table, fit.loglik, fit.n, case["tight_optimum"])


@pytest.mark.slow
def test_the_posterior_of_a_random_intercept_agrees_with_the_fit():
    data, model = grouped_survey(1, 300, 20, 1.0), rb.Model("y ~ x + (1 | id)", FORCED)
    fit, posterior = model.fit(data), model.sample(data, seed=1)
    ours, theirs = (
        pd.concat([r.prevalence(), r.group_sd(), r.effects(), r.coefficients.loc["trait"]])
        for r in (fit, posterior)
    )
    assert (np.abs(theirs["estimate"] - ours["estimate"]) < 0.3 * ours["se"]).all()
    np.testing.assert_allclose(theirs["se"], ours["se"], rtol=0.1)
    np.testing.assert_allclose(
        posterior.group_effects().loc["id", "estimate"], fit.group_effects()["estimate"], atol=0.08
    )
    own = posterior.prevalence(by="id")["estimate"]
    assert np.corrcoef(own, fit.group_effects()["estimate"])[0, 1] > 0.9
    census = posterior.prevalence(by="id", data={"x": 0.0, "id": [7, -1]})
    # A new group's draws are independent, and average to the prediction for any group.
    error, census = census["se"][-1] / np.sqrt(len(posterior.theta)), census["estimate"]
    average = posterior.predict({"x": [0]})["estimate"].item()
    assert census[-1] == pytest.approx(average, abs=3 * error)
    eta = fit.coefficients["estimate"].iloc[0] + fit.group_effects().loc[7, "estimate"]
    assert census[7] == pytest.approx(special.expit(eta), abs=0.04)
    plain = rb.Model("y ~ x", FORCED).sample(data, seed=1)
    assert rb.compare({"plain": plain, "groups": posterior}).index[0] == "groups"
    assert posterior.check()["p_value"].between(0.1, 0.9).all()


@pytest.mark.slow
def test_crossed_effects_and_correlated_slopes():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(
        {
            "id": np.repeat(np.arange(150), 40),
            "item": np.tile(np.arange(40), 150),
            "x": rng.normal(size=6000),
        }
    )
    own = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 0.64]], 150)[data["id"]]
    by_item = rng.normal(0, 0.6, 40)[data["item"]]
    eta = -0.5 + own[:, 0] + (0.5 + own[:, 1]) * data["x"] + by_item
    data["y"] = forced(rng, rng.logistic(size=6000) < eta, 0.05, 0.05)
    design = rb.designs.forced_response(p_forced_yes=0.05, p_forced_no=0.05)
    model = rb.Model("y ~ x + (1 + x | id) + (1 | item)", design)
    with pytest.raises(rb.InputError, match="use model.sample"):
        model.fit(data)
    posterior = model.sample(data, seed=1)
    table = pd.concat([posterior.group_sd(), posterior.coefficients.loc["trait"]])
    assert (np.abs(table["estimate"] - [1, 0.8, 0.6, 0.5, -0.5, 0.5]) < 3 * table["se"]).all()
    truth = special.expit(0.5 + np.sqrt(1 + 4 * 0.4 + 4 * 0.64 + 0.36) * GRID) @ DENSITY
    estimate, se = posterior.predict({"x": [2]}).iloc[0, :2]
    assert abs(estimate - truth) < 3 * se
    assert np.corrcoef(posterior.group_effects().loc["id: x", "estimate"], own[::40, 1])[0, 1] > 0.7


def test_random_terms_are_read_as_in_lme4():
    def parts(formula):
        return [part.names[0] for part in rb.Model(formula, FORCED).spec.assemble([])[1]][1:]

    assert parts("y ~ (1 | id)") == ["log_sd[id]"]
    assert (
        parts("y ~ (x || id) + x")
        == parts("y ~ x + (1 | id) + (0 + x | id)")
        == ["log_sd[id]", "log_sd[id: x]"]
    )
    assert parts("y ~ x + (x | id)")[-1] == "link[id, id: x]"


def test_repeated_answers_are_counted_beside_their_groups():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(150), 4)
    data = {"person": person, "y": rng.logistic(size=600) < rng.normal(0, 1.5, 150)[person]}
    fit = rb.Model("y ~ (1 | person)", rb.designs.direct()).fit(data)
    assert fit.summary().facts.items() >= {("answers", "600"), ("groups of person", "150")}
    sizes = rb.model_table({"fit": fit}).frame["fit"][-2:]
    assert sizes.to_dict() == {"answers": "600", "groups of person": "150"}


def test_a_random_intercept_of_a_normal_outcome_matches_statsmodels():
    rng, group = np.random.default_rng(0), np.arange(40).repeat(np.arange(40) % 9 + 2)
    data = pd.DataFrame({"id": group, "y": rng.integers(2, size=len(group))})
    data["pay"] = rng.normal(5e4 + 4e3 * data["y"] + rng.normal(0, 9e3, 40)[group], 3e3)
    model = rb.Model("y ~ 1", rb.designs.direct(), outcome="pay ~ y + (1 | id)", family="normal")
    fit = model.fit(data)
    peer = smf.mixedlm("pay ~ y", data, groups=group).fit(reml=False, method="bfgs", gtol=1e-9)
    np.testing.assert_allclose(
        fit.coefficients.loc["outcome", "estimate"], peer.fe_params, rtol=1e-5
    )
    assert fit.group_sd()["estimate"].item() ** 2 == pytest.approx(peer.cov_re.iloc[0, 0], rel=1e-4)
    effects = np.ravel(list(peer.random_effects.values()))
    np.testing.assert_allclose(fit.group_effects()["estimate"], effects, rtol=1e-3, atol=1)
    variance = fit.by_state().loc["variance[0]", "estimate"]
    assert variance == pytest.approx(peer.scale + peer.cov_re.iloc[0, 0], rel=1e-4)


def test_weights_of_whole_groups_act_as_repeated_groups():
    data, model = grouped_survey(2, 120, 8, 1.2), rb.Model("y ~ x + (1 | id)", FORCED)
    data["w"] = 1 + (data.groupby("id")["y"].transform("sum") > 3)
    fit = model.fit(data, survey=rb.Survey(weights="w"))
    twice = pd.concat([data, data[data["w"] == 2].assign(id=lambda rows: rows["id"] + 1000)])
    expected = model.fit(twice).coefficients["estimate"]
    np.testing.assert_allclose(fit.coefficients["estimate"], expected, atol=1e-4)
    others = (model.fit(data[data["id"] != k], survey=rb.Survey(weights="w")) for k in range(120))
    jackknife = np.std([each.coefficients["estimate"] for each in others], axis=0) * 119**0.5
    np.testing.assert_allclose(fit.coefficients["se"], jackknife, rtol=0.1)
    with pytest.raises(rb.InputError, match="span several of the survey's clusters"):
        model.fit(data.assign(psu=np.arange(960) % 7), survey=rb.Survey(clusters="psu"))


@pytest.mark.slow
def test_an_intercept_in_each_of_two_questions():
    data = grouped_survey(3, 100, 8, 1.0).assign(v=grouped_survey(4, 100, 8, 1.3)["y"])
    formulas = ["y ~ x + (1 | id)", "v ~ (1 | id)"]
    both = rb.Model(formulas, [FORCED, FORCED], independent=True).fit(data)
    alone = [rb.Model(formula, FORCED).fit(data) for formula in formulas]
    assert both.loglik == pytest.approx(sum(each.loglik for each in alone), abs=2e-3)
    for table in ("prevalence", "group_sd", "group_effects"):
        expected = pd.concat([getattr(each, table)() for each in alone])
        np.testing.assert_allclose(
            getattr(both, table)().iloc[:, :2], expected.iloc[:, :2], atol=5e-3
        )
    with pytest.raises(rb.InputError, match="depend on which is the reference"):
        rb.Model("y + v ~ (1 | id)", [FORCED, FORCED])


@pytest.mark.slow
@pytest.mark.parametrize("survey", [None, rb.Survey(weights="w")])
def test_the_bootstrap_resamples_whole_groups(survey):
    data = grouped_survey(5, 80, 25, 1.5).assign(w=lambda rows: 1 + rows["id"] % 3)
    fit = rb.Model("y ~ x + (1 | id)", FORCED).fit(data, survey=survey)
    resampled = fit.bootstrap(150, seed=1)
    for table in (lambda r: r.prevalence(), lambda r: r.coefficients):
        np.testing.assert_allclose(table(resampled)["se"], table(fit)["se"], rtol=0.3)


@pytest.mark.slow
def test_a_variational_posterior_of_thousands_of_effects_agrees_with_the_fit():
    data, model = grouped_survey(6, 2000, 6, 1.0), rb.Model("y ~ x + (1 | id)", FORCED)
    ours, theirs = model.fit(data).coefficients, model.sample(data, method="variational", seed=1)
    assert (np.abs(theirs.coefficients["estimate"] - ours["estimate"]) < 0.3 * ours["se"]).all()
    np.testing.assert_allclose(theirs.coefficients["se"], ours["se"], rtol=0.1)
    with pytest.raises(rb.FitError, match="use NUTS"):  # where it would be biased
        model.sample(grouped_survey(6, 2000, 6, 3.0), method="variational", seed=1)
    with pytest.raises(rb.InputError, match="under 100 groups"):
        model.sample(data[:300], method="variational")


def grouped_outcome(seed, size, sd, effect, family="normal"):
    rng, group = np.random.default_rng(seed), np.arange(40).repeat(size)
    trait = rng.random(len(group)) < 0.3
    location = 3 + effect * trait + rng.normal(0, sd, 40)[group]
    outcome = rng.normal(location) if family == "normal" else rng.poisson(np.exp(location))
    return pd.DataFrame({"id": group, "y": forced(rng, trait), "z": outcome})


@pytest.mark.parametrize(
    ("family", "sd", "effect"),
    [
        ("normal", 10, 1),
        ("normal", 30, 3),
        ("normal", 2, 8),
        pytest.param("poisson", 1.5, 1, marks=pytest.mark.slow),
    ],
)
def test_an_outcomes_intercept_that_swamps_the_trait_or_mimics_it(family, sd, effect):
    data, grid = grouped_outcome(0, 6, sd, effect, family), np.linspace(-6, 6, 6001)

    def loglik(logit, log_sd, level, shift, log_scale=0):
        location = level + np.exp(log_sd) * grid + np.array([0, shift])[:, None, None]
        law = stats.norm(location, np.exp(log_scale))
        z = data[["z"]].to_numpy()
        outcome = law.logpdf(z) if family == "normal" else stats.poisson.logpmf(z, np.exp(location))
        answer = np.where(data["y"].to_numpy() == np.arange(2)[:, None], 5 / 6, 1 / 6)
        joint = np.log(answer * special.expit([[-logit], [logit]]))[..., None] + outcome
        by_group = np.logaddexp(*joint).reshape(40, 6, -1).sum(1) + stats.norm.logpdf(grid)
        return special.logsumexp(by_group, 1, b=grid[1] - grid[0]).sum()

    fit = rb.Model("y ~ 1", FORCED, outcome="z ~ y + (1 | id)", family=family).fit(data)
    assert fit.loglik == pytest.approx(loglik(*fit.coefficients["estimate"]), abs=2e-3)
    assert fit.loglik > loglik(special.logit(0.3), np.log(sd), 3, effect)


def test_a_surveys_clusters_are_the_groups_however_they_are_named():
    data, survey = grouped_survey(6, 40, 12, 1.5), rb.Survey(weights="w")
    data = data.assign(w=1 + data["id"] % 3, school=data["id"] // 4, room=data["id"] % 4)
    plain = rb.Model("y ~ x + (1 | id)", FORCED)
    nested = rb.Model("y ~ x + (1 | room:school)", FORCED).fit(data, survey=survey)
    np.testing.assert_allclose(
        nested.coefficients, plain.fit(data, survey=survey).coefficients, atol=1e-5
    )
    assert plain.fit(data.assign(id=data["id"].mask(data.index < 2)), survey=survey).n == 478


def test_the_bootstrap_refuses_few_clusters():
    data, survey = grouped_survey(7, 40, 30, 0), rb.Survey(clusters="id", domain="inside")
    fit = rb.Model("y ~ 1", FORCED).fit(data.assign(inside=data["id"] < 9), survey=survey)
    with pytest.raises(rb.InputError, match="8 degrees of freedom"):
        fit.bootstrap(100, seed=1)
