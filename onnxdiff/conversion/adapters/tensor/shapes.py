"""Operators that read, change or join shapes without computing on the values."""

from __future__ import annotations

from itertools import zip_longest

import numpy as np

from onnxdiff.conversion.builders.indexing import is_never_negative, marks, may_be_none, producer, spread
from onnxdiff.conversion.builders.tensors import (
    LAST,
    cast,
    dim,
    flat,
    folded,
    iota,
    is_never_empty,
    reshape,
    same_size,
    take,
    vector,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

_MOST_JOINED = 64

no_rewrite("Reshape", to=14, why="a zero still copies a dimension by default")
no_rewrite("Shape", to=15, why="the whole shape is still the default")
no_rewrite("Concat", below=4, why="the axis is always written")
no_rewrite("Transpose", to=21, below=21, why="only the description and types differ")
no_rewrite("Transpose", to=25, below=25, why="only the description and types differ")
no_rewrite("DepthToSpace", to=11, why="DCR, the old order, is the default")
no_rewrite("DepthToSpace", to=13, below=13, why="only the description and types differ")
no_rewrite("SpaceToDepth", to=28, why="DCR, the old order, is the default")
no_rewrite("Squeeze", "Unsqueeze", to=23, below=23, why="only the description differs")


@adapter("Concat", to=4, does="the default axis is set")
def set_default_axis(node: Node, edit: Edit) -> None:
    if "axis" not in node.attribute_protos():
        edit.set_attributes(node, axis=1)


@adapter("Reshape", to=5, does="shape becomes an input")
def shape_to_input(node: Node, edit: Edit) -> None:
    edit.set_input(node, 1, node.attribute("shape", []))
    edit.set_attributes(node, shape=None, consumed_inputs=None)


@adapter("Reshape", below=5, does="shape becomes an attribute")
def shape_to_attribute(node: Node, edit: Edit) -> None:
    edit.input_to_attribute(node, 1, "shape")


@adapter("Reshape", below=14, does="allowzero is dropped")
def drop_allowzero(node: Node, edit: Edit) -> None:
    """A zero now copies the input's dimension, so an empty input first gets its zeros in those places."""
    if node.attribute("allowzero") and not _zeros_already_match(node, edit):
        edit.set_input(node, 0, _with_zeros_of(edit, *node.inputs))
    edit.set_attributes(node, allowzero=None)


def _with_zeros_of(edit: Edit, x: str, shape: str) -> str:
    op, length = edit.op, (edit.known_shape(shape) or [None])[0]
    if isinstance(length, int) and edit.target_opset >= 10 and is_never_negative(edit, shape):
        # An axis of one element that is cut off at a size is empty just when that size is zero.
        return op.Slice(op.Reshape(x, [*[1] * length, -1]), [0] * length, shape, list(range(length)))
    # Not by a Cast to bool, through which OpenVINO infers sizes wrongly.
    zeros_and_ones = cast(edit, op.Not(op.Equal(shape, 0)), np.int64)
    if isinstance(length, int):
        column = vector(edit, -1, [1] * (length - 1))
    else:
        column = vector(edit, -1, op.Expand([1], op.Shape(shape)))
        zeros_and_ones = vector(edit, zeros_and_ones, 1)
    return op.Expand(op.Reshape(x, column), zeros_and_ones)


def _zeros_already_match(node: Node, edit: Edit) -> bool:
    x, shape = node.inputs
    joined = producer(edit, shape)
    parts = map(edit.known_value, joined.inputs if joined and joined.op_type == "Concat" else [shape])
    # With allowzero, a shape that holds -1 cannot hold 0.
    if is_never_empty(edit, x) or any(part is not None and -1 in part for part in parts):
        return True
    known = edit.known_value(shape)
    wanted = edit.known_shape(node.outputs[0]) if known is None else tuple(known.tolist())
    given = (edit.known_shape(x) or ())[: len(wanted or ())]
    return wanted is not None and all(
        (isinstance(new, int) and new > 0) or same_size(new, old) for new, old in zip_longest(wanted, given)
    )


@adapter("Squeeze", "Unsqueeze", below=13, does="axes become an attribute, or a Reshape if not constant")
def axes_to_attribute(node: Node, edit: Edit) -> None:
    op, x, axes = edit.op, node.inputs[0], node.input(1)
    known = edit.known_value(axes) if axes else np.zeros(0)
    if known is None:
        resize = _with_axes if node.op_type == "Unsqueeze" else _without_axes
        edit.replace(node, reshape(edit, x, resize(edit, op.Shape(x), flat(edit, axes))))
    elif known.size:
        edit.input_to_attribute(node, 1, "axes")
    elif node.op_type == "Unsqueeze":
        edit.replace(node, x)
    else:
        edit.set_inputs(node, x)


def _without_axes(edit: Edit, shape: str, axes: str) -> str:
    """The shape without the axes. With none, as in onnxruntime's Squeeze, without every size of 1."""
    op = edit.op
    kept = cast(edit, marks(edit, axes, op.Expand([1], op.Shape(shape)), 0), bool)
    if may_be_none(edit, axes):
        kept = op.And(kept, op.Not(op.And(op.Equal(op.Size(axes), 0), op.Equal(shape, 1))))
    return op.Compress(shape, kept, axis=0)


def _with_axes(edit: Edit, shape: str, axes: str) -> str:
    op = edit.op
    ones = op.Expand([1], op.Add(op.Shape(shape), op.Shape(axes)))
    return spread(edit, shape, take(edit, op.NonZero(marks(edit, axes, ones, 0)), 0), ones)


@adapter("Shape", below=15, does="start and end become a Slice")
def lower_start_and_end(node: Node, edit: Edit) -> None:
    start, end = node.attribute("start"), node.attribute("end", LAST)
    if (start, end) != (0, LAST):
        (shape,) = edit.variant(node, start=None, end=None)
        edit.replace(node, edit.op.Slice(shape, [start], [end], [0]))
    else:
        edit.set_attributes(node, end=None)


@adapter("Expand", below=8, does=DECOMPOSED)
def decompose_expand(node: Node, edit: Edit) -> None:
    op, (x, shape) = edit.op, node.inputs
    missing = edit.size(shape, 0) - edit.rank(x)
    if missing > 0:
        x = op.Unsqueeze(x, list(range(missing)))
    elif missing < 0:
        shape = vector(edit, [1] * -missing, shape)
    edit.replace(node, op.Tile(x, op.Where(op.Equal(op.Shape(x), 1), shape, 1)) if edit.rank(x) else x)


@adapter("Tile", to=6, does="tiles and axis become repeats")
def tiles_to_repeats(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    tiles, axis = (flat(edit, cast(edit, name, np.int64)) for name in node.inputs[1:])
    edit.set_inputs(node, x, spread(edit, tiles, axis, [1] * edit.rank(x)))


@adapter("Tile", below=6, does=DECOMPOSED)
def decompose_tile(node: Node, edit: Edit) -> None:
    """Version 1 of Tile is too loosely specified for runtimes to agree on it."""
    x = node.inputs[0]
    for axis, count in enumerate(edit.value(node.inputs[1], "repeats").tolist()):
        x = _repeated(edit, x, count, axis) if count else edit.op.Slice(x, [0], [0], [axis])
    edit.replace(node, x)


def _repeated(edit: Edit, x: str, count: int, axis: int) -> str:
    """A large count is taken digit by digit, so that the nodes stay few and short."""
    blocks, rest = divmod(count, _MOST_JOINED) if count > _MOST_JOINED else (0, count)
    parts = [x] * rest
    if blocks:
        parts.append(_repeated(edit, edit.op.Concat(*[x] * _MOST_JOINED, axis=axis), blocks, axis))
    return edit.op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@adapter("DepthToSpace", below=11, does="mode CRD becomes DCR and a Gather of the channels")
@adapter("SpaceToDepth", below=28, does="mode CRD becomes DCR and a Gather of the channels")
def lower_crd_mode(node: Node, edit: Edit) -> None:
    if node.attribute("mode") == "DCR":
        return
    op, x, cells = edit.op, node.inputs[0], node.attribute("blocksize") ** 2

    def reordered(deep: str, grid: list[int]) -> str:
        order = op.Transpose(op.Reshape(iota(edit, dim(edit, deep, 1)), grid))
        return take(edit, deep, folded(edit, flat(edit, order)), axis=1)

    if node.op_type == "DepthToSpace":
        edit.replace(node, *edit.variant(node, reordered(x, [-1, cells]), mode=None))
    else:
        edit.replace(node, reordered(edit.variant(node, mode=None)[0], [cells, -1]))
