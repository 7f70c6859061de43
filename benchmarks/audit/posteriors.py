"""Posteriors under the default priors. Chains are shorter than by default, to save time."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit

import rrbayes as rb
from audit import fits
from audit import populations as people
from audit.findings import (
    LEAST_FOR_A_SHRUNKEN_SLOPE,
    covers,
    drifts,
    fires,
    noted,
    rejects,
    study,
    warned,
)
from audit.populations import CROSSWISE, FORCED, WARNER, ask, has

SLOPE = {"least": LEAST_FOR_A_SHRUNKEN_SLOPE}
NO_EFFECT = rb.Model("y ~ 1", FORCED, outcome="years ~ 1", family="poisson")


def sample(rng, model, data, **options):
    seed = int(rng.integers(2**31))
    return model.sample(
        data, **{"draws": 500, "chains": 2, "strict": False, "seed": seed} | options
    )


@study(400, "Posterior.prevalence Posterior.unconstrained CONTRADICTED_DESIGN")
def rare_trait_posterior(rng):
    """500 people by forced response at 3.5%, and 2,000 by Warner's design (0.7) at 7%."""
    for design, n, truth in [(FORCED, 500, 0.035), (WARNER, 2000, 0.07)]:
        data = {"y": ask(rng, has(rng, truth, n), design)}
        posterior, case = sample(rng, rb.Model("y ~ 1", design), data), f"n = {n:,}"
        yield covers("Posterior.prevalence", posterior.prevalence(), truth, case)
        yield covers("Posterior.unconstrained", posterior.unconstrained(), truth, case)
        yield noted("CONTRADICTED_DESIGN", posterior.notes, case, 0.01)


def _useless_covariates(rng, n, counts, surveys):
    for count in counts:
        everyone = people.dummies(count)
        for name, design, truth in surveys:
            data = people.drawn_from(rng, everyone, n).assign(
                y=ask(rng, has(rng, truth, n), design)
            )
            model, moments = (
                rb.Model(people.formula_of(everyone), design),
                rb.moments(data, "y", design),
            )
            posterior = sample(rng, model, data, draws=300)
            case = f"{count} dummies, {name} at {truth:.0%}"
            yield drifts("Posterior.prevalence", posterior, moments, case)
            if count >= 12:
                yield drifts(
                    "Fit.prevalence", model.fit(data, prior="weak"), moments, f"weak prior, {case}"
                )
            yield covers("Posterior.prevalence", posterior.prevalence(), truth)


_SURVEYS = [("crosswise", CROSSWISE, 0.3), ("Warner", WARNER, 0.3), ("forced", FORCED, 0.1)]


@study(40, "Posterior.prevalence Fit.prevalence")
def useless_covariates_of_200(rng):
    """200 people with 0 to 20 dummies that predict nothing."""
    yield from _useless_covariates(rng, 200, [0, 1, 4, 12, 20], _SURVEYS)


@study(24, "Posterior.prevalence Fit.prevalence")
def useless_covariates_of_2000(rng):
    """2,000 people with 0 to 20 dummies that predict nothing."""
    yield from _useless_covariates(rng, 2000, [0, 4, 20], _SURVEYS)


@study(
    150,
    """Posterior.prevalence Posterior.coefficients Posterior.effects Posterior.contrast
    Posterior.predict SEVERAL_MODES""",
)
def lone_slope(rng):
    """220 people by the crosswise design, with 12 dummies of which one has a log odds ratio of 2.5
    (strong) or 1.25 (about two standard errors)."""
    everyone = people.dummies(12)
    model = rb.Model(people.formula_of(everyone), CROSSWISE)
    for case, slope in [("strong", 2.5), ("moderate", 1.25)]:
        data, intercept = people.drawn_from(rng, everyone, 220), -1 - slope / 2
        data["y"] = ask(rng, has(rng, expit(intercept + slope * data["x0"])), CROSSWISE)
        posterior, chance = sample(rng, model, data), expit(intercept + slope * everyone["x0"])
        truth = [intercept, slope, *[0] * 11]
        effect = expit(intercept + slope) - expit(intercept)
        yield covers("Posterior.prevalence", posterior.prevalence(), chance.mean(), case)
        yield covers("Posterior.coefficients", posterior.coefficients, truth, case, **SLOPE)
        yield covers("Posterior.effects", posterior.effects("x0"), effect, case, **SLOPE)
        ratio = posterior.contrast({"x0": 1}, {"x0": 0}, kind="odds_ratio")
        yield covers("Posterior.contrast", ratio, np.exp(slope), case, **SLOPE)
        yield covers(
            "Posterior.predict", posterior.predict(everyone[:4]), chance[:4], case, **SLOPE
        )
        yield noted("SEVERAL_MODES", posterior.notes, case)
    named = sample(rng, model, data, priors={"trait: x0": dist.Normal(0, 2.5)})
    case = "moderate, with a wide prior by name"
    yield covers("Posterior.effects", named.effects("x0"), effect, case, **SLOPE)


