"""The culprits as tables, a line of advice and records."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnxdiff.comparator.culprits.effects import NO_EFFECT
from onnxdiff.comparator.culprits.keep_in_float import FLOAT16_LIMIT
from onnxdiff.comparator.culprits.records import Blame, Suspect
from onnxdiff.diff.layers import layer_of
from onnxdiff.findings import Placement, Table
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.util.wording import counted, listed

_NEAR_THE_LIMIT = FLOAT16_LIMIT / 4
_MOST_NAMED = 3
_ARRANGES = traits.MOVES_VALUES | traits.CASTS | traits.READS_ONLY_SHAPE | {"ConstantOfShape", "Range"}
_QUANTIZES = {"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"}


def name_of(node: Node) -> str:
    """As in its file. One without a name is called as reports call it."""
    return node.proto.name or node.where.rpartition(" > ")[2]


def principal(culprit: Suspect) -> Node | None:
    """The node that stands for it: of those whose operator is gone or new, the one with most weights."""
    if [n.op_type for n in culprit.old] == [n.op_type for n in culprit.new]:
        pairs = zip(culprit.old, culprit.new, strict=True)
        if len(edited := [a for a, b in pairs if a.attribute_protos() != b.attribute_protos()]) == 1:
            return edited[0]
    # A quantizer that several nodes read belongs to none of them, and reaches outputs that each does not.
    given = set() if culprit.region.computing(0) else set(culprit.region.gives.values())
    if sum(not given.isdisjoint(node.inputs) for node in culprit.old) > 1:
        makers = (node for node in culprit.old if not given.isdisjoint(node.outputs))
        return next(makers, None) or next(iter(culprit.new), None)
    old, new = Counter(n.op_type for n in culprit.old), Counter(n.op_type for n in culprit.new)
    computing = [node for node in culprit.old if node.op_type not in _ARRANGES]
    is_insertion = not old - new and {*(new - old)} - _QUANTIZES - _ARRANGES
    nodes, others = (
        (culprit.new, old)
        if (is_insertion and not culprit.lowered) or not culprit.old
        else (culprit.old, new)
    )

    inside = {*culprit.region.old, *culprit.region.new}

    def weight(node: Node) -> tuple[object, ...]:
        sizes = (math.prod(t.dims) for name in node.inputs if (t := node.scope.constant_tensor(name)))
        size = max(sizes, default=0)
        is_plain = node.op_type in _ARRANGES and (bool(computing) or size <= 8)
        is_plain |= node.op_type in _QUANTIZES and not culprit.region.is_changed
        is_gone = node.op_type not in others and not culprit.lowered
        return size > 8 or not _serves_others(node, culprit, inside), not is_plain, is_gone, size > 8 and size

    return max(reversed(nodes), key=weight, default=None)


def _serves_others(node: Node, culprit: Suspect, inside: set[Node]) -> bool:
    """Like a mask that the first layer computes for all: its name would point to the wrong layer."""
    region = culprit.region
    inner = set(node.outputs).difference(region.gives, region.gives.values())
    readers = (reader for name in inner for reader in node.scope.consumers.get(name, ()))
    return node in inside and any(
        r not in inside and r.op_type not in traits.READS_ONLY_SHAPE for r in readers
    )


def where_of(culprit: Suspect) -> str:
    return _where(culprit, principal(culprit))


def _where(culprit: Suspect, node: Node | None) -> str:
    if not node:
        return f"output {listed(culprit.region.gives.values())}"
    layer = "" if "/" in str(node.proto.name) else layer_of(node)
    return node.where + f" in {layer}" * bool(layer)


def what_of(culprit: Suspect) -> str:
    """Such as "MatMul -> MatMulInteger + Cast + Mul"."""
    old, new = _operators(culprit.old), _operators(culprit.new)
    if not culprit.region.is_changed:
        return new
    if not culprit.region.computing(0) or not culprit.old:
        if culprit.lowered == "quantized" and (node := principal(culprit)) and node in culprit.old:
            is_after = not set(node.outputs).isdisjoint(culprit.region.gives.values())
            return f"{node.op_type}'s {'output' if is_after else 'input'} quantized"
        return f"{new} added"
    if culprit.lowered:
        return f"{old} {'changed and ' * culprit.is_edited}{culprit.lowered}"
    return f"{old} changed" if old == new else f"{old} -> {new}" if new else f"{old} removed"


def _operators(nodes: Sequence[Node]) -> str:
    computing = [node for node in nodes if node.op_type not in _ARRANGES]
    kinds = list(
        dict.fromkeys(node.op_type for node in (computing if nodes[_MOST_NAMED:] and computing else nodes))
    )
    return counted(len(nodes), "node") if kinds[_MOST_NAMED:] else " + ".join(kinds)


def record(culprit: Suspect) -> dict[str, Any]:
    node = principal(culprit)
    old, new = (sorted(nodes, key=lambda each: each is not node) for nodes in (culprit.old, culprit.new))
    return {
        "where": _where(culprit, node),
        "nodes": list(map(name_of, old)),
        "new_nodes": list(map(name_of, new)),
        "own_error": culprit.own.error,
        "effect": culprit.effect,
        "layer": layer_of(node) if node else "",
        "change": what_of(culprit),
    }


def data_of(blame: Blame) -> dict[str, Any]:
    keep = blame.keep_in_float
    return {
        "culprits": list(map(record, blame.culprits)),
        "changes": list(map(record, blame.changes)),
        "search": {
            "runs": blame.runs,
            "budget": blame.budget,
            "samples": blame.samples,
            "parts": blame.trials,
        },
        "keep_in_float": keep
        and {"nodes": keep.names, "error": keep.error, "remaining_error": keep.remaining},
        "not_finite_from": blame.not_finite_at and blame.not_finite_at.where,
        "near_float16_limit": [{"where": where_of(c), "max_abs": size} for size, c in _near_limit(blame)],
    }


def summary_of(blame: Blame) -> dict[str, str]:
    search = f"{len(blame.changes):,} ran alone, and {blame.runs} of up to {blame.budget} runs undid one"
    search += f", on {blame.samples} samples" * (blame.samples > 1)
    lines = {"search": search + f"; bisection ran {counted(blame.trials, 'part')}" * bool(blame.trials)}
    is_unexplained = all(c.effect is not None and c.effect <= NO_EFFECT for c in blame.culprits)
    lines["search"] += "; no single one explains the difference" * is_unexplained
    if node := blame.not_finite_at:
        lines["not finite"] = f"the NaN or infinity in the outputs arises at {node.where}, a {node.op_type}"
    if keep := blame.keep_in_float:
        option = "nodes_to_exclude" if keep.is_quantized else "node_block_list"
        names = json.dumps(keep.names, ensure_ascii=False)
        lines["keep in float"] = (
            f"leaves an error of {keep.remaining:.3g}, from {keep.error:.3g}: {option}={names}"
        )
    return lines


def tables_of(blame: Blame) -> list[Table]:
    rows = tuple(
        ("-" if c.effect is None else f"{c.effect:z.0%}", f"{c.own.error:.3g}", f"{where_of(c)}: {_said(c)}")
        for c in blame.culprits
    )
    large = tuple((f"{size:.3g}", where_of(c)) for size, c in _near_limit(blame))
    tables = [
        Table("Culprits", ("effect", "own error", "change"), rows, Placement.FIRST),
        Table(f"Values near or past the float16 limit of {FLOAT16_LIMIT:,.0f}", ("largest", "node"), large),
    ]
    return [table for table in tables if table.rows]


def _said(culprit: Suspect) -> str:
    return ", ".join(filter(None, [what_of(culprit), culprit.own.mismatch]))


def _near_limit(blame: Blame) -> list[tuple[float, Suspect]]:
    peaks = blame.examination.peaks
    sizes = ((max(peaks.get(name, 0) for name in change.region.gives), change) for change in blame.changes)
    return sorted((each for each in sizes if each[0] >= _NEAR_THE_LIMIT), key=lambda each: -each[0])
