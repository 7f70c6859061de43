"""Plots of a fitted model: its estimates, its predictions and the path of EM."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrbayes.canvas import axes_or_new, literal
from rrbayes.errors import InputError, check_option, listing
from rrbayes.plots import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rrbayes.bayes.result import Posterior
    from rrbayes.fitting.fit import Fit

_MOST_CURVES = 10


def estimates(
    tables: pd.DataFrame | Mapping[str, pd.DataFrame],
    *,
    reference: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Any table of estimates, one row a point with its interval.

    An estimate or a limit that is not finite is named at the edge.

    Parameters
    ----------
    tables
        Such as ``fit.effects()`` or ``fit.prevalence(by="sex")``, or a dict of them by label.
    reference
        Where to draw a line, such as 0 for differences and 1 for ratios.
    """
    named = dict(tables) if isinstance(tables, Mapping) and tables else {None: tables}
    for table in named.values():
        marks.check_table(table, ["estimate", "lower", "upper"], "prevalence(), effects() or such")
    keyed: dict[Any, Any] = named
    rows = list(dict.fromkeys(row for table in keyed.values() for row in table.index))
    ax = axes_or_new(ax, height=1.2 + len(rows) * (0.2 + 0.12 * len(keyed)))
    for places, (label, table) in zip(
        marks.side_by_side(len(rows), len(keyed), 0.6), keyed.items(), strict=True
    ):
        y, values = places[[rows.index(row) for row in table.index]], table.to_dict("list")
        label = None if label is None else literal(label)
        colour = ax.plot(table["estimate"], y, "o", ms=5, label=label)[0].get_color()
        ax.hlines(y, table["lower"], table["upper"], color=colour)
        for place, *own in zip(
            y, values["estimate"], values["lower"], values["upper"], strict=True
        ):
            if not np.isfinite(own).all():
                text = "{:.3g} ({:.3g} to {:.3g})".format(*own).replace("inf", "∞")
                where = ax.get_yaxis_transform()
                ax.text(0.01, place - 0.1, text, color=colour, transform=where, size="small")
    if reference is not None:
        ax.axvline(reference, **marks.GUIDE)
    ax.set_yticks(range(len(rows)), list(map(literal, rows)))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return marks.finish(ax, "estimate", "")


def coefficients(
    results: Any,
    *,
    intercepts: bool = False,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Link-scale coefficients with their intervals.

    Parameters
    ----------
    results
        A fit, a posterior or a bootstrap, or a dict of them by label.
    intercepts
        Whether to show intercepts beside slopes, which they often dwarf.
    level
        Of the intervals.
    """

    def table(result: Any) -> pd.DataFrame:
        if not hasattr(result, "coefficient_table"):
            raise InputError(
                f"coefficients() takes a fit or a posterior, not a {type(result).__name__}. "
                "For a table, use rb.plots.estimates."
            )
        whole = result.coefficient_table(level=level)
        slopes = whole[whole.index.get_level_values(-1) != "Intercept"]
        return whole if intercepts or slopes.empty else slopes

    several = isinstance(results, Mapping)
    tables = {name: table(own) for name, own in results.items()} if several else table(results)
    ax = estimates(tables, reference=0, ax=ax)
    ax.set_xlabel(f"coefficient on the link scale, with {100 * level:g}% interval")
    return ax


def prevalence(
    result: "Fit | Posterior",
    over: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """The predicted prevalence along one covariate, with a pointwise band.

    Parameters
    ----------
    result
        A fit or a posterior.
    over
        The covariate on the horizontal axis. A category gets points in place of a line.
    by
        A covariate whose values each get a curve.
    at
        Values of the other covariates. By default a number is held at its median and a category
        at its commonest level. The title states them.
    level
        Of the band.
    """
    if not hasattr(result, "prepared"):
        raise InputError(f"prevalence() takes a fit or a posterior, not a {type(result).__name__}.")
    prepared = result.prepared
    if not (known := prepared.spec.trait_covariates):
        raise InputError("The trait's formula has no covariate. Add one, as in 'answer ~ age'.")
    check_option("over", over, known)
    check_option("by", by, [None, *(name for name in known if name != over)])
    held = [name for name in known if name not in (over, by)]
    if not (isinstance(at, Mapping | None) and set(at or ()) <= set(held)):
        raise InputError(f"at={at!r} must be a dict of values for some of [{listing(held)}].")
    people, declared = prepared.respondents, prepared.spec.covariates
    columns = {name: people.variables[name] for name in declared}
    typical = {n: _typical(own, people.weights, declared[n]) for n, own in columns.items()}
    typical |= at or {}
    x, groups = _levels(columns[over]), [None] if by is None else _levels(columns[by])
    if len(groups) > _MOST_CURVES:
        raise InputError(f"by={by!r} has {len(groups):,} values. Fix it with at= instead.")
    is_number = not isinstance(columns[over], pd.Categorical) and not declared[over] and len(x) > 2
    x = np.linspace(x[0], x[-1], 100) if is_number else x
    frames = (pd.DataFrame(typical | {over: x} | ({by: group} if by else {})) for group in groups)
    table = result.predict(pd.concat(frames, ignore_index=True), level=level)

    names = prepared.spec.states.prevalences().names
    rows = np.arange(len(table)).reshape(len(groups), len(x), len(names))
    ax, places = axes_or_new(ax), marks.side_by_side(len(x), len(groups) * len(names), 0.4)
    for place, (g, q) in zip(places, product(range(len(groups)), range(len(names))), strict=True):
        words = (_shown(groups[g]),) * bool(by) + (names[q],) * (len(names) > 1)
        draw = marks.curve if is_number else marks.points
        draw(ax, x if is_number else place, table.iloc[rows[g, :, q]], literal(words) or None)
    if not is_number:
        marks.name_ticks(ax, map(_shown, x))
    if held:
        title = "at " + ", ".join(f"{name} = {_shown(typical[name])}" for name in held)
        ax.set_title(literal(title), size="small", wrap=True)
    ax.set_ylim(bottom=0, auto=None)
    return marks.finish(ax, over, f"predicted prevalence, with {100 * level:g}% interval", by)


def trace(
    fit: "Fit", quantities: str | Sequence[str] | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """The iterates of plain EM.

    Parameters
    ----------
    fit
        From ``model.fit(data, method="em")``.
    quantities
        Columns of `fit.trace`, such as ``["mean[0]", "mean[1]"]``. By default the log-likelihood.
    """
    if not isinstance(table := getattr(fit, "trace", None), pd.DataFrame):
        raise InputError(f'trace() takes a fit by method="em", not a {type(fit).__name__}.')
    names = [quantities] if isinstance(quantities, str) else list(quantities or table.columns[:1])
    for name in names:
        check_option("quantities", name, table.columns)
    ax = axes_or_new(ax)
    for name in names:
        ax.plot(table[name], label=literal(name) if len(names) > 1 else None)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.locator_params(axis="x", integer=True)
    return marks.finish(ax, "EM iteration", names[0] if len(names) == 1 else "estimate")


def _levels(values: Any) -> list[Any]:
    if isinstance(values, pd.Categorical):
        return list(values.remove_unused_categories().categories)
    return np.unique(values).tolist()


def _typical(values: Any, weights: np.ndarray, is_category: bool) -> Any:
    if is_category or isinstance(values, pd.Categorical):
        codes, levels = pd.factorize(values, sort=True)
        return levels[np.argmax(np.bincount(codes, weights))]
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _shown(value: Any) -> str:
    return (
        f"{value:.{15 if value.is_integer() else 5}g}" if isinstance(value, float) else str(value)
    )
