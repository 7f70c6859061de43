"""Posteriors against numerical integration, and simulation-based calibration."""

import numpy as np
import pandas as pd
import pytest
from bayes import calibration, integration
from bayes.integration import counts, gaps
from bayes.models import BOURKE, BOURKE_PRIORS, PREVALENCE, natural
from scipy import special, stats

import rrbayes as rb

# For mean, sd and limits, in posterior sds: about four Monte Carlo errors at the default length.
TOLERANCE = np.array([0.07, 0.07, 0.2, 0.2])


@pytest.mark.parametrize("method", ["nuts", "laplace", "variational"])
def test_an_interior_prevalence(method):
    posterior = PREVALENCE.sample(counts(80, 189), counts="n", method=method, seed=0)
    exact = integration.prevalence(80, 189, 5 / 6, 1 / 6)
    assert (gaps(posterior.prevalence(), exact) < TOLERANCE).all()


def test_a_prevalence_on_the_boundary():
    posterior = PREVALENCE.sample(counts(31, 189), counts="n", draws=4000, seed=0)
    exact = integration.prevalence(31, 189, 5 / 6, 1 / 6)
    assert (gaps(posterior.prevalence(), exact) < TOLERANCE).all()
    assert posterior.unconstrained()["estimate"].item() == pytest.approx((31 / 189 - 1 / 6) * 1.5)
    assert "-0.003968" in repr(posterior)


def test_the_default_prior_leaves_a_rare_trait_rare():
    # 90 of 500 is exactly what a prevalence of 2% gives. A uniform prior would say 3.1%.
    posterior = PREVALENCE.sample(counts(90, 500), counts="n", seed=0)
    assert 0.015 < posterior.prevalence()["estimate"].item() < 0.023


def test_bourkes_model(survey, bourke):
    assert (gaps(natural(bourke), integration.bourke(survey)) < TOLERANCE).all()


def test_bourkes_model_with_priors_on_the_natural_scale():
    frame = integration.bourke_survey(np.random.default_rng(1), 400)
    laws = stats.beta(2, 8), stats.gamma(6, scale=0.5), stats.gamma(4, scale=0.5)
    posterior = BOURKE.sample(frame, priors=BOURKE_PRIORS, seed=0)
    assert (gaps(natural(posterior), integration.bourke(frame, priors=laws)) < TOLERANCE).all()


def test_perfect_separation():
    x = np.linspace(-1, 1, 30)
    frame = pd.DataFrame({"answer": x > 0, "x": x})
    posterior = rb.Model("answer ~ x", rb.designs.direct()).sample(frame, seed=0)
    a, b = np.meshgrid(np.linspace(-25, 25, 301), np.linspace(0, 60, 601))
    slope = b * x.std()
    stretch = np.hypot(1, slope / integration.LOGISTIC_SD)
    total = stats.logistic.logpdf(a / stretch) / 2 - np.log(stretch)
    total += stats.t.logpdf(3 * np.sinh(slope / 3), 2, scale=1.5 ** (-2 / 3)) + np.log(
        np.cosh(slope / 3)
    )
    total += special.log_expit(np.sign(x) * (a[..., None] + b[..., None] * x)).sum(2)
    exact = integration.summarise(b[:, 0], special.softmax(total).sum(1))
    assert (gaps(posterior.coefficients.iloc[1:], exact) < TOLERANCE).all()


def test_two_modes_where_the_answers_barely_say_which_group_has_the_trait():
    rng = np.random.default_rng(0)
    high = rng.random(200) < 0.3
    answer = np.where(rng.random(200) < 0.52, high, ~high)
    frame = pd.DataFrame({"answer": answer, "income": 1e4 * rng.normal(20 * high)})
    design = rb.designs.warner(p_statement=0.52)
    model = rb.Model("answer ~ 1", design, outcome="income ~ answer", family="normal")
    posterior = model.sample(frame, seed=0)
    # Incomes show the two groups plainly, so only the answers weigh the two labellings.
    exact = special.expit(np.where(answer == high, 1, -1).sum() * special.logit(0.52))
    assert 0.05 < exact < 0.95
    assert (posterior.draws["outcome: answer"] > 0).mean() == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("case", calibration.CASES)
@pytest.mark.parametrize("replicates", [25, pytest.param(200, marks=pytest.mark.slow)])
def test_calibration(case, replicates):
    for name, shares in calibration.ranks(calibration.CASES[case], replicates).items():
        assert min(calibration.uniformity(shares)) > 0.001, name


@pytest.mark.filterwarnings("ignore::rrbayes.DesignWarning")
def test_calibration_notices_a_wrong_design():
    def misdescribed(rng):
        design = rb.designs.unrelated_question(p_sensitive=0.8, p_unrelated_yes=0.5)
        return rb.Model("answer ~ 1", design), *calibration.prevalence(rng)[1:]

    assert min(calibration.uniformity(calibration.ranks(misdescribed, 25)["prevalence"])) < 0.001
