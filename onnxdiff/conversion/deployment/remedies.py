"""The changes that may make a model work on a runtime. None changes what it computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxdiff.conversion.constant_folding import ConstantFolder
from onnxdiff.conversion.deployment.workarounds import workarounds_for
from onnxdiff.conversion.edit import Context
from onnxdiff.conversion.engine.converter import rewrite
from onnxdiff.conversion.engine.matches import Finder, Match
from onnxdiff.conversion.graph_folding import allow_new_initializers, fold_constants
from onnxdiff.conversion.targets.parsing import DOMAINS
from onnxdiff.conversion.targets.restamping import restamped_if_equal
from onnxdiff.conversion.targets.target import Target
from onnxdiff.model import Model, Node, Scope
from onnxdiff.model.dependencies import is_random
from onnxdiff.model.edit.overlay import Names
from onnxdiff.model.index import SMALL_ELEMENTS
from onnxdiff.model.traversal import bodies, tensors
from onnxdiff.opsets import traits
from onnxdiff.opsets.domains import domain_label
from onnxdiff.opsets.schemas import versions
from onnxdiff.opsets.types import type_name, type_string
from onnxdiff.opsets.validation import Parameter

_OLDEST_OPSET, _OLDEST_USUAL_OPSET = 9, 13
_OTHER_VERSIONS = 2
_USUAL_TYPES = TensorProto.FLOAT, TensorProto.INT64


class Cost(IntEnum):
    """How much of the model a remedy changes. The least is tried first."""

    SLIGHT = auto()
    OPSET = auto()
    NODES = auto()
    MODEL = auto()
    NEIGHBOURS = auto()
    WEIGHTS = auto()
    FAR_OPSET = auto()


class Kind(NamedTuple):
    """Nodes that a runtime takes alike. What one of them needs is done to all."""

    domain: str
    op_type: str
    operands: tuple[tuple[int, int | None, bool], ...]
    """For each input and output: its element type, its rank, and whether it is stored."""

    @classmethod
    def of(cls, node: Node) -> Kind:
        scope, names = node.scope, (*node.inputs, *node.outputs)
        ranks = (None if (shape := scope.shape(name)) is None else len(shape) for name in names)
        stored = (scope.constant_tensor(name) is not None for name in names)
        return cls(
            node.domain, node.op_type, tuple(zip(map(scope.elem_type, names), ranks, stored, strict=True))
        )

    def has(self, node: Node) -> bool:
        return node.op_type == self.op_type and Kind.of(node) == self


@dataclass(frozen=True)
class Remedy:
    """It is the converter's work, with a `target` and perhaps a finder, or else an `edit`."""

    does: str
    cost: Cost = Cost.NODES
    target: Target = Target({})  # noqa: RUF009
    find: Finder | None = None
    inlines: bool = False
    edit: Callable[[Model], Model] | None = None

    def apply(self, model: Model) -> Model | str:
        """The changed model, unverified, or why there is none."""
        if self.edit:
            result = self.edit(model)
        else:
            rewritten = rewrite(model, self.target, inline_functions=self.inlines, find=self.find)
            if rewritten.blockers:
                return f"{rewritten.blockers[0].node.op_type}: {rewritten.blockers[0].text}"
            result = rewritten.model
        return "it changes nothing" if result.proto == model.proto else result


@dataclass(frozen=True)
class _Lacking(Target):
    """It does not take one kind of node: not at all, or not on one type."""

    kind: Kind | None = None
    type: str = ""

    def has_operator(self, node: Node) -> bool:
        return bool(self.type) or not (self.kind and self.kind.has(node))

    def restricts(self, node: Node) -> bool:
        return bool(self.type and self.kind and node.op_type == self.kind.op_type)

    def allowed_types(self, node: Node, parameter: Parameter) -> frozenset[str]:
        return parameter.allowed - {self.type} if self.restricts(node) else parameter.allowed


def to_opset(domain: str, opset: int) -> Remedy:
    does = f"{domain_label(domain)} goes to opset {opset}"
    if domain in DOMAINS:
        return Remedy(does, Cost.OPSET, Target({domain: opset}))
    return Remedy(does, Cost.OPSET, edit=partial(restamped_if_equal, opsets={domain: opset}))


def for_node(node: Node, model: Model) -> Iterator[Remedy]:
    kind, name = Kind.of(node), node.op_type
    if is_constant(node):
        is_weight = any(
            math.prod(s for s in node.scope.shape(o) or () if isinstance(s, int)) > SMALL_ELEMENTS
            for o in node.outputs
        )
        cost = Cost.WEIGHTS if is_weight and name in traits.QUANTIZED | traits.CASTS else Cost.SLIGHT
        yield Remedy(f"{name} is folded into a constant", cost, edit=partial(_folded, only=kind.has))
    for workaround in workarounds_for(node):
        yield Remedy(workaround.does, find=partial(_matches, kind, workaround.does))
    how = (
        "inlined" if node.function else "replaced by standard operators" if node.definition else "decomposed"
    )
    yield Remedy(f"{name} is {how}", target=_Lacking({}, kind=kind))
    for elem_type in dict.fromkeys(each for each, _, _ in kind.operands if each and each not in _USUAL_TYPES):
        spelled = type_string(helper.make_tensor_type_proto(elem_type, None))
        does = f"{name} computes in a wider type than {type_name(elem_type)}"
        yield Remedy(does, target=_Lacking({}, kind=kind, type=spelled))
    if node.version and node.domain in model.opsets:
        yield from _other_opsets(node, model.opsets[node.domain])


