"""Other forms of the operators that no downgrade has to build, for a target that lacks one.

Each reads its node as opset 18 defines it. Two of them may lean on each other, as Min and Max do.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.adapters.math.arithmetic import decompose_clip, log1p
from onnxdiff.conversion.adapters.math.matmul import gemm_to_matmul
from onnxdiff.conversion.adapters.nn.normalization import guarded_root, moments
from onnxdiff.conversion.adapters.nn.pooling import gather_windows
from onnxdiff.conversion.adapters.tensor.shapes import decompose_tile
from onnxdiff.conversion.adapters.tensor.slicing import decompose_pad, split_into
from onnxdiff.conversion.builders.layers import along, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.resampling import decompose_resize
from onnxdiff.conversion.builders.tensors import (
    LAST,
    cast,
    dim,
    dims,
    iota,
    is_integer,
    is_used,
    product,
    reshape,
    select,
    shape_of,
    take,
)
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.engine.type_fallbacks import flattened
from onnxdiff.conversion.engine.version_steps import NO_VERSION
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets import traits

_Formula = Callable[[Node, Edit, str], str]
_LARGEST_POWER = 16
_MOST_SLICES = 64

_equivalent = partial(adapter, below=NO_VERSION, does=DECOMPOSED)

_equivalent("Clip")(decompose_clip)
_equivalent("Gemm")(gemm_to_matmul)
_equivalent("Pad")(decompose_pad)
_equivalent("Resize")(decompose_resize)
_equivalent("Tile")(decompose_tile)
_equivalent(*traits.POOLING)(gather_windows)


def _form(*op_types: str, in_float32: bool = False) -> Callable[[_Formula], _Formula]:
    """Register a formula of the first input. `in_float32` rounds half types once, at the end."""

    def register(formula: _Formula) -> _Formula:
        @_equivalent(*op_types)
        def apply(node: Node, edit: Edit) -> None:
            x = node.inputs[0]
            y = formula(node, edit, widened(edit, x) if in_float32 else x)
            edit.replace(node, narrowed(edit, y, x) if in_float32 else y)

        return formula

    return register


def _require_float(node: Node, edit: Edit, x: str) -> None:
    if is_integer(edit, x):
        raise Refusal(f"onnxdiff cannot build {node.op_type} of integers from other operators")


def _reversed_order(edit: Edit, x: str) -> str:
    """Its own inverse. Negating would overflow at the lowest integer."""
    if edit.dtype(x).kind == "b":
        return edit.op.Not(x)
    return edit.op.Sub(~np.zeros((), edit.dtype(x)), x) if is_integer(edit, x) else edit.op.Neg(x)


@_form("Neg")
def neg(node: Node, edit: Edit, x: str) -> str:
    return edit.op.Mul(x, edit.like(-1, x))


@_form("Abs")
def absolute(node: Node, edit: Edit, x: str) -> str:
    return x if edit.dtype(x).kind == "u" else edit.op.Max(x, edit.op.Neg(x))


@_form("Sub")
def sub(node: Node, edit: Edit, x: str) -> str:
    minus_one = np.asarray(-1).astype(edit.dtype(x))
    return edit.op.Add(x, edit.op.Mul(node.inputs[1], minus_one))


@_form("Div", in_float32=True)
def div(node: Node, edit: Edit, x: str) -> str:
    _require_float(node, edit, x)
    return edit.op.Mul(x, edit.op.Reciprocal(widened(edit, node.inputs[1])))


@_form("Reciprocal")
def reciprocal(node: Node, edit: Edit, x: str) -> str:
    return edit.op.Div(edit.like(1, x), x)


@_form("Sqrt")
def sqrt(node: Node, edit: Edit, x: str) -> str:
    edit.note("The root of -inf becomes inf, where it was NaN.", on=EdgeCase.INFINITY | EdgeCase.MASKED_ROWS)
    return edit.op.Pow(x, edit.like(0.5, x))


@_form("Pow", in_float32=True)
def power(node: Node, edit: Edit, x: str) -> str:
    op, base, exponent = edit.op, edit.known_value(x), edit.known_value(node.inputs[1])
    is_scalar = (
        exponent is not None and exponent.size == 1 and (not exponent.ndim or exponent.ndim <= edit.rank(x))
    )
    number = float(exponent.item()) if exponent is not None and is_scalar else 0.0
    halves = 2 * abs(number)
    if number % 1:
        edit.note("A root of -inf becomes NaN.", on=EdgeCase.INFINITY | EdgeCase.MASKED_ROWS)
    if halves.is_integer() and 0 < halves <= 2 * _LARGEST_POWER:
        if number < 0 or halves % 2:
            _require_float(node, edit, x)
        y = reduce(op.Mul, [x] * int(halves // 2) + [op.Sqrt(x) for _ in range(int(halves % 2))])
        return op.Reciprocal(y) if number < 0 else y
    is_positive = base is not None and ((base > 0) & (base != 1) & np.isfinite(base)).all()
    if is_integer(edit, x) or not (is_positive or number % 1):
        raise Refusal("it needs a constant exponent, small if it is whole, or a constant positive base")
    return op.Exp(op.Mul(cast(edit, node.inputs[1], edit.elem_type(x)), op.Log(x)))


@_form("Floor", "Ceil")
def round_the_other_way(node: Node, edit: Edit, x: str) -> str:
    other = edit.op.Ceil if node.op_type == "Floor" else edit.op.Floor
    return edit.op.Neg(other(edit.op.Neg(x)))


@_form("Sum", "Mean", in_float32=True)
def add_up(node: Node, edit: Edit, x: str) -> str:
    total = reduce(edit.op.Add, (widened(edit, name) for name in node.inputs[1:]), x)
    return edit.op.Div(total, edit.like(len(node.inputs), x)) if node.op_type == "Mean" else total


@_form("Max", "Min")
def extreme(node: Node, edit: Edit, x: str) -> str:
    op = edit.op
    for other in node.inputs[1:]:
        wins = (op.Greater if node.op_type == "Max" else op.Less)(other, x)
        x = select(edit, wins if is_integer(edit, x) else op.Or(wins, op.IsNaN(other)), other, x)
    return x


@_form("Tan", in_float32=True)
def tan(node: Node, edit: Edit, x: str) -> str:
    return edit.op.Div(edit.op.Sin(x), edit.op.Cos(x))


@_form("Sigmoid", in_float32=True)
def sigmoid(node: Node, edit: Edit, x: str) -> str:
    return edit.op.Reciprocal(edit.op.Add(edit.op.Exp(edit.op.Neg(x)), edit.like(1, x)))


@_form("Tanh", in_float32=True)
def tanh(node: Node, edit: Edit, x: str) -> str:
    return edit.op.Sub(scaled(edit, edit.op.Sigmoid(scaled(edit, x, 2)), 2), edit.like(1, x))


@_form("Softplus", in_float32=True)
def softplus(node: Node, edit: Edit, x: str) -> str:
    """The schema's body overflows."""
    return edit.op.Add(edit.op.Relu(x), log1p(edit, edit.op.Exp(edit.op.Neg(edit.op.Abs(x)))))


