"""Operators that read a shape or rearrange a tensor's elements.

Where a list is an attribute in older versions and an input in newer ones, one parameter takes both.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import axis_set, checked_axes, checked_axis, integers
from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.kernels.common.estimates import nbytes, numbers
from onnxdiff.runtime.registry import Array, Namespace, kernel


@kernel("Identity")
def identity(xp: Namespace, value: Any) -> Any:
    return value


@kernel("Shape")
def shape_of(xp: Namespace, x: Array, *, start: int = 0, end: int | None = None) -> Array:
    """The result is a host array on every device, and so is the shape arithmetic that follows it."""
    return np.array(x.shape[start:end], np.int64)


@kernel("Size")
def size_of(xp: Namespace, x: Array) -> Array:
    return np.array(x.size, np.int64)


@kernel("Reshape", host_inputs=(1,))
def reshape(xp: Namespace, x: Array, shape: Any = (), *, allowzero: int = 0) -> Array:
    sizes = integers(shape)
    if min(sizes, default=0) < -1:
        raise ValueError(f"shape {sizes} has a size below -1")
    if not allowzero and 0 in sizes:
        if 0 in sizes[x.ndim :]:
            raise ValueError(f"shape {sizes} copies a dimension that the input does not have")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    elif 0 in sizes and -1 in sizes and not x.size:
        # The spec leaves -1 no value here. PyTorch exports this for an empty cache, and onnxruntime runs it.
        size, rest = divmod(math.prod(filter(None, x.shape)), -math.prod(filter(None, sizes)))
        sizes[sizes.index(-1)] = -1 if rest else size
    return x.reshape(sizes)


@kernel("Flatten")
def flatten(xp: Namespace, x: Array, *, axis: int) -> Array:
    if axis != x.ndim:
        axis = checked_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze", host_inputs=(1,))
def squeeze(xp: Namespace, x: Array, axes: Any = None) -> Array:
    return x.squeeze(None if axes is None else axis_set(axes, x.ndim) or None)


@kernel("Unsqueeze", host_inputs=(1,))
def unsqueeze(xp: Namespace, x: Array, axes: Any) -> Array:
    axes, shape = integers(axes), list(x.shape)
    for axis in sorted(checked_axes(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@kernel("Transpose")
def transpose(xp: Namespace, x: Array, *, perm: list[int] | None = None) -> Array:
    return x.transpose(perm) if perm else x.T


@kernel("Concat", size=lambda *inputs, **_: sum(x.nbytes for x in inputs))
def concatenate(xp: Namespace, *inputs: Array, axis: int = 1) -> Array:
    """Version 1 states its default axis only in prose."""
    full = [x for x in inputs if x.size or x.shape[checked_axis(axis, x.ndim)]]
    # As in onnxruntime, an input that adds nothing need not fit: it may stand in for a cache not yet made.
    if full and all(x.ndim == full[0].ndim for x in inputs):
        return xp.concatenate(full, axis=axis)
    return xp.concatenate(inputs, axis=axis)


@kernel("Expand", host_inputs=(1,))
def expand(xp: Namespace, x: Array, shape: Array) -> Array:
    return xp.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


def _tile_size(x: Array, repeats: Array, *_: Array) -> float:
    return nbytes([*x.shape, *numbers(repeats)], x)


@kernel("Tile", until=6, host_inputs=(1, 2), size=_tile_size)
def tile_one_axis(xp: Namespace, x: Array, tiles: Array, axis: Array) -> Array:
    repeats = [1] * x.ndim
    repeats[checked_axis(int(axis.item()), x.ndim)] = int(tiles.item())
    return tile(xp, x, repeats)


@kernel("Tile", since=6, host_inputs=(1,), size=_tile_size)
def tile(xp: Namespace, x: Array, repeats: Any) -> Array:
    repeats = integers(repeats)
    if len(repeats) != x.ndim or min(repeats, default=0) < 0:
        raise ValueError(f"repeats {repeats} must give a count of zero or more for each of {x.ndim} axes")
    return xp.tile(x, repeats)


@kernel("DepthToSpace")
def depth_to_space(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


def _image_shape(x: Array, blocksize: int, mode: str) -> tuple[int, ...]:
    if x.ndim != 4 or blocksize < 1:
        raise ValueError("the input must have four axes, and blocksize must be positive")
    check_choice("mode", mode, ("DCR", "CRD"))
    return x.shape
