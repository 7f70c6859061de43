"""The result table and the printed summary that every estimator shares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from rrbayes.errors import check_level
from rrbayes.notes import Note

_COLUMNS = pd.Index(["estimate", "se", "lower", "upper"])


def critical_value(level: float, df: Any = np.inf) -> Any:
    """Two-sided quantile of Student's t, or of the normal law when `df` is infinite."""
    check_level(level)
    tail = 0.5 + level / 2
    # The quantile is slow, and a million predictions have only a few degrees of freedom.
    distinct, places = np.unique(df, return_inverse=True)
    values = np.where(np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct, tail))
    return values[places].reshape(np.shape(df)) if np.ndim(df) else float(values[0])


def estimate_table(
    index: Any, estimate: ArrayLike, se: ArrayLike, lower: ArrayLike, upper: ArrayLike
) -> pd.DataFrame:
    values = np.column_stack([np.asarray(part, float) for part in (estimate, se, lower, upper)])
    return pd.DataFrame(values, index=index, columns=_COLUMNS.copy())


@dataclass(frozen=True, repr=False)
class Summary:
    """A result laid out for reading: text when printed, HTML in a notebook."""

    title: str
    facts: dict[str, str]
    tables: dict[str, pd.DataFrame]
    notes: Sequence[Note] = ()

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        facts = [f"{name:<{width}}  {value}" for name, value in self.facts.items()]
        blocks = ["\n".join([self.title, "=" * len(self.title), *facts])]
        blocks += [
            f"{name}\n{table.to_string(float_format=_number, na_rep='-')}"
            for name, table in self.tables.items()
        ]
        blocks += [f"Note: {note}" for note in self.notes]
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th style="text-align:left">{escape(name)}</th>'
            f'<td style="text-align:left">{escape(value)}</td></tr>'
            for name, value in self.facts.items()
        )
        tables = "".join(
            f"<h4>{escape(name)}</h4>{table.to_html(float_format=_number, na_rep='-', border=0)}"
            for name, table in self.tables.items()
        )
        notes = "".join(f"<p><b>Note:</b> {escape(note)}</p>" for note in self.notes)
        # The classes stop MathJax from reading a dollar sign in a label as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><h3>{escape(self.title)}</h3>'
            f"<table>{facts}</table>{tables}{notes}</div>"
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


class Summarised(ABC):
    """A result that shows its summary when printed."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
