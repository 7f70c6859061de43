"""Every named quantity of a model. The delta method, draws and replicates all read these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.assembly.states import Events
from rrbayes.errors import InputError
from rrbayes.likelihood.factors import Amount
from rrbayes.likelihood.joint import at_answer
from rrbayes.likelihood.problem import Problem
from rrbayes.numerics.arrays import STATIC, Leaf, when
from rrbayes.quantities.covariance import Sandwich
from rrbayes.quantities.delta import DeltaMethod
from rrbayes.quantities.estimands import (
    Estimand,
    OutcomeMoments,
    PairAssociations,
    StateShares,
    evaluate,
)
from rrbayes.quantities.intervals import Estimates, extent_of, fitted_outcome, group_shares
from rrbayes.running.programs import compiled
from rrbayes.solvers.em import is_weak
from rrbayes.tables import estimate_table

# An estimand over some people, at each of some parameter values: [values, groups and quantities].
Average = Callable[[Estimand, Population], Leaf]


class Quantity(ABC):
    """The rows of one table, as functions of the parameters."""

    @property
    @abstractmethod
    def index(self) -> pd.Index: ...

    @property
    def ratios(self) -> Any:
        """Marks the rows that are ratios, whose mean a few draws would rule."""
        return False

    @abstractmethod
    def values(self, average: Average) -> Leaf:
        """At each of the parameter values that `average` holds, [values, rows]."""

    @abstractmethod
    def by_delta(self, delta: DeltaMethod, level: float) -> Estimates: ...

    def table(self, delta: DeltaMethod, level: float) -> pd.DataFrame:
        return estimate_table(self.index, *map(np.ravel, self.by_delta(delta, level)))


@dataclass(frozen=True)
class Shares(Quantity):
    events: Events
    people: Population

    @property
    def index(self) -> pd.Index:
        return self.people.index(self.events.names)

    @property
    def estimand(self) -> StateShares:
        return StateShares(self.events.members, self.events.given)

    def values(self, average: Average) -> Leaf:
        return average(self.estimand, self.people)

    def by_delta(self, delta: DeltaMethod, level: float) -> Estimates:
        # A known share of evaders confines some shares to part of [0, 1], or fixes them.
        members, people = self.events.members, self.people
        least, span = members.min(1), members.max(1) - members.min(1)
        members = (members - least[:, None]) / span.clip(1e-300)[:, None]
        measured, law = delta.measure(StateShares(members, self.events.given), people)
        effective, by_itself = delta.sizes(people)
        estimate, se, lower, upper = group_shares(
            measured,
            effective,
            by_itself,
            law.critical_value(level),
            delta.device_variance(members, people),
            delta.is_flexible,
            delta.prepared.is_saturated,
            self._by_moments(delta, members),
        )
        return Estimates(
            least + span * estimate, span * se, least + span * lower, least + span * upper
        )

    def _by_moments(self, delta: DeltaMethod, members: Leaf) -> Leaf:
        """The moment estimates [groups, events] to set beside a weak regression's shares."""
        setup, people = delta.prepared.setup, self.people
        may_stray = delta.is_careful and setup.prior is None and delta.prepared.can_overfit

        def by_moments() -> Leaf:
            weights = members @ at_answer(setup.unbiased, people.problem.rows)
            return people.totals(weights) / people.tally()

        is_needed = may_stray and people.is_sample and is_weak(delta.optimum, setup.reach)
        return when(is_needed, by_moments, np.nan)

    def totals(self, delta: DeltaMethod, level: float) -> pd.DataFrame:
        sample, errors = delta.prepared.units.as_sample(), delta.errors
        assert isinstance(errors, Sandwich)
        gradient = delta.linearised(self.estimand, self.people)[1].gradient[0]
        influence = errors.influence(gradient, delta.pulls(self.estimand, self.people))
        return sample.totals(self.table(delta, level), influence, level)


def moment_names(states: Sequence[Hashable]) -> list[str]:
    return [f"{kind}[{state}]" for kind in ("mean", "variance") for state in states]


def share_names(states: Sequence[Hashable], levels: Sequence[Hashable]) -> list[str]:
    return [f"share[{state}, {level}]" for state in states for level in levels]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OutcomeLayout:
    """The rows of a by-state table, and where each lies in a [states, quantities] array."""

    states: Events
    names: tuple[str, ...] = field(metadata=STATIC)
    places: tuple[int, ...] = field(metadata=STATIC)

    @classmethod
    def of(cls, prepared: Prepared) -> "OutcomeLayout":
        spec, levels = prepared.spec, prepared.outcome_levels
        if spec.outcome is None:
            raise InputError("This model has no outcome. Give rb.Model an outcome= and a family=.")
        states = spec.states.trait.labels
        places = np.arange(len(states) * (len(levels) or 2)).reshape(len(states), -1)
        if spec.support == "categories":
            names, places = share_names(states, levels), places.ravel()
        elif spec.support == "binary":
            names, places = moment_names(states)[: len(states)], places[:, 1]
        else:
            names, places = moment_names(states), places.T.ravel()
        return cls(spec.states.of_trait, tuple(names), tuple(places.tolist()))


