"""Features where they meet: skipped answers, a user's channel, and weights with groups."""

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import rrbayes as rb
from audit import populations as people
from audit.findings import covers, noted, study
from audit.fits import PAIR, PAIR_SHARES, PAIR_TRUTH
from audit.populations import FORCED, ask, has

DIAL = rb.Channel(
    "dial",
    log_evidence=lambda report, truth: jax.scipy.stats.norm.logpdf(report, 1.5 * truth),
    draw=lambda key, truth: 1.5 * truth + jax.random.normal(key, truth.shape),
)


@study(
    400,
    """Fit.prevalence Fit.associations Moments.prevalence Moments.by_state CONTRADICTED_DESIGN
    MISFITTING_ANSWERS rb.correlation""",
)
def skipped_answers(rng):
    """Two questions to 600 people. Of those who say yes to the first, 60% skip the second."""
    a, b = np.divmod(rng.choice(4, 600, p=PAIR_SHARES), 2)
    data = pd.DataFrame({"a": ask(rng, a == 1), "b": ask(rng, b == 1), "z": rng.normal(a)})
    data["b"] = data["b"].mask(has(rng, 0.6 * data["a"]))
    fit = PAIR.fit(data)
    yield covers("Fit.prevalence", fit.prevalence(), [0.35, 0.3])
    yield covers("Fit.associations", fit.associations().droplevel([1, 2]), PAIR_TRUTH)
    yield noted("CONTRADICTED_DESIGN", fit.notes, "honest", 0.01)
    yield noted("MISFITTING_ANSWERS", fit.notes, "honest", 0.05)
    yield covers("rb.correlation", rb.correlation(data, {"a": FORCED, "b": FORCED}), PAIR_TRUTH[0])
    moments = rb.moments(data, ["a", "b"], rb.designs.joint([FORCED, FORCED]), "z")
    yield covers("Moments.prevalence", moments.prevalence(), PAIR_SHARES)
    yield covers("Moments.by_state", moments.by_state()[:4], [0, 0, 1, 1])


@study(400, "Fit.prevalence Fit.coefficients")
def own_channel(rng):
    """400 people report a normal number, whose mean the trait raises by 1.5 sd."""
    x = rng.normal(size=400)
    fit = rb.Model("y ~ x", DIAL).fit({"x": x, "y": rng.normal(1.5 * has(rng, expit(x / 2 - 1)))})
    yield covers("Fit.prevalence", fit.prevalence(), people.over_normal(-1, 0.5))
    yield covers("Fit.coefficients", fit.coefficients, [-1, 0.5])
    rare = rb.Model("y ~ 1", DIAL).fit({"y": rng.normal(1.5 * has(rng, 0.03, 400))})
    yield covers("Fit.prevalence", rare.prevalence(), 0.03, "at 3%")


@study(150, "Fit.prevalence Fit.coefficients Fit.group_sd Fit.by_state")
def weighted_groups(rng):
    """60 schools of 20. Those above the median are sampled twice as often, and pupils' weights
    vary. The schools' intercept, with an sd of 1, shifts the trait or else a normal outcome."""
    is_high, school = has(rng, 2 / 3, 60), np.repeat(np.arange(60), 20)
    effects = (np.abs(rng.normal(size=60)) * np.where(is_high, 1, -1))[school]
    data = pd.DataFrame({"school": school, "x": rng.normal(size=1200)})
    data["w"], survey = (2 - is_high)[school] * rng.uniform(1, 3, 1200), rb.Survey(weights="w")
    data["y"] = ask(rng, has(rng, expit(-0.7 + 0.5 * data["x"] + effects)))
    fit = rb.Model("y ~ x + (1 | school)", FORCED).fit(data, survey=survey)
    yield covers("Fit.coefficients", fit.coefficients[:2], [-0.7, 0.5])
    yield covers("Fit.prevalence", fit.prevalence(), people.over_normal(-0.7, np.hypot(0.5, 1)))
    yield covers("Fit.group_sd", fit.group_sd(), 1)
    trait = has(rng, 0.3, 1200)
    data = data.assign(y=ask(rng, trait), z=rng.normal(2 * trait + effects, 2))
    model = rb.Model("y ~ 1", FORCED, outcome="z ~ y + (1 | school)", family="normal")
    fit = model.fit(data, survey=survey)
    yield covers("Fit.by_state", fit.by_state(), [0, 2, 5, 5], "of the outcome")
    yield covers("Fit.group_sd", fit.group_sd(), 1, "of the outcome")


@study(
    300,
    """rb.correlation masking.covariance masking.correlation masking.raw_moments
    Regression.coefficients Bootstrap.prevalence Bootstrap.coefficients""",
)
def weighted_moments(rng):
    """25 clusters of 30 with unequal weights, a randomized trait and a masked amount."""
    psu, noise = np.repeat(np.arange(25), 30), rb.noise.uniform(0.7, 1.3)
    x = 0.5 * rng.normal(size=25)[psu] + 0.75**0.5 * rng.normal(size=750)
    amount = (8 + x + rng.normal(size=750)) * rng.uniform(0.7, 1.3, 750)
    data = pd.DataFrame({"psu": psu, "x": x, "m": amount, "w": rng.uniform(1, 4, 750)})
    data["y"], survey = ask(rng, rng.normal(x) > 0), rb.Survey(weights="w", clusters="psu")
    yield covers(
        "rb.correlation", rb.correlation(data, {"y": FORCED}, "x", survey=survey), np.pi**-0.5
    )
    given = data, {"m": noise}, ["m", "x"]
    yield covers("masking.covariance", rb.masking.covariance(*given, survey=survey), [2, 1, 1])
    yield covers("masking.correlation", rb.masking.correlation(*given, survey=survey), 0.5**0.5)
    moments = rb.masking.raw_moments(amount, noise, data=data, survey=survey)
    yield covers("masking.raw_moments", moments, [8, 66])
    line = rb.masking.regression("m ~ x", data, {"m": noise}, survey=survey)
    yield covers("Regression.coefficients", line.coefficients, [8, 1])
    fit = rb.Model("y ~ x", FORCED, link="probit").fit(data, survey=survey)
    resampled = fit.bootstrap(200, seed=1)
    yield covers("Bootstrap.prevalence", resampled.prevalence(), 0.5)
    yield covers("Bootstrap.coefficients", resampled.coefficients, [0, 1])


@study(60, "Posterior.coefficients Posterior.group_sd")
def variational_effects(rng):
    """The variational posterior of 250 people who answer eight times, with an sd of 1."""
    person, x = np.repeat(np.arange(250), 8), rng.normal(size=2000)
    chance = expit(-0.7 + 0.5 * x + rng.normal(size=250)[person])
    data = {"person": person, "x": x, "y": ask(rng, has(rng, chance))}
    model = rb.Model("y ~ x + (1 | person)", FORCED)
    posterior = model.sample(data, method="variational", seed=1, progress=False)
    yield covers("Posterior.coefficients", posterior.coefficients[:2], [-0.7, 0.5])
    yield covers("Posterior.group_sd", posterior.group_sd(), 1)
