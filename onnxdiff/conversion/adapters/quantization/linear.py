"""QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.layers import along, fixed_size, repeated
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import cast, dim, scalar
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets.types import HALF_TYPES, type_name, type_string
from onnxdiff.opsets.validation import signature_at

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_FLOAT = TensorProto.FLOAT

no_rewrite(_Q, _DQ, to=13, why="a scale per axis is optional")
no_rewrite(_DQ, to=19, why="the result has the type of the scale, which was always float")
no_rewrite(_Q, _DQ, to=21, why="blocks are optional")
no_rewrite(_DQ, to=23, why="the output type is optional")
no_rewrite(_Q, to=24, why="only the description and types differ")
no_rewrite(_Q, to=25, below=25, why="only the description and types differ")
no_rewrite(_Q, to=28, below=28, why="only the description and types differ")


def _takes(op_type: str, opset: int, position: int, elem_type: int) -> bool:
    """Whether the operator takes this type at that input."""
    signature = signature_at("", op_type, opset)
    assert signature is not None
    return type_string(helper.make_tensor_type_proto(elem_type, None)) in signature.inputs[position].allowed


def _is_per_tensor(node: Node, edit: Edit) -> bool:
    if node.version == 10 or edit.known_shape(node.inputs[1]) in ((), (1,)):
        return True
    return not node.attribute("block_size") and node.attribute("axis") >= edit.rank(node.inputs[0])


def _spread(node: Node, edit: Edit, parameter: str) -> str:
    """A scale or zero point in a shape that broadcasts to the data."""
    x, axis = node.inputs[0], node.attribute("axis")
    if _is_per_tensor(node, edit):
        return scalar(edit, parameter)
    if block := node.attribute("block_size"):
        return repeated(edit, parameter, axis, block, dim(edit, x, axis))
    return along(edit, parameter, axis, edit.rank(x))


def _zero_point(node: Node, edit: Edit) -> str:
    """Nothing when it is known to be all zeros."""
    known = edit.known_value(node.input(2))
    return "" if known is not None and not known.astype(float).any() else node.input(2)


def _as_float(edit: Edit, value: str) -> str:
    """A constant is stored anew if the target cannot even cast its type."""
    if not _takes("Cast", edit.target_opset, 0, edit.elem_type(value)):
        value = _stored_wider(edit, value)
    return cast(edit, value, _FLOAT)


def _stored_wider(edit: Edit, value: str) -> str:
    """The same numbers in the smallest type that every opset has."""
    name, known = type_name(edit.elem_type(value)), edit.known_value(value)
    if known is None:
        raise Refusal(
            f"opset {edit.target_opset} has no type {name}, and the values are only known at run time"
        )
    if "int" in name:
        return edit.constant(known.astype(np.uint8 if name.startswith("u") else np.int8))
    return edit.constant(known.astype(np.float32 if name in ("bfloat16", "float8e8m0") else np.float16))


def saturated(edit: Edit, whole_numbers: str, elem_type: int) -> str:
    """NaN becomes the lowest value, as in onnxruntime. A Cast would leave it undefined."""
    op, limits = edit.op, np.iinfo(helper.tensor_dtype_to_np_dtype(elem_type))
    low, high = (edit.like(bound, whole_numbers) for bound in (limits.min, limits.max))
    clipped = op.Clip(whole_numbers, low, high)
    # Where is cheap to decompose only for integers.
    clipped = clipped if edit.target_opset >= 9 else cast(edit, clipped, np.int32)
    return op.Cast(
        op.Where(op.Greater(whole_numbers, low), clipped, edit.like(limits.min, clipped)), to=elem_type
    )


def _quantized_type(node: Node, edit: Edit) -> int:
    zero_point = node.input(2)
    return edit.elem_type(zero_point) if zero_point else node.attribute("output_dtype") or TensorProto.UINT8


def _division_type(node: Node, edit: Edit) -> int:
    stated = node.attribute("precision") or edit.overlay.elem_type(node.inputs[1])
    if stated in (TensorProto.INT32, TensorProto.DOUBLE):
        return TensorProto.DOUBLE
    return stated if stated in HALF_TYPES and (node.version or 0) >= 23 else _FLOAT


@adapter(_Q, to=19, does="an int32 input is cast to float32")
def cast_integer_input(node: Node, edit: Edit) -> None:
    if edit.target_opset < 23 and edit.overlay.elem_type(node.inputs[0]) == TensorProto.INT32:
        edit.set_input(node, 0, cast(edit, node.inputs[0], _FLOAT))


@adapter(_Q, to=23, does="precision is set to float32 for half types")
def set_float_precision(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[1]) in HALF_TYPES:
        edit.note("Before opset 23 the precision of the division is open; it is float32, as in onnxruntime.")
        edit.set_attributes(node, precision=_FLOAT)


@adapter(_Q, below=24, does="a float8e8m0 scale becomes float32")
def cast_e8m0_scale(node: Node, edit: Edit) -> None:
    if not _takes(_Q, 23, 1, edit.overlay.elem_type(node.inputs[1]) or _FLOAT):
        edit.set_input(node, 1, _as_float(edit, node.inputs[1]))


@adapter(_Q, below=23, does="precision becomes casts, or it is decomposed")
def lower_precision(node: Node, edit: Edit) -> None:
    x, scale = node.inputs[:2]
    if _division_type(node, edit) != _FLOAT:
        decompose_quantize(node, edit)
        return
    types = {edit.overlay.elem_type(name) for name in (x, scale)} - {0}
    if len(types) > 1 or TensorProto.INT32 in types:
        edit.set_inputs(node, cast(edit, x, _FLOAT), cast(edit, scale, _FLOAT), node.input(2))
    edit.set_attributes(node, precision=None)


@adapter(_Q, below=21, does="output_dtype becomes a zero point, or it is decomposed")
def lower_output_dtype(node: Node, edit: Edit) -> None:
    elem_type = _quantized_type(node, edit)
    if node.attribute("block_size") or not _takes(_Q, 20, 2, elem_type):
        decompose_quantize(node, edit)
        return
    if not node.input(2) and elem_type != TensorProto.UINT8:
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(elem_type))
        scale = node.inputs[1]
        if edit.rank(scale) == 0 or fixed_size(edit, scale, 0):
            edit.set_input(node, 2, np.zeros([edit.size(scale, 0)] if edit.rank(scale) else [], zero.dtype))
        else:
            edit.set_input(node, 2, edit.op.Cast(edit.op.ConstantOfShape(edit.op.Shape(scale)), to=elem_type))
    edit.set_attributes(node, output_dtype=None)


@adapter(_Q, below=19, does="inputs become float32 and saturate is dropped, or it is decomposed")
def cast_inputs_to_float(node: Node, edit: Edit) -> None:
    x, scale = node.inputs[:2]
    if edit.overlay.elem_type(scale) == TensorProto.INT32:
        decompose_quantize(node, edit)
    else:
        edit.set_inputs(node, widened(edit, x), widened(edit, scale), node.input(2))
        edit.set_attributes(node, saturate=None)


@adapter(_Q, below=10, does=DECOMPOSED)
def decompose_quantize(node: Node, edit: Edit) -> None:
    elem_type, work = _quantized_type(node, edit), _division_type(node, edit)
    x, scale = (cast(edit, name, work) for name in node.inputs[:2])
    dtype = helper.tensor_dtype_to_np_dtype(elem_type)
    if work in HALF_TYPES and edit.target_opset < 11:
        edit.note("It divides in a half type. onnxruntime runs the result in float32, and may be a step off.")
    ratio = edit.op.Div(x, _spread(node, edit, scale))
    ratio = widened(edit, edit.op.Round(ratio) if "int" in dtype.name else ratio)
    if zero_point := _zero_point(node, edit):
        zero_point = cast(edit, _as_float(edit, zero_point), edit.elem_type(ratio))
        ratio = edit.op.Add(ratio, _spread(node, edit, zero_point))
    if np.issubdtype(dtype, np.integer):
        edit.replace(node, saturated(edit, ratio, elem_type))
        return
    if not _takes(_Q, max(edit.target_opset, 10), 2, elem_type):
        raise Refusal(f"opset {edit.target_opset} cannot quantize to {type_name(elem_type)}")
    shifted = cast(edit, ratio, _FLOAT)
    unit = np.float32(1), np.zeros((), dtype)
    y = edit.at(edit.target_opset).QuantizeLinear(shifted, *unit, saturate=node.attribute("saturate"))
    edit.replace(node, y)


@adapter("DynamicQuantizeLinear", below=11, does=DECOMPOSED)
def decompose_dynamic_quantize(node: Node, edit: Edit) -> None:
    """The schema's body has no answer for NaN and infinity."""
    op, (x,), zero, top = edit.op, node.inputs, np.float32(0), np.float32(255)
    edit.note("The range of an input with NaN is undefined. It skips NaN; onnxruntime may skip more values.")
    numbers = op.Where(op.IsNaN(x), zero, x)
    below = op.Relu(op.Neg(op.ReduceMin(numbers, keepdims=0)))
    extent = op.Add(op.Relu(op.ReduceMax(numbers, keepdims=0)), below)
    scale = op.Where(op.Greater(extent, zero), op.Div(extent, top), np.float32(1))
    steps = op.Div(below, scale)
    zero_point = op.Cast(op.Round(op.Where(op.Less(steps, top), steps, top)), to=TensorProto.UINT8)
    edit.replace(node, op.QuantizeLinear(x, scale, zero_point), scale, zero_point)


