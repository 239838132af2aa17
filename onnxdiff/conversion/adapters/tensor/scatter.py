"""Scatter and its relatives, with the reductions that older versions lack."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.adapters.tensor.gather import element_positions, rows_and_positions
from onnxdiff.conversion.builders.indexing import positions_along
from onnxdiff.conversion.builders.precision import may_be_nan
from onnxdiff.conversion.builders.tensors import (
    LARGEST_TABLE,
    cast,
    dim,
    flat,
    folded,
    iota,
    reshape,
    take,
    vector,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.subgraphs import LOOP_CONTROLS, subgraph, tensor_type
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node

_BOTH = ("ScatterElements", "ScatterND")
_FIRST_VERSIONS = {"none": 11, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
_ON_BOOLEANS = {"add": "Or", "max": "Or", "mul": "And", "min": "And"}
# Constant indices that repeat more often than this get a Loop, not a copy of the nodes for each round.
_MOST_UNROLLED = 8

no_rewrite(*_BOTH, to=16, why="overwriting is still the default")
no_rewrite(*_BOTH, to=18, why="the old reductions are unchanged")
no_rewrite(*_BOTH, to=29, why="the old reductions are unchanged")


@adapter("Scatter", to=11, removed=True, does="replaced by ScatterElements")
def to_scatter_elements(node: Node, edit: Edit) -> None:
    edit.replace(node, edit.op.ScatterElements(*node.inputs, axis=node.attribute_protos().get("axis")))


@adapter("ScatterElements", "Scatter", below=11, does="becomes Scatter with non-negative indices")
def to_scatter(node: Node, edit: Edit) -> None:
    (x, indices, updates), axis = node.inputs, node.attribute("axis")
    positions = positions_along(edit, x, indices, axis)
    edit.replace(node, *edit.variant(node, x, positions, updates, op_type="Scatter"))


@adapter("ScatterND", below=11, does=DECOMPOSED)
def decompose_scatter_nd(node: Node, edit: Edit) -> None:
    table, rows, updates = _as_rows(node, edit)
    everywhere = edit.op.Expand(edit.op.Unsqueeze(rows, [1]), edit.op.Shape(updates))
    written = edit.at(10).Scatter(table, everywhere, updates)
    edit.replace(node, reshape(edit, written, edit.op.Shape(node.inputs[0])))


@adapter(*_BOTH, below=16, does="decomposed if its reduction is new")
@adapter(*_BOTH, below=18, does="decomposed if its reduction is new")
def lower_reduction(node: Node, edit: Edit) -> None:
    """Each round takes the first update that is left for each place, so they apply in their own order."""
    reduction, x = node.attribute("reduction"), node.inputs[0]
    if _FIRST_VERSIONS.get(reduction) != node.version:
        return
    if reduction in ("max", "min") and (may_be_nan(edit, x) or may_be_nan(edit, node.inputs[2])):
        edit.note(
            "The spec does not order NaN. It wins; in onnxruntime an update replaces it.", on=EdgeCase.NAN
        )
    combine = _ON_BOOLEANS[reduction] if edit.dtype(x).kind == "b" else reduction.title()
    table, rows, updates = _as_rows(node, edit)
    known = edit.known_value(rows)
    rounds = 0 if known is None else np.unique_counts(known).counts.max(initial=0)
    if rounds == 1:
        table = _apply(edit, combine, table, folded(edit, rows), updates)
    elif known is None or rounds > _MOST_UNROLLED or known.size > LARGEST_TABLE:
        table = _loop_over_rounds(edit, combine, table, rows, updates)
    else:
        left = np.arange(known.size)
        while left.size:
            firsts = left[np.unique(known[left], return_index=True)[1]]
            table = _apply(edit, combine, table, edit.constant(known[firsts]), take(edit, updates, firsts))
            left = np.setdiff1d(left, firsts)
    edit.replace(node, reshape(edit, table, edit.op.Shape(x)))


def _as_rows(node: Node, edit: Edit) -> tuple[str, str, str]:
    """The data as a table, a vector of the rows to write, and the updates as one row for each."""
    op, (x, indices, updates) = edit.op, node.inputs
    if node.op_type == "ScatterElements":
        rows = flat(edit, element_positions(edit, x, indices, node.attribute("axis")))
        return op.Reshape(x, [-1, 1]), rows, op.Reshape(updates, [-1, 1])
    table, rows, _ = rows_and_positions(edit, x, indices)
    return table, flat(edit, rows), reshape(edit, updates, op.Size(rows), dim(edit, table, 1))


def _apply(edit: Edit, combine: str, table: str, rows: str, updates: str) -> str:
    """For rows that do not repeat."""
    dtype = edit.dtype(table)
    # onnxruntime has no Max or Min for 16-bit integers.
    wide = np.int32 if dtype in (np.int16, np.uint16) else dtype
    pair = (cast(edit, values, wide) for values in (take(edit, table, rows), updates))
    combined = cast(edit, getattr(edit.op, combine)(*pair), dtype)
    return edit.op.ScatterND(table, edit.op.Unsqueeze(rows, [1]), combined)


def _loop_over_rounds(edit: Edit, combine: str, table: str, rows: str, updates: str) -> str:
    """No carried value changes its shape, which OpenVINO would not notice."""

    def applied(inner: Edit, table: str, taken: str) -> str:
        return _apply(inner, combine, table, take(inner, rows, taken), take(inner, updates, taken))

    def one_update(inner: Edit, number: str, goes_on: str, table: str) -> list[str]:
        return [goes_on, applied(inner, table, flat(inner, number))]

    def one_round(inner: Edit, _: str, __: str, table: str, is_left: str) -> list[str]:
        op = inner.op
        left = take(inner, op.NonZero(is_left), 0)
        taken = take(inner, left, op.Unique(take(inner, rows, left), outputs=2)[1])
        is_left = op.ScatterElements(is_left, taken, op.Expand(0, op.Shape(taken)))
        return [op.Greater(op.Size(left), op.Size(taken)), applied(inner, table, taken), is_left]

    op, count = edit.op, edit.op.Size(rows)
    types = [*LOOP_CONTROLS, tensor_type(edit.dtype(table), 2)]
    if edit.target_opset < 11:
        # Without Unique, a round is one update.
        return op.Loop(count, np.True_, table, body=subgraph(edit, types, one_update))
    body = subgraph(edit, [*types, tensor_type(np.int64, 1)], one_round)
    return op.Loop(count, op.Greater(count, 0), table, op.Expand(1, op.Shape(rows)), body=body, outputs=2)[0]


@adapter(*_BOTH, below=29, does="reduction=mean becomes a sum divided by a count")
def lower_mean_reduction(node: Node, edit: Edit) -> None:
    if node.attribute("reduction") != "mean":
        return
    op, (x, indices, updates) = edit.op, node.inputs
    dtype = edit.dtype(x)

    def total(start: str, added: str) -> str:
        return edit.variant(node, start, indices, added, reduction="add")[0]

    counts = total(*(op.Expand(1, op.Shape(value)) for value in (x, updates)))
    if dtype.kind not in "iu":
        # Doubles keep a sum of large values from overflowing where their mean does not.
        sums = total(*(cast(edit, value, np.float64) for value in (x, updates)))
        edit.replace(node, cast(edit, op.Div(sums, cast(edit, counts, np.float64)), dtype))
        return
    # Quotients and remainders are added apart, so that no sum overflows.
    wide = np.uint64 if dtype == np.uint64 else np.int64
    counts = cast(edit, counts, wide)
    if node.op_type == "ScatterND":
        shares = op.GatherND(counts, cast(edit, indices, np.int64))
    else:
        shares = op.GatherElements(counts, indices, axis=node.attribute("axis"))
    pairs = [(cast(edit, x, wide), counts), (cast(edit, updates, wide), shares)]
    quotients = [op.Div(*pair) for pair in pairs]
    rest = total(*(op.Sub(value, op.Mul(q, n)) for (value, n), q in zip(pairs, quotients, strict=True)))
    floored = op.Div(op.Sub(rest, op.Mod(rest, counts)), counts)
    edit.replace(node, cast(edit, op.Add(total(*quotients), floored), dtype))


@adapter("TensorScatter", below=24, does=DECOMPOSED)
def decompose_tensor_scatter(node: Node, edit: Edit) -> None:
    op, cache, update = edit.op, node.inputs[0], node.inputs[1]
    rank = edit.rank(cache)
    axis = node.attribute("axis") % rank
    along = [-1 if other == axis else 1 for other in range(rank)]
    positions = op.Reshape(iota(edit, dim(edit, update, axis)), along)
    if starts := node.input(2):
        positions = op.Add(positions, op.Reshape(starts, vector(edit, -1, [1] * (rank - 1))))
    if node.attribute("mode") == "circular":
        positions = op.Mod(positions, dim(edit, cache, axis))
    edit.replace(node, op.ScatterElements(cache, op.Expand(positions, op.Shape(update)), update, axis=axis))
