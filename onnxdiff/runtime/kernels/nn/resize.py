"""Resize and Upsample. Each axis is resampled on its own, from a plan that is made on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import along, checked_axes, integers
from onnxdiff.runtime.kernels.common.checks import check_choice, check_rank, check_shape
from onnxdiff.runtime.kernels.common.estimates import OBJECT_BYTES, nbytes, numbers, resized_nbytes
from onnxdiff.runtime.kernels.common.interpolation import blendable, cubic_weight, to_integers
from onnxdiff.runtime.kernels.common.numeric import narrow
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

_CROP = "tf_crop_and_resize"
# Version 13 dropped this one, but ONNX's test data for 13 has it and onnxruntime still runs it.
_DROPPED = "tf_half_pixel_for_nn"
_TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", _CROP, _DROPPED)
# A position that float32 puts this close to the middle of two pixels is a tie.
_TIE = 1e-6
# A weight that changes no sum of finite values.
_TRACE = 2.0**-60
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True, slots=True)
class _Stretch:
    """One axis, going from `size` to `count` elements. `width` is the count before it was rounded."""

    axis: int
    size: int
    count: int
    width: float
    scale: float
    start: float = 0
    end: float = 1

    def positions(self, transformation: str, dtype: Any) -> Array:
        """Where each output element lies in the input."""
        index, scale, last = np.arange(self.count, dtype=dtype), dtype(self.scale), self.size - 1
        match transformation:
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / scale
            case "half_pixel_symmetric":
                offset = dtype(self.size / 2) * (dtype(1) - dtype(self.count) / dtype(self.width))
                return offset + (index + 0.5) / scale - 0.5
            case "align_corners" | "pytorch_half_pixel" if self.count == 1:
                return index
            case "align_corners":
                return index * last / (self.count - 1)
            case "tf_crop_and_resize" if self.count == 1:
                return index + (self.start + self.end) / 2 * last
            case "tf_crop_and_resize":
                start, end = dtype(self.start), dtype(self.end)
                return start * last + index * (end - start) * last / (self.count - 1)
        return (index + 0.5) / scale - 0.5


def _by_scales(x: Array, axes: Sequence[int], scales: Array) -> list[_Stretch]:
    check_shape("scales", scales, (len(axes),))
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"scales is {scales.tolist()}, but each must be positive")
    # In float32 0.7 times 10 is 7, as its author meant; in float64 the stored scale gives 6.
    widths = (np.array([x.shape[axis] for axis in axes], np.float32) * scales.astype(np.float32)).tolist()
    return [
        _Stretch(axis, x.shape[axis], x.shape[axis], x.shape[axis], 1)
        if scale == 1
        else _Stretch(axis, x.shape[axis], int(width), width, scale)
        for axis, width, scale in zip(axes, widths, scales.tolist(), strict=True)
    ]


def _by_sizes(x: Array, axes: Sequence[int], sizes: Array, policy: str) -> list[_Stretch]:
    check_shape("sizes", sizes, (len(axes),))
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    pairs = list(zip((x.shape[axis] for axis in axes), integers(sizes), strict=True))
    if any(count < 0 or (count and not size) for size, count in pairs):
        raise ValueError(f"an input of shape {list(x.shape)} cannot be resized to {sizes.tolist()}")
    scales = [count / size if size else 1 for size, count in pairs]
    if policy != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
    stretches = []
    for axis, (size, count), scale in zip(axes, pairs, scales, strict=True):
        if policy != "stretch":
            count = math.floor(size * scale + 0.5 + 1e-9)
        stretches.append(_Stretch(axis, size, count, count if policy == "stretch" else size * scale, scale))
    return stretches


def _blend(xp: Namespace, x: Array, axis: int, indices: Array, weights: Array) -> Array:
    weights = weights.astype(x.real.dtype).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    total = None
    for index, weight in zip(xp.asarray(indices), xp.asarray(weights), strict=True):
        part = x.take(index, axis=axis)
        part *= weight
        total = part if total is None else xp.add(total, part, out=total)
    return total


@dataclass(frozen=True, slots=True)
class _Sampling:
    """The attributes that say how pixels are read. The defaults are for the versions that lack them."""

    mode: str
    coordinate_transformation_mode: str = "asymmetric"
    nearest_mode: str | None = None
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    extrapolation_value: float = 0

    def coarse_positions(self, stretch: _Stretch) -> Array:
        """Which pixel is nearest, or outside, can hang on the last bit, which runtimes take in float32."""
        return stretch.positions(self.coordinate_transformation_mode, np.float32).astype(np.float64)

    def resample(self, xp: Namespace, x: Array, stretch: _Stretch) -> Array:
        if self.mode != "nearest":
            return _blend(xp, x, stretch.axis, *self._filter(stretch, x.real.dtype.type))
        # The versions without nearest_mode leave it open; this is what onnxruntime does.
        rounding = _ROUNDINGS[self.nearest_mode or ("ceil" if stretch.scale < 1 else "floor")]
        indices = np.clip(rounding(self.coarse_positions(stretch)), 0, stretch.size - 1).astype(np.int64)
        return x.take(xp.asarray(indices), axis=stretch.axis)

    def _filter(self, stretch: _Stretch, dtype: Any) -> tuple[Array, Array]:
        """The input indices and the weights that make each output element, with one row per tap.

        Positions have the image's own type, as in other runtimes.
        """
        positions = stretch.positions(self.coordinate_transformation_mode, dtype).astype(np.float64)
        is_cubic, squeeze = self.mode == "cubic", min(stretch.scale, 1) if self.antialias else 1
        radius = math.ceil((2 if is_cubic else 1) / squeeze)
        if not is_cubic and not self.antialias:
            positions = np.clip(positions, 0, stretch.size - 1)
        indices = np.floor(positions) + np.arange(1 - radius, radius + 1)[:, None]
        distance = abs(indices - positions).astype(dtype) * squeeze
        weights = cubic_weight(np, distance, self.cubic_coeff_a) if is_cubic else np.maximum(1 - distance, 0)
        if self.exclude_outside:
            weights *= (indices >= 0) & (indices < stretch.size)
        is_idle = weights == 0
        if not self.antialias and self.coordinate_transformation_mode != _CROP:
            # As in onnxruntime, a plain blend reads its taps of no weight, except past the last pixel.
            is_idle &= (positions == stretch.size - 1) & (not is_cubic)
        # An idle tap must neither spread a neighbour's NaN nor make one of an infinity.
        indices = np.where(is_idle, np.rint(positions), indices)
        weights[is_idle] = _TRACE
        return np.clip(indices, 0, stretch.size - 1).astype(np.int64), weights / weights.sum(axis=0)


def _resample(xp: Namespace, x: Array, stretches: Sequence[_Stretch], how: _Sampling) -> Array:
    counts = {stretch.axis: stretch.count for stretch in stretches}
    if x.size == 0 or 0 in counts.values():
        return xp.empty([counts.get(axis, size) for axis, size in enumerate(x.shape)], x.dtype)
    y = x if how.mode == "nearest" else blendable(xp, x, "resized")
    changed = [stretch for stretch in stretches if (stretch.scale, stretch.start, stretch.end) != (1, 0, 1)]
    # Gathering single elements of the last axis is the slow part, so it is done where the image is smallest.
    for stretch in sorted(changed, key=lambda it: (it.scale > 1, -it.axis if it.scale > 1 else it.axis)):
        y = how.resample(xp, y, stretch)
    for stretch in changed if how.coordinate_transformation_mode == _CROP else ():
        positions = how.coarse_positions(stretch)
        beyond = xp.asarray(np.flatnonzero((positions < 0) | (positions > stretch.size - 1)))
        y[along(stretch.axis, beyond)] = "" if y.dtype.kind == "O" else how.extrapolation_value
    if how.mode != "nearest" and x.dtype.kind in "biu":
        # As in onnxruntime: plain linear truncates, the wider filters round.
        return to_integers(xp, xp.floor(y + 0.5) if how.antialias or how.mode == "cubic" else y, x.dtype)
    return narrow(y, x.dtype)


def _size(x: Array, *rest: Array, axes: Any = None, **attributes: Any) -> float:
    # The plan of an axis lists the taps of each pixel, which outweighs an image with one long axis.
    if len(rest) == 3 and (sizes := numbers(rest[2])):
        return max(resized_nbytes(x, sizes, axes), max(*sizes, *x.shape) * OBJECT_BYTES)
    old_scales = [attributes.get("height_scale", 1), attributes.get("width_scale", 1)]
    scales = numbers(rest[:2][-1]) if rest else attributes.get("scales", old_scales)
    return max(nbytes([*x.shape, *scales], x), max(x.shape) * OBJECT_BYTES)


@kernel("Resize", since=11, host_inputs=(1, 2, 3), size=_size)
def resize(
    xp: Namespace,
    x: Array,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    call: Call,
    **options: Any,
) -> Array:
    how = _Sampling(**options)
    transformation = how.coordinate_transformation_mode
    known = (*_TRANSFORMATIONS, "half_pixel_symmetric") if call.version >= 19 else _TRANSFORMATIONS
    check_choice("coordinate_transformation_mode", transformation, known)
    check_choice("mode", how.mode, ("nearest", "linear", "cubic"))
    if how.mode == "nearest":
        check_choice("nearest_mode", how.nearest_mode, _ROUNDINGS)
    axes = checked_axes(axes, x.ndim) if axes else range(x.ndim)
    scaled, sized = (value is not None and value.size > 0 for value in (scales, sizes))
    if scaled == sized:
        raise ValueError("exactly one of scales and sizes must be given")
    stretches = _by_scales(x, axes, scales) if scaled else _by_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    if transformation == _CROP:
        if roi is None:
            raise ValueError(f"{_CROP} needs a roi")
        check_shape("roi", roi, (2 * len(axes),))
        bounds = zip(stretches, *roi.reshape(2, -1).tolist(), strict=True)
        stretches = [replace(stretch, start=start, end=end) for stretch, start, end in bounds]
    return _resample(xp, x, stretches, how)


@kernel("Resize", since=10, until=11, host_inputs=(1,), size=_size)
def resize_by_scales(xp: Namespace, x: Array, scales: Array, *, mode: str) -> Array:
    check_choice("mode", mode, ("nearest", "linear"))
    return _resample(xp, x, _by_scales(x, range(x.ndim), scales), _Sampling(mode))


@kernel("Upsample", since=7, host_inputs=(1,), size=_size)
def upsample(xp: Namespace, x: Array, scales: Array, *, mode: str) -> Array:
    scales = np.asarray(scales, np.float32)
    if (scales < 1).any():
        raise ValueError(f"scales is {scales.tolist()}, but each must be 1 or more")
    return resize_by_scales(xp, x, scales, mode=mode)


@kernel("Upsample", until=7, size=_size)
def upsample_image(xp: Namespace, x: Array, *, height_scale: float, width_scale: float, mode: str) -> Array:
    check_rank("X", x, 4)
    check_choice("mode", mode, ("nearest", "bilinear"))
    return upsample(xp, x, [1, 1, height_scale, width_scale], mode=mode.removeprefix("bi"))
