"""Checking a matching edge by edge. Whatever it does not show to be equal becomes a change."""

from __future__ import annotations

from collections import Counter, defaultdict

from onnxdiff.diff.graph.changes import Change, Describer
from onnxdiff.diff.graph.constant_matching import match_constants
from onnxdiff.diff.graph.dataflow import Constant, Role, Vertex, dataflows
from onnxdiff.diff.graph.matching import match_vertices
from onnxdiff.diff.graph.matching.wiring import wiring
from onnxdiff.diff.graph.regions import find_regions
from onnxdiff.model import Model


class Structure:
    def __init__(self, old: Model, new: Model, *, digests: bool = False, aligned: bool = False) -> None:
        self.old, self.new = dataflows(old, new)
        match_vertices(self.old, self.new)
        self._describe = Describer(digests=digests, aligned=aligned)
        self.changes: list[Change] = []
        self.constants: dict[tuple[Constant, Constant], Vertex | None] = {}
        """The constants that stand in the same place, with an old vertex that reads them there."""
        self.detours: list[tuple[Vertex, int, Vertex, int]] = []
        """The slots of matched vertices that read one value through different nodes."""

        regions = find_regions(self.old, self.new)
        self._describe.name_values(self.new.vertices)
        self.pairs = [(vertex, vertex.match) for vertex in self.old.vertices if vertex.match]
        for one, other in self.pairs:
            self._check(one, other)
        repeats = Counter(region.shape for region in regions)
        for region in regions:
            self.changes += self._describe.region(region, repeats[region.shape])
            for ours, theirs in match_constants(region.old_constants, region.new_constants):
                self.constants.setdefault((ours, theirs), ours.uses[0][0])
        self._add_definitions()

    def _check(self, old: Vertex, new: Vertex) -> None:
        if old.label != new.label:
            self.changes += self._describe.label(old, new)
        if (
            old.ports == new.ports
            and [isinstance(s, Vertex) and (s.match or s) for s in old.sources] == new.sources
        ):
            return
        wires = wiring(old, new)
        if old.links and _calls_another_function(old, new):
            self.changes.append(self._describe.operator(old, new))
        if wires.rewired or wires.is_swapped:
            self.changes += self._describe.wires(old, new, wires)
        for slot, new_slot in wires.kept:
            one, other = old.sources[slot], new.sources[new_slot]
            if isinstance(one, Constant) and isinstance(other, Constant):
                if one.name != other.name and self._is_fed_apart(one, other):
                    self.changes.append(self._describe.rewiring(old, slot, new, new_slot))
                else:
                    self.constants.setdefault((one, other), old)
            elif (one.match if isinstance(one, Vertex) else None) is not other:
                self.detours.append((old, slot, new, new_slot))

    def _is_fed_apart(self, one: Constant, other: Constant) -> bool:
        """Inputs whose defaults are equal still differ as soon as a caller feeds one."""
        is_still_fed = one.is_default and self.new.model.graph.is_overridable(one.name)
        was_fed_before = other.is_default and self.old.model.graph.is_overridable(other.name)
        return is_still_fed or was_fed_before

    def _add_definitions(self) -> None:
        for flow in (self.old, self.new):
            ends = [end for end in flow.exits.values() if not end.match and end.role is not Role.SUBGRAPH]
            bodies = defaultdict(list)
            for vertex in flow.vertices if ends else ():
                if vertex.node:
                    bodies[vertex.entry].append(vertex)
            self.changes += [self._describe.definition(end, bodies[end.entry]) for end in ends]


def _calls_another_function(old: Vertex, new: Vertex) -> bool:
    function = old.sources[0] if old.node and old.node.function else None
    return isinstance(function, Vertex) and function.match is not new.sources[0]
