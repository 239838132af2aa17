"""Experimental operators that left the registry by onnx 1.5. With no schema, their defaults are here.

DynamicSlice is with Slice, and ThresholdedRelu with the activations.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxdiff.runtime.kernels.common.estimates import nbytes, numbers
from onnxdiff.runtime.kernels.common.numeric import in_float32, numpy_type
from onnxdiff.runtime.kernels.math.activations import softplus
from onnxdiff.runtime.registry import Array, Namespace, kernel


@kernel("Affine")
@in_float32
def affine(xp: Namespace, x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


@kernel("Scale")
@in_float32
def scaled(xp: Namespace, x: Array, *, scale: float = 1.0) -> Array:
    return x * scale


@kernel("ScaledTanh")
@in_float32
def scaled_tanh(xp: Namespace, x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * xp.tanh(beta * x)


@kernel("ParametricSoftplus")
@in_float32
def parametric_softplus(xp: Namespace, x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * softplus(xp, beta * x)


@kernel("ImageScaler")
@in_float32
def scale_image(xp: Namespace, x: Array, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Array:
    if x.ndim != 4 or len(bias) not in (0, x.shape[1]):
        raise ValueError("the input must have four axes, and bias one value for each channel")
    return x * scale + xp.asarray(bias or [0], x.dtype).reshape(-1, 1, 1)


@kernel("Crop")
def crop(xp: Namespace, x: Array, *, border: Sequence[int] = (), scale: Sequence[int] = ()) -> Array:
    if x.ndim != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise ValueError("the input must have four axes, border four values, and scale two or none")
    (left, top, right, bottom), (height, width) = border, x.shape[2:]
    last_row, last_column = (top + scale[0], left + scale[1]) if scale else (height - bottom, width - right)
    if not (0 <= top <= last_row <= height and 0 <= left <= last_column <= width):
        raise ValueError(f"the crop does not fit in an image of {height} by {width}")
    return x[:, :, top:last_row, left:last_column]


def _fill_shape(x: Array, *, shape: Any = (), input_as_shape: int = 0, extra_shape: Any = ()) -> list[int]:
    if x is not None:
        shape = [int(size) for size in numbers(x)] if input_as_shape else x.shape
    return [*shape, *extra_shape]


def _fill_size(x: Array = None, *, value: float = 0, dtype: int = 0, **sizes: Any) -> float:
    return nbytes(_fill_shape(x, **sizes))


@kernel("ConstantFill", host_only=True, size=_fill_size)
def constant_fill(
    xp: Namespace, x: Array = None, *, value: float = 0.0, dtype: int = TensorProto.FLOAT, **sizes: Array
) -> Array:
    return np.full(_fill_shape(x, **sizes), value, numpy_type(dtype))


@kernel("GivenTensorFill", host_only=True)
def given_tensor_fill(xp: Namespace, x: Array = None, *, values: Sequence[float] = (), **sizes: Any) -> Array:
    dtype = np.float32 if x is None or x.dtype.kind != "f" else x.dtype
    return np.array(values, dtype).reshape(_fill_shape(x, **sizes))
