"""A whole model as one graph without names: what the matcher works on.

Subgraphs and functions are spliced in. Each has an entry, whose ports are its inputs, and an exit,
which reads its outputs and is read by the node that holds or calls it. A captured value is then an
ordinary edge. Constants are no vertices but operands, so how they are stored or shared does not show.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto

from onnxdiff.diff.graph.canonical_attributes import LONG_LIST, NO_ATTRIBUTES, Attributes, with_defaults
from onnxdiff.diff.graph.constants import Tensor
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.index import FunctionKey
from onnxdiff.model.places import ValueKey, scope_key
from onnxdiff.opsets import traits

Numbering = defaultdict[Hashable, int]
"""Gives equal keys the same small number. The two sides of a comparison share one."""

NOT_DATA = "not data"
"""What a vertex carries whose value follows from constants and shapes."""


class Role(Enum):
    NODE = "node"
    INPUT = "input"
    OUTPUT = "output"
    UNDEFINED = "undefined value"
    ENTRY = "entry"
    SUBGRAPH = "subgraph"
    FUNCTION = "function"
    TRAINING = "training graph"


@dataclass(slots=True, eq=False)
class Vertex:
    role: Role
    scope: Scope
    name: str
    outputs: Sequence[str] = ()
    node: Node | None = None
    attributes: Attributes = NO_ATTRIBUTES
    sources: list[Source] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    links: int = 0
    """How many sources come before the inputs: the exits of its subgraphs, or its own entry."""
    uses: list[tuple[Vertex, int]] = field(default_factory=list)
    match: Vertex | None = None
    """The same vertex in the other model."""
    carries: Sequence[Hashable] = ()
    """For each output, which value of the canonical form it is, if the models were matched through that."""

    index: int = field(init=False)
    """Every vertex comes after those that it reads."""
    is_old: bool = field(init=False)
    entry: Vertex | None = field(init=False)
    """Of the subgraph or function that it lies in."""
    place: int = field(init=False)
    """Only vertices of the same place can be matched: the role, and the kind of scope."""
    kind: int = field(init=False)
    """The place and the operator."""
    label: int = field(init=False)
    """The kind, the attributes, and which outputs there are."""
    constants_key: int = field(init=False)
    """What the other model shares of its constants."""
    colour: int = field(init=False)
    """The label and the constants' key."""
    depth: int = field(init=False)
    height: int = field(init=False)
    """The longest way to it, and on from it."""
    is_live: bool = field(init=False)
    """Whether an output depends on it."""
    up: Sequence[int] = field(init=False)
    down: Sequence[int] = field(init=False)
    """Hashes of ever more of what lies before it, and after it."""

    def __repr__(self) -> str:
        return f"<{self.operator} {self.where}>"

    @property
    def operator(self) -> str:
        return self.node.op_type if self.node else self.role.value

    @property
    def where(self) -> str:
        if self.node:
            return self.node.where
        return self.scope.where or self.name

    def neighbours(self, most: int | None = None) -> list[Vertex]:
        """What it reads and what reads it, up to `most` of each."""
        sources = [source for source in self.sources[:most] if isinstance(source, Vertex)]
        return sources + [user for user, _ in self.uses[:most]]

    def value_name(self, slot: int) -> str:
        source = self.sources[slot]
        if isinstance(source, Vertex):
            return source.outputs[self.ports[slot]] if self.ports[slot] >= 0 else source.name
        return source.name if source else ""


class Constant(Tensor):
    """A tensor that vertices read."""

    __slots__ = ("token", "uses")

    def __init__(self, name: str, tensor: Any, scope: Scope, node: Node | None = None) -> None:
        super().__init__(name, tensor, scope, node)
        self.uses: list[tuple[Vertex, int]] = []
        self.token = 0
        """The most that the other model shares of it: its fingerprint, its signs, or only its shape."""


def _constant_of(node: Node) -> Constant | None:
    """None if a function's caller supplies the value, or the node has anything else that may differ."""
    is_plain = (
        not (node.inputs or node.proto.overload) and len(node.outputs) == len(node.proto.attribute) == 1
    )
    tensor = node.constant_tensor if is_plain else None
    return None if tensor is None else Constant(node.outputs[0], tensor, node.scope, node)


