"""The result of sampling a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.tree_util import Partial

from rrbayes.assembly.contradictions import contradictions
from rrbayes.assembly.identification import is_identified
from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.bayes import at_draws, predictive
from rrbayes.bayes.arviz_export import to_arviz
from rrbayes.bayes.group_draws import effect_draws, sd_draws
from rrbayes.bayes.target import Target
from rrbayes.by_moments.family_check import family_conflicts
from rrbayes.errors import InputError, check_level, listing
from rrbayes.fitting.design_fit import FitTest, design_test, misfit_facts, misfit_notes
from rrbayes.notes import Concern, Note, remark
from rrbayes.quantities.catalogue import Catalogue, Quantity
from rrbayes.quantities.estimands import Estimand
from rrbayes.results import By, ModelResult, Of, PredictionScale
from rrbayes.running.precision import float64
from rrbayes.samplers.diagnostics import mixing
from rrbayes.samplers.draws import map_draws, posterior_table
from rrbayes.samplers.runs import Run, Settings
from rrbayes.tables import Summary

# A shift, in posterior standard deviations, from which the prior is said to matter.
_SENSITIVE = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(ModelResult):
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
    _has_sampled_effects = True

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

    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`coefficients` at any level."""
        return posterior_table(self._coefficients, level)

    @property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' posterior covariance."""
        return self._coefficients.cov()

    def prevalence_draws(
        self, by: By = None, *, data: Any = None, counts: str | None = None, of: Of = None
    ) -> pd.DataFrame:
        """The draws behind `prevalence`, one column for each of its rows."""
        return self._draws_of(self._prevalence(by, data, counts, of))

    def predict(
        self, data: Any = None, *, scale: PredictionScale = "trait", level: float = 0.95
    ) -> pd.DataFrame:
        """A prediction from each row's covariates. See `Fit.predict`."""
        return at_draws.predictions(self.prepared, self.theta, data, scale, level)

    def group_sd(self, *, level: float = 0.95) -> pd.DataFrame:
        """The random effects' standard deviations and correlations."""
        return posterior_table(sd_draws(self.prepared, self.theta), level)

    def group_effects(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's random intercept and slopes."""
        return posterior_table(effect_draws(self.prepared, self.theta), level)

    @property
    def draws(self) -> pd.DataFrame:
        """Joint draws of every named quantity and coefficient, indexed by chain and draw."""
        tables = [*map(self._draws_of, Catalogue.of(self.prepared).natural(self.prepared.problem))]
        tables += [self._coefficients.set_axis(self.prepared.coefficient_names, axis=1)]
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
        if not self.has_data:
            raise InputError(
                "These are draws of the prior. Call sensitivity() on model.sample(data)."
            )
        draws = self.draws
        table = pd.DataFrame({"estimate": draws.mean(), "se": draws.std()})
        for name, power in (("weaker_prior", 0.5), ("stronger_prior", 2.0)):
            # Reweighting the draws would fail just where the prior matters, so they are drawn anew.
            run, theta = self.target.sample(replace(self.settings, strict=False), power)
            table[name] = np.nan if run.faults else replace(self, run=run, theta=theta).draws.mean()
        moves = table[["weaker_prior", "stronger_prior"]].sub(table["estimate"], axis=0).abs()
        table["shift"] = moves.max(axis=1, skipna=False) / table["se"]
        return table.assign(sensitive=~(table["shift"] < _SENSITIVE))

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
        return to_arviz(
            self.prepared,
            self.run,
            self.draws,
            self.theta,
            self.seed,
            self.has_data,
            pointwise,
            thin,
        )

    @property
    def notes(self) -> list[Note]:
        """What a reader of the tables must know."""
        prepared = self.prepared
        found = [*self.run.notes(), *self.design_conflicts]
        found += misfit_notes(self.design_test)
        if self.has_data and not is_identified(prepared):
            text = (
                "The answers alone cannot tell the prevalence from "
                f"{listing(prepared.spec.design.unknowns.values())}. The prior on "
                f"{listing(self.target.priors.informed)} identifies the model, so the results "
                "rest on that prior however large the survey is."
            )
            found.append(remark(text))
        if prepared.spec.outcome is not None:
            table = self.by_state()
            if self.has_data:
                found += family_conflicts(prepared, table, self.prevalence)
            if wild := list(table.query("not se < upper - lower").index):
                text = (
                    f"{listing(wild)}: a few extreme draws rule the mean and se, as these data "
                    "say little about that state. Report the interval and the median of the draws."
                )
                found.append(Concern.UNSTABLE_MEAN.note(text))
        return found

    @property
    def design_conflicts(self) -> list[Note]:
        """Those of the `notes` that say where the answers contradict the design."""
        people, spec = self.prepared.respondents, self.prepared.spec
        return contradictions(people, spec.design, spec.trait_sides) if self.has_data else []

    def summary(self, *, level: float = 0.95) -> Summary:
        facts = {
            **self.prepared.facts(),
            **self.run.facts(),
            **misfit_facts(self.design_test),
            "seed": str(self.seed),
            "intervals": f"{100 * level:g}%, equal-tailed; estimate and se are the mean and sd",
        }
        tables = self._tables(level, with_moments=self.has_data) | {"Priors": self.priors}
        title = f"Randomized-response {'posterior' if self.has_data else 'prior, without the data'}"
        return Summary(f"FAILED: {title}" if self.run.faults else title, facts, tables, self.notes)

    def _table(self, quantity: Quantity, level: float) -> pd.DataFrame:
        return posterior_table(self._draws_of(quantity), level, quantity.ratios)

    def _draws_of(self, quantity: Quantity) -> pd.DataFrame:
        return pd.DataFrame(quantity.values(self._average), self.run.index, quantity.index)

    def _average(self, estimand: Estimand, people: Population) -> np.ndarray:
        average = partial(
            at_draws.over_population, self.prepared, self.theta, self.seed, estimand, people
        )
        if people.problem is not self.prepared.problem:
            return average()
        key = type(estimand), *(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(estimand))
        if key not in self._of_respondents:
            self._of_respondents[key] = average()
        return self._of_respondents[key]

    @cached_property
    def _of_respondents(self) -> dict[Any, np.ndarray]:
        """Averages that a summary, `draws` and the tables all need."""
        return {}

    @cached_property
    def design_test(self) -> FitTest | None:
        """G² of the answers in the device's settings, if the model leaves anything to test."""
        return design_test(self.prepared) if self.has_data else None

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        values = self.theta[:, : len(self.prepared.labels)] @ self.prepared.to_coefficients.T
        return pd.DataFrame(values, self.run.index, self.prepared.labels)

    @cached_property
    def _loo(self) -> pd.DataFrame:
        return at_draws.loo(self.prepared, self.theta)
