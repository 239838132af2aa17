"""Slice, Split, Pad and Trilu. What an older version cannot take at run time becomes a Gather."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.indexing import diagonal_offsets, from_the_front, spread
from onnxdiff.conversion.builders.precision import fits_float32
from onnxdiff.conversion.builders.tensors import (
    cast,
    dim,
    dims,
    folded,
    iota,
    select,
    take,
    vector,
    zero_like,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("Slice", to=11, why="negative axes become legal")
no_rewrite("Slice", to=13, below=13, why="only the description and types differ")
no_rewrite("Pad", to=13, why="only the description and types differ")
no_rewrite("Pad", to=18, why="all axes are still the default")
no_rewrite("Pad", to=19, why="the old modes are unchanged")


@adapter("DynamicSlice", removed=True, does="replaced by Slice")
def dynamic_slice_to_slice(node: Node, edit: Edit) -> None:
    edit.replace(node, edit.op.Slice(*node.inputs))


@adapter("Slice", to=10, does="starts, ends and axes become inputs")
def bounds_to_inputs(node: Node, edit: Edit) -> None:
    if "axes" not in node.attribute_protos():
        edit.set_attributes(node, axes=list(range(len(node.attribute("starts")))))
    for name in ("starts", "ends", "axes"):
        edit.attribute_to_input(node, name)


@adapter("Slice", below=11, does="negative axes are normalized")
def normalize_axes(node: Node, edit: Edit) -> None:
    x, axes = node.inputs[0], node.input(3)
    if axes and ((known := edit.known_value(axes)) is None or (known < 0).any()):
        edit.set_input(node, 3, from_the_front(edit, axes, edit.op.Size(edit.op.Shape(x))))


@adapter("Slice", below=10, does="starts, ends and axes become attributes, or Gather nodes")
def bounds_to_attributes(node: Node, edit: Edit) -> None:
    x, starts, ends, axes, steps = map(node.input, range(5))
    strides = edit.known_value(steps) if steps else np.ones(1)
    is_fixed = all(edit.known_value(name) is not None for name in (starts, ends, axes) if name)
    if is_fixed and strides is not None and (strides == 1).all():
        edit.set_input(node, 4, None)
        for position, name in ((3, "axes"), (2, "ends"), (1, "starts")):
            edit.input_to_attribute(node, position, name)
        return
    op, last = edit.op, edit.known_value(ends)
    may_go_back = strides is None or (strides < 0).any()
    if may_go_back and (last is None or np.isin(last, (2**31 - 1, 2**63 - 1)).any()):
        edit.note(
            "Backwards, an end of INT_MAX gives nothing, as the spec says; onnxruntime goes to the start."
        )
    axes = axes or iota(edit, op.Size(starts))
    steps = steps or op.Expand([1], op.Shape(starts))
    bounds = [cast(edit, name, np.int64) for name in (starts, ends, steps)]
    if (known := edit.known_value(axes)) is None:
        known = np.arange(edit.rank(x))
        whole = ([0] * known.size, op.Shape(x), [1] * known.size)
        bounds = [spread(edit, given, axes, default) for given, default in zip(bounds, whole, strict=True)]
    first, stop, stride = _clamped(edit, dim(edit, x, known.astype(np.int64)), *bounds)
    for position, axis in enumerate(known.tolist()):
        indices = op.Range(*(take(edit, bound, position) for bound in (first, stop, stride)))
        x = take(edit, x, folded(edit, indices), axis)
    edit.replace(node, x)


def _clamped(edit: Edit, sizes: str, starts: str, ends: str, steps: str) -> tuple[str, str, str]:
    op = edit.op
    backward = cast(edit, op.Less(steps, 0), np.int64)
    starts, ends = (from_the_front(edit, bound, sizes) for bound in (starts, ends))
    top = op.Sub(sizes, backward)
    return op.Min(op.Max(starts, 0), top), op.Min(op.Max(ends, op.Neg(backward)), top), steps


@adapter("Split", to=2, does="the split input is cast to int64")
def cast_split_input(node: Node, edit: Edit) -> None:
    if sizes := node.input(1):
        inputs = node.inputs[0], cast(edit, sizes, np.int64)
        edit.replace(node, *edit.op.Split(*inputs, axis=node.attribute("axis"), outputs=len(node.outputs)))


@adapter("Split", below=2, does="the default axis is set")
def set_default_axis(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, axis=node.attribute("axis"))


@adapter("Split", to=13, does="split becomes an input")
def split_to_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "split")


@adapter("Split", below=13, does="split becomes an attribute, or Slice nodes if not constant")
def split_to_attribute(node: Node, edit: Edit) -> None:
    x, sizes = node.inputs[0], node.input(1)
    if not sizes or edit.known_value(sizes) is not None:
        edit.input_to_attribute(node, 1, "split")
        return
    bounds = [vector(edit, 0)]
    for position in range(len(node.outputs)):
        size = take(edit, sizes, [position])
        bounds.append(edit.op.Add(bounds[-1], size) if position else size)
    axes = [node.attribute("axis")]
    edit.replace(node, *(edit.op.Slice(x, *bounds[at : at + 2], axes) for at in range(len(node.outputs))))


@adapter("Split", to=18, does="num_outputs is set")
def set_num_outputs(node: Node, edit: Edit) -> None:
    if not node.input(1):
        edit.set_inputs(node, node.inputs[0])
        edit.set_attributes(node, num_outputs=len(node.outputs))


@adapter("Split", below=18, does="num_outputs is dropped; uneven parts get explicit sizes")
def num_outputs_to_split(node: Node, edit: Edit) -> None:
    op, count = edit.op, len(node.outputs)
    edit.set_attributes(node, num_outputs=None)
    if node.input(1) or count == 1:
        return
    length = dim(edit, node.inputs[0], node.attribute("axis"))
    if (known := edit.known_value(length)) is None or known % count:
        part = op.Div(op.Add(length, count - 1), count)
        ends = op.Min(op.Mul(part, list(range(count + 1))), length)
        sizes = op.Sub(op.Slice(ends, [1], [count + 1], [0]), op.Slice(ends, [0], [count], [0]))
        edit.set_input(node, 1, sizes)


@adapter("Pad", to=2, does="paddings is renamed to pads")
def paddings_to_pads(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, pads=node.attribute("paddings"), paddings=None)


@adapter("Pad", below=2, does="pads is renamed to paddings")
def pads_to_paddings(node: Node, edit: Edit) -> None:
    pads = np.array(node.attribute("pads")).reshape(2, -1)
    if (pads < 0).any():
        ends = np.where(pads[1] < 0, pads[1], np.iinfo(np.int64).max)
        edit.set_input(node, 0, edit.op.Slice(node.inputs[0], np.maximum(-pads[0], 0), ends))
    edit.set_attributes(node, paddings=np.maximum(pads, 0).ravel(), pads=None)


@adapter("Pad", to=11, does="pads and value become inputs")
def pads_to_inputs(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "pads")
    if (value := node.attribute("value")) and node.attribute("mode") == "constant":
        edit.set_input(node, 2, edit.like(np.float32(value), node.inputs[0]))
    edit.set_attributes(node, value=None)


@adapter("Pad", below=11, does="pads and value become attributes, or it is decomposed")
def pads_to_attributes(node: Node, edit: Edit) -> None:
    x, pads = node.inputs[:2]
    fill = node.input(2) if node.attribute("mode") == "constant" else ""
    value = edit.known_value(fill) if fill else np.zeros(())
    is_too_wide = edit.overlay.elem_type(x) in (TensorProto.INT64, TensorProto.UINT64)
    if value is None or not fits_float32(value) or is_too_wide or edit.known_value(pads) is None:
        _decompose_pad(node, edit, pads)
    else:
        edit.set_input(node, 2, None)
        edit.input_to_attribute(node, 1, "pads")
        edit.set_attributes(node, value=float(value.item()) or None)


@adapter("Pad", below=13, does="decomposed for strings")
def decompose_string_pad(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.STRING:
        _decompose_pad(node, edit, node.inputs[1])


@adapter("Pad", below=18, does="axes are folded into pads")
def lower_pad_axes(node: Node, edit: Edit) -> None:
    edit.set_inputs(node, node.inputs[0], _pads_of_all_axes(node, edit), node.input(2))


@adapter("Pad", below=19, does="decomposed in wrap mode")
def decompose_wrap_pad(node: Node, edit: Edit) -> None:
    if node.attribute("mode") == "wrap":
        _decompose_pad(node, edit, _pads_of_all_axes(node, edit))


def _pads_of_all_axes(node: Node, edit: Edit) -> str:
    op, x, pads, axes = edit.op, node.inputs[0], node.inputs[1], node.input(3)
    if not axes:
        return pads
    halves = op.Reshape(pads, [2, -1])
    sides = (spread(edit, take(edit, halves, side), axes, [0] * edit.rank(x)) for side in (0, 1))
    return vector(edit, *sides)


def _decompose_pad(node: Node, edit: Edit, pads: str) -> None:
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


@adapter("Trilu", below=14, does=DECOMPOSED)
def decompose_trilu(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    beyond = edit.op.Less if node.attribute("upper") else edit.op.Greater
    is_outside = beyond(diagonal_offsets(edit, x), node.input(1) or 0)
    if edit.overlay.elem_type(x) and edit.dtype(x).kind == "b":
        edit.replace(node, edit.op.And(x, edit.op.Not(is_outside)))
    else:
        edit.replace(node, select(edit, is_outside, zero_like(edit, x), x))