@_form("Less", "Greater")
def compare_the_other_way(node: Node, edit: Edit, x: str) -> str:
    return (edit.op.Greater if node.op_type == "Less" else edit.op.Less)(node.inputs[1], x)


@_form("Equal")
def equal(node: Node, edit: Edit, x: str) -> str:
    op, other = edit.op, node.inputs[1]
    if edit.elem_type(x) == TensorProto.STRING:
        raise Refusal("no other operator compares strings")
    if edit.elem_type(x) == TensorProto.BOOL:
        return op.Not(op.Xor(x, other))
    cases = [op.Less(x, other), op.Greater(x, other)]
    return op.Not(reduce(op.Or, cases if is_integer(edit, x) else [*cases, op.IsNaN(x), op.IsNaN(other)]))


@_form("And", "Or", "Xor", "Not")
def logic_by_counting(node: Node, edit: Edit, x: str) -> str:
    op, numbers = edit.op, [cast(edit, name, np.float32) for name in node.inputs]
    match node.op_type:
        case "Not":
            return op.Less(*numbers, np.float32(0.5))
        case "Xor":
            return cast(edit, op.Sub(*numbers), np.bool_)
    return op.Greater(op.Add(*numbers), np.float32(1.5 if node.op_type == "And" else 0.5))


def _axes(node: Node, edit: Edit, x: str) -> list[int]:
    """Of a reduction."""
    listed = edit.value(node.inputs[1], "axes").tolist() if node.input(1) else []
    return listed or ([] if node.attribute("noop_with_empty_axes") else list(range(edit.rank(x))))


