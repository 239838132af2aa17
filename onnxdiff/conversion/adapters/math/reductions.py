"""Reductions, running sums and products, and the positions of extremes."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.adapters.common.axes import LATE_REDUCTIONS, normalize_axis
from onnxdiff.conversion.builders.indexing import from_the_front, marks, may_be_none
from onnxdiff.conversion.builders.layers import permuted
from onnxdiff.conversion.builders.precision import may_be_nan
from onnxdiff.conversion.builders.tensors import (
    LAST,
    cast,
    dim,
    dims,
    flat,
    is_integer,
    product,
    reshape,
    reverse,
    take,
)
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.subgraphs import subgraph, tensor_type
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node

no_rewrite(*LATE_REDUCTIONS, "ArgMax", "ArgMin", to=13, below=13, why="only the description and types differ")
no_rewrite("ReduceMax", "ReduceMin", to=12, below=12, why="only the description and types differ")
no_rewrite("ReduceMax", "ReduceMin", to=20, below=20, why="booleans are ordered as 0 and 1")
no_rewrite("ArgMax", "ArgMin", to=12, why="the first index is still the default")
no_rewrite("TopK", to=11, why="the largest values, sorted, are still the default")


@adapter("ReduceSum", below=13, does="axes become an attribute")
@adapter(*LATE_REDUCTIONS, below=18, does="axes become an attribute")
def axes_to_attribute(node: Node, edit: Edit) -> None:
    x, axes = node.inputs[0], node.input(1)
    keeps_all = node.attribute("noop_with_empty_axes")
    known = np.zeros(0) if not axes or edit.known_shape(axes) == (0,) else edit.known_value(axes)
    edit.set_attributes(node, noop_with_empty_axes=None)
    if known is None:
        _reduce_along_marked_axes(node, edit, flat(edit, axes), keeps_all)
    elif known.size:
        edit.input_to_attribute(node, 1, "axes")
    elif not keeps_all:
        edit.set_inputs(node, x)
    elif node.op_type in ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"):
        # These do something to each value before they add them up.
        edit.replace(node, *edit.variant(node, edit.op.Unsqueeze(x, [0]), axes=[0], keepdims=0))
    else:
        edit.replace(node, x)


def _reduce_along_marked_axes(node: Node, edit: Edit, axes: str, keeps_all: bool) -> None:
    """Each axis becomes two, (size, 1) if it is kept and (1, size) if not, and every second is reduced."""
    op, x = edit.op, node.inputs[0]
    rank, shape = edit.rank(x), op.Shape(x)
    if not rank:
        edit.replace(node, *edit.variant(node, x))
        return
    if node.op_type in ("ReduceMax", "ReduceMin") and may_be_nan(edit, x):
        edit.note(
            "The spec does not order NaN. In onnxruntime it wins or not by where it stands, "
            "and the result meets the values in another order.",
            on=EdgeCase.NAN,
        )
    is_reduced = cast(edit, marks(edit, axes, [0] * rank, 1), bool)
    if not keeps_all and may_be_none(edit, axes):
        is_reduced = op.Or(is_reduced, op.Equal(op.Size(axes), 0))
    columns = [op.Unsqueeze(op.Where(is_reduced, *sizes), [1]) for sizes in ((1, shape), (shape, 1))]
    paired = reshape(edit, x, op.Reshape(op.Concat(*columns, axis=1), [2 * rank]))
    (y,) = edit.variant(node, paired, axes=list(range(1, 2 * rank, 2)), keepdims=0)
    if not node.attribute("keepdims"):
        y = reshape(edit, y, op.Compress(shape, op.Not(is_reduced), axis=0))
    edit.replace(node, y)


@adapter("ArgMax", "ArgMin", below=12, does="select_last_index becomes a search of the reversed axis")
def lower_select_last_index(node: Node, edit: Edit) -> None:
    if not node.attribute("select_last_index"):
        return
    op, x, axis = edit.op, node.inputs[0], node.attribute("axis")
    last = op.Sub(dim(edit, x, axis), 1)
    if not may_be_nan(edit, x):
        (from_the_end,) = edit.variant(node, reverse(edit, x, axis), select_last_index=None)
        edit.replace(node, op.Sub(last, from_the_end))
        return
    # As in onnxruntime, NaN wins in the first place and is skipped elsewhere.
    is_nan, keepdims = op.IsNaN(x), node.attribute("keepdims")
    losing, extreme = (-np.inf, op.ReduceMax) if node.op_type == "ArgMax" else (np.inf, op.ReduceMin)
    is_extreme = op.Equal(x, extreme(op.Where(is_nan, edit.like(losing, x), x), [axis]))
    marked = reverse(edit, cast(edit, is_extreme, np.float32), axis)
    found = op.Sub(last, op.ArgMax(marked, axis=axis, keepdims=keepdims))
    edit.replace(node, op.Where(take(edit, is_nan, [0] if keepdims else 0, axis), 0, found))


@adapter("TopK", to=10, does="k becomes an input")
def k_to_input(node: Node, edit: Edit) -> None:
    edit.set_input(node, 1, [node.attribute("k")])
    edit.set_attributes(node, k=None)


@adapter("TopK", below=10, does="k becomes an attribute, or a Slice if not constant")
def k_to_attribute(node: Node, edit: Edit) -> None:
    (x, k), axis = node.inputs, node.attribute("axis")
    shape = edit.known_shape(x)
    if edit.known_value(k) is not None or shape is None or not isinstance(shape[axis], int):
        edit.input_to_attribute(node, 1, "k")
    else:
        ranking = edit.variant(node, x, k=shape[axis])
        edit.replace(node, *(edit.op.Slice(values, [0], k, [axis]) for values in ranking))


@adapter("TopK", below=11, does="largest=0 becomes a negation; sorted and negative axes are removed")
def lower_top_k(node: Node, edit: Edit) -> None:
    op, (x, k) = edit.op, node.inputs
    if not node.attribute("sorted"):
        edit.note("With sorted=0 the order is undefined. The result sorts; onnxruntime does not.")
    edit.set_attributes(node, sorted=None)
    # The default of -1 has always been legal.
    if node.attribute("axis") != -1:
        normalize_axis(node, edit)
    if node.attribute("largest"):
        return
    dtype = edit.dtype(x)
    if is_integer(edit, x) and dtype.itemsize == 8:
        raise Refusal(f"TopK cannot take {dtype} at opset {edit.target_opset}")
    keys = op.Neg(cast(edit, x, np.result_type(dtype, np.float32)) if is_integer(edit, x) else x)
    if not may_be_nan(edit, x):
        negated, indices = edit.variant(node, keys, k, largest=None)
        edit.replace(node, cast(edit, op.Neg(negated), dtype), indices)
        return
    # NaN comes after infinity, but no key is left for it. So a second ranking orders those two alone.
    is_nan, zero = op.IsNaN(x), np.float32(0)
    negated, indices = edit.variant(node, op.Where(is_nan, edit.like(-np.inf, x), keys), k, largest=None)
    is_number = op.Less(x, edit.like(np.inf, x))
    kinds = op.Sub(cast(edit, is_number, np.float32), cast(edit, is_nan, np.float32))
    kinds, by_kind = edit.variant(node, kinds, k, largest=None)
    values = op.Where(op.Less(kinds, zero), edit.like(np.nan, x), op.Neg(negated))
    edit.replace(node, values, op.Where(op.Greater(kinds, zero), indices, by_kind))


@adapter("CumSum", below=11, does=DECOMPOSED)
@adapter("CumProd", below=26, does=DECOMPOSED)
def decompose_cumulative(node: Node, edit: Edit) -> None:
    op, x = edit.op, node.inputs[0]
    dtype = edit.dtype(x)
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
    known, shape, values = edit.known_value(node.inputs[1]), edit.known_shape(x), cast(edit, x, wide)
    if known is not None and shape:
        order = list(range(len(shape)))
        order.insert(0, order.pop(known.item()))
    else:
        axis = from_the_front(edit, cast(edit, node.inputs[1], np.int64), op.Size(op.Shape(x)))
        before, after = product(edit, dims(edit, x, 0, axis)), product(edit, dims(edit, x, op.Add(axis, 1)))
        values, order = reshape(edit, values, before, dim(edit, x, axis), after), [1, 0, 2]
    is_sum, backward = node.op_type == "CumSum", node.attribute("reverse")
    neutral = op.Expand(edit.constant(0 if is_sum else 1, wide), dim(edit, values, order[1:]))

    def accumulate(inner: Edit, total: str, value: str) -> list[str]:
        return [(inner.op.Add if is_sum else inner.op.Mul)(total, value)] * 2

    # A neutral first element gives the exclusive form, and spares runtimes an empty scan.
    # The axis is moved to the front here: onnxruntime crashes when Scan does that to an empty tensor.
    parts = [op.Unsqueeze(neutral, [0]), permuted(edit, values, order)]
    _, totals = op.Scan(
        neutral,
        op.Concat(*(parts[::-1] if backward else parts), axis=0),
        outputs=2,
        body=subgraph(edit, [tensor_type(wide, len(order) - 1)] * 2, accumulate),
        num_scan_inputs=1,
        scan_input_directions=[backward],
        scan_output_directions=[backward],
    )
    start, end = (1, LAST) if node.attribute("exclusive") == backward else (0, -1)
    totals = permuted(edit, op.Slice(totals, [start], [end], [0]), np.argsort(order).tolist())
    edit.replace(
        node, cast(edit, totals if known is not None and shape else reshape(edit, totals, op.Shape(x)), dtype)
    )
