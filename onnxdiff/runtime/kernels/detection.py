"""Operators on the boxes of a detector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import check_below, check_choice, check_rank, check_shape
from onnxdiff.runtime.kernels.common.estimates import PER_NODE, WITHOUT_BLAS, nbytes
from onnxdiff.runtime.kernels.common.numeric import in_float32
from onnxdiff.runtime.kernels.common.windows import per_axis
from onnxdiff.runtime.registry import Array, Namespace, kernel

# Boxes whose overlaps are worked out together.
_CANDIDATES = 128


def _check_boxes(x: Array, rois: Array, columns: int) -> None:
    check_rank("X", x, 4)
    check_rank("rois", rois, 2)
    check_shape("rois", rois, (len(rois), columns))
    if not np.isfinite(rois).all():
        raise ValueError("rois holds a coordinate that is not finite")


def _bin_taps(start: Array, length: Array, bins: int, ratio: int, size: int) -> tuple[Array, Array, int]:
    """Along one axis of a box: each bin's pixels and their weights, and its number of samples."""
    step = length / bins
    samples = ratio if ratio > 0 else max(math.ceil(step), 0)
    # Samples far outside the image weigh nothing, so a huge box need not list them all.
    edges = start + np.arange(bins, dtype=start.dtype)[:, None] * step
    listed, skipped = samples, np.zeros_like(edges)
    if ratio <= 0 and samples > 2 * size + 8:
        listed = 2 * size + 8
        skipped = np.clip(np.floor((-2 - edges) * samples / step), 0, samples - listed)
    position = edges + (skipped + np.arange(listed, dtype=start.dtype) + 0.5) * step / max(samples, 1)
    inside = (position >= -1) & (position <= size)
    position = np.clip(position, 0, size - 1)
    low = np.floor(position)
    pixels = np.concatenate([low, np.minimum(low + 1, size - 1)], axis=1).astype(np.int64)
    weights = np.concatenate([(1 - (position - low)) * inside, (position - low) * inside], axis=1)
    return pixels, weights, samples


def _roi_align_size(x: Array, rois: Array, *_: Array, **attributes: Any) -> float:
    return nbytes([rois.shape[0], x.shape[1], attributes["output_height"], attributes["output_width"]], x)


def _roi_align_flops(x: Array, rois: Array, *_: Array, sampling_ratio: int, **attributes: Any) -> float:
    bins = attributes["output_height"] * attributes["output_width"]
    return rois.shape[0] * (bins * 4 * sampling_ratio**2 * x.shape[1] * WITHOUT_BLAS + PER_NODE)


@kernel("RoiAlign", since=10, host_inputs=(1, 2), size=_roi_align_size, flops=_roi_align_flops)
@in_float32
def roi_align(
    xp: Namespace,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    check_choice("mode", mode, ("avg", "max"))
    transformation = coordinate_transformation_mode
    check_choice("coordinate_transformation_mode", transformation, ("half_pixel", "output_half_pixel"))
    _check_boxes(x, rois, 4)
    check_shape("batch_indices", batch_indices, rois.shape[:1])
    check_below("batch_indices", batch_indices, len(x))
    per_axis("the output size", [output_height, output_width], 2, 1)
    shifted = transformation == "half_pixel"
    corners = rois * spatial_scale - (0.5 if shifted else 0)
    lengths = np.maximum(corners[:, 2:] - corners[:, :2], -math.inf if shifted else 1)
    _, channels, height, width = x.shape
    pixels = xp.ascontiguousarray(x.transpose(0, 2, 3, 1)).reshape(len(x), height * width, channels)
    y = xp.zeros((len(rois), channels, output_height, output_width), x.dtype)
    for box, image in enumerate(batch_indices.tolist()):
        (left, top), (box_width, box_height) = corners[box, :2], lengths[box]
        rows, row_weights, down = _bin_taps(top, box_height, output_height, sampling_ratio, height)
        columns, column_weights, across = _bin_taps(left, box_width, output_width, sampling_ratio, width)
        taps = rows.shape[1] * columns.shape[1]
        for high, wide in blocks(xp, y.shape[2:], taps * channels) if taps else ():
            places = rows[high, None, :, None] * width + columns[wide, None]
            weights = row_weights[high, None, :, None] * column_weights[wide, None]
            shape = (*places.shape[:2], taps)
            values = pixels[image].take(xp.asarray(places.reshape(shape)), axis=0)
            weights = xp.asarray(weights.reshape(shape))
            if mode == "avg":
                pooled = xp.matmul(weights[:, :, None], values)[:, :, 0] / (down * across)
            else:
                # The peak is over the weighted corners, not the interpolated samples, in ONNX's test data
                # and in onnxruntime alike.
                pooled = (values * weights[..., None]).max(axis=2)
            y[box, :, high, wide] = pooled.transpose(2, 0, 1)
    return y


def _bin_slices(first: int, last: int, bins: int, size: int) -> list[slice]:
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / bins)
    starts, stops = (np.clip(edge + first, 0, size).astype(int) for edge in (np.floor(edges), np.ceil(edges)))
    return [slice(start, stop) for start, stop in zip(starts[:-1].tolist(), stops[1:].tolist(), strict=True)]


