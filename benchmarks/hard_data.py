"""Seeded hard data sets, each fitted and checked against a slow search of its likelihood.

python benchmarks/hard_data.py [first seed]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from harness import report
from scipy import optimize, special

import rrbayes as rb

RATES = [(0.3, 0.7), (1 / 6, 5 / 6), (0.75, 0.25), (0.25, 1), (0, 1)]
TROUBLES = {
    "small n": lambda data, rng: data.head(rng.integers(8, 40)),
    "low prevalence": lambda data, rng: data.assign(
        trait=data["trait"] & (rng.random(len(data)) < 0.1)
    ),
    "separation": lambda data, rng: data.assign(trait=data["x"] > 0.5),
    "an empty group": lambda data, rng: data.assign(trait=data["trait"] & (data["g"] != "b")),
    "collinear": lambda data, rng: data.assign(
        x=(data["g"] == "b") + rng.choice([0, 1e-4]) * data["x"]
    ),
    "constant": lambda data, rng: data.assign(x=0.1),
    "empty level": lambda data, rng: data.assign(g=pd.Categorical(data["g"], ["none", "a", "b"])),
    "extreme scale": lambda data, rng: data.assign(
        x=(data["x"] + 1e3) * 10.0 ** rng.integers(-12, 13)
    ),
    "outlier": lambda data, rng: data.assign(x=data["x"].mask(data.index == 0, 300)),
    "missing values": lambda data, rng: data.assign(x=data["x"].mask(rng.random(len(data)) < 0.4)),
}


def hard_survey(seed):
    rng = np.random.default_rng(seed)
    n, (a, b) = rng.integers(100, 200), RATES[seed // len(TROUBLES) % len(RATES)]
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b"], n)})
    data["trait"] = rng.logistic(size=n) < rng.normal(-1, 1) + rng.normal() * data["x"]
    data = list(TROUBLES.values())[seed % len(TROUBLES)](data, rng)
    return data.assign(y=rng.random(len(data)) < np.where(data["trait"], b, a)), a, b, rng


def best_step(data, a, b):
    """The highest log-likelihood of a step in x, at its own place in each group: all are tried."""
    chances = np.maximum(np.where(data["y"].to_numpy()[:, None], [a, b], [1 - a, 1 - b]), 1e-300)
    logliks = data.assign(without=np.log(chances[:, 0]), has=np.log(chances[:, 1]))
    totals = []
    for _, group in logliks.groupby("g", observed=True):
        tied = group.groupby("x")[["without", "has"]].sum().to_numpy()
        below = np.vstack([[0, 0], tied.cumsum(0)])
        above = below[-1] - below
        totals.append([(below[:, 0] + above[:, 1]).max(), (below[:, 1] + above[:, 0]).max()])
    return np.sum(totals, axis=0).max()


def reference(data, a, b, rng):
    """The highest log-likelihood found, and whether it lies at an infinite slope."""
    data = data.dropna()
    x = np.column_stack([np.ones(len(data)), data["x"] - data["x"].mean(), data["g"] == "b"])
    x, y = np.linalg.qr(x)[0] * len(x) ** 0.5, data["y"].to_numpy()

    def cost(theta):
        p = special.expit(x @ theta)
        chance = np.maximum(np.where(y, a + (b - a) * p, 1 - a - (b - a) * p), 1e-300)
        return -np.log(chance).sum(), -x.T @ ((2 * y - 1) * (b - a) * p * (1 - p) / chance)

    starts = (scale * rng.normal(size=3) for scale in [1, 3, 10, 30] * 10)
    best = min((optimize.minimize(cost, start, jac=True) for start in starts), key=lambda o: o.fun)
    step = best_step(data, a, b)
    return max(-best.fun, step), step > -best.fun - 1e-6 or cost(3 * best.x)[0] <= best.fun + 1e-6


def outcome(seed):
    data, a, b, rng = hard_survey(seed)
    try:
        fit = rb.Model("y ~ x + g", rb.designs.binary(p_yes_if_trait=b, p_yes_if_not=a)).fit(data)
    except rb.RRBayesError as error:
        if "no finite maximum" not in str(error):
            return "error: terms"
        return "error: step" if reference(data, a, b, rng)[1] else "error: nearly a step"
    fit.summary()
    if not np.isfinite(pd.concat([fit.prevalence(), fit.prevalence(by="g")]).to_numpy()).all():
        return "WRONG: NaN table"
    best, is_step = reference(data, a, b, rng)
    if best < fit.loglik + 1e-4:
        return "optimum" if fit.status == "converged" else "boundary"
    return f"WRONG: below {'a step function' if is_step else 'a finite maximum'}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tally = {name: Counter() for name in TROUBLES}
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    for seed in range(first, first + 1000):
        found = outcome(seed)
        tally[list(TROUBLES)[seed % len(TROUBLES)]][found] += 1
        if found.startswith("WRONG"):
            print(f"seed {seed}: {found}")
    table = pd.DataFrame(tally).T.fillna(0).astype(int)
    table.loc["all"] = table.sum()
    report("Hard data", table.reset_index(names="trouble"))
