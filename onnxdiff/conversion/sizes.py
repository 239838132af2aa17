"""How large a model is, before and after a conversion."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import LARGEST_TABLE
from onnxdiff.model import Model
from onnxdiff.model.traversal import tensors
from onnxdiff.model.weights import byte_size
from onnxdiff.opsets.domains import domain_label
from onnxdiff.util.wording import counted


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
    return Size(sum(len(scope.proto.node) for scope in model.scopes()), total, weights)


def bytes_text(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count} B"


def changes(
    source: Model, result: Model, domains: Container[str], sizes: tuple[Size, Size]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The versions and sizes of both: lines for people, and figures for programs."""
    old, new = sizes
    moves = {
        domain_label(domain): [source.opsets.get(domain), opset]
        for domain, opset in result.opsets.items()
        if domain in domains or opset != source.opsets.get(domain, opset)
    }
    ir_versions: list[int | None] = [source.proto.ir_version, result.proto.ir_version]
    steps = [
        f"{label} {end}" if start == end else f"{label} {start or 'none'} -> {end}"
        for label, (start, end) in [*moves.items(), ("IR", ir_versions)]
    ]
    lines = {
        "opset": ", ".join(steps),
        "size": f"{old.nodes:,} -> {counted(new.nodes, 'node')}, "
        f"{bytes_text(old.bytes)} -> {bytes_text(new.bytes)}",
    }
    figures = {name: [getattr(old, name), getattr(new, name)] for name in Size._fields}
    return lines, {"opsets": moves, "ir_version": ir_versions, **figures}
