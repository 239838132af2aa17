"""The commonest comparison of all: two checkpoints of one export, whose nodes are the very same."""

from __future__ import annotations

from onnx import GraphProto, NodeProto, TensorProto

from onnxdiff.model import Model
from onnxdiff.model.places import with_nodes
from onnxdiff.model.weights import STUB_PREFIX
from onnxdiff.opsets import traits

_WORTHWHILE = 500
_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}


def without_common_nodes(old: Model, new: Model) -> tuple[Model, Model] | None:
    """Both models with only the nodes that read an initializer, if no other can have a part in a finding."""
    ours, theirs = old.proto.graph, new.proto.graph
    if len(ours.node) < _WORTHWHILE or len(ours.node) != len(theirs.node) or old.opsets != new.opsets:
        return None
    if any(model.proto.functions or model.proto.training_info for model in (old, new)):
        return None
    if (
        ours.input != theirs.input
        or ours.output != theirs.output
        or not _differ_in_floats_alone(ours, theirs)
    ):
        return None
    # A stub reads the same whatever values it stands for.
    listing = GraphProto(node=ours.node).SerializeToString()
    if STUB_PREFIX.encode() in listing or listing != GraphProto(node=theirs.node).SerializeToString():
        return None
    readers = _readers(ours)
    return None if readers is None else (with_nodes(old, readers), with_nodes(new, readers))


def _differ_in_floats_alone(ours: GraphProto, theirs: GraphProto) -> bool:
    if (
        len(ours.initializer) != len(theirs.initializer)
        or ours.sparse_initializer
        or theirs.sparse_initializer
    ):
        return False
    return all(
        (one.name, one.data_type, one.dims) == (other.name, other.data_type, other.dims)
        and (one.data_type in _FLOATS or one == other)
        for one, other in zip(ours.initializer, theirs.initializer, strict=True)
    )


def _readers(graph: GraphProto) -> list[NodeProto] | None:
    """None if the nodes are out of order, which may hide a cycle, or a subgraph may read an initializer."""
    weights = {tensor.name for tensor in graph.initializer}
    defined, readers = {"", *weights, *(value.name for value in graph.input)}, []
    for node in graph.node:
        inputs = node.input[:]
        if not defined.issuperset(inputs) or node.domain or node.op_type in traits.CONTROL_FLOW:
            return None
        if not weights.isdisjoint(inputs):
            readers.append(node)
        defined.update(node.output[:])
    return readers if 2 * len(readers) < len(graph.node) else None
