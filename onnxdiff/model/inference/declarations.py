"""Declared types and shapes that contradict what the graph computes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from onnx import GraphProto, TypeProto, ValueInfoProto, helper

from onnxdiff.model.index import Scope
from onnxdiff.opsets.types import is_placeholder, shape_of, type_text


@dataclass(frozen=True, slots=True)
class Contradiction:
    scope: Scope
    declared: ValueInfoProto
    """One of the scope's `declarations`."""
    actual: TypeProto

    def __str__(self) -> str:
        return (
            f"{self.declared.name} is declared as {type_text(self.declared.type)}, "
            f"but the graph gives {type_text(self.actual)}"
        )


def declarations(scope: Scope) -> list[ValueInfoProto]:
    """Its `value_info`, its outputs, and the inputs of a subgraph. The model's inputs are facts."""
    proto = scope.proto
    if not isinstance(proto, GraphProto):
        return list(proto.value_info)
    return [*proto.value_info, *proto.output, *(proto.input if scope.parent else ())]


def contradictions(
    graph: Scope, type_of: Callable[[Scope, str], TypeProto | None] = Scope.type
) -> list[Contradiction]:
    """Of a main graph, its subgraphs and its functions. A fixed size contradicts an open input's too."""
    open_dims = {dim for name in graph.inputs for dim in graph.shape(name) or () if isinstance(dim, str)}
    # A function is seen once for each call.
    found = {id(c.declared): c for scope in graph.entered() for c in _contradicted(scope, type_of, open_dims)}
    return list(found.values())


def _contradicted(
    scope: Scope, type_of: Callable[[Scope, str], TypeProto | None], open_dims: Collection[str]
) -> Iterator[Contradiction]:
    is_loop = scope.parent and scope.owner and scope.owner.op_type == "Loop"
    for value in declarations(scope):
        position = scope.input_positions.get(value.name, 0)
        if is_loop and scope.owner and position > 1:
            actual = type_of(scope.owner.scope, scope.owner.input(position))
        else:
            actual = type_of(scope, value.name)
        if actual is not None and actual != value.type and contradicts(value.type, actual, open_dims):
            yield Contradiction(scope, value, _without_made_up_names(actual))


def contradicts(declared: TypeProto, actual: TypeProto, open_dims: Collection[str] = ()) -> bool:
    if len({declared.tensor_type.elem_type, actual.tensor_type.elem_type} - {0}) > 1:
        return True
    ours, theirs = shape_of(declared), shape_of(actual)
    if ours is None or theirs is None or ours == theirs:
        return False
    return len(ours) != len(theirs) or any(
        isinstance(size, int) and size != other and (isinstance(other, int) or other in open_dims)
        for size, other in zip(ours, theirs, strict=True)
    )


def _without_made_up_names(inferred: TypeProto) -> TypeProto:
    shape = shape_of(inferred)
    dims = shape and [None if isinstance(dim, str) and is_placeholder(dim) else dim for dim in shape]
    return helper.make_tensor_type_proto(inferred.tensor_type.elem_type, dims)
