"""Second thoughts: undo the pairs around each difference, grow them anew, and keep what is shorter."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from random import Random

from onnxdiff.diff.dataflow import Vertex
from onnxdiff.diff.matching.cost import Cost
from onnxdiff.diff.matching.growth import Growth
from onnxdiff.diff.matching.hints import Hints
from onnxdiff.diff.matching.pairs import assign, pair, pairing

_SIZES = (8, 16, 32, 16, 64, 32, 128, 16, 64, 512, 32, 4096)
"""How many vertices each round frees around a difference."""
_EFFORT, _EFFORT_PER_VERTEX = 40_000, 2
"""The candidates that may be scored in all, which keeps the time linear."""
_WIDEST = 32


class Repair:
    def __init__(self, hints: Hints, cost: Cost, vertices: list[Vertex], fixed: set[Vertex]) -> None:
        self._hints, self._cost, self._vertices, self._fixed = hints, cost, vertices, fixed
        self._noise = Random(0)
        self._effort_left = _EFFORT + _EFFORT_PER_VERTEX * len(vertices)

    def run(self, total: float) -> None:
        troubled = self._troubled(self._vertices)
        for size in _SIZES * 2:
            covered: set[Vertex] = set()
            for vertex in troubled[:]:
                if self._cost.is_least(total) or self._effort_left <= 0:
                    break
                if vertex not in covered:
                    freed = self._around(vertex, size)
                    covered.update(freed[: size // 2])
                    gain, touched = self._regrow(freed)
                    total -= gain
                    troubled += touched
            troubled = self._troubled(dict.fromkeys(troubled))
        for vertex in troubled:
            if vertex.partner and vertex not in self._fixed:
                before = pairing([vertex, vertex.partner])
                pair(vertex, None)
                self._keep_if_shorter(before, margin=0.5)

    def _troubled(self, vertices: Iterable[Vertex]) -> list[Vertex]:
        return [vertex for vertex in vertices if self._cost.of_vertex(vertex) >= 1]

    def _around(self, centre: Vertex, size: int) -> list[Vertex]:
        """The nearest vertices in both models, with their partners."""
        found = [centre, centre.partner] if centre.partner else [centre]
        seen = set(found)
        for vertex in found:
            if len(found) >= size:
                break
            for other in (*vertex.sources[:_WIDEST], *(user for user, _ in vertex.uses[:_WIDEST])):
                if isinstance(other, Vertex) and other not in seen:
                    both = [other, other.partner] if other.partner else [other]
                    seen.update(both)
                    found += both
        return [vertex for vertex in found if vertex not in self._fixed]

    def _regrow(self, freed: list[Vertex]) -> tuple[float, list[Vertex]]:
        before = pairing(freed)
        assign(dict.fromkeys(freed))
        growth = Growth(self._hints, with_names=self._noise.random() < 0.5, noise=self._noise)
        growth.fill(freed)
        self._effort_left -= growth.effort + len(freed)
        for vertex in growth.made:
            assert vertex.partner is not None
            before.setdefault(vertex, None)
            before.setdefault(vertex.partner, None)
        return self._keep_if_shorter(before, margin=0)

    def _keep_if_shorter(
        self, before: dict[Vertex, Vertex | None], margin: float
    ) -> tuple[float, list[Vertex]]:
        """Go back to `before` unless the present pairs cost less. Returns the gain and whom it concerns."""
        before = {vertex: partner for vertex, partner in before.items() if vertex.partner is not partner}
        after, concerned = pairing(before), _concerned(before)
        self._effort_left -= len(concerned)
        gain = -self._cost.of(concerned)
        assign(before)
        gain += self._cost.of(concerned)
        if gain < margin - 1e-12:
            return 0, []
        assign(after)
        return gain, concerned


def _concerned(moved: Iterable[Vertex]) -> list[Vertex]:
    """The vertices whose cost depends on those that moved: their readers, also through loose vertices."""
    found = dict.fromkeys(moved)
    passing = list(found)
    for vertex in islice(passing, 8 * len(passing) + _WIDEST):
        for user, _ in vertex.uses:
            if user not in found:
                found[user] = None
                if user.partner:
                    found[user.partner] = None
                else:
                    passing.append(user)
    return list(found)
