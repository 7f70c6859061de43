import json

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from masked_populations import EIA_NOISE, UNIFORM, incomes
from scipy import stats

import rrbayes as rb

TWO_BANDS = rb.noise.uniform_mixture([0.5, 0.5], lows=[0.7, 1.1], highs=[0.9, 1.3])
LAWS = {
    "folded normal": (rb.noise.normal_mixture([1], [1], [0.8]), stats.foldnorm(1.25, scale=0.8)),
    "lognormal": (rb.noise.lognormal(0.4, median=2), stats.lognorm(0.4, scale=2)),
    "uniform": (UNIFORM, stats.uniform(0.5, 1)),
    "scipy": (rb.noise.from_distribution(stats.gamma(8)), stats.gamma(8)),
}


@pytest.mark.parametrize(("law", "peer"), LAWS.values(), ids=LAWS)
def test_moments_probabilities_and_draws_match_scipy(law, peer):
    for order in (1, 2, 4):
        assert law.moment(order) == pytest.approx(peer.moment(order), rel=1e-5)
    assert law.probability(*peer.ppf([0.2, 0.7])) == pytest.approx(0.5, abs=1e-3)
    assert stats.kstest(law.sample(20_000, seed=1), peer.cdf).pvalue > 1e-3
    keys = jax.random.split(jax.random.key(1), 4)
    drawn = jax.jit(jax.vmap(lambda key: law.draw(key, (5000,))))(keys)
    assert stats.kstest(np.ravel(drawn), peer.cdf).pvalue > 1e-3


@pytest.mark.parametrize("law", [law for law, _ in LAWS.values()], ids=LAWS)
def test_descriptions_round_trip_through_json(law):
    loaded = rb.noise.from_description(json.loads(json.dumps(law.describe())))
    assert loaded.describe() == law.describe()
    assert loaded.sd == pytest.approx(law.sd, rel=1e-3)


def test_numpyro_and_discrete_distributions():
    from numpyro import distributions

    beta = rb.noise.as_noise(distributions.Beta(5.0, 2.0))
    assert (beta.mean, beta.sd) == pytest.approx((5 / 7, stats.beta(5, 2).std()), rel=1e-5)
    binomial = rb.noise.as_noise(stats.binom(4, 0.5, loc=1))
    assert binomial.is_discrete
    assert binomial.probability(2, 2) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rb.noise.normal_mixture([0.5, 0.4], [1, 2], [1, 1]), "sum to 0.9"),
        (lambda: rb.noise.normal_mixture([1], [1, 2], [1]), "means has 2"),
        (lambda: rb.noise.uniform(2, 1), "upper end"),
        (lambda: rb.noise.lognormal(-1), "sigma holds -1"),
        (lambda: rb.noise.discrete([0, 1]), "positive"),
        (lambda: rb.noise.as_noise([0.8, 1.2]), "rb.noise.discrete"),
        (lambda: rb.noise.as_noise(stats.norm(1, 1)), "folds at zero"),
        (lambda: rb.noise.as_noise(stats.gamma), "parameters set"),
        (lambda: rb.noise.from_description({"law": "eval"}), "does not describe"),
    ],
)
def test_bad_laws_are_refused(build, message):
    with pytest.raises(rb.InputError, match=message):
        build()


def test_mask_keeps_labels_zeros_signs_and_gaps():
    y = pd.Series([2.0, 0.0, -3.0, None, 5], index=list("abcde"), name="profit", dtype="Float64")
    masked = rb.mask(y, UNIFORM)
    assert masked.name == "profit"
    assert masked.index.equals(y.index)
    assert np.sign(masked).tolist()[:3] == [1, 0, -1]
    assert np.isnan(masked["d"])
    assert y["a"] == 2


def test_multipliers_follow_the_law():
    y = incomes(20_000)
    draws = rb.mask(y, UNIFORM, seed=1) / y
    assert stats.kstest(draws, stats.uniform(0.5, 1).cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(draws, y).statistic) < 0.03


def test_only_the_same_seed_data_and_law_repeat_the_draws():
    y = incomes(2000)
    draws = rb.mask(y, UNIFORM, seed=1) / y
    assert np.array_equal(rb.mask(y, UNIFORM, seed=1) / y, draws)
    others = [
        rb.mask(y, UNIFORM) / y,
        rb.mask(y, UNIFORM) / y,
        rb.mask(np.ones(2000), UNIFORM, seed=1),
        rb.mask(y, rb.noise.uniform(0.4, 1.6), seed=1) / y,
        UNIFORM.sample(2000, seed=1),
    ]
    assert np.abs(np.corrcoef([draws, *others]) - np.eye(6)).max() < 0.15


def test_a_noise_sample_does_not_hold_the_multipliers():
    y = np.round(incomes(500) * 1000)
    sample = EIA_NOISE.sample(500, seed=1)
    quotients = rb.mask(y, sample, seed=1)[:, None] / sample
    assert not np.isclose(quotients, y[:, None], rtol=1e-12, atol=0).any()


def test_smoothing_and_summarising_a_sample_leave_its_gaps_empty():
    law = rb.noise.from_sample(TWO_BANDS.sample(3000, seed=1))
    for version in (law, law.publishable()):
        draws = version.sample(200_000, seed=1)
        assert not np.any((draws > 0.9) & (draws < 1.1))
        assert draws.mean() == pytest.approx(law.mean, abs=2e-3)


@pytest.mark.parametrize(
    ("y", "message"),
    [(["1", "2"], "to_numeric"), ([1, np.inf], "infinite"), (np.ones((3, 2)), "one column")],
)
def test_mask_refuses_bad_values(y, message):
    with pytest.raises(rb.InputError, match=message):
        rb.mask(y, UNIFORM)


@pytest.mark.parametrize(
    ("scipy_law", "numpyro_law"),
    [
        (stats.randint(2, 6), dist.DiscreteUniform(2, 5)),
        (stats.binom(60, 0.4), dist.Binomial(60, 0.4)),
        (stats.Binomial(n=60, p=0.4), dist.Binomial(60, 0.4)),
        (stats.poisson(400), dist.Poisson(400.0)),
        (stats.gamma(7, scale=0.2), dist.Gamma(7.0, 5.0)),
        (stats.lognorm(0.3), dist.LogNormal(0.0, 0.3)),
        (stats.Uniform(a=0.5, b=2), dist.Uniform(0.5, 2.0)),
    ],
)
def test_a_law_is_the_same_from_scipy_or_numpyro(scipy_law, numpyro_law):
    uniforms = np.random.default_rng(0).random((2, 200))
    laws = (rb.noise.as_noise(law) for law in (scipy_law, numpyro_law))
    theirs, ours = (law.from_uniforms(*uniforms) for law in laws)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    if numpyro_law.is_discrete:
        np.testing.assert_allclose(ours, ours.round(), rtol=1e-12)
    for law in (scipy_law, numpyro_law):
        assert rb.noise.as_noise(law).mean == pytest.approx(scipy_law.mean(), rel=1e-5)
        design = rb.scrambles.eichhorn_hayre(multiplier=law)
        assert design.moments(0).a == pytest.approx(scipy_law.mean(), rel=1e-12)


@pytest.mark.parametrize("law", [stats.poisson(3), dist.Poisson(3.0), dist.DiscreteUniform(-2, 5)])
def test_a_law_of_whole_numbers_must_be_positive(law):
    with pytest.raises(rb.InputError, match="positive"):
        rb.noise.as_noise(law)