Source = Vertex | Constant | None
_Values = dict[str, tuple[Vertex | Constant, int]]


class Dataflow:
    """What the matcher needs of one side."""

    def __init__(self, model: Model, numbering: Numbering, *, is_old: bool) -> None:
        self.model, self.numbering, self.is_old = model, numbering, is_old
        self.vertices: list[Vertex] = []
        self.constants: list[Constant] = []
        self.exits: dict[Vertex, Vertex] = {}
        """By entry, outer scopes first."""


class ModelDataflow(Dataflow):
    def __init__(
        self,
        model: Model,
        numbering: Numbering,
        required: Collection[str],
        *,
        is_old: bool,
        nodes: Sequence[Node] | None = None,
        format_1: bool = False,
    ) -> None:
        """`required` are the inputs that count as inputs even where they have a default.

        Given some `nodes` of the main graph, it has only those, without their attributes or other inputs.
        """
        super().__init__(model, numbering, is_old=is_old)
        self._is_excerpt, self._is_format_1 = nodes is not None, format_1
        self._functions: dict[FunctionKey, Vertex] = {}
        self._undefined: dict[str, Vertex] = {}
        self._attributes: dict[Hashable, Attributes] = {}

        for key in model.callees:
            self._functions[key] = self._add_body(model.functions[key], Role.FUNCTION, "function", [], None)
        graph = model.graph
        values = self._initializers(graph)
        for name in dict.fromkeys(graph.inputs):
            if name in required or name not in values:
                values[name] = self._add(Vertex(Role.INPUT, graph, name, [name]), "", None), 0
        self._add_nodes(graph, graph.nodes if nodes is None else nodes, "", [values], None)
        for name in graph.outputs:
            output = Vertex(Role.OUTPUT, graph, name)
            self._connect(output, [name], [values])
            self._add(output, "", None)
        for index, scope in enumerate(model.training_graphs):
            self._add_body(scope, Role.TRAINING, f"training {index}", [values], None)

    def _add(self, vertex: Vertex, path: str, entry: Vertex | None, operator: Hashable = None) -> Vertex:
        number, outputs = self.numbering, vertex.outputs
        vertex.index, vertex.entry, vertex.is_old = len(self.vertices), entry, self.is_old
        vertex.place = number[path if vertex.node else (vertex.role, path)]
        vertex.kind = number[vertex.place, operator]
        vertex.label = number[vertex.kind, vertex.attributes.key, len(outputs) == 1 or output_pattern(vertex)]
        self.vertices.append(vertex)
        return vertex

    def _initializers(self, scope: Scope) -> _Values:
        if not isinstance(scope.proto, GraphProto):
            return {}
        constants = [Constant(tensor.name, tensor, scope) for tensor in scope.proto.initializer]
        constants += [
            Constant(sparse.values.name, sparse, scope) for sparse in scope.proto.sparse_initializer
        ]
        self.constants += constants
        return {constant.name: (constant, 0) for constant in constants}

    def _add_body(
        self, scope: Scope, role: Role, path: str, outer: list[_Values], around: Vertex | None
    ) -> Vertex:
        entry = self._add(Vertex(Role.ENTRY, scope, scope.label, scope.inputs), path, around)
        end = self.exits[entry] = Vertex(role, scope, scope.label)
        values = self._initializers(scope) | {name: (entry, port) for port, name in enumerate(scope.inputs)}
        self._add_nodes(scope, scope.nodes, path, [values, *outer], entry)
        if isinstance(scope.proto, FunctionProto):
            declared = [AttributeProto(name=name) for name in scope.proto.attribute]
            end.attributes = Attributes.of([*declared, *scope.proto.attribute_proto], scope)
        self._link(end, entry)
        self._connect(end, scope.outputs, [values, *outer])
        return self._add(end, path, entry)

    def _add_nodes(
        self, scope: Scope, nodes: Sequence[Node], path: str, visible: list[_Values], entry: Vertex | None
    ) -> None:
        values = visible[0]
        for node in nodes:
            if node.op_type == "Constant" and (constant := _constant_of(node)):
                self.constants.append(constant)
                values[constant.name] = constant, 0
                continue
            vertex = Vertex(Role.NODE, scope, node.proto.name, node.outputs, node)
            operator: Hashable = node.function_key
            if self._functions and node.function:
                # The link says which function it calls, so the function's name does not matter.
                self._link(vertex, self._functions[node.function_key])
                operator = "call"
            for label in sorted(node.subgraphs):
                end = self._add_body(node.subgraphs[label], Role.SUBGRAPH, f"{path}/{label}", visible, entry)
                self._link(vertex, end)
            inputs = node.inputs
            while inputs and not inputs[-1]:
                inputs = inputs[:-1]
            self._connect(vertex, inputs, visible)
            if not self._is_excerpt and (attributes := node.proto.attribute):
                vertex.attributes = self._attributes_of(node, attributes[:], vertex.sources)
            self._add(
                vertex, path, entry, (operator, *sorted(node.subgraphs)) if node.subgraphs else operator
            )
            for port, name in enumerate(node.outputs):
                values[name] = vertex, port

    def _attributes_of(
        self, node: Node, attributes: list[AttributeProto], sources: list[Source]
    ) -> Attributes:
        if node.subgraphs:
            attributes = [item for item in attributes if not (item.HasField("g") or item.graphs)]
        defaults = with_defaults(node, format_1=self._is_format_1)
        if any(
            len(item.ints) + len(item.floats) + len(item.strings) > LONG_LIST
            for item in attributes
            if node.domain
        ):
            return Attributes.of(attributes, node.scope, defaults)
        key = (node.function_key, node.opset, *[item.SerializeToString() for item in attributes])
        if (known := self._attributes.get(key)) is None:
            known = self._attributes[key] = Attributes.of(attributes, node.scope, defaults)
        if (window := known.non_default.get("kernel_shape")) and not node.domain:
            slot = traits.KERNEL_INPUT.get(node.op_type, len(sources))
            kernel = sources[slot] if slot < len(sources) else None
            if isinstance(kernel, Constant) and window.values == list(kernel.shape[2:]):
                return known.without("kernel_shape")
        return known

    @staticmethod
    def _link(vertex: Vertex, source: Vertex) -> None:
        source.uses.append((vertex, vertex.links))
        vertex.sources.append(source)
        vertex.ports.append(-1)
        vertex.links += 1

    def _connect(self, vertex: Vertex, names: Sequence[str], visible: list[_Values]) -> None:
        for slot, name in enumerate(names, vertex.links):
            source, port = (visible[0].get(name) or self._outer(name, visible)) if name else (None, 0)
            vertex.sources.append(source)
            vertex.ports.append(port)
            if source:
                source.uses.append((vertex, slot))

    def _outer(self, name: str, visible: list[_Values]) -> tuple[Source, int]:
        for values in visible:
            if name in values:
                return values[name]
        if self._is_excerpt:
            return None, 0
        if name not in self._undefined:
            self._undefined[name] = self._add(
                Vertex(Role.UNDEFINED, self.model.graph, name, [name]), name, None
            )
        return self._undefined[name], 0


def output_pattern(vertex: Vertex) -> tuple[bool, ...] | bool:
    """Which outputs it has, or True for just one. Split counts those that it leaves unnamed too."""
    present = [bool(name) or not vertex.node for name in vertex.outputs]
    while present and not present[-1] and vertex.operator != "Split":
        present.pop()
    return present == [True] or tuple(present)


def dataflows(old: Model, new: Model, *, format_1: bool = False) -> tuple[Dataflow, Dataflow]:
    numbering: Numbering = defaultdict(count(1).__next__)
    graphs = old.graph, new.graph
    required = {name for graph in graphs for name in graph.inputs if name not in graph.initializers}
    return (
        ModelDataflow(old, numbering, required, is_old=True, format_1=format_1),
        ModelDataflow(new, numbering, required, is_old=False, format_1=format_1),
    )


def value_key(vertex: Vertex, port: int) -> ValueKey:
    return scope_key(vertex.scope), vertex.outputs[port]
