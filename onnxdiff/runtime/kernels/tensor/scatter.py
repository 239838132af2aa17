"""Operators that write elements by index into a copy of a tensor."""

from __future__ import annotations

import math

import numpy as np

from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.checks import check_choice, check_shape
from onnxdiff.runtime.kernels.common.numeric import is_integer, narrow, require_host, widen
from onnxdiff.runtime.kernels.tensor.gather import element_coordinates, tuple_coordinates
from onnxdiff.runtime.registry import Array, Namespace, kernel

_COMBINERS = {"add": "add", "max": "maximum", "min": "minimum", "mul": "multiply"}


@kernel("Scatter", "ScatterElements")
def scatter_elements(
    xp: Namespace, data: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    check_shape("updates", updates, indices.shape)
    return _scatter(xp, data, element_coordinates(xp, data, indices, axis), updates, reduction)


@kernel("ScatterND")
def scatter_tuples(
    xp: Namespace, data: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    coordinates = tuple_coordinates(xp, data, indices)
    check_shape("updates", updates, indices.shape[:-1] + data.shape[len(coordinates) :])
    return _scatter(xp, data, coordinates, updates, reduction)


def _scatter(xp: Namespace, data: Array, where: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    """`where` names the leading axes. They become one, and the updates a list in row-major order."""
    check_choice("reduction", reduction, ("none", *_COMBINERS, "mean"))
    sizes, rest = data.shape[: len(where)], data.shape[len(where) :]
    targets = xp.zeros(updates.shape[: updates.ndim - len(rest)], np.int64)
    for axis, coordinate in enumerate(where):
        targets += coordinate.astype(np.int64, copy=False) * math.prod(sizes[axis + 1 :])
    rows = data.copy().reshape(math.prod(sizes), *rest)
    targets, updates = targets.reshape(-1), updates.reshape(targets.size, *rest)
    if reduction == "none":
        assign_rows(xp, rows, targets, updates)
    elif reduction == "mean":
        rows = _mean_rows(xp, rows, targets, updates)
    else:
        rows = _reduce_rows(xp, widen(rows), targets, widen(updates), reduction)
    return narrow(rows, data.dtype).reshape(data.shape)


def assign_rows(xp: Namespace, rows: Array, targets: Array, updates: Array) -> None:
    """`rows[targets] = updates`, where the last of several updates stays. On a GPU they would race."""
    if xp is not np:
        order = xp.argsort(targets, kind="stable")
        kept = order[_run_ends(xp, targets[order])]
        targets, updates = targets[kept], updates[kept]
    rows[targets] = updates


def _reduce_rows(xp: Namespace, rows: Array, targets: Array, updates: Array, reduction: str) -> Array:
    """Combine each update into its row, in place."""
    combine = getattr(xp, _COMBINERS[reduction])
    if xp is np:
        combine.at(rows, targets, updates)
        return rows
    # CuPy's `at` lacks most types, rounds float64, drops NaN and adds in no fixed order. So the updates of
    # a row are put side by side, and each pass doubles how many of them the last one stands for.
    order = xp.argsort(targets, kind="stable")
    targets, updates, reach = targets[order], updates[order], 1
    while (later := xp.flatnonzero(targets[reach:] == targets[:-reach]) + reach).size:
        updates[later] = combine(updates[later - reach], updates[later])
        reach *= 2
    ends = _run_ends(xp, targets)
    rows[targets[ends]] = combine(rows[targets[ends]], updates[ends])
    return rows


def _run_ends(xp: Namespace, ascending: Array) -> Array:
    """Where each run of equal values has its last."""
    is_end = xp.ones(len(ascending), bool)
    is_end[:-1] = ascending[:-1] != ascending[1:]
    return xp.flatnonzero(is_end)


def _mean_rows(xp: Namespace, rows: Array, targets: Array, updates: Array) -> Array:
    if rows.dtype.kind in "bcO":
        raise ValueError("the mean needs integer or floating-point data")
    exact = (object if rows.itemsize == 8 else np.int64) if is_integer(rows) else np.float64
    if exact is object:
        require_host(xp, "only Python's integers hold the sum of 64-bit ones")
    counts = _reduce_rows(xp, xp.ones(rows.shape, exact), targets, xp.ones(updates.shape, exact), "add")
    sums = _reduce_rows(xp, rows.astype(exact), targets, updates.astype(exact), "add")
    return sums // counts if is_integer(rows) else sums / counts


@kernel("TensorScatter", host_inputs=(2,))
def update_cache(
    xp: Namespace, cache: Array, update: Array, starts: Array = None, *, axis: int, mode: str
) -> Array:
    axis = checked_axis(axis, cache.ndim)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ValueError("axis must not be the batch axis, and mode must be 'linear' or 'circular'")
    batch, capacity = cache.shape[0], cache.shape[axis]
    length = update.shape[checked_axis(axis, update.ndim)]
    if length > capacity or update.shape != (*cache.shape[:axis], length, *cache.shape[axis + 1 :]):
        raise ValueError("the update must have the shape of the cache, or be shorter on the sequence axis")
    starts = np.zeros(batch, np.int64) if starts is None else starts
    check_shape("write_indices", starts, (batch,))
    if mode == "linear" and ((starts < 0) | (starts > capacity - length)).any():
        raise ValueError(f"write_indices must be from 0 to {capacity - length}")
    positions = xp.asarray((starts[:, None] + np.arange(length)) % max(capacity, 1))
    result = cache.copy()
    xp.moveaxis(result, axis, 1)[xp.arange(batch)[:, None], positions] = xp.moveaxis(update, axis, 1)
    return result
