"""Replacing the nodes of a main graph whose results are known before it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from onnxdiff.conversion.constant_folding import ConstantFolder, evaluate
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.assembly import assemble
from onnxdiff.model.edit.extraction import excerpt
from onnxdiff.model.edit.overlay import Names, Overlay, rename_values
from onnxdiff.model.traversal import bodies_under
from onnxdiff.opsets import traits

LARGEST_FOLDED = 1 << 20
"""The most elements of a result. A larger one stays computed, so that no weight is stored twice."""


class Folded(NamedTuple):
    model: Model
    nodes: list[Node]
    """Those that went, as the result's types see them."""
    types: Callable[[str], TypeProto | None]


def fold_constants(model: Model, only: Callable[[Node], bool] | None = None) -> Folded:
    """Each node is typed with what was folded before it, so a chain of shape arithmetic takes one pass.

    `only` picks nodes of the model. They are folded even if that widens a weight.
    """
    folding = _Folding(model)
    for node in model.graph.nodes:
        folding.take(node.proto, bool(only and only(node)), may_fold=only is None or only(node))
    return Folded(folding.result(), folding.folded, folding.seen.type)


class _Folding:
    def __init__(self, model: Model) -> None:
        self._model, self._names = model, Names(model.graph)
        self._proto = deepcopy(model.proto)
        del self._proto.graph.node[:]
        bare = deepcopy(self._proto)
        del bare.graph.output[:], bare.graph.value_info[:]
        self.seen = Overlay(Model(bare, model.weights).graph, self._names)
        self._folder = ConstantFolder()
        self._kept: list[Node] = []
        self.folded: list[Node] = []

    def take(self, proto: NodeProto, is_forced: bool = False, *, may_fold: bool = True) -> None:
        node = Node(proto, self.seen)
        condition = self.seen.small_constant(node.input(0)) if node.op_type == "If" and node.schema else None
        if may_fold and condition is not None and condition.size == 1:
            self.folded.append(node)
            self._take_branch(node, node.subgraphs["then_branch" if condition.item() else "else_branch"])
            return
        node = self.seen.add_node(proto, None)
        if node.definition or node.function:
            self._infer_through_body(node)
        values = self._values(node, is_forced) if may_fold and node.op_type != "Constant" else {}
        # A doc string has nowhere else to go, and few runtimes take an initializer for an output.
        is_pinned = proto.doc_string or not set(node.outputs).isdisjoint(self._model.graph.outputs)
        if not values or (is_pinned and not is_forced) or values.keys() != set(filter(None, node.outputs)):
            self._kept.append(node)
            return
        self.folded.append(node)
        for name, value in values.items():
            del self.seen.producers[name]
            stored = self._names.fresh(name) if is_pinned else name
            self.seen.initializers[stored] = numpy_helper.from_array(value, stored)
            if is_pinned:
                copy = helper.make_node("Identity", [stored], [name], doc_string=proto.doc_string)
                self.take(copy, may_fold=False)

    def _infer_through_body(self, node: Node) -> None:
        fed = (
            name for name in node.reads if (home := self.seen.home(name)) and name not in home.initializers
        )
        types = {name: self.seen.type(name) or TypeProto() for name in fed}
        alone = excerpt([node], types, filter(None, node.outputs), self._model).graph
        self.seen.assumed.update((name, known) for name in alone.outputs if (known := alone.type(name)))

    def _values(self, node: Node, is_forced: bool) -> dict[str, NDArray[Any]]:
        if node.schema is None or node.subgraphs:
            return {}
        if is_forced or node.op_type in traits.READS_ONLY_SHAPE:
            found = {name: self._folder.value(self.seen, name) for name in node.outputs if name}
            return {name: value for name, value in found.items() if value is not None}
        if not self._is_cheap_to_store(node):
            return {}
        values = evaluate(node, [self.seen.constant(name) if name else None for name in node.inputs])
        return {name: value for name, value in values.items() if value.size <= LARGEST_FOLDED}

    def _is_cheap_to_store(self, node: Node) -> bool:
        """It reads only constants, and neither widens a weight nor undoes its quantization."""
        tensors = [self.seen.constant_tensor(name) for name in node.inputs if name]
        if any(tensor is None or math.prod(tensor.dims) > LARGEST_FOLDED for tensor in tensors):
            return False
        if node.op_type in traits.CASTS:
            return not (isinstance(tensors[0], TensorProto) and self._model.weights.blob(tensors[0]))
        return node.op_type not in traits.QUANTIZED

    def _take_branch(self, node: Node, branch: Scope) -> None:
        assert isinstance(branch.proto, GraphProto)
        names = {name: self._names.fresh(name) for name in (*branch.initializers, *branch.producers)}
        for name, tensor in branch.initializers.items():
            is_dense = isinstance(tensor, TensorProto)
            stored = (
                deepcopy(tensor) if is_dense else numpy_helper.from_array(self._model.weights.array(tensor))
            )
            assert isinstance(stored, TensorProto)
            stored.name, self.seen.initializers[names[name]] = names[name], stored
        for inner in branch.nodes:
            proto = rename_values(inner.proto, names, self._names.fresh)
            if proto.name:
                proto.name = self._names.fresh(f"{node.proto.name}/{proto.name}".lstrip("/"))
            self.take(proto)
        for given, name in zip(branch.outputs, node.outputs, strict=True):
            self.take(helper.make_node("Identity", [names.get(given, given)], [name]))

    def result(self) -> Model:
        source, proto = self._model.graph, self._proto
        overlay = Overlay(source, self._names)
        overlay.initializers = self.seen.initializers
        pinned = {name for scope in self._model.training_graphs for name in scope.captured}
        graph = assemble(overlay, self._kept, pinned)
        assert isinstance(graph, GraphProto)
        proto.graph.CopyFrom(graph)
        if overlay.initializers:
            allow_new_initializers(proto, source)
        return Model(proto, self._model.weights, self._model.path)


def allow_new_initializers(proto: ModelProto, source: Scope) -> None:
    """IR 3 lists each initializer as an input. From IR 4 on, one that is listed is no constant."""
    if proto.ir_version >= 4:
        return
    proto.ir_version = 4
    for position, graph in enumerate(bodies_under(proto.graph)):
        assert isinstance(graph, GraphProto)
        stored = {tensor.name for tensor in graph.initializer} if position else source.initializers
        inputs = [value for value in graph.input if value.name not in stored]
        del graph.input[:]
        graph.input.extend(inputs)
