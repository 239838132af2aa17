"""Rewrites on the values and sizes that break them: exact where that is cheap, and reported where not."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdiff
from tests.conversion.cases import build, check_conversion, const, floats, notes, op_types
from tests.support import rules_of, run_onnxruntime

NAN, INF = np.nan, np.inf
LOWEST = np.finfo(np.float32).min
EMPTY = const(np.zeros(0, np.float32))
EVERY_ROW = np.float32(list(itertools.product([NAN, INF, -INF, 1], repeat=4)))
IMAGE, HEADS = floats(1, 1, 7, 7), floats(1, 1, 3, 4)
QKV = {"q": HEADS, "k": floats(1, 1, 3, 4, seed=1), "v": floats(1, 1, 3, 4, seed=2)}


@pytest.mark.parametrize(("dtype", "to"), [("int8", 12), ("uint8", 10), ("int8", 8), ("int16", 19)])
@pytest.mark.parametrize("zero", [0, 3])
def test_nan_quantizes_to_the_lowest_value(dtype, to, zero):
    x, limits = np.float32([[NAN, INF], [-INF, 0.625]]), np.iinfo(dtype)
    expected = np.array([[limits.min, limits.max], [limits.min, 2 + zero]], dtype)
    parameters = {"s": const([0.5, 0.25]), "z": const([0, zero], dtype)}
    check_conversion("y = QuantizeLinear(x, s, z)", 21, to, expected, x=x, **parameters)


def check_exact(nodes, opset, to, dynamic=True, **values):
    """Verification compares the result with the bundled runtime, so that agrees with onnxruntime too."""
    conversion = check_conversion(nodes, opset, to, dynamic=dynamic, **values)
    assert "meaning-chosen" not in rules_of(conversion.report)


def spoiled(x, *values):
    """With these values spread over it, from the first element to the last."""
    x = x.copy()
    x.flat[np.linspace(0, x.size - 1, len(values)).astype(int)] = values
    return x


@pytest.mark.parametrize("to", [10, 9, 8])
@pytest.mark.parametrize("k", [2, 4])
def test_nan_comes_after_infinity_among_the_smallest(to, k):
    order = EVERY_ROW.argsort(kind="stable")[:, :k]
    expected = [np.take_along_axis(EVERY_ROW, order, 1), order]
    check_exact("y, at = TopK<largest=0>(x, k)", 11, to, expected=expected, x=EVERY_ROW, k=const([k]))


@pytest.mark.parametrize(("to", "dtype"), [(11, "float16"), (11, "float32"), (9, "float64"), (8, "float32")])
@pytest.mark.parametrize("search", ["ArgMax<axis=1", "ArgMin<axis=-1, keepdims=0"])
def test_the_last_extreme_among_nan(search, to, dtype):
    check_exact(f"y = {search}, select_last_index=1>(x)", 13, to, x=EVERY_ROW.astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_sign_of_nan(dtype):
    check_exact("y = Sign(x)", 13, 8, x=np.array([NAN, INF, -INF, 0, 2], dtype))


@pytest.mark.parametrize("to", [10, 8])
@pytest.mark.parametrize("x", [[INF, 1, -2], [-INF, 1, -2], [INF, -INF, 1], [1, NAN, -2], [NAN], [0, 0]])
def test_a_range_that_is_not_finite_is_quantized(x, to):
    check_conversion("y, s, z = DynamicQuantizeLinear(x)", 11, to, x=np.float32(x))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("transformation", ["half_pixel", "align_corners"])
@pytest.mark.parametrize("scales", [[3, 2], [1.5, 0.6]])
def test_resize_spreads_what_is_not_finite_as_onnxruntime_does(mode, transformation, scales):
    nodes = f'y = Resize<mode="{mode}", coordinate_transformation_mode="{transformation}">(x, "", s)'
    check_exact(
        nodes, 13, 10, x=spoiled(floats(1, 2, 9, 10), -INF, NAN, INF, INF), s=const([1, 1, *scales], "f4")
    )


def test_resize_to_open_sizes_keeps_nan_within_its_image():
    values = {"x": spoiled(floats(2, 2, 3, 3), 0, INF, NAN), "n": np.int64([2, 2, 6, 5])}
    check_conversion('y = Resize<mode="linear">(x, "", "", n)', 13, 10, dynamic=False, **values)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample_of_what_is_not_finite(mode, padding, aligned):
    nodes = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, g)'
    grid = spoiled(floats(1, 6, 6, 2), NAN, INF, -INF, 1)
    check_conversion(nodes, 16, 13, x=spoiled(floats(1, 3, 5, 5), 0, NAN, INF), g=grid)


@pytest.mark.parametrize("value", [NAN, INF])
def test_a_transform_of_what_is_not_finite_is_nan(value):
    signal = spoiled(floats(2, 12, 1), value)
    check_exact("y = DFT<onesided=1>(x)", 17, 16, dynamic=False, x=signal)
    check_exact("y = STFT(x, n, w)", 17, 16, x=signal, n=const(2), w=const(floats(6)))
    check_conversion("y = DFT(x)", 17, 16, x=spoiled(floats(2, 8, 1), NAN))


@pytest.mark.parametrize("to", [10, 8])
@pytest.mark.parametrize(
    ("start", "limit", "delta"),
    [
        (17 * 10**17, 17 * 10**17 + 1000, 100),
        (0, 2**62 + 1, 2**62),
        (2**60 + 7, 2**60, -3),
        (10, -(2**63), 1),
        (-(2**62) - 5, 2**62 + 2**20, 2**62),
    ],
)
def test_a_range_of_large_integers(to, start, limit, delta):
    bounds = {"a": np.int64(start), "b": np.int64(limit), "c": np.int64(delta)}
    check_conversion("y = Range(a, b, c)", 11, to, np.int64(range(start, limit, delta)), **bounds)


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [("bij,bij->b", (2, 1, 4), (2, 4, 1)), ("ij,jk", (2, 1), (3, 2)), ("ji,kj", (3, 2), (2, 1))],
)
def test_an_open_einsum_axis_of_one_broadcasts(equation, a, b):
    check_conversion(f'y = Einsum<equation="{equation}">(a, b)', 12, 11, a=floats(*a), b=floats(*b))


def test_einsum_axes_of_one_name_are_not_expanded():
    source, _ = build('y = Einsum<equation="ij,kj">(a, a)', 12, {"a": floats(2, 3)}, dynamic=True)
    assert op_types(onnxdiff.convert(source, to=11).to_proto()) == ["Transpose", "MatMul"]


@pytest.mark.parametrize(("op", "opset"), [("LayerNormalization", 17), ("RMSNormalization", 23)])
def test_doubles_are_normalized_as_doubles(op, opset):
    values = {"x": floats(2, 6, dtype=np.float64) * 1e25 + 1.7e34, "s": const(np.ones(6))}
    check_conversion(f"y = {op}(x, s)", opset, 16, tolerance=1e-6, **values)
    assert "stash_type" in notes(f"y = {op}(x, s)", opset, 16, **values)


@settings(max_examples=10)
@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["floor", "round_prefer_floor"]))
def test_the_removed_transformation_picks_the_same_pixels(old, new, rounding):
    sampling = f'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="{rounding}"'
    for size, count in ((old, new), (80, 24)):
        x, sizes = np.arange(size, dtype=np.float32)[None], const([1, count])
        check_conversion(f"y = Resize<{sampling}>(x, e, e, n)", 11, 13, x=x, e=EMPTY, n=sizes)


def test_gelu_of_a_large_negative_value_is_zero_without_erf():
    check_conversion("y = Gelu(x)", 20, 8, x=np.float32([-1e30, -1e4, 1e30]))


def test_the_transform_of_large_real_samples_has_real_ends():
    source, _ = build("y = DFT<onesided=1>(x)", 17, feeds := {"x": floats(1, 8, 1) * 1e6})
    [y] = run_onnxruntime(onnxdiff.convert(source, to=13).to_proto(), feeds)
    assert y[0, [0, 4], 1].tolist() == [0, 0]


@pytest.mark.parametrize("which", "qkv")
@pytest.mark.parametrize("value", [NAN, INF, -INF])
def test_attention_spreads_what_is_not_finite_as_onnxruntime_does(which, value):
    values = {name: x.copy() for name, x in QKV.items()}
    values[which][0, 0, 0, 1] = value
    mask = np.array([[0, 0, 0], [1, 1, 0], [0, 1, 1]], bool)
    check_conversion("y = Attention<is_causal=1>(q, k, v, mask)", 23, 18, mask=mask, **values)


def test_a_row_of_the_lowest_value_attends_evenly():
    mask, expected = np.full((3, 3), LOWEST), QKV["v"].mean(2, keepdims=True).repeat(3, 2)
    check_conversion("y = Attention(q, k, v, mask)", 23, 18, expected, mask=mask, **QKV)


def test_hidden_rows_are_found_without_reducing_infinities():
    """OpenVINO and tract start a maximum at the lowest finite value."""
    mask = np.float32([[-INF] * 3, [0, -INF, 0], [0, 0, 0]])
    result = check_conversion("y = Attention(q, k, v, mask)", 23, 18, mask=mask, **QKV).to_proto()
    producers = {node.output[0]: node for node in result.graph.node}
    [reduction] = (node for node in result.graph.node if node.op_type.startswith("Reduce"))
    assert producers[producers[reduction.input[0]].input[0]].op_type == "Less"


def test_a_volume_is_sampled_at_opset_16():
    check_conversion("y = GridSample(x, grid)", 16, 13, x=floats(1, 2, 3, 4, 4), grid=floats(1, 2, 2, 2, 3))


@pytest.mark.parametrize("to", [13, 9, 21])
def test_split_with_neither_sizes_nor_num_outputs(to):
    x = floats(6, 2)
    source, _ = build("a, b = Split(x)", 18, {"x": x}, [x[:3], x[3:]], dynamic=True)
    result = onnxdiff.convert(source, to=to).to_proto()
    np.testing.assert_array_equal(run_onnxruntime(result, {"x": x}), [x[:3], x[3:]])


@pytest.mark.parametrize(("op", "opset"), [("LayerNormalization", 17), ("RMSNormalization", 23)])
def test_a_stash_type_of_zero(op, opset):
    check_conversion(f"y = {op}<stash_type=0>(x, s)", opset, 16, x=floats(2, 6), s=floats(6))


@pytest.mark.parametrize("to", [13, 6])
def test_spatial_0_with_parameters_per_channel(to):
    x, (s, b, m, v) = floats(2, 3, 4, 4), abs(floats(4, 3))
    expected = ((x.T - m[:, None]) / np.sqrt(v[:, None] + np.float32(1e-5)) * s[:, None] + b[:, None]).T
    nodes = "y = BatchNormalization<spatial=0>(x, s, b, m, v)"
    check_conversion(nodes, 7, to, expected, x=x, s=s, b=b, m=m, v=v)


def resize(scale):
    return {"x": IMAGE, "s": const([1, 1, scale, scale], np.float32)}


def slice_back(end):
    return {"x": floats(3), "a": const([-1]), "b": const([end]), "c": const([0]), "d": const([-1])}


SAME = 'y = AveragePool<auto_pad="SAME_UPPER", count_include_pad=1, kernel_shape=[2,2], strides=[4,4]>(x)'
CACHED = 'y, k2, v2 = Attention<is_causal=1>(q, k, v, "", k, v)'
SCATTER = {"x": floats(3), "i": const([[0]]), "u": floats(1)}
REPORTED = [
    ("NaN", "y = ReduceMax(x, a)", 18, 17, {"x": floats(3, 2), "a": np.array([0])}),
    ("NaN", 'y = ScatterND<reduction="max">(x, i, u)', 18, 16, SCATTER),
    ("NaN", "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", 12, 9, {"x": IMAGE}),
    ("NaN", "y = Clip(x, low)", 13, 10, {"x": floats(3), "low": floats()}),
    ("NaN", "y, s, z = DynamicQuantizeLinear(x)", 11, 10, {"x": floats(3)}),
    ("infinite", "y = DFT(x)", 17, 16, {"x": floats(1, 4, 1)}),
    ("infinite", "y = STFT(x, n, w)", 17, 16, {"x": floats(1, 8, 1), "n": const(2), "w": floats(4)}),
    ("millions", "y = GridSample(x, g)", 16, 15, {"x": IMAGE, "g": floats(1, 2, 2, 2)}),
    ("infinite", 'y = Resize<mode="linear", antialias=1>(x, "", s)', 18, 17, resize(0.5)),
    (
        "keeps its size",
        'y = Resize<mode="linear">(x, "", s)',
        13,
        10,
        resize(2) | {"s": const([1, 1, 1, 2.0])},
    ),
    ("infinite", 'y = Resize<mode="cubic">(x, "", s)', 13, 10, resize(2) | {"s": const([1, 2, 2, 1.0])}),
    ("infinity", 'y = Einsum<equation="ij,j->j">(a, b)', 12, 11, {"a": floats(2, 3), "b": floats(3)}),
    ("copies it", 'y = Resize<mode="linear">(x, "", s)', 13, 10, resize(1.1)),
    ("copies it", 'y = Resize<mode="linear", antialias=1>(x, "", s)', 18, 17, resize(1.1)),
    ("finfo.min", "y = Attention(q, k, v, m)", 23, 18, QKV | {"m": floats(3, 3)}),
    ("finfo.min", "y = Attention(q, k, v, m)", 23, 18, QKV | {"m": const(np.full((3, 3), LOWEST))}),
    ("finfo.min", "y = Attention(q, k, v, m)", 24, 25, QKV | {"m": floats(3, 3)}),
    ("new keys", CACHED, 23, 18, QKV | {"q": HEADS[:, :, :1]}),
    ("adding -inf", 'y = Attention(q, k, v, "", "", "", n)', 24, 23, QKV | {"n": np.array([2])}),
    ("batch of one", "y = RotaryEmbedding(x, c, c)", 23, 18, {"x": floats(2, 1, 3, 4), "c": floats(1, 3, 2)}),
    ("INT_MAX", "y = Slice(x, a, b, c, d)", 13, 9, slice_back(2**63 - 1)),
    ("sorted=0", "y, at = TopK<sorted=0>(x, k)", 11, 10, {"x": floats(3), "k": const([2])}),
    ("limit of float16", "y = Clip(x)", 11, 13, {"x": floats(3, dtype=np.float16)}),
    ("limit of float16", "y = Clip(x)", 11, 10, {"x": floats(3, dtype=np.float16)}),
    ("1 - p", "y = Bernoulli(x)", 15, 14, {"x": abs(floats(3)) / 9}),
    ("all equal", "y = MeanVarianceNormalization(x)", 13, 8, {"x": IMAGE}),
    ("less than zero", SAME, 7, 6, {"x": IMAGE}),
    ("dft_length", "y = DFT<inverse=1, onesided=1>(x, n)", 17, 16, {"x": floats(1, 6, 2), "n": const(4)}),
]
UNREPORTED = [
    ("y = Clip(x)", 13, 10, {"x": floats(3, dtype=np.float16)}),
    ("y = ReduceMax(x, a)", 18, 17, {"x": floats(3, 2), "a": const([0])}),
    ("y = Clip(x, low)", 13, 10, {"x": floats(3, dtype=np.float64), "low": const(np.float64(0))}),
    ("y = Sign(x)", 13, 8, {"x": floats(3)}),
    ('y = Einsum<equation="ij,j">(a, b)', 12, 11, {"a": floats(2, 3), "b": floats(3)}),
    ('y = Resize(x, "", s)', 13, 10, resize(1.5)),
    ("y = LayerNormalization(x, x)", 17, 16, {"x": floats(3, dtype=np.float16)}),
    ("y = Attention(q, k, v)", 23, 18, QKV),
    ("y = Attention(q, k, v, m)", 23, 18, QKV | {"m": const(np.triu(np.full((3, 3), LOWEST), 1))}),
    ("y = Slice(x, a, b, c, d)", 13, 9, slice_back(-(2**63))),
]


@pytest.mark.parametrize(("words", "nodes", "opset", "to", "values"), REPORTED)
def test_a_rewrite_that_may_differ_on_onnxruntime_says_so(words, nodes, opset, to, values):
    # onnxruntime refuses these two, so their outputs are described here.
    expected = {"batch of one": floats(2, 1, 3, 4), "less than zero": floats(1, 1, 2, 2)}.get(words)
    assert words in notes(nodes, opset, to, expected, **values)


@pytest.mark.parametrize(("nodes", "opset", "to", "values"), UNREPORTED)
def test_one_that_cannot_differ_does_not(nodes, opset, to, values):
    assert notes(nodes, opset, to, **values) == ""


def test_an_axis_that_keeps_its_size_beside_one_that_shrinks():
    check_conversion("y = Resize(x, s)", 10, 13, x=IMAGE, s=const([1, 1, 1.1, 0.6]))


def test_float16_infinity_is_clipped_to_its_own_limit():
    check_conversion("y = Clip(x, low)", 13, 11, x=np.float16([INF, -INF]), low=const(0, np.float16))