@_form("ReduceMean", in_float32=True)
def reduce_mean(node: Node, edit: Edit, x: str) -> str:
    if not (axes := _axes(node, edit, x)):
        return x
    total = edit.op.ReduceSum(x, axes, keepdims=node.attribute("keepdims"))
    return edit.op.Div(total, cast(edit, product(edit, dim(edit, x, axes)), edit.elem_type(x)))


@_form("ReduceLogSumExp", in_float32=True)
def reduce_log_sum_exp(node: Node, edit: Edit, x: str) -> str:
    """The schema's body overflows."""
    _require_float(node, edit, x)
    if not (axes := _axes(node, edit, x)):
        return x
    op, largest = edit.op, np.finfo(edit.dtype(x)).max
    peak = op.Clip(op.ReduceMax(x, axes), -largest, largest)
    y = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, peak)), axes)), peak)
    return y if node.attribute("keepdims") else op.Squeeze(y, axes)


@_form("ReduceMax", "ReduceMin", "ArgMax", "ArgMin")
def opposite_extreme(node: Node, edit: Edit, x: str) -> str:
    other = node.op_type[:-3] + ("Min" if node.op_type.endswith("Max") else "Max")
    y = getattr(edit.op, other)(_reversed_order(edit, x), *node.inputs[1:], **node.attribute_protos())
    return y if other.startswith("Arg") else _reversed_order(edit, y)


@_form("Hardmax")
def hardmax(node: Node, edit: Edit, x: str) -> str:
    edit.note("The spec leaves the maximum of values with a NaN open; it is that of ArgMax.", on=EdgeCase.NAN)
    axis = node.attribute("axis")
    places = along(edit, iota(edit, dim(edit, x, axis)), axis, edit.rank(x))
    return cast(edit, edit.op.Equal(edit.op.ArgMax(x, axis=axis), places), edit.elem_type(x))


