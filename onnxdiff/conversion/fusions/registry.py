"""A fusion is a pattern, a check and a replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module

from onnx import TensorProto

from onnxdiff.conversion.builders.precision import FLOAT_TYPES, HALF_TYPES
from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.pattern import Binding, Coefficient, Pattern, Value, Variable
from onnxdiff.conversion.fusions.polynomial import Polynomial
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_FAMILIES = ("activations",)


class Mismatch(Exception):
    """The nodes come near a pattern, and stay. The message is the reason; without one, nothing is said."""


class Found:
    """Nodes that fit a pattern."""

    def __init__(self, binding: Binding, output: str, graph: Formulas) -> None:
        self.values = dict(binding.values)
        self.numbers = binding.numbers
        self.nodes = set(binding.nodes)
        self.output = output
        self.graph = graph

    def nodes_of(self, *op_types: str) -> list[Node]:
        wanted = (node for node in self.nodes if node.op_type in op_types)
        return sorted(wanted, key=self.graph.positions.__getitem__)

    def unwidened(self, name: str) -> str:
        """The value before any Cast from a half type to float32."""
        elem_type = self.graph.scope.elem_type
        node = self.graph.producer(name, *traits.CASTS)
        is_widening = (
            node and elem_type(name) == TensorProto.FLOAT and elem_type(node.inputs[0]) in HALF_TYPES
        )
        return node.inputs[0] if node and is_widening else name

    @cached_property
    def types(self) -> set[int]:
        """The float types of its values."""
        names = [*self.values.values(), *(node.outputs[0] for node in self.nodes)]
        return {self.graph.scope.elem_type(name) for name in names}.intersection(FLOAT_TYPES)

    @cached_property
    def elem_type(self) -> int:
        """What the operator computes in. It takes float16 where Casts only stood around the formula."""
        ends = {
            self.graph.scope.elem_type(n) for n in (self.output, *map(self.unwidened, self.values.values()))
        }
        if TensorProto.DOUBLE in self.types:
            return TensorProto.DOUBLE
        if ends == {TensorProto.FLOAT16}:
            return TensorProto.FLOAT16
        return TensorProto.FLOAT if len(self.types) > 1 else next(iter(self.types), 0)

    def operand(self, edit: Edit, variable: str) -> str:
        """Its value in that type, or "" if this spelling has none."""
        name = self.values.get(variable, "")
        if not name or not self.elem_type or self.graph.scope.elem_type(name) in (0, self.elem_type):
            return name
        return cast(edit, self.unwidened(name), self.elem_type)


Replacement = Callable[[Edit], str]
"""Adds the nodes, and gives the name of their result."""
Check = Callable[[Found], Replacement]
"""Raises `Mismatch`."""


@dataclass(frozen=True, slots=True)
class Fusion:
    op_type: str
    since: int
    anchors: Collection[str]
    pattern: Value
    check: Check


_FUSIONS: list[Fusion] = []


def fusion(
    op_type: str, *, since: int, after: Collection[str], check: Check
) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Register a pattern. It is looked for in the arithmetic `after` each node of those operators."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        _, *parameters = inspect.signature(function).parameters.values()
        atoms = (Coefficient(p.name) if p.annotation == "Number" else Variable(p.name) for p in parameters)
        _FUSIONS.append(Fusion(op_type, since, after, function(Pattern(), *map(Polynomial.of, atoms)), check))
        return function

    return register


@cache
def fusions_after() -> dict[str, list[Fusion]]:
    for family in _FAMILIES:
        import_module(f"{__package__}.{family}")
    anchors = {op_type for each in _FUSIONS for op_type in each.anchors}
    return {op_type: [each for each in _FUSIONS if op_type in each.anchors] for op_type in anchors}
