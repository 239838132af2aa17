"""A constant value, the same whether a node, an initializer or a data file holds it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, helper

from onnxdiff.errors import InputError
from onnxdiff.model import Node, Scope
from onnxdiff.model.weights import INLINE_BYTES
from onnxdiff.opsets.types import bits_per_element, type_name

CHUNK = 1 << 17
"""Elements read at a time: two chunks and their difference fit in a core's cache."""
FEW = 8
"""Up to this many values are written out in a report."""
LONGEST_ARITHMETIC = 16
"""So many nodes may lie between an integer and the shape that it becomes a part of."""

_SAMPLE = 64


class Tensor:
    __slots__ = (
        "_flat",
        "count",
        "elem_type",
        "fingerprint",
        "is_exact",
        "is_readable",
        "name",
        "node",
        "positions",
        "raw",
        "scope",
        "shape",
        "tensor",
    )

    def __init__(
        self, name: str, tensor: TensorProto | SparseTensorProto, scope: Scope, node: Node | None = None
    ) -> None:
        self.name, self.tensor, self.scope, self.node = name, tensor, scope, node
        self.elem_type: int = (tensor if isinstance(tensor, TensorProto) else tensor.values).data_type
        self.shape: tuple[int, ...] = tuple(tensor.dims[:])
        self.count = math.prod(self.shape)
        self.is_readable = True
        self.is_exact = True
        """Whether the fingerprint holds every value, and not just a sample."""
        self.raw = b""
        """The bytes of a small tensor that holds them just as an array does."""
        self._flat: NDArray[Any] | None = None
        self.positions: NDArray[Any] | None = None
        """The flat positions that a sparse tensor stores, in order."""
        self.fingerprint: Hashable = (self.elem_type, self.shape, self._content_key())

    def _content_key(self) -> Hashable:
        # 0 unless raw data holds the elements just as an array does.
        tensor, size = self.tensor, bits_per_element(self.elem_type) // 8 * self.count
        if (
            isinstance(tensor, TensorProto)
            and 0 < size <= INLINE_BYTES
            and len(raw := tensor.raw_data) == size
        ):
            self.raw = raw
            return raw
        if not self._open():
            self.is_readable = False
            nameless = type(tensor).FromString(tensor.SerializeToString())
            (nameless if isinstance(nameless, TensorProto) else nameless.values).ClearField("name")
            return ("damaged", nameless.SerializeToString())
        self.is_exact = (size or self.count) <= INLINE_BYTES
        return _as_bytes(self.read(0, self.count) if self.is_exact else self.sample())

    def _open(self) -> bool:
        """Decode what the protobuf itself holds. False if that is not a tensor of its type and shape."""
        tensor, weights = self.tensor, self.scope.model.weights
        if min(self.shape, default=0) < 0:
            return False
        with suppress(InputError, ValueError, TypeError):
            if isinstance(tensor, SparseTensorProto):
                values, where = self._decoded(tensor.values), weights.array(tensor.indices)
                where = np.ravel_multi_index(tuple(where.T), self.shape) if where.ndim == 2 else where
                order = np.argsort(where, kind="stable")
                if where.shape != values.shape or (where < 0).any() or (where >= self.count).any():
                    return False
                self._flat, self.positions = values[order], where[order].astype(np.int64)
                return True
            if weights.blob(tensor):
                return self.is_numeric
            self._flat = self._decoded(tensor)
            return self._flat.size == self.count
        return False

    def _decoded(self, tensor: TensorProto) -> NDArray[Any]:
        if tensor.data_type == TensorProto.STRING:
            return np.array(tensor.string_data[:], object)
        return self.scope.model.weights.array(tensor).reshape(-1)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """A flat range of the values. `start` is a multiple of 8."""
        if self.positions is not None:
            return self.at(np.arange(start, min(stop, self.count)))
        if self._flat is not None:
            return self._flat[start:stop]
        if self.raw:
            return np.frombuffer(self.raw, helper.tensor_dtype_to_np_dtype(self.elem_type))[start:stop]
        assert isinstance(self.tensor, TensorProto)
        return self.scope.model.weights.elements(self.tensor, start, stop)

    def array(self) -> NDArray[Any]:
        return self.read(0, self.count).reshape(self.shape)

    def sample(self) -> NDArray[Any]:
        # From the middle, since the first row of an embedding is often all zeros.
        start = max(self.count - _SAMPLE, 0) // 16 * 8
        return self.read(start, start + _SAMPLE)

    def at(self, positions: NDArray[Any]) -> NDArray[Any]:
        """A sparse tensor's values at flat positions."""
        assert self._flat is not None and self.positions is not None
        values = np.zeros(len(positions), self._flat.dtype)
        if values.dtype == object:
            values.fill(b"")
        if self._flat.size:
            nearest = np.searchsorted(self.positions, positions, "right") - 1
            stored = self.positions[nearest] == positions
            values[stored] = self._flat[nearest[stored]]
        return values

    @property
    def bits(self) -> int:
        return bits_per_element(self.elem_type)

    @property
    def is_numeric(self) -> bool:
        return self.bits > 0

    @property
    def is_integral(self) -> bool:
        return _is_integral(self.elem_type)

    @property
    def is_default(self) -> bool:
        """Whether it is an input of the model too, so that a caller may override it."""
        return self.scope.is_overridable(self.name) and not (self.scope.parent or self.scope.label)

    @property
    def where(self) -> str:
        return f"{self.scope.where} > {self.name}" if self.scope.where else self.name

    @property
    def type_text(self) -> str:
        return _type_text(self.elem_type, self.shape)

    def describe(self, *, digest: bool = False) -> str:
        """Its type, then its values if they are few, or else their digest if that is asked for."""
        if self.is_readable and self.count <= FEW:
            values = ", ".join(map(_literal, self.read(0, FEW)))
            return f"{self.type_text} {{{values}}}"
        return f"{self.type_text} sha256:{self.digest()}" if digest else self.type_text

    def digest(self) -> str:
        total = hashlib.sha256()
        if not self.is_readable:
            total.update(repr(self.fingerprint).encode())
        elif self.positions is not None:
            total.update(self.positions.tobytes() + _as_bytes(self.at(self.positions)))
        else:
            for start in range(0, self.count, CHUNK):
                total.update(_as_bytes(self.read(start, start + CHUNK)))
        return total.hexdigest()[:32]


@cache
def _is_integral(elem_type: int) -> bool:
    return type_name(elem_type).startswith(("int", "uint", "bool"))


@lru_cache(1024)
def _type_text(elem_type: int, shape: tuple[int, ...]) -> str:
    return f"{type_name(elem_type)}{list(shape)}"


def _as_bytes(values: NDArray[Any]) -> bytes:
    return repr(values.tolist()).encode() if values.dtype == object else values.tobytes()


def _literal(value: Any) -> str:
    return repr(value.decode(errors="backslashreplace")) if isinstance(value, bytes) else str(value)
