import numpy as np
import pytest
from masked_populations import EXAMPLE_2_NOISE, UNIFORM, covers, errors_in_se, example_2, incomes
from scipy import optimize, stats

import rrbayes as rb

fit_parametric = rb.masking.fit_parametric


def test_lognormal_under_lognormal_noise_has_a_closed_form():
    noise = rb.noise.lognormal(0.5)
    masked = rb.mask(incomes(5000), noise, seed=1)
    mu, total = np.log(masked).mean(), np.log(masked).var()
    sigma = np.sqrt(total - 0.25)
    fit = fit_parametric(masked, noise, "lognormal")
    table = fit.parameters()
    assert errors_in_se(table, [mu, sigma]).max() < 0.15
    np.testing.assert_allclose(table["se"], [np.sqrt(total / 5000), total / sigma / 100], rtol=0.02)
    law = stats.lognorm(table["estimate"]["sigma"], scale=np.exp(table["estimate"]["mu"]))
    x = law.ppf([0.01, 0.5, 0.99])
    np.testing.assert_allclose(fit.cdf(x), law.cdf(x), atol=1e-4)
    np.testing.assert_allclose(fit.pdf(x), law.pdf(x), rtol=1e-3)
    assert fit.mean()["estimate"].item() == pytest.approx(law.mean(), rel=1e-6)


@pytest.mark.parametrize("shape", [0.3, 4])
def test_gamma_matches_the_unbinned_likelihood(shape):
    noise = rb.noise.discrete([0.6, 1.4])
    masked = rb.mask(np.random.default_rng(0).gamma(shape, 50, 3000), noise, seed=1)

    def loss(logs):
        a, scale = np.exp(logs)
        return -np.log(sum(stats.gamma.pdf(masked, a, scale=scale * c) for c in (0.6, 1.4))).sum()

    exact = np.exp(optimize.minimize(loss, np.log([shape, 50]), method="Nelder-Mead").x)
    assert errors_in_se(fit_parametric(masked, noise, "gamma").parameters(), exact).max() < 0.2


def test_a_mixture_recovers_example_2():
    masked = rb.mask(example_2(10_000), EXAMPLE_2_NOISE, seed=1)
    fit = fit_parametric(masked, EXAMPLE_2_NOISE, "normal_mixture")
    assert errors_in_se(fit.parameters(), [0.3, 0.7, 30, 50, 4, 2]).max() < 3
    assert fit.check.passed
    wrong = fit_parametric(masked, EXAMPLE_2_NOISE, "lognormal")
    assert not wrong.check.passed
    assert wrong.aic > fit.aic + 100


def test_a_mixture_takes_zeros_and_both_signs():
    y = np.where(np.arange(6000) < 1200, 0, example_2(6000) - 33)
    fit = fit_parametric(rb.mask(y, UNIFORM, seed=1), UNIFORM, "normal_mixture")
    assert errors_in_se(fit.parameters(), [0.3, 0.7, -3, 17, 4, 2]).max() < 3
    assert fit.point_masses()["estimate"].item() == pytest.approx(0.2)
    assert errors_in_se(fit.mean(), 0.8 * 11) < 3


def test_intervals_cover_with_a_small_noise_sample():
    tables = [
        fit_parametric(
            rb.mask(incomes(2000, seed), UNIFORM, seed=seed), UNIFORM.sample(100, seed), "lognormal"
        ).parameters()
        for seed in range(150)
    ]
    assert np.mean([covers(table, [3, 0.8]) for table in tables], axis=0).min() > 0.89


def test_the_posterior_agrees_with_maximum_likelihood_on_many_records():
    y = np.where(np.arange(3000) < 300, 0, incomes(3000))
    masked, sample = rb.mask(y, UNIFORM, seed=1), UNIFORM.sample(100, seed=1)
    fit = fit_parametric(masked, sample, "lognormal")
    posterior = rb.masking.sample_parametric(masked, sample, "lognormal", draws=500, seed=1)
    for table in ("parameters", "mean", "quantile_intervals"):
        ours, likelihood = getattr(posterior, table)(), getattr(fit, table)()
        assert errors_in_se(ours, likelihood["estimate"]).max() < 0.2
        np.testing.assert_allclose(ours["se"], likelihood["se"], rtol=0.1)


@pytest.mark.slow
def test_the_posterior_of_a_mixture_sorts_its_components():
    masked, sample = (
        rb.mask(example_2(3000), EXAMPLE_2_NOISE, seed=1),
        EXAMPLE_2_NOISE.sample(500, 1),
    )
    ours = rb.masking.sample_parametric(masked, sample, "normal_mixture", seed=1).parameters()
    likelihood = fit_parametric(masked, sample, "normal_mixture").parameters()
    assert errors_in_se(ours, likelihood["estimate"]).max() < 0.3
    np.testing.assert_allclose(ours["se"], likelihood["se"], rtol=0.15)


def test_a_spread_that_collapses_is_an_error():
    with pytest.raises(rb.FitError, match="runs to zero"):
        fit_parametric(
            rb.mask(np.full(500, 7.0), UNIFORM, seed=1), rb.noise.lognormal(1), "lognormal"
        )


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (-incomes(50), {"family": "gamma"}, "50 negative"),
        (incomes(50), {"family": "gamma", "components": 2}, "normal_mixture"),
        (incomes(50), {"family": "weibull"}, "not an option"),
    ],
)
def test_bad_input_is_refused(values, options, message):
    with pytest.raises(rb.InputError, match=message):
        fit_parametric(values, UNIFORM, **options)
