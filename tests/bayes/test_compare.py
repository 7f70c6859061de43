import numpy as np
import pandas as pd
import pytest
from bayes import integration
from bayes.integration import counts
from bayes.models import BOURKE, COIN, PREVALENCE, REGRESSION

import rrbayes as rb

NO_COVARIATES = rb.Model("answer ~ 1", COIN)


def test_loo_matches_leaving_each_respondent_out():
    loo = PREVALENCE.sample(counts(12, 30), counts="n", seed=0).loo()
    yes, still = (1 / 6 + 2 / 3 * integration.prevalence(k, 29, 5 / 6, 1 / 6)[0] for k in (11, 12))
    np.testing.assert_allclose(loo["elpd"], np.log([yes, 1 - still]), atol=0.015)


def test_loo_from_a_count_table_equals_loo_from_its_rows(survey, bourke):
    table = survey.value_counts().rename("n").reset_index()
    counted = BOURKE.sample(table, counts="n", seed=0)
    by_cell = survey.merge(table.assign(elpd=counted.loo()["elpd"]), how="left")
    np.testing.assert_allclose(by_cell["elpd"], bourke.loo()["elpd"], atol=1e-6)
    totals = [rb.compare([each, each]).iloc[0] for each in (counted, bourke)]
    np.testing.assert_allclose(*totals, atol=1e-4)


def test_posteriors_are_ranked_as_arviz_ranks_them(people, regression):
    arviz = pytest.importorskip("arviz")
    posteriors = {"none": NO_COVARIATES.sample(people, seed=0), "both": regression}
    ours = rb.compare(posteriors)
    exact = {} if arviz.__version__.startswith("0.") else {"round_to": "none"}
    theirs = arviz.compare({name: each.to_arviz() for name, each in posteriors.items()}, **exact)
    theirs = theirs.rename(columns={"elpd_loo": "elpd", "p": "p_loo", "dse": "difference_se"})
    assert list(ours.index) == list(theirs.index) == ["both", "none"]
    shared = ["elpd", "se", "p_loo", "difference_se"]
    np.testing.assert_allclose(ours[shared], theirs[shared].astype(float), atol=0.01)


def test_an_overwhelming_respondent_is_reported(survey):
    frame = survey.copy()
    frame.loc[0, "years"] = 60
    posterior = BOURKE.sample(frame, draws=500, seed=0)
    with pytest.warns(UserWarning, match="Pareto"):
        assert rb.compare([posterior, posterior])["unreliable"].min() >= 1
    assert posterior.loo()["pareto_k"].idxmax() == 0


def test_fits_are_ranked_by_aic(people):
    table = rb.compare({"none": NO_COVARIATES.fit(people), "both": REGRESSION.fit(people)})
    yes, n = people["answer"].sum(), len(people)
    loglik = yes * np.log(yes / n) + (n - yes) * np.log(1 - yes / n)
    assert list(table.index) == ["both", "none"]
    expected = [2 - 2 * loglik, np.log(n) - 2 * loglik]
    assert table.loc["none", ["aic", "bic"]].tolist() == pytest.approx(expected)
    odds = table.loc["both", "aic_weight"] / table.loc["none", "aic_weight"]
    assert 2 * np.log(odds) == pytest.approx(table.loc["none", "aic_difference"])


def test_unlike_things_are_refused(people, regression, survey, bourke):
    fit = REGRESSION.fit(people)
    blank = people.assign(x=people["x"].mask(people.index == 0))
    normal = rb.Model("answer ~ 1", COIN, outcome="years ~ answer", family="normal")
    for results, message in [
        ([fit], "two or more"),
        ([fit, regression], "only results of model.fit"),
        ([fit, pd.DataFrame()], "DataFrame"),
        ([fit, REGRESSION.fit(blank)], "different rows"),
        ([regression, NO_COVARIATES.sample(people[1:], draws=200, seed=0)], "different rows"),
        ([bourke, NO_COVARIATES.sample(survey, draws=200, seed=0)], "different responses"),
        ([fit, REGRESSION.fit(people, prior="weak")], "without prior="),
        ([BOURKE.fit(survey), normal.fit(survey)], "density"),
    ]:
        with pytest.raises(rb.InputError, match=message):
            rb.compare(results)
