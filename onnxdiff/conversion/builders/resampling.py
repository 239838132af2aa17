"""Reading images between their pixels with Gather: for GridSample, DeformConv and Resize.

Resize is decomposed for the modes that a target's own lacks. With fixed sizes the tables fold to constants.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import along, padded, permuted, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.tensors import (
    cast,
    dim,
    dims,
    folded,
    iota,
    reshape,
    take,
    times,
    unsqueezed,
)
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.inputs.edge_cases import EdgeCase
from onnxdiff.model import Node
from onnxdiff.opsets.types import FLOAT_TYPES

CROP = "tf_crop_and_resize"
# onnxruntime takes a position this close to the middle of two pixels for a tie.
_ROUNDS_UP_ABOVE = {"ceil": 0, "round_prefer_floor": 0.5 + 1e-6, "round_prefer_ceil": 0.5 - 1e-6}
_TRACE = 2.0**-60
_IMAGE_AXES = {2: {0, 1}, 3: {0, 1, 2}, 4: {2, 3}, 5: {2, 3, 4}}
"""By rank."""


def note_non_finite_samples(edit: Edit) -> None:
    edit.note(
        "Interpolation is undefined where a pixel or a position is NaN or infinite, "
        "and the result may differ from onnxruntime's there.",
        on=EdgeCase.NON_FINITE,
    )


def _tap_weights(edit: Edit, distance: str, cubic_a: float | None) -> str:
    """The weights of pixels at these distances: a tent, or Keys' cubic kernel."""
    op = edit.op
    if cubic_a is None:
        return op.Relu(op.Sub(edit.like(1, distance), distance))
    # In factors, so that the weights at distances of 1, and of 2 or more, are exactly zero.
    capped = op.Min(distance, edit.like(2, distance))
    from_one, from_two = (op.Sub(capped, edit.like(root, distance)) for root in (1, 2))
    near = op.Sub(op.Mul(scaled(edit, capped, cubic_a + 2), capped), op.Add(capped, edit.like(1, distance)))
    far = scaled(edit, op.Mul(from_two, from_two), cubic_a)
    return op.Mul(from_one, op.Where(op.Less(capped, edit.like(1, distance)), near, far))


def read_pixels(edit: Edit, images: str, places: Sequence[str], rank: int) -> str:
    """The pixels at whole-numbered places, channels last, and zeros outside the image.

    The last `rank` axes of each of `places` start with the batch.
    """
    op, frame = edit.op, [1] * len(places)
    # A frame of zeros catches what lies outside, where a weight of zero would let a NaN through.
    framed = padded(edit, images, frame, frame)
    pixels = op.Flatten(permuted(edit, framed, [0, *range(2, len(places) + 2), 1]), axis=len(places) + 1)
    index = along(edit, iota(edit, dim(edit, images, 0)), 0, rank)
    for axis, place in enumerate(places, 2):
        length, edge = dim(edit, images, axis), edit.like(-1, place)
        is_past_edge = op.Greater(place, edge)
        inside = op.Where(is_past_edge, op.Min(place, cast(edit, length, edit.elem_type(place))), edge)
        row_start = op.Add(op.Mul(index, op.Add(length, 2)), 1)
        index = op.Add(row_start, cast(edit, inside, TensorProto.INT64))
    return take(edit, pixels, index)


def sample_taps(
    edit: Edit, positions: Sequence[str], rank: int, cubic: bool = False
) -> tuple[list[str], str]:
    """The places around each position and their joint weight, with a leading axis for each image axis."""
    op, steps = edit.op, [-1, 0, 1, 2] if cubic else [0, 1]
    places, weights = [], []
    for axis, position in enumerate(positions):
        shape = [len(steps), *[1] * (len(positions) - axis - 1 + rank)]
        places.append(op.Add(op.Floor(position), edit.like(np.reshape(steps, shape), position)))
        weights.append(_tap_weights(edit, op.Abs(op.Sub(places[-1], position)), -0.75 if cubic else None))
    return places, reduce(op.Mul, weights)


def blend_taps(edit: Edit, images: str, places: Sequence[str], weights: str, rank: int) -> str:
    op, pixels = edit.op, read_pixels(edit, images, places, rank)
    weights = cast(edit, weights, edit.elem_type(images))
    if len(places) + rank < 6:
        weighted = op.Mul(pixels, op.Unsqueeze(weights, [len(places) + rank]))
        return op.ReduceSum(weighted, list(range(len(places))), keepdims=0)
    # With open shapes OpenVINO may broadcast wrongly over so many axes.
    factors = op.Unsqueeze(op.Flatten(weights, axis=len(places)), [2])
    table = reshape(edit, pixels, dims(edit, factors, 0, 2), dim(edit, images, [1]))
    return reshape(edit, op.ReduceSum(op.Mul(table, factors), [0]), dims(edit, pixels, len(places)))


