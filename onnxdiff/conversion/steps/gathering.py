"""Gather and its relatives, which older opsets build from one Gather of flat positions."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.idioms import (
    cast,
    dim,
    dims,
    flat,
    folded,
    from_the_front,
    iota,
    producer,
    product,
    reshape,
    take,
    vector,
    with_trailing_axes,
)
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

no_rewrite("Gather", to=11, why="negative indices become legal")
no_rewrite("Gather", "GatherElements", "GatherND", to=13, below=13, why="only the wording and types differ")
no_rewrite("GatherND", to=12, why="no batch dimensions are still the default")
no_rewrite("GatherND", to=29, below=29, why="only the allowed types differ")

_COUNTING = {"Shape", "Size", "NonZero", "ArgMax", "ArgMin", "NonMaxSuppression"}
_KEEPING_VALUES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"}
_PICKING_VALUES = {"Slice", "Split", "Gather", "GatherElements", "GatherND", "Compress"}


def is_never_negative(edit: Edit, name: str) -> bool:
    """Whether the way in which the value is made shows that."""
    pending, seen = [name], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        node = producer(edit, name)
        op_type = node.op_type if node and node.scope.root is edit.overlay.root else ""
        if op_type in _COUNTING or (node and op_type == "TopK" and name == node.output(1)):
            continue
        if (value := edit.known_value(name)) is not None:
            if not (value >= 0).all():
                return False
        elif node and op_type in _KEEPING_VALUES | _PICKING_VALUES:
            pending.append(node.inputs[0])
        elif node and op_type in ("Concat", "Range"):
            pending += node.inputs[:: 2 if op_type == "Range" else 1]
        else:
            return False
    return True


def positions_along(edit: Edit, x: str, indices: str, axis: int) -> str:
    """The indices into that axis, with none negative."""
    if is_never_negative(edit, indices):
        return indices
    return folded(edit, from_the_front(edit, indices, dim(edit, x, axis)))


@step("Gather", below=11)
def negative_indices_count_from_the_front(node: Node, edit: Edit) -> None:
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
    table = reshape(edit, x, product(edit, leading), product(edit, row_shape))
    indexed, known = dims(edit, x, batch, depth) if batch else leading, edit.known_value(depth)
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


@step("GatherElements", below=11)
def elements_are_gathered_by_flat_position(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    edit.replace(node, take(edit, flat(edit, x), element_positions(edit, x, indices, node.attribute("axis"))))


@step("GatherND", below=11)
def slices_are_gathered_by_flat_position(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    table, rows, row_shape = rows_and_positions(edit, x, indices, node.attribute("batch_dims", 0))
    edit.replace(node, reshape(edit, take(edit, table, rows), dims(edit, indices, 0, -1), row_shape))


@step("GatherND", below=12)
def batches_are_gathered_by_flat_position(node: Node, edit: Edit) -> None:
    if node.attribute("batch_dims"):
        slices_are_gathered_by_flat_position(node, edit)
