"""Pieces that the decompositions of network operators share.

Sizes are read with Shape, which folds into a constant wherever they are fixed.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxdiff.conversion.builders.tensors import folded, iota, take, unsqueezed
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.errors import RunError
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import Operand


def scaled(edit: Edit, value: str, factor: float) -> str:
    return value if factor == 1 else edit.op.Mul(value, edit.like(factor, value))


def fixed_size(edit: Edit, value: str, axis: int) -> int | None:
    shape = edit.known_shape(value)
    found = shape[axis] if shape else None
    return found if isinstance(found, int) else None


def permuted(edit: Edit, value: str, order: Sequence[int]) -> str:
    return value if list(order) == sorted(order) else edit.op.Transpose(value, perm=list(order))


def along(edit: Edit, vector: str, axis: int, rank: int) -> str:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    return unsqueezed(edit, vector, range(1, rank - axis % rank))


def repeated(edit: Edit, value: str, axis: int, times: Operand, length: Operand) -> str:
    """Each slice along the axis `times` in a row, until the axis has that length."""
    return take(edit, value, folded(edit, edit.op.Div(iota(edit, length), times)), axis=axis)


def padded(edit: Edit, value: str, before: Sequence[int], after: Sequence[int], fill: float = 0) -> str:
    """Pad the axes that follow the batch and the channels."""
    if not any((*before, *after)):
        return value
    return edit.op.Pad(value, [0, 0, *before, 0, 0, *after], edit.like(fill, value) if fill else None)


def fold_node(node: Node, edit: Edit) -> None:
    """Replace an operator that the target lacks with its output, as a constant."""
    from onnxdiff import runtime

    assert node.schema is not None
    inputs = [edit.value(name, spec.name) for name, spec in zip(node.inputs, node.schema.inputs, strict=True)]
    try:
        output = runtime.evaluate_node(node, inputs)[0]
    except RunError as error:
        raise Refusal(f"its output could not be computed: {error}") from error
    edit.replace(node, edit.constant(output))
