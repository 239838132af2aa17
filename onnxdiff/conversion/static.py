"""`--static`: fixing the open dimensions of a model, and folding what that makes constant."""

from __future__ import annotations

from copy import deepcopy
from typing import NamedTuple

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnxdiff.comparator.comparator import Comparator, Side
from onnxdiff.comparator.judgement import Judgement
from onnxdiff.conversion.graph_folding import fold_constants
from onnxdiff.errors import ConversionError, InputError, VerificationError
from onnxdiff.findings import Finding, Outcome, Report
from onnxdiff.inputs.dimensions import is_derived
from onnxdiff.inputs.samples import Samples
from onnxdiff.model import Model
from onnxdiff.opsets.types import Shape, shape_of
from onnxdiff.options import RunOptions
from onnxdiff.rules.conversions import CONSTANTS_FOLDED, SHAPE_FIXED, SHAPE_STAYS_OPEN
from onnxdiff.runtime import runtime_named
from onnxdiff.util.wording import counted, listed


class Static(NamedTuple):
    model: Model
    findings: list[Finding]
    summary: str


def open_inputs(model: Model) -> dict[str, Shape | None]:
    """The tensors that a caller must give, and whose sizes are not all fixed."""
    graph = model.graph
    tensors = (value for value in model.proto.graph.input if value.type.HasField("tensor_type"))
    shapes = {value.name: shape_of(value.type) for value in tensors if value.name not in graph.initializers}
    return {name: shape for name, shape in shapes.items() if not _is_fixed(shape)}


def made_static(source: Model, options: RunOptions) -> Static:
    """Nothing is executed but constants. Raises `InputError` for a dimension that the user gave no size."""
    proto, shapes, findings = deepcopy(source.proto), _shapes(source, options), []
    for value in proto.graph.input:
        if value.name in shapes:
            findings.append(_fix(value, shapes[value.name], "Input"))
    folded = fold_constants(Model(proto, source.weights, source.path))
    proto, kept = folded.model.proto, folded.model.graph.nodes
    graph, names = proto.graph, [name for node in kept for name in node.outputs if name]
    for value in graph.output:
        shape = shape_of(folded.types(value.name))
        if _is_fixed(shape) and shape != shape_of(value.type):
            findings.append(_fix(value, shape or (), "Output"))
    _declare(graph, {name: folded.types(name) for name in names if name not in source.graph.outputs})
    findings += _open_findings(folded.model, {name: folded.types(name) for name in names})
    if folded.nodes:
        message = f"{counted(len(folded.nodes), 'node')} became constant, and went."
        findings.append(
            CONSTANTS_FOLDED.finding(source.name, "", message, details={"nodes": len(folded.nodes)})
        )
    summary = ", ".join(f"{name}{list(shape)}" for name, shape in shapes.items()) or "as it was"
    return Static(Model(proto, source.weights, source.path), findings, summary)


def require_equal(source: Model, static: Model, options: RunOptions) -> None:
    runtime, samples = runtime_named(options.runtime), Samples([source, static], options)
    judgement = Judgement(
        Comparator(Side(source, runtime), Side(static, runtime), options, samples.limited), samples
    )
    judgement.start()
    judgement.finish()
    if judgement.failure or judgement.differs:
        cause = judgement.failure or judgement.closeness.describe()
        verdict, error = f"Refused: with fixed shapes it is not equal to its source: {cause}", ConversionError
    elif judgement.obstacle or not judgement.closeness.conclusive:
        cause = judgement.obstacle or "every output is NaN, infinite or empty"
        verdict, error = f"Could not verify the fixed shapes: {cause}", VerificationError
    else:
        return
    verdict = f"{verdict.rstrip('.')}."
    raise error(
        f"{source.name}: {verdict}", Report("conversion", source.name, Outcome(error.exit_code), verdict)
    )


def _shapes(source: Model, options: RunOptions) -> dict[str, tuple[int, ...]]:
    wanted, samples = open_inputs(source), Samples([source], options)
    known = {*options.dims, *(dim for name in samples.given for dim in wanted.get(name) or () if dim)}
    missing = []
    for name, shape in wanted.items():
        if name not in samples.given:
            missing += [f"the shape of {name}"] * (shape is None)
            missing += [
                dim or f"axis {axis} of {name}"
                for axis, dim in enumerate(shape or ())
                if not isinstance(dim, int) and dim not in known and not (dim and is_derived(dim))
            ]
    if missing:
        raise InputError(
            f"{source.name}: --static needs a size for {listed(map(str, dict.fromkeys(missing)))}: "
            "give --dim NAME=N, or --inputs"
        )
    feeds = next(iter(samples))
    return {name: feeds[name].shape for name in wanted}


def _is_fixed(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) and size >= 0 for size in shape)


def _fix(value: ValueInfoProto, shape: Shape, role: str) -> Finding:
    old, declared = shape_of(value.type), value.type.tensor_type.shape
    if old is None or len(old) != len(shape):
        declared.Clear()
        declared.SetInParent()
    for axis, size in enumerate(shape):
        (declared.dim[axis] if axis < len(declared.dim) else declared.dim.add()).dim_value = int(size or 0)
    message = f"{role} {value.name} is now {list(shape)}."
    return SHAPE_FIXED.finding(value.name, value.name, message, old=old and list(old), new=list(shape))


def _declare(graph: GraphProto, types: dict[str, TypeProto | None]) -> None:
    """Toolchains that want fixed shapes want them declared, and choke on the names of the old dimensions."""
    declared = {value.name: value for value in graph.value_info}
    for name, inferred in types.items():
        if known := inferred or (declared[name].type if name in declared else None):
            (declared.get(name) or graph.value_info.add(name=name)).type.CopyFrom(_without_names(known))


def _without_names(known: TypeProto) -> TypeProto:
    known = deepcopy(known)
    for size in known.tensor_type.shape.dim:
        if not size.HasField("dim_value"):
            size.ClearField("dim_param")
    return known


def _open_findings(model: Model, types: dict[str, TypeProto | None]) -> list[Finding]:
    """For the nodes at which an open size starts."""
    tensors = {name: known for name, known in types.items() if not known or known.HasField("tensor_type")}
    still_open = {name for name, known in tensors.items() if not _is_fixed(shape_of(known))}
    findings = []
    for node in model.graph.nodes:
        if still_open.isdisjoint(node.reads) and not still_open.isdisjoint(node.outputs):
            text = f"{node.op_type}: the size of its result does not follow from those of the inputs"
            findings.append(SHAPE_STAYS_OPEN.finding(node.op_type, node.where, f"{text}.", group=text))
    return findings
