"""Bourke's Table 1: the simple and the EM estimators of two Poisson means and a prevalence."""

import numpy as np
import pandas as pd

from rrbayes import designs
from rrbayes.model import Model
from rrbayes.notes import remark
from rrbayes.simulation.survey_study import simulate
from rrbayes.tables import Summary

MODEL = Model(
    "answer ~ 1",
    designs.unrelated_question(p_sensitive=0.7, p_unrelated_yes=0.5),
    outcome="x ~ answer",
    family="poisson",
)
TRUTH = {"mean[1]": 2, "mean[0]": 3, "prevalence": 0.1}
SIZES = [500, 1000, 1500, 2000, 3000]

_SYMBOLS = {"mean[1]": "m1", "mean[0]": "m2", "prevalence": "pi1"}
_PAPERS_REPLICATES = 400
# The mean and the standard error of each quantity in `TRUTH`.
_PRINTED = {
    (500, "simple"): (1.96, 0.55, 3.00, 0.097, 0.099, 0.025),
    (500, "EM"): (1.97, 0.47, 3.01, 0.085, 0.099, 0.024),
    (1000, "simple"): (1.96, 0.38, 2.99, 0.061, 0.101, 0.020),
    (1000, "EM"): (1.97, 0.39, 3.01, 0.055, 0.099, 0.014),
    (1500, "simple"): (1.95, 0.28, 3.01, 0.057, 0.100, 0.016),
    (1500, "EM"): (1.96, 0.30, 3.02, 0.041, 0.099, 0.009),
    (2000, "simple"): (2.00, 0.25, 3.00, 0.047, 0.100, 0.013),
    (2000, "EM"): (1.95, 0.24, 3.02, 0.032, 0.098, 0.006),
    (3000, "simple"): (1.99, 0.22, 3.00, 0.041, 0.100, 0.010),
    (3000, "EM"): (1.99, 0.19, 3.00, 0.030, 0.099, 0.006),
}


def compare(replicates: int, seed: int) -> Summary:
    study = simulate(MODEL, TRUTH, SIZES, replicates, {"simple": "moments", "EM": "ml"}, seed)
    ours, tables, below = study.summary().set_index(["quantity", "n", "estimator"]), {}, 0
    for k, (name, symbol) in enumerate(_SYMBOLS.items()):
        own = ours.xs(name)
        mean, sd = np.array([_PRINTED[row][2 * k : 2 * k + 2] for row in own.index]).T
        # Three of the paper's own Monte Carlo errors, and its rounding.
        slack = 3 * own["sd_mcse"] * (replicates / _PAPERS_REPLICATES) ** 0.5
        slack += 0.005 if name == "mean[1]" else 0.0005
        verdict = np.select(
            [sd + slack < own["bound"], sd - slack > own["sd"], sd + slack < own["sd"]],
            ["below the bound", "larger", "smaller"],
            "agrees",
        )
        below += (verdict == "below the bound").sum()
        columns = {"printed mean": mean, "mean": own["mean"], "printed sd": sd}
        columns |= {key: own[key] for key in ("sd", "bound", "coverage")}
        columns |= {"no estimate": replicates - own["used"], "printed sd is": verdict}
        tables[f"Bourke, Table 1: {symbol} = {name} = {TRUTH[name]}"] = pd.DataFrame(columns)
    notes = [
        f"Bourke: {below} printed standard errors lie below the Cramér-Rao bound by more than "
        f"{_PAPERS_REPLICATES} replicates can explain. A converged maximum-likelihood fit cannot "
        "do that at these sizes; EM started at the true values and stopped early does. Our fits "
        "run to convergence and approach the bound.",
        "Bourke: the simple estimator of m1 is a ratio with heavy tails, so at small n its "
        "standard deviation changes much from one study to the next.",
    ]
    return Summary(
        "Bourke", {"Bourke": f"{replicates:,} surveys a row"}, tables, list(map(remark, notes))
    )
