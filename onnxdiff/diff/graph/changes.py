"""Edits to the graph as findings, with the vertices that each concerns."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxdiff.diff.graph.canonical_attributes import Attribute, default_of, plain_item, with_defaults
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant, Role, Vertex, output_pattern
from onnxdiff.diff.graph.matching.wiring import Wiring
from onnxdiff.diff.graph.regions import Region, operators
from onnxdiff.findings import Finding, Rule, Severity
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import domain_label
from onnxdiff.rules import models as rules
from onnxdiff.util.wording import listed

_MOST_LISTED = 12
_PATTERN_FROM = 6


class Change(NamedTuple):
    finding: Finding
    old: Sequence[Vertex]
    new: Sequence[Vertex]


def of_pair(rule: Rule, old: Vertex, new: Vertex, message: str, /, **rest: Any) -> Change:
    details = {"new_where": new.where, **rest.pop("details", {})}
    return Change(rule.finding(subject_of(old), old.where, message, details=details, **rest), [old], [new])


def subject_of(vertex: Vertex) -> str:
    return vertex.operator if vertex.node else vertex.name


def _title(vertex: Vertex) -> str:
    return vertex.operator if vertex.node else f"{vertex.role.value} {vertex.name!r}"


class Describer:
    """With `digests`, what it says identifies an edit: it depends on the values of large constants, which
    it has to read, and not on what the new model calls its nodes and values."""

    def __init__(self, *, digests: bool, aligned: bool, format_1: bool) -> None:
        self._digests, self._aligned, self._is_format_1 = digests, aligned, format_1
        self._aliases: dict[Vertex, Sequence[str]] = {}

    def name_values(self, new: Iterable[Vertex]) -> None:
        """Call the new model's values as the old model does, or else by how they are computed."""
        for vertex in new if self._digests else ():
            if vertex.match:
                self._aliases[vertex] = vertex.match.outputs
            elif vertex.node:
                digest = _digest([self._node(vertex)])[:8]
                self._aliases[vertex] = [f"{digest}:{port}" for port in range(len(vertex.outputs))]

    def _value_name(self, vertex: Vertex, slot: int) -> str:
        source, port = vertex.sources[slot], vertex.ports[slot]
        if isinstance(source, Constant) and self._digests:
            return source.describe(digest=True)
        aliases = self._aliases.get(source, ()) if isinstance(source, Vertex) else ()
        return aliases[port] if 0 <= port < len(aliases) else vertex.value_name(slot)

    def label(self, old: Vertex, new: Vertex) -> Iterator[Change]:
        """The operator, attributes and outputs of two matched vertices."""
        if old.kind != new.kind:
            yield self.operator(old, new)
            return
        for name in dict.fromkeys([*old.attributes.non_default, *new.attributes.non_default]):
            before, after = (
                v.attributes.written.get(name)
                or default_of(with_defaults(v.node, format_1=self._is_format_1), name)
                for v in (old, new)
            )
            if name == "kernel_shape" and not (before and after) and _restates_kernel(old if before else new):
                continue
            if not (before and after and (before.key == after.key or self._is_same_axis(old, before, after))):
                yield _attribute(old, new, name, before, after)
        if output_pattern(old) != output_pattern(new):
            yield _arity(old, new)

    def operator(self, old: Vertex, new: Vertex) -> Change:
        assert old.node and new.node
        names = [_qualified(v) if old.operator == new.operator else v.operator for v in (old, new)]
        details = {"old_node": self._node(old), "new_node": self._node(new)}
        before, after = (name + _attributes_text(v) for name, v in zip(names, (old, new), strict=True))
        message, group = f"{names[0]} became {names[1]}.", " -> ".join(names)
        return of_pair(
            rules.OPERATOR_CHANGED, old, new, message, old=before, new=after, group=group, details=details
        )

    def _is_same_axis(self, vertex: Vertex, before: Attribute, after: Attribute) -> bool:
        """Converters differ in whether they count an axis from the front or the back."""
        is_softmax = vertex.operator in traits.SOFTMAXES
        if not (self._aligned and vertex.node and is_softmax and before.proto.name == "axis"):
            return False
        shape = vertex.scope.shape(vertex.node.input(0))
        return bool(shape) and abs(before.proto.i - after.proto.i) == len(shape or ())

    def wires(self, old: Vertex, new: Vertex, wiring: Wiring) -> Iterator[Change]:
        if wiring.is_swapped:
            yield _swap(old, new, self._value_name)
        for slot, new_slot in wiring.rewired:
            if slot is None or slot >= old.links:
                yield self.rewiring(old, slot, new, new_slot)

    def rewiring(self, old: Vertex, slot: int | None, new: Vertex, new_slot: int | None) -> Change:
        position = slot - old.links if slot is not None else (new_slot or 0) - new.links
        was, now = self._operand(old, slot), self._operand(new, new_slot)
        names = [_name_read(old, slot), _name_read(new, new_slot)]
        if (
            was == now
            and slot is not None
            and new_slot is not None
            and old.ports[slot] != new.ports[new_slot]
        ):
            was, now = f"{was} (position {old.ports[slot]})", f"{now} (position {new.ports[new_slot]})"
        before, after = (was, now) if names[0] == names[1] else names
        place = _title(old)
        if old.role is not Role.OUTPUT:
            place = f"{'input' if old.node else 'output'} {position} of {place}"
        return of_pair(
            rules.INPUT_REWIRED,
            old,
            new,
            f"{_sentence(place)} reads {after} instead of {before}.",
            old=was and f"{position}: {was}",
            new=now and f"{position}: {now}",
            group=f"{place} {'rewired' if was and now else 'added' if now else 'removed'}",
        )

    def region(self, region: Region, repeats: int) -> Iterator[Change]:
        """A few nodes that come or go together are separate edits, unless they do so again and again."""
        if len(region.old) == len(region.new) == 1 and region.old[0].kind != region.new[0].kind:
            yield self.operator(region.old[0], region.new[0])
        elif region.old and region.new:
            before, after = region.shape
            message = f"{before.strip('()')} became {after.strip('()')}."
            yield self._block(rules.NODES_REPLACED, region.old, region.new, message, f"{before} -> {after}")
        elif region.is_small and repeats < _PATTERN_FROM:
            for vertex in region.old + region.new:
                yield self._one_sided([vertex])
        else:
            yield self._one_sided(region.old + region.new)

    def _one_sided(self, vertices: list[Vertex]) -> Change:
        rule, verb = (rules.NODE_REMOVED, "removed") if vertices[0].is_old else (rules.NODE_ADDED, "added")
        text = operators(vertices)
        message = f"{text} was {verb}."
        if text.startswith("("):
            counts = Counter(vertex.operator for vertex in vertices).most_common()
            parts = listed((f"{n} {operator}" for operator, n in counts), 4)
            message = f"A block of {len(vertices):,} nodes was {verb}: {parts}."
        old, new = (vertices, []) if vertices[0].is_old else ([], vertices)
        return self._block(rule, old, new, message, f"{text} {verb}")

    def _block(self, rule: Rule, old: list[Vertex], new: list[Vertex], message: str, group: str) -> Change:
        outlet = (old or new)[-1]
        details = {"old_nodes": [v.where for v in old], "new_nodes": [v.where for v in new]}
        if self._digests and not old:
            details["place"] = sorted(f"{u.match.where}:{slot}" for v in new for u, slot in v.uses if u.match)
        finding = rule.finding(
            outlet.operator, outlet.where, message,
            old=self._nodes(old), new=self._nodes(new), group=group, details=details,
        )  # fmt: skip
        return Change(finding, old, new)

    def definition(self, end: Vertex, body: Sequence[Vertex]) -> Change:
        """A function or a training graph that only one model has."""
        verb, text = "removed" if end.is_old else "added", self._nodes([*body, end])
        rule = rules.FUNCTION_REMOVED if end.is_old else rules.FUNCTION_ADDED
        rule = rule if end.role is Role.FUNCTION else rules.FIELD_CHANGED
        old, new = (text, None) if end.is_old else (None, text)
        message, group = f"The {_title(end)} was {verb}.", f"{end.role.value} {verb}"
        finding = rule.finding(end.name, end.where, message, old=old, new=new, group=group)
        return Change(finding, [end], []) if end.is_old else Change(finding, [], [end])

    def _nodes(self, vertices: Sequence[Vertex]) -> str | None:
        texts = [self._node(vertex) for vertex in vertices]
        if len(texts) > _MOST_LISTED:
            texts = [f"{len(texts):,} nodes sha256:{_digest(texts)}"]
        return "; ".join(texts) or None

    def _node(self, vertex: Vertex) -> str:
        operands = [self._operand(vertex, slot) or "" for slot in range(vertex.links, len(vertex.sources))]
        text = f"{vertex.operator}{_attributes_text(vertex)}({', '.join(operands)})"
        if vertex.node and vertex.node.subgraphs:
            text += f" with subgraphs sha256:{_digest(list(map(self._node, _inner_vertices(vertex))))}"
        return text

    def _operand(self, vertex: Vertex, slot: int | None) -> str | None:
        if slot is None or (source := vertex.sources[slot]) is None:
            return None
        if isinstance(source, Constant):
            return source.describe(digest=self._digests or (source.count > FEW and source.is_exact))
        return f"{self._value_name(vertex, slot)} from {source.operator}"


