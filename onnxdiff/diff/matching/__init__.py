"""Deciding which vertex of the new model is which of the old, by structure.

The matcher only seeks the shortest true account of the differences. It need not be right for the
comparison to be sound: whatever it pairs is afterwards checked edge by edge.
"""

from __future__ import annotations

from onnxdiff.diff.dataflow import Dataflow, Vertex
from onnxdiff.diff.matching import anchors
from onnxdiff.diff.matching.cost import Cost
from onnxdiff.diff.matching.growth import Growth
from onnxdiff.diff.matching.hints import Hints
from onnxdiff.diff.matching.pairs import assign, keep_within_scopes, pairing
from onnxdiff.diff.matching.repair import Repair


def match(old: Dataflow, new: Dataflow) -> None:
    """Set the `partner` of every vertex that has one."""
    fixed = anchors.pair_interface(old, new)
    given = pairing(old.vertices)
    is_unedited = anchors.walk_back(old, new)
    if is_unedited and all(vertex.partner for flow in (old, new) for vertex in flow.vertices):
        if not keep_within_scopes(old, new):
            return
        is_unedited = False

    hints = Hints(old, new)
    cost = Cost(hints)
    starts = [(pairing(old.vertices), True)] if is_unedited else []
    starts += [(given, True)] if hints.namesakes else []
    starts += [(given, False)]
    everything = old.vertices + new.vertices
    best: tuple[float, dict[Vertex, Vertex | None]] | None = None
    for start, with_names in starts:
        assign(start)
        anchors.pair_landmarks(old, new)
        Growth(hints, with_names=with_names).fill(everything)
        total = cost.of(everything)
        if best is None or total < best[0]:
            best = total, pairing(old.vertices)
        if cost.is_least(total):
            break
    assert best is not None
    assign(best[1])
    Repair(hints, cost, everything, fixed).run(best[0])
    if keep_within_scopes(old, new):
        Growth(hints, with_names=True).fill(everything)
        keep_within_scopes(old, new)
