"""The nodes to leave out when quantizing or converting to float16 again, and the error that would remain."""

from __future__ import annotations

import math
from collections.abc import Iterable

from onnxdiff.comparator.culprits.effects import NO_EFFECT, Case, OutputError, Replay
from onnxdiff.comparator.culprits.records import Blame, KeepInFloat, Suspect

FLOAT16_LIMIT = 65504.0
_MOST_CULPRITS = 3


def keep_in_float(blame: Blame, cases: Iterable[Case]) -> KeepInFloat | None:
    """None unless the first culprit has lost precision, its nodes have names, and the advice helps."""
    chosen = _chosen(blame) if blame.culprits and blame.culprits[0].lowered else []
    nodes = list(dict.fromkeys(node for culprit in chosen for node in culprit.old))
    if not nodes or not all(node.proto.name for node in nodes):
        return None
    kept = set(nodes)
    undone = {each.region for each in chosen}
    undone.update(c.region for c in blame.changes if c.lowered and c.old and kept.issuperset(c.old))
    replay, error, remaining, count = Replay(blame.examination, undone), OutputError(), OutputError(), 0
    for case in cases:
        replay.start(case)
        if (after := replay.undo(undone, saturates=False)) is None:
            return None
        error, remaining, count = error.plus(case.error), remaining.plus(after), count + 1
    now, then = (math.inf if each.lost else each.relative / count for each in (error, remaining))
    return KeepInFloat(nodes, chosen[0].lowered == "quantized", now, then) if then < now else None


def _chosen(blame: Blame) -> list[Suspect]:
    helping = [c for c in blame.culprits if c.lowered and c.old and (c.effect or 0) > NO_EFFECT]
    if blame.culprits[0].own.error < math.inf:
        return helping[:_MOST_CULPRITS]
    # What float16 cannot hold has to stay wide for as long as it is that large.
    too_large = {name for name, size in blame.examination.peaks.items() if size > FLOAT16_LIMIT}
    return [
        change
        for change in blame.changes
        if change.own.error == math.inf
        or not too_large.isdisjoint((*change.region.reads, *change.region.gives))
    ] + helping[:1]
