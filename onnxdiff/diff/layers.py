"""The layer that a node belongs to. Culprits, weights and the map all name it so."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

from onnxdiff.model import Node

# PyTorch writes the first child of the Sequential "a" as "a/a.0".
_SAID_TWICE = re.compile(r"(?<![^/])([^/]+)/(?=\1\.\d+/)")


def layer_of(node: Node) -> str:
    """From the exporter's notes, the node's own name or that of its weight. Empty if none tells."""
    if noted := _noted(node):
        return noted
    path = str(node.proto.name if "/" in str(node.proto.name) else _named_weight(node))
    parts = _SAID_TWICE.sub("", path).split("/" if "/" in path else ".")
    return ".".join(list(filter(None, parts))[:-1])


def _noted(node: Node) -> str:
    for entry in node.proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError, TypeError, LookupError):
                return str(ast.literal_eval(entry.value[:2000])[-2])
    return ""


def _named_weight(node: Node) -> str:
    """An exporter numbers the weight of a product, and keeps the name of the bias after it."""
    stored = node.scope.root.initializers
    is_product = node.op_type == "MatMul" or any(name in stored for name in node.inputs)
    after = node.scope.consumers.get(node.output(0), ()) if is_product else ()
    read = [*node.inputs, *(name for each in after if each.op_type == "Add" for name in each.inputs)]
    return next((name for name in read if "." in str(name) and name in stored), "")
