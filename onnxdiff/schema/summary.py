"""The few lines that sum up the difference between two registries."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from onnxdiff.findings import Finding
from onnxdiff.opsets.domains import domain_label, plain_domain
from onnxdiff.opsets.semantics import OperatorVersion
from onnxdiff.rules import schemas as rules
from onnxdiff.schema.diff import comparable
from onnxdiff.schema.snapshot import Snapshot
from onnxdiff.util.wording import counted, listed


def schema_summary(old: Snapshot, new: Snapshot, findings: Sequence[Finding]) -> dict[str, str]:
    lines = {
        "opset": ", ".join(_ranges(*comparable(old, new))),
        "schema": "; ".join(_tallies(old, new, findings)),
        "types": _commonest_type_gain(findings),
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
    keys = {
        (plain_domain(finding.details["domain"]), finding.subject, finding.details["version"])
        for finding in findings
        if finding.rule != rules.DESCRIPTION_CHANGED.id and "change" in finding.details
    }
    before, after = ({operator.key for operator in side.operators} for side in (old, new))
    added, new_versions = _lacking(old, keys - before)
    removed, gone_versions = _lacking(new, keys - after)
    if added:
        yield f"{listed(added, 4)} new"
    for domain, group in groupby(new_versions, itemgetter(0)):
        opsets = sorted(version for _, _, version in group)
        span = str(opsets[0]) if opsets[0] == opsets[-1] else f"{opsets[0]} to {opsets[-1]}"
        yield f"{counted(len(opsets), 'new version')} at {domain or 'opset'} {span}"
    if deprecated := dict.fromkeys(f.subject for f in findings if f.rule == rules.OPERATOR_DEPRECATED.id):
        yield f"{listed(deprecated, 4)} deprecated"
    if removed:
        yield f"{listed(removed, 4)} removed"
    if gone_versions:
        yield f"{counted(len(gone_versions), 'version')} removed"
    if in_place := keys & before & after:
        yield f"{len(in_place):,} changed in place"


def _lacking(snapshot: Snapshot, keys: set[OperatorVersion]) -> tuple[list[str], list[OperatorVersion]]:
    """The operators of these that it has in no version, and the versions of those that it has."""
    names = dict.fromkeys(key[1] for key in sorted(keys) if key[:2] not in snapshot.histories)
    return list(names), sorted(key for key in keys if key[:2] in snapshot.histories)


def _commonest_type_gain(findings: Sequence[Finding]) -> str:
    gains = defaultdict(set)
    for finding in findings:
        if finding.rule == rules.TYPES_ADDED.id:
            gains[finding.details["change"].removeprefix("gains ")].add(finding.subject)
    types = max(gains, key=lambda each: len(gains[each]), default="")
    return f"{len(gains[types])} operators gain {types}" if len(gains[types]) > 1 else ""
