import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from bayes import integration
from bayes.integration import counts, gaps
from bayes.models import BOURKE, COIN, PREVALENCE, REGRESSION
from scipy import stats

import rrbayes as rb


def follows(draws, law):
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    return np.abs(law.cdf(np.quantile(draws, levels)) - levels).max() < 0.035


def test_a_beta_prior_is_conjugate_to_a_direct_question():
    model, priors = rb.Model("answer ~ 1", rb.designs.direct()), {"prevalence": dist.Beta(2, 8)}
    posterior = model.sample(counts(7, 20), counts="n", priors=priors, seed=0)
    assert follows(posterior.draws["prevalence"], stats.beta(9, 21))
    assert posterior.priors.loc["prevalence"].tolist() == ["Beta(2, 8)", "given"]


def test_a_bounded_prior_holds_against_the_data():
    priors = {"prevalence": dist.Uniform(0.05, 0.3)}
    posterior = PREVALENCE.sample(counts(80, 189), counts="n", priors=priors, seed=0)
    exact = integration.prevalence(80, 189, 5 / 6, 1 / 6, stats.uniform(0.05, 0.25))
    assert gaps(posterior.prevalence(), exact)[0, :2].max() < 0.1
    assert posterior.diagnostics["divergences"] == 0


def test_the_printed_defaults_are_those_in_force_whatever_the_link(people):
    frame = people.assign(x=5e4 + 2e4 * people["x"])
    prior = rb.Model("answer ~ x", COIN, link="probit").sample_prior(frame, seed=0)
    intercept, slope = prior.draws["trait: Intercept"], prior.draws["trait: x"]
    per_sd = slope * frame["x"].std(ddof=0)
    assert follows(3 * np.sinh(per_sd / 3), stats.t(2, scale=1.5 ** (-2 / 3)))
    assert prior.priors.loc["trait: x", "prior"] == "tapered StudentT(2, 0, 0.763) per sd"
    marginal = (intercept + slope * frame["x"].mean()) / np.sqrt(1 + per_sd**2)
    assert follows(stats.norm.cdf(marginal), integration.NEUTRAL)
    assert "without the data" in repr(prior)


def test_a_prior_on_the_prevalence_is_on_the_mean_over_respondents(people):
    priors = {
        "prevalence": dist.Beta(2, 8),
        "trait: x": dist.HalfNormal(2),
        "trait: slopes": dist.Normal(1, 0.5),
    }
    prior = REGRESSION.sample_prior(people, priors=priors, draws=1000, seed=0)
    assert follows(prior.prevalence_draws(data=people)["prevalence"], stats.beta(2, 8))
    assert follows(prior.draws["trait: x"], stats.halfnorm(0, 2))
    spread = (people["group"] == "b").std(ddof=0)
    assert follows(prior.draws["trait: group[T.b]"] * spread, stats.norm(1, 0.5))


@pytest.mark.slow
def test_priors_on_lognormal_means_their_scale_and_an_unknown(people):
    design = rb.designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown())
    frame = people.assign(p=np.where(people["group"] == "a", 0.8, 0.3), y=np.exp(people["x"]))
    model = rb.Model("answer ~ 1", design, outcome="y ~ answer", family="lognormal")
    priors = {
        "mean[0]": dist.Gamma(3, 1),
        "mean[1]": dist.LogNormal(2, 0.5),
        "scale": dist.Exponential(1),
        "p_unrelated_yes": dist.Beta(5, 2),
    }
    draws = model.sample_prior(frame, priors=priors, seed=0).draws
    assert follows(draws["mean[0]"], stats.gamma(3))
    assert follows(np.log(draws["mean[1]"]), stats.norm(2, 0.5))
    assert follows(np.exp(draws["scale: Intercept"]), stats.expon())
    assert follows(draws["p_unrelated_yes"], stats.beta(5, 2))


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logit", "ordinal"])
@pytest.mark.parametrize("given", [None, [1.0, 2, 3]])
def test_a_dirichlet_prior_is_conjugate_to_a_direct_question(link, given):
    frame = pd.DataFrame({"answer": list("abc"), "n": [9, 1, 4]})
    model = rb.Model("answer ~ 1", rb.designs.direct(categories=list("abc")), link=link)
    priors = given and {"prevalence": dist.Dirichlet(np.array(given))}
    draws = model.sample(frame, counts="n", priors=priors, seed=0).prevalence_draws()
    totals = frame["n"].to_numpy() + (given or 1 / 2)
    for name, own in zip(draws, totals, strict=True):
        assert follows(draws[name], stats.beta(own, totals.sum() - own))


def test_sensitivity_marks_only_what_the_prior_decides():
    table = PREVALENCE.sample(counts(31, 189), counts="n", seed=0).sensitivity()
    for name, weight in [("weaker_prior", 1 / 4), ("stronger_prior", 1)]:
        exact = integration.prevalence(31, 189, 5 / 6, 1 / 6, stats.beta(weight, weight))
        assert table.loc["prevalence", name] == pytest.approx(exact[0], abs=0.1 * exact[1])
    assert table["sensitive"].all()
    clear = PREVALENCE.sample(counts(800, 1890), counts="n", seed=0)
    assert not clear.sensitivity()["sensitive"].any()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (dist.Beta(1, 1), "must be a dict"),
        ({"prevalance": dist.Beta(1, 1)}, "'prevalance'.*Its names are.*'prevalence'"),
        ({"prevalence": stats.beta(1, 1)}, "NumPyro distribution"),
        ({"prevalence": dist.Normal(0.1, 0.1)}, "lies from 0 to 1"),
        ({"prevalence": dist.Bernoulli(0.1)}, "one continuous number"),
        ({"prevalence": dist.Beta(np.ones(2), 1)}, "one continuous number"),
        ({"mean[1]": dist.Gamma(2, 1)}, r"Add 'mean\[0\]'"),
        ({"prevalence": dist.Beta(1, 1), "trait: Intercept": dist.Normal()}, "Keep one"),
    ],
)
def test_bad_priors_are_refused(survey, priors, message):
    with pytest.raises(rb.InputError, match=message):
        BOURKE.sample(survey, priors=priors)
