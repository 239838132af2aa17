"""Where the windows of a convolution or a pooling lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnxdiff.runtime.kernels.common.checks import check_choice
from onnxdiff.runtime.registry import Array, Namespace

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_GEOMETRY = frozenset({"auto_pad", "ceil_mode", "dilations", "pads", "strides"})


class Sweep(NamedTuple):
    """The `count` windows along one axis of `size` elements, which is padded `before` and `after`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # type: ignore[assignment]

    @property
    def reach(self) -> int:
        """The length from the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1 if self.count else 0

    def tap(self, tap: int, windows: slice | None = None) -> slice:
        """Where one tap of each window, or of a run of windows, lies on the padded axis."""
        first, last = (0, self.count) if windows is None else (windows.start, windows.stop)
        offset = tap * self.dilation
        return slice(offset + first * self.stride, offset + last * self.stride, self.stride)

    def part(self, windows: slice) -> tuple[slice, Sweep]:
        """The elements that a run of windows covers, and that run as a sweep over those alone."""
        start = windows.start * self.stride - self.before
        stop = start + (windows.stop - windows.start - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        first, last = (min(max(edge, 0), self.size) for edge in (start, stop))
        before, count = max(-start, 0), windows.stop - windows.start
        after = max(stop - start - before - (last - first), 0)
        return slice(first, last), Sweep(
            last - first, self.taps, self.stride, self.dilation, before, after, count
        )


def per_axis(name: str, values: Sequence[int] | None, length: int, least: int) -> Sequence[int]:
    """An attribute with an entry for each spatial axis. The least that it may hold is also its default."""
    if not values:
        return [least] * length
    if len(values) != length or min(values) < least:
        raise ValueError(f"{name} is {list(values)}, but needs {length} values of {least} or more")
    return values


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def _axes(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> list[tuple[int, ...]]:
    rank = len(sizes)
    if not rank or len(kernel_shape) != rank:
        raise ValueError(f"a kernel of shape {list(kernel_shape)} does not suit {rank} spatial axes")
    check_choice("auto_pad", auto_pad or "NOTSET", AUTO_PADS)
    pads = per_axis("pads", pads if auto_pad in ("", "NOTSET") else None, 2 * rank, 0)
    taps = per_axis("the kernel shape", kernel_shape, rank, 1)
    steps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    return list(zip(sizes, taps, *steps, pads[:rank], pads[rank:], strict=True))


def sweeps(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    may_overhang: bool = False,
) -> list[Sweep]:
    """The windows over an input with these spatial sizes.

    A pooling window `may_overhang` a short input: onnx's shape inference and onnxruntime both round
    its count toward zero, and models rely on that.
    """
    axes, found = _axes(sizes, kernel_shape, strides, dilations, pads, auto_pad), []
    for size, taps, stride, dilation, before, after in axes:
        span = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            before, after = split_padding(max((count - 1) * stride + span - size, 0), auto_pad)
        else:
            slack = before + size + after - span
            rounds_up = ceil_mode or (may_overhang and slack < 0)
            count = (-(-slack // stride) if rounds_up else slack // stride) + 1
            if ceil_mode and (count - 1) * stride >= before + size:
                count -= 1
            if count < 0 or (count == 0 and size and not may_overhang):
                raise ValueError(f"a window of {span} does not fit a padded axis of {before + size + after}")
        found.append(Sweep(size, taps, stride, dilation, before, after, count))
    return found


def estimated_sweeps(x: Array, taps: Sequence[int], attributes: dict[str, Any]) -> list[Sweep]:
    """For an estimate, which is given all the attributes of a node."""
    geometry = {name: attributes[name] for name in attributes.keys() & _GEOMETRY}
    return sweeps(x.shape[2:], taps, may_overhang=True, **geometry)


def transposed_sweeps(
    counts: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> list[Sweep]:
    """The windows over an output, one for each element of an input with these spatial sizes."""
    axes = _axes(counts, kernel_shape, strides, dilations, pads, auto_pad)
    extras = per_axis("output_padding", output_padding, len(axes), 0)
    if output_shape and len(output_shape) == len(axes) + 2:
        output_shape = output_shape[2:]
    wanted = per_axis("output_shape", output_shape, len(axes), 0)
    found = []
    for (count, taps, stride, dilation, before, after), extra, size in zip(axes, extras, wanted, strict=True):
        full = (count - 1) * stride + (taps - 1) * dilation + 1 + extra
        if output_shape:
            before, after = split_padding(max(full - size, 0), auto_pad)
        else:
            if auto_pad.startswith("SAME"):
                before, after = split_padding(max(full - count * stride, 0), auto_pad)
            size = full - before - after
        if size < 0:
            raise ValueError(f"pads of {before} and {after} exceed an output of {full}")
        found.append(Sweep(size, taps, stride, dilation, before, after, count))
    return found


def padded_shape(leading: Sequence[int], axes: Sequence[Sweep]) -> tuple[int, ...]:
    """What holds the unpadded elements and every window."""
    return (*leading, *(max(axis.reach, axis.before + axis.size) for axis in axes))


def interior(padded: Array, axes: Sequence[Sweep]) -> Array:
    """A view of the elements that are not padding."""
    return padded[(..., *(slice(axis.before, axis.before + axis.size) for axis in axes))]


def pad(xp: Namespace, x: Array, axes: Sequence[Sweep], fill: float = 0) -> Array:
    """The input with as much padding on its last axes as the windows reach."""
    if all(axis.before == 0 and axis.reach <= axis.size for axis in axes):
        return x
    padded = xp.zeros(padded_shape(x.shape[: -len(axes)], axes), x.dtype)
    if fill:
        padded.fill(fill)
    interior(padded, axes)[...] = x
    return padded


def window_view(xp: Namespace, padded: Array, axes: Sequence[Sweep]) -> Array:
    """A view whose axes are the leading ones, then the taps, then the windows."""
    rank = len(axes)
    steps = list(zip(axes, padded.strides[-rank:], strict=True))
    shape = (*padded.shape[:-rank], *(axis.taps for axis in axes), *(axis.count for axis in axes))
    strides = (
        *padded.strides[:-rank],
        *(step * axis.dilation for axis, step in steps),
        *(step * axis.stride for axis, step in steps),
    )
    return xp.lib.stride_tricks.as_strided(padded, shape, strides)
