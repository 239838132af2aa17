"""Defaults and function bodies as plain values. onnx's own printer changes between releases."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


def default_value(serialized: bytes) -> Any:
    attribute = onnx.AttributeProto.FromString(serialized)
    return _plain(onnx.helper.get_attribute_value(attribute)) if attribute.type else None


def function_lines(serialized: bytes) -> tuple[str, ...]:
    return tuple(map(_node_text, onnx.FunctionProto.FromString(serialized).node))


def _node_text(node: onnx.NodeProto) -> str:
    attributes = ", ".join(sorted(f"{each.name} = {_attribute_text(each)}" for each in node.attribute))
    call = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return (
        f"{', '.join(node.output)} = {call}{f'<{attributes}>' if attributes else ''}({', '.join(node.input)})"
    )


def _attribute_text(attribute: onnx.AttributeProto) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = _plain(onnx.helper.get_attribute_value(attribute))
    return value if attribute.type in (attribute.TENSOR, attribute.GRAPH) else json.dumps(value)


def _plain(value: Any) -> Any:
    match value:
        case bytes():
            return value.decode(errors="backslashreplace")
        case float():
            # The shortest digits that give the stored float32 back. JSON has no NaN or infinity.
            return float(str(np.float32(value))) if math.isfinite(value) else str(value)
        case int() | None:
            return value
        case list():
            return [_plain(item) for item in value]
        case onnx.TensorProto(data_type=onnx.TensorProto.UNDEFINED):
            return None
        case onnx.TensorProto():
            items = ", ".join(map(repr, numpy_helper.to_array(value).ravel().tolist()))
            return f"{onnx.TensorProto.DataType.Name(value.data_type).lower()}{list(value.dims)} {{{items}}}"
        case onnx.GraphProto():
            inputs, outputs = (", ".join(each.name for each in side) for side in (value.input, value.output))
            return f"({inputs}) => ({outputs}) {{{'; '.join(map(_node_text, value.node))}}}"
        case _:
            return " ".join(str(value).split())
