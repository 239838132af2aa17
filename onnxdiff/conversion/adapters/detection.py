"""Operators on the boxes of a detector."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.layers import permuted, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import dim, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("NonMaxSuppression", to=11, below=11, why="only the description differs")


@adapter("RoiAlign", to=16, does="the old default, output_half_pixel, is set")
def set_output_half_pixel(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, coordinate_transformation_mode="output_half_pixel")


@adapter("RoiAlign", below=16, does="half_pixel is emulated with a box for each bin")
def lower_half_pixel(node: Node, edit: Edit) -> None:
    """Version 10 enlarges a box to one pixel, so shifting the boxes would be wrong for small ones.

    Instead each bin is a box of its own, or each sample when their number is fixed. A box with
    one sample may be enlarged, as long as its middle stays in place.
    """
    if node.attribute("coordinate_transformation_mode") == "output_half_pixel":
        edit.set_attributes(node, coordinate_transformation_mode=None)
        return
    op, ratio = edit.op, max(node.attribute("sampling_ratio"), 0)
    x, rois = (widened(edit, name) for name in node.inputs[:2])
    height, width, samples = node.attribute("output_height"), node.attribute("output_width"), ratio or 1
    rows, columns, half = height * samples, width * samples, edit.like(0.5, x)
    corners = op.Sub(scaled(edit, rois, node.attribute("spatial_scale")), half)
    first, last = (op.Gather(corners, [pair], axis=1) for pair in ([0, 1], [2, 3]))
    cell = op.Div(op.Sub(last, first), edit.like([columns, rows], x))
    places = np.indices((rows, columns))[::-1].reshape(2, -1).T
    edges = op.Add(first, op.Mul(cell, edit.like(places, x)))
    recentring = op.Sub(scaled(edit, cell, 0.5), half)
    starts = op.Add(edges, recentring if ratio else op.Min(recentring, edit.like(0, x)))
    ends = starts if ratio else op.Add(starts, _extents(edit, edges, cell))
    boxes = op.Flatten(op.Concat(starts, ends, axis=2), axis=2)
    images = op.Reshape(op.Tile(op.Unsqueeze(node.inputs[2], [1]), [1, rows * columns]), [-1])
    unit = dict.fromkeys(("output_height", "output_width", "spatial_scale", "coordinate_transformation_mode"))
    [cells] = edit.variant(node, x, boxes, images, sampling_ratio=min(ratio, 1), **unit)
    bins = [height, samples, width, samples] if ratio else [height, width]
    y = op.Reshape(cells, vector(edit, dim(edit, rois, [0]), bins, dim(edit, x, [1])), allowzero=1)
    if ratio:
        y = (op.ReduceMax if node.attribute("mode") == "max" else op.ReduceMean)(y, [2, 4], keepdims=0)
    else:
        has_samples = op.Greater(op.Unsqueeze(op.ReduceMin(cell, [2]), [3]), edit.like(0, x))
        y = op.Where(has_samples, y, edit.like(0, x))
    edit.replace(node, narrowed(edit, permuted(edit, y, [0, 3, 1, 2]), node.inputs[0]))


def _extents(edit: Edit, edges: str, cell: str) -> str:
    """Sizes that get as many samples as the cell, also once the far corners have been rounded."""
    op, samples = edit.op, edit.op.Ceil(cell)
    margin = scaled(edit, op.Add(op.Abs(edges), samples), float(np.finfo(edit.dtype(cell)).eps))
    fewer = op.Sub(samples, edit.like(1, cell))
    safe = op.Min(op.Max(cell, op.Add(fewer, margin)), op.Sub(samples, margin))
    rounded = op.Sub(op.Add(edges, cell), edges)
    return op.Where(op.Equal(op.Ceil(rounded), samples), cell, safe)
