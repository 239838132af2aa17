"""GridSample, and AffineGrid, which feeds it."""

from __future__ import annotations

import math

from onnxdiff.conversion.builders.layers import along, fixed_size, permuted, scaled
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.resampling import (
    blend_taps,
    read_pixels,
    sample_taps,
)
from onnxdiff.conversion.builders.tensors import cast, dim, folded, iota
from onnxdiff.conversion.edit import Edit, Refusal
from onnxdiff.conversion.registry import DECOMPOSED, adapter
from onnxdiff.model import Node
from onnxdiff.opsets.types import FLOAT_TYPES

_NEW_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_OLD_MODES = {new: old for old, new in _NEW_MODES.items()}


@adapter("GridSample", to=20, does="bilinear and bicubic become linear and cubic")
def to_new_mode_names(node: Node, edit: Edit) -> None:
    _rename_mode(node, edit, _NEW_MODES)


@adapter("GridSample", below=20, does="the mode is renamed, or it is decomposed if not 4-D")
def to_old_mode_names(node: Node, edit: Edit) -> None:
    if len(edit.known_shape(node.inputs[1]) or edit.shape(node.inputs[0])) == 4:
        _rename_mode(node, edit, _OLD_MODES)
    else:
        decompose_grid_sample(node, edit)


def _rename_mode(node: Node, edit: Edit, names: dict[str, str]) -> None:
    if "mode" in node.attribute_protos() and node.attribute("mode") in names:
        edit.set_attributes(node, mode=names[node.attribute("mode")])


@adapter("GridSample", below=16, does=DECOMPOSED)
def decompose_grid_sample(node: Node, edit: Edit) -> None:
    op, x, grid, mode = edit.op, node.inputs[0], widened(edit, node.inputs[1]), node.attribute("mode")
    # Version 16 speaks only of 4-D input, but onnxruntime takes volumes too.
    shape = edit.known_shape(x) or edit.known_shape(grid)
    rank = (len(shape) if shape else 4 if node.version == 16 else edit.rank(x)) - 2
    edit.note(
        "A position millions of pixels outside the image is padded, as the spec says; "
        "onnxruntime may give 0 or the first pixel there."
    )
    # As in onnxruntime, a position that is not finite stands for the first edge.
    grid = op.Where(op.Less(op.Abs(grid), edit.like(math.inf, grid)), grid, edit.like(-1, grid))
    lengths = [cast(edit, dim(edit, x, axis + 2), edit.elem_type(grid)) for axis in range(rank)]
    positions = [
        _in_pixels(node, edit, op.Gather(grid, rank - 1 - axis, axis=rank + 1), length)
        for axis, length in enumerate(lengths)
    ]
    if mode == "nearest":
        places, weights = list(map(op.Round, positions)), ""
    elif edit.elem_type(x) in FLOAT_TYPES:
        places, weights = sample_taps(edit, positions, rank + 1, cubic=mode.endswith("cubic"))
    else:
        raise Refusal("the target lacks GridSample, and the spec does not say how blended integers round")
    places = [_brought_inside(node, edit, *pair) for pair in zip(places, lengths, strict=True)]
    images = widened(edit, x)
    y = (
        blend_taps(edit, images, places, weights, rank + 1)
        if weights
        else read_pixels(edit, images, places, rank + 1)
    )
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
    # Further out, float32 cannot tell a position's neighbours apart.
    margin = 2.0**22
    return op.Min(op.Max(position, edit.like(-margin, unit)), op.Add(length, edit.like(margin, unit)))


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


@adapter("AffineGrid", below=20, does=DECOMPOSED)
def decompose_affine_grid(node: Node, edit: Edit) -> None:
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
