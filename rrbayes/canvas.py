"""The axes that a plot draws on. This is the one place where matplotlib is loaded."""

from importlib import import_module
from typing import TYPE_CHECKING

from rrbayes.errors import InputError, RRBayesError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_or_new(ax: "Axes | None", height: float | None = None) -> "Axes":
    """`ax`, or else the axes of a new figure, `height` inches high if that is given."""
    try:
        if ax is None:
            figure, ax = import_module("matplotlib.pyplot").subplots(layout="constrained")
            figure.set_figheight(height or figure.get_figheight())
        kind = import_module("matplotlib.axes").Axes
    except ModuleNotFoundError as error:
        raise RRBayesError('Plots need matplotlib: pip install ".[plot]"') from error
    if ax is None or not isinstance(ax, kind):
        raise InputError(f"ax= must be one matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def literal(label: object) -> str:
    """A user's label as plain text: `$` starts no mathematics, and `_` hides no legend entry."""
    text = ": ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    if import_module("matplotlib").rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
