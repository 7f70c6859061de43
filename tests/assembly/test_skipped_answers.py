"""Whoever skips one of several questions still counts for the others."""

import numpy as np
import pandas as pd
import pytest
from feature_mixes import FORCED
from scipy import special
from stories import forced, maximised

import rrbayes as rb

PAIR, BOTH = rb.Model(["a ~ 1", "b ~ 1"], [FORCED, FORCED]), rb.designs.joint([FORCED, FORCED])
SHARES = np.array([0.55, 0.15, 0.1, 0.2])


def survey(seed, n=4000):
    """Most of those who said yes to the first question skip the second, and a few the first."""
    rng = np.random.default_rng(seed)
    a, b = np.divmod(rng.choice(4, n, p=SHARES), 2)
    data = pd.DataFrame({"a": forced(rng, a), "b": forced(rng, b), "z": rng.normal(a)}, dtype=float)
    data.loc[(data["a"] == 1) & (rng.random(n) < 0.7), "b"] = np.nan
    data.loc[:199, ["a", "b"]] = np.column_stack([np.full(200, np.nan), forced(rng, b[:200])])
    return data


def test_the_fit_matches_a_likelihood_that_sums_over_the_blank():
    data, device = survey(0), np.array([[5, 1], [1, 5]]) / 6
    a, b = (np.where(data[q].isna(), 1, device[:, data[q].fillna(0).astype(int)]) for q in "ab")

    def loglik(c):
        first, second = special.expit(c[0]), special.expit([c[1], c[1] + c[2]])
        return np.log(np.array([1 - first, first]) @ (a * (np.c_[1 - second, second] @ b))).sum()

    fit, target = PAIR.fit(data), maximised(loglik, np.zeros(3))
    assert (fit.n, fit.loglik) == (4000, pytest.approx(target["loglik"]))
    np.testing.assert_allclose(fit.coefficients["estimate"], target["estimate"], atol=1e-5)
    np.testing.assert_allclose(fit.coefficients["se"], target["se_observed"], rtol=1e-4)
    assert "200 skipped it" in str(fit)
    assert not fit.notes
    assert PAIR.fit(data.dropna()).prevalence()["estimate"].iloc[0] < 0.1  # of a true 0.3


def test_moments_agree_with_the_fit_and_find_the_means():
    data = survey(1, 20_000)
    moments = rb.moments(data, ["a", "b"], BOTH, "z")
    fitted = PAIR.fit(data).prevalence(of="states")
    np.testing.assert_allclose(moments.prevalence()["estimate"], fitted["estimate"], atol=1e-5)
    np.testing.assert_allclose(moments.prevalence()["se"], fitted["se"], rtol=0.01)
    means = moments.by_state()[:4]
    assert (np.abs(means["estimate"] - [0, 0, 1, 1]) < 3 * means["se"]).all()


def test_counts_and_blank_probabilities_change_nothing():
    data = survey(2)[["a", "b"]]
    expected = PAIR.fit(data).prevalence()
    counted = PAIR.fit(data.value_counts(dropna=False).reset_index(), counts="count")
    pd.testing.assert_frame_equal(counted.prevalence(), expected)
    by_row = rb.designs.forced_response(p_forced_yes="p", p_forced_no="p")
    data["p"] = np.where(data["b"].isna(), np.nan, 1 / 6)
    fit = rb.Model(["a ~ 1", "b ~ 1"], [FORCED, by_row]).fit(data)
    pd.testing.assert_frame_equal(fit.prevalence(), expected)


def test_questions_that_nobody_answered_together():
    data = survey(3).fillna(0)
    data.loc[::2, "a"] = data.loc[1::2, "b"] = np.nan
    with pytest.raises(rb.FitError, match="independent=True"):
        PAIR.fit(data)
    with pytest.raises(rb.InputError, match="identify|by moments"):
        rb.moments(data, ["a", "b"], BOTH)
    fit = rb.Model(["a ~ 1", "b ~ 1"], [FORCED, FORCED], independent=True).fit(data)
    alone = [rb.moments(data, name, FORCED).prevalence()["estimate"].item() for name in "ab"]
    np.testing.assert_allclose(fit.prevalence()["estimate"], alone, atol=1e-6)
    assert "2,000 skipped it" in str(fit)
    with pytest.raises(rb.InputError, match="Nobody answered 'b'"):
        PAIR.fit(data.assign(b=np.nan))


def test_a_correlation_uses_all_that_its_pair_was_given():
    data = survey(4)
    table = rb.correlation(data, {"a": FORCED, "b": FORCED}, "z")
    pd.testing.assert_frame_equal(table.loc[[("a", "z")]], rb.correlation(data, {"a": FORCED}, "z"))
    data = survey(5, 20_000)
    by_moments, fitted = (
        rb.correlation(data, {"a": FORCED, "b": FORCED}),
        PAIR.fit(data).associations(),
    )
    np.testing.assert_allclose(by_moments.iloc[0, :2], fitted.iloc[0, :2], rtol=0.01)


def test_the_design_is_tested_only_if_those_who_skip_are_like_the_rest():
    model = rb.Model(["a ~ 1", "b ~ 1"], [FORCED, FORCED], independent=True)
    selective = model.fit(survey(6))
    assert selective.design_test is None
    with pytest.raises(rb.InputError, match="unlike those who skipped"):
        selective.goodness_of_fit()
    data = pd.DataFrame({"a": np.arange(600) % 2, "b": np.arange(600) % 4 == 1}, dtype=float)
    data.loc[:99, "b"] = np.nan
    assert model.fit(data).design_test == pytest.approx(model.fit(data.dropna()).design_test)


def test_a_skip_is_not_a_no():
    data = survey(1).dropna().assign(b=lambda rows: rows["b"].mask(rows.index < 220))
    fit = PAIR.fit(data)
    with pytest.raises(rb.InputError, match="different rows"):
        rb.compare({"skipped": fit, "no": PAIR.fit(data.fillna(0))})
    assert fit.residuals("deviance").isna().equals(data.isna().any(axis=1))


def test_moments_of_a_split_ballot_name_the_cause():
    data = survey(2).dropna().reset_index()
    data = data.assign(a=data["a"].mask(data.index < 900), b=data["b"].mask(data.index >= 900))
    with pytest.raises(rb.InputError, match="skipped question"):
        rb.moments(data, ["a", "b"], BOTH)
