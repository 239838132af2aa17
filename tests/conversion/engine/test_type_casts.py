import ml_dtypes
import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, integers, op_types, refusal

BFLOAT16 = floats(2, 3).astype(ml_dtypes.bfloat16)
NEIGHBOURS = np.array([-(2**63), -(2**62) - 1, -(2**62), -1, 0, 2**62, 2**62 + 1, 2**63 - 1])


@pytest.mark.parametrize("to", [11, 7])
def test_wide_integers_are_ordered_exactly(to):
    a, b, bound = NEIGHBOURS, NEIGHBOURS[:, None], np.int64(2**62)
    nodes = """p = Max(a, b) q = Min(a, b) r = Relu(a) s = Clip(a, "", bound)
        t = Greater(a, b) u = LessOrEqual(a, b)"""
    expected = [np.maximum(a, b), np.minimum(a, b), np.maximum(a, 0), np.minimum(a, bound), a > b, a <= b]
    check_conversion(nodes, 14, to, expected, a=a, b=b, bound=const(bound))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_narrow_integers_wrap_as_before(dtype):
    a, b = (integers(1, 2**16, 20, seed=seed).astype(dtype) | 1 for seed in (0, 1))
    check_conversion(
        "p = Add(a, b) q = Sub(a, b) r = Mul(a, b) s = Div(a, b)", 14, 13, a=a, b=b, dynamic=False
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.uint64])
def test_integers_are_compared(dtype):
    a = integers(-3, 3, 9).astype(dtype)
    check_conversion("p = Equal(a, b) q = Less(a, b) r = Max(a, b)", 13, 8, a=a, b=a[:, None], dynamic=False)


@pytest.mark.parametrize("length", [3, 0])
@pytest.mark.parametrize(("dtype", "low", "high"), [(bool, False, True), (np.int8, -128, 127)])
def test_extremes_of_nothing_are_the_limits_of_the_narrow_type(dtype, low, high, length):
    x = integers(0, 2, 4, length).astype(dtype)
    nodes = "p = ReduceMax<keepdims=0>(x, axes) q = ReduceMin<keepdims=0>(x, axes)"
    check_conversion(nodes, 20, 11, [x.max(1, initial=low), x.min(1, initial=high)], x=x, axes=const([1]))


def test_strings_are_compared():
    check_conversion("y = Equal(a, b)", 19, 13, a=["a", "b", ""], b=[["b"], [""]])


def test_an_integer_slope():
    x = integers(-5, 5, 6)
    check_conversion("y = PRelu(x, s)", 9, 8, np.where(x < 0, x * 3, x), x=x, s=const([3]))


def test_integers_that_newer_versions_no_longer_take():
    x = np.int32([1, 20, 30])
    check_conversion("y = Erf(x)", 9, 13, np.int32([0, 1, 1]), x=x)
    check_conversion("y = ReduceLogSum(x)", 18, 28, np.int32([3]), x=x)


def test_bfloat16_is_computed_in_float32():
    result = check_conversion("y = Sin(x)", 22, 13, np.sin(BFLOAT16), x=BFLOAT16)
    assert op_types(result.to_proto()) == ["Cast", "Sin", "Cast"]


def test_a_type_that_an_attribute_chooses():
    check_conversion("y = EyeLike<dtype=16>(x)", 22, 13, np.eye(2, 3).astype(BFLOAT16.dtype), x=floats(2, 3))
    node = "y = ConstantOfShape<value=bfloat16[1] {16320}>(shape)"
    check_conversion(node, 20, 19, np.full((2, 3), 1.5, BFLOAT16.dtype), shape=[2, 3])


def test_an_output_that_follows_the_type_of_a_cast_input():
    certain = np.float32([0, 1]).astype(BFLOAT16.dtype)
    check_conversion("y = Bernoulli(p)", 22, 21, certain, p=certain, dynamic=False)


def test_float8_is_moved_without_saturating():
    x = np.float32([[np.inf, 1.5], [-2, np.nan]]).astype(ml_dtypes.float8_e5m2)
    check_conversion("y = Transpose(x)", 21, 19, x.T, x=x)


def test_bfloat16_crosses_subgraphs():
    nodes = """y, all = Loop<body = b (int64 i, bool go, bfloat16[2, 3] v)
        => (bool on, bfloat16[2, 3] w, bfloat16[2, 3] z) {
        on = Identity(go) w = Neg(v) z = Identity(v) }>(n, "", x)"""
    check_conversion(nodes, 16, 13, [BFLOAT16, np.stack([BFLOAT16, -BFLOAT16])], x=BFLOAT16, n=const(2))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_weights_of_newer_types_are_stored_as_what_they_are_cast_to(dtype):
    weights = integers(-4, 4, 30, 30).astype(np.float32)
    x = floats(30)
    result = check_conversion(
        "f = Cast<to=1>(w) y = Add(x, f)", 21, 11, x + weights, x=x, w=const(weights.astype(dtype))
    )
    assert op_types(result.to_proto()) == ["Add"]


def test_a_sequence_passes_through():
    check_conversion(
        "s = SequenceConstruct(x, x) t = Identity(s) y = ConcatFromSequence<axis=0>(t)", 14, 13, x=floats(2)
    )


@pytest.mark.parametrize(
    ("node", "opset", "to", "x", "expected", "reason"),
    [
        ("Neg(x)", 13, 12, BFLOAT16, -BFLOAT16, "Neg cannot take bfloat16"),
        (
            "Cast<to=17>(x)",
            19,
            18,
            floats(2),
            floats(2).astype(ml_dtypes.float8_e4m3fn),
            "cannot give float8e4m3fn",
        ),
        ("Add(x, x)", 13, 5, NEIGHBOURS, NEIGHBOURS, "Add cannot take int64"),
    ],
)
def test_types_that_no_cast_can_carry_are_refused(node, opset, to, x, expected, reason):
    assert reason in refusal(f"y = {node}", opset, to, expected, x=x)
