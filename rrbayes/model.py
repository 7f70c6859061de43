"""The model that users hold: one specification for fitting, sampling and simulating."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from rrbayes.assembly.identification import check_identified
from rrbayes.assembly.prepare import prepare
from rrbayes.assembly.prior_layout import Layout
from rrbayes.assembly.specification import Specification
from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import Evasion
from rrbayes.channels.design import Design
from rrbayes.data.survey import Survey
from rrbayes.errors import InputError, check_integer, check_option
from rrbayes.fitting.estimate import estimate
from rrbayes.fitting.failures import check_status
from rrbayes.fitting.fit import Fit
from rrbayes.fitting.fit_report import design_conflicts
from rrbayes.fitting.multilevel import with_enough_nodes
from rrbayes.fitting.search import accelerated_search, plain_search
from rrbayes.likelihood.channel import Channel
from rrbayes.likelihood.families import Family
from rrbayes.notes import warn
from rrbayes.running.progress import showing
from rrbayes.tables import Summary

if TYPE_CHECKING:
    from rrbayes.bayes.embedding import NumPyroModel
    from rrbayes.bayes.result import Posterior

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
        From `rb.designs` or an `rb.Channel`, or a list of one for each question.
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
        design: Design | Channel | Sequence[Design | Channel],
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
        self._with_design = partial(
            Model,
            formula,
            outcome=outcome,
            family=family,
            link=link,
            scale=scale,
            answers=answers,
            independent=independent,
        )

    @property
    def design(self) -> Design:
        return self.spec.design

    def fit(
        self,
        data: Any,
        *,
        counts: str | None = None,
        survey: Survey | None = None,
        prior: Literal["weak"] | None = None,
        method: Literal["accelerated", "em"] = "accelerated",
        max_iterations: int | None = None,
        progress: bool = True,
    ) -> Fit:
        """Maximise the likelihood by EM, with standard errors from Louis's information.

        Parameters
        ----------
        data
            A table with one respondent a row. Rows that are blank in a used column are dropped,
            but whoever skipped only some of several questions counts for the rest.
        counts
            The column that says how many respondents each row stands for.
        survey
            The sampling design, for weighted estimates and design-based errors.
        prior
            "weak" gives the mode under the default priors of `sample`, which is always finite.
        method
            "em" runs Bourke's plain iteration (eq. 3.2-3.3) and keeps `Fit.trace`.
        max_iterations
            By default 200, or 10,000 for plain EM.
        progress
            False hides the bar that a long fit shows.

        Raises
        ------
        FitError
            If the fit runs away, collapses, is not identified or does not converge.
        """
        check_option("prior", prior, [None, "weak"])
        check_option("method", method, ["accelerated", "em"])
        if max_iterations is not None:
            check_integer("max_iterations", max_iterations, most=1_000_000)
        if self.spec.random_terms and self.spec.group is None:
            raise InputError(
                "Maximum likelihood integrates over one or two random intercepts of one grouping. "
                "More effects, crossed ones or random slopes make that an integral in too many "
                "dimensions, so use model.sample."
            )
        prepared = prepare(self.spec, data, counts, survey)
        check_identified(prepared)
        if prior is not None:
            prepared = replace(
                prepared, setup=prepared.setup._replace(prior=Layout(prepared).prior())
            )
        search = partial(
            plain_search if method == "em" else accelerated_search, max_steps=max_iterations
        )
        with showing(progress):
            found = (with_enough_nodes if self.spec.random_terms else estimate)(prepared, search)
        check_status(found)
        for message in design_conflicts(found):
            warn(message)
        return Fit(found)

    def sample(
        self,
        data: Any,
        *,
        counts: str | None = None,
        survey: None = None,
        priors: Mapping[str, Any] | None = None,
        method: Literal["nuts", "laplace", "variational"] = "nuts",
        draws: int | None = None,
        chains: int | None = None,
        seed: int | None = None,
        strict: bool = True,
        progress: bool = True,
    ) -> "Posterior":
        """Draw from the posterior, with the likelihood that `fit` maximises.

        Parameters
        ----------
        data, counts
            As for `fit`.
        survey
            Refused: a weighted likelihood gives no valid posterior.
        priors
            NumPyro distributions in place of the weakly informative defaults, by name: a
            coefficient ("trait: age"), a part's standardised slopes ("trait: slopes"),
            "prevalence", an unknown of the design, the states' means ("mean[0]") or "scale".
            An informative prior may identify an unknown that the answers cannot.
        method
            "laplace" and "variational" are faster on large data. Both correct a normal
            approximation by importance sampling. "variational" takes random effects too.
        draws, chains
            By default 4 chains of 2,000 draws each, or 4,000 draws of an approximation.
        seed
            The same seed gives the same draws. By default one is drawn, and kept in the result.
        strict
            False returns a failed run, marked as such, for inspection.
        progress
            False hides the bar that a long run shows.

        Raises
        ------
        FitError
            If the run fails its diagnostics, after more careful attempts.
        """
        from rrbayes.bayes.result import Posterior
        from rrbayes.samplers.runs import Settings

        if survey is not None:
            raise InputError(
                "A weighted likelihood gives no valid posterior, so this cannot honour survey=. "
                "Use model.fit, or model the design: put the strata and '(1 | cluster)' in the "
                "formula, then post-stratify with prevalence(data=census, counts=...)."
            )
        settings = Settings(method, draws, chains, seed, strict)
        with showing(progress):
            posterior = Posterior.of(prepare(self.spec, data, counts), priors, settings)
        for message in posterior.design_conflicts:
            warn(message)
        return posterior

    def sample_prior(
        self,
        data: Any,
        *,
        counts: str | None = None,
        priors: Mapping[str, Any] | None = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> "Posterior":
        """What the priors alone imply for these respondents, with the methods of a posterior.

        The answers are not used. The outcome only sets the centre and scale of its default priors.
        """
        from rrbayes.bayes.result import Posterior
        from rrbayes.samplers.runs import Settings

        settings = Settings(draws=draws, seed=seed)
        return Posterior.of(prepare(self.spec, data, counts), priors, settings, has_data=False)

    def to_numpyro(
        self, data: Any, *, counts: str | None = None, priors: Mapping[str, Any] | None = None
    ) -> "NumPyroModel":
        """This model on `data` as a NumPyro model, to run alone or to call inside a larger one."""
        from rrbayes.bayes.embedding import NumPyroModel
        from rrbayes.bayes.target import Target

        if self.spec.random_terms:
            raise InputError("Draw random effects in your own model, and pass them as offset=.")
        return NumPyroModel(Target.of(prepare(self.spec, data, counts), priors))

    def sensitivity(
        self,
        data: Any,
        *,
        answer: Hashable,
        shares: Sequence[float],
        level: float = 0.95,
        **options: Any,
    ) -> pd.DataFrame:
        """Refit with each of `shares` of respondents always giving `answer` (or "random").

        The table has the prevalence among compliers and `Fit.compliance`'s shares of everyone,
        for each share. Beside randomized arms, nobody in a direct arm is taken to evade. `options`
        go to `fit`.
        """
        if np.ndim(shares) != 1 or not all(isinstance(s, Real) for s in shares) or not len(shares):
            raise InputError(f"shares={shares!r} must be a list of numbers, such as [0, 0.1, 0.2].")
        tables = {}
        for share in shares:
            fit = self._with_design(Evasion(self.design, answer, share)).fit(data, **options)
            tables[share] = pd.concat([fit.prevalence(level=level), fit.compliance(level=level)])
        return pd.concat(tables, names=["share", "quantity"])

    def __repr__(self) -> str:
        return repr(Summary("Randomized-response model", self.spec.facts(), {}))
