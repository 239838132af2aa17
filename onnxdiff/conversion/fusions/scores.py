"""What stands between the two products of an attention: scales, a soft cap, masks and a guard against NaN."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from onnx import helper

from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.layouts import Chain, reshaped_from, reshaped_into, transpositions
from onnxdiff.conversion.fusions.symbolic_shapes import fused_transposes
from onnxdiff.model import Node
from onnxdiff.opsets.types import limits

PRODUCTS = ("Einsum", "MatMul")

_MOST_STEPS = 10


@dataclass(frozen=True, slots=True)
class Mask:
    kind: Literal["add", "hide", "show", "floor"]
    """Adds `name` times `number`; or puts `number` where `name` is true, is false, or the score is lower."""
    name: str
    number: float
    node: Node


@dataclass(frozen=True, slots=True)
class Scores:
    product: Node
    nodes: tuple[Node, ...]
    scale: float = 1.0
    capped_scale: float | None = None
    """The factor within a Tanh. `scale` is then the one after it."""
    masks: tuple[Mask, ...] = ()


def scores_behind(graph: Formulas, name: str, steps: int = _MOST_STEPS) -> Iterator[Scores]:
    """The ways in which a value is a product that was scaled, capped and masked."""
    if (fused := graph.scope.producers.get(name)) and fused_transposes(fused):
        yield Scores(fused, (fused,), fused.attribute("alpha"))
    node = graph.producer(name)
    if node is None or not steps:
        return
    if node.op_type in PRODUCTS:
        yield Scores(node, (node,))
        return
    if chain := _same_matrices(graph, name, islice(reshaped_from(graph, name), 1, None)):
        for inner in scores_behind(graph, chain[0], steps - 1):
            yield replace(inner, nodes=inner.nodes + chain[1])
    for source, factor, mask in _steps_back(graph, node):
        for inner in scores_behind(graph, source, steps - 1):
            masks = [replace(each, number=each.number * factor) for each in inner.masks]
            outer = replace(
                inner,
                nodes=(*inner.nodes, node),
                scale=inner.scale * factor,
                masks=(*masks, *filter(None, [mask])),
            )
            if node.op_type != "Tanh":
                yield outer
            elif inner.capped_scale is None and not inner.masks:
                yield replace(outer, scale=1.0, capped_scale=inner.scale)


def _steps_back(graph: Formulas, node: Node) -> Iterator[tuple[str, float, Mask | None]]:
    """Each input that may be the scores, with their factor and the mask that the node applies."""
    if node.op_type == "Tanh" or _is_idle_dropout(node):
        yield node.inputs[0], 1.0, None
    elif node.op_type in ("Max", "Where") and len(node.inputs) == 2 + (is_where := node.op_type == "Where"):
        kinds: tuple[Literal["hide", "show", "floor"], ...] = ("hide", "show") if is_where else ("floor",) * 2
        for kind, fill, source in zip(kinds, node.inputs[-2:], node.inputs[:-3:-1], strict=True):
            if (number := graph.scalar(fill)) and number.rank <= len(graph.shape(source) or ()):
                yield source, 1.0, Mask(kind, node.inputs[0] * is_where, number.value, node)
    elif terms := linear_terms(graph, node.outputs[0]):
        for source, factor in terms.items():
            others = [Mask("add", name, number, node) for name, number in terms.items() if name != source]
            if factor > 0 and len(others) < 2:
                yield source, factor, others[0] if others else None


def before_shift(graph: Formulas, softmax: Node) -> Chain:
    """Its input before each row's maximum was taken off, which it does not see."""
    if shift := graph.producer(softmax.inputs[0], "Sub"):
        source, peak = shift.inputs[0], graph.producer(shift.inputs[1], "ReduceMax")
        is_own = peak and peak.inputs[0] == source and peak.attribute("keepdims")
        if peak and is_own and (rank := len(graph.shape(source) or ())):
            axes = graph.shapes.integers(peak, "axes") or []
            if [axis % rank for axis in axes] == [softmax.attribute("axis") % rank]:
                return source, (shift, peak)
    return softmax.inputs[0], ()


