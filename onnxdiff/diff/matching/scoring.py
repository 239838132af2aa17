"""The evidence for pairing two vertices, given the pairs made so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import eq
from random import Random

from onnxdiff.diff.dataflow import Source, Vertex
from onnxdiff.diff.matching.hints import Hints

_SAME_EDGE, _DETOUR, _OTHER_EDGE = 4.0, 1.5, -3.0
_SAME_LABEL, _OTHER_OPERATOR, _UNCALLED_FOR = 2.0, -4.0, -6.0
_SAME_LOAD, _RARE_LOAD, _SAME_NAME = 1.0, 8.0, 4.0
_MOST_EDGES = 12


class Scoring:
    def __init__(self, hints: Hints, *, with_names: bool, noise: Random | None) -> None:
        """With `noise`, the kinds of evidence get other weights, so that each try takes another course."""
        self.namesakes = hints.namesakes if with_names else {}
        self.count = 0
        self._hints, self._noise = hints, noise
        self._substituted: Counter[int] = Counter()
        self._up, self._down, self._operator = (noise.uniform(0, 2) if noise else 1.0 for _ in range(3))
        self._spread = noise.choice((0.5, 3, 8)) if noise else 0

    def jitter(self) -> float:
        return self._noise.gauss(0, self._spread) if self._noise else 0

    def note(self, old: Vertex, new: Vertex) -> None:
        if old.kind != new.kind:
            self._substituted[old.kind] += 1
            self._substituted[new.kind] -= 1

    def score(self, old: Vertex, new: Vertex) -> float | None:
        """None if the two cannot be partners."""
        self.count += 1
        if old.place != new.place:
            return None
        if (
            old.entry
            and new.entry
            and old.entry.partner is not new.entry
            and (old.entry.partner or new.entry.partner)
        ):
            return None
        is_substitute = old.kind != new.kind
        if is_substitute and (len(old.sources) != len(new.sources) or old.links or new.links):
            return None
        edges = _input_evidence(old, new) + _use_evidence(old, new) + _use_evidence(new, old)
        score = sum(edges) + self._up * _depth(old.up, new.up) + self._down * _depth(old.down, new.down)
        rare = self._hints.rare
        if old.load == new.load:
            score += _RARE_LOAD if old.load in rare else _SAME_LOAD
        elif old.load in rare or new.load in rare:
            score -= _RARE_LOAD
        if self.namesakes.get(old) is new:
            score += _SAME_NAME
        if not is_substitute:
            return score + _SAME_LABEL * (old.label == new.label)
        if max(edges, default=0) <= 0 and score < _RARE_LOAD:
            return None
        # One operator is likely to have become another only if the models' counts of both say so.
        surplus, used = self._hints.surplus, self._substituted
        is_called_for = surplus[old.kind] > used[old.kind] and surplus[new.kind] < used[new.kind]
        return score + self._operator * (_OTHER_OPERATOR + (0 if is_called_for else _UNCALLED_FOR))


def _depth(ours: Sequence[int], theirs: Sequence[int]) -> int:
    return sum(map(eq, ours, theirs))


def _input_evidence(old: Vertex, new: Vertex) -> list[float]:
    evidence = []
    for one, other in zip(old.sources[:_MOST_EDGES], new.sources, strict=False):
        ours = one.partner if isinstance(one, Vertex) else None
        theirs = other.partner if isinstance(other, Vertex) else None
        if ours and ours is other:
            evidence.append(_SAME_EDGE)
        elif ours or theirs:
            is_near = _reaches(new.sources, ours) if ours else _reaches(old.sources, theirs)
            evidence.append(_DETOUR if is_near else _OTHER_EDGE)
    return evidence


def _use_evidence(vertex: Vertex, candidate: Vertex) -> list[float]:
    """An edge that both have is seen from both sides, so each side counts half."""
    evidence = []
    for user, slot in vertex.uses[:_MOST_EDGES]:
        if other := user.partner:
            if slot < len(other.sources) and other.sources[slot] is candidate:
                evidence.append(_SAME_EDGE / 2)
            else:
                nearby = other.sources[max(slot - 2, 0) : slot + 3]
                evidence.append(_DETOUR if _reaches(nearby, candidate) else _OTHER_EDGE / 2)
    return evidence


def _reaches(sources: Sequence[Source], target: Vertex | None, steps: int = 3) -> bool:
    """Whether the target is among the sources, or behind a few of them that have no partner."""
    for source in sources[:5]:
        if source is target:
            return True
        if (
            steps
            and isinstance(source, Vertex)
            and not source.partner
            and _reaches(source.sources, target, steps - 1)
        ):
            return True
    return False
