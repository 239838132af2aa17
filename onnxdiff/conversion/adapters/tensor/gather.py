"""Operators that read elements by index, which older opsets build from one Gather of flat positions."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.indexing import from_the_front, is_never_negative, positions_along
from onnxdiff.conversion.builders.layers import fixed_size
from onnxdiff.conversion.builders.tensors import (
    cast,
    dim,
    dims,
    flat,
    iota,
    product,
    reshape,
    take,
    vector,
    with_trailing_axes,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("Gather", to=11, why="negative indices become legal")
no_rewrite(
    "Gather", "GatherElements", "GatherND", to=13, below=13, why="only the description and types differ"
)
no_rewrite("GatherND", to=12, why="no batch dimensions are still the default")
no_rewrite("GatherND", to=29, below=29, why="only the allowed types differ")


@adapter("Gather", below=11, does="negative indices are normalized")
def normalize_indices(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    edit.set_input(node, 1, positions_along(edit, x, indices, node.attribute("axis")))


def element_positions(edit: Edit, x: str, indices: str, axis: int) -> str:
    """Where in the flattened `x` each index of GatherElements or ScatterElements points."""
    op, rank = edit.op, edit.rank(x if edit.known_shape(indices) is None else indices)
    positions = ""
    for other in range(rank):
        if other == axis % rank:
            along = cast(edit, positions_along(edit, x, indices, other), np.int64)
        else:
            along = with_trailing_axes(edit, iota(edit, dim(edit, indices, other)), rank - 1 - other)
        positions = op.Add(op.Mul(positions, dim(edit, x, other)), along) if positions else along
    return positions


def rows_and_positions(edit: Edit, x: str, indices: str, batch: int = 0) -> tuple[str, str, str]:
    """For GatherND and ScatterND: `x` as a table, the row that each tuple names, and the shape of a row."""
    op = edit.op
    depth = op.Add(dim(edit, indices, -1), batch)
    leading, row_shape = dims(edit, x, 0, depth), dims(edit, x, depth)
    indexed, known = dims(edit, x, batch, depth) if batch else leading, edit.known_value(depth)
    if known is None:
        table = reshape(edit, x, product(edit, leading), product(edit, row_shape))
    else:
        table = op.Flatten(x, axis=int(known))
    later_axes = range(batch + 1, edit.rank(x) if known is None else int(known))
    strides = vector(edit, *(product(edit, dims(edit, x, axis, depth)) for axis in later_axes), 1)
    if known is None:
        strides = op.Slice(strides, [0], op.Shape(indexed), [0])
    indices = cast(edit, indices, np.int64)
    if not is_never_negative(edit, indices):
        indices = from_the_front(edit, indices, indexed)
    rows = op.ReduceSum(op.Mul(indices, strides), [-1], keepdims=0)
    if batch:
        batch_shape = dims(edit, x, 0, batch)
        first_rows = op.Mul(iota(edit, product(edit, batch_shape)), product(edit, indexed))
        rows = op.Add(rows, reshape(edit, first_rows, batch_shape, [1] * (edit.rank(indices) - 1 - batch)))
    return table, rows, row_shape


@adapter("GatherElements", below=11, does=DECOMPOSED)
def decompose_gather_elements(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    edit.replace(node, take(edit, flat(edit, x), element_positions(edit, x, indices, node.attribute("axis"))))


@adapter("GatherND", below=11, does=DECOMPOSED)
def decompose_gather_nd(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    batch = node.attribute("batch_dims", 0)
    if not batch and fixed_size(edit, indices, -1) == 1:
        edit.replace(node, edit.op.Gather(x, edit.op.Squeeze(indices, [-1])))
        return
    table, rows, row_shape = rows_and_positions(edit, x, indices, batch)
    edit.replace(node, reshape(edit, take(edit, table, rows), dims(edit, indices, 0, -1), row_shape))


@adapter("GatherND", below=12, does="decomposed if it has batch_dims")
def lower_batch_dims(node: Node, edit: Edit) -> None:
    if node.attribute("batch_dims"):
        decompose_gather_nd(node, edit)


@adapter("ReverseSequence", below=10, does=DECOMPOSED)
def decompose_reverse_sequence(node: Node, edit: Edit) -> None:
    op, (x, lengths) = edit.op, node.inputs
    time_axis = node.attribute("time_axis")
    times, batch = iota(edit, dim(edit, x, time_axis)), iota(edit, dim(edit, x, 1 - time_axis))
    if time_axis:
        batch, lengths = with_trailing_axes(edit, batch, 1), op.Unsqueeze(lengths, [1])
    else:
        times = with_trailing_axes(edit, times, 1)
    times = op.Where(op.Less(times, lengths), op.Sub(op.Sub(lengths, 1), times), times)
    row, column = (batch, times) if time_axis else (times, batch)
    picked = take(edit, op.Flatten(x, axis=2), op.Add(op.Mul(row, dim(edit, x, 1)), column))
    edit.replace(node, op.Reshape(picked, op.Shape(x), allowzero=1))
