"""Strategies for tensors and axes."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

FLOATS = ("float32", "float64", "float16")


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


def indices_into(data, size, shape):
    return np.asarray(np.random.default_rng(data.draw(st.integers(0, 99))).integers(-size, size, shape))


def tuples_into(data, sizes, shape):
    return np.stack([indices_into(data, size, shape) for size in sizes], axis=-1)


FILLED = shapes(min_dims=1, min_side=1)
ANY = tensors(FILLED, ["float32", "int64", object])
