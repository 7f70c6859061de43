"""The result of sampling a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from jax.tree_util import Partial

from rrbayes.assembly.populations import Population, population
from rrbayes.assembly.prepare import Prepared
from rrbayes.assembly.specification import Events
from rrbayes.bayes import at_draws as quantities
from rrbayes.bayes import derived, predictive
from rrbayes.bayes import posterior_report as report
from rrbayes.bayes.named_priors import coefficient_names
from rrbayes.bayes.target import Target
from rrbayes.by_moments.states import unconstrained
from rrbayes.errors import InputError, check_level
from rrbayes.fitting.design_fit import FitTest, design_test
from rrbayes.notes import Note
from rrbayes.quantities.effects import Kind, marginal_comparisons, stated_comparison
from rrbayes.running.precision import float64
from rrbayes.samplers.diagnostics import mixing
from rrbayes.samplers.draws import map_draws, posterior_table
from rrbayes.samplers.runs import Run, Settings
from rrbayes.tables import Summarised, Summary

By = str | Sequence[str] | None
Of = Literal["states", "items", "sum"] | None


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Summarised):
    """Draws of a model's parameters, with the same tables as a `Fit`.

    In a table, estimate and se are the posterior mean and standard deviation, and lower and upper
    are equal-tailed limits. A ratio's estimate is its median. Population quantities include the
    sampling of covariates.
    """

    target: Target
    settings: Settings
    run: Run
    theta: np.ndarray  # the fitted parameters, [draws, size], chain after chain
    has_data: bool = True  # or else these are draws of the prior

    @classmethod
    def of(
        cls, prepared: Prepared, priors: Any, settings: Settings, has_data: bool = True
    ) -> "Posterior":
        target = Target.of(prepared, priors, has_data)
        return cls(target, settings, *target.sample(settings, 1.0 if has_data else None), has_data)

    @property
    def prepared(self) -> Prepared:
        return self.target.prepared

    @property
    def n(self) -> int:
        return self.prepared.respondents.n

    @property
    def groups(self) -> dict[str, int]:
        """How many groups each random effect has."""
        return self.prepared.group_counts

    @property
    def seed(self) -> int:
        """The seed that repeats this run, also where none was given."""
        return self.settings.entropy

    @property
    def status(self) -> str:
        """Either "converged" or, only under ``strict=False``, "failed"."""
        return self.run.status

    @property
    def priors(self) -> pd.DataFrame:
        """Every prior in force, on the scale of `coefficients`."""
        return self.target.priors.table(np.asarray(self.target.located[0].default.centre))

    @property
    def diagnostics(self) -> pd.Series:
        """The worst R-hat and effective sample sizes, and the divergences or Pareto k."""
        return pd.Series(self.run.diagnostics)

    def convergence(self) -> pd.DataFrame:
        """R-hat, effective sample sizes and the mean's Monte Carlo error for each of `draws`."""
        if self.run.method != "nuts":
            raise InputError(f"method={self.run.method!r} runs no chains. See `diagnostics`.")
        draws = self.draws
        r_hat, bulk, tail = mixing(draws.to_numpy().reshape(*self.run.points.shape[:2], -1))
        found = {"r_hat": r_hat, "ess_bulk": bulk, "ess_tail": tail}
        return pd.DataFrame({**found, "mcse": draws.std() / np.sqrt(bulk)})

    @property
    def coefficients(self) -> pd.DataFrame:
        """Link-scale estimates with 95% intervals, indexed by part and term."""
        return self.coefficient_table()

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` at any level."""
        return posterior_table(self._coefficients, level)

    @property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' posterior covariance."""
        return self._coefficients.cov()

    def prevalence(
        self,
        by: By = None,
        *,
        data: Any = None,
        counts: str | None = None,
        of: Of = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean probability of the trait, or of each state. See `Fit.prevalence`."""
        return posterior_table(self.prevalence_draws(by, data=data, counts=counts, of=of), level)

    def prevalence_draws(
        self, by: By = None, *, data: Any = None, counts: str | None = None, of: Of = None
    ) -> pd.DataFrame:
        """The draws behind `prevalence`, one column for each of its rows."""
        if by is None and data is None and counts is None and of is None:
            return self._prevalence.copy()
        people = population(self.prepared, by, data, counts, sampled_effects=True)
        return self._shares(self.prepared.spec.prevalences(of), people)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The outcome's mean and variance, or its shares, in each state."""
        return posterior_table(self._by_state, level)

    def unknowns(self, by: By = None, *, level: float = 0.95) -> pd.DataFrame:
        """The design's unknown probabilities, averaged over respondents."""
        people = population(self.prepared, by, None, None, unknowns=True)
        return posterior_table(self._shares(self.prepared.spec.unknown_rates(), people), level)

    def compliance(self, *, level: float = 0.95) -> pd.DataFrame:
        """Shares of everyone, where `prevalence` is among compliers. See `Fit.compliance`."""
        return posterior_table(self._shares(self.prepared.spec.compliance()), level)

    def predict(
        self,
        data: Any = None,
        *,
        scale: Literal["trait", "link", "answer"] = "trait",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A prediction from each row's covariates. See `Fit.predict`."""
        return quantities.predict(self.prepared, self.theta, data, scale, level)

    def effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        kind: Kind = "difference",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Average marginal effects on the probability of the trait. See `Fit.effects`."""
        comparisons = marginal_comparisons(self.prepared, variables, kind)
        draws = derived.effects(self.prepared, comparisons, kind, self.theta, self.seed)
        return posterior_table(draws, level, ratios=kind != "difference")

    def contrast(
        self,
        treated: Mapping[str, Any],
        reference: Mapping[str, Any],
        *,
        kind: Kind = "difference",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The prevalence if everyone had the `treated` covariate values, against `reference`."""
        comparisons = [stated_comparison(self.prepared, treated, reference, kind)]
        draws = derived.effects(self.prepared, comparisons, kind, self.theta, self.seed)
        return posterior_table(draws, level, ratios=kind != "difference")

    def associations(self, *, level: float = 0.95) -> pd.DataFrame:
        """The correlation and odds ratio of each pair of hidden yes/no traits."""
        draws = derived.associations(self.prepared, self.theta, self.seed)
        return posterior_table(draws, level, draws.columns.get_level_values(0) == "odds_ratio")

    def group_sd(self, *, level: float = 0.95) -> pd.DataFrame:
        """The random effects' standard deviations and correlations."""
        return posterior_table(derived.group_sds(self.prepared, self.theta), level)

    def group_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's random intercept and slopes."""
        return posterior_table(derived.group_effects(self.prepared, self.theta), level)

    def unconstrained(self, *, level: float = 0.95) -> pd.DataFrame:
        """The moment estimate of the prevalence, which no prior or bound holds inside [0, 1]."""
        return unconstrained(self.prepared.respondents, self.prepared.spec, level)

    @property
    def draws(self) -> pd.DataFrame:
        """Joint draws of every named quantity and coefficient, indexed by chain and draw."""
        spec = self.prepared.spec
        tables = [self._prevalence]
        tables += [self._shares(spec.unknown_rates())] if spec.events else []
        tables += [] if spec.outcome is None else [self._by_state]
        tables += [self._coefficients.set_axis(coefficient_names(self.prepared), axis=1)]
        return pd.concat(tables, axis=1)

    def summarise(self, draws: pd.Series | pd.DataFrame, *, level: float = 0.95) -> pd.DataFrame:
        """The table of any quantity that was computed from `draws` or `prevalence_draws`."""
        if not isinstance(draws, pd.Series | pd.DataFrame) or len(draws) != len(self.theta):
            raise InputError(
                f"summarise needs a Series or data frame with a row for each of the "
                f"{len(self.theta):,} draws, such as draws['mean[1]'] / draws['mean[0]']."
            )
        return posterior_table(pd.DataFrame(draws), level)

    @float64
    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The JAX `function(*arguments, theta)` at each draw, one draw in memory at a time."""
        return map_draws(Partial(function, *arguments), self.theta)

    def predictive(self, replicates: int = 100) -> dict[str, pd.DataFrame]:
        """New surveys of the same respondents: by column, one row a survey."""
        prepared, theta = self.prepared, predictive.spaced(self.theta, replicates)
        predictive.check_fits_in_memory(prepared, replicates, "Ask for fewer replicates.")
        survey = predictive.replicated(prepared, theta, self.seed)
        index = prepared.respondents.index[predictive.respondent_rows(prepared)]
        found = predictive.as_columns(prepared, survey, labelled=True)
        return {name: pd.DataFrame(own, columns=index) for name, own in found.items()}

    def check(
        self, by: By = None, *, replicates: int | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Statistics of the real survey beside those of surveys drawn from the model.

        `p_value` is the share of `replicates` (1,000 by default) above the observed value, so
        both ends show misfit. `by` may name columns that are not in the model; by default it is
        the design's columns, where they have few settings.
        """
        check_level(level)
        count = min(1000, len(self.theta)) if replicates is None else replicates
        theta = predictive.spaced(self.theta, count)
        return predictive.check(self.prepared, theta, self.seed, by, level)

    def sensitivity(self) -> pd.DataFrame:
        """Each mean, sampled again with the log prior halved and doubled.

        `shift` is the larger move in posterior standard deviations. From 0.25, or where one of
        the runs fails, the quantity is marked `sensitive`.
        """
        return report.sensitivity(self)

    def loo(self) -> pd.DataFrame:
        """PSIS-LOO for one respondent of each row of the data, which `count` of them share."""
        if not self.has_data:
            raise InputError("These are draws of the prior. LOO needs model.sample(data).")
        return self._loo.copy()

    def to_arviz(self, *, pointwise: bool = True, thin: int = 1) -> Any:
        """Every `thin`th draw, in the form that the installed ArviZ takes.

        `pointwise` adds the observed data, predictive draws and log-likelihood of each respondent.
        Answers and categories appear as codes: their places in the design's and the fit's lists.
        """
        return report.to_arviz(self, pointwise, thin)

    @property
    def notes(self) -> list[Note]:
        """What a reader of the tables must know."""
        return report.notes(self)

    def summary(self, *, level: float = 0.95) -> Summary:
        return report.summary(self, level)

    def _shares(self, events: Events, people: Population | None = None) -> pd.DataFrame:
        people = people or population(self.prepared, None, None, None)
        found = quantities.shares(self.prepared, events, people, self.theta, self.seed)
        return found.set_axis(self.run.index)

    @cached_property
    def design_test(self) -> FitTest | None:
        """G² of the answers in the device's settings, if the model leaves anything to test."""
        return design_test(self.prepared) if self.has_data else None

    @cached_property
    def _prevalence(self) -> pd.DataFrame:
        return self._shares(self.prepared.spec.prevalences())

    @cached_property
    def _by_state(self) -> pd.DataFrame:
        return quantities.by_state(self.prepared, self.theta, self.seed).set_axis(self.run.index)

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        values = self.theta[:, : len(self.prepared.labels)] @ self.prepared.to_coefficients.T
        return pd.DataFrame(values, self.run.index, self.prepared.labels)

    @cached_property
    def _loo(self) -> pd.DataFrame:
        return quantities.loo(self.prepared, self.theta)
