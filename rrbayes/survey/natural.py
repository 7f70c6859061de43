"""A fit's natural-scale tables: shares of states, overall or by group, and the outcome by state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from rrbayes.core import estimands
from rrbayes.core.estimands import Linearised
from rrbayes.core.intervals import (
    Estimates,
    Measured,
    fitted_outcome,
    fitted_shares,
    mean_device_variance,
)
from rrbayes.core.likelihood import Problem
from rrbayes.core.solver import Optimum
from rrbayes.core.verdict import JUST_INSIDE, boundary_covariance
from rrbayes.errors import InputError, listing
from rrbayes.precision import float64
from rrbayes.survey import columns
from rrbayes.survey.matrices import padded
from rrbayes.survey.moments import moment_names, share_names
from rrbayes.survey.prepare import Prepared
from rrbayes.survey.specification import Events
from rrbayes.tables import critical_value, estimate_table

MAX_GROUPS = 2000


@partial(jax.jit, static_argnames=("groups", "least"))
def _shares(
    theta: jax.Array,
    problem: Problem,
    members: jax.Array,
    given: jax.Array,
    groups: int,
    least: float,
) -> Linearised:
    return estimands.linearise(estimands.shares(members, given), theta, problem, groups, least)


@partial(jax.jit, static_argnames="least")
def _outcome(theta: jax.Array, problem: Problem, states: jax.Array, least: float) -> Linearised:
    return estimands.linearise(
        estimands.outcome_by_state(states, problem), theta, problem, 1, least
    )


_boundary_covariance = jax.jit(boundary_covariance)


@dataclass(frozen=True)
class Population:
    """The rows to average over, in groups."""

    problem: Problem
    groups: pd.Index | None
    own: bool  # whether these are the fitted respondents, a sample of the population

    @property
    def count(self) -> int:
        return 1 if self.groups is None else len(self.groups)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Weighted totals [groups, k] of `values` [k, rows]."""
        rows = self.problem.rows
        if rows.group is None:
            return (values @ rows.weight)[None]
        return np.array(
            [np.bincount(rows.group, own * rows.weight, self.count) for own in values]
        ).T

    def index(self, names: list[str]) -> pd.Index:
        if self.groups is None or names == ["prevalence"]:
            return pd.Index(names) if self.groups is None else self.groups
        keys = self.groups.repeat(len(names)).to_frame(index=False)
        keys.insert(keys.shape[1], "quantity", np.tile(names, self.count), allow_duplicates=True)
        return pd.MultiIndex.from_frame(keys)


