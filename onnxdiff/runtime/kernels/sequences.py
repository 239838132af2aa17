"""Sequences and optionals."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.axes import along, checked_axis, integers
from onnxdiff.runtime.kernels.common.estimates import OBJECT_BYTES
from onnxdiff.runtime.registry import Array, Namespace, kernel


@kernel("SequenceEmpty")
def sequence_empty(xp: Namespace, *, dtype: int = 0) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def sequence_construct(xp: Namespace, *tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("SequenceLength")
def sequence_length(xp: Namespace, sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


def _index(position: Array, length: int, last: int) -> int:
    if not -length <= (index := position.item()) <= last:
        raise ValueError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


@kernel("SequenceAt", host_inputs=(1,))
def sequence_at(xp: Namespace, sequence: list[Array], position: Array) -> Array:
    return sequence[_index(position, len(sequence), len(sequence) - 1)]


@kernel("SequenceInsert", host_inputs=(2,))
def sequence_insert(xp: Namespace, sequence: list[Array], x: Array, position: Array = None) -> list[Array]:
    if sequence and sequence[0].dtype != x.dtype:
        raise ValueError(f"the sequence holds {sequence[0].dtype}")
    longer = sequence.copy()
    longer.insert(len(sequence) if position is None else _index(position, len(sequence), len(sequence)), x)
    return longer


@kernel("SequenceErase", host_inputs=(1,))
def sequence_erase(xp: Namespace, sequence: list[Array], position: Array = None) -> list[Array]:
    index = _index(np.array(-1) if position is None else position, len(sequence), len(sequence) - 1)
    return sequence[:index] + sequence[index + 1 :]


def _parts_size(x: Array, split: Array = None, *, axis: int, **_: Any) -> float:
    return x.shape[axis] / (1 if split is None else split.item()) * 4 * OBJECT_BYTES


@kernel("SplitToSequence", host_inputs=(1,), size=_parts_size)
def split_to_sequence(xp: Namespace, x: Array, split: Array = None, *, axis: int, keepdims: int) -> Any:
    axis = checked_axis(axis, x.ndim)
    length = x.shape[axis]
    if split is None or not split.ndim:
        if (size := 1 if split is None else split.item()) < 1:
            raise ValueError(f"split is {size}, and must be positive")
        bounds = [*range(0, length, size), length]
    else:
        if min(sizes := integers(split), default=0) < 0 or sum(sizes) != length:
            raise ValueError(f"cannot split {length} elements into parts of {sizes}")
        bounds = list(itertools.accumulate(sizes, initial=0))
    parts = [x[along(axis, slice(start, end))] for start, end in itertools.pairwise(bounds)]
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@kernel("ConcatFromSequence", size=lambda sequence, **_: sum(x.nbytes for x in sequence))
def concat_from_sequence(xp: Namespace, sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    return (xp.stack if new_axis else xp.concatenate)(sequence, axis=axis)


@kernel("Optional")
def optional(xp: Namespace, value: Any = None, *, type: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def optional_has_element(xp: Namespace, value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def optional_get_element(xp: Namespace, value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
