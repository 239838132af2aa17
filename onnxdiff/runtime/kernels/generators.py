"""Operators that make a tensor from attributes or a few scalars."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import checked_axis, integers
from onnxdiff.runtime.kernels.common.checks import check_rank
from onnxdiff.runtime.kernels.common.estimates import nbytes, numbers
from onnxdiff.runtime.kernels.common.numeric import (
    HALF_TYPES,
    is_integer,
    is_portable,
    narrow,
    numpy_type,
    select,
)
from onnxdiff.runtime.registry import Array, Namespace, kernel


@kernel("Constant")
def constant(xp: Namespace, **attributes: Any) -> Array:
    """The executor reads a well-formed node's tensor itself, and leaves a large one in the file."""
    raise ValueError("exactly one value attribute is needed, of the type that its name says")


@kernel("ConstantOfShape", host_inputs=(0,), size=lambda shape, value=None: nbytes(numbers(shape), value))
def constant_of_shape(xp: Namespace, shape: Array, *, value: Array = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value
    return (xp if is_portable(fill.dtype) else np).full(integers(shape), fill.item(), fill.dtype)


@kernel("EyeLike")
def eye_like(xp: Namespace, x: Array, *, k: int, dtype: int | None = None) -> Array:
    check_rank("the input", x, 2)
    return xp.eye(*x.shape, k=k, dtype=x.dtype if dtype is None else numpy_type(dtype))


def _range_size(start: Array, limit: Array, delta: Array, **_: Any) -> float:
    return nbytes([(limit.item() - start.item()) / delta.item()], start)


@kernel("Range", host_inputs=(0, 1, 2), size=_range_size)
def range_(xp: Namespace, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ValueError("delta is zero")
    if is_integer(start):
        return xp.arange(len(range(first, last, step)), dtype=start.dtype) * step + first
    steps = (last - first) / step
    if not steps < math.inf:
        raise ValueError(f"the range from {first} to {last} by {step} has no end")
    precision = numpy_type(stash_type) if start.dtype in HALF_TYPES else np.float64
    positions = xp.arange(math.ceil(max(steps, 0))).astype(precision)
    return narrow(positions * step + first, start.dtype)


@kernel(
    "OneHot", host_inputs=(1,), size=lambda x, depth, values, axis: nbytes([*x.shape, depth.item()], values)
)
def one_hot(xp: Namespace, indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    """Negative indices count from the end in version 9 too, as they do in every runtime."""
    classes, axis = int(depth.item()), checked_axis(axis, indices.ndim + 1)
    if classes < 1 or values.shape != (2,):
        raise ValueError("depth must be positive, and values must hold an off value and an on value")
    positions = xp.expand_dims(indices.astype(np.int64), axis)
    labels = xp.arange(classes).reshape(classes, *[1] * (indices.ndim - axis))
    is_hot = xp.where(positions < 0, positions + classes, positions) == labels
    return select(xp, is_hot, values[1:], values[:1])
