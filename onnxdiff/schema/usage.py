"""What a model takes from a registry, and whether a registry has it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxdiff.opsets.calls import UNKNOWN, Call
from onnxdiff.opsets.domains import domain_label
from onnxdiff.schema.records import Operator
from onnxdiff.schema.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Usage:
    ir_version: int
    opsets: Mapping[str, int]
    calls: frozenset[Call]
    element_types: frozenset[str] = frozenset()


def obstacles(usage: Usage, snapshot: Snapshot) -> list[str]:
    """Why the model is not valid for this registry. Domains that the registry lacks are not judged."""
    return list(dict.fromkeys(_obstacles(usage, snapshot)))


def _obstacles(usage: Usage, snapshot: Snapshot) -> Iterator[str]:
    if snapshot.ir_version is not None and usage.ir_version > snapshot.ir_version:
        yield f"IR version {usage.ir_version} is past its {snapshot.ir_version}"
    known = set(snapshot.opsets)
    for domain, opset in sorted(usage.opsets.items()):
        if domain in known and opset > snapshot.opsets[domain][1]:
            known.remove(domain)
            yield f"{domain_label(domain)} opset {opset} is past its {snapshot.opsets[domain][1]}"
    if snapshot.element_types:
        yield from (
            f"it lacks the type {each}" for each in sorted(usage.element_types - set(snapshot.element_types))
        )
    for call in sorted(usage.calls):
        operator = snapshot.resolve(call.domain, call.op_type, call.opset)
        if call.domain in known and operator:
            yield from _mismatches(call, operator)
        elif call.domain in known or (
            call.domain.startswith("ai.onnx.") and call.domain not in snapshot.opsets
        ):
            yield f"it has no {call.op_type} at opset {call.opset}"


def _mismatches(call: Call, operator: Operator) -> Iterator[str]:
    if operator.deprecated:
        yield f"{operator.label} is deprecated"
    written = dict(call.attributes)
    for name in written:
        # The checker lets through attributes that start with two underscores.
        if name not in operator.attributes and not name.startswith("__"):
            yield f"{operator.label} has no attribute {name}"
    for name, attribute in operator.attributes.items():
        if attribute.required and name not in written:
            yield f"{operator.label} needs the attribute {name}"
    count, inputs = len(call.input_types), operator.inputs
    is_open_ended = bool(inputs) and inputs[-1].option == "variadic"
    if any(each.option == "single" for each in inputs[count:]) or (count > len(inputs) and not is_open_ended):
        yield f"{operator.label} does not take {count} inputs"
        return
    sides = ("take", call.input_types, inputs), ("give", call.output_types, operator.outputs)
    for verb, types, parameters in sides:
        repeated = parameters[-1:] * len(types) if parameters and parameters[-1].option == "variadic" else ()
        for given, parameter in zip(types, parameters + repeated, strict=False):
            if given not in ("", UNKNOWN, *operator.types_of(parameter)):
                yield f"{operator.label} does not {verb} {given} as {parameter.name}"
