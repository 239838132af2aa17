"""Tensor values on demand. A large tensor is a stub in the protobuf, and its bytes stay where they are."""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from onnxdiff.errors import InputError
from onnxdiff.model.storage import Blob, Bytes, SourceFile
from onnxdiff.opsets.contrib.body import require
from onnxdiff.opsets.types import bits_per_element

INLINE_BYTES = 1024
"""Tensors up to this size stay in the protobuf, where shape inference can read them."""

# The checker accepts a location that starts with "#". The token keeps a file from forging a stub.
STUB_PREFIX = f"#{secrets.token_hex(8)}-"


def byte_size(tensor: TensorProto) -> int:
    return -(-math.prod(tensor.dims[:]) * bits_per_element(tensor.data_type) // 8)


def is_stub(tensor: TensorProto) -> bool:
    return len(tensor.external_data) == 1 and str(tensor.external_data[0].value).startswith(STUB_PREFIX)


def placement_of(tensor: TensorProto) -> TensorProto:
    placement = TensorProto(external_data=tensor.external_data)
    if tensor.HasField("data_location"):
        placement.data_location = tensor.data_location
    return placement


def place(tensor: TensorProto, placement: TensorProto) -> None:
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    tensor.MergeFrom(placement)


class Weights:
    """The bytes behind the stubs of one model, and of the models derived from it."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.files: list[SourceFile] = []
        """Every file that the model depends on, its own first."""
        self.blobs: dict[str, Blob] = {}
        self.size = 0
        """The bytes of all blobs."""
        self._views: dict[tuple[str, int, tuple[int, ...]], TensorProto] = {}

    def close(self) -> None:
        """Give the files back. Their weights can still be read, as long as they stay where they are."""
        with ExitStack() as stack:
            for file in self.files:
                stack.callback(file.release)

    def require_unchanged(self) -> None:
        """Raises `InputError` if what was computed so far may come from a file that has changed."""
        for file in self.files:
            file.require_unchanged()

    def stub(self, tensor: TensorProto, blob: Blob) -> None:
        location = f"{STUB_PREFIX}{len(self.blobs)}#"
        self.blobs[location] = blob
        self.size += blob.length
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)

    def blob(self, tensor: TensorProto) -> Blob | None:
        """None for a tensor that holds its own values."""
        return self.blobs.get(tensor.external_data[0].value) if tensor.external_data else None

    def view(self, tensor: TensorProto, elem_type: int, dims: Sequence[int]) -> TensorProto:
        """The same bytes as a tensor of another type or shape. A stub's stay where they are."""
        view = TensorProto(data_type=elem_type, dims=dims)
        if (blob := self.blob(tensor)) is None:
            view.raw_data = numpy_helper.from_array(self.array(tensor)).raw_data
            return view
        # It needs a location of its own, since that is what values are cached by.
        if (key := (tensor.external_data[0].value, elem_type, tuple(dims))) not in self._views:
            self.stub(view, blob)
            self.size -= blob.length
            self._views[key] = view
        return self._views[key]

    def array(self, tensor: TensorProto | SparseTensorProto) -> NDArray[Any]:
        """The dense value, aligned. Treat it as read-only."""
        if isinstance(tensor, SparseTensorProto):
            return self._densify(tensor)
        if blob := self.blob(tensor):
            return _decode(blob.read(), tensor.data_type, math.prod(tensor.dims)).reshape(tensor.dims)
        if tensor.data_location == TensorProto.EXTERNAL:
            raise InputError(f"{self.origin}: external tensor {tensor.name!r} names no data file")
        try:
            if tensor.data_type == TensorProto.STRING:
                texts = [text.decode(errors="surrogateescape") for text in tensor.string_data]
                return np.array(texts, object).reshape(tensor.dims)
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.origin}: tensor {tensor.name!r} is damaged: {error}") from error

    def mapped(self, tensor: TensorProto | SparseTensorProto) -> NDArray[Any]:
        """The value without reading it. It may be unaligned, and it holds a descriptor while it lives."""
        if isinstance(tensor, TensorProto) and (blob := self.blob(tensor)):
            return _decode(blob.map(), tensor.data_type, math.prod(tensor.dims)).reshape(tensor.dims)
        return self.array(tensor)

    def elements(self, tensor: TensorProto, start: int, stop: int) -> NDArray[Any]:
        """A flat range of a stub's elements. For types narrower than a byte, `start` is a multiple of 8."""
        bits, stop = bits_per_element(tensor.data_type), min(stop, math.prod(tensor.dims))
        data = self.blobs[tensor.external_data[0].value].read(start * bits // 8, -(-stop * bits // 8))
        return _decode(data, tensor.data_type, stop - start)

    def _densify(self, sparse: SparseTensorProto) -> NDArray[Any]:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        try:
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            if values.dtype == object:
                dense.fill("")
            if indices.ndim == 2:
                dense[tuple(indices.T)] = values
            else:
                dense.reshape(-1)[indices] = values
        except (ValueError, IndexError, MemoryError) as error:
            raise InputError(f"{self.origin}: tensor {sparse.values.name!r} is damaged: {error}") from error
        return dense


def _decode(data: Bytes, elem_type: int, count: int) -> NDArray[Any]:
    if bits_per_element(elem_type) < 8:
        return numpy_helper.to_array(TensorProto(data_type=elem_type, dims=[count], raw_data=data.tobytes()))
    return data.view(helper.tensor_dtype_to_np_dtype(elem_type))


class BoundTensor(NamedTuple):
    """A weight as the definition of one of onnxruntime's operators reads it."""

    tensor: TensorProto
    weights: Weights

    def array(self) -> NDArray[Any]:
        return self.weights.array(self.tensor)

    def view(self, elem_type: int, dims: Sequence[int]) -> TensorProto:
        fits = byte_size(TensorProto(data_type=elem_type, dims=dims)) == byte_size(self.tensor)
        require(fits, f"the size of {self.tensor.name!r} does not fit its attributes")
        return self.weights.view(self.tensor, elem_type, dims)
