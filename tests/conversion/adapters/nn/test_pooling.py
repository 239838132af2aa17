import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdiff
from tests.conversion.cases import build, check_conversion, floats, op_types, refusal

X = floats(1, 2, 7, 6)
POOLS = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<p=3, "]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data(), pool=st.sampled_from(POOLS), to=st.sampled_from([19, 17, 11, 9]))
def test_any_window_goes_down(data, pool, to):
    def pair(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=2, max_size=2))

    kernel = pair(1, 3)
    pads = [data.draw(st.integers(0, taps - 1)) for taps in kernel * 2]
    geometry = f"kernel_shape={kernel}, strides={pair(1, 3)}, dilations={pair(1, 2)}, pads={pads}"
    nodes = f"y = {pool}{geometry}, ceil_mode={data.draw(st.integers(0, 1))}>(x)"
    check_conversion(nodes, 22, to, dynamic=to >= 11, x=X)


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("to", [19, 9])
@pytest.mark.parametrize("width", [4, 5, 6])
def test_a_window_that_is_longer_than_its_axis(pool, to, width):
    geometry = "kernel_shape=[1,3], strides=[2,2], dilations=[1,2], ceil_mode=1"
    check_conversion(f"y = {pool}{geometry}>(x)", 22, to, x=X[..., :width])


@pytest.mark.parametrize("pool", POOLS)
def test_ceil_mode_becomes_padding_for_any_size(pool):
    check_conversion(
        f"y = {pool}kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", 22, 7, x=X
    )


def test_indices_survive_ceil_mode():
    result = check_conversion(
        "y, at = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", 12, 8, x=X
    )
    assert op_types(result.to_proto()) == ["MaxPool"]


def test_a_dropped_window_is_reported():
    nodes = "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"
    source, _ = build(nodes, 12, {"x": X}, dynamic=True)
    findings = onnxdiff.convert(source, to=22, inputs={"x": X}).report.findings
    assert any("last window" in finding.message for finding in findings)


@pytest.mark.parametrize("padding", ["pads=[1,0,2,1]", 'auto_pad="SAME_LOWER"'])
def test_counted_padding(padding):
    nodes = f"y = AveragePool<kernel_shape=[3,2], {padding}, count_include_pad=1>(x)"
    check_conversion(nodes, 7, 6, build(nodes, 7, {"x": X})[1], x=X)


@pytest.mark.parametrize(("dilations", "to"), [("", 7), (", dilations=[2,2]", 9)])
def test_indices_that_the_target_lacks(dilations, to):
    assert "no indices" in refusal(f"y, at = MaxPool<kernel_shape=[2,2]{dilations}>(x)", 12, to, x=X)


@pytest.mark.parametrize("power", [3.0, 1.5])
@pytest.mark.parametrize("op", ["GlobalLpPool<", "LpPool<kernel_shape=[7,6], "])
def test_the_power_of_the_first_version(power, op):
    expected = (abs(X) ** power).sum((2, 3), keepdims=True) ** (1 / power)
    check_conversion(f"y = {op}p={power}>(x)", 1, 13, expected, x=X)


def test_the_power_becomes_a_float():
    check_conversion("y = GlobalLpPool<p=1>(x)", 2, 1, np.abs(X).sum((2, 3), keepdims=True), x=X)


def test_a_malformed_node_is_refused_with_the_cause():
    assert "kernel_shape" in refusal("y = MaxPool<ceil_mode=1>(x)", 22, 9, X, x=X)


def test_dilated_windows_with_indices_keep_ceil_mode():
    geometry = "kernel_shape=[2,2], dilations=[2,2], strides=[4,4], ceil_mode=1"
    assert op_types(check_conversion(f"y, at = MaxPool<{geometry}>(x)", 22, 12, x=X).to_proto()) == [
        "MaxPool"
    ]
