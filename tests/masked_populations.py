"""Populations and noise laws that the masking tests share."""

import numpy as np

import rrbayes as rb

UNIFORM = rb.noise.uniform(0.5, 1.5)
EXAMPLE_2_NOISE = rb.noise.normal_mixture(weights=[0.6, 0.4], means=[80, 100], sds=[5, 3])
EIA_NOISE = rb.noise.normal_mixture(weights=[0.5, 0.5], means=[120, 170], sds=[1, 1])


def example_2(n, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(n) < 0.3, rng.normal(30, 4, n), rng.normal(50, 2, n))


def incomes(n, seed=0):
    return np.random.default_rng(seed).lognormal(3, 0.8, n)


def signed(n, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, n, p=[0.15, 0.25, 0.6])
    return np.choose(kind, [0.0, -rng.gamma(2, 10, n), rng.gamma(3, 15, n)])


def errors_in_se(table, truth):
    """How many standard errors each estimate lies from the truth."""
    return np.abs((table["estimate"] - truth) / table["se"]).to_numpy()


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()
