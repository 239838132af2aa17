import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import checker, parser

import onnxdiff

SPLITS_HEADS = """
<ir_version: 8, opset_import: ["": 17]>
g (float[batch, length, 4] x) => (float[batch, length, 2, 2] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[2] heads = {2, 2}> {
    shape = Shape(x)
    outer = Slice(shape, zero, two)
    wanted = Concat<axis = 0>(outer, heads)
    split = Reshape(x, wanted)
    again = Shape(split)
    ones = ConstantOfShape<value = float[1] {1}>(again)
    y = Add(split, ones)
}
"""


def static(text, **options):
    with onnxdiff.convert(parser.parse_model(text), static=True, **options) as conversion:
        model = conversion.to_proto()
    checker.check_model(model, full_check=True)
    return model, conversion.report


def run(model, **feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def sizes(value):
    return [size.dim_value or size.dim_param for size in value.type.tensor_type.shape.dim]


@given(st.integers(1, 4), st.integers(1, 5))
def test_shape_arithmetic_goes_and_the_results_stay(batch, length):
    model, _ = static(SPLITS_HEADS, dims={"batch": batch, "length": length})
    assert [node.op_type for node in model.graph.node] == ["Reshape", "Add"]
    assert sizes(model.graph.input[0]) == [batch, length, 4]
    assert sizes(model.graph.output[0]) == sizes(model.graph.value_info[0]) == [batch, length, 2, 2]
    x = np.arange(batch * length * 4, dtype=np.float32).reshape(batch, length, 4)
    assert np.array_equal(run(model, x=x), x.reshape(batch, length, 2, 2) + 1)


def test_the_sizes_may_come_from_a_sample():
    model, report = static(SPLITS_HEADS, inputs={"x": np.ones((3, 2, 4), np.float32)}, to=13)
    assert sizes(model.graph.input[0]) == [3, 2, 4]
    assert [f.subject for f in report.findings if f.rule == "shape-fixed"] == ["x", "y"]


def test_no_size_is_made_up():
    with pytest.raises(onnxdiff.InputError, match="needs a size for length"):
        static(SPLITS_HEADS, dims={"batch": 1})


@pytest.mark.parametrize(("count", "op_type"), [(1, "Neg"), (3, "Abs")])
def test_an_if_on_a_size_becomes_its_branch(count, op_type):
    text = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[n] x) => (float[n] y) <int64 one = {1}> {
        size = Size(x)
        is_one = Equal(size, one)
        y = If(is_one) <
            then_branch = a () => (float[n] z) { z = Neg(x) },
            else_branch = b () => (float[n] z) { z = Abs(x) }
        >
    }
    """
    model, _ = static(text, dims={"n": count})
    assert [node.op_type for node in model.graph.node] == [op_type, "Identity"]


def test_quantized_weights_stay_quantized():
    text = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[n, 2] x) => (float[n, 2] y) <int8[2] w = {1, 2}, float s = {0.5}> {
        d = DequantizeLinear(w, s)
        y = Mul(x, d)
    }
    """
    assert [node.op_type for node in static(text, dims={"n": 2})[0].graph.node] == ["DequantizeLinear", "Mul"]


def test_sizes_are_followed_through_onnxruntimes_operators():
    text = """
    <ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[n, 2] x) => (float[n, 2] y) {
        a = com.microsoft.Gelu(x)
        shape = Shape(a)
        y = Reshape(a, shape)
    }
    """
    assert [node.op_type for node in static(text, dims={"n": 2})[0].graph.node] == ["Gelu", "Reshape"]


def test_a_size_that_depends_on_values_is_reported():
    text = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[n] x) => (int64[1, found] y) {
        places = NonZero(x)
        y = Neg(places)
    }
    """
    model, report = static(text, dims={"n": 4})
    assert sizes(model.graph.output[0]) == [1, "found"]
    assert [f.subject for f in report.findings if f.rule == "shape-stays-open"] == ["NonZero"]


def test_sizes_that_the_model_rejects_are_no_pass():
    text = """
    <ir_version: 8, opset_import: ["": 17]>
    g (float[n] x) => (float[a, 2] y) <int64[2] pairs = {-1, 2}> { y = Reshape(x, pairs) }
    """
    with pytest.raises(onnxdiff.VerificationError, match="Could not verify the fixed shapes"):
        static(text, dims={"n": 3})


def test_every_given_sample_is_verified():
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"""
    good, bad = ({"x": np.ones(3, np.float32), "i": np.array([index])} for index in (0, 7))
    static(text, inputs=[good, good])
    with pytest.raises(onnxdiff.VerificationError, match="sample 2"):
        static(text, inputs=[good, bad])


def test_a_sample_of_another_size_is_named():
    with pytest.raises(onnxdiff.InputError, match="sample 2"):
        static(SPLITS_HEADS, inputs=[{"x": np.ones((count, 2, 4), np.float32)} for count in (1, 2)])
