"""Comparing onnx releases, wheels, opsets and snapshots. Two shipped releases never import onnx."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING

from onnxdiff.errors import InputError
from onnxdiff.findings import Area, Finding, Outcome, Report, Severity, Table
from onnxdiff.opsets.domains import domain_label
from onnxdiff.releases import shipped
from onnxdiff.releases.packages import Package, Wheel
from onnxdiff.releases.sources import Source, open_source
from onnxdiff.rules import schemas as rules
from onnxdiff.rules.selection import EVERYTHING, Selection
from onnxdiff.rules.source_files import API_UNREAD
from onnxdiff.schema.diff import diff_snapshots
from onnxdiff.schema.records import element_type
from onnxdiff.schema.summary import schema_summary, with_named_groups
from onnxdiff.schema.usage import Call, Usage, obstacles
from onnxdiff.util.wording import counted, listed

if TYPE_CHECKING:
    from onnxdiff.model import ModelSource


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
    model: ModelSource | None = None,
    selection: Selection = EVERYTHING,
) -> Report:
    """`files` compares the packages' contents too, as two wheels always are. `model` narrows the report."""
    old, new = open_source(a, trust=trust), open_source(b, trust=trust)
    usage = None if model is None else usage_of(model)
    parts = _Parts()
    _compare_schemas(old, new, usage, parts)
    if usage:
        _judge_loading(old, new, usage, parts)
    is_asked = files or (bool(selection.only) and selection.covers(Area.SOURCE))
    packages = _packages(old, new, asked=is_asked) if selection.covers(Area.SOURCE) else None
    _compare_files(old, new, packages, usage, parts)
    findings = selection.keep(parts.findings)
    if selection.covers(Area.OPSET) and not selection.covers(Area.SCHEMA):
        # The opsets come from the schemas, so those being unread still counts.
        findings += [finding for finding in parts.findings if finding.rule == rules.SCHEMAS_UNREAD.id]
    scope = " in what was selected" * (not selection.is_everything) + " for this model" * bool(usage)
    outcome, verdict = _verdict(findings, scope, "" if packages else " in the schemas")
    areas = {label: Area.SCHEMA if label in ("types", "model") else Area(label) for label in parts.summary}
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


def usage_of(source: ModelSource) -> Usage:
    """The operators of a model at every depth, with the attributes and types that they are given."""
    from onnx import TensorProto, helper

    from onnxdiff.model import load
    from onnxdiff.model.traversal import tensors
    from onnxdiff.opsets.types import type_string

    model = load(source)
    known = filter(None, TensorProto.DataType.values())
    names = {number: type_string(helper.make_tensor_type_proto(number, None)) for number in known}
    element_types = {tensor.data_type for tensor in tensors(model.proto)}
    element_types.update(map(model.graph.elem_type, model.graph.inputs))
    calls = set()
    # A function's nodes have types only as its calls see them.
    for node in (*model.walk(), *(model.graph.executed() if model.functions else ())):
        if node.function is None and node.opset is not None:
            inputs = [node.scope.elem_type(name) if name else 0 for name in node.inputs]
            element_types.update(inputs, map(node.scope.elem_type, filter(None, node.outputs)))
            types = tuple(names.get(number, "") for number in inputs)
            calls.add(
                Call(node.domain, node.op_type, node.opset, tuple(sorted(node.attribute_protos())), types)
            )
    used_types = frozenset(element_type(names[number]) for number in element_types if number in names)
    return Usage(model.proto.ir_version, dict(model.opsets), frozenset(calls), used_types)


def _compare_schemas(old: Source, new: Source, usage: Usage | None, parts: _Parts) -> None:
    if old.snapshot and new.snapshot:
        parts.findings += diff_snapshots(old.snapshot, new.snapshot, [usage] if usage else None)
        parts.summary |= schema_summary(old.snapshot, new.snapshot, parts.findings)
    for source in (old, new):
        if source.snapshot is None:
            message = f"The schemas of {source.label} were not read: {source.unread}."
            parts.findings.append(rules.SCHEMAS_UNREAD.finding(source.label, source.label, message))
            parts.summary["schema"] = "not read"


def _judge_loading(old: Source, new: Source, usage: Usage, parts: _Parts) -> None:
    answers = [f"uses {counted(len({(call.domain, call.op_type) for call in usage.calls}), 'operator')}"]
    for source, severity in ((old, Severity.WARNING), (new, Severity.BREAKING)):
        if source.snapshot is None or source.snapshot.opset_view:
            continue
        if reasons := obstacles(usage, source.snapshot):
            message = f"{source.label} cannot load the model: {'; '.join(reasons[:3])}."
            finding = rules.MODEL_UNSUPPORTED.finding(
                source.label, source.label, message, severity=severity, details={"reasons": reasons}
            )
            parts.findings.insert(0, finding)
        unjudged = sorted({call.domain for call in usage.calls} - source.snapshot.opsets.keys())
        caveat = f" (operators of {listed(map(domain_label, unjudged))} not checked)" if unjudged else ""
        answers.append(f"{source.label} cannot load it" if reasons else f"{source.label} can load it{caveat}")
    parts.summary["model"] = "; ".join(answers)


def _compare_files(
    old: Source, new: Source, packages: tuple[Package, Package] | None, usage: Usage | None, parts: _Parts
) -> None:
    wheels = [source.package for source in (old, new) if isinstance(source.package, Wheel)]
    # A full comparison reads whatever differs, and so meets any damage itself.
    for wheel in wheels if usage or not packages else ():
        wheel.check_integrity()
    if packages:
        from onnxdiff.releases.contents.compare import compare_contents

        registries = [source.snapshot or shipped.newest() for source in (old, new)]
        known = {name for registry in registries for _, name in registry.histories}
        op_types = {call.op_type for call in usage.calls} if usage else known
        contents = compare_contents(*packages, op_types, narrow=bool(usage))
        parts.findings += contents.findings
        parts.summary["source"], parts.tables = contents.summary, contents.tables
    elif old.has_files and new.has_files:
        parts.summary["source"] = "files not compared; --files does that"


def _packages(old: Source, new: Source, *, asked: bool) -> tuple[Package, Package] | None:
    if asked or (old.is_local_wheel and new.is_local_wheel):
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
    if not real:
        return Outcome.PASSED, f"Nothing differs{scope or extent}{' beyond cosmetics' if findings else ''}."
    return Outcome.FAILED, f"They differ{scope}: {', '.join(_by_severity(real))}."


def _by_severity(findings: Sequence[Finding]) -> Iterator[str]:
    counts = Counter(finding.severity for finding in findings)
    yield f"{counts[Severity.BREAKING]:,} breaking" if counts[Severity.BREAKING] else "nothing breaking"
    if counts[Severity.WARNING]:
        yield counted(counts[Severity.WARNING], "warning")
    if counts[Severity.INFO]:
        yield f"{counts[Severity.INFO]:,} info"
