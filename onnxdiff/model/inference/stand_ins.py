"""Nodes that onnx infers well, in the place of those that it infers badly or not at all."""

from __future__ import annotations

from functools import cache

import onnx.defs
from onnx import FunctionProto, NodeProto, TensorProto, helper

from onnxdiff.model.attributes import kind_of
from onnxdiff.model.index import Node
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import ML_DOMAIN

DOMAIN = "onnxdiff.inference"

# onnx infers these better at a later version that computes the same: Reshape learns its rank from the
# length of the shape, and pooling stops counting a last window that no runtime computes.
_INFERRED_AS = {"Reshape": 14, **dict.fromkeys(sorted(traits.POOLING), 22)}

# These have no inference at all. Each keeps its input's shape, and gives float32 or its input's type.
_ML_ELEMENTWISE = {"Imputer": "Identity", "Normalizer": "Cast", "Scaler": "Cast"}

RESTATED = {*_INFERRED_AS, *traits.EXPERIMENTAL_ELEMENTWISE, *traits.CONTRIB_KEEPS_RANK}
"""In the default domain, only these operators may need a stand-in."""


@cache
def functions() -> list[FunctionProto]:
    """Only a function can import another opset than its model."""
    made = [
        _function("Twice", 14, ["x"], ["y", "z"], [("Identity", "x", "y"), ("Identity", "x", "z")]),
        _function(
            "SameRank", 14, ["x"], ["y"], [("Shape", "x", "s"), ("Abs", "s", "n"), ("Tile", "xn", "y")]
        ),
    ]
    for op_type, opset in _INFERRED_AS.items():
        schema = onnx.defs.get_schema(op_type, opset)
        inputs, outputs = ([formal.name for formal in side] for side in (schema.inputs, schema.outputs))
        made.append(function := _function(op_type, opset, inputs, outputs, []))
        function.attribute.extend(schema.attributes)
        node = function.node.add(op_type=op_type, input=inputs, output=outputs)
        for name, spec in schema.attributes.items():
            node.attribute.add(name=name, ref_attr_name=name, type=kind_of(spec))
    return made


def _function(
    name: str, opset: int, inputs: list[str], outputs: list[str], body: list[tuple[str, str, str]]
) -> FunctionProto:
    """The values in its body have one letter each."""
    nodes = [helper.make_node(op_type, list(reads), [output]) for op_type, reads, output in body]
    return helper.make_function(DOMAIN, name, inputs, outputs, nodes, [helper.make_opsetid("", opset)])


def _is_known_contrib(node: Node) -> bool:
    """onnxruntime also saves some of its own operators in the default domain."""
    is_listed = node.op_type in traits.CONTRIB_KEEPS_RANK and node.domain in ("", "com.microsoft")
    return is_listed and node.schema is None and node.function is None


def restate(node: Node, proto: NodeProto) -> None:
    """Make it a node that onnx infers, and that gives the same types."""
    x, y = node.inputs[:1], node.outputs[:1]
    if node.op_type in _INFERRED_AS and _is_older(node):
        proto.domain = DOMAIN
        # A call with fewer outputs than its function ends the inference of the whole model.
        if node.op_type == "MaxPool" and len(proto.output) == 1:
            proto.output.append("")
    elif node.op_type in traits.EXPERIMENTAL_ELEMENTWISE and not node.domain and node.schema is None:
        proto.CopyFrom(helper.make_node("Identity", x, y))
    elif node.domain == ML_DOMAIN and (op_type := _ML_ELEMENTWISE.get(node.op_type)):
        proto.CopyFrom(helper.make_node(op_type, x, y, to=TensorProto.FLOAT if op_type == "Cast" else None))
    elif _is_known_contrib(node):
        # The fourth output of a normalization with a skip connection is the sum that it normalizes.
        if node.op_type.startswith("Skip") and node.output(3):
            proto.CopyFrom(helper.make_node("Twice", x, [*y, node.output(3)], domain=DOMAIN))
        elif node.op_type in traits.CONTRIB_KEEPS_SHAPE:
            proto.CopyFrom(helper.make_node("Identity", x, y))
        else:
            proto.CopyFrom(helper.make_node("SameRank", x, y, domain=DOMAIN))
    else:
        proto.domain = node.domain


def _is_older(node: Node) -> bool:
    is_older = not node.domain and (node.opset or 0) < _INFERRED_AS[node.op_type]
    return is_older and (len(node.inputs) == 2 or "ceil_mode" in node.attribute_protos())
