"""One set of default priors, under which more covariates leave the prevalence alone."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from bayes import integration
from bayes.integration import counts, gaps
from bayes.models import COIN, FORCED, PREVALENCE
from scipy import optimize, special, stats

import rrbayes as rb

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def covariates(count, n):
    rng = np.random.default_rng(count)
    shared = rng.normal(size=(n, 1))
    return pd.DataFrame(1.0 * (rng.normal(size=(n, count)) + shared > 0.7)).add_prefix("x")


@pytest.mark.parametrize("terms", ["x0", "x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7", "0 + C(x0) + x1"])
def test_the_prior_of_the_prevalence_is_jeffreys_whatever_the_formula(terms):
    data = covariates(8, 200).assign(answer=0)
    draws = rb.Model(f"answer ~ {terms}", COIN).sample_prior(data, seed=0).prevalence_draws()
    found = integration.NEUTRAL.cdf(np.quantile(draws, LEVELS))
    np.testing.assert_allclose(found, LEVELS, atol=0.035)


def test_a_regression_matches_importance_sampling_from_the_prior():
    rng, frame = np.random.default_rng(0), covariates(3, 60)
    frame["answer"] = integration.ask(rng, rng.random(60) < 0.2 + 0.5 * frame["x0"])
    cells = frame.value_counts().rename("n").reset_index()
    columns = frame[["x0", "x1", "x2"]].to_numpy().T
    intercept, slopes = integration.default_coefficients(rng, columns, (400_000,))
    yes = 0.15 + 0.7 * special.expit(intercept[:, None] + slopes @ cells.to_numpy()[:, :3].T)
    weights = special.softmax(stats.bernoulli.logpmf(cells["answer"], yes) @ cells["n"].to_numpy())
    exact = [np.quantile(own, LEVELS, weights=weights, method="inverted_cdf") for own in slopes.T]
    draws = rb.Model("answer ~ x0 + x1 + x2", COIN).sample(frame, seed=0).draws.iloc[:, -3:]
    found = (draws.to_numpy().T[:, None] < np.array(exact)[..., None]).mean(2)
    np.testing.assert_allclose(found, np.tile(LEVELS, (3, 1)), atol=0.03)


def test_a_weak_fit_is_the_mode_of_the_posterior():
    def cost(logit):
        yes = 1 / 6 + 2 / 3 * special.expit(logit)
        return -stats.binom.logpmf(31, 189, yes) - stats.logistic.logpdf(logit) / 2

    fit = PREVALENCE.fit(counts(31, 189), counts="n", prior="weak")
    mode = optimize.minimize_scalar(cost).x
    assert fit.coefficients["estimate"].item() == pytest.approx(mode, abs=1e-4)


@pytest.mark.slow
def test_rare_traits_are_covered():
    truths, yes = np.array([0.035, 0.06, 0.1]), np.arange(20, 110)
    lower, upper = np.array([integration.prevalence(k, 300, 5 / 6, 1 / 6)[2:] for k in yes]).T
    chances = stats.binom.pmf(yes, 300, 1 / 6 + 2 / 3 * truths[:, None])
    exact = (chances * ((lower < truths[:, None]) & (truths[:, None] < upper))).sum(1)
    assert exact.min() > 0.93
    summary = rb.simulate(PREVALENCE, {"prevalence": list(truths)}, 300, 1000, "bayes").summary()
    assert (np.abs(summary["coverage"] - exact) < 3 * np.sqrt(exact * (1 - exact) / 1000)).all()


@pytest.mark.slow
def test_useless_covariates_move_the_prevalence_in_no_engine():
    everyone = covariates(14, 5000)
    model = rb.Model(f"answer ~ {' + '.join(everyone)}", rb.designs.warner(p_statement=0.8))
    truth = {"prevalence": 0.25} | {f"trait: {name}": 0 for name in everyone}
    options = {"covariates": everyone, "quantities": ["prevalence"], "chunk": 4}
    study = rb.simulate(model, truth, 240, 16, ["moments", "bayes"], **options)
    found = study.replicates().pivot(index="replicate", columns="estimator", values="estimate")
    surveys = [study.data(number) for number in found.index]
    found["weak"] = [model.fit(data, prior="weak").prevalence().iloc[0, 0] for data in surveys]
    found["nuts"] = [
        model.sample(data, seed=0, draws=500).prevalence().iloc[0, 0] for data in surveys
    ]
    assert found.notna().all(axis=None)
    assert found.sub(found["moments"], axis=0).mean().abs().max() < 0.02
    np.testing.assert_allclose(found["bayes"], found["nuts"], atol=0.01)


SCREEN = rb.Model("answer ~ 1", rb.designs.binary(p_yes_if_trait=rb.unknown(), p_yes_if_not=0.02))


def test_an_informative_prior_identifies_an_unknown_and_the_summary_says_so():
    share, mass = np.linspace(0, 0.4, 1601)[1:], 0
    for sensitivity in stats.beta(40, 10).ppf((np.arange(400) + 0.5) / 400):
        mass += stats.binom.pmf(120, 1000, 0.02 + (sensitivity - 0.02) * share)
    exact = integration.summarise(share, mass * integration.NEUTRAL.pdf(share))
    priors = {"p_yes_if_trait": dist.Beta(40, 10)}
    posterior = SCREEN.sample(counts(120, 1000), counts="n", priors=priors, seed=0)
    assert gaps(posterior.prevalence(), exact)[0, :2].max() < 0.06
    assert "The prior on 'p_yes_if_trait' identifies" in repr(posterior)


@pytest.mark.parametrize("priors", [None, {"p_yes_if_trait": dist.Beta(1, 1)}])
def test_a_vague_prior_identifies_nothing(priors):
    with pytest.raises(rb.FitError, match="cannot identify.*informative prior"):
        SCREEN.sample(counts(120, 1000), counts="n", priors=priors)


@pytest.mark.slow
def test_a_study_takes_a_prior_that_identifies():
    truth = {"prevalence": dist.Beta(2, 8), "p_yes_if_trait": dist.Beta(40, 10)}
    study = rb.simulate(SCREEN, truth, 1000, 600, rb.Bayes(truth), chunk=64)
    np.testing.assert_allclose(study.summary()["coverage"], 0.95, atol=0.03)
    with pytest.raises(rb.FitError, match="cannot identify"):
        rb.simulate(SCREEN, truth, 1000, 10, "ml")


def test_a_new_group_has_the_spread_of_the_groups():
    rng, area = np.random.default_rng(0), np.repeat(np.arange(20), 25)
    data = {"area": area, "answer": rng.random(500) < special.expit(rng.normal(size=20))[area]}
    posterior = rb.Model("answer ~ (1 | area)", FORCED).sample(data, seed=0, draws=500)
    census = {"area": [3, 77, 77, 78]}
    found, draws = posterior.prevalence_draws("area", data=census), posterior.draws
    effects = special.logit(found[[77, 78]]).sub(draws["trait: Intercept"], axis=0)
    standard = effects.div(np.exp(draws["log_sd[area]: Intercept"]), axis=0)
    assert all(stats.kstest(standard[new], "norm").pvalue > 0.001 for new in standard)
    assert abs(standard.corr().iloc[0, 1]) < 0.1
    only_new = posterior.prevalence(data={"area": [77]})
    assert only_new["se"].item() == pytest.approx(found[77].std(), rel=0.1)
    with pytest.raises(rb.InputError, match="Code the groups as in the fitted data"):
        posterior.prevalence(data={"area": ["3", "4"]})
    assert posterior.summary().facts["groups of area"] == "20"
    assert "respondents" not in posterior.summary().facts


def test_a_weak_fit_keeps_a_strong_slope_apart_from_zero():
    x = np.linspace(-2, 2, 80)
    fit = rb.Model("answer ~ x", COIN).fit({"answer": x > 0, "x": x}, prior="weak")
    assert fit.coefficients["lower"].iloc[1] > 0
    assert fit.wald_tests()["p_value"].item() < 0.05


def test_a_ratio_is_estimated_by_its_median(regression):
    table = regression.effects("group", kind="odds_ratio")
    middle = regression.effects("group", kind="odds_ratio", level=0.001)
    assert middle["lower"].item() <= table["estimate"].item() <= middle["upper"].item()


def test_a_square_has_one_prior_as_a_column_or_as_a_term(people):
    data = people.assign(age=40 + 10 * people["x"]).assign(square=lambda d: d["age"] ** 2)
    column, term = (
        rb.Model(f"answer ~ age + {square}", COIN).fit(data, prior="weak").coefficients
        for square in ("square", "I(age^2)")
    )
    np.testing.assert_allclose(column, term, rtol=1e-6)
