"""Upsample and Resize."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import fixed_size
from onnxdiff.conversion.builders.resampling import (
    CROP,
    axes_of,
    decompose_resize,
    kept_sizes,
    known_scales,
    note_kept_size,
    note_non_finite_samples,
    request_of,
)
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter, no_rewrite
from onnxdiff.model import Node
from onnxdiff.model.edit.node_edit import Operand
from onnxdiff.opsets.types import FLOAT_TYPES

_EMPTY = np.zeros(0, np.float32)
# With the half pixel taken off the position, these roundings pick the same pixels.
_WITHOUT_HALF_PIXEL = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}

no_rewrite("Upsample", below=10, why="it is only deprecated from 10")
no_rewrite("Resize", to=18, why="the new attributes are optional")
no_rewrite("Resize", to=19, why="half_pixel_symmetric is optional")


@adapter("Upsample", to=7, does="height_scale and width_scale become scales")
def height_and_width_to_scales(node: Node, edit: Edit) -> None:
    scales = [1, 1, node.attribute("height_scale"), node.attribute("width_scale")]
    edit.set_attributes(node, scales=scales, height_scale=None, width_scale=None)
    if node.attribute("mode") == "bilinear":
        edit.set_attributes(node, mode="linear")


@adapter("Upsample", below=7, does="scales become height_scale and width_scale")
def scales_to_height_and_width(node: Node, edit: Edit) -> None:
    scales = node.attribute("scales")
    if len(scales) != 4 or scales[:2] != [1, 1]:
        raise Refusal("before opset 7 Upsample scales only the height and width of a 4-D input")
    edit.set_attributes(node, scales=None, height_scale=scales[2], width_scale=scales[3])
    if node.attribute("mode") == "linear":
        edit.set_attributes(node, mode="bilinear")


@adapter("Upsample", to=9, does="scales become an input")
def scales_to_input(node: Node, edit: Edit) -> None:
    edit.attribute_to_input(node, "scales", dtype=np.float32)


@adapter("Upsample", below=9, does="scales become an attribute, or it is decomposed")
def scales_to_attribute(node: Node, edit: Edit) -> None:
    if edit.known_value(node.inputs[1]) is None:
        decompose_resize(node, edit)
    else:
        edit.input_to_attribute(node, 1, "scales")


@adapter("Upsample", to=10, removed=True, does="replaced by Resize")
def upsample_to_resize(node: Node, edit: Edit) -> None:
    mode = node.attribute("mode")
    if edit.target_opset > 10:
        # Its scales are at least 1, which a Resize-10 on the way could not assume.
        x, scales = node.inputs
        sampling = _old_sampling(mode, "floor")
        edit.replace(node, edit.at(11).Resize(x, _EMPTY, scales, mode=mode, **sampling))
    else:
        edit.replace(node, edit.at(10).Resize(*node.inputs, mode=mode))


def _old_sampling(mode: str, rounding: str) -> dict[str, str | None]:
    return {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": rounding if mode == "nearest" else None,
    }


def _grows(scales: list[float | None]) -> bool:
    return all(scale is not None and scale >= 1 for scale in scales)


def _shrinks(scales: list[float | None]) -> bool:
    return all(scale is not None and scale <= 1 for scale in scales)


def _are_whole(scales: list[float | None]) -> bool:
    return all(scale is not None and scale % 1 == 0 for scale in scales)


def _are_exact(scales: list[float | None]) -> bool:
    """Whether float32 puts no position just beside a tie, which half_pixel would take for one."""
    return all(scale and (scale % 1 == 0 or math.log2(scale) % 1 == 0) for scale in scales)


@adapter("Resize", below=10, does="replaced by Upsample, or decomposed")
def resize_to_upsample(node: Node, edit: Edit) -> None:
    if _grows(known_scales(node, edit)):
        edit.replace(node, *edit.variant(node, op_type="Upsample"))
    else:
        decompose_resize(node, edit)


@adapter("Resize", to=11, does="the old coordinate and rounding modes are set, or it is decomposed")
def set_old_sampling(node: Node, edit: Edit) -> None:
    (x, scales), mode = node.inputs, node.attribute("mode")
    rounding = "floor"
    if mode == "nearest" and not _grows(known := known_scales(node, edit)):
        edit.note("Resize-10 does not say how to round; an axis that shrinks rounds up, as in onnxruntime.")
        if _shrinks(known):
            rounding = "ceil"
        elif None not in known and any(kept_sizes(node, edit)):
            # onnxruntime would skip a second Resize that keeps the shape.
            decompose_resize(node, edit)
            return
        else:
            note_kept_size(node, edit, of_any_axis=True)
            shrinking = edit.op.Min(scales, np.float32(1))
            x = edit.at(11).Resize(x, _EMPTY, shrinking, **_old_sampling(mode, "ceil"))
            scales = edit.op.Max(scales, np.float32(1))
    edit.set_inputs(node, x, _EMPTY, scales)
    edit.set_attributes(node, **_old_sampling(mode, rounding))


@adapter("Resize", below=11, does="newer inputs and attributes are dropped, or it is decomposed")
def lower_sampling_modes(node: Node, edit: Edit) -> None:
    request = request_of(node, edit)
    scales = request.scales or _scales_for_sizes(node, edit)
    if scales and _samples_as_version_10(node, edit):
        edit.set_inputs(node, request.x, scales)
        edit.set_attributes(node, **{name: None for name in node.attribute_protos() if name != "mode"})
    else:
        decompose_resize(node, edit)


def _samples_as_version_10(node: Node, edit: Edit) -> bool:
    mode, transformation = node.attribute("mode"), node.attribute("coordinate_transformation_mode")
    if mode != "nearest":
        return bool(mode == "linear" and transformation == "asymmetric")
    scales = known_scales(node, edit)
    match transformation, node.attribute("nearest_mode"):
        case "asymmetric", "floor":
            return _grows(scales)
        case "asymmetric", "ceil":
            return _shrinks(scales)
        case "half_pixel" | "pytorch_half_pixel", "round_prefer_floor" | "round_prefer_ceil":
            return _are_whole(scales)
        case "tf_half_pixel_for_nn", "floor":
            return _are_whole(scales)
    return False


def _scales_for_sizes(node: Node, edit: Edit) -> str:
    """A constant that gives the same sizes, or ""."""
    scales = known_scales(node, edit)
    for axis, scale in enumerate(scales):
        length = fixed_size(edit, node.inputs[0], axis) or 1
        if scale is None or int(np.float32(length) * np.float32(scale)) != round(length * scale):
            return ""
    return edit.constant(scales, np.float32)


@adapter("Resize", to=13, does="empty inputs and tf_half_pixel_for_nn are removed")
def drop_empty_inputs_and_tf_mode(node: Node, edit: Edit) -> None:
    request = request_of(node, edit)
    if request.transformation == "tf_half_pixel_for_nn":
        rounding = _WITHOUT_HALF_PIXEL.get(node.attribute("nearest_mode"))
        if request.mode != "nearest" or not rounding or not _are_exact(known_scales(node, edit)):
            decompose_resize(node, edit)
            return
        edit.set_attributes(node, coordinate_transformation_mode="half_pixel", nearest_mode=rounding)
    roi = request.roi if edit.known_shape(request.roi) != (0,) else ""
    edit.set_inputs(node, request.x, roi, request.scales, request.sizes)


@adapter("Resize", below=13, does="omitted inputs become empty tensors")
def add_empty_inputs(node: Node, edit: Edit) -> None:
    edit.set_inputs(node, node.inputs[0], node.input(1) or _EMPTY, node.input(2) or _EMPTY, node.input(3))


@adapter("Resize", below=18, does="axes and aspect ratio policy are resolved, or it is decomposed")
def lower_axes_and_antialias(node: Node, edit: Edit) -> None:
    request = request_of(node, edit)
    x, roi, scales, sizes = request[:4]
    if request.policy != "stretch":
        sizes = _sizes_at_one_scale(node, edit)
    if not (scales or sizes) or _antialiases(node, edit):
        decompose_resize(node, edit)
        return
    if node.attribute("antialias") and request.mode != "nearest":
        note_non_finite_samples(edit)
        note_kept_size(node, edit, of_any_axis=True)
    if node.attribute("axes") or request.policy != "stretch":
        axes, rank = axes_of(node, edit), edit.rank(x)

        def spread(given: str, defaults: Operand, runs: int = 1) -> str:
            order = [
                run * len(axes) + axes.index(axis) if axis in axes else runs * len(axes) + run * rank + axis
                for run in range(runs)
                for axis in range(rank)
            ]
            is_complete = axes == list(range(rank))
            return given if is_complete else edit.op.Gather(edit.op.Concat(given, defaults, axis=0), order)

        is_cropped = request.transformation == CROP
        roi = spread(roi, edit.like([0] * rank + [1] * rank, roi), 2) if is_cropped else ""
        scales = scales and spread(scales, np.ones(rank, np.float32))
        edit.set_inputs(node, x, roi, scales, sizes and spread(sizes, edit.op.Shape(x)))
    edit.set_attributes(node, axes=None, keep_aspect_ratio_policy=None, antialias=None)


def _antialiases(node: Node, edit: Edit) -> bool:
    if not node.attribute("antialias") or node.attribute("mode") == "nearest":
        return False
    # The filter rounds integers where plain interpolation truncates them.
    is_float = (edit.overlay.elem_type(node.inputs[0]) or TensorProto.FLOAT) in FLOAT_TYPES
    return not (is_float and _grows(known_scales(node, edit)))


def _widths(node: Node, edit: Edit) -> list[float | None]:
    """The size of each resized axis before it is rounded; None where only a run can tell."""
    scales = known_scales(node, edit)
    if None in scales:
        return [None]
    lengths = (fixed_size(edit, node.inputs[0], axis) for axis in axes_of(node, edit))
    return [
        None if scale is None or length is None else float(np.float32(length) * np.float32(scale))
        for length, scale in zip(lengths, scales, strict=True)
    ]


def _sizes_at_one_scale(node: Node, edit: Edit) -> str:
    """Sampling goes by the common scale, which sizes can stand for only if they need no rounding."""
    widths = _widths(node, edit)
    return edit.constant(widths, np.int64) if _are_whole(widths) else ""


@adapter("Resize", below=19, does="half_pixel_symmetric becomes half_pixel, or it is decomposed")
def lower_half_pixel_symmetric(node: Node, edit: Edit) -> None:
    request = request_of(node, edit)
    if request.transformation != "half_pixel_symmetric":
        return
    if not _are_exact(known_scales(node, edit)):
        edit.note(
            "A position that falls on a pixel reads that pixel, as the spec says; "
            "with half_pixel_symmetric onnxruntime may land just beside it."
        )
    is_stretched = request.sizes and request.policy == "stretch"
    if is_stretched or _are_whole(known_scales(node, edit)) or _are_whole(_widths(node, edit)):
        edit.set_attributes(node, coordinate_transformation_mode="half_pixel")
    else:
        decompose_resize(node, edit)
