"""Nodes that onnx infers well, in the place of those that it infers badly or not at all."""

from __future__ import annotations

import itertools
from functools import cache, lru_cache

import onnx.defs
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, helper

from onnxdiff.model.attributes import kind_of
from onnxdiff.model.index import ModelView, Node, Scope
from onnxdiff.model.traversal import bodies_under
from onnxdiff.opsets import traits
from onnxdiff.opsets.contrib.body import Invalid, Uncovered
from onnxdiff.opsets.contrib.registry import Definition
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, ML_DOMAIN

DOMAIN = "onnxdiff.inference"

# onnx infers these better at a later version that computes the same: Reshape learns its rank from the
# length of the shape, and pooling stops counting a last window that no runtime computes.
_INFERRED_AS = {"Reshape": 14, **dict.fromkeys(sorted(traits.POOLING), 22)}

# These have no inference at all. Each keeps its input's shape, and gives float32 or its input's type.
_ML_ELEMENTWISE = {"Imputer": "Identity", "Normalizer": "Cast", "Scaler": "Cast"}

RESTATED = {*_INFERRED_AS, *traits.EXPERIMENTAL_ELEMENTWISE, *traits.IN_DEFAULT_DOMAIN}
"""In the default domain, only these operators may need a stand-in."""

_numbers = itertools.count()


@cache
def functions() -> list[FunctionProto]:
    """Only a function can import another opset than its model."""
    made = []
    for op_type, opset in _INFERRED_AS.items():
        schema = onnx.defs.get_schema(op_type, opset)
        inputs, outputs = ([formal.name for formal in side] for side in (schema.inputs, schema.outputs))
        imports = [helper.make_opsetid("", opset)]
        made.append(function := helper.make_function(DOMAIN, op_type, inputs, outputs, [], imports))
        function.attribute.extend(schema.attributes)
        node = function.node.add(op_type=op_type, input=inputs, output=outputs)
        for name, spec in schema.attributes.items():
            node.attribute.add(name=name, ref_attr_name=name, type=kind_of(spec))
    return made


def without_trees(node: Node) -> NodeProto:
    """Of the ai.onnx.ml domain. The trees of a forest can be most of a file."""
    proto = node.bound_proto()
    if not (tables := traits.TREE_TABLES.get(node.op_type)):
        return proto
    kept = [each for each in proto.attribute if not each.name.startswith(tables)]
    return NodeProto(
        op_type=node.op_type, domain=ML_DOMAIN, input=node.inputs, output=node.outputs, attribute=kept
    )


def restate(node: Node, proto: NodeProto, needed: dict[str, FunctionProto]) -> None:
    """Make it a node that onnx infers, and that gives the same types. What it calls is added to `needed`."""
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
    elif (definition := node.definition) and (function := _shapes(definition, *_form(node))):
        needed[function.name] = function
        inputs, outputs = (filter(None, names) for names in (node.inputs, node.outputs))
        proto.CopyFrom(helper.make_node(function.name, list(inputs), list(outputs), domain=DOMAIN))
    else:
        proto.domain = node.domain


def restate_within(function: FunctionProto, model: ModelView, needed: dict[str, FunctionProto]) -> None:
    """The nodes that have a definition, unless a caller gives them an attribute."""
    nodes = (node for body in bodies_under(function) for node in body.node)
    if any(node.domain == CONTRIB_DOMAIN or node.op_type in traits.IN_DEFAULT_DOMAIN for node in nodes):
        for node in Scope(function, model).walk():
            if node.definition and not any(attribute.ref_attr_name for attribute in node.proto.attribute):
                restate(node, node.proto, needed)
        function.opset_import.add(domain=DOMAIN, version=1)


def _form(node: Node) -> tuple[tuple[str, ...], tuple[tuple[str, bytes], ...], tuple[bool, ...]]:
    written = tuple((name, proto.SerializeToString()) for name, proto in node.attribute_protos().items())
    return tuple(name and "x" for name in node.inputs), written, tuple(map(bool, node.outputs))


@lru_cache(maxsize=1024)
def _shapes(
    definition: Definition,
    inputs: tuple[str, ...],
    written: tuple[tuple[str, bytes], ...],
    wanted: tuple[bool, ...],
) -> FunctionProto | None:
    attributes = {name: AttributeProto.FromString(content) for name, content in written}
    try:
        function = definition.body(inputs, attributes, wanted, None)
    except (Uncovered, Invalid):
        return None
    function.domain, function.name = DOMAIN, f"{definition.op_type}{next(_numbers)}"
    function.input[:] = list(itertools.compress(function.input, inputs))
    function.output[:] = list(filter(None, function.output))
    return function


def _is_older(node: Node) -> bool:
    is_older = not node.domain and (node.opset or 0) < _INFERRED_AS[node.op_type]
    return is_older and (len(node.inputs) == 2 or "ceil_mode" in node.attribute_protos())
