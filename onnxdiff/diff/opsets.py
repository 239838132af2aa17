"""Opset imports and the IR version."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from onnx import FunctionProto

from onnxdiff.diff.alignment import Alignment, moved_domains
from onnxdiff.diff.graph.dataflow import Role
from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model
from onnxdiff.opsets.domains import domain_label
from onnxdiff.opsets.schemas import opsets_of
from onnxdiff.rules import models as rules

_MOST_SURVEYED = 20_000
"""Past so many nodes, the trial conversions for a range take several times as long as all the rest."""


def opset_records(old: Model, new: Model, used: Collection[str], size: int) -> list[dict[str, Any]]:
    """Each domain's versions. If any has moved, also the opsets at which each model is valid as it is."""
    ranges = [
        _ranges(model) if moved_domains(old, new) and size <= _MOST_SURVEYED else {} for model in (old, new)
    ]
    return [
        {
            "domain": domain_label(domain),
            "old": old.opsets.get(domain),
            "new": new.opsets.get(domain),
            "is_used": domain in used,
            "old_range": ranges[0].get(domain),
            "new_range": ranges[1].get(domain),
        }
        for domain in sorted(old.opsets.keys() | new.opsets.keys())
    ]


def _ranges(model: Model) -> Mapping[str, tuple[int, int]]:
    from onnxdiff.conversion.checker import blaming_invalid
    from onnxdiff.conversion.opset_ranges import unchanged_range

    with suppress(InputError), blaming_invalid(model):
        return unchanged_range(model)
    return {}


def opset_findings(
    old: Model, new: Model, alignment: Alignment, records: list[dict[str, Any]]
) -> Iterator[Finding]:
    yield from (change.finding for change in alignment.semantic_changes)
    local = _local_domains(old) ^ _local_domains(new)
    for record in records:
        is_moved = record["old"] is not None and record["new"] is not None
        if record["old"] != record["new"] and (is_moved or record["domain"] not in local):
            yield _import_changed("", record)
    for one, other in alignment.structure.pairs:
        if one.role is Role.FUNCTION:
            assert isinstance(one.scope.proto, FunctionProto) and isinstance(other.scope.proto, FunctionProto)
            ours, theirs = opsets_of(one.scope.proto.opset_import), opsets_of(other.scope.proto.opset_import)
            for domain in sorted(ours.keys() | theirs.keys()):
                before, after = ours.get(domain), theirs.get(domain)
                follows_model = (before, after) == (old.opsets.get(domain), new.opsets.get(domain))
                if before != after and not follows_model and domain not in local:
                    yield _import_changed(
                        one.where, {"domain": domain_label(domain), "old": before, "new": after}
                    )
    for node in alignment.decomposed_otherwise:
        text = f"{node.op_type} is decomposed in another way, with the same results"
        yield rules.DECOMPOSITION_CHANGED.finding(node.op_type, node.where, f"{text}.", group=text)
    if alignment.refusal:
        message = (
            f"The models were compared as they are, since neither converts: {alignment.refusal.rstrip('.')}."
        )
        yield rules.OPSETS_NOT_ALIGNED.finding("opsets", "", message)
    if (before := old.proto.ir_version) != (after := new.proto.ir_version):
        message = f"The IR version went from {before} to {after}."
        yield rules.IR_VERSION_CHANGED.finding("ir_version", "", message, old=before, new=after)


def _local_domains(model: Model) -> set[str]:
    """Those that hold nothing but the model's own functions, and so come and go with their names."""
    domains = {domain for domain, _, _ in model.function_protos}
    return domains and domains - {node.domain for node in model.walk() if not node.function} - {""}


def _import_changed(function: str, record: Mapping[str, Any]) -> Finding:
    domain, old, new = record["domain"], record["old"], record["new"]
    if old is None:
        message = f"Opset {domain} {new} is now imported."
    elif new is None:
        message = f"Opset {domain} {old} is no longer imported."
    else:
        message = f"Opset {domain} went from {old} to {new}."
    details = {key: record[key] for key in ("old_range", "new_range") if record.get(key)}
    if len(details) == 2:
        was, now = (f"{low}-{high}" if low != high else low for low, high in details.values())
        message += f" The old model is valid unchanged at {was}, the new at {now}."
    is_unused = record.get("is_used") is False
    severity = Severity.INFO if new is None or is_unused else None
    group = "import of an opset that no node uses changed" if is_unused else ""
    return rules.OPSET_CHANGED.finding(
        domain, function or domain, message, old=old, new=new, severity=severity, group=group, details=details
    )
