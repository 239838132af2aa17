import ml_dtypes
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import (
    Fixed,
    Open,
    assert_agrees,
    half_or_single,
    integers,
    maybe,
    opsets,
    optional,
)
from tests.runtime.single_node import flags, generators, normal

bits = st.sampled_from([4, 4, 8, 2])
block_sizes = st.sampled_from([16, 32])
lengths = st.sampled_from([16, 24, 64, 70, 96])


def n_bits_inputs(data, rng, dtype, k, n, block_size, bits, zeros):
    blocks = -(-k // block_size)
    stored = data.draw(st.sampled_from([Fixed, Fixed, np.asarray]))
    flat = data.draw(st.booleans())
    scales = (rng.uniform(-1, 1, (n, blocks)) / 2**bits).astype(dtype)
    zero_points = {
        "packed": integers(rng, np.uint8, n, -(-blocks * bits // 8)),
        "float": rng.uniform(0, 2**bits - 1, (n, blocks)).astype(dtype),
    }.get(zeros)
    return [
        Open(normal(rng, *data.draw(st.sampled_from([(3,), (2, 3)])), k, dtype=dtype), "batch"),
        stored(integers(rng, np.uint8, n, blocks, block_size * bits // 8)),
        stored(scales.reshape(-1) if flat else scales),
        zeros and stored(zero_points.reshape(-1) if flat else zero_points),
        None,
        maybe(data, Fixed(normal(rng, n, dtype=dtype))),
    ]


@given(st.data(), generators, opsets, half_or_single, lengths, st.sampled_from([1, 5, 40]), block_sizes, bits)
def test_matmul_n_bits(data, rng, opset, dtype, k, n, block_size, bits):
    zeros = data.draw(st.sampled_from([None, "packed", "float"][: 2 + (bits == 4)]))
    inputs = n_bits_inputs(data, rng, dtype, k, n, block_size, bits, zeros)
    if bits == 4 and zeros != "packed" and k % block_size == 0 and data.draw(st.booleans()):
        inputs[4] = Fixed(rng.permutation(np.arange(k, dtype=np.int32) // block_size))
    attributes = {"K": k, "N": n, "block_size": block_size, "bits": bits}
    assert_agrees("MatMulNBits", inputs, opset, **attributes, **optional(data, accuracy_level=[0, 1]))


@given(
    st.data(), generators, lengths, block_sizes, st.sampled_from([4, 8]), st.sampled_from([None, "packed"])
)
def test_the_bundled_runtime_rounds_activations_as_accuracy_level_allows(
    data, rng, k, block_size, bits, zeros
):
    inputs = n_bits_inputs(data, rng, np.float32, k, 5, block_size, bits, zeros)
    inputs[1:4] = [x if x is None or isinstance(x, Fixed) else Fixed(x) for x in inputs[1:4]]
    attributes = {"K": k, "N": 5, "block_size": block_size, "bits": bits, "accuracy_level": 4}
    assert_agrees("MatMulNBits", inputs, None, lowers=False, **attributes)


@given(generators, opsets, st.sampled_from([7, 16, 40]), st.sampled_from([1, 3, 8]), block_sizes, flags)
def test_matmul_bnb4(rng, opset, k, n, block_size, quant_type):
    b, absmax = integers(rng, np.uint8, -(-n * k // 2)), normal(rng, -(-n * k // block_size))
    attributes = {"K": k, "N": n, "block_size": block_size, "quant_type": quant_type}
    assert_agrees(
        "MatMulBnb4", [Open(normal(rng, 2, 3, k), "n"), Fixed(b), Fixed(absmax)], opset, **attributes
    )


def indices(data, rng, count):
    shape = data.draw(st.sampled_from([(4,), (2, 3)]))
    return Open(rng.integers(-count - 1, count + 1, shape).astype(data.draw(index_types)), "batch")


index_types = st.sampled_from([np.int32, np.int64])


@given(st.data(), generators, opsets, half_or_single, bits, st.sampled_from([(5,), (5, 2)]), lengths)
def test_gather_from_packed_bytes(data, rng, opset, dtype, bits, outer, length):
    width = length * bits // 8
    blocks = -(-width * 8 // bits // 16)
    inputs = [Fixed(integers(rng, np.uint8, *outer, width)), indices(data, rng, 5)]
    inputs.append(Fixed(normal(rng, *outer, blocks, dtype=dtype) / 16))
    inputs.append(maybe(data, Fixed(integers(rng, np.uint8, *outer, -(-blocks * bits // 8)))))
    assert_agrees("GatherBlockQuantized", inputs, opset, bits=bits, block_size=16, quantize_axis=len(outer))


@given(
    st.data(), generators, opsets, st.booleans(), st.integers(-2, 1), st.integers(-2, 1), st.integers(0, 1)
)
def test_gather_from_four_bit_types(data, rng, opset, is_signed, gather_axis, quantize_axis, is_odd):
    dtype, shape = ml_dtypes.int4 if is_signed else ml_dtypes.uint4, [35, 64 + is_odd]
    blocks = list(shape)
    blocks[quantize_axis] = -(-shape[quantize_axis] // 16)
    codes, zeros = (Fixed((rng.integers(0, 16, s) - 8 * is_signed).astype(dtype)) for s in (shape, blocks))
    inputs = [codes, indices(data, rng, shape[gather_axis]), Fixed(normal(rng, *blocks)), maybe(data, zeros)]
    attributes = {"block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    assert_agrees("GatherBlockQuantized", inputs, opset, **attributes)
