import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff import backend
from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, build, on_device, run
from tests.runtime.tensor_cases import (
    FILLED,
    axis_of,
    floats,
    indices_into,
    ints,
    pick,
    shapes,
    tensors,
    tuples_into,
)

REDUCTIONS = ("none", "add", "mul", "max", "min")


@given(tensors(FILLED, ["float32", "int64"], low=-2, high=2), st.data())
def test_elements_are_gathered_and_scattered_as_in_onnxruntime(x, data):
    axis, shape = data.draw(axis_of(x.ndim)), tuple(data.draw(st.integers(1, size)) for size in x.shape)
    indices, updates = indices_into(data, x.shape[axis], shape), data.draw(tensors(shape, [x.dtype]))
    assert_agrees("GatherElements", 13, x, indices, axis=axis)
    assert_agrees("ScatterElements", 18, x, indices, updates, axis=axis, reduction=pick(data, *REDUCTIONS))
    assert_agrees("Scatter", 9, x, indices, updates, axis=axis)


@given(tensors(FILLED, ["float32", "int64"]), shapes(max_dims=2, min_side=1, max_side=2), st.data())
def test_scatter_nd_matches_onnxruntime(x, shape, data):
    depth = data.draw(st.integers(1, x.ndim))
    indices, updates = (
        tuples_into(data, x.shape[:depth], shape),
        data.draw(tensors(shape + x.shape[depth:], [x.dtype])),
    )
    assert_agrees("ScatterND", 18, x, indices, updates, reduction=pick(data, *REDUCTIONS))


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-2, 0.1, 1, 3, math.nan])), max_size=12),
    st.sampled_from(REDUCTIONS),
    st.sampled_from(["float64", "int8"]),
)
def test_updates_to_one_place_apply_in_order(pairs, reduction, dtype):
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}.get(reduction)
    indices, updates = ints(*(index for index, _ in pairs)), np.float64([value for _, value in pairs])
    updates = updates if dtype == "float64" else np.nan_to_num(updates).astype(dtype)
    x = np.array([0.3, 1, -1]).astype(dtype)
    expected = x.copy()
    for index, update in zip(indices, updates, strict=True):
        expected[index] = combine(expected[index], update) if combine else update
    # The CPU's result and the device's must both hold to the last digits.
    for op_type, where in (("ScatterElements", indices), ("ScatterND", indices[:, None])):
        model, feeds = build(op_type, 18, [x, where, updates], 1, {"reduction": reduction})
        for (actual,) in (backend.run_model(model, feeds), on_device(model, feeds)):
            assert_same(actual, expected, 1e-12)


def test_the_last_update_is_the_last_in_row_major_order():
    indices, updates = ints([[0], [1]], [[1], [2]]), floats([1, 2], [3, 4])
    views = np.asfortranarray(indices), np.asfortranarray(updates)
    assert run("ScatterND", 18, floats(0, 0, 0), *views).tolist() == [1, 3, 4]
    assert run("MaxUnpool", 11, floats([[5, 6]]), ints([[1, 1]]), kernel_shape=[2]).tolist() == [[[0, 6, 0]]]


def test_one_hot_keeps_bfloat16():
    values = np.array([2, 3], ml_dtypes.bfloat16)
    assert_same(run("OneHot", 28, ints(1), np.int64(2), values), values[None])


def test_scattered_mean_counts_the_original_and_rounds_down():
    where = ints(0, 0, 1)
    result = run("ScatterElements", 29, floats(1, 2, 3), where, floats(2, 6, math.inf), reduction="mean")
    assert_same(result, floats(3, math.inf, 3))
    top = 2**63 - 1
    result = run("ScatterND", 29, ints(top, -1, 5), where[:, None], ints(top, top, -2), reduction="mean")
    assert_same(result, ints(top, -2, 5))


def test_circular_cache_wraps_around():
    cache, update = np.zeros((2, 1, 3), np.int64), ints([[1, 2]], [[3, 4]])
    result = run("TensorScatter", 24, cache, update, ints(2, 0), axis=-1, mode="circular")
    assert result.tolist() == [[[2, 0, 1]], [[3, 4, 0]]]
    assert_refused("from 0 to 1", "TensorScatter", 24, cache, update, ints(2, 0), axis=-1)


@pytest.mark.parametrize(
    ("op_type", "indices"), [("ScatterElements", ints([0, 1])), ("ScatterND", ints([0]))]
)
def test_updates_of_another_shape_are_refused(op_type, indices):
    assert_refused("needs shape", op_type, 18, floats([1, 2], [3, 4]), indices, floats([1]))
