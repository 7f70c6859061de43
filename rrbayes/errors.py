"""The package's exceptions, and the argument checks that every front end shares."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class RRBayesError(Exception):
    """Base class of every error that rrbayes raises on purpose."""


class InputError(RRBayesError, ValueError):
    """The data or an argument cannot be used as given."""


class FitError(RRBayesError, RuntimeError):
    """The data do not give a trustworthy estimate of this model."""


class DesignWarning(UserWarning):
    """The answers could hardly have come from the stated design or model."""


class FileWarning(UserWarning):
    """Rows of a file were left out."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values as they would be typed, cut short for an error message."""
    shown = [repr(getattr(value, "item", lambda value=value: value)()) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def check_option(name: str, value: object, options: Iterable[object]) -> None:
    allowed = list(options)
    if not (isinstance(value, str | None) and value in allowed):
        raise InputError(f"{name}={value!r} is not an option. Use one of {listing(allowed)}.")


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level={level!r} must lie between 0 and 1, such as 0.95.")


def check_integer(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or int(value) < least or (most is not None and int(value) > most):
        limits = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name}={value!r} must be a whole number {limits}.")
