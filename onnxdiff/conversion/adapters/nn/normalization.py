"""Normalizations that take their statistics from one sample, then BatchNormalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from onnxdiff.conversion.builders.layers import along, fixed_size, repeated, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import cast, dim, dims, is_used, keep_outputs, unsqueezed, vector
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.opsets.types import HALF_TYPES

_BATCH = "BatchNormalization"
_MVN = "MeanVarianceNormalization"
_MVN_EPSILON = float(np.float32(1e-9))

no_rewrite("LRN", to=13, below=13, why="only the description and types differ")
no_rewrite(_MVN, to=29, why="epsilon becomes an attribute, and the formula is the same in exact arithmetic")
no_rewrite(_BATCH, to=15, why="scale and bias may have a type of their own")


def _mean_square(edit: Edit, x: str, axes: Sequence[int] | None) -> str:
    # Toolchains that fuse normalizations look for Pow here.
    return edit.op.ReduceMean(edit.op.Pow(x, edit.like(2, x)), axes)


def moments(edit: Edit, x: str, axes: Sequence[int] | None) -> tuple[str, str, str]:
    """The deviations from the mean, the mean and the variance."""
    mean = edit.op.ReduceMean(x, axes)
    deviations = edit.op.Sub(x, mean)
    return deviations, mean, _mean_square(edit, deviations, axes)


def guarded_root(node: Node, edit: Edit, variance: str) -> str:
    return edit.op.Sqrt(edit.op.Add(variance, edit.like(node.attribute("epsilon"), variance)))


def _stashed(node: Node, edit: Edit) -> str:
    x = node.inputs[0]
    return widened(edit, cast(edit, x, node.attribute("stash_type") or edit.elem_type(x)))


def _never_narrowed(node: Node, edit: Edit) -> str:
    """The input in the stash type, unless that is narrower than its own."""
    x, stash_type = widened(edit, node.inputs[0]), node.attribute("stash_type")
    if not edit.overlay.elem_type(x):
        # RMSNormalization does not tie its type to the scale's, but runtimes do.
        has_doubles = TensorProto.DOUBLE in (stash_type, edit.elem_type(node.inputs[1]))
        return cast(edit, x, TensorProto.DOUBLE if has_doubles else TensorProto.FLOAT)
    if stash_type == TensorProto.DOUBLE:
        return cast(edit, x, stash_type)
    if (
        stash_type
        and helper.tensor_dtype_to_np_dtype(stash_type).itemsize < edit.dtype(node.inputs[0]).itemsize
    ):
        edit.note(
            "It is computed in the type of its input, as in onnxruntime; "
            "the spec asks for the narrower stash_type."
        )
    return x


def _trailing_axes(node: Node, edit: Edit) -> list[int]:
    axis = node.attribute("axis")
    return list(range(axis, 0 if axis < 0 else edit.rank(node.inputs[0])))


def _affine(edit: Edit, standardized: str, scale: str, bias: str) -> str:
    """The result has the type of the scale."""
    factor = widened(edit, scale)
    y = edit.op.Mul(cast(edit, standardized, edit.elem_type(factor)), factor)
    return narrowed(edit, edit.op.Add(y, widened(edit, bias)) if bias else y, scale)


@adapter("LayerNormalization", below=17, does=DECOMPOSED)
def decompose_layer_norm(node: Node, edit: Edit) -> None:
    deviations, mean, variance = moments(edit, _never_narrowed(node, edit), _trailing_axes(node, edit))
    spread = guarded_root(node, edit, variance)
    y = _affine(edit, edit.op.Div(deviations, spread), node.inputs[1], node.input(2))
    statistics = (mean, edit.op.Reciprocal(spread) if is_used(node, edit, 2) else "")
    stash_type = node.attribute("stash_type") or TensorProto.FLOAT
    edit.replace(node, y, *(cast(edit, value, stash_type) for value in statistics))


@adapter("RMSNormalization", below=23, does=DECOMPOSED)
def decompose_rms_norm(node: Node, edit: Edit) -> None:
    x = _never_narrowed(node, edit)
    spread = guarded_root(node, edit, _mean_square(edit, x, _trailing_axes(node, edit)))
    edit.replace(node, _affine(edit, edit.op.Div(x, spread), node.inputs[1], ""))


@adapter("GroupNormalization", to=21, does="scale and bias become per-channel")
def parameters_to_per_channel(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    edit.set_inputs(node, x, *_per_channel(node, edit))
    if edit.elem_type(x) == TensorProto.DOUBLE:
        edit.set_attributes(node, stash_type=TensorProto.DOUBLE)


def _per_channel(node: Node, edit: Edit) -> list[str]:
    channels = dim(edit, node.inputs[0], 1)
    group_size = edit.op.Div(channels, node.attribute("num_groups"))
    return [repeated(edit, name, 0, group_size, channels) for name in node.inputs[1:]]


@adapter("GroupNormalization", below=21, removed=True, does=DECOMPOSED)
@adapter("GroupNormalization", below=18, does=DECOMPOSED)
def decompose_group_norm(node: Node, edit: Edit) -> None:
    """Version 18 is deprecated, so no node may end up there."""
    x, groups, shape = _stashed(node, edit), node.attribute("num_groups"), edit.shape(node.inputs[0])
    sizes = [length for length in shape[1:] if isinstance(length, int)]
    is_fixed = len(sizes) == len(shape) - 1 and all(sizes)
    if is_fixed or fixed_size(edit, x, 0):
        grouped = edit.op.Reshape(x, [0, groups, math.prod(sizes) // groups if is_fixed else -1])
    else:
        # In an empty batch, -1 could stand for any size.
        length = edit.op.Div(edit.op.ReduceProd(dims(edit, x, 1)), groups)
        grouped = edit.op.Reshape(x, vector(edit, [0, groups], length))
    if edit.elem_type(x) == TensorProto.DOUBLE:
        # onnxruntime has no InstanceNormalization for doubles.
        deviations, _, variance = moments(edit, grouped, [2])
        y = edit.op.Div(deviations, guarded_root(node, edit, variance))
    else:
        unit = (edit.like([value] * groups, x) for value in (1, 0))
        y = edit.op.InstanceNormalization(grouped, *unit, epsilon=node.attribute("epsilon"))
    y = edit.op.Reshape(y, [0, *sizes] if is_fixed else edit.op.Shape(x))
    parameters = _per_channel(node, edit) if node.version == 18 else node.inputs[1:]
    edit.replace(node, _affine(edit, y, *(along(edit, name, 1, len(shape)) for name in parameters)))


@adapter(_MVN, below=9, does=DECOMPOSED)
def decompose_mvn(node: Node, edit: Edit) -> None:
    if node.version != 29:
        edit.note("Values that are all equal give 0, as the spec says; onnxruntime gives NaN.")
    deviations, _, variance = moments(edit, widened(edit, node.inputs[0]), node.attribute("axes") or None)
    spread = edit.op.Add(edit.op.Sqrt(variance), edit.like(node.attribute("epsilon", _MVN_EPSILON), variance))
    edit.replace(node, narrowed(edit, edit.op.Div(deviations, spread), node.inputs[0]))


@adapter(_MVN, below=29, does="the default axes are set, or it is decomposed")
def lower_mvn(node: Node, edit: Edit) -> None:
    is_half = edit.overlay.elem_type(node.inputs[0]) in HALF_TYPES
    if is_half or node.attribute("epsilon") != _MVN_EPSILON or not node.attribute("axes"):
        decompose_mvn(node, edit)
    else:
        set_default_axes(node, edit)


def _meets_float32_body(node: Node, edit: Edit) -> bool:
    """At these opsets onnxruntime takes the function body, whose constants suit only float32."""
    elem_type = edit.overlay.elem_type(node.inputs[0])
    return edit.target_opset in (9, 13, 18) and elem_type not in (0, TensorProto.FLOAT)


@adapter(_MVN, to=13, does="the default axes are set")
def set_default_axes(node: Node, edit: Edit) -> None:
    """The checker does not fill them in when it goes through this version's function body."""
    if _meets_float32_body(node, edit):
        decompose_mvn(node, edit)
    elif "axes" not in node.attribute_protos():
        edit.set_attributes(node, axes=node.attribute("axes"))


