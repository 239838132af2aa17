"""Checking an adapter on a few nodes in ONNX text form, with onnxruntime as the judge.

    check_conversion("y = Squeeze(x, axes)", 13, 11, x=floats(2, 1), axes=const([1]))

Keywords are the values that the nodes read: graph inputs, or initializers when wrapped in `const`.
The values that no node reads are the outputs.
"""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

import onnxdiff
from onnxdiff.conversion.engine.model_versions import ir_version_for
from onnxdiff.opsets.domains import ML_DOMAIN
from onnxdiff.opsets.schemas import newest_opset
from tests.support import parse, run_onnxruntime

ONNXRUNTIME_OPSETS = range(7, 27)
"""Those that every supported onnxruntime should have kernels for."""


class Const(NamedTuple):
    array: np.ndarray


def const(value, dtype=None):
    return Const(as_array(value, dtype))


def as_array(value, dtype=None):
    """Python floats become float32."""
    array = np.asarray(value, dtype)
    if dtype is None and not hasattr(value, "dtype") and array.dtype.kind == "f":
        return array.astype(np.float32)
    return array.astype(object) if array.dtype.kind == "U" else array


def floats(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape) * 2).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype))


def op_types(model):
    return [node.op_type for node in model.graph.node]


def feeds_of(values):
    return {name: as_array(value) for name, value in values.items() if not isinstance(value, Const)}


def build(nodes, opset, values, expected=None, *, dynamic=False):
    """The model, and its outputs: `expected`, or else what onnxruntime computes."""
    opsets = _opsets(opset)
    if any(version > newest_opset(domain) for domain, version in opsets.items()):
        pytest.skip("the installed onnx does not have this opset")
    ir_version = max(4, *(ir_version_for(*entry) for entry in opsets.items()))
    model = parse(f"g () => () {{ {nodes} }}", opsets.pop(""), ir_version, **opsets)
    graph, feeds = model.graph, feeds_of(values)
    graph.initializer.extend(numpy_helper.from_array(values[n].array, n) for n in values if n not in feeds)
    graph.input.extend(_described(name, array, dynamic) for name, array in feeds.items())
    read = {name for node in graph.node for name in node.input}
    names = [name for node in graph.node for name in node.output if name and name not in read]
    if expected is None:
        graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        expected = run_onnxruntime(model, feeds)
        del graph.output[:]
    expected = [as_array(array) for array in (expected if isinstance(expected, list) else [expected])]
    graph.output.extend(_described(*output, dynamic) for output in zip(names, expected, strict=True))
    return model, expected


def check_conversion(nodes, opset, to, /, expected=None, dynamic=True, tolerance=None, **values):
    """Convert with verification, and compare the result with the source on onnxruntime.

    Opsets are numbers, or {domain: number}. `expected`, an array or a list of them, stands in for a source
    that onnxruntime cannot run; only then may the bundled runtime stand in for a result that it cannot run.
    With `dynamic`, all is done again with no fixed dimension. Returns the conversion of the fixed model.
    """
    if any(version > newest_opset(domain) for domain, version in _opsets(to).items()):
        pytest.skip("the installed onnx does not have this opset")
    feeds, conversions = feeds_of(values), []
    for is_dynamic in (False, True)[: 1 + dynamic]:
        source, wanted = build(nodes, opset, values, expected, dynamic=is_dynamic)
        # To verification, agreement on empty outputs is inconclusive.
        is_conclusive = any(array.size for array in wanted)
        conversions.append(onnxdiff.convert(source, to=to, verify=is_conclusive, inputs=feeds))
        result = conversions[-1].to_proto()
        onnx.checker.check_model(result, full_check=True)
        for actual, right in zip(_run(result, feeds, expected is not None), wanted, strict=True):
            assert_same(actual, right, tolerance)
    return conversions[0]


def refusal(nodes, opset, to, /, expected=None, dynamic=False, **values):
    """The message with which the conversion, or a node that breaks its schema, is refused."""
    source, _ = build(nodes, opset, values, expected, dynamic=dynamic)
    with pytest.raises((onnxdiff.ConversionError, onnxdiff.InputError)) as refused:
        onnxdiff.convert(source, to=to, verify=False)
    return str(refused.value)


def notes(nodes, opset, to, /, expected=None, dynamic=False, **values):
    """The messages of the conversion's `meaning-chosen` findings, in one string."""
    source, _ = build(nodes, opset, values, expected, dynamic=dynamic)
    findings = onnxdiff.convert(source, to=to, verify=False).report.findings
    return " ".join(finding.message for finding in findings if finding.rule == "meaning-chosen")


def assert_same(actual, expected, tolerance=None):
    actual = as_array(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = {8: 1e-9, 4: 1e-5}.get(expected.itemsize, 1e-2) if tolerance is None else tolerance
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)


def _run(model, feeds, may_stand_in):
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    values = [*model.graph.input, *model.graph.output]
    is_numpy = all(value.type.tensor_type.elem_type < onnx.TensorProto.BFLOAT16 for value in values)
    try:
        if not may_stand_in or (is_numpy and opset in ONNXRUNTIME_OPSETS):
            return run_onnxruntime(model, feeds)
    except onnxruntime_errors.NotImplemented:
        if not may_stand_in:
            raise
    return list(onnxdiff.backend.prepare(model).run(feeds))


def _opsets(opset):
    if isinstance(opset, int):
        return {"": opset}
    return {"": 18, **opset} if ML_DOMAIN in opset else dict(opset)


def _described(name, array, dynamic):
    # The length of AffineGrid's `size` is a rank, which no form of it can leave open.
    shape = [f"{name}_{axis}" for axis in range(array.ndim)] if dynamic and name != "size" else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
