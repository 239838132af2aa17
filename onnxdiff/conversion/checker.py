"""onnx's full checker, on a model whose weights stay in their files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx.checker
import onnx.shape_inference
from onnx import ModelProto, TypeProto

from onnxdiff.errors import DATA_ERRORS, InputError
from onnxdiff.findings import Finding
from onnxdiff.model import Model, Node
from onnxdiff.model.inference.declarations import contradictions
from onnxdiff.model.inference.forward import INFERENCE_ERRORS
from onnxdiff.model.traversal import bodies
from onnxdiff.opsets.types import shape_of
from onnxdiff.rules.conversions import RESULT_INVALID, SOURCE_INVALID, STALE_SHAPE_DROPPED
from onnxdiff.util.wording import one_line


def checker_error(proto: ModelProto) -> str:
    """What the full checker has against the model, if anything."""
    try:
        onnx.checker.check_model(proto, full_check=True)
    except INFERENCE_ERRORS as error:
        return _brief(error)
    return ""


def node_error(node: Node) -> str:
    """What onnx has against the node at its own opset, if anything."""
    if node.schema is None or node.subgraphs:
        return ""
    types = {name: node.scope.type(name) or TypeProto() for name in node.inputs}
    try:
        onnx.shape_inference.infer_node_outputs(node.schema, node.bound_proto(), types)
    except INFERENCE_ERRORS as error:
        return one_line(error)
    return ""


@contextmanager
def blaming_invalid(source: Model) -> Iterator[None]:
    """Adapters take their nodes to be valid. If one trips on a model with a checker error, that is why."""
    try:
        yield
    except DATA_ERRORS as error:
        if fault := _deeper_error(source.proto):
            raise InputError(f"{source.name}: it is not a valid model: {fault}") from error
        raise


def checked(source: Model, result: Model) -> tuple[Model, list[Finding]]:
    """The result, rid of any stale declarations and spellings that the checker objects to."""
    if not checker_error(result.proto):
        return result, []
    result, findings = _repaired(result)
    if not (ours := checker_error(result.proto)):
        return result, findings
    # A fault that the source has too must not hide one that the conversion brought.
    original, deeper = _repaired(source)[0].proto, _deeper_error(result.proto)
    if not checker_error(original) or (deeper and not _deeper_error(original)):
        new_fault = deeper or ours
        return result, [RESULT_INVALID.finding(source.name, "", f"The result fails the checker: {new_fault}")]
    return result, [
        *findings,
        SOURCE_INVALID.finding(source.name, "", f"Like its source, it fails the checker: {ours}"),
    ]


def _brief(error: Exception) -> str:
    return one_line(error)[:400]


def _deeper_error(proto: ModelProto) -> str:
    """The checker stops at a missing graph name or rank, which many working models have."""
    patched = ModelProto()
    patched.CopyFrom(proto)
    for body in bodies(patched):
        body.name = body.name or "unnamed"
    for value in (*patched.graph.input, *patched.graph.output):
        if value.type.WhichOneof("value") in (None, "tensor_type"):
            value.type.tensor_type.shape.SetInParent()
            value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or 1
    try:
        onnx.checker.check_model(patched)
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except INFERENCE_ERRORS as error:
        return _brief(error)
    return ""


def _repaired(model: Model) -> tuple[Model, list[Finding]]:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    respell_default_domain(proto)
    repaired = Model(proto, model.weights, model.path)
    findings = []
    dropped = defaultdict(set)
    for stale in contradictions(repaired.graph):
        scope, value = stale.scope, stale.declared
        if not stale.is_output:
            dropped[scope].add(value.name)
        elif not _open_contradicted_sizes(value.type, stale.actual):
            continue
        message = f"The declared type of {value.name} contradicts the graph."
        findings.append(
            STALE_SHAPE_DROPPED.finding(value.name, scope.where, message, group="stale shape dropped")
        )
    for scope, names in dropped.items():
        kept = [value for value in scope.proto.value_info if value.name not in names]
        del scope.proto.value_info[:]
        scope.proto.value_info.extend(kept)
    return Model(proto, model.weights, model.path), findings


def _open_contradicted_sizes(declared: TypeProto, inferred: TypeProto) -> bool:
    """An output keeps its type, rank and dimension names, so only a wrong size can go."""
    dims, sizes = declared.tensor_type.shape.dim, shape_of(inferred) or ()
    pairs = zip(dims, sizes, strict=True) if len(dims) == len(sizes) else ()
    wrong = [
        dim
        for dim, size in pairs
        if dim.HasField("dim_value") and isinstance(size, int) and dim.dim_value != size
    ]
    for dim in wrong:
        dim.ClearField("dim_value")
    return bool(wrong)


def respell_default_domain(proto: ModelProto) -> None:
    """The spec allows "ai.onnx" for the default domain, but the checker knows only the empty spelling."""
    imports = [
        *proto.opset_import,
        *(entry for function in proto.functions for entry in function.opset_import),
    ]
    users: list[Any] = [*imports, *(node for body in bodies(proto) for node in body.node)]
    for user in users:
        if user.domain == "ai.onnx":
            user.domain = ""