@adapter(_MVN, below=13, does="negative axes are normalized")
def normalize_axes(node: Node, edit: Edit) -> None:
    if _meets_float32_body(node, edit):
        decompose_mvn(node, edit)
    elif min(axes := node.attribute("axes"), default=0) < 0:
        edit.set_attributes(node, axes=[axis % edit.rank(node.inputs[0]) for axis in axes])


@adapter(_MVN, removed=True, does="the experimental flags become axes")
def flags_to_axes(node: Node, edit: Edit) -> None:
    edit.note("The experimental text does not say whether the batch is reduced; it is, as in onnxruntime.")
    x, axes = node.inputs[0], [0, 1, 2, 3] if node.attribute("across_channels", 0) else [0, 2, 3]
    if node.attribute("normalize_variance", 1):
        edit.set_attributes(node, across_channels=None, normalize_variance=None, axes=axes)
    else:
        edit.replace(node, edit.op.Sub(x, edit.op.ReduceMean(x, axes)))


def _trains(node: Node) -> bool:
    return bool(node.attribute("training_mode", any(node.outputs[1:]) and not node.attribute("is_test")))


@adapter(_BATCH, "InstanceNormalization", below=6, does="adapted to version 1, which takes only 4-D input")
def reshape_input_to_4d(node: Node, edit: Edit) -> None:
    if node.op_type == _BATCH:
        edit.set_attributes(node, consumed_inputs=[0, 0, 0, 1, 1])
    x, *parameters = node.inputs
    if (rank := edit.rank(x)) == 4:
        return
    extra = list(range(rank, 4))
    image = unsqueezed(edit, x, extra) if extra else edit.op.Reshape(x, [0, 0, 0, -1])
    y, *statistics = edit.variant(node, image, *parameters)
    y = edit.op.Squeeze(y, extra) if extra else edit.op.Reshape(y, edit.op.Shape(x))
    edit.replace(node, y, *statistics)


