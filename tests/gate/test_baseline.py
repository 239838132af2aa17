import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxdiff.findings import Severity
from onnxdiff.gate.baseline import Acceptance, acceptances_of, fingerprints, read_baseline, write_baseline
from onnxdiff.rules.gate import MODEL_MOVED
from tests.git.repos import check
from tests.support import parse, refusal

NAME = "onnxdiff-accepted.json"
# As the first release wrote it, for y renamed to z and the weights doubled. It must match for good.
FIRST_FORMAT = """{"format": 1, "kind": "onnxdiff-accepted", "accepted": [
  {"file": "m.onnx", "rule": "output-renamed", "note": "y is z", "fingerprints": ["cf4c7c4b772e86c4"]},
  {"file": "m.onnx", "rule": "weight-changed", "note": "doubled", "fingerprints": ["eccfd710dd892e5e"]}
]}"""


def test_the_stored_form_stays_the_same(repo):
    repo.save().commit()
    repo.save(output="z", scale=2).write(NAME, FIRST_FORMAT)
    assert check("--fail-on", "info")[:2] == (0, [])
    (repo.root / NAME).unlink()
    check("--accept")
    assert [each.fingerprints for each in read_baseline(repo.root / NAME)] == [
        tuple(each["fingerprints"]) for each in json.loads(FIRST_FORMAT)["accepted"]
    ]


def test_a_fingerprint_survives_rewording_and_nothing_else():
    finding = MODEL_MOVED.finding("a", "b", "One wording.", old=1, new=2, file="m.onnx")
    reworded = replace(finding, message="Another.", group="g", details={"hint": 1})
    assert list(fingerprints([reworded])) == list(fingerprints([finding]))
    others = [replace(finding, **{key: "x"}) for key in ("subject", "where", "old", "new", "file")]
    others += [replace(finding, rule="model-new"), replace(finding, severity=Severity.INFO)]
    others += [
        replace(finding, details={key: "y"}) for key in ("attribute", "domain", "digest", "part", "place")
    ]
    assert len({next(fingerprints([each])) for each in (finding, *others)}) == len(others) + 1
    assert len(set(fingerprints([finding, finding]))) == 2


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ({"scale": 2}, {"scale": 3}, []),
        ({"op": "Tanh"}, {"op": "Sigmoid"}, []),
        ({"op": "Elu<alpha = 2.0>"}, {"op": "Elu<alpha = 3.0>"}, []),
        ({"op": "Unknown"}, {"op": "Unknown", "inner": "other"}, []),
        ({"opset": 14}, {"opset": 15}, []),
        ({"scale": 2}, {"scale": 3}, ["--run"]),
    ],
)
@pytest.mark.parametrize("data", ["", "w.bin"])
def test_accepting_does_not_cover_a_later_change(repo, first, second, options, data):
    repo.configure("fail-on = 'warning'\n" + "ignore = ['weights']" * len(options)).save(data=data).commit()
    repo.save(data=data, **first)
    assert check(*options).code == 1
    check("--accept", *options)
    assert check(*options)[:2] == (0, [])
    repo.git("add", ".")
    assert check("--staged", *options)[:2] == (0, [])
    repo.save(data=data, **second)
    assert check(*options).code == 1


BRANCHING = "h = Abs(x) k = Exp(x) y = Sub(h, k) z = Neg(h)"


def save_graph(repo, nodes, inputs="", weights=""):
    graph = f"g (float[4] x {inputs}) => (float[4] y, float[4] z) {weights} {{ {nodes} }}"
    repo.write("m.onnx", parse(graph, 13).SerializeToString())


@pytest.mark.parametrize(
    "edit",
    [
        "h = Abs(x) k = Exp(x) n = Tanh(h) y = Sub(n, k) z = Neg(h)",
        "h = Abs(x) k = Exp(x) n = Tanh(h) m = Mul(n, n) y = Sub(m, k) z = Neg(m)",
        "h = Abs(x) k = Exp(x) y = Sub(k, h) z = Neg(h)",
        "h = Abs(x) k = Exp(x) y = Sub(h, k) z = Neg(k)",
        "h = Abs(x) n = Sin(x) k = Cos(n) y = Sub(h, k) z = Neg(h)",
    ],
)
def test_an_acceptance_outlasts_renaming_inside_the_model(repo, edit):
    save_graph(repo, BRANCHING)
    repo.configure("fail-on = 'warning'\nrun = true").commit()
    save_graph(repo, edit)
    assert check().code == 1
    check("--accept")
    save_graph(repo, re.sub(r"\b[hknm]\b", r"\g<0>_renamed", edit))
    result = check()
    assert (result.code, "acceptance-stale" in result.rules) == (0, False)


