"""The QLinear family: each is a standard operator between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnxdiff.opsets.contrib.body import Body, Value, require
from onnxdiff.opsets.contrib.registry import definition, like_first_input


def requantized(op: Body, y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    return op.QuantizeLinear(y, scale, zero_point or like.number(0))


@definition("QuantizeLinear")
def quantize(op: Body, x: Value, y_scale: Value, y_zero_point: Value | None, *, axis: int = 1) -> Value:
    return op.QuantizeLinear(x, y_scale, y_zero_point, axis=axis)


@definition("DequantizeLinear")
def dequantize(op: Body, x: Value, x_scale: Value, x_zero_point: Value | None, *, axis: int = 1) -> Value:
    return op.DequantizeLinear(x, x_scale, x_zero_point, axis=axis)


def _binary(
    op_type: str,
    op: Body,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    c_scale: Value,
    c_zero_point: Value | None,
) -> Value:
    operands = op.DequantizeLinear(a, a_scale, a_zero_point), op.DequantizeLinear(b, b_scale, b_zero_point)
    return requantized(op, op.add(op_type, *operands), c_scale, c_zero_point, a)


definition("QLinearAdd")(partial(_binary, "Add"))
definition("QLinearMul")(partial(_binary, "Mul"))


@definition("QLinearSigmoid", shapes=like_first_input)
def sigmoid(
    op: Body, x: Value, x_scale: Value, x_zero_point: Value | None, y_scale: Value, y_zero_point: Value | None
) -> Value:
    y = op.Sigmoid(op.DequantizeLinear(x, x_scale, x_zero_point))
    return requantized(op, y, y_scale, y_zero_point, x)


@definition("QLinearLeakyRelu", shapes=like_first_input)
def leaky_relu(
    op: Body,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = op.LeakyRelu(op.DequantizeLinear(x, x_scale, x_zero_point), alpha=alpha)
    return requantized(op, y, y_scale, y_zero_point, x)


@definition("QLinearSoftmax", shapes=like_first_input)
def softmax(
    op: Body,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` is that of the Softmax that was quantized."""
    real = op.DequantizeLinear(x, x_scale, x_zero_point)
    if opset >= 13 or axis == -1:
        y = op.Softmax(real, axis=axis)
    else:
        y = op.Reshape(op.Softmax(op.Flatten(real, axis=axis)), op.Shape(x))
    return op.QuantizeLinear(y, y_scale, y_zero_point)


@definition("QLinearReduceMean")
def reduce_mean(
    op: Body,
    data: Value,
    data_scale: Value,
    data_zero_point: Value | None,
    reduced_scale: Value,
    reduced_zero_point: Value | None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Value:
    y = op.ReduceMean(op.DequantizeLinear(data, data_scale, data_zero_point), axes, keepdims=keepdims)
    return requantized(op, y, reduced_scale, reduced_zero_point, data)


@definition("QLinearConcat")
def concat(op: Body, y_scale: Value, y_zero_point: Value, *inputs: Any, axis: int) -> Value:
    require(inputs and len(inputs) % 3 == 0 and all(inputs), "each tensor needs a scale and a zero point")
    parts = (op.DequantizeLinear(*inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    return op.QuantizeLinear(op.Concat(*parts, axis=axis), y_scale, y_zero_point)


@definition("QLinearWhere")
def where(
    op: Body,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    choices = op.DequantizeLinear(x, x_scale, x_zero_point), op.DequantizeLinear(y, y_scale, y_zero_point)
    return op.QuantizeLinear(op.Where(condition, *choices), z_scale, z_zero_point)
