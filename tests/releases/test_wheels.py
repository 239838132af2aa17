import os
import tarfile
import zipfile

import onnx
import pytest

from onnxdiff.releases import packages, probe_process, shipped
from onnxdiff.releases.compare import compare_releases
from tests.schema.builders import (
    DOUBLE,
    FLOAT,
    installed_schema_sources,
    loadable,
    of_rule,
    tripwire,
    wheel,
)
from tests.support import cli, refusal


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder that is all that pip can see."""
    folder = tmp_path / "index"
    folder.mkdir()
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri(), "PIP_CONFIG_FILE": os.devnull}
    for name, value in {**settings, "ONNXDIFF_CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.mark.skipif(onnx.__version__ not in shipped.versions(), reason="this onnx has no shipped snapshot")
def test_a_release_is_known_by_its_sources_and_never_run(tmp_path):
    sources = installed_schema_sources() | tripwire(tmp_path / "ran")
    report = compare_releases(wheel(tmp_path, "0.1", sources), f"onnx=={onnx.__version__}", trust=True)
    assert (report.outcome, report.findings) == (0, ())
    sources["onnx/defs/math/defs.cc"] += b"int patched;"
    assert compare_releases(wheel(tmp_path, onnx.__version__, sources), "opset:13").outcome == 3
    assert not (tmp_path / "ran").exists()


def test_an_unknown_wheel_has_its_files_compared_and_is_not_run(tmp_path):
    old = wheel(tmp_path, "9.0", tripwire(tmp_path / "ran"))
    new = wheel(tmp_path, "9.1", tripwire(tmp_path / "ran") | {"onnx/extra.py": "x = 1"})
    finished = cli("compare", old, new)
    assert finished.code == 3
    assert "--trust" in finished.out and "onnx/extra.py is added" in finished.out
    assert (
        cli("schema", "snapshot", old).code == cli("schema", "docs", old, "-o", tmp_path / "docs").code == 3
    )
    assert not (tmp_path / "ran").exists()


def test_a_trusted_wheel_is_loaded(tmp_path):
    old, new = wheel(tmp_path, "9.0", loadable(FLOAT, DOUBLE)), wheel(tmp_path, "9.1", loadable(FLOAT))
    report = compare_releases(old, new, trust=True)
    assert report.outcome == 1 and not of_rule(report, "schemas-unread")
    assert [each.message for each in of_rule(report, "schema-types-removed")] == [
        "Twist-1 loses double, in place."
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"onnx/onnx_cpp2py_export.other-platform.pyd": "MZ"}, "no extension module for this Python"),
        ({"onnx/onnx_cpp2py_export.py": "import os; os._exit(0)"}, "stopped with exit code 0"),
        ({"onnx/onnx_cpp2py_export.py": "import time; time.sleep(600)"}, "took more than 2 seconds"),
    ],
)
def test_a_trusted_wheel_that_does_not_load_is_undecided(tmp_path, monkeypatch, files, cause):
    monkeypatch.setattr(probe_process, "TIME_LIMIT_SECONDS", 2)
    report = compare_releases(wheel(tmp_path, "9.0", files), "opset:13", trust=True)
    assert report.outcome == 3 and cause in of_rule(report, "schemas-unread")[0].message


def test_a_truncated_wheel_and_another_project_are_refused(tmp_path):
    good, cut = wheel(tmp_path, "9.0"), tmp_path / "cut.whl"
    cut.write_bytes(good.read_bytes()[:-40])
    assert "cut.whl: not a wheel, or a corrupt one" in refusal("compare", good, cut)
    assert "not an onnx wheel: it holds numpy" in refusal(
        "compare", good, wheel(tmp_path, "2.0", project="numpy")
    )
    assert "gone.whl: cannot be read" in refusal("compare", good, tmp_path / "gone.whl")


@pytest.mark.parametrize("has_second_wheel", [True, False])
def test_damage_inside_an_unchanged_member_is_found(tmp_path, has_second_wheel):
    files = {"onnx/backend/test/data/input.pb": bytes(range(256)) * 9}
    good, bad = wheel(tmp_path, "9.0", files), wheel(tmp_path, "9.1", files)
    content = bytearray(bad.read_bytes())
    content[content.index(b"input.pb") + 100] ^= 0xFF
    bad.write_bytes(content)
    assert "corrupt wheel" in refusal("compare", good if has_second_wheel else "opset:13", bad)


@pytest.mark.parametrize(
    "name", ["../out.py", "onnx/../../out.py", "onnx\\..\\..\\out.py", "C:/out.py", "{}/out.py"]
)
def test_a_member_that_leads_out_is_refused(tmp_path, name):
    path = wheel(tmp_path, "9.0", {name.format(tmp_path.as_posix()): ""})
    assert "leads out of the wheel's folder" in refusal("schema", "snapshot", path, "--trust")
    assert list(tmp_path.iterdir()) == [path]


def test_a_wheel_past_the_size_limit_is_refused_unread(tmp_path):
    path = wheel(tmp_path, "9.0")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("onnx/large.bin", "")
        archive.getinfo("onnx/large.bin").file_size = packages.MAX_UNPACKED_BYTES + 1
    assert "past the limit of 512 MB" in refusal("compare", path, path)


def test_a_member_larger_than_it_claims_is_corrupt(tmp_path):
    path = wheel(tmp_path, "9.0")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("onnx/large.bin", bytes(2**20))
        archive.getinfo("onnx/large.bin").file_size = 10
    assert "corrupt wheel: onnx/large.bin" in refusal("schema", "snapshot", path, "--trust")


def test_a_release_that_is_not_shipped_is_fetched_once_and_loaded(index):
    published = wheel(index, "9.0", loadable(FLOAT))
    first = cli("schema", "snapshot", "onnx==9.0")
    published.unlink()
    assert first.code == 0 and '"name": "Twist"' in first.out
    assert cli("schema", "snapshot", "onnx==9.0") == first


def test_files_of_shipped_releases_are_fetched_only_on_request(index):
    assert compare_releases("onnx==1.16.0", "onnx==1.16.1").outcome == 0
    for version in ("1.16.0", "1.16.1"):
        wheel(index, version, {"onnx/reference/ops/op_exp.py": f"base = {version!r}"})
    report = compare_releases("onnx==1.16.0", "onnx==1.16.1", files=True)
    assert [finding.subject for finding in report.findings] == ["Exp"]


def test_a_version_without_a_wheel_is_refused_and_its_source_is_not_built(index, tmp_path):
    (tmp_path / "setup.py").write_text(tripwire(tmp_path / "ran")["onnx/__init__.py"])
    with tarfile.open(index / "onnx-9.9.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "setup.py", "onnx-9.9/setup.py")
    assert "onnx==9.9: pip found no wheel" in refusal("compare", "onnx==1.16.0", "onnx==9.9")
    assert not (tmp_path / "ran").exists()


def test_an_opset_has_no_files():
    assert "opset 12 has no files" in refusal("compare", "opset:12", "opset:13", "--files")


@pytest.mark.parametrize(
    ("options", "code"),
    [("--only opset", 3), ("--ignore schema", 3), ("--ignore schemas-unread", 3), ("--only source", 0)],
)
def test_no_selection_turns_unread_schemas_into_equal_ones(tmp_path, options, code):
    unknown = wheel(tmp_path, "9.0")
    assert cli("compare", unknown, unknown, *options.split()).code == code


def test_selecting_source_findings_compares_the_files(index):
    wheel(index, "1.16.0", {"onnx/a.py": "x = 1"})
    wheel(index, "1.16.1", {"onnx/a.py": "x = 2"})
    finished = cli("compare", "onnx==1.16.0", "onnx==1.16.1", "--only", "source")
    assert finished.code == 1 and "onnx/a.py changes" in finished.out