def test_an_accepted_node_is_not_accepted_in_another_place(repo):
    save_graph(repo, BRANCHING)
    repo.configure("fail-on = 'warning'").commit()
    save_graph(repo, "h = Abs(x) k = Exp(x) n = Tanh(h) y = Sub(n, k) z = Neg(h)")
    check("--accept")
    save_graph(repo, "h = Abs(x) k = Exp(x) n = Tanh(h) y = Sub(h, k) z = Neg(n)")
    assert check().code == 1


def test_an_accepted_optional_input_is_not_accepted_as_a_required_one(repo):
    save_graph(repo, BRANCHING)
    repo.commit()
    save_graph(repo, BRANCHING, ", float[1] extra", "<float[1] extra = {1}>")
    check("--accept")
    save_graph(repo, BRANCHING, ", float[1] extra")
    result = check()
    assert (result.code, result.rules[0]) == (1, "input-added")


def test_what_is_accepted_locally_is_accepted_in_a_fresh_clone(repo):
    repo.save().save("gone.onnx", scale=5).commit()
    repo.save(output="z", scale=2).git("rm", "gone.onnx")
    check("--accept", "--run")
    repo.commit()
    repo.clone("--config", "core.autocrlf=true")
    assert check("--against", "HEAD~", "--fail-on", "info", "--run")[:2] == (0, [])


def test_entries_that_no_longer_match_are_reported_then_dropped(repo):
    repo.save().configure("banned-operators = ['Relu']").commit()
    repo.save(output="z")
    check("--accept")
    stored = json.loads((repo.root / NAME).read_text())
    stored["accepted"][0]["note"] = "Our runtime has it after all."
    repo.write(NAME, "\ufeff" + json.dumps(stored, indent=1).replace("\n", "\r\n")).commit()
    result = check("--fail-on", "info")
    assert (result[:2], "output-renamed in m.onnx" in result.messages) == ((0, ["acceptance-stale"]), True)
    repo.configure("banned-operators = ['Relu']\nseverity.acceptance-stale = 'breaking'")
    assert check().code == 1
    assert check("--accept")[:2] == check()[:2] == (0, [])
    assert [each.note for each in read_baseline(repo.root / NAME)] == ["Our runtime has it after all."]


def test_entries_of_a_model_that_was_not_checked_are_kept(repo):
    repo.save().commit()
    repo.save(output="z")
    check("--accept")
    before = (repo.root / NAME).read_bytes()
    repo.write("m.onnx", "")
    assert check("--accept")[:2] == (1, ["model-damaged"])
    assert (repo.root / NAME).read_bytes() == before


def test_entries_from_a_run_outlast_a_check_that_runs_nothing(repo):
    repo.save().commit()
    repo.save(scale=2)
    check("--accept", "--run")
    assert check()[:2] == check("--accept")[:2] == check("--run")[:2] == (0, [])


def test_many_findings_share_one_entry():
    findings = [MODEL_MOVED.finding(f"w{n}", "", f"Number {n}.", file="m.onnx") for n in range(50)]
    [entry] = acceptances_of(zip(fingerprints(findings), findings, strict=True))
    assert (entry.note, len(entry.fingerprints)) == ("50 findings, such as: Number 0.", 50)


@given(st.lists(st.builds(Acceptance, st.text(), st.text(), st.text(), st.tuples(st.text())), max_size=4))
def test_the_file_is_the_same_in_any_order_and_reads_back(tmp_path, acceptances):
    write_baseline(acceptances, tmp_path / "a")
    write_baseline(acceptances[::-1], tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert read_baseline(tmp_path / "a") == sorted(acceptances)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is damaged"),
        ('{"kind": "onnxdiff-accepted", "format": "1"}', "format must be a whole number"),
        ("[]", "not a file of accepted findings"),
        ('{"kind": "onnxdiff-accepted", "format": 2}', "needs a newer onnxdiff"),
        ('{"kind": "onnxdiff-accepted", "format": 1}', "'accepted' is missing"),
        (FIRST_FORMAT.replace('"fingerprints": [', '"fingerprints": [1, '), "a list of fingerprints"),
        ("<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> other\n", "merge conflict"),
    ],
)
def test_a_damaged_file_is_refused_and_left_alone(repo, text, message):
    repo.write(NAME, text)
    assert message in refusal("check", "--accept")
    assert (repo.root / NAME).read_text() == text
