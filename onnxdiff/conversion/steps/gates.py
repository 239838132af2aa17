"""Gelu, the error function that it is built on, and the gated activations."""

from __future__ import annotations

import math

from onnx import TensorProto

from onnxdiff.conversion.editing import Edit, Refusal
from onnxdiff.conversion.formulas import scaled
from onnxdiff.conversion.idioms import cast, narrowed, widened
from onnxdiff.conversion.registry import step
from onnxdiff.model import Node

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


@step("Erf", below=9)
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


@step("Gelu", below=20)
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


@step("SwiGLU", below=28)
@step("GeGLU", below=29)
def the_gate_becomes_an_activation_and_a_product(node: Node, edit: Edit) -> None:
    gate, value = (widened(edit, name) for name in node.inputs)
    if node.op_type == "GeGLU":
        opened = edit.at(20).Gelu(gate, approximate=node.attribute("approximate"))
    else:
        opened = edit.op.Mul(gate, edit.op.Sigmoid(scaled(edit, gate, node.attribute("alpha"))))
    edit.replace(node, narrowed(edit, edit.op.Mul(opened, value), node.inputs[0]))
