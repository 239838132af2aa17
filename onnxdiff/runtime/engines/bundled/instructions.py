"""The ways in which one node executes."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from onnx import AttributeProto

from onnxdiff.model import Node, Scope
from onnxdiff.model.attributes import decode
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.model.inference.forward import node_error
from onnxdiff.opsets import traits
from onnxdiff.runtime.dispatch import Operator, operator_at
from onnxdiff.runtime.engines.bundled.devices import Host
from onnxdiff.runtime.engines.bundled.sharing import SharedResults
from onnxdiff.runtime.limits import Limits
from onnxdiff.runtime.random_numbers import RandomNumbers
from onnxdiff.runtime.registry import Array, Built, Kernel
from onnxdiff.runtime.session import Observer
from onnxdiff.runtime.values import read_only, type_of
from onnxdiff.runtime.weight_cache import value_of


@dataclass(slots=True)
class Run:
    """The state of one run."""

    device: Host
    random: RandomNumbers
    limits: Limits | None = None
    observe: Observer | None = None
    may_fall_back: bool = False
    """Whether onnxruntime may run the nodes that nothing else can."""
    shared: SharedResults | None = None


class Context(Protocol):
    """What an instruction needs of the frame that executes it."""

    run: Run
    observed: bool
    plans: dict[Scope, Any]
    values: dict[str, Any]

    def call(self, node: Node, body: Scope, arguments: list[Any], *, observed: bool) -> list[Any]: ...
    def subgraphs(self, node: Node) -> Mapping[str, Any]: ...


@dataclass(slots=True)
class NodeCall:
    """The `registry.Call` of one node. Only a random operator is given random numbers."""

    node: Node
    op_type: str
    version: int
    outputs: tuple[bool, ...]
    random: RandomNumbers | None = None
    seed: float | None = None
    built: Any = None

    def once(self, build: Callable[[], Built]) -> Built:
        if self.built is None:
            self.built = build()
        return self.built

    def uniform(self, shape: Sequence[int]) -> Array:
        return self._draw(shape, normal=False)

    def normal(self, shape: Sequence[int]) -> Array:
        return self._draw(shape, normal=True)

    def _draw(self, shape: Sequence[int], *, normal: bool) -> Array:
        assert self.random, f"{self.op_type} is not a random operator"
        return self.random.draw(shape, normal=normal, node=self.node, seed=self.seed)


class Instruction(ABC):
    """A node, made ready once to be executed many times."""

    __slots__ = ("frees", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.frees: Sequence[str] = ()
        """The values that nothing reads after this instruction."""

    @abstractmethod
    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        """The outputs. Inputs and outputs may be `Stored`."""

    def fault(self, inputs: Sequence[Any]) -> str:
        """What makes the node invalid for these inputs, if anything."""
        given = dict(zip(self.node.inputs, inputs, strict=True))
        small = {n: x for n, x in given.items() if isinstance(x, np.ndarray) and x.size <= SMALL_ELEMENTS}
        return node_error(self.node, {name: type_of(value) for name, value in given.items()}, small)


class ConstantInstruction(Instruction):
    __slots__ = ("value",)

    def __init__(self, node: Node, value: Any) -> None:
        super().__init__(node)
        self.value = value

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        return (self.value,)


class IdentityInstruction(Instruction):
    """Exporters name a shared weight anew with Identity, which is no reason to read it."""

    __slots__ = ()

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        return inputs


class KernelInstruction(Instruction):
    __slots__ = ("_attributes", "_has_graphs", "_is_random", "_is_warm", "_kernel", "_operator", "_written")

    def __init__(
        self, node: Node, operator: Operator, kernel: Kernel, written: Mapping[str, AttributeProto]
    ) -> None:
        super().__init__(node)
        self._operator, self._kernel, self._written = operator, kernel, written
        self._is_warm = False
        self._is_random = node.op_type in traits.RANDOM
        self._has_graphs = bool(written) and any(proto.HasField("g") for proto in written.values())
        self._attributes: Mapping[str, Any] | None = None

    def _decoded(self) -> Mapping[str, Any]:
        """Not before they are needed: those of a forest are millions of numbers."""
        if self._attributes is None:
            node, operator = self.node, self._operator
            attributes = dict(operator.defaults)
            for name, proto in self._written.items():
                if name.startswith(traits.TREE_TABLES.get(node.op_type, ())) and (proto.ints or proto.floats):
                    attributes[name] = np.asarray(proto.ints or proto.floats)
                elif not proto.HasField("g") and name != "consumed_inputs" and name[:2] != "__":
                    value = decode(proto, node.scope.model.weights)
                    attributes[name] = read_only(value) if proto.HasField("t") else value
            if operator.takes_call:
                attributes["call"] = NodeCall(
                    node, node.op_type, operator.version, tuple(map(bool, node.outputs))
                )
            self._attributes = attributes
        return self._attributes

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        node, operator, shared = self.node, self._operator, frame.run.shared
        if not self._is_warm and operator.signature and len(inputs) > 1:
            operator.signature.check_types(inputs)
        is_pure = not (self._has_graphs or self._is_random or node.op_type == "Gradient")
        if not (shared and is_pure) or node.scope.owner:
            return self._launch(frame, inputs)
        if (outputs := shared.take(node, operator, inputs, frame.run.device.weights)) is None:
            unread = tuple(inputs)
            shared.leave(node, operator, unread, outputs := self._launch(frame, inputs))
        return outputs

    def _launch(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        run, attributes = frame.run, self._decoded()
        if self.node.op_type == "Gradient":
            attributes = {**attributes, "frame": frame, "scope": self.node.scope}
        elif self._has_graphs:
            attributes = {**attributes, **frame.subgraphs(self.node)}
        elif self._is_random:
            call = replace(attributes["call"], random=run.random, seed=attributes.get("seed"))
            attributes = {**attributes, "call": call}
        if run.limits:
            run.limits.check_inputs(self._kernel, inputs, attributes)
        result = run.device.launch(self.node, self._kernel, inputs, attributes, self._is_warm)
        self._is_warm = True
        return result if type(result) is tuple else (result,)

    def fault(self, inputs: Sequence[Any]) -> str:
        """Some schemas call an attribute optional without which the operator means nothing."""
        parameters = inspect.signature(self._kernel.function).parameters.values()
        required = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty}
        missing = required.difference(self._decoded(), self.node.attribute_protos(), ("frame", "scope"))
        return f"it lacks the attribute `{min(missing)}`" if missing else super().fault(inputs)


class CallInstruction(Instruction):
    """A call of one of the model's own functions."""

    __slots__ = ()

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        assert self.node.body
        return frame.call(self.node, self.node.body, inputs, observed=frame.observed)


