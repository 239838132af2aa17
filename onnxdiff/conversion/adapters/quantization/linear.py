"""QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.layers import along, computed, fixed_size, repeated
from onnxdiff.conversion.builders.tensors import HALF_TYPES, cast, dim, narrowed, widened
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets.schemas import schema_at

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_FLOAT = TensorProto.FLOAT

no_rewrite(_Q, _DQ, to=13, why="a scale per axis is optional")
no_rewrite(_DQ, to=19, why="the result has the type of the scale, which was always float")
no_rewrite(_Q, _DQ, to=21, why="blocks are optional")
no_rewrite(_DQ, to=23, why="the output type is optional")
no_rewrite(_Q, to=24, why="only the text and the allowed types change")
no_rewrite(_Q, to=25, below=25, why="only the text and the allowed types change")
no_rewrite(_Q, to=28, below=28, why="only the text and the allowed types change")


def _takes(node: Node, opset: int, position: int, elem_type: int) -> bool:
    """Whether the operator takes this type at that input."""
    schema = schema_at("", node.op_type, max(opset, 10))
    assert schema is not None
    allowed = {limit.type_param_str: limit.allowed_type_strs for limit in schema.type_constraints}
    parameter = schema.inputs[position].type_str
    return f"tensor({TensorProto.DataType.Name(elem_type).lower()})" in allowed.get(parameter, [parameter])


def _is_per_tensor(node: Node, edit: Edit) -> bool:
    if node.version == 10 or edit.known_shape(node.inputs[1]) in ((), (1,)):
        return True
    return not node.attribute("block_size") and node.attribute("axis") >= edit.rank(node.inputs[0])


def _spread(node: Node, edit: Edit, parameter: str) -> str:
    """A scale or zero point in a shape that broadcasts to the data."""
    x, axis = node.inputs[0], node.attribute("axis")
    if _is_per_tensor(node, edit):
        return parameter if edit.known_shape(parameter) == () else edit.op.Reshape(parameter, [])
    if block := node.attribute("block_size"):
        return repeated(edit, parameter, axis, block, dim(edit, x, axis))
    return along(edit, parameter, axis, edit.rank(x))


def _zero_point(node: Node, edit: Edit) -> str:
    """Nothing when it is known to be all zeros."""
    known = edit.known_value(node.input(2))
    return "" if known is not None and not known.astype(float).any() else node.input(2)


def _as_float(edit: Edit, value: str) -> str:
    """A constant is stored anew if the target cannot even cast its type."""
    name = TensorProto.DataType.Name(edit.elem_type(value)).lower()
    schema = schema_at("", "Cast", edit.target_opset)
    assert schema is not None
    if f"tensor({name})" not in schema.type_constraints[0].allowed_type_strs:
        value = _stored_wider(edit, value)
    return cast(edit, value, _FLOAT)


def _stored_wider(edit: Edit, value: str) -> str:
    """The same numbers in the smallest type that every opset has."""
    name, known = TensorProto.DataType.Name(edit.elem_type(value)).lower(), edit.known_value(value)
    if known is None:
        raise Refusal(
            f"opset {edit.target_opset} has no type {name}, and the values are only known at run time"
        )
    if "int" in name:
        return edit.constant(known.astype(np.uint8 if name.startswith("u") else np.int8))
    return edit.constant(known.astype(np.float32 if name in ("bfloat16", "float8e8m0") else np.float16))


def saturated(edit: Edit, whole_numbers: str, elem_type: int) -> str:
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(elem_type))
    bounds = (edit.like(bound, whole_numbers) for bound in (limits.min, limits.max))
    return edit.op.Cast(edit.op.Clip(whole_numbers, *bounds), to=elem_type)


def _quantized_type(node: Node, edit: Edit) -> int:
    zero_point = node.input(2)
    return edit.elem_type(zero_point) if zero_point else node.attribute("output_dtype") or TensorProto.UINT8


def _division_type(node: Node, edit: Edit) -> int:
    stated = node.attribute("precision") or edit.overlay.elem_type(node.inputs[1])
    if stated in (TensorProto.INT32, TensorProto.DOUBLE):
        return TensorProto.DOUBLE
    return stated if stated in HALF_TYPES and (node.version or 0) >= 23 else _FLOAT


@adapter(_Q, to=19, does="integer input is cast to float")
def integer_input_is_cast_to_float(node: Node, edit: Edit) -> None:
    if edit.target_opset < 23 and edit.overlay.elem_type(node.inputs[0]) == TensorProto.INT32:
        edit.set_input(node, 0, cast(edit, node.inputs[0], _FLOAT))


@adapter(_Q, to=23, does="half types are still divided in float")
def half_types_are_still_divided_in_float(node: Node, edit: Edit) -> None:
    if edit.overlay.elem_type(node.inputs[1]) in HALF_TYPES:
        edit.note("Before opset 23 the precision of the division is open; it is float32, as in onnxruntime.")
        edit.set_attributes(node, precision=_FLOAT)


@adapter(_Q, below=24, does="a scale of exponents becomes float")
def a_scale_of_exponents_becomes_float(node: Node, edit: Edit) -> None:
    if not _takes(node, 23, 1, edit.overlay.elem_type(node.inputs[1]) or _FLOAT):
        edit.set_input(node, 1, _as_float(edit, node.inputs[1]))


@adapter(_Q, below=23, does="data and scale take the type of the division")
def data_and_scale_take_the_type_of_the_division(node: Node, edit: Edit) -> None:
    x, scale = node.inputs[:2]
    if _division_type(node, edit) != _FLOAT:
        quantizing_is_written_out(node, edit)
        return
    types = {edit.overlay.elem_type(name) for name in (x, scale)} - {0}
    if len(types) > 1 or TensorProto.INT32 in types:
        edit.set_inputs(node, cast(edit, x, _FLOAT), cast(edit, scale, _FLOAT), node.input(2))
    edit.set_attributes(node, precision=None)


@adapter(_Q, below=21, does="blocks and the output type are written out")
def blocks_and_the_output_type_are_written_out(node: Node, edit: Edit) -> None:
    elem_type = _quantized_type(node, edit)
    if node.attribute("block_size") or not _takes(node, 20, 2, elem_type):
        quantizing_is_written_out(node, edit)
        return
    if not node.input(2) and elem_type != TensorProto.UINT8:
        zero = np.zeros((), helper.tensor_dtype_to_np_dtype(elem_type))
        scale = node.inputs[1]
        if edit.rank(scale) == 0 or fixed_size(edit, scale, 0):
            edit.set_input(node, 2, np.zeros([edit.size(scale, 0)] if edit.rank(scale) else [], zero.dtype))
        else:
            edit.set_input(node, 2, edit.op.Cast(edit.op.ConstantOfShape(edit.op.Shape(scale)), to=elem_type))
    edit.set_attributes(node, output_dtype=None)


@adapter(_Q, below=19, does="it divides floats")
def it_divides_floats(node: Node, edit: Edit) -> None:
    x, scale = node.inputs[:2]
    if edit.overlay.elem_type(scale) == TensorProto.INT32:
        quantizing_is_written_out(node, edit)
    else:
        edit.set_inputs(node, widened(edit, x), widened(edit, scale), node.input(2))
        edit.set_attributes(node, saturate=None)


@adapter(_Q, below=10, does="quantizing is written out")
def quantizing_is_written_out(node: Node, edit: Edit) -> None:
    elem_type, work = _quantized_type(node, edit), _division_type(node, edit)
    x, scale = (cast(edit, name, work) for name in node.inputs[:2])
    dtype = helper.tensor_dtype_to_np_dtype(elem_type)
    ratio = edit.op.Div(x, _spread(node, edit, scale))
    ratio = widened(edit, edit.op.Round(ratio) if "int" in dtype.name else ratio)
    if zero_point := _zero_point(node, edit):
        zero_point = cast(edit, _as_float(edit, zero_point), edit.elem_type(ratio))
        ratio = edit.op.Add(ratio, _spread(node, edit, zero_point))
    if np.issubdtype(dtype, np.integer):
        edit.replace(node, saturated(edit, ratio, elem_type))
        return
    if not _takes(node, edit.target_opset, 2, elem_type):
        raise Refusal(
            f"opset {edit.target_opset} cannot quantize to {TensorProto.DataType.Name(elem_type).lower()}"
        )
    shifted = cast(edit, ratio, _FLOAT)
    unit = np.float32(1), np.zeros((), dtype)
    edit.replace(
        node, edit.at(edit.target_opset).QuantizeLinear(shifted, *unit, saturate=node.attribute("saturate"))
    )


@adapter(_Q, _DQ, below=13, does="a scale per axis is written out")
def a_scale_per_axis_is_written_out(node: Node, edit: Edit) -> None:
    if _is_per_tensor(node, edit):
        edit.set_inputs(
            node, node.inputs[0], *(name and _spread(node, edit, name) for name in node.inputs[1:])
        )
        edit.set_attributes(node, axis=None)
    elif node.op_type == _Q:
        quantizing_is_written_out(node, edit)
    else:
        dequantizing_is_written_out(node, edit)


@adapter(_DQ, below=28, does="narrow types are widened")
@adapter(_DQ, below=25, does="narrow types are widened")
@adapter(_DQ, below=24, does="narrow types are widened")
def narrow_types_are_widened(node: Node, edit: Edit) -> None:
    x, scale, zero_point = (node.input(position) for position in range(3))
    stored, older = edit.overlay.elem_type(x), (node.version or 0) - 1
    if stored and not _takes(node, older, 0, stored):
        if TensorProto.DataType.Name(stored).removeprefix("U") not in ("INT2", "INT4"):
            dequantizing_is_written_out(node, edit)
            return
        edit.set_inputs(node, _stored_wider(edit, x), scale, zero_point and _stored_wider(edit, zero_point))
    if older == 23 and not _takes(node, older, 1, edit.overlay.elem_type(scale) or _FLOAT):
        edit.set_input(node, 1, _as_float(edit, scale))


@adapter(_DQ, below=23, does="the output type becomes a cast")
def the_output_type_becomes_a_cast(node: Node, edit: Edit) -> None:
    narrow_types_are_widened(node, edit)
    if edit.is_replaced or not (wanted := node.attribute("output_dtype")):
        return
    edit.set_attributes(node, output_dtype=None)
    if wanted != edit.elem_type(node.inputs[1]):
        _dequantize_in_float(node, edit, wanted)


@adapter(_DQ, below=21, does="blocks and newer integers are written out")
def blocks_and_newer_integers_are_written_out(node: Node, edit: Edit) -> None:
    if node.attribute("block_size"):
        dequantizing_is_written_out(node, edit)
    else:
        narrow_types_are_widened(node, edit)


@adapter(_DQ, below=19, does="the scale is cast to float")
def the_scale_is_cast_to_float(node: Node, edit: Edit) -> None:
    narrow_types_are_widened(node, edit)
    if not edit.is_replaced and (wanted := edit.overlay.elem_type(node.inputs[1])) in HALF_TYPES:
        _dequantize_in_float(node, edit, wanted)


def _dequantize_in_float(node: Node, edit: Edit, wanted: int) -> None:
    [y] = edit.variant(node, node.inputs[0], _as_float(edit, node.inputs[1]), node.input(2))
    edit.replace(node, edit.op.Cast(y, to=wanted) if wanted != _FLOAT else y)


@adapter(_DQ, below=10, does="dequantizing is written out")
def dequantizing_is_written_out(node: Node, edit: Edit) -> None:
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


@adapter("DequantizePacked", below=29, does="the weights are unpacked")
def the_weights_are_unpacked(node: Node, edit: Edit) -> None:
    edit.replace(node, computed(node, edit))
