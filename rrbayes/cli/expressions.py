"""Designs, noise laws and answer maps, typed as in Python. They are parsed, never executed."""

import ast
import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from rrbayes.errors import InputError, listing

Functions = Mapping[str, Callable[..., Any]]


def design(text: str) -> Any:
    from rrbayes import designs

    named = {name: getattr(designs, name) for name in designs.__all__ if name.islower()}
    return _call(text, named | {"unknown": designs.unknown}, "warner(p_statement=0.7)")


def noise(text: str) -> Any:
    import rrbayes.noise

    names = ["uniform", "lognormal", "uniform_mixture", "normal_mixture", "discrete"]
    return _call(text, {name: getattr(rrbayes.noise, name) for name in names}, "uniform(0.7, 1.3)")


def answers(text: str) -> dict[Any, Any]:
    example = "{1: yes, 2: no, 9: None}"
    found = _value(_parse(text, example), {})
    if not isinstance(found, dict):
        raise InputError(f'{text!r} must say what each value means, as in "{example}".')
    return found


def _call(text: str, functions: Functions, example: str) -> Any:
    node = _parse(text, example)
    return _value(node if isinstance(node, ast.Call) else ast.Call(node, [], []), functions)


def _parse(text: str, example: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(f'{text!r} cannot be read. Write it like "{example}".') from None


def _value(node: ast.expr | None, functions: Functions) -> Any:
    def value(own: ast.expr | None) -> Any:
        return _value(own, functions)

    match node:
        case ast.Constant():
            return node.value
        case ast.Name() | ast.Attribute():  # a column or a label, to spare the shell's quotes
            return ast.unparse(node)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.BinOp(
            ast.Constant(int() | float() as a), ast.Div(), ast.Constant(int() | float() as b)
        ) if b:
            return a / b
        case ast.List() | ast.Tuple():
            return tuple(map(value, node.elts))
        case ast.Dict() if not any(isinstance(key, ast.Dict) for key in node.keys):
            found = dict(zip(map(value, node.keys), map(value, node.values), strict=True))
            if len(found) < len(node.keys):
                raise InputError(f"{ast.unparse(node)} has a key twice. Give each once.")
            return found
        case ast.Call():
            options = {str(own.arg): value(own.value) for own in node.keywords}
            return _apply(ast.unparse(node.func), functions, list(map(value, node.args)), options)
    raise InputError(
        f"{ast.unparse(node) if node else '**'!r} cannot be read. Use numbers, fractions such as "
        "1/6, names, quoted text and lists."
    )


def _apply(typed: str, functions: Functions, arguments: list[Any], options: dict[str, Any]) -> Any:
    name = typed.rpartition(".")[2].lower()
    if name not in functions:
        close = get_close_matches(name, functions, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Use {listing(functions, most=99)}."
        raise InputError(f"{typed!r} is not known here. {hint}")
    signature = inspect.signature(functions[name])
    try:
        signature.bind(*arguments, **options)
    except TypeError:
        needed = [own.name for own in signature.parameters.values() if own.default is own.empty]
        rest = [own for own in signature.parameters if own not in needed]
        raise InputError(
            f"Write it as {name}({', '.join(f'{own}=...' for own in needed)})."
            + (f" It also takes {listing(rest)}." if rest else "")
        ) from None
    return functions[name](*arguments, **options)
