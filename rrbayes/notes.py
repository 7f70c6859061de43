"""The kinds of note and warning that a result can carry."""

import warnings
from enum import Enum, auto

from rrbayes.errors import DesignWarning


class Concern(Enum):
    """What a note is about. `benchmarks/calibration.py` measures how often each one arises."""

    REMARK = auto()  # a fact that no chance decides, such as the prior in force
    CONTRADICTED_DESIGN = auto()
    MISFITTING_ANSWERS = auto()
    MISFITTING_FAMILY = auto()
    BOUNDARY = auto()
    EMPTY_STATE = auto()
    WEAK_FIT = auto()
    OUT_OF_RANGE = auto()
    FAILED_SAMPLER = auto()
    SEVERAL_MODES = auto()
    UNSTABLE_MEAN = auto()
    UNRELIABLE_LOO = auto()
    FAILED_CHECK = auto()
    VALUES_OUT_OF_BOUNDS = auto()
    ROUNDED_VALUES = auto()
    HEAVY_NOISE = auto()
    HEAP = auto()

    def note(self, text: str) -> "Note":
        note = Note(text)
        note.concern = self
        return note


class Note(str):
    """A sentence for the reader of a result. Make one with `Concern.note`."""

    concern = Concern.REMARK


def warn(note: Note, category: type[Warning] = DesignWarning, stacklevel: int = 3) -> None:
    """Warn at the line that called the public function which calls this."""
    warnings.warn(note, category, stacklevel)


remark = Concern.REMARK.note
