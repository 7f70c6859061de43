"""Posteriors by numerical integration, and surveys from the story of the device: no rrbayes."""

import numpy as np
import pandas as pd
from scipy import special, stats

NEUTRAL = stats.beta(1 / 2, 1 / 2)
LOGISTIC_SD = special.logit(special.ndtr(1))
LEVELS = (0.025, 0.975)


def default_coefficients(rng, columns, draws=()):
    """A logistic regression's intercept and slopes under the default prior, for [terms, rows]."""
    count, correlation = len(columns), np.atleast_2d(np.corrcoef(columns))
    per_sd = 3 * np.arcsinh(rng.standard_t(2, (*draws, count)) * (count + 0.5) ** (-2 / 3) / 3)
    slopes, variance = per_sd / columns.std(1), (per_sd @ correlation * per_sd).sum(-1)
    stretch = np.sqrt(1 + variance / LOGISTIC_SD**2)
    centre = special.logit(NEUTRAL.rvs(draws or None, random_state=rng)) * stretch
    return centre - slopes @ columns.mean(1), slopes


def summarise(values, masses):
    """Mean, sd and 95% limits of a law on sorted `values`."""
    masses = masses / masses.sum()
    mean = masses @ values
    # A normal law's quantiles are linear in its scores, so a coarse grid loses little.
    scores = special.ndtri(np.clip(np.cumsum(masses)[:-1], 1e-12, 1 - 1e-12))
    limits = np.interp(special.ndtri(LEVELS), scores, (values[1:] + values[:-1]) / 2)
    return np.array([mean, np.sqrt(masses @ (values - mean) ** 2), *limits])


def _shares(prior, points):
    """Shares that are evenly spaced in the root of the share, with the prior's mass around each."""
    edges = np.sin(np.linspace(0, np.pi / 2, 2 * points + 1)) ** 2
    return edges[1::2], np.diff(prior.cdf(edges[::2]))


def prevalence(yes, n, if_trait, if_not, prior=NEUTRAL):
    share, mass = _shares(prior, 200_000)
    loglik = stats.binom.logpmf(yes, n, if_not + (if_trait - if_not) * share)
    return summarise(share, mass * np.exp(loglik - loglik.max()))


def bourke(frame, if_trait=0.85, if_not=0.15, priors=None):
    """Prevalence and both Poisson means. `priors` are scipy laws, or else the defaults."""
    cells = frame.value_counts(["answer", "years"]).reset_index()
    pooled = np.log(frame["years"].mean())
    share, mass = _shares(priors[0] if priors else NEUTRAL, 400)
    most = max(frame["answer"].mean() - if_not, 0) / (if_trait - if_not) + 5 / np.sqrt(len(frame))
    share, mass = share[share < most], mass[share < most]
    log0 = pooled + np.linspace(-1, 1.3, 61) * 6 / np.sqrt(len(frame))
    # Steps widen toward the tails, which matter where the trait may be absent.
    stretch = np.linspace(-3.2, 3.2, 161)
    log1 = np.log(2) + 0.45 * np.sinh(stretch)
    a, b = np.meshgrid(log0, log1, indexing="ij")
    if priors:
        total = priors[1].logpdf(np.exp(a)) + priors[2].logpdf(np.exp(b)) + a + b
    else:
        total = stats.norm.logpdf((a + b) / 2, pooled, 2.5) + stats.norm.logpdf(b - a)
    total = total + np.log(np.cosh(stretch)) + np.log(mass)[:, None, None]
    for answer, years, count in cells.to_numpy():
        without = stats.bernoulli.pmf(answer, if_not) * stats.poisson.pmf(years, np.exp(log0))
        having = stats.bernoulli.pmf(answer, if_trait) * stats.poisson.pmf(years, np.exp(log1))
        mixed = np.outer(1 - share, without)[..., None] + np.outer(share, having)[:, None]
        total += count * np.log(mixed)
    masses = special.softmax(total)
    return np.array(
        [
            summarise(share, masses.sum((1, 2))),
            summarise(np.exp(log0), masses.sum((0, 2))),
            summarise(np.exp(log1), masses.sum((0, 1))),
        ]
    )


def ask(rng, trait):
    """Seven in ten answer truthfully, and the rest report a coin."""
    return np.where(rng.random(len(trait)) < 0.7, trait, rng.random(len(trait)) < 0.5).astype(int)


def bourke_survey(rng, n, share=0.1, means=(3, 2)):
    trait = rng.random(n) < share
    return pd.DataFrame({"answer": ask(rng, trait), "years": rng.poisson(np.take(means, trait))})


def regression_survey(rng, n, intercept=-0.5, slope=0.8):
    x, group = rng.normal(size=n), rng.choice(["a", "b"], n)
    trait = rng.random(n) < special.expit(intercept + slope * x)
    return pd.DataFrame({"answer": ask(rng, trait), "x": x, "group": group})


def counts(yes, n):
    return pd.DataFrame({"answer": [1, 0], "n": [yes, n - yes]})


def gaps(table, exact):
    """How far each entry of a table lies from `exact`, in posterior standard deviations."""
    exact = np.atleast_2d(exact)
    return np.abs(np.asarray(table, float)[: len(exact)] - exact) / exact[:, 1:2]
