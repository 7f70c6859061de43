"""A model's joint hidden states, and the named sets of them whose shares are reported."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import jax
import numpy as np

from rrbayes.channels.composites import Noncompliance
from rrbayes.channels.design import Design, check_size
from rrbayes.channels.probabilities import Unknown
from rrbayes.errors import InputError, check_option
from rrbayes.numerics.arrays import STATIC, Leaf


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Events:
    """Named sets of joint states, each with the set that it is a share of: [names, states]."""

    names: tuple[str, ...] = field(metadata=STATIC)
    members: Leaf
    given: Leaf

    @classmethod
    def among(cls, members: Mapping[str, np.ndarray], given: Leaf = 1.0) -> "Events":
        marks = np.array(list(members.values()), float)
        return cls(tuple(members), marks, np.ones_like(marks) * given)

    def __add__(self, other: "Events") -> "Events":
        marks = np.vstack([self.members, other.members]), np.vstack([self.given, other.given])
        return Events(self.names + other.names, *marks)


@dataclass(frozen=True)
class Variable:
    """A hidden variable: its labels, and which of them holds in each joint state."""

    labels: tuple[Hashable, ...]
    codes: np.ndarray

    @property
    def is_binary(self) -> bool:
        return self.labels == (0, 1)

    def indicators(self, name: str | None = None) -> dict[str, np.ndarray]:
        if self.is_binary:
            return {"prevalence" if name is None else f"prevalence[{name}]": self.codes == 1}
        stem = "" if name is None else f"{name}="
        return {f"prevalence[{stem}{own}]": self.codes == k for k, own in enumerate(self.labels)}


class States:
    """Joint state s is the trait's state s // 2^u, with u hidden events of the design."""

    def __init__(self, design: Design, responses: Sequence[str], by_item: bool) -> None:
        self.by_item, self.event_outcomes = by_item, 2 ** len(design.unknowns)
        check_size(len(design.states) * self.event_outcomes, design.answer_count, 1)
        spread = partial(np.repeat, repeats=self.event_outcomes)
        self.trait = Variable(design.states, spread(np.arange(len(design.states))))
        self.items = {
            name: Variable(labels, spread(codes))
            for name, (labels, codes) in zip(responses, design.item_states, strict=True)
        }
        switches = np.array(list(itertools.product((0, 1), repeat=len(design.unknowns))))
        self.design, self.events = (
            design,
            {
                unknown: np.tile(switches[:, k], len(design.states))
                for k, unknown in enumerate(design.unknowns)
            },
        )

    @cached_property
    def noncompliance(self) -> list[Noncompliance]:
        return [part for part in self.design.walk() if isinstance(part, Noncompliance)]

    @cached_property
    def compliers(self) -> np.ndarray:
        """The joint states in which nobody is known to ignore the device."""
        shares = (part.share for part in self.noncompliance)
        evading = sum(
            (self.events[s] for s in shares if isinstance(s, Unknown)), 0 * self.trait.codes
        )
        return (evading == 0).astype(float)

    def prevalences(self, of: str | None = None) -> Events:
        """The rows of a prevalence table: of joint "states", single "items" or their "sum"."""
        check_option("of", of, [None, "states", "items", "sum"])
        of = of or ("items" if self.by_item else "states")
        if of == "states":
            return Events.among(self.trait.indicators(), self.compliers)
        if of == "items":
            marks = (item.indicators(name).items() for name, item in self.items.items())
            return Events.among(dict(itertools.chain.from_iterable(marks)), self.compliers)
        if not all(item.is_binary for item in self.items.values()):
            raise InputError("of='sum' counts traits, so every item must be a yes/no question.")
        total = np.sum([item.codes for item in self.items.values()], axis=0)
        sums = {f"prevalence[sum={k}]": total == k for k in np.unique(total)}
        return Events.among(sums, self.compliers)

    @property
    def of_trait(self) -> Events:
        """Every state of the trait, by its label."""
        labels = enumerate(self.trait.labels)
        return Events.among({str(own): self.trait.codes == k for k, own in labels}, self.compliers)

    @property
    def has_one_compliance(self) -> bool:
        """Whether non-compliance is a property of the person, at a rate that is not a column."""
        outer = list(
            itertools.takewhile(lambda d: isinstance(d, Noncompliance), self.design.walk())
        )
        return (
            bool(outer)
            and outer == self.noncompliance
            and not any(isinstance(d.share, str) for d in self.noncompliance)
        )

    def compliance(self) -> Events:
        """Shares of everyone: compliers in each state, the rest, and each state's upper bound."""
        if not self.has_one_compliance:
            raise InputError(
                "compliance() needs rb.designs.noncompliance around the whole design, with a "
                "number or an unknown as its share. For shares within arms, see unknowns()."
            )
        known = [1 - d.share for d in self.noncompliance if isinstance(d.share, float)]
        complies = self.compliers * np.prod(known)
        labels = ("no trait", "trait") if self.trait.is_binary else self.trait.labels
        inside = {label: (self.trait.codes == k) * complies for k, label in enumerate(labels)}
        members = {f"complies, {label}": marks for label, marks in inside.items()}
        members["does not comply"] = 1 - complies
        for label in labels[self.trait.is_binary :]:
            members[f"at most, {label}"] = inside[label] + 1 - complies
        return Events.among(members)

    def unknown_rates(self) -> Events:
        if not self.events:
            raise InputError("This design has no unknown probability.")
        return Events.among({name: self.events[u] for u, name in self.design.unknowns.items()})

    def pairs(self) -> tuple[list[tuple[str, str]], np.ndarray]:
        """Each pair of yes/no traits, and the states in its table's cells, [pairs, 4, states]."""
        binary = [name for name, item in self.items.items() if item.is_binary]
        if not (pairs := list(itertools.combinations(binary, 2))):
            raise InputError("Associations need a model of two or more yes/no questions.")
        cells = np.array([2 * self.items[a].codes + self.items[b].codes for a, b in pairs])
        cells = (cells[:, None] == np.arange(4)[:, None]).astype(float)
        if not cells.any(2).all():
            raise InputError("The design rules out some combinations, which fixes the association.")
        return pairs, cells
