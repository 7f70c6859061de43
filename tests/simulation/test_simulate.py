import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import stories
from scipy import integrate, special, stats

import rrbayes as rb
from rrbayes.papers import bourke

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
WARNER = rb.designs.warner(p_statement=0.7)
PLAIN = rb.Model("y ~ 1", FORCED)


def within_error(row, column, expected):
    assert abs(row[column] - expected) < 4 * row[f"{column}_mcse"], (column, row[column], expected)


def share_of_yes(data):
    rate = data["y"].mean()
    return {"prevalence": (rate, jnp.sqrt(rate * (1 - rate) / len(data["y"])))}


@pytest.mark.filterwarnings("ignore::rrbayes.DesignWarning")
def test_summary_matches_enumeration_of_every_survey():
    n, truth = 60, 0.15
    chances = stats.binom.pmf(np.arange(n + 1), n, 1 / 6 + truth * 2 / 3)
    estimate = (np.arange(n + 1) / n - 1 / 6) * 1.5
    tables = (
        rb.moments({"y": [1, 0], "n": [yes, n - yes]}, "y", FORCED, counts="n").prevalence()
        for yes in range(3, 36)
    )
    _, _, lower, upper = np.concatenate(list(tables)).T
    study = rb.simulate(PLAIN, {"prevalence": truth}, n, 40_000, "moments")
    row = study.summary(null={"prevalence": 0.3}).iloc[0]
    sd = np.sqrt(chances @ (estimate - truth) ** 2)
    expected = {
        "mean": truth,
        "bias": 0,
        "sd": sd,
        "rmse": sd,
        "coverage": chances[3:36] @ ((lower <= truth) & (truth <= upper)),
        "width": chances[3:36] @ (upper - lower),
        "rejection": chances[3:36] @ ((upper < 0.3) | (lower > 0.3)),
    }
    for column, value in expected.items():
        within_error(row, column, value)
    assert row["bound"] == pytest.approx(sd, rel=1e-9)


def test_monte_carlo_errors_match_the_spread_between_studies():
    rows = pd.concat(
        rb.simulate(PLAIN, {"prevalence": 0.2}, 80, 200, "moments", seed).summary()
        for seed in range(150)
    )
    for column in ("bias", "sd", "rmse", "coverage", "width", "rejection"):
        # The spread of 150 studies is itself uncertain by 6%.
        assert rows[column].std() == pytest.approx(rows[f"{column}_mcse"].mean(), rel=0.22)


def test_draws_follow_the_devices_story():
    def features(data):
        x, y, z = data["x"], data["y"], data["z"]
        terms = {"y": y, "z": z, "xy": x * y, "yz": y * z, "xz": x * z, "zz": z * z}
        return {name: term.mean() for name, term in terms.items()}

    rng, x = np.random.default_rng(0), np.linspace(-2, 2, 41)
    drawn = rng.choice(x, 2_000_000)
    trait = (rng.logistic(size=len(drawn)) < 0.8 * drawn - 0.5).astype(int)
    data = {"x": drawn, "y": stories.forced(rng, trait), "z": rng.poisson(np.exp(1 - 0.4 * trait))}
    model = rb.Model("y ~ x", FORCED, outcome="z ~ y", family="poisson")
    truth = {"trait: Intercept": -0.5, "trait: x": 0.8, "mean[0]": np.e, "outcome: y": -0.4}
    study = rb.simulate(model, truth, 500, 400, features, covariates=pd.DataFrame({"x": x}))
    for (_, row), expected in zip(study.summary().iterrows(), features(data).values(), strict=True):
        within_error(row, "mean", expected)


def test_a_users_function_sees_each_respondent_in_random_order():
    def halves(data):
        return {"first": data["y"][:100].mean(), "prevalence": (data["y"].mean() - 1 / 6) * 1.5}

    study = rb.simulate(PLAIN, {"prevalence": 0.2}, 200, 2000, ["moments", halves])
    table = study.replicates().set_index(["estimator", "quantity"]).sort_index()["estimate"]
    np.testing.assert_allclose(
        table["halves", "prevalence"], table["moments", "prevalence"], atol=1e-12
    )
    within_error(study.summary().set_index("quantity").loc["first"], "mean", 0.3)


