"""Facts about real releases, from onnx's changelog, through the shipped snapshots."""

import json
import subprocess
import sys

import onnx
import pytest

import onnxdiff
from onnxdiff.releases.compare import compare_releases
from onnxdiff.releases.model_usage import usage_of
from tests.schema.builders import of_rule
from tests.support import cli, parse

ERF = "g ({0}[2] x) => ({0}[2] y) {{ y = Erf(x) }}"


def releases(old, new, **options):
    return onnxdiff.compare(f"onnx=={old}", f"onnx=={new}", **options)


def places(report, rule):
    return [finding.where for finding in of_rule(report, rule)]


def breaking(report):
    return {(each.rule, each.where) for each in report.findings if each.severity == "breaking"}


def test_1_14_brings_opset_19():
    assert (
        releases("1.13.1", "1.14.0")
        .summary["schema"]
        .startswith("DeformConv new; 16 new versions at opset 19")
    )


def test_1_16_brings_four_bit_integers_and_one_tree_operator():
    report = releases("1.15.0", "1.16.1")
    ranges = [(each.subject, each.old, each.new) for each in of_rule(report, "schema-opsets-added")]
    assert ranges == [("ai.onnx", 20, 21), ("ai.onnx.ml", 4, 5)]
    assert places(report, "schema-operator-added") == ["TreeEnsemble-5"]
    assert places(report, "schema-operator-deprecated") == [
        "TreeEnsembleClassifier-5",
        "TreeEnsembleRegressor-5",
    ]
    assert "20 new versions at opset 21" in report.summary["schema"]
    assert report.summary["types"] == "18 operators gain int4 and uint4"
    (meaning,) = of_rule(report, "schema-meaning-changed")
    assert meaning.where == "GroupNormalization-21" and "per channel" in meaning.message
    assert not breaking(report)


def test_changes_in_place_are_breaking():
    assert breaking(releases("1.19.1", "1.20.0")) == {("schema-types-removed", "Erf-13")}
    assert ("schema-operator-deprecated", "GroupNormalization-18") in breaking(releases("1.17", "1.18"))
    assert releases("1.16.0", "1.16.1").outcome == 0


def test_a_version_added_to_a_released_opset_is_flagged():
    assert places(releases("1.22.0", "1.23.0"), "schema-released-opset-extended") == ["Attention-25"]


def test_an_old_spelling_of_a_type_is_no_change():
    assert not of_rule(releases("1.3.0", "1.4.0"), "schema-types-removed")


@pytest.mark.parametrize("opsets", [("opset:12", "opset:13"), ("opset:13", "opset:12")])
def test_softmax_changes_semantics_in_either_direction(opsets):
    finished = cli("compare", *opsets, "--format", "json")
    findings = json.loads(finished.out)["findings"]
    assert finished.code == 1
    assert ("schema-meaning-changed", "Softmax") in {(each["rule"], each["subject"]) for each in findings}


def test_an_opset_is_compared_with_only_its_domain_of_a_release():
    assert not breaking(compare_releases("onnx==1.24.0", "opset:29"))
    assert "TreeEnsemble-5" in places(
        compare_releases("opset:ai.onnx.ml:4", "opset:ai.onnx.ml:5"), "schema-operator-added"
    )


def test_shipped_releases_compare_without_onnx():
    comparison = "onnxdiff.compare('onnx==1.2.1', 'onnx==1.24.0')"
    code = f"import onnxdiff, sys; {comparison}; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_model_that_nothing_touches_passes():
    report = releases("1.19.1", "1.20.0", model=parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 17))
    assert (report.outcome, report.findings) == (0, ())
    assert report.summary["model"].endswith("onnx 1.19.1 can load it; onnx 1.20.0 can load it")


def test_loading_depends_on_the_types_that_the_model_uses():
    floats, integers = (
        releases("1.19.1", "1.20.0", model=parse(ERF.format(t), 13)) for t in ("float", "int32")
    )
    assert (floats.outcome, floats.findings) == (0, ())
    assert breaking(integers) == {
        ("schema-types-removed", "Erf-13"),
        ("schema-model-unsupported", "onnx 1.20.0"),
    }
    assert releases("1.19.1", "1.20.0", model=parse(ERF.format("float"), 12)).outcome == 0


