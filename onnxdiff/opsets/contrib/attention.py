"""Attention in its four forms.

Queries, keys and values are (batch, heads, sequence, head size) once their heads are split.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxdiff.opsets.contrib.body import Body, Size, Uncovered, Value, require, uncovered
from onnxdiff.opsets.contrib.matmul import matmul_integer_to_float
from onnxdiff.opsets.contrib.registry import definition
from onnxdiff.opsets.contrib.rotary import rotated

_INT64 = TensorProto.INT64
_SWAP_HEADS = (0, 2, 1, 3)
_STANDARD_FROM = 23


def _split_heads(x: Value, heads: int, hidden: Size) -> Value:
    require(heads > 0, "the number of heads must be positive")
    require(isinstance(hidden, Value) or hidden % heads == 0, "the heads do not divide the hidden size")
    return x.reshape(0, 0, heads, hidden // heads if isinstance(hidden, int) else -1).transpose(*_SWAP_HEADS)


def _merge_heads(x: Value, hidden: Size) -> Value:
    return x.transpose(*_SWAP_HEADS).reshape(0, 0, hidden if isinstance(hidden, int) else -1)


def _scale(op: Body, scale: float, head_size: Size) -> Value | float:
    if isinstance(head_size, int):
        require(head_size > 0, "the heads are empty")
        return scale or 1 / math.sqrt(head_size)
    return scale or op.Reciprocal(op.Sqrt(head_size.to(TensorProto.FLOAT)))


def _attend(
    op: Body,
    qkv: Sequence[Value],
    bias: Value | None,
    scale: Value | float,
    *,
    heads: tuple[int, int] = (1, 1),
    softcap: float = 0.0,
    sink: Value | None = None,
) -> tuple[Value, Value]:
    """The result, and the scores before Softmax. `heads` counts those of the queries and of the keys."""
    q, k, v = (x.wide for x in qkv)
    keys, values = k, v
    if heads[1] not in (1, heads[0]):
        owners = (np.arange(heads[0]) // (heads[0] // heads[1])).tolist()
        keys, values = op.Gather(k, owners, axis=1), op.Gather(v, owners, axis=1)
    scores = op.MatMul(q, keys.transpose(0, 1, 3, 2)) * scale
    scores = (op.Tanh(scores / softcap) * softcap if softcap > 0 else scores) + bias
    if sink:
        # One more key, which has that score and no value.
        column = op.Expand(sink, op.vector(op.Shape(scores, end=3), 1))
        return op.MatMul(op.Softmax(op.Concat(scores, column, axis=3)).slice(0, -1, 3), values), scores
    if op.opset < _STANDARD_FROM or isinstance(scale, Value) or scale < 0:
        return op.MatMul(op.Softmax(scores), values), scores
    # onnxruntime does not broadcast a mask over the queries or the keys.
    mask = bias and op.Expand(bias, op.vector(q.size(2), k.size(2)))
    return op.Attention(q, k, v, mask, scale=scale, softcap=softcap if softcap > 0 else None), scores


def _padding(op: Body, mask: Value, x: Value, total: Size, filter_value: float) -> Value:
    """What a mask adds to the scores. `x` has the batch first."""
    if mask.rank not in (1, 2, 3):
        raise Uncovered("a mask of that rank is not covered")
    if mask.rank > 1:
        is_seen = op.Unsqueeze(mask, [1, 2] if mask.rank == 2 else [1]) > 0
    else:
        keys, batch, ends = op.iota(total), x.size(0), mask.to(_INT64)
        if mask.dim(0) is not None and mask.dim(0) == x.dim(0):
            is_seen = keys < ends.reshape(-1, 1, 1, 1)
        else:
            # It has the starts too if it has two numbers for each sequence.
            has_starts = op.Equal(op.vector(mask.size(0)), op.vector(2 * batch)).to(_INT64)
            starts = op.Concat(ends, ends, axis=0).slice(batch, 2 * batch, 0) * has_starts
            is_seen = op.And(
                keys < ends.slice(0, batch, 0).reshape(-1, 1, 1, 1), keys > starts.reshape(-1, 1, 1, 1) - 1
            )
    return op.Where(is_seen, op.constant(0, np.float32), op.constant(filter_value, np.float32))


def _hidden(op: Body, is_hidden: Value, bias: Value | None) -> Value:
    return op.Where(is_hidden, op.constant(-np.inf, np.float32), bias or op.constant(0, np.float32))


def _bias(
    op: Body,
    x: Value,
    lengths: tuple[Size, Size],
    mask: Value | None,
    attention_bias: Value | None,
    unidirectional: int,
    filter_value: float,
) -> Value | None:
    """`lengths` counts the past keys and the new ones. `x` has the batch and the queries first."""
    past, total, queries = lengths[0], lengths[0] + lengths[1], x.size(1)
    bias = mask and _padding(op, mask, x, total, filter_value)
    if unidirectional == 1:
        rows = op.Unsqueeze(op.iota(queries), [1])
        is_later = op.iota(total) > rows + past
        if lengths[1] is not queries and lengths[1] != queries:
            is_later = op.And(is_later, rows < queries - 1)  # The last query sees every key.
        bias = _hidden(op, is_later, bias)
    return attention_bias.wide + bias if attention_bias else bias


def _self_attention(
    op: Body,
    x: Value,
    projected: Value,
    widths: Sequence[Size],
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    num_heads: int,
    scale: float,
    unidirectional: int,
    mask_filter_value: float,
) -> list[Value]:
    parts = op.Split(projected, op.vector(*widths), axis=2, outputs=3)
    q, k, v = (_split_heads(part, num_heads, width) for part, width in zip(parts, widths, strict=True))
    if past:
        k, v = (op.Concat(op.Gather(past, place), new, axis=2) for place, new in enumerate((k, v)))
    if mask and mask.rank == 2 and mask.dim(1) == 1:
        mask = None  # It is the same for every key.
    lengths = past.size(3) if past else 0, x.size(1)
    bias = _bias(op, x, lengths, mask, attention_bias, unidirectional, mask_filter_value)
    y, _ = _attend(op, (q, k, v), bias, _scale(op, scale, widths[0] // num_heads))
    present = op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0)
    return [_merge_heads(y, widths[2]).like(projected), present]


def _present_shape(op: Body, y: Value, past: Value | None, heads: int) -> Value:
    """Of keys and values together, from the attention's output."""
    new = op.Unsqueeze(_split_heads(y, heads, y.size(2)), [0])
    both = op.Concat(new, new, axis=0)
    return op.Concat(past, both, axis=3) if past else both


