"""The wait on small surveys: eight nested regressions in a fresh process, and new formulas.

python benchmarks/small_surveys.py
"""

import os
import tempfile
import time

import numpy as np
from fits import coefficients, formula_of, in_r, process_seconds, survey
from harness import SHARED, compilations, has_r_package, report, run_r, seconds

NIGERIA = SHARED / "survey" / "data" / "nigeria.csv"
TERMS = ["1", "age", "asset.index", "married", "education", "female", "I(age^2)", "civic"]
FORMULAS = ["rr.q1 ~ " + " + ".join(TERMS[:k]) for k in range(1, 9)]
EIGHT = f"""
import pandas as pd, rrbayes as rb
data = pd.read_csv({str(NIGERIA)!r}).rename(columns=lambda name: name.removeprefix("cov."))
design = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
summaries = [str(rb.Model(formula, design).fit(data)) for formula in {FORMULAS}]
"""
EIGHT_IN_R = f"""
suppressMessages(library(GLMMRR)); d <- read.csv("{NIGERIA}"); names(d) <- sub("cov.", "", names(d))
d$m <- "Forced"; d$p1 <- 2/3; d$p2 <- 0.5
for (f in c({", ".join(map(repr, FORMULAS))}))
  summary(RRglm(as.formula(f), link="RRlink.logit", RRmodel=m, p1=p1, p2=p2, data=d))
"""


def eight_regressions(peer):
    runs = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["RRBAYES_CACHE_DIR"] = folder
            runs.append(
                [process_seconds(c) for c in ("import jax, pandas, formulaic", EIGHT, EIGHT)]
            )
    os.environ["RRBAYES_CACHE_DIR"] = ""
    floor, first, again = np.median(runs, axis=0)
    row = {"imports s": floor, "first s": first, "times": first / floor}
    row |= {"again s": again, "times again": again / floor}
    if peer:
        start = time.perf_counter()
        run_r(EIGHT_IN_R)
        row["R s"] = time.perf_counter() - start
    report("Eight nested regressions on nigeria, in a fresh process", [row])


def new_formulas(peer):
    coefficients(survey(1000, 2))
    rows, compiled = [], compilations()
    for size, slopes in [(500, 1), (1000, 4), (2500, 6), (2500, 15), (5000, 1), (5000, 15)]:
        data, before = survey(size, slopes), len(compiled)
        ours = seconds(lambda data=data: coefficients(data), 41)
        rows.append({"rows": size, "columns": slopes + 1, "compilations": len(compiled) - before})
        rows[-1]["rrbayes ms"] = 1e3 * ours
        if peer:
            fit = f"RRglm({formula_of(data)}, link='RRlink.logit', RRmodel=m, p1=p1, p2=p2, data=d)"
            theirs, answer = in_r(data, f"summary({fit})$coefficients[, 1]", 21, "GLMMRR")
            assert np.abs(coefficients(data)["estimate"] - answer).max() < 1e-3
            rows[-1] |= {"RRglm ms": 1e3 * theirs, "ratio": theirs / ours}
    report("A new formula on new rows, after one other fit", rows)


if __name__ == "__main__":
    has_peer = has_r_package("GLMMRR")
    if NIGERIA.exists():
        eight_regressions(has_peer)
    else:
        print(f"{NIGERIA} is absent, so the eight regressions are left out.")
    new_formulas(has_peer)
