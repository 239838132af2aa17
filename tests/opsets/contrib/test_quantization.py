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
from tests.runtime.single_node import flags, generators, normal

axes = st.integers(-3, 2)
operand_shapes = st.sampled_from([(2, 3, 4), (3, 1), (4,), ()])


def quantized(rng, dtype, *shape):
    return [integers(rng, dtype, *shape), scale(rng), Fixed(integers(rng, dtype))]


@given(st.data(), generators, opsets, st.sampled_from([np.uint8, np.int8, np.uint16, np.int16]), axes, flags)
def test_its_own_quantize_and_dequantize(data, rng, opset, dtype, axis, is_per_axis):
    x = normal(rng, 2, 3, 4)
    shape = [x.shape[axis]] * is_per_axis
    parameters = [scale(rng, *shape), Fixed(integers(rng, dtype, *shape))]
    attributes = {"axis": axis} if is_per_axis else optional(data, axis=[axis])
    assert_agrees("QuantizeLinear", [Open(x, "n"), *parameters], opset, **attributes)
    codes = Open(integers(rng, dtype, *x.shape), "n")
    assert_agrees("DequantizeLinear", [codes, parameters[0], maybe(data, parameters[1])], opset, **attributes)


@given(st.data(), generators, opsets, bytes_types, st.sampled_from(["Add", "Mul"]), operand_shapes)
def test_arithmetic(data, rng, opset, dtype, name, shape):
    inputs = [*quantized(rng, dtype, 2, 3, 4), *quantized(rng, dtype, *shape), *quantized(rng, dtype)[1:]]
    inputs[-1] = maybe(data, inputs[-1])
    assert_agrees(f"QLinear{name}", inputs, opset)


@given(st.data(), generators, opsets, bytes_types, st.sampled_from(["Sigmoid", "LeakyRelu"]))
def test_activations(data, rng, opset, dtype, name):
    x, x_scale, x_zero = quantized(rng, dtype, 3, 40)
    # onnxruntime aborts without the last zero point.
    inputs = [x, x_scale, maybe(data, x_zero), scale(rng, around=0.01), Fixed(dtype(3))]
    assert_agrees(
        f"QLinear{name}", inputs, opset, **optional(data, alpha=[0.3]) if name == "LeakyRelu" else {}
    )


@given(st.data(), generators, opsets, bytes_types, axes, st.sampled_from([11, 13]))
def test_softmax(data, rng, opset, dtype, axis, version):
    inputs = [*quantized(rng, dtype, 2, 3, 4), Fixed(np.float32(1 / 256)), Fixed(dtype(np.iinfo(dtype).min))]
    attributes = optional(data, axis=[axis])
    assert_agrees("QLinearSoftmax", inputs, opset, opset=version, **attributes)


@given(generators, opsets, bytes_types, axes, st.integers(1, 3))
def test_concat(rng, opset, dtype, axis, count):
    parts = [value for _ in range(count) for value in quantized(rng, dtype, 2, 3, 4)]
    assert_agrees("QLinearConcat", [*quantized(rng, dtype)[1:], *parts], opset, axis=axis)


@given(generators, opsets, bytes_types, operand_shapes)
def test_where(rng, opset, dtype, shape):
    choices = [*quantized(rng, dtype, 2, 3, 4), *quantized(rng, dtype, *shape)]
    assert_agrees("QLinearWhere", [rng.random((3, 4)) < 0.5, *choices, *quantized(rng, dtype)[1:]], opset)
