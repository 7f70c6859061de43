"""Fits a second in `rb.simulate`, warm, against a NumPy EM loop and a loop of GLMMRR's RRglm."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import has_r_package, report, run_r, seconds

import rrbayes as rb
from rrbayes.papers import bourke

N = 1000


def textbook_em(answer, x):
    """Bourke's eq. 3.2 and 3.3 from the moment estimates, with no standard errors."""
    if_trait, if_not = np.where(answer, 0.85, 0.15), np.where(answer, 0.15, 0.85)
    point = np.array([max((answer.mean() - 0.15) / 0.7, 0.02), x[~answer].mean(), x[answer].mean()])
    while True:
        share, m0, m1 = point
        odds = share * if_trait / ((1 - share) * if_not) * np.exp(x * np.log(m1 / m0) + m0 - m1)
        z = odds / (1 + odds)
        last, point = point, np.array([z.mean(), (1 - z) @ x / (1 - z).sum(), z @ x / z.sum()])
        if np.abs(point - last).max() < 1e-8:
            return point


def numpy_study(replicates):
    rng = np.random.default_rng(0)
    for _ in range(replicates):
        trait = rng.random(N) < 0.1
        answer = np.where(rng.random(N) < 0.7, trait, rng.random(N) < 0.5)
        textbook_em(answer, rng.poisson(3 - trait).astype(float))


def timed(job, replicates):
    """The study, its first call's seconds, and its seconds a replicate once warm."""
    start = time.perf_counter()
    study = job(replicates)
    cold = time.perf_counter() - start
    return study, cold, seconds(lambda: job(replicates).summary(), 3) / replicates


def estimates(study, count):
    table = study.replicates().query(f"replicate < {count}")
    return table.pivot(index="replicate", columns="quantity", values="estimate")


def row(name, cold, ours, peer, theirs):
    rates = {"fits/s": round(1 / ours), "peer": peer, "peer fits/s": 1 / theirs}
    return {"study": name, "first call, s": cold, **rates, "ratio": theirs / ours}


def bourke_rows():
    theirs = seconds(lambda: numpy_study(200), 3) / 200
    for estimator in ("ml", "ml_wald"):

        def job(replicates, estimator=estimator):
            return rb.simulate(bourke.MODEL, bourke.TRUTH, N, replicates, estimator, progress=False)

        study, cold, ours = timed(job, 50_000)
        for number, found in estimates(study, 20).iterrows():
            data = study.data(number)
            peer = textbook_em(data["answer"].to_numpy(bool), data["x"].to_numpy())
            np.testing.assert_allclose(found[["prevalence", "mean[0]", "mean[1]"]], peer, 1e-5)
        yield row(f"Bourke, {estimator}", cold, ours, "NumPy EM", theirs)
    growth = seconds(lambda: job(200_000), 1) / seconds(lambda: job(20_000))
    print(f"Ten times the replicates take {growth:.1f} times as long.")


def regression_row():
    model = rb.Model("y ~ a + b", rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6))
    truth = {"trait: Intercept": -1, "trait: a": 0.5, "trait: b": -0.5}
    people = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 2)), columns=["a", "b"])
    study, cold, ours = timed(
        lambda r: rb.simulate(model, truth, N, r, covariates=people, progress=False), 5000
    )
    if not has_r_package("GLMMRR"):
        return row("regression", cold, ours, "", np.nan)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "surveys.csv"
        pd.concat(study.data(k).assign(k=k) for k in range(50)).to_csv(path)
        peer = run_r(f"""
            library(GLMMRR); all <- transform(read.csv("{path}"), m = "Forced", p1 = 2/3, p2 = .5)
            surveys <- split(all, all$k)
            fit <- function(d) coef(RRglm(y ~ a + b, link = "RRlink.logit", RRmodel = m,
                                          p1 = p1, p2 = p2, data = d))
            emit("estimates", sapply(surveys, fit))
            emit("seconds", replicate(3, system.time(lapply(surveys, fit))[[3]] / 50))
        """)
    found = estimates(study, 50)[list(truth)]
    np.testing.assert_allclose(found, np.reshape(peer["estimates"], (50, 3)), atol=1e-3)
    return row("regression", cold, ours, "RRglm", np.median(peer["seconds"]))


if __name__ == "__main__":
    title = f"Drawing, fitting and summarising at n = {N:,}. RRglm only fits."
    report(title, [*bourke_rows(), regression_row()])
