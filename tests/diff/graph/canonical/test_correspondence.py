from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdiff
from tests.diff.generated import FAMILIES, Builder
from tests.diff.planting import Planter, disguise, retrain
from tests.diff.small_models import found, noise, rules, weighted


def stack(layer, count=3, **weights):
    body = " ".join(layer(i).format(i=i, x=f"h{i}" if i else "x", y=f"h{i + 1}") for i in range(count))
    return weighted(f"{body} y = Neg(h{count})", 20, **weights)


NORM = (
    "m{i} = ReduceMean({x}, last) d{i} = Sub({x}, m{i}) q{i} = Pow(d{i}, two) v{i} = ReduceMean(q{i}, last) "
    "e{i} = Add(v{i}, eps) s{i} = Sqrt(e{i}) n{i} = Div(d{i}, s{i}) o{i} = Mul(n{i}, g{i}) {y} = Tanh(o{i})"
)
FUSED = "o{i} = LayerNormalization<epsilon=%s>({x}, g{i}) {y} = Tanh(o{i})"
OF_NORM = {"last": [-1], "two": 2.0, "eps": 1e-6}
GAINS = {f"g{i}": noise(8, seed=i) for i in range(3)}


def written_out(gains=GAINS):
    return stack(lambda i: NORM, **OF_NORM, **gains)


def test_another_epsilon_inside_one_fusion_is_a_finding_of_its_own():
    fused = disguise(stack(lambda i: FUSED % (0.001 if i == 1 else 0.000001), **GAINS), Random(0))
    *fusions, epsilon = found(written_out(), fused)
    assert [f.group for f in fusions] == ["(8 nodes) -> LayerNormalization"] * 3
    assert (epsilon.where, epsilon.message) == ("e1", "LayerNormalization epsilon: 1e-06 -> 0.001.")
    assert found(fused, written_out())[-1].message == "LayerNormalization epsilon: 0.001 -> 1e-06."


def test_weights_are_paired_by_their_place_even_if_all_are_new_or_all_were_equal():
    fused = disguise(stack(lambda i: FUSED % 0.000001, **GAINS), Random(0))
    names = {
        t.name: i
        for t in fused.graph.initializer
        for i in range(3)
        if t.raw_data == GAINS[f"g{i}"].astype("f4").tobytes()
    }
    for old in (retrain(written_out()), written_out(dict.fromkeys(GAINS, np.ones(8)))):
        pairs = {f.subject: names[f.details["new_name"]] for f in found(old, fused, only="weight-changed")}
        assert pairs == {"g0": 0, "g1": 1, "g2": 2}


GELU = (
    "a{i} = Div(p{i}, root) b{i} = Erf(a{i}) c{i} = Add(b{i}, one) "
    "d{i} = Mul(p{i}, c{i}) {y} = Mul(d{i}, half)"
)
SCALARS = {"root": 2**0.5, "one": 1.0, "half": 0.5}
INTEGER = (
    "q{i}, s{i}, z{i} = DynamicQuantizeLinear({x}) r{i} = MatMulInteger(q{i}, w, z{i}) "
    "f{i} = Cast<to=1>(r{i}) t{i} = Mul(s{i}, scale) p{i} = Mul(f{i}, t{i}) {y} = Gelu(p{i})"
)


def test_no_constant_of_a_gelu_is_paired_with_a_scale_where_layers_share_a_weight():
    weight = noise(8, 8)
    scale = np.abs(weight).max(axis=0) / 127
    old = stack(
        lambda i: "u{i} = Identity(w) p{i} = MatMul({x}, u{i}) " + GELU,
        w=weight,
        **SCALARS,
    )
    new = disguise(
        stack(lambda i: INTEGER, w=np.round(weight / scale).astype(np.int8), scale=scale), Random(0)
    )
    findings = found(old, new)
    assert [(f.rule, f.subject) for f in findings if f.area == "weights"] == [("weight-quantized", "w")]
    assert {f.rule for f in findings if f.area == "graph"} == {"nodes-replaced"}
    assert [f.group for f in findings].count("(5 nodes) -> Gelu") == 3


def test_products_that_are_packed_into_one_are_compared_with_their_parts():
    parts = {name: noise(8, 4, seed=seed) for seed, name in enumerate(["wq", "wk", "wv"])}
    end = "s = Sub(q, k) y = Div(s, v)"
    old = weighted(f"q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) {end}", **parts)
    packed = np.hstack([parts["wq"], 2 * parts["wk"], parts["wv"]])
    new = weighted(f"p = MatMul(x, w) q, k, v = Split<axis=-1, num_outputs=3>(p) {end}", w=packed)
    assert [(f.rule, f.subject) for f in found(old, new)[1:]] == [
        ("weight-changed", "wk"),
        ("weight-packed", "wq"),
        ("weight-packed", "wv"),
    ]
    assert found(old, new)[0].message == "MatMul x3 became MatMul + Split."


