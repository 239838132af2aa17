"""What the first release stored still passes the gate."""

import json
import shutil
import tomllib
from collections import Counter

import numpy as np
import onnx
import pytest

from onnxdiff.diff import compare_models
from onnxdiff.model import load
from tests.diff.small_models import weighted
from tests.git.repos import check
from tests.support import FIXTURES

STORED = FIXTURES / "format-1"
ACCEPTED = json.loads((STORED / "accepted.json").read_bytes())["accepted"]
FINGERPRINTS = sorted((entry["file"], entry["rule"]) for entry in ACCEPTED for _ in entry["fingerprints"])


def write_models(repo, side):
    shutil.rmtree(repo.root / "models", ignore_errors=True)
    for name, sides in tomllib.loads((STORED / "models.toml").read_text("utf-8")).items():
        if text := sides.get(side, "").replace("RAMP", ", ".join(map(str, range(512)))):
            content = onnx.parser.parse_model(text).SerializeToString() if name.endswith(".onnx") else text
            repo.write(f"models/{name}", content)
    repo.commit()


@pytest.fixture
def changed(repo):
    write_models(repo, "before")
    repo.git("tag", "v1")
    write_models(repo, "after")
    shutil.copytree(STORED, repo.root, dirs_exist_ok=True)
    np.savez(repo.root / "sample.npz", given=np.array([1, 2], np.float32))
    return repo


def test_every_accepted_finding_is_still_accepted(changed):
    code, rules, report = check()
    assert (code, report["data"]["accepted"], report["data"]["ignored"]) == (0, len(FINGERPRINTS), 1)
    assert "acceptance-stale" not in rules


def test_without_them_the_gate_fails_on_those_findings(changed):
    (changed.root / "accepted.json").unlink()
    code, _, report = check()
    found = sorted((each["file"], each["rule"]) for each in report["findings"] if each["area"] != "cosmetic")
    # custom.onnx sets neither `axes` nor `removed`, and gives `bias` but not `c`.
    unreached = ("attribute-became-input", "attribute-removed", "arity-changed", "parameter-removed")
    found += [("schemas.json", f"schema-{rule}") for rule in unreached]
    # There the first release saw a rename in unrelated inputs and outputs, and no fusion in a HardSwish.
    reworded = {"models/interface.onnx", "models/graph.onnx"}
    assert code == 1
    assert {
        file
        for file, _ in (Counter(found) - Counter(FINGERPRINTS)) + (Counter(FINGERPRINTS) - Counter(found))
    } == reworded


def test_entries_in_the_first_wording_cover_no_other_edit(changed):
    path = changed.root / "models/interface.onnx"
    model = onnx.load(path)
    model.graph.node[-1].op_type = "Identity"
    onnx.save(model, path)
    code, rules, _ = check()
    assert code == 1
    assert {"input-removed", "acceptance-stale"} <= set(rules)


def test_accepting_again_leaves_the_entries_as_they_are(changed):
    assert check("--accept")[0] == 0
    assert (changed.root / "accepted.json").read_bytes() == (STORED / "accepted.json").read_bytes()


def test_a_node_of_onnxruntime_is_worded_with_the_defaults_that_it_writes_out():
    old = weighted("t = Add(x, x) y = LayerNormalization(t, g)", g=np.ones(8))
    new = weighted("y = com.microsoft.SkipLayerNormalization<epsilon=1e-12>(x, x, g)", g=np.ones(8))
    findings = compare_models(load(old), load(new), format_1=True).findings
    assert any("SkipLayerNormalization<epsilon=1e-12>" in str(finding.new) for finding in findings)
