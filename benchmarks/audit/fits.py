"""Moments and maximum likelihood on independent respondents."""

import numpy as np
import pandas as pd
from scipy.special import expit

import rrbayes as rb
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
from audit.populations import CROSSWISE, FORCED, ask, has

PLAIN = rb.Model("y ~ 1", FORCED)
TWO_VERSIONS = rb.designs.crosswise(p_unrelated_yes="p")
EVADED = rb.designs.noncompliance(TWO_VERSIONS, answer="different")


@study(
    1000,
    """Moments.prevalence Fit.prevalence Fit.unconstrained Fit.lr_test CONTRADICTED_DESIGN BOUNDARY
    OUT_OF_RANGE""",
)
def rare_trait(rng):
    """300 people by forced response, at a prevalence of 3.5% and of 0."""
    data = {"y": ask(rng, has(rng, 0.035, 300))}
    moments, fit = rb.moments(data, "y", FORCED), PLAIN.fit(data)
    yield covers("Moments.prevalence", moments.prevalence(), 0.035)
    yield covers("Fit.prevalence", fit.prevalence(), 0.035)
    yield covers("Fit.prevalence", PLAIN.fit(data, prior="weak").prevalence(), 0.035, "weak prior")
    yield covers("Fit.unconstrained", fit.unconstrained(), 0.035)
    yield rejects("Fit.lr_test", fit.lr_test(prevalence=0.035)["p_value"], "of the true prevalence")
    yield noted("BOUNDARY", fit.notes, "at 3.5%")
    yield noted("OUT_OF_RANGE", moments.notes, "at 3.5%")
    nobody = PLAIN.fit({"y": ask(rng, np.zeros(300, bool))})
    yield rejects("Fit.lr_test", nobody.lr_test(prevalence=0)["p_value"], "of a true 0")
    yield noted("CONTRADICTED_DESIGN", nobody.notes, "at 0", 0.01)
    refusing = {"y": data["y"] * has(rng, 0.5, 300)}
    yield noted("CONTRADICTED_DESIGN", PLAIN.fit(refusing).notes, 'half always say "no"')


def real_chance(frame):
    terms = -0.02 * frame["age"] + 0.15 * frame["assets"] - 0.6 * frame["female"]
    return expit(-0.6 + terms)


@study(
    300,
    """Fit.coefficients Fit.prevalence Fit.predict Fit.effects Fit.contrast Fit.wald_tests
    Fit.lr_tests Fit.goodness_of_fit WEAK_FIT""",
    needs=people.NIGERIA,
)
def real_covariates(rng):
    """1,000 people with five covariates from a real survey in Nigeria, two of them useless."""
    everyone = people.nigeria()
    data = people.drawn_from(rng, everyone, 1000)
    data["y"] = ask(rng, has(rng, real_chance(data)))
    fit = rb.Model("y ~ age + assets + female + married + education", FORCED).fit(data)
    chance, some = real_chance(everyone), everyone.iloc[[0, 500, 1000, 1500, 2000]]
    yield covers("Fit.coefficients", fit.coefficients, [-0.6, -0.02, 0.15, -0.6, 0, 0])
    yield covers("Fit.prevalence", fit.prevalence(), chance.mean())
    by_sex = chance.groupby(everyone["female"]).mean()
    yield covers("Fit.prevalence", fit.prevalence(by="female"), by_sex, "by sex")
    yield covers("Fit.prevalence", fit.prevalence(data=everyone), chance.mean(), "of a census")
    yield covers("Fit.predict", fit.predict(some), real_chance(some))
    answer = 1 / 6 + 2 / 3 * real_chance(some)
    yield covers("Fit.predict", fit.predict(some, scale="answer"), answer, "of the answer")
    women, men = (real_chance(everyone.assign(female=sex)) for sex in (1, 0))
    for kind, truth in people.contrasts(women, men).items():
        yield covers("Fit.effects", fit.effects("female", kind=kind), truth, kind)
    yield covers("Fit.effects", fit.effects("age"), -0.02 * (chance * (1 - chance)).mean(), "slope")
    young, old = (real_chance(everyone.assign(age=age)).mean() for age in (20, 60))
    yield covers("Fit.contrast", fit.contrast({"age": 20}, {"age": 60}), young - old)
    for name, tests in [("wald_tests", fit.wald_tests()), ("lr_tests", fit.lr_tests())]:
        yield rejects(f"Fit.{name}", tests["p_value"]["trait", "married"], "useless term")
        yield rejects(f"Fit.{name}", tests["p_value"]["trait", "female"], "real term", False)
    for name, p_value in fit.goodness_of_fit()["p_value"].items():
        yield rejects("Fit.goodness_of_fit", p_value, name)
    yield noted("WEAK_FIT", fit.notes, "")
    curved = data.assign(y=ask(rng, has(rng, expit(-2 + ((data["assets"] - 3.5) / 1.5) ** 2))))
    tests = rb.Model("y ~ assets", FORCED).fit(curved).goodness_of_fit()
    for name, p_value in tests["p_value"].items():
        yield rejects("Fit.goodness_of_fit", p_value, f"{name}, a line for a curve", False)


