"""Changes to the inputs and outputs, judged by what they do to a caller."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from onnx import ValueInfoProto

from onnxdiff.diff.graph.dataflow import Role
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.findings import Finding, Rule, Severity
from onnxdiff.model import Model
from onnxdiff.opsets.types import Shape, type_parts, type_text
from onnxdiff.rules import models as rules

_RULES = {
    "input": (rules.INPUT_ADDED, rules.INPUT_REMOVED, rules.INPUT_RENAMED),
    "output": (rules.OUTPUT_ADDED, rules.OUTPUT_REMOVED, rules.OUTPUT_RENAMED),
}
ValuePair = tuple[ValueInfoProto, ValueInfoProto]


class Interface:
    def __init__(self, old: Model, new: Model, structure: Structure) -> None:
        self.findings: list[Finding] = []
        self._models = old, new
        renamed = {
            role: {a.name: b.name for a, b in structure.pairs if a.role is role}
            for role in (Role.INPUT, Role.OUTPUT)
        }
        defaults = {a.name: b.name for a, b in structure.constants if a.name != b.name and a.is_default}
        self.inputs = self._pair(
            "input", _inputs(old, new), _inputs(new, old), defaults | renamed[Role.INPUT]
        )
        self.outputs = self._pair(
            "output", old.proto.graph.output[:], new.proto.graph.output[:], renamed[Role.OUTPUT]
        )
        tied = _newly_tied(self.inputs)
        for noun, pairs in (("input", self.inputs), ("output", self.outputs)):
            for before, after in pairs:
                self._compare_types(noun, before, after, tied)
        self._compare_defaults()

    def _report(self, rule: Rule, name: str, message: str, **rest: Any) -> None:
        self.findings.append(rule.finding(name, name, message, **rest))

    def _pair(
        self, noun: str, ours: list[ValueInfoProto], theirs: list[ValueInfoProto], renamed: Mapping[str, str]
    ) -> list[ValuePair]:
        _, removed, rename = _RULES[noun]
        left: dict[str, list[int]] = defaultdict(list)
        for position, value in enumerate(theirs):
            left[value.name].append(position)
        names, pairs, positions = {value.name for value in ours}, [], []
        for value in ours:
            name, title = value.name, f"{noun.capitalize()} {value.name!r}"
            other = name if left[name] or renamed.get(name, name) in names else renamed[name]
            if not left[other]:
                group = f"{noun} removed" * self._has_default(0, name)
                self._report(removed, name, f"{title} was removed.", old=type_text(value.type), group=group)
                continue
            positions.append(left[other].pop(0))
            pairs.append((value, theirs[positions[-1]]))
            if other != name:
                group = f"{noun} renamed" * self._has_default(0, name)
                self._report(rename, name, f"{title} is now {other!r}.", old=name, new=other, group=group)
        for position in sorted(position for rest in left.values() for position in rest):
            self._report_added(noun, theirs[position], is_last=position > max(positions, default=-1))
        if positions != sorted(positions):
            before, after = ([value.name for value in values] for values in (ours, theirs))
            message = f"The {noun}s are in another order."
            self._report(rules.INTERFACE_REORDERED, f"{noun}s", message, old=before, new=after)
        return pairs

    def _report_added(self, noun: str, value: ValueInfoProto, *, is_last: bool) -> None:
        name, text, rule = value.name, type_text(value.type), _RULES[noun][0]
        if noun == "output":
            message = f"Output {name!r}, {text}, was added" + ("." if is_last else " ahead of others.")
            self._report(rule, name, message, new=text, severity=None if is_last else Severity.WARNING)
        elif self._has_default(1, name) or value.type.HasField("optional_type"):
            message = f"Optional input {name!r}, {text}, was added."
            self._report(rule, name, message, new=text, severity=Severity.INFO, group="optional input added")
        else:
            self._report(rule, name, f"Required input {name!r}, {text}, was added.", new=text)

    def _has_default(self, side: int, name: str) -> bool:
        graph = self._models[side].graph
        return name in graph.initializers and name in graph.input_positions

    def _compare_defaults(self) -> None:
        for before, after in self.inputs:
            had, has = self._has_default(0, before.name), self._has_default(1, after.name)
            if had != has:
                was, now = ("optional" if flag else "required" for flag in (had, has))
                name, severity = before.name, Severity.INFO if has else None
                message = f"Input {name!r} is now {now}."
                self._report(rules.INPUT_DEFAULT_CHANGED, name, message, old=was, new=now, severity=severity)

    def _compare_types(self, noun: str, old: ValueInfoProto, new: ValueInfoProto, tied: set[str]) -> None:
        (old_kind, old_shape), (new_kind, new_shape) = type_parts(old.type), type_parts(new.type)
        if old_kind != new_kind:
            rule, verb, severity = rules.TYPE_CHANGED, "changed", None
        elif old_shape != new_shape:
            rule = rules.SHAPE_CHANGED
            verb, severity = _shape_change(noun == "input", old_shape, new_shape, tied)
        else:
            return
        was, now = type_text(old.type), type_text(new.type)
        message = f"{noun.capitalize()} {old.name!r} {verb} from {was} to {now}."
        self._report(rule, old.name, message, old=was, new=now, severity=severity)


def _inputs(model: Model, other: Model) -> list[ValueInfoProto]:
    """Before IR 4 every initializer is listed as an input. That the list stays is no change to callers."""
    listed = {name for m in (model, other) if m.proto.ir_version < 4 for name in m.graph.initializers}
    weights = listed.intersection(model.graph.initializers)
    return [value for value in model.proto.graph.input if value.name not in weights]


def _shape_change(
    is_input: bool, old: Shape | None, new: Shape | None, tied: set[str]
) -> tuple[str, Severity]:
    if old is None or new is None:
        is_narrower, is_wider = old is None, new is None
    elif len(old) != len(new):
        return "changed", Severity.BREAKING
    else:
        dims = [(isinstance(a, int), isinstance(b, int), b) for a, b in zip(old, new, strict=True) if a != b]
        if any(was_fixed and is_fixed for was_fixed, is_fixed, _ in dims):
            return "changed", Severity.BREAKING
        is_narrower = any(is_fixed or (is_input and dim in tied) for _, is_fixed, dim in dims)
        is_wider = any(was_fixed for was_fixed, _, _ in dims)
    if is_narrower and is_input:
        return "narrowed", Severity.BREAKING
    if is_wider:
        return "widened", Severity.INFO if is_input else Severity.WARNING
    return "narrowed" if is_narrower else "has other dimension names, going", Severity.INFO


def _newly_tied(inputs: Iterable[ValuePair]) -> set[str]:
    """The new dimension names that force sizes to be equal which were free to differ."""
    formerly: dict[str, Counter[Hashable]] = defaultdict(Counter)
    for before, after in inputs:
        for old, new in zip(type_parts(before.type)[1] or (), type_parts(after.type)[1] or (), strict=False):
            if isinstance(new, str):
                formerly[new][object() if old is None else old] += 1
    return {name for name, dims in formerly.items() if len(dims) > 1}
