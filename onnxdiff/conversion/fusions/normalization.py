"""Layer, RMS and group normalization."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.tensors import flat
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.fusions.found import Found, Mismatch
from onnxdiff.conversion.fusions.pattern import Number, Pattern, Value, deviation, either
from onnxdiff.conversion.fusions.registry import Check, Replacement, fusion
from onnxdiff.conversion.fusions.symbolic_shapes import Dim
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node

_ROOTS = ("Sqrt", "Pow")
_RESTORING = ("Expand", "Reshape", "Unsqueeze")
_REDUCTIONS = ("GlobalAveragePool", "ReduceMean", "ReduceSum", "ReduceSumSquare")


def _with_axes(op: Pattern, reduced: Value) -> Value:
    """With keepdims, or with the axes put back."""
    restored = either(reduced, op.Unsqueeze(reduced), op.Reshape(reduced))
    return either(restored, op.Expand(restored))


def _mean(op: Pattern, x: Value, share: Number) -> Value:
    return _with_axes(op, either(op.ReduceMean(x), share * op.ReduceSum(x), op.GlobalAveragePool(x)))


def _mean_square(op: Pattern, x: Value, share: Number) -> Value:
    return either(_mean(op, x**2, share), share * op.ReduceSumSquare(x))


def _root(op: Pattern, variance: Value, epsilon: Number) -> Value:
    """In float16, an epsilon of 1e-12 is 0."""
    return op.Sqrt(either(variance + epsilon, variance))


def _standardized(op: Pattern, x: Value, epsilon: Number, share: Number) -> Value:
    mean = _mean(op, x, share)
    by_moments = _mean_square(op, x, share) - mean**2
    variance = either(_mean_square(op, x - mean, share), by_moments, op.Max(by_moments, 0))
    return (x - mean) / _root(op, variance, epsilon)


def _affine(y: Value, scale: Value, bias: Value) -> Value:
    return either(y * scale + bias, y * scale, y)


def _trailing_axes(found: Found, x: str, regrouping: Sequence[Node] = ()) -> int:
    """How many of them every mean is taken over."""
    counts = {_reduced_axes(found, node, x) for node in found.in_order(*_REDUCTIONS)}
    if len(counts) > 1:
        raise Mismatch("its means are over different axes")
    _require_axes_kept(found, x, count := counts.pop(), regrouping)
    if "share" in found.numbers:
        _require_share(found, found.shape(x)[-count:])
    return count


def _require_share(found: Found, summed: Sequence[Dim]) -> None:
    sizes = _fixed(summed)
    if not sizes or (flaw := deviation(found.numbers["share"], 1 / math.prod(sizes))) is None:
        raise Mismatch
    if flaw:
        raise Mismatch("its sums are not divided by the number of their terms")


def _reduced_axes(found: Found, node: Node, x: str) -> int:
    axes = found.graph.shapes.integers(node, "axes")
    if node.op_type == "GlobalAveragePool":
        axes = list(range(2, len(found.shape(x))))
    if axes is None or (not axes and node.attribute("noop_with_empty_axes")):
        raise Mismatch
    if not axes or max(axes) >= 0:
        if not (rank := len(found.shape(x))):
            raise Mismatch
        axes = [axis % rank - rank for axis in axes or range(rank)]
    if sorted(axes) != list(range(-len(axes), 0)):
        raise Mismatch("it normalizes other axes than the last")
    return len(axes)


def _require_axes_kept(found: Found, x: str, count: int, regrouping: Sequence[Node]) -> None:
    """Each mean must meet the very elements that it was taken over."""
    for node in (each for each in found.in_order(*_RESTORING) if each not in regrouping):
        if found.shape(node.outputs[0]) not in ((*found.shape(x)[:-count], *[1] * count), found.shape(x)):
            raise Mismatch
    for node in found.in_order(*_REDUCTIONS):
        readers = {reader.op_type for reader in found.graph.readers(node.outputs[0])}
        if not node.attribute("keepdims", 1) and not readers <= {"Reshape", "Unsqueeze"}:
            raise Mismatch


def _fixed(sizes: Sequence[Dim]) -> list[int] | None:
    fixed = [size for size in sizes if isinstance(size, int)]
    return fixed if len(fixed) == len(sizes) else None


def _require_parameters(found: Found, wanted: Sequence[Dim]) -> None:
    """Any other scale or bias stays a node of its own, after the shorter match."""
    for name in filter(None, map(found.values.get, ("scale", "bias"))):
        shape, given = found.graph.shape(name), found.graph.shape(found.values["x"])
        if shape is None or given is None or len(shape) > len(given):
            raise Mismatch
        if [1] * (len(given) - len(shape)) + [*shape] != [1] * (len(given) - len(wanted)) + [*wanted]:
            raise Mismatch


def _attributes(found: Found) -> dict[str, float | None]:
    epsilon = found.numbers["epsilon"].value if "epsilon" in found.numbers else 0.0
    for node in found.in_order("BatchNormalization", "InstanceNormalization"):
        epsilon = node.attribute("epsilon")
    if not (epsilon == 0 or np.finfo(np.float32).tiny < epsilon < np.finfo(np.float32).max):
        raise Mismatch("its epsilon is no positive float32")
    if TensorProto.FLOAT16 in found.types(found.in_order(*_REDUCTIONS)):
        found.differs(EdgeCase.LARGE, "its sums no longer overflow float16")
    is_double = TensorProto.DOUBLE in found.types(found.nodes)
    return {"epsilon": epsilon, "stash_type": TensorProto.DOUBLE if is_double else None}


def _filled(edit: Edit, found: Found, x: str, sizes: Sequence[Dim] | None, count: int, fill: float) -> str:
    """In the place of a scale or bias that the pattern lacks."""
    value = np.full(1, fill, helper.tensor_dtype_to_np_dtype(found.elem_type or edit.elem_type(x)))
    if sizes is not None and (fixed := _fixed(sizes)):
        return edit.constant(np.broadcast_to(value, fixed))
    return edit.op.ConstantOfShape(edit.op.Shape(x, start=-count), value=value)


def _over_last_axes(op_type: str, counted: Callable[[Found, str], int] = _trailing_axes) -> Check:
    def check(found: Found) -> Replacement:
        count, shape = counted(found, found.values["x"]), found.graph.shape(found.values["x"])
        sizes, attributes = shape and shape[-count:], _attributes(found)
        _require_parameters(found, sizes or ())
        if _fixed(sizes or ()) and (found.graph.scope.shape(found.values["x"]) or ())[-count:] != sizes:
            found.undefined_on |= EdgeCase.SIZES  # Run alone, it would take sizes that the graph rules out.

        def replacement(edit: Edit) -> str:
            x, scale, bias = (found.operand(edit, name) for name in ("x", "scale", "bias"))
            scale = scale or _filled(edit, found, x, sizes, count, 1)
            return getattr(edit.at(edit.target_opset), op_type)(x, scale, bias, axis=-count, **attributes)

        return replacement

    return check


@fusion("LayerNormalization", since=17, around=_ROOTS, check=_over_last_axes("LayerNormalization"))
def layer_norm(op: Pattern, x: Value, scale: Value, bias: Value, epsilon: Number, share: Number) -> Value:
    return _affine(_standardized(op, x, epsilon, share), scale, bias)


def _is_affine(found: Found, node: Node) -> bool:
    """Whether its own scale may be other than 1, or its bias other than 0."""
    graph = found.graph
    for name, right in zip(node.inputs[1:3], (1, 0), strict=True):
        if filling := graph.producer(name, "ConstantOfShape"):
            value = filling.attribute("value", 0)
        else:
            value = graph.value(copy.inputs[0] if (copy := graph.producer(name, "Expand")) else name)
        if value is None or np.any(value != right):
            return True
    return False


def _axes_in_channels(found: Found, x: str) -> int:
    """How many trailing axes each channel of a BatchNormalization was made from."""
    (node,), (*parting, joining) = found.in_order("BatchNormalization"), found.in_order("Reshape")
    shape, rows = found.shape(x), found.shape(node.inputs[0])
    del found.values["ones"], found.values["zeros"]
    if len(rows) != 4 or rows[0] != 1 or found.shape(joining.outputs[0]) != shape:
        raise Mismatch
    if any(found.shape(each.outputs[0]) != rows for each in parting):
        raise Mismatch
    for reduction in found.in_order(*_REDUCTIONS):
        is_mean = reduction.op_type == "ReduceMean"
        if (
            found.graph.shapes.integers(reduction, "axes") != [0, 2, 3]
            or reduction.attribute("keepdims") != is_mean
        ):
            raise Mismatch
    if _is_affine(found, node) or node.attribute("training_mode") or not node.attribute("spatial", 1):
        raise Mismatch
    _require_share(found, rows[2:])
    counts = (count for count in range(1, len(shape) + 1) if math.prod(shape[-count:]) == rows[2] * rows[3])
    if not (count := next(counts, 0)):
        raise Mismatch
    return count


@fusion(
    "LayerNormalization",
    since=17,
    around=["BatchNormalization"],
    check=_over_last_axes("LayerNormalization", _axes_in_channels),
)
def keras_layer_norm(
    op: Pattern, x: Value, scale: Value, bias: Value, ones: Value, zeros: Value, share: Number
) -> Value:
    """Keras makes a channel of each row, to use the fused batch norm."""
    mean = op.ReduceMean(rows := op.Reshape(x))
    variance = share * op.ReduceSumSquare(rows - mean)
    y = op.BatchNormalization(rows, ones, zeros, op.Squeeze(mean), variance)
    return _affine(op.Reshape(y), scale, bias)


@fusion("RMSNormalization", since=23, around=_ROOTS, check=_over_last_axes("RMSNormalization"))
def rms_norm(op: Pattern, x: Value, scale: Value, epsilon: Number, share: Number) -> Value:
    y = x / _root(op, _mean_square(op, x, share), epsilon)
    return either(y * scale, y)


def _check_groups(found: Found) -> Replacement:
    grouping, *more, ungrouping = found.in_order("Reshape")
    shape, grouped = found.shape(found.values["x"]), found.shape(grouping.outputs[0])
    is_grouped = not more and len(grouped) > 2 and len(shape) > 1 and grouped[0] == shape[0]
    if not is_grouped or found.shape(ungrouping.outputs[0]) != shape:
        raise Mismatch
    channels, groups, attributes = shape[1], grouped[1], _attributes(found)
    if not (isinstance(channels, int) and isinstance(groups, int) and groups and channels % groups == 0):
        raise Mismatch("its groups may not be whole channels")
    if any(_is_affine(found, node) for node in found.in_order("InstanceNormalization")):
        raise Mismatch("it scales or shifts each group")
    is_written_out = bool(found.in_order(*_REDUCTIONS))
    if (
        is_written_out
        and _trailing_axes(found, grouping.outputs[0], [grouping, ungrouping]) != len(grouped) - 2
    ):
        raise Mismatch
    _require_parameters(found, [channels, *[1] * (len(shape) - 2)])

    def replacement(edit: Edit) -> str:
        x, *given = (found.operand(edit, name) for name in ("x", "scale", "bias"))
        scale, bias = (
            _vector(edit, found, name) if name else _filled(edit, found, x, [channels], 1, fill)
            for name, fill in zip(given, (1, 0), strict=True)
        )
        edit.note(
            "onnxruntime takes a GroupNormalization's variance from the mean of squares, "
            "which loses digits where a group's mean dwarfs its spread."
        )
        return edit.at(edit.target_opset).GroupNormalization(x, scale, bias, num_groups=groups, **attributes)

    return replacement


def _vector(edit: Edit, found: Found, name: str) -> str:
    """A weight is stored anew, as a vector."""
    value = found.graph.value(name) if edit.overlay.base.home(name) else None
    return flat(edit, name) if value is None else edit.constant(value.reshape(-1))


@fusion("GroupNormalization", since=21, around=["InstanceNormalization"], check=_check_groups)
def group_norm(op: Pattern, x: Value, scale: Value, bias: Value) -> Value:
    return _affine(op.Reshape(op.InstanceNormalization(op.Reshape(x))), scale, bias)


@fusion("GroupNormalization", since=21, around=_ROOTS, check=_check_groups)
def written_group_norm(
    op: Pattern, x: Value, scale: Value, bias: Value, epsilon: Number, share: Number
) -> Value:
    return _affine(op.Reshape(_standardized(op, op.Reshape(x), epsilon, share)), scale, bias)
