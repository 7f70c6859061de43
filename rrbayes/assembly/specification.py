"""A model before it meets data: its formulas, and the factors that they make."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.assembly.parts import Part, PartRole, constant_part
from rrbayes.assembly.random_terms import FIRST_NODES, Bracket, random_columns, random_factor
from rrbayes.assembly.states import States, Variable
from rrbayes.channels.answers import AnswerMap
from rrbayes.channels.composites import Joint, check_design
from rrbayes.channels.design import Design
from rrbayes.channels.unlisted import Unlisted
from rrbayes.data import formulas
from rrbayes.data.columns import Column
from rrbayes.data.formulas import GroupTerm, Terms
from rrbayes.errors import InputError, check_option, listing
from rrbayes.likelihood.channel import Channel, Reported
from rrbayes.likelihood.factors import Amount, Category, Hidden
from rrbayes.likelihood.families import CATEGORY_FAMILIES, FAMILIES, Family
from rrbayes.likelihood.links import BINARY_LINKS, ORDINAL, Link, logit_for
from rrbayes.likelihood.problem import Rows, Structure


class Specification:
    """A checked model. Its parts run: traits, random effects, outcome, the design's unknowns."""

    def __init__(
        self,
        formula: str | Sequence[str],
        design: Design | Channel | Sequence[Design | Channel],
        outcome: str | None = None,
        family: str | Family | None = None,
        link: str = "logit",
        scale: str | None = None,
        answers: AnswerMap | None = None,
        independent: bool = False,
        with_random_effects: bool = True,
    ) -> None:
        given: Any = design if isinstance(design, list | tuple) else [design]
        questions = [Unlisted(each) if isinstance(each, Channel) else each for each in given]
        self.design = Joint(questions) if given is design else check_design(questions[0])
        self.formulas: list[Any] = list(formula) if isinstance(formula, list | tuple) else [formula]
        sides = [formulas.parse(text, "formula", groups=True) for text in self.formulas]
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
        self.answers = None if answers is None else dict(answers)
        self.link, self.independent = link, independent
        self.states = States(self.design, self.responses, by_item=len(sides) > 1)

        self.trait_parts: list[Part] = []
        self.traits: list[Hidden] = []
        if len(sides) == 1:
            self._add_trait("trait", self.states.trait, sides[0].terms, [])
        else:
            self._add_items([side.terms for side in sides])
        brackets = [(k, each) for k, side in enumerate(sides) for each in side.groups]
        brackets += [(None, each) for each in self._read_outcome(outcome, family, scale)]
        brackets = [self._bracket(*each) for each in brackets if with_random_effects]
        self.random_terms = [bracket.term for bracket in brackets]
        self.groupings = {term.group: term.columns for term in self.random_terms}
        self.random_columns = random_columns(brackets)
        self.unknown_terms = {u: formulas.right_side(u.formula) for u in self.design.unknowns}
        for terms in self.unknown_terms.values():
            self._check_names(terms, [])

    def _add_items(self, sides: list[Terms]) -> None:
        if not all(part.is_product for part in self.design.walk() if isinstance(part, Joint)):
            raise InputError(
                f"With states= given, write one formula: '{' + '.join(self.responses)} ~ ...'."
            )
        for k, (name, terms) in enumerate(zip(self.responses, sides, strict=True)):
            earlier = self.responses[:k]
            named = set(earlier) & set(terms.variables)
            if self.independent and named:
                raise InputError(
                    f"independent=True, but the formula of {name!r} names {listing(named)}."
                )
            if earlier and not named and not self.independent:
                terms = terms.with_interactions_of(earlier)
            self._add_trait(name, self.states.items[name], terms, earlier)

    def _add_trait(self, name: str, variable: Variable, terms: Terms, earlier: list[str]) -> None:
        self._check_names(terms, earlier)
        link, first = self._link(variable), len(self.trait_parts)
        variants, variant = self._variants([terms])
        levels = () if variable.is_binary or link is ORDINAL else variable.labels[1:]
        self.trait_parts.append(Part(PartRole.TRAIT, name, terms, variants, levels))
        if link is ORDINAL:
            self.trait_parts.append(
                constant_part(PartRole.THRESHOLDS, "log_width", *variable.labels[1:-1])
            )
        indices = tuple(range(first, len(self.trait_parts)))
        self.traits.append(Hidden(indices, link, variant, tuple(variable.codes.tolist())))

    def _bracket(self, trait: int | None, term: GroupTerm) -> Bracket:
        self._check_names(term.terms, [])
        owner, is_multinomial = "outcome", self.support == "categories"
        if trait is not None:
            part = self.trait_parts[self.traits[trait].parts[0]]
            owner, is_multinomial = part.label if self.traits[1:] else None, len(part.names) > 1
        if is_multinomial:
            raise InputError(
                f"(... | {term.group}) cannot shift a multinomial: it has a predictor for each "
                "category, so the model would depend on which is the reference. Give each question "
                "a formula of its own, or use link='ordinal' or family='bernoulli'."
            )
        return Bracket(term, trait, owner)

    @property
    def group(self) -> str | None:
        """The grouping of the random effects, if they are intercepts that a fit can integrate."""
        is_sloped = any(bracket.terms.variables for bracket in self.random_terms)
        if is_sloped or len(self.groupings) != 1 or len(self.random_columns) not in FIRST_NODES:
            return None
        return self.random_columns[0].group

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

    def _read_outcome(
        self, outcome: str | None, family: Any, scale: str | None
    ) -> tuple[GroupTerm, ...]:
        self.outcome, self.family, self.outcome_text = None, None, outcome
        self.outcome_terms: list[Terms] = []
        if outcome is None:
            if family is not None or scale is not None:
                raise InputError("family= and scale= describe an outcome. Give outcome= as well.")
            return ()
        if not isinstance(family, Family):
            check_option("family", family, named := FAMILIES | CATEGORY_FAMILIES)
            family = named[family]
        parsed = formulas.parse(outcome, "outcome", groups=True)
        if len(parsed.responses) > 1 or parsed.responses[0] in self.responses:
            raise InputError(
                f"outcome={outcome!r} must have one directly observed column on its left."
            )
        self.outcome, self.family, self.outcome_terms = parsed.responses[0], family, [parsed.terms]
        if family.scale:
            if not isinstance(scale, str | None):
                raise InputError(
                    f"scale={scale!r} must be a formula, such as '~ {self.responses[0]}'."
                )
            self.outcome_terms.append(formulas.right_side(scale or "1"))
        elif scale is not None:
            raise InputError(f"family={family.name!r} has no scale. Leave scale= out.")
        for terms in self.outcome_terms:
            self._check_names(terms, self.responses)
        sides = (*(part.terms for part in self.trait_parts), *self.outcome_terms)
        if any(self.outcome in terms.variables for terms in sides):
            raise InputError(
                f"The outcome {self.outcome!r} cannot also be a predictor. Remove one."
            )
        return parsed.groups

    @property
    def support(self) -> str | None:
        """The values that the outcome may take, if there is one."""
        return None if self.family is None else self.family.support

    def _check_names(self, terms: Terms, allowed: list[str]) -> None:
        if wrong := [
            name for name in terms.variables if name in self.states.items and name not in allowed
        ]:
            raise InputError(
                f"'~ {terms.text}' names the hidden trait {wrong[0]!r}, which can predict only the "
                "outcome or the trait of a later formula."
            )

    def _variants(self, sides: list[Terms]) -> tuple[dict[str, Column], tuple[int, ...]]:
        """The combinations of hidden traits that formulas name, and each joint state's."""
        named = [
            name for name in self.states.items if any(name in terms.variables for terms in sides)
        ]
        codes = np.array(
            [0 * self.states.trait.codes, *(self.states.items[name].codes for name in named)]
        )
        distinct, variant = np.unique(codes, axis=1, return_inverse=True)
        values: dict[str, Column] = {}
        for name, own in zip(named, distinct[1:], strict=True):
            item = self.states.items[name]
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
        return {
            n: n in declared
            for terms in sides
            for n in terms.variables
            if n not in self.states.items
        }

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
        return {name for terms in self.outcome_terms for name in terms.variables} - {
            *self.states.items
        }

    @property
    def trait_sides(self) -> list[Terms]:
        """Every formula that predicts the trait."""
        brackets = {column.bracket for column in self.random_columns if column.trait is not None}
        return [
            each.terms for each in (*self.trait_parts, *(self.random_terms[k] for k in brackets))
        ]

    @property
    def trait_covariates(self) -> list[str]:
        named = (name for terms in self.trait_sides for name in terms.variables)
        return [name for name in dict.fromkeys(named) if name in self.covariates]

    @cached_property
    def channels(self) -> dict[str, Channel]:
        """Those of the columns whose reports cannot be listed."""
        questions = self.design.designs if isinstance(self.design, Joint) else [self.design]
        pairs = zip(self.responses, questions, strict=False)
        return {name: each.channel for name, each in pairs if isinstance(each, Unlisted)}

    def check_listed(self, job: str) -> None:
        if self.channels:
            raise InputError(
                f"{job} needs the chance of each possible answer, but {listing(self.channels)} "
                "holds a channel's numbers. Compare them with a posterior's check() instead."
            )

    def of_answers_alone(self) -> "Specification":
        """The model without its outcome and its random effects."""
        options = {"link": self.link, "answers": self.answers, "independent": self.independent}
        return Specification(self.formulas, self.design, **options, with_random_effects=False)

    def assemble(self, outcome_levels: Sequence[Hashable]) -> tuple[Structure, list[Part]]:
        """The static structure and its parts, given the levels of a categorical outcome."""
        has_units = self.support == "real" and len(self.outcome_terms) > 1
        random, parts = random_factor(self.random_columns, self.traits, has_units)
        parts, events, outcome = [*self.trait_parts, *parts], [], None
        if self.family is not None:
            variants, variant = self._variants(self.outcome_terms)
            first, size = len(parts), len(outcome_levels)
            if isinstance(self.family, Family):
                outcome = Amount(
                    first, first + 1 if self.family.scale else None, self.family, variant
                )
            else:
                outcome = Category(first, logit_for(size), size, variant)
            levels = tuple(outcome_levels[1:]) if self.support == "categories" else ()
            roles = (PartRole.OUTCOME, PartRole.SCALE)
            for role, terms in zip(roles, self.outcome_terms, strict=False):
                named = variants if set(variants) & set(terms.variables) else {}
                parts.append(Part(role, role.name.lower(), terms, named, levels))
        for unknown, name in self.design.unknowns.items():
            value = tuple(self.states.events[unknown].tolist())
            events.append(Hidden((len(parts),), logit_for(2), (0,) * len(value), value))
            parts.append(Part(PartRole.UNKNOWN, name, self.unknown_terms[unknown], {}))
        every = [name for part in parts for name in part.names]
        if len(set(every)) < len(every):
            raise InputError(f"The model's parts, {listing(every)}, repeat a name. Rename one.")
        reported = tuple(
            Reported(channel, tuple(self.states.items[name].codes.tolist()))
            for name, channel in self.channels.items()
        )
        sizes = tuple(len(part.names) for part in parts)
        return Structure(sizes, tuple(self.traits), tuple(events), outcome, random, reported), parts

    def recorded(self, rows: Rows, levels: Sequence[Hashable] | None = None) -> dict[str, Any]:
        """The answer and outcome columns of `rows`: codes, or given its `levels`, their values."""
        codings = self.design.codings
        codes = np.unravel_index(rows.answer, [len(coding.values) for coding in codings])
        found = {
            name: own if levels is None else pd.Index(coding.values).to_numpy()[own]
            for name, coding, own in zip(self.responses, codings, codes, strict=True)
        }
        found |= {name: rows.reports[..., k, :] for k, name in enumerate(self.channels)}  # pyright: ignore
        if self.outcome is not None and (values := rows.outcome) is not None:
            values = values if self.support in ("real", "positive") else values.astype(int)
            found[self.outcome] = pd.Index(levels).to_numpy()[values] if levels else values
        return found

    def facts(self) -> dict[str, str]:
        links = dict.fromkeys(factor.link.name for factor in self.traits)
        facts = {"trait": f"{'; '.join(self.formulas)} ({', '.join(links)})"}
        if self.family is not None:
            facts["outcome"] = f"{self.outcome_text} ({self.family.name})"
            if self.family.scale:
                facts["scale"] = f"log {self.family.scale} ~ {self.outcome_terms[1].text}"
        return {**facts, "design": self.design.description}
