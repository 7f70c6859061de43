"""The result of a maximum-likelihood fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from rrbayes.assembly.populations import population
from rrbayes.assembly.prepare import Prepared
from rrbayes.by_moments.states import unconstrained
from rrbayes.errors import InputError
from rrbayes.fitting import fit_report as report
from rrbayes.fitting import goodness, hypotheses, multilevel
from rrbayes.fitting.bootstrap import Bootstrap, bootstrap
from rrbayes.fitting.design_fit import FitTest, design_test
from rrbayes.fitting.estimation import Solution, on_flat
from rrbayes.fitting.missing_information import Information, decompose
from rrbayes.fitting.profile import profile_table
from rrbayes.notes import Note, warn
from rrbayes.quantities import catalogue as natural
from rrbayes.quantities import effects
from rrbayes.quantities.delta import DeltaMethod
from rrbayes.quantities.effects import Kind
from rrbayes.quantities.prediction import predict
from rrbayes.running.progress import showing
from rrbayes.solvers.em import Setup
from rrbayes.solvers.verdict import Status
from rrbayes.tables import Summarised, Summary, estimate_table


@dataclass(frozen=True, repr=False)
class Fit(Summarised):
    """A fitted model. Tables have the columns estimate, se, lower and upper."""

    prepared: Prepared
    setup: Setup
    solution: Solution
    verdict: Status

    @property
    def status(self) -> str:
        """Either "converged", or "boundary" when some group's probability is exactly 0 or 1."""
        return self.verdict.name.lower()

    @property
    def n(self) -> int:
        return self.prepared.respondents.n

    @property
    def groups(self) -> dict[str, int]:
        """How many clusters the sample has, or how many groups the random intercept has."""
        return self.prepared.group_counts

    @property
    def loglik(self) -> float:
        """The log-likelihood of answers and outcomes, with the design's term and no prior."""
        return self.solution.loglik

    @property
    def n_parameters(self) -> int:
        return len(self.solution.optimum.theta)

    @property
    def aic(self) -> float:
        hypotheses.check_unweighted(self.prepared)
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        hypotheses.check_unweighted(self.prepared)
        return float(np.log(self.n) * self.n_parameters - 2 * self.loglik)

    @property
    def penalised(self) -> bool:
        return self.setup.prior is not None

    @cached_property
    def delta(self) -> DeltaMethod:
        return DeltaMethod(self.prepared, self.solution.optimum, self.setup.prior)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Link-scale estimates with 95% Wald intervals, indexed by part and term."""
        return self.coefficient_table()

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` at any level. A boundary makes some infinite, or NaN if undetermined."""
        optimum, transform = self.solution.optimum, self.prepared.to_coefficients
        estimate, loose = transform @ optimum.theta, on_flat(self.prepared, optimum)
        se = np.where(
            loose,
            np.inf,
            np.sqrt(np.abs((transform @ self.delta.finite_covariance * transform).sum(1))),
        )
        limits = self.delta.wald_limits(transform, estimate, se, level)
        if loose.any():
            estimate = np.where(loose, report.limits_at_boundary(self), estimate)
        return estimate_table(self.prepared.labels.copy(), estimate, se, *limits)

    @property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' covariance: the inverse information, or with `survey=` a sandwich."""
        optimum, transform = self.solution.optimum, self.prepared.to_coefficients
        matrix, loose = (
            transform @ self.delta.finite_covariance @ transform.T,
            on_flat(self.prepared, optimum),
        )
        labels = self.prepared.labels
        return pd.DataFrame(np.where(loose | loose[:, None], np.nan, matrix), labels, labels)

    @property
    def information(self) -> Information:
        """Louis's complete, missing and observed information, and the fraction that is missing."""
        optimum = self.solution.optimum
        free = np.asarray(optimum.directions)[:, ~np.asarray(optimum.flat)]
        return decompose(
            self.prepared, np.asarray(optimum.theta), free, ~on_flat(self.prepared, optimum)
        )

    def prevalence(
        self,
        by: str | Sequence[str] | None = None,
        *,
        data: Any = None,
        counts: str | None = None,
        of: Literal["states", "items", "sum"] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean fitted probability of the trait, or of each state.

        Parameters
        ----------
        by
            Columns whose groups each get their own rows.
        data, counts
            Average over these rows, weighted by the column `counts`, in place of the respondents.
            They count as the whole population, so their sampling adds no error.
        of
            With several questions: joint "states", single "items", or the "sum" of the traits.
        """
        people = population(self.prepared, by, data, counts)
        return natural.share_table(self.delta, self.prepared.spec.prevalences(of), people, level)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The outcome's mean and variance, or its shares, in each state; NaN in an empty state."""
        table = natural.by_state(self.delta, level)
        for message in report.family_conflicts(self.prepared, table, self.prevalence):
            warn(message)
        return table

    def unknowns(
        self, by: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The design's unknown probabilities, averaged over respondents."""
        events = self.prepared.spec.unknown_rates()
        return natural.share_table(
            self.delta, events, population(self.prepared, by, None, None, unknowns=True), level
        )

    def compliance(self, *, level: float = 0.95) -> pd.DataFrame:
        """Shares of everyone, where `prevalence` is among those who comply with the device.

        Nothing is known of the others' trait, so everyone's prevalence lies between the row
        "complies, trait" and the row "at most, trait", which adds all of them.
        """
        events = self.prepared.spec.compliance()
        return natural.share_table(
            self.delta, events, population(self.prepared, None, None, None), level
        )

    def predict(
        self,
        data: Any = None,
        *,
        scale: Literal["trait", "link", "answer"] = "trait",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A prediction from each row's covariates, NaN where one is blank.

        `scale` is the probability of the "trait", the linear predictor ("link"), or the
        probability of the recorded "answer". By default the rows are the fitted ones.
        """
        return predict(self.delta, data, scale, level)

    def unconstrained(self, *, level: float = 0.95) -> pd.DataFrame:
        """The moment estimate of the prevalence, which may lie outside [0, 1]."""
        return unconstrained(self.prepared.respondents, self.prepared.spec, level)

    @property
    def trace(self) -> pd.DataFrame:
        """Plain EM's iterates, from the start: the log-likelihood and natural-scale quantities."""
        return report.trace(self)

    def totals(self, *, level: float = 0.95) -> pd.DataFrame:
        """How many people of the population have the trait. It needs `survey=`."""
        return natural.totals(self.delta, self.prepared.spec.prevalences(), level)

    def associations(self, *, level: float = 0.95) -> pd.DataFrame:
        """The correlation and odds ratio of each pair of hidden yes/no traits."""
        return natural.associations(self.delta, level)

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        kind: Kind = "difference",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Average marginal effects of covariates on the probability of the trait.

        A category is compared with its reference level. A continuous variable gets its mean slope
        as a "difference", and the effect of one more unit as a "ratio" or "odds_ratio".
        """
        comparisons = effects.marginal_comparisons(self.prepared, variables, kind)
        return effects.effect_table(self.delta, comparisons, kind, level)

    def contrast(
        self,
        treated: Mapping[str, Any],
        reference: Mapping[str, Any],
        *,
        kind: Kind = "difference",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The prevalence if everyone had the `treated` covariate values, against `reference`."""
        comparison = effects.stated_comparison(self.prepared, treated, reference, kind)
        return effects.effect_table(self.delta, [comparison], kind, level)

    def group_sd(self, *, level: float = 0.95) -> pd.DataFrame:
        """The random intercept's standard deviation, with a profile interval if it is uncertain."""
        return multilevel.group_sd(self, level)

    def group_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's intercept given its answers. Its error includes that of the parameters."""
        return multilevel.group_effects(self, level)

    def profile(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` with profile-likelihood intervals, which hold at a boundary too."""
        return profile_table(self, level)

    def bootstrap(
        self, replicates: int = 1000, *, seed: int | None = None, progress: bool = True
    ) -> Bootstrap:
        """Refit to resampled respondents, for percentile intervals."""
        with showing(progress):
            return bootstrap(self, replicates, seed)

    @cached_property
    def design_test(self) -> FitTest | None:
        """G² of the answers in the device's settings, if the model leaves anything to test."""
        return design_test(self.prepared, None if self.penalised else self.solution.optimum)

    def goodness_of_fit(self, *, groups: int = 10) -> pd.DataFrame:
        """Tests of the answers against the fit; a p-value is NaN where cells are too sparse.

        "G2" pools rows by the device's setting, "pearson" and "deviance" by covariates too, and
        "hosmer_lemeshow" into `groups` by fitted probability, keeping ties together.
        """
        return goodness.tests(self, groups)

    def residuals(
        self, kind: Literal["response", "pearson", "deviance"] = "pearson"
    ) -> pd.Series | pd.DataFrame:
        """Each row's answer against its probability; for many answers, one column each."""
        return goodness.residuals(self, kind)

    def lr_test(
        self, reduced: "Fit | None" = None, *, prevalence: float | None = None
    ) -> pd.DataFrame:
        """The likelihood-ratio test of a nested fit to the same rows, or of a stated prevalence.

        A null on the boundary, such as no non-compliance, gets the mixture of chi-squares.
        """
        if (reduced is None) == (prevalence is None):
            raise InputError("Give lr_test either a reduced fit or prevalence=.")
        if reduced is None:
            return hypotheses.against_prevalence(self, prevalence)  # pyright: ignore
        return hypotheses.against(self, reduced)

    def wald_tests(self) -> pd.DataFrame:
        """A Wald test of each term. Unlike `lr_tests`, it holds under `survey=`."""
        return hypotheses.wald_tests(self)

    def lr_tests(self) -> pd.DataFrame:
        """Likelihood-ratio tests that drop each term in turn."""
        return hypotheses.drop_each_term(self)

    @property
    def notes(self) -> list[Note]:
        """What a reader of the tables must know."""
        return report.notes(self)

    def summary(self, *, level: float = 0.95) -> Summary:
        return report.summary(self, level)
