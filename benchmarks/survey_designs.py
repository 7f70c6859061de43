"""Replicate weights and degrees of freedom against R's survey package.

python benchmarks/survey_designs.py [--write]

--write stores R's figures for tests/data/test_replicates.py.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import has_r_package, report, run_r

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS))

import replicate_cases  # noqa: E402

import rrbayes as rb  # noqa: E402

COLUMNS = 'repweights = "^r[0-9]"'
# R is told each method and its constants, which rrbayes reads from the weights.
IN_R = {
    "JK1": 'type = "JK1", scale = 21 / 22',
    "JKn": 'type = "JKn", scale = 1, rscales = 1 - 1 / rep(n <- c(2, 3, 5, 4, 2, 6), n)',
    "JKn in pairs": 'type = "JKn", scale = 1, rscales = rep(0.5, 14)',
    "JK2": 'type = "other", scale = 1, rscales = rep(1, 7)',
    "BRR": 'type = "BRR"',
    "Fay 0.5": 'type = "Fay", rho = 0.5',
    "Fay 0.3": 'type = "Fay", rho = 0.3',
    "bootstrap": 'type = "other", scale = 1 / 60, rscales = rep(1, 60)',
}


def in_r(data, design):
    with TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "data.csv", index=False)
        return run_r(f"""
            library(survey); d <- read.csv("{path.as_posix()}"); d$z <- (d$y - 0.1) / 0.8
            whole <- {design}
            parts <- list(all = whole, north = subset(whole, stratum < 3))
            for (name in names(parts)) {{
                own <- parts[[name]]; mean <- svymean(~z, own)
                emit(name, c(coef(mean), SE(mean), SE(svytotal(~z, own)), degf(own)))
            }}""")


def main():
    cases, rows, stored = replicate_cases.cases(), [], {}
    for name in ["clusters", *cases]:
        data, kind = cases.get(name, cases["JKn"])
        design = "svydesign(~psu, strata = ~stratum, weights = ~w, data = d)"
        if name in IN_R:
            design = f"svrepdesign(data = d, weights = ~w, {COLUMNS}, mse = TRUE, {IN_R[name]})"
        stored[name] = in_r(data, design)
        for part, theirs in stored[name].items():
            domain = None if part == "all" else part
            survey = rb.Survey(weights="w", strata="stratum", clusters="psu", domain=domain)
            if name in IN_R:
                survey = replicate_cases.survey(data, kind, domain=domain)
            ours = replicate_cases.ours(data, survey)
            gap = np.abs(np.divide(ours[:3], theirs[:3]) - 1).max()
            rows.append({"design": name, "rows": part, "df": ours[3], "df in R": theirs[3]})
            rows[-1]["largest relative gap"] = gap
    report("The prevalence, its standard error and the total's, against R's survey", rows)
    if "--write" in sys.argv:
        lines = (f" {json.dumps(name)}: {json.dumps(own)}" for name, own in stored.items())
        (TESTS / "data" / "replicates_in_r.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__" and has_r_package("survey"):
    main()
