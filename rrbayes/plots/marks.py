"""The marks that several plots share, and the checks of what they are given."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rrbayes.canvas import literal
from rrbayes.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.45", "ls": "--", "lw": 1, "zorder": 1}
MARKERS = "osD^vPX"


def check_table(table: Any, columns: Sequence[str], source: str) -> None:
    if not (isinstance(table, pd.DataFrame) and len(table) and set(columns) <= set(table.columns)):
        raise InputError(
            f"This plot needs a table with the columns {', '.join(columns)}, not this "
            f"{type(table).__name__}. Pass the result of {source}."
        )


def curve(ax: "Axes", x: Any, table: pd.DataFrame, label: str | None) -> None:
    """Estimates as a line, inside their band."""
    colour = ax.plot(x, table["estimate"], label=label)[0].get_color()
    ax.fill_between(x, table["lower"], table["upper"], color=colour, alpha=0.2, lw=0)


def points(ax: "Axes", x: Any, table: pd.DataFrame, label: str | None, style: str = "o") -> None:
    """Estimates as points on their intervals, which need not contain them."""
    colour = ax.plot(x, table["estimate"], style, label=label, ms=5)[0].get_color()
    ax.vlines(x, table["lower"], table["upper"], color=colour)


def side_by_side(size: int, count: int, width: float) -> np.ndarray:
    """Places [count, size] for `count` series that share a `width` around 0, 1, ..."""
    return np.arange(size) + (np.arange(count)[:, None] - (count - 1) / 2) * width / count


def name_ticks(ax: "Axes", labels: Iterable[object]) -> None:
    names = list(map(literal, labels))
    crowded = len(names) * max(map(len, names)) > 50
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), names, **(slant if crowded else {}))
    ax.set_xlim(-0.6, len(names) - 0.4)


def finish(ax: "Axes", x: object, y: object, legend_title: str | None = None) -> "Axes":
    ax.set(xlabel=literal(x), ylabel=literal(y))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", title=legend_title and literal(legend_title))
    return ax
