import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import (
    Fixed,
    Open,
    assert_agrees,
    half_or_single,
    integers,
    maybe,
    opsets,
    optional,
    scale,
)
from tests.runtime.single_node import flags, generators, normal, sizes

EPSILONS = [1e-5, 0.1]


@given(st.data(), generators, opsets, half_or_single, half_or_single, st.integers(-3, 2), st.booleans())
def test_layer_normalization_in_the_default_domain(data, rng, opset, dtype, scale_type, axis, is_simplified):
    x = normal(rng, 2, 3, 4, dtype=dtype)
    gamma, beta = (Fixed(normal(rng, *x.shape[axis:], dtype=scale_type)) for _ in range(2))
    assert_agrees(
        "SimplifiedLayerNormalization" if is_simplified else "LayerNormalization",
        [Open(x, "batch"), gamma, None if is_simplified else maybe(data, beta)],
        opset,
        outputs=data.draw(st.integers(1, 2 if is_simplified else 3)) if dtype is scale_type else 1,
        axis=axis,
        tolerance=2e-3 if np.float16 in (dtype, scale_type) else None,
        **optional(data, epsilon=EPSILONS, stash_type=[1]),
    )


@given(st.data(), generators, opsets, half_or_single, st.booleans(), st.sampled_from([(2, 3), (1, 3), (3,)]))
def test_skip_layer_normalization(data, rng, opset, dtype, is_simplified, skipped):
    gamma, beta, bias = (Fixed(normal(rng, 8, dtype=dtype)) for _ in range(3))
    x, skip = normal(rng, 2, 3, 8, dtype=dtype), normal(rng, *skipped, 8, dtype=dtype)
    more = [maybe(data, bias)] if is_simplified else [maybe(data, beta), maybe(data, bias)]
    assert_agrees(
        "SkipSimplifiedLayerNormalization" if is_simplified else "SkipLayerNormalization",
        [Open(x, "batch", "tokens"), skip, gamma, *more],
        opset,
        outputs=[True, *data.draw(st.lists(st.booleans(), min_size=3, max_size=3))],
        **optional(data, epsilon=EPSILONS),
    )


def _tokens(rng, batch, count, below):
    return Open(rng.integers(0, below, (batch, count), np.int32), "batch", "tokens")


@given(st.data(), generators, opsets, sizes(2), st.booleans(), st.integers(2, 3))
def test_embed_layer_normalization(data, rng, opset, shape, has_segments, outputs):
    words, places, segments, gamma, beta = (Fixed(normal(rng, *s, 6)) for s in ([9], [5], [2], [], []))
    positions = rng.integers(0, 5, (data.draw(st.sampled_from([1, shape[0]])), shape[1]), np.int32)
    assert_agrees(
        "EmbedLayerNormalization",
        [
            _tokens(rng, *shape, 9),
            _tokens(rng, *shape, 2) if has_segments else None,
            *(words, places, segments if has_segments else None, gamma, beta),
            maybe(data, _tokens(rng, *shape, 3)),
            maybe(data, positions),
        ],
        opset,
        outputs=outputs,
        **optional(data, epsilon=EPSILONS, mask_index_type=[1]),
    )


@given(st.data(), generators, opsets, sizes(2), st.booleans())
def test_quantized_embed_layer_normalization(data, rng, opset, shape, has_segments):
    tables = [Fixed(integers(rng, np.uint8, *s, 6)) for s in ([9], [5], [2], [], [])]
    scales, zeros = (
        [scale(rng, around=0.01) for _ in tables],
        [Fixed(integers(rng, np.uint8)) for _ in tables],
    )
    if not has_segments:
        tables[2] = scales[2] = zeros[2] = None
    ids = [_tokens(rng, *shape, 9), _tokens(rng, *shape, 2) if has_segments else None]
    inputs = [*ids, *tables, maybe(data, _tokens(rng, *shape, 2)), *scales, *zeros]
    assert_agrees("QEmbedLayerNormalization", inputs, opset, outputs=2, **optional(data, epsilon=EPSILONS))


def _group_norm(x, gamma, beta, groups, activation):
    """By the formula in onnxruntime's documents, since it has no CPU kernel. The channels are last."""
    grouped = x.astype(float).reshape(len(x), -1, groups, x.shape[-1] // groups)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * gamma + beta
    return (y / (1 + np.exp(-y)) if activation else y).astype(x.dtype)


@given(generators, opsets, half_or_single, st.sampled_from([1, 2, 6]), flags, flags, st.sampled_from([6, 1]))
def test_group_norm(rng, opset, dtype, groups, activation, channels_last, weights):
    x, gamma, beta = normal(rng, 2, 3, 4, 6, dtype=dtype), normal(rng, weights), normal(rng, weights)
    y = _group_norm(x, gamma, beta, groups, activation)
    x, y = (value if channels_last else value.transpose(0, 3, 1, 2) for value in (x, y))
    attributes = {"groups": groups, "activation": activation, "channels_last": channels_last}
    assert_agrees(
        "GroupNorm", [Open(x, "batch"), Fixed(gamma), Fixed(beta)], opset, expected=[y], **attributes
    )


@given(generators, opsets, st.sampled_from([(2, 3, 4, 6), (2, 1, 1, 6), (2, 6)]), flags)
def test_skip_group_norm(rng, opset, skipped, activation):
    x, skip, (gamma, beta, bias) = normal(rng, 2, 3, 4, 6), normal(rng, *skipped), normal(rng, 3, 6)
    total = x + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
    expected = [_group_norm(total, gamma, beta, 2, activation), total]
    inputs = [x, Fixed(gamma), Fixed(beta), skip, Fixed(bias)]
    assert_agrees(
        "SkipGroupNorm", inputs, opset, expected=expected, outputs=2, groups=2, activation=activation
    )
