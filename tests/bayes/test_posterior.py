"""What a user does with a posterior."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from bayes import integration
from bayes.integration import counts, gaps
from bayes.models import BOURKE, COIN, PREVALENCE, REGRESSION, natural
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import special, stats

import rrbayes as rb


def agree(posterior_table, fit_table, most=0.35):
    assert posterior_table.index.equals(fit_table.index)
    assert posterior_table.columns.equals(fit_table.columns)
    return gaps(posterior_table, fit_table.to_numpy())[:, :2].max() < most


def linear(posterior, frame):
    columns = np.array([np.ones(len(frame)), frame["x"], frame["group"] == "b"])
    return posterior.draws.filter(like="trait:").to_numpy() @ columns


def test_tables_are_those_of_a_fit(people, regression):
    large = integration.bourke_survey(np.random.default_rng(0), 50_000)
    posterior, fit = BOURKE.sample(large, seed=0), BOURKE.fit(large)
    assert agree(natural(posterior), natural(fit), 0.1)
    assert agree(posterior.coefficients, fit.coefficients, 0.1)
    fit = REGRESSION.fit(people)
    assert agree(regression.prevalence("group"), fit.prevalence("group"))
    new = people.head(5).assign(n=range(1, 6))
    assert agree(*(each.prevalence(data=new, counts="n") for each in (regression, fit)))


def test_predictions_are_the_draws_pushed_through_each_scale(people, regression):
    new = pd.concat([people, people]).reset_index(drop=True).head(300)
    new.loc[3, "x"] = np.nan
    link = linear(regression, new)
    for scale, draws in [
        ("link", link),
        ("trait", special.expit(link)),
        ("answer", 0.15 + 0.7 * special.expit(link)),
    ]:
        exact = [draws.mean(0), draws.std(0, ddof=1), *np.quantile(draws, [0.1, 0.9], axis=0)]
        table = regression.predict(new, scale=scale, level=0.8)
        np.testing.assert_allclose(table, np.transpose(exact), atol=1e-10)


def test_prevalence_includes_the_sampling_of_covariates(people):
    people = people.sort_values("x")
    regression = REGRESSION.sample(people, seed=0)
    chances = special.expit(linear(regression, people))
    fixed = regression.prevalence_draws(data=people)["prevalence"]
    np.testing.assert_allclose(fixed, chances.mean(1))
    added = (regression.draws["prevalence"] - fixed).var()
    assert added == pytest.approx(chances.var(1).mean() / (len(people) + 1), rel=0.08)


def test_derived_quantities(bourke):
    draws = bourke.draws
    ratio = bourke.summarise((draws["mean[1]"] / draws["mean[0]"]).rename("ratio"))
    assert ratio.loc["ratio", "estimate"] == pytest.approx(np.exp(draws["outcome: answer"]).mean())
    mapped = bourke.map(jax.numpy.matmul, bourke.prepared.to_coefficients)
    np.testing.assert_allclose(mapped, draws.filter(like=":"), atol=1e-12)
    assert (bourke.convergence()["r_hat"] < 1.01).all()
    with pytest.raises(rb.InputError, match="8,000 draws"):
        bourke.summarise(draws.head())


def test_the_seed_that_was_drawn_repeats_the_run():
    first = PREVALENCE.sample(counts(80, 189), counts="n", draws=500)
    again = PREVALENCE.sample(counts(80, 189), counts="n", draws=500, seed=first.seed)
    other = PREVALENCE.sample(counts(80, 189), counts="n", draws=500, seed=first.seed + 1)
    assert first.draws.equals(again.draws)
    assert not first.draws.equals(other.draws)


def test_answers_that_contradict_the_design_are_not_hidden():
    with pytest.warns(rb.DesignWarning, match="contradict"):
        posterior = PREVALENCE.sample(counts(10, 189), counts="n", seed=0)
    assert "contradict the design" in repr(posterior)
    assert posterior.check()["p_value"].item() > 0.99


def test_a_failed_run_says_so_first():
    # Thirty rates, each from four people under a wide prior, are nothing like normal.
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"answer": rng.random(120) < 0.3, "town": np.arange(120) % 30})
    model, options = rb.Model("answer ~ C(town)", COIN), {"method": "laplace", "seed": 0}
    options["priors"] = {"trait: slopes": dist.Normal(0, 2.5)}
    failed = model.sample(frame, **options, strict=False)
    assert repr(failed).startswith("FAILED")
    assert "Pareto k" in repr(failed)
    with pytest.raises(rb.FitError, match="failed"):
        rb.compare([failed, failed])
    with pytest.raises(rb.FitError, match="use NUTS"):
        model.sample(frame, **options)


def test_predictive_checks_find_overdispersion(survey, bourke):
    table = bourke.check()
    said_no = survey.query("answer == 0")["years"]
    assert table.loc["sd of years | no", "observed"] == pytest.approx(said_no.std(ddof=0))
    assert table["p_value"].between(0.005, 0.995).all()
    rng = np.random.default_rng(0)
    wide = survey.assign(years=rng.negative_binomial(3, 0.5, len(survey)))
    assert BOURKE.sample(wide, draws=500, seed=0).check().loc["sd of years | no", "p_value"] < 0.01


def test_predictive_checks_find_a_missing_covariate():
    trait = np.repeat([0, 1, 0, 1], [90, 10, 40, 60])
    frame = pd.DataFrame({"answer": trait, "town": np.repeat(["x", "y"], 100)})
    posterior = rb.Model("answer ~ 1", rb.designs.direct()).sample(frame, seed=0)
    high, low = posterior.check("town")["p_value"]
    assert high > 0.99
    assert low < 0.01
    totals = posterior.predictive(4000)["answer"].sum(axis=1)
    exact = stats.betabinom(200, 70 + 1 / 2, 130 + 1 / 2)
    assert [totals.mean(), totals.std()] == pytest.approx([exact.mean(), exact.std()], abs=0.6)


def test_arviz_takes_the_result(survey, bourke):
    arviz = pytest.importorskip("arviz")
    data = bourke.to_arviz(thin=4)
    means = arviz.summary(data, round_to=6)["mean"].astype(float)
    draws = bourke.draws.iloc[::4]
    assert means["mean[1]"] == pytest.approx(draws["mean[1]"].mean(), abs=1e-4)
    assert "coefficients[outcome: answer]" in means
    np.testing.assert_array_equal(data.observed_data["years"], survey["years"])
    assert data.posterior_predictive["answer"].shape == (4, 500, 1000)
    share, without, having = draws.iloc[0, :3]
    chance = sum(
        own * stats.bernoulli.pmf(survey["answer"], yes) * stats.poisson.pmf(survey["years"], mean)
        for own, yes, mean in [(1 - share, 0.15, without), (share, 0.85, having)]
    )
    np.testing.assert_allclose(data.log_likelihood["answer"][0, 0], np.log(chance))


def test_arviz_has_one_log_likelihood_for_each_respondent_of_a_count_table():
    arviz = pytest.importorskip("arviz")
    posterior = PREVALENCE.sample(counts(80, 189), counts="n", seed=0)
    theirs, ours = arviz.loo(posterior.to_arviz(), pointwise=True), posterior.loo()
    pointwise = theirs.elpd_i if hasattr(theirs, "elpd_i") else theirs.loo_i
    np.testing.assert_allclose(pointwise, ours["elpd"].repeat(ours["count"]), atol=1e-4)


def test_arviz_is_optional(bourke, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match=r"rrbayes\[arviz\]"):
        bourke.to_arviz(pointwise=False)
    code = (
        "import sys, rrbayes as rb; rb.Model, rb.compare, rb.simulate;"
        "assert not {'numpyro', 'optax', 'arviz'} & {*sys.modules};"
        "import rrbayes.bayes.result; assert not {'optax', 'arviz'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("x64", [False, True])
def test_the_likelihood_inside_another_model(people, x64):
    frame = people.assign(x=people["x"].mask(people.index == 2))
    embedded, offset = REGRESSION.to_numpyro(frame), np.linspace(-1, 1, len(frame))
    with jax.enable_x64(x64):
        found = float(log_density(lambda: embedded([-1, 0.5, 2], offset=offset), (), {}, {})[0])
    link = -1 + 0.5 * frame["x"] + 2 * (frame["group"] == "b") + offset
    exact = np.nansum(stats.bernoulli.logpmf(frame["answer"], 0.15 + 0.7 * special.expit(link)))
    assert found == pytest.approx(exact, rel=1e-12 if x64 else 1e-5)
    with pytest.raises(rb.InputError, match="250 rows"):
        embedded([0, 0, 0], offset=offset[1:])
    with pytest.raises(rb.InputError, match="'trait: x'"):
        embedded([0, 0])


@pytest.mark.slow
def test_numpyros_own_sampler_agrees(people, regression):
    embedded = REGRESSION.to_numpyro(people)
    mcmc = MCMC(NUTS(embedded), num_warmup=500, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws = np.array(mcmc.get_samples()["coefficients"])
    table = np.transpose([draws.mean(0), draws.std(0)])
    assert gaps(table, regression.coefficients.iloc[:, :2]).max() < 0.1
    own = numpyro.handlers.seed(lambda: embedded(numpyro.sample("b", dist.Normal().expand([3]))), 0)
    assert set(numpyro.handlers.trace(own).get_trace()) == {"b", "prevalence", "likelihood"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "not an option"),
        ({"draws": 10}, "from 100 to"),
        ({"chains": 1}, "from 2 to"),
        ({"seed": 1.5}, "whole number"),
        ({"method": "laplace", "chains": 2}, "runs no chains"),
    ],
)
def test_bad_settings_are_refused(survey, options, message):
    with pytest.raises(rb.InputError, match=message):
        BOURKE.sample(survey, **options)


def unknown_rate(rng, x):
    p = rng.choice([0.8, 0.3], len(x))
    answer = np.where(rng.random(len(x)) < p, rng.random(len(x)) < 0.3, rng.random(len(x)) < 0.6)
    design = rb.designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown())
    return rb.Model("a ~ 1", design), {"a": answer, "p": p}, ["unknowns"]


def noncompliance(rng, x):
    p = rng.choice([0.1, 0.7], len(x))
    answer = ((rng.random(len(x)) < p) | (rng.random(len(x)) < 0.4)) & (rng.random(len(x)) < 0.8)
    forced = rb.designs.forced_response(p_forced_yes="p", p_forced_no=0)
    model = rb.Model("a ~ 1", rb.designs.noncompliance(forced, answer="no"))
    return model, {"a": answer, "p": p}, ["unknowns", "compliance"]


def ordinal(rng, x):
    design = rb.designs.k_ary(categories=3, epsilon=2)
    answer = design.randomize(np.digitize(x + rng.logistic(size=len(x)), [-1, 1]), seed=0)
    return rb.Model("a ~ x", design, link="ordinal"), {"a": answer}, ["predict"]


def two_items(rng, x):
    first = rng.random(len(x)) < special.expit(x)
    second = rng.random(len(x)) < np.where(first, 0.6, 0.3)
    answers = {"a": integration.ask(rng, first), "b": integration.ask(rng, second)}
    return rb.Model(["a ~ x", "b ~ 1"], [COIN, COIN]), answers, []


def categorical(rng, x):
    trait = rng.random(len(x)) < 0.4
    y = np.array(list("uvw"))[rng.binomial(2, np.where(trait, 0.6, 0.4))]
    model = rb.Model("a ~ 1", COIN, outcome="y ~ a", family="categorical")
    return model, {"a": integration.ask(rng, trait), "y": y}, ["by_state"]


def dollars(rng, x):
    trait = rng.random(len(x)) < 0.4
    y = 5e4 + 1e4 * rng.normal(x + trait, 1 + trait)
    model = rb.Model("a ~ 1", COIN, outcome="y ~ a + x", scale="~ a", family="normal")
    return model, {"a": integration.ask(rng, trait), "y": y}, ["by_state"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [unknown_rate, noncompliance, ordinal, two_items, categorical, dollars]
)
def test_every_kind_of_model_approaches_its_fit(case):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000).round(1)
    model, columns, tables = case(rng, x)
    frame = pd.DataFrame({"x": x, **columns})
    posterior, fit = model.sample(frame, draws=500, seed=0), model.fit(frame)
    for name in ["prevalence", "coefficient_table", *tables]:
        assert agree(getattr(posterior, name)(), getattr(fit, name)()), name
    assert posterior.check(replicates=200)["p_value"].between(0.004, 0.996).all()
    assert set(posterior.predictive(1)) == set(columns) - {"p"}
    assert "converged" in repr(posterior)
    pytest.importorskip("arviz")
    assert posterior.to_arviz(thin=50).log_likelihood["a"].shape == (4, 10, 3000)


def test_new_data_of_a_similar_size_do_not_recompile(fetched):
    rng = np.random.default_rng(1)
    repr(REGRESSION.sample(integration.regression_survey(rng, 250), seed=1))
    fetched.clear()
    repr(REGRESSION.sample(integration.regression_survey(rng, 240), draws=700, chains=3, seed=1))
    assert not fetched


@pytest.mark.filterwarnings("ignore")
def test_arviz_finds_a_log_likelihood_for_the_outcome_too(bourke):
    stats_module = pytest.importorskip("arviz_stats")
    arviz, data = pytest.importorskip("arviz"), bourke.to_arviz(thin=8)
    pit = stats_module.loo_pit(data)
    assert set(pit.data_vars) == {"answer", "years"}
    assert pit["years"].mean() == pytest.approx(0.5, abs=0.05)
    theirs = arviz.loo(data)
    elpd = theirs.elpd if hasattr(theirs, "elpd") else theirs.elpd_loo
    assert elpd == pytest.approx(bourke.loo()["elpd"].sum(), abs=0.5)


def test_a_check_of_a_huge_table_draws_counts():
    posterior = PREVALENCE.sample(counts(3 * 10**8, 10**9), counts="n", seed=0)
    row = posterior.check().iloc[0]
    # A replicate adds its own binomial error to the posterior's.
    assert row["se"] == pytest.approx(np.sqrt(2 * 0.3 * 0.7 / 10**9), rel=0.1)
    assert row["p_value"] == pytest.approx(0.5, abs=0.06)
