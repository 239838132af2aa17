"""Softmax and its relatives, which before opset 13 work over all axes from `axis` on, and the losses."""

from __future__ import annotations

import math

from onnx import GraphProto

from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")

no_rewrite(*_LOSSES, to=13, below=13, why="only the description and types differ")


@adapter(*traits.SOFTMAXES, to=13, does="the axes from `axis` on are merged into one")
def merge_trailing_axes(node: Node, edit: Edit) -> None:
    x, axis = node.inputs[0], node.attribute("axis")
    if axis == -1:
        return
    shape = edit.known_shape(x)
    if shape is not None:
        first = axis + len(shape) if axis < 0 else axis
        wide = [index for index in range(first, len(shape)) if shape[index] != 1]
        if first == len(shape) - 1:
            return
        if len(wide) <= 1 or 0 in shape:
            edit.set_attributes(node, axis=wide[0] if wide else axis)
            return
        sizes = [size for size in shape[first:] if isinstance(size, int)]
        # A function stays one function if its form does not depend on the sizes of each call.
        if len(sizes) == len(shape) - first and isinstance(edit.overlay.root.proto, GraphProto):
            [rows] = edit.variant(node, edit.op.Reshape(x, [0] * first + [math.prod(sizes)]), axis=-1)
            edit.replace(node, edit.op.Reshape(rows, [0] * first + sizes))
            return
    [rows] = edit.variant(node, edit.op.Flatten(x, axis=axis), axis=-1)
    edit.replace(node, edit.op.Reshape(rows, edit.op.Shape(x), allowzero=1))


@adapter(*traits.SOFTMAXES, below=13, does="the axis is made the last")
def move_axis_last(node: Node, edit: Edit) -> None:
    x, axis = node.inputs[0], node.attribute("axis")
    if axis != -1 and edit.known_shape(x) is None:
        _over_the_middle_of_three(node, edit)
        return
    if axis == -1 or all(size == 1 for size in edit.shape(x)[axis:][1:]):
        if "axis" not in node.attribute_protos():
            edit.set_attributes(node, axis=axis)
        return
    order = list(range(edit.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    [moved] = edit.variant(node, edit.op.Transpose(x, perm=order), axis=len(order) - 1)
    edit.replace(node, edit.op.Transpose(moved, perm=order))


def _over_the_middle_of_three(node: Node, edit: Edit) -> None:
    """Without a rank no permutation can be written, so the axes on each side are merged first."""
    op, x, axis = edit.op, node.inputs[0], node.attribute("axis")
    before, after = (op.Gather(op.Shape(op.Flatten(x, axis=axis + side)), [side]) for side in (0, 1))
    shape = op.Shape(x)
    merged = op.Reshape(x, op.Concat(before, op.Gather(shape, [axis]), after, axis=0), allowzero=1)
    [moved] = edit.variant(node, op.Transpose(merged, perm=[0, 2, 1]), axis=2)
    edit.replace(node, op.Reshape(op.Transpose(moved, perm=[0, 2, 1]), shape, allowzero=1))
