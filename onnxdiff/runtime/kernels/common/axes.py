"""Checked axes and indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxdiff.runtime.registry import Array, Namespace


def integers(values: Array | Sequence[int]) -> list[int]:
    """A list that is an attribute in one version and a host input in the next, as Python integers."""
    return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)


def checked_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Array | Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes counted from the front, in the order given."""
    checked = tuple(checked_axis(axis, rank) for axis in integers(axes))
    if len(set(checked)) != len(checked):
        raise ValueError(f"axes {integers(axes)} name an axis twice")
    return checked


def axis_set(axes: Array | Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes counted from the front, for an operator to which naming one twice makes no difference."""
    return tuple(sorted({checked_axis(axis, rank) for axis in integers(axes)}))


def checked_indices(xp: Namespace, indices: Array, size: int) -> Array:
    """The indices counted from the front. CuPy would silently wrap one that is out of range."""
    if not indices.size:
        return indices
    low, high = (int(indices.min()), int(indices.max())) if indices.size > 1 else (indices.item(),) * 2
    if low < -size or high >= size:
        raise ValueError(f"index {low if low < -size else high} is out of range for an axis of size {size}")
    return indices if low >= 0 else xp.where(indices < 0, indices + size, indices)


def along(axis: int, index: slice | Array) -> tuple[slice | Array, ...]:
    """A subscript that applies `index` to one axis, counted from the front."""
    return (slice(None),) * axis + (index,)