def test_a_wrong_design_gives_its_known_bias():
    evasive = rb.Model("y ~ 1", rb.designs.noncompliance(FORCED, answer="no", share=0.2))
    study = rb.simulate(PLAIN, {"prevalence": 0.2}, 200, 5000, "moments", generating=evasive)
    within_error(study.summary().iloc[0], "bias", (0.8 * 0.3 - 1 / 6) * 1.5 - 0.2)


def test_a_grid_point_equals_its_own_study():
    models = {"forced": PLAIN, "warner": rb.Model("y ~ 1", WARNER)}
    grid = rb.simulate(models, {"prevalence": [0, 0.3]}, [50, 200], 100, "moments", seed=3)
    alone = rb.simulate(models["warner"], {"prevalence": 0.3}, 200, 100, "moments", seed=3)
    table = grid.summary()
    assert list(table.columns[:5]) == ["model", "prevalence", "n", "estimator", "quantity"]
    assert len(table) == 8
    pd.testing.assert_frame_equal(table.iloc[-1:, 2:].reset_index(drop=True), alone.summary())
    where = {"model": "warner", "prevalence": 0.3, "n": 200}
    pd.testing.assert_frame_equal(grid.data(7, where), alone.data(7))
    with pytest.raises(rb.InputError, match="matches 4 scenarios"):
        grid.data(7, {"n": 50})
    assert "warner" in repr(grid)


def test_boundary_fits_are_counted_and_infinite_estimates_are_not_averaged():
    names = ["prevalence", "trait: Intercept"]
    study = rb.simulate(PLAIN, {"prevalence": 0.02}, 100, 5000, quantities=names)
    share, coefficient = (row for _, row in study.summary().iterrows())
    at_zero = stats.binom.cdf(16, 100, 0.18)
    assert stats.binomtest(share["boundary"], 5000, at_zero).pvalue > 1e-4
    assert (share["used"], coefficient["used"]) == (5000, 5000 - share["boundary"])
    assert "gave no finite estimate" in repr(study)


def test_bayes_risk_and_paired_differences_match_closed_forms():
    n, prior = 50, stats.beta(2, 5)
    truth = {"prevalence": dist.Beta(2.0, 5.0)}
    study = rb.simulate(PLAIN, truth, n, 20_000, ["moments", share_of_yes])
    rate = np.polynomial.Polynomial([1 / 6, 2 / 3])
    unbiased = prior.expect(2.25 * rate * (1 - rate) / n)
    naive = prior.expect(rate * (1 - rate) / n + (rate - [0, 1]) ** 2)
    first, second = (row for _, row in study.risk().iterrows())
    within_error(first, "risk", unbiased)
    within_error(second, "risk", naive)
    within_error(second, "difference", naive - unbiased)
    assert study.risk("share_of_yes")["difference"][0] == -second["difference"]
    assert stats.kstest(study.replicates()["truth"][:20_000], prior.cdf).pvalue > 1e-4
    within_error(study.summary().iloc[0], "sd", unbiased**0.5)


def test_a_prior_that_seldom_leaves_its_range_is_refused():
    with pytest.raises(rb.InputError, match="Truncate it"):
        rb.simulate(PLAIN, {"prevalence": dist.Normal(0.2, 0.05)}, 50, 300_000, "moments")


