import re

import numpy as np
import pytest

from onnxdiff.gate.config import load_config
from onnxdiff.schema.records import Attribute
from tests.git.repos import check
from tests.schema.builders import operator, registry
from tests.support import cli, parse, refusal

CUSTOM_OPERATOR = """
from onnx import defs, helper

Schema = defs.OpSchema
defs.register_schema(
    Schema(
        "Boost", "com.example", 1,
        inputs=[Schema.FormalParameter("X", "tensor(float)")],
        outputs=[Schema.FormalParameter("Y", "tensor(float)")],
        attributes=[Schema.Attribute("gain", helper.make_attribute("gain", {default}), "")],
    )
)
"""


def test_a_new_onnx_release_fails_until_it_is_accepted(repo):
    check("--init", "--schemas", "onnx==1.19.1")
    repo.commit()
    assert check("--schemas", "onnx==1.19.1")[:2] == (0, [])
    upgraded = check("--schemas", "onnx==1.20.0")
    assert upgraded.code == 1
    assert {finding["file"] for finding in upgraded.report["findings"]} == {"onnx-schemas.json"}
    assert "Erf-13 loses int8" in upgraded.messages
    assert "ai.onnx goes from opset 24 to 25." in upgraded.messages
    assert check("--schemas", "onnx==1.20.0", "--accept").code == 0
    assert check("--no-schemas", "--accept")[:2] == (0, [])
    assert check("--schemas", "onnx==1.20.0", "--fail-on", "info").code == 0
    assert check("--schemas", "onnx==1.18.0").code == 1


def test_a_changed_default_of_a_custom_operator_fails_until_it_is_accepted(repo):
    repo.configure("snapshot = 'schemas.json'\nschema-modules = ['ops.py']")
    repo.write("ops.py", CUSTOM_OPERATOR.format(default=1.0))
    assert "`onnxdiff check --init` writes it" in refusal("check")
    check("--init")
    repo.commit()
    assert check()[:2] == (0, [])
    repo.write("ops.py", CUSTOM_OPERATOR.format(default=2.25))
    changed = check()
    [finding] = changed.report["findings"]
    assert (changed.code, finding["subject"], finding["old"], finding["new"]) == (1, "Boost", 1.0, 2.25)
    assert check("--accept")[:2] == check()[:2] == (0, [])
    repo.write("ops.py", CUSTOM_OPERATOR.format(default=30.125))
    assert check()[:2] == (1, [finding["rule"], "acceptance-stale"])


def test_schema_findings_can_be_limited_to_the_operators_in_use(repo):
    repo.configure("snapshot = 'schemas.json'\nused-operators-only = true")
    check("--init", "--schemas", "onnx==1.15.0")
    assert "there is no model" in refusal("check", "--schemas", "onnx==1.14.0")
    repo.save().commit()
    assert check("--schemas", "onnx==1.14.0").code == 0
    # Gelu came with opset 20, in onnx 1.15.
    repo.save(op="Gelu", opset=20).commit()
    result = check("--schemas", "onnx==1.14.0")
    removed = [
        each["subject"] for each in result.report["findings"] if each["rule"] == "schema-operator-removed"
    ]
    assert (result.code, removed) == (1, ["Gelu"])


def test_a_type_that_goes_fails_only_for_a_model_that_has_it(repo):
    repo.configure("snapshot = 'schemas.json'\nused-operators-only = true")
    check("--init", "--schemas", "onnx==1.19.1")
    repo.save(op="Erf").commit()
    assert check("--schemas", "onnx==1.20.0")[:2] == (0, [])
    repo.write(
        "i.onnx", parse("g (int8[2] x) => (int8[2] y) { y = Erf(x) }", 13).SerializeToString()
    ).commit()
    assert check("--schemas", "onnx==1.20.0")[:2] == (1, ["schema-types-removed"])


def test_init_writes_a_start_that_passes_and_overwrites_nothing(repo):
    repo.save("models/encoder.onnx").commit()
    assert cli("check", "--init").code == 0
    assert check()[:2] == (0, [])
    starter = (repo.root / "onnxdiff.toml").read_text()
    assert "exists already" in refusal("check", "--init")
    # Every option that it shows in a comment is a valid one.
    np.savez("models/sample.npz", x=np.ones((1, 32)))
    repo.configure(re.sub(r"^# (\[|[\w\".-]+ = )", r"\1", starter, flags=re.MULTILINE))
    assert load_config(repo.root).runs
    assert check("--no-schemas")[:2] == (0, [])


def test_init_keeps_a_snapshot_and_a_pyproject_that_are_there(repo):
    repo.write("pyproject.toml", "[tool.onnxdiff]")
    assert 'add snapshot = "onnx-schemas.json"' in refusal("check", "--init")
    repo.write("pyproject.toml", "").write("onnx-schemas.json", "mine")
    assert list(check("--init").report["summary"]) == ["onnxdiff.toml"]
    assert (repo.root / "onnx-schemas.json").read_text() == "mine"


def test_schemas_alone_need_no_repository(tmp_path):
    check("--init", "--schemas", "onnx==1.20.0")
    assert check("--schemas", "onnx==1.19.1").code == 1
    (tmp_path / "m.onnx").write_bytes(b"")
    assert "not a git repository" in refusal("check")


def test_with_no_models_configured_no_revision_is_needed(repo):
    repo.save().configure("models = []\nagainst = 'absent'\nsnapshot = 's.json'").commit()
    check("--init", "--schemas", "onnx==1.20.0")
    assert check("--schemas", "onnx==1.20.0")[:2] == (0, [])


def test_schemas_without_a_snapshot_are_bad_usage(repo):
    assert "needs a `snapshot`" in refusal("check", "--schemas", "onnx==1.20.0")


def attributes(**specs):
    return registry(operator(attributes={name: Attribute("int", *spec) for name, spec in specs.items()}))


def defaults(**values):
    return attributes(**{name: (False, value) for name, value in values.items()})


def with_new(default):
    return registry(
        operator(), operator("New", 2, attributes={"a": Attribute("int", False, default)}), opset=2
    )


@pytest.mark.parametrize(
    ("committed", "accepted", "later"),
    [
        (defaults(a=1, b=1), defaults(a=2, b=1), defaults(a=1, b=2)),
        (attributes(a=(), b=()), attributes(a=(True,), b=()), attributes(a=(), b=(True,))),
        (attributes(), attributes(a=()), attributes(a=(True,))),
        (attributes(), defaults(a=1), defaults(a=2)),
        (attributes(), with_new(1), with_new(2)),
    ],
)
def test_an_accepted_schema_change_does_not_cover_its_lookalike(repo, committed, accepted, later):
    repo.configure("snapshot = 's.json'\nfail-on = 'info'").write("s.json", committed.to_json())
    repo.write("now.json", accepted.to_json())
    assert check("--schemas", "now.json", "--accept").code == check("--schemas", "now.json").code == 0
    repo.write("now.json", later.to_json())
    assert check("--schemas", "now.json").code == 1


def test_a_group_names_no_accepted_operator(repo):
    repo.configure("snapshot = 's.json'").write("s.json", registry(*map(operator, "ABCD")).to_json())
    repo.write("now.json", registry(*map(operator, "BCD")).to_json())
    check("--schemas", "now.json", "--accept")
    repo.write("now.json", registry(operator("D")).to_json())
    assert "2 operators are removed (B and C)" in cli("check", "--schemas", "now.json").out
