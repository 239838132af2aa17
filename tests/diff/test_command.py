import json
import subprocess
import sys
from random import Random

import onnx
import pytest

import onnxdiff
from tests.diff.generated import FAMILIES, Builder
from tests.diff.planting import Planter, disguise, retrain
from tests.diff.small_models import text
from tests.support import FIXTURES, cli

OLD, NEW = FIXTURES / "classifier.onnxtxt", FIXTURES / "classifier_edited.onnxtxt"


def reported(*arguments):
    result = cli("compare", *arguments, "--format", "json")
    report = json.loads(result.out)
    assert report["exit_code"] == result.code
    return result.code, [f["rule"] for f in report["findings"] if f["area"] != "cosmetic"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), ["node-added", "weight-changed"]),
        (("--only", "graph"), ["node-added"]),
        (("--only", "interface,opset"), []),
        (("--ignore", "node-added"), ["weight-changed"]),
        (("--ignore", "graph", "--ignore", "Weights"), []),
        (("--ignore", "graph", "--only", "node-added"), ["node-added"]),
        (("--atol", "0.1"), ["node-added"]),
    ],
)
def test_the_selection_decides_the_findings_and_the_exit_code(options, expected):
    assert reported(OLD, NEW, *options) == (int(bool(expected)), expected)


def test_a_model_equals_itself():
    assert reported(OLD, OLD, "--run") == (0, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((OLD, NEW, "--only", "wieghts"), "did you mean 'weights'?"),
        ((OLD, NEW, "--ignore", "node-add"), "did you mean 'node-added'?"),
        ((OLD, "opset:13"), "give two models or two releases"),
        (("instaled", "installed"), "instaled: no such file, nor a release"),
        ((OLD, FIXTURES), "give two folders or two models"),
        ((FIXTURES, "missing.onnx"), "missing.onnx: no such file"),
        ((OLD, NEW, "--dim", "batch=2"), "--dim needs --run"),
        ((OLD, NEW, "--only", "behavior"), "only behavior needs --run"),
        ((OLD, NEW, "--only", "schema"), "leave nothing to compare"),
        ((OLD, NEW, "--files"), "--files applies only to onnx releases"),
        (("opset:13", "opset:14", "--run"), "--run does not apply to onnx releases"),
    ],
)
def test_bad_usage_names_its_cause(arguments, message):
    result = cli("compare", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (text("y = Relu(x)").SerializeToString()[:30], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (text("a = Neg(y) y = Neg(a)").SerializeToString(), "cycle"),
    ],
)
def test_a_wrong_file_names_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.onnx").write_bytes(content)
    result = cli("compare", OLD, tmp_path / "bad.onnx")
    assert result.code == 2
    assert cause in result.err


@pytest.mark.parametrize("output_format", ["text", "markdown", "html", "github", "junit"])
def test_many_changes_fit_one_screen_and_every_format(tmp_path, output_format):
    random = Random(0)
    model = FAMILIES["attention"](Builder(random), 190)
    edited = Planter(model, random).plant(30, ["operator", "insert", "attribute"])
    onnx.save(model, tmp_path / "a.onnx")
    onnx.save(disguise(retrain(edited), random), tmp_path / "b.onnx")
    result = cli("compare", tmp_path / "a.onnx", tmp_path / "b.onnx", "--format", output_format)
    assert result.code == 1
    assert "weight has other values" in result.out or output_format == "junit"
    assert output_format != "text" or len(result.out.splitlines()) <= 60


def test_folders_are_paired_by_relative_path(tmp_path):
    sides = {
        "same": ("Relu", "Relu"),
        "sub/edited": ("Relu", "Tanh"),
        "gone": ("Relu", ""),
        "new": ("", "Relu"),
    }
    for name, operators in sides.items():
        for side, operator in zip("ab", operators, strict=True):
            (tmp_path / side / "sub").mkdir(parents=True, exist_ok=True)
            if operator:
                onnx.save(text(f"y = {operator}(x)"), tmp_path / side / f"{name}.onnx")
    report = onnxdiff.compare(tmp_path / "a", tmp_path / "b")
    assert (report.outcome, report.verdict) == (1, "3 of 4 models differ.")
    assert [(finding.file, finding.rule) for finding in report.findings] == [
        ("gone.onnx", "model-removed"),
        ("new.onnx", "model-added"),
        ("sub/edited.onnx", "operator-changed"),
    ]
    assert reported(tmp_path / "a", tmp_path / "a") == (0, [])
    (tmp_path / "a" / "same.onnx").write_bytes(b"")
    assert reported(tmp_path / "a", tmp_path / "a", "--only", "weights") == (3, ["model-unreadable"])


def test_folders_without_models_are_an_error(tmp_path):
    assert cli("compare", tmp_path, tmp_path).code == 2


def test_the_selection_applies_to_releases():
    assert reported("opset:13", "opset:14")[0] == 1
    assert reported("opset:13", "opset:14", "--ignore", "schema,opset") == (0, [])


@pytest.mark.parametrize(
    ("operands", "unwanted"),
    [
        (("onnx==1.15.0", "onnx==1.16.1"), {"onnx", "numpy"}),
        ((str(OLD), str(NEW)), {"deepdiff", "onnxdiff.runtime", "onnxdiff.conversion"}),
    ],
)
def test_slow_libraries_load_only_when_needed(operands, unwanted):
    script = f"import onnxdiff, sys; onnxdiff.compare(*{operands}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert unwanted.isdisjoint(loaded.split())
