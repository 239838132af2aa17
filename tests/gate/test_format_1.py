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
from tests.support import FIXTURES, parse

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


ATTENTION = """g (float[1,2,3,4] x, float[1,2,3,4] k, float[3,3] mask) => (float[1,2,3,4] y) {
    q = Relu(x) v = Abs(k) a = Attention(q, k, v, mask) y = Neg(a) }"""
# As the first release decomposed it. Today's converter finds the masked rows with other nodes.
DECOMPOSED = """g (float[1,2,3,4] x, float[1,2,3,4] k, float[3,3] mask) => (float[1,2,3,4] y)
    <float zero = {0}, float lowest = {-3.4028235e+38}, float two = {2}> {
    q = Relu(x) v = Abs(k)
    scaled = Div(q, two) keys = Transpose<perm=[0,1,3,2]>(k) scores = MatMul(scaled, keys)
    biased = Add(scores, mask) soft = Softmax<axis=-1>(biased)
    peak = ReduceMax<axes=[-1]>(mask) hidden = Less(peak, lowest) weights = Where(hidden, zero, soft)
    a = MatMul(weights, v) y = Neg(a) }"""


@pytest.fixture
def downgraded(repo):
    """The two findings that the first release accepted for it are those of the opset and the IR version."""
    repo.write("m.onnx", parse(ATTENTION, 23, ir_version=10).SerializeToString())
    repo.commit()
    repo.write("m.onnx", parse(DECOMPOSED, 17, ir_version=8).SerializeToString())
    assert check("--accept")[0] == 0
    stored = json.loads((file := repo.root / "onnxdiff-accepted.json").read_bytes())
    stored["accepted"] = [
        e for e in stored["accepted"] if e["rule"] in ("opset-changed", "ir-version-changed")
    ]
    file.write_text(json.dumps(stored))
    return repo


def test_an_accepted_downgrade_covers_the_decomposition_of_the_first_release(downgraded):
    code, rules, report = check("--fail-on", "info")
    assert (code, rules, report["data"]["accepted"]) == (0, ["decomposition-changed"], 2)


@pytest.mark.parametrize(
    "edits",
    [
        {"ReduceMax": "ReduceMin"},
        {"Where(hidden, zero, soft)": "Identity(soft)"},
        {"{2}": "{2.000001}"},
        {"-3.4028235e+38": "-1e38"},
        {
            "{2}": "{2}, float top = {1e38}",
            "biased = Add(scores,": "cut = Min(scores, top) biased = Add(cut,",
        },
        {"q = Relu(x) v = Abs(k)": "v = Relu(x) q = Abs(k)"},
        {"Neg(a)": "Neg(scaled)"},
        {"Neg(a)": "Neg(v)"},
        {"Neg(a)": "Sigmoid(a)"},
    ],
    ids=str,
)
def test_it_covers_no_edit_in_or_around_that_decomposition(downgraded, edits):
    text = DECOMPOSED
    for old, new in edits.items():
        text = text.replace(old, new)
    downgraded.write("m.onnx", parse(text, 17, ir_version=8).SerializeToString())
    code, rules, _ = check("--fail-on", "warning")
    assert code == 1
    assert "decomposition-changed" not in rules
