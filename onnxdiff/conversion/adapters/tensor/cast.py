"""Cast and CastLike."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.tensors import cast
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node

_WITHOUT_INFINITY = (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)
_WITH_INFINITY = ("float16", "bfloat16", "float32", "float64", "float8_e5m2")

no_rewrite("Cast", to=9, below=9, why="only the wording and types differ")
no_rewrite("Cast", to=13, below=13, why="only the wording and types differ")
no_rewrite("Cast", "CastLike", to=19, why="saturate concerns only the new float8 types")


@adapter("Cast", to=6, does="the type name becomes a number")
def the_type_name_becomes_a_number(node: Node, edit: Edit) -> None:
    name = str(node.attribute("to")).upper()
    if name in TensorProto.DataType.keys():  # noqa: SIM118
        edit.set_attributes(node, to=TensorProto.DataType.Value(name))
    elif not name.isdigit():
        raise Refusal(f"`to` names no element type: {name}")


@adapter("Cast", below=6, does="the type number becomes a name")
def the_type_number_becomes_a_name(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, to=TensorProto.DataType.Name(node.attribute("to")))


@adapter("CastLike", below=15, does="cast takes its place")
def cast_takes_its_place(node: Node, edit: Edit) -> None:
    x, like = node.inputs
    edit.replace(node, *edit.variant(node, x, op_type="Cast", to=edit.elem_type(like)))


@adapter("Cast", "CastLike", below=19, does="saturate is dropped")
def saturate_is_dropped(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, saturate=None)


def _result_type(node: Node, edit: Edit) -> int:
    return node.attribute("to") if node.op_type == "Cast" else edit.overlay.elem_type(node.inputs[1])


def _may_saturate_infinity(node: Node, edit: Edit) -> bool:
    x = node.inputs[0]
    if _result_type(node, edit) not in _WITHOUT_INFINITY or not node.attribute("saturate"):
        return False
    return not edit.overlay.elem_type(x) or edit.dtype(x).name in _WITH_INFINITY


@adapter("Cast", "CastLike", to=24, does="infinity keeps saturating")
def infinity_keeps_saturating(node: Node, edit: Edit) -> None:
    if _may_saturate_infinity(node, edit):
        edit.note(
            "A saturating cast of infinity to an FNUZ float8 gives NaN by the text before opset 24, but the "
            "type's limit in onnxruntime, as it does from 24 on; onnxruntime was followed."
        )


@adapter("Cast", "CastLike", below=24, does="infinity is clipped and round mode is dropped")
def infinity_is_clipped_and_round_mode_is_dropped(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, round_mode=None)
    if _may_saturate_infinity(node, edit):
        x = node.inputs[0]
        x = x if edit.dtype(x) == np.float64 else cast(edit, x, np.float32)
        limit = float(ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(_result_type(node, edit))).max)
        edit.set_input(node, 0, edit.op.Clip(x, edit.like(-limit, x), edit.like(limit, x)))
