"""Slice, Split, Pad and Trilu. What an older version cannot take at run time becomes a Gather."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.indexing import (
    diagonal_offsets,
    from_the_front,
    is_never_negative,
    run_of,
    spread,
)
from onnxdiff.conversion.builders.layers import fixed_size
from onnxdiff.conversion.builders.precision import fits_float32
from onnxdiff.conversion.builders.tensors import (
    LAST,
    cast,
    dim,
    dims,
    folded,
    iota,
    plus,
    scalar,
    select,
    take,
    times,
    vector,
    zero_like,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.conversion.targets.without import takes_operator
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
    starts, ends, axes, steps = map(node.input, range(1, 5))
    strides = edit.known_value(steps) if steps else np.ones(1)
    is_fixed = all(edit.known_value(name) is not None for name in (starts, ends, axes) if name)
    if is_fixed and strides is not None and (strides == 1).all():
        edit.set_input(node, 4, None)
        for position, name in ((3, "axes"), (2, "ends"), (1, "starts")):
            edit.input_to_attribute(node, position, name)
    else:
        _decompose_slice(node, edit, strides)


def _decompose_slice(node: Node, edit: Edit, strides: np.ndarray | None) -> None:
    x, starts, ends, axes, steps = map(node.input, range(5))
    op, last = edit.op, edit.known_value(ends)
    may_go_back = strides is None or (strides < 0).any()
    if may_go_back and (last is None or np.isin(last, (2**31 - 1, 2**63 - 1)).any()):
        edit.note(
            "Backwards, an end of INT_MAX gives nothing, as the spec says; onnxruntime goes to the start."
        )
    axes = axes or iota(edit, fixed_size(edit, ends, 0) or op.Size(starts))
    known = edit.known_value(axes)
    steps = steps or op.Expand([1], op.Shape(starts) if known is None else [known.size])
    bounds = [cast(edit, name, np.int64) for name in (starts, ends, steps)]
    if known is None:
        known = np.arange(edit.rank(x))
        whole = ([0] * known.size, op.Shape(x), [1] * known.size)
        bounds = [spread(edit, given, axes, default) for given, default in zip(bounds, whole, strict=True)]
    y = x
    for position, axis in enumerate(known.tolist()):
        start, end, step = (take(edit, bound, position) for bound in bounds)
        y = take(edit, y, _picked(edit, dim(edit, x, axis), start, end, step), axis)
    edit.replace(node, y)


def _picked(edit: Edit, length: str, start: str, end: str, step: str) -> str:
    """The positions that a slice takes. Doubles hold every size, and have Min and Max in every opset."""
    op, zero, one = edit.op, np.float64(0), np.float64(1)
    size, first, stop, stride = (cast(edit, name, np.float64) for name in (length, start, end, step))
    known_start, known_end, known_step = map(edit.known_value, (start, end, step))
    if not is_never_negative(edit, start):
        first = op.Relu(from_the_front(edit, first, size))
    if not is_never_negative(edit, end):
        stop = from_the_front(edit, stop, size)
    if known_step is None or known_step < 0:
        backward = cast(edit, op.Less(stride, zero), np.float64)
        first, stop = op.Min(first, op.Sub(size, backward)), op.Max(stop, -one)
    if known_step is None or known_step > 0:
        stop = size if known_end == LAST else op.Min(stop, size)
    span = stop if known_start == 0 and known_step and known_step > 0 else op.Sub(stop, first)
    count = op.Relu(span if known_step == 1 else op.Ceil(op.Div(span, stride)))
    return run_of(edit, cast(edit, first, np.int64), cast(edit, count, np.int64), step)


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
    sizes = node.input(1)
    if not sizes or edit.known_value(sizes) is not None:
        edit.input_to_attribute(node, 1, "split")
        return
    split_into(node, edit, [take(edit, sizes, [position]) for position in range(len(node.outputs))])


def split_into(node: Node, edit: Edit, sizes: list[str]) -> None:
    x, axis, start, parts = node.inputs[0], node.attribute("axis"), "", []
    for size in sizes:
        end = edit.op.Add(start, size) if start else size
        if edit.target_opset >= 10:
            parts.append(edit.op.Slice(x, start or [0], end, [axis]))
        else:
            parts.append(take(edit, x, run_of(edit, start or 0, size), axis))
        start = end
    edit.replace(node, *parts)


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
    length = dim(edit, node.inputs[0], [node.attribute("axis")])
    if (known := edit.known_value(length)) is not None and not known % count:
        return
    part = op.Div(op.Add(length, count - 1), count)
    sizes = [*[part] * (count - 1), op.Sub(length, times(edit, part, count - 1))]
    if known is None and edit.target_opset < 13:
        split_into(node, edit, sizes)
    else:
        edit.set_input(node, 1, vector(edit, *sizes))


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
        decompose_pad(node, edit)
    else:
        edit.set_input(node, 2, None)
        edit.input_to_attribute(node, 1, "pads")
        edit.set_attributes(node, value=float(value.item()) or None)


@adapter("Pad", below=13, does="decomposed for strings")
def decompose_string_pad(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.STRING:
        decompose_pad(node, edit)


@adapter("Pad", below=18, does="axes are folded into pads, or it is decomposed")
def lower_pad_axes(node: Node, edit: Edit) -> None:
    if edit.target_opset < 11 and edit.known_value(node.inputs[1]) is None:
        # Later it would no longer show that the other axes stay as they are.
        decompose_pad(node, edit)
    else:
        edit.set_inputs(node, node.inputs[0], _pads_of_all_axes(node, edit), node.input(2))


@adapter("Pad", below=19, does="decomposed in wrap mode")
def decompose_wrap_pad(node: Node, edit: Edit) -> None:
    if node.attribute("mode") == "wrap":
        decompose_pad(node, edit)


def _pads_of_all_axes(node: Node, edit: Edit) -> str:
    op, x, pads, axes = edit.op, node.inputs[0], node.inputs[1], node.input(3)
    if not axes:
        return pads
    halves = op.Reshape(pads, [2, -1])
    sides = (spread(edit, take(edit, halves, side), axes, [0] * edit.rank(x)) for side in (0, 1))
    return vector(edit, *sides)


def decompose_pad(node: Node, edit: Edit) -> None:
    op, x, pads, mode = edit.op, node.inputs[0], node.inputs[1], node.attribute("mode")
    if (axes := edit.known_value(node.input(3))) is None:
        pads = _pads_of_all_axes(node, edit)
    known = edit.known_value(pads)
    axes = np.arange(edit.rank(x) if known is None else known.size // 2) if axes is None else axes
    y = x
    for position, axis in enumerate(axes.tolist()):
        if known is not None and not known[position :: len(axes)].any():
            continue
        size, before, after = dim(edit, x, axis), *(take(edit, pads, at + position) for at in (0, len(axes)))
        positions = run_of(edit, op.Neg(before), plus(edit, size, op.Add(before, after)))
        if mode == "constant":
            is_inside = op.And(op.Greater(positions, -1), op.Less(positions, size))
            y, indices = _with_a_last_slab(node, edit, y, axis), op.Where(is_inside, positions, size)
        elif is_never_negative(edit, pads):
            indices = _source_positions(edit, mode, positions, size)
        else:
            # Negative pads crop first, and only what is left is repeated.
            cropped = op.Min(before, 0)
            left = op.Add(size, op.Add(cropped, op.Min(after, 0)))
            indices = op.Sub(_source_positions(edit, mode, op.Add(positions, cropped), left), cropped)
        y = take(edit, y, folded(edit, indices), axis)
    edit.replace(node, y)


def _with_a_last_slab(node: Node, edit: Edit, x: str, axis: int) -> str:
    """With one more place on the axis, which holds the fill value."""
    op, fill = edit.op, scalar(edit, node.input(2)) if node.input(2) else zero_like(edit, x)
    value, shape = edit.known_value(fill), edit.known_shape(x)
    has_pad = takes_operator(edit.context.target, node)
    if has_pad and shape and value is not None and value.dtype.kind == "f" and fits_float32(value):
        pads = np.zeros((2, len(shape)), np.int64)
        pads[1, axis] = 1
        return op.Pad(x, pads.ravel(), fill)
    behind = [dims(edit, x, axis + 1)] if axis != -1 else []
    return op.Concat(x, op.Expand(fill, vector(edit, dims(edit, x, 0, axis), 1, *behind)), axis=axis)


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