@study(300, "Fit.coefficients Fit.prevalence Fit.effects Fit.predict WEAK_FIT")
def many_dummies(rng):
    """220 people by the crosswise design, and 12 dummies, one with a log odds ratio of 2."""
    everyone = people.dummies(12)
    data, slopes = people.drawn_from(rng, everyone, 220), np.eye(12)[0] * 2
    chance = expit(-2 + everyone @ slopes)
    data["y"] = ask(rng, has(rng, expit(-2 + data @ slopes)), CROSSWISE)
    model = rb.Model(people.formula_of(everyone), CROSSWISE)
    fit, least = model.fit(data, prior="weak"), LEAST_FOR_A_SHRUNKEN_SLOPE
    yield covers("Fit.prevalence", fit.prevalence(), chance.mean(), "weak prior")
    yield covers("Fit.coefficients", fit.coefficients, [-2, *slopes], "weak prior", least=least)
    effect = expit(0) - expit(-2)
    yield covers("Fit.effects", fit.effects("x0"), effect, "weak prior", least=least)
    yield covers("Fit.predict", fit.predict(everyone[:4]), chance[:4], "weak prior", least=least)
    yield drifts("Fit.prevalence", fit, rb.moments(data, "y", CROSSWISE), "weak prior")
    fit = model.fit(data)
    yield covers("Fit.prevalence", fit.prevalence(), chance.mean())
    yield covers("Fit.coefficients", fit.coefficients, [-2, *slopes])
    few = rb.Model("y ~ x0", CROSSWISE).fit(data[:80])
    yield noted("WEAK_FIT", few.notes, "80 of them on one dummy")


@study(200, "Fit.prevalence Fit.effects CONTRADICTED_DESIGN MISFITTING_ANSWERS Fit.goodness_of_fit")
def many_small_groups(rng):
    """30 regions of 100 people, with prevalences from 0 to 6%, so that many end on the boundary."""
    truth, region = np.linspace(0, 0.06, 30), np.repeat(np.arange(30), 100)
    data = pd.DataFrame({"region": pd.Categorical(region), "y": ask(rng, has(rng, truth[region]))})
    model = rb.Model("y ~ region", FORCED)
    fit = model.fit(data)
    yield covers("Fit.prevalence", fit.prevalence(by="region"), truth, "by region", pooled=True)
    yield covers("Fit.effects", fit.effects(), truth[1:] - truth[0], pooled=True)
    yield noted("CONTRADICTED_DESIGN", fit.notes, "honest", 0.015)
    nobody = data.assign(y=ask(rng, np.zeros(3000, bool)))
    yield noted("CONTRADICTED_DESIGN", warned(lambda: model.fit(nobody))[1], "all at 0", 0.015)
    silent = data.assign(y=data["y"] * (region != 29))
    case = 'one region always says "no"'
    yield noted("CONTRADICTED_DESIGN", warned(lambda: model.fit(silent))[1], case)
    versions = data.assign(**people.ask_in_two_versions(rng, has(rng, truth[region])))
    notes = rb.Model("y ~ region", TWO_VERSIONS).fit(versions).notes
    yield noted("MISFITTING_ANSWERS", notes, "two versions", 0.05)
    versions = data.assign(**people.ask_in_two_versions(rng, has(rng, truth[region]), 0.06))
    notes = rb.Model("y ~ region", TWO_VERSIONS).fit(versions).notes
    yield noted("MISFITTING_ANSWERS", notes, "two versions, 6% evade")
    sparse = pd.DataFrame({"a": region[::2], "b": np.arange(1500) % 4})
    sparse["y"] = ask(rng, has(rng, 0.25, 1500))
    for name, p_value in (
        rb.Model("y ~ a + b", FORCED).fit(sparse).goodness_of_fit()["p_value"].items()
    ):
        yield rejects("Fit.goodness_of_fit", p_value, f"{name}, 120 cells of 12")


