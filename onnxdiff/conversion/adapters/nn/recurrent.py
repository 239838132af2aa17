"""RNN, GRU and LSTM."""

from __future__ import annotations

from onnxdiff.conversion.builders.layers import permuted
from onnxdiff.conversion.builders.tensors import is_used
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_BATCHED_INPUTS = (0, 5, 6)

no_rewrite(*traits.RECURRENT, to=14, why="the batch-first layout is optional")
no_rewrite("LSTM", to=22, below=22, why="only the description and types differ")


@adapter("GRU", to=3, does="the misspelt direction is corrected")
def correct_direction(node: Node, edit: Edit) -> None:
    if "direction" in node.attribute_protos() and node.attribute("direction") == "foward":
        edit.set_attributes(node, direction="forward")


@adapter("GRU", below=3, does="the direction is set, and Y_h is added if omitted")
def set_direction_and_last_state(node: Node, edit: Edit) -> None:
    if node.attribute("linear_before_reset"):
        raise Refusal("GRU cannot apply the reset gate after the linear transformation before opset 3")
    edit.set_attributes(node, direction=node.attribute("direction"))
    if not node.output(1):
        edit.replace(node, *edit.at(1).GRU(*node.inputs, outputs=2, **node.attribute_protos()))


@adapter(*traits.RECURRENT, to=7, does="output_sequence is dropped")
def drop_output_sequence(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, output_sequence=None)


@adapter(*traits.RECURRENT, below=7, does="output_sequence is set")
def set_output_sequence(node: Node, edit: Edit) -> None:
    if is_used(node, edit, 0):
        edit.set_attributes(node, output_sequence=1)


@adapter(*traits.RECURRENT, below=14, does="layout=1 becomes Transpose nodes")
def lower_batch_first_layout(node: Node, edit: Edit) -> None:
    if not node.attribute("layout"):
        return
    inputs = (
        permuted(edit, name, [1, 0, 2]) if name and position in _BATCHED_INPUTS else name
        for position, name in enumerate(node.inputs)
    )
    outputs = edit.variant(node, *inputs, layout=None)
    orders = ([2, 0, 1, 3], [1, 0, 2], [1, 0, 2])
    edit.replace(node, *(y and permuted(edit, y, order) for y, order in zip(outputs, orders, strict=False)))
