"""The model that users hold: one specification for fitting, sampling and simulating."""

from collections.abc import Sequence
from typing import Any, Literal

from rrbayes.core.families import Family
from rrbayes.errors import check_integer, check_option, warn
from rrbayes.survey import estimation, report
from rrbayes.survey.answers import AnswerMap
from rrbayes.survey.design import Design
from rrbayes.survey.fit import Fit
from rrbayes.survey.prepare import prepare
from rrbayes.survey.specification import Specification
from rrbayes.tables import Summary

FamilyName = Literal[
    "poisson", "negative_binomial", "normal", "lognormal", "gamma", "bernoulli", "categorical"
]


class Model:
    """A hidden trait asked by randomized response, and perhaps an outcome that depends on it.

    Parameters
    ----------
    formula
        ``"answer ~ covariates"``. The left side names the column of randomized answers; the
        formula describes the true trait behind them. Several questions take one formula
        (``"a + b ~ x"``, a multinomial over their joint states) or a list, one for each.
    design
        From `rb.designs`, or a list of one for each question.
    outcome
        ``"y ~ answer + covariates"``. Here the answer column's name stands for the true trait.
    family
        The outcome's law. Counts and positive amounts have a log link, and categories a logit.
    link
        For two states "logit", "probit", "cloglog" or "cauchit". For more, "logit"
        (multinomial) or "ordinal".
    scale
        A formula for the log of the family's scale, such as ``"~ answer"``. The default is common.
    answers
        What each recorded value means, such as ``{1: "yes", 2: "no", 9: None}``.
    independent
        With several formulas, take the traits as independent given the covariates. Otherwise a
        formula that names no earlier trait gets all of them, with their interactions.
    """

    def __init__(
        self,
        formula: str | Sequence[str],
        design: Design | Sequence[Design],
        *,
        outcome: str | None = None,
        family: FamilyName | Family | None = None,
        link: Literal["logit", "probit", "cloglog", "cauchit", "ordinal"] = "logit",
        scale: str | None = None,
        answers: AnswerMap | None = None,
        independent: bool = False,
    ) -> None:
        self.spec = Specification(
            formula, design, outcome, family, link, scale, answers, independent
        )

    @property
    def design(self) -> Design:
        return self.spec.design

    def fit(
        self,
        data: Any,
        *,
        counts: str | None = None,
        prior: Literal["weak"] | None = None,
        method: Literal["accelerated", "em"] = "accelerated",
        max_iterations: int | None = None,
    ) -> Fit:
        """Maximise the likelihood by EM, with standard errors from Louis's information.

        Parameters
        ----------
        data
            A table with one respondent a row. Rows that are blank in a used column are dropped.
        counts
            The column that says how many respondents each row stands for.
        prior
            "weak" gives the posterior mode under a weak normal prior, which is always finite.
        method
            "em" runs Bourke's plain iteration (eq. 3.2-3.3) and keeps `Fit.trace`.
        max_iterations
            By default 200, or 10,000 for plain EM.

        Raises
        ------
        FitError
            If the fit runs away, collapses, is not identified or does not converge.
        """
        check_option("prior", prior, [None, "weak"])
        check_option("method", method, ["accelerated", "em"])
        if max_iterations is not None:
            check_integer("max_iterations", max_iterations, most=1_000_000)
        prepared = prepare(self.spec, data, counts)
        setup = prepared.setup
        if prior is not None:
            setup = setup._replace(precision=prepared.weak_precision())
        search = estimation.plain_maximum if method == "em" else estimation.maximum
        solution = search(prepared, setup, max_iterations)
        fit = Fit(prepared, setup, solution, estimation.judge(prepared, solution))
        for message in report.design_conflicts(fit):
            warn(message)
        return fit

    def __repr__(self) -> str:
        return repr(Summary("Randomized-response model", report.model_facts(self.spec), {}))
