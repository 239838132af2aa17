"""How the queries, keys and values of an attention were laid out, and how its result is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx import TensorProto

from onnxdiff.conversion.fusions.formulas import Formulas
from onnxdiff.conversion.fusions.found import Mismatch
from onnxdiff.conversion.fusions.layouts import (
    Order,
    permutation,
    repeated_from,
    reshaped_from,
    reshaped_into,
    transpositions,
    with_shape,
)
from onnxdiff.conversion.fusions.scores import linear_terms
from onnxdiff.conversion.fusions.symbolic_shapes import Dims, fused_transposes
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import HALF_TYPES

_BY_HEADS = (0, 2, 1, 3)
_MOST_STEPS = 12


@dataclass(frozen=True, slots=True)
class View:
    """A value that, transposed by `order`, has the operator's axes: ..., heads, sequence, width."""

    name: str
    order: Order
    nodes: tuple[Node, ...] = ()
    """Those between it and the product."""
    scale: float = 1.0

    def shape(self, graph: Formulas) -> Dims:
        own = graph.shape(self.name) or ()
        return tuple(own[axis] for axis in self.order)

    def moved(self, name: str, nodes: tuple[Node, ...], order: Order | None = None, scale: float = 1) -> View:
        return View(name, order or self.order, self.nodes + nodes, self.scale * scale)


def factors(graph: Formulas, product: Node) -> tuple[View, View, View]:
    """The two inputs and the output of a MatMul, FusedMatMul or Einsum, each as a MatMul would have it."""
    names = (*product.inputs, product.outputs[0])
    ranks = [len(graph.shape(name) or ()) for name in names]
    if None in map(graph.shape, names):
        raise Mismatch("a rank cannot be inferred")
    if len(names) != 3 or min(ranks) < 2:
        raise Mismatch
    if max(ranks) > 4:
        raise Mismatch("it has more than four axes")
    orders = [tuple(range(rank)) for rank in ranks]
    if product.op_type == "Einsum":
        orders = _einsum_orders(product.attribute("equation"), ranks)
    left, right, result = (View(name, order) for name, order in zip(names, orders, strict=True))
    turns = fused_transposes(product) or (False, False)
    return swapped(left) if turns[0] else left, swapped(right) if turns[1] else right, result


def _einsum_orders(equation: str, ranks: list[int]) -> list[Order]:
    terms = equation.replace(" ", "").replace("->", ",").split(",")
    if len(terms) != 3:
        raise Mismatch
    # An ellipsis gets a digit for each of its axes.
    left, right, result = (
        t.replace("...", "0123"[: rank - len(t) + 3]) for t, rank in zip(terms, ranks, strict=True)
    )
    batch = "".join(label for label in result if label in left and label in right)
    rows, summed = (set(left) - set(other) for other in (right, result))
    columns = set(right) - set(left)
    if {len(rows), len(summed), len(columns)} != {1} or {len(batch) + 2} != set(ranks):
        raise Mismatch
    row, inner, column = rows.pop(), summed.pop(), columns.pop()
    wanted = {left: batch + row + inner, right: batch + inner + column, result: batch + row + column}
    if any(sorted(term) != sorted(labels) for term, labels in wanted.items()):
        raise Mismatch
    return [tuple(map(term.index, wanted[term])) for term in (left, right, result)]


def swapped(view: View) -> View:
    return replace(view, order=(*view.order[:-2], view.order[-1], view.order[-2]))


