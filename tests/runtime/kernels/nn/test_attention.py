import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import defs
from onnx.reference import ReferenceEvaluator

from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    build,
    flags,
    floats,
    generators,
    normal,
    run,
    sizes,
)


def packed(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


@given(generators, st.sampled_from([23, 24]), sizes(8, 1, 3), flags, st.booleans(), st.booleans(), st.data())
def test_attention(rng, opset, dims, causal, flat, cached, data):
    batch, heads, sharing, queries, keys, width, value_width, past = dims
    if causal and cached:
        # onnxruntime skips the causal mask for a single query after a cache, however many keys are new.
        keys = queries
    q = normal(rng, batch, heads * sharing, queries, width)
    k, v = normal(rng, batch, heads, keys, width), normal(rng, batch, heads, keys, value_width)
    cache = [normal(rng, batch, heads, past, size) for size in (width, value_width)] if cached else []
    leading = data.draw(st.sampled_from([(), (batch, 1), (1, heads * sharing)]))
    bias = normal(rng, *leading, queries, keys + past * cached)
    allowed = (bias > 0) | (np.arange(bias.shape[-1]) == 0)
    mask = [None, bias, allowed][data.draw(st.integers(0, 2))]
    assert_agrees(
        "Attention",
        opset,
        *(map(packed, (q, k, v)) if flat else (q, k, v)),
        *(mask, *cache),
        outputs=3 if cached else 1,
        is_causal=causal,
        scale=data.draw(st.sampled_from([None, 0.3])),
        softcap=data.draw(st.sampled_from([None, 1.5])),
        **({"q_num_heads": heads * sharing, "kv_num_heads": heads} if flat else {}),
    )


def test_attention_that_takes_several_blocks():
    rng = np.random.default_rng(0)
    q, k, v = normal(rng, 1, 4, 600, 8), normal(rng, 1, 2, 600, 8), normal(rng, 1, 2, 600, 4)
    assert_agrees("Attention", 23, q, k, v, normal(rng, 600, 600), is_causal=1)


def seen_keys(opset, queries, keys, mask=None, lengths=None, **attributes):
    """With equal scores and one-hot values, the output shows which keys each query attends."""
    q, k = np.zeros((1, 1, queries, 2), np.float32), np.zeros((1, 1, keys, 2), np.float32)
    y = run(
        "Attention",
        opset,
        q,
        k,
        np.eye(keys, dtype=np.float32)[None, None],
        mask,
        None,
        None,
        lengths,
        **attributes,
    )
    assert not np.isnan(y).any()
    return [np.flatnonzero(row).tolist() for row in y[0, 0]]


def test_a_mask_of_one_column_broadcasts_at_23_and_is_padded_at_24():
    assert seen_keys(23, 2, 3, [[True], [False]]) == [[0, 1, 2], []]
    assert seen_keys(24, 2, 3, [[True], [False]]) == [[0], []]


def test_the_causal_frontier_ends_at_the_last_real_key():
    assert seen_keys(24, 2, 4, lengths=[3], is_causal=1) == [[0, 1], [0, 1, 2]]
    assert seen_keys(24, 2, 4, lengths=[1], is_causal=1) == [[], [0]]


@pytest.mark.skipif(defs.get_schema("Attention").since_version < 25, reason="onnx lacks Attention-25")
def test_sliding_windows():
    expected = [[0, 1], [0, 1, 2], [0, 1, 2, 3], [1, 2, 3, 4]]
    assert seen_keys(25, 4, 6, left_window_size=2, right_window_size=1) == expected
    assert seen_keys(25, 2, 3, left_window_size=2**63 - 1, right_window_size=2**63 - 1) == [[0, 1, 2]] * 2


@pytest.mark.parametrize(("mode", "expected"), [(0, [0, 50]), (1, [0, 2]), (2, [3, 3]), (3, [0.5, 0.5])])
def test_each_stage_of_the_scores(mode, expected):
    k = floats([[[[0], [50]]]])
    inputs = floats([[[[1]]]]), k, k, floats([[3, 1]])
    *_, scores = run("Attention", 23, *inputs, outputs=4, softcap=2.0, qk_matmul_output_mode=mode)
    assert_close(scores, floats([[[expected]]]))


@given(generators, sizes(4, 1, 3), st.integers(0, 2), flags, st.booleans(), st.booleans())
def test_rotary_embedding(rng, dims, kept, interleaved, flat, indexed):
    batch, heads, length, half = dims
    x = normal(rng, batch, heads, length, 2 * (half + kept))
    cos, sin = normal(rng, 2, *((7,) if indexed else (batch, length)), half)
    inputs = packed(x) if flat else x, cos, sin, rng.integers(0, 7, (batch, length)) if indexed else None
    turned = 2 * half if kept else 0
    assert_agrees(
        "RotaryEmbedding", 23, *inputs, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=turned
    )


def test_rotary_embedding_refuses_a_position_beyond_its_table():
    table = floats([[1]])
    assert_refused("position_ids", "RotaryEmbedding", 23, floats([[[[1, 2]]]]), table, table, [[1]])


@given(generators, sizes(6, 1, 3), st.sampled_from(["linear", "gated", "delta", "gated_delta"]), st.data())
def test_linear_attention(rng, dims, rule, data):
    batch, length, heads, sharing, width, value_width = dims
    shared_keys = data.draw(flags)
    query_heads, value_heads = (heads, heads * sharing) if shared_keys else (heads * sharing, heads)
    decays, rates = (data.draw(st.sampled_from([value_heads, other])) for other in (value_heads * width, 1))
    inputs = (
        normal(rng, batch, length, query_heads * width),
        normal(rng, batch, length, heads * width),
        normal(rng, batch, length, value_heads * value_width),
        normal(rng, batch, value_heads, width, value_width) if data.draw(flags) else None,
        -abs(normal(rng, batch, length, decays)) if "gated" in rule else None,
        floats(rng.random((batch, length, rates))) if "delta" in rule else None,
    )
    attributes = {
        "q_num_heads": query_heads,
        "kv_num_heads": heads,
        "v_num_heads": value_heads * shared_keys,
        "update_rule": rule,
    }
    model, feeds = build("LinearAttention", 29, inputs, 3, attributes)
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert_close(run("LinearAttention", 29, *inputs, outputs=3, **attributes), expected)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 2, 2), (1, 0, 2), (1, 2, 0)])
def test_empty_attention(batch, queries, keys):
    q, k = np.ones((batch, 2, queries, 4), np.float16), np.ones((batch, 1, keys, 4), np.float16)
    assert_close(run("Attention", 23, q, k, k, is_causal=1), np.zeros_like(q))
