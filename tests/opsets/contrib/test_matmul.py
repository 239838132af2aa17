import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import (
    Fixed,
    Open,
    assert_agrees,
    bytes_types,
    integers,
    maybe,
    opsets,
    optional,
    scale,
)
from tests.runtime.single_node import flags, generators, normal, sizes

ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


def weights(rng, dtype, *shape):
    """Seven bits, since onnxruntime's sums of signed products saturate on CPUs without VNNI."""
    return integers(rng, dtype, *shape) // 2


@given(st.data(), generators, opsets, sizes(3), flags, flags, st.sampled_from(sorted(ACTIVATIONS)))
def test_fused_gemm(data, rng, opset, shape, trans_a, trans_b, activation):
    m, k, n = shape
    a, b = normal(rng, *(m, k)[:: -1 if trans_a else 1]), normal(rng, *(k, n)[:: -1 if trans_b else 1])
    assert_agrees(
        "FusedGemm",
        [a, Fixed(b), maybe(data, Fixed(normal(rng, n)))],
        opset,
        transA=trans_a,
        transB=trans_b,
        activation=activation,
        **{f"activation_{name}": rng.uniform(0.2, 1.5) for name in ACTIVATIONS[activation]},
        **optional(data, alpha=[0.5], beta=[2.0]),
    )


def _stored(x, matrix, batch):
    x = x.swapaxes(-1, -2) if matrix and x.ndim > 1 else x
    return np.moveaxis(x, -2, 0) if batch else x


@given(st.data(), generators, opsets, sizes(5), flags, flags, st.integers(1, 4), st.integers(1, 4))
def test_fused_matmul(data, rng, opset, shape, trans_a, trans_b, rank_a, rank_b):
    *outer, m, k, n = shape
    trans_a *= rank_b > 1  # Before a vector, onnxruntime does not give the product of the transpose.
    batch_a, batch_b = (data.draw(flags) if rank_a == rank_b > 2 else 0 for _ in range(2))
    a = normal(rng, *(*outer, m, k)[-rank_a:])
    b = normal(rng, *(*outer, k, n)[-rank_b:]) if rank_b > 1 else normal(rng, k)
    assert_agrees(
        "FusedMatMul"
        if batch_a or batch_b
        else data.draw(st.sampled_from(["FusedMatMul", "TransposeMatMul"])),
        [Open(_stored(a, trans_a, batch_a), "n"), _stored(b, trans_b, batch_b)],
        opset,
        transA=trans_a,
        transB=trans_b,
        transBatchA=batch_a or None,
        transBatchB=batch_b or None,
        **optional(data, alpha=[0.125]),
    )


@given(st.data(), generators, opsets, sizes(3), bytes_types, st.booleans(), st.booleans())
def test_products_of_integers_that_give_floats(data, rng, opset, shape, dtype, is_per_column, is_dynamic):
    m, k, n = shape
    columns = [n] * is_per_column
    b, b_zero = Fixed(weights(rng, dtype, k, n)), maybe(data, Fixed(weights(rng, dtype, *columns)))
    b_scale, bias = scale(rng, *columns, around=0.01), maybe(data, Fixed(normal(rng, n)))
    if is_dynamic:
        inputs = [Open(normal(rng, 2, m, k), "batch"), b, b_scale, b_zero, bias]
    else:
        a, a_zero = integers(rng, np.uint8, 2, m, k), maybe(data, integers(rng, np.uint8))
        inputs = [Open(a, "batch"), b, scale(rng).value, b_scale, a_zero, b_zero, bias]
    assert_agrees("DynamicQuantizeMatMul" if is_dynamic else "MatMulIntegerToFloat", inputs, opset)


@given(st.data(), generators, opsets, sizes(3), bytes_types, flags, flags, st.booleans(), st.booleans())
def test_quantized_gemm(data, rng, opset, shape, dtype, trans_a, trans_b, is_per_column, gives_floats):
    m, k, n = shape
    columns, b_type = [n] * is_per_column, np.int8 if dtype is np.int8 else data.draw(bytes_types)
    a = integers(rng, dtype, *(m, k)[:: -1 if trans_a else 1])
    b = weights(rng, b_type, *(k, n)[:: -1 if trans_b else 1])
    inputs = [a, scale(rng, around=0.01), Fixed(integers(rng, dtype))]
    inputs += [Fixed(b), scale(rng, *columns, around=0.01), Fixed(weights(rng, b_type, *columns))]
    inputs.append(maybe(data, Fixed(rng.integers(-9999, 9999, n, np.int32))))
    inputs += [] if gives_floats else [scale(rng), Fixed(integers(rng, dtype))]
    assert_agrees("QGemm", inputs, opset, transA=trans_a, transB=trans_b, **optional(data, alpha=[0.5]))
