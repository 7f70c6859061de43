"""Populations whose true values are known, and answers drawn without the package's own code."""

from functools import cache

import numpy as np
import pandas as pd
from harness import SHARED
from scipy import optimize
from scipy.special import expit, logit

import rrbayes as rb

NIGERIA = SHARED / "survey" / "data" / "nigeria.csv"
WAGES = SHARED / "masking" / "data" / "wages.csv"

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
CROSSWISE = rb.designs.crosswise(p_unrelated_yes=0.2)
WARNER = rb.designs.warner(p_statement=0.7)
# The chance of the answer 1 without the trait and with it.
RATES = {FORCED: (1 / 6, 5 / 6), CROSSWISE: (0.8, 0.2), WARNER: (0.3, 0.7)}


def has(rng, chance, n=None):
    return rng.random(len(chance) if n is None else n) < np.asarray(chance)


def ask(rng, trait, design=FORCED):
    without, having = RATES[design]
    return has(rng, np.where(trait, having, without)).astype(int)


def ask_in_two_versions(rng, trait, evading=0.0):
    """The extended crosswise design, where those who evade say "different" (0)."""
    p = np.resize([0.2, 0.8], len(trait))
    same = has(rng, np.where(trait, p, 1 - p)) & ~has(rng, evading, len(trait))
    return {"p": p, "y": same.astype(int)}


def intercept_for(prevalence, predictor):
    return optimize.brentq(lambda a: expit(a + predictor).mean() - prevalence, -20, 20)


def over_normal(predictor, sd):
    """The mean probability when a normal effect is added to the predictor."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    return expit(np.asarray(predictor)[..., None] + sd * nodes) @ weights / weights.sum()


def contrasts(treated, reference):
    """The difference, ratio and odds ratio of two mean probabilities."""
    a, b = np.mean(treated), np.mean(reference)
    return {"difference": a - b, "ratio": a / b, "odds_ratio": np.exp(logit(a) - logit(b))}


@cache
def dummies(count):
    """Unrelated yes/no covariates, from a half of the population down to a tenth."""
    shares = np.linspace(0.5, 0.1, count)
    marks = np.random.default_rng(count).random((20_000, count)) < shares
    return pd.DataFrame(marks.astype(float)).add_prefix("x")


def formula_of(frame):
    return f"y ~ {' + '.join(frame.columns) or 1}"


def drawn_from(rng, population, n):
    return population.iloc[rng.integers(len(population), size=n)].reset_index(drop=True)


@cache
def nigeria():
    """The covariates of Blair, Imai and Zhou's survey."""
    names = {"cov.age": "age", "cov.asset.index": "assets", "cov.female": "female"}
    names |= {"cov.married": "married", "cov.education": "education"}
    return pd.read_csv(NIGERIA)[list(names)].dropna().rename(columns=names)


@cache
def wages():
    return pd.read_csv(WAGES)
