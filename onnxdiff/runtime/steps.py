"""The ways in which one node executes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto

from onnxdiff.model import Node, Scope
from onnxdiff.model.attributes import decode
from onnxdiff.runtime.noise import RANDOM_OPERATORS, Noise
from onnxdiff.runtime.operators import Operator, operator_at
from onnxdiff.runtime.registry import Array, Built, Kernel
from onnxdiff.runtime.stored import value_of
from onnxdiff.runtime.values import read_only, type_of

if TYPE_CHECKING:
    from onnxdiff.runtime.execution import Frame

# They touch little or none of their first input, so a weight there is mapped and not read.
_READ_LITTLE = frozenset({"Gather", "GatherElements", "GatherND", "Shape", "Size"})
# They pass values on without computing, so those may lie on the host or on the device.
_ONLY_ROUTE = frozenset(
    {
        "If",
        "Loop",
        "Optional",
        "OptionalGetElement",
        "OptionalHasElement",
        "Scan",
        "SequenceAt",
        "SequenceConstruct",
        "SequenceErase",
        "SequenceInsert",
        "SequenceLength",
        "SequenceMap",
        "Shape",
        "Size",
    }
)


@dataclass(slots=True)
class NodeCall:
    """The `registry.Call` of one node. Only a random operator is given noise."""

    node: Node
    op_type: str
    version: int
    outputs: tuple[bool, ...]
    noise: Noise | None = None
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
        assert self.noise, f"{self.op_type} is not among RANDOM_OPERATORS"
        return self.noise.draw(shape, normal=normal, node=self.node, seed=self.seed)


class Step(ABC):
    """A node, made ready once to be executed many times."""

    __slots__ = ("frees", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.frees: Sequence[str] = ()
        """The values that nothing reads after this step."""

    @abstractmethod
    def compute(self, frame: Frame, inputs: list[Any]) -> Sequence[Any]:
        """The outputs. Inputs and outputs may be `Stored`."""


class ConstantStep(Step):
    __slots__ = ("value",)

    def __init__(self, node: Node, value: Any) -> None:
        super().__init__(node)
        self.value = value

    def compute(self, frame: Frame, inputs: list[Any]) -> Sequence[Any]:
        return (self.value,)


class IdentityStep(Step):
    """Exporters name a shared weight anew with Identity, which is no reason to read it."""

    __slots__ = ()

    def compute(self, frame: Frame, inputs: list[Any]) -> Sequence[Any]:
        return inputs


class KernelStep(Step):
    __slots__ = (
        "_attributes",
        "_has_graphs",
        "_is_random",
        "_signature",
        "is_warm",
        "kernel",
        "only_routes",
        "reads_little",
    )

    def __init__(
        self, node: Node, operator: Operator, kernel: Kernel, written: Mapping[str, AttributeProto]
    ) -> None:
        super().__init__(node)
        self.kernel = kernel
        self.is_warm = False
        self.reads_little = node.op_type in _READ_LITTLE
        self.only_routes = node.op_type in _ONLY_ROUTE
        self._is_random = node.op_type in RANDOM_OPERATORS
        self._signature = operator.signature
        self._has_graphs = False
        self._attributes = attributes = dict(operator.defaults)
        for name, proto in written.items():
            if proto.HasField("g"):
                self._has_graphs = True
            elif name != "consumed_inputs":
                value = decode(proto, node.scope.model.weights)
                attributes[name] = read_only(value) if proto.HasField("t") else value
        if operator.takes_call:
            attributes["call"] = NodeCall(
                node, node.op_type, operator.version, tuple(map(bool, node.outputs))
            )

    def compute(self, frame: Frame, inputs: list[Any]) -> Sequence[Any]:
        run, attributes = frame.run, self._attributes
        if not self.is_warm and self._signature and len(inputs) > 1:
            self._signature.check_types(inputs)
        if self.node.op_type == "Gradient":
            attributes = {**attributes, "frame": frame, "scope": self.node.scope}
        elif self._has_graphs:
            attributes = {**attributes, **frame.subgraphs(self.node)}
        elif self._is_random:
            call = replace(attributes["call"], noise=run.noise, seed=attributes.get("seed"))
            attributes = {**attributes, "call": call}
        if run.limits:
            run.limits.check_inputs(self.node.op_type, inputs, attributes)
        result = run.device.launch(self, inputs, attributes)
        self.is_warm = True
        return result if type(result) is tuple else (result,)


class CallStep(Step):
    """A call of one of the model's own functions."""

    __slots__ = ()

    def compute(self, frame: Frame, inputs: list[Any]) -> Sequence[Any]:
        assert self.node.body
        return frame.call(self.node, self.node.body, inputs, observed=frame.observed)


class ExpansionStep(Step):
    """An operator without a kernel. Its schema writes a body for the types and shapes at hand."""

    __slots__ = ("_expanded",)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._expanded: tuple[object, Scope] | None = None

    def compute(self, frame: Frame, inputs: list[Any]) -> Sequence[Any]:
        types, expanded = [type_of(value) for value in inputs], self._expanded
        if expanded is None or expanded[0] != types:
            if (body := self.node.expansion(types)) is None:
                raise ValueError("its schema has no function body for these inputs and attributes")
            if expanded:
                frame.run.plans.pop(expanded[1], None)
            expanded = self._expanded = types, body
        return frame.call(self.node, expanded[1], inputs, observed=False)


def step_for(node: Node) -> Step:
    """Raises `Unsupported`, or `ValueError` for a node that breaks its schema."""
    if node.body:
        return CallStep(node)
    operator = operator_at(node.domain, node.op_type, node.opset)
    written = node.attribute_protos() if node.proto.attribute else {}
    if written:
        # The checker, too, lets tools leave notes under such names.
        written = {name: proto for name, proto in written.items() if not name.startswith("__")}
    if operator.signature:
        operator.signature.check(node.inputs, written)
    if operator.kernel is None:
        return ExpansionStep(node)
    if node.op_type == "Identity":
        return IdentityStep(node)
    if node.op_type == "Constant" and len(written) == 1:
        ((name, proto),) = written.items()
        if name in ("value", "sparse_value"):
            tensor = proto.t if name == "value" else proto.sparse_tensor
            return ConstantStep(node, value_of(tensor, node.scope.model.weights))
    return KernelStep(node, operator, operator.kernel, written)
