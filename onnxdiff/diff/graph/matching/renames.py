"""Telling an input or output that was renamed from one that went while another came."""

from __future__ import annotations

from onnx import TypeProto

from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Role, Vertex
from onnxdiff.diff.graph.matching.pairs import pair

_LONGEST_WAY = 16


def unmatch_strangers(old: Dataflow, new: Dataflow) -> None:
    """Part the two unless there is evidence, and with them the nodes that only they tied together."""
    renamed = [
        v for v in old.vertices if v.role in (Role.INPUT, Role.OUTPUT) and v.match and v.match.name != v.name
    ]
    if not renamed:
        return
    ours, theirs = (_declared_types(flow) for flow in (old, new))
    strangers = [
        vertex
        for vertex in renamed
        if vertex.match
        and not _is_renamed(vertex, ours[vertex.role, vertex.name] == theirs[vertex.role, vertex.match.name])
    ]
    for vertex in strangers:
        pair(vertex, None)
    for vertex in strangers:
        for near in vertex.neighbours():
            if near.match and near.kind != near.match.kind and not any(v.match for v in near.neighbours()):
                pair(near, None)


def _declared_types(flow: Dataflow) -> dict[tuple[Role, str], TypeProto]:
    graph = flow.model.proto.graph
    listed = ((Role.INPUT, graph.input), (Role.OUTPUT, graph.output))
    return {(role, value.name): value.type for role, values in listed for value in values}


def _is_renamed(end: Vertex, is_same_type: bool) -> bool:
    """Whether it leads to a node that both models have, or to an input or output that has kept its name.

    The way may pass nodes that one model lacks. If the type is the same, it may also pass an operator that
    was exchanged, unless that combines it with another value.
    """
    assert end.match
    if not (end.neighbours() and end.match.neighbours()):
        return is_same_type
    way = [end]
    for vertex in way:
        onward = [user for user, _ in vertex.uses] if end.role is Role.INPUT else vertex.sources
        for near in onward:
            if not isinstance(near, Vertex) or near in way:
                continue
            if _is_in_both(near):
                return True
            is_alone = sum(isinstance(source, Vertex) for source in near.sources) < 2
            if len(way) < _LONGEST_WAY and (not near.match or (is_same_type and is_alone)):
                way.append(near)
    return is_same_type and any(isinstance(source, Constant) for source in end.sources)


def _is_in_both(vertex: Vertex) -> bool:
    other = vertex.match
    return bool(other and vertex.kind == other.kind and (vertex.node or vertex.name == other.name))
