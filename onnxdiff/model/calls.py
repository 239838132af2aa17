"""How a node uses its operator."""

from __future__ import annotations

from onnx import AttributeProto

from onnxdiff.model.index import Node
from onnxdiff.opsets.calls import UNKNOWN, Call
from onnxdiff.opsets.types import type_string


def call_of(node: Node) -> Call:
    inputs, outputs = (
        tuple(name and (type_string(node.scope.type(name)) or UNKNOWN) for name in names)
        for names in (node.inputs, node.outputs)
    )
    attributes = tuple(sorted((name, _text(proto)) for name, proto in node.attribute_protos().items()))
    return Call(node.domain, node.op_type, node.opset or 1, attributes, inputs, outputs, bool(node.subgraphs))


def _text(attribute: AttributeProto) -> str:
    if attribute.ref_attr_name or attribute.type not in (attribute.INT, attribute.STRING):
        return UNKNOWN
    return str(attribute.i) if attribute.type == attribute.INT else attribute.s.decode(errors="replace")
