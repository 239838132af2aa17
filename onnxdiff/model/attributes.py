"""Attribute values as Python values, and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.defs import OpSchema

from onnxdiff.model.weights import Weights

_LIST_TYPES = {AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS, AttributeProto.TENSORS}
_TYPE_BY_FIELD = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}
_LITERAL_TYPES = {"f": TensorProto.FLOAT, "i": TensorProto.INT64, "s": TensorProto.STRING}
_CONSTANT_TYPES = {"value": AttributeProto.TENSOR, "sparse_value": AttributeProto.SPARSE_TENSOR} | {
    f"value_{kind}": getattr(AttributeProto, kind.upper())
    for kind in ("float", "floats", "int", "ints", "string", "strings")
}


@dataclass(frozen=True, slots=True)
class Reference:
    """An attribute that a function's caller supplies, where no caller is at hand."""

    name: str


class UnboundAttribute(LookupError):
    """The value of a `Reference` was asked for."""


def type_of(attribute: AttributeProto) -> Any:
    """Models older than IR 2 do not state it."""
    if attribute.type:
        return attribute.type
    present = (field.name for field, _ in attribute.ListFields())
    return next((_TYPE_BY_FIELD[name] for name in present if name in _TYPE_BY_FIELD), attribute.type)


def decode(attribute: AttributeProto, weights: Weights) -> Any:
    """Strings become `str` and tensors become arrays."""
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name)
    match type_of(attribute):
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return attribute.ints[:]
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.FLOATS:
            return attribute.floats[:]
        case AttributeProto.STRING:
            return attribute.s.decode(errors="surrogateescape")
        case AttributeProto.STRINGS:
            texts = attribute.strings[:]
            return list(map({text: text.decode(errors="surrogateescape") for text in set(texts)}.get, texts))
        case AttributeProto.TENSOR:
            return weights.array(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return weights.array(attribute.sparse_tensor)
        case AttributeProto.TENSORS | AttributeProto.SPARSE_TENSORS:
            return [weights.array(tensor) for tensor in attribute.tensors or attribute.sparse_tensors]
    return helper.get_attribute_value(attribute)


def kind_of(spec: OpSchema.Attribute) -> Any:
    """The schema's attribute type, as `AttributeProto` numbers it."""
    return spec.type.value  # type: ignore[attr-defined]


def encode(name: str, value: Any, kind: int | None = None) -> AttributeProto:
    """`kind` is the type that the schema asks for, which settles empty lists and whole floats."""
    if isinstance(value, np.ndarray | np.generic):
        is_tensor = kind in (None, AttributeProto.TENSOR)
        value = numpy_helper.from_array(np.asarray(value)) if is_tensor else value.tolist()
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    return helper.make_attribute(name, value, attr_type=kind if kind in _LIST_TYPES else None)


def constant_tensor(name: str, attribute: AttributeProto) -> TensorProto | SparseTensorProto | None:
    """What an attribute of a Constant node holds. None if it is a reference, or not what its name says."""
    if attribute.ref_attr_name or attribute.type not in (AttributeProto.UNDEFINED, _CONSTANT_TYPES.get(name)):
        return None
    if name == "value":
        return attribute.t if attribute.HasField("t") else None
    if name == "sparse_value":
        return attribute.sparse_tensor if attribute.HasField("sparse_tensor") else None
    if name not in _CONSTANT_TYPES:
        return None
    kind, is_list = name.removeprefix("value_"), name.endswith("s")
    values = getattr(attribute, kind)[:] if is_list else [getattr(attribute, kind[0])]
    tensor = TensorProto(data_type=_LITERAL_TYPES[kind[0]], dims=[len(values)] if is_list else [])
    getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)).extend(values)
    return tensor
