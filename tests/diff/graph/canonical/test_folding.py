from random import Random

import numpy as np
import pytest

import onnxdiff
from tests.diff.planting import disguise
from tests.diff.small_models import found, noise, relative_error, rules, weighted

KERNEL, BIAS = noise(6, 4, 3), noise(6)
NORM = {"g": noise(6, seed=1), "beta": noise(6, seed=2), "mean": noise(6, seed=3), "var": 1 + noise(6) ** 2}
FACTOR = NORM["g"] / np.sqrt(NORM["var"] + 1e-5)
FOLDED = KERNEL * FACTOR[:, None, None], (BIAS - NORM["mean"]) * FACTOR + NORM["beta"]


def conv(kernel, bias):
    return disguise(weighted("c = Conv(x, w, b) y = Relu(c)", shape="1, 4, 5", w=kernel, b=bias), Random(0))


def normalized():
    body = "c = Conv(x, w, b) n = BatchNormalization(c, g, beta, mean, var) y = Relu(n)"
    return weighted(body, shape="1, 4, 5", w=KERNEL, b=BIAS, **NORM)


def test_a_folded_batch_normalization_is_reported_as_that():
    replaced, *weights = found(normalized(), conv(*FOLDED))
    assert replaced.message == "Conv + BatchNormalization became Conv."
    assert sorted((f.rule, f.subject) for f in weights) == [("weight-folded", "b"), ("weight-folded", "w")]
    assert all("BatchNormalization folded in" in f.message for f in weights)
    assert all(f.details.get("relative_error", 0) < 1e-6 for f in weights)
    assert rules(conv(*FOLDED), normalized()) == ["nodes-replaced", "weight-folded", "weight-folded"]


@pytest.mark.parametrize(("index", "name"), [(0, "w"), (1, "b")])
@pytest.mark.parametrize("size", [1e-3, 1])
def test_the_error_that_folding_does_not_explain_is_measured(index, name, size):
    edited = list(FOLDED)
    edited[index] = FOLDED[index] + size * noise(*FOLDED[index].shape, seed=9)
    (changed,) = found(normalized(), conv(*edited), only="weight-changed")
    assert changed.subject == name
    assert changed.details["relative_error"] == pytest.approx(
        relative_error(FOLDED[index], edited[index]), 1e-2
    )


def test_a_batch_normalization_that_was_dropped_is_not_called_folded():
    assert rules(normalized(), conv(KERNEL, BIAS)) == ["node-removed"]


W, B, S = noise(8, 12), noise(12), noise(12, seed=1)


@pytest.mark.parametrize(
    ("body", "scale", "weight", "bias"),
    [
        ("p = MatMul(x, w) q = Add(p, b) r = Mul(q, s)", S, W * S, B * S),
        ("p = MatMul(x, w) q = Add(p, b) r = Div(q, s)", 4.0, W / 4, B / 4),
        ("p = Mul(x, s) q = MatMul(p, w) r = Add(q, b)", 3.0, W * 3, B),
        ("p = Mul(x, s) q = MatMul(p, w) r = Add(q, b)", S[:8], W * S[:8, None], B),
        ("p = MatMul(x, w) q = Add(p, b) r = Sub(q, s)", S, W, B - S),
    ],
)
def test_a_scale_or_shift_that_is_merged_into_a_layer(body, scale, weight, bias):
    old = weighted(f"{body} y = Relu(r)", w=W, b=B, s=scale)
    new = disguise(weighted("r = Gemm(x, w, b) y = Relu(r)", w=weight, b=bias), Random(0))
    changed = (weight is not W) + (bias is not B)
    assert rules(old, new) == ["nodes-replaced"] + ["weight-folded"] * changed


@pytest.mark.parametrize(("scale", "changes"), [(0.25, []), (0.5, ["Attention scale: 0.25 -> 0.5."])])
def test_factors_that_move_to_an_operand_with_a_bias(scale, changes):
    start, shape = "u = MatMul(x, w) q = Add(u, b)", "1, 2, 3, 8"
    old = weighted(f"{start} y = Attention<scale=0.25>(q, x, x)", 23, shape, w=W, b=B)
    rest = "a = Mul(q, s) t = Transpose<perm=[0,1,3,2]>(x) p = MatMul(a, t) r = Softmax(p) y = MatMul(r, x)"
    new = weighted(f"{start} {rest}", 23, shape, w=W, b=B, s=scale)
    assert [f.message for f in found(old, new) if f.rule == "attribute-changed"] == changes


def test_factors_that_become_one_attribute():
    old = weighted("a = Mul(x, s) t = Transpose(x) b = Mul(t, s) p = MatMul(a, b) y = Relu(p)", s=0.5)
    merged, other = (
        weighted(f"p = Gemm<alpha={alpha}, transB=1>(x, x) y = Relu(p)") for alpha in (0.25, 0.5)
    )
    assert [f.message for f in found(old, merged, only="weights")] == [
        "The scale 0.25 of Mul and Mul is merged into alpha of Gemm, with a relative error of 0."
    ]
    assert [f.message for f in found(old, other) if f.rule != "nodes-replaced"] == [
        "Gemm scale: 0.25 -> 0.5."
    ]


@pytest.mark.parametrize("shape", [(8, 8), (8, 12)])
def test_a_transposed_weight_is_reported_as_that(shape):
    weight = noise(*shape)
    old = weighted("p = MatMul(x, w) y = Relu(p)", w=weight)
    same, other = (weighted("p = Gemm<transB=1>(x, w) y = Relu(p)", w=w.T) for w in (weight, weight * 1.5))
    assert [f.message for f in found(old, same, only="weights")] == ["'w': transposed, the same values."]
    (changed,) = found(old, other, only="weights")
    assert (changed.rule, changed.details["relative_error"]) == ("weight-changed", pytest.approx(0.5))


def test_a_weight_that_is_computed_from_constants_is_compared_by_its_result():
    low, high = noise(8, 2), noise(2, 12)
    old = weighted("d = MatMul(a, b) v = Add(w, d) y = MatMul(x, v)", w=W, a=low, b=high)
    report = onnxdiff.compare(old, weighted("y = MatMul(x, merged)", merged=W + low @ high))
    assert [(f.rule, f.subject) for f in report.findings if f.area == "weights"] == [("weight-folded", "w")]
    assert "with their nodes" not in report.summary["weights"]
