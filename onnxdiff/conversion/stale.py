"""Ridding a model of declarations that are wrong, or that may be and would then do harm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import starmap

from onnx import TypeProto

from onnxdiff.findings import Finding, Severity
from onnxdiff.model import Model, Scope
from onnxdiff.model.edit.rewrite import Rewrite
from onnxdiff.model.inference.declarations import Contradiction, contradictions, declarations
from onnxdiff.model.inference.forward import infer_outputs
from onnxdiff.model.places import scope_key
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import is_static, shape_of, type_text
from onnxdiff.rules.conversions import STALE_SHAPE_DROPPED

_Value = tuple[Scope, str]


def corrected(
    model: Model, stale: Sequence[Contradiction], *, by_running: bool = False
) -> tuple[Model, list[Finding]]:
    """What inference contradicts is dropped where it can be. What a run does may be all that is known.

    A wrong size is opened rather than replaced, since releases of onnx infer some sizes differently.
    """
    if not stale:
        return model, []
    copy = Model(deepcopy(model.proto), model.weights)
    by_scope: dict[object, dict[str, Contradiction]] = defaultdict(dict)
    for each in stale:
        by_scope[scope_key(each.scope)][each.declared.name] = each
    findings = []
    for scope in copy.scopes():
        wrong = by_scope.get(scope_key(scope), {})
        inner, interface = len(scope.proto.value_info), scope is copy.graph
        dropped = []
        for index, value in enumerate(declarations(scope) if wrong else ()):
            if not (found := wrong.get(value.name)):
                continue
            is_output, before = interface and index >= inner, type_text(value.type)
            is_bare = index < inner and not (value.doc_string or value.metadata_props)
            if is_bare and not by_running:
                dropped.append(index)
            elif not _correct(value.type, found, needs_rank=is_output):
                continue
            findings.append(_finding(found, before, type_text(value.type), is_output))
        for index in reversed(dropped):
            del scope.proto.value_info[index]
    return (Model(copy.proto, model.weights, model.path), findings) if findings else (model, [])


def _correct(declared: TypeProto, found: Contradiction, *, needs_rank: bool) -> bool:
    """Whether anything changed. The checker wants a rank on each output of the model."""
    before, tensor = declared.SerializeToString(), declared.tensor_type
    stated, actual = shape_of(declared), shape_of(found.actual)
    tensor.elem_type = found.actual.tensor_type.elem_type or tensor.elem_type
    if stated is None or actual is None or len(stated) != len(actual):
        if actual is not None or not needs_rank:
            tensor.ClearField("shape")
        if stated is not None and actual is not None and (needs_rank or not found.scope.parent):
            tensor.shape.SetInParent()
            for size in actual:
                tensor.shape.dim.add(dim_param=size if isinstance(size, str) else None)
    else:
        for dim, size in zip(tensor.shape.dim, actual, strict=True):
            if dim.HasField("dim_value") and dim.dim_value != size:
                dim.ClearField("dim_value")
                if isinstance(size, str):
                    dim.dim_param = size
    return declared.SerializeToString() != before


def _finding(found: Contradiction, before: str, after: str, is_output: bool) -> Finding:
    name, where = found.declared.name, found.scope.where
    if is_output:
        message = f"Output {found}. It is now declared as {after}."
        return STALE_SHAPE_DROPPED.finding(
            name, name, message, old=before, new=after, severity=Severity.WARNING
        )
    return STALE_SHAPE_DROPPED.finding(name, where, f"{found}.", old=before, group="stale shape dropped")


def without_unconfirmed_shapes(
    source: Model, result: Model, rewrites: Iterable[Rewrite]
) -> tuple[Model, list[Finding]]:
    """Runtimes plan and fold by declared shapes, so a wrong one may harm new nodes where it spared the old.

    In a model with open inputs, a rewrite's inputs lose a rank that may change from run to run. Where it
    adds a Shape node, which would become a constant, they also lose the sizes that only declarations fix.
    """
    graph = source.graph
    grown = [rewrite for rewrite in rewrites if len(rewrite.new) > 1]
    if not grown or all(is_static(graph.shape(name)) for name in graph.inputs):
        return result, []
    unranked = [at for rewrite in grown for at in _unranked_inputs(rewrite)]
    measured = [at for rewrite in grown for at in _foldable_inputs(rewrite)]
    sizes = {name: _declared_axes(scope, name) for scope, name in _upstream(measured, _declared_axes)}
    ranks = _upstream(unranked, _has_no_rank)
    # What an unknown operator gives is taken to have one rank, unlike the result of a Squeeze or an If.
    varying = {name for _, name in ranks} if any(starmap(_loses_rank, ranks)) else set()
    return _opened(result, sizes, varying - set(graph.outputs)) if sizes or varying else (result, [])


def without_inner_shapes(model: Model) -> tuple[Model, list[Finding]]:
    """Without any rank or size of an inner value that does not follow from the inputs."""
    scopes = model.graph.nested()
    values = [(s, value.name) for s in scopes for value in declarations(s) if value.name in s.producers]
    values = [(scope, name) for scope, name in values if name not in model.graph.outputs]
    sizes = {name: _declared_axes(scope, name) for scope, name in values}
    bare, findings = _opened(model, sizes, {name for scope, name in values if scope.shape(name) is None})
    # Only outputs are left, and each may be inferred from the one before.
    while stale := contradictions(bare.graph, _from_declared_inputs):
        bare, more = corrected(bare, stale)
        findings += more
        if not more:
            break
    return bare, findings


def _from_declared_inputs(scope: Scope, name: str) -> TypeProto | None:
    if (node := scope.producers.get(name)) is None:
        return None
    types = {read: scope.declared_type(read) for read in node.reads}
    return infer_outputs(node, types, {read: scope.small_constant(read) for read in node.inputs}).get(name)


def _unranked_inputs(rewrite: Rewrite) -> list[_Value]:
    scope, assumed = rewrite.node.scope, {assumption.name for assumption in rewrite.assumptions}
    return [(scope, name) for name in rewrite.inputs if name not in assumed and _has_no_rank(scope, name)]


def _foldable_inputs(rewrite: Rewrite) -> list[_Value]:
    if traits.READS_ONLY_SHAPE.isdisjoint(node.op_type for node in rewrite.new):
        return []
    scope = rewrite.node.scope
    return [
        (scope, n)
        for n in rewrite.inputs
        if not is_static(scope.shape(n)) and is_static(shape_of(scope.declared_type(n)))
    ]


def _opened(result: Model, sizes: Mapping[str, list[int]], ranks: set[str]) -> tuple[Model, list[Finding]]:
    copy = Model(deepcopy(result.proto), result.weights)
    findings = []
    for scope, value in [(each, value) for each in copy.scopes() for value in declarations(each)]:
        name, before = value.name, type_text(value.type)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if axis in sizes.get(name, ()):
                dim.ClearField("dim_value")
        if name in ranks and value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
        if (after := type_text(value.type)) != before:
            message = (
                f"{name} is declared as {before}, which does not follow from the inputs. It is now {after}."
            )
            group = "unconfirmed shape opened"
            findings.append(
                STALE_SHAPE_DROPPED.finding(name, scope.where, message, old=before, new=after, group=group)
            )
    return Model(copy.proto, result.weights, result.path), findings


def _upstream(pending: list[_Value], is_open: Callable[[Scope, str], object]) -> set[_Value]:
    """Those values and their sources, as far as they are open."""
    seen: set[_Value] = set()
    while pending:
        scope, name = pending.pop()
        if (home := scope.home(name)) is None or (home, name) in seen or not is_open(home, name):
            continue
        seen.add((home, name))
        if node := home.producers.get(name):
            pending += [(home, read) for read in node.inputs]
            bodies = filter(None, [*node.subgraphs.values(), node.body])
            pending += [(body, output) for body in bodies for output in body.outputs]
        elif origin := home.origin(name):
            pending.append(origin)
    return seen


def _declared_axes(scope: Scope, name: str) -> list[int]:
    """Those whose size is fixed only by declarations."""
    declared, inferred = shape_of(scope.declared_type(name)) or (), dict(enumerate(scope.shape(name) or ()))
    return [a for a, n in enumerate(declared) if isinstance(n, int) and not isinstance(inferred.get(a), int)]


def _has_no_rank(scope: Scope, name: str) -> bool:
    return scope.shape(name) is None and shape_of(scope.declared_type(name)) is not None


def _loses_rank(scope: Scope, name: str) -> bool:
    if (node := scope.producers.get(name)) is None:
        return scope.parent is not None
    return node.schema is not None and all(scope.shape(read) is not None for read in node.inputs if read)
