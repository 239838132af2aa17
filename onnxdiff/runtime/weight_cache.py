"""Weights that stay in the file until a kernel reads them, and go again afterwards."""

from __future__ import annotations

import math
import mmap
from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from onnxdiff.errors import InputError
from onnxdiff.model import Weights
from onnxdiff.model.weights import INLINE_BYTES
from onnxdiff.runtime.registry import Array
from onnxdiff.runtime.values import read_only

KEPT_BYTES = 512 << 20
"""A model whose weights fit in this keeps those that a node reads a second time, in a loop or a later run."""

_HANDED_OVER_BYTES = 64 << 20
# Below this, reading is as quick as mapping, and costs no descriptor.
_MAPPED_BYTES = 1 << 20


class Stored:
    """Stands for a large tensor among the values of a run."""

    __slots__ = ("dtype", "key", "nbytes", "shape", "tensor")

    def __init__(self, tensor: TensorProto | SparseTensorProto, dtype: np.dtype[Any]) -> None:
        self.tensor = tensor
        self.dtype = dtype
        self.shape = tuple(tensor.dims)
        self.nbytes = math.prod(self.shape) * dtype.itemsize
        is_stub = isinstance(tensor, TensorProto) and tensor.external_data
        self.key: Hashable = tensor.external_data[0].value if is_stub else self  # type: ignore[union-attr]


def value_of(tensor: TensorProto | SparseTensorProto, weights: Weights) -> Array | Stored:
    """A small tensor's value, or a stand-in for a large one."""
    elem_type = tensor.data_type if isinstance(tensor, TensorProto) else tensor.values.data_type
    try:
        dtype = helper.tensor_dtype_to_np_dtype(elem_type)
    except KeyError:
        raise InputError(f"{weights.origin}: a tensor has the unknown element type {elem_type}") from None
    if math.prod(tensor.dims) * dtype.itemsize > INLINE_BYTES:
        return Stored(tensor, dtype)
    return read_only(weights.array(tensor))


def is_mapped(value: object) -> bool:
    while isinstance(value, np.ndarray):
        value = value.base
    return isinstance(value.obj if isinstance(value, memoryview) else value, mmap.mmap)


class WeightCache:
    """Reads the weights for every session over one `Weights`, so that they share a budget."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._kept: dict[Hashable, Array] = {}
        self._room = KEPT_BYTES if weights.size <= KEPT_BYTES else 0
        self._handed_over: dict[Hashable, Array] = {}
        self.has_mapped = False
        self.traces = 0
        """How many runs are being stepped. While there are two, each leaves what it read for the other."""

    def read(self, stored: Stored, *, keep: bool = False) -> Array:
        """The aligned value. It is never a mapping, since it may go to BLAS: `util/sigbus.py` says why."""
        if (array := self._kept.get(stored.key)) is not None:
            return array
        if keep and stored.nbytes <= self._room:
            self._room -= stored.nbytes
            array = self._kept[stored.key] = read_only(self._weights.array(stored.tensor))
            return array
        if (array := self._handed_over.pop(stored.key, None)) is not None:
            return array
        array = read_only(self._weights.array(stored.tensor))
        if self.traces:
            self._hand_over(stored, array)
        return array

    def peek(self, stored: Stored, *, keep: bool = False) -> Array:
        """The value, perhaps unaligned, for one who will touch little of it."""
        if stored.nbytes < _MAPPED_BYTES or stored.key is stored or stored.key in self._kept:
            return self.read(stored, keep=keep)
        self.has_mapped = True
        with suppress(OSError):  # Out of descriptors, or a file system that cannot map.
            return read_only(self._weights.mapped(stored.tensor))
        return read_only(self._weights.array(stored.tensor))

    def keep_only_within(self, size: int) -> None:
        """If the model's weights are larger, none is kept from now on."""
        if self._weights.size > size:
            self._kept, self._room = {}, 0

    def skip(self, stored: Stored) -> None:
        """The run that it may have been left for does without it."""
        self._handed_over.pop(stored.key, None)

    def end_trace(self) -> None:
        self.traces -= 1
        if not self.traces:
            self._handed_over.clear()

    def _hand_over(self, stored: Stored, array: Array) -> None:
        waiting = self._handed_over
        while len(waiting) > 64 or sum(earlier.nbytes for earlier in waiting.values()) > _HANDED_OVER_BYTES:
            del waiting[next(iter(waiting))]
        waiting[stored.key] = array


_caches: WeakValueDictionary[int, WeightCache] = WeakValueDictionary()


def cache_for(weights: Weights) -> WeightCache:
    """It lives as long as a session does, and holds `weights`, so the id is never another's."""
    return _caches.get(id(weights)) or _caches.setdefault(id(weights), WeightCache(weights))
