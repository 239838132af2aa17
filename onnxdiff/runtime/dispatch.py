"""Finding what executes each version of each operator, and checking a node against its schema."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx.defs import OpSchema

from onnxdiff.model import Weights
from onnxdiff.model.attributes import decode
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, ML_DOMAIN, domain_label, operator_label
from onnxdiff.opsets.schemas import (
    default_attributes,
    differ_only_in_types,
    has_body,
    newest_opset,
    schema_at,
)
from onnxdiff.opsets.validation import Signature, signature_at
from onnxdiff.runtime.registry import KERNELS, Kernel
from onnxdiff.util.modules import import_all

REVIEWED_OPSETS = {"": 29, ML_DOMAIN: 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}
"""The kernels were written against the schemas up to these opsets."""


class Unsupported(Exception):
    """The bundled runtime cannot execute an operator. The message says why."""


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
    name = operator_label(domain, op_type)
    if newest is None:
        raise Unsupported(f"the bundled runtime has no operator {name}")
    if opset is None:
        raise Unsupported(f"the model imports no opset of {domain_label(domain)}")
    if opset > newest:
        raise Unsupported(f"opset {opset} is newer than the installed onnx knows ({newest}): upgrade onnx")
    if schema is None and (domain or op_type not in traits.EXPERIMENTAL):
        raise Unsupported(f"opset {opset} has no operator {name}")
    version = schema.since_version if schema else 1
    kernel = _kernel_for(domain, op_type, version) if schema is None or is_reviewed(schema) else None
    if not (kernel or has_body(schema)):
        raise Unsupported(f"the bundled runtime has no kernel for {name}-{version}")
    defaults = default_attributes(domain, op_type, opset)
    return Operator(
        version,
        kernel,
        _takes_call(kernel),
        {name: decode(default, Weights("the schema")) for name, default in defaults.items()},
        signature_at(domain, op_type, opset),
    )


@cache
def contrib_operator(op_type: str) -> Operator:
    """One that has a definition. That gives its defaults, and executes it unless it has a kernel."""
    kernel = _kernel_for(CONTRIB_DOMAIN, op_type, 1)
    return Operator(1, kernel, _takes_call(kernel), defaults={}, signature=None)


def _takes_call(kernel: Kernel | None) -> bool:
    return kernel is not None and "call" in inspect.signature(kernel.function).parameters


def is_reviewed(schema: OpSchema) -> bool:
    """Whether the kernels know this version, or one that differs from it only in the types that it takes."""
    reviewed = REVIEWED_OPSETS.get(schema.domain, 0)
    known = schema_at(schema.domain, schema.name, reviewed)
    return schema.since_version <= reviewed or differ_only_in_types(known, schema)


def _kernel_for(domain: str, op_type: str, version: int) -> Kernel | None:
    import_kernels()
    found = KERNELS.get((domain, op_type), ())
    return next((k for k in found if k.since <= version and (k.until is None or version < k.until)), None)


@cache
def import_kernels() -> None:
    import_all("onnxdiff.runtime.kernels")
