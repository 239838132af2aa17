"""Holding a node against the schema at its target. The checker misses much of this."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from onnx import TensorProto, TypeProto
from onnx.defs import OpSchema
from onnx.shape_inference import infer_node_outputs

from onnxdiff.conversion.editing import Refusal
from onnxdiff.model import Node
from onnxdiff.model.inference import INFERENCE_ERRORS
from onnxdiff.model.operators import schema_at
from onnxdiff.wording import one_line

_TENSOR_TYPES = {number: f"tensor({name.lower()})" for name, number in TensorProto.DataType.items() if number}


@dataclass(frozen=True, slots=True)
class Misfit:
    """An input or output whose type the target does not allow."""

    is_input: bool
    position: int
    parameter: str
    """The schema's type parameter, such as "T"."""
    type: str
    allowed: frozenset[str]


def check_signature(node: Node, target: int) -> None:
    schema = schema_at(node.domain, node.op_type, target)
    assert schema is not None
    specs, version = schema.attributes, f"{node.op_type}-{schema.since_version}"
    written = node.attribute_protos()
    for name in written:
        if name not in specs and not name.startswith("__"):
            raise Refusal(f"{version} has no attribute `{name}`")
    for name, spec in specs.items():
        if spec.required and name not in written:
            raise Refusal(f"{version} needs the attribute `{name}`")
    for role, names, most in (
        ("inputs", node.inputs, schema.max_input),
        ("outputs", node.outputs, schema.max_output),
    ):
        if any(names[most:]):
            raise Refusal(f"{version} has at most {most} {role}")


def malformation(node: Node) -> str:
    """What onnx has against the node at its own opset, if anything."""
    if node.schema is None or node.subgraphs:
        return ""
    types = {name: node.scope.type(name) or TypeProto() for name in node.inputs}
    try:
        infer_node_outputs(node.schema, node.bound_proto(), types)
    except INFERENCE_ERRORS as error:
        return one_line(error)
    return ""


def misfits(node: Node, target: int) -> list[Misfit]:
    """A value whose type cannot be inferred is taken to fit."""
    found = []
    for is_input, names in ((True, node.inputs), (False, node.outputs)):
        for position, (parameter, allowed) in enumerate(parameters(node, target, is_input)):
            name = names[position]
            spelled = type_string(node.scope.type(name))
            if spelled and spelled not in allowed:
                found.append(Misfit(is_input, position, parameter, spelled, allowed))
    return found


def parameters(node: Node, opset: int, is_input: bool) -> list[tuple[str, frozenset[str]]]:
    """The type parameter of each input or output, and the types that it allows."""
    formal = _parameters(node.domain, node.op_type, opset, is_input)
    count = len(node.inputs if is_input else node.outputs) if formal else 0
    return [formal[min(position, len(formal) - 1)] for position in range(count)]


@cache
def narrows(domain: str, op_type: str, opset: int, target: int) -> bool:
    """Whether some node that is well typed at `opset` is not at the target."""
    sides = [
        [_parameters(domain, op_type, at, is_input) for at in (opset, target)] for is_input in (True, False)
    ]
    return any(
        not old <= new for before, after in sides for (_, old), (_, new) in zip(before, after, strict=False)
    )


@cache
def _parameters(domain: str, op_type: str, opset: int, is_input: bool) -> list[tuple[str, frozenset[str]]]:
    schema: OpSchema | None = schema_at(domain, op_type, opset)
    if schema is None:
        return []
    allowed = {
        constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints
    }
    side = schema.inputs if is_input else schema.outputs
    return [(p.type_str, frozenset(allowed.get(p.type_str, [p.type_str]))) for p in side]


def type_string(value_type: TypeProto | None) -> str:
    """As schemas spell it, such as "seq(tensor(float))". Empty for maps and for what is unknown."""
    match value_type and value_type.WhichOneof("value"):
        case "tensor_type" if value_type:
            return _TENSOR_TYPES.get(value_type.tensor_type.elem_type, "")
        case "sequence_type" if value_type and (inner := type_string(value_type.sequence_type.elem_type)):
            return f"seq({inner})"
        case "optional_type" if value_type and (inner := type_string(value_type.optional_type.elem_type)):
            return f"optional({inner})"
    return ""
