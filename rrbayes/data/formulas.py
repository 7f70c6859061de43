"""The one parser of formulas: their responses, their terms and their groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from formulaic import Formula as Algebra
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from rrbayes.data.expressions import Expression, quoted
from rrbayes.data.tokens import Kind, Token, source, split_at, tokenise
from rrbayes.errors import InputError

_OPERATORS = ("+", "-", "*", "/", ":", "^", "**", "%in%")


@dataclass(frozen=True, eq=False)
class Terms:
    """A sum of terms. Each factor of a term is a number, or the label of one of `expressions`."""

    text: str
    terms: tuple[Term, ...]
    expressions: Mapping[str, Expression]

    def factors(self, term: Term) -> list[Expression]:
        return [self.expressions[f.expr] for f in term.factors if f.expr in self.expressions]

    def variables_of(self, term: Term) -> set[str]:
        return {name for factor in self.factors(term) for name in factor.variables}

    def whole_variables(self, term: Term) -> set[str]:
        """Those that enter the term as they are or inside C(), and so with all their levels."""
        return {f.variables[0] for f in self.factors(term) if f.is_column or f.is_category}

    @cached_property
    def variables(self) -> tuple[str, ...]:
        named = (name for each in self.expressions.values() for name in each.variables)
        return tuple(dict.fromkeys(named))

    @cached_property
    def declared_categories(self) -> frozenset[str]:
        """The variables inside C()."""
        return frozenset(f.variables[0] for f in self.expressions.values() if f.is_category)

    @cached_property
    def alone(self) -> dict[Term, str]:
        """Terms that are one bare variable, which no other term involves."""
        labels = [factor.expr for term in self.terms for factor in term.factors]
        single = {term: term.factors[0].expr for term in self.terms if len(term.factors) == 1}
        return {
            term: label
            for term, label in single.items()
            if term.degree and self.expressions[label].is_column and labels.count(label) == 1
        }

    @cached_property
    def by_row(self) -> bool:
        """Whether each row's columns depend on that row alone."""
        return all(each.is_column or each.is_category for each in self.expressions.values())

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.terms)

    def is_smooth(self, variable: str) -> bool:
        """Whether the terms are sure to have no jump in `variable`."""
        return all(f.is_smooth for f in self.expressions.values() if variable in f.variables)

    def only(self, term: Term) -> "Terms":
        factors = {factor.label: factor for factor in self.factors(term)}
        return Terms(f"0 + {term}" if factors else "1", (term,), factors)

    def with_interactions_of(self, columns: Sequence[str]) -> "Terms":
        return right_side(f"{self.text} + {'*'.join(map(quoted, columns))}")


@dataclass(frozen=True)
class GroupTerm:
    """`(terms | group)`. A group is a combination of the values of `columns`."""

    terms: Terms
    columns: tuple[str, ...]

    @property
    def group(self) -> str:
        return ":".join(self.columns)


@dataclass(frozen=True)
class Formula:
    left: tuple[Token, ...]
    terms: Terms
    groups: tuple[GroupTerm, ...]

    @property
    def responses(self) -> list[str]:
        """The left side as the names of columns."""
        return [source(name).strip("`") for name in split_at(self.left, "+")]

    @property
    def outcome(self) -> Terms | None:
        """The left side as one column or computed term, if it is that."""
        atoms = _atoms(self.left)
        is_one = len(atoms) == 1 and not atoms[0][0].opens_with("(")
        return _terms(tokenise(f"0 + {source(self.left)}")) if is_one else None


def parse(formula: str, argument: str, *, groups: bool = False) -> Formula:
    """A two-sided formula, given as `argument`. With `groups` it may have `(terms | group)`."""
    sides = split_at(tokenise(formula), "~") if isinstance(formula, str) else []
    if len(sides) != 2 or not all(source(name).strip("`") for name in split_at(sides[0], "+")):
        raise InputError(f"{argument}={formula!r} must be a formula such as 'y ~ 1' or 'y ~ age'.")
    if not groups:
        return Formula(sides[0], _terms(sides[1]), ())
    fixed, grouped = [], []
    for summand in split_at(sides[1], "+"):
        first, rest = summand[:1], summand[1:]
        if first and _is_group(first[0]) and (not rest or rest[0].is_symbol("-")):
            grouped += _group_terms(first[0])
            fixed += [source(rest)] if rest else []
        else:
            fixed.append(source(summand))
    terms = right_side(" + ".join(fixed) or "1") if grouped else _terms(sides[1])
    return Formula(sides[0], terms, tuple(grouped))


def right_side(text: str) -> Terms:
    tokens = tokenise(text)
    return _terms(tokens[1:] if tokens and tokens[0].is_symbol("~") else tokens)


