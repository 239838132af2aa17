"""Which revision the models are held against."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.operands.repository import MissingRevision, Repository
from onnxdiff.operands.trees import Tree

# GitHub, GitLab, Azure Pipelines, Bitbucket, Buildkite and Jenkins, in turn.
_TARGET_BRANCH_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",
    "BITBUCKET_PR_DESTINATION_BRANCH",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "CHANGE_TARGET",
)
_TRUNKS = [
    f"refs/remotes/{at}/{name}" for at in ("upstream", "origin") for name in ("HEAD", "main", "master")
]
# A branch, then the history up to where it parted.
_MOST_FETCHES = 3


def base_tree(repository: Repository, revision: str | None, *, staged: bool, fetch: bool) -> Tree:
    """In a repository with no commit yet, the tree is empty, so that every model is new."""
    if revision in (None, "HEAD") and not repository.find_commit("HEAD"):
        return Tree.of_commit(repository, "", "HEAD")
    if revision is None:
        revision = _named_by_ci(repository) or _local_default(repository, staged)
    for _ in range(_MOST_FETCHES * fetch):
        _fetch_if_missing(repository, revision)
    commit = repository.commit(revision)
    return Tree.of_commit(
        repository, commit, commit[:12] if revision == commit or "..." in revision else revision
    )


def _named_by_ci(repository: Repository) -> str:
    if start := os.environ.get("PRE_COMMIT_FROM_REF"):
        return f"{start}..."
    is_test_merge = os.environ.get("GITHUB_REF", "").endswith("/merge")
    if is_test_merge and os.environ.get("GITHUB_SHA") == repository.find_commit("HEAD"):
        # Its first parent is the target branch, and needs no history to be found.
        return _parent(repository)
    for variable in _TARGET_BRANCH_VARIABLES:
        if branch := os.environ.get(variable):
            return f"origin/{branch.removeprefix('refs/heads/')}..."
    # A new branch has only zeros for its state before the push.
    before = _github_base() or os.environ.get("CI_COMMIT_BEFORE_SHA", "")
    return before if re.fullmatch(r"(?!0+$)[0-9a-f]{40,}", before) else ""


def _github_base() -> str:
    if not (file := os.environ.get("GITHUB_EVENT_PATH")):
        return ""
    event = json.loads(Path(file).read_bytes())
    return str(event.get("merge_group", {}).get("base_sha") or event.get("before") or "")


def _local_default(repository: Repository, staged: bool) -> str:
    """Where the branch left the remote's trunk: a pull request is held against the same commit, so what is
    accepted here is accepted there."""
    trunks = repository.text("for-each-ref", "--format=%(objectname)", *_TRUNKS).split()
    # While the trunk is being merged in, its own changes are not the branch's.
    forks = [repository.answer("merge-base", head, *trunks) for head in ("HEAD", "MERGE_HEAD") if trunks]
    fork = any(forks) and repository.text("merge-base", "--independent", *filter(None, forks)).split()[0]
    if fork and fork != repository.find_commit("HEAD"):
        return fork
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    # A fresh checkout against its own commit could never fail.
    if is_ci and not staged and not repository.text("status", "--porcelain", "-uno"):
        return _parent(repository)
    return "HEAD"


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
