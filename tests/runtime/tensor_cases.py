"""Running one node on the bundled runtime and on onnxruntime, and strategies for its inputs."""

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from onnx import helper

from onnxdiff import backend
from onnxdiff.errors import RunError
from tests.support import run_onnxruntime

FLOATS = ("float32", "float64", "float16")
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}


def model_of(op_type, opset, inputs, outputs, attributes):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"the installed onnx has no opset {opset}")
    names = ["" if value is None else f"x{position}" for position, value in enumerate(inputs)]
    feeds = {name: np.array(value) for name, value in zip(names, inputs, strict=True) if name}
    for value in feeds.values():
        value.flags.writeable = False
    while names and not names[-1]:
        names.pop()
    node = helper.make_node(op_type, names, [f"y{position}" for position in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


def run(op_type, opset, *inputs, outputs=1, **attributes):
    model, feeds = model_of(op_type, opset, inputs, outputs, attributes)
    results = list(backend.prepare(model).run(feeds))
    return results[0] if outputs == 1 else results


def assert_refused(reason, op_type, opset, *inputs, **attributes):
    with pytest.raises(RunError, match=reason):
        run(op_type, opset, *inputs, **attributes)


def assert_same(actual, expected, tolerance=0):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)


def assert_as_onnxruntime(op_type, opset, *inputs, outputs=1, **attributes):
    expected = run_onnxruntime(*model_of(op_type, opset, inputs, outputs, attributes))
    actual = run(op_type, opset, *inputs, outputs=outputs, **attributes)
    for ours, theirs in zip([actual] if outputs == 1 else actual, expected, strict=True):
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