def test_regression_bound_matches_quadrature():
    model = rb.Model("y ~ x", FORCED)
    x = pd.DataFrame({"x": (np.arange(2000) + 0.5) / 1000})
    truth = {"trait: Intercept": -1, "trait: x": 0.7}
    names = {"prevalence": 0, "trait: x": 0}
    table = rb.simulate(model, truth, 100, 2, lambda _: names, covariates=x).summary()

    def mean(function):
        return integrate.quad_vec(lambda x: function(special.expit(0.7 * x - 1), x), 0, 2)[0] / 2

    def one(p, x):
        rate, slope = 1 / 6 + 2 * p / 3, 2 * p * (1 - p) / 3 * np.array([1, x])
        return np.outer(slope, slope) / (rate * (1 - rate))

    covariance, gradient = np.linalg.inv(mean(one)), mean(lambda p, x: p * (1 - p) * np.r_[1, x])
    share = mean(lambda p, _: p)
    variance = gradient @ covariance @ gradient + mean(lambda p, _: (p - share) ** 2)
    np.testing.assert_allclose(table["truth"], [share, 0.7], rtol=1e-6)
    np.testing.assert_allclose(table["bound"], np.sqrt([variance, covariance[1, 1]]) / 10, 1e-6)


# Standard deviations of m1, m2 and the prevalence in 4,000 replicates of an independent program.
SIMPLE = [
    [0.575, 0.093, 0.0263],
    [0.365, 0.064, 0.0187],
    [0.292, 0.054, 0.0154],
    [0.246, 0.046, 0.0131],
    [0.209, 0.038, 0.0108],
]
CONVERGED = [
    [0.431, 0.090, 0.0258],
    [0.287, 0.062, 0.0184],
    [0.236, 0.051, 0.0153],
    [0.200, 0.045, 0.0130],
    [0.167, 0.036, 0.0106],
]
BOUND = [
    [0.398, 0.0887, 0.0261],
    [0.281, 0.0627, 0.0185],
    [0.230, 0.0512, 0.0151],
    [0.199, 0.0444, 0.0131],
    [0.163, 0.0362, 0.0107],
]


def table_1(replicates, estimators):
    study = rb.simulate(bourke.MODEL, bourke.TRUTH, bourke.SIZES, replicates, estimators)
    table = study.summary().pivot(index=["estimator", "n"], columns="quantity")
    return lambda column, estimator: table[column].loc[estimator][list(bourke.TRUTH)].to_numpy()


def test_bourkes_bound_matches_to_the_digits_given():
    found = table_1(2, "moments")("bound", "moments")

    def chances(point):
        m1, m0, share = point
        having, without = stats.poisson.pmf(np.arange(40), [[m1], [m0]])
        return (
            np.outer([0.15, 0.85], share * having) + np.outer([0.85, 0.15], (1 - share) * without)
        ).ravel()

    slopes = stories.jacobian(chances, [2, 3, 0.1])
    variances = np.diag(np.linalg.inv(slopes.T / chances([2, 3, 0.1]) @ slopes))
    np.testing.assert_allclose(found, np.sqrt(variances / np.c_[bourke.SIZES]), rtol=1e-8)
    rounded = np.vectorize(lambda value: float(f"{value:.3g}"))(found)
    # The listed 0.163 is 0.16245 rounded twice.
    assert np.argwhere(rounded != BOUND).tolist() == [[4, 0]]
    assert found[4, 0] == pytest.approx(0.1625, abs=5e-5)


def textbook_m1(n, replicates):
    """Eq. 3.2 and 3.3 in NumPy, on tables of counts, from the true values to convergence."""
    x, yes = np.tile(np.arange(18), 2), np.repeat([0.15, 0.85], 18)
    chances = 0.1 * yes * stats.poisson.pmf(x, 2) + 0.9 * (1 - yes) * stats.poisson.pmf(x, 3)
    counts = np.random.default_rng(0).multinomial(n, chances / chances.sum(), replicates)
    points, moving = np.tile([0.1, 2, 3], (replicates, 1)), np.arange(replicates)
    for _ in range(5000):
        (share, m1, m0), own = points[moving].T[..., None], counts[moving]
        odds = share / (1 - share) * yes / (1 - yes) * np.exp(m0 - m1 + x * np.log(m1 / m0))
        z = own * odds / (1 + odds)
        new = np.c_[z.sum(1) / n, z @ x / z.sum(1), (own - z) @ x / (own - z).sum(1)]
        moved, points[moving] = np.abs(new - points[moving]).max(1), new
        moving = moving[moved > 1e-6]
    return points[:, 1]


