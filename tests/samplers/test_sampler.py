"""The sampler on densities whose answers are known, with no survey in sight."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from jax.tree_util import Partial

import rrbayes as rb
from rrbayes.running.precision import float64
from rrbayes.samplers.diagnostics import mixing, pareto_smooth
from rrbayes.samplers.modes import find_modes
from rrbayes.samplers.proposal import Mixture
from rrbayes.samplers.runs import Settings, sample


def two_bells(gap, point):
    near = stats.norm.logpdf(point, 0, 1).sum() + np.log(0.8)
    return jnp.logaddexp(near, stats.norm.logpdf(point, gap, 0.5).sum() + np.log(0.2))


def bell(precision, point):
    return -0.5 * (point - 3) @ precision @ (point - 3)


def cauchy(point):
    return -jnp.log1p(point**2).sum()


@pytest.mark.parametrize("method", ["nuts", "laplace", "variational"])
@float64
def test_distant_modes_get_their_own_weights(method):
    density = Partial(two_bells, 40.0)
    modes = find_modes(density, np.array([[1.0, 0], [35, 41], [-2, 2]]))
    run = sample(density, modes, Settings(method, seed=0))
    far = run.flat[:, 0] > 20
    assert far.mean() == pytest.approx(0.2, abs=0.025)
    assert run.flat[far].std() == pytest.approx(0.5, rel=0.08)
    assert "2 modes" in run.notes()[0]


@float64
def test_scale_and_correlation_need_no_tuning():
    sds = np.array([1e-3, 1e3])
    covariance = np.outer(sds, sds) * [[1, 0.999], [0.999, 1]]
    density = Partial(bell, np.linalg.inv(covariance))
    run = sample(density, find_modes(density, np.zeros((1, 2))), Settings(seed=0))
    assert (np.abs(run.flat.mean(0) - 3) < 0.05 * sds).all()
    np.testing.assert_allclose(np.cov(run.flat.T), covariance, rtol=0.08)
    assert run.diagnostics["ess_bulk"] > 4000


@float64
def test_a_rough_diagonal_whitening_is_learnt_again():
    sds = np.geomspace(0.05, 20, 30)
    rough = Mixture.of([1], np.zeros((1, 30)), np.ones((1, 1, 1)), np.ones((1, 29)))
    run = sample(Partial(bell, np.diag(sds**-2)), rough, Settings(draws=1000, seed=0))
    np.testing.assert_allclose(run.flat.std(0), sds, rtol=0.1)
    assert run.statistics["n_steps"].mean() < 32


@float64
def test_chains_that_disagree_fail():
    # Neither mode is near the proposal, so each chain falls into one of them and stays.
    between = Mixture.of([1], [[26.7, 26.7]], [np.eye(2)])
    density, settings = Partial(two_bells, 40.0), {"draws": 100, "chains": 8, "seed": 0}
    with pytest.raises(rb.FitError, match="R-hat.*strict=False"):
        sample(density, between, Settings(**settings))
    assert sample(density, between, Settings(**settings, strict=False)).status == "failed"


@float64
def test_an_approximation_that_misses_the_tails_fails():
    density = Partial(cauchy)
    with pytest.raises(rb.FitError, match="use NUTS"):
        sample(density, find_modes(density, np.ones((1, 12))), Settings("laplace", seed=0))


def test_diagnostics_of_autoregressions():
    draws = np.random.default_rng(0).normal(size=(4, 5000, 21))
    for k in range(1, 5000):
        draws[:, k] += 0.6 * draws[:, k - 1]
    draws[0, :, -1] += 2
    r_hat, bulk, _ = mixing(draws)
    assert r_hat[:-1].max() < 1.01 < 1.1 < r_hat[-1]
    assert bulk[:-1].mean() == pytest.approx(20_000 * (1 - 0.6) / (1 + 0.6), rel=0.04)


@pytest.mark.parametrize("k", [0.3, 0.9])
def test_pareto_k_finds_the_tail_of_a_pareto_law(k):
    log_ratios = k * np.random.default_rng(0).standard_exponential((50, 8000))
    log_weights, found = pareto_smooth(log_ratios)
    assert found.mean() == pytest.approx(k, abs=0.04)
    np.testing.assert_allclose(np.exp(log_weights).sum(1), 1)


def test_pareto_k_tells_equal_weights_from_a_single_one():
    alone = np.append(0, np.full(999, -1e4))
    assert pareto_smooth(np.array([np.zeros(1000), alone]))[1].tolist() == [0, np.inf]
