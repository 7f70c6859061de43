"""Fits, posteriors and the like. They need their data to compute, so their tables are saved."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rrbayes import plain_json
from rrbayes.errors import InputError, listing
from rrbayes.samplers.draws import posterior_table
from rrbayes.tables import Summarised, Summary

_SHARED = ["n", "notes", "prevalence", "by_state"]
_MODEL = [*_SHARED, "status", "groups", "coefficients", "coefficient_table", "covariance",
          "unknowns", "compliance", "unconstrained"]  # fmt: skip
# Only what is listed is saved, so nothing about single respondents can slip in.
_KEPT = {
    "Fit": [*_MODEL, "loglik", "n_parameters", "aic", "bic", "totals", "associations", "group_sd",
            "wald_tests", "trace"],
    "Posterior": [*_MODEL, "seed", "priors", "diagnostics", "convergence", "draws"],
    "Bootstrap": ["prevalence", "by_state", "coefficients", "coefficient_table", "replicates"],
    "Moments": [*_SHARED, "totals"],
    "Amounts": ["n", "groups", "moments", "totals", "coefficients", "coefficient_table"],
    "Information": ["complete", "missing", "observed", "fraction_missing", "largest_fraction"],
    "Categories": ["name", "n", "shares"],
    "Regression": ["formula", "n", "coefficients", "covariance"],
}  # fmt: skip


class NeedsRefit(InputError, AttributeError):
    """What was asked of a saved result needs the data, which were not saved."""


@dataclass(frozen=True, eq=False, repr=False)
class SavedResult(Summarised):
    """A result as `rb.load` gives it: the same attributes and tables, without the data.

    Attributes
    ----------
    kind
        What was saved, such as "Fit" or "Posterior".
    level
        Of the saved intervals. A posterior's tables take any level, from its draws.
    """

    kind: str
    level: float
    _summary: Summary
    _attributes: dict[str, Any]
    _methods: dict[str, Any]

    def summary(self, *, level: float | None = None) -> Summary:
        if level not in (None, self.level):
            raise self._refusal(f"summary(level={level!r})")
        return self._summary

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._attributes:
            value = self._attributes[name]
            return value.copy() if hasattr(value, "copy") else value
        if name in self._methods:
            return self._method(name)
        if name == "summarise" and "draws" in self._attributes:
            return lambda draws, *, level=self.level: posterior_table(pd.DataFrame(draws), level)
        raise self._refusal(name)

    def __dir__(self) -> list[str]:
        return ["kind", "level", "summary", *self._attributes, *self._methods]

    def _method(self, name: str) -> Callable[..., pd.DataFrame]:
        def table(*arguments: Any, level: float = self.level, **options: Any) -> pd.DataFrame:
            saved = self._methods[name]
            if arguments or options:
                raise self._refusal(f"{name}() with {listing([*arguments, *options])}")
            if level == self.level:
                return saved.copy()
            names = [": ".join(row) if isinstance(row, tuple) else row for row in saved.index]
            draws = self._attributes.get("draws")
            if draws is None or name in ("unconstrained", "convergence") or set(names) - set(draws):
                raise self._refusal(f"{name}(level={level!r})")
            return posterior_table(draws[names], level).set_axis(saved.index)

        return table

    def _refusal(self, asked: str) -> NeedsRefit:
        held = ", ".join([*self._attributes, *(f"{name}()" for name in self._methods)])
        return NeedsRefit(
            f"{asked} is not in this saved {self.kind}, which holds no data: it needs a refit. "
            f"Saved, at level {self.level:g}: summary(), {held}."
        )


def describe(result: Any, level: float | None) -> dict[str, Any]:
    saved = result if isinstance(result, SavedResult) else _snapshot(result, level)
    summary = saved.summary(level=level)
    return {
        "result": saved.kind,
        "level": saved.level,
        "summary": {
            "title": summary.title,
            "facts": summary.facts,
            "tables": {name: plain_json.from_table(own) for name, own in summary.tables.items()},
            "notes": list(summary.notes),
        },
        "attributes": {name: _stored(own) for name, own in saved._attributes.items()},
        "methods": {name: _stored(own) for name, own in saved._methods.items()},
    }


def restore(stored: dict[str, Any]) -> SavedResult:
    summary = stored["summary"]
    tables = {name: plain_json.to_table(own) for name, own in summary["tables"].items()}
    return SavedResult(
        stored["result"],
        stored["level"],
        Summary(summary["title"], summary["facts"], tables, summary["notes"]),
        {name: _restored(own) for name, own in stored["attributes"].items()},
        {name: _restored(own) for name, own in stored["methods"].items()},
    )


def _snapshot(result: Any, level: float | None) -> SavedResult:
    kind = type(result).__name__
    if kind not in _KEPT or not isinstance(result, Summarised):
        reason = {
            "DisclosureRisk": "It holds the confidential values.",
            "Release": "Use its own write(folder).",
        }.get(kind, "Save a fit, a posterior, a density, a study or another estimator's result.")
        raise InputError(f"A {kind} cannot be saved. {reason}")
    if level is not None and not _takes_level(result.summary):
        raise InputError(f"level= has no use for a {kind}, which is saved as it is. Leave it out.")
    chosen: float = level or getattr(result, "_level", 0.95)

    def call(method: Callable[..., Any]) -> Any:
        return method(level=chosen) if _takes_level(method) else method()

    attributes, methods = {}, {}
    for name in _KEPT[kind]:
        # A table that this model does not have, such as totals without weights, is left out.
        with suppress(InputError):
            value = getattr(result, name)
            if callable(value):
                methods[name] = call(value)
            else:
                attributes[name] = value
    return SavedResult(kind, chosen, call(result.summary), attributes, methods)


def _takes_level(method: Callable[..., Any]) -> bool:
    return "level" in inspect.signature(method).parameters


def _stored(value: Any) -> dict[str, Any]:
    if isinstance(value, pd.DataFrame):
        return {"table": plain_json.from_table(value)}
    if isinstance(value, pd.Series):
        return {"series": plain_json.from_table(value.to_frame(value.name))}
    if isinstance(value, dict):
        return {"value": value}
    if isinstance(value, float):
        return {"number": plain_json.scalar(value)}
    return {"value": list(value) if isinstance(value, list | tuple) else plain_json.scalar(value)}


def _restored(stored: dict[str, Any]) -> Any:
    ((form, value),) = stored.items()
    if form in ("table", "series"):
        table = plain_json.to_table(value)
        return table if form == "table" else table.iloc[:, 0]
    return float(plain_json.to_array(value)) if form == "number" else value
