"""What many nodes have in common: the operator, the attributes and the types of the outputs."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from onnxdiff.diff.graph.canonical_attributes import default_of
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.model_map.union import Part
from onnxdiff.errors import InputError
from onnxdiff.model import Scope
from onnxdiff.opsets.types import type_text

# Inference numbers the sizes that it cannot tell, and differently in each model.
_UNKNOWN_SIZE = re.compile(r"unk__\d+")


class Forms:
    """Each distinct form is stored once, under a number."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        self._numbers: dict[Hashable, int] = {}
        self._type_texts: dict[bytes, str] = {}
        self._untyped: set[Scope] = set()

    def number(self, part: Part) -> int:
        if isinstance(part, Constant):
            key: Hashable = part.describe()
            types = [str(key)]
        else:
            types = [self._type(part.scope, name) for name in part.outputs]
            operator = part.node and (part.node.function_key, part.node.opset)
            key = part.role, operator, part.attributes.key, *types
        if key not in self._numbers:
            self._numbers[key] = len(self.records)
            self.records.append({**_record(part), "types": types})
        return self._numbers[key]

    def _type(self, scope: Scope, name: str) -> str:
        """Empty where inference cannot tell, or fails on the model."""
        if not name or scope in self._untyped:
            return ""
        with suppress(InputError):
            if (found := scope.type(name)) is None:
                return ""
            if (key := found.SerializeToString()) not in self._type_texts:
                self._type_texts[key] = _UNKNOWN_SIZE.sub("?", type_text(found))
            return self._type_texts[key]
        self._untyped.add(scope)
        return ""


def _record(part: Part) -> dict[str, Any]:
    if isinstance(part, Constant):
        kind = "weight" if part.count > FEW else "constant"
        return {"kind": kind, "operator": kind, "attributes": {}, "inputs": []}
    schema = part.node and part.node.schema
    return {
        "kind": part.role.value,
        "operator": part.operator,
        "domain": part.node and part.node.domain,
        "attributes": _attributes(part),
        "inputs": [formal.name for formal in schema.inputs] if schema else [],
    }


def _attributes(vertex: Vertex) -> dict[str, str]:
    """Defaults included, so that writing one out does not read as a change."""
    defaults = (
        {name: default_of(vertex.node, name) for name in vertex.node.default_protos()} if vertex.node else {}
    )
    attributes = sorted({**defaults, **vertex.attributes.non_default}.items())
    return {name: str(attribute.plain()) for name, attribute in attributes if attribute}