class Request(NamedTuple):
    """What a Resize of any version is asked for. Exactly one of `scales` and `sizes` is given."""

    x: str
    roi: str
    scales: str
    sizes: str
    mode: str
    transformation: str
    policy: str


def request_of(node: Node, edit: Edit) -> Request:
    x, roi, scales, sizes = (node.input(position) for position in range(4))
    if node.version in (9, 10):
        roi, scales = "", roi
    if scales and sizes:
        is_scaled = edit.known_shape(sizes) == (0,)
        scales, sizes = (scales, "") if is_scaled else ("", sizes)
    transformation = node.attribute("coordinate_transformation_mode", "asymmetric")
    policy = node.attribute("keep_aspect_ratio_policy", "stretch") if sizes else "stretch"
    return Request(x, roi, scales, sizes, node.attribute("mode"), transformation, policy)


def axes_of(node: Node, edit: Edit) -> list[int]:
    rank = edit.rank(node.inputs[0])
    return [axis % rank for axis in node.attribute("axes") or range(rank)]


def known_scales(node: Node, edit: Edit) -> list[float | None]:
    """The scale of each resized axis; None where only a run can tell."""
    request = request_of(node, edit)
    given = edit.known_value(request.scales or request.sizes)
    if request.scales and given is not None:
        return list(given.tolist())
    before, after = edit.known_shape(request.x), edit.known_shape(node.outputs[0])
    if request.scales or before is None:
        return [None]
    scales: list[float | None] = []
    for position, axis in enumerate(axes_of(node, edit)):
        old = before[axis]
        new = int(given[position]) if given is not None else after[axis] if after else None
        if isinstance(old, int) and isinstance(new, int) and old:
            scales.append(new / old)
        else:
            scales.append(1 if old is not None and old == new else None)
    if request.policy == "stretch":
        return scales
    if given is None or None in scales:
        return [None]
    common = (min if request.policy == "not_larger" else max)(s for s in scales if s is not None)
    return [common] * len(scales)


def kept_sizes(node: Node, edit: Edit) -> list[bool]:
    """For each axis that is resampled, whether it may keep its size all the same."""
    request, scales, shape = (
        request_of(node, edit),
        known_scales(node, edit),
        edit.known_shape(node.inputs[0]),
    )
    if request.sizes and request.policy == "stretch" and request.transformation != CROP:
        return []
    if shape is None or scales == [None]:
        return [True]
    kept, roi = [], edit.known_value(request.roi)
    for position, (axis, scale) in enumerate(zip(axes_of(node, edit), scales, strict=True)):
        size = shape[axis]
        is_whole = request.transformation != CROP or (
            roi is not None and [*roi[position :: len(scales)]] == [0, 1]
        )
        if scale is None or (scale == 1 and not is_whole):
            kept.append(True)
        elif scale != 1:
            # Scales are rounded down and sizes to the nearest. A size of 1 is the last to change by scales.
            length, rounding = size if isinstance(size, int) else 1, 0.5 if request.sizes else 0
            kept.append(int(np.float32(length) * np.float32(scale) + rounding) == length)
    return kept


def note_kept_size(node: Node, edit: Edit, *, of_any_axis: bool) -> None:
    """onnxruntime copies an input that keeps its shape, and, in some modes, each axis that keeps its size."""
    if (kept := kept_sizes(node, edit)) and (any if of_any_axis else all)(kept):
        edit.note("An axis that keeps its size is still resampled, as the spec says; onnxruntime copies it.")


class _Stretch(NamedTuple):
    """One axis. The names are of floating-point scalars; `width` is `outputs` before it was rounded."""

    axis: int
    length: str
    outputs: str
    width: str
    scale: str
    start: str
    end: str


