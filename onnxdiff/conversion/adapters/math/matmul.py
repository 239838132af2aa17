"""Gemm and GroupedMatMul, and Einsum, which is decomposed into a chain of MatMul."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import permuted, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import cast, dim, iota, same_size, take, unsqueezed, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets.types import FLOAT_TYPES

no_rewrite("Gemm", to=6, below=6, why="only the description differs")
no_rewrite("Gemm", to=11, why="C becomes optional")
no_rewrite("Gemm", to=13, below=13, why="only the description and types differ")
no_rewrite("Gemm", to=29, why="A may have any rank")


@adapter("Gemm", to=7, does="broadcasting becomes implicit")
def drop_broadcast(node: Node, edit: Edit) -> None:
    edit.set_attributes(node, broadcast=None)


@adapter("Gemm", below=7, does="broadcasting becomes explicit")
def set_broadcast(node: Node, edit: Edit) -> None:
    a, b, c = node.inputs
    shape = edit.shape(c)
    if len(shape) < 2 or shape == (1, 1):
        edit.set_attributes(node, broadcast=1)
    elif shape[0] == 1:
        edit.set_input(node, 2, edit.op.Squeeze(c, [0]))
        edit.set_attributes(node, broadcast=1)
    elif None in shape or shape != edit.known_shape(node.outputs[0]):
        [product] = edit.variant(node, a, b, edit.like([0], a), broadcast=1)
        edit.replace(node, edit.op.Add(product, scaled(edit, c, node.attribute("beta"))))


@adapter("Gemm", below=11, does="an omitted C becomes zero")
def add_zero_bias(node: Node, edit: Edit) -> None:
    if not node.input(2):
        edit.set_input(node, 2, edit.like([0], node.inputs[0]))


@adapter("Gemm", below=29, does="becomes MatMul unless A is 2-D; an unused C is dropped")
def lower_batched_gemm(node: Node, edit: Edit) -> None:
    if node.attribute("beta") == 0 and node.input(2):
        edit.set_input(node, 2, None)
    if (shape := edit.known_shape(node.inputs[0])) is None or len(shape) != 2:
        gemm_to_matmul(node, edit)


def gemm_to_matmul(node: Node, edit: Edit) -> None:
    a, b = node.inputs[:2]
    alpha, beta = node.attribute("alpha"), node.attribute("beta")
    left, right, c = (widened(edit, name) for name in (a, b, node.input(2) if beta else ""))
    if node.attribute("transA") and (rank := edit.rank(a)) > 1:
        left = permuted(edit, left, [*range(rank - 2), rank - 1, rank - 2])
    product = edit.op.MatMul(left, permuted(edit, right, [1, 0]) if node.attribute("transB") else right)
    elem_type = edit.elem_type(a)
    if elem_type not in FLOAT_TYPES and not all(np.mod([alpha, beta], 1) == 0):
        product, c = (cast(edit, name, TensorProto.DOUBLE) for name in (product, c))
    y = scaled(edit, product, alpha)
    edit.replace(node, cast(edit, edit.op.Add(y, scaled(edit, c, beta)) if c else y, elem_type))


@adapter("GroupedMatMul", below=29, does=DECOMPOSED)
def decompose_grouped_matmul(node: Node, edit: Edit) -> None:
    x, weights, groups = node.inputs[:3]
    chosen = widened(edit, edit.op.Gather(weights, groups))
    if node.attribute("transB"):
        chosen = permuted(edit, chosen, [0, 1, 3, 2])
    y = edit.op.Squeeze(edit.op.MatMul(edit.op.Unsqueeze(widened(edit, x), [1, 2]), chosen), [2])
    if bias := node.input(3):
        y = edit.op.Add(y, widened(edit, edit.op.Gather(bias, groups)))
    edit.replace(node, narrowed(edit, y, x))


class _Term(NamedTuple):
    value: str
    labels: list[str]


@adapter("Einsum", below=12, does=DECOMPOSED)
def decompose_einsum(node: Node, edit: Edit) -> None:
    left, arrow, right = node.attribute("equation").replace(" ", "").partition("->")
    terms = [
        _Term(widened(edit, name), _labels(text, edit.rank(name) - len(text) + 3 if "." in text else 0))
        for name, text in zip(node.inputs, left.split(","), strict=True)
    ]
    counts = Counter(label for term in terms for label in term.labels)
    implicit = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and label.isalpha()))
    wanted = _labels(right if arrow else implicit, sum(not label.isalpha() for label in counts))

    result, *pending = _summed_alone(edit, terms, wanted)
    while pending:
        other = pending.pop(0)
        result = _product(edit, result, other, {*wanted, *(x for term in pending for x in term.labels)})
    edit.replace(node, narrowed(edit, _arranged(edit, _summed(edit, result, wanted), wanted), node.inputs[0]))


def _summed_alone(edit: Edit, terms: list[_Term], wanted: list[str]) -> list[_Term]:
    """The terms without the axes that no product needs."""
    terms = [_without_repeats(edit, term) for term in terms]
    axes = sum(len(term.labels) for term in terms)
    for position, term in enumerate(terms):
        elsewhere = {label for other in terms[:position] + terms[position + 1 :] for label in other.labels}
        # An axis of 1 broadcasts, which the inner axis of MatMul does not.
        shape = edit.known_shape(term.value) or ()
        stretched = {label for label, length in zip(term.labels, shape, strict=False) if length == 1}
        terms[position] = _summed(edit, term, {*wanted, *(elsewhere - stretched)})
    if len(terms) > 2 or (len(terms) == 2 and sum(len(term.labels) for term in terms) < axes):
        _note_order(edit, terms[0])
    return terms


def _note_order(edit: Edit, term: _Term) -> None:
    if edit.overlay.elem_type(term.value) in FLOAT_TYPES:
        edit.note(
            "The order of its sums and products is open, and decides whether an infinity gives NaN.",
            on=EdgeCase.INFINITY,
        )


def _labels(text: str, hidden: int) -> list[str]:
    """The axes under an ellipsis are numbered from its end, as broadcasting lines them up."""
    before, ellipsis, after = text.partition("...")
    return [*before, *(map(str, range(hidden, 0, -1)) if ellipsis else ()), *after]


def _arranged(edit: Edit, term: _Term, labels: Sequence[str | None], least_rank: int = 0) -> str:
    """The term, shaped to broadcast with a tensor that has these labels."""
    present = [axis for axis, label in enumerate(labels) if label in term.labels]
    first = min([*present, len(labels) - least_rank])
    moved = permuted(edit, term.value, [term.labels.index(x) for x in labels if x and x in term.labels])
    missing = [axis - first for axis in range(first, len(labels)) if axis not in present]
    return unsqueezed(edit, moved, missing)


def _merged(edit: Edit, value: str, kept: list[int], axes: list[int]) -> str:
    """The kept axes, then one axis for all the others."""
    length = edit.op.ReduceProd(dim(edit, value, axes))
    return edit.op.Reshape(permuted(edit, value, kept + axes), vector(edit, [0] * len(kept), length))


def _without_repeats(edit: Edit, term: _Term) -> _Term:
    """A label that stands twice picks the diagonal."""
    while twice := next((label for label in term.labels if term.labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(term.labels) if label == twice][:2]
        rest = [axis for axis in range(len(term.labels)) if axis not in pair]
        side = dim(edit, term.value, pair[0])
        flat = _merged(edit, term.value, rest, pair)
        diagonal = edit.op.Mul(iota(edit, side), edit.op.Add(side, 1))
        labels = [*(term.labels[axis] for axis in rest), twice]
        term = _Term(take(edit, flat, diagonal, axis=len(rest)), labels)
    return term


def _summed(edit: Edit, term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return _Term(edit.op.ReduceSum(term.value, axes, keepdims=0), [x for x in term.labels if x in needed])


def _product(edit: Edit, left: _Term, right: _Term, needed: Collection[str]) -> _Term:
    inner = [label for label in left.labels if label in right.labels and label not in needed]
    outer = [label for label in dict.fromkeys(left.labels + right.labels) if label not in inner]
    if not inner:
        return _Term(edit.op.Mul(_arranged(edit, left, outer), _arranged(edit, right, outer)), outer)
    row = next((label for label in reversed(left.labels) if label not in right.labels), None)
    column = next((label for label in reversed(right.labels) if label not in left.labels), None)
    left, right = _stretched(edit, left, right, inner), _stretched(edit, right, left, inner)
    if len(inner) > 1:
        left, right = (_with_one_inner_axis(edit, term, inner) for term in (left, right))
    # All other axes stay apart as MatMul's batch axes, so that no size is needed.
    batch = [label for label in outer if label not in (row, column)]
    product = edit.op.MatMul(
        _arranged(edit, left, [*batch, row, inner[0]], least_rank=2),
        _arranged(edit, right, [*batch, inner[0], column], least_rank=2),
    )
    labels = [*batch, row, column]
    if spare := [axis for axis, label in enumerate(labels) if label is None]:
        product = edit.op.Squeeze(product, spare)
    return _Term(product, [label for label in labels if label])


def _stretched(edit: Edit, term: _Term, other: _Term, inner: list[str]) -> _Term:
    """An open inner axis may turn out to be 1, and must then be as long as that of the other term."""
    own, others = (dict(zip(t.labels, edit.known_shape(t.value) or (), strict=False)) for t in (term, other))
    doubtful = [
        x for x in inner if not isinstance(own.get(x), int) and not same_size(own.get(x), others.get(x))
    ]
    if not doubtful:
        return term
    _note_order(edit, term)
    trailing = term.labels[min(map(term.labels.index, doubtful)) :]
    sizes = (dim(edit, other.value, [other.labels.index(x)]) if x in doubtful else 1 for x in trailing)
    return _Term(edit.op.Expand(term.value, vector(edit, *sizes)), term.labels)


def _with_one_inner_axis(edit: Edit, term: _Term, inner: list[str]) -> _Term:
    rest = [label for label in term.labels if label not in inner]
    axes = ([term.labels.index(label) for label in labels] for labels in (rest, inner))
    return _Term(_merged(edit, term.value, *axes), [*rest, inner[0]])
