"""Sizes that are written as arithmetic on other sizes, such as "2*batch"."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import lru_cache

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


@lru_cache(maxsize=1024)
def parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text[:200], mode="eval").body
    except (SyntaxError, ValueError):
        return None


def variables(formula: ast.expr) -> list[str]:
    return [part.id for part in ast.walk(formula) if isinstance(part, ast.Name)]


def evaluate(formula: ast.expr, size_of: Callable[[str], int]) -> int:
    """Raises `ValueError` for anything but integer arithmetic, and `ZeroDivisionError`."""
    match formula:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return size_of(name)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](evaluate(left, size_of), evaluate(right, size_of))
    raise ValueError("not a formula")
