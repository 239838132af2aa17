"""Convolutions, as matrix products over blocks of unfolded windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common import windows
from onnxdiff.runtime.kernels.common.axes import integers
from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import check_choice, check_rank, check_shape, equal_share
from onnxdiff.runtime.kernels.common.estimates import PER_NODE, WITHOUT_BLAS, elements, nbytes, numbers
from onnxdiff.runtime.kernels.common.interpolation import Sampler, linear_taps
from onnxdiff.runtime.kernels.common.numeric import in_float32, narrow, sigmoid, widen
from onnxdiff.runtime.kernels.common.windows import Sweep
from onnxdiff.runtime.registry import Array, Namespace, kernel

# BLAS repacks the weights for every product, which takes this many columns to pay off.
_COLUMNS = 1024
_ALL = slice(None)


def _filter_shape(x: Array, w: Array, kernel_shape: Sequence[int] | None) -> Sequence[int]:
    check_rank("X", x, 3, or_more=True)
    check_rank("W", w, x.ndim)
    if kernel_shape:
        check_shape("W", w, (*w.shape[:2], *kernel_shape))
    return w.shape[2:]


def _grouped_filters(x: Array, w: Array, bias: Array, group: int) -> Array:
    """The weights as one matrix per group, with a row per output channel."""
    check_shape("W", w, (len(w), equal_share("group", x.shape[1], group), *w.shape[2:]))
    check_shape("B", bias, w.shape[:1])
    return w.reshape(group, equal_share("group", len(w), group), math.prod(w.shape[1:]))


def _add_bias(y: Array, bias: Array) -> Array:
    if bias is not None:
        y += bias.reshape(len(bias), *[1] * (y.ndim - 2))
    return y


def convolve(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array,
    multiply: Callable[..., Array],
    dtype: Any,
    *,
    group: int,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Array:
    """Convolve with `multiply(a, b, out=None)` as the matrix product, whose results have the type `dtype`."""
    axes = windows.sweeps(x.shape[2:], _filter_shape(x, w, kernel_shape), **geometry)
    filters = _grouped_filters(x, w, bias, group)
    _, height, depth = filters.shape
    batch, rank, counts = len(x), len(axes), [axis.count for axis in axes]
    grouped = x.reshape(batch, group, w.shape[1], *x.shape[2:])
    y = xp.empty((batch, group, height, *counts), dtype)
    for groups, samples, *places in blocks(xp, (group, batch, *counts), depth, _COLUMNS):
        target = y[(samples, groups, _ALL, *places)].transpose(1, 2, 0, *range(3, 3 + rank))
        columns = _unfolded(xp, grouped[samples, groups], axes, places)
        if target.shape[2] == 1 and xp is np:
            # Within one sample a block is a run of each output channel, so BLAS can write it in place.
            multiply(filters[groups], columns, out=target.reshape(len(target), height, columns.shape[2]))
        else:
            target[...] = multiply(filters[groups], columns).reshape(target.shape)
        del columns  # The next block then gets the same memory, which is still in the cache.
    return _add_bias(y.reshape(batch, len(w), *counts), bias)


def _unfolded(xp: Namespace, x: Array, axes: Sequence[Sweep], places: Sequence[slice]) -> Array:
    """For each group, a matrix with a column per sample and window. Only what these cover is padded."""
    covered, parts = zip(*map(Sweep.part, axes, places), strict=True)
    patches = windows.window_view(xp, windows.pad(xp, x[(..., *covered)], parts), parts)
    # The sample goes from the front to behind the group, the channel and the taps.
    first_window = 3 + len(axes)
    patches = patches.transpose(*range(1, first_window), 0, *range(first_window, patches.ndim))
    depth, width = (
        math.prod(patches.shape[1 : first_window - 1]),
        math.prod(patches.shape[first_window - 1 :]),
    )
    columns = patches.reshape(len(patches), depth, width)
    if depth > 1 and (columns.strides[2] != x.itemsize or columns.strides[1] < width * x.itemsize):
        return xp.ascontiguousarray(columns)
    return columns


def _product_for(xp: Namespace, depth: int) -> Callable[..., Array]:
    """An outer product is faster as a broadcast, since NumPy does not hand it to BLAS."""
    return xp.multiply if depth == 1 else xp.matmul


def conv_size(x: Array, w: Array, *_: Array, **attributes: Any) -> float:
    axes = windows.estimated_sweeps(x, w.shape[2:], attributes)
    result = [x.shape[0], w.shape[0], *(axis.count for axis in axes)]
    return max(nbytes(windows.padded_shape(x.shape[:2], axes)), nbytes(result))


def conv_flops(x: Array, w: Array, *_: Array, group: int, **attributes: Any) -> float:
    places = math.prod(axis.count for axis in windows.estimated_sweeps(x, w.shape[2:], attributes))
    # Copying the windows costs as much as several filters do.
    return x.shape[0] * places * math.prod(w.shape[1:]) * (w.shape[0] + WITHOUT_BLAS * group)


@kernel("Conv", size=conv_size, flops=conv_flops)
@in_float32
def conv(xp: Namespace, x: Array, w: Array, bias: Array = None, **attributes: Any) -> Array:
    return convolve(xp, x, w, bias, _product_for(xp, math.prod(w.shape[1:])), x.dtype, **attributes)


def _fold(image: Array, columns: Array, axes: Sequence[Sweep], places: Sequence[slice]) -> None:
    """Add windows, laid out as (..., taps, windows), onto the padded image that they cover."""
    for taps in np.ndindex(*(axis.taps for axis in axes)):
        spots = (axis.tap(tap, place) for axis, tap, place in zip(axes, taps, places, strict=True))
        covered = image[(..., *spots)]
        covered += columns[(..., *taps, *[_ALL] * len(axes))]


def _transpose_size(x: Array, w: Array, *_: Array, group: int, kernel_shape: Any = (), **rest: Any) -> float:
    axes = windows.transposed_sweeps(x.shape[2:], w.shape[2:], **rest)
    return nbytes(windows.padded_shape([x.shape[0], w.shape[1] * group], axes))


def _transpose_flops(x: Array, w: Array, *_: Array, **__: Any) -> float:
    return elements(x) * math.prod(w.shape[1:]) + math.prod(w.shape[2:]) * PER_NODE


@kernel("ConvTranspose", size=_transpose_size, flops=_transpose_flops)
@in_float32
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    group: int,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Array:
    taps = _filter_shape(x, w, kernel_shape)
    axes = windows.transposed_sweeps(x.shape[2:], taps, **geometry)
    batch, depth, height = len(x), equal_share("group", x.shape[1], group), w.shape[1]
    check_shape("W", w, (x.shape[1], *w.shape[1:]))
    check_shape("B", bias, (group * height,))
    filters = w.reshape(group, depth, height * math.prod(taps)).swapaxes(1, 2)
    grouped = x.reshape(batch, group, depth, *x.shape[2:])
    image = xp.zeros(windows.padded_shape((batch, group, height), axes), x.dtype)
    for samples, groups, *places in blocks(xp, (batch, group, *x.shape[2:]), filters.shape[1], _COLUMNS):
        block = grouped[(samples, groups, _ALL, *places)]
        matrices = xp.ascontiguousarray(block).reshape(*block.shape[:3], math.prod(block.shape[3:]))
        columns = _product_for(xp, depth)(filters[groups], matrices)
        columns = columns.reshape(*block.shape[:2], height, *taps, *block.shape[3:])
        _fold(image[samples, groups], columns, axes, places)
    y = xp.ascontiguousarray(windows.interior(image, axes))
    return _add_bias(y.reshape(batch, group * height, *y.shape[3:]), bias)


def _col2im_size(x: Array, image: Array, block: Array, **_: Any) -> float:
    return nbytes([*x.shape[:2], *numbers(image)], x) / math.prod(numbers(block))


@kernel("Col2Im", since=18, host_inputs=(1, 2), size=_col2im_size)
@in_float32
def col2im(xp: Namespace, x: Array, image_shape: Array, block_shape: Array, **geometry: Any) -> Array:
    check_rank("the input", x, 3)
    taps = integers(block_shape)
    axes = windows.sweeps(integers(image_shape), taps, **geometry)
    counts = [axis.count for axis in axes]
    channels = equal_share("the size of a block", x.shape[1], math.prod(taps))
    check_shape("the input", x, (*x.shape[:2], math.prod(counts)))
    image = xp.zeros(windows.padded_shape((len(x), channels), axes), x.dtype)
    _fold(image, x.reshape(len(x), channels, *taps, *counts), axes, [slice(0, count) for count in counts])
    return windows.interior(image, axes)


@kernel("DeformConv", since=19, size=conv_size, flops=conv_flops)
@in_float32
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offset: Array,
    bias: Array = None,
    mask: Array = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Array:
    axes = windows.sweeps(x.shape[2:], _filter_shape(x, w, kernel_shape), **geometry)
    filters = _grouped_filters(x, w, bias, group)
    batch, rank, counts = len(x), len(axes), [axis.count for axis in axes]
    taps, places = math.prod(w.shape[2:]), math.prod(counts)
    share = equal_share("offset_group", x.shape[1], offset_group)
    check_shape("offset", offset, (batch, offset_group * taps * rank, *counts))
    check_shape("mask", mask, (batch, offset_group * taps, *counts))
    offset = offset.reshape(batch, offset_group, taps, rank, places)
    tap_grid = xp.indices(w.shape[2:]).reshape(rank, taps, 1).astype(x.dtype)
    place_grid = xp.indices(counts).reshape(rank, places).astype(x.dtype)
    sampler = Sampler(xp, x.reshape(batch * offset_group, share, *x.shape[2:]))
    y = xp.empty((batch, len(w), places), x.dtype)
    for sample in range(batch):
        images = xp.arange(sample * offset_group, (sample + 1) * offset_group).reshape(-1, 1, 1)
        for (run,) in blocks(xp, (places,), x.shape[1] * taps, _COLUMNS // 4):
            regular = (
                tap_grid[index] * axis.dilation + place_grid[index, run] * axis.stride - axis.before
                for index, axis in enumerate(axes)
            )
            moved = (start + offset[sample, :, :, index, run] for index, start in enumerate(regular))
            values = sampler.blend(images, [linear_taps(xp, position) for position in moved])
            if mask is not None:
                values *= mask[sample].reshape(offset_group, taps, places)[..., run]
            width = run.stop - run.start
            columns = values.swapaxes(0, 1).reshape(group, filters.shape[2], width)
            y[sample, :, run] = xp.matmul(filters, columns).reshape(len(w), width)
    return _add_bias(y.reshape(batch, len(w), *counts), bias)


def _state_size(x: Array, w: Array, *_: Array, dilation: int = 1, **__: Any) -> float:
    return nbytes([*x.shape[:2], (w.shape[2] - 1) * dilation])


@kernel("CausalConvWithState", since=27, size=_state_size)
def causal_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array = None,
    past: Array = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Array, Array]:
    check_choice("activation", activation, ("none", "silu", "swish"))
    check_rank("the input", x, 3)
    check_rank("the weight", w, 3)
    batch, channels, length = x.shape
    check_shape("the weight", w, (channels, 1, max(w.shape[2], 1)))
    windows.per_axis("dilation", [dilation], 1, 1)
    state_shape = (batch, channels, (w.shape[2] - 1) * dilation)
    check_shape("past_state", past, state_shape)
    history = xp.concatenate([xp.zeros(state_shape, x.dtype) if past is None else past, x], axis=2)
    y = conv(xp, widen(history), w, bias, group=channels, dilations=[dilation]) if x.size else x
    if activation != "none":
        y = y * sigmoid(xp, y)
    return narrow(y, x.dtype), history[:, :, length:].copy()
