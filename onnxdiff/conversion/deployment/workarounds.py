"""Other forms of nodes, for runtimes that lack a corner of an operator. One is used only after a failure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.adapters.tensor.gather import element_positions
from onnxdiff.conversion.builders.tensors import cast, dims, flat, reshape, unsqueezed
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.engine.matches import Match
from onnxdiff.conversion.loading.equal_forms import WORKAROUNDS, Workaround
from onnxdiff.conversion.registry import Apply
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets import traits
from onnxdiff.opsets.types import FLOAT_TYPES
from onnxdiff.runtime.kernel_tables import FAULTS

BY_OPERATOR: dict[str, list[Workaround]] = defaultdict(list)


def workaround(*op_types: str, does: str, suits: Callable[[Node], object] = bool) -> Callable[[Apply], Apply]:
    def register(apply: Apply) -> Apply:
        def matches(node: Node) -> Iterator[Match]:
            if suits(node):
                yield Match([node], "", lambda edit: apply(edit.node, edit))

        for op_type in op_types:
            BY_OPERATOR[op_type].append(Workaround(f"{op_type} {does}", matches))
        return apply

    return register


def workarounds_for(node: Node) -> list[Workaround]:
    """Those for onnxruntime's known faults come first."""
    faults = (fault for fault in FAULTS if node.op_type in fault.op_types and fault.name in WORKAROUNDS)
    known = dict.fromkeys(
        WORKAROUNDS[fault.name] for fault in faults if not node.domain and fault.matches(node)
    )
    found = [each._replace(does=f"{node.op_type} gets another form ({each.does})") for each in known]
    return found + [
        each for each in BY_OPERATOR.get(node.op_type, ()) if not node.domain and any(each.matches(node))
    ]


def _rank(node: Node, position: int = 0) -> int | None:
    return None if (shape := node.scope.shape(node.input(position))) is None else len(shape)


def _is_float(node: Node) -> bool:
    return node.scope.elem_type(node.input(0)) in FLOAT_TYPES


@workaround("IsNaN", does="becomes a comparison of its input with itself")
def unequal_to_itself(node: Node, edit: Edit) -> None:
    (x,) = node.inputs
    edit.replace(node, edit.op.Not(edit.op.Equal(x, x)))


@workaround(
    "Cast",
    does="to bool becomes a comparison with zero",
    suits=lambda n: n.attribute("to") == TensorProto.BOOL,
)
def unequal_to_zero(node: Node, edit: Edit) -> None:
    (x,) = node.inputs
    edit.replace(node, edit.op.Not(edit.op.Equal(x, edit.like(0, x))))


@workaround(
    "Cast",
    does="goes, since it changes no type",
    suits=lambda n: n.attribute("to") == n.scope.elem_type(n.input(0)),
)
@workaround(
    "Transpose",
    does="goes, since it moves no axis",
    suits=lambda n: (p := n.attribute("perm")) and p == sorted(p),
)
def left_out(node: Node, edit: Edit) -> None:
    edit.replace(node, node.inputs[0])


def _has_unequal_ranks(node: Node) -> bool:
    ranks = {_rank(node, position) for position in range(len(node.inputs))}
    is_vector_product = node.op_type == "MatMul" and 1 in ranks
    return len(ranks) > 1 and None not in ranks and not is_vector_product and (node.version or 0) >= 7


@workaround("MatMul", *traits.BROADCASTING, does="gets operands of one rank", suits=_has_unequal_ranks)
def equal_ranks(node: Node, edit: Edit) -> None:
    rank = max(map(edit.rank, node.inputs))
    operands = [unsqueezed(edit, x, range(rank - edit.rank(x))) for x in node.inputs]
    edit.replace(node, *edit.variant(node, *operands))


