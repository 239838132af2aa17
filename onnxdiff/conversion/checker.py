"""onnx's full checker, on a model whose weights stay in their files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import onnx.checker
import onnx.shape_inference
from onnx import ModelProto, NodeProto

from onnxdiff.conversion.stale import corrected, without_inner_shapes
from onnxdiff.conversion.targets.target import Target
from onnxdiff.errors import DATA_ERRORS, InputError
from onnxdiff.findings import Finding
from onnxdiff.model import Model
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.model.inference.declarations import contradictions
from onnxdiff.model.inference.forward import INFERENCE_ERRORS, brief_cause, node_error
from onnxdiff.model.traversal import bodies
from onnxdiff.opsets import traits
from onnxdiff.opsets.contrib.registry import definition_at
from onnxdiff.opsets.domains import CONTRIB_DOMAIN, plain_domain
from onnxdiff.opsets.schemas import opsets_of
from onnxdiff.opsets.validation import signature_at
from onnxdiff.rules.conversions import RESULT_INVALID, SOURCE_INVALID

__all__ = [
    "blaming_invalid",
    "checked",
    "checker_error",
    "node_error",
    "require_runnable",
    "require_well_formed",
]


def checker_error(proto: ModelProto) -> str:
    """What the full checker has against the model, if anything."""
    try:
        content = proto.SerializeToString()
        # Searching the bytes is far quicker than visiting each node.
        if any(name.encode() in content for name in (CONTRIB_DOMAIN, *traits.IN_DEFAULT_DOMAIN)):
            content = _checkable(proto).SerializeToString()
        onnx.checker.check_model(content, full_check=True)
    except INFERENCE_ERRORS as error:
        return brief_cause(error)
    return ""


@contextmanager
def blaming_invalid(source: Model) -> Iterator[None]:
    """If code trips on a model with a checker error, that is why. A kernel or adapter judges its own node."""
    try:
        yield
    except DATA_ERRORS as error:
        if fault := _deeper_error(source.proto):
            raise _invalid(source, fault) from error
        raise


def require_well_formed(source: Model) -> None:
    """Refuse a value that nothing defines or that two nodes do, and a node that breaks its schema."""
    source.require_single_definitions()
    for root in (source.graph, *source.functions.values()):
        if undefined := root.captured:
            readers = root.consumers.get(undefined[0])
            reader = f"{readers[0].where} reads" if readers else "it has the output"
            raise _invalid(source, f"{reader} {undefined[0]!r}, which nothing defines")
    seen = set()
    for node in source.walk():
        kinds = tuple((a.name, a.type) for a in listed[:]) if (listed := node.proto.attribute) else ()
        inputs, outputs = node.inputs, node.outputs
        # Only their number counts, and which are omitted.
        form = (inputs if "" in inputs else len(inputs)), (outputs if "" in outputs else len(outputs)), kinds
        if (key := (node.domain, node.op_type, node.opset, form)) in seen or node.function:
            continue
        seen.add(key)
        signature = signature_at(node.domain, node.op_type, node.opset)
        if signature and (error := signature.typed_error(inputs, outputs, dict(kinds))):
            raise _invalid(source, f"{error} (at {node.where})")


def require_runnable(source: Model) -> None:
    """For a source that did not run: if it has only standard operators, a checker error is why."""
    if all(node.schema or node.function for node in source.walk()) and (fault := _deeper_error(source.proto)):
        raise _invalid(source, fault)


def checked(source: Model, result: Model, rewrites: Sequence[Rewrite]) -> tuple[Model, list[Finding]]:
    """The result, rid of any stale declarations and spellings that the checker objects to."""
    if not checker_error(result.proto):
        return result, []
    result, findings = _repaired(result)
    if not (ours := checker_error(result.proto)):
        return result, findings
    # A fault that the source has too must not hide one that the conversion brought.
    original, deeper = _repaired(source)[0].proto, _deeper_error(result.proto)
    if not checker_error(original) or (deeper and not _deeper_error(original)):
        return result, [_result_invalid(source, rewrites, deeper or ours)]
    if deeper:
        _require_allowed_types(source)
    return result, [
        *findings,
        SOURCE_INVALID.finding(source.name, "", f"Like its source, it fails the checker: {ours}."),
    ]


def _invalid(source: Model, fault: str) -> InputError:
    return InputError(f"{source.name}: it is not a valid model: {fault}")


def _require_allowed_types(source: Model) -> None:
    """Old exporters put integers in a Constant before it could hold them, and every runtime takes that."""
    for node in source.graph.executed():
        if node.schema and node.opset and node.op_type != "Constant" and not node.function:
            for wrong in Target({node.domain: node.opset}).violations(node):
                verb = "take" if wrong.is_input else "give"
                raise _invalid(
                    source, f"{node.op_type}-{node.version} cannot {verb} {wrong.type} (at {node.where})"
                )


def _result_invalid(source: Model, rewrites: Sequence[Rewrite], fault: str) -> Finding:
    """In the source's terms: the user never sees the result."""
    for rewrite in rewrites:
        for new in rewrite.new:
            if error := node_error(new):
                node = rewrite.node
                message = f"The rewrite of {node.op_type} gives an invalid {new.op_type}: {error}."
                return RESULT_INVALID.finding(node.op_type, node.where, message)
    return RESULT_INVALID.finding(source.name, "", f"The result would fail the checker: {fault}.")


def _checkable(proto: ModelProto) -> ModelProto:
    """The checker would stop at an operator of onnxruntime's that lacks its domain, or the import of it."""
    opset = opsets_of(proto.opset_import).get("")

    def own_nodes(model: ModelProto) -> Iterator[NodeProto]:
        nodes = (node for body in bodies(model) for node in body.node)
        return (node for node in nodes if definition_at(plain_domain(node.domain), node.op_type, opset))

    if next(own_nodes(proto), None) is None:
        return proto
    copy = deepcopy(proto)
    for node in own_nodes(copy):
        node.domain = CONTRIB_DOMAIN
    for imports in (copy.opset_import, *(function.opset_import for function in copy.functions)):
        if CONTRIB_DOMAIN not in opsets_of(imports):
            imports.add(domain=CONTRIB_DOMAIN, version=1)
    return copy


def _deeper_error(proto: ModelProto) -> str:
    """The checker stops at a missing graph name or rank, which many working models have."""
    patched = deepcopy(proto := _checkable(proto))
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
        return brief_cause(error)
    return ""


def _repaired(model: Model) -> tuple[Model, list[Finding]]:
    """The checker believes the declarations, so those that contradict each other have to go as well."""
    proto = deepcopy(model.proto)
    _respell_default_domain(proto)
    repaired = Model(proto, model.weights, model.path)
    repaired, findings = corrected(repaired, contradictions(repaired.graph))
    if not _deeper_error(repaired.proto):
        return repaired, findings
    bare, opened = without_inner_shapes(repaired)
    return (repaired, findings) if _deeper_error(bare.proto) else (bare, findings + opened)


def _respell_default_domain(proto: ModelProto) -> None:
    """The spec allows "ai.onnx" for the default domain, but the checker knows only the empty spelling."""
    imports = [
        *proto.opset_import,
        *(entry for function in proto.functions for entry in function.opset_import),
    ]
    users: list[Any] = [*imports, *(node for body in bodies(proto) for node in body.node)]
    for user in users:
        if user.domain == "ai.onnx":
            user.domain = ""
