import numpy as np
import pandas as pd
import pytest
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
        return [part.names[0] for part in rb.Model(formula, FORCED).spec.trait_parts][1:]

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
