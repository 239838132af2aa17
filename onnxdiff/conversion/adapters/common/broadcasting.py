"""Binary operators before opset 7, in which broadcasting was explicit and went one way only."""

from __future__ import annotations

from onnxdiff.conversion.builders.tensors import is_single, same_shape, same_size, with_trailing_axes
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import adapter
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
_MIRRORED = {"Greater": "Less", "Less": "Greater"} | {op_type: op_type for op_type in traits.COMMUTATIVE}


@adapter(*_BINARY, to=7, does="broadcasting becomes implicit")
def to_implicit_broadcast(node: Node, edit: Edit) -> None:
    (a, b), axis = node.inputs, node.attribute("axis")
    if node.attribute("broadcast") and axis is not None and not is_single(edit, b):
        trailing = edit.rank(a) - axis % edit.rank(a) - edit.rank(b)
        edit.set_input(node, 1, with_trailing_axes(edit, b, trailing))
    edit.set_attributes(node, broadcast=None, axis=None)


@adapter(*_BINARY, below=7, does="broadcasting becomes explicit")
def to_explicit_broadcast(node: Node, edit: Edit) -> None:
    op, (a, b) = edit.op, node.inputs
    if same_shape(edit, a, b):
        return
    if found := _as_a_run(edit, a, b):
        edit.set_input(node, 1, found[0])
        edit.set_attributes(node, broadcast=1, axis=found[1])
    elif node.op_type in _MIRRORED and (found := _as_a_run(edit, b, a)):
        mirrored = _MIRRORED[node.op_type]
        edit.replace(node, *edit.variant(node, b, found[0], op_type=mirrored, broadcast=1, axis=found[1]))
    else:
        edit.set_inputs(node, op.Expand(a, op.Shape(b)), op.Expand(b, op.Shape(a)))


def _as_a_run(edit: Edit, a: str, b: str) -> tuple[str, int | None] | None:
    """`b` without its outer 1s, and the axis from which it matches `a`, unless that is a suffix."""
    if edit.known_shape(b) == ():
        return b, None
    whole, part = edit.shape(a), edit.shape(b)
    if len(part) > len(whole):
        return None
    if is_single(edit, b):
        return b, None
    inner = [axis for axis, size in enumerate(part) if size != 1]
    first, stop, offset = inner[0], inner[-1] + 1, len(whole) - len(part)
    if not all(map(same_size, part[first:stop], whole[offset + first :])):
        return None
    outer = [*range(first), *range(stop, len(part))]
    return edit.op.Squeeze(b, outer) if outer else b, offset + first if stop < len(part) else None
