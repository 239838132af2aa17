"""A node's attributes in one spelling, so that equal values are equal however they were written."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf import text_format
from onnx import AttributeProto, ModelProto, TensorProto

from onnxdiff.diff.graph.constants import Tensor
from onnxdiff.model import Node, Scope
from onnxdiff.model.attributes import type_of
from onnxdiff.model.traversal import graphs_in, tensors
from onnxdiff.opsets import traits

LONG_LIST = 4096
"""A forest's lists have millions of items. Each pass over one that is longer than this counts."""

_LONGEST_SHOWN = 16
_VALUE_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}
_TENSOR_FIELDS = ("t", "sparse_tensor", "tensors", "sparse_tensors")


class Attribute:
    """The value of one attribute. Two with the same `key` mean the same."""

    __slots__ = ("key", "proto", "tensors")

    def __init__(self, attribute: AttributeProto, scope: Scope) -> None:
        self.proto = attribute
        held = [attribute.t] if attribute.HasField("t") else attribute.tensors[:]
        sparse = (
            [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
        )
        # Only the default of a function's attribute can be a graph here.
        inner = [tensor for graph in graphs_in(attribute) for tensor in tensors(ModelProto(graph=graph))]
        self.tensors = [Tensor("", tensor, scope) for tensor in (*held, *sparse, *inner)]
        self.key = _bare(attribute), tuple((tensor.type_text, tensor.digest()) for tensor in self.tensors)

    @property
    def values(self) -> list[Any] | None:
        """The items of a list of numbers or strings."""
        return self.items[:] or None

    @property
    def items(self) -> Any:
        """The same, left in the protobuf."""
        return self.proto.ints or self.proto.floats or self.proto.strings

    def plain(self) -> Any:
        """As a JSON value. What is too long to show has a digest, so it still differs when the value does."""
        attribute = self.proto
        if attribute.ref_attr_name:
            return f"@{attribute.ref_attr_name}"
        if self.tensors:
            return ", ".join(tensor.describe(digest=True) for tensor in self.tensors)
        if (field := _VALUE_FIELDS.get(type_of(attribute))) is None:
            return text_format.MessageToString(AttributeProto.FromString(self.key[0]), as_one_line=True)
        value = getattr(attribute, field)
        if len(field) == 1:
            return plain_item(value)
        if len(value) <= _LONGEST_SHOWN:
            return [plain_item(item) for item in value]
        return f"{len(value):,} {field} sha256:{hashlib.sha256(self.key[0]).hexdigest()[:32]}"


@dataclass(frozen=True, slots=True)
class Attributes:
    """All the attributes of a node but its subgraphs."""

    non_default: Mapping[str, Attribute]
    written: Mapping[str, Attribute]
    key: Hashable

    @classmethod
    def of(cls, protos: Iterable[AttributeProto], scope: Scope, node: Node | None = None) -> Attributes:
        written: dict[str, Attribute] = {}
        for proto in protos:
            name = proto.name
            while name in written:
                name += " (again)"
            written[name] = Attribute(proto, scope)
        return cls._keyed(written, [name for name in sorted(written) if not _is_default(node, written[name])])

    def without(self, name: str) -> Attributes:
        return self._keyed(self.written, [other for other in self.non_default if other != name])

    @classmethod
    def _keyed(cls, written: Mapping[str, Attribute], non_default: list[str]) -> Attributes:
        key = tuple((name, written[name].key) for name in non_default)
        return cls({name: written[name] for name in non_default}, written, key)


NO_ATTRIBUTES = Attributes({}, {}, ())


def with_defaults(node: Node | None, *, format_1: bool) -> Node | None:
    """None if its defaults do not count: accepted findings of format 1 know none of onnxruntime's."""
    return None if format_1 and node and node.definition else node


def default_of(node: Node | None, name: str) -> Attribute | None:
    default = node.default_protos().get(name) if node else None
    return Attribute(default, node.scope) if node and default is not None else None


def plain_item(item: Any) -> Any:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return float(str(np.float32(item))) if isinstance(item, float) else item


def _is_default(node: Node | None, attribute: Attribute) -> bool:
    if node is None or attribute.proto.ref_attr_name:
        return False
    default = default_of(node, attribute.proto.name)
    return (default is not None and default.key == attribute.key) or _is_implied(node, attribute)


def _is_implied(node: Node, attribute: Attribute) -> bool:
    """The defaults that a schema gives only in words."""
    if node.domain:
        return False
    name, values = attribute.proto.name, attribute.values
    if (node.op_type, name) == ("ConstantOfShape", "value"):
        return [tensor.fingerprint for tensor in attribute.tensors] == [(TensorProto.FLOAT, (1,), bytes(4))]
    if not values:
        return False
    if node.op_type in traits.WINDOWED and name in traits.WINDOW_DEFAULTS:
        return set(values) == {traits.WINDOW_DEFAULTS[name]}
    if node.op_type == "Scan" and name.endswith(("axes", "directions")):
        return not any(values)
    if name == "activations" and (usual := traits.DEFAULT_ACTIVATIONS.get(node.op_type)):
        return values in ([*map(str.encode, usual)] * directions for directions in (1, 2))
    return (node.op_type, name) == ("Transpose", "perm") and values[::-1] == list(range(len(values)))


def _bare(attribute: AttributeProto) -> bytes:
    if len(attribute.ints) + len(attribute.floats) + len(attribute.strings) > LONG_LIST:
        name = AttributeProto(name=attribute.name).SerializeToString()
        fields = [field.name for field, _ in attribute.ListFields()]
        if fields == ["name", _VALUE_FIELDS.get(attribute.type), "type"]:
            return bytes(attribute.SerializeToString().removeprefix(name))
    bare = AttributeProto()
    bare.CopyFrom(attribute)
    bare.type = type_of(attribute)
    for field in ("name", "doc_string", *_TENSOR_FIELDS):
        bare.ClearField(field)
    # Some writers leave out a field that is zero or empty.
    for field in ("i", "s", "ref_attr_name"):
        if not getattr(bare, field):
            bare.ClearField(field)
    if str(bare.f) == "0.0":
        bare.ClearField("f")
    return bare.SerializeToString()
