import pytest

import onnxdiff
from tests.diff.small_models import found, rules, text, weighted

CUBE = "(float[2, 3, 4] x) => (float[2, 3, 4] y)"
OLD_STYLE = "a = Softmax<axis=1>(x) b = Unsqueeze<axes=[0]>(a) c = Relu(b) y = Squeeze<axes=[0]>(c)"
NEW_STYLE = "s = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>() a = LayerNormalization(x, s) y = Gelu(a)"


@pytest.mark.parametrize(("body", "opset", "target"), [(OLD_STYLE, 11, 21), (NEW_STYLE, 20, 13)])
def test_a_model_and_its_conversion_differ_in_the_opset_alone(body, opset, target):
    model = text(body, opset, CUBE)
    converted = onnxdiff.convert(model, to=target, verify=False).to_proto()
    for pair in ((model, converted), (converted, model)):
        assert set(rules(*pair)) - {"ir-version-changed"} == {"opset-changed"}
    assert "rewritten" in onnxdiff.compare(model, converted).summary["opset"]


def test_an_edit_beside_a_conversion_is_the_only_graph_finding():
    edited = onnxdiff.convert(
        text(OLD_STYLE.replace("Relu", "Tanh"), 11, CUBE), to=21, verify=False
    ).to_proto()
    assert rules(text(OLD_STYLE, 11, CUBE), edited, ignore="opset") == ["operator-changed"]


@pytest.mark.parametrize("softmax", ["Softmax<axis=1>", "Softmax"])
@pytest.mark.parametrize("opsets", [(11, 13), (13, 11)])
def test_a_bumped_opset_over_an_inner_softmax_changes_its_semantics(softmax, opsets):
    findings = found(*(text(f"a = Relu(x) b = {softmax}(a) y = Neg(b)", opset, CUBE) for opset in opsets))
    assert [(f.rule, f.severity, f.subject) for f in findings] == [
        ("meaning-changed", "breaking", "Softmax"),
        ("opset-changed", "warning", "ai.onnx"),
    ]


@pytest.mark.parametrize("softmax", ["Softmax<axis=1>", "Softmax<axis=-1>", "Softmax"])
def test_a_bumped_opset_over_a_softmax_on_the_last_axis_does_not(softmax):
    assert rules(*(text(f"y = {softmax}(x)", opset) for opset in (11, 13))) == ["opset-changed"]


def test_models_that_cannot_be_aligned_are_compared_as_they_are():
    old, new = (text("a = Softmax<axis=1>(x) y = NoSuchOperator(a)", opset, CUBE) for opset in (11, 13))
    assert rules(old, new) == ["meaning-changed", "opset-changed", "opsets-not-aligned"]


def test_the_report_gives_the_range_of_both_models():
    old = text("y = Squeeze<axes=[0]>(x)", 11, "(float[1, 3] x) => (float[3] y)")
    (record,) = onnxdiff.compare(old, onnxdiff.convert(old, to=13, verify=False).to_proto()).data["opsets"]
    assert (record["old"], record["new"], record["old_range"][1], record["new_range"][0]) == (11, 13, 12, 13)


def test_other_domains_and_the_ir_version():
    def model(**options):
        return text("y = Relu(x)", **options)

    assert rules(model(custom=1), model(custom=2)) == rules(model(), model(custom=1)) == ["opset-changed"]
    assert rules(model(ir_version=8), model()) == ["ir-version-changed"]


def test_no_node_is_called_removed_that_only_the_alignment_made():
    old = weighted("t = Gelu(x) y = Neg(t)", 20)
    body = "a = Mul(x, k) b = Erf(a) c = Add(b, one) d = Mul(x, c) t = Mul(d, half) y = Neg(t)"
    findings = found(old, weighted(body, 18, k=0.5**0.5, one=1.0, half=0.5), only="graph,weights")
    assert [f.message for f in findings if f.area == "graph"] == ["Gelu became 5 nodes."]
