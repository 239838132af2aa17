import math

import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, integers, op_types, refusal
from tests.support import run_onnxruntime

X = floats(2, 3, 3, 3)
EDGES = np.float32([0, -0.0, 0.5, -0.5, 1.5, -2.5, 0.49999997, 2.6, 8388609, 3e38, np.inf, -np.inf, np.nan])
INTEGER_TYPES = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, 0, 1, 6, limits.max - 1, limits.max], dtype)


@pytest.mark.parametrize(
    ("attributes", "shape", "aligned"),
    [
        ("axis=1", (3,), (3, 1, 1)),
        ("axis=1", (3, 3), (3, 3, 1)),
        ("axis=0", (2,), (2, 1, 1, 1)),
        ("axis=3", (3,), (3,)),
    ],
)
def test_old_broadcasting_lands_on_its_axis(attributes, shape, aligned):
    b = floats(*shape)
    check_conversion(
        f"y = Sub<broadcast=1, {attributes}>(x, b)", 6, 13, X - b.reshape(aligned), x=X, b=const(b)
    )


@pytest.mark.parametrize("shape", [(), (3,), (3, 1, 1), (1, 3, 3, 1), (2, 1, 3, 1), X.shape])
@pytest.mark.parametrize(("op_type", "function"), [("Sub", np.subtract), ("Less", np.less)])
def test_broadcasting_becomes_explicit(op_type, function, shape):
    b = floats(*shape, seed=1)
    check_conversion(
        f"y = {op_type}(x, b) z = {op_type}(b, x)", 13, 6, [function(X, b), function(b, X)], x=X, b=b
    )


@pytest.mark.parametrize("op_type", ["Max", "Min", "Sum", "Mean"])
def test_variadic_inputs_get_one_shape(op_type):
    check_conversion(f"y = {op_type}(a, b, c)", 13, 7, a=floats(2, 1), b=floats(3), c=floats())


def test_a_slope_stays_on_the_channels():
    slope = floats(3)
    expected = np.where(X < 0, X * slope.reshape(3, 1, 1), X)
    check_conversion("y = PRelu(x, s)", 6, 9, expected, x=X, s=const(slope))
    check_conversion("y = PRelu(x, s)", 9, 6, expected, x=X, s=const(slope.reshape(3, 1, 1)))
    check_conversion("y = PRelu(x, s)", 9, 6, np.where(X < 0, X * slope, X), x=X, s=const(slope))


def test_consumed_inputs_and_moved_defaults():
    x = np.float32([-1, 2])
    check_conversion("y = Relu<consumed_inputs=[0]>(x)", 1, 13, [np.float32([0, 2])], x=x)
    check_conversion(
        "y = Selu(x)", 1, 13, 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x)), x=x, tolerance=3e-7
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("bound", ["min=-0.5", "max=0.5"])
def test_clip_bounds_get_the_type_of_the_data(bound, dtype):
    x = np.array([-np.inf, -1, 0, 1, np.inf], dtype)
    limit = np.inf if dtype == np.float16 else np.finfo(np.float32).max
    expected = x.clip(-0.5, limit) if bound.startswith("min") else x.clip(-limit, 0.5)
    check_conversion(f"y = Clip<{bound}>(x)", 10, 13, expected, x=x)


@pytest.mark.parametrize("known", [const, np.asarray])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("bounds", ['"", high', "low, high", "high, low"])
def test_clip_bounds_go_back(bounds, dtype, known):
    x = np.array([-np.inf, -1, 0, 1, np.inf, np.nan], dtype)
    check_conversion(
        f"y = Clip(x, {bounds})", 13, 10, x=x, low=known(dtype(-0.1)), high=known(dtype(0.7)), dynamic=False
    )


def test_a_constant_bound_becomes_an_attribute():
    assert op_types(check_conversion('y = Clip(x, "", high)', 11, 10, x=X, high=const(0.5)).to_proto()) == [
        "Clip"
    ]


