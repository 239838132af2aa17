"""The verdict, and one line for each area."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnxdiff.diff.alignment import Alignment
from onnxdiff.diff.weights.compare import WeightComparison
from onnxdiff.diff.weights.wording import REARRANGED
from onnxdiff.findings import Area, Finding, Outcome, Severity
from onnxdiff.rules.models import WEIGHT_ADDED, WEIGHT_REMOVED, WEIGHTS_UNPAIRED
from onnxdiff.rules.selection import Selection, differences, outcome_of
from onnxdiff.util.wording import counted, listed

AREAS = (Area.INTERFACE, Area.OPSET, Area.GRAPH, Area.WEIGHTS, Area.BEHAVIOR, Area.COSMETIC)
_UNUSED = (WEIGHT_ADDED, WEIGHT_REMOVED)


def by_area(findings: Sequence[Finding]) -> dict[Area, list[Finding]]:
    return {area: [finding for finding in findings if finding.area is area] for area in AREAS}


def verdict(findings: Sequence[Finding], selection: Selection, within_tolerance: int = 0) -> str:
    outcome = outcome_of(findings)
    if outcome is Outcome.FAILED:
        found = differences(findings)
        areas = {finding.area for finding in found}
        breaking = sum(finding.severity is Severity.BREAKING for finding in found)
        text = f"The models differ in {listed([area for area in AREAS if area in areas])}"
        text += f", with {counted(breaking, 'breaking change')}." if breaking else "."
        is_partial = len(found) < sum(finding.area is not Area.COSMETIC for finding in findings)
        return text + " Not everything could be checked." * is_partial
    if outcome is Outcome.UNDECIDED:
        return "Could not tell: no difference was found, but not everything could be checked."
    limits = ["the tolerance"] * bool(within_tolerance) + ["what was selected"] * (
        not selection.is_everything
    )
    text = "The models are the same" + (f" within {listed(limits)}" if limits else "")
    return text + (", apart from cosmetics." if findings else ".")


def selected(line: str, area: Area, selection: Selection) -> str:
    """An area of which some rules are left out may not be the same, though it has no findings."""
    if selection.is_everything:
        return line
    if not selection.covers(area):
        return "ignored"
    return line if selection.covers_all(area) else f"{line}; some rules ignored"


def cosmetic_line(findings: Iterable[Finding]) -> str:
    kinds = dict.fromkeys(finding.rule.removesuffix("-changed").replace("-", "_") for finding in findings)
    return f"changes to {listed(list(kinds))}" if kinds else "same"


def interface_line(findings: Sequence[Finding]) -> str:
    breaking = sum(finding.severity is Severity.BREAKING for finding in findings)
    return f"{counted(len(findings), 'change')}, {breaking or 'none'} breaking" if findings else "same"


def opset_line(
    findings: Sequence[Finding], records: Iterable[Mapping[str, Any]], alignment: Alignment
) -> str:
    versions = ", ".join(
        f"{record['domain']} "
        + " -> ".join(dict.fromkeys(str(record[side] or "none") for side in ("old", "new")))
        for record in records
        if record["is_used"] or record["domain"] == "ai.onnx"
    )
    if not findings:
        return f"same ({versions})"
    notes, changed = [versions], len(alignment.semantic_changes)
    if alignment.rewritten > changed:
        notes.append(f"{counted(alignment.rewritten - changed, 'node')} rewritten")
    if changed:
        notes.append(f"semantics changed for {counted(changed, 'node')}")
    return "; ".join(notes + ["compared without aligning"] * bool(alignment.refusal))


def graph_line(findings: Sequence[Finding], sizes: Sequence[int]) -> str:
    nodes = " -> ".join(dict.fromkeys(f"{size:,}" for size in sizes))
    return f"{counted(len(findings), 'change') if findings else 'same'} ({nodes} nodes)"


def weights_line(findings: Sequence[Finding], weights: WeightComparison) -> str:
    total = sum(pair.is_weight for pair in weights.pairs)
    errors = [
        error
        for f in findings
        if (error := f.details.get("relative_error")) and "is_clipped" not in f.details
    ]
    counts = Counter(finding.rule for finding in findings if finding.rule != WEIGHTS_UNPAIRED.id)
    rearranged = {rule.id.removeprefix("weight-"): counts[rule.id] for rule in REARRANGED}
    changed = (
        sum(counts.values()) - sum(rearranged.values()) - (unused := sum(counts[rule.id] for rule in _UNUSED))
    )
    is_whole = not (changed or any(weights.unmatched) or any(rearranged.values()))
    parts = [f"same ({counted(total, 'tensor')})" if is_whole else f"{changed:,} of {total:,} changed"]
    parts += [f"{count:,} {text}" for text, count in rearranged.items() if count]
    parts += [f"relative error up to {max(errors):.3g}"] if errors else []
    notes = {
        "within tolerance": weights.within_tolerance,
        "unused added or removed": unused,
        "removed with their nodes": weights.unmatched[0],
        "added with their nodes": weights.unmatched[1],
    }
    return ", ".join(parts + [f"{count:,} {text}" for text, count in notes.items() if count])
