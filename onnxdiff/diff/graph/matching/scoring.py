"""The evidence for pairing two vertices, given the pairs made so far."""

from __future__ import annotations

from collections import Counter
from operator import eq
from random import Random
from typing import NamedTuple

from onnxdiff.diff.graph.dataflow import Vertex
from onnxdiff.diff.graph.matching.hints import Hints
from onnxdiff.diff.graph.matching.pairs import are_compatible

_SAME_EDGE, _OTHER_EDGE, _NO_EDGE = 4.0, -3.0, -2.0
_DETOUR, _PAST_SPARE, _PAST_OTHER, _LONGEST_DETOUR = 2.0, -0.25, -1.25, 3
"""For an edge that both have if it may pass unmatched vertices, and for each one that it passes."""
_SAME_LABEL, _OTHER_OPERATOR, _UNCALLED_FOR = 2.0, -4.0, -6.0
_SAME_CONSTANTS, _UNIQUE_CONSTANTS, _SAME_NAME = 1.0, 8.0, 4.0
_PER_LEVEL_APART, _MOST_LEVELS = -0.3, 8
_MOST_EDGES = 12


class Heuristic(NamedTuple):
    """How much each kind of evidence counts. Another heuristic takes another course past an edit."""

    names: bool = True
    bias: int = 0
    """1 to get past edits on the way from the inputs, -1 on the way from the outputs."""
    before: float = 1
    after: float = 1
    operators: float = 1
    levels: float = 1
    bypassed: float = 0
    """For a pair of which only one is dead: a branch that a rewire bypassed looks unlike its old self."""
    spread: float = 0
    random: Random | None = None

    @classmethod
    def drawn(cls, random: Random) -> Heuristic:
        before, after, operators, levels = (random.uniform(0.2, 2) for _ in range(4))
        names, bias = random.random() < 0.5, random.choice((-1, 0, 1, 1))
        spread, bypassed = random.choice((0.3, 1, 3, 6)), random.choice((0, 6, 12))
        return cls(names, bias, before, after, operators, levels * levels, bypassed, spread, random)

    def jitter(self) -> float:
        return self.random.gauss(0, self.spread) if self.random else 0


class Scoring:
    def __init__(self, hints: Hints, heuristic: Heuristic) -> None:
        self.same_name = hints.same_name if heuristic.names else {}
        self.count = 0
        self._hints, self._heuristic = hints, heuristic
        self._substituted: Counter[int] = Counter()

    def note(self, old: Vertex, new: Vertex) -> None:
        if old.kind != new.kind:
            self._substituted[old.kind] += 1
            self._substituted[new.kind] -= 1

    def score(self, old: Vertex, new: Vertex) -> float | None:
        """None if the two cannot be matched."""
        self.count += 1
        if not are_compatible(old, new):
            return None
        heuristic, rare = self._heuristic, self._hints.rare
        edges = self._input_evidence(old, new) + self._use_evidence(old, new) + self._use_evidence(new, old)
        is_supported = max(edges, default=_OTHER_EDGE) > _OTHER_EDGE / 2
        score = sum(edges) + (0 if is_supported else _NO_EDGE)
        score += heuristic.before * sum(map(eq, old.up, new.up)) + heuristic.after * sum(
            map(eq, old.down, new.down)
        )
        levels = min(abs(old.depth - new.depth), _MOST_LEVELS) + min(
            abs(old.height - new.height), _MOST_LEVELS
        )
        score += heuristic.levels * _PER_LEVEL_APART * levels
        if is_supported and old.is_live != new.is_live:
            score += heuristic.bypassed
        if old.constants_key == new.constants_key:
            score += _UNIQUE_CONSTANTS if old.constants_key in rare else _SAME_CONSTANTS
        elif old.constants_key in rare or new.constants_key in rare:
            score -= _UNIQUE_CONSTANTS
        if self.same_name.get(old) is new:
            score += _SAME_NAME
        if old.kind == new.kind:
            return score + _SAME_LABEL * (old.label == new.label)
        if not is_supported and score < _UNIQUE_CONSTANTS:
            return None
        # One operator is likely to have become another only if the models' counts of both say so.
        is_called_for = self._is_spare(old) and self._is_spare(new)
        return score + heuristic.operators * (_OTHER_OPERATOR + (0 if is_called_for else _UNCALLED_FOR))

    def _is_spare(self, vertex: Vertex) -> bool:
        """Whether its model has more of its kind than the other can match."""
        surplus = self._hints.surplus[vertex.kind] - self._substituted[vertex.kind]
        return surplus > 0 if vertex.is_old else surplus < 0

    def _input_evidence(self, old: Vertex, new: Vertex) -> list[float]:
        evidence = []
        for slot, (one, other) in enumerate(zip(old.sources[:_MOST_EDGES], new.sources, strict=False)):
            ours = one.match if isinstance(one, Vertex) else None
            theirs = other.match if isinstance(other, Vertex) else None
            if ours and ours is other:
                evidence.append(_SAME_EDGE if old.ports[slot] == new.ports[slot] else _OTHER_EDGE)
            elif target := ours or theirs:
                evidence.append(self._detour(new if ours else old, slot, target, _OTHER_EDGE))
        return evidence

    def _use_evidence(self, vertex: Vertex, candidate: Vertex) -> list[float]:
        """An edge that both have is seen from both sides, so each side counts half."""
        evidence = []
        for user, slot in vertex.uses[:_MOST_EDGES]:
            if other := user.match:
                is_same = slot < len(other.sources) and other.sources[slot] is candidate
                evidence.append(
                    _SAME_EDGE / 2 if is_same else self._detour(other, slot, candidate, _OTHER_EDGE / 2)
                )
        return evidence

    def _detour(self, reader: Vertex, slot: int, target: Vertex, otherwise: float) -> float:
        """The evidence if the target is read in a slot nearby, or lies behind a few free vertices."""
        first = max(slot - 2, 0)
        nearby = enumerate(reader.sources[first : slot + 3], first)
        ways = [(source, _DETOUR + _PAST_OTHER * (index != slot)) for index, source in nearby]
        for _ in range(_LONGEST_DETOUR + 1):
            if found := [evidence for source, evidence in ways if source is target]:
                return max(*found, otherwise)
            ways = [
                (source, evidence + (_PAST_SPARE if self._is_spare(vertex) else _PAST_OTHER))
                for vertex, evidence in ways[:_MOST_EDGES]
                if isinstance(vertex, Vertex) and not vertex.match
                for source in vertex.sources[:_MOST_EDGES]
            ]
        return otherwise
