"""onnx's full checker, on a model whose weights stay in their files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import onnx.checker
import onnx.shape_inference
from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto

from onnxdiff.conversion.headers import respell_default_domain
from onnxdiff.errors import InputError, OnnxdiffError
from onnxdiff.findings import Finding
from onnxdiff.model import Model, Scope
from onnxdiff.model.index import shape_of
from onnxdiff.model.inference import INFERENCE_ERRORS
from onnxdiff.model.traversal import bodies
from onnxdiff.rules.conversions import RESULT_INVALID, SOURCE_INVALID, STALE_SHAPE_DROPPED
from onnxdiff.wording import one_line


def complaint(proto: ModelProto) -> str:
    """What the full checker has against the model, if anything."""
    try:
        onnx.checker.check_model(proto, full_check=True)
    except INFERENCE_ERRORS as error:
        return _brief(error)
    return ""


@contextmanager
def blaming_a_malformed(source: Model) -> Iterator[None]:
    """Steps take their nodes to be valid. If one trips and the checker finds a fault, that is the cause."""
    try:
        yield
    except (OnnxdiffError, MemoryError):
        raise
    except Exception as error:
        if fault := _deeper_complaint(source.proto):
            raise InputError(f"{source.name}: it is not a valid model: {fault}") from error
        raise


def checked(source: Model, result: Model) -> tuple[Model, list[Finding]]:
    """The result, rid of any stale declarations and spellings that the checker objects to."""
    if not complaint(result.proto):
        return result, []
    result, findings = _repaired(result)
    if not (ours := complaint(result.proto)):
        return result, findings
    # A fault that the source has too must not hide one that the conversion brought.
    original, deeper = _repaired(source)[0].proto, _deeper_complaint(result.proto)
    if not complaint(original) or (deeper and not _deeper_complaint(original)):
        new_fault = deeper or ours
        return result, [RESULT_INVALID.finding(source.name, "", f"The result fails the checker: {new_fault}")]
    return result, [
        *findings,
        SOURCE_INVALID.finding(source.name, "", f"Like its source, it fails the checker: {ours}"),
    ]


def _brief(error: Exception) -> str:
    return one_line(error)[:400]


def _deeper_complaint(proto: ModelProto) -> str:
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
    scopes = [repaired.graph, *(inner for node in repaired.graph.walk() for inner in node.subgraphs.values())]
    stale = [(scope, *found) for scope in scopes for found in _contradicted(scope)]
    findings = []
    dropped = defaultdict(set)
    for scope, value, inferred, is_output in stale:
        if not is_output:
            dropped[scope].add(value.name)
        elif not _open_contradicted_sizes(value.type, inferred):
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


def _contradicted(scope: Scope) -> Iterator[tuple[ValueInfoProto, TypeProto, bool]]:
    assert isinstance(scope.proto, GraphProto)
    for is_output, values in ((False, scope.proto.value_info), (True, scope.proto.output)):
        for value in values:
            inferred = scope.type(value.name)
            if inferred is not None and _contradict(value.type, inferred):
                yield value, inferred, is_output


def _contradict(declared: TypeProto, inferred: TypeProto) -> bool:
    if len({declared.tensor_type.elem_type, inferred.tensor_type.elem_type} - {0}) > 1:
        return True
    ours, theirs = shape_of(declared), shape_of(inferred)
    if ours is None or theirs is None:
        return False
    written = declared.tensor_type.shape.dim
    return len(ours) != len(theirs) or any(
        dim.HasField("dim_value") and isinstance(size, int) and dim.dim_value != size
        for dim, size in zip(written, theirs, strict=True)
    )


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
