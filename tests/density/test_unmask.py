import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from masked_populations import (
    EIA_NOISE,
    EXAMPLE_2_NOISE,
    UNIFORM,
    covers,
    errors_in_se,
    example_2,
    incomes,
    signed,
)
from scipy import integrate, stats

import rrbayes as rb
from rrbayes.disclosure.risk import ks_distance
from rrbayes.kernels import binning, deconvolution

INCOMES = stats.lognorm(0.8, scale=np.exp(3))
TWO_POINTS = rb.noise.discrete([0.7, 1.3])


def recovered(y, noise, **options):
    return rb.unmask(rb.mask(y, noise, seed=1), noise, **options)


@pytest.fixture(scope="module")
def both_signs():
    return recovered(pd.Series(signed(5000), name="<b>$profit$"), UNIFORM)


@pytest.mark.parametrize(
    ("y", "noise"),
    [
        (example_2(10_000), EXAMPLE_2_NOISE),
        (incomes(5000), rb.noise.lognormal(0.5)),
        (incomes(5000), TWO_POINTS),
        (incomes(5000), rb.noise.discrete([1])),
        (signed(5000), UNIFORM),
        (np.append(incomes(5000), [1e12, 1e-12, -5]), UNIFORM),
    ],
    ids=["two modes", "long-tailed noise", "discrete noise", "no noise", "signs", "outliers"],
)
def test_it_recovers_the_sample(y, noise):
    fit = recovered(y, noise)
    assert ks_distance(fit, y) < 0.025
    assert fit.check.passed


def test_it_beats_dividing_by_the_mean_on_the_eia_data(eia):
    masked = rb.mask(eia, EIA_NOISE, seed=1)
    naive = stats.ks_2samp(masked / EIA_NOISE.mean, eia).statistic
    assert ks_distance(rb.unmask(masked, EIA_NOISE), eia) < naive


def test_bin_chances_match_numerical_integration():
    cuts, edges = np.log([0.8, 1.5, 2.5]), np.log([1, 1.4, 2])
    with jax.enable_x64(True):
        table = jax.tree.map(jnp.asarray, UNIFORM.table)
        chances = np.array(binning.transition(cuts, edges, np.log([1.2]), table))
    cdf, logs = stats.uniform(0.5, 1).cdf, np.linspace(edges[:-1], edges[1:], 20_001)
    below = [[*cdf(np.exp(cut - logs)).mean(axis=0), cdf(np.exp(cut) / 1.2)] for cut in cuts]
    np.testing.assert_allclose(np.cumsum(chances, axis=0)[:-1], below, atol=5e-5)


def test_the_accessors_describe_one_distribution(both_signs):
    fit, q = both_signs, np.array([0.01, 0.2, 0.5, 0.99])
    np.testing.assert_allclose(fit.cdf(fit.quantile(q)), q, atol=1e-12)
    assert fit.quantile(0.33) == 0
    assert fit.cdf([-np.inf, np.inf]).tolist() == pytest.approx([0, 1])
    zeros, x = np.mean(signed(5000) == 0), np.linspace(-300, 400, 50_001)
    assert fit.point_masses().loc["share[0]", "estimate"] == pytest.approx(zeros)
    area = integrate.cumulative_trapezoid(fit.pdf(x), x, initial=0) + zeros * (x >= 0)
    np.testing.assert_allclose(area, fit.cdf(x), atol=0.005)
    assert fit.tail_share(above=0, below=0)["estimate"].sum() == pytest.approx(1 - zeros)
    assert ks_distance(fit, fit.sample(100_000, seed=1)) < 0.007


def test_a_share_that_noise_cannot_touch_has_wilsons_interval(both_signs):
    wilson = stats.binomtest(int(np.sum(signed(5000) < 0)), 5000).proportion_ci(method="wilson")
    ours = both_signs.tail_share(below=0).iloc[0]
    assert (ours["lower"], ours["upper"]) == pytest.approx(tuple(wilson), abs=1e-6)


