"""Small computations that many steps need. They hold for dynamic shapes, and fold for fixed ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from onnxdiff.conversion.edit import Edit
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import Operand

LAST = np.iinfo(np.int64).max
"""As the end of a Slice: up to and including the last element."""
HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)

# onnxruntime has no Where for these, or none in its older releases.
_SELECTED_AS = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


def cast(edit: Edit, x: str, to: DTypeLike | int) -> str:
    """To a NumPy or an ONNX type. An omitted input stays omitted."""
    elem_type = to if isinstance(to, int) else helper.np_dtype_to_tensor_dtype(np.dtype(to))
    return x if not x or edit.overlay.elem_type(x) == elem_type else edit.op.Cast(x, to=elem_type)


def widened(edit: Edit, x: str) -> str:
    """Half types become float32, in which a chain of operators keeps the accuracy of a single one."""
    return cast(edit, x, np.float32) if edit.overlay.elem_type(x) in HALF_TYPES else x


def narrowed(edit: Edit, result: str, original: str) -> str:
    """Undo `widened(original)` on a result."""
    elem_type = edit.overlay.elem_type(original)
    return cast(edit, result, elem_type) if elem_type in HALF_TYPES else result


def is_integer(edit: Edit, x: str) -> bool:
    return edit.dtype(x).kind in "iu"


def replace_in_float32(node: Node, edit: Edit, formula: Callable[[str], str]) -> None:
    """Replace a node with a formula of its first input. Half types are rounded once, at the end."""
    x = node.inputs[0]
    edit.replace(node, narrowed(edit, formula(widened(edit, x)), x))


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
    return x if value is None else edit.constant(value)


def dim(edit: Edit, x: str, axis: Operand) -> str:
    """A scalar for one axis, and a vector for a list of them."""
    return edit.op.Gather(edit.op.Shape(x), axis)


def dims(edit: Edit, x: str, start: Operand, end: Operand = LAST) -> str:
    """A slice of the shape."""
    return edit.op.Slice(edit.op.Shape(x), vector(edit, start), vector(edit, end))


def product(edit: Edit, sizes: str) -> str:
    """Of a vector, as a scalar. The extra 1 is for runtimes that cannot reduce an empty vector."""
    return edit.op.ReduceProd(edit.op.Concat([1], sizes, axis=0), keepdims=0)


def vector(edit: Edit, *parts: Operand) -> str:
    """Integers, scalars and vectors, joined end to end."""
    pieces = [
        edit.constant(np.ravel(part), np.int64)
        if not isinstance(part, str)
        else part
        if len(edit.known_shape(part) or ()) == 1
        else flat(edit, part)
        for part in parts
    ]
    return pieces[0] if len(pieces) == 1 else edit.op.Concat(*pieces, axis=0)


def flat(edit: Edit, x: str) -> str:
    return edit.op.Reshape(x, [-1])


def reshape(edit: Edit, x: str, *shape: Operand) -> str:
    """A zero in the shape is a size, as in NumPy."""
    return edit.op.Reshape(x, vector(edit, *shape), allowzero=1)


def with_trailing_axes(edit: Edit, x: str, count: int) -> str:
    rank = edit.rank(x) if count > 0 else 0
    return edit.op.Unsqueeze(x, list(range(rank, rank + count))) if count > 0 else x


def iota(edit: Edit, count: Operand) -> str:
    return edit.op.Range(0, count, 1)


def take(edit: Edit, x: Operand, indices: Operand, axis: int = 0) -> str:
    """Gather, for indices that are known not to be negative."""
    return edit.at(10).Gather(x, indices, axis=axis or None)


def reverse(edit: Edit, x: str, axis: int) -> str:
    return edit.op.Slice(x, [-1], [-LAST], [axis], [-1])


def join(edit: Edit, op_type: str, values: Sequence[str]) -> str:
    """A chain of one binary operator."""
    return reduce(getattr(edit.op, op_type), values)


def from_the_front(edit: Edit, indices: str, size: Operand) -> str:
    """Negative indices, which count from the end, as the positions that they stand for."""
    op, dtype = edit.op, edit.dtype(indices)
    size = cast(edit, size, dtype) if isinstance(size, str) else edit.like(size, indices)
    return op.Add(indices, op.Mul(cast(edit, op.Less(indices, edit.like(0, indices)), dtype), size))


def spread(edit: Edit, values: str, axes: str, defaults: Operand) -> str:
    """The vector `defaults`, which has an entry for each axis, with `values` in the places of `axes`."""
    defaults = vector(edit, defaults)
    values, known = cast(edit, values, np.int64), edit.known_value(axes)
    if known is None and edit.target_opset < 9:
        return _spread_by_comparing(edit, values, axes, defaults)
    if known is None:
        return edit.op.ScatterElements(defaults, axes, values)
    order = np.arange(edit.size(defaults, 0))
    order[known] = len(order) + np.arange(known.size)
    return take(edit, edit.op.Concat(defaults, values, axis=0), order)


def _spread_by_comparing(edit: Edit, values: str, axes: str, defaults: str) -> str:
    """Without a Scatter, a table says which of the values belongs to which place."""
    op, count = edit.op, edit.op.Size(defaults)
    places = op.Unsqueeze(iota(edit, count), [1])
    # A first column that matches no place spares runtimes an empty table.
    named = vector(edit, -1, from_the_front(edit, cast(edit, axes, np.int64), count))
    moves = op.Sub(op.Add(iota(edit, op.Size(named)), op.Sub(count, 1)), places)
    chosen = op.Mul(cast(edit, op.Equal(places, named), np.int64), moves)
    order = op.Add(iota(edit, count), op.ReduceSum(chosen, [1], keepdims=0))
    return take(edit, op.Concat(defaults, values, axis=0), order)


def marks(edit: Edit, axes: str, defaults: Operand, mark: int) -> str:
    """As `spread`, with the same value for every one of the axes."""
    return spread(edit, edit.op.Expand([mark], edit.op.Shape(axes)), axes, defaults)


def same_size(a: int | str | None, b: int | str | None) -> bool:
    return a is not None and a == b


def same_shape(edit: Edit, a: str, b: str) -> bool:
    """Whether that is certain."""
    first, second = edit.known_shape(a), edit.known_shape(b)
    if first is None or second is None or a == b:
        return a == b
    return len(first) == len(second) and all(map(same_size, first, second))


def is_never_empty(edit: Edit, x: str) -> bool:
    shape = edit.known_shape(x)
    return shape is not None and all(isinstance(size, int) and size > 0 for size in shape)


def producer(edit: Edit, name: str) -> Node | None:
    """The ai.onnx node that gives the value."""
    origin = edit.overlay.origin(name)
    node = origin[0].producers.get(origin[1]) if origin else None
    return node if node and not node.domain else None
