"""Clip and the activations that are a short formula of one value."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.idioms import cast, is_integer, replace_in_float32, widened
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_BOUNDS = (("min", 1, -1), ("max", 2, 1))
"""Each bound's attribute, input position and sign."""

no_rewrite("Clip", to=13, below=13, why="min above max gives max, as runtimes always had it")


@step("Selu", to=6, below=6)
def the_defaults_are_written(node: Node, edit: Edit) -> None:
    missing = {"alpha", "gamma"} - node.attribute_protos().keys()
    edit.set_attributes(
        node, consumed_inputs=None, **{name: node.attribute(name) for name in sorted(missing)}
    )


@step("Clip", to=6, below=6)
def the_bounds_of_doubles_are_written(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, consumed_inputs=None)
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.DOUBLE:
        edit.set_attributes(node, **{name: node.attribute(name, sign * np.inf) for name, _, sign in _BOUNDS})


@step("Clip", to=11)
def bounds_become_inputs(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    has_other_limits = edit.overlay.elem_type(x) in (TensorProto.FLOAT16, TensorProto.DOUBLE)
    for name, position, _ in _BOUNDS:
        if has_other_limits or name in node.attribute_protos():
            with np.errstate(over="ignore"):
                edit.set_input(node, position, edit.like(np.float32(node.attribute(name)), x))
    edit.set_attributes(node, min=None, max=None)


@step("Clip", below=11)
def bounds_become_attributes(node: Node, edit: Edit) -> None:
    bounds = {name: edit.known_value(node.input(at)) for name, at, _ in _BOUNDS if node.input(at)}
    known = {name: float(value.item()) for name, value in bounds.items() if value is not None}
    elem_type = edit.overlay.elem_type(node.inputs[0])
    if elem_type == TensorProto.FLOAT16:
        known = {name: sign * 65504.0 for name, _, sign in _BOUNDS if name not in bounds} | known
    is_ordered = known.get("min", -_FLOAT32_MAX) <= known.get("max", _FLOAT32_MAX)
    if bounds.keys() <= known.keys() and is_ordered and elem_type != TensorProto.DOUBLE:
        edit.set_inputs(node, node.inputs[0])
        edit.set_attributes(node, **known)
    else:
        _use_max_and_min(node, edit)


@step("Clip", below=12)
def max_and_min_clip_integers_and_doubles(node: Node, edit: Edit) -> None:
    """Doubles are legal in older versions, but onnxruntime has no kernel for them."""
    x = node.inputs[0]
    if edit.overlay.elem_type(x) and (is_integer(edit, x) or edit.dtype(x) == np.float64):
        _use_max_and_min(node, edit)


def _use_max_and_min(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    is_float = edit.overlay.elem_type(x) and edit.dtype(x).kind == "f"
    for (_, position, sign), limit in zip(_BOUNDS, (edit.op.Max, edit.op.Min), strict=True):
        if bound := node.input(position):
            x = limit(x, bound if edit.known_shape(bound) == () else edit.op.Reshape(bound, []))
        elif is_float:
            # A bound that is left out is the type's limit, which infinity is clipped to.
            x = limit(x, sign * np.finfo(edit.dtype(node.inputs[0])).max)
    edit.replace(node, x)


@step("ThresholdedRelu", below=10)
def values_up_to_alpha_become_zero(node: Node, edit: Edit) -> None:
    op, alpha = edit.op, np.float32(node.attribute("alpha"))
    replace_in_float32(node, edit, lambda x: op.Where(op.Greater(x, edit.like(alpha, x)), x, edit.like(0, x)))


@step("Shrink", below=9)
def both_tails_are_picked(node: Node, edit: Edit) -> None:
    """The schema's body casts lambd and bias to an integer input's type, and negates unsigned values."""
    op, dtype = edit.op, edit.dtype(node.inputs[0])
    x = cast(edit, node.inputs[0], np.float64) if dtype.kind in "iu" else widened(edit, node.inputs[0])
    lambd, bias = (edit.like(np.float32(node.attribute(name)), x) for name in ("lambd", "bias"))
    upper = op.Where(op.Greater(x, lambd), op.Sub(x, bias), edit.like(0, x))
    edit.replace(node, cast(edit, op.Where(op.Less(x, op.Neg(lambd)), op.Add(x, bias), upper), dtype))


@step("Celu", below=12)
def elu_takes_its_place(node: Node, edit: Edit) -> None:
    op, alpha = edit.op, np.float32(node.attribute("alpha"))

    def celu(x: str) -> str:
        if alpha == 1:
            return op.Elu(x)
        if alpha > 0:
            return op.Elu(op.Sub(op.Relu(x), op.Relu(op.Div(x, edit.like(-alpha, x)))), alpha=alpha)
        return _celu_by_its_formula(edit, x, alpha)

    replace_in_float32(node, edit, celu)


@step("Celu", below=28)
def its_formula_is_written_out_for_doubles(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.DOUBLE:
        edit.replace(node, _celu_by_its_formula(edit, node.inputs[0], np.float32(node.attribute("alpha"))))


def _celu_by_its_formula(edit: Edit, x: str, alpha: np.float32) -> str:
    op = edit.op
    exponent = op.Div(op.Relu(op.Neg(x)), edit.like(-alpha, x))
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(exponent), edit.like(1, x)), edit.like(alpha, x)))


@step("Swish", below=24)
def it_is_x_times_a_sigmoid(node: Node, edit: Edit) -> None:
    op, (x,), alpha = edit.op, node.inputs, np.float32(node.attribute("alpha"))
    if alpha == 1:
        edit.replace(node, op.Mul(x, op.Sigmoid(x)))
    else:
        replace_in_float32(node, edit, lambda x: op.Mul(x, op.Sigmoid(op.Mul(x, edit.like(alpha, x)))))
