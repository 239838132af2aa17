"""Matching the operations of two canonical graphs, and keeping the pairs that there is evidence for."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import islice

from onnxdiff.diff.graph.canonical.graph import CanonicalGraph, Edge, Operation
from onnxdiff.diff.graph.constant_matching import resemblances
from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.graph.matching import match_vertices
from onnxdiff.diff.graph.matching.pairs import keep_within_scopes, pair
from onnxdiff.diff.graph.matching.renames import unmatch_strangers
from onnxdiff.diff.graph.operands import Operand

_BUDGET = 4_000


class _Weight(Constant):
    """An operand for the matcher. Two that resemble each other have one fingerprint."""

    def __init__(self, operand: Operand, fingerprint: Hashable) -> None:
        self.name, self.shape, self.count, self.fingerprint = "", operand.sizes, operand.count, fingerprint
        self.uses, self.token, self.is_readable = [], 0, False


def match_operations(old: CanonicalGraph, new: CanonicalGraph) -> None:
    ours, theirs = (
        list({x: None for each in graph.operations for x in each.operands.values() if x.is_weight})
        for graph in (old, new)
    )
    alike = resemblances(ours, theirs)
    for graph in (old, new):
        for operation in graph.operations:
            for operand in operation.operands.values():
                if operand.is_weight:
                    graph.constants.append(weight := _Weight(operand, alike.get(operand, operand)))
                    weight.uses.append((operation, len(operation.sources)))
                    operation.sources.append(weight)
                    operation.ports.append(0)
    match_vertices(old, new, _BUDGET)
    unmatch_strangers(old, new)
    _drop_unsupported(old)
    for graph in (old, new):
        _drop_shared(graph)
    keep_within_scopes(old, new)


def counterpart(operation: Vertex) -> Operation | None:
    return operation.match if isinstance(operation.match, Operation) else None


def corresponding_edges(old: Operation, new: Operation) -> list[tuple[Edge, Edge]]:
    """Those that come from matched operations, in whichever order they are read."""
    waiting: dict[Hashable, list[Edge]] = {}
    for edge in reversed(new.edges):
        waiting.setdefault((edge.source.match, edge.port), []).append(edge)
    return [(edge, found.pop()) for edge in old.edges if (found := waiting.get((edge.source, edge.port)))]


def _drop_unsupported(old: CanonicalGraph) -> None:
    """A pair needs a way along edges that both models have, to an input, an output or a weight of both."""
    pairs = {each: other for each in old.operations if (other := counterpart(each))}
    neighbours: dict[Operation, list[Operation]] = {each: [] for each in pairs}
    for operation, other in pairs.items():
        for edge, _ in corresponding_edges(operation, other):
            neighbours[operation].append(edge.source)
            neighbours[edge.source].append(operation)
    for operation, other in pairs.items():
        # One operator has become another only if it reads the same values, and gives to the same reader.
        inputs = sum(each.index < operation.index for each in neighbours[operation])
        is_enclosed = len(neighbours[operation]) > inputs == len(operation.edges) == len(other.edges)
        if operation.kind != other.kind and not is_enclosed:
            del neighbours[operation]
    supported = [each for each in neighbours if _is_anchor(each, pairs[each])]
    seen = set(supported)
    for operation in supported:
        fresh = [each for each in neighbours[operation] if each in neighbours and each not in seen]
        seen.update(fresh)
        supported += fresh
    for operation in old.operations:
        if operation not in seen:
            pair(operation, None)


def _drop_shared(graph: CanonicalGraph) -> None:
    """What is computed once for several fused nodes, as a mask is, does not belong to any one of them."""
    homes: dict[Vertex, set[Vertex]] = {}
    for operation in reversed(graph.operations):
        readers = {home for user, _ in operation.uses for home in homes[user]}
        if other := counterpart(operation):
            home = other.members[0]
            is_inner = all(isinstance(user, Operation) and user.members[0] is home for user, _ in other.uses)
            if other.uses and is_inner and len(readers) > 1:
                pair(operation, None)
            else:
                readers = {home}
        homes[operation] = set(islice(readers, 2))


def _is_anchor(old: Operation, new: Operation) -> bool:
    if not old.node or (old.name and old.name == new.name and old.kind == new.kind):
        return True
    ours, theirs = ({s.fingerprint for s in v.sources if isinstance(s, Constant)} for v in (old, new))
    return not ours.isdisjoint(theirs)