def bourke_survey(rng, n, prevalence, spread=0.0):
    trait = has(rng, prevalence, n)
    rate = np.where(trait, 2, 3) * (rng.gamma(1 / spread, spread, n) if spread else 1)
    return {"y": ask(rng, trait), "years": rng.poisson(rate)}


BOURKE = rb.Model("y ~ 1", FORCED, outcome="years ~ y", family="poisson")


@study(400, "Moments.by_state Fit.by_state Fit.prevalence MISFITTING_FAMILY EMPTY_STATE")
def outcome_by_state(rng):
    """Bourke's model: a Poisson outcome with means 3 and 2, for 500 people at 15% and at 3%."""
    for prevalence in (0.15, 0.03):
        data, case = bourke_survey(rng, 500, prevalence), f"at {prevalence:.0%}"
        fit = BOURKE.fit(data)
        moments = rb.moments(data, "y", FORCED, "years")
        yield covers("Moments.by_state", moments.by_state(), [3, 2, 3, 2], case)
        yield covers("Fit.by_state", fit.by_state(), [3, 2, 3, 2], case)
        yield covers("Fit.prevalence", fit.prevalence(), prevalence, case)
        notes = fit.notes
        yield noted("MISFITTING_FAMILY", notes, case, 0.01)
        yield noted("EMPTY_STATE", notes, case)
    overdispersed = BOURKE.fit(bourke_survey(rng, 1500, 0.15, spread=0.7))
    yield noted("MISFITTING_FAMILY", overdispersed.notes, "1,500 overdispersed counts")


@study(300, "Moments.by_state Fit.by_state")
def skewed_outcome(rng):
    """A lognormal outcome (log sd 0.6) and one of three categories, for 800 people at 30%."""
    trait = has(rng, 0.3, 800)
    shares = np.array([[0.6, 0.35, 0.05], [0.3, 0.5, 0.2]])
    kind = (rng.random(800)[:, None] > shares[trait * 1].cumsum(1)).sum(1)
    data = {
        "y": ask(rng, trait),
        "z": rng.lognormal(0.4 * trait, 0.6),
        "kind": pd.Categorical(kind),
    }
    means = np.exp(np.array([0, 0.4]) + 0.18)
    moments = [*means, *(means**2 * np.expm1(0.36))]
    for name, family, truth in [
        ("z", "lognormal", moments),
        ("kind", "categorical", shares.ravel()),
    ]:
        fit = rb.Model("y ~ 1", FORCED, outcome=f"{name} ~ y", family=family).fit(data)
        yield covers("Fit.by_state", fit.by_state(), truth, family)
        yield covers(
            "Moments.by_state", rb.moments(data, "y", FORCED, name).by_state(), truth, family
        )


@study(150, "Bootstrap.prevalence Bootstrap.by_state Bootstrap.coefficients Fit.profile")
def refits(rng):
    """Bourke's model for 600 people at 30%, and a weak prior's fit of one slope for 300."""
    fit = BOURKE.fit(bourke_survey(rng, 600, 0.3))
    coefficients = np.log([0.3 / 0.7, 3, 2 / 3])
    yield covers("Fit.profile", fit.profile(), coefficients)
    resampled = fit.bootstrap(400, seed=int(rng.integers(2**31)))
    yield covers("Bootstrap.prevalence", resampled.prevalence(), 0.3)
    yield covers("Bootstrap.by_state", resampled.by_state(), [3, 2, 3, 2])
    yield covers("Bootstrap.coefficients", resampled.coefficients, coefficients)
    x = rng.normal(size=300)
    data = {"x": x, "y": ask(rng, has(rng, expit(x - 1)))}
    weak = rb.Model("y ~ x", FORCED).fit(data, prior="weak").bootstrap(200, seed=1)
    least = LEAST_FOR_A_SHRUNKEN_SLOPE
    yield covers("Bootstrap.coefficients", weak.coefficients, [-1, 1], "weak prior", least=least)


PAIR_SHARES = np.array([0.55, 0.1, 0.15, 0.2])
PAIR_TRUTH = [(0.55 * 0.2 - 0.1 * 0.15) / np.sqrt(0.35 * 0.65 * 0.3 * 0.7), 0.55 * 0.2 / 0.015]
PAIR = rb.Model(["a ~ 1", "b ~ 1"], [FORCED, FORCED])


