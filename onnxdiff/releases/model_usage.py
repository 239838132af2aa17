"""What the user's models take from onnx, and whether each of two releases can load them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from onnxdiff.errors import InputError
from onnxdiff.findings import Finding, Severity
from onnxdiff.opsets.domains import domain_label
from onnxdiff.rules.schemas import MODEL_UNSUPPORTED
from onnxdiff.schema.records import element_type
from onnxdiff.schema.usage import Usage, obstacles
from onnxdiff.util import progress
from onnxdiff.util.wording import counted, listed

if TYPE_CHECKING:
    from onnxdiff.model import Model, ModelSource
    from onnxdiff.releases.sources import Source


def usages_of(operands: Mapping[str, ModelSource]) -> dict[str, Usage]:
    models = models_named(operands)
    usages = {}
    with progress.task("Reading models", len(models)) as advance:
        for name, model in models.items():
            usages[name] = usage_of(model)
            advance(1)
    return usages


def models_named(operands: Mapping[str, ModelSource]) -> dict[str, ModelSource]:
    """By each model's name. A folder stands for the models in it."""
    return dict(model for operand in operands.items() for model in _models_of(*operand))


def _models_of(name: str, operand: ModelSource) -> Iterator[tuple[str, ModelSource]]:
    from onnxdiff.model.io.discovery import models_in

    if not (isinstance(operand, str | os.PathLike) and os.path.isdir(operand)):  # noqa: PTH112 (may not raise)
        yield name, operand
    elif paths := models_in(Path(operand)):
        yield from (((name / path.relative_to(operand)).as_posix(), path) for path in paths)
    else:
        raise InputError(f"{name}: the folder holds no model")


def usage_of(source: ModelSource) -> Usage:
    """The operators of a model at every depth, with the attributes and types that they are given."""
    from onnxdiff.model import loaded

    with loaded(source) as model:
        return _usage(model)


def _usage(model: Model) -> Usage:
    from onnx import TensorProto, helper

    from onnxdiff.model.calls import call_of
    from onnxdiff.model.traversal import tensors
    from onnxdiff.opsets.types import type_string

    known = filter(None, TensorProto.DataType.values())
    names = {number: type_string(helper.make_tensor_type_proto(number, None)) for number in known}
    element_types = {tensor.data_type for tensor in tensors(model.proto)}
    element_types.update(map(model.graph.elem_type, model.graph.inputs))
    used_types = {element_type(names[number]) for number in element_types if number in names}
    # A function's nodes have types and attributes only as its calls see them.
    executed = list(model.graph.executed())
    called = {node.function_key for node in executed if node.body}
    others = [*(scope for key, scope in model.functions.items() if key not in called), *model.training_graphs]
    nodes = (*executed, *(node for scope in others for node in scope.walk()))
    calls = {call_of(node) for node in nodes if node.function is None and node.opset is not None}
    types = {each for call in calls for each in call.known_types}
    used_types.update(map(element_type, types))
    return Usage(model.proto.ir_version, dict(model.opsets), frozenset(calls), frozenset(used_types))


def loading(old: Source, new: Source, usages: Mapping[str, Usage]) -> tuple[list[Finding], str]:
    """A finding for each model that a release cannot load, and a line that sums them up."""
    operators = {(call.domain, call.op_type) for usage in usages.values() for call in usage.calls}
    is_one = len(usages) == 1
    answers = [f"{'uses' if is_one else f'{len(usages):,} models use'} {counted(len(operators), 'operator')}"]
    findings: list[Finding] = []
    for source, severity in ((old, Severity.WARNING), (new, Severity.BREAKING)):
        if source.snapshot is None or source.snapshot.opset_view:
            continue
        refused = [
            MODEL_UNSUPPORTED.finding(
                source.label,
                source.label,
                f"{source.label} cannot load the model: {'; '.join(reasons[:3])}.",
                severity=severity,
                file="" if is_one else name,
                details={"reasons": reasons},
            )
            for name, usage in usages.items()
            if (reasons := obstacles(usage, source.snapshot))
        ]
        findings[:0] = refused
        unjudged = sorted({domain for domain, _ in operators} - source.snapshot.opsets.keys())
        caveat = f" (operators of {listed(map(domain_label, unjudged))} not checked)" if unjudged else ""
        if refused:
            answers.append(f"{source.label} cannot load {'it' if is_one else f'{len(refused):,} of them'}")
        else:
            answers.append(f"{source.label} can load {'it' if is_one else 'them'}{caveat}")
    return findings, "; ".join(answers)
