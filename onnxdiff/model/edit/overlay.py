"""The values that edits add to a scope. The scope itself, like its protobuf, never changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, numpy_helper

from onnxdiff.model.index import SMALL_ELEMENTS, Node, Scope
from onnxdiff.model.inference.forward import infer_outputs, type_of_tensor
from onnxdiff.model.likeness import likeness
from onnxdiff.model.traversal import copy_of, graphs_in


class Names:
    """Hands out names that no value or node has, in any scope under a main graph or function."""

    def __init__(self, *roots: Scope) -> None:
        self._roots = roots
        self._suffixes: Counter[str] = Counter()

    @cached_property
    def _taken(self) -> set[str]:
        taken: set[str] = set()
        for root in self._roots:
            for scope in root.nested():
                taken.update(scope.inputs, scope.outputs, scope.initializers)
                taken.update(value.name for value in scope.proto.value_info)
                taken.update(scope.producers, scope.captured, [node.proto.name for node in scope.nodes])
        return taken

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._suffixes[hint] += 1
            name = f"{hint}_{self._suffixes[hint]}"
        self._taken.add(name)
        return name


class Overlay(Scope):
    """New constants and nodes, seen together with the scope that they are meant for."""

    def __init__(self, base: Scope, names: Names) -> None:
        super().__init__(GraphProto(), base.model, parent=base, label=base.where)
        self.base = base
        self.names = names
        self.producers = {}
        self.assumed: dict[str, TypeProto] = base.parent.assumed if isinstance(base.parent, Overlay) else {}
        """Types that stand in for the inferred ones during one edit, and in the subgraphs that it builds."""
        self._constant_names: dict[Hashable, str] = {}
        self._inferred: dict[Hashable, list[TypeProto | None]] = {}
        self._types: dict[str, TypeProto | None] = {}

    def add_constant(self, value: NDArray[Any]) -> str:
        """Equal constants share one name."""
        if value.size > SMALL_ELEMENTS or value.dtype == object:
            return self.add_tensor(numpy_helper.from_array(value))
        if (key := (value.dtype, value.shape, value.tobytes())) not in self._constant_names:
            self._constant_names[key] = self.add_tensor(numpy_helper.from_array(value))
        return self._constant_names[key]

    def add_tensor(self, tensor: TensorProto) -> str:
        """As `add_constant`, for a tensor without a name. It may be a stub."""
        content = tensor.SerializeToString()
        if content not in self._constant_names:
            tensor = TensorProto.FromString(content)
            tensor.name = self._constant_names[content] = self.names.fresh("constant")
            self.initializers[tensor.name] = tensor
        return self._constant_names[content]

    def add_node(self, proto: NodeProto, opset: int | None) -> Node:
        """Index a node that is finished. Its outputs must be new: a value has one producer."""
        node = Node(proto, self, opset)
        for name in filter(None, node.outputs):
            if self.home(name):
                raise ValueError(f"{name!r} is already defined")
            self.producers[name] = node
        return node

    def refine(self, node: Node) -> None:
        """Put an equal node, with more of its inputs known, in the place of one added before."""
        for name in node.outputs:
            if name in self.producers and self.producers[name].inputs != node.inputs:
                self.producers[name] = node
                self._types.pop(name, None)

    def is_used(self, name: str) -> bool:
        return self.defines(name) or self.base.is_used(name)

    def type(self, name: str) -> TypeProto | None:
        return self.assumed.get(name) or super().type(name)

    def own_type(self, name: str) -> TypeProto | None:
        if name in self.initializers:
            return type_of_tensor(self.initializers[name])
        pending = [name]
        while pending:
            node = self.producers[pending[-1]]
            untyped = [read for read in node.reads if read in self.producers and read not in self._types]
            if untyped:
                pending += untyped
            elif pending.pop() not in self._types:
                self._types.update(zip(node.outputs, self._infer(node), strict=True))
        return self._types[name]

    def _infer(self, node: Node) -> list[TypeProto | None]:
        """Once for all nodes that are alike: the layers of a model get the same rewrites."""
        types = {name: self.type(name) for name in node.reads}

        def describe(scope: Scope, name: str) -> Hashable:
            known = types.get(name)
            return known and known.SerializeToString(), name in types and self.constant_tensor(name) and name

        if (key := likeness([node], describe)) not in self._inferred:
            found = infer_outputs(node, types, {name: self.small_constant(name) for name in node.inputs})
            self._inferred[key] = [found.get(name) for name in node.outputs]
        return self._inferred[key]


def rename_values(
    node: NodeProto, new_names: Mapping[str, str], rename_local: Callable[[str], str] = str
) -> NodeProto:
    """A copy of the node, with values renamed in its subgraphs too.

    What a subgraph defines hides an outer value of that name, and is named by `rename_local`.
    """

    def visit(node: NodeProto, new_name: Callable[[str], str]) -> None:
        node.input[:] = [new_name(name) for name in node.input[:]]
        node.output[:] = [new_name(name) for name in node.output[:]]
        for attribute in node.attribute[:]:
            for graph in graphs_in(attribute):
                enter(graph, new_name)

    def enter(graph: GraphProto, outer_name: Callable[[str], str]) -> None:
        sources: list[Any] = [*graph.input, *graph.initializer, *(s.values for s in graph.sparse_initializer)]
        defined = [*(value.name for value in sources), *(name for n in graph.node for name in n.output)]
        local = {name: rename_local(name) for name in dict.fromkeys(defined) if name}

        def new_name(name: str) -> str:
            return local.get(name) or outer_name(name)

        for value in (*sources, *graph.output, *graph.value_info):
            value.name = new_name(value.name)
        for inner in graph.node:
            visit(inner, new_name)

    copy = copy_of(node)
    visit(copy, lambda name: new_names.get(name, name))
    return copy
