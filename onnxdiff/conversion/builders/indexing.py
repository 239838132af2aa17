"""Indices and axes that are computed in the graph, and may count from the end."""

from __future__ import annotations

import numpy as np

from onnxdiff.conversion.builders.tensors import cast, dim, folded, iota, plus, take, times, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import Operand
from onnxdiff.opsets import traits


def producer(edit: Edit, name: str) -> Node | None:
    """The ai.onnx node that gives the value, if it is in the same graph or function."""
    node = edit.overlay.producer(name)
    return node if node and not node.domain and node.scope.root is edit.overlay.root else None


def is_never_negative(edit: Edit, name: str) -> bool:
    """Whether the way in which the value is made shows that."""
    pending, seen = [name], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        node = producer(edit, name)
        op_type = node.op_type if node else ""
        if op_type in traits.COUNTING or (node and op_type == "TopK" and name == node.output(1)):
            continue
        if (value := edit.known_value(name)) is not None:
            if not (value >= 0).all():
                return False
        elif node and op_type in traits.ADDS_NO_VALUES:
            pending.append(node.inputs[0])
        elif node and op_type in ("Add", "Concat", "Div", "Mul", "Range"):
            pending += node.inputs[:: 2 if op_type == "Range" else 1]
        else:
            return False
    return True


def from_the_front(edit: Edit, indices: str, size: Operand) -> str:
    """Negative indices, which count from the end, as the positions that they stand for."""
    op, dtype = edit.op, edit.dtype(indices)
    size = cast(edit, size, dtype) if isinstance(size, str) else edit.like(size, indices)
    if (known := edit.known_value(indices)) is not None and (known < 0).all():
        return op.Add(indices, size)
    return op.Add(indices, op.Mul(cast(edit, op.Less(indices, edit.like(0, indices)), dtype), size))


def positions_along(edit: Edit, x: str, indices: str, axis: int) -> str:
    """The indices into that axis, with none negative."""
    if is_never_negative(edit, indices):
        return indices
    return folded(edit, from_the_front(edit, indices, dim(edit, x, axis)))


def run_of(edit: Edit, first: Operand, count: str, step: Operand = 1) -> str:
    """`count` positions from `first` on. Without Range this takes far fewer nodes than a limit would."""
    return folded(edit, plus(edit, times(edit, iota(edit, count), step), first))


def spread(edit: Edit, values: str, axes: str, defaults: Operand) -> str:
    """The vector `defaults`, which has an entry for each axis, with `values` in the places of `axes`."""
    defaults = vector(edit, defaults)
    values, known = cast(edit, values, np.int64), edit.known_value(axes)
    if known is None and edit.target_opset < 9:
        return _spread_by_comparing(edit, values, axes, defaults)
    if known is None:
        return edit.op.ScatterElements(defaults, axes, values)
    order = np.arange(edit.size(defaults, 0))
    order[known] = len(order) + np.arange(known.size)
    return take(edit, edit.op.Concat(defaults, values, axis=0), order)


def _spread_by_comparing(edit: Edit, values: str, axes: str, defaults: str) -> str:
    """Without a Scatter, a table says which of the values belongs to which place."""
    op, count = edit.op, edit.op.Size(defaults)
    places = op.Unsqueeze(iota(edit, count), [1])
    # A first column that matches no place spares runtimes an empty table.
    named = vector(edit, -1, from_the_front(edit, cast(edit, axes, np.int64), count))
    moves = op.Sub(op.Add(iota(edit, op.Size(named)), op.Sub(count, 1)), places)
    chosen = op.Mul(cast(edit, op.Equal(places, named), np.int64), moves)
    order = op.Add(iota(edit, count), op.ReduceSum(chosen, [1], keepdims=0))
    return take(edit, op.Concat(defaults, values, axis=0), order)


def marks(edit: Edit, axes: str, defaults: Operand, mark: int) -> str:
    """As `spread`, with the same value for every one of the axes."""
    return spread(edit, edit.op.Expand([mark], edit.op.Shape(axes)), axes, defaults)


def may_be_none(edit: Edit, axes: str) -> bool:
    """Whether the list of axes may be empty."""
    return not all(isinstance(size, int) and size for size in edit.known_shape(axes) or [None])


def diagonal_offsets(edit: Edit, x: str) -> str:
    """For the last two axes, the column minus the row."""
    op = edit.op
    return op.Sub(iota(edit, dim(edit, x, -1)), op.Unsqueeze(iota(edit, dim(edit, x, -2)), [1]))
