"""Operators that read images between their pixels: GridSample and DeformConv. AffineGrid feeds the first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
from onnx import TensorProto

from onnxdiff.conversion.builders.layers import FLOAT_TYPES, along, fixed_size, padded, permuted, scaled
from onnxdiff.conversion.builders.resampling import tap_weights
from onnxdiff.conversion.builders.tensors import (
    LAST,
    cast,
    dim,
    folded,
    iota,
    narrowed,
    take,
    vector,
    widened,
)
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import adapter
from onnxdiff.model import Node

_NEW_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_OLD_MODES = {new: old for old, new in _NEW_MODES.items()}


def _read(edit: Edit, images: str, places: Sequence[str], rank: int) -> str:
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
        inside = op.Where(
            op.Greater(place, edge), op.Min(place, cast(edit, length, edit.elem_type(place))), edge
        )
        row_start = op.Add(op.Mul(index, op.Add(length, 2)), 1)
        index = op.Add(row_start, cast(edit, inside, TensorProto.INT64))
    return take(edit, pixels, index)


def _taps(edit: Edit, positions: Sequence[str], rank: int, cubic: bool = False) -> tuple[list[str], str]:
    """The places around each position and their joint weight, with a leading axis for each image axis."""
    op, steps = edit.op, [-1, 0, 1, 2] if cubic else [0, 1]
    places, weights = [], []
    for axis, position in enumerate(positions):
        shape = [len(steps), *[1] * (len(positions) - axis - 1 + rank)]
        places.append(op.Add(op.Floor(position), edit.like(np.reshape(steps, shape), position)))
        weights.append(tap_weights(edit, op.Abs(op.Sub(places[-1], position)), -0.75 if cubic else None))
    return places, reduce(op.Mul, weights)


def _blend(edit: Edit, images: str, places: Sequence[str], weights: str, rank: int) -> str:
    factors = edit.op.Unsqueeze(cast(edit, weights, edit.elem_type(images)), [len(places) + rank])
    weighted = edit.op.Mul(_read(edit, images, places, rank), factors)
    return edit.op.ReduceSum(weighted, list(range(len(places))), keepdims=0)


@adapter("GridSample", to=20, does="the modes lose their prefix")
def the_modes_lose_their_prefix(node: Node, edit: Edit) -> None:
    _rename_mode(node, edit, _NEW_MODES)


@adapter("GridSample", below=20, does="the modes are those of images")
def the_modes_are_those_of_images(node: Node, edit: Edit) -> None:
    if len(edit.known_shape(node.inputs[1]) or edit.shape(node.inputs[0])) == 4:
        _rename_mode(node, edit, _OLD_MODES)
    else:
        the_pixels_are_gathered_and_blended(node, edit)


def _rename_mode(node: Node, edit: Edit, names: dict[str, str]) -> None:
    if "mode" in node.attribute_protos() and node.attribute("mode") in names:
        edit.set_attributes(node, mode=names[node.attribute("mode")])


@adapter("GridSample", below=16, does="the pixels are gathered and blended")
def the_pixels_are_gathered_and_blended(node: Node, edit: Edit) -> None:
    op, x, grid, mode = edit.op, node.inputs[0], widened(edit, node.inputs[1]), node.attribute("mode")
    rank = 2 if node.version == 16 else edit.rank(x) - 2
    lengths = [cast(edit, dim(edit, x, axis + 2), edit.elem_type(grid)) for axis in range(rank)]
    positions = [
        _in_pixels(node, edit, op.Gather(grid, rank - 1 - axis, axis=rank + 1), length)
        for axis, length in enumerate(lengths)
    ]
    if mode == "nearest":
        places, weights = list(map(op.Round, positions)), ""
    elif edit.elem_type(x) in FLOAT_TYPES:
        places, weights = _taps(edit, positions, rank + 1, cubic=mode.endswith("cubic"))
    else:
        raise Refusal("the target lacks GridSample, and the spec does not say how blended integers round")
    places = [_brought_inside(node, edit, *pair) for pair in zip(places, lengths, strict=True)]
    images = widened(edit, x)
    y = _blend(edit, images, places, weights, rank + 1) if weights else _read(edit, images, places, rank + 1)
    edit.replace(node, narrowed(edit, permuted(edit, y, [0, rank + 1, *range(1, rank + 1)]), x))


def _in_pixels(node: Node, edit: Edit, unit: str, length: str) -> str:
    """The grid runs from -1 to 1 across the image."""
    op, one = edit.op, edit.like(1, unit)
    if node.attribute("align_corners"):
        position = op.Mul(op.Add(unit, one), scaled(edit, op.Sub(length, one), 0.5))
    else:
        position = scaled(edit, op.Sub(op.Mul(op.Add(unit, one), length), one), 0.5)
    if node.attribute("padding_mode") == "reflection":
        return position
    # Further out nothing changes, and infinity would give weights of NaN.
    return op.Min(op.Max(position, edit.like(-3, unit)), op.Add(length, edit.like(2, unit)))


def _brought_inside(node: Node, edit: Edit, place: str, length: str) -> str:
    op, padding, one = edit.op, node.attribute("padding_mode"), edit.like(1, place)
    if padding == "zeros":
        return place
    last = op.Sub(length, one)
    if padding == "reflection":
        edge, span = (0, op.Max(last, one)) if node.attribute("align_corners") else (-0.5, length)
        far_mirror, period = op.Add(span, edit.like(edge, place)), scaled(edit, span, 2)
        turns = op.Floor(op.Div(op.Sub(place, edit.like(edge, place)), period))
        place = op.Sub(far_mirror, op.Abs(op.Sub(op.Sub(place, op.Mul(turns, period)), far_mirror)))
    return op.Min(op.Relu(place), last)


@adapter("DeformConv", below=19, does="the taps are sampled for a convolution")
def the_taps_are_sampled_for_a_convolution(node: Node, edit: Edit) -> None:
    op, groups = edit.op, node.attribute("offset_group")
    x, w, offsets, bias, mask = (widened(edit, node.input(position)) for position in range(5))
    rank = edit.rank(w) - 2
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * rank
    sizes, kernel, windows = (op.Slice(op.Shape(name), [2], [LAST]) for name in (x, w, offsets))
    # Channels that share their offsets are read as an image of their own.
    batch = op.Mul(dim(edit, x, [0]), groups)
    images = op.Reshape(x, vector(edit, batch, op.Div(dim(edit, x, [1]), groups), sizes))
    moves = op.Reshape(offsets, vector(edit, batch, kernel, [rank], windows))
    positions = []
    for axis in range(rank):
        taps = op.Mul(iota(edit, dim(edit, w, axis + 2)), dilations[axis])
        starts = op.Sub(op.Mul(iota(edit, dim(edit, offsets, axis + 2)), strides[axis]), pads[axis])
        plain = op.Add(along(edit, taps, axis, 2 * rank), along(edit, starts, axis, rank))
        plain = folded(edit, cast(edit, plain, edit.elem_type(x)))
        positions.append(op.Add(op.Gather(moves, axis, axis=rank + 1), plain))
    places, weights = _taps(edit, positions, 2 * rank + 1)
    if mask:
        weights = op.Mul(weights, op.Reshape(mask, vector(edit, batch, kernel, windows)))
    samples = _blend(edit, images, places, weights, 2 * rank + 1)
    samples = permuted(edit, samples, [0, 2 * rank + 1, *range(1, 2 * rank + 1)])
    depth = op.Mul(dim(edit, x, [1]), op.ReduceProd(kernel))
    columns = op.Reshape(samples, vector(edit, dim(edit, x, [0]), depth, windows))
    y = op.Conv(columns, op.Reshape(w, [0, -1, *[1] * rank]), bias, group=node.attribute("group"))
    edit.replace(node, narrowed(edit, y, node.inputs[0]))


@adapter("AffineGrid", below=20, does="the grid is built from ranges")
def the_grid_is_built_from_ranges(node: Node, edit: Edit) -> None:
    op, (original, sizes) = edit.op, node.inputs
    rank = fixed_size(edit, original, 1) or (fixed_size(edit, sizes, 0) or edit.rank(node.outputs[0])) - 2
    theta = widened(edit, original)
    work, one, spatial = edit.elem_type(theta), edit.like(1, theta), list(range(1, rank + 1))
    grid = op.Unsqueeze(op.Gather(theta, rank, axis=2), spatial)
    for axis in range(rank):
        count = op.Gather(sizes, axis + 2)
        doubled, length = scaled(edit, cast(edit, iota(edit, count), work), 2), cast(edit, count, work)
        if node.attribute("align_corners"):
            centres = op.Div(doubled, op.Max(op.Sub(length, one), one))
        else:
            centres = op.Div(op.Add(doubled, one), length)
        centres = folded(edit, along(edit, op.Sub(centres, one), axis, rank + 1))
        column = op.Unsqueeze(op.Gather(theta, rank - 1 - axis, axis=2), spatial)
        grid = op.Add(grid, op.Mul(column, centres))
    edit.replace(node, narrowed(edit, grid, original))