def _restates_kernel(vertex: Vertex) -> bool:
    """Whether `kernel_shape` says what a kernel that is no constant says anyway."""
    if not (node := vertex.node) or node.domain or node.op_type not in traits.KERNEL_INPUT:
        return False
    shape = vertex.scope.shape(node.input(traits.KERNEL_INPUT[node.op_type]))
    return shape is not None and vertex.attributes.written["kernel_shape"].values == list(shape[2:])


def _arity(old: Vertex, new: Vertex) -> Change:
    before, after = ([bool(name) for name in v.outputs] if v.node else len(v.outputs) for v in (old, new))
    noun, title = ("outputs", old.operator) if old.node else ("inputs", repr(old.name))
    was, now = (sum(shown) if isinstance(shown, list) else shown for shown in (before, after))
    text = f"{now} {noun}, not {was}" if was != now else f"other {noun}"
    return of_pair(rules.ARITY_CHANGED, old, new, f"{title} has {text}.", old=before, new=after)


def _swap(old: Vertex, new: Vertex, name_of: Callable[[Vertex, int], str]) -> Change:
    is_harmless = old.node and not old.node.domain and {old.operator, new.operator} <= traits.COMMUTATIVE
    what = f"{_title(old)} {'reads its inputs' if old.node else 'gives its outputs'} in another order"
    before, after = ([name_of(v, slot) for slot in range(v.links, len(v.sources))] for v in (old, new))
    message = _sentence(what) + (", which does not change the result." if is_harmless else ".")
    severity = Severity.INFO if is_harmless else None
    return of_pair(
        rules.INPUTS_SWAPPED, old, new, message, old=before, new=after, group=what, severity=severity
    )


