"""Each claim about loading is checked on the installed onnxruntime, with its default settings."""

import platform

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxdiff import convert, inspect
from onnxdiff.conversion.loading.result_types import with_types_of
from onnxdiff.model import load
from onnxdiff.model.calls import call_of
from onnxdiff.runtime.kernel_tables import installed_release, releases
from tests.runtime.kernel_tables.test_known_faults import WIDENED_LAYER_NORM
from tests.support import FIXTURES, cli, parse, rules_of, run_onnxruntime

NEWEST = releases()[-1]
TOP = min(NEWEST.opsets[""], onnx.defs.onnx_opset_version())
RELU = "g (float[2] x) => (float[2] y) { y = Relu (x) }"
RANDOM = "g (float[2] x) => (float[2] y) { y = RandomNormalLike (x) }"
EYE = "g (float[2, 2] x) => (bool[2, 2] y) { y = EyeLike <dtype = 9> (x) }"
MVN = """g (float16[2, 3, 4, 4] x) => (float16[2, 3, 4, 4] y) {
    y = MeanVarianceNormalization <axes = [0, 2, 3]> (x)
}"""
QDQ = """g (float[2, 3] x) => (float[?, ?] y)
<float s = {{0.05}}, int8 z = {{3}}, int64[2] flat = {{1, 6}}> {{
    q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  {}
}}"""

pytestmark = pytest.mark.skipif(
    installed_release() is not NEWEST or platform.machine().lower() not in ("x86_64", "amd64"),
    reason="needs the newest release that has a table, on x86-64",
)


def deployed(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(proto.SerializeToString(), options)
    except Exception:
        return None


@pytest.mark.parametrize(
    ("text", "opset", "to"),
    [
        (QDQ.format("y = Transpose (d)"), 13, 21),
        (QDQ.format("t = Transpose (d)  r = Reshape (t, flat)  y = Neg (r)"), 13, 23),
        (QDQ.format("t = Transpose (d)  r = Reshape (t, flat)  m = ReduceMax (t)  y = Add (r, m)"), 13, 21),
        (QDQ.format("u = Unsqueeze <axes = [0]> (d)  n = Neg (u)  y = Squeeze <axes = [0]> (n)"), 11, 21),
        (
            QDQ.replace("{{3}}", "{{0}}").replace("q, s, z", "q, s").format("t = Transpose (d)  y = Neg (t)"),
            21,
            19,
        ),
        (WIDENED_LAYER_NORM, 13, 17),
        (MVN, 17, 13),
        (MVN, 17, 18),
    ],
)
def test_an_equal_form_is_written_where_only_that_loads(text, opset, to):
    source = parse(text, opset, 8)
    conversion = convert(source, to)
    assert conversion.report.verdict == f"Converted to opset {to}, verified."
    assert "onnxruntime-worked-around" in rules_of(conversion.report)
    declared = source.graph.input[0].type.tensor_type
    x = np.random.default_rng(0).normal(size=[dim.dim_value for dim in declared.shape.dim])
    feeds = {"x": x.astype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))}
    (actual,) = deployed(conversion.to_proto()).run(None, feeds)
    np.testing.assert_allclose(
        actual,
        run_onnxruntime(source, feeds)[0],
        atol=1e-2 if x.dtype != actual.dtype == np.float16 else 1e-6,
    )


@pytest.mark.parametrize(
    ("text", "to", "cause", "nearest"),
    [
        (RANDOM, 23, "has no kernel for RandomNormalLike-22", 21),
        (
            QDQ.format("t = Transpose (d)  y = RandomNormalLike (t)"),
            22,
            "has no kernel for RandomNormalLike-22",
            21,
        ),
        (RELU, 5, "has no kernel for Relu-1", 6),
        (QDQ.format("y = Neg (d)"), 28, "has no kernel for QuantizeLinear-28", 27),
    ],
)
def test_the_verdict_says_when_the_result_no_longer_loads(text, to, cause, nearest):
    conversion = convert(parse(text, 13, 8), to)
    assert conversion.report.verdict.endswith(
        f"It does NOT load on onnxruntime {NEWEST.name}, which {cause}. "
        f"The nearest that loads is opset {nearest}."
    )
    assert conversion.report.data["nearest_that_loads"] == {"ai.onnx": nearest}
    assert not deployed(conversion.to_proto())
    assert deployed(convert(parse(text, 13, 8), nearest).to_proto())


