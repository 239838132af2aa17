"""The opset imports and the IR version of a converted model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, TypeProto, helper

from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Model
from onnxdiff.model.traversal import attributes_of, bodies, bodies_under, tensors
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import ML_DOMAIN, plain_domain
from onnxdiff.opsets.schemas import opsets_of, schema_at
from onnxdiff.opsets.types import type_name

# The first element type, by number, that each IR version brought.
_IR_BY_FIRST_TYPE = {16: 4, 17: 9, 21: 10, 23: 11, 24: 12, 25: 13, 27: 14}


def set_opset_imports(proto: ModelProto, targets: Mapping[str, int], required: Collection[str]) -> None:
    """Move the imports to their targets, and add any that new or inlined nodes need."""
    holders: list[ModelProto | FunctionProto] = [proto, *proto.functions]
    for holder in holders:
        for entry in holder.opset_import:
            if plain_domain(entry.domain) in ("", *required):
                entry.version = targets[plain_domain(entry.domain)]
        missing = targets.keys() - opsets_of(holder.opset_import).keys()
        if missing:
            graphs = bodies(holder) if isinstance(holder, ModelProto) else bodies_under(holder)
            used = {plain_domain(node.domain) for body in graphs for node in body.node}
            for domain in sorted(missing & (used | set(required if holder is proto else ()))):
                holder.opset_import.add(domain=domain, version=targets[domain])


def drop_unused_imports(proto: ModelProto, domains: set[str]) -> None:
    used = {"", *(node.domain for body in bodies(proto) for node in body.node)}
    for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
        for entry in [entry for entry in imports if entry.domain in domains - used]:
            imports.remove(entry)


def set_ir_version(proto: ModelProto, source: Model, target: Target) -> None:
    """An upgrade raises it to what the opsets need; a downgrade lowers it as far as the content allows."""
    opsets = opsets_of(proto.opset_import)
    is_lower = any(version < source.opsets.get(domain, 0) for domain, version in opsets.items())
    if target.ir_version or target.lowers_ir_version or is_lower:
        proto.ir_version = max(target.ir_version or 0, *ir_needs(proto, source).values())
    else:
        if opsets != source.opsets:
            proto.ir_version = max(proto.ir_version, *_needs_of_opsets(proto, source).values())
        if proto.ir_version < 4:
            proto.ir_version = 3 + _has_unlisted_initializers(proto, source)
    if source.proto.ir_version < 4 <= proto.ir_version:
        _unlist_subgraph_initializers(proto)


def _unlist_subgraph_initializers(proto: ModelProto) -> None:
    """IR 3 lists them among a subgraph's inputs, where later versions would count them as arguments."""
    for graph in list(bodies_under(proto.graph))[1:]:
        assert isinstance(graph, GraphProto)
        stored = {tensor.name for tensor in graph.initializer}
        for value in [value for value in graph.input if value.name in stored]:
            graph.input.remove(value)


def ir_version_for(domain: str, opset: int) -> int:
    """That of the first onnx release to have the opset."""
    column = {"": 2, ML_DOMAIN: 3}.get(domain)
    releases = (row for row in helper.VERSION_TABLE if column and (row[column] or 0) >= opset)  # type: ignore[operator]
    return max(3, next((row[1] for row in releases), 3))


def ir_needs(proto: ModelProto, source: Model) -> dict[str, int]:
    """The IR version that each thing in the model needs. Not metadata: older readers skip it."""
    needs = _needs_of_opsets(proto, source)
    elem_types = {tensor.data_type for tensor in tensors(proto)}
    features = [
        (_has_unlisted_initializers(proto, source), "an initializer that is not an input", 4),
        (proto.training_info, "training information", 7),
        (proto.functions, "a local function", 8),
        (any(function.attribute_proto for function in proto.functions), "a function's default attribute", 9),
        (any(function.overload for function in proto.functions), "a function overload", 10),
        (proto.configuration, "a device configuration", 11),
    ]
    for body in bodies(proto):
        values = list(body.value_info)
        if isinstance(body, GraphProto):
            values += [*body.input, *body.output]
            features += [(body.quantization_annotation, "a quantization annotation", 5)]
            features += [(body.sparse_initializer, "a sparse initializer", 6)]
        for known in (inner for value in values for inner in _nested(value.type)):
            elem_types.add(known.tensor_type.elem_type)
            if (kind := known.WhichOneof("value")) in ("optional_type", "sparse_tensor_type"):
                needs[f"the {kind.replace('_', ' ')}"] = 8
        elem_types.update(a.i for a in attributes_of(body) if a.name in traits.TYPE_ATTRIBUTES)
    known_types = elem_types.intersection(TensorProto.DataType.values())
    needs |= {f"the type {type_name(elem_type)}": _need_of_elem_type(elem_type) for elem_type in known_types}
    return needs | {what: version for present, what, version in features if present}


def _needs_of_opsets(proto: ModelProto, source: Model) -> dict[str, int]:
    """onnxruntime imports ai.onnx.ml into whatever it saves, so it counts only as far as it is used."""
    opsets = opsets_of(proto.opset_import)
    used = {"": opsets.get("", 1)}
    if imported := opsets.get(ML_DOMAIN):
        op_types = {node.op_type for body in bodies(proto) for node in body.node if node.domain == ML_DOMAIN}
        schemas = (schema_at(ML_DOMAIN, op_type, imported) for op_type in op_types)
        if versions := [schema.since_version if schema else imported for schema in schemas]:
            used[ML_DOMAIN] = max(versions) if imported == source.opsets.get(ML_DOMAIN) else imported
    return {str(Target({domain: opset})): ir_version_for(domain, opset) for domain, opset in used.items()}


def _has_unlisted_initializers(proto: ModelProto, source: Model) -> bool:
    """In IR 3 every initializer is listed as an input, and yet is a constant."""
    return any(
        source.proto.ir_version >= 4
        or not {v.name for v in graph.input}.issuperset(t.name for t in graph.initializer)
        for graph in bodies(proto)
        if isinstance(graph, GraphProto) and graph.initializer
    )


def _need_of_elem_type(elem_type: int) -> int:
    return max((ir for first, ir in _IR_BY_FIRST_TYPE.items() if elem_type >= first), default=3)


def _nested(value_type: TypeProto) -> Iterator[TypeProto]:
    yield value_type
    if (kind := value_type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        yield from _nested(getattr(value_type, kind).elem_type)
