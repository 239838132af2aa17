import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import (
    Fixed,
    Open,
    assert_agrees,
    bytes_types,
    half_or_single,
    integers,
    maybe,
    opsets,
    optional,
    scale,
)
from tests.runtime.single_node import flags, generators, normal, sizes

COMMON = {"scale": [0.3], "unidirectional": [1], "mask_filter_value": [-5.0]}
# Beside -10000, float32 has only three decimals left for a score.
MASKED = 2e-3


def mask(data, rng, batch, queries, keys, kinds):
    ends = rng.integers(0, keys + 1, batch, np.int32)
    match data.draw(st.sampled_from([None, *kinds]), label="mask"):
        case "ends":
            return Open(ends, data.draw(st.sampled_from(["batch", "numbers", None])))
        case "starts":
            return Open(np.concatenate([ends, rng.integers(0, keys, batch, np.int32)]), "numbers")
        case "offsets":
            return Open(np.concatenate([ends, rng.integers(0, keys, 2 * batch + 2, np.int32)]), "numbers")
        case "keys":
            return Open(rng.integers(-1, 3, (batch, keys), np.int32), "batch", "total")
        case "rows":
            return Open(rng.integers(0, 2, (batch, queries, keys), np.int32), "batch", "tokens", "total")
    return None


def added(data, rng, batch, heads, queries, keys, dtype=np.float32):
    outer = [data.draw(st.sampled_from([1, size])) for size in (batch, heads)]
    return maybe(data, Open(normal(rng, *outer, queries, keys, dtype=dtype), None, None, "tokens", "total"))


@given(st.data(), generators, opsets, sizes(4), st.sampled_from([None, 0, 3]))
def test_attention(data, rng, opset, shape, past):
    batch, count, heads, size = shape
    widths = [heads * size, heads * size, heads * (size + 1)] if past is None and data.draw(flags) else None
    width, total = sum(widths or [3 * heads * size]), count + (past or 0)
    inputs = [
        Open(normal(rng, batch, count, 5), "batch", "tokens"),
        Fixed(normal(rng, 5, width) / 2),
        Fixed(normal(rng, width)),
        mask(data, rng, batch, count, total, ["ends", "starts", "offsets", "keys", "rows"]),
        None if past is None else Open(normal(rng, 2, batch, heads, past, size), None, "batch", None, "past"),
    ]
    inputs.append(added(data, rng, batch, heads, count, total) if past is None else None)
    outputs = 2 if past is not None or (not widths and data.draw(flags)) else 1
    attributes = {"num_heads": heads, "qkv_hidden_sizes": widths, **optional(data, **COMMON)}
    assert_agrees("Attention", inputs, opset, outputs=outputs, tolerance=inputs[3] and MASKED, **attributes)


