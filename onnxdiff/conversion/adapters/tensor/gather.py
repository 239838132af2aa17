"""Gather and its relatives, which older opsets build from one Gather of flat positions."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.tensors import (
    cast,
    dim,
    dims,
    flat,
    folded,
    from_the_front,
    iota,
    is_integer,
    producer,
    product,
    reshape,
    select,
    take,
    vector,
    with_trailing_axes,
    zero_like,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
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


@adapter("Gather", below=11, does="negative indices count from the front")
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


@adapter("GatherElements", below=11, does="elements are gathered by flat position")
def elements_are_gathered_by_flat_position(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    edit.replace(node, take(edit, flat(edit, x), element_positions(edit, x, indices, node.attribute("axis"))))


@adapter("GatherND", below=11, does="slices are gathered by flat position")
def slices_are_gathered_by_flat_position(node: Node, edit: Edit) -> None:
    x, indices = node.inputs
    table, rows, row_shape = rows_and_positions(edit, x, indices, node.attribute("batch_dims", 0))
    edit.replace(node, reshape(edit, take(edit, table, rows), dims(edit, indices, 0, -1), row_shape))


@adapter("GatherND", below=12, does="batches are gathered by flat position")
def batches_are_gathered_by_flat_position(node: Node, edit: Edit) -> None:
    if node.attribute("batch_dims"):
        slices_are_gathered_by_flat_position(node, edit)


no_rewrite("EyeLike", to=22, below=22, why="only the wording and types differ")


def _diagonal_offsets(edit: Edit, x: str) -> str:
    """For the last two axes, the column minus the row."""
    op = edit.op
    return op.Sub(iota(edit, dim(edit, x, -1)), op.Unsqueeze(iota(edit, dim(edit, x, -2)), [1]))


@adapter("Trilu", below=14, does="a mask picks the triangle")
def a_mask_picks_the_triangle(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    beyond = edit.op.Less if node.attribute("upper") else edit.op.Greater
    is_outside = beyond(_diagonal_offsets(edit, x), node.input(1) or 0)
    if edit.overlay.elem_type(x) and edit.dtype(x).kind == "b":
        edit.replace(node, edit.op.And(x, edit.op.Not(is_outside)))
    else:
        edit.replace(node, select(edit, is_outside, zero_like(edit, x), x))


@adapter("EyeLike", below=9, does="a mask picks the diagonal")
def a_mask_picks_the_diagonal(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    is_diagonal = edit.op.Equal(_diagonal_offsets(edit, x), node.attribute("k"))
    edit.replace(node, edit.op.Cast(is_diagonal, to=node.attribute("dtype") or edit.elem_type(x)))


@adapter("Where", below=9, does="the condition picks by index")
def the_condition_picks_by_index(node: Node, edit: Edit) -> None:
    """Multiplying by the condition suits only integers: it would spread NaN and infinity."""
    op, (condition, a, b) = edit.op, node.inputs
    if is_integer(edit, a):
        edit.replace(node, op.Add(b, op.Mul(cast(edit, condition, edit.dtype(a)), op.Sub(a, b))))
        return
    in_a, in_b = (reshape(edit, iota(edit, op.Size(x)), op.Shape(x)) for x in (a, b))
    both = op.Concat(flat(edit, a), flat(edit, b), axis=0)
    edit.replace(node, take(edit, both, op.Where(condition, in_a, op.Add(in_b, op.Size(a)))))


@adapter("OneHot", to=11, does="negative indices keep counting from the end")
def negative_indices_keep_counting_from_the_end(node: Node, edit: Edit) -> None:
    if not is_never_negative(edit, node.inputs[0]):
        edit.note(
            "A negative index gives a row of off values by the text of OneHot-9, but counts from the end "
            "in onnxruntime, as it does from version 11 on; onnxruntime was followed."
        )


@adapter("OneHot", below=11, does="one hot indices count from the front")
def one_hot_indices_count_from_the_front(node: Node, edit: Edit) -> None:
    op, indices = edit.op, node.inputs[0]
    if (axis := node.attribute("axis")) < -1:
        edit.set_attributes(node, axis=axis + edit.rank(indices) + 1)
    if not is_never_negative(edit, indices):
        depth = _depth(node, edit)
        positions = from_the_front(edit, cast(edit, indices, np.int64), depth)
        # One that is still negative must stay out of range in runtimes that count it from the end again.
        edit.set_input(
            node, 0, cast(edit, op.Where(op.Less(positions, 0), depth, positions), edit.dtype(indices))
        )


@adapter("OneHot", below=9, does="indices are compared with each class")
def indices_are_compared_with_each_class(node: Node, edit: Edit) -> None:
    op, (indices, _, values) = edit.op, node.inputs
    rank = edit.rank(indices) + 1
    axis, depth = node.attribute("axis") % rank, _depth(node, edit)
    positions = cast(edit, indices, np.int64)
    if not is_never_negative(edit, indices):
        positions = from_the_front(edit, positions, depth)
    classes = with_trailing_axes(edit, iota(edit, depth), rank - 1 - axis)
    edit.replace(
        node, take(edit, values, cast(edit, op.Equal(op.Unsqueeze(positions, [axis]), classes), np.int64))
    )


def _depth(node: Node, edit: Edit) -> str:
    return edit.op.Reshape(cast(edit, node.inputs[1], np.int64), [])
