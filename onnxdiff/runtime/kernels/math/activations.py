"""Elementwise activation functions."""

from __future__ import annotations

import math

from onnxdiff.runtime.kernels.common.checks import check_broadcast, check_one_shape
from onnxdiff.runtime.kernels.common.numeric import blockwise, gelu, in_float32, is_integer, sigmoid
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel


@kernel("Relu")
@in_float32
def relu(xp: Namespace, x: Array) -> Array:
    # NumPy has a vectorized loop for two scalar bounds, and none for `maximum` with a scalar.
    return xp.maximum(x, 0) if is_integer(x) else x.clip(0, math.inf)


@kernel("LeakyRelu")
@in_float32
def leaky_relu(xp: Namespace, x: Array, *, alpha: float) -> Array:
    if 0 < alpha <= 1:
        # Several times faster than `where`, which branches on each element.
        return blockwise(xp, lambda block: xp.maximum(block, block * alpha), x)
    return xp.where(x < 0, x * alpha, x)


@kernel("PRelu")
@in_float32
def parametric_relu(xp: Namespace, x: Array, slope: Array, *, call: Call) -> Array:
    if call.version < 7 and slope.shape == x.shape[1:2]:
        slope = slope.reshape(slope.shape + (1,) * (x.ndim - 2))
    if slope.size == 1:
        slope = slope.reshape(())
    check_broadcast("slope", slope, x.shape)
    if x.size > slope.size and bool(((slope > 0) & (slope <= 1)).all()):
        return xp.maximum(x, x * slope)
    return xp.where(x < 0, x * slope, x)


@kernel("ThresholdedRelu")
@in_float32
def thresholded_relu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    """Below opset 10 this is an experimental operator, with no schema to give the default."""
    return xp.where(x > alpha, x, 0)


@kernel("Elu", "Selu")
@in_float32
def exponential_linear(xp: Namespace, x: Array, *, alpha: float, gamma: float = 1.0) -> Array:
    return blockwise(
        xp, lambda block: gamma * (xp.maximum(block, 0) + alpha * xp.expm1(xp.minimum(block, 0))), x
    )


@kernel("Celu")
@in_float32
def continuous_exponential_linear(xp: Namespace, x: Array, *, alpha: float) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(x / alpha))


@kernel("Sigmoid")
@in_float32
def logistic(xp: Namespace, x: Array) -> Array:
    return blockwise(xp, lambda block: sigmoid(xp, block), x)


@kernel("HardSigmoid")
@in_float32
def hard_sigmoid(xp: Namespace, x: Array, *, alpha: float, beta: float) -> Array:
    return blockwise(xp, lambda block: xp.clip(alpha * block + beta, 0, 1), x)


@kernel("HardSwish")
@in_float32
def hard_swish(xp: Namespace, x: Array) -> Array:
    return x * hard_sigmoid(xp, x, alpha=1 / 6, beta=0.5)


@kernel("Swish")
@in_float32
def swish(xp: Namespace, x: Array, *, alpha: float) -> Array:
    return blockwise(xp, lambda block: block * sigmoid(xp, alpha * block), x)


@kernel("Softplus")
@in_float32
def softplus(xp: Namespace, x: Array) -> Array:
    return blockwise(xp, lambda block: xp.maximum(block, 0) + xp.log1p(xp.exp(-xp.abs(block))), x)


@kernel("Softsign")
@in_float32
def softsign(xp: Namespace, x: Array) -> Array:
    return x / (1 + xp.abs(x))


@kernel("Mish")
@in_float32
def mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(softplus(xp, x))


@kernel("Gelu")
@in_float32
def gaussian_error_linear(xp: Namespace, x: Array, *, approximate: str) -> Array:
    return gelu(xp, x, approximate)


@kernel("Shrink")
@in_float32
def shrink(xp: Namespace, x: Array, *, bias: float, lambd: float) -> Array:
    # A whole bias stays an integer, so that int64 data does not pass through floating point.
    shift = xp.asarray(int(bias)).astype(x.dtype) if is_integer(x) and bias.is_integer() else bias
    return xp.where(x < -lambd, x + shift, xp.where(x > lambd, x - shift, 0))


@kernel("SwiGLU")
@in_float32
def swish_gated(xp: Namespace, gate: Array, value: Array, *, alpha: float) -> Array:
    check_one_shape((gate, value))
    return swish(xp, gate, alpha=alpha) * value


@kernel("GeGLU")
@in_float32
def gelu_gated(xp: Namespace, gate: Array, value: Array, *, approximate: str) -> Array:
    check_one_shape((gate, value))
    return gelu(xp, gate, approximate) * value
