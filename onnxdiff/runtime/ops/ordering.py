"""Operators that rank or sort values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxdiff.runtime.ops.axes import along, checked_axis
from onnxdiff.runtime.ops.numeric import is_integer, widen
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

# Sorting a whole axis is faster than selecting first, unless it is this many times longer than k.
_SELECTION_RATIO = 8


@kernel("ArgMax", "ArgMin")
def index_of_extreme(
    xp: Namespace, x: Array, *, axis: int, keepdims: int, select_last_index: int = 0, call: Call
) -> Array:
    axis = checked_axis(axis, x.ndim)
    find = xp.argmax if call.op_type == "ArgMax" else xp.argmin
    found = find(widen(xp.flip(x, axis) if select_last_index else x), axis=axis, keepdims=bool(keepdims))
    return (x.shape[axis] - 1 - found if select_last_index else found).astype(np.int64, copy=False)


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
    _, first, inverse, counts = np.unique(
        _slice_keys(np.moveaxis(widen(x), axis, 0)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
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
