"""The few lines that sum up the difference between two registries."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxdiff.findings import Finding
from onnxdiff.opsets.domains import domain_label, plain_domain
from onnxdiff.rules import schemas as rules
from onnxdiff.schema.diff import comparable
from onnxdiff.schema.snapshot import Snapshot
from onnxdiff.util.wording import counted, listed


def schema_summary(old: Snapshot, new: Snapshot, findings: Sequence[Finding]) -> dict[str, str]:
    lines = {
        "opset": ", ".join(_ranges(*comparable(old, new))),
        "schema": "; ".join(_tallies(old, new, findings)),
        "types": _widest_wave(findings),
    }
    return {label: line for label, line in lines.items() if line}


def with_named_groups(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A group that is a sentence reads as one line, which should still say who is in it."""
    subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
    for finding in findings:
        subjects[finding.group, finding.severity].append(finding.subject)
    named = {key: _named(key[0], members) for key, members in subjects.items()}
    return tuple(replace(finding, group=named[finding.group, finding.severity]) for finding in findings)


def _named(group: str, subjects: list[str]) -> str:
    if not group.startswith("# "):
        return group
    if len(set(subjects)) < len(subjects):
        group = group.replace("# operators ", "# operator versions ", 1)
    paths = [subject.split("/") for subject in dict.fromkeys(subjects)]
    repeats = Counter(path[-1] for path in paths)
    names = ("/".join(path[-1 if repeats[path[-1]] == 1 else -2 :]) for path in paths)
    return f"{group} ({listed(names, most=5)})"


def _ranges(old: Snapshot, new: Snapshot) -> Iterator[str]:
    for domain in sorted(old.opsets.keys() & new.opsets.keys()):
        was, now = old.opsets[domain][1], new.opsets[domain][1]
        if was != now or not domain:
            yield f"{domain_label(domain)} {was} to {now}" if was != now else f"ai.onnx stays at {was}"
    if old.ir_version and new.ir_version and old.ir_version != new.ir_version:
        yield f"IR {old.ir_version} to {new.ir_version}"


def _tallies(old: Snapshot, new: Snapshot, findings: Sequence[Finding]) -> Iterator[str]:
    """Counted from the findings, so that narrowing them narrows this too."""
    keys = sorted(
        {
            (plain_domain(finding.details["domain"]), finding.subject, finding.details["version"])
            for finding in findings
            if finding.rule != rules.DESCRIPTION_CHANGED.id and "change" in finding.details
        }
    )
    before, after = ({operator.key for operator in side.operators} for side in (old, new))
    added = dict.fromkeys(key[1] for key in keys if key[:2] not in old.histories)
    removed = dict.fromkeys(key[1] for key in keys if key[:2] not in new.histories)
    deprecated = dict.fromkeys(each.subject for each in findings if each.rule == rules.OPERATOR_DEPRECATED.id)
    versions = [key for key in keys if key not in before and key[:2] in old.histories]
    if added:
        yield f"{listed(added, 4)} new"
    for domain, count in Counter(key[0] for key in versions).items():
        opsets = sorted({key[2] for key in versions if key[0] == domain})
        span = str(opsets[0]) if len(opsets) == 1 else f"{opsets[0]} to {opsets[-1]}"
        yield f"{counted(count, 'new version')} at {domain or 'opset'} {span}"
    if deprecated:
        yield f"{listed(deprecated, 4)} deprecated"
    if removed:
        yield f"{listed(removed, 4)} removed"
    if gone := sum(key not in after and key[:2] in new.histories for key in keys):
        yield f"{counted(gone, 'version')} removed"
    if in_place := sum(key in before and key in after for key in keys):
        yield f"{in_place:,} changed in place"


def _widest_wave(findings: Sequence[Finding]) -> str:
    waves = defaultdict(set)
    for finding in findings:
        if finding.rule == rules.TYPES_ADDED.id:
            waves[finding.details["change"].removeprefix("gains ")].add(finding.subject)
    types = max(waves, key=lambda each: len(waves[each]), default="")
    return f"{len(waves[types])} operators gain {types}" if len(waves[types]) > 1 else ""