def _max_roi_pool_flops(x: Array, rois: Array, *, pooled_shape: Sequence[int], **_: Any) -> float:
    return rois.shape[0] * math.prod(pooled_shape) * PER_NODE


@kernel("MaxRoiPool", host_inputs=(1,), flops=_max_roi_pool_flops)
@in_float32
def max_roi_pool(
    xp: Namespace, x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Array:
    _check_boxes(x, rois, 5)
    high, wide = per_axis("pooled_shape", pooled_shape, 2, 1)
    images = rois[:, 0].astype(np.int64)
    check_below("the first column of rois", images, len(x))
    scaled = (rois[:, 1:] * spatial_scale).astype(np.float64)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).tolist()
    pixels = xp.ascontiguousarray(x.transpose(0, 2, 3, 1))
    y = xp.zeros((len(rois), high, wide, x.shape[1]), x.dtype)
    for box, (image, (left, top, right, bottom)) in enumerate(zip(images.tolist(), corners, strict=True)):
        spans = _bin_slices(left, right, wide, x.shape[3])
        for row, rows in enumerate(_bin_slices(top, bottom, high, x.shape[2])):
            for column, columns in enumerate(spans):
                if (cell := pixels[image, rows, columns]).size:
                    y[box, row, column] = cell.max(axis=(0, 1))
    return y.transpose(0, 3, 1, 2)


def _overlaps(low: Array, high: Array, rows: Array, columns: Array) -> Array:
    """The intersection over union of each box in `rows` with each box in `columns`."""
    low_a, high_a = low.take(rows, 1), high.take(rows, 1)
    low_b, high_b = low.take(columns, 1), high.take(columns, 1)
    sides = np.minimum(high_a[:, :, None], high_b[:, None]) - np.maximum(low_a[:, :, None], low_b[:, None])
    shared = np.maximum(sides[0], 0) * np.maximum(sides[1], 0)
    return shared / ((high_a - low_a).prod(axis=0)[:, None] + (high_b - low_b).prod(axis=0) - shared)


def _survivors(low: Array, high: Array, candidates: Array, limit: int, threshold: float) -> list[int]:
    """Greedily keep candidates, which come best first, that overlap no kept box too much."""
    kept: list[int] = []
    for start in range(0, len(candidates), _CANDIDATES):
        if len(kept) >= limit:
            break
        group = candidates[start : start + _CANDIDATES]
        if kept:
            group = group[~(_overlaps(low, high, np.array(kept), group) > threshold).any(axis=0)]
        clashes = _overlaps(low, high, group, group) > threshold
        suppressed = np.zeros(len(group), bool)
        for index, box in enumerate(group.tolist()):
            if not suppressed[index]:
                kept.append(box)
                suppressed |= clashes[index]
    return kept[: max(limit, 0)]


def _suppression_flops(boxes: Array, scores: Array, limit: Array, *rest: Array, **_: Any) -> float:
    # A score threshold usually leaves few candidates, and how few is not known yet.
    kept = min(limit.item(), scores.shape[2]) if len(rest) < 2 or rest[1] is None else 0
    return math.prod(scores.shape[:2]) * (kept * kept * WITHOUT_BLAS + PER_NODE)


@kernel("NonMaxSuppression", since=10, host_only=True, flops=_suppression_flops)
def non_max_suppression(
    xp: Namespace,
    boxes: Array,
    scores: Array,
    limit: Array = None,
    iou_threshold: Array = None,
    score_threshold: Array = None,
    *,
    center_point_box: int,
) -> Array:
    check_choice("center_point_box", center_point_box, (0, 1))
    check_rank("scores", scores, 3)
    check_shape("boxes", boxes, (len(scores), scores.shape[2], 4))
    most = 0 if limit is None else limit.item()
    overlap = 0 if iou_threshold is None else iou_threshold.item()
    least = None if score_threshold is None else score_threshold.item()
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold is {overlap}, but must lie between 0 and 1")
    first, second = np.split(np.ascontiguousarray(boxes.swapaxes(1, 2)), 2, axis=1)
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for image, label in np.ndindex(*scores.shape[:2]):
        score = scores[image, label]
        passing = np.arange(len(score)) if least is None else np.flatnonzero(score > least)
        candidates = passing[np.argsort(-score[passing], kind="stable")]
        kept = _survivors(low[image], high[image], candidates, most, overlap)
        selected += [(image, label, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)