def _is_group(token: Token) -> bool:
    return token.opens_with("(") and any(each.is_symbol("|", "||") for each in token.inside)


def _group_terms(bracket: Token) -> list[GroupTerm]:
    """As in lme4: `a/b` stands for `a` and `a:b`, and `||` leaves the terms uncorrelated."""
    sides = split_at(bracket.inside, "|", "||")
    if len(sides) != 2 or not all(sides):
        raise InputError(f"{bracket.text} must have the form (terms | group), as in (1 | school).")
    terms, grouping = map(_terms, sides)
    columns = [grouping.factors(term) for term in grouping.terms if term.degree]
    if not grouping.by_row or not columns:
        raise InputError(
            f"In {bracket.text} the groups must be columns, as in (1 | school) or "
            "(1 | school/room). Compute the column first."
        )
    uncorrelated = any(token.is_symbol("||") for token in bracket.inside)
    brackets = [terms.only(term) for term in terms.terms] if uncorrelated else [terms]
    groups = [tuple(factor.variables[0] for factor in factors) for factors in columns]
    return [GroupTerm(each, group) for group in groups for each in brackets]


@lru_cache(maxsize=256)
def _terms(tokens: tuple[Token, ...]) -> Terms:
    """formulaic expands the operators, and sees only a placeholder for each factor."""
    text, found = source(tokens), {}
    try:
        expanded = list(Algebra(_with_placeholders(tokens, found))) if tokens else []  # pyright: ignore
    except FormulaicError as error:
        reason = str(error).splitlines()[0]
        for label, (placeholder, _) in found.items():
            reason = reason.replace(placeholder, label)
        raise InputError(f"The formula '~ {text}' cannot be read: {reason}") from None
    if not expanded:
        raise InputError(f"'~ {text}' must list at least one term, such as '~ 1' or '~ age + sex'.")
    labels = {placeholder: label for label, (placeholder, _) in found.items()}
    terms = tuple(
        Term(
            Factor(labels[f.expr], eval_method="lookup") if f.expr in labels else f
            for f in term.factors
        )
        for term in expanded
    )
    used = (factor.expr for term in terms for factor in term.factors if factor.expr in found)
    return Terms(text, terms, {label: found[label][1] for label in used})


def _with_placeholders(tokens: Sequence[Token], found: dict[str, tuple[str, Expression]]) -> str:
    """`found` collects each factor's placeholder and expression, by label."""
    pieces, atoms = [], _atoms(tokens)
    for place, atom in enumerate(atoms):
        first = atom[0]
        if first.is_symbol("^", "**") and place and not atoms[place - 1][0].opens_with("("):
            power = source([token for each in atoms[place - 1 : place + 2] for token in each])
            raise InputError(f"In a formula {power} is no power. Write I({power}).")
        if first.is_symbol(*_OPERATORS) or first.text.replace(".", "", 1).isdecimal():
            pieces.append(first.text)
        elif first.is_symbol("|", "||"):
            raise InputError(
                f"({source(tokens)}) cannot stand here. A random effect is a term of its own in "
                "a trait's or the outcome's formula of rb.Model, as in 'y ~ x + (1 | school)'."
            )
        elif first.opens_with("("):
            pieces.append(f"({_with_placeholders(first.inside, found)})")
        else:
            factor = _factor(atom)
            pieces.append(found.setdefault(factor.label, (f"factor{len(found)}_", factor))[0])
    return " ".join(pieces)


def _atoms(tokens: Sequence[Token]) -> list[tuple[Token, ...]]:
    """Tokens, with each call, index and method joined to the name before it."""
    atoms: list[tuple[Token, ...]] = []
    for token in tokens:
        continues = token.opens_with("([") or (token.kind is Kind.WORD and token.text[0] == ".")
        if continues and atoms and atoms[-1][0].kind in (Kind.WORD, Kind.QUOTED):
            atoms[-1] += (token,)
        else:
            atoms.append((token,))
    return atoms


def _factor(atom: tuple[Token, ...]) -> Expression:
    first = atom[0]
    if first.opens_with("{"):
        return Expression.parse(first.inside)
    if first.kind not in (Kind.WORD, Kind.QUOTED) or not first.text.strip(".`"):
        raise InputError(
            f"A formula cannot be read at {first.text!r}. Name each column, in backticks if its "
            "name holds spaces or symbols, and put arithmetic inside I()."
        )
    if len(atom) == 1:
        return Expression.column(first.text.strip("`"))
    if (expression := Expression.parse(atom)).function == "offset":
        raise InputError(
            f"A formula takes no offset, so {source(atom)} cannot be used. Enter it as an ordinary "
            "term, whose coefficient is then estimated, or see model.to_numpyro."
        )
    return expression
