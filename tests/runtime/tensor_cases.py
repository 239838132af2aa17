"""Strategies for tensors and axes, and comparisons whose tolerance follows the element type."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.runtime.single_node import run, second_opinion

FLOATS = ("float32", "float64", "float16")
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}


def assert_same(actual, expected, tolerance=0):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)


def assert_as_onnxruntime(*node, **attributes):
    results = run(*node, **attributes), second_opinion(*node, **attributes)
    for ours, theirs in zip(*results, strict=True) if "outputs" in attributes else [results]:
        assert_same(ours, theirs, TOLERANCES.get(theirs.dtype.name, 0))


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def shapes(min_dims=0, max_dims=4, min_side=0, max_side=4):
    return array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)


@st.composite
def tensors(draw, shape=None, dtypes=("float32",), low=-6, high=6):
    """Values in quarters, so that ties and zeros are common. `shape` is a tuple or a strategy."""
    shape = shape if isinstance(shape, tuple) else draw(shapes() if shape is None else shape)
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    values = generator.integers(0 if dtype.kind == "u" and low < 0 else 4 * low, 4 * high + 1, shape) / 4
    if dtype.kind == "O":
        return np.asarray(values).astype(str).astype(object)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def axis_of(rank, negative=True):
    return st.integers(-rank if negative else 0, rank - 1)


def axes_of(rank, negative=True):
    return st.lists(axis_of(rank, negative), min_size=1, unique_by=lambda axis: axis % rank)


def pick(data, *choices):
    return data.draw(st.sampled_from(choices))
