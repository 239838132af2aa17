"""The types of a converted model's values, mostly taken from its source, which has inferred them already."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial

from onnx import TypeProto

from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.inference.forward import InferredTypes, infer_outputs
from onnxdiff.opsets.types import type_string, without_shape


@contextmanager
def with_types_of(source: Model, result: Model) -> Iterator[Model]:
    """The result, in which for now the values that the conversion added to the main graph have no shapes."""
    graph = result.graph
    own, graph.types = graph.types, _Types(graph, source.graph)
    try:
        yield result
    finally:
        graph.types = own


class _Types(InferredTypes):
    def __init__(self, graph: Scope, source: Scope) -> None:
        super().__init__(graph)
        self._source = source
        # They are inferred in order, as a rewrite may be too deep for recursion.
        self._adding = (n for n in graph.nodes if not all(map(source.defines, filter(None, n.outputs))))
        self._added: dict[str, TypeProto | None] = {}
        self._outputs: dict[Hashable, list[TypeProto | None]] = {}

    def of(self, scope: Scope, name: str) -> TypeProto | None:
        if scope.parent or (name in scope.initializers and name not in scope.input_positions):
            return super().of(scope, name)
        if self._source.defines(name):
            return self._source.own_type(name)
        while name not in self._added and (node := next(self._adding, None)):
            is_plain = node.schema and not node.subgraphs
            found = self._inferred_for(node) if is_plain else map(partial(super().of, scope), node.outputs)
            self._added.update(zip(node.outputs, found, strict=True))
        return self._added.get(name)

    def _inferred_for(self, node: Node) -> list[TypeProto | None]:
        types = {name: node.scope.type(name) for name in node.inputs if name}
        key = (
            *(node.domain, node.op_type, len(node.outputs)),
            *(type_string(types.get(name)) for name in node.inputs),
            *(attribute.SerializeToString() for attribute in node.proto.attribute[:]),
        )
        if key not in self._outputs:
            found = infer_outputs(node, {n: known and without_shape(known) for n, known in types.items()}, {})
            self._outputs[key] = [without_shape(found[n]) if n in found else None for n in node.outputs]
        return self._outputs[key]
