"""A finished study: every replicate's results, and their summary with Monte Carlo errors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, check_integer, check_option, listing
from rrbayes.notes import remark
from rrbayes.quantities.intervals import Estimates
from rrbayes.solvers.verdict import Status
from rrbayes.tables import Summary


class Reporting(NamedTuple):
    """What one scenario reports. The arrays have an entry for each of `rows`."""

    labels: dict[str, Any]  # its place in the grid
    rows: list[tuple[str, str]]  # estimator and quantity
    truth: np.ndarray | None  # None if each replicate has its own
    bound: np.ndarray
    null: np.ndarray  # the value that is tested by default


class Draws(NamedTuple):
    table: np.ndarray  # [replicates, rows, the four `Estimates`]
    status: np.ndarray  # [replicates, rows]
    truth: np.ndarray  # [replicates, rows], or no columns if the layout has it

    @classmethod
    def empty(cls, layout: Reporting, replicates: int) -> "Draws":
        rows = len(layout.rows)
        # Summaries read one row's replicates at a time, so those lie together in memory.
        return cls(
            np.empty((replicates, rows, 4), order="F"),
            np.empty((replicates, rows), np.int8, order="F"),
            np.empty((replicates, rows * (layout.truth is None)), order="F"),
        )

    def write(self, start: int, block: "Draws") -> int:
        """Copy in as much of `block` as there is room for, and say how much that was."""
        size = min(len(block.status), len(self.status) - start)
        for whole, part in zip(self, block, strict=True):
            whole[start : start + size] = part[:size]
        return size


class Scenario(Protocol):
    """One point of a study's grid."""

    @cached_property
    def layout(self) -> Reporting: ...

    @property
    def block(self) -> int:
        """How many replicates to run between saves."""
        ...

    def run(self, replicates: np.ndarray) -> Draws:
        """The results of these replicates, each a function of the seed and its number alone."""
        ...

    def upgrade(self, block: Draws) -> tuple[Draws, np.ndarray]:
        """A first-edition block as it would be today, and the rows where that cannot be told."""
        ...

    def data(self, replicate: int) -> Any: ...


class _Series(NamedTuple):
    """All replicates of one quantity by one estimator in one scenario."""

    labels: dict[str, Any]
    scenario: int
    estimates: Estimates
    status: np.ndarray
    truth: np.ndarray
    bound: float
    null: float


