"""Changes to the inputs and outputs, judged by what they do to a caller."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from onnx import ValueInfoProto

from onnxdiff.diff.graph.dataflow import Role
from onnxdiff.diff.graph.structure import Structure
from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model
from onnxdiff.opsets.types import (
    Shape,
    type_parts,
    type_text,
)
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
        ours, theirs = _inputs(old, new)
        self.inputs = self._pair("input", ours, theirs, defaults | renamed[Role.INPUT])
        self.outputs = self._pair(
            "output", old.proto.graph.output[:], new.proto.graph.output[:], renamed[Role.OUTPUT]
        )
        tied = _newly_tied(self.inputs)
        for noun, pairs in (("input", self.inputs), ("output", self.outputs)):
            for before, after in pairs:
                self.findings += _type_findings(noun, before, after, tied)
        self.findings += self._default_findings()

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
                message, group = f"{title} was removed.", f"{noun} removed"
                self.findings.append(
                    removed.finding(
                        name,
                        name,
                        message,
                        old=type_text(value.type),
                        group=group * self._has_default(0, name),
                    )
                )
                continue
            positions.append(left[other].pop(0))
            pairs.append((value, theirs[positions[-1]]))
            if other != name:
                message, group = f"{title} is now {other!r}.", f"{noun} renamed"
                self.findings.append(
                    rename.finding(
                        name, name, message, old=name, new=other, group=group * self._has_default(0, name)
                    )
                )
        for position in sorted(position for rest in left.values() for position in rest):
            self.findings.append(
                self._added(noun, theirs[position], is_last=position > max(positions, default=-1))
            )
        if positions != sorted(positions):
            before, after = ([value.name for value in values] for values in (ours, theirs))
            message = f"The {noun}s are in another order."
            self.findings.append(
                rules.INTERFACE_REORDERED.finding(f"{noun}s", f"{noun}s", message, old=before, new=after)
            )
        return pairs

    def _added(self, noun: str, value: ValueInfoProto, *, is_last: bool) -> Finding:
        name, text, rule = value.name, type_text(value.type), _RULES[noun][0]
        if noun == "output":
            message = f"Output {name!r}, {text}, was added" + ("." if is_last else " ahead of others.")
            return rule.finding(name, name, message, new=text, severity=None if is_last else Severity.WARNING)
        if self._has_default(1, name) or value.type.HasField("optional_type"):
            message = f"Optional input {name!r}, {text}, was added."
            return rule.finding(
                name, name, message, new=text, severity=Severity.INFO, group="optional input added"
            )
        return rule.finding(name, name, f"Required input {name!r}, {text}, was added.", new=text)

    def _has_default(self, side: int, name: str) -> bool:
        graph = self._models[side].graph
        return name in graph.initializers and name in graph.input_positions

    def _default_findings(self) -> Iterator[Finding]:
        for before, after in self.inputs:
            had, has = self._has_default(0, before.name), self._has_default(1, after.name)
            if had != has:
                was, now = ("optional" if flag else "required" for flag in (had, has))
                message = f"Input {before.name!r} is now {now}."
                yield rules.INPUT_DEFAULT_CHANGED.finding(
                    before.name,
                    before.name,
                    message,
                    old=was,
                    new=now,
                    severity=Severity.INFO if has else None,
                )


def _inputs(old: Model, new: Model) -> list[list[ValueInfoProto]]:
    """Before IR 4 every initializer is listed as an input. That the list stays is no change to callers."""
    weights = {
        name for model in (old, new) if model.proto.ir_version < 4 for name in model.graph.initializers
    }
    return [
        [
            v
            for v in model.proto.graph.input
            if v.name not in weights or v.name not in model.graph.initializers
        ]
        for model in (old, new)
    ]


def _type_findings(
    noun: str, before: ValueInfoProto, after: ValueInfoProto, tied: set[str]
) -> Iterator[Finding]:
    (old_kind, old_shape), (new_kind, new_shape) = type_parts(before.type), type_parts(after.type)
    name, was, now = before.name, type_text(before.type), type_text(after.type)
    title = f"{noun.capitalize()} {name!r}"
    if old_kind != new_kind:
        yield rules.TYPE_CHANGED.finding(
            name, name, f"{title} changed from {was} to {now}.", old=was, new=now
        )
    elif old_shape != new_shape:
        verb, severity = _judge(noun == "input", old_shape, new_shape, tied)
        message = f"{title} {verb} from {was} to {now}."
        yield rules.SHAPE_CHANGED.finding(name, name, message, old=was, new=now, severity=severity)


def _judge(is_input: bool, old: Shape | None, new: Shape | None, tied: set[str]) -> tuple[str, Severity]:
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
