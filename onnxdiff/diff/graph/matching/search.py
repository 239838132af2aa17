"""Growing a matching, then local search: undo some pairs, grow them anew, and keep what is shorter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from random import Random

from onnxdiff.diff.graph.dataflow import Dataflow, Role, Vertex
from onnxdiff.diff.graph.matching.anchors import pair_landmarks
from onnxdiff.diff.graph.matching.cost import Cost
from onnxdiff.diff.graph.matching.growth import Growth, buckets
from onnxdiff.diff.graph.matching.hints import Hints
from onnxdiff.diff.graph.matching.pairs import are_compatible, assign, keep_within_scopes, pair, pairing
from onnxdiff.diff.graph.matching.scoring import Heuristic
from onnxdiff.diff.graph.matching.wiring import is_same, wiring

_Matches = dict[Vertex, Vertex | None]

_SIZES = (12, 32, 16, 1024, 64, 24, 1024, 16, 256, 128, 32, 4096) * 4
"""How many vertices each round frees around a difference."""
_WIDEST, _WIDE_EDGES_PER_VERTEX = 32, 8
_FEW_EDITS = 6


class Search:
    def __init__(self, old: Dataflow, new: Dataflow, fixed: set[Vertex], budget: int) -> None:
        self._flows, self._fixed = (old, new), fixed
        self._vertices = old.vertices + new.vertices
        self._hints = Hints(old, new)
        self._cost = Cost(self._hints)
        self._total = 0.0
        self._evaluations = 0
        self._budget = budget + len(self._vertices)
        """The candidates that local search may score in all, which keeps the time linear."""
        self._wide_edges_left = 4 * budget + _WIDE_EDGES_PER_VERTEX * len(self._vertices)
        """Judging a move costs all the edges of each reader, so those with very many have a budget."""

    def run(self) -> None:
        everything, random = self._vertices, Random(0)
        landmarks = pair_landmarks(*self._flows)
        Growth(self._hints, Heuristic()).fill(everything)
        self._total = self._cost.of(everything)
        doubtful = [vertex for vertex in everything if vertex not in self._fixed and vertex not in landmarks]
        for heuristic in (Heuristic(names=False, bias=1, bypassed=12), Heuristic(bias=-1)):
            if not self._is_done:
                self._regrow(doubtful, heuristic)
                self._evaluations = 0

        costly = self._costly(everything)
        for size in _SIZES:
            covered: set[Vertex] = set()
            for vertex in random.sample(costly, 0 if self._is_done else len(costly)):
                if vertex not in covered and not self._is_done:
                    seed = _seed_pair(vertex, random) if random.random() < 0.5 else ()
                    freed = self._around([vertex, *seed], size)
                    covered.update(freed[: size // 2])
                    costly += self._regrow(freed, Heuristic.drawn(random), seed)
            costly = self._costly(dict.fromkeys(costly))
        self._settle(costly)
        if keep_within_scopes(*self._flows):
            Growth(self._hints, Heuristic()).fill(everything)
            keep_within_scopes(*self._flows)
        self._unmatch_false_renames()

    @property
    def _is_done(self) -> bool:
        """The budget is spent, or the few operators and attributes that only one model has explain it all.

        When they are many, the same cost may still come as one block or as scattered pieces.
        """
        is_spent = self._evaluations > self._budget
        return is_spent or self._total - 0.5 < self._hints.fewest_edits <= _FEW_EDITS

    def _costly(self, vertices: Iterable[Vertex]) -> list[Vertex]:
        return [vertex for vertex in vertices if self._cost.of_vertex(vertex) >= 1]

    def _around(self, centres: list[Vertex], size: int) -> list[Vertex]:
        """The nearest vertices in both models, with their matches."""
        found = list({v: None for centre in centres for v in (centre, centre.match) if v})
        seen = set(found)
        for vertex in found:
            if len(found) >= size:
                break
            for other in vertex.neighbours(_WIDEST):
                if other not in seen:
                    both = [other, other.match] if other.match else [other]
                    seen.update(both)
                    found += both
        return [vertex for vertex in found if vertex not in self._fixed]

    def _regrow(
        self, freed: Sequence[Vertex], heuristic: Heuristic, seed: Sequence[Vertex] = ()
    ) -> list[Vertex]:
        """Returns the vertices whose cost may have changed."""
        before = pairing(freed)
        assign(dict.fromkeys(freed))
        growth = Growth(self._hints, heuristic)
        if seed:
            growth.flood(*seed)
        growth.fill(freed)
        self._evaluations += growth.evaluations + len(freed)
        for vertex in growth.paired:
            before.setdefault(vertex, None)
        after = {vertex: vertex.match for vertex, match in before.items() if vertex.match is not match}
        assign(before)
        # A try may do better at one edit and worse at another, so each part is judged alone.
        return [vertex for part in _independent_parts(after) for vertex in self._adopt(part)]

    def _settle(self, costly: list[Vertex]) -> None:
        """Undo the pairs that explain nothing, and pair the unmatched that do, however far apart they lie."""
        free = []
        for vertex in costly:
            if (other := vertex.match) and vertex not in self._fixed:
                free += [other] if self._adopt({vertex: None, other: None}, margin=0.5) else []
            free += [vertex] if vertex.match is None else []
        for key in (lambda vertex: vertex.kind, lambda vertex: vertex.place):
            for ours, theirs in buckets((vertex for vertex in free if not vertex.match), key):
                for one, other in product(ours, theirs) if len(ours) * len(theirs) <= _WIDEST else ():
                    if not (one.match or other.match) and are_compatible(one, other):
                        self._adopt({one: other, other: one}, margin=-0.01 if one.kind == other.kind else 0.5)

    def _unmatch_false_renames(self) -> None:
        """An input or output that has another name and other wiring too is simply another one."""
        for one in self._flows[0].vertices:
            if (other := one.match) and one.role in (Role.INPUT, Role.OUTPUT) and one not in self._fixed:
                readers = [user for user, _ in one.uses] if one.role is Role.INPUT else [one]
                rewired = [user for user in readers if user.match and wiring(user, user.match).rewired]
                if len(rewired) == len(readers) and (readers or other.uses):
                    pair(one, None)

    def _adopt(self, matches: _Matches, margin: float = 0) -> list[Vertex]:
        """Make the change if it gains at least `margin`, and return the vertices that it concerns."""
        before, concerned = pairing(matches), _concerned(matches)
        self._evaluations += len(concerned)
        if wide_edges := sum(len(v.sources) for v in concerned if v.is_old and len(v.sources) > _WIDEST):
            self._wide_edges_left -= wide_edges
            if self._wide_edges_left < 0:
                return []
        gain = self._cost.of(concerned)
        assign(matches)
        gain -= self._cost.of(concerned)
        if gain < margin - 1e-11:
            assign(before)
            return []
        self._total -= gain
        return concerned


def _seed_pair(vertex: Vertex, random: Random) -> Sequence[Vertex]:
    """An old and a new vertex that, if matched, would do away with an edge that now differs."""
    if (match := vertex.match) is None:
        return ()
    options = []
    for slot, (one, other) in enumerate(zip(vertex.sources[:_WIDEST], match.sources, strict=False)):
        if isinstance(one, Vertex) and isinstance(other, Vertex) and not is_same(vertex, slot, match, slot):
            options.append((one, other))
            options += [(vertex, user) for user, _ in (one.match.uses[:_WIDEST] if one.match else ())]
            options += [(user, match) for user, _ in (other.match.uses[:_WIDEST] if other.match else ())]
    options = [(one, other) for one, other in options if one.label == other.label]
    return random.choice(options) if options else ()


def _independent_parts(matches: _Matches) -> Iterator[_Matches]:
    left = dict(matches)
    while left:
        part = dict([left.popitem()])
        waiting = list(part)
        for vertex in waiting:
            for other in (vertex.match, part[vertex], *vertex.neighbours(_WIDEST)):
                if other is not None and other in left:
                    part[other] = left.pop(other)
                    waiting.append(other)
        yield part


def _concerned(moved: _Matches) -> list[Vertex]:
    """The vertices whose cost depends on those that move: their readers, also through unmatched vertices."""
    found = dict.fromkeys(moved)
    passing = list(found)
    for vertex in islice(passing, 8 * len(passing) + _WIDEST):
        for user, _ in vertex.uses:
            if user not in found:
                found[user] = None
                if user.match:
                    found[user.match] = None
                else:
                    passing.append(user)
    read = (source for vertex in moved for source in vertex.sources)
    return list(found | {source: None for source in read if isinstance(source, Vertex) and not source.match})