@pytest.mark.parametrize(
    ("node", "opset", "ir_version", "reason"),
    [
        ("Relu(x)", 21, 8, "ai.onnx opset 21 is past its 20"),
        ("Relu(x)", 20, 10, "IR version 10 is past its 9"),
        ("Mish(x)", 17, 8, "it has no Mish at opset 17"),
        ("Upsample(x, x)", 10, 8, "Upsample-10 is deprecated"),
        ("Relu<k = 1>(x)", 14, 8, "Relu-14 has no attribute k"),
        ("Concat(x, x)", 13, 8, "Concat-13 needs the attribute axis"),
        ("Add(x)", 14, 8, "Add-14 does not take 1 inputs"),
    ],
)
def test_why_a_release_cannot_load_a_model(node, opset, ir_version, reason):
    model = parse(f"g (float[2] x) => (float[2] y) {{ y = {node} }}", opset, ir_version)
    (finding, *_) = of_rule(releases("1.16.0", "1.15.0", model=model), "schema-model-unsupported")
    assert (finding.severity, finding.details["reasons"]) == ("breaking", [reason])


def test_every_model_counts_whether_named_or_in_a_folder(tmp_path):
    (tmp_path / "zoo/deep").mkdir(parents=True)
    good, bad = tmp_path / "zoo/good.onnx", tmp_path / "zoo/deep/bad.onnx"
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 13), good)
    onnx.save(parse(ERF.format("int32"), 13), bad)
    for models in ([good, bad], (str(bad), str(good)), tmp_path / "zoo", tmp_path.rglob("*.onnx")):
        report = releases("1.19.1", "1.20.0", model=models)
        assert [each.file for each in of_rule(report, "schema-model-unsupported")] == [bad.as_posix()]
        assert report.summary["model"] == (
            "2 models use 2 operators; onnx 1.19.1 can load them; onnx 1.20.0 cannot load 1 of them"
        )
    report = releases("1.19.1", "1.20.0", model=[onnx.load(good), onnx.load(bad)])
    assert [each.file for each in of_rule(report, "schema-model-unsupported")] == ["model 2"]


def test_a_folder_without_models_is_no_pass(tmp_path):
    with pytest.raises(onnxdiff.InputError, match="holds no model"):
        releases("1.19.1", "1.20.0", model=[parse(ERF.format("float"), 13), tmp_path])


def test_usage_reaches_into_branches_and_functions():
    graph = """
        g (bool c, int32[2] x) => (int32[2] y) {
            y = If(c) <then_branch = a () => (int32[2] t) { t = local.F(x) },
                       else_branch = b () => (int32[2] e) { e = Neg(x) }>
        }
        <domain: "local", opset_import: ["": 13]> F (p) => (q) { q = Erf(p) }
    """
    calls = usage_of(parse(graph, 13, local=1)).calls
    assert {call.op_type for call in calls} == {"If", "Neg", "Erf"}
    assert ("Erf", ("tensor(int32)",)) in {(call.op_type, call.input_types) for call in calls}


def test_between_opsets_a_model_narrows_by_operator():
    report = onnxdiff.compare(
        "opset:11", "opset:17", model=parse("g (float[2] x) => (float[2] y) { y = Softmax(x) }", 11)
    )
    assert {each.subject for each in report.findings} == {"Softmax"}
    assert places(report, "schema-meaning-changed") == ["Softmax-13"]


@pytest.mark.parametrize(
    ("inputs", "nodes", "is_reached"),
    [
        ("float[2] x", "t = other.Op(x) y = Erf(t)", False),
        ("float[2] x", "t = other.Op(x) u = Erf(t) y = other.Op(u)", True),
        ("float[2] x", "t = local.F(x) y = Neg(t)", False),
        ("float[2] x, int8[2] i", "y = local.F(x) t = local.F(i)", True),
    ],
)
def test_a_type_is_followed_into_functions_and_counts_where_unknown(inputs, nodes, is_reached):
    function = '<domain: "local", opset_import: ["": 13]> F (p) => (q) { q = Erf(p) }' * ("local" in nodes)
    model = parse(f"g ({inputs}) => (float[2] y) {{ {nodes} }} {function}", 13, local=1, other=1)
    assert (
        places(releases("1.19.1", "1.20.0", model=model), "schema-types-removed") == ["Erf-13"] * is_reached
    )


