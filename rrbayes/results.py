"""What a fit and a posterior share: the tables of a model, however its parameters were learnt."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from rrbayes.assembly.populations import population
from rrbayes.assembly.prepared import Prepared
from rrbayes.by_moments.family_check import has_unconstrained
from rrbayes.by_moments.hidden_states import Moments
from rrbayes.errors import InputError
from rrbayes.quantities.catalogue import Associations, Quantity, Shares, outcome_by_state
from rrbayes.quantities.effects import EffectKind, Effects, marginal_comparisons, stated_comparison
from rrbayes.tables import Summarised

By = str | Sequence[str] | None
Of = Literal["states", "items", "sum"] | None
PredictionScale = Literal["trait", "link", "answer"]


class ModelResult(Summarised):
    _has_sampled_effects = False

    @property
    @abstractmethod
    def prepared(self) -> Prepared: ...

    @abstractmethod
    def _table(self, quantity: Quantity, level: float) -> pd.DataFrame: ...

    @abstractmethod
    def coefficient_table(self, *, level: float = 0.95) -> pd.DataFrame: ...

    @abstractmethod
    def group_sd(self, *, level: float = 0.95) -> pd.DataFrame: ...

    @property
    def n(self) -> int:
        return self.prepared.respondents.n

    @property
    def groups(self) -> dict[str, int]:
        """How many clusters the sample has, and how many groups each random effect has."""
        return self.prepared.group_counts

    @property
    def coefficients(self) -> pd.DataFrame:
        """Link-scale estimates with 95% intervals, indexed by part and term."""
        return self.coefficient_table()

    def prevalence(
        self,
        by: By = None,
        *,
        data: Any = None,
        counts: str | None = None,
        of: Of = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean probability of the trait, or of each state.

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
        return self._table(self._prevalence(by, data, counts, of), level)

    def by_state(self, *, level: float = 0.95) -> pd.DataFrame:
        """The outcome's mean and variance, or its shares, in each state."""
        return self._table(outcome_by_state(self.prepared), level)

    def unknowns(self, by: By = None, *, level: float = 0.95) -> pd.DataFrame:
        """The design's unknown probabilities, averaged over respondents."""
        rates = self.prepared.spec.states.unknown_rates()
        return self._table(Shares(rates, population(self.prepared, by, unknowns=True)), level)

    def compliance(self, *, level: float = 0.95) -> pd.DataFrame:
        """Shares of everyone, where `prevalence` is among those who comply with the device.

        Nothing is known of the others' trait, so everyone's prevalence lies between the row
        "complies, trait" and the row "at most, trait", which adds all of them.
        """
        events = self.prepared.spec.states.compliance()
        return self._table(Shares(events, population(self.prepared)), level)

    def associations(self, *, level: float = 0.95) -> pd.DataFrame:
        """The correlation and odds ratio of each pair of hidden yes/no traits."""
        return self._table(Associations(self.prepared), level)

    def effects(
        self, variables: By = None, *, kind: EffectKind = "difference", level: float = 0.95
    ) -> pd.DataFrame:
        """Average marginal effects of covariates on the probability of the trait.

        A category is compared with its reference level. A continuous variable gets its mean slope
        as a "difference", and the effect of one more unit as a "ratio" or "odds_ratio".
        """
        comparisons = marginal_comparisons(self.prepared, variables, kind)
        return self._table(Effects(self.prepared, comparisons, kind), level)

    def contrast(
        self,
        treated: Mapping[str, Any],
        reference: Mapping[str, Any],
        *,
        kind: EffectKind = "difference",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The prevalence if everyone had the `treated` covariate values, against `reference`."""
        comparisons = [stated_comparison(self.prepared, treated, reference)]
        return self._table(Effects(self.prepared, comparisons, kind), level)

    def unconstrained(self, *, level: float = 0.95) -> pd.DataFrame:
        """The moment estimate of the prevalence, which no prior or bound holds inside [0, 1]."""
        if not has_unconstrained(self.prepared):
            raise InputError(
                "That estimate needs a known design, informative in every row, and no random "
                "effects. For clustered answers use rb.moments with rb.Survey(clusters=)."
            )
        moments = Moments(self.prepared.respondents, self.prepared.spec.design, None)
        return moments.prevalence(level=level)

    def _prevalence(self, by: By, data: Any, counts: str | None, of: Of) -> Shares:
        people = population(
            self.prepared, by, data, counts, sampled_effects=self._has_sampled_effects
        )
        return Shares(self.prepared.spec.states.prevalences(of), people)

    def _tables(self, level: float, with_moments: bool) -> dict[str, pd.DataFrame]:
        spec = self.prepared.spec
        title = "Prevalence among compliers" if spec.states.noncompliance else "Prevalence"
        tables = {title: self.prevalence(level=level)}
        if spec.design.unknowns:
            tables["Unknown rates"] = self.unknowns(level=level)
        if spec.states.has_one_compliance:
            tables["Shares of everyone"] = self.compliance(level=level)
        if spec.random_terms:
            tables["Standard deviation between groups"] = self.group_sd(level=level)
        if with_moments and has_unconstrained(self.prepared):
            tables["Unconstrained (moment) estimate"] = self.unconstrained(level=level)
        if spec.outcome is not None:
            tables[f"{spec.outcome} by hidden state"] = ModelResult.by_state(self, level=level)
        return tables | {"Coefficients (link scale)": self.coefficient_table(level=level)}
