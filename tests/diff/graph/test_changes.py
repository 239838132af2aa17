from random import Random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxdiff
from onnxdiff.diff import compare_models
from onnxdiff.model import load
from tests.diff.generated import Builder
from tests.diff.planting import copy, disguise, retrain
from tests.diff.small_models import found, holding, rules, text

ONE, TWO = "m = Constant<value_float=1.0>()", "n = Constant<value_float=2.0>()"
BRANCHES = (
    "c = Constant<value=bool {1}>() a = Relu(x) b = Exp(x) y = If(c) "
    "<then_branch = t () => (float[2, 3] p) { p = Neg(%s) }, "
    "else_branch = e () => (float[2, 3] q) { q = Abs(b) }>"
)
LOOP = (
    "n = Constant<value_int=3>() y = Loop(n, '', x) <body = b (int64 i, bool c, float[2, 3] v) => "
    "(bool d, float[2, 3] w) { d = Identity(c) w = %s }>"
).replace("'", '"')


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("y = Relu(x)", "y = Tanh(x)", "operator-changed"),
        ("y = Relu(x)", "y = Add(x, x)", "operator-changed"),
        ("y = Relu(x)", "a = Relu(x) y = Neg(a)", "node-added"),
        ("y = Relu(x)", "y = Relu(x) dead = Neg(x)", "node-added"),
        ("a = Neg(x) y = Relu(a)", "y = Relu(x)", "node-removed"),
        ("y = Elu(x)", "y = Elu<alpha=2.0>(x)", "attribute-changed"),
        ("y = Elu<alpha=0.0>(x)", "y = Elu<alpha=-0.0>(x)", "attribute-changed"),
        ("a = Neg(x) y = Sub(a, x)", "a = Neg(x) y = Sub(x, a)", "inputs-swapped"),
        ("a = Neg(x) y = Sub(a, x)", "a = Neg(x) y = Sub(a, a)", "input-rewired"),
        ("a, b = Split(x) y = Relu(a)", "a, b = Split(x) y = Relu(b)", "input-rewired"),
        ("y, b = Split(x)", "y, b, c = Split(x)", "arity-changed"),
        (f"{ONE} y = Clip(x, m)", f"{ONE} y = Clip(x)", "input-rewired"),
        (f"{ONE} {TWO} y = Clip(x, m, n)", f"{ONE} {TWO} y = Clip(x, n, m)", "inputs-swapped"),
        (
            "a = Neg(x) b = Abs(x) y = Sum(x, a, b)",
            "a = Neg(x) b = Abs(x) y = Sum(x, b, a, b)",
            "input-rewired",
        ),
        ("a = MatMul(x, x) y = Add(a, x)", "y = Gemm(x, x, x)", "nodes-replaced"),
        ("y = Relu(nowhere)", "y = Relu(elsewhere)", "input-rewired"),
        (BRANCHES % "a", BRANCHES % "b", "input-rewired"),
        (BRANCHES % "a", BRANCHES.replace("Abs", "Sin") % "a", "operator-changed"),
        (LOOP % "Add(v, x)", LOOP % "Add(v, v)", "input-rewired"),
        (LOOP % "Pow(x, v)", LOOP % "Pow(x, i)", "input-rewired"),
    ],
)
def test_one_edit_is_one_finding(old, new, rule):
    assert rules(text(old), text(new)) == [rule]
    assert len(found(text(new), text(old))) == 1
    assert onnxdiff.compare(text(old), text(old)).findings == ()


def test_an_optional_input_that_moves_to_another_slot_is_a_change():
    assert "input-rewired" in rules(text(f"{ONE} y = Clip(x, m)"), text(f'{ONE} y = Clip(x, "", m)'))


def test_swapping_the_operands_of_a_sum_is_only_info():
    (finding,) = found(text("a = Neg(x) y = Add(a, x)"), text("a = Neg(x) y = Add(x, a)"))
    assert finding.severity == "info"


def test_a_finding_in_a_branch_says_which():
    (finding,) = found(text(BRANCHES % "a"), text(BRANCHES.replace("Abs", "Sin") % "a"))
    assert (finding.where, finding.old, finding.new) == ("If(y) > else_branch > Abs(q)", "Abs", "Sin")