@workaround(
    "MatMul",
    does="takes a vector as a matrix",
    suits=lambda n: 1 in (ranks := {_rank(n), _rank(n, 1)}) and None not in ranks,
)
def vectors_as_matrices(node: Node, edit: Edit) -> None:
    (a, b), op = node.inputs, edit.op
    is_row, is_column, rank = edit.rank(a) == 1, edit.rank(b) == 1, max(2, *map(edit.rank, node.inputs))
    y = op.MatMul(op.Unsqueeze(a, [0]) if is_row else a, op.Unsqueeze(b, [1]) if is_column else b)
    edit.replace(node, op.Squeeze(y, [rank - 2] * is_row + [rank - 1] * is_column))


@workaround("ScatterElements", does="becomes a ScatterND", suits=lambda n: _rank(n))
def scattered_by_position(node: Node, edit: Edit) -> None:
    (x, indices, updates), op = node.inputs, edit.op
    positions = element_positions(edit, x, indices, node.attribute("axis"))
    columns = (op.Reshape(each, [-1, 1]) for each in (x, positions, updates))
    y = op.ScatterND(*columns, reduction=node.attribute_protos().get("reduction"))
    edit.replace(node, reshape(edit, y, op.Shape(x)))


def _counts_from_the_end(node: Node) -> bool:
    return node.attribute("axis", 0) < 0 and _rank(node) is not None


@workaround(
    *("ArgMax", "ArgMin", "Concat", "Gather", "GatherElements", "LayerNormalization", "Split", "TopK"),
    *traits.SOFTMAXES,
    does="counts its axis from the front",
    suits=_counts_from_the_end,
)
def axis_from_the_front(node: Node, edit: Edit) -> None:
    edit.replace(node, *edit.variant(node, axis=node.attribute("axis") + edit.rank(node.inputs[0])))


@workaround(
    "ArgMax",
    "ArgMin",
    does="keeps its axis, and a Squeeze drops it",
    suits=lambda n: not n.attribute("keepdims"),
)
def squeezed_afterwards(node: Node, edit: Edit) -> None:
    edit.replace(node, edit.op.Squeeze(edit.variant(node, keepdims=1)[0], [node.attribute("axis")]))


def _listed_axes(node: Node) -> list[int]:
    axes = node.scope.small_constant(node.input(1)) if node.input(1) else node.attribute("axes", ())
    return [] if axes is None else [int(axis) for axis in np.ravel(axes)]


def _reduced_axes(node: Node) -> list[int]:
    is_known = not node.input(1) or node.scope.small_constant(node.input(1)) is not None
    if (rank := _rank(node)) is None or not is_known:
        return []
    every = () if node.attribute("noop_with_empty_axes") else range(rank)
    return sorted({axis % rank for axis in _listed_axes(node)} or every)


