"""Complex samples, random intercepts and scrambled amounts."""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard
from scipy.special import expit, logit

import rrbayes as rb
from audit import populations as people
from audit.findings import covers, noted, rejects, study
from audit.fits import TWO_VERSIONS
from audit.populations import FORCED, ask, has


def _clustered(rng, sizes, sd=0.6):
    """Everyone's prevalence is 30%, in clusters that differ."""
    psu = np.repeat(np.arange(len(sizes)), sizes)
    intercept = logit(0.3) * np.sqrt(1 + sd**2 / 2.9)
    trait = has(rng, expit(intercept + rng.normal(0, sd, len(sizes))[psu]))
    data = pd.DataFrame({"psu": psu, "y": ask(rng, trait), "z": rng.normal(trait)})
    return data.assign(x=rng.normal(size=len(psu))), trait, people.over_normal(intercept, sd)


@study(
    500,
    """Moments.prevalence Moments.totals Moments.by_state Fit.prevalence Fit.totals
    Fit.coefficients Fit.effects Fit.predict Fit.wald_tests MISFITTING_ANSWERS""",
)
def small_region(rng):
    """30 clusters of 40 people with unequal weights. One region has three of the clusters."""
    data, trait, truth = _clustered(rng, np.full(30, 40))
    data = data.assign(small=data["psu"] < 3, tenth=data["psu"] // 3, w=rng.uniform(5, 15, 1200))
    design = {"weights": "w", "clusters": "psu"}
    survey = rb.Survey(**design)
    moments = rb.moments(data, "y", FORCED, "z", survey=survey)
    yield covers("Moments.prevalence", moments.prevalence(), truth)
    yield covers("Moments.totals", moments.totals(), 12_000 * truth)
    yield covers("Moments.by_state", moments.by_state(), [0, 1, 1, 1])
    region = rb.moments(data, "y", FORCED, survey=rb.Survey(**design, domain="small"))
    yield covers("Moments.prevalence", region.prevalence(), truth, "of the region")
    fit = rb.Model("y ~ small + x", FORCED).fit(data, survey=survey)
    yield covers("Fit.prevalence", fit.prevalence(by="small"), truth, "by region")
    yield covers("Fit.totals", fit.totals(), 12_000 * truth)
    yield covers("Fit.coefficients", fit.coefficients, [logit(truth), 0, 0])
    yield covers("Fit.effects", fit.effects(), 0)
    yield covers("Fit.predict", fit.predict({"small": [0, 1], "x": [1, 0]}), truth)
    yield rejects("Fit.wald_tests", fit.wald_tests()["p_value"].iloc[0], "of the region")
    tenths = rb.Model("y ~ C(tenth)", FORCED).fit(data, survey=survey)
    yield rejects("Fit.wald_tests", tenths.wald_tests()["p_value"], "of ten such regions")
    for evading in (0, 0.15):
        versions = data.assign(**people.ask_in_two_versions(rng, trait, evading))
        notes = rb.Model("y ~ 1", TWO_VERSIONS).fit(versions, survey=survey).notes
        yield noted("MISFITTING_ANSWERS", notes, f"{evading:.0%} evade", None if evading else 0.05)


@study(500, "Moments.prevalence Fit.prevalence Fit.coefficients Fit.wald_tests")
def lopsided_clusters(rng):
    """12 clusters of 15 to 250 people, with weights from 1 to 5 and a covariate of their own."""
    data, _, truth = _clustered(rng, np.geomspace(15, 250, 12).astype(int))
    data["w"] = rng.permutation(np.geomspace(1, 5, 12))[data["psu"]]
    data["distance"] = rng.normal(size=12)[data["psu"]]
    survey = rb.Survey(weights="w", clusters="psu")
    moments = rb.moments(data, "y", FORCED, survey=survey)
    yield covers("Moments.prevalence", moments.prevalence(), truth)
    fit = rb.Model("y ~ distance + x", FORCED).fit(data, survey=survey)
    yield covers("Fit.prevalence", fit.prevalence(), truth)
    yield covers("Fit.coefficients", fit.coefficients, [logit(truth), 0, 0])
    yield rejects("Fit.wald_tests", fit.wald_tests()["p_value"].iloc[0], "of that covariate")


@study(500, "Moments.prevalence Fit.prevalence Fit.coefficients")
def skewed_weights(rng):
    """500 people without clusters, whose weights are lognormal with a log sd of 1.25."""
    x = rng.normal(size=500)
    data = {"x": x, "y": ask(rng, has(rng, expit(x / 2 - 1))), "w": rng.lognormal(0, 1.25, 500)}
    survey, truth = rb.Survey(weights="w"), people.over_normal(-1, 0.5)
    moments = rb.moments(data, "y", FORCED, survey=survey)
    yield covers("Moments.prevalence", moments.prevalence(), truth)
    fit = rb.Model("y ~ x", FORCED).fit(data, survey=survey)
    yield covers("Fit.prevalence", fit.prevalence(), truth)
    yield covers("Fit.coefficients", fit.coefficients, [-1, 0.5])


def _replicate_factors(rng):
    """For 15 strata of two clusters, [clusters, replicates] by kind."""
    signs = np.kron(hadamard(16)[1:], [[1], [-1]])
    jackknife = 1 + np.kron(np.eye(15), [[-1, 1], [1, -1]])
    bootstrap = 1 + np.kron(rng.choice([-1, 1], (15, 100)), [[1], [-1]])
    return {"brr": 1 + 0.7 * signs, "jackknife": jackknife, "bootstrap": bootstrap}


@study(300, "Moments.prevalence Fit.prevalence Fit.coefficients")
def replicate_weights(rng):
    """15 strata of two clusters of 40, by Fay's method (0.3), a stratified jackknife and a
    bootstrap. One region has three of the strata."""
    data, _, truth = _clustered(rng, np.full(30, 40))
    data = data.assign(small=data["psu"] < 6, w=rng.lognormal(0, 0.5, 1200))
    for kind, factors in _replicate_factors(rng).items():
        weights = pd.DataFrame(factors[data["psu"]] * data[["w"]].to_numpy()).add_prefix("r")
        survey = rb.Survey(weights="w", replicates=list(weights), replicate_scale=kind)
        table = pd.concat([data, weights], axis=1)
        moments = rb.moments(table, "y", FORCED, survey=survey)
        fit = rb.Model("y ~ small", FORCED).fit(table, survey=survey)
        yield covers("Moments.prevalence", moments.prevalence(), truth, kind)
        yield covers("Fit.prevalence", fit.prevalence(by="small"), truth, f"by region, {kind}")
        yield covers("Fit.coefficients", fit.coefficients, [logit(truth), 0], kind)


@study(
    200,
    """Fit.coefficients Fit.prevalence Fit.effects Fit.group_sd Fit.group_effects Fit.wald_tests
    Fit.lr_test""",
)
def few_groups(rng):
    """A random intercept with an sd of 0.7 for ten schools of 50, half of them private."""
    school, effects = np.repeat(np.arange(10), 50), rng.normal(0, 0.7, 10)
    data = pd.DataFrame({"school": school, "private": school % 2, "x": rng.normal(size=500)})
    fixed = -0.7 + 0.5 * data["x"]
    data["y"] = ask(rng, has(rng, expit(fixed + effects[school])))
    model = rb.Model("y ~ private + x + (1 | school)", FORCED)
    fit = model.fit(data)
    yield covers("Fit.coefficients", fit.coefficients[:3], [-0.7, 0, 0.5])
    yield covers("Fit.prevalence", fit.prevalence(), people.over_normal(-0.7, np.hypot(0.5, 0.7)))
    yield covers("Fit.effects", fit.effects("private"), 0)
    yield covers("Fit.group_sd", fit.group_sd(), 0.7)
    yield covers("Fit.group_effects", fit.group_effects(), effects, pooled=True)
    yield rejects("Fit.wald_tests", fit.wald_tests()["p_value"].iloc[0], "of private")
    if rng.random() < 0.6:  # a fit on the boundary is slow
        return
    alike = data.assign(y=ask(rng, has(rng, expit(fixed))))
    test = model.fit(alike).lr_test(rb.Model("y ~ private + x", FORCED).fit(alike))
    yield rejects("Fit.lr_test", test["p_value"], "of schools that are alike")


@study(1000, "Amounts.moments Amounts.totals Amounts.coefficients OUT_OF_RANGE")
def scrambled_amounts(rng):
    """Gamma amounts that follow a lognormal covariate, times noise from 0.5 to 1.5."""
    design = rb.scrambles.eichhorn_hayre(multiplier=rb.noise.uniform(0.5, 1.5))
    mean_x, square_x = np.exp(0.125), np.exp(0.5)
    mean = 3 + 4 * mean_x
    variance = (9 + 24 * mean_x + 16 * square_x) * 1.25 - mean**2
    for n in (60, 600):
        x = rng.lognormal(0, 0.5, n)
        z = (3 + 4 * x) * rng.gamma(4, 0.25, n) * rng.uniform(0.5, 1.5, n)
        data, case = {"x": x, "z": z, "w": rng.uniform(5, 15, n)}, f"n = {n}"
        amounts = rb.unscramble(data, "z ~ x", design)
        yield covers("Amounts.moments", amounts.moments(), [mean, variance], case)
        yield covers("Amounts.coefficients", amounts.coefficients, [3, 4], case)
        yield noted("OUT_OF_RANGE", amounts.summary().notes, case)
        weighted = rb.unscramble(data, "z ~ x", design, survey=rb.Survey(weights="w"))
        yield covers("Amounts.totals", weighted.totals(), 10 * n * mean, case)
        yield covers("Amounts.coefficients", weighted.coefficients, [3, 4], f"{case}, weighted")
