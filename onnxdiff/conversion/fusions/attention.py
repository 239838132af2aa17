"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import permuted
from onnxdiff.conversion.builders.tensors import unsqueezed, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.found import USED_ELSEWHERE, Found, Mismatch
from onnxdiff.conversion.fusions.heads import Tracer, View, factors, swapped
from onnxdiff.conversion.fusions.layouts import expanded, keeps_order, padded
from onnxdiff.conversion.fusions.masks import Masks
from onnxdiff.conversion.fusions.pattern import Pattern, Value
from onnxdiff.conversion.fusions.registry import Replacement, fusion
from onnxdiff.conversion.fusions.scores import (
    PRODUCTS,
    Mask,
    Scores,
    before_shift,
    guard_after,
    idle_after,
    scores_behind,
    transposing_after,
)
from onnxdiff.conversion.fusions.symbolic_shapes import Dim, Dims
from onnxdiff.inputs.edge_cases import NO_EDGE_CASE, EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets.types import HALF_TYPES

_OPERANDS = ("q", "k", "v")
_MOST_STEPS = 8


class _Weights(NamedTuple):
    """A value that is still the Softmax's, and the nodes that give it."""

    name: str
    nodes: tuple[Node, ...] = ()
    is_guarded: bool = False
    """NaN has become 0."""
    is_transposed: bool = False


@dataclass(frozen=True, slots=True)
class _Core:
    """From the product of queries and keys to that with the values."""

    scores: Scores
    softmax: Node
    nodes: frozenset[Node]
    is_guarded: bool
    is_transposed: bool
    """The scores have a row for each key."""
    operands: tuple[View, View, View]
    result: View


def _check(found: Found) -> Replacement:
    core = _core(found)
    # It takes in as much of the layout as it can, and gives up each step whose value is needed elsewhere.
    stops = set[str]()
    while True:
        attention = _Attention(found, core, stops)
        if not (used := found.used_elsewhere()):
            return attention.build
        if used <= stops:
            raise Mismatch(USED_ELSEWHERE)
        stops |= used


@fusion("Attention", since=23, around=["Softmax"], check=_check)
def attention(op: Pattern, x: Value) -> Value:
    """The steps on either side come in any order and number, so the check walks them."""
    return op.Softmax(x)


def _core(found: Found) -> _Core:
    graph, (softmax,) = found.graph, found.in_order("Softmax")
    if found.nodes != {softmax}:
        raise Mismatch
    reason, (shifted, shift) = Mismatch(), before_shift(graph, softmax)
    # A mask may be a product too, so that of the queries and keys is whichever fits.
    for scores in scores_behind(graph, shifted):
        for weights in _weights(graph, softmax, scores):
            readers = graph.readers(weights.name)
            for second in (node for node in readers if graph.producer(node.outputs[0], *PRODUCTS)):
                try:
                    operands, result = _operands(found, scores.product, softmax, weights, second)
                except Mismatch as mismatch:
                    reason = mismatch
                    continue
                members = frozenset({*scores.nodes, *shift, softmax, *weights.nodes, second})
                return _Core(
                    scores, softmax, members, weights.is_guarded, weights.is_transposed, operands, result
                )
    raise reason


def _weights(graph: Formulas, softmax: Node, scores: Scores) -> Iterator[_Weights]:
    weights = _Weights(softmax.outputs[0])
    for _ in range(_MOST_STEPS):
        yield weights
        is_plain = not (weights.is_guarded or weights.is_transposed)
        if is_plain and (step := guard_after(graph, weights.name, scores)):
            weights = weights._replace(is_guarded=True)
        elif is_plain and (step := transposing_after(graph, weights.name)):
            weights = weights._replace(is_transposed=True)
        elif not (step := idle_after(graph, weights.name)):
            return
        weights = weights._replace(name=step[-1].outputs[0], nodes=weights.nodes + step)


def _operands(
    found: Found, first: Node, softmax: Node, weights: _Weights, second: Node
) -> tuple[tuple[View, View, View], View]:
    graph = found.graph
    (q, k, scores), (left, v, result) = factors(graph, first), factors(graph, second)
    if first.op_type == "Einsum" and scores.order[-2:] == tuple(sorted(scores.order[-2:], reverse=True)):
        # Its first input has the keys, as in Keras.
        q, k, scores = swapped(k), swapped(q), swapped(scores)
    if left.name != weights.name or any(view.order != tuple(sorted(view.order)) for view in (scores, left)):
        raise Mismatch
    rank, is_transposed = len(found.shape(softmax.inputs[0])), weights.is_transposed
    # Below opset 13, it takes all later axes too.
    if softmax.attribute("axis") % rank != rank - 1 - is_transposed or (
        is_transposed and (softmax.opset or 0) < 13
    ):
        raise Mismatch("its Softmax is not over the keys alone")
    return ((swapped(k), q, v) if is_transposed else (q, swapped(k), v)), result


