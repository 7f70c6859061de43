"""Unknown rates, random intercepts and survey variance, warm, beside their peers.

python benchmarks/extensions.py
"""

import numpy as np
import pandas as pd
from fits import FORCED, coefficients, formula_of, in_r, survey
from harness import SHARED, has_r_package, report, seconds

import rrbayes as rb


def unknown_rate():
    rng, data = np.random.default_rng(1), survey(100_000, design=rb.designs.direct())
    formula, group = formula_of(data), rng.integers(1, 3, len(data))
    data = data.assign(group=group, p=np.where(group == 1, 0.8, 0.3))
    known = rb.designs.unrelated_question(p_sensitive="p", p_unrelated_yes=0.6)
    data["y"] = known.randomize(data["y"], data, seed=2)
    design = rb.designs.unrelated_question(p_sensitive="p", p_unrelated_yes=rb.unknown())
    ours, plain = (
        seconds(lambda d=d: rb.Model(formula, d).fit(data).coefficients) for d in (design, known)
    )
    row = {"rrbayes s": ours, "rate known s": plain, "cost": ours / plain}
    if has_r_package("RRreg"):
        call = f"RRlog({formula}, d, model='UQTunknown', p=c(.8, .3), group=d$group, LR.test=FALSE)"
        theirs, answer = in_r(data, f"{call}$coefficients[1:10]", 1, "RRreg")
        gap = np.abs(
            rb.Model(formula, design).fit(data).coefficients["estimate"][:10] - answer
        ).max()
        assert gap < 3e-3, gap
        row |= {"RRlog s": theirs, "ratio": theirs / ours, "largest gap": gap}
    report("One unknown rate, 100,000 x 10", [row])


def survey_variance():
    rng, data = np.random.default_rng(1), survey(100_000)
    sampled = data.assign(
        w=rng.uniform(1, 5, len(data)),
        h=np.arange(len(data)) % 50,
        psu=rng.integers(0, 40, len(data)),
    )
    design, model = (
        rb.Survey(weights="w", strata="h", clusters="psu"),
        rb.Model(formula_of(data), FORCED),
    )
    plain = seconds(lambda: coefficients(data), 15)
    ours = seconds(lambda: model.fit(sampled, survey=design).coefficients, 15)
    report(
        "Survey variance, 100,000 x 10",
        [{"plain s": plain, "survey s": ours, "cost": ours / plain}],
    )


def random_intercept():
    if not (path := SHARED / "survey" / "data" / "mturk.csv").exists():
        print("The mturk data are absent, so the random intercept is left out.")
        return
    raw = pd.read_csv(path).dropna(subset="RR_response")
    data = pd.DataFrame(
        {"y": raw["RR_response"], "id": raw["id"], "q": pd.Categorical(raw["Question"]).codes}
    )
    data = data.assign(a=raw["p_yes_if_0"], b=raw["p_yes_if_1"])
    model = rb.Model("y ~ C(q) + (1 | id)", rb.designs.binary(p_yes_if_trait="b", p_yes_if_not="a"))
    row = {"rrbayes s": seconds(lambda: model.fit(data).coefficients, 3)}
    if has_r_package("GLMMRR"):
        kinds = pd.Categorical(raw["RRmodel"])
        data = data.assign(kind=kinds.codes + 1, r1=raw["RRp1"], r2=raw["RRp2"])
        call = f"""
            d$model <- c({", ".join(map(repr, kinds.categories))})[d$kind]; d$q <- factor(d$q)
            f <- RRglmer(y ~ q + (1 | id), link="RRlink.logit", RRmodel=model, p1=r1, p2=r2,
                         data=d, nAGQ=15)
            c(fixef(f), log(getME(f, "theta")))"""
        theirs, answer = in_r(data, call, 1, "GLMMRR")
        gap = np.abs(model.fit(data).coefficients["estimate"] - answer).max()
        assert gap < 1e-3, gap
        row |= {"RRglmer s": theirs, "ratio": theirs / row["rrbayes s"], "largest gap": gap}
    report("Random intercept, mturk", [row])


if __name__ == "__main__":
    survey_variance()
    unknown_rate()
    random_intercept()
