import json
import re
import shlex

import pytest

from tests.git.repos import check
from tests.support import refusal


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


def test_a_branch_is_checked_against_where_it_left_the_trunk(forked):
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
def test_a_pull_request_is_checked_against_its_target(forked, monkeypatch, variable, value):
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


def test_a_push_is_checked_against_what_was_there_before(forked, monkeypatch, tmp_path):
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


def test_a_fresh_checkout_in_ci_is_not_checked_against_itself(repo, monkeypatch):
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


@pytest.mark.parametrize(
    ("variables", "is_named"),
    [
        ("CODEBUILD_WEBHOOK_HEAD_REF=refs/heads/main CODEBUILD_WEBHOOK_PREV_COMMIT={}", True),
        ("CI_COMMIT_BRANCH=main CI_PREV_PIPELINE_EVENT=push CI_PREV_COMMIT_SHA={}", True),
        ("CI_COMMIT_BRANCH=main CI_PREV_PIPELINE_EVENT=pull_request CI_PREV_COMMIT_SHA={}", False),
        ("CIRCLE_BRANCH=main", False),
    ],
)
def test_a_push_of_two_commits_is_checked_whole_or_the_verdict_says_less(
    repo, monkeypatch, variables, is_named
):
    before = repo.save().commit()
    repo.save(output="z").commit()
    repo.write("notes.txt", "").commit()
    for variable in ("CI=true", *variables.format(before).split()):
        monkeypatch.setenv(*variable.split("="))
    result = check()
    assert result.rules == ["output-renamed"] * is_named
    assert result.report["verdict"].startswith(
        "The gate fails" if is_named else "The gate passes for the last commit only"
    )


@pytest.mark.parametrize("system", ["github", "gitlab"])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_push_to_a_branch_is_checked_against_where_it_left_the_trunk(forked, monkeypatch, system, is_first):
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


@pytest.fixture
def in_ci(monkeypatch, tmp_path):
    def set_up(event=None, **variables):
        if event is not None:
            (tmp_path / "event.json").write_text(json.dumps(event))
            variables["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")
        for name, value in {"CI": "true", **variables}.items():
            monkeypatch.setenv(name, value)

    return set_up


ON_MAIN = {"repository": {"default_branch": "main"}}


@pytest.mark.parametrize(
    ("event", "variables"),
    [
        (
            {"ref": "refs/heads/fix/merge", "before": "0" * 40, **ON_MAIN},
            {"GITHUB_REF": "refs/heads/fix/merge"},
        ),
        ({"inputs": {}, **ON_MAIN}, {"GITHUB_REF": "refs/heads/feature"}),
        (None, {"BUILD_SOURCEBRANCH": "refs/heads/feature"}),
        (None, {"BITBUCKET_BRANCH": "feature"}),
        (None, {"BUILDKITE_BRANCH": "feature", "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"}),
        (None, {"TRAVIS_BRANCH": "feature", "TRAVIS_PULL_REQUEST": "false"}),
        (None, {"TRAVIS_BRANCH": "main", "TRAVIS_PULL_REQUEST": "7"}),
        (None, {"DRONE_BRANCH": "feature", "DRONE_TARGET_BRANCH": "feature", "DRONE_REPO_BRANCH": "main"}),
        (None, {"DRONE_BRANCH": "main", "DRONE_TARGET_BRANCH": "main", "DRONE_PULL_REQUEST": "7"}),
        (None, {"CODEBUILD_WEBHOOK_BASE_REF": "refs/heads/main"}),
    ],
)
def test_a_break_before_the_last_commit_of_a_branch_is_found(forked, in_ci, event, variables):
    clone = forked[0].clone("--depth=1", "--branch=feature")
    in_ci(event, GITHUB_SHA=clone.git("rev-parse", "HEAD"), **variables)
    assert check("--fetch")[:2] == (1, ["output-renamed"])


