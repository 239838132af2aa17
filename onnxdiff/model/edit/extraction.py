"""A few nodes as a model of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnxdiff.model.document import Model
from onnxdiff.model.index import Node
from onnxdiff.model.traversal import bodies_under, graphs_in


def excerpt(
    nodes: Sequence[Node], inputs: Mapping[str, TypeProto], outputs: Iterable[str], home: Model
) -> Model:
    """The nodes, with the initializers that they read and the opsets and functions of `home`."""
    proto = ModelProto(ir_version=max(home.proto.ir_version, 4))
    graph = proto.graph
    graph.name = "excerpt"
    graph.node.extend(node.bound_proto() for node in nodes)
    graph.input.extend(ValueInfoProto(name=name, type=known) for name, known in inputs.items())
    graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    defined = {*inputs, *(name for node in nodes for name in node.outputs)}
    for node in nodes:
        for name in node.reads:
            if name not in defined and (scope := node.scope.home(name)) and name in scope.initializers:
                defined.add(name)
                tensor = scope.initializers[name]
                if isinstance(tensor, TensorProto):
                    graph.initializer.append(tensor)
                else:
                    graph.sparse_initializer.append(tensor)
    own = nodes[0].scope.opsets if nodes else {}
    # A function may import other opsets than its model. Converted nodes are at those of their new home.
    opsets = {**home.opsets, **own} if nodes and nodes[0].scope.model is home else {**own, **home.opsets}
    proto.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
    proto.functions.extend(home.functions_reached_from(graph))
    return Model(proto, home.weights)


def rename(node: NodeProto, named: Callable[[str], str]) -> None:
    """Each value that it reads or gives, and each in its subgraphs."""
    nodes = [node]
    for attribute in node.attribute:
        for graph in (body for outer in graphs_in(attribute) for body in bodies_under(outer)):
            assert isinstance(graph, GraphProto)
            sparse = (tensor.values for tensor in graph.sparse_initializer)
            values: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]
            for value in values:
                value.name = named(value.name)
            nodes += graph.node
    for each in nodes:
        each.input[:], each.output[:] = map(named, each.input[:]), map(named, each.output[:])
