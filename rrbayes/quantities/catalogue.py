"""A fit's natural-scale tables: shares of states, overall or by group, and the outcome by state."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepare import Prepared
from rrbayes.assembly.specification import Events
from rrbayes.by_moments.states import moment_names, share_names
from rrbayes.errors import InputError
from rrbayes.likelihood.joint import Problem
from rrbayes.quantities import estimands
from rrbayes.quantities.delta import DeltaMethod
from rrbayes.quantities.intervals import (
    Estimates,
    fitted_outcome,
    group_shares,
    mean_device_variance,
)
from rrbayes.solvers.em import is_weak
from rrbayes.tables import estimate_table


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


def share_table(
    delta: DeltaMethod, events: Events, people: Population, level: float
) -> pd.DataFrame:
    # A known share of evaders confines some shares to part of [0, 1], or fixes them.
    least, span = events.members.min(1), np.ptp(events.members, axis=1)
    members = (events.members - least[:, None]) / np.maximum(span, 1e-300)[:, None]
    events = replace(events, members=members)
    measured, law = delta.measure(estimands.shares, (members, events.given), people)
    estimate, se, lower, upper = group_shares(
        measured,
        *delta.sizes(people)[:2],
        law.critical_value(level),
        device_variance(delta.prepared, events, people),
        delta.flexible,
        delta.prepared.is_saturated,
        _by_moments(delta, events, people),
    )
    ends = (least + span * end for end in (lower, upper))
    return as_table(
        people.index(events.names), Estimates(least + span * estimate, span * se, *ends)
    )


def _by_moments(delta: DeltaMethod, events: Events, people: Population) -> np.ndarray | None:
    """The moment estimates [groups, events] to set beside a weak regression's shares."""
    prepared, rows = delta.prepared, people.problem.rows
    if not (people.own and delta.prior is None and prepared.can_overfit):
        return None
    if not is_weak(delta.optimum, prepared.setup.reach):
        return None
    weights = events.members @ prepared.setup.unbiased[:, rows.setting, rows.answer]
    return people.totals(weights) / people.totals(np.ones((1, len(rows.weight))))


def by_state(delta: DeltaMethod, level: float) -> pd.DataFrame:
    prepared = delta.prepared
    names, places = outcome_layout(prepared)
    states, outcome = prepared.spec.states, prepared.problem.structure.outcome
    assert outcome is not None
    marks, values = (states.members * states.given,), np.asarray(prepared.problem.rows.outcome)
    measured, law = delta.measure(estimands.outcome_by_state, marks, delta.everyone)
    z = np.broadcast_to(law.critical_value(level), measured.value.shape)
    z = z.reshape(len(states.names), -1)[:, 1:]
    seen = share_table(delta, states, delta.everyone, level)["lower"].to_numpy() > 0
    n, extent = prepared.respondents.effective_n, (values.min(), values.max())
    estimates = fitted_outcome(measured, outcome, n, z, extent, seen)
    return estimate_table(names, *(part.ravel()[places] for part in estimates))


def totals(delta: DeltaMethod, events: Events, level: float) -> pd.DataFrame:
    if delta.sandwich is None:
        raise InputError("Totals need the sampling weights. Fit with survey=rb.Survey(...).")
    shares, marks = (
        share_table(delta, events, delta.everyone, level),
        (events.members, events.given),
    )
    gradient = delta.linearised(estimands.shares, marks, delta.everyone)[1].gradient[0]
    errors = delta.sandwich.linearise(
        gradient, delta.influence(estimands.shares, marks, delta.everyone)
    )
    variance = delta.sandwich.sample.total_variance(shares.to_numpy()[:, 0], *errors)
    return delta.sandwich.sample.totals(shares, variance, level)


def associations(delta: DeltaMethod, level: float) -> pd.DataFrame:
    spec = delta.prepared.spec
    pairs, cells = spec.pairs()
    found, law = delta.measure(estimands.associations, (cells, spec.compliers), delta.everyone)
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
        "correlation": estimate_table(pairs := pd.MultiIndex.from_tuples(pairs), r, r_se, *limits),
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
