"""Statistics on data hidden behind known noise: randomized response and noise multiplication."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rrbayes.errors import DesignWarning, FileWarning, FitError, InputError, RRBayesError

if TYPE_CHECKING:
    from rrbayes import designs, masking, noise, planning, plots, scrambles
    from rrbayes.bayes.comparison import compare
    from rrbayes.by_moments.amounts import unscramble
    from rrbayes.by_moments.hidden_states import moments
    from rrbayes.by_moments.trait_correlations import correlation
    from rrbayes.channels.probabilities import unknown
    from rrbayes.data.survey import Survey
    from rrbayes.files import read_table
    from rrbayes.likelihood.channel import Channel
    from rrbayes.likelihood.families import Family
    from rrbayes.masking import disclosure_risk, mask, unmask
    from rrbayes.model import Model
    from rrbayes.publishing import model_table
    from rrbayes.saving import load, save
    from rrbayes.simulation.bayes_estimator import Bayes
    from rrbayes.simulation.masking_study import simulate_masking
    from rrbayes.simulation.survey_study import simulate

__all__ = [
    "Bayes",
    "Channel",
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
    "planning": "planning",
    "plots": "plots",
    "scrambles": "scrambles",
}
_MEMBERS = {
    "Bayes": "simulation.bayes_estimator",
    "Channel": "likelihood.channel",
    "Family": "likelihood.families",
    "Model": "model",
    "Survey": "data.survey",
    "compare": "bayes.comparison",
    "correlation": "by_moments.trait_correlations",
    "disclosure_risk": "masking",
    "load": "saving",
    "mask": "masking",
    "model_table": "publishing",
    "moments": "by_moments.hidden_states",
    "read_table": "files",
    "save": "saving",
    "simulate": "simulation.survey_study",
    "simulate_masking": "simulation.masking_study",
    "unknown": "channels.probabilities",
    "unmask": "masking",
    "unscramble": "by_moments.amounts",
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
