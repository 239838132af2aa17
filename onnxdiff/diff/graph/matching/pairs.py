"""Making and undoing pairs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Role, Vertex


def pair(one: Vertex, other: Vertex | None) -> None:
    """Make the two each other's match, and leave their former matches with none."""
    for vertex in (one, other):
        if vertex and vertex.match:
            vertex.match.match = None
    one.match = other
    if other:
        other.match = one


def are_compatible(old: Vertex, new: Vertex) -> bool:
    if old.place != new.place:
        return False
    if old.entry and new.entry and (old.entry.match or new.entry.match) and old.entry.match is not new.entry:
        return False
    if old.kind == new.kind:
        return True
    if len(old.sources) != len(new.sources) or old.links or new.links:
        return False
    operands = zip(old.sources, new.sources, strict=True)
    return all(a.shape == b.shape for a, b in operands if isinstance(a, Constant) and isinstance(b, Constant))


def pairing(vertices: Iterable[Vertex]) -> dict[Vertex, Vertex | None]:
    return {vertex: vertex.match for vertex in vertices}


def assign(matches: Mapping[Vertex, Vertex | None]) -> None:
    for vertex, match in matches.items():
        if vertex.match is not match:
            pair(vertex, match)


def keep_within_scopes(old: Dataflow, new: Dataflow) -> bool:
    """Pair subgraphs as their owners are, and unmatch all in unmatched scopes. True if anything moved."""
    if not old.exits and not new.exits:
        return False
    before = pairing(old.vertices)
    for entry, end in old.exits.items():
        if end.role is Role.SUBGRAPH:
            owner, slot = end.uses[0]
            other = owner.match
            is_kept = other is not None and other.kind == owner.kind and _share_scope(owner, other)
            counterpart = other.sources[slot] if other and is_kept else None
            pair(end, counterpart if isinstance(counterpart, Vertex) else None)
        pair(entry, end.match.entry if end.match else None)
    for vertex in old.vertices:
        if vertex.match and not _share_scope(vertex, vertex.match):
            pair(vertex, None)
    return before != pairing(old.vertices)


def _share_scope(old: Vertex, new: Vertex) -> bool:
    return old.entry.match is new.entry is not None if old.entry else new.entry is None
