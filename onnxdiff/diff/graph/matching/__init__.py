"""Deciding which vertex of the new model is which of the old, by structure.

The matcher only seeks the shortest true account of the differences. It need not be right for the
comparison to be sound: whatever it pairs is afterwards checked edge by edge.
"""

from __future__ import annotations

from onnxdiff.diff.graph.dataflow import Dataflow
from onnxdiff.diff.graph.matching import anchors
from onnxdiff.diff.graph.matching.pairs import assign, keep_within_scopes, pairing

_BUDGET = 60_000


def match_vertices(old: Dataflow, new: Dataflow, budget: int = _BUDGET, *, format_1: bool = False) -> None:
    """Set the `match` of every vertex that has one. Local search may score about `budget` candidates."""
    if anchors.pair_in_order(old, new, may_be_edited=not format_1):
        return
    fixed = anchors.pair_interface(old, new)
    given = pairing(old.vertices)
    if not anchors.walk_back(old, new) or keep_within_scopes(old, new):
        assign(given)
    elif all(vertex.match for flow in (old, new) for vertex in flow.vertices):
        return

    from onnxdiff.diff.graph.matching.search import Search

    Search(old, new, fixed, budget).run()
