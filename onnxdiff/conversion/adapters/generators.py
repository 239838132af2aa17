"""Operators that make a tensor from attributes or a few numbers."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.indexing import diagonal_offsets, from_the_front, is_never_negative
from onnxdiff.conversion.builders.tensors import (
    LARGEST_TABLE,
    cast,
    flat,
    iota,
    is_integer,
    positions_of_ones,
    scalar,
    take,
    with_trailing_axes,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.subgraphs import LOOP_CONTROLS, subgraph, tensor_type
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets.types import HALF_TYPES

no_rewrite("Constant", to=11, why="a dense value is still legal")
no_rewrite("Constant", to=12, why="a tensor value is still legal")
no_rewrite("Range", to=27, why="the old types are computed as before")
no_rewrite("EyeLike", to=22, below=22, why="only the description and types differ")


@adapter("Constant", below=11, does="the value becomes a dense tensor")
@adapter("Constant", below=12, does="the value becomes a dense tensor")
def value_to_dense_tensor(node: Node, edit: Edit) -> None:
    (name,) = node.attribute_protos()
    if name != "value" and (name != "sparse_value" or node.version == 11):
        dtype = {"float": np.float32, "int": np.int64, "string": object}.get(name[6:].removesuffix("s"))
        edit.set_attributes(node, value=np.asarray(node.attribute(name), dtype), **{name: None})


@adapter("ConstantOfShape", below=9, does=DECOMPOSED)
def decompose_constant_of_shape(node: Node, edit: Edit) -> None:
    value = node.attribute("value", np.zeros((), np.float32))
    edit.replace(node, edit.op.Expand(value.reshape(()), node.inputs[0]))


@adapter("EyeLike", below=9, does=DECOMPOSED)
def decompose_eye_like(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    is_diagonal = edit.op.Equal(diagonal_offsets(edit, x), node.attribute("k"))
    edit.replace(node, edit.op.Cast(is_diagonal, to=node.attribute("dtype") or edit.elem_type(x)))


@adapter("Range", below=27, does="half types are computed in the stash type")
def cast_to_stash_type(node: Node, edit: Edit) -> None:
    start, stash_type = node.inputs[0], node.attribute("stash_type")
    edit.set_attributes(node, stash_type=None)
    if edit.overlay.elem_type(start) in HALF_TYPES:
        wide = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT if stash_type in HALF_TYPES else stash_type)
        (values,) = edit.variant(node, *(cast(edit, name, wide) for name in node.inputs))
        edit.replace(node, cast(edit, values, edit.dtype(start)))


@adapter("Range", below=11, does=DECOMPOSED)
def decompose_range(node: Node, edit: Edit) -> None:
    op, (start, limit, delta) = edit.op, node.inputs
    if (known := edit.known_value(node.outputs[0])) is not None and known.size <= LARGEST_TABLE:
        edit.replace(node, op.Constant(value=known))
        return
    is_from_zero, is_by_one = (edit.known_value(name) == value for name, value in ((start, 0), (delta, 1)))
    if is_from_zero and is_by_one and is_integer(edit, limit) and is_never_negative(edit, limit):
        count = limit
    else:
        count = op.Relu(_steps(edit, "" if is_from_zero else start, limit, "" if is_by_one else delta))
    values = cast(edit, _count_up(edit, cast(edit, count, np.int64)), edit.dtype(start))
    values = values if is_by_one else op.Mul(values, delta)
    edit.replace(node, values if is_from_zero else op.Add(values, start))


def _steps(edit: Edit, start: str, limit: str, delta: str) -> str:
    """How many steps reach the limit, as a double. They are from 0 and of 1 where that input is ""."""
    op = edit.op

    def double(x: str) -> str:
        return cast(edit, x, np.float64)

    span = op.Sub(double(limit), double(start)) if start else double(limit)
    rough = op.Div(span, double(delta)) if delta else span
    rough = op.Ceil(rough) if delta or not is_integer(edit, limit) else rough
    if edit.dtype(limit) != np.int64:
        return rough
    # A double cannot hold every int64, so only what is left of a step is divided in doubles.
    exact = op.Sub(limit, start) if start else limit
    if delta:
        whole = op.Div(exact, delta)
        exact = op.Add(
            double(whole), op.Ceil(op.Div(double(op.Sub(exact, op.Mul(whole, delta))), double(delta)))
        )
    if not start or (is_never_negative(edit, start) and is_never_negative(edit, limit)):
        return double(exact)
    return op.Where(op.Less(op.Abs(span), np.float64(2**63 - 2**12)), double(exact), rough)


def _count_up(edit: Edit, count: str) -> str:
    op = edit.op
    if (known := edit.known_value(count)) is not None:
        # Two short tables, added crosswise, stand for the long one.
        length, width = known.item(), math.isqrt(known.item()) + 1
        grid = op.Add(np.arange(0, length, width, dtype=np.int64)[:, None], np.arange(width, dtype=np.int64))
        return op.Slice(flat(edit, grid), [0], [length])
    if edit.target_opset >= 9:
        return positions_of_ones(edit, count)
    body = subgraph(edit, [*LOOP_CONTROLS, tensor_type(np.int64, 0)], lambda _, i, go, kept: [go, kept, i])
    return flat(edit, op.Loop(scalar(edit, count), np.True_, 0, body=body, outputs=2)[1])


@adapter("OneHot", to=11, does="unchanged; indices that may be negative are reported")
def note_negative_indices(node: Node, edit: Edit) -> None:
    if not is_never_negative(edit, node.inputs[0]):
        edit.note(
            "A negative index gives a row of off values by the text of OneHot-9, but counts from the end "
            "in onnxruntime, as it does from version 11 on; onnxruntime was followed."
        )


@adapter("OneHot", below=11, does="negative indices and axes are normalized")
def normalize_one_hot(node: Node, edit: Edit) -> None:
    op, indices = edit.op, node.inputs[0]
    if (axis := node.attribute("axis")) < -1:
        edit.set_attributes(node, axis=axis + edit.rank(indices) + 1)
    if not is_never_negative(edit, indices):
        depth = _depth(node, edit)
        positions = from_the_front(edit, cast(edit, indices, np.int64), depth)
        # One that is still negative must stay out of range in runtimes that count it from the end again.
        positions = op.Where(op.Less(positions, 0), depth, positions)
        edit.set_input(node, 0, cast(edit, positions, edit.dtype(indices)))


@adapter("OneHot", below=9, does=DECOMPOSED)
def decompose_one_hot(node: Node, edit: Edit) -> None:
    op, (indices, _, values) = edit.op, node.inputs
    rank = edit.rank(indices) + 1
    axis, depth = node.attribute("axis") % rank, _depth(node, edit)
    positions = cast(edit, indices, np.int64)
    if not is_never_negative(edit, indices):
        positions = from_the_front(edit, positions, depth)
    classes = with_trailing_axes(edit, iota(edit, depth), rank - 1 - axis)
    is_hot = op.Equal(op.Unsqueeze(positions, [axis]), classes)
    edit.replace(node, take(edit, values, cast(edit, is_hot, np.int64)))


def _depth(node: Node, edit: Edit) -> str:
    return edit.op.Reshape(cast(edit, node.inputs[1], np.int64), [])
