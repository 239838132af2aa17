"""Every command in every format, on models with a node whose name is markup."""

import json
import math
import shutil
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from jsonschema import Draft202012Validator

from tests.model.samples import linear
from tests.render.samples import FORMATS, finding, rendered, report
from tests.support import FIXTURES, cli, commit_as_new_repository, refusal

SCHEMA = json.loads(files("onnxdiff.render").joinpath("report.schema.json").read_text("utf-8"))
VALIDATOR = Draft202012Validator(SCHEMA)
NAME = "<img src=x> [red]**b**\x1b[2J\n::error::planted ##[error]"

COMMANDS = {
    "compare old.onnx new.onnx --run": 1,
    "compare old.onnx old.onnx": 0,
    "compare before after": 1,
    "compare opset:12 opset:13": 1,
    "upgrade old.onnx --to 13 --dry-run": 0,
    "upgrade before --to 13 --dry-run": 0,
    "downgrade new.onnx --to 10 --dry-run": 0,
    "inspect new.onnx": 0,
    "run new.onnx": 0,
    "schema show Softmax": 0,
    "check --against HEAD --fail-on warning": 1,
    "rules": 0,
    "rules node-added": 0,
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """`before/model.onnx` is committed as the old model, and is the new one in `after/`."""
    folder = tmp_path_factory.mktemp("repository")
    for name, source, copy in (("old", "classifier", "before"), ("new", "classifier_edited", "after")):
        model = onnx.parser.parse_model((FIXTURES / f"{source}.onnxtxt").read_text("utf-8"))
        for index, node in enumerate(model.graph.node):
            node.name = f"{NAME}{index}"
        onnx.save(model, folder / f"{name}.onnx")
        (folder / copy).mkdir()
        onnx.save(model, folder / copy / "model.onnx")
    shutil.copy(folder / "old.onnx", folder / "edited.onnx")
    commit_as_new_repository(folder)
    shutil.copy(folder / "new.onnx", folder / "edited.onnx")
    return folder


@pytest.mark.parametrize(("command", "code"), COMMANDS.items())
def test_every_format_gives_the_same_outcome_and_keeps_names_as_text(command, code, repository, monkeypatch):
    monkeypatch.chdir(repository)
    results = {name: cli(*command.split(), "--format", name) for name in FORMATS}
    for name, result in results.items():
        assert (result.code, result.err) == (code, ""), name
        assert "\x1b" not in result.out
        assert "##[" not in result.out
        assert "\n::error::planted" not in result.out

    document = json.loads(results["json"].out)
    VALIDATOR.validate(document)
    assert document["exit_code"] == code
    assert "<img" not in results["html"].out + results["markdown"].out
    assert ("::error " in results["github"].out) == bool(code)
    assert (ElementTree.fromstring(results["junit"].out.encode()).get("failures") != "0") == bool(code)
    if command.endswith("--run"):
        assert all("::error::planted" in results[name].out for name in FORMATS)


@pytest.mark.parametrize("output_format", FORMATS)
def test_free_text_that_is_not_utf_8_is_spelled_out(tmp_path, output_format):
    model = linear()
    onnx.save(model, tmp_path / "old.onnx")
    model.doc_string = model.graph.node[0].doc_string = model.metadata_props.add(key="by").value = "caf?"
    model.producer_name = model.producer_version = model.metadata_props.add(value="yes").key = "caf?"
    (new := tmp_path / "new.onnx").write_bytes(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    code, out, _ = cli("compare", tmp_path / "old.onnx", new, "--format", output_format, "--verbose")
    assert (code, "xe9" in out) == (0, True)
    assert "cannot hold all" in refusal("upgrade", new, "--to", "13", "-o", tmp_path / "m.onnxtxt")


def test_a_stored_report_of_format_1_stays_valid():
    """Never regenerate the stored file: it stands for the reports that users have kept."""
    Draft202012Validator.check_schema(SCHEMA)
    VALIDATOR.validate(json.loads(Path(__file__).with_name("report-format-1.json").read_text("utf-8")))


def test_the_schema_names_every_key_that_a_report_has():
    document = json.loads(rendered(report(finding()), "json"))
    assert set(document) == set(SCHEMA["properties"])
    assert set(document["findings"][0]) == set(SCHEMA["$defs"]["finding"]["properties"])


@pytest.mark.parametrize(
    "fault", [{"severity": "fatal"}, {"area": "other"}, {"rule": "Not Kebab"}, {"where": 1}]
)
def test_the_schema_refuses_a_malformed_finding(fault):
    document = json.loads(rendered(report(finding()), "json"))
    document["findings"][0] |= fault
    assert not VALIDATOR.is_valid(document)


def test_json_is_strict_about_numbers_that_are_not_finite():
    errors = [{"where": "n", "op_type": "Log", "max_abs": math.inf, "relative_error": math.nan}]
    document = json.loads(rendered(report(finding(old=-math.inf), data={"errors": errors}), "json"))
    VALIDATOR.validate(document)
    assert (document["findings"][0]["old"], document["data"]["errors"][0]["relative_error"]) == (
        "-inf",
        "nan",
    )
