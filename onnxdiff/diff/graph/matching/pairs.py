"""Making and undoing pairs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxdiff.diff.graph.dataflow import Dataflow, Role, Vertex


def pair(one: Vertex, other: Vertex | None) -> None:
    """Make the two each other's partner, and leave their former partners with none."""
    for vertex in (one, other):
        if vertex and vertex.partner:
            vertex.partner.partner = None
    one.partner = other
    if other:
        other.partner = one


def pairing(vertices: Iterable[Vertex]) -> dict[Vertex, Vertex | None]:
    return {vertex: vertex.partner for vertex in vertices}


def assign(partners: Mapping[Vertex, Vertex | None]) -> None:
    for vertex, partner in partners.items():
        if vertex.partner is not partner:
            pair(vertex, partner)


def keep_within_scopes(old: Dataflow, new: Dataflow) -> bool:
    """Pair subgraphs as their owners are, and part what lies in unpaired scopes. True if anything moved."""
    if not old.exits and not new.exits:
        return False
    before = pairing(old.vertices)
    for entry, end in old.exits.items():
        if end.role is Role.SUBGRAPH:
            owner, slot = end.uses[0]
            other = owner.partner
            is_kept = other is not None and other.kind == owner.kind and _share_scope(owner, other)
            counterpart = other.sources[slot] if other and is_kept else None
            pair(end, counterpart if isinstance(counterpart, Vertex) else None)
        pair(entry, end.partner.entry if end.partner else None)
    for vertex in old.vertices:
        if vertex.partner and not _share_scope(vertex, vertex.partner):
            pair(vertex, None)
    return before != pairing(old.vertices)


def _share_scope(old: Vertex, new: Vertex) -> bool:
    return old.entry.partner is new.entry is not None if old.entry else new.entry is None
