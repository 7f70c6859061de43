"""The result of a maximum-likelihood fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from rrbayes.assembly.prepared import Prepared
from rrbayes.by_moments.family_check import family_conflicts
from rrbayes.errors import InputError
from rrbayes.fitting import goodness, hypotheses, multilevel
from rrbayes.fitting.bootstrap import Bootstrap, refits
from rrbayes.fitting.design_fit import FitTest, design_test, misfit_facts
from rrbayes.fitting.estimate import Maximum
from rrbayes.fitting.fit_report import fit_notes, trace
from rrbayes.fitting.missing_information import Information, decompose
from rrbayes.fitting.profile import profile_table
from rrbayes.notes import Note, warn
from rrbayes.quantities.catalogue import Quantity
from rrbayes.quantities.prediction import predict
from rrbayes.results import ModelResult, PredictionScale
from rrbayes.running.progress import showing
from rrbayes.solvers.verdict import Status
from rrbayes.tables import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ModelResult):
    """A fitted model. Tables have the columns estimate, se, lower and upper."""

    maximum: Maximum

    @property
    def prepared(self) -> Prepared:
        return self.maximum.prepared

    def _table(self, quantity: Quantity, level: float) -> pd.DataFrame:
        return quantity.table(self.maximum.delta, level)

    @property
    def status(self) -> str:
        """Either "converged", or "boundary" when some group's probability is exactly 0 or 1."""
        return Status(int(self.maximum.status)).name.lower()

    @property
    def loglik(self) -> float:
        """The log-likelihood of answers and outcomes, with the design's term and no prior."""
        return self.maximum.loglik

    @property
    def n_parameters(self) -> int:
        return self.prepared.problem.size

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
        return self.maximum.is_penalised

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` at any level. A boundary makes some infinite, or NaN if undetermined."""
        return self.maximum.coefficient_table(level)

    @property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' covariance: the inverse information, or with `survey=` a sandwich."""
        delta, transform, labels = (
            self.maximum.delta,
            self.prepared.to_coefficients,
            self.prepared.labels,
        )
        matrix = transform @ delta.finite_covariance @ transform.T
        return pd.DataFrame(
            np.where(delta.loose | delta.loose[:, None], np.nan, matrix), labels, labels
        )

    @property
    def information(self) -> Information:
        """Louis's complete, missing and observed information, and the fraction that is missing."""
        return decompose(self.maximum)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The outcome's mean and variance, or its shares, in each state; NaN in an empty state."""
        table = super().by_state(level=level)
        for message in family_conflicts(self.prepared, table, self.prevalence):
            warn(message)
        return table

    def predict(
        self, data: Any = None, *, scale: PredictionScale = "trait", level: float = 0.95
    ) -> pd.DataFrame:
        """A prediction from each row's covariates, NaN where one is blank.

        `scale` is the probability of the "trait", the linear predictor ("link"), or the
        probability of the recorded "answer". By default the rows are the fitted ones.
        """
        return predict(self.maximum.delta, data, scale, level)

    @property
    def trace(self) -> pd.DataFrame:
        """Plain EM's iterates, from the start: the log-likelihood and natural-scale quantities."""
        return trace(self.maximum)

    def totals(self, *, level: float = 0.95) -> pd.DataFrame:
        """How many people of the population have the trait. It needs `survey=`."""
        return self._prevalence(None, None, None, None).totals(self.maximum.delta, level)

    def group_sd(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each random intercept's standard deviation, with a profile interval where uncertain."""
        return multilevel.group_sd(self.maximum, level)

    def group_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's intercept given its answers. Its error includes that of the parameters."""
        return multilevel.group_effects(self.maximum, level)

    def profile(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` with profile-likelihood intervals, which hold at a boundary too."""
        return profile_table(self.maximum, level)

    def bootstrap(
        self, replicates: int = 1000, *, seed: int | None = None, progress: bool = True
    ) -> Bootstrap:
        """Refit to resampled respondents, or clusters of them, for percentile intervals."""
        with showing(progress):
            return Bootstrap(self, *refits(self.maximum, replicates, seed))

    @cached_property
    def design_test(self) -> FitTest | None:
        """G² of the answers in the device's settings, if the model leaves anything to test."""
        return design_test(self.prepared, None if self.penalised else self.maximum.optimum)

    def goodness_of_fit(self, *, groups: int = 10) -> pd.DataFrame:
        """Tests of the answers against the fit; a p-value is NaN where cells are too sparse.

        "G2" pools rows by the device's setting, "pearson" and "deviance" by covariates too, and
        "hosmer_lemeshow" into `groups` by fitted probability, keeping ties together.
        """
        return goodness.tests(self.maximum, groups)

    def residuals(
        self, kind: Literal["response", "pearson", "deviance"] = "pearson"
    ) -> pd.Series | pd.DataFrame:
        """Each row's answer against its probability; for many answers, one column each."""
        return goodness.residuals(self.maximum, kind)

    def lr_test(
        self, reduced: "Fit | None" = None, *, prevalence: float | None = None
    ) -> pd.DataFrame:
        """The likelihood-ratio test of a nested fit to the same rows, or of a stated prevalence.

        A null on the boundary, such as no non-compliance, gets the mixture of chi-squares.
        """
        if (reduced is None) == (prevalence is None):
            raise InputError("Give lr_test either a reduced fit or prevalence=.")
        if reduced is None:
            return hypotheses.against_prevalence(self.maximum, prevalence)  # pyright: ignore
        if not isinstance(reduced, Fit):
            raise InputError(f"lr_test needs another fit, not {type(reduced).__name__}.")
        return hypotheses.against(self.maximum, reduced.maximum)

    def wald_tests(self) -> pd.DataFrame:
        """A Wald test of each term. Unlike `lr_tests`, it holds under `survey=`."""
        return hypotheses.wald_tests(self.maximum)

    def lr_tests(self) -> pd.DataFrame:
        """Likelihood-ratio tests that drop each term in turn."""
        return hypotheses.drop_each_term(self.maximum)

    @property
    def notes(self) -> list[Note]:
        """What a reader of the tables must know."""
        return fit_notes(self.maximum, self.design_test)

    def summary(self, *, level: float = 0.95) -> Summary:
        facts = {
            **self.prepared.facts(),
            "status": f"{self.status} after {int(self.maximum.optimum.steps)} steps",
            "intervals": f"{100 * level:g}%",
        }
        if self.prepared.respondents.sample is None:
            facts["log-likelihood"] = f"{self.loglik:.2f} (AIC {self.aic:.2f}, BIC {self.bic:.2f})"
        facts |= misfit_facts(self.design_test)
        tables = self._tables(level, with_moments=self.status == "boundary")
        return Summary("Randomized-response fit", facts, tables, self.notes)
