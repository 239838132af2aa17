"""Sampling images along a grid."""

from __future__ import annotations

import math
from typing import Any

from onnxdiff.runtime.kernels.common.axes import integers
from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import check_choice, check_rank, check_shape
from onnxdiff.runtime.kernels.common.estimates import nbytes, numbers
from onnxdiff.runtime.kernels.common.interpolation import (
    Sampler,
    Taps,
    blendable,
    cubic_taps,
    linear_taps,
    to_integers,
)
from onnxdiff.runtime.kernels.common.numeric import in_float32, narrow, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

_POINTS = 2048


@kernel("GridSample", since=16, size=lambda x, grid, **_: nbytes([*x.shape[:2], *grid.shape[1:-1]], x))
def grid_sample(
    xp: Namespace, x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int, call: Call
) -> Array:
    old = call.version < 20
    check_choice("mode", mode, ("nearest", "bilinear", "bicubic") if old else ("nearest", "linear", "cubic"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    check_rank("X", x, 4 if old else 3, or_more=True)
    check_rank("grid", grid, x.ndim)
    batch, channels, *sizes = x.shape
    check_shape("grid", grid, (batch, *grid.shape[1:-1], len(sizes)))
    source = x if mode == "nearest" else blendable(xp, x, "sampled")
    sampler = Sampler(xp, source)
    count = math.prod(grid.shape[1:-1])
    grid = narrow(grid, x.dtype) if x.dtype == xp.float64 else widen(grid)
    points = grid.reshape(batch, count, len(sizes))
    y = xp.empty((batch, channels, count), source.dtype)
    for samples, run in blocks(xp, (batch, count), channels + 8, _POINTS):
        images = xp.arange(samples.start, samples.stop)[:, None]
        taps = [
            _taps(xp, points[samples, run, -1 - axis], size, mode, padding_mode, align_corners)
            for axis, size in enumerate(sizes)
        ]
        if mode == "nearest":
            values = sampler.pick(images, [along[0][0] for along in taps])
        else:
            values = sampler.blend(images, taps)
        y[samples, :, run] = values.swapaxes(0, 1)
    y = to_integers(xp, y, x.dtype) if mode != "nearest" and x.dtype.kind in "biu" else narrow(y, x.dtype)
    return y.reshape(batch, channels, *grid.shape[1:-1])


def _taps(xp: Namespace, unit: Array, size: int, mode: str, padding_mode: str, align_corners: int) -> Taps:
    """The pixels to blend along one axis, for coordinates that run from -1 to 1 across the image."""
    # As in onnxruntime, a position that is not finite stands for the first edge.
    unit = xp.where(xp.isfinite(unit), unit, -1)
    position = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    if padding_mode != "reflection":
        # Further out, float32 cannot tell a position's neighbours apart.
        position = xp.clip(position, -(2**22), size + 2**22)
    if mode == "nearest":
        taps: Taps = [(xp.rint(position), None)]
    else:
        taps = (linear_taps if mode.endswith("linear") else cubic_taps)(xp, position)
    if padding_mode == "zeros":
        return taps
    if padding_mode == "border" or size == 1:
        return [(xp.clip(at, 0, size - 1), weight) for at, weight in taps]
    # The mirror stands on the outermost pixel's centre with aligned corners, and on its edge without.
    edge, span = (0, size - 1) if align_corners else (-0.5, size)
    return [(edge + span - abs((at - edge) % (2 * span) - span), weight) for at, weight in taps]


def _affine_grid_size(theta: Array, size: Array, **_: Any) -> float:
    batch, _channels, *spatial = numbers(size)
    return nbytes([batch, *spatial, len(spatial)], theta)


@kernel("AffineGrid", since=20, host_inputs=(1,), size=_affine_grid_size)
@in_float32
def affine_grid(xp: Namespace, theta: Array, size: Array, *, align_corners: int) -> Array:
    check_choice("the length of size", size.size, (4, 5))
    batch, _, *sizes = integers(size)
    rank = len(sizes)
    check_shape("theta", theta, (batch, rank, rank + 1))
    base = xp.ones((*sizes, rank + 1), theta.dtype)
    for axis, length in enumerate(sizes):
        steps = 2 * xp.arange(length, dtype=xp.float64)
        centres = (steps / max(length - 1, 1) if align_corners else (steps + 1) / length) - 1
        base[..., rank - 1 - axis] = centres.reshape(length, *[1] * (rank - 1 - axis))
    grid = xp.matmul(base.reshape(math.prod(sizes), rank + 1), theta.swapaxes(1, 2))
    return grid.reshape(batch, *sizes, rank)