@dataclass(frozen=True, repr=False)
class Study:
    """The results of `simulate` or `simulate_masking`."""

    facts: dict[str, str]
    _scenarios: Sequence[Scenario]
    _draws: Sequence[Draws]

    def summary(self, *, null: Mapping[str, float] | None = None) -> pd.DataFrame:
        """One row for each scenario, estimator and quantity.

        `mean`, `bias`, `sd` and `rmse` are over the `used` replicates, which have a finite
        estimate; `coverage` and `width` are over those with an interval. `rejection` is the share
        of all replicates whose interval excludes the null value. Each has its Monte Carlo standard
        error in a column ending `_mcse`. `bound` is the Cramér-Rao bound on `sd`. `failed` and
        `boundary` count fits.

        Parameters
        ----------
        null
            The value to test, by quantity. It is 0 for shares and coefficients unless given.
        """
        series, null = list(self._series()), null or {}
        known = list(dict.fromkeys(each.labels["quantity"] for each in series))
        if not isinstance(null, Mapping) or not all(
            name in known and isinstance(value, Real) for name, value in null.items()
        ):
            raise InputError(f"null={null!r} must give numbers to some of {listing(known)}.")
        return pd.DataFrame(
            {**each.labels, **_summarise(each, null.get(each.labels["quantity"], each.null))}
            for each in series
        )

    def risk(self, baseline: str | None = None) -> pd.DataFrame:
        """Mean squared errors, and each one's paired difference from the `baseline` estimator's.

        With the truth drawn from a prior, `risk` is the Bayes risk. `difference` is over the
        `pairs` of replicates in which both gave a finite estimate. The baseline is by default
        the first estimator.
        """
        series = list(self._series())
        names = list(dict.fromkeys(each.labels["estimator"] for each in series))
        check_option("baseline", baseline, [None, *names])
        others = {
            (each.scenario, each.labels["quantity"]): each
            for each in series
            if each.labels["estimator"] == (baseline or names[0])
        }
        table = []
        for each in series:
            other, loss = others.get((each.scenario, each.labels["quantity"])), _loss(each)
            gaps = _finite(loss - (np.nan if other is None else _loss(other)))
            risk, gap = _average("risk", _finite(loss)), _average("difference", gaps)
            counts = {"used": len(_finite(loss)), "pairs": len(gaps)}
            table.append({**each.labels, **risk, **gap, **counts})
        return pd.DataFrame(table)

    def replicates(self) -> pd.DataFrame:
        """Every replicate's truth, estimate, se, lower, upper and status. Failed fits are NaN."""
        series = list(self._series())
        count, statuses = len(series[0].status), [status.name.lower() for status in Status]
        labels = pd.DataFrame(each.labels for each in series)
        labels = labels.astype({"estimator": "category", "quantity": "category"})
        return (
            labels.loc[labels.index.repeat(count)]
            .reset_index(drop=True)
            .assign(
                replicate=np.tile(np.arange(count), len(series)),
                truth=np.concatenate([each.truth for each in series]),
                **{
                    name: np.concatenate([each.estimates[k] for each in series])
                    for k, name in enumerate(Estimates._fields)
                },
                status=pd.Categorical.from_codes(
                    np.concatenate([each.status for each in series]), pd.Index(statuses)
                ),
            )
        )

    def data(self, replicate: int, where: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """One replicate's data, drawn again. In a grid, `where` picks a scenario by its labels."""
        check_integer("replicate", replicate, least=0, most=len(self._draws[0].status) - 1)
        found = [s for s in self._scenarios if (where or {}).items() <= s.layout.labels.items()]
        if len(found) != 1:
            raise InputError(
                f"where={where!r} matches {len(found)} scenarios. Pick one of "
                f"{listing(scenario.layout.labels for scenario in self._scenarios)}."
            )
        return found[0].data(replicate)

    def _series(self) -> Iterator[_Series]:
        for number, (scenario, draws) in enumerate(zip(self._scenarios, self._draws, strict=True)):
            layout = scenario.layout
            truths = draws.truth if layout.truth is None else layout.truth
            for row, (estimator, quantity) in enumerate(layout.rows):
                yield _Series(
                    {**layout.labels, "estimator": estimator, "quantity": quantity},
                    number,
                    Estimates(*draws.table[:, row].T),
                    draws.status[:, row],
                    np.broadcast_to(truths[..., row], len(draws.status)),
                    layout.bound[row],
                    layout.null[row],
                )

    def _shown(self) -> Summary:
        table, count = self.summary(), len(self._draws[0].status)
        labels = list(table.columns[: list(table.columns).index("quantity") + 1])
        shown = ["truth", "mean", "sd", "bound", "rmse", "coverage", "width", "failed", "boundary"]
        notes = ["summary() adds bias, rejection rates and Monte Carlo errors."]
        if lost := count - int(table["used"].to_numpy().min()):
            shown.append("used")
            notes.append(
                f"Up to {lost:,} replicates of a row gave no finite estimate. Its mean, sd and "
                "rmse describe only the rest."
            )
        tables = {
            "Results": table.set_index(labels).reindex(columns=shown).dropna(axis=1, how="all")
        }
        facts = {**self.facts, "replicates": f"{count:,}"}
        return Summary("Simulation study", facts, tables, list(map(remark, notes)))

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


def _summarise(series: _Series, null: float) -> dict[str, Any]:
    (estimate, _, lower, upper), truth = series.estimates, series.truth
    fixed = not np.ptp(truth) > 0
    values = _finite(estimate)
    errors = _finite(estimate - truth)
    # Around a truth that varies, the spread that matters is the errors'.
    spread = values if fixed else errors
    given = ~np.isnan(lower) & ~np.isnan(upper)
    covered = ((lower <= truth) & (truth <= upper))[given & ~np.isnan(truth)]
    rejected = (lower > null) | (upper < null)
    squares = (
        (spread - spread.mean()) ** 2 * len(spread) / (len(spread) - 1)
        if len(spread) > 1
        else spread[:0]
    )
    found = {
        **_average("mean", values),
        **_average("bias", errors),
        **_root_average("sd", squares),
        "bound": series.bound,
        **_root_average("rmse", errors**2),
        **_average("coverage", covered),
        **_average("width", _finite(upper[given] - lower[given])),
        **_average("rejection", rejected if given.any() and not np.isnan(null) else rejected[:0]),
        "failed": int((series.status > Status.BOUNDARY).sum()),
        "boundary": int((series.status == Status.BOUNDARY).sum()),
        "used": len(values),
    }
    ordered = sorted(found.items(), key=lambda item: item[0].endswith("_mcse"))
    return {"truth": truth[0] if fixed else truth.mean(), **dict(ordered)}


def _loss(series: _Series) -> np.ndarray:
    loss = (series.estimates.estimate - series.truth) ** 2
    return np.where(np.isfinite(loss), loss, np.nan)


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def _average(name: str, values: np.ndarray) -> dict[str, float]:
    mean = values.mean() if len(values) else np.nan
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return {name: float(mean), f"{name}_mcse": float(error)}


def _root_average(name: str, squares: np.ndarray) -> dict[str, float]:
    """The delta method on the mean square, which holds for heavy tails too."""
    mean, error = _average(name, squares).values()
    return {name: mean**0.5, f"{name}_mcse": error / (2 * mean**0.5) if mean else 0.0}
