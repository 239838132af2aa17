"""Cast, CastLike and BitCast."""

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

no_rewrite("Cast", to=9, below=9, why="only the description and types differ")
no_rewrite("Cast", to=13, below=13, why="only the description and types differ")
no_rewrite("Cast", "CastLike", to=19, why="saturate concerns only the new float8 types")


@adapter("Cast", to=6, does="the type's name becomes its number")
def type_name_to_number(node: Node, edit: Edit) -> None:
    name = str(node.attribute("to")).upper()
    if name in TensorProto.DataType.keys():  # noqa: SIM118
        edit.set_attributes(node, to=TensorProto.DataType.Value(name))
    elif not name.isdigit():
        raise Refusal(f"`to` names no element type: {name}")


@adapter("Cast", below=6, does="the type's number becomes its name")
def type_number_to_name(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, to=TensorProto.DataType.Name(node.attribute("to")))


@adapter("CastLike", below=15, does="replaced by Cast")
def cast_like_to_cast(node: Node, edit: Edit) -> None:
    x, like = node.inputs
    edit.replace(node, *edit.variant(node, x, op_type="Cast", to=edit.elem_type(like)))


@adapter("Cast", "CastLike", below=19, does="saturate is dropped")
def drop_saturate(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, saturate=None)


def _result_type(node: Node, edit: Edit) -> int:
    return node.attribute("to") if node.op_type == "Cast" else edit.overlay.elem_type(node.inputs[1])


def _may_saturate_infinity(node: Node, edit: Edit) -> bool:
    x = node.inputs[0]
    if _result_type(node, edit) not in _WITHOUT_INFINITY or not node.attribute("saturate"):
        return False
    return not edit.overlay.elem_type(x) or edit.dtype(x).name in _WITH_INFINITY


@adapter("Cast", "CastLike", to=24, does="unchanged; a cast of infinity to FNUZ float8 is reported")
def note_saturated_infinity(node: Node, edit: Edit) -> None:
    if _may_saturate_infinity(node, edit):
        edit.note(
            "A saturating cast of infinity to an FNUZ float8 gives NaN by the text before opset 24, but the "
            "type's limit in onnxruntime, as it does from 24 on; onnxruntime was followed."
        )


@adapter("Cast", "CastLike", below=24, does="round_mode is dropped; infinity is clipped for FNUZ")
def clip_infinity_and_drop_round_mode(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, round_mode=None)
    if _may_saturate_infinity(node, edit):
        x = node.inputs[0]
        x = x if edit.dtype(x) == np.float64 else cast(edit, x, np.float32)
        limit = float(ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(_result_type(node, edit))).max)
        edit.set_input(node, 0, edit.op.Clip(x, edit.like(-limit, x), edit.like(limit, x)))


@adapter("BitCast", below=26, does="replaced by Cast, for integers only")
def bit_cast_to_cast(node: Node, edit: Edit) -> None:
    source, result = edit.dtype(node.inputs[0]), helper.tensor_dtype_to_np_dtype(node.attribute("to"))
    if source != result and not (source.kind in "biu" and result.kind in "biu"):
        raise Refusal("no operator before opset 26 reads the bits of a float")
    edit.replace(node, cast(edit, node.inputs[0], result))
