"""Normalizations: over a batch, an instance, groups of channels, trailing axes or neighbouring channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto

from onnxdiff.opsets.types import FLOAT_TYPES
from onnxdiff.runtime.kernels.common.axes import checked_axes, checked_axis
from onnxdiff.runtime.kernels.common.checks import (
    check_broadcast,
    check_choice,
    check_rank,
    check_shape,
    equal_share,
)
from onnxdiff.runtime.kernels.common.estimates import WITHOUT_BLAS, elements
from onnxdiff.runtime.kernels.common.numeric import in_float32, narrow, numpy_type, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return x.sum(axis=axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """A new array of deviations from the mean, the mean and the variance."""
    mean = _mean(x, axes)
    deviations = x - mean
    return deviations, mean, _mean(deviations * deviations, axes)


def _stashed(x: Array, stash_type: int, *, may_narrow: bool = False) -> Array:
    """The input as the statistics see it. Half types are summed in float32, and 0 names no type."""
    check_choice("stash_type", stash_type, (0, *FLOAT_TYPES))
    is_cast = stash_type == TensorProto.DOUBLE or (may_narrow and stash_type)
    return widen(narrow(x, numpy_type(stash_type)) if is_cast else x)


def _per_channel(name: str, parameter: Array, x: Array) -> Array:
    check_shape(name, parameter, x.shape[1:2])
    return parameter.reshape(len(parameter), *[1] * (x.ndim - 2))


@kernel("BatchNormalization")
def batch_normalization(
    xp: Namespace,
    x: Array,
    *parameters: Array,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    is_test: int = 0,
    training_mode: int | None = None,
    call: Call,
) -> tuple[Array, ...]:
    check_rank("X", x, 1, or_more=True)
    data = widen(x[:, None] if x.ndim == 1 else x)
    stored_mean, stored_variance = parameters[2:]
    per_element = not spatial and stored_mean.ndim > 1
    shaped = []
    for name, parameter in zip(("scale", "B", "mean", "var"), parameters, strict=True):
        if per_element:
            check_shape(name, parameter, data.shape[1:])
        values = narrow(parameter, data.dtype)
        shaped.append(values if per_element else _per_channel(name, values, data))
    scale, bias, mean, variance = shaped

    training = any(call.outputs[1:]) and not is_test if training_mode is None else training_mode
    if training:
        y, new_mean, new_variance = _moments(data, (0,) if per_element else (0, *range(2, data.ndim)))
        running = [
            old * momentum + new * (1 - momentum) for old, new in ((mean, new_mean), (variance, new_variance))
        ]
        mean, variance = new_mean, new_variance
    elif training_mode == 0 and any(call.outputs[1:]):
        raise ValueError("the running mean and variance are outputs only when training_mode is 1")
    else:
        y, running = data - mean, [mean, variance]
    inverse_deviation = 1 / xp.sqrt(variance + epsilon)
    y *= scale * inverse_deviation
    y += bias
    # The spec leaves "saved_var" open; onnxruntime, like cuDNN, saves the inverse standard deviation.
    statistics = (*running, mean, inverse_deviation)[: len(call.outputs) - 1]
    extras = (narrow(value, stored_variance.dtype).reshape(stored_mean.shape) for value in statistics)
    return narrow(y, x.dtype).reshape(x.shape), *extras


def _standardize_groups(xp: Namespace, x: Array, groups: int, size: int, epsilon: float) -> Array:
    y, _, variance = _moments(x.reshape(len(x), groups, size * math.prod(x.shape[2:])), (2,))
    y *= 1 / xp.sqrt(variance + epsilon)
    return y.reshape(x.shape)


@kernel("InstanceNormalization")
@in_float32
def instance_normalization(xp: Namespace, x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    check_rank("the input", x, 2, or_more=True)
    y = _standardize_groups(xp, x, x.shape[1], 1, epsilon)
    y *= _per_channel("scale", scale, x)
    y += _per_channel("B", bias, x)
    return y


@kernel("GroupNormalization", since=18)
@in_float32
def group_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = TensorProto.FLOAT,
    call: Call,
) -> Array:
    check_rank("X", x, 2, or_more=True)
    size = equal_share("num_groups", x.shape[1], num_groups)
    if call.version < 21:
        check_shape("scale", scale, (num_groups,))
        check_shape("bias", bias, (num_groups,))
        data, scale, bias = x, scale.repeat(size), bias.repeat(size)
    else:
        data = _stashed(x, stash_type, may_narrow=True)
    y = narrow(_standardize_groups(xp, data, num_groups, size, epsilon), x.dtype)
    y *= _per_channel("scale", scale, x)
    y += _per_channel("bias", bias, x)
    return y


def _trailing_axes(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(checked_axis(axis, x.ndim), x.ndim))


@kernel("LayerNormalization", since=17)
def layer_normalization(
    xp: Namespace, x: Array, scale: Array, bias: Array = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Array, Array, Array]:
    check_broadcast("Scale", scale, x.shape)
    check_broadcast("B", bias, x.shape)
    y, mean, variance = _moments(_stashed(x, stash_type), _trailing_axes(x, axis))
    inverse_deviation = 1 / xp.sqrt(variance + epsilon)
    y *= inverse_deviation
    scale = widen(scale)
    y = narrow(y, scale.dtype)
    y *= scale
    if bias is not None:
        y += widen(bias)
    stash = numpy_type(stash_type or TensorProto.FLOAT)
    return narrow(y, x.dtype), narrow(mean, stash), narrow(inverse_deviation, stash)


@kernel("RMSNormalization", since=23)
def rms_normalization(
    xp: Namespace, x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    check_broadcast("scale", scale, x.shape)
    data = _stashed(x, stash_type)
    y = data / xp.sqrt(_mean(data * data, _trailing_axes(x, axis)) + epsilon)
    return narrow(y * widen(scale), scale.dtype)


@kernel("LpNormalization")
@in_float32
def lp_normalization(xp: Namespace, x: Array, *, axis: int, p: int) -> Array:
    check_choice("p", p, (1, 2))
    total = (abs(x) if p == 1 else x * x).sum(axis=checked_axis(axis, x.ndim), keepdims=True)
    return x / xp.where(total == 0, math.inf, total if p == 1 else xp.sqrt(total))


@kernel("LRN", flops=lambda x, size, **_: elements(x) * min(size, x.shape[1]) * WITHOUT_BLAS)
@in_float32
def local_response_normalization(
    xp: Namespace, x: Array, *, size: int, alpha: float, beta: float, bias: float
) -> Array:
    check_rank("X", x, 2, or_more=True)
    if size < 1:
        raise ValueError(f"size is {size}, but must be positive")
    squares = x * x
    total = squares.copy()
    for shift in range(1, min(size // 2 + 1, x.shape[1])):
        total[:, :-shift] += squares[:, shift:]
        if shift <= (size - 1) // 2:
            total[:, shift:] += squares[:, :-shift]
    return x / (bias + alpha / size * total) ** beta


@kernel("MeanVarianceNormalization", since=9)
@in_float32
def mean_variance_normalization(
    xp: Namespace, x: Array, *, axes: Sequence[int], epsilon: float = 1e-9
) -> Array:
    y, _, variance = _moments(x, tuple(checked_axes(axes, x.ndim) if axes else range(x.ndim)))
    return y / (xp.sqrt(variance) + epsilon)


@kernel("MeanVarianceNormalization", until=9)
@in_float32
def experimental_mean_variance_normalization(
    xp: Namespace, x: Array, *, across_channels: int = 0, normalize_variance: int = 1
) -> Array:
    check_rank("the input", x, 4)
    # The text does not say whether the batch is reduced; onnxruntime reduces it.
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    return mean_variance_normalization(xp, x, axes=axes) if normalize_variance else x - _mean(x, axes)
