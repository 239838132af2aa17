"""The commonest comparison of all: two models that list the same nodes, and differ in their constants.

There is nothing to match. One model is indexed for both, and of its nodes only those around its weights.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto

from onnxdiff.diff.graph.constants import FEW, LONGEST_ARITHMETIC
from onnxdiff.diff.graph.dataflow import Constant, Dataflow, ModelDataflow, Vertex
from onnxdiff.model import Model, Node
from onnxdiff.model.io import wire
from onnxdiff.model.weights import STUB_PREFIX
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import plain_domain

_WORTHWHILE = 64
_END, _NOTHING = -2, -1
_STUB = STUB_PREFIX.encode()
# What is said of a constant depends on what reads it, and on what lies behind these.
_LOOKED_THROUGH = traits.PASSES_FIRST_INPUT_ON | {"Concat", "ConvInteger", "MatMulInteger"}


class SameNodes(NamedTuple):
    old: Dataflow
    new: Dataflow
    """It has constants, and no vertices."""
    constants: dict[tuple[Constant, Constant], Vertex | None]
    size: int
    domains: set[str]
    """The number of all nodes, and their domains."""
    is_flat: bool
    """Whether no node holds a subgraph or reads an output of the model."""


class _Listing:
    """The nodes of a graph as columns, which protobuf fills without a step in Python for each."""

    def __init__(self, nodes: list[bytes], given: Collection[str]) -> None:
        """Each value gets a number: first those that are `given`, then the outputs."""
        self.merged = wire.merged_nodes(nodes)
        self.op_types: list[str] = self.merged.op_type[:]
        self.may_nest = bool(self.merged.attribute.g or self.merged.attribute.graphs)
        names = [*given, *self.merged.output[:]]
        self.numbers = dict(zip(names, count()))
        defined = self._numbered(names)
        self._is_single = len(self.numbers) - 2 == (defined >= 0).sum()
        # For each value the node that writes it, and for each input the node that reads it.
        self._writers = np.cumsum(defined == _END)
        self._writers[: len(given)] = -1
        self._inputs = self._numbered(self.merged.input[:])
        self._readers = np.cumsum(self._inputs == _END)

    def _numbered(self, names: list[str]) -> NDArray[Any]:
        self.numbers |= {wire.NODE_END: _END, "": _NOTHING}
        return np.fromiter(map(self.numbers.get, names, repeat(_NOTHING)), np.int64, len(names))

    def reading(self, names: Iterable[str]) -> list[int]:
        found: list[int] = self._readers[
            np.isin(self._inputs, self._numbered(list(filter(None, names))))
        ].tolist()
        return found

    def is_in_order(self, holders: dict[int, Node]) -> bool:
        """Whether each value is defined once, and before it is read."""
        reads = [(self._inputs, self._readers)]
        reads += [(self._numbered([*node.reads]), at) for at, node in holders.items()]  # type: ignore[misc]
        return self._is_single and all(((read < 0) | (self._writers[read] < at)).all() for read, at in reads)


def same_nodes(old: Model, new: Model) -> SameNodes | None:
    """None unless they differ only in the values of the main graph's constants, and in declarations."""
    ours, theirs = old.proto.graph, new.proto.graph
    if not _WORTHWHILE <= len(ours.node) == len(theirs.node) or not _have_the_same_frame(old, new):
        return None
    listed = wire.serialized_nodes(ours)
    odd = _odd_nodes(listed, wire.serialized_nodes(theirs))
    if not all(_hold_like_tensors(ours.node[at], theirs.node[at]) for at in odd):
        return None
    listing = _Listing(listed, dict.fromkeys([*old.graph.inputs, *old.graph.initializers]))
    if len(listing.op_types) != len(listed) or (nodes := _around_weights(old, listing, odd)) is None:
        return None
    flow = ModelDataflow(old, defaultdict(count(1).__next__), (), is_old=True, nodes=nodes)
    tensors = {
        **new.graph.initializers,
        **{theirs.node[at].output[0]: theirs.node[at].attribute[0].t for at in odd},
    }
    if not (twin := _twin(flow, new, tensors)):
        return None
    indexed = [vertex.node for vertex in flow.vertices] + [constant.node for constant in flow.constants]
    inner = [node for node in indexed if node and node.scope is not old.graph]
    domains = {node.domain for node in inner} | set(map(plain_domain, set(listing.merged.domain)))
    if len(listing.merged.domain) < len(listed):
        domains.add("")
    is_flat = not (listing.may_nest or listing.reading(old.graph.outputs))
    return SameNodes(flow, twin, _constant_pairs(flow, twin), len(listed) + len(inner), domains, is_flat)


