"""What a model is made of, and where it can go."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from onnx import helper

from onnxdiff.conversion.checker import blaming_invalid, require_well_formed
from onnxdiff.conversion.engine.converter import Remark
from onnxdiff.conversion.loading.reporting import loading_report
from onnxdiff.conversion.opset_ranges import Survey, convertible_domains
from onnxdiff.findings import Finding, Outcome, Report, Severity, Table
from onnxdiff.model import Model, ModelSource, Node, load
from onnxdiff.opsets.domains import ML_DOMAIN, domain_label, opsets_text
from onnxdiff.opsets.schemas import newest_opset
from onnxdiff.rules.conversions import CONVERSION_BLOCKED
from onnxdiff.runtime.kernel_tables import model_obstacles
from onnxdiff.util import progress
from onnxdiff.util.wording import spans

_OLDEST_IN_USE = 9


def inspect(model: ModelSource) -> Report:
    """A model's opsets and operators, the opsets that it converts to, and what blocks the others."""
    with load(model) as loaded:
        return _inspect(loaded)


def _inspect(loaded: Model) -> Report:
    loaded.require_known_opsets()
    require_well_formed(loaded)
    counts = Counter((node.domain, node.op_type, node.version) for node in loaded.walk())
    release = _oldest_release(loaded)
    opsets = opsets_text(loaded.opsets)
    summary = {"oldest onnx": release or "newer than the installed one"}
    with blaming_invalid(loaded):
        findings, lines, loading = loading_report(loaded, model_obstacles(loaded))
    summary |= lines
    domains = {}
    for domain in convertible_domains(loaded):
        survey = Survey(loaded, domain)
        with blaming_invalid(loaded):
            low, high = survey.unchanged_range()
            reachable, blocked = _reach(survey, domain, range(low, high + 1))
        findings += blocked
        label = domain_label(domain)
        summary[label] = f"the same at {spans(range(low, high + 1))}; converts to {spans(reachable)}"
        domains[label] = {"opset": loaded.opsets[domain], "unchanged": [low, high], "converts_to": reachable}
    from onnxdiff.conversion.fusions.fuser import fusable

    with blaming_invalid(loaded):
        line, fusions = fusable(loaded)
    if line:
        summary["--fuse"] = line
    operators = [
        {"domain": domain_label(domain), "op_type": op_type, "version": version, "count": count}
        for (domain, op_type, version), count in counts.most_common()
    ]
    rows = tuple((o["op_type"], o["version"] or "", o["count"], o["domain"]) for o in operators)
    return Report(
        "inspection",
        loaded.name,
        Outcome.PASSED,
        f"{opsets}; IR {loaded.proto.ir_version}; {counts.total():,} nodes of {len(counts)} operators.",
        tuple(findings),
        summary,
        (
            Table(
                "Operators",
                ("operator", "version", "nodes", "domain"),
                tuple(tuple(map(str, r)) for r in rows),
            ),
        ),
        {
            "ir_version": loaded.proto.ir_version,
            "opsets": {domain_label(domain): version for domain, version in loaded.opsets.items()},
            "oldest_onnx": release,
            "domains": domains,
            **loading,
            "operators": operators,
            "fusable": fusions,
        },
    )


def _reach(survey: Survey, domain: str, unchanged: range) -> tuple[list[int], list[Finding]]:
    opsets = range(1, (newest_opset(domain) or 0) + 1)
    blocked: dict[Node, dict[int, str]] = defaultdict(dict)
    with progress.task("Trying opsets", len(opsets)) as advance:
        for opset in (opset for side in survey.sides() for opset in side if opset not in unchanged):
            # Down there nearly every node is costly to try, so only what blocks already is followed.
            is_old = not domain and opset < _OLDEST_IN_USE
            found = _still_blocking(survey, blocked, opset) if is_old else []
            for blocker in found or survey.blockers(opset):
                blocked[blocker.node][opset] = blocker.text
            advance(1)

    def distance(opset: int) -> int:
        return max(unchanged.start - opset, opset - unchanged[-1])

    findings = []
    for node, reasons in sorted(blocked.items(), key=lambda item: min(map(distance, item[1]))):
        reason = reasons[min(reasons, key=distance)]
        text = f"{node.op_type} blocks {domain or 'opset'} {spans(sorted(reasons))}: {reason}"
        details = {"opsets": sorted(reasons)}
        findings.append(
            CONVERSION_BLOCKED.finding(
                node.op_type, node.where, f"{text}.", severity=Severity.INFO, group=text, details=details
            )
        )
    out_of_reach = {opset for reasons in blocked.values() for opset in reasons}
    return [opset for opset in opsets if opset not in out_of_reach], findings


def _still_blocking(survey: Survey, blocked: Mapping[Node, Mapping[int, str]], opset: int) -> list[Remark]:
    """Of the nodes that block the next newer opset. One is tried for all that do so for the same reason."""
    groups = defaultdict(list)
    for node, reasons in blocked.items():
        if opset + 1 in reasons:
            groups[node.op_type, reasons[opset + 1]].append(node)
    trials = ((nodes, survey.blocks(nodes[0], opset)) for nodes in groups.values())
    return [Remark(node, reason) for nodes, reason in trials if reason for node in nodes]


def _oldest_release(model: Model) -> str | None:
    """The first release that has the model's IR version and opsets."""
    needs = (model.proto.ir_version, model.opsets.get("", 0), model.opsets.get(ML_DOMAIN, 0))
    able = (
        row for row in helper.VERSION_TABLE if all(has >= n for has, n in zip(row[1:4], needs, strict=True))
    )
    return next((str(row[0]) for row in able), None)
