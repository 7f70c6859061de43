from fractions import Fraction
from math import prod

import numpy as np
import pytest
from density import exact_legendre
from masked_populations import EIA_NOISE, EXAMPLE_2_NOISE, UNIFORM, example_2, incomes, signed
from scipy import integrate, stats

import rrbayes as rb
from rrbayes.disclosure.risk import ks_distance


def legendre(masked, noise, **options):
    return rb.unmask(masked, noise, method="legendre", **options)


def worst_error(y, noise, orders):
    """Against eq. 6 in 120 digits, relative to the polynomial's largest value."""
    masked, sample = rb.mask(y, noise, seed=1), noise.sample(len(y), seed=1)
    bounds = (y.min(), y.max())
    x = np.linspace(*bounds, 21)
    moments = (exact_legendre.sample_moments(values, max(orders)) for values in (masked, sample))
    exact = exact_legendre.approximants(*moments, bounds, x)
    fits = (legendre(masked, sample, bounds=bounds, order=k).polynomial(x) for k in orders)
    pairs = zip(fits, exact[list(orders)], strict=True)
    return max(np.abs(ours - true).max() / np.abs(true).max() for ours, true in pairs)


def test_eq_6_on_simulated_data_with_zeros_and_signs():
    assert worst_error(signed(400), UNIFORM, [0, 1, 10, 41, 50]) < 1e-7


def test_eq_6_on_the_eia_data_at_every_order(eia):
    error = worst_error(eia, EIA_NOISE, range(51))
    print(f"largest relative error: {error:.1e}")
    assert error < 1e-7


def test_eq_6_with_the_exact_moments_of_a_long_tailed_law():
    y, noise = incomes(400), rb.noise.lognormal(0.5)
    masked, bounds = rb.mask(y, noise, seed=1), (0, y.max())
    x, moments = np.linspace(*bounds, 21), np.exp(np.arange(7) ** 2 / 8)
    exact = exact_legendre.approximants(
        exact_legendre.sample_moments(masked, 6), moments, bounds, x
    )
    ours = legendre(masked, noise, bounds=bounds, order=6).polynomial(x)
    assert np.abs(ours - exact[6]).max() < 1e-7 * np.abs(exact[6]).max()


def test_without_noise_it_is_the_ordinary_legendre_series():
    y = np.random.default_rng(0).beta(2, 5, 500)
    fit = legendre(y, rb.noise.discrete([1]), bounds=(0, 1), order=8)
    means = np.polynomial.legendre.legvander(2 * y - 1, 8).mean(axis=0)
    np.testing.assert_allclose(fit.polynomial.coef, (2 * np.arange(9) + 1) * means, atol=1e-12)


def test_example_2():
    y = example_2(10_000)
    masked, sample = rb.mask(y, EXAMPLE_2_NOISE, seed=1), EXAMPLE_2_NOISE.sample(10_000, seed=1)
    paper = legendre(masked, sample, bounds=(y.min(), y.max()), reference=y)
    assert 7 <= paper.order <= 15
    assert paper.orders["correlation"][[5, 10]].tolist() == pytest.approx([0.989, 0.998], abs=0.005)
    own = legendre(masked, sample)
    assert own.bounds == pytest.approx((y.min(), y.max()), abs=3)
    assert ks_distance(own, y) < 0.1


@pytest.mark.parametrize("noise", [EIA_NOISE, rb.noise.discrete([1])])
@pytest.mark.parametrize(("most", "printed"), [(np.inf, 0.9583), (10_000, 0.9941)])
def test_example_3_reaches_the_papers_correlation(eia, noise, most, printed):
    y = eia[eia <= most]
    fit = legendre(rb.mask(y, noise, seed=1), noise, bounds=(y.min(), y.max()), reference=y)
    assert fit.orders["correlation"][fit.order] > printed - 0.02
    assert ks_distance(fit, y) < 0.2


def test_the_normalised_approximant_is_a_distribution():
    y = signed(3000)
    fit = legendre(rb.mask(y, UNIFORM, seed=1), UNIFORM, bounds=(y.min(), y.max()))
    x, zeros = np.linspace(y.min(), y.max(), 20_001), np.mean(y == 0)
    area = integrate.cumulative_trapezoid(fit.pdf(x), x, initial=0) + zeros * (x >= 0)
    np.testing.assert_allclose(area, fit.cdf(x), atol=2e-4)
    assert fit.pdf([y.min() - 1, y.max() + 1]).tolist() == [0, 0]
    assert fit.point_masses()["estimate"].item() == pytest.approx(zeros)
    assert fit.quantile_intervals()[["se", "lower", "upper"]].isna().all(axis=None)


def test_units_noise_scale_and_row_order_change_nothing():
    y = incomes(1000)
    masked, sample = rb.mask(y, UNIFORM, seed=1), UNIFORM.sample(1000, seed=1)
    first = legendre(masked, sample, bounds=(0, 400))
    second = legendre(masked[::-1] * 7e3, sample * 7, bounds=(0, 4e5))
    assert first.order == second.order
    np.testing.assert_allclose(second.cdf(y * 1e3), first.cdf(y), atol=1e-8)


def beta_moments(order):
    return [prod(Fraction(2 + j, 7 + j) for j in range(k)) for k in range(order + 1)]


def test_exact_moments_recover_a_polynomial_density():
    x = np.linspace(0, 1, 11)
    exact = rb.masking.approximant_from_moments(beta_moments(40), (0, 1))
    np.testing.assert_allclose(exact.pdf(x), stats.beta(2, 5).pdf(x), atol=1e-10)
    assert exact.quantile(0.3) == pytest.approx(stats.beta(2, 5).ppf(0.3), abs=1e-5)
    of_masked = [float(m) * stats.uniform(0.5, 1).moment(k) for k, m in enumerate(beta_moments(6))]
    through_noise = rb.masking.approximant_from_moments(of_masked, (0, 1), UNIFORM)
    np.testing.assert_allclose(through_noise.polynomial(x), stats.beta(2, 5).pdf(x), atol=1e-8)


def test_float_moments_of_too_high_an_order_are_refused():
    with pytest.raises(rb.InputError, match="Fraction"):
        rb.masking.approximant_from_moments([float(m) for m in beta_moments(40)], (0, 1))


def test_lemma_2_and_the_truncation_bound_match_the_paper():
    assert rb.masking.range_sample_size(0.05) == 146
    assert rb.masking.range_sample_size(0.05, level=0.995) == 237
    assert rb.masking.range_sample_size(0.005) == 1474
    assert rb.masking.truncation_bound(1474) < 0.0075 < rb.masking.truncation_bound(1473)


def test_moment_errors_match_the_spread_over_replicates():
    tables = [
        rb.masking.raw_moments(
            rb.mask(example_2(400, seed), UNIFORM, seed=seed), UNIFORM.sample(200, seed)
        ).to_numpy()
        for seed in range(400)
    ]
    estimate, se = np.array(tables)[..., 0], np.array(tables)[..., 1]
    np.testing.assert_allclose(estimate.mean(0), [44, 0.3 * 916 + 0.7 * 2504], rtol=0.01)
    np.testing.assert_allclose(se.mean(0), estimate.std(0), rtol=0.12)
