"""Pack and Unpack, as changes of base along one axis.

The schema's bodies branch with If and sum in uint32, which few runtimes take.
"""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.tensors import cast, dim, dims, reshape, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.model import Node


def _powers(base: int, count: int) -> list[int]:
    return [base**place for place in range(count)]


def _numbers(edit: Edit, digits: str, base: int, count: int) -> str:
    """Each `count` digits of the last axis as one number, the lowest digit first."""
    if count == 1:
        return digits
    op, length = edit.op, dim(edit, digits, -1)
    groups = op.Div(op.Add(length, count - 1), count)
    whole = op.Pad(digits, vector(edit, 0, op.Sub(op.Mul(groups, count), length)), None, [-1])
    return op.MatMul(reshape(edit, whole, dims(edit, digits, 0, -1), groups, count), _powers(base, count))


def _digits(edit: Edit, numbers: str, base: int, count: int) -> str:
    if count == 1:
        return numbers
    op = edit.op
    digits = op.Mod(op.Div(op.Unsqueeze(numbers, [-1]), _powers(base, count)), base)
    return reshape(edit, digits, dims(edit, numbers, 0, -1), op.Mul(dim(edit, numbers, -1), count))


@adapter("Pack", "Unpack", below=29, does=DECOMPOSED)
def decompose_packing(node: Node, edit: Edit) -> None:
    op, x, bits = edit.op, node.inputs[0], node.attribute("bits")
    radix, group = (2**bits, 1) if bits else (node.attribute("radix"), node.attribute("group_size"))
    width = (radix**group - 1).bit_length()
    order, axis = list(range(edit.rank(x))), node.attribute("axis")
    order[axis], order[-1] = order[-1], order[axis]
    values = op.Transpose(cast(edit, x, np.int64), perm=order)
    if node.op_type == "Pack":
        stream = _digits(edit, _numbers(edit, values, radix, group), 2, width)
        values = _numbers(edit, stream, 2, 8 * edit.dtype(node.outputs[0]).itemsize)
    else:
        stream = _digits(edit, values, 2, 8 * edit.dtype(x).itemsize)
        codes = _digits(edit, _numbers(edit, stream, 2, width), radix, group)
        values = op.Slice(codes, [0], vector(edit, node.inputs[1]), [-1])
    edit.replace(node, cast(edit, op.Transpose(values, perm=order), edit.elem_type(node.outputs[0])))
