"""The experimental operators that left the registry by onnx 1.5. With no schema, their defaults are here."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.tensors import LAST, cast, replace_in_float32, reshape, vector
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter
from onnxdiff.model import Node


def _required(node: Node, name: str) -> Any:
    if (value := node.attribute(name)) is None:
        raise Refusal(f"{node.op_type} has no default for the attribute `{name}`, which is missing")
    return value


def _scaled(edit: Edit, x: str, factor: float, offset: Any = 0) -> str:
    like = x
    if factor != 1:
        x = edit.op.Mul(x, edit.like(np.float32(factor), like))
    return edit.op.Add(x, edit.like(np.asarray(offset, np.float32), like)) if np.any(offset) else x


@adapter("Affine", "Scale", "ImageScaler", removed=True, does="mul and add take its place")
def mul_and_add_take_its_place(node: Node, edit: Edit) -> None:
    if node.op_type == "Affine":
        factor, offset = node.attribute("alpha", 1), node.attribute("beta", 0)
    else:
        factor, offset = node.attribute("scale", 1), np.reshape(node.attribute("bias", []), (-1, 1, 1))
    replace_in_float32(node, edit, lambda x: _scaled(edit, x, factor, offset))


@adapter("ScaledTanh", "ParametricSoftplus", removed=True, does="the plain activation is scaled")
def the_plain_activation_is_scaled(node: Node, edit: Edit) -> None:
    activation = edit.op.Tanh if node.op_type == "ScaledTanh" else edit.op.Softplus
    alpha, beta = _required(node, "alpha"), _required(node, "beta")
    replace_in_float32(node, edit, lambda x: _scaled(edit, activation(_scaled(edit, x, beta)), alpha))


@adapter("ThresholdedRelu", removed=True, does="the operator of opset 10 is the same")
def the_operator_of_opset_10_is_the_same(node: Node, edit: Edit) -> None:
    edit.replace(node, *edit.variant(node))


@adapter("DynamicSlice", "Crop", removed=True, does="slice takes its place")
def slice_takes_its_place(node: Node, edit: Edit) -> None:
    if node.op_type == "DynamicSlice":
        edit.replace(node, edit.op.Slice(*node.inputs))
        return
    border, sizes = _required(node, "border"), node.attribute("scale")
    if len(border) != 4 or len(sizes or [0, 0]) != 2:
        raise Refusal("Crop needs four values in `border`, and two or none in `scale`")
    left, top, right, bottom = border
    ends = [top + sizes[0], left + sizes[1]] if sizes else [-bottom or LAST, -right or LAST]
    edit.replace(node, edit.op.Slice(node.inputs[0], [top, left], ends, [2, 3]))


@adapter("ConstantFill", "GivenTensorFill", removed=True, does="a constant takes its place")
def a_constant_takes_its_place(node: Node, edit: Edit) -> None:
    op, x = edit.op, node.input(0)
    leading = node.attribute("shape", [])
    if x:
        leading = cast(edit, x, np.int64) if node.attribute("input_as_shape") else op.Shape(x)
    shape = vector(edit, leading, node.attribute("extra_shape", []))
    if node.op_type == "ConstantFill":
        dtype = helper.tensor_dtype_to_np_dtype(node.attribute("dtype", TensorProto.FLOAT))
        edit.replace(
            node, op.ConstantOfShape(shape, value=np.full(1, node.attribute("value", 0)).astype(dtype))
        )
    else:
        dtype = edit.dtype(x) if x and edit.dtype(x).kind == "f" else np.dtype(np.float32)
        edit.replace(
            node, reshape(edit, edit.constant(np.float32(node.attribute("values", [])), dtype), shape)
        )
