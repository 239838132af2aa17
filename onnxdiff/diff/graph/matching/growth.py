"""Growing pairs outwards from those that are known, always taking the best supported one next."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count, product

from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.graph.matching.hints import Hints
from onnxdiff.diff.graph.matching.pairs import are_compatible
from onnxdiff.diff.graph.matching.scoring import Heuristic, Scoring

_FEW_PAIRS = 36
_NEAREST = 6
_DOUBT, _AGAINST_THE_BIAS = 5, 20
_Candidate = tuple[Vertex, Vertex]


def free_producers(vertex: Vertex) -> list[Vertex]:
    return [source for source in vertex.sources if isinstance(source, Vertex) and source.match is None]


def free_consumers(vertex: Vertex) -> list[Vertex]:
    return [user for user, _ in vertex.uses if user.match is None]


def _paired_sources(vertex: Vertex) -> Hashable:
    paired = (source for source in vertex.sources if isinstance(source, Vertex) and source.match)
    return tuple(source if source.is_old else source.match for source in paired)


# Where growth stalls, what is left is paired in order among its like, by ever weaker similarity.
_SIMILARITY_KEYS: tuple[Callable[[Vertex], Hashable], ...] = (
    lambda v: (v.colour, _paired_sources(v), v.up[-1], v.down[-1]),
    lambda v: (v.colour, v.up[2], v.down[2]),
    lambda v: (v.colour, v.up[1]),
    lambda v: (v.colour, v.down[1]),
    lambda v: (v.colour, _paired_sources(v)),
    lambda v: v.colour,
    lambda v: v.kind,
)


class Growth:
    def __init__(self, hints: Hints, heuristic: Heuristic) -> None:
        self._hints, self._heuristic = hints, heuristic
        self._scoring = Scoring(hints, heuristic)
        self._heap: list[tuple[float, int, float, Vertex, Vertex, int]] = []
        self._ticks = count()
        self._reached: list[Vertex] = []
        """The readers of vertices that are matched."""
        self.paired: list[Vertex] = []

    @property
    def evaluations(self) -> int:
        return self._scoring.count

    def flood(self, old: Vertex, new: Vertex) -> None:
        """Pair the two, and all that lies around them for as far as the two models are exactly alike."""
        waiting = [(old, new)]
        for one, other in waiting:
            if not (one.match or other.match) and are_compatible(one, other) and one.label == other.label:
                self._pair(one, other)
                waiting += zip(free_producers(one), free_producers(other), strict=False)
                readers = buckets(free_consumers(one) + free_consumers(other), lambda vertex: vertex.colour)
                waiting += [(a[0], b[0]) for a, b in readers if len(a) == len(b) == 1]

    def _pair(self, old: Vertex, new: Vertex) -> None:
        old.match, new.match = new, old
        self._scoring.note(old, new)
        self.paired += old, new

    def fill(self, vertices: Sequence[Vertex]) -> None:
        """Find matches for those of `vertices` that have none, and for free vertices beyond them."""
        free = [vertex for vertex in vertices if vertex.match is None]
        frontier = {
            neighbour if neighbour.is_old else neighbour.match: None
            for vertex in free
            for neighbour in vertex.neighbours()
            if neighbour.match
        }
        for vertex in frontier:
            assert vertex.match is not None
            self._look_around(vertex, vertex.match)
        for vertex in free:
            if vertex.is_old and (rare := self._hints.rare.get(vertex.constants_key)):
                self._offer([rare])
            if same_name := self._scoring.same_name.get(vertex):
                self._offer([(vertex, same_name)])
        self._drain()
        for key in _SIMILARITY_KEYS:
            free = [vertex for vertex in free if vertex.match is None]
            for ours, theirs in buckets(sorted(free, key=lambda vertex: vertex.index), key):
                for candidate in zip(ours, theirs, strict=False):
                    self._offer([candidate], doubt=_DOUBT, least=0)
            self._drain()

    def _drain(self) -> None:
        paired = -1
        while self._heap:
            rank, _, promised, old, new, direction = entry = heapq.heappop(self._heap)
            if old.match or new.match or (score := self._scoring.score(old, new)) is None:
                continue
            if direction != 1 and self._reached and paired != len(self.paired):
                paired = len(self.paired)
                heapq.heappush(self._heap, entry)
                self._offer_rewired()
                continue
            if score < promised:
                heapq.heappush(
                    self._heap, (rank + promised - score, next(self._ticks), score, old, new, direction)
                )
                continue
            self._pair(old, new)
            self._look_around(old, new)

    def _offer_rewired(self) -> None:
        """The way from the inputs ends at a rewired node, whose two versions read from different places."""
        self._reached = [vertex for vertex in dict.fromkeys(self._reached) if not vertex.match][-_FEW_PAIRS:]
        for ours, theirs in buckets(self._reached, lambda vertex: vertex.colour):
            self._offer(product(ours[-_NEAREST:], theirs[-_NEAREST:]), 1, doubt=_DOUBT)

    def _offer(
        self,
        candidates: Iterable[_Candidate],
        direction: int = 0,
        *,
        doubt: float | None = None,
        least: float = -math.inf,
    ) -> None:
        """Queue rival candidates. One that has a close rival waits, since more evidence may come."""
        scored = [
            (score, old, new)
            for old, new in candidates
            if not (old.match or new.match) and (score := self._scoring.score(old, new)) is not None
        ]
        scores: dict[Vertex, list[float]] = defaultdict(list)
        if len(scored) > 1 and doubt is None:
            for score, old, new in scored:
                scores[old].append(score)
                scores[new].append(score)
        for score, old, new in scored:
            if score < least:
                continue
            is_contested = bool(scores) and sum(rival > score - 1 for rival in scores[old] + scores[new]) > 2
            rank = (doubt or _DOUBT * is_contested) - score - self._heuristic.jitter()
            rank += _AGAINST_THE_BIAS * (self._heuristic.bias not in (0, direction))
            heapq.heappush(self._heap, (rank, next(self._ticks), score, old, new, direction))

    def _look_around(self, old: Vertex, new: Vertex) -> None:
        ours, theirs = free_producers(old), free_producers(new)
        if ours and theirs:
            self._look_back(old, new, ours, theirs)
        ours, theirs = free_consumers(old), free_consumers(new)
        if ours and theirs:
            self._look_ahead(ours, theirs)
        if self._heuristic.bias == 1:
            self._reached += ours + theirs

    def _look_back(self, old: Vertex, new: Vertex, ours: list[Vertex], theirs: list[Vertex]) -> None:
        clear = set()
        for one, other in zip(old.sources, new.sources, strict=False):
            if isinstance(one, Vertex) and isinstance(other, Vertex) and not (one.match or other.match):
                self._offer([(one, other)], -1)
                if one.colour == other.colour and one.up[1] == other.up[1]:
                    clear |= {one, other}
        self._search(
            [v for v in ours if v not in clear], [v for v in theirs if v not in clear], free_producers
        )

    def _look_ahead(self, ours: list[Vertex], theirs: list[Vertex]) -> None:
        if len(ours) == len(theirs) == 1 and _downstream_key(ours[0]) == _downstream_key(theirs[0]):
            self._offer([(ours[0], theirs[0])], 1)
            return
        odd: tuple[list[Vertex], list[Vertex]] = [], []
        for bucket in buckets(dict.fromkeys(ours + theirs), _downstream_key):
            if len(bucket[0]) * len(bucket[1]) <= _FEW_PAIRS:
                self._offer(product(*bucket), 1)
            if len(bucket[0]) != len(bucket[1]):
                odd[0].extend(bucket[0])
                odd[1].extend(bucket[1])
        self._search(*odd, free_consumers)

    def _search(
        self, ours: list[Vertex], theirs: list[Vertex], neighbours: Callable[[Vertex], list[Vertex]]
    ) -> None:
        """Near an edit, try everything close by against everything close by."""
        if not ours or not theirs:
            return
        direction = 1 if neighbours is free_consumers else -1
        if len(ours) * len(theirs) <= _FEW_PAIRS:
            self._offer(
                product(_nearest(ours, neighbours), _nearest(theirs, neighbours)), direction, doubt=_DOUBT / 2
            )
            return
        sizes = Counter(vertex.colour for vertex in ours + theirs)
        for bucket in buckets(ours + theirs, lambda v: v.kind if sizes[v.colour] == 1 else -v.colour):
            if len(bucket[0]) * len(bucket[1]) <= _FEW_PAIRS:
                self._offer(product(*bucket), direction)


def _downstream_key(vertex: Vertex) -> Hashable:
    return vertex.colour, vertex.down[1]


def _nearest(start: list[Vertex], neighbours: Callable[[Vertex], list[Vertex]]) -> list[Vertex]:
    found = list(dict.fromkeys(start))
    most = max(len(found) + 3, min(4 * len(found), _NEAREST))
    for vertex in found:
        if len(found) >= most:
            break
        found += [other for other in dict.fromkeys(neighbours(vertex)[:most]) if other not in found]
    return found[:most]


def buckets(
    vertices: Iterable[Vertex], key: Callable[[Vertex], Hashable]
) -> Iterable[tuple[list[Vertex], list[Vertex]]]:
    """The old and the new vertices that have each key."""
    buckets: dict[Hashable, tuple[list[Vertex], list[Vertex]]] = defaultdict(lambda: ([], []))
    for vertex in vertices:
        buckets[key(vertex)][not vertex.is_old].append(vertex)
    return buckets.values()
