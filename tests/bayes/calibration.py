"""Simulation-based calibration: a truth drawn from the prior is uniform among posterior draws."""

import numpy as np
import pandas as pd
from bayes import integration
from bayes.models import BOURKE, BOURKE_PRIORS, COIN, REGRESSION
from scipy import special, stats

import rrbayes as rb


def prevalence(rng):
    share = integration.NEUTRAL.rvs(random_state=rng)
    frame = pd.DataFrame({"answer": integration.ask(rng, rng.random(150) < share)})
    return rb.Model("answer ~ 1", COIN), frame, None, {"prevalence": share}


def regression(rng):
    x, b = 40 + 10 * rng.normal(size=200), rng.random(200) < 0.3
    columns = np.array([x, b])
    intercept, slopes = integration.default_coefficients(rng, columns)
    trait = rng.random(200) < special.expit(intercept + slopes @ columns)
    frame = pd.DataFrame(
        {"answer": integration.ask(rng, trait), "x": x, "group": np.where(b, "b", "a")}
    )
    names = ["trait: Intercept", "trait: x", "trait: group[T.b]"]
    return REGRESSION, frame, None, dict(zip(names, [intercept, *slopes], strict=True))


def bourke(rng):
    share, means = rng.beta(2, 8), rng.gamma([6, 4]) / 2
    truth = dict(zip(BOURKE_PRIORS, [share, *means], strict=True))
    return BOURKE, integration.bourke_survey(rng, 400, share, means), BOURKE_PRIORS, truth


CASES = {case.__name__: case for case in (prevalence, regression, bourke)}


def ranks(case, replicates, seed=0):
    """The share of draws below the truth, for each replicate and quantity. Failed runs stay in."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(replicates):
        model, frame, priors, truth = case(rng)
        posterior = model.sample(
            frame, priors=priors, draws=200, chains=2, seed=number, strict=False
        )
        below = (posterior.draws[list(truth)] < pd.Series(truth)).sum()
        rows.append((below + rng.random(len(truth))) / 401)
    return pd.DataFrame(rows)


def uniformity(shares):
    """P-values for a shifted posterior, and for one that is too wide or too narrow."""
    squares = (special.ndtri(shares) ** 2).sum()
    spread = stats.chi2.cdf(squares, len(shares))
    return stats.kstest(shares, "uniform").pvalue, 2 * min(spread, 1 - spread)
