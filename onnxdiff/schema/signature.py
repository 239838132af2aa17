"""What differs between two records of an operator: two versions, or one version in two releases."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

from onnxdiff.findings import Rule, Severity
from onnxdiff.rules import schemas as rules
from onnxdiff.schema import reach
from onnxdiff.schema.reach import Reach, Slot
from onnxdiff.schema.records import Operator, Parameter, element_type
from onnxdiff.util.wording import listed, natural_order

Record = dict[str, dict[Any, dict[str, Any]]]
Slots = dict[tuple[str, int], list[Slot]]
"""By a record's section and key, the parameter in each of the two operators that has it."""


@dataclass(frozen=True, slots=True)
class Change:
    rule: Rule
    text: str
    """What the operator does, to follow its name: `gains int4 and uint4`."""
    old: Any = None
    new: Any = None
    severity: Severity | None = None
    """Where it is not the rule's: what the change would do to a model that met it unconverted."""
    part: Any = None
    """What it is about, where the rule and the two values leave that open. An acceptance is tied to it."""
    reaches: Reach = reach.always
    """Whether it concerns a node that uses the operator in this way."""


def signature_changes(old: Operator, new: Operator, novel: Set[str] = frozenset()) -> list[Change]:
    """The changes to attributes, inputs, outputs and types.

    Gaining `novel` element types is a change of its own, so that it reads alike for every operator.
    """
    pairs = {"input": _pair(old.inputs, new.inputs), "output": _pair(old.outputs, new.outputs)}
    before, after = _record(old, pairs, 0), _record(new, pairs, 1)
    slots = {
        (side, key): [Slot(op, side, at) for op, at in zip((old, new), pair, strict=True) if at is not None]
        for side in pairs
        for key, pair in enumerate(pairs[side])
    }
    kept = (both for both in slots.values() if both[1:])
    matched = [(f"{now.side} {now.parameter.name}", was, now) for was, now in kept]
    changes = [*_attributes_made_inputs(before, after, slots), *_record_changes(before, after, slots)]
    return [*changes, *_type_changes(matched, novel), *_newly_tied_types(matched)]


def _pair(old: Sequence[Parameter], new: Sequence[Parameter]) -> list[tuple[int | None, int | None]]:
    """Positions that hold the same parameter: by its name where that stays, otherwise by place."""
    old_names, new_names = ([parameter.name for parameter in side] for side in (old, new))
    matches: dict[int, int] = {}
    for position, name in enumerate(old_names):
        is_renamed = name not in new_names and position < len(new) and new_names[position] not in old_names
        if is_renamed or new_names[position : position + 1] == [name]:
            matches[position] = position
        elif name in new_names:
            matches[position] = new_names.index(name)
    added = [(None, position) for position in range(len(new)) if position not in matches.values()]
    return [*((position, matches.get(position)) for position in range(len(old))), *added]


def _record(operator: Operator, pairs: dict[str, list[tuple[int | None, int | None]]], which: int) -> Record:
    """One operator's side of the comparison. Paired parameters get the same key in both records."""
    record: Record = {"attribute": {}}
    for name, each in sorted(operator.attributes.items()):
        record["attribute"][name] = {"name": name, **asdict(each), "default": json.dumps(each.default)}
    # An acceptance is tied to these fields. Types are compared on their own.
    fields = [field for field in Parameter.__slots__ if field != "type"]
    for side, parameters in (("input", operator.inputs), ("output", operator.outputs)):
        record[side] = {
            key: {"position": position} | {field: getattr(parameters[position], field) for field in fields}
            for key, pair in enumerate(pairs[side])
            if (position := pair[which]) is not None
        }
    return record


def _attributes_made_inputs(before: Record, after: Record, slots: Slots) -> Iterator[Change]:
    """An attribute that becomes an input is one edit, so both halves leave the records."""
    added = {
        entry["name"].lower(): key for key, entry in after["input"].items() if key not in before["input"]
    }
    for name in sorted(before["attribute"].keys() - after["attribute"].keys()):
        if name.lower() in added:
            del before["attribute"][name]
            entry = after["input"].pop(key := added.pop(name.lower()))
            text = f"takes {name} as an input, not as an attribute"
            reaches = reach.either(reach.sets(name), _addition("input", entry, slots["input", key]).reaches)
            yield Change(rules.ATTRIBUTE_BECAME_INPUT, text, name, entry["name"], reaches=reaches)


def _record_changes(before: Record, after: Record, slots: Slots) -> Iterator[Change]:
    for section, was in before.items():
        now = after[section]
        describe = _attribute_change if section == "attribute" else _parameter_change
        yield from (
            _removal(section, was[key], slots.get((section, key), [])) for key in was if key not in now
        )
        yield from (
            _addition(section, now[key], slots.get((section, key), [])) for key in now if key not in was
        )
        for key in sorted(was.keys() & now.keys()):
            name = now[key]["name"]
            for field in sorted(field for field, value in was[key].items() if value != now[key][field]):
                if change := describe(f"{section} {name}", field, was[key][field], now[key][field]):
                    reaches = _reach_of(name, field, slots.get((section, key), []))
                    yield replace(change, part=[section, name, field], reaches=reaches)


def _reach_of(name: str, field: str, slots: list[Slot]) -> Reach:
    """Of a change to one field of a parameter or, without `slots`, of an attribute."""
    if not slots:
        return reach.sets(name) if field == "type" else reach.omits(name)
    if field == "homogeneous":
        return reach.mixes_types(slots[1])
    if field == "min_count":
        fewest = max(slot.parameter.min_count or 0 for slot in slots)
        return lambda call: len(slots[1].written(call)) < fewest
    if field == "option" and not any((slot.parameter.min_count or 0) > 1 for slot in slots):
        return reach.has_other_count(*slots)
    return reach.always if field == "option" else reach.uses(*slots)


