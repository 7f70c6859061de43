"""One factor of a formula: a column, or Python code such as scale(x) that computes from columns."""

import ast
import copy
import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

from rrbayes.data.tokens import Kind, Token, source
from rrbayes.errors import InputError

_MODULES = ("np", "contr")
_ACCESSORS = ("str", "dt", "cat", "values")
# What C() and astype() may be given, after the column.
_CONSTANTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly", "int", "float", "bool", "str")
_SMOOTH = (
    "I", "center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc", "log", "log2", "log10",
    "log1p", "exp", "sqrt", "power", "square", "abs", "maximum", "minimum", "clip", "sin", "cos",
    "tanh", "arcsinh",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Expression:
    """In `tree` each column has an alias, so no name can clash with another or with Python's."""

    label: str
    tree: ast.expr
    columns: Mapping[str, str]  # by alias

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, ast.Name(_alias(0)), {_alias(0): name})

    @classmethod
    def parse(cls, tokens: Sequence[Token]) -> "Expression":
        names: list[str] = []
        try:
            typed = ast.parse(_as_python(tokens, names).strip(), mode="eval").body
        except SyntaxError as error:
            raise InputError(
                f"The term {source(tokens)!r} cannot be read: {error.msg}. Put a column's name in "
                "backticks if it holds spaces or symbols, or is a word of Python's."
            ) from None
        columns = _Columns(names)
        tree = columns.visit(copy.deepcopy(typed))
        aliases = {_alias(k): name for k, name in enumerate(names)}
        if not aliases:
            raise InputError(f"The term {source(tokens)!r} names no column. Remove it.")
        for node in ast.walk(typed):
            if isinstance(node, ast.Name) and node.id in aliases:
                node.id = quoted(aliases[node.id])
        return cls(ast.unparse(typed), tree, aliases)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.columns.values())

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name) and self.variables == (self.label,)

    @property
    def function(self) -> str | None:
        """The name of its outermost call."""
        return called(self.tree)

    @property
    def is_category(self) -> bool:
        """Whether it is one column inside C()."""
        arguments = self.tree.args if isinstance(self.tree, ast.Call) else []
        whole = bool(arguments) and isinstance(arguments[0], ast.Name) and len(self.columns) == 1
        return self.function == "C" and whole

    @property
    def is_smooth(self) -> bool:
        """Whether it is sure to have no jump."""
        return not any(
            isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod)
            or (isinstance(node, ast.Call) and called(node) not in _SMOOTH)
            for node in ast.walk(self.tree)
        )

    def evaluate(self, data: Any, state: dict[str, Any]) -> Any:
        """Its values. Transforms such as scale() learn into an empty `state`, and then reuse it."""
        scope = {**TRANSFORMS, **{alias: data[name] for alias, name in self.columns.items()}}
        code = ast.unparse(_CountTruths().visit(copy.deepcopy(self.tree)))
        return stateful_eval(code, scope, None, state, None)


def called(node: ast.AST) -> str | None:
    """The function that `node` calls, without its module."""
    if not isinstance(node, ast.Call):
        return None
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None)


def quoted(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _alias(number: int) -> str:
    return f"_column{number}_"


def _register(name: str, names: list[str]) -> str:
    if name not in names:
        names.append(name)
    return _alias(names.index(name))


def _as_python(tokens: Sequence[Token], names: list[str]) -> str:
    """Python source, with R's spellings read: ^ is a power, and names may hold dots."""
    pieces = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        text = token.text
        if token.kind is Kind.BRACKET:
            text = text[0] + _as_python(token.inside, names) + text[-1]
        elif token.kind is Kind.QUOTED:
            text = _register(text[1:-1], names)
        elif token.is_symbol("^"):
            text = "**"
        elif token.kind is Kind.WORD and text[0].isidentifier():
            text = _word(text, following is not None and following.opens_with("("), names)
        pieces.append(f" {text}" if token.spaced else text)
    return "".join(pieces)


def _word(text: str, is_called: bool, names: list[str]) -> str:
    name, dot, method = text.rpartition(".") if is_called else (text, "", "")
    if is_called and name.rpartition(".")[2] in _ACCESSORS and "." in name:
        name, accessor = name.rsplit(".", 1)
        method = f"{accessor}.{method}"
    # Python would respell some letters outside ASCII.
    if ("." in name or not name.isascii()) and name.split(".")[0] not in _MODULES:
        return _register(name, names) + dot + method
    return text


class _Columns(ast.NodeTransformer):
    """Gives every name that stands for a column its alias."""

    def __init__(self, names: list[str]) -> None:
        self.names, self.aliases = names, {_alias(k) for k in range(len(names))}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.aliases:
            return node
        return ast.Name(_register(node.id, self.names), ast.Load())

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        in_module = isinstance(node.value, ast.Name) and node.value.id in _MODULES
        return node if in_module else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if called(node) == "Q" and node.args and isinstance(name := node.args[0], ast.Constant):
            return ast.Name(_register(str(name.value), self.names), ast.Load())
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        data_arguments = {"C": 1, "astype": 0}.get(called(node) or "", len(node.args))
        node.args = [
            self.visit(argument) if place < data_arguments else self._option(argument)
            for place, argument in enumerate(node.args)
        ]
        for named in node.keywords:
            named.value = self._option(named.value)
        return node

    def _option(self, node: ast.expr) -> ast.expr:
        return node if isinstance(node, ast.Name) and node.id in _CONSTANTS else self.visit(node)


class _CountTruths(ast.NodeTransformer):
    """Makes true and false add as 1 and 0, as in R. In NumPy their sum is an "or".

    Columns of true and false are read as numbers, so `&`, `|` and `~` get them back as truths.
    """

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        # Python reads `a > 1 & b` as `a > (1 & b)`, which must fail and not differ from R.
        sides = (node.left, *node.comparators)
        return node if any(map(_is_logical, sides)) else self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.BinOp(node.left, ast.Mult(), ast.Constant(1))
        elif _is_logical(node):
            node.left, node.right = _as_truth(node.left), _as_truth(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = ast.BinOp(node.operand, ast.Mult(), ast.Constant(1))
        elif isinstance(node.op, ast.Invert):
            node.operand = _as_truth(node.operand)
        return node


def _is_logical(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _as_truth(node: ast.expr) -> ast.expr:
    return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])
