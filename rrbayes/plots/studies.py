"""Plots for choosing a method or a design: simulation studies, power and privacy."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd

from rrbayes import planning
from rrbayes.canvas import axes_or_new, literal
from rrbayes.channels.design import Design
from rrbayes.errors import InputError, check_option, listing
from rrbayes.planning.power import Plan, check_share
from rrbayes.planning.privacy import Protect
from rrbayes.plots import marks
from rrbayes.simulation.study import Study
from rrbayes.student import Student

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Measure = Literal["rmse", "sd", "bias", "mean", "coverage", "width", "rejection"]


def estimators(
    study: Study,
    quantity: str | None = None,
    measure: Measure = "rmse",
    *,
    over: str = "n",
    where: Mapping[str, Any] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """One measure of each estimator in a study, with 95% Monte Carlo intervals.

    A dashed line marks the Cramér-Rao bound, zero bias or the nominal coverage.

    Parameters
    ----------
    study
        From `rb.simulate` or `rb.simulate_masking`.
    quantity
        Whose estimates to judge. By default the study's first.
    measure
        A column of `study.summary()`.
    over
        The label of the study's grid that goes on the horizontal axis.
    where
        Values of other labels to keep, such as ``{"n": 500}``. The rest each get their own lines.
    """
    if not isinstance(study, Study):
        raise InputError(
            f"estimators() takes the result of rb.simulate, not {type(study).__name__}."
        )
    table: Any = study.summary()
    grid = list(table.columns[: list(table.columns).index("quantity")])
    quantity = quantity or table["quantity"].iloc[0]
    check_option("quantity", quantity, table["quantity"].unique())
    check_option("measure", measure, get_args(Measure))
    check_option("over", over, [name for name in grid if name != "estimator"])
    for name, value in {"quantity": quantity, **(where or {})}.items():
        check_option("where", name, [*grid, "quantity"])
        if value not in (found := list(table[name].unique())):
            raise InputError(f"where= asks for {name}={value!r}, but there are {listing(found)}.")
        table = table[table[name] == value]
    if (table := table.dropna(subset=measure)).empty:
        raise InputError(f"No estimator has a {measure} for {quantity!r}. Pick another measure.")

    ticks, ax = list(table[over].unique()), axes_or_new(ax)
    is_number = len(ticks) > 1 and pd.api.types.is_numeric_dtype(table[over])
    others = [n for n in grid if n not in (over, "estimator") and table[n].nunique() > 1]
    series = table.sort_values(over, kind="stable") if is_number else table
    series = series.groupby(["estimator", *others], sort=False, dropna=False)
    places = marks.side_by_side(len(ticks), len(series), 0.6)
    for place, marker, (key, own) in zip(places, cycle(marks.MARKERS), series):
        x = own[over] if is_number else place[[ticks.index(value) for value in own[over]]]
        words = [key[0], *(f"{n} = {v}" for n, v in zip(others, key[1:], strict=True))]
        found = Student(np.inf).table(None, own[measure], own[f"{measure}_mcse"], 0.95)
        marks.points(ax, x, found, literal(", ".join(words)), marker + "-" * is_number)
    bounds = table.dropna(subset="bound").drop_duplicates([over, *others])
    if measure in ("sd", "rmse") and len(bounds):
        label = "Cramér-Rao bound"
        for _, own in bounds.groupby(others, dropna=False) if others else [((), bounds)]:
            if is_number:
                ax.plot(
                    *own.sort_values(over)[[over, "bound"]].T.values, label=label, **marks.GUIDE
                )
            else:
                x = np.array([ticks.index(value) for value in own[over]])
                ax.hlines(own["bound"], x - 0.4, x + 0.4, label=label, **marks.GUIDE)
            label = ""
    elif measure == "bias":
        ax.axhline(0, **marks.GUIDE)
    elif measure == "coverage":
        ax.axhline(float(study.facts["intervals"][:-1]) / 100, label="nominal", **marks.GUIDE)
    if not is_number:
        marks.name_ticks(ax, ticks)
    return marks.finish(ax, over, f"{measure} of {quantity}")


def power(
    plans: Plan | pd.DataFrame | Mapping[str, Plan | pd.DataFrame],
    *,
    target: float = 0.8,
    ax: "Axes | None" = None,
) -> "Axes":
    """Power against sample size: for a difference, that of the first group.

    Parameters
    ----------
    plans
        A plan from `rb.planning`, whose analytic curve is drawn; a table from `plan.curve`, whose
        points are drawn with 95% Monte Carlo intervals; or a dict of either by label.
    target
        The power to mark. The legend gives the size at which each plan reaches it.
    """
    check_share("target", target, closed=False)
    named: dict[Any, Any] = dict(plans) if isinstance(plans, Mapping) and plans else {"": plans}
    needed = {k: own.sample_size(target).n for k, own in named.items() if isinstance(own, Plan)}
    for name in named.keys() - needed:
        marks.check_table(named[name], ["power", "mcse"], "rb.planning.prevalence or plan.curve")
    top = max(1.8 * needed[k] if k in needed else own.index.max() for k, own in named.items())
    ax, sizes = axes_or_new(ax), np.unique(np.linspace(2, top, 200).astype(int)).tolist()
    for name, own in named.items():
        if name in needed:
            label = f"{name}{': ' * (name != '')}n = {own.respondents(needed[name])}"
            colour = ax.plot(own.curve(sizes)["power"], label=literal(label))[0].get_color()
            ax.plot(needed[name], own.power(needed[name]).power, "o", color=colour)
        else:
            found = Student(np.inf).table(None, own["power"], own["mcse"], 0.95)
            marks.points(ax, own.index, found, literal(name) or None)
    ax.axhline(target, **marks.GUIDE)
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    return marks.finish(ax, "respondents n", "power")


def frontier(
    candidates: Sequence[Design] | Mapping[str, Design],
    prevalence: float,
    n: int,
    *,
    protect: Protect = "both",
    ax: "Axes | None" = None,
) -> "Axes":
    """Each design's privacy and precision, above the best that any design can do.

    The arguments are those of `rb.planning.frontier`. A design with an answer that gives a
    respondent away has no finite epsilon, and is drawn as a dotted line.
    """
    table = planning.frontier(candidates, prevalence, n, protect=protect)
    finite = [value for value in table["epsilon"] if np.isfinite(value)] or [1, 3]
    epsilons = np.linspace(0.85 * min(finite), 1.15 * max(finite), 60)
    best = [planning.best_design(epsilon=value, protect=protect) for value in epsilons]
    least = planning.frontier(best, prevalence, n, protect=protect)
    ax = axes_or_new(ax)
    ax.plot(least["epsilon"], least["se"], label="best possible", **marks.GUIDE)
    for marker, (name, epsilon, se) in zip(
        cycle(marks.MARKERS), table[["epsilon", "se"]].itertuples()
    ):
        if np.isfinite(epsilon):
            ax.plot(epsilon, se, marker, label=literal(name))
        else:
            ax.plot(epsilons[[0, -1]], [se, se], ":", label=literal(f"{name} (ε = ∞)"))
    ax.set_ylim(bottom=0, auto=None)
    return marks.finish(ax, "privacy loss ε", f"standard error of the prevalence, n = {n:,}")
