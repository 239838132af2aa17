import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from onnxdiff import backend
from tests.runtime.single_node import assert_agrees, assert_refused, assert_same, build, run
from tests.runtime.tensor_cases import FLOATS, axis_of, floats, ints, pick, shapes, tensors
from tests.support import parse, run_onnxruntime

INF, NAN = np.inf, np.nan
NUMBERS = (*FLOATS, "bool", "int8", "uint8", "int16", "int32", "int64", "uint64")
GGUF_BLOCKS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "iq4_nl": (32, 18),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "iq4_xs": (256, 136),
    **{f"q{bits}_k": (256, size) for bits, size in {2: 84, 3: 110, 4: 144, 5: 176, 6: 210, 8: 292}.items()},
    **{f"iq{name}": (256, size) for name, size in {"1_s": 50, "1_m": 56, "2_xxs": 66, "2_xs": 74}.items()},
    **{f"iq{name}": (256, size) for name, size in {"2_s": 82, "3_xxs": 98, "3_s": 110}.items()},
}


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@given(tensors(dtypes=NUMBERS, low=0, high=100), st.sampled_from([*NUMBERS, object]))
def test_cast_matches_onnxruntime(x, dtype):
    assert_agrees("Cast", 13, x, to=element_type(dtype))
    assert_agrees("CastLike", 15, x, np.zeros(0, dtype))


def test_strings_are_written_and_read_as_in_onnxruntime():
    assert_agrees("Cast", 13, floats(0.1, 1e-7, 1e20, NAN, INF, -INF, -0.0), to=TensorProto.STRING)
    texts = np.array(["+INF", "-inf", "nAn", "1E8", " 0.5"], object)
    assert_agrees("Cast", 13, texts, to=TensorProto.FLOAT)
    texts = np.array(["9223372036854775807", "-3", "100.5"], object)
    assert_agrees("Cast", 13, texts, to=TensorProto.INT64)
    assert_refused("Hello", "Cast", 13, np.array(["Hello"], object), to=TensorProto.INT64)


def test_first_cast_names_its_type():
    assert_same(run("Cast", 1, floats(-1.5), to="INT64"), ints(-1))


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "INT4"])
def test_narrow_types_round_as_in_onnxruntime(name):
    to = TensorProto.DataType.Value(name)
    model = parse(f"g (float[N] x) => (float[N] y) {{ n = Cast<to={to}>(x) y = Cast<to=1>(n) }}", 21)
    feeds = {"x": np.arange(-8, 7, 1 / 32, dtype=np.float32)}
    assert_same(backend.prepare(model).run(feeds)[0], run_onnxruntime(model, feeds)[0])


@pytest.mark.parametrize(
    ("dtype", "saturated", "overflowed"),
    [
        (ml_dtypes.float8_e4m3fn, 448, NAN),
        (ml_dtypes.float8_e4m3fnuz, 240, NAN),
        (ml_dtypes.float8_e5m2, 57344, INF),
        (ml_dtypes.float8_e5m2fnuz, 57344, NAN),
        (ml_dtypes.float4_e2m1fn, 6, 6),
    ],
)
def test_narrow_floats_saturate_unless_told_not_to(dtype, saturated, overflowed):
    for saturate, limit in ((1, saturated), (0, overflowed)):
        result = run("Cast", 24, floats(1e6, -INF), to=element_type(dtype), saturate=saturate)
        assert_same(result, np.array([limit, -limit], dtype))


def test_narrow_integers_keep_the_low_bits_of_integers():
    assert run("Cast", 21, ints(9, -9, 2**40 + 1), to=TensorProto.INT4).tolist() == [-7, 7, 1]
    assert run("Cast", 21, np.array([-1], ml_dtypes.int4), to=TensorProto.UINT4).tolist() == [15]


