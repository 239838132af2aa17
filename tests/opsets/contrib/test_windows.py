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
from tests.runtime.single_node import flags, generators, normal, second_opinion, sizes

ACTIVATIONS = {"Relu": None, "Sigmoid": None, "Tanh": None, None: None}
ACTIVATIONS |= {"LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
ranks = st.integers(1, 3)
# Before opset 12, MaxPool takes no bytes.
from_12 = opsets.filter(lambda opset: opset > 11)


def window(data, rank, *, dilates=True):
    attributes = {"kernel_shape": data.draw(sizes(rank, 2, 3)), "strides": data.draw(sizes(rank, 1, 2))}
    if auto_pad := data.draw(st.sampled_from([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])):
        return attributes | {"auto_pad": auto_pad}
    dilations = maybe(data, data.draw(sizes(rank, 1, 2))) if dilates else None
    return attributes | {"pads": maybe(data, data.draw(sizes(2 * rank, 0, 1))), "dilations": dilations}


def image(rng, dtype, rank, channels_last):
    x = integers(rng, dtype, 2, 4, *[6, 5, 7][:rank])
    return Open(np.moveaxis(x, 1, -1) if channels_last else x, "batch")


@given(st.data(), generators, opsets, ranks, st.sampled_from(list(ACTIVATIONS)), st.sampled_from([1, 2]))
def test_fused_conv(data, rng, opset, rank, activation, group):
    attributes = window(data, rank) | {"group": group}
    x, w = normal(rng, 2, 4, *[6, 5, 7][:rank]), normal(rng, 2, 4 // group, *attributes["kernel_shape"])
    z = normal(rng, *second_opinion("Conv", 21, x, w, **attributes).shape)
    inputs = [Open(x, "batch"), Fixed(w), maybe(data, Fixed(normal(rng, 2))), maybe(data, z)]
    attributes |= {"activation": activation, "activation_params": ACTIVATIONS[activation]}
    assert_agrees("FusedConv", inputs, opset, **attributes)


@given(st.data(), generators, opsets)
def test_convolution_with_the_channels_last(data, rng, opset):
    attributes = window(data, 2)
    x, w, b = normal(rng, 2, 4, 6, 5), normal(rng, 3, 4, *attributes["kernel_shape"]), normal(rng, 3)
    x, w, y = (np.moveaxis(v, 1, -1) for v in (x, w, second_opinion("Conv", 21, x, w, b, **attributes)))
    assert_agrees("NhwcConv", [x, Fixed(w), Fixed(b)], opset, expected=[y], **attributes)


@given(st.data(), generators, opsets, ranks, flags)
def test_quantized_conv(data, rng, opset, rank, channels_last):
    attributes = window(data, rank)
    inputs = [image(rng, np.uint8, rank, channels_last), scale(rng), Fixed(integers(rng, np.uint8))]
    inputs += [Fixed(integers(rng, np.uint8, 3, 4, *attributes["kernel_shape"])), scale(rng, 3, around=0.001)]
    inputs += [Fixed(np.uint8(128)), scale(rng), Fixed(np.uint8(100))]
    inputs.append(maybe(data, Fixed(rng.integers(-999, 999, 3, np.int32))))
    assert_agrees("QLinearConv", inputs, opset, channels_last=channels_last, **attributes)


@given(st.data(), generators, from_12, ranks, bytes_types)
def test_max_pool_with_the_channels_last(data, rng, opset, rank, dtype):
    assert_agrees("NhwcMaxPool", [image(rng, dtype, rank, True)], opset, **window(data, rank))


@given(st.data(), generators, opsets, ranks, bytes_types, flags, st.booleans())
def test_quantized_average_pools(data, rng, opset, rank, dtype, channels_last, is_global):
    inputs = [image(rng, dtype, rank, channels_last)]
    inputs += [scale(rng), Fixed(integers(rng, dtype)), scale(rng), Fixed(integers(rng, dtype))]
    attributes = (
        {} if is_global else window(data, rank, dilates=False) | optional(data, count_include_pad=[1])
    )
    if not is_global and "auto_pad" not in attributes and not attributes["count_include_pad"]:
        attributes |= optional(data, ceil_mode=[1])
    op_type = "QLinearGlobalAveragePool" if is_global else "QLinearAveragePool"
    assert_agrees(op_type, inputs, opset, channels_last=channels_last, **attributes)
