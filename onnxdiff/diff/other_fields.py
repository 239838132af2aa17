"""Every field that no other part of the comparison reads, those of later onnx releases included."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from onnxdiff.findings import Finding
from onnxdiff.rules import models as rules

_COSMETIC = {"doc_string", "metadata_props", "quantization_annotation"}
_COSMETIC |= {"producer_name", "producer_version", "domain", "model_version"}
_LONGEST_SHOWN = 40


def other_fields(
    old: Message, new: Message, handled: Collection[str], subject: str, where: str
) -> list[Finding]:
    ours, theirs = unhandled(old, handled), unhandled(new, handled)
    if ours == theirs:
        return []
    findings = []
    for field in dict.fromkeys([*ours, *theirs]):
        rule = rules.METADATA_CHANGED if field in _COSMETIC else rules.FIELD_CHANGED
        for path, before, after in _differences(field, ours.get(field), theirs.get(field)):
            was, now = _brief(before), _brief(after)
            message = f"{path}: {was} -> {now}." if was != now else f"{path} differs."
            rest: dict[str, Any] = {"group": f"{path} changed", "details": {"field": path}}
            findings.append(rule.finding(subject, where, message, old=before, new=after, **rest))
    return findings


def unhandled(message: Message, handled: Collection[str]) -> dict[str, Any]:
    fields = {
        field.name: value for field, value in message.ListFields() if field.name not in handled and value
    }
    if unknown := UnknownFieldSet(message):
        fields["unknown fields"] = _unknown(unknown)
    return fields


def _differences(field: str, before: Any, after: Any) -> Iterator[tuple[str, Any, Any]]:
    if before == after:
        return
    if field == "metadata_props":
        ours, theirs = _by_key(before or ()), _by_key(after or ())
        keys = dict.fromkeys([*ours, *theirs])
        yield from (
            (f"metadata {k!r}", ours.get(k), theirs.get(k)) for k in keys if ours.get(k) != theirs.get(k)
        )
        return
    before, after = _plain(before), _plain(after)
    if not (isinstance(before, list | dict) and isinstance(after, list | dict)) or before == after:
        yield field, before, after
        return

    from deepdiff import DeepDiff

    tree = DeepDiff(before, after, view="tree", ignore_private_variables=False, threshold_to_diff_deeper=0)
    for level in (level for levels in tree.values() for level in levels):
        steps = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in level.path(output_format="list"))
        was, now = (
            value if isinstance(value, str | int | float | list | dict) else None
            for value in (level.t1, level.t2)
        )
        yield field + steps, was, now


def _by_key(entries: Any) -> dict[str, str]:
    values: dict[str, str] = {}
    for entry in entries:
        values[entry.key] = f"{values[entry.key]}, {entry.value}" if entry.key in values else entry.value
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return json_format.MessageToDict(value, preserving_proto_field_name=True)
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    return [_plain(item) for item in value]


def _unknown(fields: Any) -> list[str]:
    values = (field.data if isinstance(field.data, int | bytes) else _unknown(field.data) for field in fields)
    return [f"{field.field_number}: {value!r}" for field, value in zip(fields, values, strict=True)]


def _brief(value: Any) -> str:
    text = "unset" if value is None else repr(value)
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 3] + "..."