def test_a_source_that_does_not_load_keeps_its_form_and_gets_a_warning():
    conversion = convert(parse(EYE, 13, 8), 21)
    assert conversion.report.verdict == "Converted to opset 21, verified."
    assert [node.op_type for node in conversion.to_proto().graph.node] == ["EyeLike"]
    for report in (conversion.report, inspect(parse(EYE, 13, 8))):
        (finding,) = (each for each in report.findings if each.rule == "onnxruntime-lacks-kernel")
        assert finding.severity == "warning"
        assert finding.message.endswith(f"to {NEWEST.name} has no kernel for EyeLike-9 on bool.")


def test_reports_list_the_releases():
    report = convert(parse(RELU, 13, 8), 21).report
    assert report.summary["onnxruntime"] == f"loads on 1.18 to {NEWEST.name}; opset 21 stops 1.15 to 1.17"
    assert report.data["onnxruntime"][2] == {
        "release": "1.17",
        "newest_opset": 20,
        "loads": False,
        "obstacles": ["takes IR version 9, not 10", "takes ai.onnx up to opset 20, not 21"],
        "wrong_results": [],
    }
    assert all(each["loads"] for each in inspect(parse(RELU, 13, 8)).data["onnxruntime"])


@pytest.mark.parametrize(
    ("text", "opset", "expected", "reason"),
    [
        (RELU, 13, TOP, "is the newest that onnxruntime"),
        (RANDOM, 13, 21, "has no kernel for RandomNormalLike-22"),
        (QDQ.format("y = Swish (d)"), 24, 27, "has no kernel for QuantizeLinear-28"),
        (RANDOM, 23, 21, "has no kernel for RandomNormalLike-22"),
        (QDQ.format("y = Transpose (d)"), 13, 27, "has no kernel for QuantizeLinear-28"),
        (QDQ.format("y = RandomNormalLike (d)"), 13, 21, "has no kernel for RandomNormalLike-22"),
    ],
)
def test_latest_is_the_newest_opset_that_loads(text, opset, expected, reason):
    conversion = convert(parse(text, opset, 8), "latest")
    assert conversion.report.data["opsets"] == {"ai.onnx": [opset, expected]}
    assert reason in conversion.report.summary["latest"]
    assert deployed(conversion.to_proto())


def test_latest_is_found_for_each_model_of_a_batch(tmp_path):
    for name, text, opset in (("relu", RELU, 13), ("random", RANDOM, 13), ("there", RANDOM, 21)):
        onnx.save(parse(text, opset, 8), tmp_path / f"{name}.onnx")
    for _ in range(2):
        assert cli("upgrade", tmp_path, "--to", "latest").code == 0
        written = {path.name for path in tmp_path.glob("*.opset*")}
        assert written == {f"relu.opset{TOP}.onnx", "random.opset21.onnx"}


def test_latest_of_a_model_that_never_loads():
    report = convert(
        parse("g (string[2] x) => (float[2] y) { y = own.Magic (x) }", 13, 8, own=1), "latest"
    ).report
    assert report.data["opsets"] == {"ai.onnx": [13, TOP]}
    report = convert(
        parse("g (complex64[2] x) => (complex64[2] y) { y = Identity (x) }", 13, 8), "latest"
    ).report
    assert report.data["opsets"] == {"ai.onnx": [13, TOP]}
    assert report.summary["latest"].endswith("loads it at no opset")


@pytest.mark.parametrize("to", [7, 11, 21])
@pytest.mark.parametrize("source", [FIXTURES / "classifier.onnxtxt", parse(MVN, 17, 8)])
def test_borrowed_types_are_the_inferred_ones(source, to):
    result = load(convert(source, to, verify=False).to_proto())
    shapes = {name: result.graph.shape(name) for name in result.graph.producers}
    with with_types_of(load(source), result):
        borrowed = list(map(call_of, result.walk()))
    assert borrowed == list(map(call_of, result.walk()))
    assert shapes == {name: result.graph.shape(name) for name in result.graph.producers}