def _odd_nodes(listed: list[bytes], other: list[bytes]) -> list[int]:
    """Those that may differ. A stub reads the same whatever values it stands for."""
    if listed == other and _STUB not in b"".join(listed):
        return []
    return [at for at, node in enumerate(listed) if node != other[at] or _STUB in node]


def _twin(flow: Dataflow, new: Model, tensors: Mapping[str, Any]) -> Dataflow | None:
    """Its constants with the new model's values. None if one has another type or shape."""
    twin, graph = Dataflow(new, flow.numbering, is_old=False), flow.model.graph
    for constant in flow.constants:
        tensor = tensors.get(constant.name) if constant.scope is graph else None
        counterpart = constant if tensor is None else Constant(constant.name, tensor, new.graph)
        if (counterpart.elem_type, counterpart.shape) != (constant.elem_type, constant.shape):
            return None
        counterpart.uses = constant.uses
        twin.constants.append(counterpart)
    return twin


def _constant_pairs(flow: Dataflow, twin: Dataflow) -> dict[tuple[Constant, Constant], Vertex | None]:
    twins = dict(zip(flow.constants, twin.constants, strict=True))
    pairs: dict[tuple[Constant, Constant], Vertex | None] = {}
    for vertex in flow.vertices:
        vertex.match = vertex
        for source in vertex.sources:
            if isinstance(source, Constant):
                pairs.setdefault((source, twins[source]), vertex)
    return pairs


def _have_the_same_frame(old: Model, new: Model) -> bool:
    if old.opsets != new.opsets or old.proto.functions != new.proto.functions:
        return False
    if any(m.proto.training_info or m.proto.graph.sparse_initializer for m in (old, new)):
        return False
    if any(_STUB in function.SerializeToString() for function in old.proto.functions):
        return False
    ours, theirs = old.graph, new.graph
    sizes = {len(each) for graph in (ours, theirs) for each in (graph.initializers, graph.proto.initializer)}  # type: ignore[union-attr]
    is_named_alike = (ours.inputs, ours.outputs) == (theirs.inputs, theirs.outputs)
    return is_named_alike and len(sizes) == 1 and ours.initializers.keys() == theirs.initializers.keys()


def _hold_like_tensors(*nodes: NodeProto) -> bool:
    """Whether both are the same Constant node but for the tensor."""
    if not all(map(_tensor_of, nodes)):
        return False
    ours, theirs = GraphProto(node=nodes).node
    names = [node.attribute[0].t.name for node in nodes]
    for node in (ours, theirs):
        node.attribute[0].ClearField("t")
    return bool(ours == theirs) and names[0] == names[1]


def _tensor_of(node: NodeProto) -> TensorProto | None:
    is_plain = node.op_type == "Constant" and not (node.domain or node.input or node.overload)
    attributes = node.attribute
    if is_plain and len(attributes) == len(node.output) == 1 and attributes[0].name == "value":
        return attributes[0].t if attributes[0].HasField("t") else None
    return None


def _around_weights(model: Model, listing: _Listing, odd: Sequence[int]) -> list[Node] | None:
    """The nodes that have a part in what a report says of the weights. None if the order is wrong."""
    graph, protos = model.graph, model.proto.graph.node
    wanted, weights = set(odd), set(graph.initializers)
    for at in compress(count(), map("Constant".__eq__, listing.op_types)):
        if at in wanted or (tensor := _tensor_of(protos[at])) is None or math.prod(tensor.dims) > FEW:
            wanted.add(at)
            weights.update(protos[at].output)
    holders = (
        {at: Node(proto, graph) for at, proto in enumerate(protos) if proto.attribute}
        if listing.may_nest
        else {}
    )
    holders = {at: node for at, node in holders.items() if node.subgraphs}
    if not listing.is_in_order(holders):
        return None
    fresh = set(listing.reading(weights))
    for _ in range(LONGEST_ARITHMETIC + 1):
        wanted |= fresh
        if not (passing := [at for at in fresh if listing.op_types[at] in _LOOKED_THROUGH]):
            break
        fresh = set(listing.reading({name for at in passing for name in protos[at].output})) - wanted
    return [holders.get(at) or Node(protos[at], graph) for at in sorted(wanted | holders.keys())]