@pytest.mark.parametrize(
    ("mode", "saturate", "expected"),
    [
        ("up", 1, [1, 2, 2, 2.0**-127, 2.0**127, NAN]),
        ("down", 1, [1, 1, 1, 2.0**-127, 2.0**127, NAN]),
        ("nearest", 0, [1, 1, 2, NAN, NAN, NAN]),
    ],
)
def test_powers_of_two_round_by_mode(mode, saturate, expected):
    x = floats(1, 1.25, 1.5, 0, INF, NAN)
    result = run("Cast", 24, x, to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    assert_same(result.astype(float), np.array(expected))


def test_bit_cast_keeps_the_bits():
    assert run("BitCast", 26, np.float32(1), to=TensorProto.INT32).tolist() == 0x3F800000
    assert run("BitCast", 26, np.array([-1], ml_dtypes.int4), to=TensorProto.FLOAT4E2M1).tolist() == [-6]
    assert_refused("same width", "BitCast", 26, np.uint8([1]), to=TensorProto.INT4)


@given(tensors(shapes(2, 3, min_side=2, max_side=5), low=-90, high=90), st.data())
def test_quantization_matches_onnxruntime(x, data):
    axis, block_size = data.draw(axis_of(x.ndim)), pick(data, 0, 0, 2, 3)
    shape = pick(data, (), (x.shape[axis],))
    if block_size:
        shape = np.take(x, range(0, x.shape[axis], block_size), axis).shape
    scale = np.asarray(data.draw(tensors(shape, low=0, high=1)) + np.float32(0.25))
    zero_point = data.draw(tensors(shape, ["int8", "uint8", "int16", "uint16"]))
    layout = {"axis": axis, "block_size": block_size}
    assert_agrees("QuantizeLinear", 21, x, scale, zero_point, **layout)
    assert_agrees("DequantizeLinear", 21, abs(x).astype(zero_point.dtype), scale, zero_point, **layout)


@given(tensors(), st.sampled_from([10, 13, 19]))
def test_per_tensor_quantization_matches_onnxruntime(x, opset):
    assert_agrees("QuantizeLinear", opset, x, np.float32(0.02))
    assert_agrees("DequantizeLinear", opset, x.astype(np.int32), floats(0.02))
    assert_agrees("DynamicQuantizeLinear", 11, x, outputs=3)


def test_quantization_divides_in_the_precision_asked_for():
    x, scale, zero_point = floats(2049), np.float16(1), np.int16(0)
    assert run("QuantizeLinear", 23, x, scale, zero_point).tolist() == [2048]
    assert run("QuantizeLinear", 23, x, scale, zero_point, precision=TensorProto.FLOAT).tolist() == [2049]


def test_scale_of_the_wrong_shape_is_refused():
    x = np.ones((2, 3), np.float32)
    assert_refused(r"needs shape \[3\]", "QuantizeLinear", 13, x, floats(1, 2))
    assert_refused("scalars", "QuantizeLinear", 10, x, floats(1, 2, 3))


@given(shapes(1, 3, max_side=9), st.data())
def test_packing_matches_whole_number_arithmetic(shape, data):
    radix, group_size = pick(data, (2, 1), (8, 1), (256, 1), (3, 5), (5, 3), (256, 7), (3, 39))
    word = np.dtype(pick(data, "uint8", "uint32"))
    encoding = (
        {"bits": radix.bit_length() - 1} if group_size == 1 else {"radix": radix, "group_size": group_size}
    )
    x = np.random.default_rng(0).integers(radix, size=shape).astype(np.uint8)
    packed = run("Pack", 29, x, axis=0, output_type=element_type(word), **encoding)
    width = (radix**group_size - 1).bit_length()
    for row in np.ndindex(shape[1:]):
        digits = enumerate(x[:, *row].tolist())
        number = sum(digit * radix ** (at % group_size) << at // group_size * width for at, digit in digits)
        assert int.from_bytes(packed[:, *row].tobytes(), "little") == number
    assert_same(run("Unpack", 29, packed, np.int64(len(x)), axis=0, **encoding), x)


def test_invalid_packing_is_refused():
    assert_refused("not below 8", "Pack", 29, np.uint8([8]), bits=3)
    assert_refused("give bits", "Pack", 29, np.uint8([1]), bits=3, radix=3)
    assert_refused("exactly 3 codes", "Unpack", 29, np.uint8([1]), np.int64(3), bits=3)
    assert_refused("digits in base 3", "Unpack", 29, np.uint8([243]), np.int64(5), radix=3, group_size=5)
    assert_refused("takes 18 bytes", "DequantizePacked", 29, np.uint8([1]), format="gguf:q4_0", shape=[32])


@pytest.mark.parametrize("name", GGUF_BLOCKS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_gguf_blocks_match_the_reference_evaluator(name):
    elements, size = GGUF_BLOCKS[name]
    count = 16384 // elements
    payload = np.random.default_rng(0).integers(256, size=count * size).astype(np.uint8)
    attributes = {"format": f"gguf:{name}", "shape": [2, count // 2 * elements]}
    model, feeds = build("DequantizePacked", 29, [payload], 1, attributes)
    assert_same(
        run("DequantizePacked", 29, payload, **attributes), ReferenceEvaluator(model).run(None, feeds)[0]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("opset", [21, 23, 24])
def test_floats_wrap_to_narrow_integers_at_every_opset(dtype, opset):
    x = np.array([-9, -1, 7, 20], dtype)
    assert run("Cast", opset, x, to=TensorProto.UINT4).tolist() == [7, 15, 7, 4]
    assert run("CastLike", opset, x, np.zeros(1, ml_dtypes.int4)).tolist() == [7, -1, 7, 4]