@pytest.mark.parametrize(
    ("node", "opset", "to"),
    [
        ("Round(x)", 11, 10),
        ("IsInf(x)", 20, 9),
        ("IsInf<detect_positive=0>(x)", 20, 9),
        ("IsNaN(x)", 13, 8),
        ("Sign(x)", 13, 8),
        ("Equal(x, other)", 13, 7),
        ("GreaterOrEqual(x, other)", 16, 10),
        ("LessOrEqual(x, other)", 16, 11),
        ("ThresholdedRelu<alpha=-0.5>(x)", 10, 9),
        ("Shrink<bias=0.2>(x)", 9, 8),
        ("Celu(x)", 12, 11),
        ("Celu<alpha=2.0>(x)", 12, 11),
        ("HardSwish(x)", 14, 11),
        ("Mish(x)", 18, 13),
    ],
)
def test_decompositions_are_right_at_the_edges(node, opset, to):
    check_conversion(f"y = {node}", opset, to, x=EDGES, other=EDGES[:, None])


@pytest.mark.parametrize(("alpha", "dtype"), [(-2.0, np.float32), (2.0, np.float64), (2.0, np.float16)])
def test_celu_of_other_types_and_signs(alpha, dtype):
    x = floats(9, dtype=dtype)
    check_conversion(
        f"y = Celu<alpha={alpha}>(x)", 28, 11, np.where(x > 0, x, alpha * np.expm1(x / alpha)), x=x
    )


def test_unsigned_values_shrink_towards_zero():
    check_conversion("y = Shrink<lambd=1.5, bias=1.0>(x)", 9, 8, x=np.uint8([0, 1, 2, 200]))


@pytest.mark.parametrize("alpha", [1.0, 1.7])
def test_swish(alpha):
    check_conversion(f"y = Swish<alpha={alpha}>(x)", 24, 13, X / (1 + np.exp(-alpha * X)), x=X)


@pytest.mark.parametrize(
    ("op_type", "function", "opset", "to"),
    [
        ("Log1p", np.log1p, 29, 13),
        ("Expm1", np.expm1, 29, 13),
        ("Sinh", np.sinh, 9, 8),
        ("Cosh", np.cosh, 9, 8),
        ("Asinh", np.arcsinh, 9, 8),
        ("Acosh", np.arccosh, 9, 8),
        ("Atanh", np.arctanh, 9, 8),
    ],
)
def test_small_results_keep_their_digits(op_type, function, opset, to):
    sizes = np.float32([1e-30, 1e-8, 1e-3, 0.3, 0.999, 1, 1.0001, 30, 89, 3e38, np.inf, np.nan])
    x = np.r_[sizes, -sizes]
    with np.errstate(all="ignore"):
        expected = function(x)
        # Dividing by the right value turns the absolute tolerance into a relative one.
        scale = np.where(np.isfinite(expected) & (expected != 0), expected, 1)
    check_conversion(
        f"r = {op_type}(x) y = Div(r, scale)", opset, to, expected / scale, x=x, scale=scale, dynamic=False
    )


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.float32([-2, 1.5]), const(3)),
        (np.float32([-1, 1.5]), np.array([2**24 + 1, 2])),
        (np.float16([2, 3]), np.float32(2.001)),
        (np.int32([9, 10]), np.float32(0.5)),
        (np.array([2**31 + 1, -3]), const(2)),
        (np.array([3, -3, 2**62 + 1, -1, 2]), np.array([39, 39, 1, -3, 0])),
    ],
)
def test_powers_of_mixed_types(x, y):
    exponent = y.array if hasattr(y, "array") else y
    expected = np.array(
        [a**b for a, b in zip(x.tolist(), np.resize(exponent, len(x)).tolist(), strict=True)], object
    )
    check_conversion("z = Pow(x, y)", 15, 11, expected.astype(x.dtype), x=x, y=y)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint16])
