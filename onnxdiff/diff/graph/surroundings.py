"""Each kind of change with its surroundings, as nodes and edges for a report to draw."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnxdiff.diff.graph.changes import Change
from onnxdiff.diff.graph.dataflow import Vertex

_MOST_REGIONS = 200
_MOST_PER_SIDE = 12
_MOST_NEIGHBOURS = 4


def regions_of(changes: Iterable[Change], size: int) -> list[dict[str, Any]]:
    """One for each group, from its first change. `size` is the number of nodes in the old model."""
    groups: dict[object, list[Change]] = {}
    for index, change in enumerate(changes):
        groups.setdefault(change.finding.group or index, []).append(change)
    return [_region(group, size) for group in list(groups.values())[:_MOST_REGIONS]]


def _region(group: list[Change], size: int) -> dict[str, Any]:
    finding, old, new = group[0]
    nodes: dict[str, dict[str, str]] = {}
    folded: dict[Vertex, str] = {}
    for name, side in (("old", old), ("new", new)):
        if len(side) > _MOST_PER_SIDE:
            hidden = side[_MOST_PER_SIDE // 2 : -_MOST_PER_SIDE // 2]
            folded |= dict.fromkeys(hidden, name)
            nodes[name] = {
                "id": name,
                "label": f"{len(hidden):,} nodes",
                "detail": f"{name} model",
                "status": "folded",
            }

    def node_id(vertex: Vertex) -> str:
        if vertex in folded:
            return folded[vertex]
        shown = vertex if vertex.is_old or not vertex.match else vertex.match
        key = f"{'old' if shown.is_old else 'new'}{shown.index}"
        nodes.setdefault(key, _node(key, shown, group[0]))
        return key

    edges: tuple[dict[tuple[str, str], None], ...] = {}, {}
    core = [vertex for vertex in (*old, *new) if vertex not in folded]
    around = {user: None for vertex in core for user, _ in vertex.uses[:_MOST_NEIGHBOURS]}
    for vertex in core:
        for source in vertex.sources[: 2 * _MOST_NEIGHBOURS]:
            if isinstance(source, Vertex):
                around[source] = None
    drawn = {*core, *around, *folded}
    drawn |= {vertex.match for vertex in drawn if vertex.match}
    for vertex in sorted(drawn, key=lambda vertex: (not vertex.is_old, vertex.index)):
        target = node_id(vertex)
        for source in vertex.sources:
            if isinstance(source, Vertex) and source in drawn and node_id(source) != target:
                edges[not vertex.is_old][node_id(source), target] = None
    context = [
        vertex for vertex in around if vertex.match and vertex not in core and vertex.match not in core
    ]
    if (rest := size - sum(vertex.is_old and vertex.node is not None for vertex in drawn)) > 0:
        for vertex in context:
            if any(isinstance(source, Vertex) and source not in drawn for source in vertex.sources):
                nodes["rest"] = {
                    "id": "rest",
                    "label": f"{rest:,} other nodes",
                    "detail": "",
                    "status": "folded",
                }
                for side_edges in edges:
                    side_edges["rest", node_id(vertex)] = None
    return {
        "title": finding.group if len(group) > 1 else finding.message,
        "count": len(group),
        "nodes": list(nodes.values()),
        "edges": [
            {
                "from": edge[0],
                "to": edge[1],
                "status": "added" if edge not in edges[0] else "same" if edge in edges[1] else "removed",
            }
            for edge in edges[0] | edges[1]
        ],
    }


def _node(key: str, vertex: Vertex, change: Change) -> dict[str, str]:
    label, detail = vertex.operator, vertex.name or next(iter(vertex.outputs), "")
    if vertex.match is None:
        status = "removed" if vertex.is_old else "added"
    elif vertex in change.old:
        status, detail = "changed", change.finding.group or change.finding.message
        label = " -> ".join(dict.fromkeys([label, vertex.match.operator]))
    else:
        status = "same"
    return {"id": key, "label": label, "detail": detail, "status": status}
