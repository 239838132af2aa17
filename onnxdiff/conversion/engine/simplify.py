"""Keeping rewrites small: new nodes that compute a constant, or nothing at all, are left out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto

from onnxdiff.conversion.constant_folding import ConstantFolder, evaluate
from onnxdiff.model import Node
from onnxdiff.model.edit.overlay import Overlay
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.opsets import traits


def simplified(node: Node, overlay: Overlay, folder: ConstantFolder) -> str | None:
    """An existing value or a new constant that equals the node's only output."""
    if len(node.outputs) != 1 or node.domain or node.subgraphs or not node.inputs:
        return None
    if _does_nothing(node, overlay):
        return node.inputs[0]
    if (
        node.op_type == "Slice"
        and overlay.shape(node.outputs[0]) == (0,)
        and overlay.elem_type(node.outputs[0]) == TensorProto.INT64
    ):
        return overlay.add_constant(np.zeros(0, np.int64))
    value = _folded(node, overlay, folder)
    is_plain = value is not None and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1
    return (
        overlay.add_constant(value)
        if value is not None and is_plain and value.size <= SMALL_ELEMENTS
        else None
    )


def _folded(node: Node, overlay: Overlay, folder: ConstantFolder) -> NDArray[Any] | None:
    # A function serves calls with other shapes and arguments, so only its own constants are folded.
    if isinstance(overlay.root.proto, GraphProto) and _reads_sizes(node, overlay):
        return folder.value(overlay, node.outputs[0])
    values = {}
    for name in filter(None, node.inputs):
        origin, values[name] = overlay.origin(name), overlay.small_constant(name)
        if values[name] is None or not (origin and origin[0].root is overlay.root):
            return None
    return evaluate(node, list(map(values.get, node.inputs))).get(node.outputs[0])


def _does_nothing(node: Node, overlay: Overlay) -> bool:
    match node.op_type:
        case "Identity":
            return True
        case "Cast":
            return overlay.elem_type(node.inputs[0]) == node.attribute("to")
        case "CastLike":
            return overlay.elem_type(node.inputs[0]) == overlay.elem_type(node.inputs[1]) != 0
        case "Transpose":
            order = node.attribute("perm")
            return order is not None and order == sorted(order)
    return False


def _reads_sizes(node: Node, overlay: Overlay) -> bool:
    source = overlay.producers.get(node.inputs[0]) if node.op_type in ("Gather", "Slice") else node
    return source is not None and source.op_type in traits.READS_ONLY_SHAPE
