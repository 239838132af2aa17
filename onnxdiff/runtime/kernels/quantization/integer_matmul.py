"""Matrix products and convolutions of quantized tensors: exact, yet through floating-point BLAS."""

from __future__ import annotations

import functools
from typing import Any

from onnxdiff.opsets.types import limits
from onnxdiff.runtime.kernels.common.checks import check_broadcast, check_shape
from onnxdiff.runtime.kernels.common.numeric import is_integer, narrow
from onnxdiff.runtime.kernels.math.matmul import check_multipliable, matmul, matmul_flops, matmul_size
from onnxdiff.runtime.kernels.nn.convolution import conv_flops, conv_size, convolve
from onnxdiff.runtime.registry import Array, Estimate, Namespace, kernel

# float32 holds every integer up to this, and so every partial sum of products that stay below it together.
_EXACT_SUM = 2**24
_WIDEST = 255


def _centred(xp: Namespace, x: Array, zero_point: Array) -> Array:
    if zero_point is None:
        return narrow(x, xp.float32)
    values = x.astype(xp.float32)
    if zero_point.any():
        values -= zero_point.astype(xp.float32)
    return values


def _largest(x: Array, zero_point: Array) -> int:
    """A bound on the magnitude of the values less their zero points, from the type alone."""
    if not is_integer(x):
        return _WIDEST
    if x.itemsize > 1:
        raise ValueError(f"it multiplies 8-bit integers, not {x.dtype}")
    low, high = limits(x.dtype)
    zeros = [0] if zero_point is None else zero_point.ravel().tolist() or [0]
    return int(max(high - min(zeros), max(zeros) - low))


def _exact_product(
    xp: Namespace, a: Array, b: Array, a_zero: Array = None, b_zero: Array = None, out: Array = None
) -> Array:
    """The int32 product of matrices that, less their zero points, hold whole numbers from -255 to 255."""
    total, length = None, max(a.shape[-1], 1)
    passes = -(-length // (_EXACT_SUM // (_largest(a, a_zero) * _largest(b, b_zero))))
    step = -(-length // passes)
    for start in range(0, length, step):
        terms = slice(start, start + step)
        left = _centred(xp, a[..., terms], a_zero)
        right = _centred(xp, b[terms] if b.ndim == 1 else b[..., terms, :], b_zero)
        part = matmul(xp, left, right).astype(xp.int32)
        if total is None:
            total = part
        else:
            total += part
    if out is not None:
        out[...] = total
    return total


def _per_row(name: str, parameter: Array, a: Array) -> Array:
    """A scale or zero point of the left matrix, shaped to broadcast over it and over the product."""
    if parameter is None or parameter.size == 1:
        return _per_tensor(name, parameter)
    parameter = parameter[:, None] if parameter.ndim == 1 else parameter
    check_broadcast(name, parameter, (*a.shape[:-1], 1))
    return parameter


def _per_column(name: str, parameter: Array, b: Array) -> Array:
    if parameter is None or parameter.size == 1:
        return _per_tensor(name, parameter)
    check_broadcast(name, parameter, (*b.shape[:-2], 1, b.shape[-1]) if b.ndim > 1 else ())
    return parameter


def _per_filter(name: str, parameter: Array, w: Array, trailing_axes: int) -> Array:
    if parameter is None or parameter.size == 1:
        return _per_tensor(name, parameter)
    check_shape(name, parameter, w.shape[:1])
    return parameter.reshape(len(w), *[1] * trailing_axes)


def _per_tensor(name: str, parameter: Array) -> Array:
    if parameter is None:
        return None
    if parameter.size != 1:
        raise ValueError(f"{name} has shape {list(parameter.shape)}, but must be a single value")
    return parameter.reshape(())


def _requantize(xp: Namespace, sums: Array, scales: tuple[Array, Array, Array], zero_point: Array) -> Array:
    left, right, output = (scale.astype(xp.float32) for scale in scales)
    y = sums.astype(xp.float32) * (left * right / output)
    y = xp.rint(y) if is_integer(zero_point) else y
    y = xp.clip(y + zero_point.astype(xp.float32), *map(float, limits(zero_point.dtype)))
    return y.astype(zero_point.dtype)


def _of_operands(estimate: Estimate) -> Estimate:
    """For QLinearMatMul and QLinearConv, in which each operand is followed by its scale and zero point."""
    return lambda *inputs, **attributes: estimate(inputs[0], inputs[3], **attributes)


@kernel("MatMulInteger", since=10, size=matmul_size, flops=matmul_flops)
def matmul_integer(xp: Namespace, a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    check_multipliable(a, b)
    a_zero, b_zero = _per_row("a_zero_point", a_zero, a), _per_column("b_zero_point", b_zero, b)
    if is_integer(a) and is_integer(b):
        return _exact_product(xp, a, b, a_zero, b_zero)
    # QLinearMatMul also brings float8 here.
    return matmul(xp, _centred(xp, a, a_zero), _centred(xp, b, b_zero))


@kernel("QLinearMatMul", since=10, size=_of_operands(matmul_size), flops=_of_operands(matmul_flops))
def qlinear_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    check_multipliable(a, b)
    # A vector takes part as a matrix, so that the other side's scales line up with the product.
    dropped = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    a_scale, b_scale = _per_row("a_scale", a_scale, a), _per_column("b_scale", b_scale, b)
    scales = a_scale, b_scale, _per_tensor("y_scale", y_scale)
    sums = matmul_integer(xp, a, b, a_zero, b_zero)
    return _requantize(xp, sums, scales, _per_tensor("y_zero_point", y_zero)).squeeze(dropped)


def _convolve_exactly(
    xp: Namespace, x: Array, w: Array, x_zero: Array, w_zero: Array, bias: Array, attributes: dict[str, Any]
) -> Array:
    image = _centred(xp, x, _per_tensor("x_zero_point", x_zero))
    filters = _centred(xp, w, _per_filter("w_zero_point", w_zero, w, w.ndim - 1))
    return convolve(xp, image, filters, bias, functools.partial(_exact_product, xp), xp.int32, **attributes)


@kernel("ConvInteger", since=10, size=conv_size, flops=conv_flops)
def conv_integer(
    xp: Namespace, x: Array, w: Array, x_zero: Array = None, w_zero: Array = None, **attributes: Any
) -> Array:
    return _convolve_exactly(xp, x, w, x_zero, w_zero, None, attributes)


@kernel("QLinearConv", since=10, size=_of_operands(conv_size), flops=_of_operands(conv_flops))
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array = None,
    **attributes: Any,
) -> Array:
    sums = _convolve_exactly(xp, x, w, x_zero, w_zero, bias, attributes)
    filter_scale = _per_filter("w_scale", w_scale, w, w.ndim - 2)
    scales = _per_tensor("x_scale", x_scale), filter_scale, _per_tensor("y_scale", y_scale)
    return _requantize(xp, sums, scales, _per_tensor("y_zero_point", y_zero))
