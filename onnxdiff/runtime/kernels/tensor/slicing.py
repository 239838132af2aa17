"""Operators that cut parts from a tensor or add borders to it."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import along, checked_axes, checked_axis, integers
from onnxdiff.runtime.kernels.common.checks import check_choice, check_rank
from onnxdiff.runtime.kernels.common.estimates import numbers, resized_nbytes
from onnxdiff.runtime.kernels.common.numeric import select, zero_of
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel


@kernel("Slice", "DynamicSlice", host_inputs=(1, 2, 3, 4))
def slice_(xp: Namespace, x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    """The lists are attributes before opset 10."""
    starts, ends = integers(starts), integers(ends)
    axes = checked_axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have the same length")
    window = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Stepping back from before the first element, Python gives nothing and ONNX gives that element.
        window[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*window, ...)]


@kernel("Split", host_inputs=(1,))
def split_(
    xp: Namespace, x: Array, split: Any = None, *, axis: int = 0, num_outputs: int | None = None, call: Call
) -> tuple[Array, ...]:
    """`split` is an attribute before opset 13; in version 1 it may also be a floating-point input."""
    axis = checked_axis(axis, x.ndim)
    length, count = x.shape[axis], len(call.outputs)
    sizes = [] if split is None else [int(size) for size in integers(split)]
    if num_outputs is not None and (sizes or num_outputs != count):
        raise ValueError("num_outputs must count the outputs, and cannot be given together with split")
    if num_outputs:
        chunk = -(-length // count)
        sizes = [chunk] * (count - 1) + [length - chunk * (count - 1)]
    sizes = sizes or [length // count] * count
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"cannot split {length} elements into {count} outputs of sizes {sizes}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(x[along(axis, slice(start, end))] for start, end in bounds)


def _pad_size(x: Array, pads: Any = None, value: Any = None, axes: Any = None, **attributes: Any) -> float:
    pads, axes = numbers(pads) or attributes["paddings"], numbers(axes) or list(range(len(x.shape)))
    sizes = [x.shape[axis] + sum(pads[at :: len(axes)]) for at, axis in enumerate(axes)]
    return resized_nbytes(x, sizes, axes)


@kernel("Pad", until=11, size=_pad_size)
def pad_by_attributes(xp: Namespace, x: Array, *, mode: str, value: float, **named: list[int]) -> Array:
    (pads,) = named.values()  # Version 1 calls them `paddings`.
    return pad(xp, x, pads, np.array(value, x.dtype), mode=mode)


@kernel("Pad", since=11, host_inputs=(1, 2, 3), size=_pad_size)
def pad(xp: Namespace, x: Array, pads: Any, value: Array = None, axes: Any = None, *, mode: str) -> Array:
    pads = integers(pads)
    axes = checked_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if len(pads) != 2 * len(axes):
        raise ValueError(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}")
    borders = [(0, 0)] * x.ndim
    for position, axis in enumerate(axes):
        borders[axis] = pads[position], pads[position + len(axes)]
    shape = [size + before + after for size, (before, after) in zip(x.shape, borders, strict=True)]
    if min(shape, default=0) < 0:
        raise ValueError(f"pads {pads} remove more than the input holds")
    check_choice("mode", mode, ("constant", "edge", "reflect", "wrap"))

    # Negative pads crop first; what is left is what gets repeated or reflected.
    kept = x[(*(slice(max(-before, 0), min(after, 0) or None) for before, after in borders), ...)]
    widths = [(max(before, 0), max(after, 0)) for before, after in borders]
    if list(kept.shape) == shape:
        return kept
    if mode != "constant" and all(shape):
        if not kept.size:
            raise ValueError(f"an empty axis has nothing to pad with in {mode} mode")
        return xp.pad(kept, widths, mode)
    fill = zero_of(x.dtype) if value is None or not value.size else value.item()
    padded = xp.full(shape, fill, x.dtype)
    if kept.size:
        inside = (slice(before, before + size) for (before, _), size in zip(widths, kept.shape, strict=True))
        padded[tuple(inside)] = kept
    return padded


@kernel("CenterCropPad", host_inputs=(1,), size=resized_nbytes)
def center_crop_pad(xp: Namespace, x: Array, shape: Array, *, axes: list[int] | None = None) -> Array:
    chosen = checked_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if shape.size != len(chosen):
        raise ValueError(f"{len(chosen)} axes need as many sizes, not {shape.size}")
    growths = [size - x.shape[axis] for axis, size in zip(chosen, integers(shape), strict=True)]
    before = [growth // 2 if growth > 0 else -(-growth // 2) for growth in growths]
    after = [growth - first for growth, first in zip(growths, before, strict=True)]
    return pad(xp, x, before + after, None, chosen, mode="constant")


@kernel("Trilu", host_inputs=(1,))
def triangle(xp: Namespace, x: Array, k: Array = None, *, upper: int) -> Array:
    check_rank("the input", x, 2, or_more=True)
    rows, columns = x.shape[-2:]
    diagonal = 0 if k is None else min(max(k.item(), -rows), columns)
    row, column = xp.arange(rows)[:, None] + diagonal, xp.arange(columns)
    return select(xp, column >= row if upper else column <= row, x, xp.full((), zero_of(x.dtype), x.dtype))
