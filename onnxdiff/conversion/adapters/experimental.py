"""Experimental operators that left the registry by onnx 1.5. With no schema, their defaults are here.

DynamicSlice is with Slice, and ThresholdedRelu with the activations.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.precision import replace_in_float32
from onnxdiff.conversion.builders.tensors import LAST, cast, reshape, vector
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter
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


@adapter("Affine", "Scale", "ImageScaler", removed=True, does=DECOMPOSED)
def decompose_affine(node: Node, edit: Edit) -> None:
    if node.op_type == "Affine":
        factor, offset = node.attribute("alpha", 1), node.attribute("beta", 0)
    else:
        factor, offset = node.attribute("scale", 1), np.reshape(node.attribute("bias", []), (-1, 1, 1))
    replace_in_float32(node, edit, lambda x: _scaled(edit, x, factor, offset))


@adapter("ScaledTanh", "ParametricSoftplus", removed=True, does=DECOMPOSED)
def decompose_scaled_activation(node: Node, edit: Edit) -> None:
    activation = edit.op.Tanh if node.op_type == "ScaledTanh" else edit.op.Softplus
    alpha, beta = _required(node, "alpha"), _required(node, "beta")
    replace_in_float32(node, edit, lambda x: _scaled(edit, activation(_scaled(edit, x, beta)), alpha))


@adapter("Crop", removed=True, does="replaced by Slice")
def crop_to_slice(node: Node, edit: Edit) -> None:
    border, sizes = _required(node, "border"), node.attribute("scale")
    if len(border) != 4 or len(sizes or [0, 0]) != 2:
        raise Refusal("Crop needs four values in `border`, and two or none in `scale`")
    left, top, right, bottom = border
    ends = [top + sizes[0], left + sizes[1]] if sizes else [-bottom or LAST, -right or LAST]
    edit.replace(node, edit.op.Slice(node.inputs[0], [top, left], ends, [2, 3]))


@adapter("ConstantFill", "GivenTensorFill", removed=True, does=DECOMPOSED)
def decompose_fill(node: Node, edit: Edit) -> None:
    op, x = edit.op, node.input(0)
    leading = node.attribute("shape", [])
    if x:
        leading = cast(edit, x, np.int64) if node.attribute("input_as_shape") else op.Shape(x)
    shape = vector(edit, leading, node.attribute("extra_shape", []))
    if node.op_type == "ConstantFill":
        dtype = helper.tensor_dtype_to_np_dtype(node.attribute("dtype", TensorProto.FLOAT))
        filled = op.ConstantOfShape(shape, value=np.full(1, node.attribute("value", 0)).astype(dtype))
    else:
        dtype = edit.dtype(x) if x and edit.dtype(x).kind == "f" else np.dtype(np.float32)
        filled = reshape(edit, edit.constant(np.float32(node.attribute("values", [])), dtype), shape)
    edit.replace(node, filled)