def linear_terms(graph: Formulas, name: str) -> dict[str, float]:
    """The inputs of which a node gives a weighted sum, with their weights."""
    formula, terms = graph.definition(name), {}
    for monomial, factor in formula.polynomial.terms.items() if formula else ():
        ((atom, power),) = monomial if len(monomial) == 1 else [(None, 0)]
        if power != 1 or not isinstance(atom, str):
            return {}
        terms[atom] = factor
    is_broadcast = formula and formula.rank and any(formula.rank > len(graph.shape(t) or ()) for t in terms)
    return {} if is_broadcast else terms


def _is_idle_dropout(node: Node) -> bool:
    return node.op_type == "Dropout" and not node.input(2) and node.attribute("is_test", 1)


def _same_matrices(graph: Formulas, name: str, chains: Iterator[Chain]) -> Chain | None:
    """The first that at most joins or parts the axes before the last two."""
    shape = graph.shape(name)
    return next((c for c in chains if shape and (graph.shape(c[0]) or ())[-2:] == shape[-2:]), None)


def idle_after(graph: Formulas, weights: str) -> tuple[Node, ...]:
    """Nodes whose last gives the same matrices."""
    for node in graph.readers(weights):
        is_dropout = graph.producer(node.outputs[0]) and node.inputs[0] == weights and _is_idle_dropout(node)
        if is_dropout or linear_terms(graph, node.outputs[0]) == {weights: 1}:
            return (node,)
    chain = _same_matrices(graph, weights, reshaped_into(graph, weights))
    return chain[1] if chain else ()


def transposing_after(graph: Formulas, weights: str) -> tuple[Node, ...]:
    """Nodes whose last gives each matrix transposed."""
    shape = graph.shape(weights) or ()
    wanted = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
    for name, before in [(weights, ()), *reshaped_into(graph, weights)]:
        if (node := graph.sole_reader(name, "Transpose")) and wanted in transpositions(graph, node, shape):
            for result, after in [(node.outputs[0], ()), *reshaped_into(graph, node.outputs[0])]:
                if (graph.shape(result) or ())[-2:] == shape[:-3:-1]:
                    return *before, node, *after
    return ()


def guard_after(graph: Formulas, weights: str, scores: Scores) -> tuple[Node, ...]:
    """The nodes that put 0 for NaN in a row that is wholly hidden. The last gives the weights."""
    for where in graph.readers(weights):
        zero = graph.scalar(where.input(1)) if graph.producer(where.outputs[0], "Where") else None
        if zero and zero.value == 0 and zero.rank <= 2 and where.inputs[2] == weights:
            test = graph.producer(where.inputs[0], "IsNaN")
            nodes = (
                (test,)
                if test and test.inputs[0] == weights
                else _hidden_rows(graph, where.inputs[0], scores)
            )
            return (*nodes, where) if nodes else ()
    return ()


def _hidden_rows(graph: Formulas, name: str, scores: Scores) -> tuple[Node, ...]:
    """The nodes that tell for each row whether its mask is all -inf: by a ReduceMin, or of its ReduceMax."""
    nodes: list[Node] = []
    while (node := graph.producer(name, "Cast", "Equal", "Less", "ReduceMax", "ReduceMin")) and len(
        nodes
    ) < 6:
        nodes.append(node)
        name = node.inputs[0]
        if [(mask.kind, mask.name) for mask in scores.masks] == [("add", name)]:
            break
    else:
        return ()
    match [node for node in nodes if node.op_type != "Cast"]:
        case [Node(op_type="ReduceMin") as reduction, Node(op_type="Equal" | "Less") as test]:
            pass
        case [Node(op_type="Equal" | "Less") as test, Node(op_type="ReduceMax") as reduction]:
            pass
        case _:
            return ()
    bound, elem_type = graph.scalar(test.inputs[1]), graph.scope.elem_type(name)
    is_uncast = elem_type and graph.scope.elem_type(test.inputs[0]) == elem_type
    if not (
        bound and is_uncast and bound.value == (lowest(elem_type) if test.op_type == "Less" else -math.inf)
    ):
        return ()
    last = [-1], [len(graph.shape(name) or ()) - 1]
    return (
        tuple(nodes)
        if graph.shapes.integers(reduction, "axes") in last and reduction.attribute("keepdims")
        else ()
    )


def lowest(elem_type: int) -> float:
    return limits(helper.tensor_dtype_to_np_dtype(elem_type))[0]