def test_weights_of_unknown_operators_are_paired_only_on_evidence():
    def custom(op_type, name, values):
        return weighted(f"y = com.microsoft.{op_type}(x, {name})", **{name: values})

    weight = noise(8, 8)
    old = weighted("p = MatMul(x, w) y = Relu(p)", w=weight)
    assert rules(old, custom("Unknown", "v", noise(8, 8, seed=1))) == ["nodes-replaced"]
    for name, values in (("v", weight + 0.1 * noise(8, 8, seed=1)), ("w", noise(8, 8, seed=1))):
        assert rules(old, custom("Unknown", name, values)) == ["nodes-replaced", "weight-changed"]


def optimized(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(folder / "m.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "m.onnx")


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["dense", "residual", "attention"]), st.booleans())
def test_just_the_edited_weight_is_reported_behind_onnxruntimes_optimizer(tmp_path, seed, family, is_edited):
    random = Random(seed)
    model = FAMILIES[family](Builder(random), 60)
    planter = Planter(model, random)
    new = disguise(optimized(planter.plant(int(is_edited), ["nudge"]), tmp_path), random)
    edited = [
        a.name
        for a, b in zip(model.graph.initializer, planter.model.graph.initializer, strict=True)
        if a != b
    ]
    report = onnxdiff.compare(model, new)
    assert [f.subject for f in report.findings if f.area == "weights"] == edited
    assert {f.rule for f in report.findings if f.area == "graph"} <= {"nodes-replaced", "node-removed"}


@pytest.mark.parametrize(
    ("edit", "rule"), [("Max(o{i}, {x})", "operator-changed"), ("Add(o{i}, x)", "input-rewired")]
)
def test_an_edit_between_fusions_is_still_named(edit, rule):
    def residual(layer, last):
        return lambda i: layer.replace("Tanh(o{i})", last if i == 1 else "Add(o{i}, {x})")

    old = stack(residual(NORM, "Add(o{i}, {x})"), **OF_NORM, **GAINS)
    fused = stack(residual(FUSED % 0.000001, edit), **GAINS)
    assert [(f.rule, f.where) for f in found(old, fused) if f.rule != "nodes-replaced"] == [(rule, "h2")]


def test_a_factor_stays_with_its_fusion_although_a_product_follows():
    weights = {"b": noise(8), "w": noise(8, 8)}
    layer = GELU.format(i="", y="g")
    old = weighted(f"p = Add(x, bias) {layer} y = MatMul(g, w)", bias=weights["b"], w=weights["w"], **SCALARS)
    new = weighted("g = com.microsoft.BiasGelu(x, b) y = MatMul(g, w)", **weights)
    assert [f.message for f in found(old, new, only="graph,weights")] == ["6 nodes became BiasGelu."]


@pytest.mark.parametrize("epsilon", [0.000001, 0.001])
def test_onnxruntimes_own_fusions_are_looked_into(epsilon):
    norm = NORM.format(i="", x="t", y="y")
    old = weighted(f"r = Relu(x) t = Add(x, r) {norm}", g=GAINS["g0"], **OF_NORM)
    fused = f"o = com.microsoft.SkipLayerNormalization<epsilon={epsilon:f}>(x, r, g)"
    new = weighted(f"r = Relu(x) {fused} y = Tanh(o)", g=GAINS["g0"])
    assert [f.message for f in found(old, new, only="graph,weights")] == [
        "9 nodes became SkipLayerNormalization.",
        *["SkipLayerNormalization epsilon: 1e-06 -> 0.001."] * (epsilon == 0.001),
    ]


def test_a_bias_is_followed_to_the_other_operand_of_a_sum():
    start, weights = "r = Relu(x) p = MatMul(r, w)", {"w": noise(8, 8), "g": GAINS["g0"]}
    body = f"{start} s = Add(p, b) t = Add(r, s) y = LayerNormalization(t, g)"
    fused = f'{start} y = com.microsoft.SkipLayerNormalization<epsilon=0.00001>(r, p, g, "", c)'
    old, new = weighted(body, b=noise(8), **weights), weighted(fused, c=noise(8, seed=5), **weights)
    (finding,) = found(old, new, only="weights")
    assert (finding.rule, finding.subject, finding.details["new_name"]) == ("weight-changed", "b", "c")
