import numpy as np
import pandas as pd
import pytest
from masked_populations import EIA_NOISE, UNIFORM, incomes, signed
from scipy import stats

import rrbayes as rb


def test_the_papers_noise_gives_away_half_of_the_eia_data(eia):
    risk = rb.disclosure_risk(eia, EIA_NOISE)
    print(risk.shares)
    assert risk.shares["mean divisor"] == 0
    assert risk.shares["best divisor"] == pytest.approx(0.5, abs=1e-3)
    assert 0.5 < risk.shares["bayes"] < 0.65
    assert (risk.zeros, risk.negatives) == (192, 4)


def test_lognormal_values_and_noise_have_closed_forms():
    window, sigma = np.log(1.1 / 0.9), 0.5
    shares = rb.disclosure_risk(incomes(50_000), rb.noise.lognormal(sigma)).shares
    posterior_sd = (0.8**-2 + sigma**-2) ** -0.5
    for name, sd in {"blind": 0.8, "best divisor": sigma, "bayes": posterior_sd}.items():
        assert shares[name] == pytest.approx(2 * stats.norm.cdf(window / 2 / sd) - 1, abs=0.004)


def test_shares_match_a_simulated_attack():
    y = signed(100_000)
    risk, scaled = rb.disclosure_risk(y, UNIFORM, 0.2), rb.mask(y, UNIFORM, seed=1)
    attacks = {
        "mean divisor": scaled,
        "best divisor": scaled / 1.25,
        "linear": np.polyval(np.polyfit(scaled, y, 1), scaled),
    }
    for name, guess in attacks.items():
        hit = np.abs(guess[y != 0] / y[y != 0] - 1) < 0.2
        assert risk.shares[name] == pytest.approx(hit.mean(), abs=0.006)
    assert risk.shares.idxmax() == "bayes"


def test_records_keep_their_labels_whatever_their_order():
    y = pd.Series(
        np.append(incomes(500), [0, np.nan, 5000]), index=[f"firm {k}" for k in range(503)]
    )
    risk = rb.disclosure_risk(y, EIA_NOISE)
    assert risk.largest(1).index.tolist() == ["firm 502"]
    assert risk.riskiest(1)["bayes"].item() == pytest.approx(risk.records["bayes"].max(), abs=0.01)
    assert (len(risk.records), risk.zeros) == (501, 1)
    backwards = rb.disclosure_risk(y[::-1], EIA_NOISE).records
    pd.testing.assert_frame_equal(backwards[::-1], risk.records)


def test_categories():
    y = pd.Series(pd.Categorical(["a"] * 60 + ["b"] * 40))
    # The codes' ranges overlap on (1, 1.5), where "a" is likelier; a quarter of "b" lands there.
    assert rb.disclosure_risk(y, UNIFORM).shares.tolist() == pytest.approx([0.6, 0.9], abs=2e-3)
    assert rb.disclosure_risk(y, rb.noise.uniform(0.9, 1.1)).shares["bayes"] == pytest.approx(1)


def test_discrete_noise_is_called_out():
    assert "recover records exactly" in repr(
        rb.disclosure_risk(incomes(200), rb.noise.discrete([1, 2]))
    )


def test_discrete_noise_gives_whole_numbers_away():
    # Only 13 x 0.7 = 7 x 1.3 has two readings.
    y, noise = np.tile([5, 7, 11, 13], 10), rb.noise.discrete([0.7, 1.3])
    assert rb.disclosure_risk(y, noise).shares["round number"] == pytest.approx(7 / 8)


def test_wider_noise_trades_usefulness_for_safety():
    y, sigmas = incomes(2000), np.array([0.05, 0.8])
    table = rb.masking.compare_noise(y, {f"{s}": rb.noise.lognormal(s) for s in sigmas})
    assert table["risk"].iloc[0] > 0.9 > 0.2 > table["risk"].iloc[1]
    assert table["ks_distance"].is_monotonic_increasing
    expected = np.sqrt((np.exp(sigmas**2) * np.mean(y**2) - y.mean() ** 2) / y.var())
    np.testing.assert_allclose(table["se_ratio"], expected)


def test_a_tolerance_in_percent_is_refused():
    with pytest.raises(rb.InputError, match="such as 0.1"):
        rb.disclosure_risk(incomes(100), UNIFORM, tolerance=10)


def test_one_value_that_is_not_round_does_not_protect_the_rest():
    y = np.round(incomes(500) * 1000)
    y[0] = y.mean() + 1 / 3
    noise = rb.noise.discrete(np.random.default_rng(0).uniform(0.5, 1.5, 20))
    assert rb.disclosure_risk(y, noise).shares["round number"] > 0.99


@pytest.mark.parametrize(("kind", "sigma"), [("prices", 0.5), ("households", 0.3)])
def test_repeated_values_match_a_simulated_attack(kind, sigma):
    rng, noise = np.random.default_rng(0), rb.noise.lognormal(sigma)
    y = (
        rng.choice([100, 200, 500, 1000], 20_000)
        if kind == "prices"
        else 1 + rng.poisson(1, 20_000)
    )
    values, counts = np.unique(y, return_counts=True)
    logs = np.log(rb.mask(y, noise, seed=1)[:, None] / values)
    guess = values[np.argmax(counts * stats.norm.pdf(logs, scale=sigma), axis=1)]
    share = rb.disclosure_risk(y, noise).shares["repeated value"]
    assert share == pytest.approx(np.mean(guess == y), abs=0.012)


def test_discrete_noise_gives_repeated_values_away_though_they_are_not_round():
    noise = rb.noise.discrete(np.random.default_rng(0).uniform(0.5, 1.5, 400))
    y = np.tile(np.pi * np.array([-3, 2, 3, 4]), 50)
    assert rb.disclosure_risk(y, noise).shares["repeated value"] == pytest.approx(1)


def test_partly_discrete_noise_gives_its_share_of_records_away():
    y, draws = np.round(incomes(500) * 1000), UNIFORM.sample(775, seed=1)
    mixture = rb.noise.normal_mixture(
        [0.3, 0.3, 0.3, 0.1], [0.6137, 1.0391, 1.4173, 1], [0, 0, 0, 0.3]
    )
    for noise, exact in [(mixture, 0.9), (np.append(draws, draws[:225]), 0.45)]:
        risk = rb.disclosure_risk(y, noise)
        assert exact < risk.shares["round number"] < exact + (1 - exact) / 2
        assert "recover records exactly" in repr(risk)


def test_discrete_noise_gives_categories_away():
    y = pd.Series(pd.Categorical(list("abcd") * 25))
    noise = rb.noise.discrete(np.random.default_rng(0).uniform(0.5, 1.5, 400))
    assert rb.disclosure_risk(y, noise).shares["bayes"] == pytest.approx(1)
    # Only a x 2 = b x 1 and b x 2 = d x 1 have two readings.
    assert rb.disclosure_risk(y, rb.noise.discrete([1, 2])).shares["bayes"] == pytest.approx(6 / 8)


def test_unused_categories_do_not_hide_the_risk_of_a_release():
    y = pd.Series(pd.Categorical(["y"] * 60 + ["z"] * 40, list("uvwxyz")))
    assert rb.disclosure_risk(y, UNIFORM).shares["bayes"] == pytest.approx(0.9, abs=2e-3)


@pytest.mark.filterwarnings("error")
def test_a_column_without_values_is_refused():
    with pytest.raises(rb.InputError, match="'pay' has only missing"):
        rb.disclosure_risk(pd.Series([np.nan] * 50, name="pay"), UNIFORM)
