"""Operators that pick values by their position or by a condition."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.idioms import (
    cast,
    dim,
    flat,
    from_the_front,
    iota,
    is_integer,
    reshape,
    select,
    take,
    with_trailing_axes,
    zero_like,
)
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.conversion.steps.gathering import is_never_negative
from onnxdiff.model import Node

no_rewrite("EyeLike", to=22, below=22, why="only the wording and types differ")


def _diagonal_offsets(edit: Edit, x: str) -> str:
    """For the last two axes, the column minus the row."""
    op = edit.op
    return op.Sub(iota(edit, dim(edit, x, -1)), op.Unsqueeze(iota(edit, dim(edit, x, -2)), [1]))


@step("Trilu", below=14)
def a_mask_picks_the_triangle(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    beyond = edit.op.Less if node.attribute("upper") else edit.op.Greater
    is_outside = beyond(_diagonal_offsets(edit, x), node.input(1) or 0)
    if edit.overlay.elem_type(x) and edit.dtype(x).kind == "b":
        edit.replace(node, edit.op.And(x, edit.op.Not(is_outside)))
    else:
        edit.replace(node, select(edit, is_outside, zero_like(edit, x), x))


@step("EyeLike", below=9)
def a_mask_picks_the_diagonal(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    is_diagonal = edit.op.Equal(_diagonal_offsets(edit, x), node.attribute("k"))
    edit.replace(node, edit.op.Cast(is_diagonal, to=node.attribute("dtype") or edit.elem_type(x)))


@step("Where", below=9)
def the_condition_picks_by_index(node: Node, edit: Edit) -> None:
    """Multiplying by the condition suits only integers: it would spread NaN and infinity."""
    op, (condition, a, b) = edit.op, node.inputs
    if is_integer(edit, a):
        edit.replace(node, op.Add(b, op.Mul(cast(edit, condition, edit.dtype(a)), op.Sub(a, b))))
        return
    in_a, in_b = (reshape(edit, iota(edit, op.Size(x)), op.Shape(x)) for x in (a, b))
    both = op.Concat(flat(edit, a), flat(edit, b), axis=0)
    edit.replace(node, take(edit, both, op.Where(condition, in_a, op.Add(in_b, op.Size(a)))))


@step("OneHot", to=11)
def negative_indices_keep_counting_from_the_end(node: Node, edit: Edit) -> None:
    if not is_never_negative(edit, node.inputs[0]):
        edit.note(
            "A negative index gives a row of off values by the text of OneHot-9, but counts from the end "
            "in onnxruntime, as it does from version 11 on; onnxruntime was followed."
        )


@step("OneHot", below=11)
def negative_indices_count_from_the_front(node: Node, edit: Edit) -> None:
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


@step("OneHot", below=9)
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
