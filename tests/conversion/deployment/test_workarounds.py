import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxdiff.conversion.deployment.remedies import FOR_ANY_MODEL, for_node
from onnxdiff.conversion.deployment.workarounds import BY_OPERATOR
from onnxdiff.model import load
from onnxdiff.model.io.writing import to_proto
from tests.support import parse, run_onnxruntime

CONSTANTS = """float zero = {0}, float[4] row = {1, 0, -1, 2}, float[3] three = {1, 2, 3},
    int64[2] axes = {0, -1}, bool[4] mask = {1, 0, 0, 1},
    int64[1] first = {0}, int64[2, 2] picks = {0, 2, -1, 1}, int64[4] wide = {2, 1, 1, 1},
    int64[2] starts = {-1, -9}, int64[2] ends = {-9, 9}, int64[2] steps = {-1, 2},
    int64[4] sevens = {8, -7, 0, 3}, int64[3] zeros = {0, 0, 0}, int64[3] unique = {-1, 0, 2},
    float[2, 2] square = {5, 6, 7, 8},
    float[3, 1, 2] kernel = {1, 2, 3, 4, 5, 6}, float[4, 1] column = {1, 2, 3, 4}"""
LOGIC = "a = Greater(x, zero) b = Less(x, row) "
CASES = [
    "y = IsNaN(x)",
    "y = Cast<to = 9>(x)",
    "y = Cast<to = 1>(x)",
    "b = Less(x, row) i = Cast<to = 7>(b) j = Sub(i, sevens) y = Div(j, wide)",
    "y = Transpose<perm = [0, 1, 2]>(x)",
    "y = Sub(x, row)",
    "y = MatMul(x, column)",
    "y = MatMul(x, row)",
    "y = MatMul(three, x)",
    "y = MatMul(row, row)",
    'u = Gather<axis = 1>(column, zeros) y = ScatterElements<axis = -2, reduction = "add">(u, picks, square)',
    "y = ScatterElements(row, unique, three)",
    "y = Softmax<axis = -2>(x)",
    "y = Gather<axis = -2>(x, picks)",
    "y = ReduceMean<keepdims = 0>(x, axes)",
    "y = ReduceSum(x)",
    "y = Conv<group = 3, pads = [1, 2], strides = [2], dilations = [2]>(x, kernel)",
    "y = ConvTranspose<group = 3, strides = [2], output_padding = [1]>(x, kernel)",
    "y = AveragePool<kernel_shape = [2], pads = [0, 1]>(x)",
    "y = InstanceNormalization(x, three, three)",
    "y = Unsqueeze(x, axes)",
    "u = Unsqueeze(x, axes) y = Squeeze(u, axes)",
    "d = Div(x, zero) y = IsInf(d)",
    "d = Div(x, zero) y = IsInf<detect_positive = 0>(d)",
    "b = Less(x, row) i = Cast<to = 7>(b) y = CumSum<reverse = 1>(i, first)",
    "i = Cast<to = 9>(x) f = Cast<to = 1>(i) y = ArgMax<axis = -2, keepdims = 0>(f)",
    "y = Slice(x, starts, ends, axes, steps)",
    "y = Slice(x, ends, starts, , steps)",
    "y = Expand(x, wide)",
    f"{LOGIC} y = Expand(a, wide)",
]
VALUES = st.lists(st.sampled_from([0, -1, 0.25, 2, 7.5, np.nan]), min_size=24, max_size=24)


def source_of(body):
    model = parse(f"g (float[2, 3, 4] x) => (float y) <{CONSTANTS}> {{ {body} }}", 18)
    model.graph.output[0].ClearField("type")
    return load(model)


def workarounds_of(source):
    return [remedy for remedy in for_node(source.graph.nodes[-1], source) if remedy.find]


@pytest.mark.parametrize("body", CASES)
@settings(max_examples=5)
@given(VALUES)
def test_each_form_gives_what_onnxruntime_gives_for_the_node(body, values):
    source, feeds = source_of(body), {"x": np.array(values, np.float32).reshape(2, 3, 4)}
    (expected,) = run_onnxruntime(source.proto, feeds)
    assert workarounds_of(source)
    for remedy in workarounds_of(source):
        (actual,) = run_onnxruntime(to_proto(remedy.apply(source)), feeds)
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


def test_each_form_has_a_case():
    tried = {remedy.does.partition(" ")[2] for body in CASES for remedy in workarounds_of(source_of(body))}
    assert tried == {each.does.partition(" ")[2] for forms in BY_OPERATOR.values() for each in forms}


def test_an_input_of_which_only_the_shape_is_read_counts_as_unused():
    source = load(parse("g (float[2] x, float[2] u) => (float[2] y) { s = Shape(u) y = Reshape(x, s) }", 18))
    result = next(remedy for remedy in FOR_ANY_MODEL if "unused" in remedy.does).apply(source)
    assert [node.inputs[0] for node in result.graph.nodes if node.op_type == "Identity"] == ["u"]


def test_bool_constants_are_stored_as_floats():
    source, feeds = source_of("y = Where(mask, x, zero)"), {"x": np.ones((2, 3, 4), np.float32)}
    result = next(remedy for remedy in FOR_ANY_MODEL if "bool" in remedy.does).apply(source).proto
    assert 9 not in {tensor.data_type for tensor in result.graph.initializer}
    assert np.array_equal(run_onnxruntime(result, feeds), run_onnxruntime(source.proto, feeds))


@pytest.mark.parametrize("words", ["bool constants", "its own small constants", "constants are folded"])
def test_a_model_of_ir_version_3_stays_valid(words):
    proto = parse(
        """g (float[2] x, bool go, bool[2] m, float[2] c) => (float[2] y)
        <bool[2] m = {1, 0}, float[2] c = {1, 2}> {
            n = Neg(c) a = Add(x, c) b = Where(m, a, n)
            y = If(go) <
                then_branch = t (float[2] k) => (float[2] p) <float[2] k = {3, 4}> { p = Add(b, k) },
                else_branch = e () => (float[2] q) { q = Abs(b) }>
        }""",
        9,
        3,
    )
    result = to_proto(next(remedy for remedy in FOR_ANY_MODEL if words in remedy.does).apply(load(proto)))
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.input] == ["x", "go"]
    assert run_onnxruntime(result, {"x": np.float32([5, 6]), "go": np.array(True)})[0].tolist() == [9, 2]
