"""Every engine on every mix of features: it finds the truth, or gives its statistical reason."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from feature_mixes import Features

import rrbayes as rb

EVERY = [Features(*each) for each in itertools.product([False, True], repeat=6)]
# Each of these compiles for seconds. Between them, any two features meet in all four ways.
PAIRWISE = [
    Features(*map(bool, map(int, each)))
    for each in ("000000", "111100", "100111", "010110", "001011", "111001", "011111")
]


def cases(features):
    return pytest.mark.parametrize("features", features, ids=str)


@cache
def fitted(features):
    return features.model().fit(features.data(0), survey=features.survey)


def assert_near_truth(table, features):
    truth = pd.Series(features.truth())
    assert [": ".join(label) for label in table.index] == list(truth.index)
    assert (np.abs(table["estimate"].to_numpy() - truth) < 4 * table["se"].to_numpy()).all()


def test_every_pair_of_features_meets():
    for i, j in itertools.combinations(range(6), 2):
        assert len({(each[i], each[j]) for each in PAIRWISE}) == 4


@cases(EVERY)
def test_each_is_prepared_or_refused_with_a_reason(features):
    """No engine may refuse for any other reason than these, which need no compiling."""
    model, data, survey = features.model(), features.data(0, schools=10), features.survey
    designs = features.questions
    if features.weights:
        with pytest.raises(rb.InputError, match="weighted likelihood gives no valid posterior"):
            model.sample(data, survey=survey)
    if features.random:
        with pytest.raises(rb.InputError, match="samples independent respondents"):
            rb.simulate(model, features.truth(), 100, covariates=data)

    def by_moments():
        design = rb.designs.joint(designs) if designs[1:] else designs[0]
        variable = "z" if features.outcome else None
        return rb.moments(data, ["a", "b"][: len(designs)], design, variable, survey=survey)

    if features.channel or features.unknown:
        with pytest.raises(rb.InputError, match="no matrix to invert|need known probabilities"):
            by_moments()
    else:
        assert np.isfinite(by_moments().prevalence()).all(axis=None)


@pytest.mark.slow
@cases(PAIRWISE)
def test_a_fit_and_its_bootstrap(features):
    fit = fitted(features)
    assert_near_truth(fit.coefficients, features)
    assert "nan" not in str(fit)
    assert np.isfinite(fit.effects()).all(axis=None)
    if not features.random:  # whose refits are tested on a smaller model
        spread = fit.bootstrap(100, seed=1).coefficients["se"] / fit.coefficients["se"]
        assert spread.between(0.7, 1.4).all()


@pytest.mark.slow
@cases(PAIRWISE[:5])
def test_plain_em_reaches_the_same_maximum(features):
    model, data = features.model(), features.data(0, schools=40)
    fits = [model.fit(data, survey=features.survey, method=m) for m in ("em", "accelerated")]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, rel=0, abs=1e-3)


@pytest.mark.slow
@cases([each._replace(weights=False) for each in PAIRWISE[1:5]])
def test_a_posterior(features):
    posterior = features.model().sample(features.data(0), draws=500, seed=1)
    assert_near_truth(posterior.coefficients, features)
    assert posterior.check(replicates=200)["p_value"].between(0.001, 0.999).all()


@pytest.mark.slow
@cases([each._replace(weights=False, random=False) for each in PAIRWISE[1:3]])
def test_a_study(features):
    model, people = features.model(), features.data(0)[["x", "p"]]
    study = rb.simulate(model, features.truth(), 3000, 300, covariates=people, seed=1)
    table = study.summary()
    assert not table["failed"].any()
    np.testing.assert_allclose(table["coverage"], 0.95, atol=0.05)  # four Monte Carlo errors
    np.testing.assert_allclose(table["sd"], table["bound"], rtol=0.2)
