"""Every graph, node and tensor of a protobuf, wherever it sits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, SparseTensorProto, TensorProto

Body = GraphProto | FunctionProto


def graphs_in(attribute: AttributeProto) -> list[GraphProto]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def attributes_of(body: Body) -> Iterator[AttributeProto]:
    if isinstance(body, FunctionProto):
        yield from body.attribute_proto
    for node in body.node:
        if attributes := node.attribute:
            yield from attributes


def bodies_under(body: Body) -> Iterator[Body]:
    """The body itself, then its subgraphs at every depth."""
    yield body
    for attribute in attributes_of(body):
        for graph in graphs_in(attribute):
            yield from bodies_under(graph)


def bodies(model: ModelProto) -> Iterator[Body]:
    roots: list[Body] = [model.graph, *model.functions]
    for training in model.training_info:
        roots += [training.initialization, training.algorithm]
    for root in roots:
        yield from bodies_under(root)


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    for body in bodies(model):
        if isinstance(body, GraphProto):
            yield from body.initializer
            yield from _parts(body.sparse_initializer)
        for attribute in attributes_of(body):
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from _parts([attribute.sparse_tensor])
            elif attribute.type != AttributeProto.INT and attribute.type != AttributeProto.INTS:
                yield from attribute.tensors
                yield from _parts(attribute.sparse_tensors)


def _parts(sparse_tensors: Iterable[SparseTensorProto]) -> Iterator[TensorProto]:
    for sparse in sparse_tensors:
        yield from (sparse.values, sparse.indices)