def population(
    prepared: Prepared, by: str | Sequence[str] | None, data: Any, counts: str | None
) -> Population:
    names = [] if by is None else [by] if isinstance(by, str) else list(by)
    if data is None:
        if counts is not None:
            raise InputError("counts= belongs to new data. Pass data= too, or leave it out.")
        if not names:
            return Population(prepared.problem, None, True)
        problem, keys = (
            prepared.by_respondent,
            [prepared.respondents.column(name) for name in names],
        )
        modelled = {
            v for part in prepared.hidden_parts for v in prepared.parts[part].terms.variables
        }
        if absent := [name for name in names if name not in modelled]:
            raise InputError(
                f"{listing(absent)} is not in the trait's formula, so the fit cannot show how its "
                "groups differ. Add it to the formula and fit again."
            )
    else:
        frame = columns.as_frame(data)
        problem, usable = prepared.for_new_rows(frame, prepared.hidden_parts)
        if not usable.all():
            raise InputError(
                f"Row {listing([frame.index[np.argmin(usable)]])} of the new data lacks a value "
                "that the model needs. Fill or drop such rows."
            )
        if counts is not None:
            series = columns.column(frame, counts)
            if (bad := ~((weight := columns.numbers(series)) >= 0)).any() or not weight.any():
                columns.refuse_cell(series, bad, "but counts must be 0 or more, and not all 0.")
            problem = problem.with_rows(weight=padded(weight, len(problem.rows.weight)))  # pyright: ignore
        keys = [columns.column(frame, name) for name in names]
        if not keys:
            return Population(problem, None, False)
    levels = pd.DataFrame({key.name: columns.categories(key) for key in keys})
    grouped = levels.groupby(names, observed=True, dropna=False)
    if grouped.ngroups > MAX_GROUPS:
        raise InputError(
            f"by={by!r} makes {grouped.ngroups:,} groups, and the limit is {MAX_GROUPS:,}. Use "
            "predict() for single rows."
        )
    group = padded(grouped.ngroup().to_numpy(np.int32), len(problem.rows.weight))
    return Population(problem.with_rows(group=group), grouped.size().index, data is None)  # pyright: ignore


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
    penalised: bool

    @cached_property
    def flat(self) -> np.ndarray:
        return np.asarray(self.optimum.directions * self.optimum.flat)

    @cached_property
    @float64
    def point(self) -> tuple[np.ndarray, np.ndarray]:
        """Where variances are measured, and the parameters' covariance there."""
        if not self.flat.any():
            return np.asarray(self.optimum.theta), np.asarray(self.optimum.covariance)
        found = _boundary_covariance(self.optimum, self.prepared.on_device, self.prepared.setup)
        return np.array(found[0]), np.array(found[1])

    @float64
    def linearised(
        self, kernel: Any, problem: Problem, *arguments: Any, **options: Any
    ) -> list[Any]:
        """A kernel's result at the fit, and where variances are measured."""
        problem = self.prepared.on_device if problem is self.prepared.problem else problem
        points = [(self.optimum.theta, 0.0)]
        points += [(self.point[0], JUST_INSIDE)] if self.flat.any() else []
        found = [
            kernel(theta, problem, *arguments, least=least, **options) for theta, least in points
        ]
        return jax.tree.map(np.array, [found[0], found[-1]])

    def effective_size(self, means: list[np.ndarray]) -> np.ndarray:
        """Respondents' worth of information at the trait parts' mean columns, [..., terms]."""
        return self.prepared.respondents.n / np.max([(x**2).sum(-1) for x in means], axis=0)

    @property
    def flexible(self) -> bool:
        """Whether the model has more to it than the states' shares."""
        return self.penalised or len(self.optimum.theta) >= len(self.prepared.problem.log_device)

    def shares(self, events: Events, people: Population, level: float) -> pd.DataFrame:
        z, problem = critical_value(level), people.problem
        fitted, inside = self.linearised(
            _shares, problem, events.members, events.given, groups=people.count
        )
        if not people.own:
            inside = inside._replace(covariate_variance=0.0)
        size = np.maximum(fitted.size, 1e-300)[:, None]
        matrices = (problem.rows.matrices[f.parts[0]] for f in self.prepared.spec.traits)
        means = [people.totals(x[0] if len(x) == 1 else x.mean(0)) / size for x in matrices]
        effective = np.maximum(self.effective_size(means), 1e-300)[:, None]
        # A group whose indicator is in the model is estimated from its own answers.
        by_itself = people.own & (effective < size * (1 + 1e-6))
        estimates = fitted_shares(
            Measured.of(fitted, inside, self.point[1], self.flat),
            effective,
            z,
            device_variance(self.prepared, events, people),
            cautious=by_itself & self.flexible,
            extrapolated=~by_itself & (not self.prepared.is_saturated),
        )
        return as_table(people.index(events.names), estimates)

    def by_state(self, level: float) -> pd.DataFrame:
        prepared, z = self.prepared, critical_value(level)
        names, places = outcome_layout(prepared)
        states, rows = prepared.spec.states, prepared.problem.rows
        found = self.linearised(_outcome, prepared.problem, states.members * states.given)
        outcome = prepared.problem.structure.outcome
        assert outcome is not None
        extent = np.min(rows.outcome), np.max(rows.outcome)  # pyright: ignore
        shares = self.shares(states, Population(prepared.problem, None, True), level)
        measured, n = Measured.of(*found, self.point[1], self.flat), prepared.respondents.n
        estimates = fitted_outcome(measured, outcome, n, z, extent, shares["lower"].to_numpy() > 0)
        return estimate_table(names, *(part.ravel()[places] for part in estimates))


def as_table(index: Any, estimates: Estimates) -> pd.DataFrame:
    return estimate_table(index, *(np.ravel(part) for part in estimates))
