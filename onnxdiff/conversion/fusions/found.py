"""Nodes that fit a pattern, as a check sees them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.pattern import Binding
from onnxdiff.conversion.fusions.symbolic_shapes import Dims
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.model import Node
from onnxdiff.model.edit.overlay import Overlay, rename_values
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import FLOAT_TYPES, HALF_TYPES

USED_ELSEWHERE = "an inner value is used elsewhere"
_MOST_SHAPE_NODES = 64


class Mismatch(Exception):
    """The nodes come near a pattern, and stay. The message is the reason; without one, nothing is said."""


class Found:
    """A check may add nodes on either side, and then moves `values` and `output` to the new boundary."""

    def __init__(self, binding: Binding, output: str, graph: Formulas, is_retry: bool = False) -> None:
        self.values = dict(binding.values)
        self.numbers = binding.numbers
        self.nodes = set(binding.nodes)
        self.shared: set[Node] = set()
        """Those of the nodes that only prepare an input, and may stay."""
        self.output = output
        self.graph = graph
        self.is_retry = is_retry
        """A first try was not verified, so it should take in no more than it has to."""
        self.may_retry = False
        self.elem_type = 0
        """What the operator computes in. If the check does not say, it follows from the nodes."""
        self.undefined_on = NO_EDGE_CASE
        """The edge cases on which the two are not compared."""
        self.remarks: list[str] = []
        self.stand_in: Callable[[Overlay], list[Node]] | None = None

    def shape(self, name: str) -> Dims:
        if (shape := self.graph.shape(name)) is None:
            raise Mismatch("a rank cannot be inferred")
        return shape

    def in_order(self, *op_types: str) -> list[Node]:
        wanted = (node for node in self.nodes if not op_types or node.op_type in op_types)
        return sorted(wanted, key=self.graph.positions.__getitem__)

    def differs(self, on: EdgeCase, remark: str) -> None:
        """Say in the report how the operator differs, on inputs that spoil the old nodes' own result."""
        self.undefined_on |= on
        self.remarks.append(remark)

    def used_elsewhere(self) -> set[str]:
        """The inner values that would still have to be computed."""
        scope, inputs, used = self.graph.scope, set(self.values.values()), set()
        for node in self.in_order():
            if (node.op_type in traits.CASTS or node.op_type == "Identity") and node.inputs[0] in inputs:
                inputs.update({node.outputs[0]} - {self.output})
                self.shared.add(node)
            for name in filter(None, node.outputs) if node not in self.shared else ():
                if name != self.output and (name in scope.outputs or not self._ends_here(name)):
                    used.add(name)
        return used

    def _ends_here(self, name: str) -> bool:
        """Whether only its own nodes read it, be it through arithmetic on its shape."""
        scope, seen = self.graph.scope, set[Node]()
        pending = [node for node in scope.consumers.get(name, ()) if node not in self.nodes]
        while pending and len(seen) < _MOST_SHAPE_NODES:
            if (node := pending.pop()) in self.nodes or node in seen:
                continue
            seen.add(node)
            for given in filter(None, node.outputs):
                if given in scope.outputs or given in self.values.values() or not self.graph.is_fixed(given):
                    return False
                pending += scope.consumers.get(given, ())
        return not pending

    def shape_arithmetic(self) -> set[Node]:
        """The nodes that compute the shapes, bounds and scales that its nodes take, back to a Shape."""
        graph, inputs, found = self.graph, set(self.values.values()), set[Node]()
        pending = [name for node in self.nodes for name in node.inputs if name not in inputs]
        while pending:
            node = graph.producer(name := pending.pop())
            is_new = node not in found and node not in self.nodes
            if node and is_new and node.op_type != "Constant" and graph.is_fixed(name):
                found.add(node)
                pending += node.inputs * (node.op_type not in traits.READS_ONLY_SHAPE)
                if len(found) > _MOST_SHAPE_NODES * 4:
                    return set()
        return found

    def own_shape_arithmetic(self) -> set[Node]:
        """The same, if nothing else has a part in it. With it, the nodes run on generated values too."""
        scope, found = self.graph.scope, self.shape_arithmetic()
        members = self.nodes | found
        known = {name for node in self.nodes for name in node.inputs}
        for node in found:
            is_foreign = node.op_type in traits.READS_ONLY_SHAPE and node.inputs[0] not in known
            if is_foreign or not all(members.issuperset(scope.consumers.get(n, ())) for n in node.outputs):
                return set()
        return found

    def alone(
        self, overlay: Overlay, new_names: Mapping[str, str] | None = None, sized: Collection[str] = ()
    ) -> list[Node]:
        """Copies of its nodes and their shape arithmetic, for inputs of the sizes that the graph implies."""
        graph = self.graph
        nodes = sorted(self.nodes | self.shape_arithmetic(), key=graph.positions.__getitem__)
        read = {name for node in nodes for name in node.inputs if graph.scope.home(name)}
        overlay.assumed = {n: graph.shapes.type(graph.scope, n) for n in (*read, *sized, self.output)}
        return [Node(rename_values(n.bound_proto(), new_names or {}), overlay, n.opset) for n in nodes]

    def types(self, nodes: Collection[Node]) -> set[int]:
        elem_type = self.graph.scope.elem_type
        return {elem_type(node.outputs[0]) for node in nodes}.intersection(FLOAT_TYPES)

    def settle_type(self) -> None:
        """The operator takes float16 where Casts only stood around the formula, and else the widest type."""
        elem_type, inner = self.graph.scope.elem_type, self.types(self.nodes)
        result, wide = elem_type(self.output), {TensorProto.FLOAT, TensorProto.DOUBLE}
        if inner - {result, TensorProto.DOUBLE, *(wide if result in HALF_TYPES else ())}:
            raise Mismatch("it rounds to a narrower type on the way")
        if result == TensorProto.FLOAT16 and TensorProto.DOUBLE not in inner and not self.elem_type:
            casts = {v: self._widening(n) for v, n in self.values.items() if elem_type(n) in wide}
            if all(casts.values()):
                self.nodes.update(filter(None, casts.values()))
                self.values |= {variable: node.inputs[0] for variable, node in casts.items() if node}
                self.elem_type = result
        inner |= {elem_type(name) for name in self.values.values()}.intersection(FLOAT_TYPES)
        if self.elem_type != result:
            self.elem_type = max(wide & {*inner, self.elem_type}, default=result)
        steps = [node for node in self.nodes if node.op_type not in traits.CASTS]
        if self.types(steps) & set(HALF_TYPES):
            self.undefined_on |= EdgeCase.LARGE

    def _widening(self, name: str) -> Node | None:
        node = self.graph.producer(name, *traits.CASTS)
        is_widening = node and self.graph.scope.elem_type(node.inputs[0]) == TensorProto.FLOAT16
        is_own = self.nodes.issuperset(self.graph.readers(name)) or self.graph.is_fixed(name)
        return node if is_widening and is_own else None

    def operand(self, edit: Edit, variable: str) -> str:
        """Its value in the operator's type, or "" if this spelling has none."""
        name = self.values.get(variable, "")
        is_float = name and self.elem_type and self.graph.scope.elem_type(name) in FLOAT_TYPES
        return cast(edit, name, self.elem_type) if is_float else name
