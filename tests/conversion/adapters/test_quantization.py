import ml_dtypes
import numpy as np
import pytest

from tests.conversion.cases import check_conversion, const, floats, integers, op_types, refusal

X = floats(4, 6) * 3
SCALE, HALF = np.float32(0.07), np.float16(0.07)
ROW_SCALES = np.float32([0.05, 0.1, 0.2, 0.5])
ROW_ZEROS = np.int8([0, 3, -7, 100])
QDQ = "q = QuantizeLinear{0}(x, s, z) y = DequantizeLinear{0}(q, s, z)"


@pytest.mark.parametrize(("opset", "to"), [(21, 13), (25, 10), (10, 25)])
def test_plain_pairs_stay(opset, to):
    result = check_conversion(QDQ.format(""), opset, to, x=X, s=const(SCALE), z=const(128, np.uint8))
    assert op_types(result.to_proto()) == ["QuantizeLinear", "DequantizeLinear"]


@pytest.mark.parametrize("to", [11, 9, 7])
@pytest.mark.parametrize("axis", [0, -2])
def test_per_axis(to, axis):
    check_conversion(QDQ.format(f"<axis={axis}>"), 13, to, x=X, s=const(ROW_SCALES), z=ROW_ZEROS)


@pytest.mark.parametrize("block", [3, 4])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
def test_blocks(block, dtype):
    values = {"x": X, "s": abs(floats(4, 2)) / 9, "z": integers(0, 9, 4, 2, dtype=dtype)}
    check_conversion(QDQ.format(f"<block_size={block}>"), 21, 13, **values)


def test_ties_round_to_even():
    check_conversion(
        "y = QuantizeLinear(x, s)", 10, 9, x=np.float32([0.5, 1.5, 2.5, -3, 999, np.inf]), s=np.float32(1)
    )


@pytest.mark.parametrize("scale", [const(SCALE), ROW_SCALES])
def test_the_output_type_becomes_a_zero_point(scale):
    check_conversion("y = QuantizeLinear<output_dtype=3, axis=0>(x, s)", 21, 19, x=X, s=scale)


@pytest.mark.parametrize(("opset", "to"), [(19, 13), (19, 23), (23, 21), (23, 13)])
def test_half_precision_rounds_as_before(opset, to):
    x = floats(2000, dtype=np.float16) * 2
    check_conversion("y = QuantizeLinear(x, s, z)", opset, to, x=x, s=const(HALF), z=const(0, np.int8))


def test_data_and_scale_of_different_types():
    x, integer = X.astype(np.float16), np.int32([-5, 3, 40])
    expected = np.rint(x / SCALE).clip(0, 255).astype(np.uint8)
    check_conversion("y = QuantizeLinear(x, s)", 23, 21, expected, x=x, s=SCALE)
    check_conversion("y = QuantizeLinear(x, s)", 13, 21, np.uint8([0, 2, 20]), x=integer, s=np.float32(2))


@pytest.mark.parametrize(
    ("attributes", "scale", "opset", "to"), [("<output_dtype=10>", SCALE, 23, 21), ("", HALF, 19, 13)]
)
def test_dequantizing_to_half_precision(attributes, scale, opset, to):
    q = integers(-99, 99, 5, dtype=np.int8)
    expected = (q * np.float32(scale)).astype(np.float16)
    check_conversion(f"y = DequantizeLinear{attributes}(q, s)", opset, to, expected, q=q, s=const(scale))


@pytest.mark.parametrize(
    ("name", "opset"),
    [("int4", 21), ("uint4", 23), ("uint2", 25), ("float8_e4m3fn", 19), ("float4_e2m1fn", 23)],
)
def test_narrow_weights_are_stored_wider(name, opset):
    weights, zeros = integers(0, 4, 4, 80), np.array([0, 1, 2, 1]) * ("int" in name)
    expected = ((weights - zeros[:, None]) * ROW_SCALES[:, None]).astype(np.float32)
    q, z = (const(values.astype(getattr(ml_dtypes, name))) for values in (weights, zeros))
    result = check_conversion(
        "y = DequantizeLinear<axis=0>(q, s, z)", opset, 13, expected, q=q, s=ROW_SCALES, z=z
    )
    assert ("DequantizeLinear" in op_types(result.to_proto())) == ("int" in name)


def test_blocked_4_bit_weights():
    q = const(integers(-8, 8, 4, 6).astype(ml_dtypes.int4))
    check_conversion("y = DequantizeLinear<block_size=2, axis=0>(q, s)", 21, 17, q=q, s=floats(2, 6))


def test_a_4_bit_input_is_refused():
    q = np.zeros(4, ml_dtypes.int4)
    assert "int4" in refusal("y = DequantizeLinear(q, s)", 21, 19, np.zeros(4, np.float32), q=q, s=SCALE)


def test_packed_weights_are_unpacked():
    block = np.frombuffer(np.float16(0.5).tobytes() + np.arange(32, dtype=np.int8).tobytes(), np.uint8)
    nodes = 'w = DequantizePacked<format="gguf:q8_0", shape=[32]>(packed) y = Add(x, w)'
    check_conversion(
        nodes, 29, 17, floats(32) + np.arange(32, dtype=np.float32) / 2, x=floats(32), packed=const(block)
    )


def test_dynamic_quantization():
    check_conversion("y, s, z = DynamicQuantizeLinear(x)", 11, 10, x=X)


def bytes_of(*shape, seed=0):
    return integers(0, 256, *shape, dtype=np.uint8, seed=seed)


@pytest.mark.parametrize("to", [9, 7])
def test_integer_matrix_products(to):
    a, b, zero = bytes_of(3, 400), bytes_of(400, 4), np.uint8(9)
    check_conversion("y = MatMulInteger(a, b, z, zb)", 10, to, a=a, b=b, z=zero, zb=bytes_of(4))
    values = {"a": a, "b": const(b), "z": const(zero), "s": const(SCALE), "out": np.float32(200)}
    check_conversion("y = QLinearMatMul(a, s, z, b, s, z, out, z)", 21, to, **values)


def test_half_scales_of_a_product():
    one, a = np.float16(0.5), np.uint8([[2, 4]])
    check_conversion(
        "y = QLinearMatMul(a, s, z, b, s, z, s, z)",
        21,
        13,
        np.uint8([[10]]),
        a=a,
        b=a.T,
        s=one,
        z=np.uint8(0),
    )


@pytest.mark.parametrize("channels", [2, 300])
def test_integer_convolutions_stay_exact(channels):
    x, w, zero = bytes_of(1, channels, 4, 4), const(bytes_of(3, channels, 3, 3)), const(9, np.uint8)
    check_conversion("y = ConvInteger<pads=[1,1,1,1]>(x, w, z, z)", 10, 9, x=x, w=w, z=zero)
    values = {
        "s": const(SCALE),
        "sw": const(ROW_SCALES[:3]),
        "out": np.float32(channels * 9),
        "b": np.int32([5, -900, 0]),
    }
    check_conversion("y = QLinearConv(x, s, z, w, sw, z, out, z, b)", 10, 9, x=x, w=w, z=zero, **values)
