import numpy as np
import pandas as pd
import pytest
from masked_populations import UNIFORM, covers, errors_in_se
from scipy import stats

import rrbayes as rb

LABELS = list("abcde")


def labelled(shares, n, seed=0):
    codes = np.random.default_rng(seed).choice(5, n, p=shares)
    return pd.Series(pd.Categorical.from_codes(codes, LABELS))


def test_without_overlap_shares_are_counts_with_wilson_intervals():
    y, noise = labelled([0.5, 0, 0.3, 0.2, 0], 400), rb.noise.uniform(0.97, 1.03)
    table = rb.masking.unmask_categories(rb.mask(y, noise, seed=1), noise, LABELS).shares()
    for label, count in y.value_counts().items():
        wilson = stats.binomtest(count, 400).proportion_ci(method="wilson")
        found = table.loc[label, ["estimate", "lower", "upper"]].tolist()
        assert found == pytest.approx([count / 400, *wilson], abs=1e-6)


def test_it_matches_em_on_the_unbinned_values():
    noise = rb.noise.lognormal(0.2)
    masked = rb.mask(labelled([0.35, 0.25, 0.2, 0.15, 0.05], 3000), noise, seed=1)
    likelihood = stats.lognorm(0.2, scale=np.arange(1, 6)).pdf(masked.to_numpy()[:, None])
    shares = np.full(5, 0.2)
    for _ in range(2000):
        shares = shares * np.mean(likelihood / (likelihood @ shares)[:, None], axis=0)
    fit = rb.masking.unmask_categories(masked, noise, LABELS)
    assert errors_in_se(fit.shares(), shares).max() < 0.3
    assert fit.check.passed
    assert not rb.masking.unmask_categories(masked, noise, LABELS[:3]).check.passed


@pytest.mark.slow
@pytest.mark.parametrize("draws", [None, 500, 5000])
@pytest.mark.parametrize("shares", [[0.35, 0.25, 0.2, 0.15, 0.05], [0.5, 0, 0.3, 0.197, 0.003]])
def test_coverage(shares, draws):
    hits = []
    for seed in range(400):
        masked = rb.mask(labelled(shares, 2000, seed), UNIFORM, seed=seed)
        noise = UNIFORM.sample(draws, seed) if draws else UNIFORM
        hits.append(covers(rb.masking.unmask_categories(masked, noise, LABELS).shares(), shares))
    print(np.mean(hits, axis=0))
    assert np.mean(hits, axis=0).min() > 0.9


def test_bad_input_is_refused():
    with pytest.raises(rb.InputError, match="start at 1"):
        rb.masking.unmask_categories(np.arange(50.0), UNIFORM, LABELS)
    with pytest.raises(rb.InputError, match="at least 500"):
        rb.masking.unmask_categories(np.arange(1.0, 50), UNIFORM.sample(100), LABELS)
    with pytest.raises(rb.InputError, match="two or more labels"):
        rb.masking.unmask_categories(np.arange(1.0, 50), UNIFORM, 5)