def _stretches(node: Node, edit: Edit, request: Request, work: int) -> Iterator[_Stretch]:
    op, axes = edit.op, axes_of(node, edit)
    # A size that is to be rounded may lie on a tie, which float32 would miss.
    exact = work if request.policy == "stretch" or request.mode == "nearest" else TensorProto.DOUBLE
    lengths = cast(edit, dim(edit, request.x, axes), exact)
    if request.scales:
        scales = cast(edit, request.scales, work)
        widths = cast(edit, op.Mul(cast(edit, lengths, TensorProto.FLOAT), request.scales), work)
        counts = op.Floor(widths)
    else:
        counts = widths = cast(edit, request.sizes, exact)
        scales = op.Div(widths, lengths)
        if request.policy != "stretch":
            common = (op.ReduceMin if request.policy == "not_larger" else op.ReduceMax)(scales)
            scales = op.Concat(*[common] * len(axes), axis=0)
            widths = op.Mul(lengths, common)
            counts = op.Floor(op.Add(widths, edit.like(0.5 + 1e-9, lengths)))
    vectors = [cast(edit, vector, work) for vector in (lengths, counts, widths, scales)]
    known = known_scales(node, edit)
    roi = cast(edit, request.roi, work) if request.transformation == CROP else ""
    for position, axis in enumerate(axes):
        bounds = [roi and op.Gather(roi, place) for place in (position, position + len(axes))]
        is_whole = not roi or [edit.known_value(bound) for bound in bounds] == [0, 1]
        if not is_whole or known[position : position + 1] != [1]:
            numbers = (op.Gather(vector, position) for vector in vectors)
            yield _Stretch(axis, *numbers, *bounds)


def _positions(edit: Edit, stretch: _Stretch, transformation: str) -> str:
    """Where each output element lies in the input."""
    op, (_, length, count, width, scale, start, end) = edit.op, stretch
    half, one = edit.like(0.5, scale), edit.like(1, scale)
    index = cast(edit, iota(edit, cast(edit, count, TensorProto.INT64)), edit.elem_type(scale))
    centres, last = op.Div(op.Add(index, half), scale), op.Sub(length, one)
    has_many, gaps = op.Greater(count, one), op.Max(op.Sub(count, one), one)
    match transformation:
        case "asymmetric":
            return op.Div(index, scale)
        case "half_pixel":
            return op.Sub(centres, half)
        case "pytorch_half_pixel":
            return op.Where(has_many, op.Sub(centres, half), index)
        case "half_pixel_symmetric":
            offset = op.Mul(op.Mul(length, half), op.Sub(one, op.Div(count, width)))
            return op.Sub(op.Add(offset, centres), half)
        case "tf_half_pixel_for_nn":
            return op.Where(op.Equal(scale, one), index, centres)
        case "align_corners":
            return op.Div(op.Mul(index, last), gaps)
        case "tf_crop_and_resize":
            origin = op.Mul(op.Where(has_many, start, op.Mul(op.Add(start, end), half)), last)
            return op.Add(origin, op.Div(op.Mul(op.Mul(index, op.Sub(end, start)), last), gaps))
    raise Refusal(f"Resize has no coordinate transformation {transformation!r}")


def _clamped(edit: Edit, places: str, stretch: _Stretch) -> str:
    return edit.op.Min(edit.op.Relu(places), edit.op.Sub(stretch.length, edit.like(1, places)))


def _pick(edit: Edit, x: str, places: str, stretch: _Stretch) -> str:
    indices = cast(edit, _clamped(edit, places, stretch), TensorProto.INT64)
    return take(edit, x, folded(edit, indices), axis=stretch.axis)


def _nearest(node: Node, edit: Edit, positions: str, stretch: _Stretch) -> str:
    op, low = edit.op, edit.op.Floor(positions)
    rounding = node.attribute("nearest_mode")
    if rounding is None:
        return op.Where(op.Less(stretch.scale, edit.like(1, low)), op.Ceil(positions), low)
    if rounding == "floor":
        return low
    goes_up = op.Greater(op.Sub(positions, low), edit.like(_ROUNDS_UP_ABOVE[rounding], low))
    return op.Add(low, cast(edit, goes_up, edit.elem_type(low)))


