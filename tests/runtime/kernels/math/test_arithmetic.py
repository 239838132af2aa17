import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, run
from tests.runtime.tensor_cases import FLOATS, floats, ints, pick, tensors

INF, NAN = np.inf, np.nan
# Each operator with the first opset at which onnxruntime has it, and its attributes.
UNARY = {
    **dict.fromkeys(["Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Sqrt"], (7, ())),
    **dict.fromkeys(["Acos", "Asin", "Atan", "Cos", "Sin", "Tan"], (7, ())),
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], (7, ())),
    **dict.fromkeys(["Acosh", "Asinh", "Atanh", "Cosh", "Erf", "Sign", "Sinh"], (9, ())),
    "Celu": (12, ["alpha"]),
    "Elu": (7, ["alpha"]),
    "Gelu": (20, ()),
    "HardSigmoid": (7, ["alpha", "beta"]),
    "HardSwish": (14, ()),
    "LeakyRelu": (7, ["alpha"]),
    "Mish": (18, ()),
    "Round": (11, ()),
    "Selu": (7, ["alpha", "gamma"]),
    "Shrink": (9, ["bias", "lambd"]),
    "ThresholdedRelu": (10, ["alpha"]),
}
NUMBERS = (*FLOATS, "int32", "int64")
BINARY = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], (7, NUMBERS)),
    **dict.fromkeys(["Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"], (13, NUMBERS)),
    **dict.fromkeys(["And", "Or", "Xor"], (7, ["bool"])),
    **dict.fromkeys(["BitwiseAnd", "BitwiseOr", "BitwiseXor"], (18, ["int8", "uint16", "int64"])),
    **dict.fromkeys(["Max", "Min"], (12, NUMBERS)),
    **dict.fromkeys(["Sum", "Mean"], (8, ["float32"])),
}


def operands(data, dtypes, count=2):
    dtype = pick(data, *dtypes)
    drawn = data.draw(mutually_broadcastable_shapes(num_shapes=count, max_side=3))
    return [data.draw(tensors(shape, [dtype])) for shape in drawn.input_shapes]


def without_zeros(x):
    return np.where(x == 0, 1, x)


@pytest.mark.parametrize("op_type", UNARY)
@settings(max_examples=10)
@given(data=st.data())
def test_unary_operators_match_onnxruntime(op_type, data):
    first, names = UNARY[op_type]
    attributes = {name: pick(data, None, 0.25, 1.5) for name in names}
    assert_agrees(op_type, data.draw(st.integers(first, 21)), data.draw(tensors()), **attributes)


@pytest.mark.parametrize("op_type", UNARY)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_are_rounded_once(op_type, dtype):
    x = np.linspace(-4, 4, 41).astype(dtype)
    assert_same(run(op_type, 22, x), run(op_type, 22, x.astype(np.float32)).astype(dtype))


@pytest.mark.parametrize("op_type", BINARY)
@settings(max_examples=12)
@given(data=st.data())
def test_binary_operators_match_onnxruntime(op_type, data):
    first, dtypes = BINARY[op_type]
    a, b = operands(data, dtypes)
    opset = data.draw(st.integers(first, 21))
    assert_agrees(op_type, opset, a, without_zeros(b) if op_type == "Div" else b)


@given(st.data())
def test_mod_matches_onnxruntime(data):
    a, b = operands(data, [*NUMBERS, "uint8"])
    fmod = 1 if a.dtype.kind == "f" else pick(data, 0, 1)
    assert_agrees("Mod", pick(data, 11, 13), a, without_zeros(b), fmod=fmod)


@given(st.data())
def test_pow_matches_onnxruntime(data):
    base, exponent = operands(data, ["float32"])
    types = ("float32", "float64", "int32", "int64")
    assert_agrees("Pow", 15, (abs(base) + 1).astype(pick(data, *types)), exponent.astype(pick(data, *types)))


@given(st.data())
def test_where_and_prelu_match_onnxruntime(data):
    condition, a, b = operands(data, ["float32"], 3)
    assert_agrees("Where", 16, condition > 0, a, b)
    assert_agrees("PRelu", pick(data, 7, 16), a + b, b)


@given(st.data())
def test_clip_matches_onnxruntime(data):
    x = data.draw(tensors(dtypes=[*NUMBERS, "uint8"]))
    bounds = [data.draw(st.none() | tensors((), [x.dtype])) for _ in range(2)]
    assert_agrees("Clip", 13, x, *bounds)


@pytest.mark.parametrize("opset", [7, 11, 13])
def test_clip_without_bounds_stops_at_the_limits_of_the_type(opset):
    assert_agrees("Clip", opset, floats(-INF, 1, INF, NAN))
    assert run("Clip", opset, np.float16([INF])).tolist() == [INF if opset < 11 else 65504]


@pytest.mark.parametrize("negative", [0, 1])
@pytest.mark.parametrize("positive", [0, 1])
def test_special_values_are_detected(negative, positive):
    x = floats(-INF, -1, NAN, INF)
    assert_agrees("IsInf", 10, x, detect_negative=negative, detect_positive=positive)
    assert_agrees("IsNaN", 13, x)
    assert_agrees("Sign", 13, x)


def test_erf_is_accurate_to_float32_rounding():
    magnitudes = np.concatenate([np.linspace(0, 6, 50_001), np.logspace(-30, 38, 500), [INF]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    exact = np.array([math.erf(value) for value in x.tolist()])
    np.testing.assert_allclose(run("Erf", 13, x), exact, rtol=4e-7)
    assert_same(run("Erf", 13, x.astype(np.float64)), exact)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-7), ("float64", 1e-15)])
