"""One of onnxruntime's own nodes there, on the bundled runtime, in inference, and lowered."""

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from onnxdiff import backend
from onnxdiff.conversion.engine.converter import lower
from onnxdiff.model import load
from onnxdiff.model.io.writing import to_proto
from onnxdiff.opsets import traits
from onnxdiff.runtime.fallback import FallbackCount
from tests.runtime.single_node import assert_close, on_device
from tests.support import run_onnxruntime

opsets = st.sampled_from([11, 13, 17, 21, 23])
half_or_single = st.sampled_from([np.float32, np.float32, np.float16])
bytes_types = st.sampled_from([np.uint8, np.int8])


class Fixed:
    """An initializer."""

    def __init__(self, value):
        self.value = np.asarray(value)


class Open:
    """An input whose first sizes have these names. None leaves one fixed."""

    def __init__(self, value, *names):
        self.value, self.names = np.asarray(value), names


def maybe(data, value):
    return value if data.draw(st.booleans()) else None


def optional(data, **choices):
    """Attributes, each of which is left out or is one of its choices."""
    return {name: data.draw(st.sampled_from([None, *values]), label=name) for name, values in choices.items()}


def integers(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scale(rng, *shape, around=0.05):
    return Fixed(np.asarray(around * rng.uniform(0.5, 2, shape), np.float32))


def build(op_type, inputs, outputs=1, at=21, **attributes):
    """`outputs` counts them, or says for each whether it is there."""
    names, feeds, declared, stored = [], {}, [], []
    for index, given in enumerate(inputs):
        names.append(name := "" if given is None else f"x{index}")
        if isinstance(given, Fixed):
            stored.append(numpy_helper.from_array(given.value, name))
        elif name:
            feeds[name] = value = given.value if isinstance(given, Open) else np.asarray(given)
            labels = [*getattr(given, "names", ()), *[None] * value.ndim]
            dims = [label or size for label, size in zip(labels, value.shape, strict=False)]
            declared.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), dims)
            )
    while not names[-1]:
        names.pop()
    present = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{index}" if is_there else "" for index, is_there in enumerate(present)]
    while not results[-1]:
        results.pop()
    domain = "" if op_type in traits.IN_DEFAULT_DOMAIN else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        op_type,
        declared,
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        stored,
    )
    imports = [helper.make_opsetid("", at), helper.make_opsetid("com.microsoft", 1)]
    if op_type == "MultiHeadAttention":  # onnxruntime infers no type for its scores.
        for output in graph.output:
            output.type.tensor_type.elem_type = declared[0].type.tensor_type.elem_type
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def assert_agrees(op_type, inputs, opset, /, *, expected=None, tolerance=None, lowers=True, **attributes):
    """With onnxruntime, unless `expected` is given. Quantized results may be one step apart."""
    model, feeds = build(op_type, inputs, at=16 if op_type == "LayerNormalization" else 21, **attributes)
    expected = run_onnxruntime(model, feeds) if expected is None else expected

    def check(results):
        for actual, wanted in zip(results, expected, strict=True):
            if op_type in traits.REQUANTIZES and wanted.dtype.kind in "iu":
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
                steps = np.abs(actual.astype(int) - wanted)
                assert steps.max() <= 1
            else:
                assert_close(actual, wanted, tolerance, slack=4)

    with FallbackCount() as fallbacks:
        check(backend.run_model(model, feeds))
        check(on_device(model, feeds))
    assert not fallbacks.counts
    with load(model) as loaded:
        _assert_inferred(loaded, feeds, expected)
        if not lowers:
            return None
        lowered = lower(loaded, opset)
        assert not lowered.blockers
        result = to_proto(lowered.model)
    assert [entry.domain for entry in result.opset_import] == [""]
    onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    check(run_onnxruntime(result, feeds))
    return result


def _assert_inferred(model, feeds, expected):
    graph = model.graph
    sizes = {
        dim: size for name in feeds for dim, size in zip(graph.shape(name), feeds[name].shape, strict=True)
    }
    for name, value in zip(graph.outputs, expected, strict=True):
        assert graph.elem_type(name) == helper.np_dtype_to_tensor_dtype(value.dtype)
        for dim, size in zip(graph.shape(name), value.shape, strict=True):
            assert (dim if isinstance(dim, int) else sizes.get(dim, size)) == size
