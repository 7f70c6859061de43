"""The figure that each command draws on request."""

from pathlib import Path
from typing import Any

import rrbayes as rb
from rrbayes.cli.options import new_axes


def fit(result: Any, by: list[str] | None, level: float, path: Path) -> None:
    """Coefficients if the model has slopes, unless groups were asked for; else the prevalence."""
    ax, terms = new_axes(), result.coefficients.index.get_level_values("term")
    if by or (terms == "Intercept").all():
        rb.plots.estimates(result.prevalence(by or None, level=level), ax=ax)
    else:
        rb.plots.coefficients(result, level=level, ax=ax)
    ax.figure.savefig(path)


def power(plan: Any, target: float, path: Path) -> None:
    ax = new_axes()
    rb.plots.power(plan, target=target, ax=ax)
    ax.figure.savefig(path)


def risk(table: Any, path: Path) -> None:
    ax = new_axes()
    rb.plots.risk_utility(table, ax=ax)
    ax.figure.savefig(path)


def density(found: Any, level: float, path: Path) -> None:
    found.plot(new_axes(), level).figure.savefig(path)
