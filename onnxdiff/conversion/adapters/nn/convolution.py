"""Convolutions, and Col2Im, which adds windows up as a transposed convolution does."""

from __future__ import annotations

from onnxdiff.conversion.builders.indexing import run_of
from onnxdiff.conversion.builders.layers import along, fixed_size, padded, permuted
from onnxdiff.conversion.builders.precision import narrowed, widened
from onnxdiff.conversion.builders.resampling import blend_taps, note_non_finite_samples, sample_taps
from onnxdiff.conversion.builders.tensors import (
    LAST,
    cast,
    dim,
    dims,
    folded,
    iota,
    take,
    times,
    vector,
)
from onnxdiff.conversion.edit import Edit
from onnxdiff.conversion.registry import DECOMPOSED, adapter, no_rewrite
from onnxdiff.model import Node

_ODD_PADDING = (
    "Before opset 11 the text gives an odd unit of derived padding to the other end; "
    "onnxruntime uses the newer rule in every opset, and so does this conversion."
)

no_rewrite("Conv", to=11, below=11, why="the spec is corrected to what runtimes always did")
no_rewrite("CausalConvWithState", to=29, why="dilation is optional")


def _derived_padding(node: Node, edit: Edit) -> list[int] | None:
    """What ConvTranspose crops from each axis without being told in `pads`. None if sizes are not fixed."""
    wanted = node.attribute("output_shape")
    if not wanted and not node.attribute("auto_pad").startswith("SAME"):
        return []
    x, w = node.inputs[:2]
    kernel = node.attribute("kernel_shape") or (edit.known_shape(w) or ())[2:]
    totals = []
    for axis, taps in enumerate(kernel, -len(kernel)):
        stride, dilation, extra = (
            (node.attribute(name) or [default] * len(kernel))[axis]
            for name, default in (("strides", 1), ("dilations", 1), ("output_padding", 0))
        )
        # Without output_shape the total is the same for every input size.
        count = fixed_size(edit, x, axis) if wanted else 1
        if count is None or not isinstance(taps, int):
            return None
        full = (count - 1) * stride + (taps - 1) * dilation + 1 + extra
        totals.append(full - (wanted[axis] if wanted else stride))
    return totals or None


def _may_be_odd(totals: list[int] | None) -> bool:
    return totals is None or any(total > 0 and total % 2 for total in totals)


@adapter("ConvTranspose", to=11, does="unchanged; odd automatic padding is reported")
def note_odd_padding(node: Node, edit: Edit) -> None:
    if _may_be_odd(_derived_padding(node, edit)):
        edit.note(_ODD_PADDING)


@adapter("ConvTranspose", below=11, does="odd automatic padding becomes explicit pads")
def odd_padding_to_pads(node: Node, edit: Edit) -> None:
    totals = _derived_padding(node, edit)
    if not _may_be_odd(totals):
        return
    if totals is None or min(totals) < 0:
        edit.note(_ODD_PADDING)
        return
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    pads = less + more if node.attribute("auto_pad") == "SAME_UPPER" else more + less
    edit.set_attributes(node, auto_pad=None, output_shape=None, pads=pads)


@adapter("DeformConv", below=19, does=DECOMPOSED)
def decompose_deform_conv(node: Node, edit: Edit) -> None:
    op, groups = edit.op, node.attribute("offset_group")
    x, w, offsets, bias, mask = (widened(edit, node.input(position)) for position in range(5))
    rank = edit.rank(w) - 2
    note_non_finite_samples(edit)
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * rank
    sizes, kernel, windows = (op.Slice(op.Shape(name), [2], [LAST]) for name in (x, w, offsets))
    # Channels that share their offsets are read as an image of their own.
    batch = op.Mul(dim(edit, x, [0]), groups)
    images = op.Reshape(x, vector(edit, batch, op.Div(dim(edit, x, [1]), groups), sizes))
    moves = op.Reshape(offsets, vector(edit, batch, kernel, [rank], windows))
    positions = []
    for axis in range(rank):
        taps = run_of(edit, 0, dim(edit, w, axis + 2), dilations[axis])
        starts = run_of(edit, -pads[axis], dim(edit, offsets, axis + 2), strides[axis])
        plain = op.Add(along(edit, taps, axis, 2 * rank), along(edit, starts, axis, rank))
        plain = folded(edit, cast(edit, plain, edit.elem_type(x)))
        positions.append(op.Add(op.Gather(moves, axis, axis=rank + 1), plain))
    places, weights = sample_taps(edit, positions, 2 * rank + 1)
    if mask:
        weights = op.Mul(weights, op.Reshape(mask, vector(edit, batch, kernel, windows)))
    samples = blend_taps(edit, images, places, weights, 2 * rank + 1)
    samples = permuted(edit, samples, [0, 2 * rank + 1, *range(1, 2 * rank + 1)])
    depth = op.Mul(dim(edit, x, [1]), op.ReduceProd(kernel))
    columns = op.Reshape(samples, vector(edit, dim(edit, x, [0]), depth, windows))
    y = op.Conv(columns, op.Reshape(w, [0, -1, *[1] * rank]), bias, group=node.attribute("group"))
    edit.replace(node, narrowed(edit, y, node.inputs[0]))


