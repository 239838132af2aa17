"""A node's attributes in one spelling, so that equal settings are equal however they were written."""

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
_WINDOW_DEFAULTS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}


class Setting:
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
        return self.proto.ints[:] or self.proto.floats[:] or self.proto.strings[:] or None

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
class Settings:
    """All the attributes of a node but its subgraphs."""

    chosen: Mapping[str, Setting]
    """Those that are not at their default."""
    written: Mapping[str, Setting]
    key: Hashable

    @classmethod
    def of(cls, attributes: Iterable[AttributeProto], scope: Scope, node: Node | None = None) -> Settings:
        written: dict[str, Setting] = {}
        for attribute in attributes:
            name = attribute.name
            while name in written:
                name += " (again)"
            written[name] = Setting(attribute, scope)
        chosen = {name: written[name] for name in sorted(written) if not _is_default(node, written[name])}
        return cls(chosen, written, tuple((name, setting.key) for name, setting in chosen.items()))

    def without(self, name: str) -> Settings:
        chosen = {other: setting for other, setting in self.chosen.items() if other != name}
        return Settings(
            chosen, self.written, tuple((other, setting.key) for other, setting in chosen.items())
        )


NO_SETTINGS = Settings({}, {}, ())


def default_of(node: Node | None, name: str) -> Setting | None:
    default = node.default_protos().get(name) if node else None
    return Setting(default, node.scope) if node and default is not None else None


def plain_item(item: Any) -> Any:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return float(str(np.float32(item))) if isinstance(item, float) else item


def _is_default(node: Node | None, setting: Setting) -> bool:
    if node is None or setting.proto.ref_attr_name:
        return False
    default = default_of(node, setting.proto.name)
    return (default is not None and default.key == setting.key) or _is_implied(node, setting)


def _is_implied(node: Node, setting: Setting) -> bool:
    """The defaults that a schema gives only in words."""
    if node.domain:
        return False
    name, values = setting.proto.name, setting.values
    if (node.op_type, name) == ("ConstantOfShape", "value"):
        return [tensor.fingerprint for tensor in setting.tensors] == [(TensorProto.FLOAT, (1,), bytes(4))]
    if not values:
        return False
    if node.op_type in traits.WINDOWED and name in _WINDOW_DEFAULTS:
        return set(values) == {_WINDOW_DEFAULTS[name]}
    if node.op_type == "Scan" and name.endswith(("axes", "directions")):
        return not any(values)
    if name == "activations" and (usual := _ACTIVATIONS.get(node.op_type)):
        return values in (usual, usual * 2)
    return (node.op_type, name) == ("Transpose", "perm") and values[::-1] == list(range(len(values)))


def _bare(attribute: AttributeProto) -> bytes:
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
