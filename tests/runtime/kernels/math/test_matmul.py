import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from onnxdiff import backend
from tests.runtime.single_node import (
    assert_agrees,
    assert_close,
    assert_refused,
    build,
    flags,
    floats,
    generators,
    normal,
    peak_bytes,
    run,
    second_opinion,
    sizes,
)

matmul_shapes = mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=4)
bytes_types = st.sampled_from([np.uint8, np.int8])


def whole(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@given(generators, matmul_shapes, st.sampled_from([np.float32, np.float64, np.int32, np.int64]))
def test_matmul(rng, shapes, dtype):
    a, b = ((4 * normal(rng, *shape)).astype(dtype) for shape in shapes.input_shapes)
    assert_agrees("MatMul", 13, a, b)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_products_are_summed_in_float32(dtype):
    y = run("MatMul", 13, np.ones((1, 4096), dtype), np.ones((4096, 1), dtype))
    assert (y.dtype, float(y[0, 0])) == (dtype, 4096)


def test_a_product_over_nothing_is_zero():
    y = run("MatMul", 13, np.ones((2, 3, 0), np.float32), np.ones((0, 4), np.float32))
    assert_close(y, np.zeros((2, 3, 4), np.float32))


@given(generators, st.sampled_from([7, 9, 11, 13]), sizes(3), flags, flags, st.integers(0, 4), st.data())
def test_gemm(rng, opset, dims, trans_a, trans_b, bias_form, data):
    m, k, n = dims
    a, b = normal(rng, *((k, m) if trans_a else (m, k))), normal(rng, *((n, k) if trans_b else (k, n)))
    c = normal(rng, *[(), (n,), (m, 1), (1, n), (m, n)][bias_form])
    alpha, beta = (data.draw(st.sampled_from([0.0, 1.0, -0.5])) for _ in range(2))
    assert_agrees("Gemm", opset, a, b, c, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)


def test_gemm_broadcasts_before_7_only_when_told():
    operands = floats([[1], [2]]), floats([[1, 10]]), floats([100, 200])
    assert_close(run("Gemm", 6, *operands, broadcast=1), floats([[101, 210], [102, 220]]))
    assert_refused("C has shape", "Gemm", 6, *operands)


def test_gemm_keeps_large_integers_exact():
    y = run("Gemm", 13, [[2**60 + 1]], [[1]], [1], alpha=2.0, beta=-1.0)
    assert y.tolist() == [[2**61 + 1]]


def test_gemm_takes_any_rank_from_29():
    a, b = floats([[[1, 2], [3, 4]]]), floats([[1], [10]])
    assert_close(run("Gemm", 29, a, b, floats(np.nan), transA=1, beta=0.0), floats([[[31], [42]]]))
    assert_close(run("Gemm", 29, a[0, 0], b, transA=1), floats([21]))
    assert_refused("rank", "Gemm", 13, a, b)


@given(generators, sizes(5, 0, 3), flags)
def test_grouped_matmul(rng, dims, transposed):
    rows, picks, groups, depth, width = dims
    x, w, bias = (
        normal(rng, rows, depth),
        normal(rng, groups + 1, depth, width),
        normal(rng, groups + 1, width),
    )
    chosen = rng.integers(0, groups + 1, (rows, picks))
    y = run("GroupedMatMul", 29, x, w.swapaxes(1, 2) if transposed else w, chosen, bias, transB=transposed)
    assert_close(y, np.einsum("mk,mskn->msn", x, w[chosen]) + bias[chosen])


@pytest.mark.parametrize(
    "equation", ["ij,jk", "bij, bjk -> bik", "ii->i", "ij->", "ij,jk,kl->li", "i,j", "bhqd,bhkd->bhqk", "ba"]
)
def test_einsum(equation):
    rng = np.random.default_rng(0)
    terms = equation.replace(" ", "").split("->")[0].split(",")
    operands = (normal(rng, *(2 + ord(letter) % 3 for letter in term)) for term in terms)
    assert_agrees("Einsum", 12, *operands, equation=equation)


@given(generators, st.lists(st.integers(1, 3), max_size=2), st.integers(1, 4))
def test_det(rng, batch, side):
    assert_agrees("Det", 11, normal(rng, *batch, side, side))


@given(generators, matmul_shapes, bytes_types, bytes_types)
def test_matmul_integer(rng, shapes, left, right):
    a, b = whole(rng, left, *shapes.input_shapes[0]), whole(rng, right, *shapes.input_shapes[1])
    a_zero, b_zero = whole(rng, left), whole(rng, right)
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    assert_close(run("MatMulInteger", 10, a, b, a_zero, b_zero), np.asarray(expected))


def test_matmul_integer_takes_zero_points_per_row_and_column():
    a, b = np.uint8([[5, 6], [7, 8]]), np.uint8([[1, 3], [2, 5]])
    assert run("MatMulInteger", 10, a, b, np.uint8([5, 6]), np.uint8([1, 2])).tolist() == [[1, 3], [2, 7]]


@pytest.mark.parametrize("depth", [0, 259, 3001, 40001])
def test_integer_sums_are_exact_and_wrap_at_32_bits(depth):
    full = np.full(depth, 255, np.uint8)
    expected = np.int64(255 * 255 * depth).astype(np.int32)
    assert run("MatMulInteger", 10, full[None], full[:, None]).tolist() == [[expected]]
    assert run("ConvInteger", 10, full[None, :, None], full[None, :, None]).tolist() == [[[expected]]]


@pytest.mark.parametrize("depth", [259, 515, 1033, 2999])
@pytest.mark.parametrize(("a_zero", "b_zero"), [(0, 0), (128, 0), (0, -128), (100, -20)])
def test_integer_sums_are_exact_for_any_zero_point(depth, a_zero, b_zero):
    """The zero points decide how many terms float32 can add at once."""
    a, b = np.full((4, depth), 255, np.uint8), np.full((depth, 4), 127, np.int8)
    y = run("MatMulInteger", 10, a, b, np.uint8(a_zero), np.int8(b_zero))
    assert (y == (255 - a_zero) * (127 - b_zero) * depth).all()


@given(generators, st.sampled_from([10, 21]), sizes(4), st.booleans())
def test_qlinear_matmul(rng, opset, dims, per_column):
    batch, m, k, n = dims
    shape = (n,) if per_column else ()
    a = whole(rng, np.uint8, batch, m, k), floats(0.02), whole(rng, np.uint8)
    b = whole(rng, np.uint8, k, n), floats(rng.uniform(0.01, 0.1, shape)), whole(rng, np.uint8, *shape)
    assert_agrees("QLinearMatMul", opset, *a, *b, floats(0.13), whole(rng, np.uint8))


def test_qlinear_matmul_saturates_float8():
    def float8(values):
        return np.array(values, ml_dtypes.float8_e4m3fn)

    exact = floats(1), float8(0)
    y = run("QLinearMatMul", 21, float8([[0.5], [64]]), *exact, float8([[3, 64]]), *exact, *exact)
    assert y.astype(np.float32).tolist() == [[1.5, 32], [192, 448]]


@given(generators, st.integers(1, 2), sizes(3, 1, 3), st.booleans(), st.data())
def test_integer_convolutions(rng, rank, dims, per_filter, data):
    group, depth, height = dims
    x = whole(rng, np.uint8, 2, group * depth, *data.draw(sizes(rank, 3, 6)))
    w = whole(rng, np.uint8, group * height, depth, *data.draw(sizes(rank, 1, 3)))
    geometry = {
        "group": group,
        "pads": data.draw(sizes(2 * rank, 0, 2)),
        "strides": data.draw(sizes(rank, 1, 2)),
    }
    x_zero, w_zero = whole(rng, np.uint8), whole(rng, np.uint8)
    assert_agrees("ConvInteger", 10, x, w, x_zero, w_zero, **geometry)
    shape = (len(w),) if per_filter else ()
    filters = w, floats(rng.uniform(0.01, 0.1, shape)), np.full(shape, w_zero)
    bias = rng.integers(-999, 999, len(w), np.int32)
    assert_agrees(
        "QLinearConv", 10, x, floats(0.02), x_zero, *filters, floats(0.37), x_zero, bias, **geometry
    )


def test_conv_integer_takes_a_zero_point_per_filter():
    y = run("ConvInteger", 10, np.uint8([[[1, 2]]]), np.int8([[[3]], [[3]]]), None, np.int8([1, -1]))
    assert y.tolist() == [[[2, 4], [4, 8]]]


def test_mismatched_operands_are_refused():
    assert_refused("cannot be multiplied", "MatMul", 13, floats([[1, 2]]), floats([[1, 2]]))
    assert_refused("8-bit integers, not int32", "MatMulInteger", 10, np.int32([[1]]), np.int32([[1]]))
    assert_refused("does not broadcast", "Gemm", 13, floats([[1]]), floats([[1]]), floats([1, 2]))


def test_einsum_sums_an_ellipsis_that_the_output_leaves_out():
    assert_close(run("Einsum", 12, floats([[1, 2], [10, 20]]), equation="...i->i"), floats([11, 22]))


@pytest.mark.parametrize(("op_type", "shape"), [("MatMul", (4, 4)), ("Gemm", (4, 4)), ("Conv", (4, 4, 1))])
def test_weights_at_an_odd_offset_in_a_mapped_file(op_type, shape, tmp_path):
    x, w = normal(np.random.default_rng(0), 2, *shape)
    (tmp_path / "weights").write_bytes(b"\0" + w.tobytes())
    mapped = np.asarray(np.memmap(tmp_path / "weights", np.float32, "r", 1, shape))
    model, _ = build(op_type, 13, (x, w), 1, {})
    assert_close(backend.prepare(model).run([x, mapped])[0], second_opinion(op_type, 13, x, w))


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_few_rows_against_a_wide_weight(rows, dtype):
    rng = np.random.default_rng(rows)
    a, b, c = (normal(rng, *shape, dtype=dtype) for shape in ((rows, 130), (130, 2500), (2500,)))
    exact, tolerance = a.astype(np.float64) @ b, 10 * np.finfo(dtype).resolution
    assert_close(run("MatMul", 13, a[None], b), exact[None].astype(dtype), tolerance)
    assert_close(run("Gemm", 13, a, b.T, c, transB=1), (exact + c).astype(dtype), tolerance)


@pytest.mark.parametrize("op_type", ["MatMul", "Gemm"])
def test_a_half_weight_is_not_widened_whole(op_type):
    weight = np.ones((256, 32768), np.float16)
    assert peak_bytes(op_type, 13, weight[:1, :256], weight) < weight.nbytes / 4
