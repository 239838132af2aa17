"""Which values of two matched models should be equal, and an order that computes them close together."""

from __future__ import annotations

from typing import NamedTuple

from onnxdiff.comparator.lockstep import ValuePair
from onnxdiff.diff.graph.dataflow import Constant, Role, Vertex, value_key
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.model import Model
from onnxdiff.model.places import MAIN, computed_values, with_nodes


class Origin(NamedTuple):
    vertex: Vertex
    """The old vertex that computes the pair's first value, or the graph output that it is."""
    culprit: Vertex
    """The vertex to name if the two differ."""


def value_pairs(structure: Structure, old: Model, new: Model) -> dict[ValuePair, Origin]:
    """In the old order. `old` and `new` are the models as given, without what aligning added."""
    exist = computed_values(old), computed_values(new)
    pairs = {
        pair: Origin(one, culprit)
        for (one, port, other, new_port), culprit in _matched_ports(structure).items()
        if (pair := ValuePair(value_key(one, port), value_key(other, new_port))).old in exist[0]
        and pair.new in exist[1]
    }
    for one, other in structure.pairs:
        if one.role is Role.OUTPUT:
            pairs[ValuePair((MAIN, one.name), (MAIN, other.name), True)] = Origin(one, one)
    return dict(sorted(pairs.items(), key=lambda item: (item[1].vertex.index, not item[1].culprit.is_old)))


def _matched_ports(structure: Structure) -> dict[tuple[Vertex, int, Vertex, int], Vertex]:
    """An output of an old node and one of a new node, with the vertex to name if the two differ."""
    found = {}
    for reader, slot, other, new_slot in structure.detours:
        one, another = reader.sources[slot], other.sources[new_slot]
        if isinstance(one, Vertex) and isinstance(another, Vertex) and one.node and another.node:
            ports = reader.ports[slot], other.ports[new_slot]
            if reader.kind == other.kind and min(ports) >= 0:
                found[one, ports[0], another, ports[1]] = another if _is_unchanged(one) else one
    # What a reader says goes before the matching: a Conv may have absorbed the node after it.
    taken = {vertex for one, _, another, _ in found for vertex in (one, another)}
    for one, other in structure.pairs:
        if one.node and (taken.isdisjoint((one, other)) or _is_unchanged(one)):
            for port in range(min(len(one.outputs), len(other.outputs))):
                found[one, port, other, port] = one
    return {ports: ports[0] for ports in structure.equal_values if taken.isdisjoint(ports[::2])} | found


def _is_unchanged(vertex: Vertex) -> bool:
    def constants(of: Vertex) -> list[object]:
        return [source.fingerprint for source in of.sources if isinstance(source, Constant)]

    other = vertex.match
    return other is not None and other.label == vertex.label and constants(vertex) == constants(other)


def in_step_with(new: Model, pairs: dict[ValuePair, Origin]) -> Model:
    """The new model with its nodes in the old one's order: few values wait, and random nodes draw alike."""
    turns = {pair.new[1]: pairs[pair].vertex.index for pair in reversed(pairs) if pair.new[0] == MAIN}
    order, last = {}, max(turns.values(), default=0)
    for node in reversed(new.graph.nodes):
        order[node] = min((turns[name] for name in node.outputs if name in turns), default=last)
        for name in node.reads:
            turns[name] = min(turns.get(name, last), order[node])
    nodes = sorted(new.graph.nodes, key=order.__getitem__)
    return new if nodes == new.graph.nodes else with_nodes(new, (node.proto for node in nodes))
