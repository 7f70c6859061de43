"""Public tables that have no interval or test of their own, each with what checks it instead."""

_SAME = "the same numbers as {}"
_DATA = "data or draws, not estimates"

WITHOUT_A_RATE = {
    **{
        f"{result}.coefficient_table": _SAME.format(f"{result}.coefficients")
        for result in ("Fit", "Posterior", "Bootstrap", "Amounts")
    },
    **{
        f"{result}.covariance": f"behind the errors of {result}.coefficients"
        for result in ("Fit", "Posterior", "Regression")
    },
    "Posterior.summarise": _SAME.format("Posterior.prevalence, for other draws"),
    "ModelTable.frame": _SAME.format("each result's coefficients"),
    "Study.replicates": "the rows behind Study.summary",
    **dict.fromkeys(
        [
            "Bootstrap.replicates",
            "Posterior.draws",
            "Posterior.prevalence_draws",
            "Posterior.predictive",
            "PosteriorDensity.draws",
            "Release.data",
            "Study.data",
            "masking.synthesize",
            "rb.read_table",
        ],
        _DATA,
    ),
    **dict.fromkeys(
        [
            "Fit.trace",
            "Fit.residuals",
            "Information.complete",
            "Information.missing",
            "Information.observed",
            "Information.fraction_missing",
            "Design.matrix",
            "Design.reveals",
            "planning.frontier",
        ],
        "exact, and tested against closed forms in tests/channels and tests/planning",
    ),
    **dict.fromkeys(
        [
            "Posterior.priors",
            "Posterior.diagnostics",
            "Posterior.convergence",
            "Posterior.sensitivity",
            "Posterior.loo",
        ],
        "about one posterior, and tested against ArviZ or integration in tests/bayes",
    ),
    **dict.fromkeys(
        [
            "DisclosureRisk.shares",
            "DisclosureRisk.records",
            "DisclosureRisk.riskiest",
            "DisclosureRisk.largest",
            "masking.compare_noise",
            "LegendreDensity.orders",
        ],
        "about the records at hand, and tested in tests/density and tests/disclosure",
    ),
    "Plan.curve": "power, tested against enumeration in tests/planning",
    "Study.risk": "means of simulated errors, tested in tests/simulation",
}
