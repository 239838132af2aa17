"""Random graphs of many nodes, at random opsets, converted up and down and compared on onnxruntime."""

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdiff
from tests.conversion.cases import assert_same
from tests.conversion.random_graphs import NEWEST, OLDEST, random_model
from tests.support import run_onnxruntime

opsets = st.integers(OLDEST, NEWEST)


def convert_and_compare(model, to, feeds, expected):
    result = onnxdiff.convert(model, to=to, inputs=feeds).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    for actual, wanted in zip(run_onnxruntime(result, feeds), expected, strict=True):
        assert_same(actual, wanted, tolerance=1e-4)
    return result


@settings(max_examples=100)
@given(st.integers(0, 2**32), opsets, opsets)
def test_a_graph_computes_the_same_at_another_opset_and_back(seed, opset, to):
    model, feeds = random_model(np.random.default_rng(seed), opset)
    expected = run_onnxruntime(model, feeds)
    there = convert_and_compare(model, to, feeds, expected)
    convert_and_compare(there, opset, feeds, expected)


@settings(max_examples=15)
@given(st.integers(0, 2**32), opsets, opsets)
def test_the_same_graph_gives_the_same_bytes(seed, opset, to):
    model, _ = random_model(np.random.default_rng(seed), opset)
    first, second = (onnxdiff.convert(model, to=to, verify=False).to_proto() for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()
