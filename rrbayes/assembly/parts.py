"""The parts of a model: each formula's share of its parameters."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from rrbayes.data import formulas
from rrbayes.data.columns import Column
from rrbayes.data.formulas import Terms


class PartRole(Enum):
    TRAIT = auto()
    THRESHOLDS = auto()
    LOG_SD = auto()
    CORRELATION = auto()
    OUTCOME = auto()
    SCALE = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Part:
    """One formula's share of the parameters: a row of coefficients for each of `names`."""

    role: PartRole
    label: str
    terms: Terms
    variants: Mapping[str, Column]
    levels: tuple[Hashable, ...] = ()  # if it has a predictor for each

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.label}[{level}]" for level in self.levels) or (self.label,)


def constant_part(role: PartRole, label: str, *levels: Hashable) -> Part:
    return Part(role, label, formulas.right_side("1"), {}, levels)
