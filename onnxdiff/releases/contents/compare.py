"""The whole comparison of two packages' contents."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass

from onnxdiff.findings import Finding, Table
from onnxdiff.releases.contents.components import KernelNames
from onnxdiff.releases.contents.files import (
    Status,
    component_table,
    file_changes,
    file_findings,
    kernel_files,
)
from onnxdiff.releases.contents.python_api import api_comparison
from onnxdiff.releases.contents.requirements import requirement_findings
from onnxdiff.releases.packages import Package


@dataclass(frozen=True, slots=True)
class Contents:
    findings: list[Finding]
    summary: str
    tables: tuple[Table, ...]


def compare_contents(
    old: Package, new: Package, op_types: Collection[str], *, narrow: bool, with_api: bool
) -> Contents:
    """`op_types` name the reference kernels. With `narrow`, nothing but those kernels is compared."""
    if narrow:
        changes = file_changes(old, new, kernel_files(old, op_types) | kernel_files(new, op_types))
        findings = []
    else:
        with api_comparison(old, new) if with_api else nullcontext(list[Finding]) as api_findings:
            changes = file_changes(old, new, {*old.names, *new.names})
            findings = [*api_findings(), *requirement_findings(old, new)]
    findings += file_findings(changes, KernelNames(op_types))
    if not changes:
        return Contents(findings, "no file differs", ())
    counts = Counter(change.status for change in changes)
    tallies = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    return Contents(findings, f"files: {tallies}", (component_table(changes),))
