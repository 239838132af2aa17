"""Operators that make a tensor from attributes or a few numbers."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.tensors import HALF_TYPES, cast, flat, take
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.subgraphs import LOOP_CONTROLS, subgraph, tensor_type
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

no_rewrite("Constant", to=11, why="a dense value is still legal")
no_rewrite("Constant", to=12, why="a tensor value is still legal")
no_rewrite("Range", to=27, why="the old types are computed as before")


@adapter("Constant", below=11, does="the value becomes a dense tensor")
@adapter("Constant", below=12, does="the value becomes a dense tensor")
def the_value_becomes_a_dense_tensor(node: Node, edit: Edit) -> None:
    (name,) = node.attribute_protos()
    if name != "value" and (name != "sparse_value" or node.version == 11):
        dtype = {"float": np.float32, "int": np.int64, "string": object}.get(name[6:].removesuffix("s"))
        edit.set_attributes(node, value=np.asarray(node.attribute(name), dtype), **{name: None})


@adapter("ConstantOfShape", below=9, does="the value is expanded")
def the_value_is_expanded(node: Node, edit: Edit) -> None:
    value = node.attribute("value", np.zeros((), np.float32))
    edit.replace(node, edit.op.Expand(value.reshape(()), node.inputs[0]))


@adapter("Range", below=27, does="half types are counted in the stash type")
def half_types_are_counted_in_the_stash_type(node: Node, edit: Edit) -> None:
    start, stash_type = node.inputs[0], node.attribute("stash_type")
    edit.set_attributes(node, stash_type=None)
    if edit.overlay.elem_type(start) in HALF_TYPES:
        wide = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT if stash_type in HALF_TYPES else stash_type)
        (values,) = edit.variant(node, *(cast(edit, name, wide) for name in node.inputs))
        edit.replace(node, cast(edit, values, edit.dtype(start)))


@adapter("Range", below=11, does="positions are counted and scaled")
def positions_are_counted_and_scaled(node: Node, edit: Edit) -> None:
    op, (start, _, delta) = edit.op, node.inputs
    if (known := edit.known_value(node.outputs[0])) is not None:
        edit.replace(node, op.Constant(value=known))
        return
    first, stop, stride = (cast(edit, name, np.float64) for name in node.inputs)
    is_from_zero, is_by_one = (edit.known_value(name) == value for name, value in ((start, 0), (delta, 1)))
    span = stop if is_from_zero else op.Sub(stop, first)
    steps = op.Ceil(span if is_by_one else op.Div(span, stride))
    values = cast(edit, _count_up(edit, flat(edit, cast(edit, op.Relu(steps), np.int64))), edit.dtype(start))
    values = values if is_by_one else op.Mul(values, delta)
    edit.replace(node, values if is_from_zero else op.Add(values, start))


def _count_up(edit: Edit, length: str) -> str:
    op = edit.op
    if edit.target_opset >= 9:
        return take(edit, op.NonZero(op.ConstantOfShape(length, value=np.ones(1, bool))), 0)
    body = subgraph(edit, [*LOOP_CONTROLS, tensor_type(np.int64, 0)], lambda _, i, go, kept: [go, kept, i])
    return flat(edit, op.Loop(op.Reshape(length, []), np.True_, 0, body=body, outputs=2)[1])
