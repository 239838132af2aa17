"""What differs besides what the models compute: names, order, declarations and other fields."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, zip_longest

from google.protobuf import text_format
from onnx import FunctionProto, GraphProto, TensorProto, ValueInfoProto

from onnxdiff.diff.graph.changes import subject_of
from onnxdiff.diff.graph.constants import Tensor
from onnxdiff.diff.graph.dataflow import Constant, Role, Vertex
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.interface import Interface
from onnxdiff.diff.other_fields import other_fields, unhandled
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.findings import Finding
from onnxdiff.model import Model, Scope
from onnxdiff.opsets.domains import plain_domain
from onnxdiff.opsets.types import type_text
from onnxdiff.rules import models as rules

# The fields of each message that another part compares.
_MODEL = {"ir_version", "opset_import", "graph", "functions", "training_info"}
_TRAINING = {"initialization", "algorithm"}
_GRAPH = {"node", "name", "initializer", "sparse_initializer", "input", "output", "value_info"}
_FUNCTION = {"name", "domain", "overload", "input", "output", "attribute", "attribute_proto", "node"}
_FUNCTION |= {"opset_import", "value_info"}
_NODE = {"input", "output", "name", "op_type", "domain", "overload", "attribute"}
_GRAPH_ATTRIBUTE = {"name", "g", "graphs"}
_CONSTANT_ATTRIBUTE = {"name", "type", "t", "sparse_tensor", "f", "i", "s", "floats", "ints", "strings"}
_TENSOR = {"dims", "data_type", "name", "data_location"}
_TENSOR |= {field.name for field in TensorProto.DESCRIPTOR.fields if field.name.endswith("_data")}
_VALUE = {"name", "type"}

_EXAMPLES = 20


class Cosmetics:
    def __init__(
        self,
        structure: Structure,
        interface: Interface,
        weights: Iterable[WeightPair],
        *,
        in_full: bool = False,
    ) -> None:
        """With `in_full`, a finding about many names lists them all."""
        self._examples = None if in_full else _EXAMPLES
        self._fields: list[Finding] = []
        self._renamed: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        self._values: dict[Scope, dict[str, str]] = defaultdict(dict)
        """By old scope, the new name of each value that has another."""
        self._declarations: list[tuple[str, str | None, str | None]] = []
        self._structure = structure
        old, new = structure.old.model, structure.new.model

        self._fields += other_fields(old.proto, new.proto, _MODEL, "model", "model")
        for before, after in zip_longest(old.proto.training_info, new.proto.training_info):
            if before and after:
                self._fields += other_fields(before, after, _TRAINING, "training_info", "training")
        if (hidden := _shadowed(old)) != (now_hidden := _shadowed(new)):
            message = "A function or opset that is defined twice differs in its first definition."
            self._fields.append(
                rules.FIELD_CHANGED.finding("model", "model", message, old=hidden, new=now_hidden)
            )
        scopes = [(old.graph, new.graph)]
        for one, other in structure.pairs:
            if one.node:
                self._node(one, other)
            elif one.role is Role.ENTRY:
                scopes.append((one.scope, other.scope))
            elif one.role is Role.FUNCTION:
                self._attributes(one, other)
            if one.outputs != other.outputs:
                self._outputs(one, other)
        for pair in weights:
            if not any(each.is_part or each.folded for each in pair.operands or ()):
                self._constant(pair.old, pair.new)
        for before, after in interface.inputs + interface.outputs:
            self._fields += other_fields(before, after, _VALUE, before.name, before.name)
            if before.type != after.type and type_text(before.type) == type_text(after.type):
                self._declarations.append((before.name, type_text(before.type), type_text(after.type)))
        self._unmatched = _unmatched_values(structure)
        for ours, theirs in scopes:
            self._scope(ours, theirs)

    @property
    def findings(self) -> list[Finding]:
        return [*self._name_findings(), *self._order_findings(), *self._declaration_findings(), *self._fields]

    @property
    def has_other_declarations(self) -> bool:
        return bool(self._declarations)

    @property
    def renamed_values(self) -> dict[str, str]:
        return {old: new for names in self._values.values() for old, new in names.items()}

    def _rename(self, noun: str, old: str, new: str) -> None:
        if old != new:
            self._renamed[noun][old, new] = None

    def _node(self, old: Vertex, new: Vertex) -> None:
        assert old.node and new.node
        ours, theirs = old.node.proto, new.node.proto
        if not old.links and old.name == new.name and ours == theirs:
            return
        self._rename("node", old.name, new.name)
        if unhandled(ours, _NODE) or unhandled(theirs, _NODE):
            self._fields += other_fields(ours, theirs, _NODE, old.operator, old.where)
        if old.attributes.written and new.attributes.written:
            self._attributes(old, new)
        if old.node.subgraphs:
            others = {attribute.name: attribute for attribute in theirs.attribute}
            for attribute in ours.attribute:
                if attribute.name not in old.attributes.written and attribute.name in others:
                    self._fields += other_fields(
                        attribute, others[attribute.name], _GRAPH_ATTRIBUTE, old.operator, old.where
                    )

    def _attributes(self, old: Vertex, new: Vertex) -> None:
        for name, attribute in old.attributes.written.items():
            if other := new.attributes.written.get(name):
                if (was := attribute.proto.doc_string) != (now := other.proto.doc_string):
                    message = f"The doc string of attribute {name} differs."
                    self._fields.append(
                        rules.METADATA_CHANGED.finding(subject_of(old), old.where, message, old=was, new=now)
                    )
                for one, another in zip(attribute.tensors, other.tensors, strict=False):
                    self._tensor(one, another, old.where)

    def _outputs(self, old: Vertex, new: Vertex) -> None:
        for before, after in zip(old.outputs, new.outputs, strict=False):
            if before != after and before and after:
                self._values[old.scope][before] = after
                if old.role is not Role.INPUT and not (old.entry is None and before in old.scope.outputs):
                    self._rename("value", before, after)

    def _constant(self, old: Constant, new: Constant) -> None:
        if old is new or (
            old.raw and not (old.node or new.node) and _without_data(old) == _without_data(new)
        ):
            return
        if old.name != new.name:
            self._values[old.scope][old.name] = new.name
            self._rename("constant", old.name, new.name)
        if old.node and new.node:
            if old.node.proto == new.node.proto:
                return
            self._rename("node", old.node.proto.name, new.node.proto.name)
            self._fields += other_fields(old.node.proto, new.node.proto, _NODE, "Constant", old.name)
            ours, theirs = old.node.proto.attribute[0], new.node.proto.attribute[0]
            self._fields += other_fields(ours, theirs, _CONSTANT_ATTRIBUTE, "Constant", old.name)
        self._tensor(old, new, old.name)

    def _tensor(self, old: Tensor, new: Tensor, where: str) -> None:
        for index, (ours, theirs) in enumerate(zip(_parts(old), _parts(new), strict=False)):
            self._fields += other_fields(ours, theirs, _TENSOR, old.name or ours.name, where)
            if index or not old.name or (old.node and new.node):
                self._rename("tensor", ours.name, theirs.name)

    def _scope(self, old: Scope, new: Scope) -> None:
        ours, theirs = old.proto, new.proto
        where = old.where or "graph"
        if isinstance(ours, FunctionProto) and isinstance(theirs, FunctionProto):
            before, after = (".".join(filter(None, (f.domain, f.name, f.overload))) for f in (ours, theirs))
            self._rename("function", before, after)
            self._fields += other_fields(ours, theirs, _FUNCTION, ours.name, where)
        else:
            self._rename("graph", ours.name, theirs.name)
            self._fields += other_fields(ours, theirs, _GRAPH, ours.name, where)
        others = {value.name: value for value in _declarations(new)}
        names, declared = self._values[old], {value.name: value for value in _declarations(old)}
        for name, value in declared.items():
            other = others.pop(names.get(name, name), None)
            if (old, name) not in self._unmatched and (
                other is None or _without_name(value) != _without_name(other)
            ):
                self._declarations.append(
                    (name, type_text(value.type), type_text(other.type) if other else None)
                )
        self._declarations += [
            (name, None, type_text(value.type))
            for name, value in others.items()
            if (new, name) not in self._unmatched
        ]

    def _name_findings(self) -> Iterator[Finding]:
        for noun, renamed in self._renamed.items():
            names, subject = list(renamed), f"{noun}s"
            (old, new), details = names[0], {"count": len(names), "examples": names[: self._examples]}
            message = f"The {noun} {old!r} is now {new!r}."
            if len(names) > 1:
                message = f"{len(names):,} {subject} were renamed, such as {old!r} to {new!r}."
            yield rules.NAMES_CHANGED.finding(subject, "", message, old=old, new=new, details=details)

    def _order_findings(self) -> Iterator[Finding]:
        """Vertices are in an order that can be executed, so the order in the file is looked up."""
        pairs: dict[Scope, list[tuple[Vertex, Vertex]]] = defaultdict(list)
        for one, other in self._structure.pairs:
            if one.node:
                pairs[one.scope].append((one, other))
        for scope, matches in pairs.items():
            listed = [*scope.proto.node, *matches[0][1].scope.proto.node]
            position = {id(proto): index for index, proto in enumerate(listed)}
            order = sorted(
                (position[id(a.node.proto)], position[id(b.node.proto)])
                for a, b in matches
                if a.node and b.node
            )
            if any(first[1] > second[1] for first, second in pairwise(order)):
                message = "The nodes are listed in another order."
                yield rules.ORDER_CHANGED.finding(
                    "nodes", scope.where, message, group="nodes listed in another order"
                )

    def _declaration_findings(self) -> Iterator[Finding]:
        if found := self._declarations:
            name, old, new = found[0]
            message = f"The declaration of {name!r} differs" + (
                f", and {len(found) - 1:,} more." if found[1:] else "."
            )
            details = {"count": len(found), "examples": found[: self._examples]}
            yield rules.VALUE_INFO_CHANGED.finding(
                "value_info", "", message, old=old, new=new, details=details
            )


def _without_data(constant: Tensor) -> bytes:
    """Raw data comes last, unless there are fields that need a closer look."""
    return bytes(constant.tensor.SerializeToString().removesuffix(constant.raw))


def _parts(constant: Tensor) -> list[TensorProto]:
    tensor = constant.tensor
    return [tensor] if isinstance(tensor, TensorProto) else [tensor.values, tensor.indices]


def _shadowed(model: Model) -> list[str]:
    """The functions and opset imports that a later one of the same name hides from every other part."""
    kept = set(map(id, model.function_protos.values()))
    functions = [function for function in model.proto.functions if id(function) not in kept]
    imports = [
        entry
        for entry in model.proto.opset_import
        if entry.version != model.opsets[plain_domain(entry.domain)]
    ]
    return [text_format.MessageToString(hidden, as_one_line=True) for hidden in (*functions, *imports)]


def _unmatched_values(structure: Structure) -> set[tuple[Scope, str]]:
    """Their declarations come and go with their nodes."""
    vertices = (v for flow in (structure.old, structure.new) for v in flow.vertices if v.match is None)
    return {(vertex.scope, name) for vertex in vertices for name in vertex.outputs}


def _declarations(scope: Scope) -> list[ValueInfoProto]:
    proto = scope.proto
    if isinstance(proto, GraphProto) and scope.parent:
        return [*proto.value_info, *proto.input, *proto.output]
    return proto.value_info[:]


def _without_name(value: ValueInfoProto) -> object:
    return value.type, unhandled(value, _VALUE)
