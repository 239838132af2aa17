"""Axes, which may count from the back since opset 11, and moved from attributes to inputs at 13 and 18."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.tensors import cast, flat, marks, reshape, spread, take
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

LATE_REDUCTIONS = tuple(
    f"Reduce{name}" for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
"""Those whose axes became an input at 18, five opsets after ReduceSum's."""

_WITH_AXIS = ("ArgMax", "ArgMin", "Concat", "Compress", "Flatten", "Split")
_WITH_AXES = ("Squeeze", "ReduceSum", *LATE_REDUCTIONS)

no_rewrite(*_WITH_AXIS, *_WITH_AXES, "Unsqueeze", to=11, why="negative axes become legal")
no_rewrite("Squeeze", "Unsqueeze", to=23, below=23, why="only the wording differs")


@adapter(*_WITH_AXIS, below=11, does="axis counts from the front")
def axis_counts_from_the_front(node: Node, edit: Edit) -> None:
    if (axis := node.attribute("axis", 0)) < 0:
        ranked = (name for name in node.inputs if edit.known_shape(name) is not None)
        like = next(ranked, node.inputs[0]) if node.op_type == "Concat" else node.inputs[0]
        edit.set_attributes(node, axis=axis + edit.rank(like))


@adapter(*_WITH_AXES, "Unsqueeze", below=11, does="axes count from the front")
def axes_count_from_the_front(node: Node, edit: Edit) -> None:
    written = axes = node.attribute("axes", [])
    if min(axes, default=0) < 0:
        rank = edit.rank(node.inputs[0]) + (len(axes) if node.op_type == "Unsqueeze" else 0)
        axes = [axis % rank for axis in axes]
    if axes != written or (node.op_type.endswith("queeze") and axes != sorted(axes)):
        edit.set_attributes(node, axes=sorted(axes))


@adapter("Squeeze", "Unsqueeze", "ReduceSum", to=13, does="axes become an input")
@adapter(*LATE_REDUCTIONS, to=18, does="axes become an input")
def axes_become_an_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "axes")


@adapter("Squeeze", "Unsqueeze", below=13, does="axes become an attribute")
def axes_become_an_attribute(node: Node, edit: Edit) -> None:
    op, x, axes = edit.op, node.inputs[0], node.input(1)
    known = edit.known_value(axes) if axes else np.zeros(0)
    if known is None:
        resize = _inserted if node.op_type == "Unsqueeze" else without_axes
        edit.replace(node, reshape(edit, x, resize(edit, op.Shape(x), flat(edit, axes))))
    elif known.size:
        edit.input_to_attribute(node, 1, "axes")
    elif node.op_type == "Unsqueeze":
        edit.replace(node, x)
    else:
        edit.set_inputs(node, x)


def without_axes(edit: Edit, shape: str, axes: str) -> str:
    """The shape without the axes. With none, as in onnxruntime's Squeeze, without every size of 1."""
    op = edit.op
    kept = cast(edit, marks(edit, axes, op.Expand([1], op.Shape(shape)), 0), bool)
    if may_be_none(edit, axes):
        kept = op.And(kept, op.Not(op.And(op.Equal(op.Size(axes), 0), op.Equal(shape, 1))))
    return op.Compress(shape, kept, axis=0)


def may_be_none(edit: Edit, axes: str) -> bool:
    return not all(isinstance(size, int) and size for size in edit.known_shape(axes) or [None])


def _inserted(edit: Edit, shape: str, axes: str) -> str:
    op = edit.op
    ones = op.Expand([1], op.Add(op.Shape(shape), op.Shape(axes)))
    return spread(edit, shape, take(edit, op.NonZero(marks(edit, axes, ones, 0)), 0), ones)
