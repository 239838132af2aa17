"""The nodes and constants of two matched models in one list, in running order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.weights.pairs import WeightPair

Part = Vertex | Constant


@dataclass(frozen=True, slots=True)
class Item:
    """What one model has, or what both have in the same place."""

    old: Part | None
    new: Part | None

    @property
    def first(self) -> Part:
        part = self.old or self.new
        assert part
        return part


class Union:
    def __init__(self, structure: Structure, pairs: Iterable[WeightPair]) -> None:
        self.items: list[Item] = []
        self.ids: dict[Part, int] = {}
        self._twins = _twins(pairs)
        added: dict[int, list[Vertex]] = {}
        for vertex, turn in _turns_of_added(structure).items():
            added.setdefault(turn, []).append(vertex)
        for vertex in structure.old.vertices:
            for newcomer in added.pop(vertex.index, ()):
                self._add(Item(None, newcomer))
            self._add(Item(vertex, vertex.match))
        for newcomer in added.pop(len(structure.old.vertices), ()):
            self._add(Item(None, newcomer))
        for flow in (structure.old, structure.new):
            for constant in flow.constants:
                self._add_constant(constant, is_old=flow.is_old)

    def _add(self, item: Item) -> None:
        """A constant comes just before its first reader."""
        for part in (item.old, item.new):
            if isinstance(part, Vertex):
                for source in part.sources:
                    if isinstance(source, Constant):
                        self._add_constant(source, is_old=part.is_old)
        self.ids.update((part, len(self.items)) for part in (item.old, item.new) if part)
        self.items.append(item)

    def _add_constant(self, constant: Constant, *, is_old: bool) -> None:
        if constant not in self.ids:
            twin = self._twins.get(constant)
            self._add(Item(constant, twin) if is_old else Item(twin, constant))


def _twins(pairs: Iterable[WeightPair]) -> dict[Constant, Constant]:
    """Both ways. A constant that stands for several, as a packed weight does, goes with the first."""
    twins: dict[Constant, Constant] = {}
    for pair in sorted(pairs, key=lambda pair: not pair.rule):
        if pair.old not in twins and pair.new not in twins:
            twins[pair.old], twins[pair.new] = pair.new, pair.old
    return twins


def _turns_of_added(structure: Structure) -> dict[Vertex, int]:
    """For each vertex that only the new model has, the index of the first old one that waits for it."""
    turns: dict[Vertex, int] = {}
    end = len(structure.old.vertices)
    for vertex in reversed(structure.new.vertices):
        if not vertex.match:
            waiting = (user.match.index if user.match else turns[user] for user, _ in vertex.uses)
            turns[vertex] = min(waiting, default=end)
    return dict(reversed(turns.items()))
