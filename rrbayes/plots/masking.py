"""Plots of masked data: recovered densities, and what a noise hides and costs."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from rrbayes.canvas import axes_or_new, literal
from rrbayes.channels.masked_inputs import numbers
from rrbayes.errors import InputError, check_option
from rrbayes.masking import Density, unmask
from rrbayes.plots import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COSTS = {
    "ks_distance": "error of the unmasked distribution (KS distance)",
    "se_ratio": "factor on the standard error of the mean",
}


def density(
    estimate: Density, *, truth: Any = None, level: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """An unmasked density with its band, as `Density.plot` draws it.

    Parameters
    ----------
    estimate
        From `rb.unmask` or a parametric fit.
    truth
        The true values, if you hold them, for a histogram. That figure is then confidential.
    level
        Of the pointwise band.
    """
    if not isinstance(estimate, Density):
        raise InputError(f"density() takes the result of rb.unmask, not {type(estimate).__name__}.")
    ax = estimate.plot(ax, level)
    if truth is not None:
        _histogram(ax, estimate, truth, *estimate.quantile([0.005, 0.995]))
    return marks.finish(ax, estimate.name, "density")


def approximants(
    masked: Any,
    noise: Any,
    orders: Sequence[int] = (5, 10, 15),
    *,
    bounds: tuple[float | None, float | None] | None = None,
    truth: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Lin's approximant at several orders, each cut at zero and scaled to be a density.

    Parameters
    ----------
    masked, noise, bounds
        As in `rb.unmask`.
    orders
        The degrees to draw.
    truth
        As in `density`.
    """
    if np.ndim(orders) != 1 or not len(orders):
        raise InputError(f"orders={orders!r} must be a list of degrees, such as [5, 10].")
    found: list[Any] = []
    for order in orders:
        found.append(unmask(masked, noise, method="legendre", bounds=bounds, order=order))
        bounds = found[0].bounds
    ax, x = axes_or_new(ax), np.linspace(*found[0].bounds, num=600)
    for own in found:
        ax.plot(x, own.pdf(x), label=f"order {own.order}")
    if truth is not None:
        _histogram(ax, found[0], truth, x[0], x[-1])
    ax.set_ylim(bottom=0, auto=None)
    return marks.finish(ax, found[0].name, "density")


def risk_utility(
    table: pd.DataFrame,
    cost: Literal["ks_distance", "se_ratio"] = "ks_distance",
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each candidate noise's disclosure risk against its cost to analysts. Lower left is best.

    Parameters
    ----------
    table
        From `rb.masking.compare_noise`.
    cost
        The column for the horizontal axis.
    """
    check_option("cost", cost, _COSTS)
    marks.check_table(table, [cost, "risk", "blind"], "rb.masking.compare_noise")
    ax = axes_or_new(ax)
    for marker, (name, x, risk) in zip(cycle(marks.MARKERS), table[[cost, "risk"]].itertuples()):
        ax.plot(x, risk, marker, label=literal(name))
    ax.axhline(table["blind"].to_numpy().max(), label="guessing blind", **marks.GUIDE)
    # From no cost and no risk, so that small differences look small.
    ax.update_datalim([(float(cost == "se_ratio"), 0)])
    ax.autoscale_view()
    ax.set_ylim(bottom=0, auto=None)
    return marks.finish(ax, _COSTS[cost], "share of records guessed")


def _histogram(ax: "Axes", estimate: Density, truth: Any, low: float, high: float) -> None:
    """On the scale of `Density.pdf`: point masses count in the total, but get no bar."""
    values = numbers(truth, "truth")
    atoms = [float(str(name)[len("share[") : -1]) for name in estimate.point_masses().index]
    spread = values[~np.isclose(values[:, None], atoms, rtol=1e-9, atol=0).any(1)]
    bins = int(np.clip(1.5 * len(values) ** 0.5, 10, 60))
    counts, edges = np.histogram(spread, bins, (low, high))
    heights = counts / len(values) / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color="0.85", zorder=0, label="true values")
