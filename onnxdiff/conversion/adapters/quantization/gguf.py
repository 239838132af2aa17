"""DequantizePacked: the block formats of GGUF files."""

from __future__ import annotations

from onnxdiff.conversion.builders.layers import fold_node
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter
from onnxdiff.model import Node


@adapter("DequantizePacked", below=29, does="folded into a constant")
def fold_dequantize_packed(node: Node, edit: Edit) -> None:
    fold_node(node, edit)