@pytest.mark.slow
def test_bourkes_table_at_100_000_replicates():
    table = table_1(100_000, ["moments", "ml", "ml_wald"])
    ratios = table("sd", "moments") / SIMPLE
    ratios[:2, 0] = 1  # heavy tails
    np.testing.assert_allclose(ratios, 1, atol=0.04)
    # At n = 500 the maximum-likelihood m1 has heavy tails too, which 4,000 replicates understate.
    expected = np.array(CONVERGED)
    expected[0, 0] = textbook_m1(500, 30_000).std()
    np.testing.assert_allclose(table("sd", "ml"), expected, rtol=0.04)
    for estimator in ("moments", "ml", "ml_wald"):
        np.testing.assert_allclose(table("coverage", estimator)[-1], 0.95, atol=0.01)


COUNTS = rb.Model("y ~ 1", FORCED, outcome="z ~ y", family="poisson")
SLOPE = rb.Model("y ~ x", FORCED)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": {"prevalance": 0.1}}, "'prevalance', which the model lacks.*'prevalence'"),
        ({"truth": {"prevalence": 10}}, "10, outside 0 to 1"),
        ({"truth": {"prevalence": dist.Normal(0.1, 1.0)}}, "outside 0 to 1"),
        ({"truth": {"prevalence": "0.1"}}, "must be a finite number"),
        ({"truth": {"prevalence": 0.1, "trait: Intercept": 0}}, "No parameters"),
        ({"truth": 0.1}, "must be a dict"),
        ({"model": COUNTS}, "does not fix all 3"),
        ({"model": COUNTS, "generating": PLAIN}, "count outcome 'z'"),
        ({"model": SLOPE}, "Pass covariates="),
        ({"model": SLOPE, "covariates": lambda n: {"x": range(n)}}, "must take .rng, size"),
        ({"model": SLOPE, "covariates": {"x": [1, 2, None]}}, "1 row.* with a blank"),
        ({"model": FORCED}, "must be a Model"),
        ({"generating": rb.Model("y ~ 1", rb.designs.direct(categories=3))}, "same answers"),
        ({"covariates": {"x": [1, 2]}}, "no formula or design reads"),
        ({"n": [100, 0.5]}, "n=0.5"),
        ({"replicates": 1}, "replicates=1"),
        ({"seed": -1}, "seed=-1"),
        ({"estimators": "em"}, "'em' is not an option"),
        ({"estimators": ["ml", "ml"]}, "repeat a name"),
        ({"estimators": lambda data: data["y"].mean()}, "must return a dict"),
        ({"estimators": lambda data: {"a": data["y"]}}, r"shape \(100,\)"),
        ({"estimators": lambda data: {"a": float(data["y"].mean())}}, "jax.numpy"),
        ({"quantities": ["mean[1]"]}, "quantities='mean"),
    ],
)
def test_bad_input_is_refused(changes, message):
    given = {"model": PLAIN, "truth": {"prevalence": 0.1}, "n": 100, "estimators": "moments"}
    with pytest.raises(rb.InputError, match=message):
        rb.simulate(**given | changes)


def test_the_scale_names_a_truth_as_it_names_a_prior():
    design = rb.designs.warner(p_statement=0.9)
    model = rb.Model("y ~ 1", design, outcome="z ~ y", family="normal")
    truth = {"prevalence": 0.3, "mean[0]": 0, "mean[1]": 1}
    by_scale, by_variance = (
        rb.simulate(model, truth | spread, 100, 4, "moments", chunk=4).data(0)
        for spread in ({"scale": 3}, {"variance[0]": 9})
    )
    pd.testing.assert_frame_equal(by_scale, by_variance)


def test_random_effects_are_refused_by_name():
    model = rb.Model("y ~ (1 | g)", rb.designs.warner(p_statement=0.9))
    with pytest.raises(rb.InputError, match="random effects"):
        rb.simulate(model, {"prevalence": 0.3}, 100, covariates=pd.DataFrame({"g": [1, 2]}))
