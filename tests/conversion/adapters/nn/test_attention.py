import numpy as np
import pytest

from onnxdiff.opsets.schemas import schema_at
from tests.conversion.cases import check_conversion, const, floats, integers, op_types

Q, K, V = floats(2, 4, 3, 8) / 2, floats(2, 2, 5, 8) / 2, floats(2, 2, 5, 6)
PAST = {"pk": floats(2, 2, 2, 8) / 2, "pv": floats(2, 2, 2, 6)}
KEY, QUERY = np.arange(5), np.arange(3)[:, None]


def attended(visible, k=K, v=V):
    scores = Q @ k.repeat(2, 1).swapaxes(2, 3) / np.float32(8**0.5)
    weights = np.exp(scores) * visible
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ v.repeat(2, 1)


def packed(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


@pytest.mark.parametrize(
    "attributes", ["", "<is_causal=1>", "<scale=0.2, softcap=1.5>", "<softmax_precision=1>"]
)
@pytest.mark.parametrize("to", [17, 11])
def test_attention(attributes, to):
    check_conversion(f"y = Attention{attributes}(q, k, v)", 23, to, q=Q, k=K, v=V)


@pytest.mark.parametrize("mode", range(4))
def test_attention_with_a_cache_shows_each_stage(mode):
    nodes = f"y, k2, v2, shown = Attention<qk_matmul_output_mode={mode}>(q, k, v, mask, pk, pv)"
    check_conversion(nodes, 23, 13, q=Q, k=K, v=V, mask=floats(3, 7), **PAST)


def test_causal_attention_starts_behind_the_cache():
    k, v = np.concatenate([PAST["pk"], K], 2), np.concatenate([PAST["pv"], V], 2)
    expected = [attended(np.arange(7) <= QUERY + 2, k, v), k, v]
    check_conversion(
        'y, k2, v2 = Attention<is_causal=1>(q, k, v, "", pk, pv)', 23, 17, expected, q=Q, k=K, v=V, **PAST
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_packed_attention(dtype):
    q, k, v = (packed(x).astype(dtype) for x in (Q, K, V))
    check_conversion("y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)", 23, 13, q=q, k=k, v=v)


@pytest.mark.parametrize("to", [17, 9])
@pytest.mark.parametrize("wrap", [const, np.asarray])
def test_a_query_that_sees_nothing_gives_zeros(to, wrap):
    mask = (KEY < QUERY) | (QUERY == 2)
    check_conversion("y = Attention(q, k, v, mask)", 23, to, attended(mask), q=Q, k=K, v=V, mask=wrap(mask))


def test_a_mask_of_one_key_still_broadcasts():
    check_conversion("y = Attention(q, k, v, mask)", 23, 24, attended(True), q=Q, k=K, v=V, mask=floats(3, 1))


@pytest.mark.parametrize("to", [23, 17, 11])
def test_a_short_mask_is_padded(to):
    check_conversion(
        "y = Attention(q, k, v, mask)", 24, to, attended(KEY < 3), q=Q, k=K, v=V, mask=np.ones((3, 3), bool)
    )


@pytest.mark.parametrize("to", [23, 13])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_padding_lengths_join_the_mask(to, is_causal):
    n = np.array([4, 2]).reshape(2, 1, 1, 1)
    expected = attended(QUERY + n - 3 >= KEY if is_causal else n > KEY)
    nodes = f'y = Attention<is_causal={is_causal}>(q, k, v, "", "", "", n)'
    check_conversion(nodes, 24, to, expected, q=Q, k=K, v=V, n=n.ravel())


@pytest.mark.skipif(schema_at("", "Attention", 25).since_version < 25, reason="windows arrived in onnx 1.23")
@pytest.mark.parametrize("to", [24, 23, 17])
def test_windows_join_the_mask(to):
    expected = attended((KEY >= QUERY - 1) & (KEY <= QUERY + 2))
    result = check_conversion(
        "y = Attention<left_window_size=1, right_window_size=2>(q, k, v)", 25, to, expected, q=Q, k=K, v=V
    )
    assert ("Attention" in op_types(result.to_proto())) == (to >= 23)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 4])
@pytest.mark.parametrize("is_packed", [False, True])
def test_rotary_embedding(interleaved, turned, is_packed):
    half = (turned or 8) // 2
    op = f"RotaryEmbedding<interleaved={interleaved}, rotary_embedding_dim={turned}, num_heads=4>"
    x = packed(Q) if is_packed else Q
    check_conversion(f"y = {op}(x, c, s)", 23, 17, x=x, c=floats(2, 3, half), s=floats(2, 3, half, seed=1))
    tables = {"c": const(floats(9, half)), "s": const(floats(9, half, seed=1))}
    check_conversion(f"y = {op}(x, c, s, at)", 23, 11, x=x, at=integers(0, 9, 2, 3), **tables)


@pytest.mark.parametrize(("value_heads", "to"), [(0, 27), (0, 17), (2, 27), (2, 13)])
def test_linear_attention(value_heads, to):
    q, k, v = floats(2, 3, 4), floats(2, 3, 4, seed=1), floats(2, 3, value_heads or 1, 2)
    states = np.einsum("btk,bthv->bthkv", k, v).cumsum(1)
    expected = [np.einsum("btk,bthkv->bthv", q, states).reshape(2, 3, -1) / 2, states[:, -1]]
    attributes = f'q_num_heads=1, kv_num_heads=1, v_num_heads={value_heads}, update_rule="linear"'
    check_conversion(
        f"y, state = LinearAttention<{attributes}>(q, k, v)",
        29,
        to,
        expected,
        tolerance=1e-4,
        q=q,
        k=k,
        v=v.reshape(2, 3, -1),
    )


@pytest.mark.parametrize("to", [27, 11, 9])
@pytest.mark.parametrize("decay_width", [1, 2])
def test_gated_delta_attention_gives_every_state(to, decay_width):
    q, k, v = floats(2, 3, 2, 2), floats(2, 3, 2) / 4, floats(2, 3, 5)
    decay, beta, past = -abs(floats(2, 3, decay_width)), floats(2, 3, 1), floats(2, 2, 5)
    states = [past]
    for t in range(3):
        state = states[-1] * np.exp(decay[:, t, :, None])
        update = beta[:, t] * (v[:, t] - np.einsum("bk,bkv->bv", k[:, t], state))
        states.append(state + k[:, t, :, None] * update[:, None])
    states = np.stack(states[1:], 1)
    expected = [(q @ states).reshape(2, 3, 10) / 2, states[:, -1, None], states[:, :, None]]
    nodes = (
        "y, last, all = LinearAttention<q_num_heads=2, kv_num_heads=1, scale=0.5>(q, k, v, past, decay, beta)"
    )
    values = {"q": q.reshape(2, 3, 4), "k": k, "v": v, "past": past[:, None], "decay": decay, "beta": beta}
    check_conversion(nodes, 29, to, expected, tolerance=1e-4, **values)
