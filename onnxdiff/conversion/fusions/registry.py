"""A fusion is a pattern, a check and a replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.found import Found
from onnxdiff.conversion.fusions.pattern import Coefficient, Pattern, Value, Variable, operators_in
from onnxdiff.conversion.fusions.polynomial import Polynomial
from onnxdiff.opsets import traits

_FAMILIES = ("activations", "attention", "normalization", "rotary")

Replacement = Callable[[Edit], str]
"""Adds the nodes, and gives the name of their result."""
Check = Callable[[Found], Replacement]
"""Raises `Mismatch`."""


@dataclass(frozen=True, slots=True)
class Fusion:
    op_type: str
    since: int
    pattern: Value
    check: Check
    operators: frozenset[str]
    """Those that its nodes may have."""


_FUSIONS: dict[str, list[Fusion]] = {}


def fusion(
    op_type: str, *, since: int, around: Collection[str], check: Check
) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Register a pattern. It is sought `around` each node of those operators, one of which it must have."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        _, *parameters = inspect.signature(function).parameters.values()
        atoms = (Coefficient(p.name) if p.annotation == "Number" else Variable(p.name) for p in parameters)
        pattern = function(Pattern(), *map(Polynomial.of, atoms))
        made = Fusion(op_type, since, pattern, check, traits.ARITHMETIC | operators_in(pattern))
        for anchor in around:
            _FUSIONS.setdefault(anchor, []).append(made)
        return function

    return register


@cache
def fusions_around() -> dict[str, list[Fusion]]:
    for family in _FAMILIES:
        import_module(f"{__package__}.{family}")
    return _FUSIONS
