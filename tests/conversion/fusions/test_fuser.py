"""The option, and what the report says."""

from dataclasses import replace

import numpy as np
import onnx

import onnxdiff
from onnxdiff.conversion.fusions import registry
from tests.conversion.cases import op_types
from tests.conversion.fusions.patterns import fused
from tests.support import cli, parse

GELU = """g (float[n, 8] x) => (float[n, 8] y)
    <float root = {{{}}}, float one = {{1}}, float half = {{0.5}}> {{
    d = Div(x, root)\n e = Erf(d)\n a = Add(e, one)\n m = Mul(x, a)\n y = Mul(m, half) }}"""


def gelu(opset=13, root=1.4142135):
    return parse(GELU.format(root), opset)


def messages(report, rule):
    return [finding.message for finding in report.findings if finding.rule == rule]


def test_nothing_is_fused_unasked():
    conversion = onnxdiff.convert(gelu(), 20)
    assert "Gelu" not in op_types(conversion.to_proto())
    assert "fused" not in conversion.report.summary


def test_the_report_counts_fusions_and_what_they_leave_unused_is_removed():
    conversion = onnxdiff.convert(gelu(), 20, fuse=True)
    result, report = conversion.to_proto(), conversion.report
    assert (op_types(result), list(result.graph.initializer)) == (["Gelu"], [])
    assert (report.summary["fused"], report.data["fused"]) == ("1 Gelu", {"Gelu": 1})
    assert messages(report, "nodes-fused") == ["Gelu: fused from Div, Erf, Add, Mul."]


def test_the_report_names_the_opset_that_a_pattern_needs():
    report = onnxdiff.convert(gelu(), 19, fuse=True).report
    assert messages(report, "pattern-not-fused") == ["Gelu: not fused, as it needs opset 20."]


def test_a_model_at_the_target_is_skipped_only_if_nothing_fuses(tmp_path):
    onnx.save(gelu(20), path := tmp_path / "model.onnx")
    assert "1 Gelu" in cli("upgrade", path, "--to", 20, "--fuse", "--in-place").out
    assert op_types(onnx.load(path)) == ["Gelu"]
    assert "Skipped" in cli("upgrade", path, "--to", 20, "--fuse", "--in-place").out


def test_many_models_are_fused(tmp_path):
    onnx.save(gelu(), tmp_path / "model.onnx")
    report = onnxdiff.convert_many(tmp_path, 20, fuse=True, dry_run=True)
    assert report.data["models"][0]["fused"] == {"Gelu": 1}


BODY = """root = Constant<value_float=1.4142135>()\n one = Constant<value_float=1.0>()
    d = Div(x, root)\n e = Erf(d)\n a = Add(e, one)\n m = Mul(x, a)\n z = Mul(m, half)"""


def test_patterns_are_found_in_subgraphs_and_functions():
    source = parse(
        f"""g (float[n, 8] x, bool c) => (float[n, 8] y) <float half = {{0.5}}, float other = {{0.7}}> {{
            p = If(c) <then_branch = t () => (float[n, 8] z) {{ {BODY} }},
                       else_branch = f () => (float[n, 8] w) {{ w = Neg(x) }}>
            q = local.F(p, half)\n y = local.F(q, other) }}
        <domain: "local", opset_import: ["": 13]> F (x, half) => (z) {{ {BODY} }}""",
        13,
        local=1,
    )
    feeds = [{"x": np.float32([range(-4, 4)]), "c": np.array(c)} for c in (False, True)]
    result = fused(source, 20, feeds)
    assert result.counts == {"Gelu": 2}
    assert ["Gelu" in [n.op_type for n in f.node] for f in result.model.functions] == [True, False]


def test_a_fusion_that_fails_verification_is_left_and_the_others_are_made(monkeypatch):
    (right,) = registry.fusions_around()["Erf"]
    wrong = replace(right, check=lambda found: lambda edit: edit.at(20).Gelu(edit.op.Neg(found.values["x"])))
    monkeypatch.setitem(registry.fusions_around(), "Erf", [wrong])
    source = gelu()
    source.graph.node[-1].output[0] = "u"
    source.graph.node.extend(parse("g () => () { s = Sigmoid(u)\n y = Mul(u, s) }", 13).graph.node)
    report = onnxdiff.convert(source, 24, fuse=True).report
    assert (report.verdict, report.data["fused"]) == ("Converted to opset 24, verified.", {"Swish": 1})
    (left,) = (finding for finding in report.findings if finding.rule == "pattern-not-fused")
    assert (left.severity, left.message) == (
        "warning",
        "Gelu: not fused, as the operator gives other values.",
    )


def test_inspect_says_what_could_be_fused_and_from_which_opset():
    report = onnxdiff.inspect(gelu())
    assert report.summary["--fuse"] == "1 Gelu from opset 20"
    assert report.data["fusable"] == [{"op_type": "Gelu", "count": 1, "opset": 20}]
    assert "--fuse" not in onnxdiff.inspect(gelu(root=1.41)).summary
