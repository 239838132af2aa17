"""`REV:path` operands: a file or a folder as git has it, with its external data and LFS content."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxdiff.errors import InputError
from onnxdiff.git.checkout import Checkout
from onnxdiff.git.file_trees import Tree
from onnxdiff.git.repository import Repository

# A colon in braces belongs to the revision, as in main@{2027-01-02 10:00}.
_REVISION_PATH = re.compile(r"((?:\{[^}]*\}|[^:{])*):(.*)", re.DOTALL)
# No revision starts as a path, a drive, a URL or an opset does.
_SOMETHING_ELSE = re.compile(r"[./\\~]|[a-z]:[/\\]|\w+://|\s*opset:", re.IGNORECASE)


def is_revision_path(operand: object) -> bool:
    """A file that exists goes first, even with a colon in its name."""
    if not isinstance(operand, str) or _SOMETHING_ELSE.match(operand) or os.path.splitdrive(operand)[0]:
        return False
    return bool(_REVISION_PATH.fullmatch(operand)) and not os.path.lexists(operand)


@contextmanager
def checked_out(operand: str) -> Iterator[Path]:
    """A temporary copy to read. As in git, the path starts at the root unless it starts with ./ or ../,
    and without a revision it is the staged file."""
    parts = _REVISION_PATH.fullmatch(operand)
    assert parts
    revision, written = parts[1], parts[2].replace(os.sep, "/")
    try:
        repository = Repository.around(Path.cwd())
        commit = revision and repository.commit(revision)
    except InputError as error:
        raise InputError(f"{operand}: no such file, and {error}") from error
    tree = Tree.of_commit(repository, commit, revision) if commit else Checkout(repository, staged=True)
    from_here = posixpath.normpath(posixpath.join(_prefix(repository), written))
    path = from_here if written.split("/")[0] in (".", "..") else posixpath.normpath(written)
    real = tree.resolve(path)
    if inside := [each for each in tree.files if real == "." or each.startswith(f"{real}/")]:
        from onnxdiff.model import MODEL_SUFFIXES

        with tree.copy_of([each for each in inside if each.lower().endswith(MODEL_SUFFIXES)]) as folder:
            (folder / real).mkdir(parents=True, exist_ok=True)
            yield folder / real
    elif reason := tree.absence(path):
        hint = f"; did you mean {revision}:./{written}?" if not tree.absence(from_here) else ""
        raise InputError(f"{operand}: {reason}{hint}")
    else:
        with tree.checked_out(path) as file:
            yield file


def _prefix(repository: Repository) -> str:
    return Path(os.path.relpath(Path.cwd().resolve(), repository.root)).as_posix()
