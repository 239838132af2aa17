"""A thin, read-only index over the graphs and functions of a model."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol

from numpy.typing import NDArray
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
)
from onnx.defs import OpSchema

from onnxdiff.errors import InputError
from onnxdiff.model import attributes
from onnxdiff.model.topological_sort import in_dependency_order
from onnxdiff.model.traversal import Body
from onnxdiff.model.weights import BoundTensor, Weights
from onnxdiff.opsets import schemas
from onnxdiff.opsets.contrib.body import BODY_OPSET
from onnxdiff.opsets.contrib.registry import Definition, definition_at
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.opsets.types import Shape, shape_of

FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""
SMALL_ELEMENTS = 256


_NO_SUBGRAPHS: Mapping[str, Scope] = MappingProxyType({})


class Types(Protocol):
    def of(self, scope: Scope, name: str) -> TypeProto | None: ...
    def declared(self, scope: Scope, name: str) -> TypeProto | None: ...


class ModelView(Protocol):
    """What a scope needs of its `Model`."""

    name: str
    proto: ModelProto
    weights: Weights
    opsets: dict[str, int]
    function_protos: dict[FunctionKey, FunctionProto]

    @property
    def callees(self) -> dict[FunctionKey, list[FunctionKey]]: ...
    def functions_reached_from(self, body: Body) -> list[FunctionProto]: ...
    def infer_types(self, root: Scope) -> Types: ...


class Node:
    """One node, read at the opset of its scope. The default domain is always spelled ""."""

    __slots__ = (
        "_body",
        "domain",
        "inputs",
        "op_type",
        "opset",
        "outputs",
        "proto",
        "reads",
        "scope",
        "subgraphs",
    )

    def __init__(self, proto: NodeProto, scope: Scope, opset: int | None = None) -> None:
        self.proto = proto
        self.scope = scope
        self.op_type = sys.intern(proto.op_type)
        self.domain = plain_domain(proto.domain)
        self.opset = opset or scope.opsets.get(self.domain)
        self.outputs: tuple[str, ...] = tuple(proto.output[:])
        self.inputs: tuple[str, ...] = tuple(proto.input[:])
        """An omitted input is "", also when it is the caller of the function that omits it."""
        if scope.omitted:
            self.inputs = tuple("" if name in scope.omitted else name for name in self.inputs)
        self.reads = self.inputs
        """The inputs, then the outer values that its subgraphs use."""
        self.subgraphs = _NO_SUBGRAPHS
        self._body: Scope | None = None
        if listed := proto.attribute:
            for attribute in listed[:]:
                if attribute.HasField("g"):
                    self._add_subgraph(attribute.name, attribute.g)
                elif attribute.type == AttributeProto.GRAPHS:
                    for index, graph in enumerate(attribute.graphs):
                        self._add_subgraph(f"{attribute.name}[{index}]", graph)

    def _add_subgraph(self, label: str, graph: GraphProto) -> None:
        scope = Scope(graph, self.scope.model, parent=self.scope, owner=self, label=label)
        self.subgraphs = {**self.subgraphs, label: scope}
        self.reads += scope.captured

    def __repr__(self) -> str:
        return f"<Node {self.where}>"

    @property
    def where(self) -> str:
        """A readable path, through subgraphs and functions."""
        label = self.proto.name or f"{self.op_type}({next(filter(None, self.outputs), '')})"
        return f"{self.scope.where} > {label}" if self.scope.where else str(label)

    @property
    def schema(self) -> OpSchema | None:
        return schemas.schema_at(self.domain, self.op_type, self.opset)

    @property
    def definition(self) -> Definition | None:
        """Of one of onnxruntime's own operators, which have no `schema`. A local function goes before it."""
        found = definition_at(self.domain, self.op_type, self.opset)
        return None if found is None or self.function else found

    @property
    def version(self) -> int | None:
        """The version of the operator, as opposed to that of the opset."""
        return schema.since_version if (schema := self.schema) else None

    def owners(self) -> list[Node]:
        """The nodes whose subgraphs or bodies it lies in, from the inside out."""
        return [owner, *owner.owners()] if (owner := self.scope.owner) else []

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def output(self, position: int) -> str:
        return self.outputs[position] if position < len(self.outputs) else ""

    def attribute_protos(self) -> dict[str, AttributeProto]:
        """The attributes written on the node, with references followed to the caller. Go by the keys:
        a caller's attribute has the caller's name for it."""
        bindings = self.scope.bindings
        if bindings is None:
            return {attribute.name: attribute for attribute in self.proto.attribute[:]}
        followed = {
            a.name: bindings.get(a.ref_attr_name) if a.ref_attr_name else a for a in self.proto.attribute
        }
        return {name: attribute for name, attribute in followed.items() if attribute is not None}

    def default_protos(self) -> Mapping[str, AttributeProto]:
        """The defaults of the node's own schema version, its definition, or the function that it calls."""
        if function := self.function:
            return {attribute.name: attribute for attribute in function.attribute_proto}
        if definition := definition_at(self.domain, self.op_type, self.opset):
            return definition.defaults
        return schemas.default_attributes(self.domain, self.op_type, self.opset)

    def attribute(self, name: str, default: Any = None) -> Any:
        """The written value, else the schema's default, else `default`."""
        proto = self.attribute_protos().get(name) or self.default_protos().get(name)
        if proto is not None and proto.ref_attr_name:
            raise attributes.UnboundAttribute(proto.ref_attr_name)
        return default if proto is None else attributes.decode(proto, self.scope.model.weights)

    def attributes(self) -> dict[str, Any]:
        """Every attribute that has a value or a default; a `Reference` where there is no caller to ask."""
        protos = {**self.default_protos(), **self.attribute_protos()}
        return {name: attributes.decode(proto, self.scope.model.weights) for name, proto in protos.items()}

    def bound_proto(self) -> NodeProto:
        """The node as it would stand outside its function: without references or omitted values."""
        if self.scope.bindings is None:
            return self.proto
        proto = deepcopy(self.proto)
        proto.input[:] = self.inputs
        del proto.attribute[:]
        for name, attribute in self.attribute_protos().items():
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name
            if name in self.subgraphs:
                del proto.attribute[-1].g.node[:]
                proto.attribute[-1].g.node.extend(node.bound_proto() for node in self.subgraphs[name].nodes)
        return proto

    @property
    def constant_tensor(self) -> TensorProto | SparseTensorProto | None:
        """Of a well-formed Constant node."""
        if self.op_type != "Constant" or self.domain:
            return None
        written = [item for item in self.attribute_protos().items() if item[0][:2] != "__"]
        return attributes.constant_tensor(*written[0]) if len(written) == 1 else None

    @property
    def function_key(self) -> FunctionKey:
        return self.domain, self.op_type, self.proto.overload

    @property
    def function(self) -> FunctionProto | None:
        """The local function that the node calls. A registered operator goes before one of its name."""
        functions = self.scope.model.function_protos
        if not functions or (self.schema and not self.proto.overload):
            return None
        return functions.get(self.function_key)

    @property
    def body(self) -> Scope | None:
        """The local function as this call sees it, with its attributes, types and constants."""
        if (
            self._body is None
            and (function := self.function)
            and self.function_key in self.scope.model.callees
        ):
            self._body = Scope(function, self.scope.model, owner=self)
        return self._body

    def expansion(
        self, input_types: Sequence[TypeProto | None] | None = None, opset: int = BODY_OPSET
    ) -> Scope | None:
        """The schema's function body as this node sees it, if there is one, or else its definition's.

        A definition takes the form that suits `opset`. It raises `Uncovered` or `Invalid`, and
        leaves out the outputs that nothing reads, unless it is given the types of a run.
        """
        if not (self.schema or self.definition):
            return None
        types = input_types or [self.scope.type(name) for name in self.inputs]
        if definition := self.definition:
            is_wanted = [bool(name and (input_types or self.scope.is_used(name))) for name in self.outputs]
            is_wanted = is_wanted if any(is_wanted) else list(map(bool, self.outputs))
            weights = [self._weight(name) for name in self.inputs]
            function: FunctionProto | None = definition.body(
                self.inputs, self.attribute_protos(), is_wanted, types, weights, opset
            )
        else:
            assert self.schema
            function = schemas.function_body(self.schema, self.bound_proto(), types)
        return Scope(function, self.scope.model, owner=self) if function else None

    def _weight(self, name: str) -> BoundTensor | None:
        """None if another form of it would have to be stored beside it."""
        home, tensor = self.scope.home(name), self.scope.constant_tensor(name)
        if not (home and isinstance(tensor, TensorProto)) or name in home.input_positions:
            return None
        is_shared = any(n.op_type != self.op_type and not n.subgraphs for n in home.consumers.get(name, ()))
        return None if is_shared or name in home.outputs else BoundTensor(tensor, self.scope.model.weights)


