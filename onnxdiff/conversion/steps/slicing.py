"""Slice and Split. What an older version cannot take at run time is gathered by computed indices."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.idioms import (
    cast,
    dim,
    folded,
    from_the_front,
    iota,
    spread,
    take,
    vector,
    with_trailing_axes,
)
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

no_rewrite("Slice", to=11, why="negative axes become legal")
no_rewrite("Slice", to=13, below=13, why="only the wording and types differ")


@step("Slice", to=10)
def bounds_become_inputs(node: Node, edit: Edit) -> None:
    if "axes" not in node.attribute_protos():
        edit.set_attributes(node, axes=list(range(len(node.attribute("starts")))))
    for name in ("starts", "ends", "axes"):
        edit.attribute_to_input(node, name)


@step("Slice", below=11)
def axes_count_from_the_front(node: Node, edit: Edit) -> None:
    x, axes = node.inputs[0], node.input(3)
    if axes and ((known := edit.known_value(axes)) is None or (known < 0).any()):
        edit.set_input(node, 3, from_the_front(edit, axes, edit.op.Size(edit.op.Shape(x))))


@step("Slice", below=10)
def bounds_become_attributes_or_indices(node: Node, edit: Edit) -> None:
    x, starts, ends, axes, steps = map(node.input, range(5))
    strides = edit.known_value(steps) if steps else np.ones(1)
    is_fixed = all(edit.known_value(name) is not None for name in (starts, ends, axes) if name)
    if is_fixed and strides is not None and (strides == 1).all():
        edit.set_input(node, 4, None)
        for position, name in ((3, "axes"), (2, "ends"), (1, "starts")):
            edit.input_to_attribute(node, position, name)
        return
    op = edit.op
    axes = axes or iota(edit, op.Size(starts))
    bounds = [
        cast(edit, name, np.int64) for name in (starts, ends, steps or op.Expand([1], op.Shape(starts)))
    ]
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


@step("Split", to=2)
def sizes_lose_the_type_of_the_data(node: Node, edit: Edit) -> None:
    if sizes := node.input(1):
        parts = edit.op.Split(
            node.inputs[0],
            cast(edit, sizes, np.int64),
            axis=node.attribute("axis"),
            outputs=len(node.outputs),
        )
        edit.replace(node, *parts)


@step("Split", below=2)
def the_default_axis_is_written(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, axis=node.attribute("axis"))


@step("Split", to=13)
def sizes_become_an_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "split")


@step("Split", below=13)
def sizes_become_an_attribute_or_slices(node: Node, edit: Edit) -> None:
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


@step("Split", to=18)
def the_number_of_outputs_is_written(node: Node, edit: Edit) -> None:
    if not node.input(1):
        edit.set_inputs(node, node.inputs[0])
        edit.set_attributes(node, num_outputs=len(node.outputs))


@step("Split", below=18)
def uneven_parts_get_their_sizes(node: Node, edit: Edit) -> None:
    op, count = edit.op, len(node.outputs)
    edit.set_attributes(node, num_outputs=None)
    if node.input(1) or count == 1:
        return
    length = dim(edit, node.inputs[0], node.attribute("axis"))
    if (known := edit.known_value(length)) is None or known % count:
        part = op.Div(op.Add(length, count - 1), count)
        ends = op.Min(op.Mul(part, list(range(count + 1))), length)
        edit.set_input(
            node, 1, op.Sub(op.Slice(ends, [1], [count + 1], [0]), op.Slice(ends, [0], [count], [0]))
        )


@step("ReverseSequence", below=10)
def reversed_positions_are_gathered(node: Node, edit: Edit) -> None:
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
