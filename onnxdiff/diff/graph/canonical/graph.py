"""The canonical form of a model: the operations on its data, and the steps on the edges between them.

Fused nodes are lowered, and quantized ones read as their float forms. Whatever only moves or retypes
values, or scales and shifts them by fixed amounts, is a step. Shape arithmetic is left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from onnx import AttributeProto

from onnxdiff.diff.graph.canonical.lowering import Lowering
from onnxdiff.diff.graph.canonical.steps import Step
from onnxdiff.diff.graph.constants import Tensor
from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Vertex
from onnxdiff.diff.graph.operands import Operand, computed, literal, operand_of, plain
from onnxdiff.model import Node, Scope
from onnxdiff.opsets import traits

_MOST_STEPS = 48
_ARITHMETIC = ("Add", "Div", "Mul", "Sub", "Sum")


class Edge(NamedTuple):
    source: Operation
    port: int = 0
    steps: tuple[Step, ...] = ()

    @property
    def is_quantized(self) -> bool:
        """Whether it holds integers that stand for real numbers."""
        if last := next((step for step in reversed(self.steps) if "uantizeLinear" in step.kind), None):
            return last.kind != "DequantizeLinear"
        node, operands = self.source.node, self.source.operands.values()
        is_looked_up = self.source.op_type in traits.MOVES_VALUES and any(each.bits for each in operands)
        return is_looked_up or bool(node and node.op_type.startswith(("QLinear", "QGemm")))


Value = Edge | Operand | None
"""None is for what follows from shapes or quantization parameters, and for an omitted input."""


@dataclass(slots=True, eq=False, repr=False)
class Operation(Vertex):
    op_type: str = ""
    members: list[Vertex] = field(default_factory=list)
    """The file's vertices that it stands for, or the one that it is a part of."""
    edges: list[Edge] = field(default_factory=list)
    operands: dict[int, Operand] = field(default_factory=dict)
    """By the position of the input."""
    awaits_scale: bool = False
    """Whether it is an integer product that no node has scaled yet."""


