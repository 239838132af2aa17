"""Gelu and the gated activations."""

from __future__ import annotations

import math

from onnxdiff.conversion.editing import Edit, Refusal
from onnxdiff.conversion.formulas import scaled
from onnxdiff.conversion.idioms import narrowed, widened
from onnxdiff.conversion.registry import step
from onnxdiff.model import Node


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
