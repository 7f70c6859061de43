"""Tables at the edge of a probability's range, and shares that a known evasion confines."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=0.2, p_forced_no=0.1)
ARMS = rb.designs.arms("arm", {"direct": rb.designs.direct(), "forced": FORCED})
Z = stats.norm.ppf(0.975)


def by_arm(direct, forced, n=1000):
    counts = [direct, n - direct, forced, n - forced]
    return {"arm": ["direct"] * 2 + ["forced"] * 2, "y": [1, 0] * 2, "n": counts}


def test_a_difference_at_a_boundary_has_the_unconstrained_interval():
    fit = rb.Model("y ~ arm", ARMS).fit(by_arm(20, 185), counts="n")
    gap, se = (0.185 - 0.2) / 0.7 - 0.02, np.sqrt(0.2 * 0.8 / 0.7**2 + 0.02 * 0.98) / 1000**0.5
    expected = [-0.02, se, gap - Z * se, gap + Z * se]
    assert fit.status == "boundary"
    np.testing.assert_allclose(fit.effects().iloc[0], expected, atol=1e-4)
    contrast = fit.contrast({"arm": "forced"}, {"arm": "direct"})
    np.testing.assert_allclose(contrast.iloc[0], expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::rrbayes.DesignWarning")
@pytest.mark.parametrize("seed", range(20))
def test_a_moment_estimate_lies_in_its_interval(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"y": rng.random(60) < rng.choice([0.17, 0.4, 0.92]), "w": 1 + rng.random(60)}
    )
    data["kind"] = rng.choice(list("abc"), 60, p=[0.85, 0.1, 0.05])
    weighted = rb.moments(data, "y", FORCED, "kind", survey=rb.Survey(weights="w"))
    plain = rb.moments(data, "y", FORCED, "kind")
    shares = pd.concat(
        [
            f(each)
            for each in (plain, weighted)
            for f in (type(each).prevalence, type(each).by_state)
        ]
    )
    table = pd.concat([shares, weighted.totals()]).dropna()
    assert table.eval("lower - 1e-9 <= estimate <= upper + 1e-9").all()
    inside = shares.query("0 <= estimate <= 1")
    assert inside.eval("0 <= lower and upper <= 1").all()


@pytest.mark.parametrize("denies", [None, 0.25])
def test_only_randomized_arms_evade(denies):
    designs = {"direct": rb.designs.direct(p_denies=denies), "forced": FORCED}
    # The answers that a prevalence of 0.2 gives if a quarter of the forced arm says "no".
    table = by_arm(round(200 * (1 - (denies or 0))), round(750 * (0.2 + 0.7 * 0.2)))
    model = rb.Model("y ~ 1", rb.designs.arms("arm", designs))
    found = model.sensitivity(table, answer="no", shares=[0.25], counts="n")
    assert found["estimate"][0.25, "prevalence"] == pytest.approx(0.2, abs=1e-6)


def test_a_known_share_of_evaders_has_no_error():
    table = rb.Model("y ~ 1", FORCED).sensitivity(
        {"y": [1, 0], "n": [40, 160]}, answer="no", shares=[0, 0.1], counts="n"
    )
    for share, own in table.groupby(level=0):
        own = own.droplevel(0)
        np.testing.assert_allclose(own.loc["does not comply"], [share, 0, share, share], atol=1e-12)
        scaled = (1 - share) * own.loc["prevalence"]
        np.testing.assert_allclose(own.loc["complies, trait"], scaled, atol=1e-9)
        np.testing.assert_allclose(
            own.loc["at most, trait"], scaled + share * np.array([1, 0, 1, 1])
        )
