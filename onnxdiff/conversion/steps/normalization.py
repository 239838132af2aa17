"""Normalisations that take their statistics from one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.editing import Edit
from onnxdiff.conversion.formulas import along, fixed_size, repeated
from onnxdiff.conversion.idioms import HALF_TYPES, cast, dim, dims, is_used, narrowed, vector, widened
from onnxdiff.conversion.registry import no_rewrite, step
from onnxdiff.model import Node

_MVN = "MeanVarianceNormalization"
_MVN_EPSILON = float(np.float32(1e-9))

no_rewrite("LRN", to=13, below=13, why="only the text and the allowed types change")
no_rewrite(_MVN, to=29, why="epsilon becomes an attribute, and the formula is the same in exact arithmetic")


def _mean_square(edit: Edit, x: str, axes: Sequence[int] | None) -> str:
    # Toolchains that fuse normalisations look for Pow here.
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


def _trailing_axes(node: Node, edit: Edit) -> list[int]:
    axis = node.attribute("axis")
    return list(range(axis, 0 if axis < 0 else edit.rank(node.inputs[0])))


def _affine(edit: Edit, standardized: str, scale: str, bias: str) -> str:
    """The result has the type of the scale."""
    factor = widened(edit, scale)
    y = edit.op.Mul(cast(edit, standardized, edit.elem_type(factor)), factor)
    return narrowed(edit, edit.op.Add(y, widened(edit, bias)) if bias else y, scale)


@step("LayerNormalization", below=17)
def mean_and_variance_are_written_out(node: Node, edit: Edit) -> None:
    deviations, mean, variance = moments(edit, _stashed(node, edit), _trailing_axes(node, edit))
    spread = guarded_root(node, edit, variance)
    y = _affine(edit, edit.op.Div(deviations, spread), node.inputs[1], node.input(2))
    statistics = (mean, edit.op.Reciprocal(spread) if is_used(node, edit, 2) else "")
    edit.replace(node, y, *(cast(edit, value, node.attribute("stash_type")) for value in statistics))


@step("RMSNormalization", below=23)
def the_root_mean_square_is_written_out(node: Node, edit: Edit) -> None:
    x = _stashed(node, edit)
    spread = guarded_root(node, edit, _mean_square(edit, x, _trailing_axes(node, edit)))
    edit.replace(node, _affine(edit, edit.op.Div(x, spread), node.inputs[1], ""))


@step("GroupNormalization", to=21)
def scale_and_bias_go_from_groups_to_channels(node: Node, edit: Edit) -> None:
    x = node.inputs[0]
    edit.set_inputs(node, x, *_per_channel(node, edit))
    if edit.elem_type(x) == TensorProto.DOUBLE:
        edit.set_attributes(node, stash_type=TensorProto.DOUBLE)


def _per_channel(node: Node, edit: Edit) -> list[str]:
    channels = dim(edit, node.inputs[0], 1)
    group_size = edit.op.Div(channels, node.attribute("num_groups"))
    return [repeated(edit, name, 0, group_size, channels) for name in node.inputs[1:]]


@step("GroupNormalization", below=21, removed=True)
@step("GroupNormalization", below=18)
def groups_are_normalized_as_instances(node: Node, edit: Edit) -> None:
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


@step(_MVN, below=9)
def the_standard_score_is_written_out(node: Node, edit: Edit) -> None:
    deviations, _, variance = moments(edit, widened(edit, node.inputs[0]), node.attribute("axes") or None)
    spread = edit.op.Add(edit.op.Sqrt(variance), edit.like(node.attribute("epsilon", _MVN_EPSILON), variance))
    edit.replace(node, narrowed(edit, edit.op.Div(deviations, spread), node.inputs[0]))


@step(_MVN, below=29)
def what_older_versions_lack_is_written_out(node: Node, edit: Edit) -> None:
    is_half = edit.overlay.elem_type(node.inputs[0]) in HALF_TYPES
    if is_half or node.attribute("epsilon") != _MVN_EPSILON or not node.attribute("axes"):
        the_standard_score_is_written_out(node, edit)
    else:
        the_default_axes_are_written(node, edit)


@step(_MVN, to=13)
def the_default_axes_are_written(node: Node, edit: Edit) -> None:
    """The checker does not fill them in when it goes through this version's function body."""
    if "axes" not in node.attribute_protos():
        edit.set_attributes(node, axes=node.attribute("axes"))


@step(_MVN, below=13)
def the_axes_count_from_the_front(node: Node, edit: Edit) -> None:
    if min(axes := node.attribute("axes"), default=0) < 0:
        edit.set_attributes(node, axes=[axis % edit.rank(node.inputs[0]) for axis in axes])


@step(_MVN, removed=True)
def the_experimental_flags_become_axes(node: Node, edit: Edit) -> None:
    edit.note("The experimental text does not say whether the batch is reduced; it is, as in onnxruntime.")
    x, axes = node.inputs[0], [0, 1, 2, 3] if node.attribute("across_channels", 0) else [0, 2, 3]
    if node.attribute("normalize_variance", 1):
        edit.set_attributes(node, across_channels=None, normalize_variance=None, axes=axes)
    else:
        edit.replace(node, edit.op.Sub(x, edit.op.ReduceMean(x, axes)))
