"""Where the boxes and arrows of a changed region go."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxdiff.render.escaping import ELLIPSIS, clip, printable, width

# Layout time grows quickly past these, and nobody could follow the picture.
MOST_NODES, MOST_EDGES = 120, 200

MARKS = {"added": "+ ", "removed": "\N{MINUS SIGN} ", "changed": "~ "}
_LONGEST_LABEL = 30
_LABEL_PIXELS, _DETAIL_PIXELS = 7.4, 6.1
_MARGIN = 8
_OPTIONS = {
    "direction": "topbottom",
    "effort": "fast",
    "spacing": {"layer_gap": 26, "node_gap": 18, "dummy_gap": 14, "stub": 10, "isolated_gap": 18},
}


@dataclass(frozen=True, slots=True)
class Box:
    label: str
    detail: str
    tooltip: str
    status: str
    x: int
    y: int
    """With `x`, the centre."""
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class Arrow:
    points: str
    status: str


@dataclass(frozen=True, slots=True)
class Drawing:
    title: str
    count: int
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int
    nodes_left_out: int
    edges_left_out: int


def draw(region: Mapping[str, Any]) -> Drawing:
    import graphlay

    nodes = _choose(region["nodes"])
    position = {node["id"]: index for index, node in enumerate(nodes)}
    edges = [edge for edge in region["edges"] if edge["from"] in position and edge["to"] in position]
    edges = edges[:MOST_EDGES]
    texts = [_texts(node) for node in nodes]

    graph = graphlay.Graph()
    for label, detail in texts:
        needed = max(width(label) * _LABEL_PIXELS, width(detail) * _DETAIL_PIXELS, 44)
        graph.node(width=round(needed) + 20, height=40 if detail else 28)
    for edge in edges:
        graph.edge(position[edge["from"]], position[edge["to"]])
    layout = graphlay.layout(graph, options=_OPTIONS)

    def on_page(point: Mapping[str, float]) -> tuple[int, int]:
        corner = layout.bounds["min"]
        return round(point["x"] - corner["x"]) + _MARGIN, round(point["y"] - corner["y"]) + _MARGIN

    boxes = [
        Box(
            label,
            detail,
            clip(f"{node['status']}: {node['label']} {node.get('detail') or ''}", 300),
            node["status"],
            *on_page(placed["center"]),
            round(placed["size"]["width"]),
            round(placed["size"]["height"]),
        )
        for node, (label, detail), placed in zip(nodes, texts, layout.nodes, strict=True)
    ]
    arrows = [
        Arrow(" ".join("{},{}".format(*on_page(point)) for point in route["points"]), edge["status"])
        for edge, route in zip(edges, layout.edges, strict=True)
    ]
    right, bottom = on_page(layout.bounds["max"])
    return Drawing(
        region["title"],
        region["count"],
        boxes,
        arrows,
        right + _MARGIN,
        bottom + _MARGIN,
        len(region["nodes"]) - len(nodes),
        len(region["edges"]) - len(edges),
    )


def _choose(nodes: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """In a region too large to draw, the unchanged context gives way first."""
    if len(nodes) <= MOST_NODES:
        return nodes
    return sorted(nodes, key=lambda node: node["status"] not in MARKS)[:MOST_NODES]


def _texts(node: Mapping[str, Any]) -> tuple[str, str]:
    label, detail = printable(node["label"]), printable(node.get("detail", ""))
    # The nodes of a region share the start of their paths, so that is the part to lose.
    if len(detail) > _LONGEST_LABEL and " " not in detail:
        detail = ELLIPSIS + detail[len(ELLIPSIS) - _LONGEST_LABEL :]
    return MARKS.get(node["status"], "") + clip(label, _LONGEST_LABEL), clip(detail, _LONGEST_LABEL)
