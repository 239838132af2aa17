"""Computing a node in other types than those that `--without` names.

The node comes to stand between Casts, so that it can be verified alone. What it gives is always a value
that the excluded type holds, floats' rounding aside, so `type_removal` can drop the Casts between two nodes.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.substitutes import (
    converted,
    holds,
    is_integral,
    limits,
    stored_as,
    substitute_for,
)
from onnxdiff.conversion.builders.tensors import cast, is_used
from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.type_casts import cast_around_bodies
from onnxdiff.conversion.targets.target import Target
from onnxdiff.conversion.targets.without import Slot, excluded_slots, excluded_types
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import WRITING_OPSET
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.opsets import traits
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.types import FLOAT_TYPES, bits_per_element, type_name
from onnxdiff.util.wording import listed

_BOOL, _INT32 = TensorProto.BOOL, TensorProto.INT32
_OTHER_BYTE: dict[int, tuple[int, int]] = {
    TensorProto.UINT8: (TensorProto.INT8, -128),
    TensorProto.INT8: (TensorProto.UINT8, 128),
}
"""Quantized values mean the same in it, if they and their zero point move by that much."""
_HAS_ANOTHER_FORM = traits.LOGICAL | traits.COMPARISONS | {"DynamicQuantizeLinear", "Where"}


def replaceable(node: Node, target: Target, folder: ConstantFolder) -> list[Slot]:
    """The inputs and outputs of an excluded type that `substitute` can rid the node of."""
    slots = excluded_slots(node, target)
    if not slots or (node.op_type == "Constant" and not node.domain):
        return []
    if node.op_type == "Cast":
        return [slot for slot in slots if not slot.is_input]
    if node.op_type in _HAS_ANOTHER_FORM or _known_output(node, folder) is not None:
        return slots
    return [slot for slot in slots if not slot.is_fixed]


def description(node: Node, slots: list[Slot], folder: ConstantFolder) -> str:
    types = listed(dict.fromkeys(type_name(slot.elem_type) for slot in slots))
    return (
        "folded into a constant" if _known_output(node, folder) is not None else f"computed without {types}"
    )


def _known_output(node: Node, folder: ConstantFolder) -> Any:
    """Of integers only, since floats are weights, which folding would blow up."""
    if len(node.outputs) != 1 or not is_integral(node.scope.elem_type(name := node.outputs[0])):
        return None
    sizes = [size if isinstance(size, int) else math.inf for size in node.scope.shape(name) or ()]
    is_small = node.scope.shape(name) is not None and math.prod(sizes) <= SMALL_ELEMENTS
    return folder.value(node.scope, name) if is_small else None


def substitute(node: Node, edit: Edit, slots: list[Slot]) -> None:
    excluded = excluded_types(edit.context.target)
    if (value := _known_output(node, edit.context.folder)) is not None:
        return edit.replace(node, value)
    if node.domain or not node.schema or node.op_type == "BitCast" or not all(s.is_tensor for s in slots):
        raise _refusal(node, slots[0])
    types = {slot.elem_type: substitute_for(slot.elem_type, excluded) for slot in slots}
    _note_undefined_inputs(node, edit, types)
    if node.subgraphs:
        return cast_around_bodies(node, edit, *(_retyping(slots, types, side) for side in (True, False)))
    return _give(node, edit, _computed(node, edit, slots, types))


def _computed(node: Node, edit: Edit, slots: list[Slot], types: dict[int, int]) -> list[str]:
    """The node's results, in the substitute types."""
    if node.op_type in traits.CASTS:
        return [_cast(node, edit, types)]
    if node.op_type in traits.ZERO_POINTS and types.keys() - set(FLOAT_TYPES):
        return [_requantized(node, edit, slots, types)]
    if _BOOL in types and node.op_type in traits.LOGICAL | traits.COMPARISONS:
        return [_in_arithmetic(node, edit, types)]
    if any(slot.is_fixed for slot in slots) or (node.op_type == "Attention" and _BOOL in types):
        raise _refusal(node, slots[0])
    return _variant(node, edit, slots, types)


def _note_undefined_inputs(node: Node, edit: Edit, types: dict[int, int]) -> None:
    """`type_removal` tells the user once for the whole model that values have to fit."""
    if not all(holds(new, old) for old, new in types.items()):
        edit.note("", on=EdgeCase.LARGE | EdgeCase.MASKED_ROWS)
    if node.op_type in (*traits.CASTS, "Pow") and any(map(is_integral, types)):
        edit.note("", on=EdgeCase.NON_FINITE)  # What they become as integers is undefined.


