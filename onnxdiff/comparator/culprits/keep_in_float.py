"""The nodes to leave out when quantizing or converting to float16 again, and the error that would remain."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from onnxdiff.comparator.culprits.effects import NO_EFFECT, Case, OutputError, Replay
from onnxdiff.comparator.culprits.records import Blame, KeepInFloat, Suspect
from onnxdiff.model import Node

FLOAT16_LIMIT = 65504.0
_MOST_CULPRITS = 3


def keep_in_float(blame: Blame, cases: Iterable[Case]) -> KeepInFloat | None:
    """None unless the first culprit has only lost precision, its nodes have names, and the advice helps."""
    chosen = _chosen(blame) if blame.culprits and _is_only_lowered(blame.culprits[0]) else []
    nodes = list(dict.fromkeys(node for culprit in chosen for node in culprit.old))
    if not nodes or not all(node.proto.name for node in nodes):
        return None
    kept = set(nodes)
    undone = {each.region for each in chosen}
    undone.update(c.region for c in blame.changes if _is_only_lowered(c) and c.old and kept.issuperset(c.old))
    replay, error, remaining, count = Replay(blame.examination, undone), OutputError(), OutputError(), 0
    for case in cases:
        replay.start(case)
        if (after := replay.undo(undone, saturates=False)) is None:
            return None
        error, remaining, count = error.plus(case.error), remaining.plus(after), count + 1
    now, then = (math.inf if each.lost else each.relative / count for each in (error, remaining))
    names = list(_names(nodes, chosen))
    return KeepInFloat(names, chosen[0].lowered == "quantized", now, then) if then < now else None


def _is_only_lowered(change: Suspect) -> bool:
    return bool(change.lowered) and not change.is_edited


def _names(nodes: Iterable[Node], chosen: Iterable[Suspect]) -> Iterator[str]:
    """onnxruntime's dynamic quantizer makes a MatMul of each Gemm before it reads the list."""
    made = {node.proto.name for culprit in chosen for node in culprit.new}
    for name in (str(node.proto.name) for node in nodes):
        yield from [name, f"{name}_MatMul"] if f"{name}_MatMul_quant" in made else [name]


def _chosen(blame: Blame) -> list[Suspect]:
    helping = [c for c in blame.culprits if _is_only_lowered(c) and c.old and (c.effect or 0) > NO_EFFECT]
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
