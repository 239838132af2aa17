"""Sizes for the dimensions that a model leaves open."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onnxdiff.model import Node, Scope
from onnxdiff.opsets.types import Shape


@dataclass(frozen=True, slots=True)
class Sizing:
    """One guess at sizes that a model accepts."""

    first: int
    """For the first open dimension, which is usually the batch."""
    others: tuple[int, ...]
    rank: int
    """For an input that does not state its own."""
    by_axis: bool = False
    """Dimensions of different names get the same size when they lie on the same axis."""


_PRIMES = (7, 5, 3, 11, 13, 17, 19, 23, 29, 31)
_STRIDED = (64, 96, 32, 128, 160, 192)

# Sizes that are above 1 and all different expose the most mistakes, so they come first. The rest
# suit models that downsample, that tie dimensions together without saying so, or that take no batch.
SIZINGS = (
    Sizing(2, _PRIMES, 4),
    Sizing(2, _PRIMES, 3, by_axis=True),
    Sizing(2, _STRIDED, 4),
    Sizing(1, _PRIMES, 2, by_axis=True),
    Sizing(1, _STRIDED, 4, by_axis=True),
    Sizing(4, (4,), 2),
    Sizing(6, (6,), 1),
    Sizing(2, (3, 224, 256), 4, by_axis=True),
    Sizing(1, (1600,), 5),
    Sizing(1, (1,), 0),
)

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
# Exporters of language models give the mask one of these names; it spans the cache and the new tokens.
_WHOLE_SEQUENCE = re.compile(r"total_\w+|past_\w+ \+ 1")
_SEQUENCE_PARTS = (re.compile(r"past(_\w+)?"), re.compile(r"seq(uence)?(_?len(gth)?)?"))


class Dimensions:
    def __init__(self, sizing: Sizing, fixed: Mapping[str, int], names: set[str]) -> None:
        """`names` are those of all the inputs' dimensions."""
        self._sizing = sizing
        self._names = names
        self._sizes: dict[str | int, int] = dict(fixed.items())
        self._handed_out = 0

    def shape(self, declared: Shape | None, required: Mapping[int, int]) -> tuple[int, ...]:
        """`required` has the sizes that the input's consumers need, by axis."""
        declared = (None,) * self._sizing.rank if declared is None else declared
        sizes = []
        for axis, dim in enumerate(declared):
            constraint = required.get(axis, required.get(axis - len(declared)))
            if isinstance(dim, int):
                sizes.append(dim)
            elif dim is None or dim == "?":
                sizes.append(constraint or self._size(axis, axis))
            else:
                sizes.append(
                    self._sizes.setdefault(dim, constraint) if constraint else self._named(dim, axis)
                )
        return tuple(sizes)

    def known(self, dim: int | str | None) -> int | None:
        return dim if isinstance(dim, int) or dim is None else self._sizes.get(dim)

    def _named(self, name: str, axis: int) -> int:
        if name not in self._sizes:
            parts = [min(filter(part.fullmatch, self._names), default="") for part in _SEQUENCE_PARTS]
            is_whole = _WHOLE_SEQUENCE.fullmatch(name) and all(parts)
            try:
                formula = ast.parse(" + ".join(parts) if is_whole else name[:200], mode="eval")
                size = self._evaluate(formula.body, axis) if isinstance(formula.body, ast.BinOp) else 0
            except (SyntaxError, ValueError, ZeroDivisionError):
                size = 0
            self._sizes[name] = size if size > 0 else self._size(axis if self._sizing.by_axis else name, axis)
        return self._sizes[name]

    def _evaluate(self, formula: Any, axis: int) -> int:
        """PyTorch names a dimension by its formula, such as "2*batch"."""
        match formula:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return self._named(name, axis)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._evaluate(left, axis), self._evaluate(right, axis))
        raise ValueError("not a formula")

    def _size(self, key: str | int, axis: int) -> int:
        if key not in self._sizes:
            if axis == 0 and self._sizing.first not in self._sizes.values():
                self._sizes[key] = self._sizing.first
            else:
                self._sizes[key] = self._sizing.others[self._handed_out % len(self._sizing.others)]
                self._handed_out += 1
        return self._sizes[key]


def required_sizes(graph: Scope, name: str, given: Mapping[str, Any]) -> dict[int, int]:
    """The sizes, by axis, that the weights and parameters next to an input fix."""
    required: dict[int, int] = {}
    for node in graph.consumers.get(name, ()):
        if node.input(0) == name and node.schema and not node.domain:
            # A malformed node requires nothing; running it will name its fault.
            with suppress(LookupError, TypeError):
                required |= _required_by(node, given)
    return {axis: size for axis, size in required.items() if isinstance(size, int) and size > 0}


def _required_by(node: Node, given: Mapping[str, Any]) -> dict[int, Any]:
    def weight() -> Any:
        return node.scope.shape(node.input(1))

    def listed(attribute: str) -> Any:
        value = given.get(node.input(1), node.scope.small_constant(node.input(1)))
        return node.attribute(attribute) if value is None else value.tolist()

    match node.op_type:
        case "Conv":
            return {1: weight()[1] * node.attribute("group", 1)}
        case "ConvTranspose" | "BatchNormalization" | "InstanceNormalization" | "GroupNormalization":
            return {1: weight()[0]}
        case "MatMul" | "Gemm":
            return {-2 if node.attribute("transA") else -1: weight()[-1 if node.attribute("transB") else -2]}
        case "LayerNormalization" | "RMSNormalization":
            return {-1 - axis: size for axis, size in enumerate(weight()[::-1]) if size != 1}
        case "Squeeze":
            return dict.fromkeys(listed("axes"), 1)
        case "Split":
            return {node.attribute("axis", 0): sum(listed("split"))}
    return {}
