"""Making a node work on types that its version at the target does not take.

The node computes in a wider type, between Casts, wherever that gives the same values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from onnxdiff.conversion.builders.tensors import cast, is_never_empty
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.type_fallbacks import FALLBACKS
from onnxdiff.conversion.targets.target import TypeViolation
from onnxdiff.errors import RunError
from onnxdiff.model import Node
from onnxdiff.opsets import traits

# The types that hold every value of a type, those with the most kernels in runtimes first.
_WIDER = {
    "bool": "int32 float",
    **dict.fromkeys(["int2", "int4"], "int8 int32 float"),
    **dict.fromkeys(["uint2", "uint4"], "uint8 int32 float"),
    **dict.fromkeys(["int8", "uint8", "int16", "uint16"], "int32 uint32 float"),
    "int32": "int64 double",
    "uint32": "int64 double",
}
_SMALL_FLOATS = ("float16", "bfloat16", "float8", "float6", "float4")

_Retyping = Mapping[int, tuple[int, int]]
"""By position, the type that a value has and the one that it is to get."""


def cast_to_fit(node: Node, edit: Edit, violations: list[TypeViolation]) -> None:
    if node.op_type == "Constant":
        return _become_an_initializer(node, edit, node.attribute_protos()["value"].t)
    if node.op_type == "Cast":
        return _cast_now(node, edit, violations[0])
    if node.op_type == "CastLike":
        x, like = node.inputs
        return edit.replace(node, *edit.variant(node, x, op_type="Cast", to=edit.elem_type(like)))
    if node.op_type in FALLBACKS and (result := FALLBACKS[node.op_type](node, edit)):
        return edit.replace(node, result)

    wider = {violation.parameter: _wider_type(node, edit, violation) for violation in violations}
    if node.subgraphs:
        return _widen_bodies(node, edit, violations)
    inputs, outputs = (
        [wider.get(parameter) for parameter, _ in edit.context.target.parameters(node, is_input)]
        for is_input in (True, False)
    )
    widened = [
        edit.op.Cast(name, to=to) if name and to else name
        for name, to in zip(node.inputs, inputs, strict=True)
    ]
    results = edit.variant(node, *widened, **_retyped_attributes(node, outputs[0]))
    for position, (name, to) in enumerate(zip(node.outputs, outputs, strict=True)):
        # An output has no inferred type when the node is a copy at a version that lacks the type.
        like = name if edit.overlay.elem_type(name) else node.input(0) if to else ""
        if name and like and (to or edit.overlay.elem_type(results[position])):
            results[position] = _narrowed(node, edit, results[position], like)
    return edit.replace(node, *results)


def _name(spelled: str) -> str:
    return spelled.removeprefix("tensor(").removesuffix(")")


def _refusal(node: Node, edit: Edit, violation: TypeViolation) -> Refusal:
    verb = "take" if violation.is_input else "give"
    kind = _name(violation.type) if violation.type.startswith("tensor(") else violation.type
    return Refusal(f"{node.op_type} cannot {verb} {kind} at opset {edit.target_opset}")


def _wider_type(node: Node, edit: Edit, violation: TypeViolation) -> int:
    is_constant = violation.is_input and edit.context.folder.is_fixed(
        edit.overlay, node.inputs[violation.position]
    )
    if is_constant or violation.type in castable_types(edit):
        for name in _candidates(node, _name(violation.type), violation.is_input):
            if f"tensor({name})" in violation.allowed:
                return TensorProto.DataType.Value(name.upper())
    raise _refusal(node, edit, violation)


def castable_types(edit: Edit) -> frozenset[str]:
    probe = Node(helper.make_node("Cast", [""], []), edit.overlay)
    return edit.context.target.parameters(probe, True)[0][1]


def _candidates(node: Node, name: str, is_input: bool) -> Iterator[str]:
    """The types in which the node gives what it gives in the named one."""
    op_type = node.op_type
    wider = [t for t in _WIDER.get(name, "").split() if not (t.startswith("u") and name.startswith("i"))]
    is_copying = op_type in traits.ONLY_COPIES or (
        op_type in traits.SCATTERING and node.attribute("reduction") in (None, "none")
    )
    if op_type in traits.BOUND_TO_TYPE:
        return
    if name.startswith(_SMALL_FLOATS):
        # The next Cast of a float8 would saturate in a way that the node did not.
        if is_copying or is_input or name.endswith("16"):
            yield "float"
    elif is_copying or op_type in traits.ONLY_ORDERS:
        yield from wider
        if is_copying and name == "uint64":
            yield "int64"
    elif op_type in traits.WRAPS and name != "bool":
        yield from (integer for integer in wider if "int" in integer)
    elif op_type in traits.TRUNCATES:
        yield "double"


def _retyped_attributes(node: Node, to: int | None) -> dict[str, Any]:
    if to is None:
        return {}
    if node.op_type == "ConstantOfShape":
        return {"value": node.attribute("value").astype(helper.tensor_dtype_to_np_dtype(to))}
    return {name: to for name in traits.TYPE_ATTRIBUTES if name in node.attribute_protos()}


def _narrowed(node: Node, edit: Edit, result: str, like: str) -> str:
    dtype = edit.dtype(like)
    if edit.overlay.elem_type(result) == edit.elem_type(like):
        return result
    may_be_empty = node.op_type in ("ReduceMax", "ReduceMin") and not is_never_empty(edit, node.inputs[0])
    if may_be_empty and dtype.kind in "biu":
        # Of no values at all, the result is the limit of the type, which the Cast would not keep.
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        result = edit.op.Clip(result, edit.like(low, result), edit.like(high, result))
    if dtype.name.startswith("float8"):
        return edit.at(edit.target_opset).Cast(result, to=edit.elem_type(like), saturate=0)
    return cast(edit, result, dtype)


def _become_an_initializer(node: Node, edit: Edit, tensor: TensorProto) -> None:
    """An initializer may have any type. Each node that reads it is checked against its own schema."""
    name, overlay = node.outputs[0], edit.overlay
    if name in overlay.base.outputs or node.proto.doc_string or node.proto.metadata_props:
        name = edit.fresh("value")
        edit.replace(node, name)
    edit.is_replaced = True
    overlay.producers.pop(name, None)
    stored = overlay.initializers[name] = TensorProto()
    stored.CopyFrom(tensor)
    stored.name = name


def _cast_now(node: Node, edit: Edit, violation: TypeViolation) -> None:
    """A weight of a type that the target cannot read is stored in the type that it is cast to."""
    from onnxdiff.runtime import evaluate_node

    if not violation.is_input or (value := edit.known_value(node.inputs[0])) is None:
        raise _refusal(node, edit, violation)
    try:
        (result,) = evaluate_node(node, [value])
    except RunError as error:
        raise _refusal(node, edit, violation) from error
    _become_an_initializer(node, edit, numpy_helper.from_array(result))


def _widen_bodies(node: Node, edit: Edit, violations: list[TypeViolation]) -> None:
    if other := next((violation for violation in violations if violation.type != "tensor(bfloat16)"), None):
        raise _refusal(node, edit, other)
    inputs, outputs = (
        {v.position: (TensorProto.BFLOAT16, TensorProto.FLOAT) for v in violations if v.is_input == is_input}
        for is_input in (True, False)
    )
    cast_around_bodies(node, edit, inputs, outputs)


def cast_around_bodies(node: Node, edit: Edit, inputs: _Retyping, outputs: _Retyping) -> None:
    """Control flow only hands values on, so they can cross into and out of its subgraphs in another type."""
    bodies: dict[str, Any] = {}
    for label, scope in node.subgraphs.items():
        body = bodies[label] = GraphProto()
        body.CopyFrom(scope.proto)  # type: ignore[arg-type]
        for position, (old, new) in sorted(inputs.items()):
            # Scan-8 has the lengths first.
            value = body.input[position - (node.op_type == "Scan" and edit.target_opset < 9)]
            inner, value.name = value.name, edit.fresh("wide")
            value.type.tensor_type.elem_type = new
            body.node.insert(0, helper.make_node("Cast", [value.name], [inner], to=old))
        for position, (_, new) in sorted(outputs.items()):
            # A Loop's body gives its condition first.
            value = body.output[position + (node.op_type == "Loop")]
            inner, value.name = value.name, edit.fresh("wide")
            value.type.tensor_type.elem_type = new
            body.node.append(helper.make_node("Cast", [inner], [value.name], to=new))
    entering = [cast(edit, x, inputs[at][1]) if at in inputs else x for at, x in enumerate(node.inputs)]
    results = edit.variant(node, *entering, **bodies)
    edit.replace(
        node, *(edit.op.Cast(y, to=outputs[at][0]) if at in outputs else y for at, y in enumerate(results))
    )
