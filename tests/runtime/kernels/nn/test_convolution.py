import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.runtime.kernels.common import blocks
from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    floats,
    generators,
    normal,
    peak_bytes,
    run,
    second_opinion,
    sizes,
)

opsets = st.sampled_from([7, 11, 22])
auto_pads = st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])


@st.composite
def geometries(draw, rank, auto_pad="NOTSET"):
    return {
        "strides": draw(sizes(rank, 1, 3)),
        # onnxruntime refuses dilation with SAME padding.
        "dilations": None if auto_pad.startswith("SAME") else draw(sizes(rank, 1, 2)),
        "pads": draw(sizes(2 * rank, 0, 2)) if auto_pad == "NOTSET" else None,
    }


@given(generators, opsets, st.integers(1, 3), sizes(4, 1, 3), auto_pads, st.booleans(), st.data())
def test_conv(rng, opset, rank, dims, auto_pad, biased, data):
    batch, group, depth, height = dims
    x = normal(rng, batch, group * depth, *data.draw(sizes(rank, 5, 8)))
    w = normal(rng, group * height, depth, *data.draw(sizes(rank, 1, 3)))
    bias = normal(rng, len(w)) if biased else None
    assert_agrees(
        "Conv", opset, x, w, bias, group=group, auto_pad=auto_pad, **data.draw(geometries(rank, auto_pad))
    )