@workaround(
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
    does="takes one axis at a time",
    suits=lambda node: _is_float(node) and len(_reduced_axes(node)) > 1,
)
def one_axis_at_a_time(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    for axis in reversed(_reduced_axes(node)):
        x = getattr(edit.op, node.op_type)(x, [axis], keepdims=node.attribute("keepdims"))
    edit.replace(node, x)


@workaround(
    *("BatchNormalization", "Conv", "ConvTranspose", "GroupNormalization", "InstanceNormalization"),
    *("GlobalAveragePool", "GlobalMaxPool", *traits.POOLING),
    does="gets a second spatial axis of size 1",
    suits=lambda node: _rank(node) == 3 and len(node.outputs) == 1 and not node.attribute("output_shape"),
)
def as_an_image(node: Node, edit: Edit) -> None:
    inputs, attributes = list(node.inputs), dict[str, Any]()
    for position in (0, 1) if node.op_type in traits.KERNEL_INPUT else (0,):
        inputs[position] = edit.op.Unsqueeze(inputs[position], [2])
    for name, neutral in {"kernel_shape": 1, **traits.WINDOW_DEFAULTS}.items():
        if written := node.attribute(name):
            attributes[name] = [each for size in written for each in (neutral, size)]
    edit.replace(node, edit.op.Squeeze(edit.variant(node, *inputs, **attributes)[0], [2]))


@workaround(
    "Expand",
    does="becomes a product with ones",
    suits=lambda n: n.scope.elem_type(n.input(0)) not in (0, TensorProto.STRING),
)
def times_ones(node: Node, edit: Edit) -> None:
    x, shape = node.inputs
    dtype = edit.dtype(x)
    wide = np.dtype(np.float32) if dtype.kind == "b" else dtype
    ones = edit.op.ConstantOfShape(shape, value=np.ones(1, wide))
    edit.replace(node, cast(edit, edit.op.Mul(cast(edit, x, wide), ones), dtype))


@workaround(
    "Gather", does="gets a flat list of indices", suits=lambda n: _rank(n, 1) not in (None, 1) and _rank(n)
)
def flat_indices(node: Node, edit: Edit) -> None:
    (x, indices), axis = node.inputs, node.attribute("axis") % edit.rank(node.inputs[0])
    picked = edit.variant(node, x, flat(edit, indices))[0]
    shape = dims(edit, x, 0, axis), edit.op.Shape(indices), dims(edit, x, axis + 1)
    edit.replace(node, reshape(edit, picked, *shape))


def _has_steps(node: Node) -> bool:
    return bool(node.input(4)) and not np.all(node.scope.small_constant(node.input(4)) == 1)


@workaround("Slice", does="with steps becomes a Gather", suits=_has_steps)
def gathered(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    starts, ends, steps = (edit.value(node.input(at), "its bounds").tolist() for at in (1, 2, 4))
    axes = edit.value(node.input(3), "axes").tolist() if node.input(3) else range(len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = edit.size(node.inputs[0], axis)
        # Python takes a start before the first element for an empty slice, where ONNX clamps it.
        indices = np.arange(size)[max(start, -size) : end : step]
        x = edit.op.Gather(x, indices, axis=axis % edit.rank(node.inputs[0]))
    edit.replace(node, x)


@workaround(
    "Squeeze",
    "Unsqueeze",
    does="takes its axes one by one",
    suits=lambda n: _listed_axes(n)[1:] and _rank(n) is not None,
)
def one_by_one(node: Node, edit: Edit) -> None:
    x, axes, adds = node.inputs[0], _listed_axes(node), node.op_type == "Unsqueeze"
    rank = edit.rank(x) + len(axes) * adds
    for axis in sorted((axis % rank for axis in axes), reverse=not adds):
        x = getattr(edit.op, node.op_type)(x, [axis])
    edit.replace(node, x)


@workaround(
    "IsInf",
    does="becomes a comparison with infinity",
    suits=lambda n: n.attribute("detect_positive") or n.attribute("detect_negative"),
)
def equal_to_infinity(node: Node, edit: Edit) -> None:
    x, has_positive = node.inputs[0], node.attribute("detect_positive")
    value = edit.op.Abs(x) if has_positive and node.attribute("detect_negative") else x
    edit.replace(node, edit.op.Equal(value, edit.like(np.inf if has_positive else -np.inf, x)))


@workaround(
    "CumSum", does="counts in float64", suits=lambda n: n.scope.elem_type(n.input(0)) == TensorProto.INT64
)
def counted_in_doubles(node: Node, edit: Edit) -> None:
    edit.note("It counts in float64, which is exact up to 2^53.", on=EdgeCase.LARGE)
    sums = edit.variant(node, cast(edit, node.inputs[0], np.float64), node.inputs[1])[0]
    edit.replace(node, cast(edit, sums, np.int64))


@workaround(
    "Div",
    does="of integers has its remainder taken off first",
    suits=lambda n: n.scope.elem_type(n.input(0)) in (TensorProto.INT32, TensorProto.INT64),
)
def without_remainder(node: Node, edit: Edit) -> None:
    """For a runtime that keeps integers in floats."""
    x, divisor = node.inputs
    edit.replace(node, edit.op.Div(edit.op.Sub(x, edit.op.Mod(x, divisor, fmod=1)), divisor))
