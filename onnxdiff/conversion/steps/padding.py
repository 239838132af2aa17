"""Pad. Modes, types and run-time sizes that an older version lacks are gathered by computed indices."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.idioms import dim, dims, folded, spread, take, vector, zero_like
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

no_rewrite("Pad", to=13, why="only the wording and types differ")
no_rewrite("Pad", to=18, why="all axes are still the default")
no_rewrite("Pad", to=19, why="the old modes are unchanged")


@step("Pad", to=2)
def paddings_are_renamed(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, pads=node.attribute("paddings"), paddings=None)


@step("Pad", below=2)
def pads_are_renamed(node: Node, edit: Edit) -> None:
    pads = np.array(node.attribute("pads")).reshape(2, -1)
    if (pads < 0).any():
        ends = np.where(pads[1] < 0, pads[1], np.iinfo(np.int64).max)
        edit.set_input(node, 0, edit.op.Slice(node.inputs[0], np.maximum(-pads[0], 0), ends))
    edit.set_attributes(node, paddings=np.maximum(pads, 0).ravel(), pads=None)


@step("Pad", to=11)
def pads_and_value_become_inputs(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "pads")
    if (value := node.attribute("value")) and node.attribute("mode") == "constant":
        edit.set_input(node, 2, edit.like(np.float32(value), node.inputs[0]))
    edit.set_attributes(node, value=None)


@step("Pad", below=11)
def pads_and_value_become_attributes(node: Node, edit: Edit) -> None:
    x, pads = node.inputs[:2]
    fill = node.input(2) if node.attribute("mode") == "constant" else ""
    value = edit.known_value(fill) if fill else np.zeros(())
    with np.errstate(over="ignore"):
        fits = value is not None and np.array_equal(value, value.astype(np.float32), equal_nan=True)
    is_too_wide = edit.overlay.elem_type(x) in (TensorProto.INT64, TensorProto.UINT64)
    if value is None or not fits or is_too_wide or edit.known_value(pads) is None:
        _gather(node, edit, pads)
    else:
        edit.set_input(node, 2, None)
        edit.input_to_attribute(node, 1, "pads")
        edit.set_attributes(node, value=float(value.item()) or None)


@step("Pad", below=13)
def strings_are_padded_by_gathering(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.STRING:
        _gather(node, edit, node.inputs[1])


@step("Pad", below=18)
def pads_are_spread_over_all_axes(node: Node, edit: Edit) -> None:
    edit.set_inputs(node, node.inputs[0], _pads_of_all_axes(node, edit), node.input(2))


@step("Pad", below=19)
def wrapped_positions_are_gathered(node: Node, edit: Edit) -> None:
    if node.attribute("mode") == "wrap":
        _gather(node, edit, _pads_of_all_axes(node, edit))


def _pads_of_all_axes(node: Node, edit: Edit) -> str:
    op, x, pads, axes = edit.op, node.inputs[0], node.inputs[1], node.input(3)
    if not axes:
        return pads
    halves = op.Reshape(pads, [2, -1])
    return vector(
        edit, *(spread(edit, take(edit, halves, side), axes, [0] * edit.rank(x)) for side in (0, 1))
    )


def _gather(node: Node, edit: Edit, pads: str) -> None:
    op, x, mode = edit.op, node.inputs[0], node.attribute("mode")
    known = edit.known_value(pads)
    rank = edit.rank(x) if known is None else known.size // 2
    for axis in range(rank):
        if known is not None and not known[axis] and not known[rank + axis]:
            continue
        size, before, after = dim(edit, x, axis), take(edit, pads, axis), take(edit, pads, rank + axis)
        # Negative pads crop first. Positions count from the first value that is left.
        skipped = op.Max(op.Neg(before), 0)
        left = op.Add(op.Sub(size, skipped), op.Min(after, 0))
        positions = op.Range(op.Neg(op.Max(before, 0)), op.Add(left, op.Max(after, 0)), 1)
        if mode == "constant":
            fill = op.Reshape(node.input(2), []) if node.input(2) else zero_like(edit, x)
            slab = op.Expand(fill, vector(edit, dims(edit, x, 0, axis), 1, dims(edit, x, axis + 1)))
            is_inside = op.And(op.Greater(positions, -1), op.Less(positions, left))
            x, indices = op.Concat(x, slab, axis=axis), op.Where(is_inside, op.Add(positions, skipped), size)
        else:
            indices = op.Add(_source_positions(edit, mode, positions, left), skipped)
        x = take(edit, x, folded(edit, indices), axis)
    edit.replace(node, x)


def _source_positions(edit: Edit, mode: str, positions: str, size: str) -> str:
    op = edit.op
    if mode == "wrap":
        return op.Mod(positions, op.Max(size, 1))
    last = op.Sub(size, 1)
    if mode == "edge":
        return op.Min(op.Max(positions, 0), last)
    return op.Sub(last, op.Abs(op.Sub(op.Mod(positions, op.Max(op.Mul(last, 2), 1)), last)))
