"""Axes, which may count from the back since opset 11, and moved from attributes to inputs at 13 and 18."""

from __future__ import annotations

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets import traits

LATE_REDUCTIONS = tuple(
    f"Reduce{name}" for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
"""Those whose axes became an input at 18, five opsets after ReduceSum's."""

_WITH_AXIS = ("ArgMax", "ArgMin", "Concat", "Compress", "Flatten", "Split", *traits.SOFTMAXES)
_WITH_AXES = ("Squeeze", "ReduceSum", *LATE_REDUCTIONS)

no_rewrite(*_WITH_AXIS, *_WITH_AXES, "Unsqueeze", to=11, why="negative axes become legal")


@adapter(*_WITH_AXIS, below=11, does="a negative axis is normalized")
def normalize_axis(node: Node, edit: Edit) -> None:
    if (axis := node.attribute("axis", 0)) < 0:
        ranked = (name for name in node.inputs if edit.known_shape(name) is not None)
        like = next(ranked, node.inputs[0]) if node.op_type == "Concat" else node.inputs[0]
        edit.set_attributes(node, axis=axis + edit.rank(like))


@adapter(*_WITH_AXES, "Unsqueeze", below=11, does="negative axes are normalized")
def normalize_axes(node: Node, edit: Edit) -> None:
    written = axes = node.attribute("axes", [])
    if min(axes, default=0) < 0:
        rank = edit.rank(node.inputs[0]) + (len(axes) if node.op_type == "Unsqueeze" else 0)
        axes = [axis % rank for axis in axes]
    if axes != written or (node.op_type.endswith("queeze") and axes != sorted(axes)):
        edit.set_attributes(node, axes=sorted(axes))


@adapter("Squeeze", "Unsqueeze", "ReduceSum", to=13, does="axes become an input")
@adapter(*LATE_REDUCTIONS, to=18, does="axes become an input")
def axes_to_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "axes")
