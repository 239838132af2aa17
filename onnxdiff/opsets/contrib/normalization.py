"""Layer and group normalization, with the sums and look-ups that are fused into them."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from onnxdiff.opsets.contrib.body import Body, Uncovered, Value, require
from onnxdiff.opsets.contrib.registry import definition

_FLOAT, _INT32 = TensorProto.FLOAT, TensorProto.INT32


def _in_one_type(x: Value, *parameters: Value | None) -> list[Value | None]:
    """The standard operators take one type."""
    types = {value.elem_type for value in (x, *parameters) if value} - {0}
    common = TensorProto.DOUBLE if TensorProto.DOUBLE in types else _FLOAT
    return [value and (value.to(common) if len(types) > 1 else value) for value in (x, *parameters)]


def _stashed(op: Body, stash_type: int) -> None:
    if stash_type != _FLOAT and (op.wants(1) or op.wants(2)):
        raise Uncovered("statistics are covered only in float32")


def _rms_shapes(op: Body, x: Value, scale: Value, *, axis: int, **attributes: Any) -> list[Value]:
    y, _, inverse = op.LayerNormalization(x, x, axis=axis, outputs=3)
    return [y.like(scale), inverse]


@definition("LayerNormalization")
def layer_norm(
    op: Body,
    x: Value,
    scale: Value,
    b: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Value]:
    """The kernels compute in float32 or wider, whatever `stash_type` says."""
    _stashed(op, stash_type)
    outputs = 3 if op.wants(1) or op.wants(2) else 1
    y, *statistics = op.LayerNormalization(
        *_in_one_type(x, scale, b), axis=axis, epsilon=epsilon, outputs=outputs
    )
    return [y.like(scale), *statistics]


@definition("SimplifiedLayerNormalization", shapes=_rms_shapes)
def rms_norm(
    op: Body, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> list[Value]:
    _stashed(op, stash_type)
    stash = TensorProto.DOUBLE if TensorProto.DOUBLE in (x.elem_type, scale.elem_type) else None
    y = op.RMSNormalization(*_in_one_type(x, scale), axis=axis, epsilon=epsilon, stash_type=stash)
    if not op.wants(1):
        return [y.like(scale)]
    mean_square = op.ReduceMean(x.wide * x.wide, list(range(axis, 0 if axis < 0 else x.rank)))
    return [y.like(scale), op.Reciprocal(op.Sqrt(mean_square + epsilon)).to(_FLOAT)]


def _skip_shapes(op: Body, x: Value, *inputs: Value | None, **attributes: Any) -> list[Value]:
    statistic = op.ReduceMean(x, [-1]).to(_FLOAT)
    return [x, statistic, statistic, x]


def _sum(x: Value, skip: Value, bias: Value | None) -> Value:
    """In the order of the graphs that it was fused from."""
    return x.wide + (bias and bias.wide) + skip.wide


@definition("SkipLayerNormalization", shapes=_skip_shapes)
def skip_layer_norm(
    op: Body,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _sum(x, skip, bias)
    y, *statistics = layer_norm(op, total, gamma.wide, beta and beta.wide, epsilon=epsilon)
    return [y.like(x), *(statistics or [y, y]), total.like(x)]


@definition("SkipSimplifiedLayerNormalization", shapes=_skip_shapes)
def skip_rms_norm(
    op: Body, x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = _sum(x, skip, bias)
    inverse = op.Reciprocal(op.Sqrt(op.ReduceMean(total * total, [-1]) + epsilon)).to(_FLOAT)
    stash = TensorProto.DOUBLE if x.elem_type == TensorProto.DOUBLE else None
    y = op.RMSNormalization(total, gamma.wide, epsilon=epsilon, stash_type=stash)
    return [y.like(x), op.ConstantOfShape(op.Shape(inverse)), inverse, total.like(x)]


def _token_count(op: Body, input_ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return op.Expand(op.constant(0, np.int32), op.vector(input_ids.size(0)))
    return op.ReduceSum(op.Equal(mask, op.constant(1, np.int32)).to(_INT32), [1], keepdims=0)


def _embed_shapes(
    op: Body, input_ids: Value, segment_ids: Value | None, words: Value, *inputs: Any, **attributes: Any
) -> list[Value]:
    y = op.Gather(words, input_ids)
    return [y, op.ReduceSum(input_ids, [1], keepdims=0), y]


@definition("EmbedLayerNormalization", shapes=_embed_shapes)
def embed_layer_norm(
    op: Body,
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """`mask_index_type` only says whether the second output is there."""
    require(bool(segment_ids) == bool(segment_embedding), "segment_ids and segment_embedding go together")
    total = op.Gather(word_embedding, input_ids).wide
    total += op.Gather(position_embedding, position_ids or op.iota(input_ids.size(1))).wide
    total += segment_ids and op.Gather(segment_embedding, segment_ids).wide
    y = op.LayerNormalization(total, gamma.wide, beta.wide, epsilon=epsilon)
    return [y.like(word_embedding), _token_count(op, input_ids, mask), total.like(word_embedding)]


def _quantized_embed_shapes(op: Body, *inputs: Any, **attributes: Any) -> list[Value]:
    y, count, _ = _embed_shapes(op, *inputs)
    return [y.to(_FLOAT), count]


@definition("QEmbedLayerNormalization", shapes=_quantized_embed_shapes)
def quantized_embed_layer_norm(
    op: Body,
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value | None,
    epsilon: float = 1e-12,
) -> list[Value]:
    require(len(parameters) == 10, "it takes 18 inputs")
    require(bool(segment_ids) == bool(segments), "segment_ids and segment_embedding go together")
    rows = [
        op.Gather(words, input_ids),
        op.Gather(positions, op.iota(input_ids.size(1))),
        segments and op.Gather(segments, segment_ids),
    ]
    word, position, segment, scale, bias = (
        op.DequantizeLinear(x, parameters[place], parameters[place + 5]) if x else 0
        for place, x in enumerate([*rows, gamma, beta])
    )
    y = op.LayerNormalization(word + position + segment, scale, bias, epsilon=epsilon)
    return [y, _token_count(op, input_ids, mask)]


def _twice(op: Body, x: Value, *inputs: Value | None, **attributes: Any) -> list[Value]:
    return [x, x]


@definition("GroupNorm", shapes=_twice)
def group_norm(
    op: Body,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    require(activation in (0, 1), "activation must be 0 or 1")
    y = x.wide.transpose(0, 3, 1, 2) if channels_last else x.wide
    # For a norm that has no weights, onnxruntime's optimizer writes one number for all channels.
    channels = op.vector(x.size(3 if channels_last else 1))
    gamma, beta = (op.Expand(each, channels) if each.shape == (1,) else each for each in (gamma, beta))
    y = op.GroupNormalization(y, gamma.like(y), beta.like(y), num_groups=groups, epsilon=epsilon)
    y = y * op.Sigmoid(y) if activation else y
    return (y.transpose(0, 2, 3, 1) if channels_last else y).like(x)


@definition("SkipGroupNorm", shapes=_twice, channels_last=1)
def skip_group_norm(
    op: Body,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None,
    *,
    activation: int,
    groups: int,
    epsilon: float = 1e-5,
) -> list[Value]:
    total = _sum(x, op.Unsqueeze(skip, [1, 2]) if skip.rank == 2 else skip, bias)
    y = group_norm(op, total, gamma, beta, activation=activation, groups=groups, epsilon=epsilon)
    return [y.like(x), total.like(x)]
