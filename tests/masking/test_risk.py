import numpy as np
import pandas as pd
import pytest
from masking.populations import EIA_NOISE, UNIFORM, incomes, signed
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
