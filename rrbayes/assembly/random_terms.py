"""From a model's `(terms | group)` to its random effects."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rrbayes.assembly.parts import Part, PartRole, constant_part
from rrbayes.data.formulas import GroupTerm
from rrbayes.errors import InputError
from rrbayes.likelihood.factors import Hidden
from rrbayes.likelihood.random_effects import RandomEffects

# Quadrature starts with this many nodes for each of one, or of two, random intercepts.
FIRST_NODES = {1: 15, 2: 7}


class Bracket(NamedTuple):
    term: GroupTerm
    trait: int | None  # whose predictor it shifts, or None for the outcome's
    owner: str | None  # that formula's name, where a model has several


class RandomColumn(NamedTuple):
    name: str
    group: str
    bracket: int  # columns of one bracket are correlated
    trait: int | None  # whose predictor it shifts, or None for the outcome's


def random_columns(brackets: Sequence[Bracket]) -> list[RandomColumn]:
    found: dict[str, RandomColumn] = {}
    for number, (bracket, trait, owner) in enumerate(brackets):
        for term in bracket.terms.terms:
            name = ": ".join(
                filter(None, [owner, bracket.group, str(term) if term.degree else None])
            )
            if name in found:
                raise InputError(
                    f"The formula gives {name!r} a random effect twice. Each bracket has an "
                    "intercept unless it says 0, as in (1 | school) + (0 + x | school)."
                )
            found[name] = RandomColumn(name, bracket.group, number, trait)
    return list(found.values())


def random_factor(
    terms: Sequence[RandomColumn], traits: Sequence[Hidden], has_units: bool
) -> tuple[RandomEffects | None, list[Part]]:
    """Its parts lie between the traits' and the outcome's, which `has_units` if it has an sd."""
    if not terms:
        return None, []
    first, correlations = traits[-1].parts[-1] + 1, []
    parts = [constant_part(PartRole.LOG_SD, "log_sd", term.name) for term in terms]
    for (k, a), (j, b) in itertools.combinations(enumerate(terms), 2):
        if a.bracket == b.bracket:
            correlations.append((j, k, first + len(parts)))
            parts.append(constant_part(PartRole.CORRELATION, "link", f"{a.name}, {b.name}"))
    sds, outcome = tuple(range(first, first + len(terms))), first + len(parts)
    targets = tuple(outcome if t.trait is None else traits[t.trait].parts[0] for t in terms)
    units = tuple(outcome + 1 if has_units and t.trait is None else None for t in terms)
    nodes = FIRST_NODES.get(len(terms), 0)
    return RandomEffects(targets, sds, tuple(correlations), units, nodes), parts
