"""Each kind of change with its neighbours, as the nodes and edges of `data.regions`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from onnxdiff.diff.graph.changes import Change
from onnxdiff.diff.graph.dataflow import Vertex

_MOST_REGIONS = 200
_MOST_PER_SIDE = 12
_MOST_NEIGHBOURS = 4

_Edge = tuple[str, str]


def regions_of(changes: Sequence[Change], rules: Collection[str]) -> list[dict[str, Any]]:
    """One for each group of these rules, from its first change. The other changes still mark their nodes."""
    edited = edited_vertices(changes)
    groups: dict[object, list[Change]] = {}
    for index, change in enumerate(changes):
        if change.finding.rule in rules:
            groups.setdefault(change.finding.group or index, []).append(change)
    return [_region(group, edited) for group in list(groups.values())[:_MOST_REGIONS]]


def edited_vertices(changes: Iterable[Change]) -> set[Vertex]:
    return {shown_as(vertex) for change in changes for vertex in (*change.old, *change.new)}


def shown_as(vertex: Vertex) -> Vertex:
    """Two matched vertices are drawn as one, the old."""
    return vertex if vertex.is_old or not vertex.match else vertex.match


def status_of(vertex: Vertex, edited: Collection[Vertex]) -> str:
    if vertex.match is None:
        return "removed" if vertex.is_old else "added"
    return "changed" if shown_as(vertex) in edited else "same"


def _region(group: list[Change], edited: Collection[Vertex]) -> dict[str, Any]:
    finding, old, new = group[0]
    nodes: list[dict[str, str]] = []
    ids: dict[Vertex, str] = {}
    for name, side in (("old", old), ("new", new)):
        if hidden := side[_MOST_PER_SIDE // 2 : -_MOST_PER_SIDE // 2]:
            ids |= dict.fromkeys(map(shown_as, hidden), name)
            nodes.append(_folded(name, f"{len(hidden):,} nodes", f"{name} model"))
    core = [vertex for vertex in dict.fromkeys(map(shown_as, (*old, *new))) if vertex not in ids]
    around = [
        each for vertex in core for side in _sides(vertex) for each in side.neighbours(_MOST_NEIGHBOURS)
    ]
    for vertex in dict.fromkeys([*core, *map(shown_as, around)]):
        if vertex not in ids:
            ids[vertex] = f"{'old' if vertex.is_old else 'new'}{vertex.index}"
            nodes.append(_node(ids[vertex], vertex, edited))
    edges = _edges(ids)
    for rest, edge in _left_out(core, ids):
        nodes.append(rest)
        edges.append(edge)
    title = finding.group if len(group) > 1 else finding.message
    return {"title": title, "count": len(group), "nodes": nodes, "edges": edges}


def _sides(vertex: Vertex) -> list[Vertex]:
    return [vertex, vertex.match] if vertex.match else [vertex]


def _edges(ids: dict[Vertex, str]) -> list[dict[str, str]]:
    old: dict[_Edge, None] = {}
    new: dict[_Edge, None] = {}
    for vertex, target in ids.items():
        for side in _sides(vertex):
            sources = (ids.get(shown_as(source)) for source in side.sources if isinstance(source, Vertex))
            (old if side.is_old else new).update({(s, target): None for s in sources if s and s != target})
    return [
        _edge(*edge, "added" if edge not in old else "same" if edge in new else "removed")
        for edge in old | new
    ]


def _left_out(
    core: Sequence[Vertex], ids: dict[Vertex, str]
) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """A box for the producers of a node that there is no room for, and one for its consumers."""
    for vertex in core:
        sides, own = _sides(vertex), ids[vertex]
        sources = {shown_as(s) for side in sides for s in side.sources if isinstance(s, Vertex)} - ids.keys()
        users = {shown_as(user) for side in sides for user, _ in side.uses} - ids.keys()
        if sources:
            key = f"before {own}"
            yield _folded(key, f"{len(sources):,} more", "producers"), _edge(key, own, "same")
        if users:
            key = f"after {own}"
            yield _folded(key, f"{len(users):,} more", "consumers"), _edge(own, key, "same")


def _node(key: str, vertex: Vertex, edited: Collection[Vertex]) -> dict[str, str]:
    label = " -> ".join(dict.fromkeys(side.operator for side in _sides(vertex)))
    detail = vertex.name or next(iter(vertex.outputs), "")
    return {"id": key, "label": label, "detail": detail, "status": status_of(vertex, edited)}


def _folded(key: str, label: str, detail: str) -> dict[str, str]:
    return {"id": key, "label": label, "detail": detail, "status": "folded"}


def _edge(source: str, target: str, status: str) -> dict[str, str]:
    return {"from": source, "to": target, "status": status}
