"""The Reduce operators, running totals, and the operators that order values: ArgMax, TopK and Unique."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxdiff.opsets.types import limits
from onnxdiff.runtime.kernels.common.axes import along, axis_set, checked_axis
from onnxdiff.runtime.kernels.common.numeric import in_float32, is_integer, truncated_quotient, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

Axes = tuple[int, ...]

# Longest run of float32 values that may be added one after another without losing accuracy that matters.
_SHORT_SUM = 256
# Sorting a whole axis is faster than selecting first, unless it is this many times longer than k.
_SELECTION_RATIO = 8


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


@kernel("ArgMax", "ArgMin")
def index_of_extreme(
    xp: Namespace, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0, call: Call
) -> Array:
    axis = checked_axis(axis, x.ndim)
    find = xp.argmax if call.op_type == "ArgMax" else xp.argmin
    x = widen(x)
    keys = xp.flip(x, axis) if select_last_index else x
    found = find(keys, axis=axis, keepdims=True)
    if has_nan := x.dtype.kind == "f" and xp.isnan(xp.take_along_axis(keys, found, axis)).any():
        # As in onnxruntime, NaN wins in the first place and is skipped elsewhere.
        losing, extreme = (-np.inf, xp.max) if call.op_type == "ArgMax" else (np.inf, xp.min)
        peak = extreme(xp.where(xp.isnan(keys), losing, keys), axis=axis, keepdims=True)
        found = xp.argmax(keys == peak, axis=axis, keepdims=True)
    if select_last_index:
        found = x.shape[axis] - 1 - found
    if has_nan:
        found = xp.where(xp.isnan(x[along(axis, slice(1))]), 0, found)
    return (found if keepdims else found.squeeze(axis)).astype(np.int64, copy=False)


@kernel("TopK", host_inputs=(1,))
def top_k(xp: Namespace, x: Array, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Array:
    """`k` is an attribute before opset 10. Equal values keep their order, and NaN is the largest."""
    axis, k = checked_axis(axis, x.ndim), np.asarray(k).item()
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}, and the axis has {x.shape[axis]} elements")
    keys = xp.moveaxis(widen(x), axis, -1)
    if not largest:
        order = _smallest(xp, keys, k)
    elif is_integer(x):
        order = _smallest(xp, ~keys, k)
    elif not xp.isnan(keys).any():
        order = _smallest(xp, -keys, k)
    else:
        order = keys.shape[-1] - 1 - xp.argsort(keys[..., ::-1], axis=-1, kind="stable")[..., ::-1][..., :k]
    indices = xp.moveaxis(order, -1, axis).astype(np.int64)
    return xp.take_along_axis(x, indices, axis), indices


def _smallest(xp: Namespace, keys: Array, k: int) -> Array:
    """Where the k smallest keys are on the last axis, smallest first."""
    if xp is not np or not 0 < k * _SELECTION_RATIO < keys.shape[-1] or np.isnan(keys).any():
        return xp.argsort(keys, axis=-1, kind="stable")[..., :k]
    last = np.partition(keys, k - 1, axis=-1)[..., k - 1 : k]
    chosen = keys <= last
    if np.count_nonzero(chosen) > last.size * k:
        tied = keys == last
        room = k - (keys < last).sum(axis=-1, keepdims=True)
        chosen &= ~tied | (tied.cumsum(axis=-1) <= room)
    candidates = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
    order = np.take_along_axis(keys, candidates, -1).argsort(axis=-1, kind="stable")
    return np.take_along_axis(candidates, order, -1)


@kernel("Unique", host_only=True)
def unique(xp: Namespace, x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, ...]:
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = checked_axis(axis, x.ndim)
    keys = _slice_keys(np.moveaxis(widen(x), axis, 0))
    _, first, inverse, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return x[along(axis, first)], *(part.astype(np.int64) for part in (first, inverse, counts))


def _slice_keys(x: Array) -> Array:
    """One value for each slice of the first axis that sorts as the slice does."""
    if x.ndim == 1:
        return x
    if not x.size:
        return np.zeros(len(x))
    # Ranks stand in for the values because NumPy cannot compare rows of strings.
    ranks = np.unique(x, return_inverse=True)[1].reshape(len(x), math.prod(x.shape[1:]))
    return np.unique(ranks, axis=0, return_inverse=True)[1].reshape(-1)
