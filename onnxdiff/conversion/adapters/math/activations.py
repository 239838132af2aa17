"""Elementwise activation functions, and the gated units built on them."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import scaled
from onnxdiff.conversion.builders.precision import narrowed, replace_in_float32, widened
from onnxdiff.conversion.builders.tensors import cast, flat, is_single, with_trailing_axes
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.model import Node


@adapter("Selu", to=6, below=6, does="the default alpha and gamma are set")
def set_selu_defaults(node: Node, edit: Edit) -> None:
    missing = {"alpha", "gamma"} - node.attribute_protos().keys()
    defaults = {name: node.attribute(name) for name in sorted(missing)}
    edit.set_attributes(node, consumed_inputs=None, **defaults)


@adapter("PRelu", to=7, does="a per-channel slope is reshaped to broadcast")
def unsqueeze_slope(node: Node, edit: Edit) -> None:
    x, slope = node.inputs
    if not is_single(edit, slope) and edit.rank(slope) == 1:
        edit.set_input(node, 1, with_trailing_axes(edit, slope, edit.rank(x) - 2))


@adapter("PRelu", below=7, does="the slope becomes per-channel, or it is decomposed")
def slope_to_per_channel(node: Node, edit: Edit) -> None:
    op, (x, slope) = edit.op, node.inputs
    if is_single(edit, slope):
        return
    sizes = (*[1] * (edit.rank(x) - edit.rank(slope)), *edit.shape(slope))
    if len(sizes) > 1 and all(size == 1 for size in (sizes[0], *sizes[2:])):
        edit.set_input(node, 1, slope if edit.rank(slope) == 1 else flat(edit, slope))
    else:
        edit.replace(node, op.Sub(op.Relu(x), op.Mul(op.Relu(op.Neg(x)), slope)))


@adapter("ThresholdedRelu", removed=True, does="the experimental operator becomes that of opset 10")
def standardize_thresholded_relu(node: Node, edit: Edit) -> None:
    edit.replace(node, *edit.variant(node))


@adapter("ThresholdedRelu", below=10, does=DECOMPOSED)
def decompose_thresholded_relu(node: Node, edit: Edit) -> None:
    op, alpha = edit.op, np.float32(node.attribute("alpha"))
    replace_in_float32(node, edit, lambda x: op.Where(op.Greater(x, edit.like(alpha, x)), x, edit.like(0, x)))


@adapter("Shrink", below=9, does=DECOMPOSED)
def decompose_shrink(node: Node, edit: Edit) -> None:
    """The schema's body casts lambd and bias to an integer input's type, and negates unsigned values."""
    op, dtype = edit.op, edit.dtype(node.inputs[0])
    x = cast(edit, node.inputs[0], np.float64) if dtype.kind in "iu" else widened(edit, node.inputs[0])
    lambd, bias = (edit.like(np.float32(node.attribute(name)), x) for name in ("lambd", "bias"))
    upper = op.Where(op.Greater(x, lambd), op.Sub(x, bias), edit.like(0, x))
    edit.replace(node, cast(edit, op.Where(op.Less(x, op.Neg(lambd)), op.Add(x, bias), upper), dtype))


@adapter("Celu", below=12, does=DECOMPOSED)
def decompose_celu(node: Node, edit: Edit) -> None:
    op, alpha = edit.op, np.float32(node.attribute("alpha"))

    def celu(x: str) -> str:
        if alpha == 1:
            return op.Elu(x)
        if alpha > 0:
            return op.Elu(op.Sub(op.Relu(x), op.Relu(op.Div(x, edit.like(-alpha, x)))), alpha=alpha)
        return _celu_formula(edit, x, alpha)

    replace_in_float32(node, edit, celu)


@adapter("Celu", below=28, does="decomposed for float64")
def decompose_double_celu(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[0]) == TensorProto.DOUBLE:
        edit.replace(node, _celu_formula(edit, node.inputs[0], np.float32(node.attribute("alpha"))))


def _celu_formula(edit: Edit, x: str, alpha: np.float32) -> str:
    op = edit.op
    exponent = op.Div(op.Relu(op.Neg(x)), edit.like(-alpha, x))
    return op.Add(op.Relu(x), op.Mul(op.Sub(op.Exp(exponent), edit.like(1, x)), edit.like(alpha, x)))


@adapter("Swish", below=24, does=DECOMPOSED)
def decompose_swish(node: Node, edit: Edit) -> None:
    op, (x,), alpha = edit.op, node.inputs, np.float32(node.attribute("alpha"))
    if alpha == 1:
        edit.replace(node, op.Mul(x, op.Sigmoid(x)))
    else:
        replace_in_float32(node, edit, lambda x: op.Mul(x, op.Sigmoid(op.Mul(x, edit.like(alpha, x)))))


@adapter("Gelu", below=20, does=DECOMPOSED)
def decompose_gelu(node: Node, edit: Edit) -> None:
    # As PyTorch exports it, which is the pattern that toolchains fuse again.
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


@adapter("SwiGLU", below=28, does=DECOMPOSED)
@adapter("GeGLU", below=29, does=DECOMPOSED)
def decompose_gated_unit(node: Node, edit: Edit) -> None:
    gate, value = (widened(edit, name) for name in node.inputs)
    if node.op_type == "GeGLU":
        opened = edit.at(20).Gelu(gate, approximate=node.attribute("approximate"))
    else:
        opened = edit.op.Mul(gate, edit.op.Sigmoid(scaled(edit, gate, node.attribute("alpha"))))
    edit.replace(node, narrowed(edit, edit.op.Mul(opened, value), node.inputs[0]))
