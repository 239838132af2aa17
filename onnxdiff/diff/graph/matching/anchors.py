"""The pairs that need no search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Role, Vertex
from onnxdiff.diff.graph.matching.pairs import are_compatible, pair

_NAMED = (Role.INPUT, Role.OUTPUT, Role.UNDEFINED, Role.TRAINING)


def unique(vertices: Iterable[Vertex], key: Callable[[Vertex], Hashable]) -> dict[Hashable, Vertex]:
    """The vertices that share their key with no other."""
    keyed = [(key(vertex), vertex) for vertex in vertices]
    counts = Counter(value for value, _ in keyed)
    return {value: vertex for value, vertex in keyed if counts[value] == 1}


def pair_interface(old: Dataflow, new: Dataflow) -> set[Vertex]:
    """Callers know inputs and outputs by name, so these names, and no others, are binding."""
    named: dict[Hashable, list[Vertex]] = {}
    for vertex in reversed(new.vertices):
        if not vertex.node and vertex.role in _NAMED:
            named.setdefault((vertex.place, vertex.name), []).append(vertex)
    fixed = set()
    for vertex in old.vertices:
        if not vertex.node and (others := named.get((vertex.place, vertex.name))):
            fixed |= {vertex, others[-1]}
            pair(vertex, others.pop())
    return fixed


def pair_in_order(old: Dataflow, new: Dataflow, *, may_be_edited: bool) -> bool:
    """Pair the vertices one for one if they are the same in name, order and wiring."""
    if len(old.vertices) != len(new.vertices):
        return False
    pairs = list(zip(old.vertices, new.vertices, strict=True))
    if not all(a.outputs == b.outputs and _listing(a) == _listing(b) for a, b in pairs):
        return False
    edited = [(a, b) for a, b in pairs if a.label != b.label]
    if edited and not (may_be_edited and _are_fewest_edits(edited) and _no_weight_moved(pairs)):
        return False
    for one, other in pairs:
        one.match, other.match = other, one
    return True


def _are_fewest_edits(edited: list[tuple[Vertex, Vertex]]) -> bool:
    """If no operator with its attributes goes in one place and comes in another, no pairing needs fewer."""
    is_possible = all(a.node and b.node and are_compatible(a, b) for a, b in edited)
    return is_possible and {a.label for a, _ in edited}.isdisjoint(b.label for _, b in edited)


def _no_weight_moved(pairs: list[tuple[Vertex, Vertex]]) -> bool:
    """A weight that turns up somewhere else suggests that layers or branches have moved."""
    changed = [
        (one.fingerprint, other.fingerprint)
        for a, b in pairs
        for one, other in zip(a.sources, b.sources, strict=True)
        if isinstance(one, Constant) and isinstance(other, Constant) and one.fingerprint != other.fingerprint
    ]
    return {lost for lost, _ in changed}.isdisjoint(gained for _, gained in changed)


def _listing(vertex: Vertex) -> object:
    sources = [
        source.index if isinstance(source, Vertex) else source and source.name for source in vertex.sources
    ]
    return vertex.name, vertex.entry and vertex.entry.index, sources, vertex.ports


def walk_back(old: Dataflow, new: Dataflow) -> bool:
    """Pair all that the outputs depend on. False, with the work half done, at the first sign of an edit.

    Operands are ordered, so between graphs that differ only in names, order and values there is no choice.
    """
    _pair_renamed_outputs(old, new)
    waiting = [(vertex, vertex.match) for vertex in old.vertices if vertex.match]
    walked = []
    while waiting:
        one, other = waiting.pop()
        walked.append((one, other))
        if one.label != other.label or one.ports != other.ports:
            return False
        for source, counterpart in zip(one.sources, other.sources, strict=True):
            if isinstance(source, Vertex) and isinstance(counterpart, Vertex):
                if source.match is not counterpart:
                    if source.match or counterpart.match:
                        return False
                    source.match, counterpart.match = counterpart, source
                    waiting.append((source, counterpart))
            elif isinstance(source, Constant) and isinstance(counterpart, Constant):
                continue
            elif source or counterpart:
                return False
    return _no_weight_moved(walked)


def _pair_renamed_outputs(old: Dataflow, new: Dataflow) -> None:
    renamed = ([v for v in flow.vertices if v.role is Role.OUTPUT and not v.match] for flow in (old, new))
    for one, other in zip(*renamed, strict=False):
        pair(one, other)


def pair_landmarks(old: Dataflow, new: Dataflow) -> set[Vertex]:
    """Pair the vertices whose wide surroundings occur once in each model."""
    ours, theirs = (unique(flow.vertices, lambda v: (v.colour, v.up[-2], v.down[-2])) for flow in (old, new))
    landmarks = set()
    for key, vertex in ours.items():
        if (other := theirs.get(key)) and not vertex.match and not other.match:
            pair(vertex, other)
            landmarks |= {vertex, other}
    return landmarks