def _removal(section: str, entry: dict[str, Any], slots: list[Slot]) -> Change:
    name = entry["name"]
    rule = rules.PARAMETER_REMOVED if slots else rules.ATTRIBUTE_REMOVED
    reaches = reach.uses(*slots) if slots else reach.sets(name)
    return Change(rule, f"loses the {section} {name}", old=name, part=section, reaches=reaches)


def _addition(section: str, entry: dict[str, Any], slots: list[Slot]) -> Change:
    if section == "attribute":
        rule, is_needed, is_used = rules.ATTRIBUTE_ADDED, entry["required"], reach.sets(entry["name"])
    else:
        rule, is_needed = rules.PARAMETER_ADDED, entry["option"] == "single" or bool(entry["min_count"])
        is_used = reach.uses(*slots)
    text = f"gains the {'required' if is_needed else 'optional'} {section} {entry['name']}"
    severity, reaches = (Severity.BREAKING, reach.always) if is_needed else (None, is_used)
    return Change(rule, text, new=entry["name"], severity=severity, part={section: entry}, reaches=reaches)


def _attribute_change(what: str, field: str, was: Any, now: Any) -> Change:
    if field == "type":
        return Change(rules.ATTRIBUTE_CHANGED, f"changes the {what} from {was} to {now}", was, now)
    if field == "required":
        text = f"makes the {what} {'required' if now else 'optional'}"
        return Change(rules.ATTRIBUTE_CHANGED, text, was, now, None if now else Severity.INFO)
    old, new = json.loads(was), json.loads(now)
    if old is None:
        return Change(rules.DEFAULT_CHANGED, f"gives the {what} the default {now}", old, new, Severity.INFO)
    if new is None:
        return Change(
            rules.DEFAULT_CHANGED, f"drops the default {was} of the {what}", old, new, Severity.WARNING
        )
    return Change(rules.DEFAULT_CHANGED, f"changes the default of the {what} from {was} to {now}", old, new)


def _parameter_change(what: str, field: str, was: Any, now: Any) -> Change | None:
    if was is None or now is None:
        return None
    if field == "name":
        return Change(rules.PARAMETER_DESCRIBED, f"renames the {what.split()[0]} {was} to {now}", was, now)
    if field == "differentiable":
        text = f"marks the {what} as {'' if now else 'non-'}differentiable"
        return Change(rules.PARAMETER_DESCRIBED, text, was, now)
    if field == "position":
        text, is_stricter = f"moves the {what} from position {was} to {now}", True
    elif field == "min_count":
        text, is_stricter = f"needs at least {now} of the {what}, not {was}", now > was
    elif field == "homogeneous":
        text, is_stricter = f"{'needs one type' if now else 'allows mixed types'} in the {what}", now
    else:
        text, is_stricter = f"makes the {what} {'required' if now == 'single' else now}", was != "single"
    return Change(rules.ARITY_CHANGED, text, was, now, None if is_stricter else Severity.INFO)


Matched = Sequence[tuple[str, Slot, Slot]]


def _allowed(slot: Slot) -> frozenset[str]:
    return slot.operator.types_of(slot.parameter)


def _type_changes(matched: Matched, novel: Set[str]) -> Iterator[Change]:
    """Types are compared for each parameter, because type variables are freely renamed and split."""

    def reaches(types: dict[str, list[str]]) -> Reach:
        return reach.has_type(
            (slot, types[what]) for what, *both in matched if what in types for slot in both
        )

    types = [(what, _allowed(was), _allowed(now)) for what, was, now in matched]
    if lost := {what: sorted(was - now) for what, was, now in types if was - now}:
        yield Change(rules.TYPES_REMOVED, f"loses {_type_names(lost)}", old=lost, reaches=reaches(lost))
    for is_novel in (True, False):
        gains = (
            (what, sorted(each for each in now - was if (element_type(each) in novel) == is_novel))
            for what, was, now in types
        )
        if gained := {what: names for what, names in gains if names}:
            yield Change(
                rules.TYPES_ADDED, f"gains {_type_names(gained)}", new=gained, reaches=reaches(gained)
            )


def _type_names(by_parameter: dict[str, list[str]]) -> str:
    """Element types by name. Sequences, optionals and maps show only where they are the news."""
    types = {each for names in by_parameter.values() for each in names}
    tensors = {found[1] for each in types if (found := re.fullmatch(r"tensor\((\w+)\)", each))}
    containers = {
        f"{each.partition('(')[0].replace('seq', 'sequence')} types"
        for each in types
        if element_type(each) not in tensors
    }
    return listed([*sorted(tensors, key=natural_order), *sorted(containers)], most=10)


def _newly_tied_types(matched: Matched) -> Iterator[Change]:
    inputs = [(was, now) for _, was, now in matched if now.side == "input"]
    for olds, news in (zip(*two, strict=True) for two in combinations(inputs, 2)):
        could_differ = olds[0].parameter.type != olds[1].parameter.type
        could_differ &= len(_allowed(olds[0]) | _allowed(olds[1])) > 1
        first, second = (slot.parameter for slot in news)
        if could_differ and first.type == second.type and len(_allowed(news[0])) > 1:
            text = f"needs the inputs {first.name} and {second.name} to have one type"
            yield Change(
                rules.TYPES_TIED, text, new=[first.name, second.name], reaches=reach.mixes_types(*olds)
            )
