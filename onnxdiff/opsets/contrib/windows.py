"""Convolution and pooling: with an activation, quantized, or with the channels last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnxdiff.opsets.contrib.activations import activate
from onnxdiff.opsets.contrib.body import Body, Uncovered, Value
from onnxdiff.opsets.contrib.quantization import requantized
from onnxdiff.opsets.contrib.registry import definition


def _window(auto_pad: str, **lists: Sequence[int]) -> dict[str, Any]:
    """Tools write `pads` beside `auto_pad`, which the standard operators do not take."""
    given = {name: values for name, values in lists.items() if values}
    return given if auto_pad == "NOTSET" else {**given, "pads": None, "auto_pad": auto_pad}


def _channels_first(x: Value, kernel_shape: Sequence[int], apply: Callable[[Value], Value]) -> Value:
    """Apply an operator to `x`, which has its channels last, as the result does."""
    last = len(kernel_shape) + 1 if kernel_shape else x.rank - 1
    return apply(x.transpose(0, last, *range(1, last))).transpose(0, *range(2, last + 1), 1)


@definition("FusedConv")
def fused_conv(
    op: Body,
    x: Value,
    w: Value,
    b: Value | None,
    z: Value | None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = _window(auto_pad, dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)
    return activate(op, op.Conv(x, w, b, group=group, **window) + z, activation, activation_params)


@definition("NhwcConv")
def channels_last_conv(
    op: Body,
    x: Value,
    w: Value,
    b: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Its weight has the channels last too."""
    window = _window(auto_pad, dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)
    x, w = x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2)
    return op.Conv(x, w, b, group=group, **window).transpose(0, 2, 3, 1)


@definition("QLinearConv")
def quantized_conv(
    op: Body,
    x: Value,
    *inputs: Value | None,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = _window(auto_pad, dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)

    def convolve(image: Value) -> Value:
        return op.QLinearConv(image, *inputs, group=group, **window)

    return _channels_first(x, kernel_shape, convolve) if channels_last else convolve(x)


@definition("NhwcMaxPool")
def channels_last_max_pool(
    op: Body,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = _window(auto_pad, dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)
    return _channels_first(x, kernel_shape, lambda image: op.MaxPool(image, ceil_mode=ceil_mode, **window))


@definition("QLinearAveragePool")
def quantized_average_pool(
    op: Body,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    if ceil_mode and count_include_pad:  # It divides by the whole window, even past the padding.
        raise Uncovered("ceil_mode is not covered together with count_include_pad")
    window = _window(auto_pad, kernel_shape=kernel_shape, pads=pads, strides=strides)

    def pool(image: Value) -> Value:
        real = op.DequantizeLinear(image, x_scale, x_zero_point)
        y = op.AveragePool(real, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
        return requantized(op, y, y_scale, y_zero_point, x)

    return _channels_first(x, kernel_shape, pool) if channels_last else pool(x)


def _global_pool_shapes(op: Body, x: Value, *parameters: Value, channels_last: int) -> Value:
    if not channels_last:
        return op.GlobalAveragePool(x)
    swapped = op.Reshape(x, op.vector(x.size(0), x.size(-1), op.Shape(x, start=1, end=-1)))
    ones = op.Shape(op.GlobalAveragePool(swapped), start=2)
    return op.Reshape(x, op.vector(x.size(0), ones, x.size(-1)))


@definition("QLinearGlobalAveragePool", shapes=_global_pool_shapes)
def quantized_global_average_pool(
    op: Body,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    real = op.DequantizeLinear(x, x_scale, x_zero_point)
    y = op.ReduceMean(real, list(range(1, x.rank - 1))) if channels_last else op.GlobalAveragePool(real)
    return op.QuantizeLinear(y, y_scale, y_zero_point)
