"""How long an account of the differences a pairing gives: about one unit for each edit."""

from __future__ import annotations

from collections.abc import Iterable

from onnxdiff.diff.graph.dataflow import Constant, Vertex
from onnxdiff.diff.graph.matching.hints import Hints
from onnxdiff.diff.graph.matching.wiring import wiring

# Values that neither model has elsewhere say nothing against a pair: every weight may have been retrained.
_RETRAINED, _UNLIKE, _RENAMED = 1e-7, 1e-6, 1e-9
_SCATTERED = 1e-8
"""For each place where unmatched vertices are read, so that an added layer stays in one piece."""


class Cost:
    def __init__(self, hints: Hints) -> None:
        self._hints = hints

    def of(self, vertices: Iterable[Vertex]) -> float:
        return sum(map(self.of_vertex, vertices))

    def of_vertex(self, old: Vertex) -> float:
        """A pair is charged to its old vertex."""
        if (new := old.match) is None:
            return 1 + _SCATTERED * any(user.match for user, _ in old.uses)
        if not old.is_old:
            return 0
        wires = wiring(old, new)
        edits = (old.label != new.label) + len(wires.rewired) + wires.is_swapped
        values = 0.0
        for slot, new_slot in wires.kept:
            one, other = old.sources[slot], new.sources[new_slot]
            if (
                isinstance(one, Constant)
                and isinstance(other, Constant)
                and one.fingerprint != other.fingerprint
            ):
                has_moved = one.fingerprint in self._hints.shared or other.fingerprint in self._hints.shared
                values = max(values, 1 if has_moved else _RETRAINED if one.token == other.token else _UNLIKE)
        if old.constants_key != new.constants_key and any(map(self._has_equal, (old, new))):
            values = 1
        return edits + values + _RENAMED * (self._hints.same_name.get(old) is not new)

    def _has_equal(self, vertex: Vertex) -> bool:
        """Whether one vertex of the other model has the same operator and weights."""
        twins = self._hints.rare.get(vertex.constants_key)
        return twins is not None and twins[0].kind == twins[1].kind
