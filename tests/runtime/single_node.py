"""One node on the bundled runtime and on onnxruntime."""

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st
from onnx import helper

from onnxdiff import backend
from onnxdiff.errors import RunError
from tests.support import run_onnxruntime

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
flags = st.integers(0, 1)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def floats(values):
    return np.array(values, np.float32)


def sizes(count, low=1, high=4):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


def build(op_type, opset, inputs, outputs, attributes):
    """The model and its feeds. Inputs and attributes that are None are left out."""
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"onnx lacks opset {opset}")
    feeds = {f"x{index}": np.array(value) for index, value in enumerate(inputs) if value is not None}
    for value in feeds.values():
        value.flags.writeable = False
    names = [f"x{index}" if value is not None else "" for index, value in enumerate(inputs)]
    while names and not names[-1]:
        names.pop()
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


def run(op_type, opset, *inputs, outputs=1, **attributes):
    model, feeds = build(op_type, opset, inputs, outputs, attributes)
    results = backend.prepare(model).run(feeds)
    return results[0] if outputs == 1 else list(results)


def second_opinion(op_type, opset, *inputs, outputs=1, **attributes):
    results = run_onnxruntime(*build(op_type, opset, inputs, outputs, attributes))
    return results[0] if outputs == 1 else results


def assert_close(actual, expected, tolerance=2e-5):
    if isinstance(actual, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, tolerance)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_agrees(*node, tolerance=2e-5, **attributes):
    assert_close(run(*node, **attributes), second_opinion(*node, **attributes), tolerance)


def assert_refused(reason, *node, **attributes):
    with pytest.raises(RunError, match=reason):
        run(*node, **attributes)