class CanonicalGraph(Dataflow):
    """Its `vertices` are operations. They read no `constants` until those of both models are compared."""

    def __init__(self, flow: Dataflow, *, lower: bool) -> None:
        super().__init__(flow.model, flow.numbering, is_old=flow.is_old)
        self.values: dict[Vertex, Sequence[Value]] = {}
        """What each of the file's vertices gives."""
        self.operations: list[Operation] = []
        self._lowering = Lowering() if lower else None
        self._whole: dict[Vertex, Operation] = {}
        self._spare: set[Operation] = set()
        self._operands: dict[Constant, Operand | None] = {}
        for vertex in flow.vertices:
            inputs = [self._read(vertex, slot) for slot in range(len(vertex.sources))]
            if vertex.node and not vertex.links:
                self.values[vertex] = self._node(vertex.node, inputs, vertex)
            else:
                self.values[vertex] = self._operation(vertex.node, inputs, vertex, "")
                self._whole[vertex] = self.operations[-1]
        self.exits = {self._whole[entry]: self._whole[end] for entry, end in flow.exits.items()}
        self._link_operations()

    def _read(self, vertex: Vertex, slot: int) -> Value:
        source, port = vertex.sources[slot], vertex.ports[slot]
        if isinstance(source, Vertex):
            return self.values[source][port] if port >= 0 else Edge(self._whole[source], port)
        if source is None:
            return None
        if source not in self._operands:
            self._operands[source] = operand_of(source)
        return self._operands[source]

    def _node(self, node: Node, inputs: list[Value], vertex: Vertex) -> Sequence[Value]:
        nothing: list[Value] = [None] * len(node.outputs)
        op_type, is_standard = node.op_type, not node.domain
        if is_standard and op_type == "CastLike":
            inputs = inputs[:1]
        if is_standard and (fixed := _fixed_values(node, inputs, vertex)) is not None:
            return fixed
        if self._lowering and (body := self._lowering.body(node)):
            return (self._body(body, inputs, vertex) + nothing)[: len(nothing)]
        _dequantize_tables(op_type, inputs)
        if op_type in traits.FLOAT_FORMS:
            op_type, slots = traits.FLOAT_FORMS[op_type]
            inputs = [inputs[slot] if slot < len(inputs) else None for slot in slots]
        elif op_type in traits.PASSES_FIRST_INPUT_ON and inputs and isinstance(inputs[0], Edge):
            return [self._step(inputs[0], Step(op_type, vertex, node)), *nothing[1:]]
        elif not is_standard:
            return self._operation(node, inputs, vertex, f"{node.domain}.{op_type}")
        found = self._respelled(node, op_type, inputs, vertex) if nothing else None
        return [*found, *nothing[len(found) :]] if found else self._operation(node, inputs, vertex, op_type)

    def _body(self, body: Scope, inputs: list[Value], vertex: Vertex) -> list[Value]:
        values = dict(zip(body.inputs, inputs, strict=False))
        first = len(self.operations)
        for node in body.nodes:
            if (tensor := node.constant_tensor) is not None:
                values[node.outputs[0]] = plain(Tensor("", tensor, body))
            else:
                results = self._node(node, [values.get(name) for name in node.reads], vertex)
                values.update((name, x) for name, x in zip(node.outputs, results, strict=False) if name)
        self._spare.update(self.operations[first:])
        return [values.get(name) for name in body.outputs]

    def _respelled(self, node: Node, op_type: str, inputs: list[Value], vertex: Vertex) -> list[Value]:
        """Empty for a node that is one operation as it stands."""
        x, y, z = (*inputs, None, None, None)[:3]
        if op_type in _ARITHMETIC and len(inputs) == 2:
            return [self._arithmetic(node, "Add" if op_type == "Sum" else op_type, x, y, vertex)]
        if op_type in ("Gemm", "Conv", "ConvTranspose"):
            return [self._layer(node, op_type, x, y, z, vertex)]
        if op_type == "LSTM" and node.op_type != op_type:
            return self._operation(node, [x, _transposed(y), _transposed(z), *inputs[3:]], vertex, op_type)
        if not isinstance(x, Edge) or any(isinstance(other, Edge) for other in inputs[1:]):
            return []
        if op_type == "Pow" and isinstance(y, Operand) and y.sample.tolist() == [2]:
            return self._operation(node, [x, x], vertex, "Mul")
        if op_type == "BatchNormalization" and len(inputs) == 5 and not any(node.outputs[1:]):
            fixed = tuple(each if isinstance(each, Operand) else None for each in inputs[1:])
            return [self._step(x, Step(op_type, vertex, node, fixed))]
        return self._unpacked(node, x, y, vertex) if op_type == "Split" else []

    def _arithmetic(self, node: Node, op_type: str, x: Value, y: Value, vertex: Vertex) -> Value:
        if op_type == "Div" and isinstance(y, Edge):
            (y,), op_type = self._operation(node, [y], vertex, "Reciprocal", 1), "Mul"
            if isinstance(x, Operand) and x.sample.tolist() == [1]:
                return y
        if isinstance(y, Edge) and not isinstance(x, Edge):
            x, y, op_type = y, x, "Sub from" if op_type == "Sub" else op_type
        if isinstance(y, Edge) or not isinstance(x, Edge):
            return self._operation(node, [x, y], vertex, op_type, 1)[0]
        if op_type == "Mul" and x.source.awaits_scale and all(step.kind == "Cast" for step in x.steps):
            # The operand is dequantized already, so this scale is a part of the product.
            x.source.members += [*(step.vertex for step in x.steps), vertex]
            x.source.awaits_scale = False
            return Edge(x.source)
        return self._step(x, Step(op_type, vertex, node, (y,)))

    def _layer(self, node: Node, op_type: str, x: Value, w: Value, bias: Value, vertex: Vertex) -> Value:
        """A product or a convolution, then its factors and its bias as steps."""
        written = node.attribute_protos() if op_type == "Gemm" else {}
        if "transB" in written and written["transB"].i:
            w = _transposed(w)
        (y,) = self._operation(node, [x, w], vertex, "MatMul" if op_type == "Gemm" else op_type, 1)
        if alpha := _factor(written.get("alpha")):
            y = self._arithmetic(node, "Mul", y, alpha, vertex)
        if bias and (beta := _factor(written.get("beta"))):
            bias = (
                bias.scaled(beta.sample, 0)
                if isinstance(bias, Operand)
                else self._arithmetic(node, "Mul", bias, beta, vertex)
            )
        return self._arithmetic(node, "Add", y, bias, vertex) if bias else y

    def _unpacked(self, node: Node, x: Edge, sizes: Value, vertex: Vertex) -> list[Value]:
        """A product whose columns are split is a product for each part, as in packed attention."""
        product, parts = x.source, len(node.outputs)
        weight = product.operands.get(1) if product.op_type == "MatMul" else None
        if not (weight and len(weight.shape) == 2 and all(step.keeps_columns for step in x.steps)):
            return []
        axis, width = node.attribute_protos().get("axis"), weight.shape[1]
        if not axis or axis.i not in (-1, len(node.scope.shape(node.inputs[0]) or ()) - 1):
            return []
        listed = node.attribute_protos().get("split")
        widths = sizes.sample if isinstance(sizes, Operand) else listed.ints if listed else None
        ends = [0, *accumulate([width // parts] * parts if widths is None else map(int, widths))]
        if ends[-1] != width or len(ends) != parts + 1:
            return []
        self._spare.add(product)
        results: list[Value] = []
        for span in pairwise(ends):
            inputs: list[Value] = [*product.edges[:1], weight.columns(*span)]
            self._operation(product.node, inputs, product.members[0], "MatMul", 1)
            self.operations[-1].members = product.members
            steps = *(step.columns(*span) for step in x.steps), Step("Split", vertex, node)
            results.append(Edge(self.operations[-1], 0, steps))
        return results

    def _step(self, edge: Edge, step: Step) -> Value:
        if len(edge.steps) < _MOST_STEPS:
            return edge._replace(steps=(*edge.steps, step))
        return self._operation(step.node, [edge, *step.operands], step.vertex, step.kind, 1)[0]

    def _operation(
        self, node: Node | None, inputs: Sequence[Value], vertex: Vertex, op_type: str, outputs: int = 0
    ) -> list[Value]:
        edges = [x for x in inputs if isinstance(x, Edge)]
        if op_type in traits.COMMUTATIVE:
            edges.sort(key=lambda edge: -edge.source.depth)
        operation = Operation(
            vertex.role, vertex.scope, vertex.name, vertex.outputs, node, links=vertex.links,
            op_type=op_type, members=[vertex], edges=edges,
            operands={slot: x for slot, x in enumerate(inputs) if isinstance(x, Operand)},
            awaits_scale=node is not None and (node.op_type, None) in traits.QUANTIZATION_PARAMETERS,
        )  # fmt: skip
        operation.depth = 1 + max((edge.source.depth for edge in edges), default=0)
        operation.entry, operation.is_old = vertex.entry and self._whole[vertex.entry], self.is_old
        operation.place = vertex.place
        operation.kind = operation.label = self.numbering["canonical", vertex.place, op_type or vertex.kind]
        self.operations.append(operation)
        return [Edge(operation, port) for port in range(outputs or len((node or vertex).outputs))]

    def _link_operations(self) -> None:
        """A definition may compute what nobody asks for, and an unpacked product leaves the whole unread."""
        read: set[Operation] = set()
        for operation in reversed(self.operations):
            if operation in read or operation not in self._spare:
                read.update(edge.source for edge in operation.edges)
        self.operations = [each for each in self.operations if each in read or each not in self._spare]
        for index, operation in enumerate(self.operations):
            operation.index = index
            for slot, edge in enumerate(operation.edges):
                operation.sources.append(edge.source)
                operation.ports.append(edge.port)
                edge.source.uses.append((operation, slot))
        self.vertices = list(self.operations)


def _fixed_values(node: Node, inputs: Sequence[Value], vertex: Vertex) -> Sequence[Value] | None:
    """The outputs of a node that computes with constants and shapes alone. None for any other."""
    nothing = [None] * len(node.outputs)
    if node.op_type in traits.READS_ONLY_SHAPE:
        return nothing
    operands = [x for x in inputs if not isinstance(x, Edge)]
    if node.op_type in traits.RANDOM or len(operands) < len(inputs):
        return None
    if operands and all(x or not name for x, name in zip(operands, node.inputs, strict=False)):
        return [computed(node, port, operands, vertex) for port in range(len(nothing))]
    is_data = node.op_type not in traits.BROADCASTING and any(x and x.is_weight for x in operands)
    return None if is_data else nothing


def _dequantize_tables(op_type: str, inputs: Sequence[Value]) -> None:
    """Rows are often looked up first and dequantized later. It is the same as dequantizing the table."""
    for slot, rows in enumerate(inputs):
        if isinstance(rows, Edge) and (places := traits.QUANTIZED_INPUTS.get((op_type, slot))) and places[0]:
            table = rows.source.operands.get(0) if rows.source.op_type == "Gather" else None
            scale, zero_point = (
                inputs[at] if at < len(inputs) else literal(0) for at in (places[0], places[1])
            )
            if table and isinstance(scale, Operand) and isinstance(zero_point, Operand):
                rows.source.operands[0] = table.dequantized(scale, zero_point)


def _transposed(weight: Value) -> Value:
    return weight.transposed() if isinstance(weight, Operand) and weight.shape[1:] else weight


def _factor(attribute: AttributeProto | None) -> Operand | None:
    return literal(attribute.f) if attribute and attribute.f != 1 and not attribute.ref_attr_name else None
