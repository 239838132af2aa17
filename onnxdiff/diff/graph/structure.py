"""Checking a matching edge by edge. Whatever it does not show to be equal becomes a change."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from onnxdiff.diff.graph.canonical.signs import may_be_rewritten
from onnxdiff.diff.graph.changes import Change, Describer
from onnxdiff.diff.graph.constant_matching import (
    ANYWHERE,
    FORMAT_1_ANYWHERE,
    FORMAT_1_NEARBY,
    NEARBY,
    match_constants,
)
from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Role, Vertex, dataflows
from onnxdiff.diff.graph.matching import match_vertices
from onnxdiff.diff.graph.matching.renames import unmatch_strangers
from onnxdiff.diff.graph.matching.wiring import wiring
from onnxdiff.diff.graph.operands import Operand, plain
from onnxdiff.diff.graph.regions import find_regions, rewritten_regions
from onnxdiff.diff.graph.same_nodes import same_nodes
from onnxdiff.findings import Finding
from onnxdiff.model import Model

if TYPE_CHECKING:
    from onnxdiff.diff.graph.canonical.correspondence import Correspondence


class Structure:
    def __init__(
        self,
        old: Model,
        new: Model,
        *,
        digests: bool = False,
        aligned: bool = False,
        format_1: bool = False,
        every_pair: bool = True,
    ) -> None:
        """With `format_1` it pairs as it did for the accepted findings of that format: for the fewest edits.

        Without `every_pair`, two models that list the same nodes have no `pairs`, and only some vertices.
        """
        self.same_nodes = None if every_pair else same_nodes(old, new)
        self.old, self.new = (
            self.same_nodes[:2] if self.same_nodes else dataflows(old, new, format_1=format_1)
        )
        self.pairs: list[tuple[Vertex, Vertex]] = []
        self.is_format_1 = format_1
        self.evidence = FORMAT_1_NEARBY if format_1 else NEARBY
        self._describe = Describer(digests=digests, aligned=aligned, format_1=format_1)
        self.changes: list[Change] = []
        self.constants: dict[tuple[Constant, Constant], Vertex | None] = {}
        """The constants that stand in the same place, with an old vertex that reads them there."""
        self.detours: list[tuple[Vertex, int, Vertex, int]] = []
        """The slots of matched vertices that read one value through different nodes."""
        self.operands: dict[tuple[Constant, Constant], tuple[Operand, Operand]] = {}
        """For some of `constants`, the values that their readers see, which are the ones to compare."""
        self.merged_scales: list[Finding] = []
        self.equal_values: list[tuple[Vertex, int, Vertex, int]] = []
        """The outputs of unmatched vertices that stand for each other."""
        if self.same_nodes:
            self.constants = self.same_nodes.constants
        else:
            self._match()

    def _match(self) -> None:
        format_1 = self.is_format_1
        rewrites = None if format_1 else _through_rewrites(self.old, self.new)
        if rewrites:
            regions = rewritten_regions(self.old, self.new, rewrites.groups)
        else:
            match_vertices(self.old, self.new, format_1=format_1)
            if not format_1:
                unmatch_strangers(self.old, self.new)
            regions = find_regions(self.old, self.new, FORMAT_1_ANYWHERE if format_1 else ANYWHERE)
        self._describe.name_values(self.new.vertices)
        self.pairs = [(vertex, vertex.match) for vertex in self.old.vertices if vertex.match]
        for one, other in self.pairs:
            self._check(one, other)
        placed = self._add_operands(rewrites) if rewrites else set()
        repeats = Counter(region.shape for region in regions)
        for region in regions:
            self.changes += self._describe.region(region, repeats[region.shape])
            left = (
                [c for c in side if c not in placed] for side in (region.old_constants, region.new_constants)
            )
            for ours, theirs in match_constants(next(left), next(left), self.evidence):
                self.constants.setdefault((ours, theirs), ours.uses[0][0])
        if rewrites:
            from onnxdiff.diff.graph.canonical.inner_changes import inner_changes, merged_scales

            self.changes += inner_changes(rewrites)
            self.equal_values = rewrites.equal_values()
            self.merged_scales += merged_scales(rewrites)
        self._add_definitions()

    def _add_operands(self, rewrites: Correspondence) -> set[Constant]:
        """Returns the constants that have found their place."""
        placed: set[Constant] = set()
        for each in rewrites.operands:
            old, new, (reader, _) = each
            if not (old.stored and new.stored):
                continue
            key = old.stored, new.stored
            if each.is_rearranged:
                if not (key in self.constants and old.is_stored_like(new)):
                    self.operands.setdefault(key, (old, new))
            elif plain(key[0]).sizes != plain(key[1]).sizes or key[0].is_integral != key[1].is_integral:
                continue
            self.constants.setdefault(key, reader)
            placed.update(old.constants, new.constants)
        return placed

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


def _through_rewrites(old: Dataflow, new: Dataflow) -> Correspondence | None:
    if not may_be_rewritten(old, new):
        return None
    from onnxdiff.diff.graph.canonical.node_pairs import match_through_rewrites

    return match_through_rewrites(old, new)


def _calls_another_function(old: Vertex, new: Vertex) -> bool:
    function = old.sources[0] if old.node and old.node.function else None
    return isinstance(function, Vertex) and function.match is not new.sources[0]