def test_gelu_follows_both_formulas(dtype, tolerance):
    x = np.linspace(-12, 12, 40_001).astype(dtype)
    wide = x.astype(float)
    exact = [value / 2 * (1 + math.erf(value / math.sqrt(2))) for value in wide.tolist()]
    with_tanh = wide / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3)))
    np.testing.assert_allclose(run("Gelu", 20, x), exact, tolerance, tolerance)
    np.testing.assert_allclose(run("Gelu", 20, x, approximate="tanh"), with_tanh, tolerance, tolerance)


def test_activations_do_not_overflow():
    x = floats(-1e4, 1e4)
    for op_type in ("Softplus", "Mish", "Gelu", "Swish", "HardSwish"):
        assert run(op_type, 24, x).tolist() == [0, 1e4]
    assert run("Sigmoid", 13, x).tolist() == [0, 1]


def test_large_integers_stay_exact():
    large = 2**62 + 1
    assert run("Div", 14, ints(large, -large, -7), ints(1, 2, 2)).tolist() == [large, -(2**61), -3]
    assert run("Mod", 13, ints(large, -large), ints(4)).tolist() == [1, 3]
    assert run("Pow", 15, ints(3, -1, 2), ints(39, -3, -1)).tolist() == [3**39, -1, 0]
    assert run("Clip", 13, ints(large + 2), None, np.int64(large)).tolist() == [large]
    assert run("Shrink", 9, ints(large), bias=2.0).tolist() == [large - 2]


def test_mod_of_floats_takes_the_sign_of_the_divisor():
    result = run("Mod", 28, floats(-1, 0, 4, 1, -1, INF, 1), floats(3, -2, -2, INF, INF, 2, 0))
    assert_same(result, floats(2, 0, 0, 1, INF, NAN, NAN))
    assert np.signbit(result[1:3]).all()


def test_shifts_past_the_width_leave_the_sign():
    x, amounts = np.int8([-8, -8, -8, 8, 65]), np.int8([1, 8, -1, 8, 1])
    assert run("BitShift", 28, x, amounts, direction="RIGHT").tolist() == [-4, -1, -1, 0, 32]
    assert run("BitShift", 28, x, amounts, direction="LEFT").tolist() == [-16, 0, 0, 0, -126]


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_unsigned_shifts_match_onnxruntime(direction):
    assert_agrees("BitShift", 11, np.uint8([[255], [3]]), np.uint8([0, 1, 7, 8]), direction=direction)


def test_old_broadcasting_lines_up_at_the_axis():
    a, b = np.zeros((2, 2, 2), np.float32), floats(1, 2)
    for axis, shape in {0: (2, 1, 1), 1: (2, 1), None: (2,)}.items():
        assert_same(run("Add", 6, a, b, broadcast=1, axis=axis), a + b.reshape(shape))
    assert_same(run("Less", 1, a + 1, b, broadcast=1, axis=0), a + 1 < b.reshape(2, 1, 1))


def test_prelu_slope_is_per_channel_before_opset_7():
    x, slope = np.full((1, 2, 2), -1, np.float32), floats(2, 3)
    assert run("PRelu", 6, x, slope).tolist() == [[[-2, -2], [-3, -3]]]
    assert run("PRelu", 7, x, slope).tolist() == [[[-2, -3], [-2, -3]]]


def test_selu_defaults_moved_at_opset_6():
    assert_same(run("Selu", 1, floats(1), consumed_inputs=[0]), floats(1.0507))
    assert_same(run("Selu", 6, floats(1)), floats(1.05070102))


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Crop", {"border": [1, 0, 2, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0]}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", {}),
    ],
)
def test_experimental_operators_match_onnxruntime(op_type, attributes):
    x = np.linspace(-3, 3, 40, dtype=np.float32).reshape(1, 2, 4, 5)
    assert_agrees(op_type, 8, x, **attributes)


@pytest.mark.parametrize(
    ("reason", "op_type", "opset", "inputs", "attributes"),
    [
        ("division by zero", "Div", 14, [ints(1), ints(0)], {}),
        ("division by zero", "Mod", 13, [ints(1), ints(0)], {}),
        ("same shape", "Add", 6, [np.ones((2, 2)), np.ones(2)], {}),
        ("does not broadcast", "Add", 6, [np.ones(2), np.ones((2, 2))], {"broadcast": 1}),
        ("does not fit", "Add", 6, [np.ones((2, 2))] * 2, {"broadcast": 1, "axis": 1}),
        ("same shape", "Sum", 6, [floats(1, 2), floats(1)], {}),
        ("does not broadcast", "PRelu", 16, [floats(1), floats(1, 2)], {}),
        ("same shape", "SwiGLU", 28, [floats(1, 2), floats(1)], {}),
        ("approximate", "Gelu", 20, [floats(1)], {"approximate": "fast"}),
    ],
)
def test_invalid_input_is_refused(reason, op_type, opset, inputs, attributes):
    assert_refused(reason, op_type, opset, *inputs, **attributes)


@pytest.mark.parametrize("slopes", [(0.25, 1), (0, 0.5), (-1, 0.5), (2, 0.5)])
def test_prelu_with_slopes_on_both_sides_of_its_fast_path(slopes):
    assert_agrees("PRelu", 16, floats(-2, -1, 0, 3, np.inf, np.nan).reshape(3, 2), floats(*slopes))