class Scope:
    """The main graph, a subgraph or a function body.

    A subgraph has a `parent` whose values it sees. The `owner` is the node that holds the subgraph
    or calls the function.
    """

    def __init__(
        self,
        proto: Body,
        model: ModelView,
        parent: Scope | None = None,
        owner: Node | None = None,
        label: str = "",
    ) -> None:
        self.proto = proto
        self.model = model
        self.parent = parent
        self.root: Scope = parent.root if parent else self
        """The main graph or function that it lies in."""
        self.owner = owner
        self.label = label
        self.opsets: Mapping[str, int] = parent.opsets if parent else model.opsets
        self.bindings: Mapping[str, AttributeProto] | None = parent.bindings if parent else None
        self.omitted: frozenset[str] = parent.omitted if parent else frozenset()
        self.initializers: dict[str, TensorProto | SparseTensorProto] = {}
        if isinstance(proto, GraphProto):
            self.inputs: tuple[str, ...] = tuple(value.name for value in proto.input)
            self.outputs: tuple[str, ...] = tuple(value.name for value in proto.output)
            self.initializers.update((tensor.name, tensor) for tensor in proto.initializer)
            self.initializers.update((tensor.values.name, tensor) for tensor in proto.sparse_initializer)
            if self.omitted:
                self.omitted = self.omitted.difference(self.inputs, self.initializers)
            return
        self.inputs, self.outputs, self.label = tuple(proto.input), tuple(proto.output), proto.name
        self.opsets = {**model.opsets, **schemas.opsets_of(proto.opset_import)}
        if owner:
            self.bindings = {**owner.default_protos(), **owner.attribute_protos()}
            self.omitted = frozenset(name for index, name in enumerate(self.inputs) if not owner.input(index))

    @cached_property
    def where(self) -> str:
        return f"{self.owner.where} > {self.label}" if self.owner else self.label

    @cached_property
    def nodes(self) -> list[Node]:
        """In an order that can be executed: that of the file, wherever the file allows."""
        return self.sorted([Node(proto, self) for proto in self.proto.node])

    def sorted(self, nodes: list[Node]) -> list[Node]:
        return in_dependency_order(nodes, (*self.inputs, *self.initializers), self.error)

    @cached_property
    def producers(self) -> dict[str, Node]:
        producers = {name: node for node in self.nodes for name in node.outputs}
        # A faulty model may write to one of these, and a walk from producer to producer must still end.
        for name in ("", *self.inputs, *self.initializers):
            producers.pop(name, None)
        return producers

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        """The nodes of this scope that read each value, through their subgraphs too."""
        consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                if not (readers := consumers[name]) or readers[-1] is not node:
                    readers.append(node)
        consumers.pop("", None)
        return dict(consumers)

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The values that it reads and does not define."""
        read, producers = [name for node in self.nodes for name in node.reads], self.producers
        others = dict.fromkeys([name for name in (*read, *self.outputs) if name not in producers])
        return tuple(name for name in others if name and not self.defines(name))

    @cached_property
    def input_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.inputs)}

    @cached_property
    def subgraphs(self) -> list[Scope]:
        """Those of its own nodes."""
        return [inner for node in self.nodes if node.subgraphs for inner in node.subgraphs.values()]

    def walk(self) -> Iterator[Node]:
        """Its nodes and those of its subgraphs, without following calls."""
        for node in self.nodes:
            yield node
            if node.subgraphs:
                for subgraph in node.subgraphs.values():
                    yield from subgraph.walk()

    def nested(self) -> list[Scope]:
        """Itself, then its subgraphs at any depth."""
        nodes = self.walk() if self.subgraphs else ()
        return [self, *(inner for node in nodes for inner in node.subgraphs.values())]

    def executed(self) -> Iterator[Node]:
        """Like `walk`, but into the body of each call too."""
        has_calls = bool(self.model.function_protos)
        for node in self.walk():
            yield node
            if has_calls and node.body:
                yield from node.body.executed()

    def entered(self) -> list[Scope]:
        """Like `nested`, but with the body of each call too."""
        nodes = self.executed() if self.subgraphs or self.model.function_protos else ()
        return [self, *(inner for node in nodes for inner in (*node.subgraphs.values(), node.body) if inner)]

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.initializers or name in self.input_positions

    def home(self, name: str) -> Scope | None:
        """The scope, this one or one around it, that defines the value."""
        scope: Scope | None = self
        while scope is not None and name not in scope.producers and not scope.defines(name):
            scope = scope.parent
        return scope

    def origin(self, name: str) -> tuple[Scope, str] | None:
        """Like `home`, but an input of a function is followed to what its caller passes."""
        scope = self.home(name)
        if scope and scope.owner and not scope.parent and name in scope.input_positions:
            return scope.owner.scope.origin(scope.owner.input(scope.input_positions[name]))
        return (scope, name) if scope else None

    def producer(self, name: str) -> Node | None:
        """The node that gives the value, in whichever scope."""
        return origin[0].producers.get(origin[1]) if (origin := self.origin(name)) else None

    def is_used(self, name: str) -> bool:
        home = self.home(name)
        return home is not None and (name in home.consumers or name in home.outputs)

    def is_overridable(self, name: str) -> bool:
        """From IR 4, an initializer that is also an input is only that input's default."""
        return name in self.input_positions and self.model.proto.ir_version >= 4

    def constant_tensor(self, name: str) -> TensorProto | SparseTensorProto | None:
        """A Constant node's tensor, or an initializer that no caller can override."""
        if not (origin := self.origin(name)):
            return None
        scope, name = origin
        if node := scope.producers.get(name):
            return node.constant_tensor
        return None if scope.is_overridable(name) else scope.initializers.get(name)

    def constant(self, name: str, most: float = math.inf) -> NDArray[Any] | None:
        """The value of `constant_tensor`. One with more than `most` elements is not read."""
        tensor = self.constant_tensor(name)
        return None if tensor is None or math.prod(tensor.dims) > most else self.model.weights.array(tensor)

    def small_constant(self, name: str) -> NDArray[Any] | None:
        return self.constant(name, SMALL_ELEMENTS)

    @cached_property
    def types(self) -> Types:
        """Only that of a `root` is asked."""
        return self.model.infer_types(self)

    def type(self, name: str) -> TypeProto | None:
        """Inferred from the graph's inputs, without loading weights. No declared shape counts."""
        home = self.home(name)
        return home.own_type(name) if home else None

    def own_type(self, name: str) -> TypeProto | None:
        return self.root.types.of(self, name)

    def declared_type(self, name: str) -> TypeProto | None:
        """As inferred if every declaration is right. It is a hint: nothing has confirmed it."""
        home = self.home(name)
        return home.root.types.declared(home, name) if home else None

    def elem_type(self, name: str) -> int:
        """0 when it is unknown, or the value is no tensor."""
        known = self.type(name)
        return known.tensor_type.elem_type if known else 0

    def shape(self, name: str) -> Shape | None:
        return shape_of(self.type(name))

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.model.name}: {cause}" + (f" (in {self.where})" if self.where else ""))