def test_a_removed_if_is_one_finding_with_its_branches():
    assert rules(text(BRANCHES % "a"), text("a = Relu(x) b = Exp(x) y = Add(a, b)")) == ["operator-changed"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("y = Elu(x)", "y = Elu<alpha=1.0>(x)"),
        ("y = Clip(x)", 'y = Clip(x, "", "")'),
        ("y = Dropout(x)", 'y, "" = Dropout(x)'),
        ("y = Transpose(x)", "y = Transpose<perm=[1, 0]>(x)"),
        ("y = Gemm<alpha=2.0, transB=1>(x, x)", "y = Gemm<transB=1, alpha=2.0>(x, x)"),
        ("y = Conv(x, x)", "y = Conv<strides=[1], pads=[0, 0], dilations=[1], group=1>(x, x)"),
        (f"{ONE} y = Add(x, m)", "m = Constant<value=float {1}>() y = Add(x, m)"),
        (
            f"{ONE} a = Add(x, m) y = Mul(a, m)",
            f"{ONE} k = Constant<value_float=1.0>() a = Add(x, m) y = Mul(a, k)",
        ),
    ],
)
def test_another_spelling_is_no_change(old, new):
    assert found(text(old), text(new)) == found(text(new), text(old)) == []


def test_how_a_weight_is_stored_is_no_change(tmp_path):
    values = np.arange(4096, dtype=np.float32)
    inline, typed = holding(values), holding(helper.make_tensor("w", onnx.TensorProto.FLOAT, [4096], values))
    as_node = copy(inline)
    as_node.graph.node.append(helper.make_node("Constant", [], ["w0"], value=as_node.graph.initializer.pop()))
    onnx.save(copy(inline), tmp_path / "external.onnx", save_as_external_data=True)
    for other in (typed, as_node, tmp_path / "external.onnx"):
        assert onnxdiff.compare(inline, other).findings == ()


def with_functions(
    calls="a = local.F(x) y = local.G(a)", f="Relu(p)", g="Elu<alpha: float = @k>(p)", default=1.0
):
    header = '<domain: "local", opset_import: ["": 17]>'
    after = f"{header} F (p) => (q) {{ q = {f} }} {header} G <k: float = {default}> (p) => (q) {{ q = {g} }}"
    return text(calls, after=after, local=1)


def test_functions_are_compared_by_what_they_do():
    model = with_functions()
    assert found(model, disguise(model, Random(0))) == []
    assert found(model, with_functions("a = local.F(x) y = local.G<k=1.0>(a)")) == []
    (finding,) = found(model, disguise(with_functions(f="Tanh(p)"), Random(0)))
    assert (finding.rule, finding.where) == ("operator-changed", "F > Relu(q)")
    assert rules(model, with_functions(default=2.0)) == ["attribute-changed"]
    assert rules(model, with_functions("a = local.G(x) y = local.G(a)")) == ["operator-changed"]


def test_a_function_that_comes_or_goes_is_one_finding():
    more, fewer = with_functions("y = local.F(x)"), with_functions("y = local.F(x)")
    del fewer.functions[1]
    assert (rules(fewer, more), rules(more, fewer)) == (["function-added"], ["function-removed"])


def test_functions_that_trade_names_are_noticed():
    traded = with_functions()
    traded.functions[0].name, traded.functions[1].name = "G", "F"
    assert found(with_functions(), traded)


def normalizations(count, fused):
    builder, x = Builder(Random(0)), "x"
    for _ in range(count):
        x, scale, bias = builder.op("MatMul", x, builder.weight()), builder.weight(), builder.weight()
        if fused:
            x = builder.op("LayerNormalization", x, scale, bias)
            continue
        centred = builder.op("Sub", x, builder.op("ReduceMean", x))
        deviation = builder.op("Sqrt", builder.op("ReduceMean", builder.op("Mul", centred, centred)))
        x = builder.op("Add", builder.op("Mul", builder.op("Div", centred, deviation), scale), bias)
    return builder.model([x])


def test_a_repeated_fusion_reads_as_one_group():
    report = onnxdiff.compare(normalizations(5, False), disguise(normalizations(5, True), Random(0)))
    assert [f.group for f in report.findings if f.area != "cosmetic"] == [
        "(8 nodes) -> LayerNormalization"
    ] * 5
    (region,) = report.data["regions"]
    statuses = [node["status"] for node in region["nodes"]]
    assert (region["count"], statuses.count("removed"), statuses.count("added")) == (5, 8, 1)
    assert {end for edge in region["edges"] for end in (edge["from"], edge["to"])} == {
        node["id"] for node in region["nodes"]
    }


def test_a_weight_that_changes_inside_a_fusion_is_still_compared():
    fused = normalizations(2, True)
    fused.graph.initializer[1].CopyFrom(retrain(fused).graph.initializer[1])
    assert sorted(rules(normalizations(2, False), fused)) == ["nodes-replaced"] * 2 + ["weight-changed"]


