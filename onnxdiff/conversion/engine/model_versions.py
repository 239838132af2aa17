"""The opset imports and the IR version of a converted model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, TypeProto, helper

from onnxdiff.model import Model
from onnxdiff.model.traversal import attributes_of, bodies, bodies_under, tensors
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import ML_DOMAIN, plain_domain
from onnxdiff.opsets.schemas import opsets_of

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
    unused = domains - {"", *(node.domain for body in bodies(proto) for node in body.node)}
    for entry in [entry for entry in proto.opset_import if entry.domain in unused]:
        proto.opset_import.remove(entry)


def set_ir_version(proto: ModelProto, source: Model, wanted: int | None) -> None:
    """An upgrade raises it to what the opsets need; a downgrade lowers it as far as the content allows."""
    opsets = opsets_of(proto.opset_import)
    needed = max(ir_version_for(domain, version) for domain, version in opsets.items())
    if wanted or any(version < source.opsets.get(domain, 0) for domain, version in opsets.items()):
        proto.ir_version = max(wanted or 0, needed, *_needs_of_content(proto, source))
    elif max(needed, proto.ir_version) >= 4:
        proto.ir_version = max(needed, proto.ir_version)
    else:
        proto.ir_version = max(_needs_of_initializers(proto, source))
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


def _needs_of_initializers(proto: ModelProto, source: Model) -> Iterator[int]:
    """In IR 3 every initializer is listed as an input, and yet is a constant."""
    yield 3
    for graph in bodies(proto):
        if isinstance(graph, GraphProto) and graph.initializer:
            listed = {value.name for value in graph.input}.issuperset(t.name for t in graph.initializer)
            yield 3 if listed and source.proto.ir_version < 4 else 4


def _needs_of_content(proto: ModelProto, source: Model) -> Iterator[int]:
    """Metadata does not count: older readers skip it, so it can stay without shutting them out."""
    yield from _needs_of_initializers(proto, source)
    yield from (_need_of_elem_type(tensor.data_type) for tensor in tensors(proto))
    features = [(proto.training_info, 7), (proto.functions, 8), (proto.configuration, 11)]
    yield from (version for present, version in features if present)
    for body in bodies(proto):
        values = list(body.value_info)
        if isinstance(body, GraphProto):
            values += [*body.input, *body.output]
            yield 6 if body.sparse_initializer else 5 if body.quantization_annotation else 3
        else:
            yield 10 if body.overload else 9 if body.attribute_proto else 8
        yield from (_need_of_type(value.type) for value in values)
        for attribute in attributes_of(body):
            if attribute.name in traits.TYPE_ATTRIBUTES and attribute.i in TensorProto.DataType.values():
                yield _need_of_elem_type(attribute.i)


def _need_of_elem_type(elem_type: int) -> int:
    return max((ir for first, ir in _IR_BY_FIRST_TYPE.items() if elem_type >= first), default=3)


def _need_of_type(value_type: TypeProto) -> int:
    match value_type.WhichOneof("value"):
        case "sequence_type":
            return _need_of_type(value_type.sequence_type.elem_type)
        case "optional_type":
            return max(8, _need_of_type(value_type.optional_type.elem_type))
        case "sparse_tensor_type":
            return 8
    return _need_of_elem_type(value_type.tensor_type.elem_type)