@study(100, "Posterior.coefficients Posterior.prevalence")
def correlated_slopes(rng):
    """400 people by forced response, with six normal covariates that correlate at 0.5. Either one
    has a slope of 1.5 and the rest none, or all have 0.4."""
    x = pd.DataFrame((rng.normal(size=(400, 6)) + rng.normal(size=(400, 1))) / 2**0.5).add_prefix(
        "x"
    )
    model = rb.Model(people.formula_of(x), FORCED)
    for case, slopes in [("one", np.eye(6)[0] * 1.5), ("all", np.full(6, 0.4))]:
        posterior = sample(rng, model, x.assign(y=ask(rng, has(rng, expit(x @ slopes - 1)))))
        truth = people.over_normal(-1, np.sqrt((slopes @ slopes + slopes.sum() ** 2) / 2))
        yield covers("Posterior.prevalence", posterior.prevalence(), truth, case)
        yield covers("Posterior.coefficients", posterior.coefficients, [-1, *slopes], case, **SLOPE)


@study(120, "Posterior.coefficients Posterior.prevalence FAILED_SAMPLER", needs=people.NIGERIA)
def real_covariates_posterior(rng):
    """1,000 people with five real covariates and the square of age, by the Laplace method."""
    everyone = people.nigeria()
    data = people.drawn_from(rng, everyone, 1000)
    data["y"] = ask(rng, has(rng, fits.real_chance(data)))
    model = rb.Model("y ~ age + assets + female + married + education + I(age^2)", FORCED)
    posterior = sample(rng, model, data, method="laplace", draws=2000, chains=None)
    truth, chance = [-0.6, -0.02, 0.15, -0.6, 0, 0, 0], fits.real_chance(everyone)
    by_sex = chance.groupby(everyone["female"]).mean()
    yield covers("Posterior.coefficients", posterior.coefficients, truth, **SLOPE)
    yield covers("Posterior.prevalence", posterior.prevalence(by="female"), by_sex, "by sex")
    yield noted("FAILED_SAMPLER", posterior.notes, "")


@study(80, "Posterior.prevalence Posterior.group_sd Posterior.group_effects Posterior.coefficients")
def new_areas(rng):
    """50 areas whose logits have an sd of 0.7. Half have 40 respondents, and half have none."""
    effects, area = rng.normal(0, 0.7, 50), np.repeat(np.arange(25), 40)
    truth = expit(effects - 1)
    data = {"area": area, "y": ask(rng, has(rng, truth[area]))}
    posterior = sample(rng, rb.Model("y ~ 1 + (1 | area)", FORCED), data)
    census = {"area": np.arange(50)}
    table = posterior.prevalence(by="area", data=census)
    yield covers("Posterior.prevalence", table[:25], truth[:25], "sampled areas", pooled=True)
    yield covers("Posterior.prevalence", table[25:], truth[25:], "new areas", pooled=True)
    yield covers("Posterior.prevalence", posterior.prevalence(data=census), truth.mean(), "census")
    yield covers("Posterior.coefficients", posterior.coefficients[:1], -1)
    yield covers("Posterior.group_sd", posterior.group_sd(), 0.7)
    yield covers("Posterior.group_effects", posterior.group_effects(), effects[:25], pooled=True)


@study(
    120,
    """Posterior.prevalence Posterior.by_state Posterior.check UNSTABLE_MEAN MISFITTING_FAMILY
    FAILED_SAMPLER rb.compare UNRELIABLE_LOO""",
)
def outcome_posterior(rng):
    """Bourke's model for 500 people at 15%, and for 1,500 whose counts are overdispersed."""
    data = fits.bourke_survey(rng, 500, 0.15)
    posterior = sample(rng, fits.BOURKE, data)
    yield covers("Posterior.prevalence", posterior.prevalence(), 0.15)
    yield covers("Posterior.by_state", posterior.by_state(), [3, 2, 3, 2])
    for concern, level in [
        ("UNSTABLE_MEAN", None),
        ("FAILED_SAMPLER", None),
        ("MISFITTING_FAMILY", 0.01),
    ]:
        yield noted(concern, posterior.notes, "honest", level)
    misfit = sample(rng, fits.BOURKE, fits.bourke_survey(rng, 1500, 0.15, spread=0.7))
    yield noted("MISFITTING_FAMILY", misfit.notes, "overdispersed")
    for case, each in [("honest", posterior), ("overdispersed", misfit)]:
        tail = each.check(replicates=200).loc["sd of years | no", "p_value"]
        yield rejects(
            "Posterior.check", 2 * min(tail, 1 - tail), f"an sd, {case}", case == "honest"
        )
    unrelated = data | {"years": rng.poisson(3, 500)}
    both = {
        "effect": sample(rng, fits.BOURKE, unrelated),
        "none": sample(rng, NO_EFFECT, unrelated),
    }
    table, notes = warned(lambda: rb.compare(both))
    gap, se = table.loc["none", ["difference", "difference_se"]]
    yield fires("rb.compare", gap < -2 * se, "prefers a needless effect by two errors", 0.05)
    yield noted("UNRELIABLE_LOO", notes, "honest")


