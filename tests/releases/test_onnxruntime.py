import onnx
import pytest

from onnxdiff import compare
from onnxdiff.findings import Outcome
from tests.support import cli, parse, refusal

OLD, NEW = "onnxruntime==1.18", "onnxruntime==1.32.0"


def one(node, kind="float", opset=17, **domains):
    return parse(f"g ({kind}[2] x) => ({kind}[2] y) {{ y = {node} }}", opset, 8, **domains)


def test_what_starts_loading_one_way_stops_the_other_way():
    forward, back = (
        {(f.subject, f.message, f.severity) for f in compare(*pair).findings}
        for pair in ((OLD, NEW), (NEW, OLD))
    )
    for subject, what in (("ai.onnx", "at opset 22-28"), ("Cos", "on float64 at opset 7-21")):
        assert (subject, f"It starts loading {what}.", "info") in forward
        assert (subject, f"It stops loading {what}.", "breaking") in back
    assert len(forward) == len(back)
    assert compare(OLD, "onnxruntime==1.18.0").outcome is Outcome.PASSED


@pytest.mark.parametrize(
    ("pair", "model", "expected"),
    [
        ((OLD, NEW), one("Cos (x)"), []),
        ((OLD, NEW), one("own.Magic (x)", own=1), []),
        ((OLD, NEW), one("Cos (x)", "double"), [("onnxruntime-starts-loading", "info")]),
        ((NEW, OLD), one("Cos (x)", "double"), [("onnxruntime-stops-loading", "breaking")]),
        ((OLD, NEW), one("Add (x, x)", opset=6), [("onnxruntime-stops-loading", "warning")]),
    ],
)
def test_a_model_narrows_it(pair, model, expected):
    report = compare(*pair, model=model)
    assert [(each.rule, each.severity) for each in report.findings] == expected
    assert report.outcome == bool(expected)


def test_a_folder_of_models_on_the_command_line(tmp_path):
    for kind in ("float", "double"):
        onnx.save(one("Cos (x)", kind), tmp_path / f"{kind}.onnx")
    code, out, _ = cli("compare", NEW, OLD, "--model", tmp_path)
    assert code == 1
    assert "1.18 loads 1 of 2 models" in out
    assert "double.onnx: It stops loading: onnxruntime 1.18 has no kernel for Cos-7 on float64" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["onnxruntime==1.3"], "the tables cover 1.15 to"),
        (["onnxruntime>=1.20"], "expected a release such as"),
        (["onnx==1.16.1"], "give two onnxruntime releases"),
        ([NEW, "--files"], "--files does not apply"),
    ],
)
def test_bad_usage_is_named(arguments, cause):
    assert cause in refusal("compare", OLD, *arguments)
