import tracemalloc
from random import Random

import numpy as np
import pytest

import onnxdiff
from tests.diff.generated import Builder
from tests.diff.planting import disguise
from tests.diff.small_models import found, rules, text
from tests.runtime import fake_cupy

CHAIN = "k = Constant<value_float=%s>() a = Abs(x) b = Mul(a, k) c = Neg(b) "
CHAIN += "d = Add(c, a) e = Add(d, a) y = Neg(e)"
BRANCHES = (
    "y = If(c) <then_branch = t () => (float[2, 3] p) { m = Abs(x) p = %s(m) }, "
    "else_branch = e () => (float[2, 3] q) { q = %s(x) }>"
)


def behavior(old, new, **options):
    return {finding.rule: finding for finding in found(old, new, run=True, only="behavior", **options)}


def test_models_that_agree_pass():
    report = onnxdiff.compare(text(CHAIN % 2.5), disguise(text(CHAIN % 2.5), Random(0)), run=True)
    assert report.outcome == 0
    assert report.summary["behavior"] == "the outputs are identical; 0 of 6 inner values differ"


@pytest.mark.parametrize("runtime", ["bundled", "onnxruntime"])
def test_where_the_error_starts_and_where_it_grows(runtime):
    findings = behavior(text(CHAIN % 2.5), disguise(text(CHAIN % 2.75), Random(0)), runtime=runtime)
    places = {rule: (f.where, round(f.details["relative_error"], 4)) for rule, f in findings.items()}
    assert places == {
        "output-differs": ("y", 0.5),
        "first-divergence": ("Mul(b)", 0.1),
        "error-grows": ("Add(e)", 0.5),
    }
    assert behavior(text(CHAIN % 2.5), text(CHAIN % 2.75), rtol=0.6) == {}


def test_a_function_is_not_charged_with_the_error_of_its_inputs():
    body = "k = Constant<value_float=%s>() a = Abs(x) b = Mul(a, k) c = Sub(b, a) y = local.F(c)"
    function = '<domain: "local", opset_import: ["": 17]> F (p) => (q) { q = Neg(p) }'
    old, new = (text(body % k, after=function, local=1) for k in (1.25, 1.5))
    assert behavior(old, new)["error-grows"].where == "Sub(c)"


def test_an_inserted_node_is_where_the_values_diverge():
    findings = behavior(text("a = Neg(x) y = Exp(a)"), text("a = Neg(x) b = Sin(a) y = Exp(b)"))
    assert findings["first-divergence"].where == "Sin(b)"


def test_a_rewrite_that_computes_the_same_has_no_behavior_finding():
    assert behavior(text("y = Add(x, x)"), text("k = Constant<value_float=2.0>() y = Mul(x, k)")) == {}


def test_renamed_and_retyped_inputs_get_the_same_numbers():
    new = text("v = Cast<to=1>(z) y = Exp(v)", signature="(double[2, 3] z) => (float[2, 3] y)")
    assert behavior(text("y = Exp(x)"), new) == {}
    assert behavior(text("y = Exp(x)"), new, inputs={"z": np.ones((2, 3))}) == {}


def test_reordered_random_nodes_draw_the_same_numbers():
    draws = "a = RandomNormalLike(x)", "b = RandomNormalLike(x)"
    assert (
        found(*(text(f"{' '.join(order)} y = Sub(a, b)") for order in (draws, draws[::-1])), run=True) == []
    )


def branching(then_op, else_op):
    return text(BRANCHES % (then_op, else_op), signature="(float[2, 3] x, bool c) => (float[2, 3] y)")


def test_branches():
    options = {"inputs": {"c": np.array(True)}}
    report = onnxdiff.compare(branching("Exp", "Neg"), branching("Exp", "Neg"), run=True, **options)
    assert report.outcome == 0
    assert report.data["never_ran"] == [{"model": "both", "where": "If(y) > else_branch", "differs": False}]
    findings = behavior(branching("Exp", "Neg"), branching("Sin", "Neg"), **options)
    assert findings["first-divergence"].where == "If(y) > then_branch > Exp(p)"
    report = onnxdiff.compare(
        branching("Exp", "Neg"), branching("Exp", "Sin"), True, only="behavior", **options
    )
    assert (report.outcome, [finding.rule for finding in report.findings]) == (3, ["change-not-run"])


def test_the_divergence_is_found_inside_a_function():
    def model(operator):
        body = f"a = Abs(p) b = {operator}(a) q = Neg(b)"
        after = f'<domain: "local", opset_import: ["": 17]> F (p) => (q) {{ {body} }}'
        return text("a = local.F(x) y = local.F(a)", after=after, local=1)

    assert behavior(model("Exp"), disguise(model("Sin"), Random(0)))["first-divergence"].where == "F > Exp(b)"


@pytest.mark.parametrize("body", ["y = custom.Unknown(x)", "a = Sub(x, x) y = Div(a, a)"])
def test_a_run_that_shows_nothing_is_never_a_pass(body):
    model = text(body, custom=1)
    assert onnxdiff.compare(model, model, run=True).outcome == 3
    assert rules(model, model, run=True, ignore="run-inconclusive") == ["run-inconclusive"]


def test_values_are_not_all_held(monkeypatch):
    monkeypatch.setattr("tests.diff.generated.WIDTH", 256)
    builder, x = Builder(Random(0)), "x"
    for _ in range(100):
        x = builder.op("Add", builder.op("Neg", x), "z")
    model = builder.model([x])
    found(model, model, run=True)
    tracemalloc.start()
    assert found(model, disguise(model, Random(0)), run=True) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 256 * 256 * 4


def test_an_output_that_was_replaced_by_another_is_no_pass():
    signature = "(float[2, 3] x, float[2, 3] z) => (float[2, 3] y, float[2, 3] %s)"
    old = text("a = Abs(x) b = Neg(z) y = Add(a, b) u = Identity(a)", signature=signature % "u")
    new = text("a = Abs(x) b = Neg(z) y = Add(a, b)", signature=signature % "b")
    report = onnxdiff.compare(old, new, run=True, only="behavior")
    assert (report.outcome, [(f.rule, f.subject) for f in report.findings]) == (
        3,
        [("run-inconclusive", "u")],
    )


def test_nodes_that_left_the_device_are_counted(monkeypatch):
    fake_cupy.install(monkeypatch)
    model = text("y = StringConcat(x, x)", 20, "(string[2] x) => (string[2] y)")
    report = onnxdiff.compare(
        model, model, run=True, device="cuda", inputs={"x": np.array(["a", "b"], object)}
    )
    assert report.data["nodes_run_on_host"] == 2
    assert report.summary["behavior"].endswith("2 nodes of the two models ran on the host")
