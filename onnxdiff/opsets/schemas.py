"""Look-ups in the installed onnx's operator registry."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

import onnx.defs
from onnx import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto
from onnx.defs import OpSchema

from onnxdiff.opsets.domains import plain_domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in imports}


@cache
def newest_opset(domain: str) -> int | None:
    """None for a domain that onnx does not define."""
    return onnx.defs.C.schema_version_map().get(domain, (None, None))[1]


@cache
def schema_at(domain: str, op_type: str, opset: int | None) -> OpSchema | None:
    """The version of the operator that is in force at that opset. One version is one object."""
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain) if opset else None
    except (onnx.defs.SchemaError, TypeError):
        return None
    is_inherited = schema is not None and schema.since_version != opset
    return schema_at(domain, op_type, schema.since_version) if schema and is_inherited else schema


@cache
def default_attributes(domain: str, op_type: str, opset: int | None) -> dict[str, AttributeProto]:
    schema = schema_at(domain, op_type, opset)
    defaults = {name: spec.default_value for name, spec in schema.attributes.items()} if schema else {}
    return {name: default for name, default in defaults.items() if default.type}


def has_body(schema: OpSchema | None) -> bool:
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))  # type: ignore[attr-defined]


def function_body(
    schema: OpSchema, node: NodeProto, types: Sequence[TypeProto | None]
) -> FunctionProto | None:
    """The schema's own definition of the node, in the oldest opset that has one."""
    if schema.name == "SequenceMap" and None in types:
        return None  # Without types, onnx 1.20 ends the process.
    if versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(min(versions))  # type: ignore[attr-defined]
    elif versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        given = [(known or TypeProto()).SerializeToString() for known in types]
        try:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                min(versions), node.SerializeToString(), given
            )
        except ValueError:
            # Some builders raise, where others give an empty body, when they lack a type.
            return None
    else:
        return None
    function = FunctionProto.FromString(body)
    if not function.node:
        return None
    if not schema.domain and "" not in opsets_of(function.opset_import):
        function.opset_import.add(domain="", version=min(versions))
    return function


@cache
def versions(domain: str, op_type: str) -> tuple[int, ...]:
    schemas = (schema_at(domain, op_type, opset) for opset in range(1, (newest_opset(domain) or 0) + 1))
    return tuple(sorted({schema.since_version for schema in schemas if schema}))


def differ_only_in_types(one: OpSchema | None, other: OpSchema | None) -> bool:
    return one is not None and other is not None and _apart_from_types(one) == _apart_from_types(other)


def _apart_from_types(schema: OpSchema) -> object:
    formals = [[(p.option, p.description.split()) for p in side] for side in (schema.inputs, schema.outputs)]
    attributes = {
        name: (spec.type, spec.required, spec.default_value, spec.description.split())
        for name, spec in schema.attributes.items()
    }
    return schema.deprecated, (schema.doc or "").split(), formals, attributes
