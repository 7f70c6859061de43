"""Parsing formulas: which columns they read, and in which terms."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from rrbayes.errors import InputError

_MODULES = ("np", "contr")
_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_BAR = r"(?:\+\s*|(?<=~)\s*)\(([^()|]+)\|(\|?)([^()|]+)\)"
_SMOOTH = re.split(
    " ",
    "I Q center scale standardize poly bs cr cs cc log log2 log10 log1p exp sqrt power square "
    "abs maximum minimum clip sin cos tanh arcsinh",
)
_CODED = r"C\((`[^`]*`|\w+)(,.*)?\)"
_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_DOTTED = r"(?<![\w.])[^\W\d]\w*(?:\.\w+)+(?![\w.]|\s*\()"


@dataclass(frozen=True)
class Terms:
    """The right side of a formula."""

    text: str
    terms: tuple[Term, ...]
    variables: tuple[str, ...]
    declared_categories: frozenset[str]  # variables inside C()
    alone: dict[Term, str]  # terms that are one bare variable, which no other term involves
    by_row: bool  # whether each row's columns depend on that row alone

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.terms)


def without_groups(formula: str) -> tuple[str, list[tuple[Terms, str]]]:
    """The formula less its `(terms | group)` parts, and those parts; `||` splits its terms."""
    if not isinstance(formula, str):
        return formula, []
    bars = []
    for text, double, group in re.findall(_BAR, formula):
        terms, name = right_side(text), group.strip().strip("`")
        apart = ["1" if term.degree == 0 else f"0 + {term}" for term in terms.terms]
        bars += [(right_side(own), name) for own in apart] if double else [(terms, name)]
    rest = re.sub(_BAR, "", formula)
    return rest + " 1" * rest.rstrip().endswith("~") if bars else formula, bars


def sides(formula: str, argument: str) -> tuple[str, Terms]:
    """The text on the left of a formula, and its right side."""
    pieces = _pieces(formula, "~") if isinstance(formula, str) else []
    if len(pieces) != 2 or not all(name.strip(" `") for name in _pieces(pieces[0], "+")):
        raise InputError(f"{argument}={formula!r} must be a formula such as 'y ~ 1' or 'y ~ age'.")
    return pieces[0], right_side(pieces[1])


def split(formula: str, argument: str) -> tuple[list[str], Terms]:
    """The column names on the left of a formula, and its right side."""
    left, terms = sides(formula, argument)
    return [name.strip().strip("`") for name in _pieces(left, "+")], terms


@lru_cache(maxsize=256)
def right_side(text: str) -> Terms:
    text = text.strip().removeprefix("~").strip()
    outside = re.sub(_QUOTED, "", text)
    while (shorter := re.sub(r"\([^()]*\)|\{[^{}]*\}", "[]", outside)) != outside:
        outside = shorter
    if power := re.search(r"[\w.]+\s*(\^|\*\*)\s*\d+", outside):
        raise InputError(f"In a formula {power[0]} is no power. Write I({power[0]}).")
    try:
        formula = Formula.from_spec(_as_python(text))
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"The formula '~ {text}' cannot be read: {reason}") from None
    if not isinstance(formula, SimpleFormula) or not len(formula) or not text:
        raise InputError(f"'~ {text}' must list at least one term, such as '~ 1' or '~ age + sex'.")
    terms = tuple(formula)
    factors = [factor for term in terms for factor in term.factors]
    reads = {factor: factor_variables(factor) for factor in factors}
    bare = {f for f in factors if f.eval_method is Factor.EvalMethod.LOOKUP}
    coded = {f for f in factors if re.fullmatch(_CODED, f.expr)}
    return Terms(
        text,
        terms,
        tuple(dict.fromkeys(name for names in reads.values() for name in names)),
        frozenset(name for factor in coded for name in reads[factor]),
        {
            term: term.factors[0].expr
            for term in terms
            if term.degree == 1 and term.factors[0] in bare and factors.count(term.factors[0]) == 1
        },
        all(factor in bare | coded or not reads[factor] for factor in factors),
    )


def is_smooth(terms: Terms, variable: str) -> bool:
    """Whether the terms are sure to have no jump in `variable`."""
    factors = (f for term in terms.terms for f in term.factors if variable in factor_variables(f))
    nodes = (
        node for f in factors if f.eval_method is Factor.EvalMethod.PYTHON for node in _nodes(f)
    )
    return not any(
        isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod)
        or (isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] not in _SMOOTH)
        for node in nodes
    )


def term_variables(term: Term) -> set[str]:
    return {name for factor in term.factors for name in factor_variables(factor)}


def whole_variables(term: Term) -> set[str]:
    """Those that enter the term as they are or inside C(), and so with all their levels."""
    lookup = Factor.EvalMethod.LOOKUP
    whole = (f for f in term.factors if f.eval_method is lookup or re.fullmatch(_CODED, f.expr))
    return {name for factor in whole for name in factor_variables(factor)}


def _as_python(text: str) -> str:
    """Read R's spellings: ^ is a power (in Python it is XOR), and names may hold dots."""

    def respell(match: re.Match[str]) -> str:
        token = match[0]
        if token == "^":
            return "**"
        keep = token[0] in "`\"'" or token.split(".")[0] in _MODULES
        return token if keep else f"`{token}`"

    return re.sub(rf"{_QUOTED}|{_DOTTED}|\^", respell, text)


def _pieces(text: str, separator: str) -> list[str]:
    masked = re.sub(_QUOTED, lambda match: "_" * len(match[0]), text)
    cuts = [-1, *(at for at, letter in enumerate(masked) if letter == separator), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]


def _nodes(factor: Factor) -> list[ast.AST]:
    source = re.sub(r"`([^`]*)`", lambda match: f"Q({match[1]!r})", factor.expr)
    return list(ast.walk(ast.parse(source)))


def factor_variables(factor: Factor) -> list[str]:
    # formulaic's own list leaves out the arguments of stateful transforms such as scale().
    if factor.eval_method is not Factor.EvalMethod.PYTHON:
        return [factor.expr] if factor.eval_method is Factor.EvalMethod.LOOKUP else []
    nodes = _nodes(factor)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    quoted = [
        arg.value
        for c in calls
        if ast.unparse(c.func) == "Q"
        for arg in c.args
        if isinstance(arg, ast.Constant)
    ]
    callees = [call.func for call in calls]
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in callees]
    return [*map(str, quoted), *(name for name in names if name not in _MODULES + _CONTRASTS)]
