"""`--without` an element type, with onnxruntime as the judge."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper

import onnxdiff
from onnxdiff.model import load
from onnxdiff.opsets.types import type_name
from tests.conversion.cases import assert_same, build, const, feeds_of, floats, integers, op_types
from tests.support import cli, parse, run_onnxruntime


def without(names, nodes, opset=18, to=None, tolerance=None, dynamic=False, **values):
    source, expected = build(nodes, opset, values, dynamic=dynamic)
    return checked(source, names, feeds_of(values), expected, to, tolerance)


def checked(source, names, feeds, expected=None, to=None, tolerance=None):
    conversion = onnxdiff.convert(source, to=to, without=names, inputs=feeds)
    result = conversion.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)
    for actual, right in zip(
        run_onnxruntime(result, feeds), expected or run_onnxruntime(source, feeds), strict=True
    ):
        assert_same(actual, right, tolerance)
    notes = [f for f in conversion.report.findings if f.severity == "warning"]
    assert all(f.rule == "excluded-type-kept" for f in notes if " stays." in f.message)
    assert all((f.rule == "type-narrowed") == ("stands in" in f.message) for f in notes)
    return result, " ".join(f.message for f in notes)


def touching(model, name):
    """The operators that read or give the type, at any depth."""
    nodes = load(model).graph.executed()
    return [
        node.op_type
        for node in nodes
        if name in (type_name(node.scope.elem_type(value)) for value in (*node.inputs, *node.outputs))
    ]


def test_int64_stays_only_at_the_interface_and_where_the_schema_has_no_other():
    result, said = without(
        "int64",
        "a = Add(x, one) b = Mul(a, a) c = Reshape(b, shape) y = Gather(table, c)",
        x=integers(0, 3, 2, 3),
        one=const(1),
        shape=const([6]),
        table=const(floats(10)),
    )
    assert op_types(result) == ["Cast", "Add", "Mul", "Reshape", "Gather"]
    assert touching(result, "int64") == ["Cast", "Reshape"]
    assert "stays the type of x" in said
    assert "only int64 for `shape`, so that constant stays" in said
    assert "int32 stands in for int64" in said


def test_an_input_is_cast_once_and_the_axes_of_pad_stay():
    nodes = "a = Add(x, x) b = Mul(a, x) y = Pad(b, pads, , axes)"
    result, said = without("int64", nodes, x=integers(0, 3, 2, 3), pads=const([1, 1]), axes=const([1]))
    assert op_types(result) == ["Cast", "Add", "Mul", "Pad", "Cast"]
    assert "only int64 for `axes`" in said


def test_the_end_of_a_slice_saturates():
    nodes = "e = Unsqueeze(last, zero) y = Slice(x, one, e)"
    result, _ = without("int64", nodes, x=floats(5), last=const(2**63 - 1), zero=const([0]), one=const([1]))
    assert (op_types(result), touching(result, "int64")) == (["Slice"], [])


@pytest.mark.parametrize(("name", "value"), [("int64", np.int64(2**40)), ("double", np.float64(1e300))])
def test_a_constant_that_does_not_fit_is_refused(name, value):
    with pytest.raises(onnxdiff.ConversionError, match="does not fit"):
        without(name, "y = Add(x, big)", x=np.ones(2, value.dtype), big=const(value))


def test_a_value_that_does_not_fit_is_refused():
    with pytest.raises(onnxdiff.ConversionError, match="Mul and its replacement differ"):
        without("int64", "y = Mul(x, x)", x=np.int64([1, 2**20]))


@given(st.sampled_from([np.uint8, np.int8, np.int16, np.uint16, np.int32]), st.integers(0, 99))
def test_narrow_integers_wrap_as_before(dtype, seed):
    x, w = (integers(1, np.iinfo(dtype).max, 16, dtype=dtype, seed=seed + n) for n in range(2))
    result, _ = without(dtype.__name__, "a = Mul(x, w) b = Sub(a, x) y = Div(b, w)", x=x, w=const(w))
    assert set(touching(result, dtype.__name__)) == {"Cast"}


def test_a_cast_to_a_narrow_integer_still_wraps():
    result, _ = without("uint8", "a = Cast<to=2>(x) y = Cast<to=6>(a)", x=np.int32([-1, 7, 300]))
    assert not touching(result, "uint8")


@pytest.mark.parametrize(("name", "dtype"), [("half", np.float16), ("float64", np.float64)])
def test_floats_and_their_weights_become_float32(name, dtype):
    weight = const(floats(32, 32, dtype=dtype) / 8)
    nodes = "a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w)"
    result, _ = without(name, nodes, x=floats(2, 32, dtype=dtype), w=weight, tolerance=1e-2)
    assert op_types(result) == ["Cast", "MatMul", "Tanh", "MatMul", "Cast"]
    assert [tensor.data_type for tensor in result.graph.initializer] == [TensorProto.FLOAT]


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint8, ", z"), (np.int8, ", z"), (np.uint8, "")])
def test_quantized_values_change_their_sign(dtype, zero_point):
    result, _ = without(
        dtype.__name__,
        f"q = QuantizeLinear(x, s{zero_point}) d = DequantizeLinear(q, s{zero_point}) "
        f"v = DequantizeLinear(w, s{zero_point}) y = MatMul(d, v)",
        x=floats(2, 40) * 4,
        s=const(0.05),
        w=const(integers(0, 127, 40, 40, dtype=dtype)),
        **({"z": const(3, dtype)} if zero_point else {}),
    )
    assert op_types(result) == ["QuantizeLinear", "DequantizeLinear", "DequantizeLinear", "MatMul"]
    assert not touching(result, dtype.__name__)


def test_four_bits_become_eight_and_still_saturate():
    source = parse(
        "g (float[4] x) => (float[4] y) <float s = {0.5}> "
        "{ q = QuantizeLinear<output_dtype=22>(x, s) y = DequantizeLinear(q, s) }",
        21,
    )
    result, _ = checked(source, "int4", {"x": np.float32([-9, -1, 2, 9])}, [np.float32([-4, -1, 2, 3.5])])
    assert not touching(result, "int4")


def test_float8_weights_are_widened_and_rounding_to_it_is_refused():
    weight = const([0.5, -3, 448], onnx.helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN))
    result, _ = without(
        "float8", "v = DequantizeLinear(w, s) y = Mul(x, v)", 21, x=floats(3), w=weight, s=const(2.0)
    )
    assert not touching(result, "float8e4m3fn")
    with pytest.raises(onnxdiff.ConversionError, match="rounds as float8e4m3fn"):
        without("float8_e4m3fn", "a = Cast<to=17>(x) y = Cast<to=1>(a)", 21, x=floats(3))


@pytest.mark.parametrize("comparison", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_masks_become_arithmetic(comparison, dtype):
    nodes = f"c = {comparison}(a, b) d = Cast<to=9>(a) n = Not(d) e = Xor(c, n) "
    nodes += "f = Or(e, n) g = And(f, c) y = Where(g, a, b)"
    a, b = (integers(-1, 2, 32, seed=seed).astype(dtype) for seed in range(2))
    result, _ = without("bool", nodes, a=a, b=b)
    assert not touching(result, "bool")


def test_a_sum_of_masks_is_a_mask():
    source = parse(
        "g (bool[2] m, int64[3] at, bool[3] u) => (float[2] y) "
        '{ s = ScatterElements<reduction="add">(m, at, u) y = Cast<to=1>(s) }',
        18,
    )
    feeds = {"m": np.array([True, False]), "at": np.int64([0, 0, 1]), "u": np.array([True, True, False])}
    checked(source, "bool", feeds, [np.float32([1, 0])])


def test_values_cross_subgraphs_and_functions_in_the_substitute():
    source = parse(
        """g (float[3] x, bool c) => (float[3] y) {
            i = Cast<to=7>(x)
            n = Constant<value_int=3>()
            s = Loop<body = b (int64 k, bool go, int64[3] v) => (bool on, int64[3] w) {
                on = Identity(go) w = Add(v, i)
            }>(n, , i)
            t = If(c) <
                then_branch = yes () => (int64[3] u) { u = local.Twice(s) },
                else_branch = no () => (int64[3] z) { z = Constant<value_ints=[1, 2, 3]>() }
            >
            y = Cast<to=1>(t)
        }
        <domain: "local", opset_import: ["": 18]> Twice (p) => (q) { q = Add(p, p) }""",
        18,
        local=1,
    )
    for c in (True, False):
        result, _ = checked(source, "int64", {"x": np.float32([1, -2, 5]), "c": np.array(c)})
    assert touching(result, "int64") == ["Constant", "Loop"]


def test_a_sequence_of_the_type_is_refused():
    with pytest.raises(onnxdiff.ConversionError, match="a container of int64"):
        without("int64", "s = SequenceConstruct(x, x) y = ConcatFromSequence<axis=0>(s)", x=integers(0, 5, 2))


def test_external_weights_stay_external_at_the_models_own_opset(tmp_path):
    values = {"x": floats(2, 32, dtype=np.float16), "w": const(floats(32, 32, dtype=np.float16))}
    onnx.save(build("y = MatMul(x, w)", 18, values)[0], tmp_path / "m.onnx", save_as_external_data=True)
    assert cli("convert", tmp_path / "m.onnx", "--without", "fp16", "-o", tmp_path / "out.onnx").code == 0
    (stored,) = onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer
    assert (stored.data_type, stored.data_location) == (TensorProto.FLOAT, TensorProto.EXTERNAL)
    np.testing.assert_array_equal(numpy_helper.to_array(stored, str(tmp_path)), values["w"].array)


def test_a_half_model_with_a_float32_interface_is_judged_as_a_half_one():
    nodes = "a = Cast<to=10>(x) b = MatMul(a, a) c = Tanh(b) y = Cast<to=1>(c)"
    result, _ = without("float16", nodes, x=floats(4, 4) / 4, tolerance=1e-2)
    assert op_types(result) == ["MatMul", "Tanh", "Identity"]
