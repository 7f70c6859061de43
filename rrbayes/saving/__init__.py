"""Saving results as versioned JSON, which later releases reopen."""

from rrbayes.saving.results import SavedResult
from rrbayes.saving.store import load, save

__all__ = ["SavedResult", "load", "save"]
