import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conversion.fusions.patterns import Graph, fused

ROOT = math.sqrt(2)
SLOPE = math.sqrt(2 / math.pi)


def erf_gelu(g, x, root=ROOT, half=0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, root)), 1.0)), half)


def tanh_gelu(g, x, inner):
    return g.Mul(g.Mul(0.5, x), g.Add(1.0, g.Tanh(inner)))


SPELLINGS = {
    "Gelu": [
        erf_gelu,
        lambda g, x: g.Mul(g.Mul(0.5, x), g.Sub(1.0, g.Erf(g.Mul(g.Neg(x), 1 / ROOT)))),
        lambda g, x: g.Mul(x, g.Add(0.5, g.Mul(0.5, g.Erf(g.Mul(1 / ROOT, x))))),
        lambda g, x: g.Add(half := g.Div(x, 2.0), g.Mul(half, g.Erf(g.Div(x, g.Sqrt(2.0))))),
        lambda g, x: tanh_gelu(g, x, g.Mul(SLOPE, g.Add(x, g.Mul(0.044715, g.Pow(x, 3.0))))),
        lambda g, x: tanh_gelu(g, x, g.Mul(SLOPE, g.Add(x, g.Mul(0.044715, g.Mul(x, g.Mul(x, x)))))),
        lambda g, x: tanh_gelu(g, x, g.Mul(g.Mul(x, SLOPE), g.Add(g.Mul(g.Mul(x, 0.044715), x), 1.0))),
    ],
    "HardSwish": [
        lambda g, x: g.Mul(g.HardSigmoid(x, alpha=1 / 6), x),
        lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), min=0.0, max=6.0)), 6.0),
        lambda g, x: g.Mul(x, g.Mul(g.Min(6.0, g.Relu(g.Add(3.0, x))), 1 / 6)),
        lambda g, x: g.Mul(x, g.Max(g.Min(g.Add(g.Mul(x, 1 / 6), 0.5), 1.0), 0.0)),
    ],
    "Mish": [
        lambda g, x: g.Mul(g.Tanh(g.Softplus(x)), x),
        lambda g, x: g.Mul(x, g.Tanh(g.Log(g.Add(g.Exp(x), 1.0)))),
    ],
    "Swish": [
        lambda g, x: g.Mul(g.Sigmoid(x), x),
        lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(1.702, x))),
        lambda g, x: g.Mul(x, g.Reciprocal(g.Add(1.0, g.Exp(g.Neg(x))))),
    ],
}


@pytest.mark.parametrize(("opset", "dtype"), [(9, np.float32), (13, np.float32), (13, np.float16)])
@pytest.mark.parametrize(("op_type", "write"), [(op, w) for op, ways in SPELLINGS.items() for w in ways])
def test_each_spelling_becomes_the_operator(op_type, write, opset, dtype):
    g = Graph(opset, dtype, constant_nodes=opset == 9)
    assert fused(g.model(write(g, g.input("n", 8))), 24).op_types == [op_type]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.permutations(range(3)), st.booleans(), st.booleans())
def test_factors_come_in_any_order_and_grouping(order, is_left_first, is_scaled_before):
    g = Graph()
    x = g.input("n", 8)
    x = g.Mul(x, 3.0) if is_scaled_before else x
    factors = [x, 0.5, g.Add(1.0, g.Erf(g.Div(x, ROOT)))]
    a, b, c = (factors[position] for position in order)
    y = g.Mul(g.Mul(a, b), c) if is_left_first else g.Mul(a, g.Mul(b, c))
    assert fused(g.model(g.Mul(y, g.input("n", 8)))).op_types == ["Mul"] * is_scaled_before + ["Gelu", "Mul"]


@pytest.mark.parametrize(
    ("dtype", "constants"),
    [(np.float32, {"root": 1.4142}), (np.float32, {"half": 0.50001}), (np.float16, {"root": 1.412})],
)
def test_a_constant_that_is_only_near_is_named_and_left(dtype, constants):
    g = Graph(dtype=dtype)
    result = fused(g.model(erf_gelu(g, g.input("n", 8), **constants)))
    assert (result.counts, "its constants give" in result.reasons) == ({}, True)


def test_another_formula_is_left_without_a_word():
    g = Graph()
    result = fused(g.model(g.Mul(g.HardSigmoid(x := g.input("n", 8)), x), erf_gelu(g, x, root=2.0)))
    assert (result.counts, result.reasons) == ({}, "")


def test_a_constant_that_a_caller_may_override_is_no_constant():
    g = Graph()
    model = g.model(erf_gelu(g, g.input("n", 8)))
    g.input(name=model.graph.initializer[0].name)
    model.graph.input.append(g.inputs[-1])
    assert fused(model, feeds=[{"input0": np.ones((1, 8), np.float32)}]).counts == {}


def test_a_constant_that_adds_axes_keeps_the_pattern():
    g = Graph()
    result = fused(g.model(erf_gelu(g, g.input(8), half=np.float32([[0.5]]))))
    assert (result.counts, "more axes" in result.reasons) == ({}, True)


def test_an_inner_value_that_is_read_elsewhere_keeps_the_pattern():
    g = Graph()
    gate = g.Sigmoid(x := g.input("n", 8))
    result = fused(g.model(g.Mul(x, gate), g.Neg(gate)), 24)
    assert (result.counts, "used elsewhere" in result.reasons) == ({}, True)


def test_casts_around_a_float16_formula_go():
    g = Graph()
    y = erf_gelu(g, g.cast(g.input("n", 8, dtype=np.float16), np.float32))
    assert fused(g.model(g.cast(y, np.float16))).op_types == ["Gelu"]


def test_a_rounding_on_the_way_keeps_the_pattern():
    g = Graph()
    gate = g.cast(g.cast(g.Sigmoid(x := g.input("n", 8)), np.float16), np.float32)
    result = fused(g.model(g.Mul(x, gate)), 24)
    assert (result.counts, "narrower type" in result.reasons) == ({}, True)


def test_a_pattern_stays_where_onnxruntime_has_no_kernel_for_the_operator():
    g = Graph(dtype=np.float64)
    result = fused(g.model(SPELLINGS["HardSwish"][1](g, g.input("n", 8))))
    assert (result.counts, "onnxruntime" in result.reasons) == ({}, True)