@dataclass(frozen=True, slots=True)
class Tracer:
    """Follows an operand back, as far as nothing else needs the values on the way."""

    graph: Formulas
    stops: set[str]
    lead: Dims = ()
    """The batch and the heads, where a product has them in one axis."""
    follows_reshapes: bool = True

    def views(self, view: View, *, may_scale: bool, may_repeat: bool) -> list[View]:
        found = [view]
        while len(found) < _MOST_STEPS:
            steps = self._earlier(found[-1], may_scale, may_repeat)
            if (step := next((each for each in steps if self._is_free(each)), None)) is None:
                break
            found.append(step)
        return found

    def packed(self, view: View) -> View | None:
        """The value of (batch, sequence, heads * width) that it was cut from."""
        if view.order != _BY_HEADS or not self.follows_reshapes:
            return None
        chain = with_shape(self.graph, reshaped_from(self.graph, view.name), self._packed_shape(view))
        return found if chain and self._is_free(found := view.moved(*chain)) else None

    def unjoined(self, result: View) -> View | None:
        """The result of a product of three axes, once its batch and heads are apart."""
        for name, nodes in reshaped_into(self.graph, result.name) if result.order == (0, 1, 2) else ():
            shape = self.graph.shape(name) or ()
            if len(shape) == 4 and shape[2:] == result.shape(self.graph)[1:]:
                found = result.moved(name, nodes, (0, 1, 2, 3))
                return found if self.follows_reshapes and self._may_go(result.name, nodes) else None
        return None

    def later(self, result: View) -> Iterator[View]:
        """The result after each Cast, Transpose or idle Reshape that follows."""
        for _ in range(_MOST_STEPS):
            yield result
            node = self.graph.sole_reader(result.name, "Transpose", *traits.CASTS)
            same = with_shape(
                self.graph, reshaped_into(self.graph, result.name), self.graph.shape(result.name) or ()
            )
            if node and node.op_type == "Transpose":
                inverse = permutation(node, len(result.order)).index
                step = result.moved(node.outputs[0], (node,), tuple(map(inverse, result.order)))
            elif node and node.inputs[0] == result.name and self._loses_nothing(node.outputs[0], result.name):
                step = result.moved(node.outputs[0], (node,))
            elif same and self.follows_reshapes:
                step = result.moved(*same)
            else:
                return
            if not self._may_go(result.name, step.nodes[len(result.nodes) :]):
                return
            result = step

    def packed_result(self, result: View) -> View | None:
        for view in self.later(result):
            if view.order == _BY_HEADS:
                chain = with_shape(self.graph, reshaped_into(self.graph, view.name), self._packed_shape(view))
                if chain and self._may_go(view.name, chain[1]):
                    return view.moved(*chain)
        return None

    def _packed_shape(self, view: View) -> Dims:
        batch, heads, length, width = view.shape(self.graph)
        return batch, length, heads * width

    def _may_go(self, name: str, nodes: tuple[Node, ...]) -> bool:
        return self.stops.isdisjoint([name, *(node.outputs[0] for node in nodes[:-1])])

    def _is_free(self, view: View) -> bool:
        return self.stops.isdisjoint(node.outputs[0] for node in view.nodes)

    def _loses_nothing(self, narrow: str, wide: str) -> bool:
        """Whether the second has the first's type, or is float32 for a half type."""
        first, second = map(self.graph.scope.elem_type, (narrow, wide))
        return first == second or (first in HALF_TYPES and second == TensorProto.FLOAT)

    def _earlier(self, view: View, may_scale: bool, may_repeat: bool) -> Iterator[View]:
        graph, node = self.graph, self.graph.producer(view.name)
        if node is None:
            return
        if node.op_type == "Transpose":
            order = permutation(node, len(view.order))
            yield view.moved(node.inputs[0], (node,), tuple(order[axis] for axis in view.order))
        elif len(terms := linear_terms(graph, view.name)) == 1:
            ((source, scale),) = terms.items()
            if self._loses_nothing(source, view.name) and (scale == 1 or (may_scale and scale > 0)):
                yield view.moved(source, (node,), scale=scale)
        elif self.follows_reshapes:
            if (
                may_repeat
                and len(view.order) == 4
                and (chain := repeated_from(graph, view.name, view.order[1]))
            ):
                yield view.moved(*chain)
            yield from self._before_reshapes(view)

    def _order_in(self, view: View, earlier: Dims) -> Order | None:
        """In a reshaped value of that shape, if it has the same axes, or the batch and the heads apart."""
        shape = self.graph.shape(view.name) or ()
        if self.lead and len(shape) == 3 and view.order[0] == 0 and earlier == (*self.lead, *shape[1:]):
            return 0, 1, view.order[1] + 1, view.order[2] + 1
        return view.order if earlier == shape else None

    def _before_padded_transpose(self, view: View, nodes: tuple[Node, ...]) -> Iterator[View]:
        """tf2onnx writes an Einsum out with an axis for each letter."""
        for name, more in reshaped_from(self.graph, nodes[-1].inputs[0]):
            shape = self.graph.shape(name) or ()
            for axes in transpositions(self.graph, nodes[-1], shape):
                if order := self._order_in(view, tuple(shape[axis] for axis in axes)):
                    yield view.moved(name, nodes + more, tuple(axes[axis] for axis in order))

    def _before_reshapes(self, view: View) -> Iterator[View]:
        graph, shape = self.graph, self.graph.shape(view.name) or ()
        for name, nodes in list(reshaped_from(graph, view.name))[1:]:
            earlier, node = graph.shape(name) or (), graph.producer(name, "Transpose")
            if order := self._order_in(view, earlier):
                yield view.moved(name, nodes, order)
            elif node and len(earlier) > 4:
                yield from self._before_padded_transpose(view, (*nodes, node))
            elif node and len(shape) == 4 and earlier[1:] == shape[2:] and permutation(node, 3) == (0, 2, 1):
                # PyTorch joins the batch and the heads to transpose the keys.
                chain = with_shape(
                    graph, reshaped_from(graph, node.inputs[0]), (*shape[:2], shape[3], shape[2])
                )
                if chain:
                    order = tuple((0, 1, 3, 2)[axis] for axis in view.order)
                    yield view.moved(chain[0], (*nodes, node, *chain[1]), order)
