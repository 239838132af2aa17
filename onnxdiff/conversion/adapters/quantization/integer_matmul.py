"""Matrix products and convolutions of quantized tensors."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.adapters.quantization.linear import saturated
from onnxdiff.conversion.builders.layers import along, scaled
from onnxdiff.conversion.builders.precision import widened
from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.model import Node

_FLOAT, _INT32 = TensorProto.FLOAT, TensorProto.INT32
_SCALES = (1, 4, 6)


@adapter("QLinearMatMul", below=21, does="scales are cast to float32")
def cast_scales_to_float(node: Node, edit: Edit) -> None:
    edit.set_inputs(node, *(widened(edit, x) if at in _SCALES else x for at, x in enumerate(node.inputs)))


def _centred(edit: Edit, value: str, zero_point: str, elem_type: int) -> str:
    wide = cast(edit, value, elem_type)
    return edit.op.Sub(wide, cast(edit, zero_point, elem_type)) if zero_point else wide


def _per_row(edit: Edit, parameter: str) -> str:
    is_vector = parameter and edit.rank(parameter) == 1 and edit.shape(parameter) != (1,)
    return edit.op.Unsqueeze(parameter, [1]) if is_vector else parameter


def _per_filter(edit: Edit, parameter: str, rank: int) -> str:
    return along(edit, parameter, 0, rank) if parameter and edit.rank(parameter) else parameter


@adapter("MatMulInteger", below=10, does=DECOMPOSED)
def decompose_matmul_integer(node: Node, edit: Edit) -> None:
    # MatMul takes integers from opset 9, and doubles hold every int32.
    work = _INT32 if edit.target_opset >= 9 else TensorProto.DOUBLE
    a = _centred(edit, node.inputs[0], _per_row(edit, node.input(2)), work)
    product = edit.op.MatMul(a, _centred(edit, node.inputs[1], node.input(3), work))
    edit.replace(node, cast(edit, product, _INT32))


@adapter("ConvInteger", below=10, does=DECOMPOSED)
def decompose_conv_integer(node: Node, edit: Edit) -> None:
    """Sums are exact in float32 up to 2**24, so a large filter takes the image a few bits at a time."""
    op, w = edit.op, node.inputs[1]
    rest = _centred(edit, node.inputs[0], node.input(2), _FLOAT)
    filters = _centred(edit, w, _per_filter(edit, node.input(3), edit.rank(w)), _FLOAT)
    if (known := edit.known_value(filters)) is not None:
        weight = int(np.abs(known).sum(axis=tuple(range(1, known.ndim)), dtype=np.float64).max(initial=1))
    else:
        weight = 255 * math.prod(edit.size(w, axis) for axis in range(1, edit.rank(w)))
    bits = (2**24 // max(weight, 1)).bit_length() - 1
    if bits < 1:
        raise Refusal("its filters are too large for Conv to add up exactly")
    parts = []
    for shift in range(0, 8, bits):
        digit = rest
        if shift + bits < 8:
            rest = op.Floor(scaled(edit, rest, 2.0**-bits))
            digit = op.Sub(digit, scaled(edit, rest, 2**bits))
        sums = cast(edit, op.Conv(digit, filters, **node.attribute_protos()), _INT32)
        parts.append(scaled(edit, sums, 2**shift))
    edit.replace(node, reduce(op.Add, parts))


@adapter("QLinearMatMul", "QLinearConv", below=10, does=DECOMPOSED)
def decompose_qlinear(node: Node, edit: Edit) -> None:
    op, (x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero) = edit.op, node.inputs[:8]
    if node.op_type == "QLinearMatMul":
        sums, x_scale = op.MatMulInteger(x, w, x_zero, w_zero), _per_row(edit, x_scale)
    else:
        sums, rank = op.ConvInteger(x, w, x_zero, w_zero, **node.attribute_protos()), edit.rank(w) - 1
        w_scale = _per_filter(edit, w_scale, rank)
        if bias := node.input(8):
            sums = op.Add(sums, _per_filter(edit, bias, rank))
    y = op.Mul(cast(edit, sums, _FLOAT), op.Div(op.Mul(x_scale, w_scale), y_scale))
    shifted = op.Add(op.Round(y), cast(edit, y_zero, _FLOAT))
    edit.replace(node, saturated(edit, shifted, edit.elem_type(y_zero)))
