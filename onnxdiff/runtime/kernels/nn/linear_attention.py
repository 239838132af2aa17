"""Attention as a recurrence over a state matrix per head."""

from __future__ import annotations

import math
from typing import Any

from onnxdiff.runtime.kernels.common.checks import check_choice, check_rank, check_shape, equal_share
from onnxdiff.runtime.kernels.common.estimates import PER_NODE, WITHOUT_BLAS, elements
from onnxdiff.runtime.kernels.common.numeric import narrow, widen
from onnxdiff.runtime.kernels.nn.attention import merge_heads, split_heads
from onnxdiff.runtime.registry import Array, Call, Namespace, kernel


def _gate(name: str, gate: Array, needed: bool, tokens: tuple[int, ...], widths: tuple[int, int]) -> None:
    if needed != (gate is not None):
        raise ValueError(f"this update_rule {'needs' if needed else 'takes no'} {name}")
    if needed:
        check_rank(name, gate, 3)
        check_choice(f"the last dimension of {name}", gate.shape[2], widths)
        check_shape(name, gate, (*tokens, gate.shape[2]))


def _flops(query: Array, key: Array, value: Array, *_: Array, q_num_heads: int, **__: Any) -> float:
    return elements(value) * (query.shape[2] / q_num_heads) * WITHOUT_BLAS + query.shape[1] * PER_NODE


@kernel("LinearAttention", since=27, flops=_flops)
def linear_attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array = None,
    decay: Array = None,
    beta: Array = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    chunk_size: int,
    v_num_heads: int = 0,
    call: Call,
) -> tuple[Array, ...]:
    check_choice("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    check_rank("query", query, 3)
    check_rank("value", value, 3)
    heads = v_num_heads or kv_num_heads
    q = split_heads(widen(query), "q_num_heads", q_num_heads)
    v = split_heads(widen(value), "the number of value heads", heads)
    batch, _, length, key_width = q.shape
    value_width = v.shape[3]
    check_shape("key", key, (batch, length, kv_num_heads * key_width))
    check_shape("value", value, (batch, length, value.shape[2]))
    k = split_heads(widen(key), "kv_num_heads", kv_num_heads)
    if v_num_heads:
        check_choice("q_num_heads", q_num_heads, (kv_num_heads,))
        q, k = (x.repeat(equal_share("kv_num_heads", heads, kv_num_heads), axis=1) for x in (q, k))
    readers = equal_share("kv_num_heads", q.shape[1], heads)
    state_shape = (batch, heads, key_width, value_width)
    check_shape("past_state", past_state, state_shape)
    _gate("decay", decay, "gated" in update_rule, (batch, length), (heads, heads * key_width))
    _gate("beta", beta, "delta" in update_rule, (batch, length), (heads, 1))
    if decay is not None:
        decay = split_heads(xp.exp(widen(decay)), "the number of value heads", heads)[..., None]
    if beta is not None:
        beta = widen(beta).swapaxes(1, 2)[..., None, None]

    state_type = query.dtype if past_state is None else past_state.dtype
    state = xp.zeros(state_shape, q.dtype) if past_state is None else past_state.astype(q.dtype)
    states = xp.empty((batch, length, *state_shape[1:]), state_type) if any(call.outputs[2:]) else None
    q = q.reshape(batch, heads, readers, length, key_width)
    y = xp.empty((batch, heads, readers, length, value_width), q.dtype)
    for token in range(length):
        if decay is not None:
            state *= decay[:, :, token]
        row, update = k[:, :, token, None], v[:, :, token, None]
        if beta is not None:
            update = beta[:, :, token] * (update - xp.matmul(row, state))
        state += row.swapaxes(2, 3) * update
        y[:, :, :, token] = xp.matmul(q[:, :, :, token], state)
        if states is not None:
            states[:, token] = state
    y *= scale or 1 / math.sqrt(max(key_width, 1))
    output = merge_heads(y.reshape(batch, heads * readers, length, value_width))
    return narrow(output, query.dtype), narrow(state, state_type), states
