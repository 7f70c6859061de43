"""A fit's natural-scale tables: shares of states, overall or by group, and the outcome by state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rrbayes.core import estimands
from rrbayes.core.default_prior import DefaultPrior
from rrbayes.core.estimands import Linearised
from rrbayes.core.fitting import is_weak, unshrunk
from rrbayes.core.intervals import (
    Estimates,
    Measured,
    effective_size,
    fitted_outcome,
    group_shares,
    mean_device_variance,
)
from rrbayes.core.likelihood import Problem
from rrbayes.core.solver import Optimum
from rrbayes.core.verdict import JUST_INSIDE, boundary_covariance
from rrbayes.errors import InputError
from rrbayes.precision import float64
from rrbayes.student import Student
from rrbayes.survey.fitted.sandwich import Sandwich, weighted_scores
from rrbayes.survey.grouping import between_groups
from rrbayes.survey.moments import moment_names, share_names
from rrbayes.survey.populations import Population
from rrbayes.survey.prepare import Prepared
from rrbayes.survey.specification import Events
from rrbayes.tables import estimate_table

T = TypeVar("T")
Maker = Callable[..., estimands.Estimand]
_AS_GOOD_AS_NORMAL = 50  # degrees of freedom


@partial(jax.jit, static_argnames=("engine", "make", "groups", "least"))
def _run(
    theta: jax.Array,
    problem: Problem,
    marks: tuple[jax.Array, ...],
    engine: Callable[..., Any],
    make: Maker,
    groups: int,
    least: float,
) -> Any:
    estimand = make(*marks, problem) if make is estimands.outcome_by_state else make(*marks)
    return engine(estimand, theta, problem, groups, least)


_boundary_covariance, _unshrunk = jax.jit(boundary_covariance), jax.jit(unshrunk)


def outcome_layout(prepared: Prepared) -> tuple[list[str], np.ndarray]:
    """The rows of a by-state table, and where each lies in a [states, quantities] array."""
    spec, levels = prepared.spec, prepared.outcome_levels
    if spec.outcome is None:
        raise InputError("This model has no outcome. Give rb.Model an outcome= and a family=.")
    states = spec.trait.labels
    places = np.arange(len(states) * (len(levels) or 2)).reshape(len(states), -1)
    if spec.family == "categorical":
        return share_names(states, levels), places.ravel()
    if spec.family == "bernoulli":
        return moment_names(states)[: len(states)], places[:, 1]
    return moment_names(states), places.T.ravel()


def natural_names(prepared: Prepared) -> tuple[list[str], np.ndarray, tuple[np.ndarray, ...]]:
    """The default tables' rows, their places in `natural_values`, and that function's marks."""
    events, states = prepared.spec.prevalences(), prepared.spec.states
    names, places = events.names, np.arange(len(events.names))
    if prepared.spec.outcome is not None:
        more, later = outcome_layout(prepared)
        names, places = [*names, *more], np.append(places, len(places) + later)
    return names, places, (events.members, events.given, states.members * states.given)


def natural_values(
    theta: jax.Array, problem: Problem, members: jax.Array, given: jax.Array, states: jax.Array
) -> jax.Array:
    values = estimands.evaluate(estimands.shares(members, given), theta, problem)
    if problem.structure.outcome is None:
        return values
    by_state = estimands.evaluate(estimands.outcome_by_state(states, problem), theta, problem)
    return jnp.append(values, by_state.reshape(len(states), -1)[:, 1:])


def device_variance(prepared: Prepared, events: Events, people: Population) -> np.ndarray:
    """The device's variance per respondent outside and inside each event, [2, groups, events]."""
    respondents = prepared.respondents
    people = people if people.own else Population(prepared.problem, None, True)
    if respondents.unbiased is None:
        return np.zeros((2, 1, len(events.names)))
    by_setting = respondents.event_variance(events.members)
    rows = people.problem.rows
    group = 0 if rows.group is None else rows.group
    settings = by_setting.shape[-1]
    tally = np.bincount(group * settings + rows.setting, rows.weight, people.count * settings)
    return mean_device_variance(tally.reshape(people.count, settings), by_setting)


