"""The findings between two registries, each rated by what it does to existing models."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Severity
from onnxdiff.opsets.calls import Call
from onnxdiff.opsets.domains import ML_DOMAIN, domain_label
from onnxdiff.opsets.semantics import OperatorVersion
from onnxdiff.rules import schemas as rules
from onnxdiff.schema.operator_versions import changes_in_place, changes_undone, removal_of, version_changes
from onnxdiff.schema.records import Operator
from onnxdiff.schema.signature import Change
from onnxdiff.schema.snapshot import Snapshot
from onnxdiff.schema.usage import Usage
from onnxdiff.util.wording import listed


def diff_snapshots(old: Snapshot, new: Snapshot, usages: Sequence[Usage] | None = None) -> list[Finding]:
    """With `usages`, only what reaches the nodes, opsets and types of those models."""
    old, new = comparable(old, new)
    findings = [*_opset_ranges(old, new, usages), *_ir_version(old, new, usages)]
    findings += _element_types(old, new, usages)
    used = None if usages is None else _used_versions(old, new, usages)
    for key in sorted(old.histories.keys() | new.histories.keys()):
        for operator, change in _history_changes(old, new, *key):
            if used is None or any(map(change.reaches, used.get(operator.key, ()))):
                findings.append(_finding(operator, change))
    return sorted(findings, key=lambda finding: finding.rule != rules.SEMANTICS_CHANGED.id)


def comparable(old: Snapshot, new: Snapshot) -> tuple[Snapshot, Snapshot]:
    """An opset says nothing about other domains, so they are left out on both sides."""
    domains = [domain for side in (old, new) if side.opset_view for domain in side.opsets]
    if len(set(domains)) > 1:
        raise InputError(f"cannot compare opsets of two domains, {listed(map(domain_label, domains))}")
    return (old.within(domains), new.within(domains)) if domains else (old, new)


def _used_versions(old: Snapshot, new: Snapshot, usages: Sequence[Usage]) -> dict[OperatorVersion, set[Call]]:
    used = defaultdict(set)
    for call in {call for usage in usages for call in usage.calls}:
        for side in (old, new):
            if old.opset_view and new.opset_view:
                # The model is to move between the two, so its own opset does not matter.
                versions = side.histories.get((call.domain, call.op_type), [])
            else:
                versions = list(filter(None, [side.resolve(call.domain, call.op_type, call.opset)]))
            for operator in versions:
                used[operator.key].add(call)
    return used


def _opset_ranges(old: Snapshot, new: Snapshot, usages: Sequence[Usage] | None) -> Iterator[Finding]:
    for domain in sorted(old.opsets.keys() | new.opsets.keys()):
        was, now = old.opsets.get(domain), new.opsets.get(domain)
        if was == now or not (usages is None or _separates(was, now, [u.opsets.get(domain) for u in usages])):
            continue
        name = domain_label(domain)
        if was is None or now is None:
            message = f"The domain {name} is {'gone' if was else 'new'}."
        elif was[0] == now[0]:
            message = f"{name} goes from opset {was[1]} to {now[1]}."
        else:
            message = f"{name} goes from opsets {was[0]}-{was[1]} to {now[0]}-{now[1]}."
        is_wider = was is None or (now is not None and now[0] <= was[0] and now[1] >= was[1])
        rule = rules.OPSETS_ADDED if is_wider else rules.OPSETS_REMOVED
        yield rule.finding(name, name, message, old=was and was[1], new=now and now[1])


def _separates(was: tuple[int, int] | None, now: tuple[int, int] | None, numbers: list[int | None]) -> bool:
    """Whether one of the numbers lies in one of the ranges only."""
    before, after = (range(bounds[0], bounds[1] + 1) if bounds else range(0) for bounds in (was, now))
    return any((number in before) != (number in after) for number in numbers if number is not None)


def _ir_version(old: Snapshot, new: Snapshot, usages: Sequence[Usage] | None) -> Iterator[Finding]:
    was, now = old.ir_version, new.ir_version
    if was is None or now is None or was == now:
        return
    if usages is None or _separates((0, was), (0, now), [usage.ir_version for usage in usages]):
        message = f"The IR version goes from {was} to {now}."
        severity = Severity.BREAKING if now < was else None
        yield rules.IR_VERSION_CHANGED.finding(
            "IR", "IR version", message, old=was, new=now, severity=severity
        )


def _element_types(old: Snapshot, new: Snapshot, usages: Sequence[Usage] | None) -> Iterator[Finding]:
    if not (old.element_types and new.element_types):
        return
    for rule, state, side, having, lacking in (
        (rules.ELEMENT_TYPES_REMOVED, "Removed", "old", old, new),
        (rules.ELEMENT_TYPES_ADDED, "New", "new", new, old),
    ):
        names = [name for name in having.element_types if name not in lacking.element_types]
        if usages is not None:
            names = [name for name in names if any(name in usage.element_types for usage in usages)]
        if names:
            finding = rule.finding(
                "TensorProto", "element types", f"{state} element types: {listed(names, 16)}."
            )
            yield replace(finding, old=names) if side == "old" else replace(finding, new=names)


def _history_changes(
    old: Snapshot, new: Snapshot, domain: str, name: str
) -> Iterator[tuple[Operator, Change]]:
    """The changes to one operator, each with the version whose users it concerns."""
    before = {operator.version: operator for operator in old.histories.get((domain, name), [])}
    after = {operator.version: operator for operator in new.histories.get((domain, name), [])}
    for version, operator in before.items():
        if version not in after:
            yield from ((operator, change) for change in _removal(old, new, operator))
        elif operator != after[version]:
            for change in changes_in_place(operator, after[version]):
                yield operator, replace(change, text=f"{change.text}, in place")
    for version, operator in after.items():
        if version not in before:
            yield from ((operator, change) for change in _addition(old, new, operator))


def _removal(old: Snapshot, new: Snapshot, operator: Operator) -> list[Change]:
    domain, name, version = operator.key
    if (domain, name) not in new.histories:
        return [Change(rules.OPERATOR_REMOVED, "is removed", old=version)]
    if old.opset_view and new.opset_view and (previous := old.resolve(domain, name, version - 1)):
        return changes_undone(previous, operator)
    return [removal_of(operator)]


def _addition(old: Snapshot, new: Snapshot, operator: Operator) -> Iterator[Change]:
    domain, name, version = operator.key
    was_released = domain in old.opsets and version <= old.opsets[domain][1]
    # In a released opset, the new version takes the place of whatever models there resolved to.
    previous = (was_released and old.resolve(domain, name, version)) or new.resolve(domain, name, version - 1)
    # Other domains stay at one version and grow within it.
    if was_released and (previous or domain in ("", ML_DOMAIN)):
        text = f"is added to opset {version}, which was already released"
        was = previous and previous.version
        yield Change(rules.RELEASED_OPSET_EXTENDED, text, was, version, part=_outline(operator))
    elif not previous:
        yield Change(rules.OPERATOR_ADDED, "is new", new=version, part=_outline(operator))
    if previous:
        # Models keep their opset through a new release, and meet a later version only when converted.
        is_met = was_released or (old.opset_view and new.opset_view)
        reaches_models = is_met and (domain, name) in old.histories
        for change in version_changes(
            previous, operator, new.element_types_in_use - old.element_types_in_use
        ):
            is_softened = (
                change.severity or change.rule.severity
            ) is Severity.BREAKING and not reaches_models
            yield replace(change, severity=Severity.WARNING) if is_softened else change


def _outline(operator: Operator) -> dict[str, Any]:
    record = operator.to_dict()
    return {key: record[key] for key in ("inputs", "outputs", "attributes", "constraints", "deprecated")}


def _finding(operator: Operator, change: Change) -> Finding:
    return change.rule.finding(
        operator.name,
        operator.label,
        f"{operator.label} {change.text}.",
        severity=change.severity,
        old=change.old,
        new=change.new,
        group=f"# operators {_in_plural(change.text)}",
        details={
            "domain": domain_label(operator.domain),
            "version": operator.version,
            "change": change.text,
            "part": change.part,
        },
    )


def _in_plural(text: str) -> str:
    verb, _, rest = text.partition(" ")
    verb = {"is": "are", "has": "have"}.get(verb) or verb.removesuffix("s")
    return f"{verb} {re.sub('^its ', 'their ', rest)}"
