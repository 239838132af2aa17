"""Which revision the models are checked against."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onnxdiff.errors import InputError
from onnxdiff.git.file_trees import Tree
from onnxdiff.git.repository import MissingRevision, Repository

# GitHub, GitLab, Azure Pipelines, Bitbucket, Buildkite and Jenkins, in turn.
_TARGET_BRANCH_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",
    "BITBUCKET_PR_DESTINATION_BRANCH",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "CHANGE_TARGET",
)
_GITLAB_PUSH_VARIABLES = ("CI_COMMIT_BRANCH", "CI_DEFAULT_BRANCH", "CI_COMMIT_BEFORE_SHA")
# Azure Pipelines sets only the second.
_CI_VARIABLES = ("CI", "TF_BUILD")
_TRUNKS = [
    f"refs/remotes/{at}/{name}" for at in ("upstream", "origin") for name in ("HEAD", "main", "master")
]
# A branch, then the history up to where it diverged.
_MOST_FETCHES = 3


class Revision(NamedTuple):
    name: str
    reason: str = ""
    """What it is, where the user did not name it."""


def default_revision(repository: Repository, is_model: Callable[[str], bool], *, staged: bool) -> Revision:
    return _named_by_ci(repository) or _fork(repository) or _last_change(repository, is_model, staged)


def base_tree(repository: Repository, revision: str, *, fetch: bool) -> Tree:
    """In a repository with no commit yet, the tree is empty, so that every model is new."""
    if revision == "HEAD" and not repository.find_commit("HEAD"):
        return Tree.of_commit(repository, "", "HEAD")
    for _ in range(_MOST_FETCHES * fetch):
        _fetch_if_missing(repository, revision)
    commit = repository.commit(revision)
    return Tree.of_commit(
        repository, commit, commit[:12] if revision == commit or "..." in revision else revision
    )


def _merge_base_with(branch: str) -> Revision:
    return Revision(f"{branch}...", f"where HEAD diverged from {branch}")


def _named_by_ci(repository: Repository) -> Revision | None:
    environment = os.environ
    if not (head := repository.find_commit("HEAD")):
        return None
    if start := environment.get("PRE_COMMIT_FROM_REF"):
        return _merge_base_with(start)
    if environment.get("GITHUB_REF", "").endswith("/merge") and environment.get("GITHUB_SHA") == head:
        # The first parent of a pull request's trial merge needs no history to be found.
        return Revision(_parent(repository), "the pull request's target")
    for variable in _TARGET_BRANCH_VARIABLES:
        if target := environment.get(variable):
            return _merge_base_with(f"origin/{target.removeprefix('refs/heads/')}")
    branch, trunk, before = _github_push() or [environment.get(each, "") for each in _GITLAB_PUSH_VARIABLES]
    # Checked against the push before, a branch would pass as soon as anything follows its break.
    if branch and trunk and branch != trunk:
        return _merge_base_with(f"origin/{trunk}")
    # A first push has only zeros for the commit before it.
    if re.fullmatch(r"(?!0+$)[0-9a-f]{40,}", before):
        return Revision(before, "the commit before this push")
    return None


def _github_push() -> tuple[str, str, str] | None:
    """The branch, the default branch and the commit before. A merge queue gives only the last."""
    if not (file := os.environ.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event = json.loads(Path(file).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"GITHUB_EVENT_PATH: {error}; name the revision with --against") from error
    if "before" not in event:
        return "", "", event.get("merge_group", {}).get("base_sha", "")
    branch = event.get("ref", "").partition("refs/heads/")[2]
    return branch, event.get("repository", {}).get("default_branch", ""), event["before"]


def _fork(repository: Repository) -> Revision | None:
    """A pull request is checked against the same commit, so what is accepted here is accepted there."""
    trunks = repository.text("for-each-ref", "--format=%(objectname)", *_TRUNKS).split()
    # While the trunk is being merged in, its own changes are not the branch's.
    forks = [repository.answer("merge-base", head, *trunks) for head in ("HEAD", "MERGE_HEAD") if trunks]
    fork = any(forks) and repository.text("merge-base", "--independent", *filter(None, forks)).split()[0]
    if fork and fork != repository.find_commit("HEAD"):
        return Revision(fork, "where HEAD diverged from the remote's trunk")
    return None


def _last_change(repository: Repository, is_model: Callable[[str], bool], staged: bool) -> Revision:
    """A CI job's checkout could never fail against its own commit, unless the job has edited a model."""
    is_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)
    if is_ci and not staged and repository.find_commit("HEAD"):
        edits = repository.records("status", "--porcelain", "-uno", "--no-renames")
        if not any(is_model(record[3:]) for record in edits):
            return Revision(_parent(repository), "HEAD's parent, so only the last commit is checked")
    return Revision("HEAD")


def _parent(repository: Repository) -> str:
    """From the commit's own text, since a shallow clone makes out that it has no parents."""
    header = repository.text("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return found[1] if (found := re.search(r"^parent (\w+)$", header, re.MULTILINE)) else "HEAD"


def _fetch_if_missing(repository: Repository, revision: str) -> None:
    try:
        repository.commit(revision)
    except MissingRevision as missing:
        failures = []
        for command in missing.fetches:
            try:
                repository.text(*command)
            except InputError as error:
                failures.append(error)
            else:
                return
        raise (failures or [missing])[0] from None
