"""What a definition is written with: values with arithmetic, and the function body that they fill."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from onnxdiff.opsets import traits
from onnxdiff.opsets.types import HALF_TYPES, Shape, shape_of

BODY_OPSET = 23

_RESULT_TYPES = {
    **dict.fromkeys(traits.COMPARISONS, TensorProto.BOOL),
    "DequantizeLinear": TensorProto.FLOAT,
    "MatMulInteger": TensorProto.INT32,
    "Shape": TensorProto.INT64,
}
# The input whose type the result has, where that is not the first.
_TYPED_BY = {"CastLike": 1, "QuantizeLinear": 2, "Where": 1}


class Uncovered(Exception):
    """The definition does not cover this node. The message says why, the same for all nodes of its kind."""


class Invalid(ValueError):
    """No runtime takes this node."""


class Weight(Protocol):
    """A constant input that no other kind of node reads."""

    def array(self) -> NDArray[Any]: ...

    def view(self, elem_type: int, dims: Sequence[int]) -> TensorProto:
        """The same bytes as another tensor. They stay in the file."""


class Value:
    """A tensor. A Python number beside it takes its element type. Only inputs know their shapes."""

    __array_ufunc__ = None
    __slots__ = ("elem_type", "name", "op", "shape", "weight")

    def __init__(self, op: Body, name: str, elem_type: int, shape: Shape | None = None) -> None:
        self.op, self.name, self.elem_type, self.shape = op, name, elem_type, shape
        self.weight: Weight | None = None

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise Uncovered("it needs a rank that cannot be inferred")
        return len(self.shape)

    def dim(self, axis: int) -> int | str | None:
        if self.shape is not None and not -len(self.shape) <= axis < len(self.shape):
            raise Invalid(f"its input `{self.name}` has only rank {len(self.shape)}")
        return None if self.shape is None else self.shape[axis]

    def size(self, axis: int) -> Size:
        if isinstance(size := self.dim(axis), int):
            return size
        return self.op.Shape(self, start=axis or None, end=axis + 1 or None)

    def fixed_size(self, axis: int) -> int:
        if not isinstance(size := self.dim(axis), int):
            raise Uncovered("it needs a dimension that is not fixed")
        return size

    def to(self, elem_type: int) -> Value:
        return self if self.elem_type == elem_type else self.op.Cast(self, to=elem_type)

    def like(self, other: Value) -> Value:
        return self.to(other.elem_type) if other.elem_type else self.op.CastLike(self, other)

    @property
    def wide(self) -> Value:
        """Half types become float32, in which a chain of operators keeps the accuracy of a single one."""
        return self.to(TensorProto.FLOAT) if self.elem_type in HALF_TYPES else self

    def reshape(self, *sizes: Size) -> Value:
        """0 keeps a size, as in Reshape."""
        return self if self.shape == sizes else self.op.Reshape(self, self.op.vector(*sizes))

    def transpose(self, *order: int) -> Value:
        return self if list(order) == sorted(order) else self.op.Transpose(self, perm=order)

    def slice(self, start: Size, end: Size, axis: int) -> Value:
        return self.op.Slice(self, self.op.vector(start), self.op.vector(end), [axis])

    def number(self, number: Any) -> Value:
        if isinstance(number, Value):
            return number
        if not self.elem_type:
            return self.op.constant(number, np.float32).like(self)
        return self.op.constant(number, helper.tensor_dtype_to_np_dtype(self.elem_type))

    def _with(self, op_type: str, other: Operand, neutral: int | None = None) -> Value:
        if other is None or other == neutral:
            return self
        return self.op.add(op_type, self, self.number(other))

    def __add__(self, other: Operand) -> Value:
        """An omitted input adds nothing."""
        return self._with("Add", other, 0)

    def __sub__(self, other: Operand) -> Value:
        return self._with("Sub", other, 0)

    def __rsub__(self, other: float) -> Value:
        return self.op.Sub(self.number(other), self)

    def __mul__(self, other: Operand) -> Value:
        return self._with("Mul", other, 1)

    def __truediv__(self, other: Operand) -> Value:
        return self._with("Div", other, 1)

    def __rfloordiv__(self, other: int) -> Value:
        return self.op.Div(self.number(other), self)

    def __lt__(self, other: Operand) -> Value:
        return self._with("Less", other)

    def __gt__(self, other: Operand) -> Value:
        return self._with("Greater", other)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__


Size = int | Value
"""A fixed size, or a vector of one int64."""
Operand = Value | float | None


class Body:
    """`op.Softmax(x, axis=-1)` adds that node, as opset 23 defines it, unless the body has it already.

    An input is a `Value`, None, or a list of ints. With `outputs=n` the result is a list of n values.
    """

    def __init__(self, opset: int, wanted: Sequence[bool]) -> None:
        self.opset = opset
        """The one that the nodes will be converted to. A definition picks the form that suits it."""
        self._wanted = wanted
        self._nodes: list[NodeProto] = []
        self._made: dict[bytes, list[Value]] = {}
        self._count = 0

    def wants(self, output: int) -> bool:
        return any(self._wanted[output : output + 1])

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self.add, op_type)

    def add(self, op_type: str, /, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        values = [x if x is None or isinstance(x, Value) else self.constant(x, np.int64) for x in inputs]
        while values and values[-1] is None:
            values.pop()
        node = helper.make_node(op_type, [x.name if x else "" for x in values], [], **attributes)
        if (key := node.SerializeToString()) not in self._made:
            typed_by = values[place] if (place := _TYPED_BY.get(op_type, 0)) < len(values) else None
            elem_type = attributes.get("to") or _RESULT_TYPES.get(op_type, typed_by and typed_by.elem_type)
            self._made[key] = [self.variable(op_type, elem_type or 0) for _ in range(outputs or 1)]
            node.output.extend(value.name for value in self._made[key])
            self._nodes.append(node)
        return self._made[key] if outputs else self._made[key][0]

    def variable(self, hint: str, elem_type: int) -> Value:
        self._count += 1
        return Value(self, f"{hint}{self._count}", elem_type)

    def input(self, name: str, known: TypeProto | None) -> Value:
        return Value(self, name, known.tensor_type.elem_type if known else 0, shape_of(known))

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> Value:
        is_tensor = isinstance(values, TensorProto)
        tensor = values if is_tensor else numpy_helper.from_array(np.asarray(values, dtype))
        value: Value = self.add("Constant", value=tensor)
        value.elem_type, value.shape = tensor.data_type, tuple(tensor.dims)
        return value

    def vector(self, *sizes: Size) -> Value:
        parts: list[Any] = []
        for size in sizes:
            if isinstance(size, int) and parts and isinstance(parts[-1], list):
                parts[-1].append(size)
            else:
                parts.append([size] if isinstance(size, int) else size)
        if len(parts) > 1:
            return self.Concat(*parts, axis=0)
        return parts[0] if isinstance(parts[0], Value) else self.constant(parts[0], np.int64)

    def iota(self, count: Size) -> Value:
        return self.Range(0, count if isinstance(count, int) else self.Squeeze(count, [0]), 1)

    def unknown_size(self, x: Value) -> Value:
        """For inference: a size of which nothing follows from the shapes."""
        return self.Shape(self.Compress(x, self.constant([True]), axis=0), end=1)

    def subgraph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> GraphProto:
        """Moves the nodes that depend on `inputs`, which come from `variable`, into a graph."""
        inner, nodes, outer = {value.name for value in inputs}, [], []
        for node in self._nodes:
            if inner.isdisjoint(node.input):
                outer.append(node)
            else:
                inner.update(node.output)
                nodes.append(node)
        self._nodes = outer
        given, gives = (
            [helper.make_tensor_value_info(value.name, value.elem_type, None) for value in side]
            for side in (inputs, outputs)
        )
        return helper.make_graph(_needed(nodes, [value.name for value in outputs]), "body", given, gives)

    def function(self, name: str, inputs: Sequence[str], results: Sequence[Value | None]) -> FunctionProto:
        outputs: list[str] = []
        for position, is_wanted in enumerate(self._wanted):
            value = results[position] if is_wanted and position < len(results) else None
            if is_wanted and value is None:
                raise Uncovered(f"its output {position} is not covered")
            while value and (value.name in inputs or value.name in outputs):
                value = self.Identity(value)
            outputs.append(value.name if value else "")
        opsets = [helper.make_opsetid("", BODY_OPSET)]
        return helper.make_function("", name, inputs, outputs, _needed(self._nodes, outputs), opsets)


def _needed(nodes: Sequence[NodeProto], outputs: Collection[str]) -> list[NodeProto]:
    read, kept = set(outputs), []
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            kept.append(node)
            read.update(node.input, *(inner.input for a in node.attribute for inner in a.g.node))
    return kept[::-1]


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Invalid(fault)


def uncovered(**inputs: object) -> None:
    """Refuse if any of these is given."""
    for name, value in inputs.items():
        if value:
            raise Uncovered(f"`{name}` is not covered")
