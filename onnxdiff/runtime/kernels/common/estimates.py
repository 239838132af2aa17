"""What size estimates and FLOP estimates share. `runtime/registry.py` has their contract."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnxdiff.runtime.registry import Array

PER_NODE = 1 << 18
"""The multiply-adds that fit in the time that it takes to start a kernel."""
WITHOUT_BLAS = 32
"""How much slower than BLAS a plain loop over the elements is."""
OBJECT_BYTES = 64
"""What Python takes for a small object: a string, a view in a sequence, an entry of a map."""


def numbers(values: Any) -> list[Any]:
    """A list that is an attribute in one version and an input, on either device, in another."""
    return [] if values is None else values if isinstance(values, list) else values.ravel().tolist()


def elements(x: Array) -> int:
    return math.prod(x.shape)


def nbytes(shape: Sequence[float], like: Array = None) -> float:
    """Of a tensor with the type of `like`, or else float32."""
    return math.prod(float(max(size, 0)) for size in shape) * (4 if like is None else like.dtype.itemsize)


def resized_nbytes(x: Array, sizes: Any, axes: Any = None) -> float:
    shape = list(x.shape)
    for axis, size in zip(numbers(axes) or range(len(shape)), numbers(sizes), strict=True):
        shape[axis] = size
    return nbytes(shape, x)


def broadcast_shape(*shapes: Sequence[int]) -> list[int]:
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    return [max(sizes) if all(sizes) else 0 for sizes in columns]
