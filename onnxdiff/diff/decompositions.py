"""Decompositions that another release made: they differ from the converter's, and are no edit.

Nothing stored says what that release wrote. So its nodes are verified as a conversion is, and
since a run does not meet every threshold, they may not bring a number of their own.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from onnxdiff.conversion.engine.converter import Rewritten
from onnxdiff.conversion.verify.rewrites import RewriteChecker
from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Vertex
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.model import Model, Node
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.options import RunOptions

_AXES = frozenset(range(-8, 9))


def excuse_equivalent(
    structure: Structure, flow: Dataflow, source: Model, converted: Rewritten
) -> list[Node]:
    """Drop the changes that lie inside equivalent decompositions, and return the nodes that those stand for.

    `flow` is the side of `structure` that was `converted` from `source`. Only its main graph counts.
    """
    other = structure.new if flow.is_old else structure.old
    graph = source.graph
    names = {*graph.inputs, *graph.initializers, *graph.producers}
    rewrites = [r for r in converted.rewrites if r.node.scope is graph and not r.node.subgraphs]
    ours, theirs = (_Decompositions(side, rewrites, names) for side in (flow, other))
    if not (ours.is_wired_like(theirs) and theirs.is_wired_like(ours)):
        return []
    inside = ours.vertices | theirs.vertices
    changes = [change for change in structure.changes if inside.issuperset([*change.old, *change.new])]
    touched = {vertex for change in changes for vertex in (*change.old, *change.new)}
    helpers = [
        pair
        for pair in structure.constants
        if pair[0].fingerprint != pair[1].fingerprint
        and all(
            each.is_exact and each.name not in names and inside.issuperset(_readers(each)) for each in pair
        )
    ]
    touched.update(reader for pair in helpers for each in pair for reader in _readers(each))
    differing = [r for r in rewrites if not touched.isdisjoint(ours.of[r] | theirs.of[r])]
    paired = set(structure.constants).difference(helpers)
    if not all(_has_no_new_numbers(ours.of[r], theirs.of[r], paired, names) for r in differing):
        return []
    written = [replace(r, new=theirs.nodes(r)) for r in differing]
    checker = RewriteChecker(source, other.model, written, RunOptions(), converted.undefined_on)
    checker.check_the_rest()
    if not all(c.is_decided and c.closeness and c.closeness.agrees for c in checker.checks.values()):
        return []
    excused = set(map(id, changes))
    structure.changes = [change for change in structure.changes if id(change) not in excused]
    for pair in helpers:
        del structure.constants[pair]
    return [rewrite.node for rewrite in differing]


class _Decompositions:
    """For each rewritten node, the vertices of one side that compute its outputs from the source's values."""

    def __init__(self, flow: Dataflow, rewrites: Iterable[Rewrite], names: Collection[str]) -> None:
        self._graph, self._names = flow.model.graph, names
        main = [vertex for vertex in flow.vertices if vertex.scope is self._graph]
        self._producers = {name: vertex for vertex in main for name in vertex.outputs}
        self.of = {rewrite: self._behind(rewrite.outputs) for rewrite in rewrites}
        self.vertices: set[Vertex] = set().union(*self.of.values())

    def _behind(self, outputs: Iterable[str]) -> set[Vertex]:
        found = [self._producers[name] for name in outputs if name in self._producers]
        seen = set(found)
        for vertex in found:
            for slot, source in enumerate(vertex.sources):
                if isinstance(source, Vertex) and source not in seen and not self._is_boundary(vertex, slot):
                    seen.add(source)
                    found.append(source)
        return seen

    def _is_boundary(self, vertex: Vertex, slot: int) -> bool:
        source = vertex.sources[slot]
        return source is not None and source.scope is self._graph and vertex.value_name(slot) in self._names

    def nodes(self, rewrite: Rewrite) -> list[Node]:
        vertices = sorted(self.of[rewrite], key=lambda vertex: vertex.index)
        nodes = [each.node for each in _constants(vertices) if each.name not in self._names]
        nodes += (vertex.node for vertex in vertices)
        return [node for node in nodes if node and node.scope is self._graph]

    def is_wired_like(self, other: _Decompositions) -> bool:
        """Whether a name on their boundary is the same value on both sides, as a run on its own assumes."""
        for rewrite, vertices in self.of.items():
            if any((name in self._producers) != (name in other._producers) for name in rewrite.outputs):
                return False
            if not all(self._is_input_alike(name, rewrite, other) for name in self._inputs(vertices)):
                return False
        readers = {user for vertex in self.vertices for user, _ in vertex.uses} - self.vertices
        return all(
            all(a == b for a, b in zip_longest(self._reads(reader), other._reads(reader.match)))
            for reader in readers
            if reader.match
        )

    def _inputs(self, vertices: Collection[Vertex]) -> Iterator[str]:
        for vertex in vertices:
            for slot, source in enumerate(vertex.sources):
                if isinstance(source, Vertex) and source not in vertices:
                    yield vertex.value_name(slot)

    def _is_input_alike(self, name: str, rewrite: Rewrite, other: _Decompositions) -> bool:
        one, twin = self._producers.get(name), other._producers.get(name)
        if not (one and twin and name in rewrite.inputs):
            return False
        if one in self.vertices and twin in other.vertices:
            return True
        return one.match is twin and one.outputs.index(name) == twin.outputs.index(name)

    def _reads(self, vertex: Vertex) -> list[tuple[int, str]]:
        sources = enumerate(vertex.sources)
        return [(slot, vertex.value_name(slot)) for slot, source in sources if source in self.vertices]


def _readers(constant: Constant) -> Iterator[Vertex]:
    return (reader for reader, _ in constant.uses)


def _constants(vertices: Iterable[Vertex]) -> set[Constant]:
    return {source for vertex in vertices for source in vertex.sources if isinstance(source, Constant)}


def _has_no_new_numbers(
    ours: set[Vertex], theirs: set[Vertex], paired: set[tuple[Constant, Constant]], names: Collection[str]
) -> bool:
    """Each constant of `theirs` is compared with one of `ours`, or has only numbers of those, or axes."""
    own = _constants(ours)
    numbers = {item for each in own if _is_small(each) for item in each.read(0, each.count).tolist()}

    def is_known(constant: Constant) -> bool:
        twins = [each for each in own if (each, constant) in paired or (constant, each) in paired]
        if constant.name in names:
            return any(each.name == constant.name for each in twins)
        known = numbers | _AXES if constant.is_integral else numbers
        return bool(twins) or (_is_small(constant) and known >= {*constant.read(0, constant.count).tolist()})

    return all(map(is_known, _constants(theirs)))


def _is_small(constant: Constant) -> bool:
    return constant.is_exact and constant.is_readable
