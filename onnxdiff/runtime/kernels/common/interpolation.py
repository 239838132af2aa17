"""Reading images between their pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

from onnxdiff.runtime.kernels.common.numeric import widen
from onnxdiff.runtime.registry import Array, Namespace

Taps: TypeAlias = Sequence[tuple[Array, Array]]
"""Along one axis, the pixels that are blended: whole-numbered positions, still as floats, with weights."""


def cubic_weight(xp: Namespace, distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel at distances of 0 or more."""
    # In factors, so that rounding turns no weight's sign, which an infinite pixel would show.
    near = (distance - 1) * ((a + 2) * distance * distance - distance - 1)
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return xp.where(distance <= 1, near, xp.where(distance < 2, far, 0))


def linear_taps(xp: Namespace, position: Array) -> Taps:
    low = xp.floor(position)
    fraction = position - low
    return [(low, 1 - fraction), (low + 1, fraction)]


def cubic_taps(xp: Namespace, position: Array) -> Taps:
    low = xp.floor(position)
    return [(low + step, cubic_weight(xp, abs(low + step - position), -0.75)) for step in (-1, 0, 1, 2)]


class Sampler:
    """Reads a batch of images at any positions. Outside an image it reads zeros."""

    def __init__(self, xp: Namespace, images: Array) -> None:
        self._xp = xp
        self._sizes = images.shape[2:]
        # A frame of zeros catches every position outside, where a weight of zero would let NaN through.
        self._framed = [size + 2 for size in self._sizes]
        batch, channels = images.shape[:2]
        table = xp.zeros((channels, batch, *self._framed), images.dtype)
        if images.dtype.kind == "O":
            table.fill("")
        table[(..., *[slice(1, -1)] * len(self._sizes))] = images.swapaxes(0, 1)
        self._table = table.reshape(channels, batch * math.prod(self._framed))

    def pick(self, images: Array, positions: Sequence[Array]) -> Array:
        """The pixels at whole-numbered positions, channels first."""
        return self._read(images, [self._offset(axis, position) for axis, position in enumerate(positions)])

    def blend(self, images: Array, taps: Sequence[Taps]) -> Array:
        """The weighted sum over every combination of one tap from each axis, channels first."""
        located = [
            [(self._offset(axis, at), weight) for at, weight in along] for axis, along in enumerate(taps)
        ]
        total: Array = 0
        for corner in itertools.product(*located):
            offsets, weights = zip(*corner, strict=True)
            values = self._read(images, offsets)
            values *= math.prod(weights)
            total += values
        return total

    def _offset(self, axis: int, position: Array) -> Array:
        xp = self._xp
        # Unlike clip, fmin and fmax also bring NaN into range.
        inside = xp.fmin(xp.fmax(position, -1), self._sizes[axis]).astype(xp.int64)
        return (inside + 1) * math.prod(self._framed[axis + 1 :])

    def _read(self, images: Array, offsets: Sequence[Array]) -> Array:
        return self._table.take(sum(offsets, images * math.prod(self._framed)), axis=1)


def blendable(xp: Namespace, x: Array, verb: str) -> Array:
    """The images in the floating-point type that their pixels are blended in."""
    if x.dtype.kind == "O":
        raise ValueError(f"strings can only be {verb} in nearest mode")
    return x.astype(xp.float64) if x.dtype.kind in "biu" else widen(x)


def to_integers(xp: Namespace, values: Array, dtype: Array) -> Array:
    """Truncate blended values to an integer or boolean type, saturating where a cubic overshoots."""
    if dtype.kind == "b":
        return values != 0
    limits = xp.iinfo(dtype)
    # Weights that sum to just under one must not turn a flat 7 into 6.
    nearest = xp.rint(values)
    values = xp.where(abs(values - nearest) < 1e-9, nearest, values)
    return xp.clip(values, float(limits.min), math.nextafter(limits.max + 1, 0)).astype(dtype)