class _Attention:
    """One choice of how much goes into the operator. Making it moves the boundary of `found`."""

    def __init__(self, found: Found, core: _Core, stops: set[str]) -> None:
        self._found, self._core, self._graph = found, core, found.graph
        found.nodes, found.shared, found.values = set(core.nodes), set(), {}
        found.elem_type, found.undefined_on, found.remarks = 0, NO_EDGE_CASE, []
        self._masks = Masks(found, core.scores.masks, core.is_guarded, stops) if core.scores.masks else None
        self._lead = self._lead_under_masks()
        """The batch and the heads, if the products have them in one axis and the operator cannot."""

        tracer, self._result = self._trace(Tracer(self._graph, stops, (), not found.is_retry))
        self._views = [trail[-1] for trail in self._trails]
        self._shapes = [padded(self._apart(view.shape(self._graph)), 4) for view in self._views]
        self._wanted = self._broadcast()
        self._is_packed = self._pack(tracer)
        self._attributes = self._scale()

        found.nodes.update(node for view in (*self._views, self._result) for node in view.nodes)
        found.values |= {name: view.name for name, view in zip(_OPERANDS, self._views, strict=True)}
        found.output = self._result.name
        self._limit_verification()

    def _limit_verification(self) -> None:
        found, core, graph = self._found, self._core, self._graph
        if core.is_guarded or any(mask.kind != "add" for mask in core.scores.masks):
            found.differs(EdgeCase.NON_FINITE, "a hidden NaN or infinity may now reach the result")
        if found.types(core.nodes).intersection(HALF_TYPES):
            found.undefined_on |= EdgeCase.INFINITY  # Times a weight that only a half type rounds to 0.
        found.may_retry = bool(found.in_order("Gather", "Reshape")) and not found.is_retry
        if not all(graph.shapes.is_plain(graph.scope, name) for name in found.values.values()):
            found.undefined_on |= EdgeCase.SIZES  # Run alone, it would take sizes that the graph rules out.

    def _lead_under_masks(self) -> Dims:
        core, shape = self._core, self._found.shape
        reshapes = (node for node in core.nodes if keeps_order(self._graph, node))
        if all(shape(node.inputs[0]) == shape(node.outputs[0]) for node in reshapes):
            return ()
        product = shape(core.scores.product.outputs[0])
        joined = {view.shape(self._graph)[:-2] for view in (*core.operands, core.result)}
        leads = {shape(mask.node.outputs[0])[:-2] for mask in core.scores.masks} - joined
        lead = next(iter(leads), ())
        is_parted = len(lead) == 2 and isinstance(lead[1], int) and product[:-2] == (lead[0] * lead[1],)
        if len(joined) > 1 or len(leads) > 1 or (lead and not is_parted):
            raise Mismatch("its scores are reshaped around a mask")
        return lead

    def _by_queries(self, mask: Mask) -> Dims:
        """Its shape, once it has a row for each query."""
        shape = self._found.shape(mask.name)
        return (*shape[:-2], *padded(shape[-2:], 2)[::-1]) if self._core.is_transposed else shape

    def _apart(self, shape: Dims, mask: Mask | None = None) -> Dims:
        """The shape of an operand or a mask, once the batch and the heads have an axis each."""
        is_joined = len(shape) == 3 and (not mask or len(self._found.shape(mask.node.outputs[0])) == 3)
        if not (self._lead and is_joined) or (mask and shape[0] == 1):
            return shape
        if shape[0] != self._lead[0] * self._lead[1]:
            raise Mismatch("its scores are reshaped around a mask")
        return *self._lead, *shape[1:]

    def _trace(self, tracer: Tracer) -> tuple[Tracer, View]:
        """Follow the operands back, if possible to where their batch and heads were still apart."""
        core, graph = self._core, self._graph
        result = tracer.unjoined(core.result)
        is_joined = len({view.shape(graph)[:-2] for view in core.operands}) == 1
        lead = result.shape(graph)[:2] if result and is_joined else ()
        if result and lead and lead == (self._lead if self._masks else lead):
            self._follow(apart := replace(tracer, lead=lead))
            if all(len(trail[-1].order) == 4 for trail in self._trails):
                return apart, result
        self._follow(tracer)
        return tracer, core.result

    def _follow(self, tracer: Tracer) -> None:
        """Keys and values may have fewer heads than the queries, but not than each other."""

        def heads(view: View) -> Dims:
            return view.shape(self._graph)[-3:-2]

        q, k, v = self._core.operands
        queries = tracer.views(q, may_scale=True, may_repeat=False)
        for may_repeat in (True, False) if heads(q) == heads(k) == heads(v) else (False,):
            keys = tracer.views(k, may_scale=True, may_repeat=may_repeat)
            values = tracer.views(v, may_scale=False, may_repeat=may_repeat)
            if heads(keys[-1]) == heads(values[-1]):
                break
        self._is_grouped = may_repeat and heads(keys[-1]) != heads(queries[-1])
        self._trails = queries, keys, values

    def _broadcast(self) -> list[Dims]:
        """The shapes that the operator needs of its three operands, where MatMul would broadcast."""
        shapes, (q, k, v) = self._graph.shapes, self._shapes
        masks = [mask for mask in self._masks.masks if mask.name] if self._masks else []
        self._mask_shape = shapes.broadcast_shapes(self._apart(self._by_queries(m), m) for m in masks)
        self._rank = max(len(self._result.order), len(self._mask_shape))
        if self._rank > 4:
            raise Mismatch("it has more than four axes")
        join, mask = shapes.broadcast, padded(self._mask_shape, 4)
        batch, shared = join(q[0], k[0], v[0], mask[0]), join(k[1], v[1])
        heads = join(q[1], mask[1], 1 if self._is_grouped else shared)
        # One key may stand for many under a mask, and the second product then asks for as many values.
        length = k[2] if join(k[2], mask[3]) == k[2] else v[2]
        wanted = [(batch, heads, join(q[2], mask[2]), q[3]), (batch, shared, length, k[3])]
        return [*wanted, (batch, shared, *v[2:])]

    def _pack(self, tracer: Tracer) -> bool:
        """Try to take the operands before they are cut into heads, and the result once they are joined."""
        is_plain = self._wanted == self._shapes and all(isinstance(shape[1], int) for shape in self._shapes)
        views = [tracer.packed(view) for view in self._views]
        if is_plain and all(views) and (result := tracer.packed_result(self._result)):
            self._views, self._result = list(filter(None, views)), result
            return True
        self._views = [self._nearest(trail) for trail in self._trails]
        for view in tracer.later(self._result):
            if view.order != self._result.order:
                break
            self._result = view
        return False

    def _nearest(self, trail: Sequence[View]) -> View:
        """A Transpose that it would only have to write again stays."""

        def gain(view: View) -> tuple[Any, ...]:
            return view.scale, view.shape(self._graph), self._graph.scope.elem_type(view.name)

        upright = (view for view in trail if view.order == tuple(sorted(view.order)))
        return next((view for view in upright if gain(view) == gain(trail[-1])), trail[-1])

    def _scale(self) -> dict[str, Any]:
        scores, (q, k, _) = self._core.scores, self._views
        scale = q.scale * k.scale * scores.scale * (scores.capped_scale or 1)
        if not np.finfo(np.float32).tiny < scale < np.finfo(np.float32).max:
            raise Mismatch("its scale is no positive float32")
        heads = {"q_num_heads": self._shapes[0][1], "kv_num_heads": self._shapes[1][1]}
        softcap = scores.scale if scores.capped_scale else None
        return {"scale": scale, "softcap": softcap, **(heads if self._is_packed else {})}

    def build(self, edit: Edit) -> str:
        found, sources = self._found, dict[Dim, tuple[str, int]]()
        operands = [found.operand(edit, name) for name in _OPERANDS]
        if not self._is_packed:
            operands = [self._upright(edit, *each) for each in zip(operands, self._views, strict=True)]
        if self._masks:
            operands.append(self._masks.build(edit, partial(self._parted_mask, edit)))
        shapes = [found.shape(view.name) for view in self._views] if self._is_packed else self._shapes
        for name, shape in reversed(list(zip(operands, [*shapes, self._mask_shape], strict=False))):
            sources |= {dim: (name, axis) for axis, dim in enumerate(shape)}
        # onnxruntime broadcasts a mask over the batch and the heads only.
        wanted = *self._wanted, (self._wanted[0][2], self._wanted[1][2])
        needs = zip(operands, [*self._shapes, self._mask_shape], wanted, strict=False)
        operands = [expanded(edit, self._graph, *each, sources) for each in needs]
        is_wider = found.elem_type in HALF_TYPES and found.types([self._core.softmax]) == {TensorProto.FLOAT}
        precision = TensorProto.FLOAT if is_wider else None
        y = edit.at(edit.target_opset).Attention(*operands, softmax_precision=precision, **self._attributes)
        if self._is_packed:
            return y
        if self._lead and len(self._result.order) == 3:
            y = edit.op.Reshape(y, vector(edit, [-1], edit.op.Shape(y, start=2)))
        elif self._rank < 4:
            y = edit.op.Squeeze(y, list(range(4 - self._rank)))
        return permuted(edit, y, np.argsort(self._result.order).tolist())

    def _upright(self, edit: Edit, name: str, view: View) -> str:
        name = permuted(edit, name, view.order)
        if self._lead and len(view.order) == 3:
            return self._parted(edit, name)
        return unsqueezed(edit, name, range(4 - len(view.order)))

    def _parted_mask(self, edit: Edit, mask: Mask, name: str) -> str:
        if not name:
            return name
        shape = self._by_queries(mask)
        if self._core.is_transposed:
            name = unsqueezed(edit, name, range(len(shape) - len(self._found.shape(mask.name))))
            name = permuted(edit, name, [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        return name if self._apart(shape, mask) == shape else self._parted(edit, name)

    def _parted(self, edit: Edit, name: str) -> str:
        return edit.op.Reshape(name, vector(edit, [-1, self._lead[1]], edit.op.Shape(name, start=1)))