def test_integer_remainders(dtype, fmod):
    a, b = integers(-20, 20, 12).astype(dtype), np.array([[-3], [5]]).astype(dtype)
    check_conversion(f"y = Mod<fmod={fmod}>(a, b)", 13, 9, a=a, b=b)


def test_float_remainders():
    a, b = np.float32([5.5, -5.5, 0, 4, np.inf]), np.float32([[2], [-2], [np.inf], [0]])
    with np.errstate(all="ignore"):
        check_conversion("y = Mod(a, b)", 28, 13, np.mod(a, b), a=a, b=b)
    assert "exact remainder of floats" in refusal("y = Mod<fmod=1>(a, b)", 13, 9, a=a, b=b)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_bitwise_operators(dtype):
    nodes = "p = BitwiseAnd(a, b) q = BitwiseOr(a, b) r = BitwiseXor(a, b) s = BitwiseNot(a)"
    check_conversion(nodes, 18, 13, a=extremes(dtype), b=extremes(dtype)[:, None], dynamic=False)


@pytest.mark.parametrize("to", [13, 10])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_shifts_of_any_length(dtype, to):
    x, shift = extremes(dtype), np.array([[0], [3], [7], [8], [63], [64], [-1]]).astype(dtype)
    nodes = 'l = BitShift<direction="LEFT">(x, s) r = BitShift<direction="RIGHT">(x, s)'
    check_conversion(nodes, 28, to, [x << shift, x >> shift], x=x, s=shift, dynamic=False)


def test_bit_casts():
    x = extremes(np.int32)
    check_conversion("y = BitCast<to=12>(x)", 26, 13, x.view(np.uint32), x=x)
    assert "bits of a float" in refusal("y = BitCast<to=1>(x)", 26, 13, x.view(np.float32), x=x)


@pytest.mark.parametrize(
    ("layout", "codes", "packed"),
    [
        ("bits=3", range(8), np.uint8([136, 198, 250])),
        ("bits=5, axis=0", [[1, 31], [2, 0], [3, 16]], np.uint8([[65, 31], [12, 64]])),
        ("bits=5", [1, 2, 3], np.uint32([3137])),
        ("radix=3, group_size=5", [0, 1, 2, 0, 1, 1, 2], np.uint8([102, 7])),
        ("bits=2", [], np.uint8([])),
    ],
)
@pytest.mark.parametrize("to", [21, 9])
def test_codes_are_packed_and_unpacked(layout, codes, packed, to):
    codes, storage = np.array(codes, np.uint8), 2 if packed.itemsize == 1 else 12
    check_conversion(f"y = Pack<{layout}, output_type={storage}>(x)", 29, to, packed, x=codes)
    check_conversion(f"y = Unpack<{layout}>(x, count)", 29, to, codes, x=packed, count=len(codes))


def test_running_log_sum_exp():
    check_conversion("y = LogCumSumExp<axis=1>(x)", 29, 13, np.logaddexp.accumulate(X, 1), x=X, dynamic=False)


def test_erf_below_9_is_as_close_as_a_kernel():
    x = np.concatenate([EDGES, np.float32([*np.linspace(-6, 6, 4001), *np.geomspace(1e-30, 1, 100)])])
    result = check_conversion("y = Erf(x)", 13, 7, x=x).to_proto()
    np.testing.assert_allclose(run_onnxruntime(result, {"x": x})[0], list(map(math.erf, x)), rtol=6e-7)
    check_conversion("y = Gelu(x)", 20, 8, x=X)
    assert "double" in refusal("y = Erf(x)", 13, 8, np.zeros(2), x=np.zeros(2))


@pytest.mark.parametrize("op_type", ["Max", "Min"])
def test_extremes_of_doubles_run_at_7(op_type):
    a = EDGES.astype(float)
    check_conversion(f"y = {op_type}(a, b)", 13, 7, a=a, b=a[:, None] / 3)
