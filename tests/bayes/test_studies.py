"""The batched Bayes estimator."""

import numpy as np
import numpyro.distributions as dist
import pytest
from bayes import integration
from bayes.integration import gaps
from bayes.models import BOURKE, BOURKE_PRIORS, BOURKE_TRUTH, COIN, PREVALENCE, REGRESSION

import rrbayes as rb

COLUMNS = ["estimate", "se", "lower", "upper"]


def tables(study):
    for number, own in study.replicates().groupby("replicate"):
        yield study.data(number), own.set_index("quantity")[COLUMNS]


def test_bourkes_model_matches_integration():
    study = rb.simulate(BOURKE, BOURKE_TRUTH, 1000, 5, "bayes", chunk=16)
    for frame, table in tables(study):
        assert (gaps(table, integration.bourke(frame)) < [0.03, 0.05, 0.2, 0.2]).all()


@pytest.mark.slow
def test_a_prevalence_on_the_boundary_matches_integration():
    for frame, table in tables(rb.simulate(PREVALENCE, {"prevalence": 0.01}, 189, 40, "bayes")):
        exact = integration.prevalence(frame["answer"].sum(), 189, 5 / 6, 1 / 6)
        assert gaps(table, exact).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (REGRESSION, {"prevalence": 0.3, "trait: x": 3, "trait: group[T.b]": 0}),
        (
            rb.Model("answer ~ 1", COIN, outcome="y ~ answer", family="normal"),
            {"prevalence": 0.3, "mean[0]": 5e4, "mean[1]": 6e4, "variance[0]": 1e8},
        ),
    ],
)
def test_other_models_match_nuts(model, truth, people):
    covariates = people if model is REGRESSION else None
    study = rb.simulate(model, truth, 250, 4, "bayes", covariates=covariates, chunk=4)
    for frame, table in tables(study):
        posterior = model.sample(frame, seed=0)
        exact = posterior.summarise(posterior.draws[table.index])
        assert gaps(table, exact)[:, :2].max() < 0.1


@pytest.mark.slow
def test_the_true_prior_has_the_least_risk_and_exact_coverage():
    estimators = {"ml": "ml", "default": "bayes", "informed": rb.Bayes(BOURKE_PRIORS)}
    study = rb.simulate(BOURKE, BOURKE_PRIORS, 300, 1500, estimators, chunk=64)
    summary = study.summary().set_index(["estimator", "quantity"])
    informed = summary.loc["informed"]
    assert (informed["failed"] == 0).all()
    np.testing.assert_allclose(informed["coverage"], 0.95, atol=0.02)
    for other in ("ml", "default"):
        assert (informed["rmse"] < summary.loc[other]["rmse"]).all()
    # Averaged over the prior, the posterior variance is the risk.
    rows = study.replicates().query("estimator == 'informed' and quantity == 'prevalence'")
    assert np.mean(rows["se"] ** 2) == pytest.approx(informed["rmse"]["prevalence"] ** 2, rel=0.12)


def test_bad_priors_are_refused():
    with pytest.raises(rb.InputError, match="'slope'"):
        rb.simulate(BOURKE, BOURKE_TRUTH, 100, 5, rb.Bayes({"slope": dist.Normal()}))