@adapter(_Q, _DQ, below=13, does="axis is dropped, or it is decomposed if per-axis")
def lower_per_axis(node: Node, edit: Edit) -> None:
    if _is_per_tensor(node, edit):
        parameters = (name and _spread(node, edit, name) for name in node.inputs[1:])
        edit.set_inputs(node, node.inputs[0], *parameters)
        edit.set_attributes(node, axis=None)
    elif node.op_type == _Q:
        decompose_quantize(node, edit)
    else:
        decompose_dequantize(node, edit)


@adapter(_DQ, below=28, does="narrow types are widened")
@adapter(_DQ, below=25, does="narrow types are widened")
@adapter(_DQ, below=24, does="narrow types are widened")
def widen_narrow_types(node: Node, edit: Edit) -> None:
    x, scale, zero_point = (node.input(position) for position in range(3))
    stored, older = edit.overlay.elem_type(x), (node.version or 0) - 1
    if stored and not _takes(_DQ, older, 0, stored):
        if type_name(stored) not in ("int2", "uint2", "int4", "uint4"):
            decompose_dequantize(node, edit)
            return
        edit.set_inputs(node, _stored_wider(edit, x), scale, zero_point and _stored_wider(edit, zero_point))
    if older == 23 and not _takes(_DQ, older, 1, edit.overlay.elem_type(scale) or _FLOAT):
        edit.set_input(node, 1, _as_float(edit, scale))


