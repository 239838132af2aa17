"""Opsets before 8, in which broadcasting had to be asked for and went one way only."""

from __future__ import annotations

from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import flat, join, same_shape, same_size, with_trailing_axes
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
_VARIADIC = ("Max", "Min", "Sum", "Mean")
_MIRRORED = {"Greater": "Less", "Less": "Greater"} | {
    op_type: op_type for op_type in ("Add", "Mul", "And", "Or", "Xor", "Equal")
}

no_rewrite(*_VARIADIC, to=8, why="inputs of one shape need no broadcasting")


@adapter(*_BINARY, to=7, does="broadcasting lines up the last axes")
def broadcasting_lines_up_the_last_axes(node: Node, edit: Edit) -> None:
    a, b = node.inputs
    if (
        node.attribute("broadcast")
        and (axis := node.attribute("axis")) is not None
        and not _is_single(edit, b)
    ):
        edit.set_input(
            node, 1, with_trailing_axes(edit, b, edit.rank(a) - axis % edit.rank(a) - edit.rank(b))
        )
    edit.set_attributes(node, broadcast=None, axis=None)


@adapter(*_BINARY, below=7, does="broadcasting is asked for")
def broadcasting_is_asked_for(node: Node, edit: Edit) -> None:
    op, (a, b) = edit.op, node.inputs
    if same_shape(edit, a, b):
        return
    if found := _as_a_run(edit, a, b):
        edit.set_input(node, 1, found[0])
        edit.set_attributes(node, broadcast=1, axis=found[1])
    elif node.op_type in _MIRRORED and (found := _as_a_run(edit, b, a)):
        mirrored = edit.variant(
            node, b, found[0], op_type=_MIRRORED[node.op_type], broadcast=1, axis=found[1]
        )
        edit.replace(node, *mirrored)
    else:
        edit.set_inputs(node, op.Expand(a, op.Shape(b)), op.Expand(b, op.Shape(a)))


def _is_single(edit: Edit, x: str) -> bool:
    shape = edit.known_shape(x)
    return shape is not None and all(size == 1 for size in shape)


def _as_a_run(edit: Edit, a: str, b: str) -> tuple[str, int | None] | None:
    """`b` without its outer 1s, and the axis from which it matches `a`, unless that is a suffix."""
    if edit.known_shape(b) == ():
        return b, None
    whole, part = edit.shape(a), edit.shape(b)
    if len(part) > len(whole):
        return None
    if _is_single(edit, b):
        return b, None
    inner = [axis for axis, size in enumerate(part) if size != 1]
    first, stop, offset = inner[0], inner[-1] + 1, len(whole) - len(part)
    if not all(map(same_size, part[first:stop], whole[offset + first :])):
        return None
    outer = [*range(first), *range(stop, len(part))]
    return edit.op.Squeeze(b, outer) if outer else b, offset + first if stop < len(part) else None


@adapter(*_VARIADIC, below=8, does="inputs get one shape")
def inputs_get_one_shape(node: Node, edit: Edit) -> None:
    op, (first, *others) = edit.op, node.inputs
    if (
        node.op_type in ("Max", "Min")
        and edit.target_opset == 7
        and edit.overlay.elem_type(first) == TensorProto.DOUBLE
    ):
        # They are legal here, but onnxruntime has no kernel for doubles.
        beats = op.Greater if node.op_type == "Max" else op.Less
        for other in others:
            first = op.Where(op.Or(beats(other, first), op.IsNaN(other)), other, first)
        edit.replace(node, first)
        return
    if all(same_shape(edit, first, other) for other in others):
        return
    if node.op_type in ("Sum", "Mean"):
        total = join(edit, "Add", node.inputs)
        edit.replace(
            node, total if node.op_type == "Sum" else op.Div(total, edit.like(len(node.inputs), first))
        )
        return
    for other in others:
        if edit.known_shape(other) != ():
            first = op.Expand(first, op.Shape(other))
    edit.set_inputs(node, first, *(op.Expand(other, op.Shape(first)) for other in others))


@adapter("PRelu", to=7, does="a slope per channel gets trailing axes")
def a_slope_per_channel_gets_trailing_axes(node: Node, edit: Edit) -> None:
    x, slope = node.inputs
    if not _is_single(edit, slope) and edit.rank(slope) == 1:
        edit.set_input(node, 1, with_trailing_axes(edit, slope, edit.rank(x) - 2))


@adapter("PRelu", below=7, does="the slope is per channel")
def the_slope_is_per_channel(node: Node, edit: Edit) -> None:
    op, (x, slope) = edit.op, node.inputs
    if _is_single(edit, slope):
        return
    sizes = (*[1] * (edit.rank(x) - edit.rank(slope)), *edit.shape(slope))
    if len(sizes) > 1 and all(size == 1 for size in (sizes[0], *sizes[2:])):
        edit.set_input(node, 1, slope if edit.rank(slope) == 1 else flat(edit, slope))
    else:
        edit.replace(node, op.Sub(op.Relu(x), op.Mul(op.Relu(op.Neg(x)), slope)))
