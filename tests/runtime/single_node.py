"""One node on the bundled runtime, on the CPU and on a GPU or its stand-in, and on onnxruntime."""

import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st
from onnx import helper

from onnxdiff import backend
from onnxdiff.errors import RunError
from tests.runtime import fake_cupy
from tests.support import run_onnxruntime

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
flags = st.integers(0, 1)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def floats(values):
    return np.array(values, np.float32)


def strings(*texts):
    return np.array(texts, object)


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


def on_device(model, feeds):
    with fake_cupy.unless_on_gpu():
        return list(backend.run_model(model, feeds, "CUDA"))


def run(op_type, opset, *inputs, outputs=1, **attributes):
    """The CPU's result, once the kernel has given the same through the device's namespace."""
    model, feeds = build(op_type, opset, inputs, outputs, attributes)
    results = list(backend.prepare(model).run(feeds))
    # A GPU adds in another order, and has its own exp and pow.
    assert_close(on_device(model, feeds), results, slack=10 if fake_cupy.ON_GPU else 1)
    return results[0] if outputs == 1 else results


def peak_bytes(op_type, opset, *inputs, **attributes):
    """The most memory that a run on the CPU allocates."""
    model, feeds = build(op_type, opset, inputs, 1, attributes)
    prepared = backend.prepare(model)
    tracemalloc.start()
    try:
        prepared.run(feeds)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def second_opinion(op_type, opset, *inputs, outputs=1, **attributes):
    results = run_onnxruntime(*build(op_type, opset, inputs, outputs, attributes))
    return results[0] if outputs == 1 else results


def assert_same(actual, expected, tolerance=0, relative=None):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
    else:
        wide = complex if expected.dtype.kind == "c" else float
        np.testing.assert_allclose(
            actual.astype(wide), expected.astype(wide), relative or tolerance, tolerance
        )


def assert_close(actual, expected, tolerance=None, slack=1):
    """By default the tolerance follows the element type."""
    if isinstance(actual, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, tolerance, slack)
    elif tolerance is None:
        assert_same(actual, expected, slack * TOLERANCES.get(expected.dtype.name, 0))
    else:
        assert_same(actual, expected, tolerance, 10 * tolerance)


def assert_agrees(*node, tolerance=None, **attributes):
    assert_close(run(*node, **attributes), second_opinion(*node, **attributes), tolerance)


def assert_refused(reason, op_type, opset, *inputs, outputs=1, **attributes):
    """On the device too, where an index that the kernel does not check would wrap."""
    for run_model in (backend.run_model, on_device):
        with pytest.raises(RunError, match=reason):
            run_model(*build(op_type, opset, inputs, outputs, attributes))
