"""RNN, GRU and LSTM."""

from __future__ import annotations

from onnxdiff.conversion.editing import Edit, Refusal
from onnxdiff.conversion.formulas import permuted
from onnxdiff.conversion.idioms import is_used
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

_OPS = ("RNN", "GRU", "LSTM")
_BATCHED_INPUTS = (0, 5, 6)

no_rewrite(*_OPS, to=14, why="the batch-first layout is optional")
no_rewrite("LSTM", to=22, below=22, why="only the text and the allowed types change")


@step("GRU", to=3)
def the_misspelt_direction_is_corrected(node: Node, edit: Edit) -> None:
    if "direction" in node.attribute_protos() and node.attribute("direction") == "foward":
        edit.set_attributes(node, direction="forward")


@step("GRU", below=3)
def the_direction_and_the_last_state_are_written(node: Node, edit: Edit) -> None:
    if node.attribute("linear_before_reset"):
        raise Refusal("GRU cannot apply the reset gate after the linear transformation before opset 3")
    edit.set_attributes(node, direction=node.attribute("direction"))
    if not node.output(1):
        edit.replace(node, *edit.at(1).GRU(*node.inputs, outputs=2, **node.attribute_protos()))


@step(*_OPS, to=7)
def output_sequence_is_dropped(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, output_sequence=None)


@step(*_OPS, below=7)
def the_sequence_output_is_asked_for(node: Node, edit: Edit) -> None:
    if is_used(node, edit, 0):
        edit.set_attributes(node, output_sequence=1)


@step(*_OPS, below=14)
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
