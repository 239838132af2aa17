"""The Reduce operators and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxdiff.runtime.ops.axes import along, axis_set, checked_axis
from onnxdiff.runtime.ops.numeric import in_float32, is_integer, limits, truncated_quotient
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

Axes = tuple[int, ...]

# Longest run of float32 values that may be added one after another without losing accuracy that matters.
_SHORT_SUM = 256


def _sum(xp: Namespace, x: Array, axes: Axes) -> Array:
    # NumPy adds pairwise only along contiguous trailing axes; elsewhere its error grows with the length.
    pairwise = x.flags.c_contiguous and min(axes, default=0) == x.ndim - len(axes)
    if x.dtype == np.float32 and not pairwise and _count(x, axes) > _SHORT_SUM:
        return x.sum(axis=axes, dtype=np.float64, keepdims=True)
    return x.sum(axis=axes, keepdims=True)


def _count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _mean(xp: Namespace, x: Array, axes: Axes) -> Array:
    # The mean of nothing is undefined; onnxruntime gives zero.
    total, count = _sum(xp, x, axes), max(_count(x, axes), 1)
    return truncated_quotient(total, count) if is_integer(x) else total / count


def _extreme(xp: Namespace, x: Array, axes: Axes, *, largest: bool) -> Array:
    if x.size:
        return (x.max if largest else x.min)(axis=axes, keepdims=True)
    if is_integer(x):
        low, high = limits(x.dtype)
    else:
        low, high = (False, True) if x.dtype == bool else (-np.inf, np.inf)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return xp.full(shape, low if largest else high, x.dtype)


def _real(x: Array) -> Array:
    return x.astype(np.float64) if is_integer(x) else x


def _log_sum_exp(xp: Namespace, x: Array, axes: Axes) -> Array:
    peak = _extreme(xp, _real(x), axes, largest=True)
    peak = xp.where(xp.isfinite(peak), peak, 0)
    return xp.log(_sum(xp, xp.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Namespace, Array, Axes], Array]] = {
    "ReduceL1": lambda xp, x, axes: _sum(xp, xp.abs(x), axes),
    "ReduceL2": lambda xp, x, axes: xp.sqrt(_sum(xp, xp.square(_real(x)), axes)),
    "ReduceLogSum": lambda xp, x, axes: xp.log(_sum(xp, _real(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda xp, x, axes: _extreme(xp, x, axes, largest=True),
    "ReduceMean": _mean,
    "ReduceMin": lambda xp, x, axes: _extreme(xp, x, axes, largest=False),
    "ReduceProd": lambda xp, x, axes: x.prod(axis=axes, keepdims=True),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda xp, x, axes: _sum(xp, x * x, axes),
}


@kernel(*_REDUCTIONS, host_inputs=(1,))
@in_float32
def reduce(
    xp: Namespace, x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0, call: Call
) -> Array:
    """`axes` is an attribute in the older versions and an input in the newer."""
    chosen = () if axes is None else axis_set(axes, x.ndim)
    if not chosen and not noop_with_empty_axes:
        chosen = tuple(range(x.ndim))
    reduced = _REDUCTIONS[call.op_type](xp, x, chosen)
    return reduced if keepdims or not chosen else reduced.squeeze(chosen)


@kernel("CumSum", "CumProd", host_inputs=(1,))
@in_float32
def running_total(xp: Namespace, x: Array, axis: Array, *, exclusive: int, reverse: int, call: Call) -> Array:
    axis = checked_axis(int(axis.item()), x.ndim)
    accumulate, neutral = (xp.cumsum, 0) if call.op_type == "CumSum" else (xp.cumprod, 1)
    order = along(axis, slice(None, None, -1 if reverse else 1))
    totals = accumulate(x[order], axis=axis, dtype=x.dtype)
    if exclusive:
        first = xp.full_like(totals[along(axis, slice(1))], neutral)
        totals = xp.concatenate((first, totals[along(axis, slice(-1))]), axis=axis)
    return totals[order]


@kernel("LogCumSumExp", host_only=True)
@in_float32
def running_log_sum_exp(xp: Namespace, x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, axis=checked_axis(axis, x.ndim), dtype=np.float64)
