"""What many nodes have in common: the operator, the attributes and the types of the outputs."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from onnxdiff.diff.graph.canonical_attributes import Attribute, default_of
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant, Role, Vertex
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
        self._outputs: dict[Scope, dict[str, str]] = {}

    def number(self, part: Part) -> int:
        if isinstance(part, Constant):
            key: Hashable = part.describe()
            types = [str(key)]
        else:
            types = [self._type(part.scope, name) for name in part.outputs]
            if part.role is Role.OUTPUT:
                types = [self._declared(part.scope, part.name)]
            operator = part.node and (part.node.function_key, part.node.opset)
            written = tuple((name, each.key) for name, each in part.attributes.written.items())
            key = part.role, operator, part.attributes.key, written, *types
        if key not in self._numbers:
            self._numbers[key] = len(self.records)
            self.records.append({**_record(part), "types": types})
        return self._numbers[key]

    def _declared(self, graph: Scope, name: str) -> str:
        """What the findings on the interface speak of. Inference may tell another shape."""
        if graph not in self._outputs:
            self._outputs[graph] = {
                each.name: type_text(each.type) for each in graph.model.proto.graph.output
            }
        return self._outputs[graph].get(name, "")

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
        "defaults": [name for name in part.attributes.written if name not in part.attributes.non_default],
        "inputs": [formal.name for formal in schema.inputs] if schema else [],
    }


def _attributes(vertex: Vertex) -> dict[str, str]:
    """Defaults included, so that writing one out does not read as a change."""
    defaults = (
        {name: default_of(vertex.node, name) for name in vertex.node.default_protos()} if vertex.node else {}
    )
    attributes = sorted({**defaults, **vertex.attributes.written}.items())
    return {name: _text(attribute) for name, attribute in attributes if attribute}


def _text(attribute: Attribute) -> str:
    """A function may declare an attribute by its name alone."""
    return str(attribute.plain()) if len(attribute.proto.ListFields()) > 1 else "(no default)"
