"""What a CI service or pre-commit says of the change that a job is for."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxdiff.errors import InputError

# A pull request's target branch. Some services set theirs on a push too, and the second variable tells.
_TARGETS = {
    "GITHUB_BASE_REF": "",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "",
    "CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME": "",
    "SYSTEM_PULLREQUEST_TARGETBRANCH": "",
    "BITBUCKET_PR_DESTINATION_BRANCH": "",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH": "",
    "CHANGE_TARGET": "",
    "CODEBUILD_WEBHOOK_BASE_REF": "",
    "CI_COMMIT_TARGET_BRANCH": "CI_COMMIT_PULL_REQUEST",
    "DRONE_TARGET_BRANCH": "DRONE_PULL_REQUEST",
    "TRAVIS_BRANCH": "TRAVIS_PULL_REQUEST",
    "APPVEYOR_REPO_BRANCH": "APPVEYOR_PULL_REQUEST_NUMBER",
}
# GitLab's. For a merge request from a fork, origin is the fork, whose branch is not the target.
_BASES = ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA")
_BRANCHES = (
    *("GITHUB_REF", "CI_COMMIT_BRANCH", "BUILD_SOURCEBRANCH", "BITBUCKET_BRANCH", "BUILDKITE_BRANCH"),
    *("CIRCLE_BRANCH", "DRONE_BRANCH", "TRAVIS_BRANCH", "APPVEYOR_REPO_BRANCH", "CODEBUILD_WEBHOOK_HEAD_REF"),
    "BRANCH_NAME",
)
_TRUNKS = (
    *("CI_DEFAULT_BRANCH", "CI_REPO_DEFAULT_BRANCH", "BUILDKITE_PIPELINE_DEFAULT_BRANCH"),
    "DRONE_REPO_BRANCH",
)
_BEFORE = (
    *("CI_COMMIT_BEFORE_SHA", "DRONE_COMMIT_BEFORE", "GIT_PREVIOUS_SUCCESSFUL_COMMIT"),
    *("TRAVIS_COMMIT_RANGE", "CODEBUILD_WEBHOOK_PREV_COMMIT"),
)
_CI = ("CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID")


@dataclass(frozen=True, slots=True)
class PullRequest:
    target: str
    """A branch, by its name."""
    base: str = ""
    """The commit to check against, where the service names it."""
    head: str = ""
    """Its last commit."""
    trial_merge: str = ""
    """The commit that merges it into the target, where the job is for that."""


@dataclass(frozen=True, slots=True)
class Push:
    """Each part is empty where the service does not say."""

    branch: str = ""
    trunk: str = ""
    before: str = ""


@dataclass(frozen=True, slots=True)
class PreCommitRange:
    """What pre-commit runs on, with `--from-ref` or as a pre-push hook. Else each part is empty."""

    start: str
    end: str
    is_push: bool
    remote: str
    remote_branch: str


def is_ci() -> bool:
    return any(map(_variable, _CI))


def pre_commit_range() -> PreCommitRange:
    # For a root commit, the pre-push hook names only the branch.
    is_push = bool(_variable("PRE_COMMIT_LOCAL_BRANCH"))
    return PreCommitRange(
        _variable("PRE_COMMIT_FROM_REF"),
        _variable("PRE_COMMIT_TO_REF", "PRE_COMMIT_LOCAL_BRANCH"),
        is_push,
        _variable("PRE_COMMIT_REMOTE_NAME"),
        _variable("PRE_COMMIT_REMOTE_BRANCH").removeprefix("refs/heads/"),
    )


def pull_request() -> PullRequest | None:
    named = (_variable(name) for name, marker in _TARGETS.items() if _variable(marker or name))
    event = _github_event().get("pull_request") or {}
    base, head = event.get("base", {}), event.get("head", {})
    if not (target := next(filter(None, named), base.get("ref", ""))):
        return None
    is_merge = re.fullmatch(r"refs/pull/\d+/merge", _variable("GITHUB_REF"))
    # Once it is merged, the target holds all of it.
    is_merged = event.get("merged") and head
    return PullRequest(
        target.removeprefix("refs/heads/"),
        f"{base['sha']}..." if is_merged else _commit(_variable(*_BASES)),
        head.get("sha", ""),
        _variable("GITHUB_SHA") if is_merge else "",
    )


def is_pull_request_target() -> bool:
    """Such a job checks out the target or the default branch, unless it is told otherwise."""
    return _variable("GITHUB_EVENT_NAME") == "pull_request_target"


def push() -> Push:
    event = _github_event()
    # The job for a deleted branch or tag runs on the default branch, which the push did not touch.
    if event.get("deleted"):
        return Push()
    if "merge_group" in event:
        return Push(before=_commit(event["merge_group"].get("base_sha", "")))
    ref = event.get("ref", "") if "before" in event else _variable(*_BRANCHES)
    branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") or ref[:5] != "refs/" else ""
    if queued := re.fullmatch(r"gh-readonly-queue/.+/pr-\d+-([0-9a-f]{40,})", branch):
        return Push(before=queued[1])
    trunk = event.get("repository", {}).get("default_branch") or _variable(*_TRUNKS)
    # Woodpecker names the branch's previous pipeline, which may have been for a pull request into it.
    after_push = _variable("CI_PREV_COMMIT_SHA") * (_variable("CI_PREV_PIPELINE_EVENT") == "push")
    return Push(
        branch, trunk, _commit(event.get("before") or after_push or _variable(*_BEFORE).partition(".")[0])
    )


def _variable(*names: str) -> str:
    """The first that is set."""
    values = (os.environ.get(name, "") for name in names)
    return next((value for value in values if value.lower() not in ("", "0", "false")), "")


def _commit(text: str) -> str:
    """A first push has only zeros for the commit before it."""
    return text if re.fullmatch(r"(?!0+$)[0-9a-f]{7,}", text) else ""


def _github_event() -> dict[str, Any]:
    if not (file := _variable("GITHUB_EVENT_PATH")):
        return {}
    try:
        return dict(json.loads(Path(file).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"GITHUB_EVENT_PATH: {error}; name the revision with --against") from error
