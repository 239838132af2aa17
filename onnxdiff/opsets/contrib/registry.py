"""The definitions, by domain and operator.

A definition is `function(op, *inputs, **attributes)`, which adds standard nodes to the `Body` and returns
the outputs. Its parameters are the operator's schema: an input or attribute that it does not name is not
covered, and neither is an output that it does not return. The semantics are those of the CPU kernels.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from onnx import AttributeProto, FunctionProto, TypeProto, helper

from onnxdiff.opsets import traits
from onnxdiff.opsets.contrib.body import BODY_OPSET, Body, Uncovered, Value, Weight, require
from onnxdiff.opsets.domains import CONTRIB_DOMAIN
from onnxdiff.util.modules import import_all

HARDWARE_LAYOUT = (
    "its weights are laid out for one kind of CPU: have onnxruntime save the model at a lower "
    "optimization level, such as ORT_ENABLE_EXTENDED"
)
"""Why the operators of com.microsoft.nchwc have no definition."""

Formula = Callable[..., Value | Sequence[Value | None]]
_Formula = TypeVar("_Formula", bound=Formula)
_KINDS = {"int": "INT", "float": "FLOAT", "str": "STRING"}


@dataclass(frozen=True, eq=False)
class Definition:
    op_type: str
    formula: Formula
    shapes: Formula
    """Gives values with the types and shapes of the outputs, from inputs of which nothing is known."""
    only: Mapping[str, Any]
    """The attributes that are covered at their default alone."""

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.formula).parameters.values())[1:]

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def _attributes(self) -> dict[str, inspect.Parameter]:
        return {p.name: p for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def defaults(self) -> dict[str, AttributeProto]:
        stated = {n: p.default for n, p in self._attributes.items() if p.default not in (p.empty, None, ())}
        return {name: helper.make_attribute(name, value) for name, value in {**stated, **self.only}.items()}

    def input_name(self, position: int) -> str:
        """As onnxruntime's schema has it, in lower case. Empty for one of a list."""
        named = [p.name for p in self._inputs if p.kind is not p.VAR_POSITIONAL]
        return named[position] if position < len(named) else ""

    def arguments(self, inputs: Sequence[str], written: Mapping[str, AttributeProto]) -> dict[str, Any]:
        """The attributes to call it with. Raises `Uncovered`, or `Invalid`."""
        for position, formal in enumerate(self._inputs):
            is_optional = formal.kind is formal.VAR_POSITIONAL or "None" in formal.annotation
            require(
                is_optional or any(inputs[position : position + 1]), f"it lacks the input `{formal.name}`"
            )
        if self._inputs[-1].kind is not inspect.Parameter.VAR_POSITIONAL and any(inputs[len(self._inputs) :]):
            raise Uncovered(f"more than {len(self._inputs)} inputs are not covered")
        for name, formal in self._attributes.items():
            require(name in written or formal.default is not formal.empty, f"it lacks the attribute `{name}`")
        values = {}
        for name, proto in {**self.defaults, **written}.items():
            if name in self._attributes:
                values[name] = _decoded(name, proto, self._attributes[name].annotation)
            elif name in self.only:
                if helper.get_attribute_value(proto) != helper.get_attribute_value(self.defaults[name]):
                    raise Uncovered(f"`{name}` is covered only at {self.only[name]}")
            elif name[:2] != "__":
                raise Uncovered(f"the attribute `{name}` is not covered")
        return values

    def body(
        self,
        inputs: Sequence[str],
        written: Mapping[str, AttributeProto],
        wanted: Sequence[bool],
        types: Sequence[TypeProto | None] | None,
        weights: Sequence[Weight | None] = (),
        opset: int = BODY_OPSET,
    ) -> FunctionProto:
        """A function for a node that has these, and is to end up at `opset`. It raises as `arguments` does.

        Without `types`, it is only good for inferring the types and shapes of the outputs.
        """
        attributes, op = self.arguments(inputs, written), Body(opset, wanted)
        names = [self.input_name(position) or f"input_{position}" for position in range(len(inputs))]
        known = types or [None] * len(inputs)
        values = [op.input(name, t) if x else None for x, name, t in zip(inputs, names, known, strict=True)]
        for value, weight in zip(values, weights, strict=False):
            if value:
                value.weight = weight
        named = sum(p.kind is not p.VAR_POSITIONAL for p in self._inputs)
        values = (values + [None] * named)[: max(named, len(values) * (named < len(self._inputs)))]
        results = (self.shapes if types is None else self.formula)(op, *values, **attributes)
        return op.function(self.op_type, names, [results] if isinstance(results, Value) else results)


def _decoded(name: str, proto: AttributeProto, annotation: str) -> Any:
    annotation = annotation.removesuffix(" | None")
    single = annotation.removeprefix("Sequence[").removesuffix("]")
    kind = _KINDS[single] + "S" * (single != annotation)
    require(proto.type == getattr(AttributeProto, kind), f"its attribute `{name}` is not of type {kind}")
    value = helper.get_attribute_value(proto)
    if kind == "STRINGS":
        return [text.decode(errors="surrogateescape") for text in value]
    return value.decode(errors="surrogateescape") if kind == "STRING" else value


_DEFINITIONS: dict[str, Definition] = {}


def definition(*op_types: str, shapes: Formula | None = None, **only: Any) -> Callable[[_Formula], _Formula]:
    """Register a function. `shapes` stands in for it in inference, if it needs to know its inputs' types."""

    def register(formula: _Formula) -> _Formula:
        _DEFINITIONS.update((name, Definition(name, formula, shapes or formula, only)) for name in op_types)
        return formula

    return register


def like_first_input(op: Body, x: Value, *inputs: Value | None, **attributes: Any) -> Value:
    return x


@cache
def definitions() -> Mapping[str, Definition]:
    import_all("onnxdiff.opsets.contrib")
    return _DEFINITIONS


def definition_at(domain: str, op_type: str, opset: int | None) -> Definition | None:
    """onnxruntime takes its domain without an import too. From opset 17, LayerNormalization is standard."""
    if op_type in traits.IN_DEFAULT_DOMAIN:
        is_ours = not domain and opset is not None and (opset < 17 or op_type != "LayerNormalization")
    else:
        is_ours = domain == CONTRIB_DOMAIN and opset in (None, 1)
    return definitions().get(op_type) if is_ours else None
