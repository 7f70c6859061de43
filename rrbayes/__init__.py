"""Statistics on data hidden behind known noise: randomized response and noise multiplication."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rrbayes.errors import DesignWarning, FileWarning, FitError, InputError, RRBayesError

if TYPE_CHECKING:
    from rrbayes import designs, masking, noise, plots, scrambles
    from rrbayes.core.families import Family
    from rrbayes.files import read_table
    from rrbayes.masking import disclosure_risk, mask, unmask
    from rrbayes.model import Model
    from rrbayes.publishing import model_table
    from rrbayes.saving import load, save
    from rrbayes.studies import planning
    from rrbayes.studies.bayes import Bayes
    from rrbayes.studies.masking import simulate_masking
    from rrbayes.studies.simulation import simulate
    from rrbayes.survey.amounts import unscramble
    from rrbayes.survey.associations import correlation
    from rrbayes.survey.comparison import compare
    from rrbayes.survey.devices.probabilities import unknown
    from rrbayes.survey.moments import moments
    from rrbayes.survey.sampling import Survey

__all__ = [
    "Bayes",
    "DesignWarning",
    "Family",
    "FileWarning",
    "FitError",
    "InputError",
    "Model",
    "RRBayesError",
    "Survey",
    "compare",
    "correlation",
    "designs",
    "disclosure_risk",
    "load",
    "mask",
    "masking",
    "model_table",
    "moments",
    "noise",
    "planning",
    "plots",
    "read_table",
    "save",
    "scrambles",
    "simulate",
    "simulate_masking",
    "unknown",
    "unmask",
    "unscramble",
]

# Names load on first use, so that importing the package costs nothing.
_MODULES = {
    "designs": "designs",
    "masking": "masking",
    "noise": "noise",
    "planning": "studies.planning",
    "plots": "plots",
    "scrambles": "scrambles",
}
_MEMBERS = {
    "Bayes": "studies.bayes",
    "Family": "core.families",
    "Model": "model",
    "Survey": "survey.sampling",
    "compare": "survey.comparison",
    "correlation": "survey.associations",
    "disclosure_risk": "masking",
    "load": "saving",
    "mask": "masking",
    "model_table": "publishing",
    "moments": "survey.moments",
    "read_table": "files",
    "save": "saving",
    "simulate": "studies.simulation",
    "simulate_masking": "studies.masking",
    "unknown": "survey.devices.probabilities",
    "unmask": "masking",
    "unscramble": "survey.amounts",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rrbayes")
    if name in _MODULES:
        return import_module(f"rrbayes.{_MODULES[name]}")
    if name in _MEMBERS:
        return getattr(import_module(f"rrbayes.{_MEMBERS[name]}"), name)
    raise AttributeError(f"module 'rrbayes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