def two_traits(rng, n):
    a, b = np.divmod(rng.choice(4, n, p=PAIR_SHARES), 2)
    return {"a": ask(rng, a == 1), "b": ask(rng, b == 1)}


@study(400, "Fit.associations Fit.prevalence rb.correlation OUT_OF_RANGE")
def two_questions(rng):
    """Two related traits of 600 people, each by forced response."""
    data = two_traits(rng, 600)
    fit = PAIR.fit(data)
    yield covers("Fit.associations", fit.associations().droplevel([1, 2]), PAIR_TRUTH)
    yield covers("Fit.prevalence", fit.prevalence(of="states"), PAIR_SHARES, "of states")
    yield covers("Fit.prevalence", fit.prevalence(), [0.35, 0.3], "of items")
    table, notes = warned(lambda: rb.correlation(data, {"a": FORCED, "b": FORCED}))
    yield covers("rb.correlation", table, PAIR_TRUTH[0])
    yield noted("OUT_OF_RANGE", notes, "a correlation")


@study(
    400,
    """Fit.prevalence Fit.unknowns Fit.compliance Model.sensitivity Fit.lr_test
    MISFITTING_ANSWERS""",
)
def evasion(rng):
    """1,200 people in two versions of the crosswise design, of whom none or 15% evade."""
    x = rng.normal(size=1200)
    trait, truth = has(rng, expit(x - 1)), people.over_normal(-1, 1)
    for evading in (0, 0.15):
        data = people.ask_in_two_versions(rng, trait, evading) | {"x": x, "z": rng.normal(trait)}
        case, level = f"{evading:.0%} evade", None if evading else 0.05
        plain, fit = (rb.Model("y ~ 1", design).fit(data) for design in (TWO_VERSIONS, EVADED))
        shares = [*((1 - evading) * np.array([1 - truth, truth])), evading]
        shares.append(shares[1] + evading)
        yield covers("Fit.prevalence", fit.prevalence(), truth, case)
        yield covers("Fit.unknowns", fit.unknowns(), evading, case)
        yield covers("Fit.compliance", fit.compliance(), shares, case)
        yield rejects("Fit.lr_test", fit.lr_test(plain)["p_value"], case, not evading)
        yield noted("MISFITTING_ANSWERS", plain.notes, case, level)
        richer = rb.Model("y ~ x", TWO_VERSIONS, outcome="z ~ y", family="normal").fit(data)
        yield noted("MISFITTING_ANSWERS", richer.notes, f"{case}, with x and an outcome", level)
    arms = rb.designs.arms("arm", {0: rb.designs.direct(), 1: FORCED})
    arm = np.arange(1200) % 2
    data = {"arm": arm, "y": np.where(arm, ask(rng, trait) * has(rng, 0.85, 1200), trait)}
    table = rb.Model("y ~ 1", arms).sensitivity(data, answer=0, shares=[0.15])
    yield covers("Model.sensitivity", table.round(12), np.round([truth, *shares], 12), "with arms")


@study(2, "Study.summary")
def batched_studies(rng):
    """`rb.simulate` on Bourke's model for 250 people at 10%, and on 220 people with 12 dummies."""
    everyone = people.dummies(12)
    slopes = {f"trait: {name}": 2.0 * (name == "x0") for name in everyone}
    bourke = {"prevalence": 0.1, "mean[0]": 3, "mean[1]": 2}
    regression = rb.Model(people.formula_of(everyone), CROSSWISE)
    options = {"seed": int(rng.integers(2**31)), "progress": False}
    studies = [
        rb.simulate(BOURKE, bourke, 250, 2000, ["moments", "ml", "bayes"], **options),
        rb.simulate(
            regression,
            {"prevalence": 0.3, **slopes},
            220,
            100,
            "bayes",
            covariates=everyone,
            quantities=["prevalence", "trait: x0"],
            **options,
        ),
    ]
    for name, each in zip(["Bourke", "dummies"], studies, strict=True):
        for (estimator, _), rows in each.replicates().groupby(["estimator", "replicate"]):
            table, case = rows.set_index("quantity"), f"{name}, {estimator}"
            least = LEAST_FOR_A_SHRUNKEN_SLOPE if name == "dummies" else 0.92
            yield covers("Study.summary", table, table["truth"], case, least=least)
            yield fires("Study.summary", table["estimate"].isna().all(), f"{case} fails")
