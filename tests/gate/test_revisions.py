import json
import os
import re
import shlex
from pathlib import Path

import pytest

import onnxdiff
from onnxdiff.git.revision_paths import checked_out, is_revision_path
from tests.gate.repos import check, needs_lfs
from tests.schema.builders import installed_schema_sources, wheel
from tests.support import cli, posix_only, refusal


@pytest.fixture
def forked(repo):
    """`feature` renames an output, then does something else. Meanwhile `main` gains a model."""
    fork = repo.save().commit()
    repo.git("tag", "--annotate", "--message", "release", "v1")
    repo.git("switch", "-c", "feature")
    repo.save(output="z").commit()
    repo.write("notes.txt", "").commit()
    repo.git("switch", "main")
    repo.save("later.onnx", scale=3).commit()
    return repo, fork


def test_three_dots_leave_out_what_the_other_branch_did(forked):
    forked[0].git("switch", "feature")
    assert check("--against", "main").rules == ["model-deleted", "output-renamed"]
    assert check("--against", "main...").rules == ["output-renamed"]
    forked[0].configure("against = 'v1'")
    assert check().rules == ["output-renamed"]
    assert check("--against", "HEAD").rules == []


def test_a_branch_is_held_against_where_it_left_the_trunk(forked):
    clone = forked[0].clone()
    assert check().rules == []
    clone.git("switch", "feature")
    assert check().rules == check("--staged").rules == ["output-renamed"]
    assert check().report["data"]["against"] == forked[1]
    clone.git("merge", "--no-commit", "origin/main")
    assert check("--staged").rules == ["output-renamed"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("GITHUB_BASE_REF", "main"),
        ("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main"),
        ("SYSTEM_PULLREQUEST_TARGETBRANCH", "refs/heads/main"),
    ],
)
def test_a_pull_request_is_held_against_its_target(forked, monkeypatch, variable, value):
    forked[0].clone("--depth=1", "--branch=feature")
    monkeypatch.setenv(variable, value)
    assert "no revision 'origin/main' in this shallow clone" in refusal("check")
    assert check("--fetch")[:2] == (1, ["output-renamed"])


def test_the_merge_commit_of_a_github_pull_request_needs_only_its_parent(forked, monkeypatch):
    repo, _ = forked
    target = repo.git("rev-parse", "main")
    repo.git("switch", "-c", "trial")
    repo.git("merge", "feature")
    clone = repo.clone("--depth=1")
    monkeypatch.setenv("GITHUB_REF", "refs/pull/7/merge")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    monkeypatch.setenv("GITHUB_SHA", clone.git("rev-parse", "HEAD"))
    result = check("--fetch")
    assert (result[:2], result.report["data"]["against"]) == ((1, ["output-renamed"]), target)


def test_a_push_is_held_against_what_was_there_before(forked, monkeypatch, tmp_path):
    repo, fork = forked
    repo.git("switch", "feature")
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    for event, rules in [
        ({"before": fork}, ["output-renamed"]),
        ({"merge_group": {"base_sha": fork}}, ["output-renamed"]),
        ({"before": "0" * 40}, []),
    ]:
        (tmp_path / "event.json").write_text(json.dumps(event))
        assert check().rules == rules
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", "main")
    assert check().rules == ["output-renamed"]


def test_a_fresh_checkout_in_ci_is_not_held_against_itself(repo, monkeypatch):
    repo.save().commit()
    monkeypatch.setenv("CI", "true")
    assert check().code == 0
    repo.save(output="z").commit()
    assert check().code == 1


@pytest.mark.parametrize("revision", ["origin/main", "main", "v1", "HEAD~2", "HEAD^^", "{fork}", "{fork:.8}"])
def test_the_advice_in_a_shallow_clone_works(forked, revision):
    repo, fork = forked
    clone, revision = repo.clone("--depth=1", "--branch=feature"), revision.format(fork=fork)
    error = refusal("check", "--against", revision)
    assert "shallow clone" in error
    advice = re.findall(r"`git (.*?)`", error)[-1 if revision == "v1" else 0]
    clone.git(*shlex.split(advice))
    assert "output-renamed" in check("--against", revision).rules


def test_fetching_does_not_make_a_whole_clone_shallow(forked):
    clone = forked[0].clone("--single-branch", "--branch=feature")
    assert check("--against", "origin/main...", "--fetch").rules == ["output-renamed"]
    assert clone.git("rev-parse", "--is-shallow-repository") == "false"
    assert "couldn't find remote ref" in refusal("check", "--against", "origin/typo", "--fetch")


@pytest.mark.parametrize("revision", ["--output=x", "-1", "main...--all", ""])
def test_a_revision_is_never_taken_for_an_option(forked, revision):
    assert "is not a revision" in refusal("check", f"--against={revision}")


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
    assert [finding.where for finding in report.findings] == ["Erf-13"]


@pytest.mark.parametrize("options", [[], ["--staged"], ["--against", "main"]])
def test_a_check_against_its_own_commit_says_so(repo, options):
    repo.save().commit()
    repo.save(output="z").commit()
    report = check(*options).report
    assert "no model was compared" in report["verdict"]
    assert "only uncommitted changes" in report["summary"]["revision"]
    assert "no model was compared" not in check("--against", "HEAD~").report["verdict"]


@pytest.mark.parametrize("variable", ["CI", "TF_BUILD"])
def test_a_job_that_edits_another_file_still_checks_its_commit(repo, monkeypatch, variable):
    repo.save().write("lock.txt", "1").commit()
    repo.save(output="z").commit()
    repo.write("lock.txt", "2")
    monkeypatch.setenv(variable, "True")
    result = check()
    assert (result.code, "only the last commit" in result.report["summary"]["revision"]) == (1, True)
    repo.save(output="z", inner="other")
    assert check().code == 0


@pytest.mark.parametrize("system", ["github", "gitlab"])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_push_to_a_branch_is_held_against_where_it_left_the_trunk(forked, monkeypatch, system, is_first):
    before = "0" * 40 if is_first else forked[0].git("rev-parse", "feature~")
    clone = forked[0].clone("--depth=1", "--branch=feature")
    event = {"ref": "refs/heads/feature", "before": before, "repository": {"default_branch": "main"}}
    clone.write("event.json", json.dumps(event))
    gitlab = {"CI_COMMIT_BRANCH": "feature", "CI_DEFAULT_BRANCH": "main", "CI_COMMIT_BEFORE_SHA": before}
    for name, value in (gitlab if system == "gitlab" else {"GITHUB_EVENT_PATH": "event.json"}).items():
        monkeypatch.setenv(name, value)
    assert check("--fetch")[:2] == (1, ["output-renamed"])


def test_an_event_file_that_is_not_there_is_named(repo, monkeypatch):
    repo.save().commit()
    monkeypatch.setenv("GITHUB_EVENT_PATH", "absent.json")
    assert "absent.json" in refusal("check")
    assert check("--against", "HEAD").code == 0