def test_intervals_admit_what_the_records_cannot_rule_out(both_signs):
    assert both_signs.tail_share(above=1e6)["upper"].item() > 3 / 5000
    assert both_signs.quantile_intervals(0.99999)["upper"].item() == np.inf


def test_units_noise_scale_row_order_and_sign_change_nothing():
    masked, sample = rb.mask(incomes(2000), UNIFORM, seed=1), UNIFORM.sample(2000, seed=1)
    first, second = rb.unmask(masked, sample), rb.unmask(masked[::-1] * 7e6, sample * 7)
    np.testing.assert_allclose(second.quantile_intervals(), first.quantile_intervals() * 1e6, 1e-4)
    assert rb.unmask(-masked, sample).quantile(0.1) == pytest.approx(-first.quantile(0.9))


@pytest.mark.parametrize(
    "rounding",
    [
        np.round,
        lambda masked: np.round(masked / 10) * 10,
        lambda masked: np.array([float(f"{value:.1g}") for value in masked]),
    ],
    ids=["whole numbers", "tens, some to zero", "one digit"],
)
def test_rounded_releases(rounding):
    y = incomes(5000)
    fit = rb.unmask(rounding(rb.mask(y, UNIFORM, seed=1)), UNIFORM)
    assert ks_distance(fit, y) < 0.03
    assert fit.check.passed
    assert covers(fit.point_masses(), 0).all()


@pytest.mark.parametrize("noise", [UNIFORM, EIA_NOISE, TWO_POINTS])
def test_a_top_code_shows_until_it_is_declared(noise):
    y = np.minimum(incomes(5000), 50)
    assert "top_code=" in repr(recovered(y, noise))
    fit = recovered(y, noise, top_code=50)
    assert "Note" not in repr(fit)
    assert errors_in_se(fit.point_masses(), INCOMES.sf(50)) < 3
    assert fit.quantile(1) == 50
    assert ks_distance(fit, y) < 0.025


def test_a_declared_heap_is_estimated():
    y = np.where(np.arange(5000) < 750, 20, incomes(5000))
    assert errors_in_se(recovered(y, UNIFORM, point_masses=[20]).point_masses(), 0.15) < 3


def test_a_wrong_noise_law_fails_the_check():
    fit = rb.unmask(rb.mask(example_2(3000), EXAMPLE_2_NOISE, seed=1), rb.noise.uniform(44, 132))
    assert not fit.check.passed
    assert "FAILED" in repr(fit)


def test_bounds_hold():
    y = np.random.default_rng(0).uniform(10, 20, 3000)
    fit = recovered(y, UNIFORM, bounds=(10, 20))
    assert fit.cdf([10, 20]).tolist() == pytest.approx([0, 1])
    assert errors_in_se(fit.quantile_intervals([0.1, 0.5]), [11, 15]).max() < 3


