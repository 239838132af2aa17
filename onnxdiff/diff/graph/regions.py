"""Gathering the unmatched nodes into regions, each of which reads as one rewrite."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from onnxdiff.diff.graph.constant_matching import ANYWHERE, Evidence, match_constants
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Role, Vertex
from onnxdiff.diff.graph.matching.pairs import pair
from onnxdiff.diff.graph.matching.wiring import wiring
from onnxdiff.opsets import traits
from onnxdiff.util.partition import Partition

_MOST_NAMED = 4
_MOST_SINGLE_EDITS = 4
_Tie = tuple[Vertex, Vertex]


@dataclass(slots=True)
class Region:
    old: list[Vertex] = field(default_factory=list)
    new: list[Vertex] = field(default_factory=list)
    old_constants: list[Constant] = field(default_factory=list)
    new_constants: list[Constant] = field(default_factory=list)
    """Those that its nodes read, and those that its nodes stand in for."""

    @property
    def shape(self) -> tuple[str, str]:
        return operators(self.old), operators(self.new)

    @property
    def is_small(self) -> bool:
        """Whether it is more likely a few separate edits than one layer or one fusion."""
        nodes, constants = self.old + self.new, self.old_constants + self.new_constants
        has_matrix = any(len(constant.shape) > 1 for constant in constants)
        return len(nodes) <= (2 if has_matrix else _MOST_SINGLE_EDITS)


def operators(vertices: Sequence[Vertex]) -> str:
    if len(vertices) > _MOST_NAMED:
        return f"({len(vertices):,} nodes)"
    counts = Counter(vertex.operator for vertex in vertices)
    return " + ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())


def is_reportable(vertex: Vertex) -> bool:
    """An unmatched node, unless the subgraph or function around it is unmatched too."""
    return vertex.match is None and vertex.role is Role.NODE and not (vertex.entry and not vertex.entry.match)


def rewritten_regions(old: Dataflow, new: Dataflow, groups: Iterable[list[Vertex]]) -> list[Region]:
    """The unmatched nodes of each group lie in one region. A node that is alone with its like is matched."""
    unmatched = [rest for group in groups if (rest := list(filter(is_reportable, group)))]
    grouped = {vertex for group in unmatched for vertex in group}
    regions = _gather(old, new, [], ANYWHERE, unmatched)
    return _with_blocks_joined([rest for region in regions for rest in _simplified(region, grouped)])


def _simplified(region: Region, grouped: Container[Vertex]) -> list[Region]:
    if len(region.old) == len(region.new) == 1:
        (one,), (other,) = region.old, region.new
        if one.kind == other.kind and not one.links:
            pair(one, other)
            return []
        if one not in grouped and traits.ONLY_RETYPES & {one.operator, other.operator}:
            # A quantizer puts these wherever it likes, so their place says nothing.
            return [replace(region, new=[]), Region([], region.new)]
    ours, theirs = ([v for v in side if v.operator not in traits.CASTS] for side in (region.old, region.new))
    if not (len(ours) == len(theirs) == 1 and ours[0].label == theirs[0].label and not ours[0].links):
        return [region]
    pair(ours[0], theirs[0])
    casts = (
        Region(list(filter(is_reportable, region.old))),
        Region([], list(filter(is_reportable, region.new))),
    )
    return [each for each in casts if each.old or each.new]


def find_regions(old: Dataflow, new: Dataflow, evidence: Evidence = ANYWHERE) -> list[Region]:
    """An operator that was paired with another amid a rewrite loses its match, and joins the rewrite."""
    if not any(is_reportable(vertex) for flow in (old, new) for vertex in flow.vertices):
        return []
    substitutes = {
        vertex: vertex.match
        for vertex in old.vertices
        if vertex.match
        and vertex.kind != vertex.match.kind
        and any(map(is_reportable, vertex.neighbours() + vertex.match.neighbours()))
    }
    for vertex in substitutes:
        pair(vertex, None)
    regions = _gather(old, new, list(substitutes.items()), evidence)
    repeats = Counter(region.shape for region in regions)
    restored = False
    for region in regions:
        swaps = [vertex for vertex in region.old if vertex in substitutes]
        others = len(region.old) + len(region.new) - 2 * len(swaps)
        is_fusion = evidence is ANYWHERE and _changes_domain(swaps, substitutes)
        is_single = others <= len(swaps) + 1 <= _MOST_SINGLE_EDITS and repeats[region.shape] == 1
        if swaps and is_single and not is_fusion:
            restored = True
            for vertex in swaps:
                pair(vertex, substitutes.pop(vertex))
    return _with_blocks_joined(
        _gather(old, new, list(substitutes.items()), evidence) if restored else regions
    )


def _changes_domain(swaps: list[Vertex], substitutes: dict[Vertex, Vertex]) -> bool:
    nodes = ((vertex.node, substitutes[vertex].node) for vertex in swaps)
    return any(one and other and one.domain != other.domain for one, other in nodes)


def _with_blocks_joined(regions: list[Region]) -> list[Region]:
    """Added nodes that hang together are one block, however many of them are read from outside."""
    repeats = Counter(region.shape for region in regions)
    is_piece = [not (r.old and r.new) and (repeats[r.shape] == 1 or r.is_small) for r in regions]
    pieces = {v: r for r, wanted in zip(regions, is_piece, strict=True) if wanted for v in r.old + r.new}
    taken: set[int] = set()
    for block, wanted in zip(regions, is_piece, strict=True):
        if wanted and not block.is_small and id(block) not in taken:
            members = block.old or block.new
            for vertex in members:
                for other in vertex.neighbours():
                    if (piece := pieces.get(other, block)) is not block and id(piece) not in taken:
                        taken.add(id(piece))
                        members += piece.old + piece.new
                        block.old_constants += piece.old_constants
                        block.new_constants += piece.new_constants
            members.sort(key=attrgetter("index"))
    return [region for region in regions if id(region) not in taken]


def _gather(
    old: Dataflow,
    new: Dataflow,
    substitutes: list[_Tie],
    evidence: Evidence,
    groups: Sequence[list[Vertex]] = (),
) -> list[Region]:
    """Where too few nodes are left matched to tell rewrites apart, the weights do."""
    regions = _Gathering(old, new, substitutes, set(), groups).regions()
    homes = {vertex: index for index, region in enumerate(regions) for vertex in region.old + region.new}
    free = homes.keys() - {vertex for group in groups for vertex in group}
    ours = _distinctive(old, (constant for region in regions for constant in region.old_constants), free)
    theirs = _distinctive(new, (constant for region in regions for constant in region.new_constants), free)
    weights = list(match_constants(ours, theirs, evidence))
    ties = [(one.uses[0][0], other.uses[0][0]) for one, other in weights]
    layers = {tie[1]: tie[0] for tie, (weight, _) in zip(ties, weights, strict=True) if len(weight.shape) > 1}
    crowding = Counter(homes[vertex] for vertex in layers)
    starts = {vertex for tie in layers.items() if crowding[homes[tie[0]]] > 1 for vertex in tie}
    if not starts and all(homes[one] == homes[other] for one, other in ties):
        return regions
    return _Gathering(old, new, [*substitutes, *ties], starts, groups).regions()


def _distinctive(
    flow: Dataflow, constants: Iterable[Constant], unmatched: Container[Vertex]
) -> list[Constant]:
    """Those that mark one unmatched node: no other node reads them, or anything equal."""
    wanted = [c for c in constants if c.count > FEW and len(c.uses) == 1 and c.uses[0][0] in unmatched]
    copies = Counter(constant.fingerprint for constant in flow.constants if wanted and constant.uses)
    return [constant for constant in wanted if copies[constant.fingerprint] == 1]


class _Gathering:
    """A node belongs to the node through which alone its result leaves. Two that feed one reader are one."""

    def __init__(
        self,
        old: Dataflow,
        new: Dataflow,
        ties: list[_Tie],
        starts: set[Vertex],
        groups: Sequence[list[Vertex]],
    ) -> None:
        """The vertices of a tie or a group lie in one region, and other groups in others.

        What a vertex of `starts` reads lies in another too.
        """
        self._groups = {vertex: group[0] for group in groups for vertex in group}
        self._unmatched = [v for flow in (old, new) for v in flow.vertices if v.match is None]
        self._ties, self._starts = [*ties, *self._groups.items()], starts
        self._outlets: dict[Vertex, Vertex] = {}
        self._joined = Partition[Vertex]()

    def regions(self) -> list[Region]:
        self._find_outlets(shared_kinds=set())
        # A node that several rewrites share is its own finding, so it is that where only one needs it too.
        shared = {v.kind for v in self._unmatched if self._outlets[v] is v and self._is_shared(v)}
        if shared:
            self._find_outlets(shared)
        outlets = [vertex for vertex in self._unmatched if self._outlets[vertex] is vertex]
        members = {outlet: self._members(outlet) for outlet in outlets}
        stand_ins = self._join_across_models()
        regions: dict[Vertex, Region] = defaultdict(Region)
        for outlet, vertices in members.items():
            region = regions[self._joined.leader(outlet)]
            (region.old if outlet.is_old else region.new).extend(filter(is_reportable, vertices))
            read = (
                source for vertex in vertices for source in vertex.sources if isinstance(source, Constant)
            )
            (region.old_constants if outlet.is_old else region.new_constants).extend(read)
        for vertex, constant in stand_ins:
            region = regions[self._joined.leader(self._outlets[vertex])]
            (region.new_constants if vertex.is_old else region.old_constants).append(constant)
        return [region for region in regions.values() if region.old or region.new]

    def _is_shared(self, vertex: Vertex) -> bool:
        users = [user for user, _ in vertex.uses]
        return (
            bool(users)
            and vertex not in self._groups
            and all(map(is_reportable, [vertex, *users]))
            and self._reads_only_matched(vertex)
        )

    def _reads_only_matched(self, vertex: Vertex) -> bool:
        return all(isinstance(s, Vertex) and (s.match or s in self._groups) for s in vertex.sources)

    def _find_outlets(self, shared_kinds: set[int]) -> None:
        for vertex in reversed(self._unmatched):
            outlets = {
                self._outlets.get(user) if user.role is not Role.OUTPUT and user not in self._starts else None
                for user, _ in vertex.uses
            }
            outlet = outlets.pop() if len(outlets) == 1 else None
            is_apart = (
                vertex.kind in shared_kinds
                and vertex not in self._groups
                and self._reads_only_matched(vertex)
            )
            is_apart |= vertex in self._groups and self._groups[vertex] is not self._groups.get(
                outlet or vertex
            )
            is_own = vertex.role in (Role.FUNCTION, Role.INPUT) or is_apart
            self._outlets[vertex] = vertex if is_own or outlet is None else outlet

    def _members(self, outlet: Vertex) -> list[Vertex]:
        """In an order that follows from the wiring alone, each after what it reads."""
        members, seen, waiting = [], {outlet}, [(outlet, iter(outlet.sources))]
        while waiting:
            vertex, sources = waiting[-1]
            for source in sources:
                if isinstance(source, Vertex) and source not in seen and self._outlets.get(source) is outlet:
                    seen.add(source)
                    waiting.append((source, iter(source.sources)))
                    break
            else:
                members.append(vertex)
                waiting.pop()
        return members

    def _join_across_models(self) -> list[tuple[Vertex, Constant]]:
        """Returns the unmatched vertices that are read where the other model reads a constant."""
        stand_ins = []
        for one, other in self._ties:
            self._join(one, other)
        readers = (
            user if user.is_old else user.match for v in self._unmatched for user, _ in v.uses if user.match
        )
        for reader in dict.fromkeys(readers):
            assert reader and reader.match
            for slot, new_slot in wiring(reader, reader.match).kept:
                sources = reader.sources[slot], reader.match.sources[new_slot]
                unmatched = [
                    source for source in sources if isinstance(source, Vertex) and is_reportable(source)
                ]
                if len(unmatched) == 2:
                    self._join(*unmatched)
                stand_ins += [(vertex, s) for vertex in unmatched for s in sources if isinstance(s, Constant)]
        return stand_ins

    def _join(self, one: Vertex, other: Vertex) -> None:
        self._joined.join(self._outlets[one], self._outlets[other])
