"""Speed of posteriors: against hand-written NumPyro and R's rrreg.bayes, and inside a study.

python benchmarks/posterior.py [ess] [study]
"""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from harness import SHARED, has_r_package, report, run_r

import rrbayes as rb

NIGERIA = SHARED / "survey" / "data" / "nigeria.csv"
TERMS = ["assets", "married", "decades", "decades_squared", "education", "female"]
COIN = rb.designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5)


def nigeria():
    raw = pd.read_csv(NIGERIA)
    columns = [
        "cov.asset.index",
        "cov.married",
        "cov.age",
        "cov.age",
        "cov.education",
        "cov.female",
    ]
    frame = raw[["rr.q1", *columns]].dropna().set_axis(["answer", *TERMS], axis=1)
    return frame.assign(decades=frame["decades"] / 10, decades_squared=frame["decades"] ** 2 / 100)


def ours(frame, priors=None):
    design = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
    model = rb.Model(f"answer ~ {' + '.join(TERMS)}", design)
    posterior = model.sample(frame, priors=priors, seed=1)
    return posterior.theta.reshape(4, -1, 7) @ posterior.prepared.to_coefficients.T


def by_hand(frame):
    import jax
    import numpyro
    import numpyro.distributions as dist

    def model(x, y):
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([x.shape[1]]))
        numpyro.sample("y", dist.Bernoulli(1 / 6 + 2 / 3 * jax.nn.sigmoid(x @ beta)), obs=y)

    x = np.column_stack([np.ones(len(frame)), frame[TERMS]])
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False
    )
    mcmc.run(jax.random.key(1), x, frame["answer"].to_numpy())
    return np.array(mcmc.get_samples(group_by_chain=True)["beta"], float)


def cold(name):
    """Run in a fresh process. Imports are not timed; preparing and compiling are."""
    import rrbayes.bayes.result  # noqa: F401

    frame, start = nigeria(), time.perf_counter()
    draws = globals()[name](frame)
    print(json.dumps([time.perf_counter() - start, draws.tolist()]))


def in_r():
    """With the proposal that its manual suggests, started at the maximum. Only MCMC is timed."""
    found = run_r(f"""
        library(rr); set.seed(1)
        d <- na.omit(read.csv("{NIGERIA}")[, c("rr.q1", "cov.asset.index", "cov.married",
                                               "cov.age", "cov.education", "cov.female")])
        f <- rr.q1 ~ cov.asset.index + cov.married + I(cov.age / 10) + I((cov.age / 10)^2) +
             cov.education + cov.female
        ml <- rrreg(f, data = d, p = 2/3, p1 = 1/6, p0 = 1/6, design = "forced-known",
                    start = rep(0, 7))
        took <- system.time(b <- rrreg.bayes(f, data = d, p = 2/3, p1 = 1/6, p0 = 1/6,
            design = "forced-known", beta.tune = .0001, beta.start = coef(ml)))
        emit("seconds", took[["elapsed"]]); emit("draws", t(as.matrix(b$beta)))
    """)
    return found["seconds"][0], np.reshape(found["draws"], (1, -1, 7))


def ess():
    import numpyro.distributions as dist

    from rrbayes.samplers.diagnostics import mixing

    if not NIGERIA.exists():
        print(f"{NIGERIA} is absent, so effective draws a second are left out.")
        return
    runs = {}
    for label, name in [("rrbayes", "ours"), ("NumPyro by hand", "by_hand")]:
        code = [sys.executable, __file__, "--cold", name]
        took, draws = json.loads(subprocess.run(code, capture_output=True, check=True).stdout)
        runs[label] = took, np.array(draws)
    if has_r_package("rr"):
        runs["rrreg.bayes"] = in_r()
    # The peers' priors are wider than our defaults, so they are checked against ours with theirs.
    names = ["Intercept", *TERMS]
    best, rows = ours(nigeria(), {f"trait: {name}": dist.Normal(0, 2.5) for name in names}), []
    for label, (took, draws) in runs.items():
        least = mixing(draws)[1].min()
        gap = (np.abs(draws.mean((0, 1)) - best.mean((0, 1))) / best.std((0, 1))).max()
        # The priors differ a little, and a slow chain has a large Monte Carlo error.
        agrees = label == "rrbayes" or gap < 0.25 + 4 / np.sqrt(least)
        assert agrees, f"{label} reaches another posterior"
        rows.append({"sampler": label, "seconds": took, "worst ESS": least, "gap in sds": gap})
    table = pd.DataFrame(rows).assign(per_second=lambda t: t["worst ESS"] / t["seconds"])
    table["times faster"] = table["per_second"][0] / table["per_second"]
    report("Effective draws a second on nigeria, compilation included", table)


def study(replicates=4000):
    model = rb.Model("answer ~ 1", COIN, outcome="years ~ answer", family="poisson")
    truth, sizes = {"prevalence": 0.1, "mean[0]": 3, "mean[1]": 2}, [500, 1000, 1500, 2000, 3000]
    rows = []
    for estimators, count in [(["ml"], 10 * replicates), (["moments", "ml", "bayes"], replicates)]:
        for _ in ("cold", "warm"):
            start = time.perf_counter()
            found = rb.simulate(model, truth, sizes, count, estimators, progress=False)
        each = 1e3 * (time.perf_counter() - start) / (count * len(sizes))
        failed = found.summary()["failed"].max()
        rows.append({"estimators": "+".join(estimators), "ms a replicate": each, "failed": failed})
        rows[-1]["times ML"] = each / rows[0]["ms a replicate"]
    report("Bourke's Table 1, warm", rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--cold"]:
        cold(sys.argv[2])
    else:
        for part in sys.argv[1:] or ["ess", "study"]:
            {"ess": ess, "study": study}[part]()
