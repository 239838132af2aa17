"""Comparing the constants that stand in the same place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxdiff.comparator.distance import Tolerance
from onnxdiff.diff.graph.constant_matching import match_constants
from onnxdiff.diff.graph.constants import CHUNK, FEW, LONGEST_ARITHMETIC
from onnxdiff.diff.graph.dataflow import NOT_DATA, Constant, Dataflow
from onnxdiff.diff.graph.dequantization import is_parameter, is_transposed, parameters_of
from onnxdiff.diff.graph.operands import MASKING, Operand, dequantized, plain, rounding_of
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.diff.weights.pairs import WeightPair
from onnxdiff.diff.weights.small import measure_small
from onnxdiff.diff.weights.streaming import Job, measure_all
from onnxdiff.diff.weights.wording import finding_of
from onnxdiff.findings import Finding, Rule
from onnxdiff.opsets import traits
from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.types import HALF_TYPES
from onnxdiff.options import RunOptions
from onnxdiff.rules import models as rules

_GROUPED_FROM = 6
_TINY = 1e-5
_COARSE = 0.05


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
    pairs = [
        WeightPair(*key, reader, structure.operands.get(key)) for key, reader in structure.constants.items()
    ]
    pairs += _pair_unread(structure)
    suspects = [
        pair
        for pair in pairs
        if (pair.operands or pair.old.fingerprint != pair.new.fingerprint if pair.old.is_exact else large)
    ]
    _measure(suspects, structure, options)
    changed = sorted((pair for pair in suspects if pair.rule), key=lambda pair: -pair.rank)
    findings = [
        finding_of(pair, is_grouped=len(changed) >= _GROUPED_FROM, digests=digests) for pair in changed
    ]
    findings += structure.merged_scales
    paired = _paired(pairs, structure)
    unmatched = []
    for flow, other in ((structure.old, structure.new), (structure.new, structure.old)):
        left = [constant for constant in flow.constants if constant not in paired]
        findings += _unread_findings(left, other, digests)
        unmatched.append(sum(len(c.shape) > 1 and not is_parameter(c) for c in left if c.uses))
    within_tolerance = sum(bool(pair.distance and not pair.rule) for pair in suspects)
    return WeightComparison(pairs, findings, changed, within_tolerance, unmatched)


def _paired(pairs: list[WeightPair], structure: Structure) -> set[Constant]:
    """With those that were folded into a weight of a pair."""
    folded = (c for operands in structure.operands.values() for each in operands for c in each.constants)
    return {constant for pair in pairs for constant in (pair.old, pair.new)}.union(folded)


def _measure(pairs: list[WeightPair], structure: Structure, options: RunOptions) -> None:
    """Give each pair its distance and its rule."""
    given = options.atol is not None or options.rtol is not None
    tolerance = Tolerance(options.atol or 0, options.rtol or 0) if given else None
    # A scale is tiny, and multiplies every value of its weight, so only its relative error says anything.
    scales, relative = parameters_of(structure.old.vertices if given else ()), Tolerance(0, options.rtol or 0)
    rest = pairs if given else measure_small(pairs)
    jobs = [(p, job) for p in rest if (job := _job(p, relative if p.old in scales else tolerance, structure))]
    for (pair, _), found in zip(jobs, measure_all([job for _, job in jobs]), strict=True):
        pair.is_measured, pair.distance = True, found
    for pair in pairs:
        pair.rule = _rule_for(pair, structure.is_format_1)
        pair.is_clipped = _is_clipped(pair)
        pair.is_beyond_rounding = _is_beyond_rounding(pair)


def _pair_unread(structure: Structure) -> list[WeightPair]:
    """The constants that nothing reads: by what they hold, and else by name."""
    ours, theirs = ([c for c in flow.constants if not c.uses] for flow in (structure.old, structure.new))
    found = dict(match_constants(ours, theirs, structure.evidence))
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


def _job(pair: WeightPair, tolerance: Tolerance | None, structure: Structure) -> Job | None:
    old, new = pair.old, pair.new
    if not (old.is_readable and new.is_readable):
        return None
    if tolerance and ((old.is_integral and new.is_integral) or _is_structural(pair)):
        tolerance = None
    pair.operands = pair.operands or _operands(pair, structure.is_format_1)
    ours, theirs = pair.operands or (plain(old), plain(new))
    if ours.sizes != theirs.sizes:
        return None
    if old.positions is not None and new.positions is not None and not pair.operands:
        stored = np.union1d(old.positions, new.positions)
        return Job(stored.size, lambda a, b: old.at(stored[a:b]), lambda a, b: new.at(stored[a:b]), tolerance)
    return Job(ours.count, ours.reader(), theirs.reader(), tolerance, bool(ours.stream and theirs.stream))


def _operands(pair: WeightPair, format_1: bool) -> tuple[Operand, Operand] | None:
    """For a pair of which the canonical form has said nothing."""
    is_retyped = pair.old.elem_type != pair.new.elem_type
    ours, theirs = (
        dequantized(c, format_1=format_1) if is_retyped else plain(c) for c in (pair.old, pair.new)
    )
    if _is_flipped(pair) and theirs.shape[1:]:
        return ours, theirs.transposed()
    return (ours, theirs) if ours.bits or theirs.bits else None


def _is_flipped(pair: WeightPair) -> bool:
    """Whether one is stored transposed. Where matched nodes read the two, that is a finding of its own."""
    if pair.is_read_alike:
        return False
    return is_transposed(pair.old) != is_transposed(pair.new) and pair.old.fingerprint != pair.new.fingerprint


def _is_structural(pair: WeightPair) -> bool:
    if not (pair.old.is_exact and pair.old.uses):
        return False
    user, slot = pair.old.uses[0]
    if (
        pair.old.is_integral
        and pair.reader
        and list(pair.reader.carries) == [NOT_DATA]
        and not is_parameter(pair.old)
    ):
        return pair.old.count <= FEW
    for _ in range(LONGEST_ARITHMETIC if pair.old.is_integral else 0):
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


def _rule_for(pair: WeightPair, is_format_1: bool) -> Rule | None:
    found, as_seen = pair.distance, None
    if pair.operands and not is_format_1:
        as_seen = _rule_as_seen(pair, *pair.operands)
    if pair.is_measured and not (as_seen or pair.is_recast or (found and found.changed)):
        return None
    if _is_structural(pair):
        return rules.CONSTANT_CHANGED
    if found and (found.new_nan or found.new_infinite):
        return rules.WEIGHT_NOT_FINITE
    if pair.is_dequantized and pair.is_measured:
        return rules.WEIGHT_QUANTIZED
    if as_seen:
        return as_seen
    if pair.old.shape != pair.new.shape and (is_format_1 or not (pair.operands and pair.is_measured)):
        return rules.WEIGHT_RESHAPED
    return rules.WEIGHT_RETYPED if pair.old.elem_type != pair.new.elem_type else rules.WEIGHT_CHANGED


def _rule_as_seen(pair: WeightPair, old: Operand, new: Operand) -> Rule | None:
    """For two constants of one type that are stored in different ways. None if they are not."""
    found, is_folded = pair.distance, bool(old.folded or new.folded)
    if not pair.is_measured or pair.old.elem_type != pair.new.elem_type:
        return None
    if not (is_folded or old.is_transposed != new.is_transposed or old.is_part != new.is_part):
        return None
    if found and found.changed and (found.unmeasured or found.relative > is_folded * rounding_of(old, new)):
        return rules.WEIGHT_CHANGED
    if is_folded:
        return rules.WEIGHT_FOLDED
    return rules.WEIGHT_PACKED if old.is_part != new.is_part else rules.WEIGHT_TRANSPOSED


def _is_clipped(pair: WeightPair) -> bool:
    """Converters to float16 bring these into its range. The relative error is then huge, and says nothing."""
    old, new, found = pair.old, pair.new, pair.distance
    if pair.rule is not rules.WEIGHT_RETYPED or new.elem_type != TensorProto.FLOAT16 or old.is_integral:
        return False
    if not found or found.relative < rounding_of(plain(new)) or pair.operands or old.count > CHUNK * 32:
        return False
    ours, theirs = (constant.read(0, constant.count).real.astype(np.float64) for constant in (old, new))
    is_fitted = (ours < MASKING) & (theirs <= MASKING)
    if old.count == 1 and pair.reader and pair.reader.operator in ("Add", "Clip", "Max"):
        is_fitted |= (ours > 0) & (ours < _TINY) & (theirs > 0) & (theirs < _TINY)
    return bool((is_fitted | (ours == theirs)).all() and np.unique(ours).size <= 2)


def _is_beyond_rounding(pair: WeightPair) -> bool:
    """In doubt it is not: a quantizer of few bits may clip, and the step of a bias is not its own."""
    if not (found := pair.distance) or found.relative < _COARSE or found.max_abs < _TINY or pair.is_clipped:
        return False
    old, new = pair.operands or (plain(pair.old), plain(pair.new))
    is_halved = pair.rule is rules.WEIGHT_RETYPED and pair.new.elem_type in HALF_TYPES
    if old.bits or not (is_halved or pair.rule is rules.WEIGHT_QUANTIZED):
        return False
    if not is_halved and new.bits != 8:
        # Zero is a level, so the nearest one is never further off than that.
        return found.relative > 1.1
    read = old.reader()
    peak = max(float(np.abs(read(start, start + CHUNK)).max()) for start in range(0, old.count, CHUNK))
    # Converters to float16 clip from 1e4 on. A step of 8 bits is at most twice the peak over 127.
    return peak < -MASKING if is_halved else found.max_abs > peak / 63 and pair.new.is_integral
