"""A model before it meets data: its formulas, hidden states and named quantities."""

import copy
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import Joint, Noncompliance, check_design
from rrbayes.channels.design import Design, check_size
from rrbayes.channels.probabilities import Unknown
from rrbayes.data import formulas
from rrbayes.data.columns import Column
from rrbayes.data.formulas import Terms
from rrbayes.errors import InputError, check_option, listing
from rrbayes.likelihood.factors import Amount, Category, Hidden, RandomEffects
from rrbayes.likelihood.families import FAMILIES, Family
from rrbayes.likelihood.joint import Structure
from rrbayes.likelihood.links import BINARY_LINKS, ORDINAL, Link, logit_for

CATEGORY_FAMILIES = ("bernoulli", "categorical")


@dataclass(frozen=True)
class Part:
    """One formula's share of the parameters: a row of coefficients for each of `names`."""

    names: tuple[str, ...]
    terms: Terms
    variants: Mapping[str, Column]


@dataclass(frozen=True)
class Events:
    """Named sets of joint states, each with the set that it is a share of: [names, states]."""

    names: list[str]
    members: np.ndarray
    given: np.ndarray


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


class RandomColumn(NamedTuple):
    name: str
    group: str
    bracket: int  # columns of one bracket are correlated


class Specification:
    """A checked model. Joint state s is the trait's state s // 2^u with u hidden events."""

    def __init__(
        self,
        formula: str | Sequence[str],
        design: Design | Sequence[Design],
        outcome: str | None = None,
        family: str | Family | None = None,
        link: str = "logit",
        scale: str | None = None,
        answers: AnswerMap | None = None,
        independent: bool = False,
    ) -> None:
        self.design = Joint(design) if isinstance(design, list | tuple) else check_design(design)
        self.formulas: list[Any] = list(formula) if isinstance(formula, list | tuple) else [formula]
        sides = [formulas.parse(text, "formula", groups=True) for text in self.formulas]
        self.random_terms = [term for side in sides for term in side.groups]
        self.groupings = {term.group: term.columns for term in self.random_terms}
        self.responses = [name for side in sides for name in side.responses]
        if len(set(self.responses)) != len(self.design.codings) or (
            1 < len(sides) != len(self.responses)
        ):
            raise InputError(
                f"The design has {len(self.design.codings)} question(s), but the formula names the "
                f"answer column(s) {listing(self.responses)}. Name one column for each question, "
                "in one formula ('a + b ~ x') or one formula each, with a list of designs."
            )
        if not isinstance(answers, Mapping | None):
            raise InputError("answers= must be a dict, such as {1: 'yes', 2: 'no'}.")
        if independent and len(sides) == 1:
            raise InputError("independent=True applies only to a list of several formulas.")
        self.answers, self.link = None if answers is None else dict(answers), link

        self.corners = 2 ** len(self.design.unknowns)
        check_size(len(self.design.states) * self.corners, self.design.answer_count, 1)
        self.trait = Variable(self.design.states, self._spread(np.arange(len(self.design.states))))
        self.items = {
            name: Variable(labels, self._spread(codes))
            for name, (labels, codes) in zip(self.responses, self.design.item_states, strict=True)
        }
        switches = np.array(list(itertools.product((0, 1), repeat=len(self.design.unknowns))))
        self.events = {
            unknown: np.tile(switches[:, k], len(self.design.states))
            for k, unknown in enumerate(self.design.unknowns)
        }

        self.trait_parts: list[Part] = []
        self.traits: list[Hidden] = []
        if len(sides) == 1:
            self._add_trait("trait", self.trait, sides[0].terms, [])
        else:
            self._add_items([side.terms for side in sides], independent)
        self._add_random_effects()
        self._read_outcome(outcome, family, scale)
        self.unknown_terms = {u: formulas.right_side(u.formula) for u in self.design.unknowns}
        for terms in self.unknown_terms.values():
            self._check_names(terms, [])

    def _spread(self, by_trait_state: np.ndarray) -> np.ndarray:
        return np.repeat(by_trait_state, self.corners)

    def _add_items(self, sides: list[Terms], independent: bool) -> None:
        if not all(part.is_product for part in self.design.walk() if isinstance(part, Joint)):
            raise InputError(
                f"With states= given, write one formula: '{' + '.join(self.responses)} ~ ...'."
            )
        for k, (name, terms) in enumerate(zip(self.responses, sides, strict=True)):
            earlier = self.responses[:k]
            named = set(earlier) & set(terms.variables)
            if independent and named:
                raise InputError(
                    f"independent=True, but the formula of {name!r} names {listing(named)}."
                )
            if earlier and not named and not independent:
                terms = terms.with_interactions_of(earlier)
            self._add_trait(name, self.items[name], terms, earlier)

    def _add_trait(self, name: str, variable: Variable, terms: Terms, earlier: list[str]) -> None:
        self._check_names(terms, earlier)
        link, first = self._link(variable), len(self.trait_parts)
        variants, variant = self._variants([terms])
        if link is ORDINAL:
            gaps = tuple(f"log_width[{label}]" for label in variable.labels[1:-1])
            parts = [Part((name,), terms, variants), Part(gaps, formulas.right_side("1"), {})]
        else:
            several = (f"{name}[{label}]" for label in variable.labels[1:])
            parts = [Part((name,) if variable.is_binary else tuple(several), terms, variants)]
        self.trait_parts += parts
        indices = tuple(range(first, len(self.trait_parts)))
        self.traits.append(Hidden(indices, link, variant, tuple(variable.codes.tolist())))

    def _add_random_effects(self) -> None:
        self.group, self.random = None, None
        if not self.random_terms:
            return
        if len(self.traits) > 1 or len(self.trait_parts[0].names) > 1:
            raise InputError(
                "Random effects need one trait with two states, or link='ordinal'. For several "
                "items, use one row per answer: 'answer ~ item + (1 | person)'."
            )
        for bracket in self.random_terms:
            self._check_names(bracket.terms, [])
        first, columns = len(self.trait_parts), self.random_columns
        if repeated := [a.name for a, b in itertools.combinations(columns, 2) if a.name == b.name]:
            raise InputError(
                f"The formula gives {repeated[0]!r} a random effect twice. Each bracket has an "
                "intercept unless it says 0, as in (1 | school) + (0 + x | school)."
            )
        names = [f"log_sd[{column.name}]" for column in columns]
        links = []
        for (k, a), (j, b) in itertools.combinations(enumerate(columns), 2):
            if a.bracket == b.bracket:
                links.append((j, k, first + len(names)))
                names.append(f"link[{a.name}, {b.name}]")
        self.trait_parts += [Part((name,), formulas.right_side("1"), {}) for name in names]
        self.random = RandomEffects(tuple(range(first, first + len(columns))), tuple(links))
        if [column.name for column in columns] == [columns[0].group]:
            self.group = columns[0].group

    @property
    def random_columns(self) -> list[RandomColumn]:
        return [
            RandomColumn(
                f"{each.group}: {term}" if term.degree else each.group, each.group, bracket
            )
            for bracket, each in enumerate(self.random_terms)
            for term in each.terms.terms
        ]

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

    def _link(self, variable: Variable) -> Link:
        check_option("link", self.link, [*BINARY_LINKS, "ordinal"])
        if len(variable.labels) == 2:
            return BINARY_LINKS["logit" if self.link == "ordinal" else self.link]
        if self.link not in ("logit", "ordinal"):
            raise InputError(
                f"link={self.link!r} needs two states, but there are {len(variable.labels)}. Use "
                "'logit' (multinomial) or 'ordinal'."
            )
        return ORDINAL if self.link == "ordinal" else logit_for(len(variable.labels))

    def _read_outcome(self, outcome: str | None, family: Any, scale: str | None) -> None:
        self.outcome, self.family, self.outcome_text = None, None, outcome
        self.outcome_terms: list[Terms] = []
        if outcome is None:
            if family is not None or scale is not None:
                raise InputError("family= and scale= describe an outcome. Give outcome= as well.")
            return
        if not isinstance(family, Family):
            check_option("family", family, [*FAMILIES, *CATEGORY_FAMILIES])
        self.family = family if isinstance(family, Family) else FAMILIES.get(family, family)
        parsed = formulas.parse(outcome, "outcome")
        names, terms = parsed.responses, parsed.terms
        if len(names) > 1 or names[0] in self.responses:
            raise InputError(
                f"outcome={outcome!r} must have one directly observed column on its left."
            )
        self.outcome, self.outcome_terms = names[0], [terms]
        if isinstance(self.family, Family) and self.family.scale:
            if not isinstance(scale, str | None):
                raise InputError(
                    f"scale={scale!r} must be a formula, such as '~ {self.responses[0]}'."
                )
            self.outcome_terms.append(formulas.right_side(scale or "1"))
        elif scale is not None:
            raise InputError(f"family={family!r} has no scale. Leave scale= out.")
        for terms in self.outcome_terms:
            self._check_names(terms, self.responses)
        if any(self.outcome in part.terms.variables for part in self.trait_parts) or any(
            self.outcome in terms.variables for terms in self.outcome_terms
        ):
            raise InputError(
                f"The outcome {self.outcome!r} cannot also be a predictor. Remove one."
            )

    def _check_names(self, terms: Terms, allowed: list[str]) -> None:
        if wrong := [
            name for name in terms.variables if name in self.items and name not in allowed
        ]:
            raise InputError(
                f"'~ {terms.text}' names the hidden trait {wrong[0]!r}, which can predict only the "
                "outcome or the trait of a later formula."
            )

    def _variants(self, sides: list[Terms]) -> tuple[dict[str, Column], tuple[int, ...]]:
        """The combinations of hidden traits that formulas name, and each joint state's."""
        named = [name for name in self.items if any(name in terms.variables for terms in sides)]
        codes = np.array([0 * self.trait.codes, *(self.items[name].codes for name in named)])
        distinct, variant = np.unique(codes, axis=1, return_inverse=True)
        values: dict[str, Column] = {}
        for name, own in zip(named, distinct[1:], strict=True):
            item = self.items[name]
            values[name] = (
                own.astype(float)
                if item.is_binary
                else pd.Categorical.from_codes(
                    own, pd.Index(item.labels)
                ).remove_unused_categories()
            )
        return values, tuple(variant.ravel().tolist())

    @cached_property
    def covariates(self) -> dict[str, bool]:
        """The observed predictors, and whether each is declared a category."""
        sides = [
            *(p.terms for p in self.trait_parts),
            *self.outcome_terms,
            *self.unknown_terms.values(),
            *(bracket.terms for bracket in self.random_terms),
        ]
        declared = {name for terms in sides for name in terms.declared_categories}
        return {n: n in declared for terms in sides for n in terms.variables if n not in self.items}

    @property
    def columns(self) -> list[str]:
        """Every column of the data that the model reads."""
        groups = (name for columns in self.groupings.values() for name in columns)
        outcome = [] if self.outcome is None else [self.outcome]
        named = [*self.responses, *outcome, *self.covariates, *groups, *self.design.column_names]
        return list(dict.fromkeys(named))

    @property
    def outcome_covariates(self) -> set[str]:
        """The observed predictors of the outcome and its scale."""
        return {name for terms in self.outcome_terms for name in terms.variables} - {*self.items}

    def of_answers_alone(self) -> "Specification":
        """The model without its outcome and its random effects."""
        plain = copy.copy(self)
        vars(plain).pop("covariates", None)
        plain.trait_parts = self.trait_parts[: self.traits[-1].parts[-1] + 1]
        plain.random_terms, plain.groupings = [], {}
        plain._add_random_effects()
        plain._read_outcome(None, None, None)
        return plain

    @property
    def trait_sides(self) -> list[Terms]:
        """Every formula that predicts the trait."""
        return [each.terms for each in (*self.trait_parts, *self.random_terms)]

    def assemble(self, outcome_levels: Sequence[Hashable] = ()) -> tuple[Structure, list[Part]]:
        """The static structure and its parts, given the levels of a categorical outcome."""
        parts, hidden, outcome = list(self.trait_parts), list(self.traits), None
        if self.outcome_terms:
            variants, variant = self._variants(self.outcome_terms)
            first, names = len(parts), [("outcome",), ("scale",)]
            if isinstance(self.family, Family):
                outcome = Amount(
                    first, first + 1 if self.family.scale else None, self.family, variant
                )
            else:
                size = len(outcome_levels)
                outcome = Category(first, logit_for(size), size, variant)
                if self.family == "categorical":
                    names = [tuple(f"outcome[{level}]" for level in outcome_levels[1:])]
            for own, terms in zip(names, self.outcome_terms, strict=False):
                parts.append(
                    Part(own, terms, variants if set(variants) & set(terms.variables) else {})
                )
        for unknown, name in self.design.unknowns.items():
            value = tuple(self.events[unknown].tolist())
            hidden.append(Hidden((len(parts),), logit_for(2), (0,) * len(value), value))
            parts.append(Part((name,), self.unknown_terms[unknown], {}))
        every = [name for part in parts for name in part.names]
        if len(set(every)) < len(every):
            raise InputError(f"The model's parts, {listing(every)}, repeat a name. Rename one.")
        return Structure(
            tuple(len(part.names) for part in parts), tuple(hidden), outcome, self.random
        ), parts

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

    def among_compliers(self, members: Mapping[str, np.ndarray]) -> Events:
        marks = np.array(list(members.values()), float)
        return Events(list(members), marks, np.broadcast_to(self.compliers, marks.shape).copy())

    def prevalences(self, of: str | None = None) -> Events:
        """The rows of a prevalence table: of joint "states", single "items" or their "sum"."""
        check_option("of", of, [None, "states", "items", "sum"])
        of = of or ("states" if len(self.formulas) == 1 else "items")
        if of == "states":
            return self.among_compliers(self.trait.indicators())
        if of == "items":
            marks = (item.indicators(name).items() for name, item in self.items.items())
            return self.among_compliers(dict(itertools.chain.from_iterable(marks)))
        if not all(item.is_binary for item in self.items.values()):
            raise InputError("of='sum' counts traits, so every item must be a yes/no question.")
        total = np.sum([item.codes for item in self.items.values()], axis=0)
        return self.among_compliers({f"prevalence[sum={k}]": total == k for k in np.unique(total)})

    @property
    def states(self) -> Events:
        """Every state of the trait, by its label."""
        labels = enumerate(self.trait.labels)
        return self.among_compliers({str(label): self.trait.codes == k for k, label in labels})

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
        marks = np.array(list(members.values()))
        return Events(list(members), marks, np.ones_like(marks))

    def unknown_rates(self) -> Events:
        if not self.events:
            raise InputError("This design has no unknown probability.")
        marks = np.array(list(self.events.values()), float)
        return Events(list(self.design.unknowns.values()), marks, np.ones_like(marks))
