"""Operators that read elements by index or by condition."""

from __future__ import annotations

import numpy as np

from onnxdiff.runtime.kernels.common.axes import along, checked_axis, checked_indices
from onnxdiff.runtime.kernels.common.checks import check_rank
from onnxdiff.runtime.kernels.common.estimates import elements, nbytes
from onnxdiff.runtime.kernels.common.numeric import widen, zero_of
from onnxdiff.runtime.registry import Array, Namespace, kernel


@kernel("Gather", size=lambda data, indices, axis: data.nbytes / data.shape[axis] * elements(indices))
def gather(xp: Namespace, data: Array, indices: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, data.ndim)
    # A subscript reads only the rows asked for; `take` first copies the whole of an unaligned table.
    return data[(*along(axis, checked_indices(xp, indices, data.shape[axis])), ...)]


def element_coordinates(xp: Namespace, data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The subscript of `data` that GatherElements and ScatterElements mean."""
    axis = checked_axis(axis, data.ndim)
    others = (other for other in range(data.ndim) if other != axis)
    if indices.ndim != data.ndim or any(indices.shape[other] > data.shape[other] for other in others):
        raise ValueError("indices must have the rank of the data, and be no larger on the other axes")
    grid = _grid(xp, indices.shape, indices.ndim)
    return (*grid[:axis], checked_indices(xp, indices, data.shape[axis]), *grid[axis + 1 :])


def tuple_coordinates(xp: Namespace, data: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """The subscript of `data` that GatherND and ScatterND mean."""
    if not 0 <= batch_dims < indices.ndim or indices.shape[-1] > data.ndim - batch_dims:
        raise ValueError("the last axis of the indices must name no more axes than the data has")
    if indices.shape[:batch_dims] != data.shape[:batch_dims]:
        raise ValueError(f"the first {batch_dims} axes of the data and the indices must be equal")
    sizes = data.shape[batch_dims : batch_dims + indices.shape[-1]]
    columns = (checked_indices(xp, indices[..., column], size) for column, size in enumerate(sizes))
    return (*_grid(xp, data.shape[:batch_dims], indices.ndim - 1), *columns)


def _grid(xp: Namespace, sizes: tuple[int, ...], rank: int) -> list[Array]:
    return [xp.arange(size).reshape(size, *[1] * (rank - axis - 1)) for axis, size in enumerate(sizes)]


@kernel("GatherElements")
def gather_elements(xp: Namespace, data: Array, indices: Array, *, axis: int) -> Array:
    return data[element_coordinates(xp, data, indices, axis)]


def _gather_nd_size(data: Array, indices: Array, *, batch_dims: int = 0) -> float:
    return nbytes(indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :], data)


@kernel("GatherND", size=_gather_nd_size)
def gather_tuples(xp: Namespace, data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    coordinates = tuple_coordinates(xp, data, indices, batch_dims)
    if not indices.shape[-1]:
        raise ValueError("the last axis of the indices is empty")
    return data[(*coordinates, ...)]


@kernel("Compress")
def compress(xp: Namespace, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    check_rank("condition", condition, 1)
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = checked_axis(axis, x.ndim)
    return x[along(axis, xp.flatnonzero(condition[: x.shape[axis]]))]


@kernel("NonZero", size=lambda x: int(x.astype(bool).sum()) * x.ndim * 8)
def non_zero(xp: Namespace, x: Array) -> Array:
    chosen = widen(x) != zero_of(x.dtype)
    if not x.ndim:
        return xp.zeros((0, int(chosen)), np.int64)
    return xp.stack(xp.nonzero(chosen)).astype(np.int64, copy=False)


@kernel("ReverseSequence", host_inputs=(1,))
def reverse_sequence(xp: Namespace, x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise ValueError("batch_axis and time_axis must be the first two axes of the input")
    batch, duration = x.shape[batch_axis], x.shape[time_axis]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > duration)).any():
        raise ValueError(f"sequence_lens must hold {batch} lengths from 0 to {duration}")
    times, ends = np.arange(duration), lengths[:, None]
    source = xp.asarray(np.where(times < ends, ends - 1 - times, times))
    return x[source.T, xp.arange(batch)] if batch_axis else x[xp.arange(batch)[:, None], source]
