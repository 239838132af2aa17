"""Scaled dot-product attention and rotary position embeddings."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from onnxdiff.opsets.types import FLOAT_TYPES
from onnxdiff.runtime.kernels.common.blocks import blocks
from onnxdiff.runtime.kernels.common.checks import (
    check_below,
    check_broadcast,
    check_choice,
    check_rank,
    check_shape,
    equal_share,
)
from onnxdiff.runtime.kernels.common.estimates import WITHOUT_BLAS, elements, nbytes
from onnxdiff.runtime.kernels.common.numeric import in_float32, narrow, numpy_type, widen
from onnxdiff.runtime.kernels.math.matmul import matmul
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel

# Queries per block of scores, at least: fewer would make the two products thin.
_QUERIES = 256
# Wider than any sequence, yet safe to add to a position in int64.
_UNBOUNDED = 1 << 62


def split_heads(x: Array, attribute: str, heads: int | None) -> Array:
    """(batch, sequence, heads * width) as (batch, heads, sequence, width)."""
    width = equal_share(attribute, x.shape[2], heads)
    return x.reshape(*x.shape[:2], heads, width).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * width)


@dataclass(frozen=True, slots=True)
class _Visibility:
    """Which keys a query sees by position alone. A bound of -1 is open."""

    offsets: Array
    """For each sample, the position of its first query among the keys."""
    lengths: Array
    left: int
    right: int

    def bias(self, xp: Namespace, block: tuple[slice, ...], scores: Array, mask: Array) -> Array:
        """What the mask and the positions add to a block of scores, or None.

        Its axes are the samples, the key heads, the query heads of each, the queries and the keys.
        """
        key, samples, queries = xp.arange(scores.shape[-1]), block[0], block[3]
        offsets = self.offsets[samples].reshape(-1, 1, 1, 1, 1)
        position = offsets + xp.arange(queries.start, queries.stop)[:, None]
        hidden = None if self.lengths is None else key >= self.lengths[samples].reshape(-1, 1, 1, 1, 1)
        for bound, sign in ((self.left, -1), (self.right, 1)):
            if bound >= 0:
                beyond = sign * key > sign * position + min(bound, _UNBOUNDED)
                hidden = beyond if hidden is None else hidden | beyond
        if hidden is None:
            return mask
        return xp.where(hidden, scores.dtype.type(-math.inf), scores.dtype.type(0) if mask is None else mask)


def _bias(xp: Namespace, mask: Array, shape: tuple[int, ...], dtype: Array, *, pad_short: bool) -> Array:
    """The mask as a number to add to each score."""
    bias = xp.where(mask, dtype.type(0), dtype.type(-math.inf)) if mask.dtype == bool else narrow(mask, dtype)
    if pad_short and bias.ndim and bias.shape[-1] < shape[-1]:
        missing = xp.full((*bias.shape[:-1], shape[-1] - bias.shape[-1]), -math.inf, dtype)
        bias = xp.concatenate([bias, missing], axis=-1)
    check_broadcast("attn_mask", bias, shape)
    return xp.broadcast_to(bias, shape)


def _probabilities(xp: Namespace, scores: Array, bias: Array, precision: int | None) -> Array:
    """The softmax of the last axis, in place where it can be. A row that the bias hides is all zeros."""
    stated = scores.dtype if precision is None else numpy_type(precision)
    weights = widen(narrow(scores, stated))
    if weights.size:
        peak = weights.max(axis=-1, keepdims=True)
        weights -= peak
        xp.exp(weights, out=weights)
        weights /= weights.sum(axis=-1, keepdims=True)
        if bias is not None and not xp.isfinite(peak).all():
            xp.copyto(weights, 0, where=(bias == -math.inf).all(axis=-1, keepdims=True))
    return narrow(narrow(weights, stated), scores.dtype)


def _with_past(xp: Namespace, k: Array, v: Array, past_key: Array, past_value: Array) -> tuple[Array, Array]:
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    if past_key is None:
        return k, v
    check_rank("past_key", past_key, 4)
    check_shape("past_key", past_key, (*k.shape[:2], past_key.shape[2], k.shape[3]))
    check_shape("past_value", past_value, (*past_key.shape[:3], v.shape[3]))
    return xp.concatenate([past_key, k], axis=2), xp.concatenate([past_value, v], axis=2)


def _attention_size(q: Array, k: Array, v: Array, *_: Array, call: Call, **attributes: Any) -> float:
    heads = attributes["q_num_heads"] if len(q.shape) == 3 else 1
    scores = heads * k.shape[-2] if any(call.outputs[3:]) else 0
    return nbytes([*q.shape[:-1], max(scores, v.shape[-1])])


def _attention_flops(q: Array, k: Array, *_: Array, **__: Any) -> float:
    return (2 * elements(q) + WITHOUT_BLAS * math.prod(q.shape[:-1])) * k.shape[-2]


@kernel("Attention", since=23, size=_attention_size, flops=_attention_flops)
def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    lengths: Array = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    call: Call,
) -> tuple[Array, ...]:
    check_choice("the rank of Q", q.ndim, (3, 4))
    check_rank("K", k, q.ndim)
    check_rank("V", v, q.ndim)
    check_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    check_choice("softmax_precision", softmax_precision or TensorProto.FLOAT, FLOAT_TYPES)
    if min(left_window_size, right_window_size) < -1:
        raise ValueError("a window size must be -1 or more")
    packed = q.ndim == 3
    if packed:
        q = split_heads(q, "q_num_heads", q_num_heads)
        k, v = (split_heads(x, "kv_num_heads", kv_num_heads) for x in (k, v))
    batch, heads, length, width = q.shape
    check_shape("K", k, (batch, *k.shape[1:3], width))
    check_shape("V", v, (*k.shape[:3], v.shape[3]))
    check_shape("nonpad_kv_seqlen", lengths, (batch,))
    k, v = _with_past(xp, k, v, past_key, past_value)
    _, key_heads, total, value_width = v.shape
    if lengths is None:
        offsets = xp.full(batch, 0 if past_key is None else past_key.shape[2], xp.int64)
    elif past_key is None:
        check_below("nonpad_kv_seqlen", lengths, total + 1)
        offsets = lengths - length
    else:
        raise ValueError("nonpad_kv_seqlen cannot be given together with past_key")
    visibility = _Visibility(offsets, lengths, left_window_size, 0 if is_causal else right_window_size)

    # Query heads that share a key head get an axis of their own, so that no key is copied.
    rows = (batch, key_heads, equal_share("the number of key heads", heads, key_heads), length)
    queries = (widen(q) / math.sqrt(max(width, 1)) if scale is None else widen(q) * scale).reshape(
        *rows, width
    )
    keys, values = widen(k).swapaxes(2, 3)[:, :, None], narrow(v, queries.dtype)[:, :, None]
    score_shape = (batch, heads, length, total)
    if mask is not None:
        mask = _bias(xp, mask, score_shape, queries.dtype, pad_short=call.version >= 24).reshape(*rows, total)
    y = xp.empty((*rows, value_width), q.dtype)
    shown = xp.empty((*rows, total), q.dtype) if any(call.outputs[3:]) else None

    def show(stage: int, block: tuple[slice, ...], scores: Array) -> None:
        if shown is not None and stage == qk_matmul_output_mode:
            shown[block] = scores

    for block in blocks(xp, rows, total, _QUERIES):
        scores = matmul(xp, queries[block], keys[block[:2]])
        show(0, block, scores)
        if softcap:
            scores = softcap * xp.tanh(scores / softcap)
        show(1, block, scores)
        bias = visibility.bias(xp, block, scores, None if mask is None else mask[block])
        if bias is not None:
            scores += bias
        show(2, block, scores)
        scores = _probabilities(xp, scores, bias, softmax_precision or None)
        show(3, block, scores)
        y[block] = matmul(xp, scores, values[block[:2]])
    y = y.reshape(batch, heads, length, value_width)
    return merge_heads(y) if packed else y, k, v, None if shown is None else shown.reshape(score_shape)


@kernel("RotaryEmbedding", since=23)
@in_float32
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Array:
    check_choice("the rank of X", x.ndim, (3, 4))
    heads = split_heads(x, "num_heads", num_heads) if x.ndim == 3 else x
    batch, _, length, width = heads.shape
    turned = rotary_embedding_dim or width
    if turned % 2 or not 0 <= turned <= width:
        raise ValueError(f"cannot rotate {turned} elements of a head of {width} in pairs")
    half = turned // 2
    check_rank("cos_cache", cos, 3 if position_ids is None else 2)
    check_shape("cos_cache", cos, (*cos.shape[:-1], half))
    check_shape("sin_cache", sin, cos.shape)
    if position_ids is not None:
        check_rank("position_ids", position_ids, 2)
        check_below("position_ids", position_ids, len(cos))
        cos, sin = cos[position_ids], sin[position_ids]
    check_broadcast("the table of angles", cos, (batch, length, half))
    cos, sin = cos[:, None], sin[:, None]
    first = slice(0, turned, 2) if interleaved else slice(half)
    second = slice(1, turned, 2) if interleaved else slice(half, turned)
    y = heads.copy(order="K")
    y[..., first] = cos * heads[..., first] - sin * heads[..., second]
    y[..., second] = sin * heads[..., first] + cos * heads[..., second]
    return merge_heads(y) if x.ndim == 3 else y