@given(st.data(), generators, opsets, sizes(4), st.sampled_from([None, 2]), bytes_types, st.booleans())
def test_quantized_attention(data, rng, opset, shape, past, dtype, is_per_column):
    batch, count, heads, size = shape
    width = 3 * heads * size
    columns = [width] * is_per_column
    inputs = [
        Open(integers(rng, np.uint8, batch, count, 5), "batch", "tokens"),
        Fixed(integers(rng, dtype, 5, width) // 2),
        Fixed(normal(rng, width)),
        scale(rng, around=0.01).value,
        scale(rng, *columns, around=0.003),
        mask(data, rng, batch, count, count + (past or 0), ["ends", "keys"]),
        maybe(data, integers(rng, np.uint8)),
        maybe(data, Fixed(integers(rng, dtype, *columns) // 2)),
        past and Open(normal(rng, 2, batch, heads, past, size), None, "batch", None, "past"),
    ]
    attributes = {"num_heads": heads, **optional(data, **COMMON)}
    assert_agrees("QAttention", inputs, opset, outputs=1 + bool(past), tolerance=MASKED, **attributes)


@given(st.data(), generators, opsets, sizes(5), st.sampled_from(["self", "cross", "past", "split"]))
def test_multi_head_attention(data, rng, opset, shape, form):
    batch, count, heads, size, keys = shape
    keys = keys if form in ("cross", "split") else count
    v_size = size + data.draw(flags) * (form in ("self", "cross"))
    past = data.draw(st.integers(0, 3)) if form == "past" else 0
    name = "keys" if form in ("cross", "split") else "tokens"
    k, v = (Open(normal(rng, batch, keys, heads * each), "batch", name) for each in (size, v_size))
    if form == "split":
        k, v = (Open(normal(rng, batch, heads, keys, size), "batch", None, name) for _ in range(2))
    inputs = [Open(normal(rng, batch, count, heads * size), "batch", "tokens"), k, v]
    inputs.append(maybe(data, Fixed(normal(rng, heads * (2 * size + v_size)))))
    inputs.append(mask(data, rng, batch, count, past + keys, ["ends", "offsets", "keys", "rows"]))
    inputs.append(added(data, rng, batch, heads, count, past + keys))
    if form == "past":
        inputs += [Open(normal(rng, batch, heads, past, size), "batch", None, "past") for _ in range(2)]
    attributes = {"num_heads": heads, **optional(data, **COMMON)}
    most = 3 if attributes["unidirectional"] else 4
    outputs = data.draw(st.sampled_from([3, most] if form == "past" else [1, 3, most]))
    assert_agrees(
        "MultiHeadAttention", inputs, opset, outputs=outputs, tolerance=inputs[4] and MASKED, **attributes
    )


@given(st.data(), generators, opsets, sizes(5), st.integers(0, 3), st.integers(0, 2))
def test_multi_head_attention_in_a_buffer(data, rng, opset, shape, past, spare):
    groups, beams, count, heads, size = shape
    batch, count = groups * beams, data.draw(st.sampled_from([1, count]))
    rows = past + count + spare
    inputs = [Open(normal(rng, batch, count, heads * size), "batch", "tokens") for _ in range(3)]
    inputs.append(maybe(data, Fixed(normal(rng, 3 * heads * size))))
    inputs += [maybe(data, Open(rng.integers(0, 2, (batch, past + count), np.int32), "batch", "total")), None]
    inputs += [Open(normal(rng, batch, heads, rows, size), "batch", None, "rows") for _ in range(2)]
    inputs.append(np.int32([past]))
    sources = rng.integers(0, beams, (groups, beams, rows), np.int32)
    inputs.append(maybe(data, Open(sources, "groups", "beams", "rows")))
    attributes = {"num_heads": heads, **optional(data, **COMMON)}
    assert_agrees(
        "MultiHeadAttention", inputs, opset, outputs=3, tolerance=inputs[4] and MASKED, **attributes
    )


def caches(rng, size, dtype=np.float32):
    angles = rng.uniform(0, 6, (16, size // 2))
    return [Fixed(np.cos(angles).astype(dtype)), Fixed(np.sin(angles).astype(dtype))]


@st.composite
def steps(draw):
    """The new tokens, the rows of the past, and the tokens that each sequence has in the end."""
    batch, count = draw(sizes(2, 1, 3))
    match draw(st.sampled_from(["prompt", "token", "chunk"])):
        case "prompt":
            return count, draw(st.sampled_from([None, 0, 8])), [count, *draw(sizes(batch - 1, 1, count))]
        case "token":
            ends = draw(sizes(batch, 2, 6))
            return 1, max(ends) - 1 + draw(st.sampled_from([0, 0, 3])), ends
    past = draw(st.integers(1, 4))
    return count, past + draw(st.sampled_from([0, 0, 5])), [past + count]


@given(
    st.data(), generators, opsets, half_or_single, steps(), st.sampled_from([(1, 1), (2, 1), (4, 2)]), flags
)
def test_group_query_attention(data, rng, opset, dtype, step, heads, is_packed):
    (count, past, ends), size = step, data.draw(st.sampled_from([16, 32]))
    batch, total, widths = len(ends), max(ends), [size * n for n in (*heads, heads[1])]
    qkv = [
        normal(rng, batch, count, width, dtype=dtype) for width in ([sum(widths)] if is_packed else widths)
    ]
    inputs = [*(Open(x, "batch", "tokens") for x in qkv), *[None] * (2 * is_packed)]
    for _ in range(2):
        cache = normal(rng, batch, heads[1], past or 0, size, dtype=dtype)
        inputs.append(None if past is None else Open(cache, "batch", None, "past"))
    inputs += [Open(np.int32(ends) - 1, "batch"), np.int32(total)]
    attributes = optional(data, scale=[0.3], softcap=[2.0], smooth_softmax=[1], do_rotary=[1], causal=[0, 1])
    if attributes["causal"] != 0:
        attributes |= optional(data, local_window_size=[-1, 1, 2])
    if attributes["do_rotary"]:
        attributes |= optional(data, rotary_interleaved=[1])
        positions = Open(rng.integers(0, 9, (batch, count)), "batch", "tokens")
        inputs += [*caches(rng, data.draw(st.sampled_from([16, size])), dtype), maybe(data, positions)]
    inputs += [None] * (10 - len(inputs))
    inputs.append(added(data, rng, batch, heads[0], count, total, dtype))
    inputs.append(maybe(data, Fixed(normal(rng, heads[0], dtype=dtype))))
    attributes |= {"num_heads": heads[0], "kv_num_heads": heads[1]}
    assert_agrees("GroupQueryAttention", inputs, opset, outputs=3, **attributes)


@given(st.data(), generators, opsets, half_or_single, sizes(3), st.booleans(), st.booleans(), st.booleans())
def test_rotary_embedding(data, rng, opset, dtype, shape, is_split, is_partial, has_offset):
    batch, count, heads = shape
    if is_split:
        x = Open(normal(rng, batch, heads, count, 8, dtype=dtype), "batch", None, "tokens")
    else:
        x = Open(normal(rng, batch, count, heads * 8, dtype=dtype), "batch", "tokens")
    positions = (
        rng.integers(0, 9, 1) if has_offset else Open(rng.integers(0, 16, shape[:2]), "batch", "tokens")
    )
    attributes = {"rotary_embedding_dim": 4, "num_heads": heads} if is_partial else {}
    inputs = [x, positions, *caches(rng, 4 if is_partial else 8, dtype)]
    assert_agrees("RotaryEmbedding", inputs, opset, **attributes, **optional(data, interleaved=[1]))