@pytest.mark.parametrize(
    "variables",
    [
        {"GIT_PREVIOUS_SUCCESSFUL_COMMIT": "{}", "BRANCH_NAME": "main"},
        {"TRAVIS_COMMIT_RANGE": "{:.12}...0123456789ab", "TRAVIS_BRANCH": "main"},
        {"BUILDKITE_BRANCH": "gh-readonly-queue/release/1/pr-7-{}"},
        # From a fork's main, origin/main is the merge request itself.
        {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": "{}"},
    ],
)
def test_the_commit_that_a_service_names_is_used(repo, in_ci, variables):
    before = repo.save().commit()
    repo.save(output="z").commit()
    repo.commit()
    repo.clone()
    in_ci(**{name: value.format(before) for name, value in variables.items()})
    assert check()[:2] == (1, ["output-renamed"])


def test_a_forced_push_is_checked_against_what_it_replaced(forked, in_ci):
    repo, fork = forked
    before = repo.git("rev-parse", "main")
    repo.git("branch", "kept")
    repo.git("reset", "--hard", fork)
    repo.clone("--depth=1")
    in_ci({"ref": "refs/heads/main", "before": before, "forced": True, **ON_MAIN})
    assert check("--fetch")[:2] == (1, ["model-deleted"])


def test_deleting_a_tag_does_not_compare_the_trunk_with_it(forked, in_ci):
    in_ci(
        {"ref": "refs/tags/try", "before": forked[0].git("rev-parse", "feature"), "deleted": True, **ON_MAIN}
    )
    assert check().code == 0


def pull_request(repo, **more):
    sides = {"base": "main", "head": "feature"}
    named = {side: {"ref": ref, "sha": repo.git("rev-parse", ref)} for side, ref in sides.items()}
    return {"pull_request": named | more, **ON_MAIN}


@pytest.mark.parametrize("checkout", ["main", "feature", "trial"])
@pytest.mark.parametrize("policy", ["", "against = 'origin/main...'"])
def test_under_pull_request_target_the_pull_request_is_checked(forked, in_ci, checkout, policy):
    repo, _ = forked
    repo.git("switch", "-c", "trial")
    repo.git("merge", "feature")
    in_ci(pull_request(repo), GITHUB_EVENT_NAME="pull_request_target", GITHUB_BASE_REF="main")
    repo.clone("--depth=1", f"--branch={checkout}").configure(policy)
    assert check("--fetch")[:2] == (1, ["output-renamed"])


def test_such_a_pull_request_brings_its_accepted_findings_but_not_its_policy(forked, in_ci):
    repo, _ = forked
    repo.git("switch", "feature")
    check("--against", "main...", "--accept")
    repo.save("new.onnx", op="Unknown").configure("exclude = ['new.onnx']").commit()
    repo.git("switch", "main")
    in_ci(pull_request(repo), GITHUB_EVENT_NAME="pull_request_target", GITHUB_BASE_REF="main")
    repo.clone("--depth=1")
    assert "fetch it with" in refusal("check")
    assert check("--fetch")[:2] == (1, ["model-new", "model-invalid"])
    assert "--accept writes to the working tree" in refusal("check", "--accept")


def test_a_merged_pull_request_is_checked_against_its_old_target(forked, in_ci):
    repo, _ = forked
    in_ci(pull_request(repo, merged=True), GITHUB_BASE_REF="main", GITHUB_REF="refs/heads/main")
    repo.git("merge", "--squash", "feature")
    repo.commit()
    repo.clone("--depth=1")
    assert check("--fetch")[:2] == (1, ["output-renamed"])


def test_a_pull_request_that_is_not_checked_out_is_no_pass(forked, in_ci):
    forked[0].clone()
    in_ci(CHANGE_TARGET="main")
    assert check("--accept")[:2] == (3, ["pull-request-unchecked"])
    assert check("--against", "HEAD").code == 0
