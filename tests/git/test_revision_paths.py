import os
from pathlib import Path

import pytest

import onnxdiff
from onnxdiff.git.revision_paths import checked_out, is_revision_path
from tests.git.repos import needs_lfs
from tests.schema.builders import installed_schema_sources, wheel
from tests.support import cli, posix_only, refusal


@pytest.mark.parametrize(
    ("operand", "expected"),
    [
        ("HEAD~1:m.onnx", True),
        ("origin/main:a b/m.onnx", True),
        (":m.onnx", True),
        ("main@{2027-01-02 10:00}:m.onnx", True),
        ("m.onnx", False),
        ("C:\\models\\m.onnx", False),
        ("d:/models/m.onnx", False),
        ("./a:b.onnx", False),
        ("/data/a:b.onnx", False),
        ("https://example.com/m.onnx", False),
        ("opset:13", False),
        (Path("HEAD:m.onnx"), False),
    ],
)
def test_what_is_a_revision_path(operand, expected):
    assert is_revision_path(operand) is expected


@posix_only
def test_a_file_with_a_colon_goes_before_a_revision(repo):
    repo.save().save("a:b.onnx").commit()
    repo.save("HEAD:m.onnx", output="z")
    assert [each.rule for each in onnxdiff.compare("HEAD:a:b.onnx", "HEAD:m.onnx").findings] == [
        "output-renamed"
    ]


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=needs_lfs)])
def test_an_operand_has_the_data_of_its_own_revision(repo, lfs):
    (repo.use_lfs() if lfs else repo).save("模型/m.onnx", data="w/m.data").commit()
    repo.save("模型/m.onnx", data="w/m.data", scale=2).commit()
    repo.save("模型/m.onnx", data="w/m.data", scale=4).git("add", ".")
    repo.save("模型/m.onnx", data="w/m.data", scale=8)
    os.chdir("模型")
    for new, error in [("HEAD:./m.onnx", 1), (":模型/m.onnx", 3), ("m.onnx", 7)]:
        [finding] = onnxdiff.compare("HEAD~:模型/m.onnx", new).findings
        assert finding.details["relative_error"] == pytest.approx(error)
    for folder in ("HEAD~:模型/", "HEAD~:."):
        assert [each.rule for each in onnxdiff.compare(folder, ".").findings] == ["weight-changed"]
    with checked_out("HEAD:./m.onnx") as file:
        assert file.exists()
    assert not file.exists()


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        ("nope:m.onnx", "nope:m.onnx: no such file, and there is no revision 'nope'"),
        ("HEAD:m.onnx", "m.onnx is not in HEAD; did you mean HEAD:./m.onnx?"),
        ("HEAD:../../m.onnx", "is not in HEAD"),
        ("HEAD:a/bad.onnx", "error: HEAD:a/bad.onnx: not an ONNX model"),
        ("HEAD:a/lacking.onnx", "HEAD:a/lacking.onnx: its external data file 'w.bin' is missing"),
    ],
)
def test_a_bad_operand_is_named_as_it_was_typed(repo, operand, message):
    repo.save("a/m.onnx").write("a/bad.onnx", "hello").save("a/lacking.onnx", data="w.bin")
    repo.write(".gitignore", "*.bin").commit()
    os.chdir("a")
    assert message in refusal("compare", operand, "m.onnx")


def test_committed_snapshots_wheels_and_models_are_release_operands(repo):
    cli("schema", "snapshot", "onnx==1.19.1", "-o", "schemas.json")
    path = wheel(repo.root, "1.0", installed_schema_sources())
    repo.save(op="Erf").commit()
    assert cli("compare", "HEAD:schemas.json", "onnx==1.19.1").code == 0
    assert cli("compare", f"HEAD:{path.name}", path, "--only", "source").code == 0
    report = onnxdiff.compare("HEAD:schemas.json", "onnx==1.20.0", model="HEAD:m.onnx")
    assert report.summary["model"].startswith("uses 2 operators")
