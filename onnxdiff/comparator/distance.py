"""Error norms: how far apart two flat arrays are, be they weights or computed values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
# Between these, squares and their sums neither overflow nor vanish in float32.
_SMALLEST, _LARGEST = 1e-24, 1e30


class Tolerance(NamedTuple):
    atol: float
    rtol: float


@dataclass(slots=True)
class Distance:
    """The errors leave out the elements that are not finite on either side. Those are counted instead."""

    changed: int = 0
    max_abs: float = 0
    old_norm: float = 0.0
    new_norm: float = 0.0
    error_norm: float = 0.0
    cosine: float = 0.0
    new_nan: int = 0
    new_infinite: int = 0
    unmeasured: int = 0
    """The elements that differ, and are not finite on one side or both."""

    @property
    def relative(self) -> float:
        return relative_error(self.error_norm, self.old_norm)

    def __add__(self, other: Distance) -> Distance:
        old, new = math.hypot(self.old_norm, other.old_norm), math.hypot(self.new_norm, other.new_norm)
        parts = (self, other) if old and new else ()
        return Distance(
            self.changed + other.changed,
            max(self.max_abs, other.max_abs),
            old,
            new,
            math.hypot(self.error_norm, other.error_norm),
            sum(part.cosine * (part.old_norm / old) * (part.new_norm / new) for part in parts),
            self.new_nan + other.new_nan,
            self.new_infinite + other.new_infinite,
            self.unmeasured + other.unmeasured,
        )


def relative_error(error_norm: float, old_norm: float) -> float:
    return error_norm / old_norm if old_norm else math.inf if error_norm else 0.0


def count_unequal(old: NDArray[Any], new: NDArray[Any]) -> int:
    """Bit for bit when the types are the same, so -0.0 is not 0.0, and a NaN equals just itself."""
    if old.dtype == object or new.dtype == object:
        return int(np.count_nonzero(old.astype(object) != new.astype(object)))
    if old.dtype != new.dtype:
        if old.dtype.kind not in "iu" or new.dtype.kind not in "iu":
            old, new = _wide(old), _wide(new)
        return int(np.count_nonzero((old != new) & ((old == old) | (new == new))))
    if unsigned := _UNSIGNED.get(old.itemsize):
        return int(np.count_nonzero(old.view(unsigned) != new.view(unsigned)))
    return int(np.count_nonzero((old.view(np.uint64) != new.view(np.uint64)).reshape(-1, 2).any(axis=1)))


def distance(old: NDArray[Any], new: NDArray[Any], unequal: int, tolerance: Tolerance | None) -> Distance:
    """`unequal` is what `count_unequal` gave. Call it where NumPy's floating-point warnings are off."""
    if old.dtype == object or new.dtype == object or not old.size:
        return Distance(unequal)
    result = _in_float32(old, new) or _with_care(old, new)
    if not (tolerance and unequal):
        result.changed = unequal
    elif result.unmeasured or result.max_abs >= tolerance.atol:
        result.changed = count_beyond(old, new, tolerance)
    return result


def _in_float32(old: NDArray[Any], new: NDArray[Any]) -> Distance | None:
    """The usual case, at the speed of memory. None if a value is too large, too small or not finite."""
    if any(values.itemsize > 2 and values.dtype != np.float32 for values in (old, new)):
        return None
    old, new = old.astype(np.float32, copy=False), new.astype(np.float32, copy=False)
    error = new - old
    max_abs = max(float(error.max()), -float(error.min()))
    old_squares, new_squares, error_squares = (
        float(old.dot(old)),
        float(new.dot(new)),
        float(error.dot(error)),
    )
    is_safe = _SMALLEST < old_squares < _LARGEST and _SMALLEST < new_squares < _LARGEST
    if not is_safe or (max_abs and error_squares < _SMALLEST):
        return None
    old_norm, new_norm = math.sqrt(old_squares), math.sqrt(new_squares)
    cosine = float(old.dot(new)) / (old_norm * new_norm)
    return Distance(0, abs(max_abs), old_norm, new_norm, math.sqrt(error_squares), cosine)


def _with_care(old: NDArray[Any], new: NDArray[Any]) -> Distance:
    result = Distance()
    ours, theirs = _wide(old), _wide(new)
    error: NDArray[Any]
    if old.dtype == new.dtype and old.dtype.kind in "iu":
        # Doubles cannot tell the largest integers apart.
        error = np.maximum(old, new).astype(np.uint64) - np.minimum(old, new).astype(np.uint64)
    else:
        if not (finite := np.isfinite(ours) & np.isfinite(theirs)).all():
            result.new_nan = int(np.count_nonzero(np.isnan(theirs) & ~np.isnan(ours)))
            result.new_infinite = int(np.count_nonzero(np.isinf(theirs) & ~np.isinf(ours)))
            result.unmeasured = count_beyond(ours[~finite], theirs[~finite], Tolerance(0, 0))
            ours, theirs = ours[finite], theirs[finite]
        error = np.abs(theirs - ours)
    result.max_abs = error.max(initial=0).item()
    result.old_norm, result.new_norm, result.error_norm = _norm(ours), _norm(theirs), _norm(error)
    if result.old_norm and result.new_norm:
        result.cosine = float(((ours / result.old_norm).conj() * (theirs / result.new_norm)).sum().real)
    return result


def count_beyond(old: NDArray[Any], new: NDArray[Any], tolerance: Tolerance) -> int:
    ours, theirs = _wide(old), _wide(new)
    is_close = np.isclose(theirs, ours, rtol=tolerance.rtol, atol=tolerance.atol, equal_nan=True)
    return old.size - int(np.count_nonzero(is_close))


def _norm(values: NDArray[Any]) -> float:
    sizes = np.abs(values).astype(np.float64, copy=False)
    largest = float(sizes.max(initial=0))
    return largest * math.sqrt(np.square(sizes / largest).sum()) if 0 < largest < math.inf else largest


def _wide(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)
