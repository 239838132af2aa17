"""Finding what executes each version of each operator, and checking a node against its schema."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from onnx.defs import OpSchema

from onnxdiff.domains import ML_DOMAIN, domain_label
from onnxdiff.model import Weights
from onnxdiff.model.attributes import decode
from onnxdiff.model.operators import default_attributes, has_body, newest_opset, schema_at
from onnxdiff.runtime import ops
from onnxdiff.runtime.registry import KERNELS, Kernel
from onnxdiff.runtime.values import type_name

REVIEWED_OPSETS = {"": 29, ML_DOMAIN: 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}
"""The kernels were written against the schemas up to these opsets."""

# They left the registry, or came back later with a schema, so old models use them without one.
_EXPERIMENTAL = frozenset(
    {
        "Affine",
        "ConstantFill",
        "Crop",
        "DynamicSlice",
        "GivenTensorFill",
        "ImageScaler",
        "MeanVarianceNormalization",
        "ParametricSoftplus",
        "Scale",
        "ScaledTanh",
        "ThresholdedRelu",
    }
)
_OTHER_ENGINE = "try --runtime onnxruntime"


class Unsupported(Exception):
    """The bundled runtime cannot execute an operator. The message says why."""


@dataclass(frozen=True, slots=True)
class Signature:
    """What a schema asks of a node, read once: onnx builds its lists anew on every access."""

    attributes: frozenset[str]
    required_attributes: frozenset[str]
    min_inputs: int
    max_inputs: int
    required_inputs: tuple[int, ...]
    type_variables: tuple[str, ...]
    """For each input, the name of the type that it shares with others, or ""."""

    @classmethod
    def of(cls, schema: OpSchema) -> Signature:
        single, inputs = OpSchema.FormalParameterOption.Single, schema.inputs
        return cls(
            frozenset(schema.attributes),
            frozenset(name for name, spec in schema.attributes.items() if spec.required),
            schema.min_input,
            schema.max_input,
            tuple(position for position, formal in enumerate(inputs) if formal.option == single),
            tuple(formal.type_str if formal.is_homogeneous else "" for formal in inputs),
        )

    def check(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> None:
        if not self.attributes.issuperset(attributes):
            raise ValueError(f"this version has no attribute {min(attributes.keys() - self.attributes)!r}")
        if missing := self.required_attributes.difference(attributes):
            raise ValueError(f"the attribute {min(missing)!r} is missing")
        if not self.min_inputs <= len(inputs) <= self.max_inputs:
            raise ValueError(f"this version does not take {len(inputs)} inputs")
        if "" in inputs and not all(inputs[position] for position in self.required_inputs):
            raise ValueError("a required input is omitted")

    def check_types(self, inputs: Sequence[Any]) -> None:
        """NumPy would promote mixed types, and so run a model that no other engine loads."""
        bound: dict[str, Any] = {}
        last = len(self.type_variables) - 1
        for position, value in enumerate(inputs):
            variable, dtype = self.type_variables[min(position, last)], getattr(value, "dtype", None)
            if variable and dtype is not None and bound.setdefault(variable, dtype) != dtype:
                raise ValueError(f"it mixes {type_name(bound[variable])} and {type_name(dtype)}")


@dataclass(frozen=True, slots=True)
class Operator:
    """One version of one operator. Without a kernel, its schema's function body executes it."""

    version: int
    kernel: Kernel | None
    takes_call: bool
    defaults: Mapping[str, Any]
    signature: Signature | None


@cache
def operator_at(domain: str, op_type: str, opset: int | None) -> Operator:
    """Raises `Unsupported`."""
    newest, schema = newest_opset(domain), schema_at(domain, op_type, opset)
    name = f"{domain}.{op_type}" if domain else op_type
    if newest is None:
        if kernel := _kernel_for(domain, op_type, 1) if opset == 1 else None:
            return Operator(1, kernel, takes_call=False, defaults={}, signature=None)
        raise Unsupported(f"the bundled runtime has no operator {name}: {_OTHER_ENGINE}")
    if opset is None:
        raise Unsupported(f"the model imports no opset of {domain_label(domain)}")
    if opset > newest:
        raise Unsupported(f"opset {opset} is newer than the installed onnx knows ({newest}): upgrade onnx")
    if schema is None and (domain or op_type not in _EXPERIMENTAL):
        raise Unsupported(f"opset {opset} has no operator {name}: {_OTHER_ENGINE}")
    version = schema.since_version if schema else 1
    kernel = _kernel_for(domain, op_type, version) if schema is None or is_reviewed(schema) else None
    if not (kernel or has_body(schema)):
        raise Unsupported(f"the bundled runtime has no kernel for {name}-{version}: {_OTHER_ENGINE}")
    defaults = default_attributes(domain, op_type, opset)
    return Operator(
        version,
        kernel,
        kernel is not None and "call" in inspect.signature(kernel.function).parameters,
        {name: decode(default, Weights("the schema")) for name, default in defaults.items()},
        Signature.of(schema) if schema else None,
    )


def is_reviewed(schema: OpSchema) -> bool:
    """Whether the kernels know this version, or one that differs from it only in the types that it takes."""
    reviewed = REVIEWED_OPSETS.get(schema.domain, 0)
    if schema.since_version <= reviewed:
        return True
    known = schema_at(schema.domain, schema.name, reviewed)
    return known is not None and _meaning(known) == _meaning(schema)


def _meaning(schema: OpSchema) -> object:
    attributes = {
        name: (spec.type, spec.required, spec.default_value, spec.description)
        for name, spec in schema.attributes.items()
    }
    formals = [
        [(formal.name, formal.option, formal.type_str, formal.description) for formal in side]
        for side in (schema.inputs, schema.outputs)
    ]
    return schema.doc, attributes, formals


def _kernel_for(domain: str, op_type: str, version: int) -> Kernel | None:
    import_kernels()
    kernels = KERNELS.get((domain, op_type), ())
    return next((k for k in kernels if k.since <= version and (k.until is None or version < k.until)), None)


@cache
def import_kernels() -> None:
    for module in pkgutil.iter_modules(ops.__path__):
        import_module(f"{ops.__name__}.{module.name}")
