"""Sequences and optionals. Only the optionals need adapters."""

from __future__ import annotations

import numpy as np
from onnx import TypeProto

from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("OptionalGetElement", "OptionalHasElement", to=18, why="optional inputs mean what they did")


@adapter("OptionalGetElement", "OptionalHasElement", below=18, does="folded if its input is not an optional")
@adapter("OptionalGetElement", "OptionalHasElement", below=15, does="folded if its input is not an optional")
def fold_non_optional_input(node: Node, edit: Edit) -> None:
    given = node.input(0)
    known = edit.overlay.type(given) if given else TypeProto()
    if known is None or known.HasField("optional_type"):
        if node.version == 15:
            raise Refusal("optional values do not exist before opset 15")
    elif node.op_type == "OptionalGetElement":
        edit.replace(node, given)
    else:
        edit.replace(node, edit.op.Constant(value=np.array(bool(given))))
