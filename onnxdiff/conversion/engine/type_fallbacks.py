"""Exact forms of operators for the types that no Cast can serve, such as Max on int64 below opset 12.

Each returns the node's result, or None where casting serves.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.tensors import cast, dims, flat, is_integer, product, reshape, select
from onnxdiff.conversion.edit import Edit
from onnxdiff.model import Node


def _is_wide_integer(edit: Edit, x: str) -> bool:
    """Narrower ones fit in float32. These would need double at least, which many toolchains lack."""
    return is_integer(edit, x) and edit.dtype(x).itemsize >= 4


def _extreme(node: Node, edit: Edit) -> str | None:
    best, *others = node.inputs
    if not _is_wide_integer(edit, best):
        return None
    beats = edit.op.Greater if node.op_type == "Max" else edit.op.Less
    for other in others:
        best = select(edit, beats(other, best), other, best)
    return best


def _relu(node: Node, edit: Edit) -> str | None:
    (x,) = node.inputs
    return edit.op.Max(x, edit.like(0, x)) if _is_wide_integer(edit, x) else None


def _leaky(node: Node, edit: Edit) -> str | None:
    op, (x, slope) = edit.op, node.inputs
    return select(edit, op.Less(x, edit.like(0, x)), op.Mul(x, slope), x) if is_integer(edit, x) else None


def _order(node: Node, edit: Edit) -> str | None:
    """Doubles order 64-bit integers rightly unless they round alike. Then the difference is small."""
    op, (a, b) = edit.op, node.inputs if node.op_type == "Less" else node.inputs[::-1]
    known = (value for value in map(edit.known_value, (a, b)) if value is not None)
    if not is_integer(edit, a) or edit.dtype(a).itemsize < 8:
        return None
    if any((np.abs(value.astype(np.float64)) < 2**53).all() for value in known):
        return op.Less(cast(edit, a, np.float64), cast(edit, b, np.float64))
    x, y, difference = (cast(edit, value, np.float64) for value in (a, b, cast(edit, op.Sub(a, b), np.int64)))
    return op.Or(op.Less(x, y), op.And(op.Not(op.Less(y, x)), op.Less(difference, np.float64(0))))


def _equal(node: Node, edit: Edit) -> str | None:
    op, (a, b) = edit.op, node.inputs
    if is_integer(edit, a) or edit.elem_type(a) == TensorProto.BFLOAT16:
        return None
    if edit.elem_type(a) == TensorProto.STRING:
        if edit.target_opset < 11:
            return None
        numbers = op.Unique(op.Concat(flat(edit, a), flat(edit, b), axis=0), outputs=3)[2]
        first, second = op.Split(
            numbers, op.Concat(*(flat(edit, op.Size(x)) for x in (a, b)), axis=0), outputs=2
        )
        return op.Equal(reshape(edit, first, op.Shape(a)), reshape(edit, second, op.Shape(b)))
    differs = op.Or(op.Less(a, b), op.Greater(a, b))
    for x in (a, b):
        if (value := edit.known_value(x)) is None or np.isnan(value).any():
            differs = op.Or(differs, op.IsNaN(x))
    return op.Not(differs)


def flattened(node: Node, edit: Edit) -> str:
    (x,), axis = node.inputs, node.attribute("axis")
    return reshape(edit, x, product(edit, dims(edit, x, 0, axis)), product(edit, dims(edit, x, axis)))


def _truncated_erf(node: Node, edit: Edit) -> str | None:
    """erf rounds to 1 from 6 on in doubles, for which few runtimes have Erf, but from 4 on in float32."""
    op, (x,) = edit.op, node.inputs
    if not is_integer(edit, x):
        return None
    sixths = op.Div(cast(edit, x, np.float32), np.float32(6))
    return cast(edit, op.Clip(sixths, np.float32(-1), np.float32(1)), edit.dtype(x))


def _same_sequence(node: Node, edit: Edit) -> str | None:
    known = edit.overlay.type(node.inputs[0])
    if known is None or not known.HasField("sequence_type") or edit.target_opset < 11:
        return None
    spare = edit.op.Cast(np.zeros(0, np.float32), to=known.sequence_type.elem_type.tensor_type.elem_type)
    return edit.op.SequenceErase(edit.op.SequenceInsert(node.inputs[0], spare))


FALLBACKS: dict[str, Callable[[Node, Edit], str | None]] = {
    "Max": _extreme,
    "Min": _extreme,
    "Relu": _relu,
    "PRelu": _leaky,
    "Less": _order,
    "Greater": _order,
    "Equal": _equal,
    "Erf": _truncated_erf,
    "Flatten": flattened,
    "Identity": _same_sequence,
}