@adapter(_DQ, below=23, does="output_dtype becomes a Cast; narrow types are widened")
def output_dtype_to_cast(node: Node, edit: Edit) -> None:
    widen_narrow_types(node, edit)
    if edit.is_replaced or not (wanted := node.attribute("output_dtype")):
        return
    edit.set_attributes(node, output_dtype=None)
    if wanted != edit.elem_type(node.inputs[1]):
        _dequantize_in_float(node, edit, wanted)


@adapter(_DQ, below=21, does="decomposed if blocked; newer integer types are widened")
def lower_blocks(node: Node, edit: Edit) -> None:
    if node.attribute("block_size"):
        decompose_dequantize(node, edit)
    else:
        widen_narrow_types(node, edit)


@adapter(_DQ, below=19, does="float8 data and half-precision scales are widened")
def cast_scale_to_float(node: Node, edit: Edit) -> None:
    widen_narrow_types(node, edit)
    if not edit.is_replaced and (wanted := edit.overlay.elem_type(node.inputs[1])) in HALF_TYPES:
        _dequantize_in_float(node, edit, wanted)


def _dequantize_in_float(node: Node, edit: Edit, wanted: int) -> None:
    [y] = edit.variant(node, node.inputs[0], _as_float(edit, node.inputs[1]), node.input(2))
    edit.replace(node, edit.op.Cast(y, to=wanted) if wanted != _FLOAT else y)


@adapter(_DQ, below=10, does=DECOMPOSED)
def decompose_dequantize(node: Node, edit: Edit) -> None:
    x, scale = node.inputs[:2]
    if not (zero_point := _zero_point(node, edit)):
        centred = _as_float(edit, x)
    elif edit.elem_type(x) == TensorProto.INT32:
        centred = cast(edit, edit.op.Sub(x, _spread(node, edit, zero_point)), _FLOAT)
    else:
        centred = edit.op.Sub(_as_float(edit, x), _spread(node, edit, _as_float(edit, zero_point)))
    y = edit.op.Mul(centred, _spread(node, edit, _as_float(edit, scale)))
    wanted = node.attribute("output_dtype")
    edit.replace(node, cast(edit, y, wanted) if wanted else narrowed(edit, y, scale))
