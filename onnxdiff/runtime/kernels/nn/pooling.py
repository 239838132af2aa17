"""Pooling. A window is a box, so it is reduced one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common import windows
from onnxdiff.runtime.kernels.common.axes import along, integers
from onnxdiff.runtime.kernels.common.checks import check_below, check_choice, check_rank, check_shape
from onnxdiff.runtime.kernels.common.estimates import PER_NODE, WITHOUT_BLAS, nbytes, numbers
from onnxdiff.runtime.kernels.common.numeric import in_float32, is_integer, narrow, widen
from onnxdiff.runtime.kernels.common.windows import Sweep
from onnxdiff.runtime.kernels.tensor.scatter import assign_rows
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

# From this many taps on, reducing each window beats one pass over all windows per tap.
_LONG_WINDOW = 32


def _pool(xp: Namespace, x: Array, axes: Sequence[Sweep], *, largest: bool = False) -> Array:
    """The sum of each window, or its largest value."""
    y = windows.pad(xp, x, axes, _lowest(x) if largest else 0)
    combine = xp.maximum if largest else xp.add
    for position, axis in enumerate(axes, 2):
        if axis.taps >= _LONG_WINDOW:
            view = windows.window_view(xp, xp.moveaxis(y, position, -1), [axis])
            y = xp.moveaxis(view.max(axis=-2) if largest else view.sum(axis=-2), -1, position)
            continue
        taps = [y[along(position, axis.tap(tap))] for tap in range(axis.taps)]
        y = combine(taps[0], taps[1]) if axis.taps > 1 else taps[0]
        for tap in taps[2:]:
            combine(y, tap, out=y)
    return y


def _lowest(x: Array) -> float:
    return np.iinfo(x.dtype).min if is_integer(x) else -math.inf


def _pool_size(x: Array, *, kernel_shape: Sequence[int], **attributes: Any) -> float:
    return nbytes(windows.padded_shape(x.shape[:2], windows.estimated_sweeps(x, kernel_shape, attributes)))


def _pool_flops(x: Array, *, kernel_shape: Sequence[int], call: Any = None, **attributes: Any) -> float:
    axes = windows.estimated_sweeps(x, kernel_shape, attributes)
    per_tap = math.prod(x.shape[:2]) * math.prod(axis.count for axis in axes) * WITHOUT_BLAS
    finds_indices = call and any(call.outputs[1:])
    return (per_tap + PER_NODE) * math.prod(kernel_shape) if finds_indices else per_tap * sum(kernel_shape)


@kernel("MaxPool", size=_pool_size, flops=_pool_flops)
def max_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sequence[int],
    storage_order: int = 0,
    call: Call,
    **geometry: Any,
) -> Array | tuple[Array, Array]:
    check_choice("storage_order", storage_order, (0, 1))
    axes = windows.sweeps(x.shape[2:], kernel_shape, may_overhang=True, **geometry)
    values = widen(x)
    y = _pool(xp, values, axes, largest=True)
    if len(call.outputs) == 1:
        return narrow(y, x.dtype)
    return narrow(y, x.dtype), _peak_indices(xp, values, y, axes, storage_order) if call.outputs[1] else None


def _peak_indices(xp: Namespace, x: Array, peaks: Array, axes: Sequence[Sweep], column_major: int) -> Array:
    """Where each window first holds its peak, as an index into the flattened input."""
    sizes = x.shape[2:]
    area = math.prod(sizes)
    places = xp.arange(area, dtype=xp.int64)
    places = places.reshape(sizes[::-1]).T if column_major else places.reshape(sizes)
    places = windows.pad(xp, places, axes, -1)
    padded = windows.pad(xp, x, axes)
    indices = xp.full(peaks.shape, -1, xp.int64)
    for taps in reversed(list(np.ndindex(*(axis.taps for axis in axes)))):
        spots = (..., *(axis.tap(tap) for axis, tap in zip(axes, taps, strict=True)))
        values, place = padded[spots], places[spots]
        xp.copyto(indices, place, where=((values == peaks) | (values != values)) & (place >= 0))
    planes = xp.arange(math.prod(x.shape[:2]), dtype=xp.int64) * area
    return indices + planes.reshape(*x.shape[:2], *[1] * len(axes))


@kernel("AveragePool", size=_pool_size, flops=_pool_flops)
@in_float32
def average_pool(
    xp: Namespace, x: Array, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **geometry: Any
) -> Array:
    axes = windows.sweeps(x.shape[2:], kernel_shape, may_overhang=True, **geometry)
    divisor = xp.ones((), x.dtype)
    for axis in axes:
        # What ceil_mode adds beyond the stated padding never counts.
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        starts = np.arange(axis.count) * axis.stride - axis.before
        first, last = (np.clip(-((starts - edge) // axis.dilation), 0, axis.taps) for edge in (low, high))
        divisor = divisor[..., None] * xp.asarray(np.maximum(last - first, 1).astype(x.dtype))
    return _pool(xp, x, axes) / divisor


@kernel("LpPool", size=_pool_size, flops=_pool_flops)
@in_float32
def lp_pool(xp: Namespace, x: Array, *, p: float, kernel_shape: Sequence[int] = (), **geometry: Any) -> Array:
    axes = windows.sweeps(x.shape[2:], kernel_shape, may_overhang=True, **geometry)
    return _pool(xp, _powers(x, p), axes) ** (1 / p)


def _powers(x: Array, p: float) -> Array:
    if p <= 0:
        raise ValueError(f"p is {p}, but must be positive")
    return abs(x) ** p


def _spatial_axes(x: Array) -> tuple[int, ...]:
    check_rank("X", x, 2, or_more=True)
    return tuple(range(2, x.ndim))


@kernel("GlobalAveragePool")
@in_float32
def global_average_pool(xp: Namespace, x: Array) -> Array:
    return x.sum(axis=_spatial_axes(x), keepdims=True) / math.prod(x.shape[2:])


@kernel("GlobalMaxPool")
@in_float32
def global_max_pool(xp: Namespace, x: Array) -> Array:
    return x.max(axis=_spatial_axes(x), keepdims=True)


@kernel("GlobalLpPool")
@in_float32
def global_lp_pool(xp: Namespace, x: Array, *, p: float) -> Array:
    return _powers(x, p).sum(axis=_spatial_axes(x), keepdims=True) ** (1 / p)


def _unpool_size(x: Array, indices: Array, shape: Array = None, **geometry: Any) -> float:
    if shape is not None:
        return nbytes(numbers(shape), x)
    return nbytes(windows.padded_shape(x.shape[:2], windows.transposed_sweeps(x.shape[2:], **geometry)))


@kernel("MaxUnpool", since=9, host_inputs=(2,), size=_unpool_size)
def max_unpool(xp: Namespace, x: Array, indices: Array, output_shape: Array = None, **geometry: Any) -> Array:
    check_shape("I", indices, x.shape)
    axes = windows.transposed_sweeps(x.shape[2:], **geometry)
    shape = [*x.shape[:2], *(axis.size for axis in axes)] if output_shape is None else integers(output_shape)
    y = xp.zeros(math.prod(shape), x.dtype)
    check_below("I", indices, y.size)
    assign_rows(xp, y, indices.reshape(-1), x.reshape(-1))
    return y.reshape(shape)