def test_errors_from_a_small_noise_sample_match_its_effect():
    masked = rb.mask(incomes(20_000), UNIFORM, seed=1)
    fits = [rb.unmask(masked, UNIFORM.sample(100, seed)) for seed in range(60)]
    medians = pd.concat([fit.quantile_intervals(0.5) for fit in fits])
    known = rb.unmask(masked, UNIFORM).quantile_intervals(0.5)["se"].item()
    added = np.sqrt(np.mean(medians["se"] ** 2) - known**2)
    assert added == pytest.approx(medians["estimate"].std(), rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("draws", [None, 300])
def test_coverage(draws):
    q = np.array([0.25, 0.5, 0.75, 0.9])
    x = INCOMES.ppf(q)
    truth, hits = np.hstack([INCOMES.mean(), x, 1 - q, INCOMES.pdf(x)]), []
    for seed in range(300):
        masked = rb.mask(incomes(2000, seed), UNIFORM, seed=seed)
        fit = rb.unmask(masked, UNIFORM.sample(draws, seed) if draws else UNIFORM)
        tables = fit.mean(), fit.quantile_intervals(q), fit.tail_share(above=x), fit.band(x)
        hits.append([*covers(pd.concat(tables), truth), fit.check.passed])
    assert np.mean(hits, axis=0).min() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("law", [stats.pareto(2.5), stats.uniform(10, 10)], ids=["pareto", "flat"])
def test_coverage_beside_an_undeclared_edge(law):
    q, noise, hits = np.array([0.25, 0.5, 0.75, 0.9]), rb.noise.lognormal(0.3), []
    for seed in range(150):
        fit = rb.unmask(rb.mask(law.rvs(3000, random_state=seed), noise, seed=seed), noise)
        hits.append(covers(fit.quantile_intervals(q), law.ppf(q)))
    assert np.mean(hits, axis=0).min() > 0.9


def test_a_small_noise_sample_does_not_shrink_a_point_mass():
    shares = []
    for seed in range(40):
        masked = rb.mask(np.minimum(incomes(5000, seed), 50), UNIFORM, seed=seed)
        shares.append(rb.unmask(masked, UNIFORM.sample(500, seed), top_code=50).point_masses())
    table = pd.concat(shares)
    assert abs(table["estimate"].mean() - INCOMES.sf(50)) < table["se"].mean() / 2


def test_the_kernels_run_under_jit_and_vmap():
    y = incomes(1000)

    def replicate(key, table):
        masked = jnp.sort(y * UNIFORM.draw(key, y.shape))
        unbounded = jnp.array([-jnp.inf, jnp.inf])
        fit = deconvolution.deconvolve(binning.bin_positive(masked), table, unbounded, jnp.zeros(0))
        return masked, jnp.exp(fit.edges[1:]), jnp.cumsum(fit.masses)

    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), 2)
        batch = jax.tree.map(np.array, jax.jit(jax.vmap(replicate, (0, None)))(keys, UNIFORM.table))
    for masked, x, shares in zip(*batch, strict=True):
        np.testing.assert_allclose(rb.unmask(masked, UNIFORM).cdf(x), shares, atol=1e-5)


def test_new_data_and_noise_do_not_recompile(fetched):
    recovered(incomes(500), UNIFORM)
    fetched.clear()
    rb.unmask(rb.mask(example_2(7001), EIA_NOISE), EIA_NOISE.sample(321), bounds=(0, 90))
    assert "deconvolve" not in fetched


def test_results_print_plot_and_pickle(both_signs):
    from matplotlib.figure import Figure

    assert "quantile[0.5]" in repr(both_signs)
    assert "<b>$" not in both_signs._repr_html_()
    assert repr(pickle.loads(pickle.dumps(both_signs))) == repr(both_signs)
    ax = Figure().subplots()
    assert both_signs.plot(ax) is ax
    x, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, both_signs.pdf(x))


def test_a_missing_matplotlib_gives_the_install_command(both_signs, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(rb.RRBayesError, match=r'pip install ".\[plot\]"'):
        both_signs.plot()


def test_importing_loads_nothing_optional():
    code = (
        "import sys, jax, rrbayes.masking; assert not jax.config.jax_enable_x64;"
        "assert not {'numpyro', 'matplotlib', 'scipy.stats'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masked": pd.Series([1.0, np.nan] * 20, name="pay")}, "'pay' has 20 missing"),
        ({"masked": np.arange(10.0)}, "at least 20"),
        ({"method": "kernel"}, "'spline', 'legendre'"),
        ({"order": 5}, "method='legendre'"),
        ({"method": "legendre", "top_code": 5}, "method='spline'"),
        ({"method": "legendre", "order": 2.5}, "whole number"),
        ({"bounds": (5, 1)}, "lower end"),
        ({"bounds": (0, 5)}, "units of the true values"),
        ({"bounds": (None, 0)}, "cannot come from"),
        ({"point_masses": [-3]}, "-3"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(rb.InputError, match=message):
        rb.unmask(**{"masked": incomes(200), "noise": UNIFORM} | change)


def test_a_note_says_when_rounding_was_assumed():
    y = np.append(np.zeros(2000), np.random.default_rng(0).choice([100, 200, 300], 5000))
    noise = rb.noise.discrete([0.5, 1, 1.5])
    assert "taken to be rounded" in repr(rb.unmask(rb.mask(y, noise, seed=1), noise))
