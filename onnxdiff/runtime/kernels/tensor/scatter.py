"""Operators that write elements by index into a copy of a tensor."""

from __future__ import annotations

import numpy as np

from onnxdiff.runtime.kernels.common.axes import checked_axis
from onnxdiff.runtime.kernels.common.checks import check_choice, check_shape
from onnxdiff.runtime.kernels.common.numeric import is_integer, narrow, on_host, widen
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
    # The extra axis gives scalar coordinates and empty tuples an array to be indexed by.
    whole = xp.zeros((1, *indices.shape[:-1]), np.int64)
    return _scatter(xp, data[None], (whole, *coordinates), updates[None], reduction)[0, ...]


def _scatter(xp: Namespace, data: Array, where: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction == "none":
        result = data.copy()
        result[where] = updates
        return result
    check_choice("reduction", reduction, ("none", *_COMBINERS, "mean"))
    if xp is not np and (reduction in ("mean", "mul") or widen(data).dtype not in (np.float32, np.float64)):
        # CuPy has no `multiply.at`, and atomic updates for only some types.
        host_where = tuple(on_host(xp, part) for part in where)
        return xp.asarray(_scatter(np, on_host(xp, data), host_where, on_host(xp, updates), reduction))
    if reduction == "mean":
        return _scatter_mean(data, where, updates)
    result = widen(data).copy()
    getattr(xp, _COMBINERS[reduction]).at(result, where, widen(updates))
    return narrow(result, data.dtype)


def _scatter_mean(data: Array, where: tuple[Array, ...], updates: Array) -> Array:
    def total(start: Array, terms: Array) -> Array:
        return _scatter(np, start, where, terms, "add")

    if data.dtype.kind in "bcO":
        raise ValueError("the mean needs integer or floating-point data")
    # Python's integers hold the sum of int64 values without overflow.
    exact = (object if data.itemsize == 8 else np.int64) if is_integer(data) else np.float64
    counts = total(np.ones(data.shape, exact), np.ones(updates.shape, exact))
    sums = total(data.astype(exact), updates.astype(exact))
    return narrow(sums // counts if is_integer(data) else sums / counts, data.dtype)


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
