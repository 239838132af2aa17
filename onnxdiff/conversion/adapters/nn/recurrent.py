"""RNN, GRU and LSTM."""

from __future__ import annotations

from onnxdiff.conversion.builders.layers import permuted
from onnxdiff.conversion.builders.tensors import is_used
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

_OPS = ("RNN", "GRU", "LSTM")
_BATCHED_INPUTS = (0, 5, 6)

no_rewrite(*_OPS, to=14, why="the batch-first layout is optional")
no_rewrite("LSTM", to=22, below=22, why="only the text and the allowed types change")


@adapter("GRU", to=3, does="the misspelt direction is corrected")
def the_misspelt_direction_is_corrected(node: Node, edit: Edit) -> None:
    if "direction" in node.attribute_protos() and node.attribute("direction") == "foward":
        edit.set_attributes(node, direction="forward")


@adapter("GRU", below=3, does="the direction and the last state are written")
def the_direction_and_the_last_state_are_written(node: Node, edit: Edit) -> None:
    if node.attribute("linear_before_reset"):
        raise Refusal("GRU cannot apply the reset gate after the linear transformation before opset 3")
    edit.set_attributes(node, direction=node.attribute("direction"))
    if not node.output(1):
        edit.replace(node, *edit.at(1).GRU(*node.inputs, outputs=2, **node.attribute_protos()))


@adapter(*_OPS, to=7, does="output sequence is dropped")
def output_sequence_is_dropped(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, output_sequence=None)


@adapter(*_OPS, below=7, does="the sequence output is asked for")
def the_sequence_output_is_asked_for(node: Node, edit: Edit) -> None:
    if is_used(node, edit, 0):
        edit.set_attributes(node, output_sequence=1)


@adapter(*_OPS, below=14, does="the batch is moved behind the sequence")
def the_batch_is_moved_behind_the_sequence(node: Node, edit: Edit) -> None:
    if not node.attribute("layout"):
        return
    inputs = (
        permuted(edit, name, [1, 0, 2]) if name and position in _BATCHED_INPUTS else name
        for position, name in enumerate(node.inputs)
    )
    outputs = edit.variant(node, *inputs, layout=None)
    orders = ([2, 0, 1, 3], [1, 0, 2], [1, 0, 2])
    edit.replace(node, *(y and permuted(edit, y, order) for y, order in zip(outputs, orders, strict=False)))