@adapter("CausalConvWithState", below=29, does="decomposed if dilated")
def decompose_dilated_causal_conv(node: Node, edit: Edit) -> None:
    if node.attribute("dilation") != 1:
        decompose_causal_conv(node, edit)


@adapter("CausalConvWithState", below=27, does=DECOMPOSED)
def decompose_causal_conv(node: Node, edit: Edit) -> None:
    op, x, dilation = edit.op, node.inputs[0], node.attribute("dilation", 1)
    weight, bias = (widened(edit, node.input(position)) for position in (1, 2))
    history = op.Mul(op.Sub(dim(edit, weight, [2]), 1), dilation)
    if past := node.input(3):
        whole = op.Concat(past, x, axis=2)
    else:
        zeros = op.Expand(edit.like(0, x), vector(edit, dims(edit, x, 0, 2), history))
        is_fixed = edit.known_value(history) is not None
        whole = op.Pad(x, vector(edit, [0, 0], history, [0] * 3)) if is_fixed else op.Concat(zeros, x, axis=2)
    samples = widened(edit, whole)
    if channels := fixed_size(edit, node.inputs[1], 0) or fixed_size(edit, x, 1):
        # Conv needs at least one window, so an input that may be empty gets a spare one.
        spare = 0 if fixed_size(edit, x, 2) else 1
        y = op.Conv(samples, weight, bias, group=channels, dilations=[dilation], pads=[0, spare])
        y = op.Slice(y, [0], [-1], [2]) if spare else y
    else:
        taps = run_of(edit, 0, dim(edit, weight, 2), dilation)
        places = op.Add(op.Unsqueeze(iota(edit, dim(edit, x, 2)), [1]), taps)
        y = op.ReduceSum(op.Mul(take(edit, samples, places, axis=2), weight), [3], keepdims=0)
        y = op.Add(y, op.Unsqueeze(bias, [1])) if bias else y
    if node.attribute("activation") != "none":
        y = op.Mul(y, op.Sigmoid(y))
    if history_start := edit.known_value(history):
        state = op.Slice(whole, -history_start, [LAST], [2])
    else:
        state = op.Slice(whole, dim(edit, x, [2]), [LAST], [2])
    edit.replace(node, narrowed(edit, y, x), state)


@adapter("Col2Im", below=18, does=DECOMPOSED)
def decompose_col2im(node: Node, edit: Edit) -> None:
    op, (columns, image_shape, block_shape) = edit.op, node.inputs
    rank = fixed_size(edit, image_shape, 0) or fixed_size(edit, block_shape, 0)
    rank = rank or edit.rank(node.outputs[0]) - 2
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * rank
    room = op.Add(image_shape, [pads[axis] + pads[axis + rank] - 1 for axis in range(rank)])
    counts = op.Add(op.Div(op.Sub(room, op.Mul(op.Sub(block_shape, 1), dilations)), strides), 1)
    channels = op.Div(dim(edit, columns, [1]), op.ReduceProd(block_shape))
    x = op.Reshape(widened(edit, columns), vector(edit, [0], channels, block_shape, counts))
    x = permuted(edit, x, [0, 1, *(2 + axis + side for axis in range(rank) for side in (0, rank))])
    # Each axis now runs over its taps and windows, and ends in a zero for the taps that miss a pixel.
    y = padded(edit, op.Reshape(x, vector(edit, [0, 0], op.Mul(block_shape, counts))), [0] * rank, [1] * rank)
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        pixels, taps, count = (op.Gather(vector, axis) for vector in (image_shape, block_shape, counts))
        tap = op.Unsqueeze(iota(edit, taps), [1])
        start = op.Sub(run_of(edit, pads[axis], pixels), times(edit, tap, dilation))
        window = op.Div(start, stride)
        exists = op.And(op.Greater(window, -1), op.Less(window, count))
        hits = op.And(exists, op.Equal(op.Mul(window, stride), start))
        places = op.Where(hits, op.Add(op.Mul(tap, count), window), op.Mul(taps, count))
        y = op.ReduceSum(take(edit, y, places, axis=axis + 2), [axis + 2], keepdims=0)
    edit.replace(node, narrowed(edit, y, columns))