def _blend(node: Node, edit: Edit, x: str, positions: str, stretch: _Stretch) -> str:
    op, one = edit.op, edit.like(1, positions)
    cubic_a = node.attribute("cubic_coeff_a") if node.attribute("mode") == "cubic" else None
    squeeze = op.Min(stretch.scale, one) if node.attribute("antialias") else one
    if cubic_a is None and not node.attribute("antialias"):
        positions = _clamped(edit, positions, stretch)
    reach = edit.like(1 if cubic_a is None else 2, one)
    radius = cast(edit, op.Ceil(op.Div(reach, squeeze)), TensorProto.INT64)
    steps = cast(edit, op.Range(op.Sub(1, radius), op.Add(radius, 1), 1), edit.elem_type(one))
    low = op.Floor(positions)
    places = op.Add(op.Unsqueeze(steps, [1]), low)
    weights = _tap_weights(edit, times(edit, op.Abs(op.Sub(places, positions)), squeeze), cubic_a)
    if node.attribute("exclude_outside"):
        is_inside = op.And(op.Greater(places, edit.like(-1, one)), op.Less(places, stretch.length))
        weights = op.Mul(weights, cast(edit, is_inside, edit.elem_type(one)))
    places, weights = _without_idle_taps(node, edit, stretch, low, places, weights)
    trailing = range(2, edit.rank(node.inputs[0]) - stretch.axis + 1)
    if node.attribute("antialias") or node.attribute("exclude_outside"):
        weights = op.Div(weights, op.ReduceSum(weights, [0]))
    weights = folded(edit, unsqueezed(edit, cast(edit, weights, edit.elem_type(x)), trailing))
    return op.ReduceSum(op.Mul(_pick(edit, x, places, stretch), weights), [stretch.axis], keepdims=0)


def _is_plain(node: Node) -> bool:
    """Whether it is a blend that is computed as in onnxruntime, down to where NaN and infinity spread."""
    return not node.attribute("antialias") and node.attribute("coordinate_transformation_mode", "") != CROP


def _without_idle_taps(
    node: Node, edit: Edit, stretch: _Stretch, low: str, places: str, weights: str
) -> tuple[str, str]:
    """An idle tap reads a pixel that counts anyway, and a trace of a weight keeps an infinity there.

    A plain blend reads its taps of no weight, except past the last pixel and on an axis that is not scaled.
    """
    op, one, is_cubic = edit.op, edit.like(1, low), node.attribute("mode") == "cubic"
    conditions = []
    if _is_plain(node):
        if not is_cubic:
            conditions.append(op.Less(low, op.Sub(stretch.length, one)))
        if None in known_scales(node, edit):
            conditions.append(op.Not(op.Equal(stretch.scale, one)))
        if not conditions:
            return places, weights
    is_read = op.Greater(op.Abs(weights) if is_cubic else weights, edit.like(0, one))
    is_read = op.Or(is_read, reduce(op.And, conditions)) if conditions else is_read
    return op.Where(is_read, places, low), op.Where(is_read, weights, edit.like(_TRACE, one))


def _note_idle_axes(node: Node, edit: Edit) -> None:
    """onnxruntime blends along all axes of an image, scaled or not."""
    scales, axes = known_scales(node, edit), axes_of(node, edit)
    scaled_axes = {axis for axis, scale in zip(axes, scales, strict=False) if scale != 1}
    rank = edit.rank(node.inputs[0])
    has_channels_last = (rank, scaled_axes) == (4, {1, 2})
    if not _is_plain(node) or (has_channels_last and node.attribute("mode") == "cubic"):
        note_non_finite_samples(edit)
    elif None in scales or not (has_channels_last or scaled_axes == _IMAGE_AXES.get(rank)):
        edit.note(
            "NaN and infinity do not spread along an axis that keeps its size; in onnxruntime they may."
        )


def decompose_resize(node: Node, edit: Edit) -> None:
    op, request = edit.op, request_of(node, edit)
    y, work = request.x, int(TensorProto.FLOAT)
    if request.mode != "nearest":
        if edit.elem_type(y) not in FLOAT_TYPES:
            raise Refusal("the target lacks this interpolation, and the spec does not say how integers round")
        y = widened(edit, y)
        _note_idle_axes(node, edit)
        work = edit.elem_type(y)
    note_kept_size(node, edit, of_any_axis=node.attribute("antialias") or request.transformation == CROP)
    outside = []
    for stretch in _stretches(node, edit, request, work):
        positions = _positions(edit, stretch, request.transformation)
        if request.mode == "nearest":
            y = _pick(edit, y, _nearest(node, edit, positions, stretch), stretch)
        else:
            y = _blend(node, edit, y, positions, stretch)
        if request.transformation == CROP:
            # Whether a position on the edge is outside hangs on the last bit, which runtimes take in float32.
            coarse = _Stretch(stretch.axis, *(cast(edit, name, TensorProto.FLOAT) for name in stretch[1:]))
            positions = _positions(edit, coarse, CROP)
            moved = op.Abs(op.Sub(positions, _clamped(edit, positions, coarse)))
            beyond = op.Greater(moved, edit.like(0, moved))
            outside.append(folded(edit, along(edit, beyond, stretch.axis, edit.rank(request.x))))
    for beyond in outside:
        y = op.Where(beyond, edit.like(node.attribute("extrapolation_value"), y), y)
    edit.replace(node, narrowed(edit, y, request.x))
