import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    flags,
    floats,
    generators,
    normal,
    run,
    second_opinion,
    sizes,
)


@st.composite
def poolings(draw, ceil=True, dilated=True):
    """An input shape and the attributes of a window over it."""
    rank = draw(st.integers(1, 3))
    taps = draw(sizes(rank, 1, 3))
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    attributes = {"kernel_shape": taps, "auto_pad": auto_pad, "strides": draw(sizes(rank, 1, 3))}
    if auto_pad == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in taps * 2]
    if auto_pad.startswith("SAME"):
        # onnxruntime derives negative pads from a stride that exceeds the kernel.
        attributes["strides"] = list(map(min, attributes["strides"], taps))
    if ceil:
        attributes["ceil_mode"] = draw(flags)
    # onnxruntime leaves the dilation out of SAME padding.
    if dilated and not auto_pad.startswith("SAME"):
        attributes["dilations"] = draw(sizes(rank, 1, 2))
    return (*draw(sizes(2, 1, 2)), *draw(sizes(rank, 5, 8))), attributes


@given(generators, st.sampled_from([7, 8, 10, 12, 22]), st.data())
def test_max_pool(rng, opset, data):
    shape, attributes = data.draw(poolings(opset >= 10, opset >= 10))
    x = np.round(2 * normal(rng, *shape)).astype(np.int8 if opset == 12 else np.float32)
    assert_agrees("MaxPool", opset, x, **attributes)
    if opset >= 8:
        assert_agrees("MaxPool", opset, x, outputs=2, storage_order=data.draw(flags), **attributes)


@given(generators, st.sampled_from([7, 10, 11, 19, 22]), flags, st.data())
def test_average_pool(rng, opset, count_include_pad, data):
    shape, attributes = data.draw(poolings(opset >= 10, opset >= 19))
    assert_agrees(
        "AveragePool", opset, normal(rng, *shape), count_include_pad=count_include_pad, **attributes
    )


@given(generators, st.sampled_from([7, 11, 18, 22]), st.integers(1, 3), st.data())
def test_lp_pool(rng, opset, p, data):
    shape, attributes = data.draw(poolings(opset >= 18, opset >= 18))
    assert_agrees("LpPool", opset, normal(rng, *shape), p=p, **attributes)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_long_windows(op_type):
    x = normal(np.random.default_rng(0), 2, 2, 45, 90)
    assert_agrees(op_type, 19, x, kernel_shape=[33, 40], strides=[4, 9], pads=[3, 0, 1, 7])


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@given(generators, st.lists(st.integers(1, 4), min_size=3, max_size=5))
def test_global_pools(op_type, rng, shape):
    assert_agrees(op_type, 13, normal(rng, *shape))


def test_the_first_lp_pools_take_a_fractional_p():
    x = floats([[[1, -4, 9]]])
    assert_close(run("LpPool", 1, x, p=0.5, kernel_shape=[2]), floats([[[9, 25]]]))
    assert_close(run("GlobalLpPool", 1, x, p=0.5), floats([[[36]]]))


def test_padding_is_never_the_peak():
    _, indices = run("MaxPool", 12, np.zeros((1, 1, 2), np.uint8), outputs=2, kernel_shape=[2], pads=[1, 1])
    assert indices.tolist() == [[[0, 0, 1]]]


def test_an_empty_batch():
    y, indices = run("MaxPool", 12, np.zeros((0, 2, 4), np.float16), outputs=2, kernel_shape=[2], pads=[1, 0])
    assert (y.shape, y.dtype, indices.shape) == ((0, 2, 4), np.float16, (0, 2, 4))


@given(generators, sizes(2, 4, 7), st.integers(2, 3))
def test_max_unpool_restores_the_places_of_the_peaks(rng, image, side):
    x = normal(rng, 2, 2, *image)
    window = {"kernel_shape": [side] * 2, "strides": [side] * 2}
    peaks, indices = second_opinion("MaxPool", 12, x, outputs=2, **window)
    assert_close(run("MaxUnpool", 11, peaks, indices, x.shape, **window), np.where(np.isin(x, peaks), x, 0))


def test_max_unpool_infers_its_shape():
    assert_agrees("MaxUnpool", 9, floats([[[5, 6]]]), [[[0, 3]]], kernel_shape=[3], strides=[2], pads=[1, 0])


def test_max_unpool_refuses_an_index_outside_the_output():
    assert_refused("outside the range", "MaxUnpool", 11, floats([[[5]]]), [[[-1]]], kernel_shape=[2])


def test_the_overhang_of_ceil_mode_is_not_padding():
    window = {"kernel_shape": [3], "strides": [3], "pads": [1, 0], "ceil_mode": 1, "count_include_pad": 1}
    assert_close(run("AveragePool", 22, floats([[[3, 3, 3]]]), **window), floats([[[2, 3]]]))


def test_same_padding_is_never_negative():
    y = run(
        "MaxPool", 12, floats([[[1, 2, 3, 4, 5, 6]]]), kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"
    )
    assert_close(y, floats([[[1, 4]]]))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_window_larger_than_the_input(op_type, stride):
    assert_agrees(op_type, 19, floats([[[[1, 2], [3, 4]]]]), kernel_shape=[3, 3], strides=[stride] * 2)


def test_same_padding_counts_the_dilation():
    y = run("MaxPool", 12, floats([[[1, 5, 2]]]), kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    assert_close(y, floats([[[5, 2, 5]]]))
