"""Comparing the constants that stand in the same place."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxdiff.comparator.distance import Distance, Tolerance
from onnxdiff.diff.graph.constant_matching import match_constants
from onnxdiff.diff.graph.constants import FEW
from onnxdiff.diff.graph.dataflow import Constant, Dataflow, Vertex
from onnxdiff.diff.graph.dequantization import (
    Linear,
    PackedBlocks,
    is_parameter,
    is_transposed,
    parameters_of,
    quantization_of,
)
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.weights.streaming import Job, Reader, measure_all
from onnxdiff.findings import Finding, Rule
from onnxdiff.opsets import traits
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.types import type_name
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules

_LONGEST_ARITHMETIC = 16
_GROUPED_FROM = 6


@dataclass(slots=True)
class WeightPair:
    old: Constant
    new: Constant
    reader: Vertex | None
    is_dequantized: bool = False
    is_measured: bool = False
    distance: Distance | None = None
    """None when the values are equal, or cannot be laid side by side."""
    rule: Rule | None = None
    """None when it has not changed."""

    @property
    def is_weight(self) -> bool:
        """As opposed to the unchanged scalars and shapes that exporters leave everywhere."""
        return bool(self.rule) or self.old.count > FEW or not (self.old.node or self.old.is_integral)

    @property
    def is_recast(self) -> bool:
        return self.old.elem_type != self.new.elem_type or self.old.shape != self.new.shape

    @property
    def rank(self) -> float:
        """The relative error, or infinity where that says nothing."""
        found = self.distance
        if found and not (found.new_nan or found.new_infinite or math.isnan(found.relative)):
            return found.relative
        return 0.0 if self.is_measured and not found else math.inf


@dataclass(slots=True)
class WeightComparison:
    pairs: list[WeightPair]
    findings: list[Finding]
    changed: list[WeightPair]
    """The largest relative error first."""
    within_tolerance: int
    unmatched: list[int]
    """How many matrices and kernels went, and how many came, with the nodes that read them."""


def compare_weights(
    structure: Structure, options: RunOptions, *, digests: bool, large: bool
) -> WeightComparison:
    """Without `large`, only the constants that are in memory anyway are compared."""
    pairs = [WeightPair(old, new, reader) for (old, new), reader in structure.constants.items()]
    pairs += _pair_unread(structure)
    suspects = [
        pair
        for pair in pairs
        if (pair.old.fingerprint != pair.new.fingerprint if pair.old.is_exact else large)
    ]
    _measure(suspects, structure, options)
    changed = sorted((pair for pair in suspects if pair.rule), key=lambda pair: -pair.rank)
    findings = [
        _finding(pair, _group(pair) if len(changed) >= _GROUPED_FROM else "", digests) for pair in changed
    ]
    paired = {constant for pair in pairs for constant in (pair.old, pair.new)}
    unmatched = []
    for flow, other in ((structure.old, structure.new), (structure.new, structure.old)):
        left = [constant for constant in flow.constants if constant not in paired]
        findings += _unread_findings(left, other, digests)
        unmatched.append(sum(len(c.shape) > 1 and not is_parameter(c) for c in left if c.uses))
    within_tolerance = sum(bool(pair.distance and not pair.rule) for pair in suspects)
    return WeightComparison(pairs, findings, changed, within_tolerance, unmatched)


def _measure(pairs: list[WeightPair], structure: Structure, options: RunOptions) -> None:
    """Give each pair its distance and its rule."""
    given = options.atol is not None or options.rtol is not None
    tolerance = Tolerance(options.atol or 0, options.rtol or 0) if given else None
    # A scale is tiny, and multiplies every value of its weight, so only its relative error says anything.
    scales, relative = parameters_of(structure.old.vertices if given else ()), Tolerance(0, options.rtol or 0)
    jobs = [(p, job) for p in pairs if (job := _job(p, relative if p.old in scales else tolerance))]
    for (pair, _), found in zip(jobs, measure_all([job for _, job in jobs]), strict=True):
        pair.is_measured, pair.distance = True, found
    for pair in pairs:
        pair.rule = _rule_for(pair)


def _pair_unread(structure: Structure) -> list[WeightPair]:
    """The constants that nothing reads: by what they hold, and else by name."""
    ours, theirs = ([c for c in flow.constants if not c.uses] for flow in (structure.old, structure.new))
    found = dict(match_constants(ours, theirs))
    taken = set(found.values())
    by_name = {(constant.scope.where, constant.name): constant for constant in theirs}
    for constant in ours:
        other = by_name.pop((constant.scope.where, constant.name), None)
        if constant not in found and other and other not in taken:
            found[constant] = other
    return [WeightPair(old, new, None) for old, new in found.items()]


def _unread_findings(unmatched: list[Constant], other: Dataflow, digests: bool) -> Iterator[Finding]:
    """For the constants that nothing reads, and that the other model has nothing like."""
    # An edit that takes away a constant's last reader is one finding, not two.
    elsewhere = {constant.fingerprint for constant in other.constants if constant.uses} if unmatched else ()
    required = set(other.model.graph.inputs).difference(other.model.graph.initializers)
    rule, verb = (rules.WEIGHT_ADDED, "added") if other.is_old else (rules.WEIGHT_REMOVED, "removed")
    for constant in unmatched:
        # The interface reports a default that an input gains or loses.
        is_reported = constant.is_default and constant.name in required
        if not (constant.uses or is_reported or constant.fingerprint in elsewhere):
            message = f"{constant.name!r}, a {constant.type_text} that nothing reads, was {verb}."
            value: dict[str, Any] = {"new" if other.is_old else "old": constant.describe(digest=digests)}
            yield rule.finding(
                constant.name, constant.where, message, group=f"unused constant {verb}", **value
            )


def _job(pair: WeightPair, tolerance: Tolerance | None) -> Job | None:
    old, new = pair.old, pair.new
    if not (old.is_readable and new.is_readable):
        return None
    views: list[Constant | Linear | PackedBlocks] = [old, new]
    if old.elem_type != new.elem_type:
        views = [quantization_of(old) or old, quantization_of(new) or new]
        pair.is_dequantized = views != [old, new]
    if tolerance and ((old.is_integral and new.is_integral) or _is_structural(pair)):
        tolerance = None
    is_flipped = _is_flipped(pair)
    ours, theirs = ([size for size in view.shape if size != 1] for view in views)
    if ours != (theirs[::-1] if is_flipped else theirs):
        return None
    if old.positions is not None and new.positions is not None and not (is_flipped or pair.is_dequantized):
        stored = np.union1d(old.positions, new.positions)
        return Job(stored.size, lambda a, b: old.at(stored[a:b]), lambda a, b: new.at(stored[a:b]), tolerance)
    return Job(math.prod(views[0].shape), _reader(views[0], False), _reader(views[1], is_flipped), tolerance)


def _is_flipped(pair: WeightPair) -> bool:
    """Whether one is stored transposed. Where matched nodes read the two, that is a finding of its own."""
    if pair.reader and any(user is pair.reader.match for user, _ in pair.new.uses):
        return False
    return is_transposed(pair.old) != is_transposed(pair.new) and pair.old.fingerprint != pair.new.fingerprint


def _reader(view: Constant | Linear | PackedBlocks, is_flipped: bool) -> Reader:
    if not is_flipped and not isinstance(view, PackedBlocks):
        return view.read
    count = math.prod(view.shape)

    @lru_cache(1)
    def whole() -> NDArray[Any]:
        values = view.array() if isinstance(view, PackedBlocks) else view.read(0, count).reshape(view.shape)
        return (values.T if is_flipped else values).reshape(-1)

    def read(start: int, stop: int) -> NDArray[Any]:
        values = whole()[start:stop]
        if stop >= count:
            whole.cache_clear()
        return values

    return read


def _is_structural(pair: WeightPair) -> bool:
    if not (pair.old.is_exact and pair.old.uses):
        return False
    user, slot = pair.old.uses[0]
    for _ in range(_LONGEST_ARITHMETIC if pair.old.is_integral else 0):
        if (
            user.operator not in traits.ASSEMBLES_SHAPES
            or not user.uses
            or (slot and user.operator != "Concat")
        ):
            break
        user, slot = user.uses[0]
    if not (node := user.node):
        return False
    return slot - user.links in _structural_slots(node.domain, node.op_type, node.opset)


@cache
def _structural_slots(domain: str, op_type: str, opset: int | None) -> set[int]:
    formals = schema.inputs if (schema := schema_at(domain, op_type, opset)) else []
    is_shape = op_type == "ConstantOfShape"
    return {
        slot for slot, formal in enumerate(formals) if is_shape or formal.name in traits.STRUCTURAL_INPUTS
    }


def _rule_for(pair: WeightPair) -> Rule | None:
    found = pair.distance
    if pair.is_measured and not (pair.is_recast or (found and found.changed)):
        return None
    if _is_structural(pair):
        return rules.CONSTANT_CHANGED
    if found and (found.new_nan or found.new_infinite):
        return rules.WEIGHT_NOT_FINITE
    if pair.is_dequantized and pair.is_measured:
        return rules.WEIGHT_QUANTIZED
    if pair.old.shape != pair.new.shape:
        return rules.WEIGHT_RESHAPED
    return rules.WEIGHT_RETYPED if pair.is_recast else rules.WEIGHT_CHANGED


def _group(pair: WeightPair) -> str:
    old, new = pair.old, pair.new
    if pair.rule is rules.CONSTANT_CHANGED:
        return f"{old.uses[0][0].operator} constant {old.describe()} -> {new.describe()}"
    if pair.rule is rules.WEIGHT_NOT_FINITE:
        return "weight has new NaN or infinity"
    if pair.rule is rules.WEIGHT_RESHAPED:
        return f"weight {old.type_text} -> {new.type_text}"
    if pair.rule is rules.WEIGHT_CHANGED:
        return "weight has other values"
    verb = "quantized" if pair.rule is rules.WEIGHT_QUANTIZED else "retyped"
    return f"weight {verb}, {type_name(old.elem_type)} -> {type_name(new.elem_type)}"


def _what_changed(pair: WeightPair, before: str, after: str) -> str:
    old, new, found = pair.old, pair.new, pair.distance
    if max(old.count, new.count) <= FEW and before != after:
        return " -> ".join(text if pair.is_recast else text[text.find("{") :] for text in (before, after))
    if pair.is_recast:
        texts = (type_name(c.elem_type) if old.shape == new.shape else c.type_text for c in (old, new))
        return " -> ".join(texts) + ", with the same values" * (pair.is_measured and not found)
    if found:
        return f"{found.changed:,} of {old.count:,} values changed"
    return "the data differs, and does not fit the type and shape"


def _finding(pair: WeightPair, group: str, digests: bool) -> Finding:
    assert pair.rule is not None
    old, new, found = pair.old, pair.new, pair.distance
    before, after = (constant.describe(digest=digests) for constant in (old, new))
    details: dict[str, Any] = {"new_name": new.name, "elements": old.count}
    if pair.reader:
        details["read_by"] = pair.reader.where
    parts = [_what_changed(pair, before, after)]
    if found:
        details |= {"changed": found.changed, "new_nan": found.new_nan, "new_infinite": found.new_infinite}
        counts = {"NaN": found.new_nan, "infinite": found.new_infinite}
        parts += [f"{count:,} newly {name}" for name, count in counts.items() if count]
        if old.is_numeric and new.is_numeric:
            cosine = max(-1.0, min(found.cosine, 1.0)) if found.old_norm and found.new_norm else None
            details |= {"max_abs": found.max_abs, "relative_error": found.relative, "cosine": cosine}
            if found.max_abs and old.count > FEW:
                parts.append(f"largest difference {found.max_abs:.3g}, relative error {found.relative:.3g}")
    title = repr(old.name) if new.name.startswith(old.name) else f"{old.name!r} (now {new.name!r})"
    message = f"{title}: {', '.join(parts)}."
    return pair.rule.finding(
        old.name, old.where, message, old=before, new=after, group=group, details=details
    )
