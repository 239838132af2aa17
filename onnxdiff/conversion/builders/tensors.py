"""Small computations that many adapters need. They are valid for dynamic shapes, and fold for fixed ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from onnxdiff.conversion.edit import Edit
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import Operand

LAST = np.iinfo(np.int64).max
"""As the end of a Slice: up to and including the last element."""
LARGEST_TABLE = 1 << 14
"""The most elements of a computed constant. A larger one is computed in the graph, not stored."""

# onnxruntime has no Where for these, or none in its older releases.
_SELECTED_AS = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


def cast(edit: Edit, x: str, to: DTypeLike | int) -> str:
    """To a NumPy or an ONNX type. An omitted input stays omitted."""
    elem_type = to if isinstance(to, int) else helper.np_dtype_to_tensor_dtype(np.dtype(to))
    return x if not x or edit.overlay.elem_type(x) == elem_type else edit.op.Cast(x, to=elem_type)


def is_integer(edit: Edit, x: str) -> bool:
    return edit.dtype(x).kind in "iu"


def is_used(node: Node, edit: Edit, position: int) -> bool:
    return bool(node.output(position)) and edit.overlay.is_used(node.output(position))


def keep_outputs(node: Node, count: int) -> None:
    del node.proto.output[count:]
    node.outputs = node.outputs[:count]


def zero_like(edit: Edit, x: str) -> str:
    return edit.like("" if edit.overlay.elem_type(x) == TensorProto.STRING else 0, x)


def select(edit: Edit, condition: str, a: str, b: str) -> str:
    """Where, in a form that onnxruntime runs for every element type."""
    op, dtype = edit.op, edit.dtype(a)
    if dtype.kind == "b":
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    wide = _SELECTED_AS.get(dtype.name, dtype)
    return cast(edit, op.Where(condition, cast(edit, a, wide), cast(edit, b, wide)), dtype)


def folded(edit: Edit, x: str) -> str:
    """A constant in the place of a value that is known, even if it is too long to be folded unasked."""
    value = edit.known_value(x)
    return x if value is None or value.size > LARGEST_TABLE else edit.constant(value)


def _once(edit: Edit, op_type: str, *operands: Operand) -> str:
    """The output of a node without attributes, which is added unless the edit has it already."""
    inputs = tuple(x if isinstance(x, str) else edit.constant(x) for x in operands)
    alike = (n for n in edit.added if (n.op_type, n.inputs) == (op_type, inputs) and not n.proto.attribute)
    return next((node.outputs[0] for node in alike), "") or getattr(edit.op, op_type)(*inputs)


def shape_of(edit: Edit, x: str) -> str:
    return _once(edit, "Shape", x)


def _is_constant(edit: Edit, x: Operand, number: int) -> bool:
    value = edit.known_value(x) if isinstance(x, str) else np.asarray(x)
    return value is not None and value.shape == () and value.item() == number


def plus(edit: Edit, x: str, y: Operand) -> str:
    """With no node if `y` is known to be zero."""
    return x if _is_constant(edit, y, 0) else edit.op.Add(x, y)


def times(edit: Edit, x: str, y: Operand) -> str:
    """With no node if `y` is known to be one."""
    return x if _is_constant(edit, y, 1) else edit.op.Mul(x, y)


def dim(edit: Edit, x: str, axis: Operand) -> str:
    """A scalar for one axis, and a vector for a list of them."""
    return _once(edit, "Gather", shape_of(edit, x), axis)


def dims(edit: Edit, x: str, start: Operand, end: Operand = LAST) -> str:
    """A slice of the shape."""
    return _once(edit, "Slice", shape_of(edit, x), vector(edit, start), vector(edit, end))


def product(edit: Edit, sizes: str) -> str:
    """Of a vector, as a scalar. The extra 1 is for runtimes that cannot reduce an empty vector."""
    return edit.op.ReduceProd(edit.op.Concat([1], sizes, axis=0), keepdims=0)


def vector(edit: Edit, *parts: Operand) -> str:
    """Integers, scalars and vectors, joined end to end."""
    pieces = []
    for part in parts:
        if isinstance(part, str):
            pieces.append(part if len(edit.known_shape(part) or ()) == 1 else flat(edit, part))
        else:
            pieces.append(edit.constant(np.ravel(part), np.int64))
    return pieces[0] if len(pieces) == 1 else edit.op.Concat(*pieces, axis=0)


def scalar(edit: Edit, x: str) -> str:
    """Exporters also pass vectors of one element."""
    return x if edit.known_shape(x) == () else edit.op.Reshape(x, [])


def flat(edit: Edit, x: str) -> str:
    return _once(edit, "Reshape", x, [-1])


def reshape(edit: Edit, x: str, *shape: Operand) -> str:
    """A zero in the shape is a size, as in NumPy."""
    return edit.op.Reshape(x, vector(edit, *shape), allowzero=1)


def unsqueezed(edit: Edit, value: str, axes: Sequence[int]) -> str:
    return edit.op.Unsqueeze(value, list(axes)) if axes else value


def with_trailing_axes(edit: Edit, x: str, count: int) -> str:
    return unsqueezed(edit, x, range(edit.rank(x), edit.rank(x) + count)) if count > 0 else x


def iota(edit: Edit, count: Operand) -> str:
    """The numbers from 0 up to a count that is not negative. It may be a vector of one element."""
    if edit.target_opset in (9, 10) and isinstance(count, str) and edit.known_value(count) is None:
        return positions_of_ones(edit, count)
    is_vector = isinstance(count, str) and edit.known_shape(count) == (1,)
    return _once(edit, "Range", 0, scalar(edit, count) if is_vector else count, 1)


def positions_of_ones(edit: Edit, count: str) -> str:
    """`iota` without Range, from opset 9."""
    return take(
        edit, edit.op.NonZero(edit.op.ConstantOfShape(vector(edit, count), value=np.ones(1, bool))), 0
    )


def take(edit: Edit, x: Operand, indices: Operand, axis: int = 0) -> str:
    """Gather, for indices that are known not to be negative."""
    return edit.at(10).Gather(x, indices, axis=axis or None)


def reverse(edit: Edit, x: str, axis: int) -> str:
    return edit.op.Slice(x, [-1], [-LAST], [axis], [-1])


def same_size(a: int | str | None, b: int | str | None) -> bool:
    return a is not None and a == b


def same_shape(edit: Edit, a: str, b: str) -> bool:
    """Whether that is certain."""
    first, second = edit.known_shape(a), edit.known_shape(b)
    if first is None or second is None or a == b:
        return a == b
    return len(first) == len(second) and all(map(same_size, first, second))


def is_single(edit: Edit, x: str) -> bool:
    shape = edit.known_shape(x)
    return shape is not None and all(size == 1 for size in shape)


def is_never_empty(edit: Edit, x: str) -> bool:
    shape = edit.known_shape(x)
    return shape is not None and all(isinstance(size, int) and size > 0 for size in shape)
