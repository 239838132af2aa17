"""The tolerance policy: whether two computed values agree."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.distance import Distance, Tolerance, distance
from onnxdiff.options import RunOptions

DEFAULT_RTOL = {"float64": 1e-5, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
"""Every other type must be equal. Doubles get no tighter tolerance because attributes are float32."""

NOISE_FLOOR = 1e-6
"""What a long computation may leave of a value that should cancel to zero."""

_CHUNK = 1 << 16
_SAMPLE = 4096
# Additive attention masks, from -1e4 down, say nothing about the size of the real values.
_MASK_MAGNITUDE = 9e3


@dataclass(frozen=True, slots=True)
class Closeness:
    agrees: bool
    conclusive: bool
    """Agreement means something: the expected value has a finite element."""
    max_abs: float = 0.0
    relative: float = 0.0
    """The norm of the difference over the norm of the expected value."""
    mismatch: str = ""
    """Set when the two cannot even be subtracted."""

    def describe(self) -> str:
        return self.mismatch or f"largest difference {self.max_abs:.3g}, relative error {self.relative:.3g}"


def measure(
    expected: Any, actual: Any, options: RunOptions, floor: float = NOISE_FLOOR, least_rtol: float = 0.0
) -> Closeness:
    """Elements agree within `atol + rtol * |expected|`.

    Rounding errors follow the size of a sum's terms rather than of its result, so the default `atol`
    is `rtol` times the value's typical magnitude, and at least `floor`. `least_rtol` raises the default
    `rtol` of floats that were computed in a narrower type than their own.
    """
    if expected is None or actual is None:
        return Closeness(True, True) if expected is actual else _unlike("one optional is empty")
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return _unlike("the maps have different keys")
        expected, actual = np.array([*expected.values()]), np.array([actual[key] for key in expected])
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return _unlike(f"a sequence of {len(expected)} became one of {len(actual)}")
        pairs = zip(expected, actual, strict=True)
        return combine(measure(old, new, options, floor, least_rtol) for old, new in pairs)
    if isinstance(expected, list | dict) or isinstance(actual, list | dict):
        return _unlike("they are different kinds of value")
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return _unlike(f"shape {list(expected.shape)} became {list(actual.shape)}")
    if expected.dtype.kind in "OUS" or actual.dtype.kind in "OUS":
        is_equal = expected.tolist() == actual.tolist()
        return Closeness(True, expected.size > 0) if is_equal else _unlike("the strings differ")
    if expected.dtype != actual.dtype:
        return _unlike(f"type {expected.dtype} became {actual.dtype}")
    with np.errstate(all="ignore"):
        return _measure_numbers(expected.reshape(-1), actual.reshape(-1), options, floor, least_rtol)


def combine(parts: Iterable[Closeness]) -> Closeness:
    parts = list(parts)
    return Closeness(
        all(part.agrees for part in parts),
        any(part.conclusive for part in parts),
        max((part.max_abs for part in parts), default=0.0),
        max((part.relative for part in parts), default=0.0),
        next((part.mismatch for part in parts if part.mismatch), ""),
    )


def _unlike(mismatch: str) -> Closeness:
    return Closeness(False, True, math.inf, math.inf, mismatch)


def _measure_numbers(
    expected: NDArray[Any], actual: NDArray[Any], options: RunOptions, floor: float, least_rtol: float
) -> Closeness:
    if np.array_equal(expected, actual):
        return Closeness(True, bool(np.isfinite(expected).any()))
    default = DEFAULT_RTOL.get(expected.real.dtype.name, 0.0)
    rtol = default and max(default, least_rtol) if options.rtol is None else options.rtol
    atol = options.atol
    if atol is None:
        atol = max(rtol * _typical_magnitude(expected), floor) if default and rtol else 0.0
    # Doubles cannot tell the largest integers apart.
    tolerance = None if expected.dtype.kind in "iu" and not rtol and atol < 1 else Tolerance(atol, rtol)
    total = Distance()
    for start in range(0, expected.size, _CHUNK):
        old, new = expected[start : start + _CHUNK], actual[start : start + _CHUNK]
        total += distance(old, new, int(np.count_nonzero(old != new)), tolerance)
    if total.unmeasured:
        return Closeness(False, True, math.inf, math.inf)
    is_conclusive = bool(total.changed or total.old_norm or np.isfinite(expected).any())
    relative = math.inf if math.isnan(total.relative) else total.relative
    return Closeness(not total.changed, is_conclusive, float(total.max_abs), relative)


def _typical_magnitude(values: NDArray[Any]) -> float:
    sample = np.abs(values[:: (values.size // _SAMPLE) | 1].astype(np.complex128))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    unmasked = sample[sample < _MASK_MAGNITUDE]
    sample = unmasked if unmasked.size else sample
    return float(np.quantile(sample, 0.75, method="lower")) if sample.size else 0.0