@dataclass(frozen=True)
class OutcomeByState(Quantity):
    layout: OutcomeLayout
    people: Population

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.layout.names)

    @property
    def estimand(self) -> OutcomeMoments:
        states, problem = self.layout.states, self.people.problem
        centre = problem.rows.weight @ problem.rows.outcome / problem.rows.weight.sum()
        is_amount = isinstance(problem.structure.outcome, Amount)
        return OutcomeMoments(states.members * states.given, centre, is_amount)

    def values(self, average: Average) -> Leaf:
        found = average(self.estimand, self.people)
        without_shares = found.reshape(len(found), len(self.layout.states.names), -1)[..., 1:]
        return without_shares.reshape(len(found), -1)[:, np.array(self.layout.places)]

    def by_delta(self, delta: DeltaMethod, level: float) -> Estimates:
        states, problem, units = self.layout.states, self.people.problem, delta.prepared.units
        measured, law = delta.measure(self.estimand, self.people)
        z = np.broadcast_to(law.critical_value(level), measured.value.shape)
        estimates = fitted_outcome(
            measured,
            problem.structure.outcome,  # pyright: ignore[reportArgumentType]
            units.n * units.efficiency,
            z.reshape(len(states.names), -1)[:, 1:],
            extent_of(problem.rows.outcome, problem.rows.weight),
            Shares(states, self.people).by_delta(delta, level).lower[0] > 0,
        )
        return Estimates(*(part.ravel()[np.array(self.layout.places)] for part in estimates))


def outcome_by_state(prepared: Prepared) -> OutcomeByState:
    return OutcomeByState(OutcomeLayout.of(prepared), Population(prepared.problem))


class Associations(Quantity):
    """The correlation and the odds ratio of each pair of yes/no traits."""

    def __init__(self, prepared: Prepared) -> None:
        self.pairs, cells = prepared.spec.states.pairs()
        cells, self.people = cells.reshape(-1, cells.shape[-1]), Population(prepared.problem)
        self.estimand = PairAssociations(
            cells, np.ones_like(cells) * prepared.spec.states.compliers
        )

    @property
    def index(self) -> pd.Index:
        kinds = ("correlation", "odds_ratio")
        return pd.MultiIndex.from_tuples([(kind, *pair) for kind in kinds for pair in self.pairs])

    @property
    def ratios(self) -> np.ndarray:
        return np.repeat([False, True], len(self.pairs))

    def values(self, average: Average) -> np.ndarray:
        found = average(self.estimand, self.people)
        return np.where(self.ratios, np.exp(found), found)

    def by_delta(self, delta: DeltaMethod, level: float) -> Estimates:
        found, law = delta.measure(self.estimand, self.people)
        z = np.max(law.critical_value(level))
        (r, log_odds), (r_se, log_se) = np.reshape([found.value, found.variance**0.5], (2, 2, -1))
        # A ratio over an empty cell, or a correlation with an empty state, has no finite value.
        empty = found.drift.reshape(2, -1)[1] > 1e-3
        odds = np.where(empty, np.where(log_odds > 0, np.inf, 0), np.exp(log_odds))
        margin = np.where(empty, np.inf, np.minimum(z * log_se, 500))
        correlations = r, r_se, (r - z * r_se).clip(-1), (r + z * r_se).clip(max=1)
        limits = np.exp([log_odds - margin, log_odds + margin])
        odds_ratios = odds, np.where(empty, np.inf, odds * log_se), *limits
        return Estimates(*np.hstack([correlations, odds_ratios]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Catalogue:
    """A model's prevalences and unknown rates, its outcome by state, and its coefficients."""

    shares: Events
    outcome: OutcomeLayout | None
    coefficient_names: tuple[str, ...] = field(metadata=STATIC)
    to_coefficients: Leaf

    @classmethod
    def of(cls, prepared: Prepared) -> "Catalogue":
        states, shares = prepared.spec.states, prepared.spec.states.prevalences()
        return cls(
            shares + states.unknown_rates() if states.events else shares,
            OutcomeLayout.of(prepared) if prepared.spec.outcome else None,
            tuple(prepared.coefficient_names),
            prepared.to_coefficients,
        )

    @property
    def natural_names(self) -> tuple[str, ...]:
        return self.shares.names + (self.outcome.names if self.outcome else ())

    @property
    def names(self) -> tuple[str, ...]:
        return self.natural_names + self.coefficient_names

    def natural(self, problem: Problem) -> list[Shares | OutcomeByState]:
        people = Population(problem)
        by_state = [] if self.outcome is None else [OutcomeByState(self.outcome, people)]
        return [Shares(self.shares, people), *by_state]


@compiled
def all_values(theta: Array, problem: Problem, catalogue: Catalogue) -> Array:
    """Each of the catalogue's quantities at `theta`, averaging over the problem's rows."""

    def average(estimand: Estimand, people: Population) -> Array:
        return evaluate(theta, people.problem, estimand)

    natural = [quantity.values(average)[0] for quantity in catalogue.natural(problem)]
    return jnp.concatenate([*natural, catalogue.to_coefficients @ theta])
