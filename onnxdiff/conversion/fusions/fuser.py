"""The fusions of one conversion: which to make, which to take back, and what to report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onnxdiff.conversion.edit import Context
from onnxdiff.conversion.engine.converter import rewrite
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.fusions.search import Candidate, candidates
from onnxdiff.conversion.targets.target import Target
from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.rules.conversions import NODES_FUSED, PATTERN_NOT_FUSED
from onnxdiff.util.wording import listed

if TYPE_CHECKING:
    from onnxdiff.conversion.verify.rewrites import Check

_Place = tuple[str, str]


class Fuser:
    def __init__(self) -> None:
        self._seen: dict[_Place, Candidate] = {}
        self._withdrawn: dict[_Place, str] = {}

    def find(self, scope: Scope, context: Context) -> Iterator[Match]:
        for candidate in candidates(scope, context):
            place, since = _place(candidate.node), candidate.fusion.since
            if since > context.target.opsets[""]:
                if not candidate.match:
                    continue
                candidate = replace(candidate, match=None, reason=f"it needs opset {since}")
            self._seen[place] = candidate
            if candidate.match and place not in self._withdrawn:
                yield candidate.match

    def withdraw(self, checks: Mapping[Rewrite, Check]) -> bool:
        """Leave out, from now on, the fusions that were not verified. Whether there are any."""
        before = len(self._withdrawn)
        for fused, check in checks.items():
            if fused.fused_into and check.closeness and not check.closeness.agrees:
                on = f" on {check.edge_case}" * bool(check.edge_case)
                self._withdrawn[_place(fused.node)] = f"the operator gives other values{on}"
            elif fused.fused_into and not check.is_decided:
                self._withdrawn[_place(fused.node)] = "the fusion could not be verified"
        return len(self._withdrawn) > before

    def report(self, rewrites: Sequence[Rewrite]) -> tuple[list[Finding], dict[str, str], dict[str, Any]]:
        """Findings, summary lines and figures."""
        fused = {_place(each.node): each for each in rewrites if each.fused_into}
        findings = [_fused_finding(each) for each in fused.values()]
        for place, candidate in self._seen.items():
            if place not in fused:
                reason = self._withdrawn.get(place) or candidate.reason or "the target does not take it"
                severity = Severity.WARNING if place in self._withdrawn else None
                findings.append(not_fused_finding(candidate, reason, severity))
        counts = dict(Counter(each.fused_into for each in fused.values()).most_common())
        line = listed(f"{count:,} {op_type}" for op_type, count in counts.items()) or "nothing"
        return findings, {"fused": line}, {"fused": counts}


def fuses_anything(model: Model, target: Target) -> bool:
    return any(each.fused_into for each in rewrite(model, target, find=Fuser().find).rewrites)


def not_fused_finding(candidate: Candidate, reason: str, severity: Severity | None = None) -> Finding:
    op_type = candidate.fusion.op_type
    text = f"{op_type}: not fused, as {reason}"
    return PATTERN_NOT_FUSED.finding(op_type, candidate.node.where, f"{text}.", severity=severity, group=text)


def _fused_finding(fused: Rewrite) -> Finding:
    old, new = ([node.op_type for node in nodes] for nodes in (fused.old, fused.new))
    text = f"{fused.fused_into}: fused from {', '.join(dict.fromkeys(old))}"
    return NODES_FUSED.finding(fused.fused_into, fused.node.where, f"{text}.", old=old, new=new, group=text)


def _place(node: Node) -> _Place:
    """It is the same in a copy of the model."""
    return node.scope.where, node.outputs[0]