@dataclass(frozen=True)
class DeltaMethod:
    """Standard errors and intervals for functions of a fit's parameters."""

    prepared: Prepared
    optimum: Optimum
    prior: DefaultPrior | None

    @cached_property
    def flat(self) -> np.ndarray:
        return np.asarray(self.optimum.directions)[:, np.asarray(self.optimum.flat)]

    @cached_property
    @float64
    def point(self) -> tuple[np.ndarray, np.ndarray]:
        """Where variances are measured, and the parameters' covariance there."""
        if not self.flat.any():
            return np.asarray(self.optimum.theta), self._unshrunk[1]
        found = _boundary_covariance(self.optimum, self.prepared.on_device, self.prepared.setup)
        return np.array(found[0]), np.array(found[1])

    @cached_property
    @float64
    def _unshrunk(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the prior on slopes has moved the parameters, and their covariance without it."""
        if self.prior is None or not self.prior.slopes:
            return np.zeros(len(self.optimum.theta)), np.asarray(self.optimum.covariance)
        return jax.tree.map(np.array, _unshrunk(self.optimum, self.prior))

    @cached_property
    def past_boundary(self) -> np.ndarray:
        """The scoring step from `point` to the maximum if probabilities could leave [0, 1]."""
        if not self.flat.any():
            return np.zeros(len(self.flat))
        score = weighted_scores(self.prepared, self.point[0], self.least).sum(1)
        return self.point[1] @ self.flat @ (score @ self.flat)

    @property
    def least(self) -> float:
        return JUST_INSIDE if self.flat.any() else 0.0

    @float64
    def at_both_points(self, kernel: Callable[..., T]) -> tuple[T, T]:
        """`kernel(theta, least=)` at the fit, and where variances are measured, as NumPy."""
        points = [(self.optimum.theta, 0.0), *[(self.point[0], self.least)] * bool(self.least)]
        found = jax.tree.map(np.asarray, [kernel(theta, least=least) for theta, least in points])
        return found[0], found[-1]

    @cached_property
    def sandwich(self) -> Sandwich | None:
        if self.prepared.respondents.sample is None:
            return None
        return Sandwich.of(self.prepared, *self.point, self.least)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the parameters, where variances are measured. A prior's pull counts as error."""
        sampling = self.point[1] if self.sandwich is None else self.sandwich.covariance
        return sampling + np.outer(self._unshrunk[0], self._unshrunk[0])

    @cached_property
    def finite_covariance(self) -> np.ndarray:
        """Of the parameters at the fit, with flat directions held fixed."""
        if not self.flat.any():
            return self.covariance
        theta, bread = np.asarray(self.optimum.theta), np.asarray(self.optimum.covariance)
        return (
            bread
            if self.sandwich is None
            else Sandwich.of(self.prepared, theta, bread, 0.0).covariance
        )

    def student(self, gradient: np.ndarray) -> Student:
        """The law for quantities with this `gradient` [..., parameters]."""
        if self.sandwich is not None:
            return self.sandwich.student(gradient)
        if self.prepared.spec.group is None:
            return Student(np.inf)
        # What is compared between groups has their degrees of freedom, and the rest has plenty.
        between, df = self._between_groups
        pulls, size = gradient @ self.covariance, len(between)
        own = (pulls[..., :size] @ between * pulls[..., :size]).sum(-1)
        log_sd = self.prepared.problem.part_slices[len(self.prepared.spec.trait_parts) - 1]
        others = np.delete(pulls, log_sd, -1)
        share = own / np.maximum(np.square(others).sum(-1), 1e-300)
        own_df = df / np.maximum(share, 1e-3) ** 2
        return Student(np.where(own_df > _AS_GOOD_AS_NORMAL, np.inf, own_df))

    @cached_property
    def _between_groups(self) -> tuple[np.ndarray, float]:
        return between_groups(self.prepared.problem)

    def variance(
        self, gradient: np.ndarray, influence: np.ndarray, mean_of: Any = None
    ) -> np.ndarray:
        """Of quantities on which each row's covariates also have a direct, weighted `influence`.

        `mean_of` is as in `Sample.variance`.
        """
        if self.sandwich is not None:
            pulled = np.square(gradient @ self._unshrunk[0])
            return self.sandwich.variance(gradient, influence, mean_of) + pulled
        if self.prepared.spec.group is None:
            direct = influence**2 @ (1 / self.prepared.respondents.counts)
        else:
            cluster = self.prepared.clusters.codes
            direct = np.array([(np.bincount(cluster, own) ** 2).sum() for own in influence])
        return (gradient @ self.covariance * gradient).sum(-1) + direct

    @float64
    def linearised(
        self, make: Maker, marks: tuple[np.ndarray, ...], people: Population
    ) -> tuple[Linearised, Linearised]:
        """An estimand at the fit, and where variances are measured."""
        problem = people.problem
        problem = self.prepared.on_device if problem is self.prepared.problem else problem
        fixed = {"marks": marks, "engine": estimands.linearise, "make": make}
        return self.at_both_points(partial(_run, problem=problem, groups=people.count, **fixed))

    @float64
    def influence(
        self, make: Maker, marks: tuple[np.ndarray, ...], people: Population
    ) -> np.ndarray:
        """The direct influence of each respondent's covariates, [quantities, respondents]."""
        problem = self.prepared.by_respondent if people.groups is None else people.problem
        found = _run(
            self.point[0],
            problem,
            marks,
            estimands.covariate_influence,
            make,
            people.count,
            self.least,
        )
        return np.array(found)[:, : int(problem.used)]

    def measure(
        self, make: Maker, marks: tuple[np.ndarray, ...], people: Population
    ) -> tuple[Measured, Student]:
        """An estimand with its variance in each group, and the law for its intervals."""
        fitted, inside = self.linearised(make, marks, people)
        if not people.own:
            inside = inside._replace(covariate_variance=0.0)
        measured = Measured.of(fitted, inside, self.covariance, self.flat)
        law, sample = self.student(inside.gradient), self.prepared.respondents.sample
        if not people.own or (sample is None and self.prepared.spec.group is None):
            return measured, law
        influence, variances = self.influence(make, marks, people), []
        separate = self._sizes(people)[2]
        for g, slope in enumerate(inside.gradient):
            rows, mean_of = people.members(g, influence.shape[1]), None
            if sample is not None and separate[g]:
                # Its estimate is a mean of its own rows, so it is treated as that domain would be.
                mean_of = sample.weights * rows
                law.df[g], law.kept[g] = sample.student_of_means(np.flatnonzero(rows))
            variances.append(self.variance(slope, influence * rows, mean_of))
        return measured._replace(variance=np.array(variances)), law

    def _sizes(self, people: Population) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Respondents' worth of information on each group: in all, and from its own answers.

        The last array marks the groups for which those are the same.
        """
        respondents, rows = self.prepared.respondents, people.problem.rows
        size = np.maximum(people.totals(np.ones((1, len(rows.weight)))), 1e-300)
        matrices = (rows.matrices[factor.parts[0]] for factor in self.prepared.spec.traits)
        means = [people.totals(x[0] if len(x) == 1 else x.mean(0)) / size for x in matrices]
        effective, own = effective_size(respondents.n, means), people.own * size
        separate = effective < own * (1 + 1e-6)
        efficiency = respondents.effective_n / respondents.n
        if respondents.sample is not None and people.own and people.groups is not None:
            # Kish's effective size of a group is its weights' total squared, over their squares.
            efficiency = np.where(separate, size / people.totals(rows.weight[None]), efficiency)
        return effective * efficiency, own * efficiency, separate[:, 0]

    @property
    def flexible(self) -> bool:
        """Whether the model or the sample has more to it than the states' shares."""
        has_more = self.prior is not None or self.sandwich is not None
        return has_more or not self.prepared.has_shares_only

    @property
    def everyone(self) -> Population:
        return Population(self.prepared.problem, None, True)

    def shares(self, events: Events, people: Population, level: float) -> pd.DataFrame:
        # A known share of evaders confines some shares to part of [0, 1], or fixes them.
        least, span = events.members.min(1), np.ptp(events.members, axis=1)
        members = (events.members - least[:, None]) / np.maximum(span, 1e-300)[:, None]
        events = replace(events, members=members)
        measured, law = self.measure(estimands.shares, (members, events.given), people)
        estimate, se, lower, upper = group_shares(
            measured,
            *self._sizes(people)[:2],
            law.critical_value(level),
            device_variance(self.prepared, events, people),
            self.flexible,
            self.prepared.is_saturated,
            self._by_moments(events, people),
        )
        ends = (least + span * end for end in (lower, upper))
        return as_table(
            people.index(events.names), Estimates(least + span * estimate, span * se, *ends)
        )

    def _by_moments(self, events: Events, people: Population) -> np.ndarray | None:
        """The moment estimates [groups, events] to set beside a weak regression's shares."""
        prepared, rows = self.prepared, people.problem.rows
        if not (people.own and self.prior is None and prepared.can_overfit):
            return None
        if not is_weak(self.optimum, prepared.setup.reach):
            return None
        weights = events.members @ prepared.setup.unbiased[:, rows.setting, rows.answer]
        return people.totals(weights) / people.totals(np.ones((1, len(rows.weight))))

    def by_state(self, level: float) -> pd.DataFrame:
        prepared = self.prepared
        names, places = outcome_layout(prepared)
        states, outcome = prepared.spec.states, prepared.problem.structure.outcome
        assert outcome is not None
        marks, values = (states.members * states.given,), np.asarray(prepared.problem.rows.outcome)
        measured, law = self.measure(estimands.outcome_by_state, marks, self.everyone)
        z = np.broadcast_to(law.critical_value(level), measured.value.shape)
        z = z.reshape(len(states.names), -1)[:, 1:]
        seen = self.shares(states, self.everyone, level)["lower"].to_numpy() > 0
        n, extent = prepared.respondents.effective_n, (values.min(), values.max())
        estimates = fitted_outcome(measured, outcome, n, z, extent, seen)
        return estimate_table(names, *(part.ravel()[places] for part in estimates))

    def totals(self, events: Events, level: float) -> pd.DataFrame:
        if self.sandwich is None:
            raise InputError("Totals need the sampling weights. Fit with survey=rb.Survey(...).")
        shares, marks = self.shares(events, self.everyone, level), (events.members, events.given)
        gradient = self.linearised(estimands.shares, marks, self.everyone)[1].gradient[0]
        errors = self.sandwich.linearise(
            gradient, self.influence(estimands.shares, marks, self.everyone)
        )
        variance = self.sandwich.sample.total_variance(shares.to_numpy()[:, 0], *errors)
        return self.sandwich.sample.totals(shares, variance, level)

    def associations(self, level: float) -> pd.DataFrame:
        spec = self.prepared.spec
        pairs, cells = spec.pairs()
        found, law = self.measure(estimands.associations, (cells, spec.compliers), self.everyone)
        z = np.max(law.critical_value(level))
        (r, log_odds), (r_se, log_se) = (
            found.value.reshape(2, -1),
            found.variance.reshape(2, -1) ** 0.5,
        )
        # A ratio over an empty cell, or a correlation with an empty state, has no finite value.
        empty = (found.drift.reshape(2, -1)[1] > 1e-3) & found.boundary
        odds = np.where(empty, np.where(log_odds > 0, np.inf, 0), np.exp(log_odds))
        margin = np.where(empty, np.inf, np.minimum(z * log_se, 500))
        limits = (r - z * r_se).clip(-1), (r + z * r_se).clip(max=1)
        tables = {
            "correlation": estimate_table(
                pairs := pd.MultiIndex.from_tuples(pairs), r, r_se, *limits
            ),
            "odds_ratio": estimate_table(
                pairs,
                odds,
                np.where(empty, np.inf, odds * log_se),
                np.exp(log_odds - margin),
                np.exp(log_odds + margin),
            ),
        }
        return pd.concat(tables)


def as_table(index: Any, estimates: Estimates) -> pd.DataFrame:
    return estimate_table(index, *(np.ravel(part) for part in estimates))
