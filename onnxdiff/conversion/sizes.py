"""How large a model is, before and after a conversion."""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import LARGEST_TABLE
from onnxdiff.model import Model
from onnxdiff.model.traversal import bodies, tensors
from onnxdiff.model.weights import byte_size


class Size(NamedTuple):
    nodes: int
    bytes: int
    """Of the model with its weights inside, to within a few for each weight."""
    weight_bytes: int


def size_of(model: Model) -> Size:
    total, weights = model.proto.ByteSize(), 0
    for tensor in tensors(model.proto):
        if blob := model.weights.blob(tensor):
            total += blob.length - TensorProto(external_data=tensor.external_data).ByteSize()
        length = blob.length if blob else byte_size(tensor) if tensor.dims else 0
        # Axes, shapes and tables of indices are no weights, however many of them the rewrites add.
        is_table = tensor.data_type == TensorProto.INT64 and length <= 8 * LARGEST_TABLE
        weights += 0 if is_table else length
    return Size(sum(len(body.node) for body in bodies(model.proto)), total, weights)


def bytes_text(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count} B"
