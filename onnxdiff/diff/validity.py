"""Edits that look like spelling, after which runtimes refuse the model or compute something else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import fixed_sizes, shape_of, type_text
from onnxdiff.rules import models as rules

if TYPE_CHECKING:
    from onnxdiff.model.inference.declarations import Contradiction


def contradicted_declarations(old: Model, new: Model, renamed: Mapping[str, str]) -> Iterator[Finding]:
    """Those that the old model did not have already. `renamed` has the new names of its values."""
    if not (found := _contradictions(new)):
        return
    known = {_claim(each, renamed) for each in _contradictions(old)}
    for each in found:
        if _claim(each, {}) not in known:
            yield rules.DECLARATION_CONTRADICTED.finding(
                each.declared.name,
                each.scope.where,
                f"{each}.",
                new=type_text(each.declared.type),
                group="declared type contradicts the graph",
            )


def _contradictions(model: Model) -> list[Contradiction]:
    """A graph output that no node reads is the interface's concern. Inference is spared if that is all."""
    graph = model.graph
    read = {name for name in graph.outputs if name in graph.consumers}
    if not (read or model.proto.graph.value_info or any(node.subgraphs for node in graph.nodes)):
        return []
    from onnxdiff.model.inference.declarations import contradictions

    unread = set(graph.outputs) - read
    return [
        each for each in contradictions(graph) if each.scope is not graph or each.declared.name not in unread
    ]


def _claim(found: Contradiction, renamed: Mapping[str, str]) -> object:
    """What is declared of which value, less the names of dimensions."""
    value = found.declared
    sizes = fixed_sizes(shape_of(value.type) or ())
    return renamed.get(value.name, value.name), value.type.tensor_type.elem_type, sizes


def invalid_attributes(structure: Structure) -> Iterator[Finding]:
    """A value counts as a default whatever its length and its neighbours, but it is not valid so."""
    for new in structure.new.vertices:
        if not (new.node and new.attributes.written):
            continue
        old = new.match
        if _pads_twice(new) and not (old and _pads_twice(old)):
            # onnxruntime loads a pooling node that has both.
            severity = None if new.operator in traits.KERNEL_INPUT else Severity.WARNING
            yield _invalid(new, "it has both pads and auto_pad", severity)
        elif old and _is_respelled(old, new) and (error := _new_error(old, new)):
            yield _invalid(new, error)


def _pads_twice(vertex: Vertex) -> bool:
    written = vertex.attributes.written
    if not ("pads" in written and "auto_pad" in written and vertex.node and not vertex.node.domain):
        return False
    return written["auto_pad"].proto.s not in (b"", b"NOTSET")


def _is_respelled(old: Vertex, new: Vertex) -> bool:
    """Whether the new node writes out a list that was taken for a default, and the old one does not."""
    ours, theirs = old.attributes, new.attributes
    return len(theirs.written) > len(theirs.non_default) and any(
        each.values and (name not in ours.written or ours.written[name].key != each.key)
        for name, each in theirs.written.items()
        if name not in theirs.non_default
    )


def _new_error(old: Vertex, new: Vertex) -> str:
    from onnxdiff.model.inference.forward import node_error

    assert old.node and new.node
    error = node_error(new.node)
    return error if error and not node_error(old.node) else ""


def _invalid(vertex: Vertex, reason: str, severity: Severity | None = None) -> Finding:
    where, message = (vertex.match or vertex).where, f"{vertex.operator} is invalid: {reason.rstrip('.')}."
    return rules.ATTRIBUTE_INVALID.finding(
        vertex.operator, where, message, severity=severity, group=message[:-1]
    )