@pytest.mark.parametrize(
    ("spared", "reached", "rule"),
    [
        ("Softmax<axis = -1>(x)", "Softmax<axis = 1>(x)", "schema-meaning-changed"),
        (
            "MaxPool<kernel_shape = [2]>(x)",
            "MaxPool<kernel_shape = [2], ceil_mode = 1>(x)",
            "schema-meaning-changed",
        ),
        ("Squeeze(x)", "Squeeze<axes = [0]>(x)", "schema-attribute-became-input"),
        ("Split<split = [1]>(x)", "Split(x)", "schema-restriction-added"),
    ],
)
def test_between_opsets_a_change_needs_the_attributes_that_it_is_about(spared, reached, rule):
    for node, count in ((spared, 0), (reached, 1)):
        model = parse(f"g (float[1, 2, 3] x) => (float[?, ?, ?] y) {{ y = {node} }}", 11)
        assert len(of_rule(onnxdiff.compare("opset:11", "opset:22", model=model), rule)) == count


def test_a_release_that_lacks_an_output_type_cannot_load_the_model():
    model = parse("g (float[2] x) => (float8e4m3fn[2] y) { y = Cast<to = 17>(x) }", 13, 8)
    (finding, *_) = of_rule(releases("1.15.0", "1.16.1", model=model), "schema-model-unsupported")
    assert finding.details["reasons"] == ["Cast-13 does not give tensor(float8e4m3fn) as output"]


def test_show_lists_each_version_with_its_conversion():
    finished = cli("schema", "show", "resize", "--source", "onnx==1.16.1", "--format", "json")
    versions = {each["version"]: each for each in json.loads(finished.out)["data"]["versions"]}
    registered = {
        each.since_version for each in onnx.defs.get_all_schemas_with_history() if each.name == "Resize"
    }
    assert finished.code == 0 and versions.keys() == {each for each in registered if each <= 21}
    assert versions[18]["release"] == "1.13.0"
    assert "gains the optional attribute antialias" in versions[18]["changes"]
    assert versions[11]["changes"][0].startswith("changes semantics") and versions[11]["upgrade"]


def test_show_suggests_the_nearest_operator():
    finished = cli("schema", "show", "Resise", "--source", "opset:13")
    assert finished.code == 2 and "did you mean Resize" in finished.err


def test_a_group_reads_as_a_sentence():
    text = cli("compare", "onnx==1.15.0", "onnx==1.16.1").out
    assert "18 operators gain int4 and uint4 (Cast, " in text
    assert "2 operators are deprecated (TreeEnsembleClassifier and TreeEnsembleRegressor)" in text
    assert "9 operator versions have a new description" in text


def test_going_down_an_opset_says_what_each_node_meets():
    report = compare_releases("opset:14", "opset:12")
    assert breaking(report) >= {
        ("schema-meaning-changed", "Softmax-13"),
        ("schema-types-removed", "Abs-13"),
        ("schema-attribute-removed", "Reshape-14"),
        ("schema-operator-removed", "Trilu-14"),
    }
    [same] = [each for each in report.findings if each.subject == "NegativeLogLikelihoodLoss"]
    assert same.severity == "info"


def test_opsets_of_two_domains_are_not_compared():
    finished = cli("compare", "opset:13", "opset:ai.onnx.ml:3")
    assert finished.code == 2 and "two domains" in finished.err


def test_equal_schemas_are_not_called_equal_releases():
    report = releases("1.16.0", "1.16.1")
    assert (report.verdict, "--files" in report.summary["source"]) == (
        "Nothing differs in the schemas.",
        True,
    )
