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
    __slots__ = ("_attributes", "_has_graphs", "_is_random", "_is_warm", "_kernel", "_signature")

    def __init__(
        self, node: Node, operator: Operator, kernel: Kernel, written: Mapping[str, AttributeProto]
    ) -> None:
        super().__init__(node)
        self._kernel = kernel
        self._is_warm = False
        self._is_random = node.op_type in traits.RANDOM
        self._signature = operator.signature
        self._has_graphs = False
        self._attributes = attributes = dict(operator.defaults)
        for name, proto in written.items():
            if proto.HasField("g"):
                self._has_graphs = True
            elif name != "consumed_inputs" and name[:2] != "__":
                value = decode(proto, node.scope.model.weights)
                attributes[name] = read_only(value) if proto.HasField("t") else value
        if operator.takes_call:
            attributes["call"] = NodeCall(
                node, node.op_type, operator.version, tuple(map(bool, node.outputs))
            )

    def compute(self, frame: Context, inputs: list[Any]) -> Sequence[Any]:
        run, attributes = frame.run, self._attributes
        if not self._is_warm and self._signature and len(inputs) > 1:
            self._signature.check_types(inputs)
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
        missing = required.difference(self._attributes, self.node.attribute_protos(), ("frame", "scope"))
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