@adapter(_BATCH, to=7, does="is_test is dropped")
def drop_is_test(node: Node, edit: Edit) -> None:
    is_test = node.attribute("is_test")
    edit.set_attributes(node, is_test=None)
    if not node.attribute("spatial") and edit.rank(node.inputs[1]) == 1:
        edit.set_attributes(node, spatial=None)
    if not any(node.outputs[1:]):
        if not is_test:
            edit.note("is_test=0 asks for training and a single output for inference; it infers.")
    elif is_test:
        # The stored statistics are the only ones that a node in test mode has.
        mean, variance = node.inputs[3:]
        y = edit.at(7).BatchNormalization(*node.inputs, **node.attribute_protos())
        inverse = edit.op.Reciprocal(guarded_root(node, edit, variance))
        edit.replace(node, y, mean, variance, mean, inverse)


@adapter(_BATCH, below=7, does="is_test is set, and spatial=0 is removed")
def set_is_test(node: Node, edit: Edit) -> None:
    if not _trains(node):
        edit.set_attributes(node, is_test=1)
    if not node.attribute("spatial"):
        drop_spatial(node, edit)


@adapter(_BATCH, to=9, does="spatial is dropped; if it is 0, the input is flattened")
def drop_spatial(node: Node, edit: Edit) -> None:
    is_spatial = node.attribute("spatial")
    edit.set_attributes(node, spatial=None)
    x, *parameters = node.inputs
    # Exporters also write spatial=0 beside parameters that are per channel.
    if is_spatial or len(edit.known_shape(x) or ()) == 2 or len(edit.known_shape(parameters[0]) or ()) == 1:
        return
    flat = (edit.op.Reshape(name, [-1]) for name in parameters)
    y, *statistics = edit.variant(node, edit.op.Flatten(x), *flat)
    shaped = (name and edit.op.Reshape(name, edit.op.Shape(parameters[2])) for name in statistics)
    edit.replace(node, edit.op.Reshape(y, edit.op.Shape(x)), *shaped)