def _retyping(slots: list[Slot], types: dict[int, int], is_input: bool) -> dict[int, tuple[int, int]]:
    return {s.position: (s.elem_type, types[s.elem_type]) for s in slots if s.is_input == is_input}


def _refusal(node: Node, slot: Slot) -> Refusal:
    kind = type_name(slot.elem_type) if slot.is_tensor else f"a container of {type_name(slot.elem_type)}"
    return Refusal(
        f"{node.op_type} {'takes' if slot.is_input else 'gives'} {kind}, and has no form without it"
    )


def _entered(edit: Edit, name: str, to: int, *, shift: int = 0, saturates: bool = False) -> str:
    """The value in its substitute type. A constant is stored in it."""
    shape = edit.overlay.shape(name)
    is_short = shape is not None and len(shape) < 2 and all(isinstance(size, int) for size in shape)
    if is_short and is_integral(to) and (value := edit.known_value(name)) is not None:
        narrows = saturates and not holds(to, edit.elem_type(name))
        return edit.constant(converted(np.asarray(value.clip(*limits(to))) if narrows else value, to, shift))
    if stored := stored_as(edit.overlay, name, to, shift):
        return stored
    return _shifted(edit, name, to, shift) if shift else _recast(edit, name, to)


def _recast(edit: Edit, x: str, to: int) -> str:
    """Written at the target, since opset 18 lacks the newer types."""
    return edit.at(max(edit.target_opset, WRITING_OPSET)).Cast(x, to=to)


def _shifted(edit: Edit, name: str, to: int, shift: int) -> str:
    return edit.op.Cast(edit.op.Add(edit.op.Cast(name, to=_INT32), np.int32(shift)), to=to)


def _give(node: Node, edit: Edit, results: list[str]) -> None:
    """Replace the node. Each result gets the type of its output back, unless nothing reads it."""
    is_wanted = [is_used(node, edit, position) for position in range(len(results))]
    for position, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
        if not name or (any(is_wanted) and not is_wanted[position]):
            results[position] = ""
        elif (to := edit.overlay.elem_type(name)) not in (0, edit.overlay.elem_type(result)):
            results[position] = _recast(edit, result, to)
    edit.replace(node, *results)


def _variant(node: Node, edit: Edit, slots: list[Slot], types: dict[int, int]) -> list[str]:
    inputs = list(node.inputs)
    for slot in (slot for slot in slots if slot.is_input):
        is_bound = node.op_type in ("Clip", "Slice") and slot.position > 0
        inputs[slot.position] = _entered(
            edit, inputs[slot.position], types[slot.elem_type], saturates=is_bound
        )
    results = edit.variant(node, *inputs, **_attributes(node, edit, types))
    if node.op_type not in traits.ONLY_COPIES | traits.ONLY_ORDERS:
        for slot in (slot for slot in slots if not slot.is_input):
            results[slot.position] = _wrapped(edit, results[slot.position], slot.elem_type, types)
    return results


def _attributes(node: Node, edit: Edit, types: dict[int, int]) -> dict[str, Any]:
    """Those that name a type."""
    schema, result = schema_at("", node.op_type, edit.opset), types.get(node.scope.elem_type(node.output(0)))
    assert schema is not None
    named: dict[str, Any] = {
        name: types[stated]
        for name in traits.PRECISION_ATTRIBUTES.intersection(schema.attributes)
        if (stated := node.attribute(name)) in types
    }
    if result and node.op_type == "ConstantOfShape":
        return {"value": converted(node.attribute("value", np.zeros(1, np.float32)), result)}
    return named | dict.fromkeys(
        traits.TYPE_ATTRIBUTES.intersection(schema.attributes) if result else (), result
    )


def _wrapped(edit: Edit, x: str, elem_type: int, types: dict[int, int]) -> str:
    """Integers as they come out in a narrower type, and any number as a bool."""
    if elem_type == _BOOL:
        return edit.op.Abs(edit.op.Sign(x))
    if not is_integral(elem_type) or not holds(types[elem_type], elem_type):
        return x
    op, (low, _), period = edit.op, limits(elem_type), edit.like(1 << bits_per_element(elem_type), x)
    return (
        op.Add(op.Mod(op.Sub(x, edit.like(low, x)), period), edit.like(low, x)) if low else op.Mod(x, period)
    )


