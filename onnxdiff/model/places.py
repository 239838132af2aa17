"""Names for scopes and values that survive a conversion, a reordering and each call of a function."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import deepcopy

from onnx import FunctionProto, NodeProto

from onnxdiff.model import Model, Node, Scope

ValueKey = tuple[Hashable, str]
MAIN = ()


def scope_key(scope: Scope) -> Hashable:
    if isinstance(scope.proto, FunctionProto):
        return scope.proto.domain, scope.proto.name, scope.proto.overload
    if scope.owner:
        return node_key(scope.owner), scope.label
    return scope.label or MAIN


def node_key(node: Node) -> ValueKey:
    return scope_key(node.scope), next(filter(None, node.outputs), "")


def computed_values(model: Model) -> dict[ValueKey, Node]:
    return {(scope_key(node.scope), name): node for node in model.walk() for name in node.outputs if name}


def with_nodes(model: Model, nodes: Iterable[NodeProto]) -> Model:
    """The model with these nodes in its main graph."""
    proto = deepcopy(model.proto)
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    return Model(proto, model.weights, model.path)
