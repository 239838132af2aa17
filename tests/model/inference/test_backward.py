"""Rewrites that need a type or a rank which only the uses of a value show."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxdiff
from onnxdiff.model import load
from tests.conversion.cases import assert_same, build, check_conversion, const, floats
from tests.support import parse, run_onnxruntime

X = floats(2, 3, 4, 5)


@pytest.mark.parametrize(
    ("nodes", "opset", "to", "values"),
    [
        ("y = Clip<min=0.0, max=1.5>(t)", 10, 11, {}),
        ("c = Clip<min=0.0>(t) y = Relu(c)", 10, 13, {"x": X.astype(np.float16)}),
        ("y = Pad<pads=[0,0,0,1,0,0,0,2], value=2.5>(t)", 10, 11, {}),
        ("y = Gelu(t)", 20, 13, {}),
        ("y = Trilu(t)", 14, 13, {}),
        ("s = Softmax(t) y = Add(s, b)", 13, 9, {"b": const(floats(5))}),
        (
            "n = LayerNormalization<axis=3>(t, b) y = Transpose<perm=[1,0,2,3]>(n)",
            17,
            13,
            {"b": const(floats(5))},
        ),
        ("y = Attention(t, k, k)", 23, 18, {"k": const(floats(2, 3, 6, 5))}),
        ("y = Max(t, b)", 13, 11, {"x": X.astype(np.int64), "b": const(1)}),
        ("s = Softmax(t) p = MaxPool<kernel_shape=[2,2]>(s) y = Flatten(p)", 13, 9, {}),
    ],
)
def test_behind_a_custom_operator(nodes, opset, to, values):
    values = {"x": X, **values}
    source, [expected] = build(f"t = Identity(x) {nodes}", opset, values)
    source.graph.node[0].domain = "custom"
    source.opset_import.add(domain="custom", version=1)
    result = onnxdiff.convert(source, to=to).to_proto()
    result.graph.node[0].domain = ""
    onnx.checker.check_model(result, full_check=True)
    assert_same(run_onnxruntime(result, {"x": values["x"]})[0], expected)


@pytest.mark.parametrize(
    "use",
    [
        "y = Add(t, x)",
        "y = ReduceSum<keepdims=0, axes=[0]>(t)",
        "y = If(c) <then_branch=a () => (float[2,2] p) { p = Relu(t) }, "
        "else_branch=b () => (float[2,2] q) { q = Relu(x) }>",
    ],
)
def test_a_use_that_allows_other_ranks_is_no_clue(use):
    graph = f"g (float[2,2] x, bool c) => (float[2,2] y) {{ t = custom.Make(x) {use} }}"
    assert load(parse(graph, 11, custom=1)).graph.shape("t") is None


def test_behind_axes_that_only_a_run_knows():
    nodes = "u = Unsqueeze(x, axes) s = Softmax(u) y = Relu(s)"
    check_conversion(nodes, 13, 9, x=floats(2, 3), axes=[1])


def test_a_weight_that_a_function_absorbs_is_no_longer_passed():
    source = parse(
        """g (float s) => (float[4] y) { y = local.Unpack(w, s) }
        <domain: "local", opset_import: ["": 21]> Unpack (q, s) => (y) { y = DequantizeLinear(q, s) }""",
        21,
        local=1,
    )
    source.graph.initializer.append(numpy_helper.from_array(np.array([-8, -1, 0, 7], ml_dtypes.int4), "w"))
    result = onnxdiff.convert(source, to=19).to_proto()
    assert len(result.functions) == 1
    assert run_onnxruntime(result, {"s": np.array(0.5, np.float32)})[0].tolist() == [-4, -0.5, 0, 3.5]
