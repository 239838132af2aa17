"""The tolerance policy: whether two computed values agree."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.distance import Distance, Tolerance, distance
from onnxdiff.opsets.types import is_wide_float
from onnxdiff.options import RunOptions

DEFAULT_RTOL = {"float64": 1e-5, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
"""Every other type must be equal. Doubles get no tighter tolerance because attributes are float32."""

NOISE_FLOOR = 1e-6
"""What a long computation may leave of a value that should cancel to zero."""

LAST_BITS = {1e-5: 2e-7, 1e-4: 2e-6, 1e-2: 2e-3, 5e-2: 2e-2}
"""For each default `rtol`, the relative error that a few roundings in that type leave."""

MASK_MAGNITUDE = 9e3
"""Additive attention masks, from -1e4 down, say nothing about the size of the real values."""

HUGE_MASK = 1e8
"""From here on, no value is taken for data."""

_MASK_LEVELS = (1e4, 2e4, 3e4, 5e4, 65504, 1e5, 1e6, 1e7)
_SLICE_MARGIN = 16
_CHUNK = 1 << 16
_SAMPLE = 4096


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
    cosine: float = 1.0
    rtol: float = 0.0
    """The one that applied, if they are not identical."""
    unmasked: float = 0.0
    """As `relative`, without the elements that are masks in both: those would hide any other error."""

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
        min((part.cosine for part in parts), default=1.0),
        max((part.rtol for part in parts), default=0.0),
        max((part.unmasked for part in parts), default=0.0),
    )


def doubtful(expected: Any, actual: Any, options: RunOptions) -> NDArray[np.bool_] | None:
    """Of two values that agree, the elements that do so only by a leniency. None if there is none.

    Here there is no floor, only the values' own type counts, and the default `atol` of an element stays
    in proportion to each slice that it lies in, as scores do beside the coordinates of boxes.
    """
    expected, actual = in_one_type(expected, actual)
    if isinstance(expected, list):
        doubts = [doubtful(old, new, options) is not None for old, new in zip(expected, actual, strict=True)]
        return np.array(doubts) if any(doubts) else None
    if not is_wide_float(expected):
        return None
    rtol = DEFAULT_RTOL[expected.dtype.name] if options.rtol is None else options.rtol
    wide = np.float64 if expected.itemsize > 4 else np.float32
    with np.errstate(all="ignore"):
        old, new = (np.nan_to_num(v.astype(wide), nan=0, posinf=0, neginf=0) for v in (expected, actual))
        excess, atol = np.abs(new - old) - rtol * np.abs(old), options.atol
        if atol is None:
            typical, sizes = typical_magnitude(old.reshape(-1)), np.maximum(np.abs(old), np.abs(new))
            atol = rtol * typical
            for axis in range(old.ndim):
                others = tuple(other for other in range(old.ndim) if other != axis)
                atol = np.minimum(atol, _SLICE_MARGIN * rtol * sizes.max(others, keepdims=True, initial=0))
            atol = np.maximum(atol, LAST_BITS[DEFAULT_RTOL["float32"]] * typical if typical else NOISE_FLOOR)
        return np.asarray(excess > atol) if np.any(excess > atol) else None


def is_float(value: Any) -> bool:
    """Of any width, float8 and float4 too."""
    return isinstance(value, np.ndarray) and _is_float_type(value.dtype)


@cache
def _is_float_type(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def in_one_type(old: Any, new: Any) -> tuple[Any, Any]:
    """Two floats or two integers. A change of type is the interface's finding, not the values'."""
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)) or old.dtype == new.dtype:
        return old, new
    if is_float(old) and is_float(new):
        common: Any = np.float32 if max(old.itemsize, new.itemsize) <= 4 else np.float64
    elif not {old.dtype.kind, new.dtype.kind} <= {"i", "u"}:
        return old, new
    elif (common := np.promote_types(old.dtype, new.dtype)).kind == "f":
        # No type holds both int64 and uint64. If each needs its own, they differ, and so do their types.
        signed, unsigned = (old, new) if old.dtype.kind == "i" else (new, old)
        if (signed < 0).any() and (unsigned >> 63).any():
            return old, new
        common = np.int64 if (signed < 0).any() else np.uint64
    return old.astype(common), new.astype(common)


def _unlike(mismatch: str) -> Closeness:
    return Closeness(False, True, math.inf, math.inf, mismatch, 0.0, 0.0, math.inf)


def _bounds(expected: NDArray[Any], options: RunOptions, floor: float, least_rtol: float) -> Tolerance:
    default = DEFAULT_RTOL.get(expected.real.dtype.name, 0.0)
    rtol = default and max(default, least_rtol) if options.rtol is None else options.rtol
    if options.atol is not None:
        return Tolerance(options.atol, rtol)
    return Tolerance(max(rtol * typical_magnitude(expected), floor) if default and rtol else 0.0, rtol)


def _measure_numbers(
    expected: NDArray[Any], actual: NDArray[Any], options: RunOptions, floor: float, least_rtol: float
) -> Closeness:
    if np.array_equal(expected, actual):
        return Closeness(True, bool(np.isfinite(expected).any()))
    atol, rtol = _bounds(expected, options, floor, least_rtol)
    # Doubles cannot tell the largest integers apart.
    tolerance = None if expected.dtype.kind in "iu" and not rtol and atol < 1 else Tolerance(atol, rtol)
    total = Distance()
    for start in range(0, expected.size, _CHUNK):
        old, new = expected[start : start + _CHUNK], actual[start : start + _CHUNK]
        total += distance(old, new, int(np.count_nonzero(old != new)), tolerance)
    unmasked = total
    if total.unmeasured or min(total.old_norm, total.new_norm) >= MASK_MAGNITUDE:
        unmasked = _without_masks(expected, actual) or total
    error = math.inf if unmasked.unmeasured or math.isnan(unmasked.relative) else unmasked.relative
    if total.unmeasured:
        return replace(_unlike(""), unmasked=error)
    is_conclusive = bool(total.changed or total.old_norm or np.isfinite(expected).any())
    relative = math.inf if math.isnan(total.relative) else total.relative
    cosine = min(total.cosine, 1.0) if total.error_norm else 1.0
    return Closeness(
        not total.changed, is_conclusive, float(total.max_abs), relative, "", cosine, rtol, error
    )


def _without_masks(expected: NDArray[Any], actual: NDArray[Any]) -> Distance | None:
    if (
        not _is_float_type(expected.dtype)
        or not (is_mask := _masked(expected) & (actual <= -MASK_MAGNITUDE)).any()
    ):
        return None
    old, new = expected[~is_mask], actual[~is_mask]
    return distance(old, new, int(np.count_nonzero(old != new)), None)


def _masked(values: NDArray[Any]) -> NDArray[np.bool_]:
    """A mask that is not huge is told from large data by lying alone, at a round number."""
    sizes = np.abs(values.astype(np.float64))
    is_low, is_huge = values <= -MASK_MAGNITUDE, (values < 0) & (sizes >= HUGE_MASK)
    if not (low := sizes[is_low & ~is_huge]).size:
        return is_huge
    is_round = all(np.isclose(size, _MASK_LEVELS, 0.02).any() for size in (low.min(), low.max()))
    return is_low if is_round and not (sizes[~is_low] > low.min() / 10).any() else is_huge


def peak(values: NDArray[Any]) -> float:
    """The largest finite magnitude that is no mask."""
    sizes = np.abs(values[np.isfinite(values) & ~_masked(values)])
    return float(sizes.max(initial=0))


def typical_magnitude(values: NDArray[Any]) -> float:
    """The upper quartile of a flat array's magnitudes, without zeros and masks."""
    sample = values[:: (values.size // _SAMPLE) | 1]
    sample = np.abs(sample.astype(np.complex128 if sample.dtype.kind == "c" else np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    unmasked = sample[sample < MASK_MAGNITUDE]
    sample = unmasked if unmasked.size else sample
    place = 3 * (sample.size - 1) // 4
    return float(np.partition(sample, place)[place]) if sample.size else 0.0