@_form("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, edit: Edit, x: str) -> str:
    reduction = edit.op.ReduceMax if node.op_type == "GlobalMaxPool" else edit.op.ReduceMean
    return reduction(x, list(range(2, edit.rank(x))))


def _per_channel(node: Node, edit: Edit, x: str) -> list[str]:
    rank = max(edit.rank(x), 2)
    return [along(edit, cast(edit, name, edit.elem_type(x)), 1, rank) for name in node.inputs[1:]]


@_form("BatchNormalization", in_float32=True)
def batch_norm(node: Node, edit: Edit, x: str) -> str:
    if node.attribute("training_mode"):
        raise Refusal("onnxdiff builds BatchNormalization from other operators only for inference")
    op, (scale, bias, mean, variance) = edit.op, _per_channel(node, edit, x)
    return op.Add(op.Mul(op.Sub(x, mean), op.Div(scale, guarded_root(node, edit, variance))), bias)


@_form("InstanceNormalization", in_float32=True)
def instance_norm(node: Node, edit: Edit, x: str) -> str:
    op, (scale, bias) = edit.op, _per_channel(node, edit, x)
    deviations, _, variance = moments(edit, x, list(range(2, edit.rank(x))))
    return op.Add(op.Mul(op.Div(deviations, guarded_root(node, edit, variance)), scale), bias)


@_form("LpNormalization", in_float32=True)
def lp_norm(node: Node, edit: Edit, x: str) -> str:
    op = edit.op
    norm = (op.ReduceL1 if node.attribute("p") == 1 else op.ReduceL2)(x, [node.attribute("axis")])
    return op.Div(x, op.Where(op.Equal(norm, edit.like(0, x)), edit.like(1, x), norm))


@_form("LRN", in_float32=True)
def lrn(node: Node, edit: Edit, x: str) -> str:
    op, size, channels = edit.op, node.attribute("size"), dim(edit, x, [1])
    squares = op.Pad(op.Mul(x, x), [(size - 1) // 2, size // 2], None, [1])
    total = reduce(op.Add, (op.Slice(squares, [at], op.Add(channels, at), [1]) for at in range(size)))
    base = op.Add(scaled(edit, total, node.attribute("alpha") / size), edit.like(node.attribute("bias"), x))
    return op.Div(x, op.Pow(base, edit.like(node.attribute("beta"), x)))


@_form("Dropout")
def dropout(node: Node, edit: Edit, x: str) -> str:
    if is_used(node, edit, 1) or (node.input(2) and edit.value(node.inputs[2], "training_mode")):
        raise Refusal("it trains, or its mask is read")
    return x


@_form("Flatten")
def flatten(node: Node, edit: Edit, x: str) -> str:
    return flattened(node, edit)


@_form("Squeeze")
def squeeze(node: Node, edit: Edit, x: str) -> str:
    rank = edit.rank(x)
    if node.input(1):
        axes = (edit.value(node.inputs[1], "axes") % max(rank, 1)).tolist()
    else:
        axes = [axis for axis in range(rank) if edit.size(x, axis) == 1]
    return reshape(edit, x, take(edit, shape_of(edit, x), [a for a in range(rank) if a not in axes]))


@_form("Unsqueeze")
def unsqueeze(node: Node, edit: Edit, x: str) -> str:
    axes, rank = edit.value(node.inputs[1], "axes").reshape(-1), edit.rank(x)
    # The position in the old shape of each new size, with a 1 appended for the new axes.
    places = list(range(rank))
    for axis in sorted((axes % (rank + axes.size)).tolist()):
        places.insert(axis, rank)
    sizes = edit.known_shape(x) or ()
    if all(isinstance(size, int) for size in sizes):
        return reshape(edit, x, [(*sizes, 1)[place] for place in places])
    return reshape(edit, x, take(edit, edit.op.Concat(shape_of(edit, x), [1], axis=0), places))


@_form("Gather")
def gather(node: Node, edit: Edit, x: str) -> str:
    op, axis, indices = edit.op, node.attribute("axis"), edit.value(node.inputs[1], "indices")
    if indices.ndim > 1 or not 0 < indices.size <= _MOST_SLICES:
        raise Refusal(f"only up to {_MOST_SLICES} constant indices in a row become Slice nodes")
    parts = [op.Slice(x, [at], [at + 1 or LAST], [axis]) for at in indices.reshape(-1).tolist()]
    y = op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]
    return y if indices.ndim else op.Squeeze(y, [axis])


@_form("Size")
def size(node: Node, edit: Edit, x: str) -> str:
    return product(edit, dims(edit, x, 0))


@_equivalent("Split")
def split(node: Node, edit: Edit) -> None:
    op, count = edit.op, len(node.outputs)
    if node.input(1):
        sizes = [take(edit, node.inputs[1], [position]) for position in range(count)]
    else:
        # Slice cuts the last part short.
        sizes = [
            op.Div(op.Add(dim(edit, node.inputs[0], [node.attribute("axis")]), count - 1), count)
        ] * count
    split_into(node, edit, sizes)
