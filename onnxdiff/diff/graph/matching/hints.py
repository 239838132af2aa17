"""What suggests that two vertices are the same one: their constants, surroundings and names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Role, Vertex
from onnxdiff.diff.graph.matching.anchors import unique

_RADII = (1, 2, 3, 4, 6, 9)
_SIGNS = 24
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Hints:
    """Making it fills in the `constants_key`, `colour`, `up` and `down` of every vertex."""

    def __init__(self, old: Dataflow, new: Dataflow) -> None:
        self.shared = {c.fingerprint for c in old.constants if c.uses}
        """The fingerprints of constants that both models use."""
        self.shared &= {c.fingerprint for c in new.constants if c.uses}
        distinctive = self._give_tokens(old, new)
        for flow in (old, new):
            _colour(flow)
            _hash_surroundings(flow)
        ours, theirs = (unique(flow.vertices, lambda vertex: vertex.constants_key) for flow in (old, new))
        self.rare = {
            vertex.constants_key: (vertex, theirs[constants_key])
            for constants_key, vertex in ours.items()
            if constants_key in theirs
            and any(isinstance(s, Constant) and s.token in distinctive for s in vertex.sources)
        }
        """By `constants_key`, the two vertices that alone have it."""
        self.same_name = _same_name(old, new)
        self.surplus = Counter(vertex.kind for vertex in old.vertices)
        """How many more of each kind the old model has."""
        self.surplus.subtract(vertex.kind for vertex in new.vertices)
        labels = Counter(vertex.label for vertex in old.vertices)
        labels.subtract(vertex.label for vertex in new.vertices)
        self.fewest_edits = max((+labels).total(), (-labels).total())

    def _give_tokens(self, old: Dataflow, new: Dataflow) -> set[int]:
        """Returns the tokens that say more than a shape."""
        ours, theirs = (
            {c: _signs(c) for c in flow.constants if c.fingerprint not in self.shared} for flow in (old, new)
        )
        alike = set(ours.values()) & set(theirs.values()) - {None}
        signs, distinctive = ours | theirs, set()
        for constant in old.constants + new.constants:
            key = signs.get(constant, constant.fingerprint)
            if constant in signs and key not in alike:
                constant.token = old.numbering["shape", constant.shape]
            else:
                constant.token = old.numbering[key]
                distinctive.add(constant.token)
        return distinctive


def _signs(constant: Constant) -> Hashable:
    """Fine-tuning and a change of precision leave nearly every sign as it was."""
    if constant.count < _SIGNS or not constant.is_readable:
        return None
    sample = constant.sample()[:_SIGNS]
    if sample.dtype.kind not in "fV":
        return None
    with np.errstate(invalid="ignore"):
        negative = sample.astype(np.float64) < 0
    return (constant.shape, negative.tobytes()) if negative.any() else None


def _colour(flow: Dataflow) -> None:
    number = flow.numbering
    for vertex in flow.vertices:
        vertex.constants_key = number[
            "constants_key", *[s.token for s in vertex.sources if isinstance(s, Constant)]
        ]
        is_bound = (
            vertex.role in (Role.INPUT, Role.OUTPUT) and vertex.match and vertex.match.name == vertex.name
        )
        vertex.colour = number[
            "colour", vertex.label, vertex.constants_key, vertex.name if is_bound else None
        ]


def _hash_surroundings(flow: Dataflow) -> None:
    vertices = flow.vertices
    edges = [
        (source.index, vertex.index, slot * 1009 + vertex.ports[slot] + 2)
        for vertex in vertices
        for slot, source in enumerate(vertex.sources)
        if isinstance(source, Vertex)
    ]
    producers, consumers, wires = np.array(edges, np.int64).reshape(-1, 3).T
    colours = [vertex.colour for vertex in vertices]
    ups = _within_radii(colours, producers, consumers, wires)
    downs = _within_radii(colours, consumers, producers, wires)
    # The last hash of each has no radius: it reaches the inputs, or the outputs.
    before, after, depths, heights = ([0] * len(vertices) for _ in range(4))
    for producer, consumer, wire in edges:
        before[consumer] += hash((colours[producer], before[producer], wire))
        depths[consumer] = max(depths[consumer], depths[producer] + 1)
    live = [vertex.role is Role.OUTPUT for vertex in vertices]
    for producer, consumer, wire in reversed(edges):
        live[producer] |= live[consumer]
        after[producer] += hash((colours[consumer], after[consumer], wire))
        heights[producer] = max(heights[producer], heights[consumer] + 1)
    hashes = zip(*ups, before, strict=True), zip(*downs, after, strict=True)
    for vertex, *found in zip(vertices, *hashes, depths, heights, live, strict=True):
        vertex.up, vertex.down, vertex.depth, vertex.height, vertex.is_live = found


def _within_radii(
    colours: list[int], senders: NDArray[Any], receivers: NDArray[Any], wires: NDArray[Any]
) -> list[list[int]]:
    """For each radius, a hash per vertex of all that reaches it in so many steps, itself left out."""
    own, salts = _mix(np.array(colours, np.uint64)), _mix(~wires.astype(np.uint64))
    around, levels = np.zeros_like(own), []
    for radius in range(1, _RADII[-1] + 1):
        messages = _mix(_mix(own + around)[senders] ^ salts)
        around = np.zeros_like(own)
        np.add.at(around, receivers, messages)
        if radius in _RADII:
            levels.append(around.tolist())
    return levels


def _mix(values: NDArray[Any]) -> NDArray[Any]:
    values = values * _MULTIPLIER
    return (values ^ (values >> np.uint64(29))) * _MULTIPLIER


def _same_name(old: Dataflow, new: Dataflow) -> dict[Vertex, Vertex]:
    """The old vertices with the new ones of the same name, unless the names mostly mislead."""
    ours, theirs = (
        unique(flow.vertices, lambda v: (v.place, v.name or next(iter(v.outputs), ""))) for flow in (old, new)
    )
    same_name = {vertex: theirs[name] for name, vertex in ours.items() if name in theirs}
    votes = [
        same_name[source] is counterpart
        for vertex, other in same_name.items()
        for source, counterpart in zip(vertex.sources, other.sources, strict=False)
        if isinstance(source, Vertex) and source in same_name
    ]
    return same_name if 2 * sum(votes) >= len(votes) and any(vertex.node for vertex in same_name) else {}
