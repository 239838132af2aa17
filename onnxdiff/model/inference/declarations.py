"""Declared types and shapes that contradict what the graph computes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnxdiff.model.index import Scope
from onnxdiff.opsets.types import shape_of, type_text


@dataclass(frozen=True, slots=True)
class Contradiction:
    scope: Scope
    declared: ValueInfoProto
    """An entry of the scope's `value_info`, or one of its outputs."""
    actual: TypeProto
    is_output: bool

    def __str__(self) -> str:
        return (
            f"{self.declared.name} is declared as {type_text(self.declared.type)}, "
            f"but the graph gives {type_text(self.actual)}"
        )


def contradictions(graph: Scope) -> list[Contradiction]:
    """Of a main graph and its subgraphs. A fixed size contradicts an input's open dimension too."""
    scopes = [graph, *(inner for node in graph.walk() for inner in node.subgraphs.values())]
    open_dims = {dim for name in graph.inputs for dim in graph.shape(name) or () if isinstance(dim, str)}
    return [found for scope in scopes for found in _contradicted(scope, open_dims)]


def _contradicted(scope: Scope, open_dims: Collection[str]) -> Iterator[Contradiction]:
    assert isinstance(scope.proto, GraphProto)
    for is_output, values in ((False, scope.proto.value_info), (True, scope.proto.output)):
        for value in values:
            actual = scope.type(value.name)
            if actual is not None and contradicts(value.type, actual, open_dims):
                yield Contradiction(scope, value, actual, is_output)


def contradicts(declared: TypeProto, actual: TypeProto, open_dims: Collection[str] = ()) -> bool:
    if len({declared.tensor_type.elem_type, actual.tensor_type.elem_type} - {0}) > 1:
        return True
    ours, theirs = shape_of(declared), shape_of(actual)
    if ours is None or theirs is None:
        return False
    return len(ours) != len(theirs) or any(
        isinstance(size, int) and size != other and (isinstance(other, int) or other in open_dims)
        for size, other in zip(ours, theirs, strict=True)
    )
