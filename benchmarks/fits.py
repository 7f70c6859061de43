"""Regression fits, from a data frame to a table with standard errors, beside GLMMRR's RRglm.

python benchmarks/fits.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SHARED, compilations, has_r_package, peak_bytes, report, run_r, seconds

import rrbayes as rb

FORCED = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
FIRST_FIT = """
import numpy as np, pandas as pd, rrbayes as rb
rng = np.random.default_rng(0)
data = pd.DataFrame({"x": rng.normal(size=2000), "y": rng.random(2000) < 0.4})
design = rb.designs.forced_response(p_forced_yes=1 / 6, p_forced_no=1 / 6)
rb.Model("y ~ x", design).fit(data).coefficients
"""


def survey(rows, slopes=9, seed=0, design=FORCED):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({f"x{j}": rng.normal(size=rows) for j in range(slopes)})
    trait = rng.logistic(size=rows) < -1 + data @ np.linspace(-0.5, 0.5, slopes)
    return data.assign(y=design.randomize(trait, seed=seed + 1))


def formula_of(data):
    return "y ~ " + " + ".join(name for name in data if name != "y")


def coefficients(data, design=FORCED):
    return rb.Model(formula_of(data), design).fit(data).coefficients


def in_r(data, call, repeats, library):
    """Median seconds of `call` on the frame `d`, and the numbers that it returns."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.bin"
        data.to_numpy(float).T.tofile(path)
        found = run_r(f"""
            suppressMessages(library({library}))
            d <- data.frame(matrix(readBin("{path}", "double", {data.size}), {len(data)}))
            names(d) <- c({", ".join(f'"{name}"' for name in data)})
            d$m <- "Forced"; d$p1 <- 2/3; d$p2 <- 0.5
            job <- function() {{ {call} }}
            if ({repeats} > 1) job()
            times <- numeric({repeats})
            for (i in 1:{repeats}) {{
              start <- Sys.time(); answer <- job()
              times[i] <- as.numeric(Sys.time() - start, units = "secs")
            }}
            emit("seconds", median(times)); emit("answer", answer)
        """)
    return found["seconds"][0], np.array(found["answer"])


def side_by_side():
    surveys = {"100,000 x 10": (survey(100_000), 3), "1,000,000 x 10": (survey(1_000_000), 1)}
    if (path := SHARED / "survey" / "data" / "nigeria.csv").exists():
        nigeria = pd.read_csv(path).filter(regex="^(rr|cov)").rename(columns={"rr.q1": "y"})
        surveys = {"nigeria, 2,423 x 6": (nigeria.dropna(), 31), **surveys}
    peer, rows = has_r_package("GLMMRR"), []
    for name, (data, repeats) in surveys.items():
        ours = seconds(lambda data=data: coefficients(data), max(repeats, 5))
        rows.append({"data": name, "rrbayes s": ours})
        if peer:
            fit = f"RRglm({formula_of(data)}, link='RRlink.logit', RRmodel=m, p1=p1, p2=p2, data=d)"
            theirs, answer = in_r(data, f"summary({fit})$coefficients[, 1]", repeats, "GLMMRR")
            gap = np.abs(coefficients(data)["estimate"] - answer).max()
            assert gap < 3e-4, gap
            rows[-1] |= {"RRglm s": theirs, "ratio": theirs / ours, "largest gap": gap}
    report("Logistic regression, warm", rows)


def recompilations():
    coefficients(survey(5000))
    compiled = compilations()
    other = rb.designs.warner(p_statement=0.85)
    for rows, design in [(4200, FORCED), (6000, FORCED), (5000, other)]:
        coefficients(survey(rows, seed=rows, design=design), design)
    report("New data and new probabilities", [{"compilations": len(compiled)}])


def memory():
    """Run in a fresh process."""
    data = survey(1_000_000)
    coefficients(data)
    with peak_bytes() as peak:
        coefficients(data)
    extra, matrix = peak[0], 8 * 10 * len(data)
    report("Peak memory above a warm process", [{"MB": extra / 1e6, "matrices": extra / matrix}])


def process_seconds(code):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


def cold_start():
    runs = [
        [process_seconds(c) for c in ("import jax, pandas, formulaic", FIRST_FIT)] for _ in range(3)
    ]
    floor, ours = np.median(runs, axis=0)
    report("Fresh process", [{"imports s": floor, "first fit s": ours, "ratio": ours / floor}])


if __name__ == "__main__":
    if sys.argv[1:] == ["memory"]:
        memory()
    else:
        side_by_side()
        recompilations()
        subprocess.run([sys.executable, __file__, "memory"], check=True)
        cold_start()
