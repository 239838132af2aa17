"""A changed weight as a finding."""

from __future__ import annotations

from typing import Any

from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant
from onnxdiff.diff.graph.operands import Operand
from onnxdiff.diff.weights.layers import place_of
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.findings import Finding
from onnxdiff.opsets.types import type_name
from onnxdiff.rules import models as rules
from onnxdiff.util.wording import listed

REARRANGED = (rules.WEIGHT_FOLDED, rules.WEIGHT_PACKED, rules.WEIGHT_TRANSPOSED)
"""The weight is stored in another way, and its reader sees the same values."""


def finding_of(pair: WeightPair, *, is_grouped: bool, digests: bool) -> Finding:
    assert pair.rule is not None
    old, new, found = pair.old, pair.new, pair.distance
    before, after = old.describe(digest=digests), new.describe(digest=digests)
    count = pair.operands[0].count if pair.operands else old.count
    details: dict[str, Any] = {"new_name": new.name, "elements": count}
    if pair.reader:
        details["read_by"] = pair.reader.where
    parts = [how] if (how := _how_stored(pair)) else []
    details |= {"stored": how} if how else {"is_clipped": True} if pair.is_clipped else {}
    parts += _what_changed(pair, before, after, count)
    if found:
        details |= {"changed": found.changed, "new_nan": found.new_nan, "new_infinite": found.new_infinite}
        counts = {"NaN": found.new_nan, "infinite": found.new_infinite}
        parts += [f"{number:,} newly {name}" for name, number in counts.items() if number]
        if old.is_numeric and new.is_numeric:
            cosine = max(-1.0, min(found.cosine, 1.0)) if found.old_norm and found.new_norm else None
            details |= {"max_abs": found.max_abs, "relative_error": found.relative, "cosine": cosine}
            if found.max_abs and (how or count > FEW) and not pair.is_clipped:
                parts.append(f"largest difference {found.max_abs:.3g}, relative error {found.relative:.3g}")
    parts += ["more than rounding explains"] * pair.is_beyond_rounding
    title = f"{old.name!r}{place_of(pair)}" + (
        "" if new.name.startswith(old.name) else f" (now {new.name!r})"
    )
    return pair.rule.finding(
        old.name, old.where, f"{title}: {', '.join(parts)}.",
        old=before, new=after, group=_group(pair, how) if is_grouped else "", details=details,
    )  # fmt: skip


def _how_stored(pair: WeightPair) -> str:
    """What was done to the stored values to compare them."""
    if not pair.operands:
        return ""
    old, new = pair.operands
    parts = ["transposed"] * (old.is_transposed != new.is_transposed)
    if old.is_part != new.is_part:
        parts.append("packed with others" if new.is_part else "cut from a packed weight")
    ours, theirs = ([vertex.operator for vertex in each.folded if not vertex.match] for each in (old, new))
    if gone := [name for name in dict.fromkeys(ours) if ours.count(name) > theirs.count(name)]:
        parts.append(f"with {listed(gone, 4)} folded in")
    if come := [name for name in dict.fromkeys(theirs) if theirs.count(name) > ours.count(name)]:
        parts.append(f"with {listed(come, 4)} taken out")
    return ", ".join(parts)


def _what_changed(pair: WeightPair, before: str, after: str, count: int) -> list[str]:
    old, new, found = pair.old, pair.new, pair.distance
    is_rearranged = bool(_how_stored(pair))
    if pair.rule in REARRANGED:
        return [] if found else ["the same values"]
    if pair.is_clipped:
        return [f"{before} -> {after}" if count <= FEW else _types(pair), "clipped to fit"]
    if max(old.count, new.count) <= FEW and before != after and not is_rearranged:
        return [" -> ".join(text if pair.is_recast else text[text.find("{") :] for text in (before, after))]
    if old.elem_type != new.elem_type or (pair.is_recast and not is_rearranged):
        is_resized = old.shape != new.shape and not (is_rearranged or pair.is_dequantized)
        text = f"{old.type_text} -> {new.type_text}" if is_resized else _types(pair)
        return [text + ", with the same values" * (pair.is_measured and not found)]
    if found:
        return [f"{found.changed:,} of {count:,} values changed"]
    return ["the data differs, and does not fit the type and shape"]


def _types(pair: WeightPair) -> str:
    def name(constant: Constant, operand: Operand | None) -> str:
        is_packed = operand is not None and 0 < operand.bits < constant.bits
        return f"{operand.bits}-bit" if operand and is_packed else type_name(constant.elem_type)

    return " -> ".join(map(name, (pair.old, pair.new), pair.operands or (None, None)))


def _group(pair: WeightPair, how: str) -> str:
    old, new = pair.old, pair.new
    if pair.rule is rules.CONSTANT_CHANGED:
        return f"{old.uses[0][0].operator} constant {old.describe()} -> {new.describe()}"
    if pair.rule is rules.WEIGHT_NOT_FINITE:
        return "weight has new NaN or infinity"
    if pair.rule is rules.WEIGHT_RESHAPED:
        return f"weight {old.type_text} -> {new.type_text}"
    if pair.rule is rules.WEIGHT_CHANGED or pair.is_beyond_rounding:
        return "weight has other values"
    if pair.rule in REARRANGED:
        return f"weight {how or 'stored in another way'}"
    if pair.is_clipped:
        values = f"{old.describe()} -> {new.describe()}" if old.count <= FEW else _types(pair)
        return f"constant clipped to fit, {values}"
    return f"weight {'quantized' if pair.rule is rules.WEIGHT_QUANTIZED else 'retyped'}, {_types(pair)}"
