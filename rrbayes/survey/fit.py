"""The result of a maximum-likelihood fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from rrbayes.core.fitting import Setup
from rrbayes.core.verdict import Status
from rrbayes.errors import InputError
from rrbayes.survey import hypotheses, report
from rrbayes.survey.estimation import Solution, on_flat
from rrbayes.survey.information import Information, decompose
from rrbayes.survey.moments import Moments
from rrbayes.survey.natural import DeltaMethod, population
from rrbayes.survey.prediction import predict
from rrbayes.survey.prepare import Prepared
from rrbayes.tables import Summary, critical_value, estimate_table


@dataclass(frozen=True, repr=False)
class Fit:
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
    def loglik(self) -> float:
        """The log-likelihood of answers and outcomes, with the design's term and no prior."""
        return self.solution.loglik

    @property
    def n_parameters(self) -> int:
        return len(self.solution.optimum.theta)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.n) * self.n_parameters - 2 * self.loglik)

    @property
    def penalised(self) -> bool:
        return self.setup.precision is not None

    @cached_property
    def delta(self) -> DeltaMethod:
        return DeltaMethod(self.prepared, self.solution.optimum, self.penalised)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Link-scale estimates with 95% Wald intervals, indexed by part and term."""
        return self.coefficient_table()

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` at any level. A boundary makes some infinite, or NaN if undetermined."""
        optimum, transform = self.solution.optimum, self.prepared.to_coefficients
        estimate, loose = transform @ optimum.theta, on_flat(self.prepared, optimum)
        se = np.where(
            loose, np.inf, np.sqrt(np.abs((transform @ optimum.covariance * transform).sum(1)))
        )
        margin = critical_value(level) * se
        limits = estimate - margin, estimate + margin
        if loose.any():
            estimate = np.where(loose, report.limits_at_boundary(self), estimate)
        return estimate_table(self.prepared.labels.copy(), estimate, se, *limits)

    @property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' covariance: the inverse of the observed information and any prior's."""
        optimum, transform = self.solution.optimum, self.prepared.to_coefficients
        matrix, loose = (
            transform @ optimum.covariance @ transform.T,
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
        return self.delta.shares(self.prepared.spec.prevalences(of), people, level)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The outcome's mean and variance, or its shares, in each state; NaN in an empty state."""
        return self.delta.by_state(level)

    def unknowns(
        self, by: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The design's unknown probabilities, averaged over respondents."""
        events = self.prepared.spec.unknown_rates()
        return self.delta.shares(events, population(self.prepared, by, None, None), level)

    def compliance(self, *, level: float = 0.95) -> pd.DataFrame:
        """Shares of everyone, where `prevalence` is among those who comply with the device.

        Nothing is known of the others' trait, so everyone's prevalence lies between the row
        "complies, trait" and the row "at most, trait", which adds all of them.
        """
        events = self.prepared.spec.compliance()
        return self.delta.shares(events, population(self.prepared, None, None, None), level)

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
        respondents = self.prepared.respondents
        if respondents.unbiased is None:
            raise InputError("Only a known design, informative in every row, has such an estimate.")
        return Moments(respondents, self.prepared.spec.design, None).prevalence(level=level)

    @property
    def trace(self) -> pd.DataFrame:
        """Plain EM's iterates, from the start: the log-likelihood and natural-scale quantities."""
        return report.trace(self)

    def lr_test(self, reduced: "Fit") -> pd.DataFrame:
        """The likelihood-ratio test of a smaller model, nested in this one, on the same rows."""
        return hypotheses.against(self, reduced)

    def lr_tests(self) -> pd.DataFrame:
        """Likelihood-ratio tests that drop each term in turn."""
        return hypotheses.drop_each_term(self)

    @property
    def notes(self) -> list[str]:
        """What a reader of the tables must know."""
        return report.notes(self)

    def summary(self, *, level: float = 0.95) -> Summary:
        return report.summary(self, level)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
