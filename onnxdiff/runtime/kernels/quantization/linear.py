"""Linear quantization: per tensor, per axis and in blocks."""

from __future__ import annotations

import numpy as np

from onnxdiff.opsets.types import is_integer_type, limits
from onnxdiff.runtime.kernels.common.axes import along, checked_axis
from onnxdiff.runtime.kernels.common.checks import check_shape
from onnxdiff.runtime.kernels.common.numeric import HALF_TYPES, is_integer, narrow, numpy_type, widen
from onnxdiff.runtime.kernels.tensor.cast import convert
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel


@kernel("QuantizeLinear")
def quantize(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    call: Call | None = None,
) -> Array:
    dtype = np.dtype(np.uint8) if zero_point is None else zero_point.dtype
    if output_dtype:
        if zero_point is not None and dtype != numpy_type(output_dtype):
            raise ValueError("output_dtype differs from the type of the zero point")
        dtype = numpy_type(output_dtype)
    division_type = numpy_type(precision) if precision else scale.dtype
    # Before version 23 the spec leaves the precision open, and onnxruntime divides half types in float32.
    if division_type not in HALF_TYPES or (call and call.version < 23):
        division_type = np.dtype(np.float64 if division_type in (np.int32, np.float64) else np.float32)
    divisor = _spread(xp, narrow(scale, division_type), x, axis, block_size)
    scaled = xp.asarray(widen(narrow(x, division_type) / divisor))
    offset = 0 if zero_point is None else _spread(xp, zero_point.astype(np.float32), x, axis, block_size)
    if not is_integer_type(dtype):
        # Adding zero would turn -0 into 0, which the floating-point types tell apart.
        return convert(xp, xp.asarray(scaled - (0 - offset)), dtype, saturate=saturate)
    lowest, highest = limits(dtype)
    xp.rint(scaled, out=scaled)
    scaled += offset
    xp.clip(scaled, float(lowest), float(highest), out=scaled)
    # NaN goes to the lowest value, as in onnxruntime.
    xp.copyto(scaled, float(lowest), where=xp.isnan(scaled))
    return convert(xp, scaled, dtype)


@kernel("DequantizeLinear")
def dequantize(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    if not output_dtype and scale.itemsize == 1:
        raise ValueError("a float8e8m0 scale needs output_dtype")
    exact = np.int64 if is_integer(x) and x.itemsize == 4 and zero_point is not None else np.float32
    values = x.astype(exact)
    if zero_point is not None:
        values -= _spread(xp, zero_point.astype(exact), x, axis, block_size)
    values = narrow(values, np.float32)
    values *= _spread(xp, narrow(scale, np.float32), x, axis, block_size)
    return narrow(values, numpy_type(output_dtype) if output_dtype else scale.dtype)


def _spread(xp: Namespace, parameter: Array, x: Array, axis: int | None, block_size: int) -> Array:
    """A scale or zero point in a shape that broadcasts to the data."""
    if parameter.size == 1 and (parameter.ndim <= 1 or not block_size):
        return parameter.reshape(())
    if axis is None:
        raise ValueError("the scale and zero point must be scalars before opset 13")
    axis = checked_axis(axis, x.ndim)
    length = x.shape[axis]
    shape = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :]) if block_size else (length,)
    check_shape("the scale or zero point", parameter, shape)
    if block_size:
        return xp.repeat(parameter, min(block_size, length), axis)[along(axis, slice(length))]
    return parameter.reshape(length, *[1] * (x.ndim - axis - 1))


@kernel("DynamicQuantizeLinear")
def quantize_dynamically(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    """As in onnxruntime, NaN is skipped, and -inf gives the highest zero point."""
    extremes = (x.min(), x.max()) if x.size else (xp.zeros((), x.dtype),) * 2
    if xp.isnan(extremes[0]):
        numbers = xp.where(xp.isnan(x), 0, x)
        extremes = numbers.min(), numbers.max()
    low, high = xp.minimum(extremes[0], 0), xp.maximum(extremes[1], 0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero_point = xp.rint(xp.fmin(-low / scale, 255)).astype(np.uint8)
    return quantize(xp, x, scale, zero_point), scale, zero_point
