import pytest

from onnxdiff.errors import InputError
from onnxdiff.schema.snapshot import read_snapshot
from tests.schema.builders import operator, registry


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
