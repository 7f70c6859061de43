"""Posteriors against numerical integration, their calibration, and the batched estimator.

python benchmarks/posterior_accuracy.py [integration] [calibration] [batched]
"""

import sys
from pathlib import Path

import numpy as np
from harness import report

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from bayes import calibration, integration
from bayes.models import BOURKE, BOURKE_TRUTH, PREVALENCE, natural

import rrbayes as rb

COLUMNS = ["estimate", "se", "lower", "upper"]


def against_integration():
    survey, rows = integration.bourke_survey(np.random.default_rng(0), 1000), []
    for method in ("nuts", "laplace", "variational"):
        found = {}
        for yes in (80, 31):
            counts, exact = (
                integration.counts(yes, 189),
                integration.prevalence(yes, 189, 5 / 6, 1 / 6),
            )
            posterior = PREVALENCE.sample(counts, counts="n", method=method, seed=0)
            found[f"{yes} yes of 189"] = integration.gaps(posterior.prevalence(), exact)
        posterior = BOURKE.sample(survey, method=method, seed=0)
        found["Bourke, n = 1,000"] = integration.gaps(
            natural(posterior), integration.bourke(survey)
        )
        for case, gaps in found.items():
            rows.append(
                {"case": case, "method": method, **dict(zip(COLUMNS, gaps.max(0), strict=True))}
            )
    report("Largest gap from numerical integration, in posterior sds", rows)


def calibrated(replicates=500):
    rows = []
    for case, simulate in calibration.CASES.items():
        for name, shares in calibration.ranks(simulate, replicates).items():
            shifted, spread = calibration.uniformity(shares)
            covered = shares.between(0.025, 0.975).mean()
            rows.append(
                {
                    "model": case,
                    "quantity": name,
                    "95% cover": covered,
                    "p, ranks": shifted,
                    "p, spread": spread,
                }
            )
    report(f"Simulation-based calibration, {replicates} replicates", rows)


def batched(replicates=20):
    rows = []
    for n in (500, 1000, 3000):
        study, gaps = rb.simulate(BOURKE, BOURKE_TRUTH, n, replicates, "bayes", chunk=32), []
        for number, own in study.replicates().groupby("replicate"):
            exact = natural(BOURKE.sample(study.data(number), draws=10_000, seed=number))
            gaps.append(integration.gaps(own[COLUMNS], exact.to_numpy()))
        for name, figure in [("largest", np.max(gaps, (0, 1))), ("mean", np.mean(gaps, (0, 1)))]:
            rows.append({"n": n, "gap": name, **dict(zip(COLUMNS, figure, strict=True))})
    report(f"The batched estimator against NUTS on {replicates} replicates, in posterior sds", rows)


if __name__ == "__main__":
    parts = {"integration": against_integration, "calibration": calibrated, "batched": batched}
    for part in sys.argv[1:] or parts:
        parts[part]()
