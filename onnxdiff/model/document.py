"""A model: its protobuf, its weights and its index."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Self

from onnx import FunctionProto, ModelProto

from onnxdiff.errors import InputError
from onnxdiff.model.index import FunctionKey, Node, Scope
from onnxdiff.model.inference.forward import InferredTypes
from onnxdiff.model.traversal import Body, bodies_under
from onnxdiff.model.weights import Weights
from onnxdiff.opsets.domains import domain_label, plain_domain
from onnxdiff.opsets.schemas import newest_opset, opsets_of

MAX_CALL_DEPTH = 50
MAX_EXPANDED_NODES = 2_000_000


class Model:
    """The protobuf is the truth, and is never changed: an edit makes a new model over the same weights.

    Whoever loads one uses it in `with`. That closes its files, and raises if one has changed in the meantime.
    """

    def __init__(self, proto: ModelProto, weights: Weights, path: Path | None = None) -> None:
        self.proto = proto
        self.weights = weights
        self.path = path
        self.name = weights.origin
        # Opset imports arrived with IR 3; before that there was only opset 1.
        self.opsets = opsets_of(proto.opset_import) or {"": 1}
        self.function_protos: dict[FunctionKey, FunctionProto] = {
            (plain_domain(function.domain), function.name, function.overload): function
            for function in proto.functions
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if kind is None or issubclass(kind, Exception):
                self.weights.require_unchanged()
        finally:
            self.weights.close()

    @cached_property
    def graph(self) -> Scope:
        return Scope(self.proto.graph, self)

    @cached_property
    def functions(self) -> dict[FunctionKey, Scope]:
        """Each local function as it is defined. `Node.body` gives it as one call sees it."""
        return {key: Scope(function, self) for key, function in self.function_protos.items()}

    @cached_property
    def training_graphs(self) -> list[Scope]:
        """The initialization and the algorithm of each training step, in turn."""
        graphs = (
            graph for step in self.proto.training_info for graph in (step.initialization, step.algorithm)
        )
        return [Scope(graph, self, parent=self.graph, label="training") for graph in graphs]

    def infer_types(self, root: Scope) -> InferredTypes:
        return InferredTypes(root)

    def scopes(self) -> list[Scope]:
        """Every graph and function definition, the main graph first."""
        roots = self.graph, *self.functions.values(), *self.training_graphs
        return [scope for root in roots for scope in root.nested()]

    def walk(self) -> Iterator[Node]:
        """Every node once, in subgraphs and function definitions too."""
        for scope in (self.graph, *self.functions.values(), *self.training_graphs):
            yield from scope.walk()

    def require_known_opsets(self) -> None:
        for domain, version in self.opsets.items():
            newest = newest_opset(domain)
            if newest is not None and version > newest:
                raise InputError(
                    f"{self.name}: it uses {domain_label(domain)} opset {version}, newer than the "
                    f"installed onnx knows ({newest}): upgrade onnx"
                )

    def require_single_definitions(self) -> None:
        """Refuse a value that is defined twice in one graph: nothing says which of them a node reads."""
        for scope in self.scopes():
            computed = [name for node in scope.nodes for name in node.outputs if name]
            names = [*filter(None, scope.inputs), *computed]
            names += scope.initializers.keys() - scope.input_positions
            if len(set(names)) < len(names):
                repeated = next(name for name, count in Counter(names).items() if count > 1)
                raise scope.error(f"the value {repeated!r} is defined twice")

    def calls_in(self, body: Body) -> list[FunctionKey]:
        nodes = (node for inner in bodies_under(body) for node in inner.node)
        keys = ((plain_domain(node.domain), node.op_type, node.overload) for node in nodes)
        return [key for key in keys if key in self.function_protos]

    def functions_reached_from(self, body: Body) -> list[FunctionProto]:
        reached = set(self.calls_in(body)) if self.function_protos else set()
        for key, called in reversed(self.callees.items()) if reached else ():
            if key in reached:
                reached.update(called)
        return [function for key, function in self.function_protos.items() if key in reached]

    @cached_property
    def callees(self) -> dict[FunctionKey, list[FunctionKey]]:
        """The calls that each function makes, callees first. Refuses functions that expand without bound."""
        calls = {key: self.calls_in(function) for key, function in self.function_protos.items()}
        try:
            calls = {key: calls[key] for key in TopologicalSorter(calls).static_order()}
        except CycleError as error:
            raise InputError(f"{self.name}: function {error.args[1][0][1]!r} calls itself") from error
        size: dict[FunctionKey, int] = {}
        depth: dict[FunctionKey, int] = {}
        for key, called in calls.items():
            own = sum(len(body.node) for body in bodies_under(self.function_protos[key]))
            size[key] = own + sum(size[callee] for callee in called)
            depth[key] = 1 + max((depth[callee] for callee in called), default=0)
        if max(depth.values(), default=0) > MAX_CALL_DEPTH:
            raise InputError(f"{self.name}: its functions nest past the limit of {MAX_CALL_DEPTH} calls")
        total = sum(size[key] for key in self.calls_in(self.proto.graph)) if calls else 0
        if max(total, 0, *size.values()) > MAX_EXPANDED_NODES:
            raise InputError(
                f"{self.name}: its functions expand past the limit of {MAX_EXPANDED_NODES:,} nodes"
            )
        return calls
