"""A user's channel, whose reports are numbers of any law."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from feature_mixes import DIAL, FORCED
from reference_cases import assert_matches
from scipy import special, stats
from stories import forced, maximised, population

import rrbayes as rb


def test_a_fit_matches_scipy():
    rng, data, trait = population(0, 600)
    data["y"] = rng.normal(2 * trait)
    without, having = stats.norm.pdf(data["y"]), stats.norm.pdf(data["y"], 2)

    def loglik(b):
        return np.log(without + (having - without) * special.expit(b[0] + b[1] * data["x"])).sum()

    fit = rb.Model("y ~ x", DIAL).fit(data)
    assert_matches(fit.coefficients, fit.loglik, fit.n, maximised(loglik, [0, 0]) | {"n": 600})
    assert "dial" in str(pickle.loads(pickle.dumps(fit)))
    plain = rb.Model("y ~ 1", DIAL).fit(data)
    statistic = 2 * (plain.loglik - loglik([special.logit(0.3), 0]))
    assert plain.lr_test(prevalence=0.3)["statistic"].item() == pytest.approx(statistic)


def test_a_blank_report_says_nothing():
    rng, data, trait = population(1, 500)
    data = data.assign(a=forced(rng, trait), b=rng.normal(2 * trait))
    data.loc[:99, "b"] = np.nan
    both = rb.Model(["a ~ 1", "b ~ 1"], [FORCED, DIAL], independent=True).fit(data)
    alone = [rb.Model(f"{name} ~ 1", each).fit(data) for name, each in [("a", FORCED), ("b", DIAL)]]
    assert (both.n, both.loglik) == (500, pytest.approx(alone[0].loglik + alone[1].loglik))


def test_mistakes_are_named():
    wait = rb.Channel(
        "wait",
        lambda report, truth: jax.scipy.stats.expon.logpdf(report, scale=1 + truth),
        lambda key, truth: (1 + truth) * jax.random.exponential(key, truth.shape),
    )
    with pytest.raises(rb.InputError, match="'y' holds -1.0 in row 2"):
        rb.Model("y ~ 1", wait).fit({"y": [1.0, 2, -1]})
    with pytest.raises(rb.InputError, match="one report for each true value"):
        rb.Model("y ~ 1", rb.Channel("single", wait.log_evidence, lambda key, _: jnp.ones(())))
    with pytest.raises(rb.InputError, match="answers= cannot recode"):
        rb.Model("y ~ 1", wait, answers={9: None}).fit({"y": [1.0, 2, 9]})
    with pytest.raises(rb.InputError, match="no matrix"):
        rb.Model("y ~ 1", wait).sensitivity({"y": [1.0, 2]}, answer="random", shares=[0.1])


def test_functions_that_read_a_variable_follow_its_changes():
    rng, data, trait = population(1, 600)
    data, gap = data.assign(y=rng.normal(2 * trait), v=forced(rng, trait)), None
    dial = rb.Channel(
        "dial",
        lambda report, truth: jax.scipy.stats.norm.logpdf(report, gap * truth),
        lambda key, truth: gap * truth + jax.random.normal(key, truth.shape),
    )
    shifted = rb.Family(
        "shifted",
        "real",
        lambda y, location, _: jax.scipy.stats.norm.logpdf(y, location + gap),
        lambda location, _: (location + gap, jnp.ones_like(location)),
        lambda mean, variance: (mean, 0 * variance),
        lambda key, location, _: location + gap + jax.random.normal(key, location.shape),
    )

    def constant(_):
        return {"prevalence": gap / 10}

    for gap in (2, 3):
        fit = rb.Model("y ~ 1", dial).fit(data)
        share = fit.prevalence()["estimate"].item()
        mixture = (1 - share) * stats.norm.pdf(data["y"]) + share * stats.norm.pdf(data["y"], gap)
        assert fit.loglik == pytest.approx(np.log(mixture).sum())
        fit = rb.Model("v ~ 1", FORCED, outcome="y ~ 1", family=shifted).fit(data)
        assert fit.coefficients["estimate"].iloc[-1] == pytest.approx(data["y"].mean() - gap)
        study = rb.simulate(rb.Model("v ~ 1", FORCED), {"prevalence": 0.1}, 50, 20, {"c": constant})
        assert study.summary()["bias"].item() == pytest.approx(gap / 10 - 0.1)