class ExpansionInstruction(Instruction):
    """An operator without a kernel. Its schema or definition writes a body for the inputs at hand."""

    __slots__ = ("_expanded",)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._expanded: tuple[object, Scope] | None = None

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        types, expanded = [type_of(value) for value in inputs], self._expanded
        if expanded is None or expanded[0] != types:
            if (body := self.node.expansion(types)) is None:
                raise ValueError("its schema has no function body for these inputs and attributes")
            if expanded:
                frame.plans.pop(expanded[1], None)
            expanded = self._expanded = types, body
        return frame.call(self.node, expanded[1], inputs, observed=False)


def standard_instruction(node: Node) -> Instruction:
    """Raises `Unsupported`, or `ValueError` for a node that breaks its schema."""
    if node.body:
        return CallInstruction(node)
    operator = operator_at(node.domain, node.op_type, node.opset)
    written = node.attribute_protos() if node.proto.attribute else {}
    if operator.signature and (error := operator.signature.error(node.inputs, node.outputs, written)):
        raise ValueError(error)
    if operator.kernel is None:
        return ExpansionInstruction(node)
    if node.op_type == "Identity":
        return IdentityInstruction(node)
    if (tensor := node.constant_tensor) is not None:
        return ConstantInstruction(node, value_of(tensor, node.scope.model.weights))
    return KernelInstruction(node, operator, operator.kernel, written)
