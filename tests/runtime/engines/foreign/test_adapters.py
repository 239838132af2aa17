"""Each real runtime that is in this environment or in the cache."""

import sys

import ml_dtypes
import numpy as np
import pytest

from onnxdiff.model import load
from onnxdiff.options import RunOptions
from onnxdiff.runtime import RuntimeFailure, runtime_named
from onnxdiff.runtime.values import describe
from tests.runtime.releases import cached_releases
from tests.runtime.single_node import floats
from tests.support import parse

HERE = ["onnxruntime-optimized", f"onnxruntime@{sys.executable}", "onnx", "backend:onnxdiff.backend"]
EVERY = [*HERE, *cached_releases("onnxruntime", "openvino", "opencv", "tract", "onnx")]


def session(runtime, text, **domains):
    return runtime_named(runtime)(load(parse(text, 13, 7, **domains)), RunOptions())


@pytest.mark.parametrize("runtime", EVERY)
def test_values_go_by_name_and_come_as_declared(runtime):
    text = """g (float[3] b, float[3] a) => (float[3] z, float[3] y) {
        d = Sub (a, b)  y = Relu (d)  z = Add (d, a)
    }"""
    running, feeds = session(runtime, text), {"a": floats([1, 2, 3]), "b": floats([3, 2, 0])}
    outputs = {name: (describe(value), value.tolist()) for name, value in running.run(feeds).items()}
    assert outputs == {"z": ("float32[3]", [-1, 2, 6]), "y": ("float32[3]", [0, 0, 3])}
    assert dict(running.trace(feeds))["d"].tolist() == [-2, 0, 3]


@pytest.mark.parametrize("runtime", [*HERE, *cached_releases("onnxruntime", "openvino", "tract", "onnx")])
def test_outputs_of_other_types_keep_their_values(runtime):
    text = """g (float[3] x) => (int64 i, bool[3] b, int8[3] s, double[3] d, float16[3] h) {
        i = ArgMax <keepdims = 0> (x)  n = Neg (x)  b = Less (x, n)
        s = Cast <to = 3> (x)  d = Cast <to = 11> (x)  h = Cast <to = 10> (x)
    }"""
    outputs = session(runtime, text).run({"x": floats([1, -2, 3])}).values()
    assert [value.dtype.name for value in outputs] == ["int64", "bool", "int8", "float64", "float16"]
    assert [value.tolist() for value in outputs] == [2, [False, True, False], *[[1, -2, 3]] * 3]


@pytest.mark.parametrize("runtime", EVERY)
def test_an_operator_that_it_lacks_is_named(runtime):
    with pytest.raises(RuntimeFailure, match="Magic") as raised:
        session(runtime, "g (float[1] x) => (float[1] y) { y = own.Magic (x) }", own=1).run({"x": [1]})
    assert ".cpp" not in raised.value.cause and ".cc" not in raised.value.cause


@pytest.mark.parametrize("runtime", [*HERE, *cached_releases("onnxruntime")])
def test_strings_sequences_and_bfloat16_pass_together(runtime):
    text = """g (string[2] s, seq(float[2]) q, bfloat16[2] b)
    => (bfloat16[2] y, string[2] t, seq(float[2]) r) {
        f = Cast <to = 1> (b)
        r = SequenceInsert (q, f)
        c = ConcatFromSequence <axis = 0, new_axis = 1> (r)
        m = ReduceMax <axes = [0], keepdims = 0> (c)
        y = Cast <to = 16> (m)
        t = Identity (s)
    }"""
    feeds = {"s": ["é", ""], "q": [floats([1, 4])], "b": floats([2, -3]).astype(ml_dtypes.bfloat16)}
    y, t, r = session(runtime, text).run(feeds).values()
    assert (describe(y), y.tolist(), t.tolist()) == ("bfloat16[2]", [2, 4], ["é", ""])
    assert np.array_equal(r, [[1, 4], [2, -3]])


@pytest.mark.parametrize("runtime", cached_releases("openvino", "onnx"))
def test_bfloat16_passes(runtime):
    if runtime.startswith(("onnx==1.13", "onnx==1.14")):
        pytest.skip("its evaluator has no bfloat16")
    text = "g (bfloat16[1, 2] x) => (bfloat16[2, 1] y) { y = Transpose (x) }"
    y = session(runtime, text).run({"x": floats([[2, -3]]).astype(ml_dtypes.bfloat16)})["y"]
    assert (describe(y), y.tolist()) == ("bfloat16[2, 1]", [[2], [-3]])


@pytest.mark.parametrize("runtime", ["onnxruntime", *cached_releases("onnxruntime")])
def test_maps_pass(runtime):
    text = """g (map(string, float) x) => (seq(map(int64, float)) y) {
        v = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (x)
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [5, 7]> (v)
    }"""
    assert session(runtime, text, **{"ai.onnx.ml": 1}).run({"x": {"b": 2.0}}) == {"y": [{5: 0, 7: 2}]}
