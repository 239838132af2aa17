import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.opsets.contrib.agreement import Fixed, Open, assert_agrees, half_or_single, maybe, opsets, optional
from tests.runtime.single_node import generators, normal


@given(
    st.data(),
    generators,
    opsets,
    half_or_single,
    st.sampled_from(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"]),
)
def test_the_gelu_family(data, rng, opset, dtype, op_type):
    x, bias = Open(3 * normal(rng, 2, 3, 5, dtype=dtype), "batch"), Fixed(normal(rng, 5, dtype=dtype))
    more = {"BiasGelu": bias, "FastGelu": maybe(data, bias)}.get(op_type)
    attributes = optional(data, alpha=[1.0, 0.3]) if op_type == "QuickGelu" else {}
    assert_agrees(op_type, [x, more], opset, **attributes)


@given(generators, opsets)
def test_those_without_a_cpu_kernel_follow_their_formulas(rng, opset):
    x, skip, bias = normal(rng, 2, 3, 6), normal(rng, 2, 3, 6), normal(rng, 6)
    left, right = np.split(x + bias, 2, axis=-1)
    gated = np.float32(left * right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2)
    assert_agrees("BiasSplitGelu", [x, Fixed(bias)], opset, expected=[gated])
    assert_agrees("BiasAdd", [x, Fixed(bias), skip], opset, expected=[x + bias + skip])
