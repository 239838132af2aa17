"""Every graph, node and tensor of a protobuf, wherever it sits.

Short repeated fields are sliced throughout the project: iterating over one ends in an exception, which
takes longer than all the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto

Body = GraphProto | FunctionProto
_Message = TypeVar("_Message", bound=Message)
_INTEGERS = AttributeProto.INT, AttributeProto.INTS


def graphs_in(attribute: AttributeProto) -> list[GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs[:]


def attributes_of(body: Body) -> Iterator[AttributeProto]:
    if isinstance(body, FunctionProto):
        yield from body.attribute_proto
    for node in body.node:
        if attributes := node.attribute:
            yield from attributes[:]


def bodies_under(body: Body) -> Iterator[Body]:
    """The body itself, then its subgraphs at every depth."""
    yield body
    for attribute in attributes_of(body):
        for graph in graphs_in(attribute):
            yield from bodies_under(graph)


def _roots(model: ModelProto) -> list[Body]:
    training = (graph for step in model.training_info for graph in (step.initialization, step.algorithm))
    return [model.graph, *model.functions, *training]


def bodies(model: ModelProto) -> Iterator[Body]:
    for root in _roots(model):
        yield from bodies_under(root)


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Body by body, in the order of `bodies`."""
    pending = _roots(model)[::-1]
    while pending:
        body, subgraphs = pending.pop(), []
        if isinstance(body, GraphProto):
            yield from body.initializer
            yield from _parts(body.sparse_initializer)
        for attribute in attributes_of(body):
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from _parts([attribute.sparse_tensor])
            elif attribute.type not in _INTEGERS:
                yield from attribute.tensors[:]
                yield from _parts(attribute.sparse_tensors[:])
            subgraphs += graphs_in(attribute)
        pending += subgraphs[::-1]


def copy_of(message: _Message) -> _Message:
    """Three times as fast as `deepcopy` on a node."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _parts(sparse_tensors: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    for sparse in sparse_tensors:
        yield from (sparse.values, sparse.indices)
