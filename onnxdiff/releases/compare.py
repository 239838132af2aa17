"""Comparing onnx releases, wheels, opsets and snapshots. Two shipped releases never import onnx."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING

from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Finding, Outcome, Report, Severity, Table
from onnxdiff.releases import shipped
from onnxdiff.releases.model_usage import loading, usages_of
from onnxdiff.releases.packages import Package, Wheel
from onnxdiff.releases.sources import Source, open_source
from onnxdiff.rules import schemas as rules
from onnxdiff.rules.selection import EVERYTHING, Selection
from onnxdiff.rules.source_files import API_UNREAD, CODE_UNREAD
from onnxdiff.schema.diff import diff_snapshots
from onnxdiff.schema.summary import schema_summary, with_named_groups
from onnxdiff.schema.usage import Usage
from onnxdiff.util.wording import counted, listed

if TYPE_CHECKING:
    from onnxdiff.model import ModelSource


_AREAS = {"types": Area.SCHEMA, "model": Area.SCHEMA, "code": Area.SOURCE}


@dataclass
class _Parts:
    findings: list[Finding] = field(default_factory=list)
    summary: dict[str, str] = field(default_factory=dict)
    tables: tuple[Table, ...] = ()


def compare_releases(
    a: str | PathLike[str],
    b: str | PathLike[str],
    *,
    files: bool = False,
    trust: bool = False,
    models: Mapping[str, ModelSource] | None = None,
    code: Sequence[str | PathLike[str]] = (),
    selection: Selection = EVERYTHING,
) -> Report:
    """`files` compares the packages' contents too, as two wheels always are.

    `models` are models and folders by name, and `code` Python files and folders. They narrow the report.
    """
    if code and not selection.covers(Area.SOURCE):
        raise InputError("--only and --ignore leave out all that --code finds")
    old, new = open_source(a, trust=trust), open_source(b, trust=trust)
    named = usages_of(models) if models else {}
    usages, parts = list(named.values()), _Parts()
    if usages or not code:
        _compare_schemas(old, new, named, parts)
    else:
        parts.summary["schema"] = "left out; --model keeps what concerns a model"
    if code:
        _compare_for_code(old, new, code, parts)
    packages = None
    if files or not code:
        packages = _packages(old, new, selection, asked=files)
        _compare_files(old, new, packages, usages, parts, with_api=not code)
    findings = selection.keep(parts.findings)
    if selection.covers(Area.OPSET) and not selection.covers(Area.SCHEMA):
        # The opsets come from the schemas, so those being unread still counts.
        findings += [finding for finding in parts.findings if finding.rule == rules.SCHEMAS_UNREAD.id]
    scope = _scope(selection, len(usages), bool(code))
    outcome, verdict = _verdict(findings, scope, "" if packages else " in the schemas")
    areas = {label: _AREAS.get(label) or Area(label) for label in parts.summary}
    return Report(
        "releases",
        f"{old.label} -> {new.label}",
        outcome,
        verdict,
        with_named_groups(findings),
        {
            label: line if selection.covers(areas[label]) else "ignored"
            for label, line in parts.summary.items()
        },
        parts.tables,
        {side: source.snapshot and source.snapshot.header() for side, source in (("old", old), ("new", new))},
    )


def _scope(selection: Selection, models: int, has_code: bool) -> str:
    concerns = [*["these models" if models > 1 else "this model"] * bool(models), *["this code"] * has_code]
    return " in what was selected" * (not selection.is_everything) + f" for {listed(concerns)}" * bool(
        concerns
    )


def _compare_schemas(old: Source, new: Source, usages: dict[str, Usage], parts: _Parts) -> None:
    if usages:
        parts.findings, loads = loading(old, new, usages)
    if old.snapshot and new.snapshot:
        parts.findings += diff_snapshots(old.snapshot, new.snapshot, list(usages.values()) or None)
        parts.summary |= schema_summary(old.snapshot, new.snapshot, parts.findings)
    for source in (old, new):
        if source.snapshot is None:
            message = f"The schemas of {source.label} were not read: {source.unread}."
            parts.findings.append(rules.SCHEMAS_UNREAD.finding(source.label, source.label, message))
            parts.summary["schema"] = "not read"
    if usages:
        parts.summary["model"] = loads


def _compare_for_code(old: Source, new: Source, paths: Sequence[str | PathLike[str]], parts: _Parts) -> None:
    from onnxdiff.releases.user_code.breaks import code_findings
    from onnxdiff.releases.user_code.files import read_code

    code = read_code(paths)
    findings, parts.summary["code"] = code_findings(old.files(), new.files(), code)
    parts.findings += findings


def _compare_files(
    old: Source,
    new: Source,
    packages: tuple[Package, Package] | None,
    usages: list[Usage],
    parts: _Parts,
    *,
    with_api: bool,
) -> None:
    wheels = [source.package for source in (old, new) if isinstance(source.package, Wheel)]
    # A full comparison reads whatever differs, and so meets any damage itself.
    for wheel in wheels if usages or not packages else ():
        wheel.check_integrity()
    if packages:
        from onnxdiff.releases.contents.compare import compare_contents

        registries = [source.snapshot or shipped.newest() for source in (old, new)]
        known = {name for registry in registries for _, name in registry.histories}
        op_types = {call.op_type for usage in usages for call in usage.calls} if usages else known
        contents = compare_contents(*packages, op_types, narrow=bool(usages), with_api=with_api)
        parts.findings += contents.findings
        parts.summary["source"], parts.tables = contents.summary, contents.tables
    elif old.has_files and new.has_files:
        parts.summary["source"] = "files not compared; --files does that"


def _packages(
    old: Source, new: Source, selection: Selection, *, asked: bool
) -> tuple[Package, Package] | None:
    if not selection.covers(Area.SOURCE):
        return None
    if asked or selection.only or (old.is_local_wheel and new.is_local_wheel):
        return old.files(), new.files()
    if old.snapshot is None or new.snapshot is None:
        # Files are all that is left to compare, if the other side has any.
        with suppress(InputError):
            return old.files(), new.files()
    return None


def _verdict(findings: Sequence[Finding], scope: str, extent: str) -> tuple[Outcome, str]:
    real = [finding for finding in findings if finding.area is not Area.COSMETIC]
    for rule, what in ((rules.SCHEMAS_UNREAD, "the schemas were"), (API_UNREAD, "the Python API was")):
        if any(finding.rule == rule.id for finding in real):
            return Outcome.UNDECIDED, f"Could not tell: {what} not read."
    unread = [finding for finding in real if finding.rule == CODE_UNREAD.id]
    if unread and not any(finding.severity is Severity.BREAKING for finding in real):
        return Outcome.UNDECIDED, f"Could not tell: {counted(len(unread), 'file')} could not be parsed."
    if not real:
        return Outcome.PASSED, f"Nothing differs{scope or extent}{' beyond cosmetics' if findings else ''}."
    return Outcome.FAILED, f"They differ{scope}: {', '.join(by_severity(real))}."


def by_severity(findings: Sequence[Finding]) -> Iterator[str]:
    counts = Counter(finding.severity for finding in findings)
    yield f"{counts[Severity.BREAKING]:,} breaking" if counts[Severity.BREAKING] else "nothing breaking"
    if counts[Severity.WARNING]:
        yield counted(counts[Severity.WARNING], "warning")
    if counts[Severity.INFO]:
        yield f"{counts[Severity.INFO]:,} info"
