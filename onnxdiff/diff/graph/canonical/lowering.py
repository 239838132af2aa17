"""A fused node as the standard nodes that define it."""

from __future__ import annotations

from collections.abc import Hashable

from onnx import TensorProto, helper

from onnxdiff.diff.graph.canonical.signs import is_fused
from onnxdiff.model import Node, Scope
from onnxdiff.opsets.contrib.body import Invalid, Uncovered

# The canonical form ignores element types, so any will do to get a schema's function body.
_FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
_WRITTEN_OUT = 18
"""At this opset a definition spells attention as exporters do."""


class Lowering:
    def __init__(self) -> None:
        self._bodies: dict[Hashable, Scope | None] = {}

    def body(self, node: Node) -> Scope | None:
        """None if it has no definition, or that does not cover it."""
        if not is_fused(node):
            return None
        if node.definition:
            try:
                return node.expansion(opset=_WRITTEN_OUT)
            except (Uncovered, Invalid):
                return None
        written = ((name, proto.SerializeToString()) for name, proto in node.attribute_protos().items())
        key = node.op_type, node.opset, *written, "", *map(bool, node.inputs), "", *map(bool, node.outputs)
        if key not in self._bodies:
            self._bodies[key] = node.expansion([_FLOAT if name else None for name in node.inputs])
        return self._bodies[key]