@study(
    150,
    """Posterior.prevalence Posterior.unknowns Posterior.compliance Posterior.associations
    MISFITTING_ANSWERS""",
)
def other_designs_posterior(rng):
    """Evasion by 15% of 1,200; two questions of 600; four states of 500, two of them rare; and a
    false-positive rate of 3,000 tests that only its prior identifies."""
    data = people.ask_in_two_versions(rng, has(rng, 0.3, 1200), 0.15)
    posterior = sample(rng, rb.Model("y ~ 1", fits.EVADED), data)
    yield covers("Posterior.unknowns", posterior.unknowns(), 0.15)
    yield covers("Posterior.compliance", posterior.compliance(), [0.595, 0.255, 0.15, 0.405])
    plain = sample(rng, rb.Model("y ~ 1", fits.TWO_VERSIONS), data)
    yield noted("MISFITTING_ANSWERS", plain.notes, "15% evade")

    pair = sample(rng, fits.PAIR, fits.two_traits(rng, 600))
    yield covers("Posterior.associations", pair.associations().droplevel([1, 2]), fits.PAIR_TRUTH)

    shares, matrix = np.array([0.75, 0.15, 0.06, 0.04]), 0.1 + 0.6 * np.eye(4)
    counts = pd.DataFrame({"y": range(4), "n": rng.multinomial(500, shares @ matrix)})
    model = rb.Model("y ~ 1", rb.designs.from_matrix(matrix, rows="state"))
    table = sample(rng, model, counts, counts="n").prevalence()
    yield covers("Posterior.prevalence", table, shares, "four states")

    positives = rng.binomial(3000, 0.03 * 0.84 + 0.97 * rng.beta(3, 399))
    test = rb.Model("y ~ 1", rb.designs.binary(p_yes_if_trait=0.84, p_yes_if_not=rb.unknown()))
    counts, priors = (
        {"y": [1, 0], "n": [positives, 3000 - positives]},
        {"p_yes_if_not": dist.Beta(3, 399)},
    )
    table = sample(rng, test, counts, counts="n", priors=priors).prevalence()
    yield covers("Posterior.prevalence", table, 0.03, "identified by a prior")


@study(25, "FAILED_SAMPLER SEVERAL_MODES UNSTABLE_MEAN UNRELIABLE_LOO rb.compare")
def troubled_posteriors(rng):
    """Surveys that deserve the sampler's notes, and a comparison with something to find."""
    towns = {"y": has(rng, 0.3, 120), "town": np.arange(120) % 30}
    wide = {"priors": {"trait: slopes": dist.Normal(0, 2.5)}, "method": "laplace", "chains": None}
    rough = sample(rng, rb.Model("y ~ C(town)", FORCED), towns, **wide)
    yield noted("FAILED_SAMPLER", rough.notes, "Laplace for 30 towns of four, under wide priors")

    high = has(rng, 0.3, 200)
    incomes = {"y": high == has(rng, 0.52, 200), "z": rng.normal(20 * high)}
    design = rb.designs.warner(p_statement=0.52)
    split = sample(rng, rb.Model("y ~ 1", design, outcome="z ~ y", family="normal"), incomes)
    yield noted("SEVERAL_MODES", split.notes, "two clear groups that the answers hardly label")

    nobody = {"y": ask(rng, np.zeros(300, bool)), "z": rng.lognormal(0, 1.5, 300)}
    model = rb.Model("y ~ 1", FORCED, outcome="z ~ y", family="lognormal", scale="~ y")
    yield noted("UNSTABLE_MEAN", sample(rng, model, nobody).notes, "the outcome of an empty state")

    data = fits.bourke_survey(rng, 1500, 0.3)
    both = {"effect": sample(rng, fits.BOURKE, data), "none": sample(rng, NO_EFFECT, data)}
    gap, se = rb.compare(both).loc["none", ["difference", "difference_se"]]
    yield fires("rb.compare", gap < -2 * se, "prefers a real effect by two errors")
    data["years"][0] = 300
    swayed = sample(rng, fits.BOURKE, data)
    yield noted("UNRELIABLE_LOO", warned(lambda: rb.compare([swayed] * 2))[1], "one far outlier")
