"""Axes, which may count from the back since opset 11, and moved from attributes to inputs at 13 and 18."""

from __future__ import annotations

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.type_fallbacks import flattened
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
def count_axis_from_front(node: Node, edit: Edit) -> None:
    axis = node.attribute("axis", 0)
    data = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    if axis >= 0 or any(edit.known_shape(name) is not None for name in data):
        normalize_axis(node, edit)
    elif node.op_type == "Flatten":
        edit.replace(node, flattened(node, edit))
    elif node.op_type in traits.SOFTMAXES:
        (rows,) = edit.variant(node, edit.op.Flatten(data[0], axis=axis), axis=1)
        edit.replace(node, edit.op.Reshape(rows, edit.op.Shape(data[0]), allowzero=1))
    else:
        _on_reversed_axes(node, edit, len(data), axis=-1 - axis)


def normalize_axis(node: Node, edit: Edit) -> None:
    if (axis := node.attribute("axis", 0)) < 0:
        ranked = (name for name in node.inputs if edit.known_shape(name) is not None)
        like = next(ranked, node.inputs[0]) if node.op_type == "Concat" else node.inputs[0]
        edit.set_attributes(node, axis=axis + edit.rank(like))


@adapter(*_WITH_AXES, "Unsqueeze", below=11, does="negative axes are normalized")
def count_axes_from_front(node: Node, edit: Edit) -> None:
    written = axes = node.attribute("axes", [])
    if max(axes, default=0) < 0 and edit.known_shape(node.inputs[0]) is None:
        _on_reversed_axes(node, edit, 1, axes=sorted(-1 - axis for axis in axes))
        return
    if min(axes, default=0) < 0:
        rank = edit.rank(node.inputs[0]) + (len(axes) if node.op_type == "Unsqueeze" else 0)
        axes = [axis % rank for axis in axes]
    if axes != written or (node.op_type.endswith("queeze") and axes != sorted(axes)):
        edit.set_attributes(node, axes=sorted(axes))


def _on_reversed_axes(node: Node, edit: Edit, data_inputs: int, **attributes: int | list[int]) -> None:
    """A Transpose without `perm` needs no rank, and makes the last axis the first."""
    reverse = edit.op.Transpose
    inputs = [*map(reverse, node.inputs[:data_inputs]), *node.inputs[data_inputs:]]
    results = edit.variant(node, *inputs, op_type=None, **attributes)
    edit.replace(node, *(reverse(result) if result else None for result in results))


@adapter("Squeeze", "Unsqueeze", "ReduceSum", to=13, does="axes become an input")
@adapter(*LATE_REDUCTIONS, to=18, does="axes become an input")
def axes_to_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "axes")
