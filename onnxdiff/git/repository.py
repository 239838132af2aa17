"""A git repository, through the `git` program: its commits and its objects."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from onnxdiff.errors import InputError, RunError

_GIT = ("git", "--literal-pathspecs", "--no-optional-locks")
_CHUNK = 1 << 20


class MissingRevision(InputError):
    """`fetches` are the arguments of the git commands of which one may bring it."""

    def __init__(self, message: str, fetches: list[list[str]]) -> None:
        hints = " or ".join(f"`git {shlex.join(fetch)}`" for fetch in fetches)
        super().__init__(f"{message}; fetch it with {hints}" if fetches else message)
        self.fetches = fetches


@dataclass(frozen=True)
class Repository:
    root: Path
    keeps_readers: bool = False
    """A process that has read blobs stays for the next ones, until `close`."""
    _readers: list[subprocess.Popen[bytes]] = field(default_factory=list, compare=False, init=False)

    @classmethod
    def around(cls, folder: Path) -> Repository:
        # In a worktree's hooks git sets GIT_DIR alone, and would take any folder for the root.
        if "GIT_DIR" in os.environ:
            folder = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
        return cls(Path(cls(folder).text("rev-parse", "--show-toplevel")).resolve())

    def text(self, *arguments: str, feed: str = "", highest_exit: int = 0) -> str:
        """What the command prints, less the last line break."""
        try:
            done = subprocess.run(
                [*_GIT, *arguments], cwd=self.root, input=os.fsencode(feed), capture_output=True
            )
        except OSError as error:
            raise InputError(f"git cannot be run: {error.strerror}; is it installed?") from error
        if not 0 <= done.returncode <= highest_exit:
            raise InputError(f"{self.root}: git {arguments[0]}: {_error_line(done.stderr)}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def answer(self, *arguments: str) -> str:
        """For questions that git answers "no" to by failing: that is the empty string."""
        try:
            return self.text(*arguments)
        except InputError:
            return ""

    def records(self, command: str, *arguments: str, highest_exit: int = 0) -> list[str]:
        """Output that is split at NUL, where git quotes no file name."""
        return self.text(command, "-z", *arguments, highest_exit=highest_exit).split("\0")[:-1]

    @cached_property
    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def find_commit(self, revision: str) -> str:
        """The empty string if there is none."""
        if not revision or revision.startswith("-"):
            raise InputError(f"{revision!r} is not a revision")
        return self.answer("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")

    def commit(self, revision: str) -> str:
        """The commit's id. As for `git diff`, `A...B` is where the two diverged, and B defaults to HEAD."""
        left, dots, right = revision.partition("...")
        if not dots:
            if commit := self.find_commit(revision):
                return commit
            raise self._missing(revision)
        if base := self.answer("merge-base", self.commit(left or "HEAD"), self.commit(right or "HEAD")):
            return base
        if self.is_shallow:
            message = f"this shallow clone lacks the commit where {left} and {right or 'HEAD'} diverged"
            raise MissingRevision(message, [["fetch", "--unshallow"]])
        raise InputError(f"{left} and {right or 'HEAD'} have no commit in common")

    def _missing(self, revision: str) -> MissingRevision:
        message = f"there is no revision {revision!r} in this {'shallow ' * self.is_shallow}clone"
        remotes = self.text("remote").split()
        name, *steps = re.split(r"(?=[~^])", revision)
        if not remotes or not name or (name == "HEAD" and not self.find_commit(name)):
            return MissingRevision(message.replace("clone", "repository"), [])
        if steps and self.find_commit(name):
            depth = sum(int(step[1:]) if re.fullmatch(r"~\d+", step) else 1 for step in steps)
            return MissingRevision(message, [["fetch", f"--deepen={depth}"]] * self.is_shallow)
        # A depth would make a whole clone shallow.
        fetch = ["fetch", *["--depth=1"] * self.is_shallow]
        remote, _, branch = name.removeprefix("refs/remotes/").partition("/")
        if branch and remote in remotes:
            return MissingRevision(
                message, [[*fetch, remote, f"refs/heads/{branch}:refs/remotes/{remote}/{branch}"]]
            )
        remote = "origin" if "origin" in remotes else remotes[0]
        if re.fullmatch(r"[0-9a-f]{40,}", name):
            return MissingRevision(message, [[*fetch, remote, name]])
        if re.fullmatch(r"[0-9a-f]{7,}", name):
            return MissingRevision(message, [["fetch", *["--unshallow"] * self.is_shallow, remote]])
        if self.find_commit(f"{remote}/{name}"):
            message += f" (did you mean {remote}/{name}?)"
        as_branch = [*fetch, remote, f"refs/heads/{name}:refs/heads/{name}"]
        return MissingRevision(message, [as_branch, [*fetch, remote, "tag", name]])

    def blobs(self, ids: Iterable[str]) -> Iterator[Iterator[bytes]]:
        """Each blob in chunks, which must be read to their end before the next blob is taken."""
        if ids := list(ids):
            with self._reader() as git:
                for blob in ids:
                    yield _chunks(git, blob, _request(git, blob))

    def small_blob(self, blob: str, most: int) -> bytes | None:
        """None for one of more than `most` bytes, which is not read."""
        with suppress(_TooLarge), self._reader() as git:
            if (size := _request(git, blob)) > most:
                raise _TooLarge
            return b"".join(_chunks(git, blob, size))
        return None

    @contextmanager
    def _reader(self) -> Iterator[subprocess.Popen[bytes]]:
        """After an error it is not used again, since a reply may be half read."""
        try:
            git = self._readers.pop()
        except IndexError:
            pipe = subprocess.PIPE
            git = subprocess.Popen([*_GIT, "cat-file", "--batch"], cwd=self.root, stdin=pipe, stdout=pipe)
        try:
            yield git
        except BaseException:
            _stop(git)
            raise
        if self.keeps_readers:
            self._readers.append(git)
        else:
            _stop(git)

    def close(self) -> None:
        while self._readers:
            _stop(self._readers.pop())


class _TooLarge(Exception):
    pass


def _request(git: subprocess.Popen[bytes], blob: str) -> int:
    """The size of the blob that git then sends, or -1 if it lacks it."""
    assert git.stdin and git.stdout
    git.stdin.write(f"{blob}\n".encode())
    git.stdin.flush()
    header = git.stdout.readline().split()
    return int(header[2]) if len(header) == 3 else -1


def _chunks(git: subprocess.Popen[bytes], blob: str, left: int) -> Iterator[bytes]:
    assert git.stdout
    while left > 0 and (chunk := git.stdout.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk
    if left or git.stdout.read(1) != b"\n":
        raise RunError(f"git cannot read the object {blob}")


def _stop(git: subprocess.Popen[bytes]) -> None:
    """Closing its input would not do, since a forked worker may hold that pipe too."""
    with git:
        git.kill()


def _error_line(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or ["it failed"]
    return next((line for line in lines if line.startswith("fatal: ")), lines[0]).removeprefix("fatal: ")
