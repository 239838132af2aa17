"""The narrowest float type that a model computes in on the way to each value."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping
from functools import cached_property

from onnx import AttributeProto

from onnxdiff.comparator.tolerance import DEFAULT_RTOL
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.places import ValueKey, scope_key
from onnxdiff.model.traversal import attributes_of, bodies, tensors
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import HALF_TYPES, innermost, type_name

_EXACT = traits.MOVES_VALUES | {"Constant"}
_TYPE_ATTRIBUTES = traits.TYPE_ATTRIBUTES | traits.PRECISION_ATTRIBUTES
_Levels = MutableMapping[str, float]


class Precision:
    """A type stands as its default `rtol`. Shapes and integers carry no rounding, so a path ends at them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._found: dict[ValueKey, float] = {}

    @cached_property
    def has_halves(self) -> bool:
        """Whether float16 or bfloat16 is named anywhere. That takes no inference."""
        proto = self._model.proto
        if any(innermost(value.type).tensor_type.elem_type in HALF_TYPES for value in proto.graph.input):
            return True
        attributes = (attribute for body in bodies(proto) for attribute in attributes_of(body))
        return any(map(_names_half, attributes)) or any(
            tensor.data_type in HALF_TYPES for tensor in tensors(proto)
        )

    def rtol(self, key: ValueKey) -> float:
        if not self._found:
            self._visit(self._model.graph, {})
        return self._found.get(key, 0.0)

    def _visit(self, scope: Scope, levels: _Levels) -> list[float]:
        """Returns those of its outputs."""
        key = scope_key(scope)
        for node in scope.nodes:
            for name, level in zip(node.outputs, self._reaching(node, levels), strict=False):
                known = scope.type(name) if name else None
                kind = type_name(innermost(known).tensor_type.elem_type) if known else "undefined"
                if kind not in DEFAULT_RTOL and kind != "undefined":
                    level = 0.0
                elif node.op_type not in _EXACT:
                    level = max(level, DEFAULT_RTOL.get(kind, 0.0))
                levels[name] = level
                self._found[key, name] = max(level, self._found.get((key, name), 0.0))
        return [levels.get(name, 0.0) for name in scope.outputs]

    def _reaching(self, node: Node, levels: _Levels) -> list[float]:
        read = [levels.get(name, 0.0) if name else 0.0 for name in node.inputs]
        if body := node.body:
            return self._visit(body, dict(zip(body.inputs, read, strict=False)))
        if node.op_type == "If":
            branches = [self._visit(branch, ChainMap({}, levels)) for branch in node.subgraphs.values()]
            return [max(outputs) for outputs in zip(*branches, strict=False)]
        level = max(read[:1] if node.op_type == "CastLike" else read, default=0.0)
        for body in node.subgraphs.values():
            # What one iteration gives, the next may read.
            for _ in range(2):
                outputs = self._visit(body, ChainMap(dict.fromkeys(body.inputs, level), levels))
                if level >= max(outputs, default=0.0):
                    break
                level = max(outputs)
        return [level] * len(node.outputs)


def _names_half(attribute: AttributeProto) -> bool:
    return attribute.i in HALF_TYPES and attribute.name in _TYPE_ATTRIBUTES
