"""Operators on the bits of integers, which older opsets build from wrapping arithmetic."""

from __future__ import annotations

import numpy as np
from onnx import helper

from onnxdiff.conversion.builders.tensors import cast, select, take
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("BitShift", to=28, why="what was defined is unchanged")


def _inverted(edit: Edit, x: str) -> str:
    return edit.op.Sub(~np.zeros((), edit.dtype(x)), x)


def _powers_of_two(count: int) -> np.ndarray:
    return np.uint64(1) << np.arange(count, dtype=np.uint64)


@adapter("BitwiseNot", below=18, does="it is subtracted from all ones")
def it_is_subtracted_from_all_ones(node: Node, edit: Edit) -> None:
    edit.replace(node, _inverted(edit, node.inputs[0]))


@adapter("BitwiseAnd", "BitwiseOr", "BitwiseXor", below=18, does="bits are combined along a new axis")
def bits_are_combined_along_a_new_axis(node: Node, edit: Edit) -> None:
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


@adapter("BitShift", below=28, does="signed values and long shifts are spelled out")
def signed_values_and_long_shifts_are_spelled_out(node: Node, edit: Edit) -> None:
    op, (x, shift) = edit.op, node.inputs
    dtype, known = edit.dtype(x), edit.known_value(shift)
    width, unsigned = 8 * dtype.itemsize, np.dtype(f"u{dtype.itemsize}")
    is_in_range = known is not None and ((known >= 0) & (known < width)).all()
    if is_in_range and dtype == unsigned:
        return
    # Shifting the inverse of a negative value brings in zeros, which turn back into its sign bits.
    is_negative = (
        op.Less(x, edit.like(0, x)) if dtype != unsigned and node.attribute("direction") == "RIGHT" else ""
    )

    def flipped(value: str) -> str:
        return select(edit, is_negative, _inverted(edit, value), value) if is_negative else value

    shift = cast(edit, shift, unsigned)
    (result,) = edit.variant(node, cast(edit, flipped(x), unsigned), shift)
    if not is_in_range:
        result = op.Mul(result, cast(edit, op.Less(shift, unsigned.type(width)), unsigned))
    edit.replace(node, flipped(cast(edit, result, dtype)))


@adapter("BitShift", below=11, does="a power of two multiplies or divides")
def a_power_of_two_multiplies_or_divides(node: Node, edit: Edit) -> None:
    op, dtype = edit.op, edit.dtype(node.inputs[0])
    x, shift = (cast(edit, name, np.uint64) for name in node.inputs)
    is_in_range = op.Less(shift, np.uint64(8 * dtype.itemsize))
    exponent = op.Mul(cast(edit, shift, np.int64), cast(edit, is_in_range, np.int64))
    scale = op.Mul if node.attribute("direction") == "LEFT" else op.Div
    scaled = scale(x, take(edit, _powers_of_two(64), exponent))
    edit.replace(node, cast(edit, op.Mul(scaled, cast(edit, is_in_range, np.uint64)), dtype))


@adapter("BitCast", below=26, does="a cast between integers keeps the bits")
def a_cast_between_integers_keeps_the_bits(node: Node, edit: Edit) -> None:
    source, result = edit.dtype(node.inputs[0]), helper.tensor_dtype_to_np_dtype(node.attribute("to"))
    if source != result and not (source.kind in "biu" and result.kind in "biu"):
        raise Refusal("no operator before opset 26 reads the bits of a float")
    edit.replace(node, cast(edit, node.inputs[0], result))