def _other_opsets(node: Node, own: int) -> Iterator[Remedy]:
    history, oldest = versions(node.domain, node.op_type), 1 if node.domain else _OLDEST_OPSET
    older = [new - 1 for new in history[:0:-1] if new <= own]
    # A runtime adds nodes of its own, such as Casts around float16, and may lack their newest versions.
    nearest = [own - 1] * (own > history[0]) + older[:_OTHER_VERSIONS]
    for opset in dict.fromkeys([*nearest, *[new for new in history if new > own][:_OTHER_VERSIONS]]):
        is_far = opset > own or (not node.domain and opset < min(_OLDEST_USUAL_OPSET, own - 1))
        if opset >= oldest:
            yield replace(to_opset(node.domain, opset), cost=Cost.FAR_OPSET if is_far else Cost.OPSET)


def is_constant(node: Node) -> bool:
    """Whether only constants and fixed sizes feed it."""
    folder = ConstantFolder()
    is_fixed = all(folder.is_fixed(node.scope, name) for name in node.outputs if name)
    return is_fixed and not is_random(node)


def _folded(model: Model, only: Callable[[Node], bool] | None = None) -> Model:
    folded = fold_constants(model, only)
    return folded.model if folded.nodes else model


def _matches(kind: Kind, does: str, scope: Scope, context: Context) -> Iterator[Match]:
    for node in filter(kind.has, scope.nodes):
        yield from (
            match for each in workarounds_for(node) if each.does == does for match in each.matches(node)
        )


def _edited(change: Callable[[Model], None]) -> Callable[[Model], Model]:
    def edit(model: Model) -> Model:
        copy = Model(deepcopy(model.proto), model.weights, model.path)
        change(copy)
        if any(tensor.name not in model.graph.initializers for tensor in copy.proto.graph.initializer):
            allow_new_initializers(copy.proto, model.graph)
        return Model(copy.proto, model.weights, model.path)

    return edit


def _drop_value_info(model: Model) -> None:
    for body in bodies(model.proto):
        del body.value_info[:]


def _inline_external_data(model: Model) -> None:
    for tensor in tensors(model.proto):
        if (blob := model.weights.blob(tensor)) and blob.is_external:
            model.weights.stub(tensor, replace(blob, placement=TensorProto()))
            model.weights.size -= blob.length


def _store_bools_as_floats(model: Model) -> None:
    graph, names = model.graph, Names(model.graph)
    body = model.proto.graph
    tensors = {name: graph.constant_tensor(name) for name in (*graph.initializers, *graph.producers)}
    bools = {name for name, tensor in tensors.items() if getattr(tensor, "data_type", 0) == TensorProto.BOOL}
    floats = [
        numpy_helper.from_array(np.asarray(graph.constant(name), np.float32), names.fresh(f"{name}_float"))
        for name in sorted(bools)
    ]
    casts = [
        helper.make_node("Cast", [tensor.name], [name], to=TensorProto.BOOL)
        for name, tensor in zip(sorted(bools), floats, strict=True)
    ]
    nodes = [*casts, *(node for node in body.node if bools.isdisjoint(node.output))]
    initializers = [*(tensor for tensor in body.initializer if tensor.name not in bools), *floats]
    del body.node[:], body.initializer[:]
    body.node.extend(nodes)
    body.initializer.extend(initializers)


def _unshare_constants(model: Model) -> None:
    graph, names, seen = model.graph, Names(model.graph), set[str]()
    for node in graph.nodes:
        for position, name in enumerate(node.inputs):
            if name in seen and (value := graph.small_constant(name)) is not None:
                node.proto.input[position] = names.fresh(name)
                model.proto.graph.initializer.append(
                    numpy_helper.from_array(value, node.proto.input[position])
                )
            seen.add(name)


def _read_unused_inputs(model: Model) -> None:
    graph, names = model.graph, Names(model.graph)
    # A runtime that folds a Shape is left with an unused input.
    read = {
        name for node in graph.nodes if node.op_type not in traits.READS_ONLY_SHAPE for name in node.reads
    }
    for name in graph.inputs:
        if name not in read and name not in graph.outputs and name not in graph.initializers:
            model.proto.graph.node.insert(0, helper.make_node("Identity", [name], [names.fresh(name)]))


FOR_ANY_MODEL = (
    Remedy("the declarations of inner values are dropped", Cost.MODEL, edit=_edited(_drop_value_info)),
    Remedy(
        "the external data is stored in the model's file", Cost.MODEL, edit=_edited(_inline_external_data)
    ),
    Remedy("local functions are inlined", Cost.MODEL, inlines=True),
    Remedy("constants are folded", Cost.MODEL, edit=_folded),
    Remedy("each node gets its own small constants", Cost.MODEL, edit=_edited(_unshare_constants)),
    Remedy("bool constants are stored as float32", Cost.MODEL, edit=_edited(_store_bools_as_floats)),
    Remedy("an Identity reads each unused input", Cost.MODEL, edit=_edited(_read_unused_inputs)),
)
