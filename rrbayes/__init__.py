"""Statistics on data hidden behind known noise: randomized response and noise multiplication."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rrbayes.errors import FitError, InputError, RRBayesError

if TYPE_CHECKING:
    from rrbayes import masking, noise
    from rrbayes.masking import disclosure_risk, mask, unmask

__all__ = [
    "FitError",
    "InputError",
    "RRBayesError",
    "disclosure_risk",
    "mask",
    "masking",
    "noise",
    "unmask",
]

# Names load on first use, so that importing the package costs nothing.
_MODULES = {"masking": "masking", "noise": "noise"}
_MEMBERS = {"disclosure_risk": "masking", "mask": "masking", "unmask": "masking"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"rrbayes.{_MODULES[name]}")
    if name in _MEMBERS:
        return getattr(import_module(f"rrbayes.{_MEMBERS[name]}"), name)
    raise AttributeError(f"module 'rrbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
