import json

import pytest

from onnxdiff.errors import InputError
from onnxdiff.releases.sources import load_snapshot
from onnxdiff.schema.snapshot import read_snapshot
from tests.schema.builders import operator, registry
from tests.support import cli


def test_format_1_stays_readable(tmp_path):
    (tmp_path / "s.json").write_text("""{
        "format": 1, "kind": "onnxdiff-snapshot", "release": "1.0", "opset_view": false,
        "ir_version": null, "opsets": {"ai.onnx": [1, 1]}, "element_types": [], "operators": [{
            "domain": "ai.onnx", "name": "Twist", "version": 1, "deprecated": false, "experimental": false,
            "inputs": [{"name": "X", "type": "T", "option": "single"}],
            "outputs": [{"name": "Y", "type": "T", "option": "single"}], "attributes": {},
            "constraints": {"T": ["tensor(double)", "tensor(float)"]}, "functions": {},
            "doc_digest": ""}]}""")
    assert read_snapshot(tmp_path / "s.json") == registry(operator())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "needs a newer onnxdiff"),
        ('"opsets"', '"opset"', "'opsets' is missing"),
        ('"version": 1', '"version": []', "not a readable snapshot"),
        ("]\n}", "", "not a readable snapshot"),
        ("onnxdiff-snapshot", "model", "not a snapshot"),
    ],
)
def test_a_damaged_snapshot_names_its_fault(tmp_path, old, new, cause):
    (tmp_path / "s.json").write_text(registry(operator()).to_json().replace(old, new))
    with pytest.raises(InputError, match=f"s.json: .*{cause}"):
        read_snapshot(tmp_path / "s.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_snapshot_is_recognised_with_its_keys_in_any_order(tmp_path, encoding):
    stored = json.loads(load_snapshot("onnx==1.16.1").to_json())
    (tmp_path / "s.json").write_text(json.dumps(dict(reversed(stored.items())), indent=1), encoding)
    assert cli("compare", tmp_path / "s.json", "onnx==1.16.1").code == 0
