"""Which commit is checked, if not the files at hand, and which revision it is checked against."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from onnxdiff.errors import InputError
from onnxdiff.gate import ci_services
from onnxdiff.git.file_trees import Tree
from onnxdiff.git.repository import MissingRevision, Repository

_TRUNKS = [
    f"refs/remotes/{at}/{name}" for at in ("upstream", "origin") for name in ("HEAD", "main", "master")
]
# A branch, then the history up to where it diverged.
_MOST_FETCHES = 3


class Revision(NamedTuple):
    name: str | None
    """None where nothing came before."""
    reason: str = ""
    """What it is, where the user did not name it."""
    is_target: bool = False
    """It is where a pull request starts, so the checked commit must be another."""
    is_guess: bool = False
    """It is HEAD's parent, for want of the commit before the push."""


def checked_commit(repository: Repository, *, fetch: bool) -> str:
    """The commit that a hook or a job is about, where the checkout need not hold it. Else empty."""
    if (hook := ci_services.pre_commit_range()).end:
        commit = repository.commit(hook.end)
        return commit if hook.is_push or commit != repository.find_commit("HEAD") else ""
    if not ci_services.is_pull_request_target():
        return ""
    if not ((request := ci_services.pull_request()) and request.head):
        raise InputError("pull_request_target: GITHUB_EVENT_PATH does not name the pull request's commit")
    if request.head in (repository.find_commit("HEAD"), *_parents(repository)[1:]):
        return ""
    return _commit(repository, request.head, fetch)


def default_revision(
    repository: Repository, is_model: Callable[[str], bool], *, staged: bool, fetch: bool
) -> Revision:
    if revision := _of_pre_commit(repository):
        return revision
    if not repository.find_commit("HEAD"):
        return Revision("HEAD")
    return (
        _of_pull_request(repository)
        or _of_push(repository, fetch)
        or _fork(repository)
        or _last_change(repository, is_model, staged)
    )


def base_tree(repository: Repository, revision: str | None, checked: str, *, fetch: bool) -> Tree:
    """In a repository with no commit yet, the tree is empty, so that every model is new."""
    if revision is None or (revision == "HEAD" and not repository.find_commit("HEAD")):
        return Tree.of_commit(repository, "", "HEAD")
    commit = _commit(repository, revision + checked * revision.endswith("..."), fetch)
    return Tree.of_commit(
        repository, commit, commit[:12] if revision == commit or "..." in revision else revision
    )


def _commit(repository: Repository, revision: str, fetch: bool) -> str:
    for _ in range(_MOST_FETCHES * fetch):
        _fetch_if_missing(repository, revision)
    return repository.commit(revision)


def _merge_base_with(branch: str) -> Revision:
    return Revision(f"{branch}...", f"where the checked commit diverged from {branch}")


def _of_pre_commit(repository: Repository) -> Revision | None:
    hook = ci_services.pre_commit_range()
    if not (start := hook.start):
        return Revision(None, "none, as the push starts a history") if hook.is_push else None
    remote = f"refs/remotes/{hook.remote}/"
    trunk = repository.answer("symbolic-ref", f"{remote}HEAD").removeprefix(remote)
    # What a forced push drops from the trunk is a change too. Another branch is only being rebased.
    if hook.remote_branch in ([trunk] if trunk else ["main", "master"]):
        return Revision(start, "the commit before this push")
    return _merge_base_with(start)


def _of_pull_request(repository: Repository) -> Revision | None:
    if not (request := ci_services.pull_request()):
        return None
    head, parents = repository.find_commit("HEAD"), _parents(repository)
    # The first parent of a trial merge needs no history to be found.
    if parents and (head == request.trial_merge or parents[1:] == [request.head]):
        return Revision(parents[0], "the pull request's target")
    if request.base:
        return Revision(request.base, "where the pull request starts", is_target=True)
    return _merge_base_with(f"origin/{request.target}")._replace(is_target=True)


def _of_push(repository: Repository, fetch: bool) -> Revision | None:
    """Checked against the push before, a branch would pass as soon as anything follows its break."""
    push = ci_services.push()
    trunk = push.trunk or (_remote_trunk(repository) if push.branch and fetch else "")
    if push.branch and trunk and push.branch != trunk:
        return _merge_base_with(f"origin/{trunk}")
    if not push.before:
        return None
    if push.branch and not trunk and (fork := _fork(repository)):
        return fork
    # A job that runs a second time may name its own commit.
    is_own = repository.find_commit(push.before) == repository.find_commit("HEAD")
    return None if is_own else Revision(push.before, "the commit before this push")


def _remote_trunk(repository: Repository) -> str:
    listing = repository.answer("ls-remote", "--symref", "origin", "HEAD")
    return found[1] if (found := re.match(r"ref: refs/heads/(\S+)", listing)) else ""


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
    if ci_services.is_ci() and not staged and (parents := _parents(repository)):
        edits = repository.records("status", "--porcelain", "-uno", "--no-renames")
        if not any(is_model(record[3:]) for record in edits):
            reason = "HEAD's parent, so only the last commit is checked; --against names an earlier one"
            return Revision(parents[0], reason, is_guess=True)
    return Revision("HEAD")


def _parents(repository: Repository) -> list[str]:
    """From the commit's own text, since a shallow clone makes out that it has no parents."""
    header = repository.answer("cat-file", "commit", "HEAD").partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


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
