"""Predictions for single rows, on a named scale."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rrbayes.assembly.populations import Population
from rrbayes.assembly.prepared import Prepared
from rrbayes.data import columns
from rrbayes.errors import InputError, check_level, check_option
from rrbayes.likelihood.chunks import in_pieces
from rrbayes.likelihood.factors import Predictors
from rrbayes.likelihood.information import row_gradients
from rrbayes.likelihood.joint import log_prior_state
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.quantities.delta import DeltaMethod
from rrbayes.quantities.estimands import Linearised
from rrbayes.quantities.intervals import Estimates, effective_size, fitted_shares
from rrbayes.running.programs import compiled
from rrbayes.solvers.verdict import NEGLIGIBLE
from rrbayes.tables import estimate_table

_GRADIENT_CELLS = 2**20


class Request(NamedTuple):
    """The rows to predict for, and what to predict. The link scale has no `members` or `given`."""

    labels: pd.Index
    usable: np.ndarray
    problem: Problem
    names: list[str]
    members: Any = None  # [quantities, states, settings]
    given: Any = None

    def table(self, estimates: Any) -> pd.DataFrame:
        """From the four columns of the usable rows, [4, rows, quantities]."""
        every = np.full((4, len(self.labels), len(self.names)), np.nan)
        every[:, self.usable] = estimates
        index = self.labels
        if len(self.names) > 1:
            index = Population(self.problem, index).index(self.names)
        return estimate_table(index, *every.reshape(4, -1))


def request(prepared: Prepared, data: Any, scale: str) -> Request:
    check_option("scale", scale, ["trait", "link", "answer"])
    spec, respondents = prepared.spec, prepared.respondents
    frame = (
        respondents.frame.iloc[respondents.units.kept] if data is None else columns.as_frame(data)
    )
    problem, usable = prepared.for_new_rows(frame)
    if scale == "link":
        if len(spec.traits) > 1:
            raise InputError("scale='link' needs a single trait formula. Use scale='trait'.")
        return Request(frame.index, usable, problem, list(prepared.parts[0].names))
    if scale == "trait":
        events = spec.states.prevalences()
        marks = events.members[..., None], events.given[..., None]
        return Request(frame.index, usable, problem, list(events.names), *marks)
    spec.check_listed("scale='answer'")
    table = spec.design.tabulate(frame.loc[usable])
    first = int(spec.design.answer_count == 2)
    names = spec.design.answer_labels[first:]
    members = np.moveaxis(table.chances, -1, 0)[first:].reshape(
        len(names), len(spec.states.trait.codes), -1
    )
    problem = problem.with_rows(setting=np.resize(table.setting, len(problem.rows.setting)))
    return Request(frame.index, usable, problem, names, members, np.ones_like(members))


def shares_by_row(
    predictors: Predictors, problem: Problem, members: jax.Array, given: jax.Array
) -> jax.Array:
    """Shares [quantities, rows]; `members` and `given` are [quantities, states, settings]."""
    chance = jnp.exp(log_prior_state(predictors, problem))
    top, bottom = (marks[..., problem.rows.setting] * chance for marks in (members * given, given))
    return top.sum(1) / bottom.sum(1)


@compiled(static=["least"])
def _row_shares(
    theta: jax.Array, problem: Problem, members: jax.Array, given: jax.Array, least: float
) -> Linearised:
    shares = partial(shares_by_row, problem=problem, members=members, given=given)
    predictors = linear_predictors(theta, problem, least)
    gradient = row_gradients(shares, predictors, problem).T
    return Linearised(shares(predictors).T, gradient, jnp.zeros((len(gradient), 1)))


def predict(delta: DeltaMethod, data: Any, scale: str, level: float) -> pd.DataFrame:
    check_level(level)
    prepared = delta.prepared
    asked = request(prepared, data, scale)
    device = None
    if scale == "trait":
        device = delta.device_variance(asked.members[..., 0], Population(prepared.problem))
    # Each row has a gradient for each quantity, which is too much to hold for all rows at once.
    rows = max(_GRADIENT_CELLS // (len(delta.optimum.theta) * len(asked.names)), 1)
    found = [
        _linear(delta, piece, level)
        if scale == "link"
        else _shares(delta, asked, piece, device, level)
        for piece in in_pieces(asked.problem, min(rows, 2**15))
    ]
    return asked.table(np.concatenate(found, axis=1))


def _shares(
    delta: DeltaMethod, asked: Request, problem: Problem, device: Any, level: float
) -> Estimates:
    """Shares of the trait, given the `device`'s variance, or without it those of the answers."""
    prepared, used = delta.prepared, int(problem.used)
    both = delta.at_both_points(_row_shares, used, asked.members, asked.given, over=problem)
    matrices = (problem.rows.matrices[factor.parts[0]] for factor in prepared.spec.traits)
    estimates = fitted_shares(
        delta.measured(*both),
        effective_size(
            prepared.units.n * prepared.units.efficiency,
            [x[..., :used].mean(0).T for x in matrices],
        ),
        delta.errors.student(both[1].gradient).critical_value(level),
        (0.0, 0.0) if device is None else device,
        cautious=device is not None and prepared.is_saturated and delta.is_flexible,
        extrapolated=not prepared.is_saturated,
    )
    if device is not None:
        return estimates
    reachable = asked.members[..., np.asarray(problem.rows.setting[:used])]
    limits = (np.clip(end, reachable.min(1).T, reachable.max(1).T) for end in estimates[2:])
    return Estimates(*estimates[:2], *limits)


def _linear(delta: DeltaMethod, problem: Problem, level: float) -> Estimates:
    names, where = list(delta.prepared.parts[0].names), problem.part_slices[0]
    x = np.asarray(problem.rows.matrices[0])[0, :, : int(problem.used)].T
    places = np.arange(where.start, where.stop).reshape(len(names), -1)
    optimum = delta.optimum
    estimate = x @ np.asarray(optimum.theta)[places].T
    covariance = delta.finite_covariance
    se = np.sqrt(np.abs([(x @ covariance[np.ix_(own, own)] * x).sum(1) for own in places])).T
    drift = np.array([np.linalg.norm(x @ delta.flat[own], axis=1) for own in places]).T
    infinite = drift > NEGLIGIBLE * np.linalg.norm(x, axis=1, keepdims=True)
    se = np.where(infinite, np.inf, se)
    gradients = (x @ np.eye(len(covariance))[own] for own in places)
    limits = [
        delta.wald_limits(g, estimate[:, k], se[:, k], level) for k, g in enumerate(gradients)
    ]
    estimate = np.where(infinite, np.copysign(np.inf, estimate), estimate)
    return Estimates(estimate, se, *np.transpose(limits, (1, 2, 0)))