def _name_read(vertex: Vertex, slot: int | None) -> str:
    return "nothing" if slot is None or vertex.sources[slot] is None else repr(vertex.value_name(slot))


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _inner_vertices(owner: Vertex) -> list[Vertex]:
    """What the results of its subgraphs depend on there, but not in the subgraphs of those."""
    found = [
        end for end in owner.sources[: owner.links] if isinstance(end, Vertex) and end.role is Role.SUBGRAPH
    ]
    seen = set(found)
    for vertex in found:
        for source in vertex.sources:
            if isinstance(source, Vertex) and source.entry is vertex.entry and source not in seen:
                seen.add(source)
                found.append(source)
    return found


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:32]


def _qualified(vertex: Vertex) -> str:
    assert vertex.node
    domain, name, overload = vertex.node.function_key
    suffix = (f":{overload}" if overload else "") + " (local)" * bool(vertex.node.function)
    return f"{domain_label(domain)}.{name}{suffix}"


def _attributes_text(vertex: Vertex) -> str:
    non_default = ", ".join(
        f"{name}={attribute.plain()}" for name, attribute in vertex.attributes.non_default.items()
    )
    return non_default and f"<{non_default}>"


def _list_change(ours: Sequence[Any], theirs: Sequence[Any]) -> str:
    if len(ours) != len(theirs):
        return f"{len(ours):,} -> {len(theirs):,} values"
    old, new = (
        np.array(items[:], object) if isinstance(items[0], bytes) else np.asarray(items)
        for items in (ours, theirs)
    )
    at = np.flatnonzero((old != new) & ((old == old) | (new == new)))
    if not at.size:
        return f"its {len(ours):,} values are stored as another type or bit pattern"
    first = f"[{at[0]}] {plain_item(ours[at[0]])} -> {plain_item(theirs[at[0]])}"
    return f"{at.size:,} of {len(ours):,} values differ, the first {first}"


def _attribute(
    old: Vertex, new: Vertex, name: str, before: Attribute | None, after: Attribute | None
) -> Change:
    was, now = (attribute.plain() if attribute else None for attribute in (before, after))
    texts = ["unset" if value is None else str(value) or "''" for value in (was, now)]
    change = f"{texts[0]} -> {texts[1]}"
    if before and after and "sha256:" in change and (ours := before.items) and (theirs := after.items):
        change = _list_change(ours, theirs)
    elif texts[0] == texts[1]:
        change = f"{texts[0]} is stored as another type or bit pattern"
    text = f"{_title(old)} {name}: {change}"
    return of_pair(
        rules.ATTRIBUTE_CHANGED, old, new, f"{_sentence(text)}.",
        old=was, new=now, group=text, details={"attribute": name},
    )  # fmt: skip
