"""Checking a node against its schema. onnx's checker misses much of this."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto
from onnx.defs import OpSchema

from onnxdiff.opsets.schemas import schema_at
from onnxdiff.opsets.types import type_name
from onnxdiff.util.wording import counted


class Parameter(NamedTuple):
    variable: str
    """Such as "T"."""
    allowed: frozenset[str]
    is_homogeneous: bool
    is_required: bool


class Signature:
    """What a schema asks of a node, read once: onnx builds its lists anew on every access."""

    def __init__(self, schema: OpSchema) -> None:
        allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
        single = OpSchema.FormalParameterOption.Single
        self.inputs, self.outputs = (
            [
                Parameter(
                    t := p.type_str, frozenset(allowed.get(t, [t])), p.is_homogeneous, p.option == single
                )
                for p in side
            ]
            for side in (schema.inputs, schema.outputs)
        )
        self.name = f"{schema.name}-{schema.since_version}"
        self.input_names = [parameter.name for parameter in schema.inputs]
        self.min_inputs, self.max_inputs, self.max_outputs = (
            schema.min_input,
            schema.max_input,
            schema.max_output,
        )
        self.attributes = {name: spec.type.value for name, spec in schema.attributes.items()}  # type: ignore[attr-defined]
        self._required = frozenset(name for name, spec in schema.attributes.items() if spec.required)

    def parameters(self, count: int, is_input: bool) -> list[Parameter]:
        """One for each of that many inputs or outputs. A variadic one repeats."""
        side = self.inputs if is_input else self.outputs
        return (side + side[-1:] * count)[:count]

    def error(self, inputs: Sequence[str], outputs: Sequence[str], attributes: Collection[str]) -> str:
        # The checker, too, lets tools leave notes under names that start with two underscores.
        if unknown := [name for name in attributes if name not in self.attributes and name[:2] != "__"]:
            return f"{self.name} has no attribute `{unknown[0]}`"
        if missing := self._required.difference(attributes):
            return f"{self.name} needs the attribute `{min(missing)}`"
        if any(inputs[self.max_inputs :]):
            return f"{self.name} has at most {counted(self.max_inputs, 'input')}"
        if any(outputs[self.max_outputs :]):
            return f"{self.name} has at most {counted(self.max_outputs, 'output')}"
        omitted = "" in inputs and any(
            p.is_required > bool(x) for p, x in zip(self.inputs, inputs, strict=False)
        )
        return f"{self.name} lacks a required input" if omitted or len(inputs) < self.min_inputs else ""

    def typed_error(self, inputs: Sequence[str], outputs: Sequence[str], kinds: Mapping[str, int]) -> str:
        """As `error`, of attributes with these types. Models older than IR 2 state none."""
        if error := self.error(inputs, outputs, kinds):
            return error
        for name, kind in kinds.items():
            if kind and kind != (wanted := self.attributes.get(name, kind)):
                found, due = (AttributeProto.AttributeType.Name(each) for each in (kind, wanted))
                return f"the attribute `{name}` of {self.name} is of type {found}, not {due}"
        return ""

    def check_types(self, inputs: Sequence[Any]) -> None:
        """NumPy would promote mixed types, and so run a model that no other runtime loads."""
        bound: dict[str, Any] = {}
        for formal, value in zip(self.parameters(len(inputs), True), inputs, strict=True):
            dtype = getattr(value, "dtype", None)
            if (
                formal.is_homogeneous
                and dtype is not None
                and bound.setdefault(formal.variable, dtype) != dtype
            ):
                raise ValueError(f"it mixes {type_name(bound[formal.variable])} and {type_name(dtype)}")


@cache
def signature_at(domain: str, op_type: str, opset: int | None) -> Signature | None:
    if not (schema := schema_at(domain, op_type, opset)):
        return None
    # Most opsets leave an operator as it was.
    since = schema.since_version
    return Signature(schema) if since == opset else signature_at(domain, op_type, since)


@cache
def narrows(domain: str, op_type: str, opset: int, target: int) -> bool:
    """Whether some node that is well typed at `opset` is not at the target."""
    old, new = signature_at(domain, op_type, opset), signature_at(domain, op_type, target)
    sides = [(old.inputs, new.inputs), (old.outputs, new.outputs)] if old and new else []
    return any(not a.allowed <= b.allowed for side in sides for a, b in zip(*side, strict=False))
