"""Comparisons, Where, and the bitwise operators, which older opsets build from wrapping arithmetic."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.tensors import (
    cast,
    dim,
    flat,
    iota,
    is_integer,
    reshape,
    same_shape,
    select,
    shape_of,
    take,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("BitShift", to=28, why="what was defined is unchanged")


@adapter("GreaterOrEqual", "LessOrEqual", below=12, does=DECOMPOSED)
def decompose_or_equal(node: Node, edit: Edit) -> None:
    op, (a, b) = edit.op, node.inputs if node.op_type == "LessOrEqual" else node.inputs[::-1]
    # Only where there is no NaN is one comparison the opposite of the other.
    has_order = edit.overlay.elem_type(a) and is_integer(edit, a)
    edit.replace(node, op.Not(op.Greater(a, b)) if has_order else op.Or(op.Less(a, b), op.Equal(a, b)))


@adapter("IsInf", below=10, does=DECOMPOSED)
def decompose_is_inf(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    largest = np.finfo(edit.dtype(x)).max if edit.dtype(x).kind == "f" else np.finfo(np.float32).max
    # Nothing lies beyond infinity, so a side that is not to be detected is never true.
    high = largest if node.attribute("detect_positive") else np.inf
    low = -largest if node.attribute("detect_negative") else -np.inf
    edit.replace(node, op.Or(op.Greater(x, edit.like(high, x)), op.Less(x, edit.like(low, x))))


@adapter("IsNaN", below=9, does=DECOMPOSED)
def decompose_is_nan(node: Node, edit: Edit) -> None:
    op, (x,) = edit.op, node.inputs
    edit.replace(node, op.Not(op.Or(op.Less(x, edit.like(1, x)), op.Greater(x, edit.like(0, x)))))


@adapter("Where", below=9, does=DECOMPOSED)
def decompose_where(node: Node, edit: Edit) -> None:
    """Multiplying by the condition suits only integers: it would spread NaN and infinity."""
    op, (condition, a, b) = edit.op, node.inputs
    if is_integer(edit, a):
        edit.replace(node, op.Add(b, op.Mul(cast(edit, condition, edit.dtype(a)), op.Sub(a, b))))
        return
    in_a = _numbered(edit, a)
    in_b = in_a if same_shape(edit, a, b) else _numbered(edit, b)
    both = op.Concat(flat(edit, a), flat(edit, b), axis=0)
    edit.replace(node, take(edit, both, op.Where(condition, in_a, op.Add(in_b, op.Size(a)))))


def _numbered(edit: Edit, x: str) -> str:
    """The position of each element in the flattened tensor."""
    op, size = edit.op, edit.op.Size(x)
    if edit.known_value(size) is not None or (rank := len(edit.known_shape(x) or ())) < 2:
        return reshape(edit, iota(edit, size), shape_of(edit, x))
    # Counting takes a Loop here, so rows and columns are counted apart.
    matrix = op.Flatten(x, axis=rank - 1)
    rows, columns = (dim(edit, matrix, axis) for axis in (0, 1))
    positions = op.Add(op.Unsqueeze(op.Mul(iota(edit, rows), columns), [1]), iota(edit, columns))
    return reshape(edit, positions, shape_of(edit, x))


def _inverted(edit: Edit, x: str) -> str:
    return edit.op.Sub(~np.zeros((), edit.dtype(x)), x)


def _powers_of_two(count: int) -> np.ndarray:
    return np.uint64(1) << np.arange(count, dtype=np.uint64)


@adapter("BitwiseNot", below=18, does=DECOMPOSED)
def decompose_bitwise_not(node: Node, edit: Edit) -> None:
    edit.replace(node, _inverted(edit, node.inputs[0]))


@adapter("BitwiseAnd", "BitwiseOr", "BitwiseXor", below=18, does=DECOMPOSED)
def decompose_bitwise(node: Node, edit: Edit) -> None:
    op, dtype = edit.op, edit.dtype(node.inputs[0])
    powers = _powers_of_two(8 * dtype.itemsize)
    a, b = (cast(edit, x, np.uint64) for x in node.inputs)
    bits = [op.Mod(op.Div(op.Unsqueeze(x, [-1]), powers), np.uint64(2)) for x in (a, b)]
    result = shared = op.MatMul(op.Mul(*bits), powers)
    if node.op_type != "BitwiseAnd":
        result = op.Sub(op.Add(a, b), shared)
    if node.op_type == "BitwiseXor":
        result = op.Sub(result, shared)
    edit.replace(node, cast(edit, result, dtype))


@adapter("BitShift", below=28, does="signed values and out-of-range shifts are emulated")
def lower_signed_shift(node: Node, edit: Edit) -> None:
    op, (x, shift) = edit.op, node.inputs
    dtype, known = edit.dtype(x), edit.known_value(shift)
    width, unsigned = 8 * dtype.itemsize, np.dtype(f"u{dtype.itemsize}")
    is_in_range = known is not None and ((known >= 0) & (known < width)).all()
    if is_in_range and dtype == unsigned:
        return
    # Shifting the inverse of a negative value brings in zeros, which turn back into its sign bits.
    extends_sign = dtype != unsigned and node.attribute("direction") == "RIGHT"
    is_negative = op.Less(x, edit.like(0, x)) if extends_sign else ""

    def flipped(value: str) -> str:
        return select(edit, is_negative, _inverted(edit, value), value) if is_negative else value

    shift = cast(edit, shift, unsigned)
    (result,) = edit.variant(node, cast(edit, flipped(x), unsigned), shift)
    if not is_in_range:
        result = op.Mul(result, cast(edit, op.Less(shift, unsigned.type(width)), unsigned))
    edit.replace(node, flipped(cast(edit, result, dtype)))


@adapter("BitShift", below=11, does=DECOMPOSED)
def decompose_bit_shift(node: Node, edit: Edit) -> None:
    op, dtype = edit.op, edit.dtype(node.inputs[0])
    x, shift = (cast(edit, name, np.uint64) for name in node.inputs)
    is_in_range = op.Less(shift, np.uint64(8 * dtype.itemsize))
    exponent = op.Mul(cast(edit, shift, np.int64), cast(edit, is_in_range, np.int64))
    scale = op.Mul if node.attribute("direction") == "LEFT" else op.Div
    scaled = scale(x, take(edit, _powers_of_two(64), exponent))
    edit.replace(node, cast(edit, op.Mul(scaled, cast(edit, is_in_range, np.uint64)), dtype))
