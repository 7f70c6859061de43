"""Surveys simulated from each device's story in NumPy, and likelihoods written with SciPy.

Nothing here uses rrbayes, so that tests compare it with something independent.
"""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def forced(rng, trait, yes=1 / 6, no=1 / 6):
    die = rng.random(len(trait))
    return np.where(die < yes, 1, np.where(die < yes + no, 0, trait))


def unrelated(rng, trait, p=0.7, rate=0.5):
    return np.where(rng.random(len(trait)) < p, trait, rng.random(len(trait)) < rate).astype(int)


def warner(rng, trait, p=0.7):
    return np.where(rng.random(len(trait)) < p, trait, 1 - trait)


def population(seed, n, intercept=-0.8):
    """A generator, covariates, and a trait that follows a logistic regression on them."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b", "c"], n)})
    eta = intercept + 0.7 * data["x"] + 0.5 * (data["g"] == "b")
    return rng, data, (rng.logistic(size=n) < eta).to_numpy().astype(int)


def regression_survey(seed, n):
    rng, data, trait = population(seed, n)
    return data.assign(y=forced(rng, trait))


def bourke_survey(seed, n, prevalence=0.1):
    rng = np.random.default_rng(seed)
    trait = (rng.random(n) < prevalence).astype(int)
    return pd.DataFrame({"y": unrelated(rng, trait), "years": rng.poisson(3 - trait)})


def columns_of(data):
    return np.column_stack([np.ones(len(data)), data["x"], data["g"] == "b", data["g"] == "c"])


# Each family's law at a linear predictor and a log scale.
LAWS = {
    "poisson": lambda eta, _: stats.poisson(np.exp(eta)),
    "negative_binomial": lambda eta, s: stats.nbinom(np.exp(-s), special.expit(-s - eta)),
    "normal": lambda eta, s: stats.norm(eta, np.exp(s)),
    "lognormal": lambda eta, s: stats.lognorm(np.exp(s), scale=np.exp(eta)),
    "gamma": lambda eta, s: stats.gamma(np.exp(-2 * s), scale=np.exp(eta + 2 * s)),
    "bernoulli": lambda eta, _: stats.bernoulli(special.expit(eta)),
}
CURVES = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "cauchit": stats.cauchy.cdf,
}


def jacobian(function, point, step=1e-4):
    """Fourth-order central differences, with the argument on the last axis."""
    point = np.asarray(point, float)

    def along(h):
        near, far = (np.asarray(function(point + k * h)) - function(point - k * h) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.stack([along(h) for h in step * np.eye(len(point))], axis=-1)


def maximised(loglik, start):
    """A target in the form of the reference cases, found by SciPy and finite differences."""
    point = optimize.minimize(lambda b: -loglik(b), start, method="BFGS").x
    for _ in range(2):
        hessian = jacobian(lambda b: jacobian(loglik, b, 1e-3), point, 1e-3)
        point = point - np.linalg.solve(hessian, jacobian(loglik, point))
    se = np.sqrt(np.diag(np.linalg.inv(-hessian)))
    return {"estimate": point, "se_observed": se, "loglik": loglik(point)}