def _cast(node: Node, edit: Edit, types: dict[int, int]) -> str:
    x, to = node.inputs[0], edit.elem_type(node.outputs[0])
    if to not in types:
        return _recast(edit, x, to)
    source, wide = edit.elem_type(x), types[to]
    if "float" in type_name(to) and bits_per_element(to) < 16:
        raise Refusal(f"no other type rounds as {type_name(to)} does")
    if to == _BOOL and source != _BOOL:
        if not is_integral(source):
            edit.note("Without bool, NaN stays NaN where it became true.", on=EdgeCase.NAN)
        return cast(edit, _wrapped(edit, _as_float(edit, x, wide), to, types), wide)
    if bits_per_element(to) < 8 and not is_integral(source):
        raise Refusal(f"runtimes differ on how floats round to {type_name(to)}")
    y = _recast(edit, x, wide)
    return y if holds(to, source) else _wrapped(edit, y, to, types)


def _as_float(edit: Edit, x: str, to: int) -> str:
    return x if edit.elem_type(x) in FLOAT_TYPES else _recast(edit, x, to)


def _in_arithmetic(node: Node, edit: Edit, types: dict[int, int]) -> str:
    """A logical operator or a comparison, on the numbers 0 and 1."""
    op, mask = edit.op, types[_BOOL]
    one = edit.constant(1, helper.tensor_dtype_to_np_dtype(mask))
    operands = [_entered(edit, x, types[t]) if (t := edit.elem_type(x)) in types else x for x in node.inputs]
    match node.op_type:
        case "Not":
            return op.Sub(one, *operands)
        case "And":
            return op.Mul(*operands)
        case "Or":
            return op.Max(*operands)
        case "Xor":
            return op.Abs(op.Sub(*operands))
    sign = _sign_of_difference(edit, operands[::-1] if node.op_type.startswith("Less") else operands, mask)
    if node.op_type == "Equal":
        return op.Sub(one, op.Abs(sign))
    return op.Sub(one, op.Relu(op.Neg(sign))) if node.op_type.endswith("OrEqual") else op.Relu(sign)


def _sign_of_difference(edit: Edit, operands: list[str], to: int) -> str:
    elem_type = edit.elem_type(operands[0])
    if elem_type == TensorProto.STRING:
        raise Refusal("strings can only be compared into bool")
    if not is_integral(elem_type):
        if any(np.isinf(value).any() for value in map(edit.known_value, operands) if value is not None):
            raise Refusal("only a comparison into bool can tell infinity")
        edit.note(
            "Without bool it goes by the sign of a difference, which NaN and equal infinities make NaN.",
            on=EdgeCase.NON_FINITE,
        )
    elif bits_per_element(elem_type) < 32 or not limits(elem_type)[0]:
        operands = [
            cast(edit, x, _INT32 if holds(_INT32, elem_type) else TensorProto.INT64) for x in operands
        ]
    if is_integral(elem_type):
        edit.note("", on=EdgeCase.LARGE)
    return cast(edit, edit.op.Sign(_as_float(edit, edit.op.Sub(*operands), to)), to)


def _requantized(node: Node, edit: Edit, slots: list[Slot], types: dict[int, int]) -> str:
    """Bytes change their sign, and narrower integers become bytes. The rest is left to a decomposition."""
    excluded, shifts = excluded_types(edit.context.target), dict[int, int]()
    for slot in slots:
        if (other := _OTHER_BYTE.get(slot.elem_type)) and other[0] not in excluded:
            types[slot.elem_type], shifts[slot.elem_type] = other
        elif types[slot.elem_type] not in _OTHER_BYTE and slot.elem_type not in FLOAT_TYPES:
            raise _refusal(node, slot)
    inputs = [*node.inputs, "", ""]
    for position, zero_point in traits.ZERO_POINTS[node.op_type].items():
        stored = edit.elem_type(node.outputs[0] if position is None else node.inputs[position])
        if stored in types and not inputs[zero_point] and (position is None or stored in shifts):
            shape = [] if node.op_type.endswith("Integer") else edit.op.Shape(node.inputs[1])
            zero = edit.constant(shifts.get(stored, 0), helper.tensor_dtype_to_np_dtype(types[stored]))
            inputs[zero_point] = edit.op.Expand(zero, shape)
    for slot in (slot for slot in slots if slot.is_input):
        old = slot.elem_type
        inputs[slot.position] = _entered(edit, inputs[slot.position], types[old], shift=shifts.get(old, 0))
    [y], result = (
        edit.variant(node, *inputs, **_attributes(node, edit, types)),
        edit.elem_type(node.outputs[0]),
    )
    if result in shifts:
        y = _shifted(edit, y, result, -shifts[result])
    elif result in types and is_integral(result):
        y = edit.op.Clip(y, *(edit.like(bound, y) for bound in limits(result)))
    return y