def _attention_shapes(
    op: Body, x: Value, weights: Value, *inputs: Value | None, num_heads: int, **attributes: Any
) -> list[Value]:
    projected = op.MatMul(x, weights)
    if sizes := attributes.get("qkv_hidden_sizes"):
        y = projected.reshape(0, 0, sizes[-1])
    else:
        y = op.Split(projected, axis=2, num_outputs=3, outputs=3)[0]
    return [y, _present_shape(op, y, inputs[2], num_heads)]


@definition("Attention", shapes=_attention_shapes, do_rotary=0, past_present_share_buffer=0)
def attention(
    op: Body,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask_index: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """`rotary_embedding_dim` counts only with `do_rotary`."""
    require(len(qkv_hidden_sizes) in (0, 3), "qkv_hidden_sizes must have three sizes")
    widths: list[Size] = [*qkv_hidden_sizes] or [weights.size(1) // 3] * 3
    return _self_attention(
        op, x, op.MatMul(x, weights) + bias, widths, mask_index, past, attention_bias,
        num_heads=num_heads, scale=scale, unidirectional=unidirectional, mask_filter_value=mask_filter_value,
    )  # fmt: skip


def _quantized_attention_shapes(
    op: Body, x: Value, weight: Value, bias: Value, *inputs: Value | None, **attributes: Any
) -> list[Value]:
    return _attention_shapes(op, x.like(bias), weight.like(bias), None, None, inputs[5], **attributes)


@definition("QAttention", shapes=_quantized_attention_shapes, do_rotary=0, past_present_share_buffer=0)
def quantized_attention(
    op: Body,
    x: Value,
    weight: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value | None,
    input_zero_point: Value | None,
    weight_zero_point: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    projected = matmul_integer_to_float(
        op, x, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    return _self_attention(
        op, x, projected, [weight.size(1) // 3] * 3, mask_index, past, None,
        num_heads=num_heads, scale=scale, unidirectional=unidirectional, mask_filter_value=mask_filter_value,
    )  # fmt: skip


def _multi_head_shapes(
    op: Body, query: Value, key: Value | None, value: Value | None, *inputs: Value | None, **attributes: Any
) -> list[Value]:
    """The keys may come with their heads split or not, so some sizes stay open."""
    heads, keys = attributes["num_heads"], op.unknown_size(query)
    y = query.reshape(query.size(0), query.size(1), op.unknown_size(query))
    present = (
        query.reshape(query.size(0), heads, keys, past.size(3) if past else op.unknown_size(query))
        for past in inputs[3:5]
    )
    caches = inputs[3:5] if inputs[3] and inputs[5] else present
    return [y, *caches, query.reshape(query.size(0), heads, query.size(1), keys)]


@definition("MultiHeadAttention", shapes=_multi_head_shapes)
def multi_head_attention(
    op: Body,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    key_padding_mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    past_sequence_length: Value | None,
    cache_indirection: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value | None]:
    if key is None or value is None or key.rank > 4:
        raise Uncovered("packed queries, keys and values are not covered")
    require(bool(past_key) == bool(past_value), "past_key and past_value go together")
    is_split, hidden = key.rank == 4, query.size(2)
    v_hidden = value.size(3) * num_heads if is_split else value.size(2)
    q_bias, k_bias, v_bias = (
        op.Split(bias, op.vector(hidden, hidden, v_hidden), outputs=3) if bias else [None] * 3
    )
    q, k, v = _split_heads(query + q_bias, num_heads, hidden), key, value
    if is_split:  # They come from a cache, and have had their bias added.
        uncovered(past_key=past_key)
    else:
        k, v = (
            _split_heads(key + k_bias, num_heads, hidden),
            _split_heads(value + v_bias, num_heads, v_hidden),
        )
    is_self = not is_split and key.dim(1) is not None and key.dim(1) == query.dim(1)
    count = query.size(1) if is_self else key.size(key.rank - 2)
    past, (k, present_key), (v, present_value) = _after_past(
        op, ((past_key, k), (past_value, v)), count, past_sequence_length, cache_indirection
    )
    lengths = past, count
    added = _bias(op, query, lengths, key_padding_mask, attention_bias, unidirectional, mask_filter_value)
    y, scores = _attend(op, (q, k, v), added, _scale(op, scale, hidden // num_heads))
    return [_merge_heads(y, v_hidden).like(query), present_key, present_value, scores.like(query)]


def _after_past(
    op: Body, pairs: Sequence[tuple[Any, Value]], count: Size, length: Value | None, beams: Value | None
) -> tuple[Any, ...]:
    """The length of the past. Then, of keys and of values: those to attend to, and the present ones.

    With a `length`, the cache is a buffer that keeps its size, and only so many of its rows count.
    """
    first = pairs[0][0]
    if not first:
        return 0, *((new, new) for _, new in pairs)
    if not length:
        uncovered(cache_indirection=beams)
        return first.size(2), *((op.Concat(*pair, axis=2),) * 2 for pair in pairs)
    length, results = length.to(_INT64).reshape(1), []
    for buffer, new in pairs:
        past, rest = buffer.slice(0, length, 2), buffer.slice(length + count, buffer.size(2), 2)
        seen = _of_beams(op, past, beams, length, count) if beams else past
        results.append((op.Concat(seen, new, axis=2), op.Concat(past, new, rest, axis=2)))
    return length, *results


def _of_beams(op: Body, past: Value, beams: Value, length: Value, count: Size) -> Value:
    """For a single new token, each row of the past comes from the beam that `cache_indirection` names."""
    own, width = op.iota(past.size(0)).reshape(-1, 1, 1, 1), beams.size(1)
    named = op.Unsqueeze(op.Flatten(beams.to(_INT64), axis=2).slice(0, length, 1), [1, 3])
    rows = op.Where(op.Equal(op.vector(count), [1]), own // width * width + named, own)
    return op.GatherElements(past, op.Expand(rows, op.Shape(past)), axis=0)


def _grouped_shapes(
    op: Body, query: Value, key: Value | None, *inputs: Value | None, num_heads: int, **attributes: Any
) -> list[Value]:
    kv_heads = attributes["kv_num_heads"]
    heads = query.reshape(0, 0, num_heads + (0 if key else 2 * kv_heads), -1)
    y = heads.reshape(0, 0, num_heads, heads.size(3)).reshape(0, 0, -1)
    present = query.reshape(query.size(0), kv_heads, op.unknown_size(query), heads.size(3))
    return [y, *(present.like(past or query) for past in inputs[1:3])]


@definition(
    "GroupQueryAttention",
    shapes=_grouped_shapes,
    qk_output=0,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
    qk_norm_epsilon=1e-6,
)
def group_query_attention(
    op: Body,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None,
    sin_cache: Value | None,
    position_ids: Value | None,
    attention_bias: Value | None,
    head_sink: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> list[Value]:
    """Each sequence has `seqlens_k + 1` tokens. A prompt is padded on the right, and so is the cache."""
    require(kv_num_heads > 0 and num_heads % kv_num_heads == 0, "kv_num_heads does not divide num_heads")
    require(bool(key) == bool(value) and bool(past_key) == bool(past_value), "keys and values go together")
    (q, k, v), head_size = _grouped_heads(op, query, key, value, num_heads, kv_num_heads)
    count, tokens = query.size(1), seqlens_k.to(_INT64).reshape(-1, 1, 1, 1) + 1
    total = total_sequence_length.to(_INT64).reshape(1)
    before = op.Max(tokens - count, 0)
    steps = op.iota(count)
    if do_rotary == 1:
        require(cos_cache and sin_cache, "do_rotary needs cos_cache and sin_cache")
        assert cos_cache and sin_cache
        places = before.reshape(-1, 1) + steps
        if position_ids:  # Of a prompt's positions only the very first counts.
            start = position_ids.reshape(-1).slice(0, 1, 0)
            places = op.Where(op.Equal(total, op.vector(count)), places + start, position_ids)
        q, k = (rotated(op, x, cos_cache, sin_cache, places, rotary_interleaved) for x in (q, k))

    slots = op.iota(op.Max(total, op.vector(past_key.size(2))) if past_key else total)
    if past_key and past_value:
        new_count = key.size(1) if key else count
        k, v = _cached(
            op, ((past_key, k), (past_value, v)), before, new_count, slots, kv_num_heads, head_size
        )
    position = before + op.Unsqueeze(steps, [1])
    last = op.Min(position, tokens - 1) if causal else tokens - 1
    is_hidden = slots > last
    if local_window_size > 0:
        first = position - (local_window_size - 1)
        is_hidden = op.Or(is_hidden, slots < op.Min(first, last))
    added = attention_bias and op.Gather(attention_bias.wide, op.Min(slots, total - 1), axis=3)
    sink = head_sink.wide.reshape(-1, 1, 1) if head_sink else None
    y, _ = _attend(
        op,
        (q, k, v),
        _hidden(op, is_hidden, added),
        _scale(op, scale, head_size),
        heads=(num_heads, kv_num_heads),
        softcap=softcap,
        sink=sink or (op.constant(0, np.float32) if smooth_softmax == 1 else None),
    )
    if local_window_size > 0:  # Padding whose window holds no token gives zeros.
        y *= (first < tokens).like(y)
    return [_merge_heads(y, head_size * num_heads).like(query), k, v]


def _grouped_heads(
    op: Body, query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int
) -> tuple[list[Value], Size]:
    """Queries, keys and values, which may all come in `query`, and the size of a head."""
    hidden = query.size(2)
    if key and value:
        shared = (_split_heads(x, kv_heads, x.size(2)) for x in (key, value))
        return [_split_heads(query, heads, hidden), *shared], hidden // heads
    packed = _split_heads(query, heads + 2 * kv_heads, hidden)
    return op.Split(packed, [heads, kv_heads, kv_heads], axis=1, outputs=3), hidden // (heads + 2 * kv_heads)


def _cached(
    op: Body,
    pairs: Sequence[tuple[Value, Value]],
    before: Value,
    count: Size,
    slots: Value,
    heads: int,
    head_size: Size,
) -> list[Value]:
    """For each sequence: the `before` rows that count of its past, then the new ones, then zeros."""
    past = pairs[0][0]
    stored, batch = past.size(2), past.size(0)
    filled = stored + count
    rows = op.Where(slots < before, slots, op.Min(slots + (stored - before), op.vector(filled)))
    starts = op.iota(batch * heads).reshape(-1, heads, 1) * (filled + 1)
    index = starts + op.Squeeze(rows, [1])
    zeros = op.Expand(past.number(0), op.vector(batch, heads, 1, head_size))
    return [op.Gather(op.Flatten(op.Concat(*pair, zeros, axis=2), axis=3), index) for pair in pairs]