@given(generators, opsets, st.integers(1, 3), sizes(4, 1, 3), auto_pads, st.booleans(), st.data())
def test_conv_transpose(rng, opset, rank, dims, auto_pad, shaped, data):
    batch, group, depth, height = dims
    x = normal(rng, batch, group * depth, *data.draw(sizes(rank, 5, 6)))
    w = normal(rng, group * depth, height, *data.draw(sizes(rank, 1, 4)))
    geometry = data.draw(geometries(rank, auto_pad))
    geometry["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in geometry["strides"]]
    if shaped:
        natural = zip(x.shape[2:], geometry["strides"], strict=True)
        geometry["output_shape"] = [
            (size - 1) * stride + 1 - data.draw(st.integers(0, 2)) for size, stride in natural
        ]
    bias = normal(rng, group * height)
    assert_agrees("ConvTranspose", opset, x, w, bias, group=group, auto_pad=auto_pad, **geometry)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("shape", "group"), [((2, 16, 70, 50), 1), ((2, 16, 5000), 2), ((1, 24, 60, 60), 24), ((90, 16, 6, 6), 1)]
)
def test_inputs_that_take_several_blocks(op_type, shape, group):
    rng = np.random.default_rng(0)
    rank = len(shape) - 2
    x, w = normal(rng, *shape), normal(rng, shape[1], shape[1] // group, *[5] * rank)
    assert_agrees(op_type, 11, x, w, normal(rng, shape[1]), group=group, pads=[2] * 2 * rank, tolerance=2e-4)


@given(generators, st.integers(1, 2), st.integers(1, 40), st.data())
def test_a_block_may_lie_anywhere_even_wholly_in_the_padding(monkeypatch, rng, rank, budget, data):
    monkeypatch.setattr(blocks, "_LARGEST_HOST_BLOCK", budget)
    x = normal(rng, 2, 4, *data.draw(sizes(rank, 5, 7)))
    w = normal(rng, 2, 2, *data.draw(sizes(rank, 1, 3)))
    geometry = data.draw(geometries(rank)) | {"pads": data.draw(sizes(2 * rank, 0, 7))}
    assert_agrees("Conv", 11, x, w, group=2, **geometry)


def test_a_padded_input_is_not_copied_whole():
    x, w = np.ones((1, 16, 256, 256), np.float32), np.ones((1, 16, 3, 3), np.float32)
    assert peak_bytes("Conv", 11, x, w, pads=[1] * 4) < x.nbytes / 2


def test_scratch_memory_does_not_grow_with_the_kernel():
    x, w = np.ones((1, 4, 256, 256), np.float32), np.ones((4, 4, 9, 9), np.float32)
    assert peak_bytes("Conv", 11, x, w) < 10 * x.nbytes


def test_same_padding_counts_the_dilation():
    y = run("Conv", 11, floats([[[1, 2, 3]]]), floats([[[1, 10]]]), dilations=[2], auto_pad="SAME_UPPER")
    assert_close(y, floats([[[20, 31, 2]]]))


@pytest.mark.parametrize(("op_type", "side"), [("Conv", 3), ("ConvTranspose", 7)])
def test_an_empty_batch(op_type, side):
    y = run(op_type, 11, np.zeros((0, 2, 5, 5), np.float16), np.zeros((2, 2, 3, 3), np.float16))
    assert (y.shape, y.dtype) == ((0, 2, side, side), np.float16)


@pytest.mark.parametrize(
    ("reason", "filters", "attributes"),
    [
        ("W has shape", (1, 3, 2), {}),
        ("W has shape", (1, 2, 2), {"kernel_shape": [3]}),
        ("does not fit", (1, 2, 5), {}),
        ("positive divisor", (3, 1, 2), {"group": 2}),
        ("strides", (1, 2, 2), {"strides": [0]}),
        ("pads", (1, 2, 2), {"pads": [1]}),
        ("auto_pad", (1, 2, 2), {"auto_pad": "SAME"}),
    ],
)
def test_invalid_convolutions_are_refused(reason, filters, attributes):
    assert_refused(
        reason, "Conv", 11, np.ones((1, 2, 4), np.float32), np.ones(filters, np.float32), **attributes
    )


def window_counts(image, taps, strides, dilations, pads):
    padded = np.add(image, np.reshape(pads, (2, -1)).sum(axis=0))
    return ((padded - np.multiply(dilations, np.subtract(taps, 1)) - 1) // strides + 1).tolist()


@given(generators, st.integers(1, 3), st.data())
def test_col2im(rng, rank, data):
    image, taps, geometry = data.draw(st.tuples(sizes(rank, 5, 7), sizes(rank, 1, 3), geometries(rank)))
    x = normal(rng, 2, 2 * math.prod(taps), math.prod(window_counts(image, taps, **geometry)))
    # Folding is a transposed convolution whose filters each hold one tap. onnxruntime's own Col2Im
    # misplaces dilated taps in three dimensions.
    counts, area = window_counts(image, taps, **geometry), math.prod(taps)
    filters = np.tile(np.eye(area, dtype=np.float32), (2, 1)).reshape(2 * area, 1, *taps)
    uncut = {**geometry, "pads": None, "output_padding": [stride - 1 for stride in geometry["strides"]]}
    whole = second_opinion("ConvTranspose", 11, x.reshape(2, -1, *counts), filters, group=2, **uncut)
    kept = (slice(start, start + size) for start, size in zip(geometry["pads"], image, strict=False))
    assert_close(run("Col2Im", 18, x, image, taps, **geometry), whole[(..., *kept)])


@given(generators, sizes(3, 1, 2), sizes(2, 1, 3), geometries(2), st.booleans())
def test_deform_conv(rng, dims, taps, geometry, masked):
    batch, group, offset_group = dims
    x, w = normal(rng, batch, 4, 6, 5), normal(rng, 2, 4 // group, *taps)
    counts = window_counts(x.shape[2:], taps, **geometry)
    offset = 2 * normal(rng, batch, offset_group * math.prod(taps) * 2, *counts)
    mask = normal(rng, batch, offset_group * math.prod(taps), *counts) if masked else None
    inputs = x, w, offset, normal(rng, 2), mask
    assert_agrees("DeformConv", 19, *inputs, group=group, offset_group=offset_group, **geometry)


def test_deform_conv_without_offsets_is_conv_in_three_dimensions():
    rng = np.random.default_rng(0)
    x, w = normal(rng, 1, 2, 3, 4, 5), normal(rng, 3, 2, 2, 2, 2)
    y = run("DeformConv", 19, x, w, np.zeros((1, 24, 2, 3, 4), np.float32))
    assert_close(y, second_opinion("Conv", 11, x, w))


@given(generators, st.integers(1, 4), st.integers(1, 3), st.integers(0, 6))
def test_causal_conv_in_two_chunks_is_one_left_padded_conv(rng, taps, dilation, cut):
    x, w, bias = normal(rng, 2, 3, 6), normal(rng, 3, 1, taps), normal(rng, 3)
    options = {"outputs": 2, "dilation": dilation, "activation": "silu"}
    head, state = run("CausalConvWithState", 29, x[..., :cut], w, bias, **options)
    tail, _ = run("CausalConvWithState", 29, x[..., cut:], w, bias, state, **options)
    z = second_opinion("Conv", 11, x, w, bias, group=3, dilations=[dilation], pads=[(taps - 1) * dilation, 0])
    assert_close(np.concatenate([head, tail], axis=2), z / (1 + np.exp(-z)))
