"""Bodies for the Loop and Scan nodes that adapters add."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, TypeProto, ValueInfoProto, helper

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.node_converter import NodeConverter
from onnxdiff.model import Node, Scope
from onnxdiff.model.edit.assembly import assemble
from onnxdiff.model.edit.overlay import Overlay


class _NewScope(Scope):
    """A subgraph that has only its inputs yet, which are therefore what they declare."""

    def own_type(self, name: str) -> TypeProto | None:
        assert isinstance(self.proto, GraphProto)
        return self.proto.input[self.input_positions[name]].type


def tensor_type(dtype: DTypeLike, rank: int | None) -> TypeProto:
    elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_type_proto(elem_type, None if rank is None else [None] * rank)


LOOP_CONTROLS = (tensor_type(np.int64, 0), tensor_type(bool, 0))
"""The iteration number and the condition, which every Loop body takes first."""


def subgraph(edit: Edit, inputs: Sequence[TypeProto], build: Callable[..., Sequence[str]]) -> GraphProto:
    """A graph at the target opset. `build(inner_edit, *input_names)` returns its outputs.

    It may read any value that `edit` sees.
    """
    names = [edit.fresh("step") for _ in inputs]
    declared = [ValueInfoProto(name=name, type=known) for name, known in zip(names, inputs, strict=True)]
    scope = _NewScope(GraphProto(name=edit.fresh("body"), input=declared), edit.overlay.model, edit.overlay)
    overlay = Overlay(scope, edit.overlay.names)
    converter = NodeConverter(edit.node, overlay, edit.context)
    inner = converter.edit(Node(NodeProto(), overlay), None)
    results = build(inner, *names)
    scope.outputs = tuple(edit.fresh("next") for _ in results)
    outputs = [
        ValueInfoProto(name=name, type=_without_sizes(overlay.type(result)))
        for name, result in zip(scope.outputs, results, strict=True)
    ]
    inner.node = Node(NodeProto(output=scope.outputs), overlay)
    inner.replace(inner.node, *results)
    graph = assemble(overlay, converter.settle(inner))
    assert isinstance(graph, GraphProto)
    graph.output.extend(outputs)
    return graph


def _without_sizes(value_type: TypeProto | None) -> TypeProto | None:
    if value_type is None:
        return None
    copy = TypeProto()
    copy.CopyFrom(value_type)
    for size in copy.tensor_type.shape.dim:
        size.Clear()
    return copy
