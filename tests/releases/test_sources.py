import gzip
import json
import shutil
import venv

import onnx
import pytest

from onnxdiff.releases import shipped
from onnxdiff.releases.compare import compare_releases
from onnxdiff.releases.sources import is_source, load_snapshot
from onnxdiff.schema.snapshot import read_snapshot, write_snapshot
from tests.schema.builders import loadable, wheel
from tests.support import cli, posix_only

CUSTOM = """
from onnx import defs, helper
Schema = defs.OpSchema
print("noise on standard output")
defs.register_schema(Schema(
    "Twist", "my.ops", 1, "Twists.",
    inputs=[Schema.FormalParameter("X", "T")], outputs=[Schema.FormalParameter("Y", "T")],
    type_constraints=[("T", ["tensor(float)"], "")],
    attributes=[Schema.Attribute("turns", helper.make_attribute("turns", %s))],
))
"""


@pytest.fixture(scope="module")
def installed():
    return load_snapshot("installed")


def test_the_installed_release_equals_its_shipped_snapshot(installed):
    if onnx.__version__ not in shipped.versions():
        pytest.skip("this onnx has no shipped snapshot")
    assert installed.to_json() == shipped.snapshot_of(onnx.__version__).to_json()


def test_a_snapshot_agrees_with_onnx_itself(installed):
    schemas = [each for each in onnx.defs.get_all_schemas_with_history() if each.domain in installed.opsets]
    assert {each.key for each in installed.operators} == {
        (s.domain, s.name, s.since_version) for s in schemas
    }
    assert installed.ir_version == onnx.IR_VERSION
    assert installed.opsets[""] == (1, onnx.defs.onnx_opset_version())
    assert {*map(str.upper, installed.element_types), "UNDEFINED"} == set(onnx.TensorProto.DataType.keys())
    assert installed.resolve("", "LeakyRelu", 16).attributes["alpha"].default == 0.01
    assert "Alpha = Constant<value_float = @alpha>()" in installed.resolve("", "LeakyRelu", 16).functions[16]
    assert installed.resolve("", "Concat", 13).inputs[0].min_count == 1
    assert installed.resolve("", "Loop", 13).inputs[2].min_count == 0


def test_a_snapshot_survives_its_file_and_reformatting(tmp_path, installed):
    path = tmp_path / "schémas"
    write_snapshot(installed, path)
    assert read_snapshot(path) == installed
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True), "utf-16")
    assert is_source(path) and read_snapshot(path) == installed


def test_packed_releases_share_their_records():
    snapshots = [shipped.snapshot_of(version) for version in ("1.2.1", "1.3.0")]
    archive = json.loads(gzip.decompress(shipped.pack((each, "digest") for each in snapshots)))
    stored = [archive["records"][position] for position in archive["releases"]["1.3.0"]["operators"]]
    assert stored == json.loads(snapshots[1].to_json())["operators"]
    assert len(archive["records"]) < sum(len(each.operators) for each in snapshots)


def test_a_model_in_json_is_no_release(tmp_path):
    (tmp_path / "m.json").write_text('{"ir_version": "8", "graph": {}}')
    assert not any(map(is_source, [tmp_path / "m.json", tmp_path, "HEAD:m.onnx"]))


@pytest.mark.parametrize("source", ["opset:x", "opset:0", "opset:nowhere:1", "onnx==1.*", "missing.json"])
def test_a_source_that_names_nothing_is_bad_input(source):
    finished = cli("schema", "snapshot", source)
    assert finished.code == 2 and source in finished.err


def test_custom_schemas_are_included_and_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, default, spelling in (("records", 0.1, "records"), ("later", 0.2, "later.py")):
        (tmp_path / f"{name}.py").write_text(CUSTOM % default)
        assert cli("schema", "snapshot", "installed", "--module", spelling, "-o", f"{name}.json").code == 0
    (finding,) = compare_releases("records.json", "later.json").findings
    assert (finding.where, finding.severity, finding.old, finding.new) == (
        "my.ops.Twist-1",
        "breaking",
        0.1,
        0.2,
    )


def test_a_module_that_fails_is_bad_input():
    finished = cli("schema", "snapshot", "--module", "no_such_module")
    assert finished.code == 2 and "No module named 'no_such_module'" in finished.err


def test_contrib_operators_are_added_and_standard_ones_kept(installed):
    with_contrib = load_snapshot("installed", contrib=True)
    assert with_contrib.resolve("com.microsoft", "FusedConv", 1).attributes["group"].default == 1
    assert all(with_contrib.resolve(*each.key) == each for each in installed.operators)


@pytest.mark.parametrize("source", ["onnx>=1.16", "onnx=1.16.1"])
def test_a_release_that_is_not_exact_is_not_taken_for_a_file(source):
    assert "expected an exact version" in cli("compare", source, source).err


@posix_only
def test_the_onnx_of_another_interpreter_is_read_with_its_modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("job", symlinks=True)
    assert "onnx is not installed" in cli("compare", "onnx@job/bin/python", "installed").err
    assert "no Python interpreter" in cli("compare", "onnx@absent/python", "installed").err
    packages = next(tmp_path.glob("job/lib/*/site-packages"))
    shutil.unpack_archive(wheel(tmp_path, "9.0", loadable("float")), packages, "zip")
    (packages / "job_ops.py").write_text("import onnx.onnx_cpp2py_export as e; e.schema.name = 'Own'")
    for modules, name in (([], "Twist"), (["job_ops"], "Own")):
        snapshot = load_snapshot("onnx@job/bin/python", modules=modules, folder=packages.parent)
        assert (snapshot.release, [each.name for each in snapshot.operators]) == ("9.0", [name])