def test_a_long_attribute_is_summed_up():
    old, new = (
        text(f"y = custom.Trees<ids=[{', '.join(ids)}]>(x)", custom=1) for ids in ("1" * 99, "1" * 98 + "2")
    )
    (finding,) = found(old, new)
    assert "1 of 99 values differ, the first [98] 1 -> 2" in finding.message
    assert finding.old != finding.new


def test_digests_tell_different_changes_of_a_weight_apart():
    def added(model, values):
        model = copy(model)
        model.graph.initializer.append(numpy_helper.from_array(values, "extra"))
        model.graph.node.append(helper.make_node("Neg", ["extra"], ["unused"]))
        return model

    old, variants = holding(np.zeros(4096, np.float32)), np.eye(2, 4096, dtype=np.float32)
    for edit in (holding, lambda values: added(old, values)):
        first, second = (compare_models(load(old), load(edit(v)), digests=True).findings[0] for v in variants)
        assert (first.rule, first.where, first.old) == (second.rule, second.where, second.old)
        assert first.new != second.new


def test_checkpoints_of_a_large_export_are_compared_like_any_other_pair():
    builder, x = Builder(Random(0)), "x"
    for _ in range(120):
        x = builder.op("Neg", builder.op("Abs", builder.op("Relu", builder.dense(x))))
    old = builder.model([x])
    quick, thorough = (
        onnxdiff.compare(old, retrain(old)),
        onnxdiff.compare(old, disguise(retrain(old), Random(0))),
    )
    assert quick.summary["graph"] == thorough.summary["graph"] == "same (601 nodes)"
    assert [f.subject for f in quick.findings] == [
        f.subject for f in thorough.findings if f.area == "weights"
    ]


def test_the_axes_and_directions_of_a_scan_written_out_are_no_change():
    scan = "y = Scan<num_scan_inputs=1, %s body=b (float[3] p) => (float[3] q) { q = Neg(p) }>(x)"
    written = (
        "scan_input_axes=[0], scan_output_axes=[0], scan_input_directions=[0], scan_output_directions=[%d],"
    )
    assert rules(text(scan % ""), text(scan % (written % 0))) == []
    assert rules(text(scan % ""), text(scan % (written % 1))) == ["attribute-changed"]


def test_the_shape_of_a_computed_kernel_written_out_is_no_change():
    def conv(attributes):
        signature = "(float[1, 1, 4, 4] x, float[1, 1, 2, 2] w) => (float[1, 1, 3, 3] y)"
        return text(f"k = Neg(w) y = Conv{attributes}(x, k)", signature=signature)

    assert rules(conv(""), conv("<kernel_shape=[2, 2]>")) == []
    assert rules(conv("<kernel_shape=[3, 3]>"), conv("")) == ["attribute-changed"]


def test_a_rewire_between_the_outputs_of_one_node_says_which():
    old, new = (text(f"{names} = Split<axis=0>(x) y = Neg(a)") for names in ("a, b", "b, a"))
    (finding,) = found(old, new)
    assert (finding.old, finding.new) == ("0: a from Split (position 0)", "0: a from Split (position 1)")


@pytest.mark.parametrize(
    ("repeats", "groups"), [(1, ["Sin added", "Cos added"]), (6, ["Sin + Cos added"] * 6)]
)
def test_nodes_that_come_together_again_and_again_are_one_rewrite(repeats, groups):
    def chain(step):
        return text(
            " ".join(
                ["v0 = Neg(x)", *(step.format(i, i + 1) for i in range(repeats)), f"y = Abs(v{repeats})"]
            )
        )

    old, new = chain("v{1} = Relu(v{0})"), chain("s{0} = Sin(v{0}) c{0} = Cos(s{0}) v{1} = Relu(c{0})")
    assert [finding.group for finding in found(old, new)] == groups


def test_no_tolerance_hides_that_a_constant_took_the_place_of_an_input():
    signature = "(float x, float w) => (float y) <float w = {1}, float k = {1.0001}>"
    old, new = (text(f"a = Add(x, {name}) b = Mul(a, k) y = Div(b, w)", signature=signature) for name in "wk")
    assert rules(old, new, atol=0.01) == ["input-rewired"]


def test_a_default_that_an_input_gains_or_loses_is_one_finding():
    signature = "(float x, float w) => (float y)"
    bare, filled = (text("y = Add(x, w)", signature=signature + end) for end in ("", " <float w = {1}>"))
    assert rules(bare, filled) == rules(filled, bare) == ["input-default-changed"]
