"""The option, and what the report says."""

import onnx

import onnxdiff
from tests.conversion.cases import op_types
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