@adapter(_BATCH, below=9, does="a 1-D input gets a channel axis")
def add_channel_axis(node: Node, edit: Edit) -> None:
    x, *parameters = node.inputs
    if len(edit.known_shape(x) or ()) == 1:
        y, *statistics = edit.variant(node, edit.op.Unsqueeze(x, [1]), *parameters)
        edit.replace(node, edit.op.Squeeze(y, [1]), *statistics)


@adapter(_BATCH, to=14, does="training_mode replaces the number of outputs")
def set_training_mode(node: Node, edit: Edit) -> None:
    if not _trains(node):
        keep_outputs(node, 1)
        return
    attributes = {**node.attribute_protos(), "training_mode": 1}
    outputs = edit.at(14).BatchNormalization(*node.inputs, outputs=3, **attributes)
    if is_used(node, edit, 3) or is_used(node, edit, 4):
        edit.note("The spec leaves saved_var open; it is the inverse standard deviation, as in onnxruntime.")
        _, mean, variance = _batch_moments(node, edit, _widest_type(node, edit))
        saved = (mean, edit.op.Reciprocal(guarded_root(node, edit, variance)))
        outputs += [_as_statistic(node, edit, value) for value in saved]
    edit.replace(node, *outputs)


@adapter(_BATCH, below=14, does="decomposed if it trains; mixed types are cast to one")
def lower_training_mode(node: Node, edit: Edit) -> None:
    if not _trains(node):
        _unify_types(node, edit, node.inputs)
        return
    # Older versions do not say how the running statistics move, so the node itself cannot stay.
    x, work, momentum = node.inputs[0], _widest_type(node, edit), node.attribute("momentum")
    scale, bias, *stored = (
        along(edit, cast(edit, name, work), 1, max(edit.rank(x), 2)) for name in node.inputs[1:]
    )
    deviations, *current = _batch_moments(node, edit, work)
    y = edit.op.Add(edit.op.Mul(deviations, edit.op.Div(scale, guarded_root(node, edit, current[1]))), bias)
    running = (
        _as_statistic(node, edit, edit.op.Add(scaled(edit, old, momentum), scaled(edit, new, 1 - momentum)))
        for old, new in zip(stored, current, strict=True)
    )
    edit.replace(node, cast(edit, y, edit.elem_type(x)), *running)


@adapter(_BATCH, below=15, does="inputs are cast to one type")
def unify_input_types(node: Node, edit: Edit) -> None:
    _unify_types(node, edit, node.inputs[:3])


def _unify_types(node: Node, edit: Edit, tied: tuple[str, ...]) -> None:
    if len({edit.overlay.elem_type(name) for name in tied} - {0}) > 1:
        work = _widest_type(node, edit)
        y, *running = edit.variant(node, *(cast(edit, name, work) for name in node.inputs))
        statistics = (cast(edit, name, edit.elem_type(node.inputs[3])) for name in running)
        edit.replace(node, cast(edit, y, edit.elem_type(node.inputs[0])), *statistics)


def _widest_type(node: Node, edit: Edit) -> int:
    has_doubles = TensorProto.DOUBLE in map(edit.elem_type, node.inputs)
    return TensorProto.DOUBLE if has_doubles else TensorProto.FLOAT


def _batch_moments(node: Node, edit: Edit, elem_type: int) -> tuple[str, str, str]:
    x = node.inputs[0]
    return moments(edit, cast(edit, x, elem_type), [0, *range(2, edit.rank(x))])


def _as_statistic(node: Node, edit: Edit, value: str) -> str:
    return cast(edit, edit.op.Reshape(value, [-1]), edit.elem_type(node.inputs[3]))
