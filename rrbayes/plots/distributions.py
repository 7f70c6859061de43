"""A variable's distribution in each hidden state, by moments or under a fitted family."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rrbayes.by_moments.hidden_states import Moments
from rrbayes.canvas import axes_or_new, literal
from rrbayes.errors import InputError
from rrbayes.fitting.fit import Fit
from rrbayes.likelihood.families import Family
from rrbayes.likelihood.joint import log_outcome, log_prior_state
from rrbayes.likelihood.problem import Problem, linear_predictors
from rrbayes.plots import marks
from rrbayes.running.precision import float64
from rrbayes.running.programs import compiled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rrbayes.bayes.result import Posterior

_MOST_BARS, _GRID, _DRAWS = 20, 150, 200


def by_state(
    result: "Moments | Fit | Posterior", *, level: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """The distribution of the observed variable in each hidden state.

    Parameters
    ----------
    result
        From `rb.moments` with `variable=`, for shares that assume no family (a numeric variable is
        cut into classes); or a fit or posterior with an `outcome=`, for its fitted family, averaged
        over each state's covariates.
    level
        Of the intervals: on each share or, for a numeric family, on the means in the legend.
    """
    if isinstance(result, Moments):
        name, trait, states = result.variable, "trait", result.design.states
        table, family = result.in_classes().by_state(level=level), "categorical"
    elif hasattr(result, "prepared"):
        spec, table = result.prepared.spec, result.by_state(level=level)
        name, trait, states = spec.outcome, ", ".join(spec.responses), spec.states.trait.labels
        family = spec.family
    else:
        raise InputError(
            f"by_state() takes the result of rb.moments, Model.fit or Model.sample, not a "
            f"{type(result).__name__}. A saved result needs a refit."
        )
    labels = list(map(literal, ("no", "yes") if tuple(states) == (0, 1) else states))
    ax, height = axes_or_new(ax), "share"
    if isinstance(family, Family):
        _draw_family(ax, result, family, table.to_numpy()[: len(states)], labels)
        height = "share" if family.support == "count" else "density"
    else:
        first = table.index[: len(table) // len(states)]
        values = [str(row).removeprefix(f"share[{states[0]}, ")[:-1] for row in first]
        if not isinstance(result, Moments) and result.prepared.spec.support == "binary":
            values = [result.prepared.outcome_levels[1]]
        shares, _, lower, upper = table.to_numpy().T.reshape(4, len(states), -1)
        ax.vlines(_bars(ax, values, shares, labels), lower.ravel(), upper.ravel(), "0.2", lw=1)
    ax.update_datalim([(ax.dataLim.x1, 1.3 * ax.dataLim.y1)])  # room for the legend
    ax.autoscale_view(scalex=False)
    return marks.finish(ax, name, f"{height} within the state", f"{trait} (hidden)")


def _bars(ax: "Axes", values: Sequence[Any], shares: np.ndarray, labels: list[str]) -> np.ndarray:
    places = marks.side_by_side(len(values), len(labels), 0.8)
    for x, own, label in zip(places, shares, labels, strict=True):
        label += ": not identified" * bool(np.isnan(own).all())
        ax.bar(x, own, 0.8 / len(labels), label=label, alpha=0.85)
    marks.name_ticks(ax, values)
    return places.ravel()


@float64
def _draw_family(
    ax: "Axes", result: Any, family: Family, means: np.ndarray, labels: list[str]
) -> None:
    prepared, is_count = result.prepared.exact, family.support == "count"
    people, states = prepared.respondents, prepared.spec.states.of_trait
    values = people.variables[prepared.spec.outcome]
    ends = np.quantile(values, [0.002, 0.998], weights=people.weights, method="inverted_cdf")
    grid = np.linspace(*ends, num=_GRID)
    grid = np.unique(grid.round()) if is_count else grid
    theta = result.maximum.optimum.theta[None] if isinstance(result, Fit) else result.theta
    theta = np.asarray(theta)[:: max(len(theta) // _DRAWS, 1)]
    arguments = (states.members * states.given, grid, prepared.on_device)
    heights = np.array([_outcome_density(*arguments, own) for own in theta]).mean(0)
    heights[np.isnan(means[:, 0])] = np.nan
    labels = [
        label if np.isnan(mean) else f"{label}: mean {_text(mean)} ({_text(low)} to {_text(high)})"
        for label, (mean, _, low, high) in zip(labels, means, strict=True)
    ]
    if is_count and np.ptp(grid) < _MOST_BARS:
        _bars(ax, grid.astype(int).tolist(), heights, labels)
        return
    for own, label in zip(heights, labels, strict=True):
        ax.plot(grid, own, label=label + ": not identified" * bool(np.isnan(own).all()))
    ax.set_ylim(bottom=0, auto=None)


def _text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


@compiled
def _outcome_density(states: Array, grid: Array, problem: Problem, theta: Array) -> Array:
    """The outcome's density at each of `grid` in each set of states, [states, grid]."""
    predictors = linear_predictors(theta, problem)
    chance = jnp.exp(log_prior_state(predictors, problem)) * problem.rows.weight

    def total(y: Array) -> Array:
        return states @ (
            chance * jnp.exp(log_outcome(predictors, problem.with_rows(outcome=y)))
        ).sum(1)

    return (lax.map(total, grid) / (states @ chance.sum(1))).T
