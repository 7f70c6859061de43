"""Predictions for single rows, on a named scale."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rrbayes.core.estimands import Linearised
from rrbayes.core.factors import Predictors
from rrbayes.core.information import row_gradients
from rrbayes.core.intervals import Estimates, Measured, fitted_shares
from rrbayes.core.likelihood import Problem, linear_predictors, log_prior_state, pull_inside
from rrbayes.core.verdict import NEGLIGIBLE
from rrbayes.errors import InputError, check_option
from rrbayes.survey import columns
from rrbayes.survey.natural import DeltaMethod, Population, as_table, device_variance
from rrbayes.tables import critical_value


@partial(jax.jit, static_argnames="least")
def _row_shares(
    theta: jax.Array, problem: Problem, members: jax.Array, given: jax.Array, least: float
) -> Linearised:
    """Shares in each row; `members` and `given` are [quantities, states, settings]."""

    def shares(predictors: Predictors) -> jax.Array:
        chance = jnp.exp(log_prior_state(predictors, problem))
        top, bottom = (
            marks[..., problem.rows.setting] * chance for marks in (members * given, given)
        )
        return top.sum(1) / bottom.sum(1)

    predictors = linear_predictors(theta, problem)
    predictors = pull_inside(predictors, problem, least) if least else predictors
    gradient = row_gradients(shares, predictors, problem).T
    return Linearised(
        shares(predictors).T, gradient, jnp.zeros((len(gradient), 1)), problem.rows.weight
    )


def predict(delta: DeltaMethod, data: Any, scale: str, level: float) -> pd.DataFrame:
    check_option("scale", scale, ["trait", "link", "answer"])
    prepared, z = delta.prepared, critical_value(level)
    spec, respondents = prepared.spec, prepared.respondents
    frame = respondents.frame.iloc[respondents.kept] if data is None else columns.as_frame(data)
    problem, usable = prepared.for_new_rows(frame, prepared.hidden_parts)
    used = int(problem.used)
    if scale == "link":
        names, estimates = _linear(delta, problem, z)
    else:
        events, device = spec.prevalences(), (0.0, 0.0)
        names, members, given = events.names, events.members[..., None], events.given[..., None]
        if scale == "trait":
            device = device_variance(prepared, events, Population(problem, None, False))
        else:
            table = spec.design.tabulate(frame[usable])
            first = int(spec.design.answer_count == 2)
            names = spec.design.answer_labels[first:]
            members = np.moveaxis(table.chances, -1, 0)[first:].reshape(
                len(names), len(spec.trait.codes), -1
            )
            given = np.ones_like(members)
            problem = problem.with_rows(setting=np.resize(table.setting, len(problem.rows.setting)))  # pyright: ignore
        found = delta.linearised(_row_shares, problem, members, given)
        found = [Linearised(*(part[:used] for part in each)) for each in found]
        traits = [
            problem.rows.matrices[factor.parts[0]][..., :used].mean(0).T for factor in spec.traits
        ]
        size = np.minimum(delta.effective_size([x + 1e-100 for x in traits]), 1e15)[:, None]
        estimates = fitted_shares(
            Measured.of(*found, delta.point[1], delta.flat),
            size,
            z,
            device,
            cautious=scale == "trait" and prepared.is_saturated and delta.flexible,
            extrapolated=not prepared.is_saturated,
        )
        if scale == "answer":
            reachable = members[..., np.asarray(problem.rows.setting[:used])]
            limits = (np.clip(end, reachable.min(1).T, reachable.max(1).T) for end in estimates[2:])
            estimates = Estimates(*estimates[:2], *limits)
    every = np.full((4, len(frame), len(names)), np.nan)
    every[:, usable] = estimates
    index = frame.index
    if len(names) > 1:
        index = Population(problem, index, False).index(names)
    return as_table(index, Estimates(*every))


def _linear(delta: DeltaMethod, problem: Problem, z: float) -> tuple[list[str], Estimates]:
    if len(delta.prepared.spec.traits) > 1:
        raise InputError("scale='link' needs a single trait formula. Use scale='trait'.")
    names, where = list(delta.prepared.parts[0].names), problem.part_slices[0]
    x = np.asarray(problem.rows.matrices[0])[0, :, : int(problem.used)].T
    places = np.arange(where.start, where.stop).reshape(len(names), -1)
    optimum = delta.optimum
    estimate = x @ np.asarray(optimum.theta)[places].T
    covariance = np.asarray(optimum.covariance)
    se = np.sqrt(np.abs([(x @ covariance[np.ix_(own, own)] * x).sum(1) for own in places])).T
    drift = np.array([np.linalg.norm(x @ delta.flat[own], axis=1) for own in places]).T
    infinite = drift > NEGLIGIBLE * np.linalg.norm(x, axis=1, keepdims=True)
    margin = np.where(infinite, np.inf, z * se)
    limits = estimate - margin, estimate + margin
    return names, Estimates(
        np.where(infinite, np.copysign(np.inf, estimate), estimate), margin / z, *limits
    )
