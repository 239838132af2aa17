"""Copies of a model that show what its own runs cannot: both runtimes run the same copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
from onnx import NodeProto, helper

from onnxdiff.model import Model, Node
from onnxdiff.model.dependencies import draws
from onnxdiff.model.edit.overlay import Names
from onnxdiff.opsets import traits

_TINY = 1e-30  # onnxruntime aborts on a deviation of 0.
_CERTAIN = {"Bernoulli": (0, ["Round"]), "Multinomial": (0, ["Hardmax", "Log"]), "Dropout": (1, ["Floor"])}
"""Which input has the probabilities, and the operators that make each of them 0 or 1."""
_OTHER_BRANCH = {"then_branch": "else_branch", "else_branch": "then_branch"}


def without_randomness(model: Model) -> Model:
    """No two runtimes draw the same numbers, so each distribution is narrowed to a point."""
    if not any(map(draws, model.walk())):
        return model
    copy = Model(deepcopy(model.proto), model.weights)
    names = Names(copy.graph)
    for node in reversed(list(filter(draws, copy.walk()))):
        if node.op_type not in _CERTAIN:
            _narrow(node.proto, _parameters(node))
            continue
        position, op_types = _CERTAIN[node.op_type]
        if not node.input(position):
            continue
        place, nodes = node.scope.nodes.index(node), list[NodeProto]()
        for op_type in op_types:
            nodes.append(helper.make_node(op_type, [node.proto.input[position]], [names.fresh("certain")]))
            node.proto.input[position] = nodes[-1].output[0]
        for each in reversed(nodes):
            node.scope.proto.node.insert(place, each)
    return Model(copy.proto, model.weights)


def _parameters(node: Node) -> dict[str, float]:
    if "Normal" in node.op_type:
        return {"scale": _TINY}
    middle = np.float32((node.attribute("low") + node.attribute("high")) / 2)
    # OpenVINO rejects an empty range.
    return {"low": float(middle), "high": float(middle + max(np.spacing(np.abs(middle)), _TINY))}


def _narrow(node: NodeProto, parameters: dict[str, float]) -> None:
    others = [attribute for attribute in node.attribute if attribute.name not in parameters]
    del node.attribute[:]
    node.attribute.extend([*others, *(helper.make_attribute(*each) for each in parameters.items())])


def ifs_on_values(model: Model) -> Iterator[Node]:
    """Those of the main graph whose condition is computed from the values of inputs, and not their sizes."""
    graph = model.graph
    fed = set(graph.inputs).difference(graph.initializers)
    varying = set(fed)
    for node in graph.nodes:
        if node.op_type == "If" and node.inputs[0] in varying - fed:
            yield node
        if node.op_type not in traits.READS_ONLY_SHAPE and not varying.isdisjoint(node.reads):
            varying.update(filter(None, node.outputs))


def with_other_branches(model: Model, outputs: Sequence[str]) -> Model:
    """Each If that gives one of the `outputs` takes the branch that it would not."""
    if not outputs:
        return model
    proto = deepcopy(model.proto)
    for node in proto.graph.node:
        if node.op_type == "If" and not set(outputs).isdisjoint(node.output):
            for attribute in node.attribute:
                attribute.name = _OTHER_BRANCH[attribute.name]
    return Model(proto, model.weights)
