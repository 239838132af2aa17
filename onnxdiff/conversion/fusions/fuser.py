"""The fusions of one conversion: which to make, which to take back, and what to report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnx import helper

from onnxdiff.conversion.edit import Context
from onnxdiff.conversion.engine.converter import Rewritten, rewrite
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.fusions.search import Candidate, Place, candidates, place
from onnxdiff.conversion.fusions.symbolic_shapes import SymbolicShapes
from onnxdiff.conversion.targets.target import Target
from onnxdiff.findings import Finding, Severity
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.calls import call_of
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.opsets.calls import Call
from onnxdiff.opsets.types import type_string
from onnxdiff.rules.conversions import NODES_FUSED, PATTERN_NOT_FUSED
from onnxdiff.runtime import kernel_tables
from onnxdiff.util.wording import listed

if TYPE_CHECKING:
    from onnxdiff.conversion.verify.rewrites import Check


class Fuser:
    def __init__(self) -> None:
        self._context: Context | None = None
        self._seen: dict[Place, Candidate] = {}
        """By their last node, in the latest attempt. The others go by anchor, over all attempts."""
        self._alone: set[Place] = set()
        self._retried: set[Place] = set()
        self._withdrawn: dict[Place, str] = {}

    def find(self, scope: Scope, context: Context) -> Iterator[Match]:
        if context is not self._context:
            assert isinstance(scope.model, Model)
            self._context, self._seen, self._shapes = context, {}, SymbolicShapes(scope.model.graph)
        opset = context.target.opsets[""]
        for candidate in candidates(scope, self._shapes, self._retried):
            if candidate.replacement and (reason := self._objection(candidate, opset)):
                candidate = replace(candidate, replacement=None, reason=reason)
            elif candidate.fusion.since > opset:
                continue
            self._seen[place(candidate.node)] = candidate
            if candidate.replacement:
                yield candidate.match(place(candidate.anchor) in self._alone)

    def _objection(self, candidate: Candidate, opset: int) -> str:
        if candidate.fusion.since > opset:
            return f"it needs opset {candidate.fusion.since}"
        return self._withdrawn.get(place(candidate.anchor)) or self._missing_kernel(candidate, opset)

    @cached_property
    def _release(self) -> kernel_tables.Release:
        return kernel_tables.installed_release() or kernel_tables.releases()[-1]

    def _missing_kernel(self, candidate: Candidate, opset: int) -> str:
        """A model that onnxruntime would load must stay one."""
        types = (type_string(helper.make_tensor_type_proto(candidate.found.elem_type, None)),)
        call = Call("", candidate.fusion.op_type, opset, input_types=types, output_types=types)
        obstacle = kernel_tables.node_obstacle(call, self._release)
        if obstacle is None or obstacle.cause is kernel_tables.Cause.OPSET:
            return ""
        old = (call_of(node)._replace(opset=opset) for node in candidate.found.nodes)
        is_lost = not any(kernel_tables.node_obstacle(each, self._release) for each in old)
        return f"onnxruntime {self._release.name} {obstacle.message}" * is_lost

    def undefined_on(self, rewritten: Rewritten) -> dict[Node, EdgeCase]:
        """As that of the conversion, with what its fusions add."""
        found = rewritten.undefined_on
        for fused in (each for each in rewritten.rewrites if each.fused_into):
            own = self._seen[place(fused.node)].found.undefined_on
            found[fused.node] = found.get(fused.node, NO_EDGE_CASE) | own
        return found

    def withdraw(self, checks: Mapping[Rewrite, Check]) -> bool:
        """Try each unverified fusion on fitting sizes, then a plainer form, then none. Whether any are."""
        failed = [
            (self._seen[place(fused.node)], check)
            for fused, check in checks.items()
            if fused.fused_into and not (check.closeness and check.closeness.agrees and check.is_decided)
        ]
        for candidate, check in failed:
            # Generated values may not be ones that the nodes can meet in their place.
            is_placed, where = EdgeCase.SIZES in candidate.found.undefined_on, place(candidate.anchor)
            if is_placed and not check.on_real_values and where not in self._alone:
                self._alone.add(where)
            elif candidate.found.may_retry:
                self._retried.add(where)
                self._alone.discard(where)
            elif check.closeness and not check.closeness.agrees and (check.on_real_values or not is_placed):
                on = f" on {check.edge_case}" * bool(check.edge_case)
                self._withdrawn[where] = f"the operator gives other values{on}"
            else:
                self._withdrawn[where] = "it could not be verified"
        return bool(failed)

    def report(self, rewrites: Sequence[Rewrite]) -> tuple[list[Finding], dict[str, str], dict[str, Any]]:
        """Findings, summary lines and figures."""
        fused = {place(each.node): each for each in rewrites if each.fused_into}
        findings = [_fused_finding(self._seen[where], each) for where, each in fused.items()]
        for candidate in (each for where, each in self._seen.items() if where not in fused):
            severity = Severity.WARNING if place(candidate.anchor) in self._withdrawn else None
            findings.append(_not_fused_finding(candidate, severity))
        counts = dict(Counter(each.fused_into for each in fused.values()).most_common())
        return findings, {"fused": _counts_text(counts.items()) or "nothing"}, {"fused": counts}


def fuses_anything(model: Model, target: Target) -> bool:
    return any(each.fused_into for each in rewrite(model, target, find=Fuser().find).rewrites)


def fusable(model: Model) -> tuple[str, list[dict[str, Any]]]:
    """What could be fused and from which opset, as a line and as figures. Nothing is run."""
    shapes, scopes = SymbolicShapes(model.graph), model.graph.entered()
    found = (each for scope in scopes for each in candidates(scope, shapes) if each.replacement)
    counts = sorted(Counter((each.fusion.since, each.fusion.op_type) for each in found).items())
    opsets = dict.fromkeys(since for (since, _), _ in counts)
    line = "; ".join(
        f"{_counts_text((op_type, n) for (since, op_type), n in counts if since == opset)} from opset {opset}"
        for opset in opsets
    )
    return line, [{"op_type": op_type, "count": n, "opset": since} for (since, op_type), n in counts]


def _counts_text(counts: Iterable[tuple[str, int]]) -> str:
    return listed((f"{count:,} {op_type}" for op_type, count in counts), most=20)


def _not_fused_finding(candidate: Candidate, severity: Severity | None) -> Finding:
    op_type = candidate.fusion.op_type
    text = f"{op_type}: not fused, as {candidate.reason or 'the target does not take it'}"
    return PATTERN_NOT_FUSED.finding(op_type, candidate.node.where, f"{text}.", severity=severity, group=text)


def _fused_finding(candidate: Candidate, fused: Rewrite) -> Finding:
    old, new = ([node.op_type for node in nodes] for nodes in (candidate.found.in_order(), fused.new))
    text = "; ".join(
        [f"{fused.fused_into}: fused from {', '.join(dict.fromkeys(old))}", *candidate.found.remarks]
    )
    return NODES_FUSED.finding(fused.fused_into, fused.node.where, f"{text}.", old=old, new=new, group=text)
