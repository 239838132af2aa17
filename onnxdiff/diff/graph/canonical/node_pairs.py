"""Matching the files' own nodes, given what their canonical forms have in common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable

from onnxdiff.diff.graph.canonical.correspondence import Correspondence
from onnxdiff.diff.graph.canonical.graph import CanonicalGraph, Edge
from onnxdiff.diff.graph.canonical.operation_pairs import match_operations
from onnxdiff.diff.graph.canonical.signs import FEW_EDITS, is_fused, odd_nodes
from onnxdiff.diff.graph.dataflow import NOT_DATA, Constant, Dataflow, Source, Vertex
from onnxdiff.diff.graph.matching import anchors
from onnxdiff.diff.graph.matching.hints import Hints
from onnxdiff.diff.graph.matching.pairs import keep_within_scopes, pair
from onnxdiff.diff.graph.matching.wiring import wiring
from onnxdiff.opsets import traits

_LONGEST_DETOUR = 3


def match_through_rewrites(old: Dataflow, new: Dataflow) -> Correspondence | None:
    """None, with nothing matched, unless one model looks like the other after a tool has rewritten it."""
    lower = any(map(is_fused, odd_nodes(old, new)))
    ours, theirs = (CanonicalGraph(flow, lower=lower) for flow in (old, new))
    match_operations(ours, theirs)
    found = Correspondence(ours, theirs)
    if not _shows_rewrites(found):
        return None
    for graph in (ours, theirs):
        _note_what_is_carried(graph)
    _pair_nodes(old, new, found)
    return found


def _shows_rewrites(found: Correspondence) -> bool:
    if (
        found.factors
        or found.permuted
        or any(
            each.is_rearranged and (each.old.bits == each.new.bits or each.old.folded or each.new.folded)
            for each in found.operands
        )
    ):
        return True
    for one, other in found.operations:
        is_respelled = one.members[0].kind != other.members[0].kind and one.kind == other.kind
        if is_respelled and any(v.node and _is_special(v) for v in (one.members[0], other.members[0])):
            return True
    # Nodes that only move, retype or measure values, and that one model has more of.
    counts: Counter[int] = Counter()
    for sign, graph in zip((1, -1), found.graphs, strict=True):
        busy = {vertex for operation in graph.operations for vertex in operation.members}
        for vertex in graph.values:
            counts[vertex.kind] += sign * (vertex not in busy)
    return sum(map(abs, counts.values())) > FEW_EDITS


def _is_special(vertex: Vertex) -> bool:
    assert vertex.node
    return is_fused(vertex.node) or vertex.operator in traits.FLOAT_FORMS


def _note_what_is_carried(graph: CanonicalGraph) -> None:
    for vertex, values in graph.values.items():
        vertex.carries = [
            (value.source if graph.is_old else value.source.match or value.source, value.port)
            if isinstance(value, Edge)
            else NOT_DATA
            for value in values
        ]


def _pair_nodes(old: Dataflow, new: Dataflow, found: Correspondence) -> None:
    anchors.pair_interface(old, new)
    for one, other in (group for group in found.groups if len(group) == 2):
        if one.kind == other.kind and one.is_old != other.is_old and not (one.match or other.match):
            pair(one, other)
    keep_within_scopes(old, new)
    Hints(old, new)
    rewritten = {vertex for group in found.groups for vertex in group if not vertex.match}
    _pair_backwards(old, rewritten)
    for passed in (frozenset[str](), traits.RESHAPING | traits.CASTS):
        _pair_forwards(old, new, rewritten, passed)
    _part_merged_nodes(old, found)
    certain = {one.members[0] for one, _ in found.operations}
    for vertex in old.vertices:
        wires = (
            wiring(vertex, vertex.match) if vertex.match and vertex.node and vertex not in certain else None
        )
        if wires and (wires.rewired or wires.is_swapped):
            pair(vertex, None)
    keep_within_scopes(old, new)


def _part_merged_nodes(old: Dataflow, found: Correspondence) -> None:
    """Of two Slices that became one, neither was edited while the other was removed."""
    for vertex in old.vertices:
        if (
            (other := vertex.match)
            and vertex.operator in traits.MOVES_FIRST_INPUT
            and not _are_alike(vertex, other)
        ):
            near = (*vertex.neighbours(1), *other.neighbours(1))
            if merged := [each for each in near if each.kind == vertex.kind and not each.match]:
                pair(vertex, None)
                found.groups.join(vertex, other, *merged)


def _pair_backwards(old: Dataflow, rewritten: Collection[Vertex]) -> None:
    """What matched nodes read in the same place, if it is the same operator with the same constants."""
    for vertex in reversed(old.vertices):
        if (reader := vertex.match) and len(vertex.sources) == len(reader.sources):
            for one, other in zip(vertex.sources, reader.sources, strict=True):
                if isinstance(one, Vertex) and isinstance(other, Vertex) and one.node:
                    is_free = not (one.match or other.match or one in rewritten or other in rewritten)
                    if is_free and _are_alike(one, other):
                        pair(one, other)


def _are_alike(old: Vertex, new: Vertex) -> bool:
    if old.label != new.label or len(old.sources) != len(new.sources):
        return False
    operands = zip(old.sources, new.sources, strict=True)
    return all(
        a.fingerprint == b.fingerprint
        for a, b in operands
        if isinstance(a, Constant) and isinstance(b, Constant)
    )


def _pair_forwards(
    old: Dataflow, new: Dataflow, rewritten: Collection[Vertex], passed: Collection[str]
) -> None:
    """The same operator on the same values. Of several such nodes, the one with the same name goes first.

    In shape arithmetic, the operators of `passed` count as doing nothing: optimizers drop those that do.
    """

    def origin(source: Source) -> Hashable:
        for _ in range(_LONGEST_DETOUR):
            if isinstance(source, Vertex) and source.operator in passed and NOT_DATA in source.carries:
                source = source.sources[0] if source.sources else None
        if isinstance(source, Vertex):
            return source if source.is_old else source.match or source
        return source and source.fingerprint

    def key(vertex: Vertex) -> Hashable:
        return vertex.label, *map(origin, vertex.sources), *vertex.ports

    def free(flow: Dataflow) -> list[Vertex]:
        return [v for v in flow.vertices if v.node and not v.match and v not in rewritten]

    candidates: dict[Hashable, list[Vertex]] = {}
    for vertex in free(old):
        candidates.setdefault(key(vertex), []).append(vertex)
    for vertex in free(new):
        if twins := candidates.get(key(vertex)):
            named = next((index for index, twin in enumerate(twins[:64]) if twin.name == vertex.name), 0)
            pair(twins.pop(named), vertex)
