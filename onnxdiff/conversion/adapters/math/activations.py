"""Clip and the activations that are a short formula of one value."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import scaled
from onnxdiff.conversion.builders.tensors import cast, is_integer, narrowed, replace_in_float32, widened
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_BOUNDS = (("min", 1, -1), ("max", 2, 1))
"""Each bound's attribute, input position and sign."""

no_rewrite("Clip", to=13, below=13, why="min above max gives max, as runtimes always had it")


@adapter("Selu", to=6, below=6, does="the defaults are written")
def the_defaults_are_written(node: Node, edit: Edit) -> None:
    missing = {"alpha", "gamma"} - node.attribute_protos().keys()
    edit.set_attributes(
        node, consumed_inputs=None, **{name: node.attribute(name) for name in sorted(missing)}
    )


@adapter("Clip", to=6, below=6, does="the bounds of doubles are written")
def the_bounds_of_doubles_are_written(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, consumed_inputs=None)
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.DOUBLE:
        edit.set_attributes(node, **{name: node.attribute(name, sign * np.inf) for name, _, sign in _BOUNDS})


@adapter("Clip", to=11, does="bounds become inputs")
def bounds_become_inputs(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    has_other_limits = edit.overlay.elem_type(x) in (TensorProto.FLOAT16, TensorProto.DOUBLE)
    for name, position, _ in _BOUNDS:
        if has_other_limits or name in node.attribute_protos():
            with np.errstate(over="ignore"):
                edit.set_input(node, position, edit.like(np.float32(node.attribute(name)), x))
    edit.set_attributes(node, min=None, max=None)


@adapter("Clip", below=11, does="bounds become attributes")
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


@adapter("Clip", below=12, does="max and min clip integers and doubles")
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


@adapter("ThresholdedRelu", below=10, does="values up to alpha become zero")
def values_up_to_alpha_become_zero(node: Node, edit: Edit) -> None:
    op, alpha = edit.op, np.float32(node.attribute("alpha"))
    replace_in_float32(node, edit, lambda x: op.Where(op.Greater(x, edit.like(alpha, x)), x, edit.like(0, x)))


@adapter("Shrink", below=9, does="both tails are picked")
def both_tails_are_picked(node: Node, edit: Edit) -> None:
    """The schema's body casts lambd and bias to an integer input's type, and negates unsigned values."""
    op, dtype = edit.op, edit.dtype(node.inputs[0])
    x = cast(edit, node.inputs[0], np.float64) if dtype.kind in "iu" else widened(edit, node.inputs[0])
    lambd, bias = (edit.like(np.float32(node.attribute(name)), x) for name in ("lambd", "bias"))
    upper = op.Where(op.Greater(x, lambd), op.Sub(x, bias), edit.like(0, x))
    edit.replace(node, cast(edit, op.Where(op.Less(x, op.Neg(lambd)), op.Add(x, bias), upper), dtype))


@adapter("Celu", below=12, does="elu takes its place")
def elu_takes_its_place(node: Node, edit: Edit) -> None:
    op, alpha = edit.op, np.float32(node.attribute("alpha"))

    def celu(x: str) -> str:
        if alpha == 1:
            return op.Elu(x)
        if alpha > 0:
            return op.Elu(op.Sub(op.Relu(x), op.Relu(op.Div(x, edit.like(-alpha, x)))), alpha=alpha)
        return _celu_by_its_formula(edit, x, alpha)

    replace_in_float32(node, edit, celu)


@adapter("Celu", below=28, does="its formula is written out for doubles")
def its_formula_is_written_out_for_doubles(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.DOUBLE:
        edit.replace(node, _celu_by_its_formula(edit, node.inputs[0], np.float32(node.attribute("alpha"))))


def _celu_by_its_formula(edit: Edit, x: str, alpha: np.float32) -> str:
    op = edit.op
    exponent = op.Div(op.Relu(op.Neg(x)), edit.like(-alpha, x))
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(exponent), edit.like(1, x)), edit.like(alpha, x)))


@adapter("Swish", below=24, does="it is x times a sigmoid")
def it_is_x_times_a_sigmoid(node: Node, edit: Edit) -> None:
    op, (x,), alpha = edit.op, node.inputs, np.float32(node.attribute("alpha"))
    if alpha == 1:
        edit.replace(node, op.Mul(x, op.Sigmoid(x)))
    else:
        replace_in_float32(node, edit, lambda x: op.Mul(x, op.Sigmoid(op.Mul(x, edit.like(alpha, x)))))


# A minimax fit of atanh(erf(x)) / x in powers of x * x. Through Tanh it is within 1e-7 of erf, relatively.
_ERF_POLYNOMIAL = (
    1.12837927,
    0.102769055,
    -1.91826757e-4,
    -6.19789894e-4,
    8.76400479e-5,
    -5.66906569e-6,
    1.41896278e-7,
)
_ERF_IS_ONE_FROM = 4


@adapter("Erf", below=9, does="a polynomial and tanh give it to float precision")
def a_polynomial_and_tanh_give_it_to_float_precision(node: Node, edit: Edit) -> None:
    op, elem_type = edit.op, edit.elem_type(node.inputs[0])
    if elem_type == TensorProto.DOUBLE:
        raise Refusal("no short formula before opset 9 gives Erf to the precision of a double")
    x = cast(edit, node.inputs[0], TensorProto.FLOAT)
    x = op.Clip(x, edit.like(-_ERF_IS_ONE_FROM, x), edit.like(_ERF_IS_ONE_FROM, x))
    square, total = op.Mul(x, x), edit.like(_ERF_POLYNOMIAL[-1], x)
    for coefficient in _ERF_POLYNOMIAL[-2::-1]:
        total = op.Add(op.Mul(square, total), edit.like(coefficient, x))
    edit.replace(node, cast(edit, op.Tanh(op.Mul(x, total)), elem_type))


@adapter("Gelu", below=20, does="its formula is written out")
def its_formula_is_written_out(node: Node, edit: Edit) -> None:
    # Spelled as PyTorch exports it, which is the pattern that toolchains fuse again.
    x = widened(edit, node.inputs[0])
    match node.attribute("approximate"):
        case "none":
            curve = edit.op.Erf(edit.op.Div(x, edit.like(math.sqrt(2), x)))
        case "tanh":
            cubic = edit.op.Add(x, scaled(edit, edit.op.Pow(x, edit.like(3, x)), 0.044715))
            curve = edit.op.Tanh(scaled(edit, cubic, math.sqrt(2 / math.pi)))
        case other:
            raise Refusal(f"`approximate` is {other!r}, which the operator does not define")
    y = edit.op.Mul(scaled(edit, x, 0.5), edit.op.Add(curve, edit.like(1, x)))
    edit.replace(node, narrowed(edit, y, node.inputs[0]))


@adapter("SwiGLU", below=28, does="the gate becomes an activation and a product")
@adapter("GeGLU", below=29, does="the gate becomes an activation and a product")
def the_gate_becomes_an_activation_and_a_product(node: Node, edit: Edit) -> None:
    gate, value = (widened(edit, name) for name in node.inputs)
    if node.op_type == "GeGLU":
        opened = edit.at(20).Gelu(gate, approximate=node.attribute("approximate"))
    else:
        opened = edit.op.Mul(gate, edit.op.Sigmoid(scaled(edit, gate, node.attribute("alpha"))))
    edit.replace(node, narrowed(edit, edit.op.Mul(opened, value), node.inputs[0]))
