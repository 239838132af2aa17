"""Constants, ranges, casts, random operators and the removed experimental ones."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxdiff
from tests.conversion.cases import check_conversion, const, floats, op_types
from tests.support import parse, run_onnxruntime

X = floats(1, 2, 4, 5)


@pytest.mark.parametrize("to", [11, 7])
@pytest.mark.parametrize(
    "value",
    ["value_int=3", "value_ints=[1, 2]", "value_float=1.5", "value_floats=[2.0]", 'value_strings=["a"]'],
)
def test_constants_with_each_value_attribute(value, to):
    check_conversion(f"y = Constant<{value}>()", 13, to, dynamic=False)


def test_a_sparse_constant_becomes_dense():
    model = parse("g () => (float[3] y) { y = Constant() }", 11)
    parts = map(numpy_helper.from_array, (np.float32([5]), np.array([1])))
    model.graph.node[0].attribute.append(
        helper.make_attribute("sparse_value", helper.make_sparse_tensor(*parts, [3]))
    )
    assert run_onnxruntime(onnxdiff.convert(model, to=10).to_proto(), {})[0].tolist() == [0, 5, 0]


def test_an_integer_constant_becomes_an_initializer():
    result = check_conversion("s = Constant<value_ints=[8, 5]>() y = Reshape(x, s)", 13, 8, x=X).to_proto()
    assert op_types(result) == ["Reshape"]


def test_integer_constants_in_a_function_are_cast_from_doubles():
    text = """g (int64[2] x) => (int64[2] y) { y = local.Offset(x) }
        <domain: "local", opset_import: ["": 13]>
        Offset (a) => (b) { c = Constant<value_ints=[-4611686018427387905, 3]>() b = Add(a, c) }"""
    result = onnxdiff.convert(parse(text, 13, local=1), to=8).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert run_onnxruntime(result, {"x": np.array([0, 1])})[0].tolist() == [-(2**62) - 1, 4]


def test_a_node_with_a_doc_string_is_not_swept():
    model = parse("g (float[2] x) => (float[1] y) { a = Constant<value_ints=[0]>() y = ReduceMax(x, a) }", 18)
    model.graph.node[0].doc_string = "the batch axis"
    assert onnxdiff.convert(model, to=13).to_proto().graph.node[0].doc_string == "the batch axis"


@pytest.mark.parametrize("to", [19, 8, 7])
def test_a_filled_shape(to):
    check_conversion("y = ConstantOfShape<value=int32[1] {7}>(shape)", 20, to, shape=[2, 3], dynamic=to > 7)


@pytest.mark.parametrize("to", [10, 8])
@pytest.mark.parametrize("bounds", [np.int32([10, 3, -3]), np.float32([1, 2.2, 0.25]), np.array([4, 2, 1])])
def test_ranges(bounds, to):
    check_conversion("y = Range(a, b, c)", 11, to, dynamic=False, **dict(zip("abc", bounds, strict=True)))


def test_a_half_range_counts_in_float32():
    expected = np.arange(2040, 2060, dtype=np.float32).astype(np.float16)
    check_conversion(
        "y = Range(a, b, c)", 27, 21, expected, a=np.float16(2040), b=np.float16(2060), c=np.float16(1)
    )


def test_casts_name_their_type_in_each_way():
    check_conversion('y = Cast<to="INT32">(x)', 1, 13, X.astype(np.int32), x=X)
    check_conversion("y = Cast<to=6>(x)", 13, 5, X.astype(np.int32), x=X)
    result = check_conversion("a = Cast<to=10, saturate=1>(x) y = CastLike(x, a)", 19, 13, x=X)
    assert set(op_types(result.to_proto())) == {"Cast"}


def test_infinity_saturates_across_opset_24():
    x = np.float32([np.inf, -np.inf, 1])
    expected = np.float32([240, -240, 1]).astype(ml_dtypes.float8_e4m3fnuz)
    assert op_types(check_conversion("y = Cast<to=18>(x)", 24, 21, expected, x=x).to_proto()) == [
        "Clip",
        "Cast",
    ]
    findings = check_conversion("y = Cast<to=18>(x)", 21, 24, expected, x=x).report.findings
    assert any("FNUZ" in finding.message for finding in findings)


@pytest.mark.parametrize(("opset", "to"), [(7, 10), (7, 13), (10, 7), (13, 11), (13, 7)])
def test_a_dropout_mask_keeps_its_type_and_values(opset, to):
    check_conversion("y, mask = Dropout(x)", opset, to, x=X)


@pytest.mark.parametrize("ratio", [const(0.25), np.float32(0.25)])
def test_dropout_outside_training_stays_one_node(ratio):
    result = check_conversion("y = Dropout(x, r, t)", 13, 11, x=X, r=ratio, t=const(False))
    assert op_types(result.to_proto()) == ["Dropout"]


def test_is_test_comes_and_goes():
    check_conversion("y = Dropout<is_test=1>(x)", 6, 13, X, x=X)
    check_conversion("y = Dropout<ratio=0.3>(x)", 7, 6, X, x=X)


@pytest.mark.parametrize(
    ("node", "opset", "to", "value"),
    [
        ("Dropout<ratio=0.75>(x)", 6, 13, 1),
        ("Dropout<ratio=0.75>(x)", 6, 9, 1),
        ("Dropout<seed=3>(x, ratio, training)", 13, 11, 1),
        ("Bernoulli(x)", 15, 13, 1),
    ],
)
def test_random_operators_keep_their_distribution(node, opset, to, value):
    constants = "<float ratio = {0.75}, bool training = {1}>"
    model = parse(f"g (float[20000] x) => (float[20000] y) {constants} {{ y = {node} }}", opset)
    feeds = {"x": np.full(20000, 0.25, np.float32)}
    (y,) = run_onnxruntime(onnxdiff.convert(model, to=to, inputs=feeds).to_proto(), feeds)
    assert set(y.tolist()) == {0, value}
    assert y.mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Affine<alpha=2.0, beta=1.0>(x)", 2 * X + 1),
        ("Scale<scale=3.0>(x)", 3 * X),
        ("ImageScaler<scale=2.0, bias=[1.0, -1.0]>(x)", 2 * X + np.float32([[[1]], [[-1]]])),
        ("ScaledTanh<alpha=2.0, beta=0.5>(x)", 2 * np.tanh(X / 2)),
        ("ParametricSoftplus<alpha=2.0, beta=0.5>(x)", 2 * np.log1p(np.exp(X / 2))),
        ("ThresholdedRelu<alpha=0.5>(x)", X * (X > 0.5)),
        ("Crop<border=[1, 2, 0, 1]>(x)", X[..., 2:-1, 1:]),
        ("Crop<border=[1, 2, 0, 0], scale=[1, 3]>(x)", X[..., 2:3, 1:4]),
        ("DynamicSlice(x, start, end, axes)", X[..., 1:3]),
        ("ConstantFill<value=2.0, dtype=6, extra_shape=[2]>(x)", np.full((*X.shape, 2), 2, np.int32)),
        ("ConstantFill<input_as_shape=1>(end)", np.zeros(3, np.float32)),
        ("GivenTensorFill<values=[1.0, 2.0], shape=[2, 1]>()", np.float32([[1], [2]])),
    ],
)
@pytest.mark.parametrize("to", [9, 13])
def test_removed_operators_are_replaced(node, expected, to):
    check_conversion(
        f"y = {node}", 8, to, expected, x=X, start=const([1]), end=const([3]), axes=const([3]), dynamic=False
    )


def test_types_are_known_behind_a_removed_operator():
    check_conversion("a = Scale<scale=2.0>(x) y = Clip<min=0.0>(a)", 8, 11, np.maximum(2 * X, 0), x=X)
