"""Rotary position embeddings."""

from __future__ import annotations

from onnxdiff.opsets.contrib.body import Body, Uncovered, Value, require
from onnxdiff.opsets.contrib.registry import definition, like_first_input


def rotated(
    op: Body, x: Value, cos: Value, sin: Value, positions: Value, interleaved: int, heads: int | None = None
) -> Value:
    size = 2 * cos.fixed_size(1)
    return op.RotaryEmbedding(
        x, cos, sin, positions, interleaved=interleaved or None, rotary_embedding_dim=size, num_heads=heads
    )


@definition("RotaryEmbedding", shapes=like_first_input, is_packed_batching=0, scale=1.0)
def rotary_embedding(
    op: Body,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    size = 2 * cos_cache.fixed_size(1)
    require(size > 0, "cos_cache is empty")
    if rotary_embedding_dim not in (0, size):
        raise Uncovered("a cache that is not half as wide as rotary_embedding_dim is not covered")
    if position_ids.rank < 2:  # One number, at which every sequence starts.
        positions = position_ids + op.iota(x.size(x.rank - 2))
        position_ids = op.Expand(positions, op.vector(x.size(0), 1))
    heads = None if x.rank == 4 else num_heads if rotary_embedding_dim else x.fixed_size(2) // size
    return rotated(op, x, cos_cache, sin_cache, position_ids, interleaved, heads)
