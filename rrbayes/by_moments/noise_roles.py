"""How a masked column's multiplier enters the terms of a formula."""

import ast
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rrbayes.errors import InputError

if TYPE_CHECKING:
    from rrbayes.data.expressions import Expression

_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


class NoiseRole(NamedTuple):
    """The term is multiplied by the noise if `times` is 1, and gains `plus` times its log."""

    times: float = 0.0
    plus: float = 0.0


def roles(
    term: str, factors: "Sequence[Expression]", masked: Collection[Hashable]
) -> dict[Hashable, NoiseRole]:
    """The role of each masked column that a term's `factors` read."""
    found: dict[Hashable, NoiseRole] = {}
    for factor in factors:
        for alias, name in factor.columns.items():
            if name not in masked:
                continue
            role = _role(factor.tree, alias)
            if role is None or name in found or (role.plus and len(factors) > 1):
                raise InputError(
                    f"The noise cannot be corrected for in {term!r}. Use the masked column "
                    f"{name!r} as it is, times or over something else, in an interaction, or alone "
                    f"as log({name})."
                )
            found[name] = role
    return found


def _role(node: ast.expr, alias: str) -> NoiseRole | None:
    if _power(node, alias) == 1:
        return NoiseRole(times=1)
    slope = _log_slope(node, alias)
    return NoiseRole(plus=slope) if slope else None


def _power(node: ast.expr, alias: str) -> float | None:
    """The p for which multiplying the column by c multiplies `node` by c to the power p."""
    if not _reads(node, alias):
        return 0
    match node:
        case ast.Name():
            return 1
        case ast.Call(ast.Name("I"), [inner]) | ast.UnaryOp(ast.USub(), inner):
            return _power(inner, alias)
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            a, b = _power(left, alias), _power(right, alias)
            if a is not None and b is not None:
                return a + b if isinstance(operator, ast.Mult) else a - b
    return None


def _log_slope(node: ast.expr, alias: str) -> float | None:
    """The s for which multiplying the column by c adds s log c to `node`."""
    if not _reads(node, alias):
        return 0
    match node:
        case ast.Call(ast.Name("I"), [inner]):
            return _log_slope(inner, alias)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [inner]) if name in _LOG_BASES:
            power = _power(inner, alias)
            return None if power is None else power / np.log(_LOG_BASES[name])
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            a, b = _log_slope(left, alias), _log_slope(right, alias)
            if a is not None and b is not None:
                return a + b if isinstance(operator, ast.Add) else a - b
    return None


def _reads(node: ast.expr, alias: str) -> bool:
    return any(isinstance(each, ast.Name) and each.id == alias for each in ast.walk(node))
